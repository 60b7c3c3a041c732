import hashlib

import pytest

from laneproof.definitions.task import Task
from laneproof.errors import DefinitionError
from laneproof.offline.check import CheckRequest, SavedOutput, check
from support.played import IN_PROCESS

LETTER = 'prompt = "Write."\nprefill_text = "Dear Ada,\\n"\ngrammar = "body"\n'
WORDS = """prompt = "Say {{word}}."
cases = [{id = "a", word = "apple"}, {id = "b", word = "pear"}]
validators = [{use = "text_equals", value = "{{word}}"}]
"""
ENDS = """from laneproof import Failure, validator

@validator
def ends_its_line(output):
    return [] if output.text.endswith("\\n") else [Failure("unended", "no line end")]
"""
MOODY = """import time
from laneproof import validator

@validator
def moody(output):
    if output.text == "hang":
        time.sleep(60)
    return [] if output.text == "fine" else 1 / 0
"""


@pytest.fixture
def judged(workspace):
    def judged(files, toml=None, **request):
        for name, content in files.items():
            workspace.write(name, content)
        task = toml and str(workspace.write("tasks/t.toml", toml))
        return check(list(files), CheckRequest(task=task, **request), IN_PROCESS)

    return judged


def statuses(result):
    return {file.file: file.status for file in result.files}


def places(result, code):
    return [(f.file, f.position, f.line, f.column) for f in result.failures if f.code == code]


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("café\n".encode("utf-8-sig"), "café"),
        ("café\r\n".encode("utf-16"), "café"),
        (b"a\n\n", "a\n"),
        (b"a\r\nb\r\n", "a\nb"),
        (b"a\r\nb\nc\r", "a\r\nb\nc\r"),
        (b"o\0k\0", "o\0k\0"),
        (b"\xef\xbb\xbf\xef\xbb\xbfa", "\ufeffa"),
    ],
)
def test_only_what_an_editor_adds_is_taken_from_a_file(data, text):
    saved = SavedOutput.of("f", data, Task(name="t", prompt="Go."))
    assert (saved.text, saved.damage) == (text, [])


def test_each_file_gets_its_verdict_and_each_failure_its_place(judged):
    files = {"good": '{"a": 1}\n', "nul": '{\n "é": "\0"}', "empty": "", "bytes": b'"\xc3\xa9\xff"'}
    result = judged(files, format="json")
    assert statuses(result) == dict.fromkeys(files, "failed") | {"good": "passed"}
    assert places(result, "nul_character") == [("nul", 9, 2, 8)]
    assert places(result, "empty_output") == [("empty", 0, 1, 1)]
    assert places(result, "invalid_encoding") == [("bytes", 2, 1, 3)]


def test_the_flags_say_what_the_file_cannot(judged):
    files = {"russian": "Water is вода.", "greek": "Water is νερό.", "chinese": "Water is 水."}
    result = judged(files, prompt="Translate: хлеб", allow_scripts=["Han"])
    assert statuses(result) == {"russian": "passed", "greek": "failed", "chinese": "passed"}
    assert places(judged({"cut": "It was"}, finish_reason="length"), "truncated")


def test_a_file_is_held_to_the_grammar_with_or_without_its_prefill(judged, workspace):
    workspace.write("grammars/body.regex", "[a-z ]+")
    files = {"whole": "Dear Ada,\nhello", "rest": "hello", "off": "Dear Ada,\nhi 5", "cut": "hi 5"}
    result = judged(files, LETTER)
    assert statuses(result) == dict.fromkeys(files, "passed") | {"off": "failed", "cut": "failed"}
    assert places(result, "outside_grammar") == [("off", 13, 2, 4), ("cut", 3, 1, 4)]
    notes = [(note.code, note.message.split(":")[0]) for note in result.notes]
    assert notes == [("prefill_added", "rest"), ("prefill_added", "cut")]
    assert judged({"off": files["off"]}, LETTER, no_grammar=True).passed


def test_a_file_without_the_prefill_is_a_continuation_unless_a_flag_says_otherwise(
    judged, workspace
):
    workspace.write("grammars/g.regex", r"[0-9]\}")
    toml = """prompt = "Go."\nformat = "json"\nprefill_text = '{"a": '\ngrammar = "g"\n"""
    files = {"other": '{"b": 1}', "rest": "1}", "broken": '{"b": }'}
    failed = dict.fromkeys(files, "failed")
    result = judged(files, toml)
    assert statuses(result) == failed | {"rest": "passed"}
    assert "give --no-prefill" in result.notes[0].message
    assert statuses(judged(files, toml, no_grammar=True)) == failed | {"rest": "passed"}
    whole = judged(files, toml, no_grammar=True, no_prefill=True)
    assert statuses(whole) == failed | {"other": "passed"}


def test_a_file_that_holds_only_the_prefill_is_an_empty_output(judged):
    result = judged({"f": "Dear Ada,\n"}, 'prompt = "Write."\nprefill_text = "Dear Ada,\\n"')
    assert [failure.code for failure in result.failures] == ["empty_output"]


def test_a_file_saved_on_windows_gets_the_same_verdict_at_its_own_positions(judged, workspace):
    workspace.write("grammars/body.regex", "[a-z ]+")
    result = judged({"good": "Dear Ada,\r\nhello\r\n", "off": "Dear Ada,\r\nhi 5\r\n"}, LETTER)
    assert statuses(result) == {"good": "passed", "off": "failed"}
    assert places(result, "outside_grammar") == [("off", 14, 2, 4)]


def test_mixed_line_ends_are_evidence_and_a_note_says_so(judged, workspace):
    workspace.write("grammars/g.regex", r"a\nb\nc")
    result = judged({"mixed": "a\r\nb\nc\n"}, 'prompt = "Go."\ngrammar = "g"')
    assert places(result, "outside_grammar") == [("mixed", 1, 1, 2)]
    assert [note.code for note in result.notes] == ["mixed_line_ends"]


def test_positions_are_the_files_own_when_a_prefill_was_put_before_it(judged, workspace):
    workspace.write("grammars/body.regex", ".+")
    assert places(judged({"rest": "ab\0"}, LETTER), "nul_character") == [("rest", 2, 1, 3)]


@pytest.mark.parametrize(("pattern", "text"), [(r"done\n", "done\n"), (r"a\r\nb", "a\r\nb")])
def test_a_line_end_that_the_grammar_demands_is_the_models(judged, workspace, pattern, text):
    workspace.write("grammars/g.regex", pattern)
    files = {"with": text, "without": "\n".join(text.split())}
    result = judged(files, 'prompt = "Go."\ngrammar = "g"')
    assert statuses(result) == {"with": "passed", "without": "failed"}


def test_a_final_line_end_that_the_grammar_demands_survives_windows(judged, workspace):
    workspace.write("grammars/g.regex", r"a\nb\n")
    assert judged({"f": "a\r\nb\r\n"}, 'prompt = "Go."\ngrammar = "g"').passed


def test_a_final_line_end_that_a_pin_covers_is_the_models(judged):
    digest = hashlib.sha256(b"yes\n").hexdigest()
    files = {"with": "yes\n", "without": "yes"}
    result = judged(files, f'prompt = "Agree."\npins = [{{text = "{digest}"}}]')
    assert statuses(result) == {"with": "passed", "without": "failed"}


def test_validators_see_one_reading_of_a_file(judged, workspace):
    workspace.write("validators/ends.py", ENDS)
    files = {"one": "yes\n", "two": "yes\n\n"}
    result = judged(files, 'prompt = "Agree."\nvalidators = [{use = "ends_its_line"}]')
    assert statuses(result) == {"one": "failed", "two": "passed"}


def test_a_file_is_held_to_the_case_that_is_named(judged):
    result = judged({"apple": "apple", "pear": "pear"}, WORDS, case="b")
    assert statuses(result) == {"apple": "failed", "pear": "passed"}


@pytest.mark.parametrize(
    ("toml", "flags", "message"),
    [
        (WORDS, {}, "has 2 cases; say with --case which"),
        (WORDS, {"case": "c"}, 'has no case "c"'),
        ('prompt = "Copy {{marker}}."', {}, "give this output's with --marker"),
    ],
)
def test_what_the_task_needs_to_know_is_asked_for(judged, toml, flags, message):
    with pytest.raises(DefinitionError, match=message):
        judged({"f": "pear"}, toml, **flags)


def test_a_pin_on_tokens_is_never_a_pass(judged):
    digest = hashlib.sha256(b"yes").hexdigest()
    pins = (
        f'pins = [{{text = "{digest}", tokens = "{digest}"}}, {{model = "m", text = "{digest}"}}]'
    )
    result = judged({"right": "yes\n", "wrong": "no\n"}, f'prompt = "Agree."\n{pins}')
    assert statuses(result) == {"right": "inconclusive", "wrong": "failed"}
    assert [note.code for note in result.notes] == ["pins_of_other_models"]


def test_a_validator_that_raises_is_inconclusive_whatever_came_before(workspace, laneproof):
    workspace.write("validators/moody.py", MOODY)
    workspace.write("t.toml", 'prompt = "Hi"\nvalidators = [{use = "moody"}]')
    workspace.write("a", "fine")
    workspace.write("b", "raise")
    done = laneproof("check", "a", "b", "--task", "t.toml", "--json")
    assert (done.status, done.json["passed"]) == (3, False)
    assert [file["status"] for file in done.json["files"]] == ["passed", "inconclusive"]
    assert "b: validator moody" in done.stderr


def test_a_validator_that_hangs_is_inconclusive(workspace):
    workspace.write("validators/moody.py", MOODY)
    workspace.write("t.toml", 'prompt = "Hi"\ncheck_deadline_s = 1\nvalidators = [{use = "moody"}]')
    workspace.write("a", "hang")
    done = workspace.laneproof("check", "a", "--task", "t.toml", "--json")
    assert (done.status, done.json["error"]["code"]) == (3, "check_timeout")


def test_standard_input_is_judged_and_reported_as_json(workspace, laneproof, monkeypatch):
    with workspace.write("in", "ok\n\0").open() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        done = laneproof("check", "-", "--format", "text", "--json")
    (failure,) = done.json["failures"]
    expected = {"file": "-", "code": "nul_character", "class": "engine", "line": 2, "column": 1}
    assert (done.status, done.json["passed"]) == (1, False)
    assert expected.items() <= failure.items()


def test_a_person_sees_the_verdict_then_the_place_with_nothing_invisible(workspace, laneproof):
    workspace.write("out.txt", "fine\n[b]\x1b[2J\0 end")
    done = laneproof("check", "out.txt", "--format", "text")
    assert done.stdout.startswith("FAILED  out.txt")
    assert "out.txt:2:8  nul_character" in done.stdout
    assert "    | [b]\\x1b[2J\\x00 end\n    |           ^\n" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out.txt"], "either --task or --format"),
        (["uot.txt", "--format", "text"], 'did you mean "out.txt"'),
        (["out.txt", "--format", "text", "--case", "a"], "go with --task"),
    ],
)
def test_bad_usage_is_not_a_verdict(workspace, laneproof, arguments, message):
    workspace.write("out.txt", "fine")
    done = laneproof("check", *arguments, "--json")
    assert (done.status, done.json["passed"]) == (2, False)
    assert message in done.stderr
