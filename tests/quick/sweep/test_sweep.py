"""Sweeps through the real worker, on scripted engines."""

import json
import sys
from pathlib import Path

import pytest

from laneproof.definitions.request import RunRequest
from laneproof.errors import DefinitionError
from laneproof.runner.context import Context
from laneproof.sweep.driver import PreparedSweep
from laneproof.sweep.result import sweep_result
from support import scripted_server
from support.workspace import finish, wait_until

GOOD = "All systems are operational, and every card is warm."
BAD = "All systems are operatiomal, and every card is warm."
NO_MEMORY = {"raise": "CUDA out of memory"}
HEAD = 'lane = "scripted"\nprobes = ["free"]\nrepeat = 2\nwarmup_runs = 0\nrelaunches = 0\n'
ONE_TASK = f'{HEAD}tasks = ["free"]\n'


@pytest.fixture
def write(workspace, monkeypatch):
    """A sweep's file, and for each variant the script of its engine."""
    monkeypatch.chdir(workspace.folder)
    workspace.script_lane("scripted", ".", text=GOOD, generation_prompt="day:")
    workspace.write("tasks/free.toml", 'prompt = "Report."\nmax_tokens = 60')

    def of(text, **variants):
        for name, script in variants.items():
            script = {"text": GOOD, "generation_prompt": "day:", **script}
            folder = workspace.write(f"{name}/script.json", json.dumps(script)).parent
            text += f"\n[variants.{name}]\nenv.SCRIPTED = {json.dumps(str(folder))}"
        return workspace.write("a.toml", text)

    return of


def swept(file):
    return PreparedSweep(file, RunRequest()).run(Path("out"), Context())


def test_stable_wrong_tokens_are_corrupted_in_a_sweep_of_shapes_alone(workspace, write):
    slow = {"every": {"sleep": 0.02}}
    only_in_probes = {"at": {"1": {"text": BAD}, "2": {"text": BAD}}}
    variants = {"plain": slow, "fast": only_in_probes, "huge": {"start": NO_MEMORY}}
    write(f'{HEAD}matrix.shapes = ["200x40"]', **variants)

    done = workspace.laneproof("sweep", "a.toml", "--run-dir", "out")

    assert done.status == 0, done.stdout + done.stderr
    assert done.stderr.startswith("PLAN  3 cells on 3 lanes")
    lines = done.stdout.splitlines()
    split = (line.split() for line in lines)
    rows = [words for words in split if words[:1] in (["1"], ["-"])]
    assert [(*row[:3], row[5]) for row in rows] == [
        ("1", "neutral", "reference", "plain"),
        ("-", "blocked", "-", "huge"),
        ("-", "corrupted", "corrupted", "fast"),
    ]
    for said in ["out_of_memory", "operatio[m]al", "speed only", "no validator reads"]:
        assert said in done.stdout
    assert max(map(len, lines)) <= 100
    stored, again = workspace.read_json("out/result.json"), sweep_result(Path("out"))
    assert stored["notes"].pop()["code"] == "no_promote_command"
    assert stored == again.model_dump(mode="json") | {
        "best_lane": str(Path("out/a-best.toml").absolute())
    }
    shaped = [each for each in workspace.read_lines("plain/requests.jsonl") if each["ignore_eos"]]
    assert [(len(r["prompt_token_ids"]), r["max_tokens"]) for r in shaped] == [(200, 40)] * 2
    assert len({request["prompt"][-100:] for request in shaped}) == 2
    assert all(request["cache_salt"] for request in shaped)


def test_a_shape_that_does_not_fit_or_hold_blocks_its_cell_without_a_relaunch(workspace, write):
    small, short = {"overrides": {"max_model_len": 300}}, {"always_ends": True, "text": GOOD[:20]}
    file = write(f'{HEAD}matrix.shapes = ["400x40", "200x40"]', plain={}, small=small, short=short)

    cells = {cell.name: cell for cell in swept(file).cells}

    too_long, fitting = cells["small"].measures
    assert "exceed the lane's context of 300" in too_long.blocked.message
    assert fitting.speedup > 0
    assert len(workspace.read_lines("small/launches.jsonl")) == 1
    assert cells["short"].blocked.message == "the engine took 400 tokens in and gave 21 out"


def test_a_killed_sweep_redoes_only_the_job_that_it_was_in(workspace, write):
    stuck = {"at": {"6": {"sleep": 60}}}
    write(f'{ONE_TASK}matrix.shapes = ["200x40"]', first={}, second=stuck)
    process = workspace.start("sweep", "a.toml", "--run-dir", "out")
    wait_until(lambda: len(workspace.read_lines("second/requests.jsonl")) == 6)
    with pytest.raises(DefinitionError, match="another laneproof is using it"):
        PreparedSweep.resuming(Path("out")).run(None, Context())
    process.kill()
    finish(process)
    so_far = sweep_result(Path("out"))
    assert (so_far.complete, so_far.best, so_far.cells[1].mark) == (False, None, "pending")

    done = workspace.laneproof("sweep", "--resume", "out", "--json")

    assert (done.status, done.json["complete"]) == (0, True), done.stderr
    second = next(cell for cell in done.json["cells"] if cell["name"] == "second")
    launches = [Path(m["run_dirs"][0]).parent.name for m in second["measures"]]
    assert launches == ["001", "002"]
    assert [m["metrics"]["all_attempt_tokens"] for m in second["measures"]] == [2 * 53, 2 * 40]
    assert len(workspace.read_lines("first/launches.jsonl")) == 2  # one is the reference's


def test_what_the_reference_cannot_score_is_unaudited_until_another_can(workspace, write):
    other = {"generation_prompt": "night:", "text": GOOD.upper()}
    result = swept(write(ONE_TASK, plain={}, other=other))
    assert [(c.name, c.clean) for c in result.cells] == [("plain", True), ("other", False)]
    assert result.audits[1].reasons[0].code == "prompts_differ"

    workspace.script_lane("night", "night", **other)
    write(f'{ONE_TASK}reference = "night"', plain={}, other=other)
    again = PreparedSweep.resuming(Path("out")).run(None, Context())

    assert (again.best, again.reference) == ("other", "night")
    assert len(workspace.read_lines("other/launches.jsonl")) == 1


def test_a_server_that_cannot_be_audited_is_timed_and_does_not_pass(workspace, write):
    workspace.write("server.json", "{}")
    command = [sys.executable, scripted_server.__file__, str(workspace.folder)]
    workspace.write("lanes/scripted.toml", f'engine = "openai"\ncommand = {json.dumps(command)}')
    write(ONE_TASK)

    done = workspace.laneproof("sweep", "a.toml")

    assert (done.status, done.stdout.split()[0]) == (3, "NONE"), done.stdout + done.stderr
    assert "1  neutral   unaudited" in done.stdout
    assert "counted as generated" in done.stdout


def test_a_dry_run_prints_the_plan_and_leaves_nothing(workspace, write):
    write(f'{ONE_TASK}matrix.mode = ["eager", "graph"]')
    done = workspace.laneproof("sweep", "a.toml", "--dry-run")
    assert (done.status, "eager (baseline)" in done.stdout) == (0, True)
    assert not {"runs", "launches.jsonl"} & {path.name for path in Path().iterdir()}
