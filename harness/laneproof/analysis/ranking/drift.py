"""Telling coarse quantization from corruption, among the outputs of a sweep.

An audit allows a long tail of margins to a lane that overturns a tenth of its tokens. Fixed shapes
loop, and so thin that share out. The probes' log-probabilities show coarseness all the same.
"""

import re
from collections.abc import Sequence

from laneproof.analysis.fidelity.assessment import assess
from laneproof.analysis.fidelity.evidence import Evidence
from laneproof.analysis.fidelity.verdict import NEVER_DRIFT_NATS
from laneproof.definitions.strictness import Strictness
from laneproof.records.fidelity import Fidelity
from laneproof.records.scores import Scores

_QUANTIZES = re.compile(r"^model$|quantization|cache.d?type")
_TAIL_TO_MEAN_DIFFERENCE = 40


def assess_swept(lane: Evidence, references: Sequence[Evidence], scores: Scores) -> Fidelity:
    """As `assess`, except that it may say drifted in place of corrupted. Never anything better."""
    found = assess(lane, references, scores, Strictness())
    requantized = any(map(_QUANTIZES.search, found.settings_differences))
    if not (found.fidelity == "corrupted" and requantized):
        return found
    usual = found.signals["mean_difference"] or 0
    tail = min(_TAIL_TO_MEAN_DIFFERENCE * usual, NEVER_DRIFT_NATS)
    if tail <= found.noise_floor.limits["margin"]:
        return found
    again = assess(lane, references, scores, Strictness(limits={"margin": tail}))
    is_coarse = any(reason.code == "mean_difference" for reason in again.reasons)
    return again if again.fidelity == "drifted" and is_coarse else found
