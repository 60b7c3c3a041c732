"""Stored evidence keeps its keys when the classes behind them grow."""

import os
import re
import shutil
import subprocess
import sys

from pydantic import BaseModel

from laneproof.definitions.suite import BUILT_IN
from laneproof.keys import key_of

GROWN = {
    "records/attempt.py": "Prompt",
    "definitions/task.py": "Task",
    "promotion/policy.py": "Policy",
}
STILL_WHOLE = """
from pathlib import Path
from laneproof.keys import key_of
from laneproof.promotion.ledger import Ledger
from laneproof.promotion.policy import Policy
from laneproof.promotion.status import status
from laneproof.records.scores import output_key
from laneproof.records.store import StoredRun
from laneproof.runner.context import Context

run = StoredRun(Path("run"))
task, attempts = run.manifest().definitions.tasks[0], list(run.attempts())
assert task.added == attempts[0].prompt.added == Policy().added == 7

scored = {s.key for audit in Path("run/audits").iterdir() for s in StoredRun(audit).scores()}
assert all(output_key(attempt) in scored for attempt in attempts)
assert key_of(task) == run.manifest().task_sha256[task.name]
found = status(verifying=True, context=Context())
assert found.promoted and found.problems == [], found.problems

from laneproof.promotion.archive import unpack
from laneproof.promotion.records import StoredCampaign
ledger = Ledger(Path("ledger")).read()
entry = ledger.entries[-1]
Path("unpacked").mkdir()
unpack(ledger.folders[entry.sha256] / "evidence.tar.xz", entry.evidence, Path("unpacked"))
assert key_of(StoredCampaign(Path("unpacked")).campaign().policy) == entry.policy_sha256
"""


def test_the_stored_fixtures_survive_a_new_field_on_a_prompt_a_task_and_a_policy(tmp_path):
    source = shutil.copytree(BUILT_IN / "harness", tmp_path / "harness")
    for name in ("tasks", "grammars", "validators", "lanes"):
        (tmp_path / name).symlink_to(BUILT_IN / name)
    for file, name in GROWN.items():
        path = source / "laneproof" / file
        heading = rf"(?m)^class {name}\(.*\n"
        path.write_text(re.sub(heading, r"\g<0>    added: int = 7\n", path.read_text()))
    suite = shutil.copytree(BUILT_IN / "tests/formats/v1", tmp_path / "suite")

    env = os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, "-c", STILL_WHOLE]
    done = subprocess.run(command, cwd=suite, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_a_later_field_counts_once_it_is_used_at_any_depth():
    class Inner(BaseModel):
        later: int = 0

    class Outer(BaseModel):
        items: list[Inner]

    keys = [key_of(Outer(items=[Inner(), Inner(later=n)])) for n in (0, 1, 2)]
    assert len(set(keys)) == 3
