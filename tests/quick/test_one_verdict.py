"""Every command gives one lane's outputs the same label."""

from pathlib import Path

import pytest

import laneproof
from laneproof.bisect.driver import bisect
from laneproof.bisect.lanes import BisectRequest
from laneproof.definitions.request import RunRequest
from laneproof.fidelity.audit import audit
from laneproof.fidelity.records import Strictness
from laneproof.sweep.driver import PreparedSweep
from support.played import Stage

RIGHT = "Four cards hum in the rack and each one is ready for the night."
SWEEP = """
lane = "fast"
reference = "plain"
tasks = ["free"]
probes = ["free"]
"""


@pytest.mark.parametrize(
    ("says", "nats", "label"),
    [
        (RIGHT, 12, "identical"),
        (RIGHT.replace("hum", "qum"), 12, "corrupted"),
        (RIGHT.replace("e", "i").replace("r", "l"), 0.5, "drifted"),
    ],
)
def test_compare_audit_promote_sweep_and_bisect_agree(workspace, monkeypatch, says, nats, label):
    stage = Stage(workspace, monkeypatch)
    stage.quirks["fast"] = {"says": says, "doubt": nats}
    stage.quirks["plain"] = {"says": RIGHT, "doubt": nats}
    cases = ", ".join(f"{{ n = {n} }}" for n in range(8))
    task = f'prompt = "Report on the lab. {{{{n}}}}"\nmax_tokens = 80\ncases = [{cases}]'
    workspace.write("tasks/free.toml", task)
    workspace.write("sweep.toml", SWEEP)
    context, probes = stage.context, {"tasks": ["free"], "requests": 1, "long": []}
    policy = {
        "repeat": 2,
        "probes": probes | {"max_tokens": 80},
        "reference": {"known_answers": []},
    }
    run = Path(laneproof.run("fast", "free", repeat=8, context=context).run_dir)
    search = BisectRequest(good="plain", bad="fast", probes=["free"], max_requests=16)

    verdicts = [
        laneproof.compare("fast", "plain", probes="free", context=context),
        audit(run, RunRequest(lane="plain"), Strictness(), None, context),
        stage.promote(tasks="free", policy=policy).fidelity,
        PreparedSweep(Path("sweep.toml"), RunRequest()).run(None, context).cells[0],
        next(trial for trial in bisect(search, None, context).trials if trial.role == "bad"),
    ]

    assert [each.fidelity for each in verdicts] == [label] * 5
