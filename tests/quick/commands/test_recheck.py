import json
import shutil

import pytest

from laneproof.errors import CheckError, DefinitionError
from support.played import recheck
from support.workspace import Workspace

VALIDATORS = """from laneproof import Failure, validator

@validator
def among(output, *, words: list[str], log: str = ""):
    if log:
        with open(log, "a") as file:
            print(output.text, file=file)
    if output.text not in words:
        yield Failure("unwanted", output.text)

@validator
def fragile(output):
    return [1 / 0] if output.text == "blue" else []
"""
HEAD = 'prompt = "Name a {{kind}}."\nmax_tokens = 20\ncases = [{kind = "colour"}]\n'


def wanting(*words, head=HEAD, more=""):
    return f'{head}[[validators]]\nuse = "among"\nwords = {json.dumps(words)}\n{more}'


def make_run(workspace, task, steps, *flags):
    workspace.script(at={str(number): step for number, step in enumerate(steps, 1)})
    workspace.write("validators/own.py", VALIDATORS)
    workspace.write("tasks/colour.toml", task)
    return workspace.run("--warmup-runs", 0, *flags, task="colour")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three repeats, all delivered: red; blue (rejected) then green; red."""
    workspace = Workspace(tmp_path_factory.mktemp("original"))
    steps = [{"text": text} for text in ("red", "blue", "green", "red")]
    flags = ["--repeat", 3, "--retry-until-pass", 3]
    assert make_run(workspace, wanting("red", "green"), steps, *flags).status == 0
    return workspace


@pytest.fixture
def run(original, workspace):
    """A copy of the run and its suite, which has left the folder that the manifest names."""
    others = shutil.ignore_patterns("rechecks")  # which other tests leave in the original
    shutil.copytree(original.folder, workspace.folder, ignore=others, dirs_exist_ok=True)
    manifest = workspace.read_json("run/manifest.json")
    manifest["request"]["suite"] = str(workspace.folder / "gone")
    return workspace.write("run/manifest.json", json.dumps(manifest)).parent


def store(workspace, attempts):
    workspace.write("run/attempts.jsonl", "".join(json.dumps(a) + "\n" for a in attempts))


def flips(result):
    return [(flip.request_number, flip.before, flip.after) for flip in result.changes.attempts]


def notes(result):
    return {note.code: note.message for note in result.notes}


def test_the_same_validators_give_the_runs_own_result_from_any_folder(original, workspace):
    done = workspace.laneproof("recheck", original.folder / "run", "--json")
    assert done.status == 0
    assert original.read_json("run/result.json").items() <= done.json.items()
    assert done.json["changes"] == {"attempts_judged": 4, "attempts": [], "figures": []}


def test_a_stricter_validator_fails_the_run_and_leaves_its_files_alone(run, workspace, laneproof):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    workspace.write("tasks/colour.toml", wanting("green"))
    done = laneproof("recheck", "run")
    assert (done.status, done.stdout.split()[0]) == (1, "FAILED")
    assert "2 attempts accepted -> rejected, at requests 1, 4" in done.stdout
    assert "now unwanted: red" in done.stdout
    assert "delivered 3 -> 1" in done.stdout
    assert "--resume" not in done.stdout
    assert {path: path.read_bytes() for path in before} == before
    (kept,) = run.glob("rechecks/*.json")
    assert json.loads(kept.read_text())["metrics"]["accepted_outputs"] == 1


def test_the_retry_of_an_attempt_that_now_passes_is_no_second_delivery(run, workspace):
    workspace.write("tasks/colour.toml", wanting("red", "green", "blue"))
    result = recheck(run)
    assert flips(result) == [(2, "rejected", "accepted")]
    assert (result.metrics.accepted_outputs, result.metrics.first_attempt_passes) == (3, 3)
    # The scripted engine spends a token on each letter and one on the end.
    assert result.metrics.accepted_output_tokens == len("red.blue.red.")
    assert "1 attempt" in notes(result)["retries_left_out"]


def test_a_stored_verdict_is_not_believed(run, workspace):
    attempts = workspace.attempts()
    attempts[0]["text"] = "r\0d"
    store(workspace, attempts)
    result = recheck(run)
    assert (result.status, flips(result)) == ("failed", [(1, "accepted", "rejected")])


def test_identical_outputs_are_judged_once(run, workspace):
    workspace.write("tasks/colour.toml", wanting("red", more='log = "judged.txt"'))
    recheck(run)
    assert (workspace.folder / "judged.txt").read_text().split() == ["red", "blue", "green"]


def test_the_question_stays_the_runs_and_a_changed_one_is_flagged(run, workspace):
    head = 'prompt = "Pick a {{kind}}."\ngrammar = "word"\ncases = [{kind = "red"}]\n'
    workspace.write("tasks/colour.toml", wanting("{{kind}}", "green", head=head))
    result = recheck(run)
    assert result.metrics.failure_counts == {"unwanted": 3}
    assert "(prompt, grammar, case 1)" in notes(result)["question_changed"]


def test_a_new_column_serves_a_new_validator_only_if_the_case_is_the_same(run, workspace):
    head = HEAD.replace('"colour"', '"colour", right = "red"')
    workspace.write("tasks/colour.toml", wanting("{{right}}", head=head))
    assert flips(recheck(run)) == [(3, "accepted", "rejected")]
    workspace.write("tasks/colour.toml", wanting("{{right}}", head=head.replace("colour", "wine")))
    with pytest.raises(DefinitionError, match="the run holds no value in case 1"):
        recheck(run)


def test_a_task_that_has_moved_is_asked_for_and_can_be_named(run, workspace):
    (workspace.folder / "tasks/colour.toml").unlink()
    with pytest.raises(DefinitionError, match='"colour" is no longer to be found'):
        recheck(run)
    workspace.write("new/tasks/colour.toml", wanting("red"))
    workspace.write("new/validators/own.py", VALIDATORS)
    workspace.write("other.toml", wanting("green"))
    assert recheck(run, suite="new").metrics.accepted_outputs == 2
    assert recheck(run, tasks=["other.toml"]).metrics.accepted_outputs == 1
    assert len(list(run.glob("rechecks/*"))) == 2


def test_a_recheck_that_cannot_be_saved_still_gives_its_verdict(run, workspace):
    workspace.write("run/rechecks", "in the way")
    result = recheck(run)
    assert (result.passed, result.saved_as) == (True, None)
    assert "recheck_not_saved" in notes(result)


def test_a_validator_that_raises_today_gives_no_verdict(run, workspace):
    workspace.write("tasks/colour.toml", HEAD + 'validators = [{use = "fragile"}]')
    with pytest.raises(CheckError, match=r"request 2 of launch 0.*ZeroDivisionError"):
        recheck(run)


def test_an_attempt_that_a_broken_validator_left_unjudged_is_judged(workspace):
    task = HEAD + 'validators = [{use = "fragile"}]'
    assert make_run(workspace, task, [{"text": "blue"}], "--repeat", 1).status == 3
    workspace.write("tasks/colour.toml", wanting("blue"))
    result = recheck(workspace.folder / "run")
    assert (result.passed, flips(result)) == (True, [(1, "check_error", "accepted")])


def test_an_engine_error_stays_one(workspace, laneproof):
    steps = [{"text": "red"}, {"raise": "device lost"}]
    assert make_run(workspace, wanting("red"), steps, "--repeat", 2).status == 4
    done = laneproof("recheck", "run", "--json")
    assert (done.status, done.json["passed"]) == (4, False)
    assert done.json["metrics"]["engine_errors"] == 1


def test_a_lane_that_preflight_refused_stays_refused(run, workspace, laneproof):
    manifest = workspace.read_json("run/manifest.json")
    error = {"source": "preflight", "code": "preflight_failed", "message": "no grammar"}
    manifest["launches"][0]["error"] = error
    workspace.write("run/manifest.json", json.dumps(manifest))
    done = laneproof("recheck", "run", "--json")
    assert (done.status, done.json["passed"], done.json["status"]) == (1, False, "refused")


@pytest.mark.parametrize(("duration_s", "status"), [(2.5, "passed"), (3.5, "incomplete")])
def test_a_retry_that_is_left_out_does_not_shorten_a_soak_run(run, workspace, duration_s, status):
    manifest = workspace.read_json("run/manifest.json")
    manifest["definitions"]["plan"] |= {"repeat": None, "duration_s": duration_s}
    workspace.write("run/manifest.json", json.dumps(manifest))
    a_second_each = enumerate(workspace.attempts()[:3])
    store(workspace, [attempt | {"started_at": n, "elapsed_s": 1} for n, attempt in a_second_each])
    workspace.write("tasks/colour.toml", wanting("red", "blue"))
    result = recheck(run)
    assert (result.status, result.runtime.plan.duration_s) == (status, duration_s)
