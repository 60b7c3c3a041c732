import json
import re
import shutil

import pytest
from click.testing import CliRunner

from laneproof.cli.main import cli
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task_file import load_task
from laneproof.errors import DefinitionError
from laneproof.grammar import commands
from support.workspace import Finished, Workspace

WORDS = "[a-z']{1,30}"
TASK = 'prompt = "Say ready."\ngrammar = "words"\nmax_tokens = 20\n'


def grammar(*arguments):
    """In this process, which is quicker. Errors are raised."""
    done = CliRunner().invoke(
        cli, ["grammar", *map(str, arguments)], standalone_mode=False, catch_exceptions=False
    )
    return Finished(done.return_value, done.stdout, done.stderr)


def codes(done, severity="warning"):
    return {finding["code"] for finding in done.json["findings"] if finding["severity"] == severity}


def waiver(code, reason="a validator catches it"):
    return f'[[waivers]]\ncode = "{code}"\nreason = "{reason}"\n'


@pytest.fixture
def task(workspace):
    workspace.write("grammars/words.regex", WORDS)
    return lambda more="": workspace.write("tasks/say.toml", TASK + more)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs on a scripted lane. The first has "it's", a cut-off run of apostrophes, "ready"."""
    workspace = Workspace(tmp_path_factory.mktemp("runs"))
    workspace.script(at={"1": {"text": "it's"}, "2": {"text": "'" * 25}})
    workspace.write("grammars/word.regex", WORDS)
    workspace.write("letters.regex", "[a-z]{1,9}")
    common = ["run", "--lane", "scripted", "--task", "word", "--warmup-runs", 0, "--repeat", 3]
    before = workspace.laneproof(*common, "--run-dir", "before", "--json")
    after = workspace.laneproof(*common, "--run-dir", "after", "--grammar", "letters.regex")
    return workspace.folder, before, after


def test_lint_exits_by_its_findings(workspace):
    failed = workspace.laneproof("grammar", "lint", "regex1", "--json")
    assert (failed.status, codes(failed)) == (1, {"filler_word", "filler_run"})
    assert grammar("lint", "regex3", "--max-tokens", 192).status == 0
    assert grammar("lint", "port", "--whitespace", "unbounded").status == 1
    assert grammar("lint", "port", "--backend", "llama.cpp").status == 3


@pytest.mark.parametrize("naming", [["--task", "say"], ["say"], ["tasks/say.toml"]])
def test_a_task_is_linted_with_its_own_budget(task, naming):
    task()
    assert "over_budget" in codes(grammar("lint", *naming, "--json"))
    assert "over_budget" not in codes(grammar("lint", *naming, "--max-tokens", 31, "--json"))


def test_a_waived_finding_keeps_its_reason_and_fails_nothing(task):
    task("".join(map(waiver, ["filler_word", "filler_run", "over_budget", "empty_output"])))
    done = grammar("lint", "say")
    assert done.status == 0
    assert done.stdout.count("because a validator catches it") == 3
    assert "the waiver of empty_output matches no finding" in done.stdout


def test_a_waiver_holds_only_at_its_path_and_for_its_grammar(task, workspace):
    task(waiver("filler_word") + waiver("filler_run") + 'path = "$.elsewhere"\n')
    assert codes(grammar("lint", "say", "--json")) == {"filler_run", "over_budget"}
    assert "filler_word" in codes(grammar("lint", "regex1", "--task", "say", "--json"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (waiver("filler_run", " "), r"waivers\[1\].reason: say why"),
        (waiver("filler_runs"), 'did you mean "filler_run"'),
        (waiver("unproven"), "is not allowed"),
    ],
)
def test_a_mistaken_waiver_is_refused(task, text, complaint):
    task(text)
    with pytest.raises(DefinitionError, match=complaint):
        grammar("lint", "say")


def test_a_witness_cannot_drive_the_terminal(workspace):
    workspace.write("red.regex", r"\x1b\[31m\[bold\]")
    assert r"| \x1b[31m[bold]" in grammar("lint", "red.regex").stdout


def test_a_run_warns_first_and_carries_on(runs):
    _, before, after = runs
    assert before.stderr.index("filler_word") < before.stderr.index("Ready in")
    assert before.json["metrics"]["judged_repeats"] == 3
    assert "warning" not in after.stderr


def test_no_fault_in_lint_stops_a_run(task, monkeypatch):
    monkeypatch.setattr(commands, "lint", lambda *_, **__: 1 / 0)
    said = commands.grammar_warnings([load_task(Suite.at(), str(task()))], None)
    assert [*said] == ["note: say, grammar words: not linted: division by zero"]


def test_diff_shows_what_regex2_did():
    done = grammar("diff", "regex1", "regex2", "--json")
    removed, added = (
        [text.partition("<")[0] for text in done.json[key]] for key in ("removed", "added")
    )
    assert (done.status, done.json["relation"]) == (1, "both")
    assert [text.partition("<")[0] for text in done.json["lost_examples"]] == ["It's all ready."]
    assert "It's all ready." in removed
    assert "Aa ''' a" in removed
    assert all(re.search(r" \S{21}\b| \S{21} ", text) for text in added)
    assert [finding["code"] for finding in done.json["fixed"]] == ["filler_word"]
    assert grammar("diff", "regex2", "regex1").status == 1


def test_replay_finds_good_outputs_lost_and_rejects_prevented(runs):
    folder = runs[0]
    arguments = [
        folder / "grammars/word.regex",
        folder / "letters.regex",
        "--runs",
        folder / "before",
    ]
    done = grammar("diff", *arguments, "--json")
    replay = done.json["replay"]
    assert (done.status, replay["kept"], replay["remaining"]) == (1, 1, [])
    assert [entry["text"] for entry in replay["lost"]] == ["it's"]
    assert [entry["text"] for entry in replay["prevented"]] == ["'" * 20]
    assert "forbids 1 of 2 accepted outputs" in grammar("diff", *arguments).stdout


def test_a_cut_off_output_that_could_still_match_is_not_prevented(runs, workspace):
    long = workspace.write("long.regex", "[a-z']{4,5}|'{25}")
    done = grammar(
        "diff", runs[0] / "grammars/word.regex", long, "--runs", runs[0] / "before", "--json"
    )
    assert (done.status, done.json["replay"]["prevented"]) == (0, [])


@pytest.mark.parametrize(("most", "prevented"), [(8, 1), (99, 0)])
def test_a_bound_prevents_a_string_that_ran_away(runs, workspace, most, prevented):
    shutil.copytree(runs[0] / "before", "run")
    cut_off = workspace.attempts()[1] | {"text": '"' + "a" * 19}
    workspace.write("run/attempts.jsonl", json.dumps(cut_off) + "\n")
    workspace.write("old.json", json.dumps({"type": "string"}))
    workspace.write("new.json", json.dumps({"type": "string", "maxLength": most}))
    replay = grammar("diff", "old.json", "new.json", "--runs", "run", "--json").json["replay"]
    assert (len(replay["prevented"]), len(replay["remaining"])) == (prevented, 1 - prevented)


def test_a_run_of_another_grammar_is_no_evidence(runs):
    with pytest.raises(DefinitionError, match="nothing to replay"):
        grammar("diff", "regex1", "regex2", "--runs", runs[0] / "before")


def test_two_runs_stand_side_by_side(runs):
    folders = [runs[0] / "before", runs[0] / "after"]
    done = grammar("runs", *folders, "--json")
    old, new = done.json["tasks"]["word"]
    assert (done.status, old["grammar"], new["grammar"]) == (0, "word", "letters")
    # Where a binomial tail of 2, and of 3, in 3 holds 2.5%.
    assert old["first_attempt_pass_interval"] == pytest.approx([0.0943, 0.9916], abs=1e-4)
    assert new["first_attempt_pass_interval"] == pytest.approx([0.2924, 1], abs=1e-4)
    assert ([*old["text_sha256"].values()], [*new["text_sha256"].values()]) == ([1, 1, 1], [3])
    backwards = grammar("runs", *reversed(folders))
    assert backwards.status == 1
    assert "29.2% to 100.0%" in backwards.stdout
    assert " \n" not in backwards.stdout


def test_every_shipped_grammar_meets_its_examples():
    done = grammar("test", *(BUILT_IN / "grammars").iterdir(), "--json")
    assert [tested for tested in done.json["grammars"] if tested["failures"]] == []
    assert len(done.json["grammars"]) == len(Suite((BUILT_IN,)).files("grammar"))


def test_a_wrong_example_fails_with_its_place(workspace):
    workspace.write("id.regex", "<[0-9]{2}>")
    workspace.write("id.examples.toml", 'prefix = "<"\naccept = ["12>", "1x>"]\nreject = ["34>"]')
    done = grammar("test", "id.regex")
    assert done.status == 1
    assert 'accept[2]  "1x>": the grammar does not allow "x>" here' in done.stdout
    assert 'reject[1]  "34>": the grammar accepts it' in done.stdout


@pytest.mark.parametrize(
    ("examples", "complaint"),
    [
        (None, "there is no file flag.examples.toml"),
        ("accept = []", "has no examples"),
        ('accepts = ["true"]', 'did you mean "accept"'),
        ('reject = ["{a: 1}"]', r"reject\[1\]: not valid JSON"),
    ],
)
def test_examples_that_test_nothing_are_refused(workspace, examples, complaint):
    workspace.write("flag.json", json.dumps({"type": "boolean"}))
    if examples:
        workspace.write("flag.examples.toml", examples)
    with pytest.raises(DefinitionError, match=complaint):
        grammar("test", "flag.json")
