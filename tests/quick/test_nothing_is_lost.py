"""Whatever ends a run, its finished attempts remain, its engine goes, and it can be resumed."""

import os
import resource
import signal

import psutil
import pytest

from support.workspace import finish, is_running, wait_until

STUCK_AT_5 = {"at": {"5": {"sleep": 100}}, "stubborn_child": True}


def start_and_get_stuck(workspace):
    workspace.script(**STUCK_AT_5)
    arguments = ["--lane", "scripted", "--task", "word", "--run-dir", "run", "--repeat", 6]
    harness = workspace.start("run", *arguments, start_new_session=True)
    wait_until(lambda: len(workspace.read_lines("requests.jsonl")) == 5)
    return harness


def resume_and_expect_each_repeat_once(workspace, *flags, repeats=6):
    before = (workspace.folder / "run/attempts.jsonl").read_bytes()
    done = workspace.laneproof(
        "run", "--resume", workspace.folder / "run", "--json", *flags, cwd="/"
    )
    assert done.status == 0, done.stderr
    attempts = workspace.attempts()
    delivered = [a for a in attempts if a["phase"] == "measured" and a["outcome"] == "accepted"]
    assert [a["repeat_index"] for a in delivered] == list(range(repeats))
    assert (workspace.folder / "run/attempts.jsonl").read_bytes().startswith(before)
    assert next(a for a in attempts if a["launch"] == 1)["phase"] == "warmup"
    assert len(list((workspace.folder / "run/outputs").glob("*.txt"))) == repeats
    assert workspace.engine_processes_left() == []
    return done.json


def endings(workspace):
    return [launch["ending"] for launch in workspace.read_json("run/manifest.json")["launches"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_stops_its_engine_and_says_how_to_go_on(workspace, number):
    harness = start_and_get_stuck(workspace)

    os.killpg(harness.pid, number)  # as a terminal does
    done = finish(harness)

    assert done.status == 130
    assert workspace.engine_processes_left() == []
    assert "--resume run" in done.stdout
    assert workspace.read_json("run/result.json")["passed"] is False
    assert len(workspace.attempts()) == 4
    resume_and_expect_each_repeat_once(workspace)
    assert endings(workspace) == ["interrupted", "finished"]


def test_no_process_outlives_a_harness_killed_outright(workspace):
    harness = start_and_get_stuck(workspace)
    family = psutil.Process(harness.pid).children(recursive=True)
    assert {member.pid for member in family} >= set(workspace.read_lines("pids"))

    os.killpg(harness.pid, signal.SIGKILL)
    finish(harness)

    wait_until(lambda: not any(is_running(member.pid) for member in family), seconds=30)
    assert len(workspace.attempts()) == 4
    result = resume_and_expect_each_repeat_once(workspace)
    assert endings(workspace) == [None, "finished"]
    assert "cut off" in result["notes"][0]["message"]


def test_a_killed_worker_exits_4_and_stays_on_the_record(workspace):
    harness = start_and_get_stuck(workspace)

    os.kill(workspace.read_lines("pids")[0], signal.SIGKILL)
    done = finish(harness)

    assert done.status == 4
    assert "killed by SIGKILL" in done.stderr
    assert workspace.engine_processes_left() == []
    crash = workspace.attempts()[-1]
    assert (crash["outcome"], crash["validation"]["passed"]) == ("engine_error", False)
    result = resume_and_expect_each_repeat_once(workspace)
    counts = {"engine_errors": 1, "rejected_attempts": 0, "first_attempt_passes": 6}
    assert result["metrics"].items() >= counts.items()
    assert result["metrics"]["all_attempt_decode_elapsed_s"] > crash["elapsed_s"]
    assert [note["code"] for note in result["notes"]] == ["engine_crash"]


@pytest.mark.parametrize(
    ("script", "flag", "doing"),
    [
        ({"start": {"sleep": 100}}, "--startup-timeout", "starting"),
        ({"grammar": {"sleep": 100}}, "--grammar-timeout", "compiling the grammar word"),
        ({"at": {"3": {"signal": "SIGSTOP"}}}, "--attempt-timeout", "generating"),
    ],
)
def test_a_hang_meets_its_deadline(workspace, script, flag, doing):
    workspace.script(**script)

    done = workspace.run(flag, 2, "--json")

    assert done.status == 4
    assert done.json["error"]["code"] == "engine_hang"
    assert f"no answer in 2 s while {doing}" in done.stderr
    assert done.json["metrics"]["rejected_attempts"] == 0
    assert workspace.engine_processes_left() == []


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        ("torch.OutOfMemoryError: XPU out of memory. Tried to allocate 2 GiB", "out_of_memory"),
        ("AttributeError: '_OpNamespace' '_moe_C' object has no attribute 'topk'", "missing_op"),
        ("ValueError: something else", "engine_crash"),
    ],
)
def test_a_failure_shows_the_lines_that_explain_it(workspace, cause, code):
    noise = "INFO 01-02 03:04:05 [loader.py:1] loading a shard\n" * 200
    logged = f"{noise}(Worker_TP0 pid=7) ERROR 01-02 03:04:05 [core.py:9] {cause}\n{noise}"
    workspace.script(start={"print": logged, "raise": "Engine core initialization failed."})

    done = workspace.run("--json")

    assert (done.status, done.json["error"]["code"]) == (4, code)
    assert f"| {cause}" in done.stderr
    assert "loading a shard" not in done.stderr
    assert "loading a shard" in (workspace.folder / "run/engine.log").read_text()


def test_a_full_disk_keeps_whole_attempts_only(workspace):
    workspace.script()
    workspace.write("tasks/word.toml", 'prompt = "Say ready."\npad_to_tokens = 1000')

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    arguments = ["--lane", "scripted", "--task", "word", "--run-dir", "run", "--repeat", 8]
    done = workspace.laneproof("run", *arguments, preexec_fn=little_room)

    assert done.status == 3
    assert "attempts.jsonl: cannot be written" in done.stderr
    assert 1 < len(workspace.attempts()) < 9
    assert (workspace.folder / "run/attempts.jsonl").read_bytes().endswith(b"}\n")
    (workspace.folder / "requests.jsonl").unlink()
    resume_and_expect_each_repeat_once(workspace, repeats=8)


def crash_during_a_retry(workspace):
    workspace.script(at={"3": {"text": "no"}, "4": {"signal": "SIGSEGV"}, "6": {"text": "no"}})
    assert workspace.run("--repeat", 3, "--retry-until-pass", 2).status == 4


def test_resuming_gives_a_repeat_only_the_attempts_that_it_had_left(workspace):
    crash_during_a_retry(workspace)
    with (workspace.folder / "run/attempts.jsonl").open("a") as file:
        file.write('{"task": "word", "te')

    done = workspace.laneproof("run", "--resume", "run")

    assert done.status == 1
    measured = [a for a in workspace.attempts() if a["phase"] == "measured"]
    assert [(a["repeat_index"], a["attempt_index"], a["outcome"]) for a in measured] == [
        (0, 0, "accepted"),
        (1, 0, "rejected"),
        (1, 1, "engine_error"),
        (1, 1, "rejected"),
        (2, 0, "accepted"),
    ]
    assert workspace.laneproof("run", "--resume", "run").status == 1
    assert endings(workspace) == ["failed", "finished"]


def test_a_crash_after_the_last_repeat_can_be_resumed_too(workspace):
    workspace.script(at={"3": {"signal": "SIGSEGV"}})
    assert workspace.run("--repeat", 1, "--logprobs").status == 4
    assert workspace.laneproof("run", "--resume", "run").status == 0
    last = workspace.attempts()[-1]
    assert (last["launch"], last["phase"], len(last["logprobs"])) == (1, "logprobs", 6)


def test_resuming_is_refused_when_anything_that_matters_has_changed(workspace):
    crash_during_a_retry(workspace)
    attempts = workspace.attempts()

    def refusal(*flags):
        done = workspace.laneproof("run", "--resume", "run", *flags)
        assert done.status == 2
        return done.stderr

    assert "plan.repeat" in refusal("--repeat", 2)
    workspace.write("grammars/word.regex", "ready|no")
    assert "tasks[word].grammar.text" in refusal()
    workspace.write("grammars/word.regex", "ready")
    workspace.env["VLLM_ATTENTION_BACKEND"] = "OTHER"
    assert "environment.VLLM_ATTENTION_BACKEND" in refusal()
    assert workspace.attempts() == attempts
    del workspace.env["VLLM_ATTENTION_BACKEND"]
    assert workspace.laneproof("run", "--resume", "run", "--attempt-timeout", 99).status == 1


def test_a_running_run_cannot_be_resumed_beside_itself(workspace):
    harness = start_and_get_stuck(workspace)
    done = workspace.laneproof("run", "--resume", "run")
    harness.terminate()
    finish(harness)
    assert (done.status, "another laneproof is using it" in done.stderr) == (2, True)


VALIDATOR = """
import os, re
from laneproof import validator

@validator
def mine(output):
    print("this must not reach standard output")
    {}
    yield from ()
"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError at line 8"),
        ("re.match('(a+)+$', 'a' * 99 + '!')", "gave no answer in 3 s"),
        ("os._exit(0)", "exited with status 0"),
        ("yield 'looks fine'", "not a Failure"),
    ],
)
def test_a_broken_validator_is_an_error_and_the_output_is_kept(workspace, body, message):
    workspace.script()
    workspace.write("validators/own.py", VALIDATOR.format(body))
    task = 'prompt = "Go."\ncheck_deadline_s = 3\n[[validators]]\nuse = "mine"'
    workspace.write("tasks/word.toml", task)

    done = workspace.run("--warmup-runs", 0, "--json")

    assert (done.status, done.json["passed"]) == (3, False)
    assert "validator mine (own.py)" in done.stderr
    assert message in done.stderr
    (attempt,) = workspace.attempts()
    assert (attempt["outcome"], attempt["text"]) == ("check_error", "ready")
