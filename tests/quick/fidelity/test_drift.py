"""A token that stands out, on a lane that is or is not quantized more coarsely."""

import pytest

from support.evidence import Run, judged, requests

COARSE = {"dtype": "float16", "quantization": "awq"}
PLAIN = {"dtype": "float16", "quantization": None}


@pytest.mark.parametrize(
    ("settings", "difference", "margin", "verdict"),
    [
        (COARSE, 0.3, 5, "drifted"),
        (COARSE, 0.3, 13, "corrupted"),
        (COARSE, 0.9, 16, "corrupted"),
        (COARSE, 0.025, 8, "corrupted"),
        (COARSE, None, 5, "corrupted"),
        (PLAIN, 0.3, 5, "corrupted"),
    ],
)
def test_only_coarseness_that_shows_throughout_excuses_it(settings, difference, margin, verdict):
    lane = requests(difference=difference, settings=settings)
    lane[0].margins = {7: margin}
    assert judged(lane, Run(prompt="Other.", settings=PLAIN)).fidelity == verdict
