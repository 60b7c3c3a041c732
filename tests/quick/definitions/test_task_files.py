import pytest

from laneproof.checks.checker import Checker
from laneproof.definitions.filling import filled
from laneproof.definitions.task_file import TaskFlags
from laneproof.errors import DefinitionError

HASH = "ab" * 32
OWN = """from laneproof import validator

@validator
def counts(output, *, least: int):
    yield from ()
"""
USE = '[[validators]]\nuse = "counts"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_every_file_of_a_task_reads_the_same_however_it_was_saved(load, encoding, line_end):
    def saved(text):
        mark = "\ufeff" if encoding == "utf-16-be" else ""  # the one codec that writes none itself
        return (mark + text.replace("\n", line_end)).encode(encoding)

    toml = f'\nprompt = """\nUn\ncafé"""\nprefill = "p"\ngrammar = "g"\n\n{USE}least = 1\n'
    files = {"tasks/prefills/p.txt": "<p>\nDéjà \n", "grammars/g.regex": " é+\n"}
    files["validators/own.py"] = OWN
    task = load(saved(toml), {name: saved(text) for name, text in files.items()})
    assert (task.prompt, task.prefill, task.grammar.text) == ("Un\ncafé", "<p>\nDéjà ", " é+")
    assert task.validators[0].file.text == OWN


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("max_token = 5", 'unknown key "max_token" (did you mean "max_tokens"?)'),
        ("FORMAT = 5", 'unknown key "FORMAT" (did you mean "format"?)'),
        ("temperature = 1", 'unknown key "temperature" (it belongs under [sampling])'),
        ("[sampling]\nstop = []", 'unknown key "sampling.stop" (it belongs above the first'),
        ('format = "jsno"', 'format: "jsno" is not allowed (did you mean "json"?)'),
        ('format = "HTML"', 'format: "HTML" is not allowed (did you mean "html"?)'),
        ('max_tokens = "5"', 'max_tokens: should be of type integer, not the text "5" (drop the'),
        ("max_tokens = 0", "max_tokens: should be greater than 0, not 0"),
        ("cases = 3", "cases: should be of type list, not 3"),
        ("cases = [{day = 2024-01-31}]", "cases[1].day: 2024-01-31 has no JSON form; put it in"),
        ('[validators]\nuse = "x"', "validators: should be a list of tables; write [[validators]]"),
        ("[[validators]]\nmin = 1", '"validators[1].use" is required'),
        ('[[validators]]\nuse = "json_equal"', 'unknown validator "json_equal" (did you mean "js'),
        ('grammar = "regx2"', 'unknown grammar "regx2" (did you mean "regex2"?)'),
        ('prefill = "a"\nprefill_text = "b"', "give prefill or prefill_text, not both"),
        ("[[pins]]\nmodel = 'm'", "pins[1]: pins nothing"),
        ("[[pins]]\ntext = 'abc'", "pins[1].text: should be 64 hex digits"),
        (f"[[pins]]\nparsed = '{HASH}'", "pins[1].parsed: only json and html are parsed"),
        (f"[[pins]]\ncase = 'x'\ntext = '{HASH}'", 'pins[1].case: unknown case "x"'),
    ],
)
def test_a_mistake_names_the_file_the_key_and_a_way_out(refusal, lines, message):
    assert refusal(f'prompt = "Hi"\n{lines}\n').startswith(f"tasks/t.toml: {message}")


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("prompt = “Hi”", "curly quotes"),
        ('prompt =\xa0"Hi"', "no-break or invisible space"),
        (r'prompt = "\d+"', "a backslash needs 'single quotes'"),
        ("keep_thinking = True", "lower case"),
        ('prompt = "Hi\0"', "line 1: holds NUL"),
        ("a = " + "[" * 5000, "nested deeper than the limit"),
        ("a." * 200_000 + "a = 1", "nested deeper than the limit"),
        ("'a' . " * 200_000 + "a = 1", "nested deeper than the limit"),
        ("x = {" + "a." * 200_000 + "a = 1}", "nested deeper than the limit"),
        ("#" * (17 << 20), "larger than the limit of 16 MB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_cannot_be_parsed_names_the_cause(refusal, toml, cause):
    assert cause in refusal(toml)


def test_a_pin_given_by_a_flag_is_held_to_the_same_rules(refusal):
    assert "parsed" in refusal('prompt = "Hi"', flags=TaskFlags(pins={"parsed": HASH}))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("\n", "is empty"), ("<p>\n\n", "ends in a blank line"), ("<p>\n  \n", "ends in a blank")],
)
def test_a_prefill_file_that_is_empty_or_ends_in_a_blank_line_is_refused(refusal, text, cause):
    files, message = {"tasks/prefills/p.txt": text}, f"tasks/prefills/p.txt: the prefill {cause}"
    assert refusal('prompt = "Hi"\nprefill = "p"', files).startswith(message)
    assert refusal('prompt = "Hi"', files, TaskFlags(prefill="p")).startswith(message)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('prompt = "{{makrer}}"', '{{makrer}} has no value (did you mean "marker"?)'),
        ('prompt = "{{Padding}}"', '{{Padding}} has no value (did you mean "padding"?)'),
        (f'prompt = "Hi"\n{USE}least = "{{{{marker}}}}"', "{{marker}} is not in the prompt"),
        (f'prompt = "Hi"\n{USE}least = "{{{{padding}}}}"', "can only stand in a prompt"),
        ('prompt = "{{a|jsn}}"\ncases = [{a = 1}]', 'conversion "jsn" (did you mean "json"?)'),
        ('prompt = "Say {a}"\ncases = [{a = 1}]', "prompt: it is the same for every case"),
        ('prompt = "{{a}} {{a.b}}"\ncases = [{a = 1}]', '"{{a.b}}" is not a slot'),
        ('prompt = "{{a}}"\nprefill_text = "{{a}}"\ncases = [{a = 1}]', "would not be filled in"),
    ],
)
def test_a_slot_that_would_stay_unfilled_is_refused(refusal, toml, message):
    assert message in refusal(toml, {"validators/own.py": OWN})


def test_without_cases_braces_are_text_even_beside_a_marker(load):
    task = load('prompt = "Explain {{name|upper}}. {{marker}}"')
    assert filled(task.prompt, {"marker": "M"}, "") == "Explain {{name|upper}}. M"


def test_a_lone_slot_keeps_its_type_and_conversions_change_it():
    template = ["{{n}}", "n={{ n }}", "{{n|text}}", "{{cell|json}}", "^{{cell|regex}}$", "{{odd}}"]
    values = {"n": [1], "cell": "2.5", "odd": "{{n}}"}
    assert filled(template, values, "") == [[1], "n=[1]", "[1]", 2.5, r"^2\.5$", "{{n}}"]


@pytest.mark.parametrize(
    ("argument", "problem"),
    [
        ("lest = 1", 'unknown key "lest" (did you mean "least"?)'),
        ('least = "{{n}}"', 'not the text "3" (drop the quotes, or write a slot as {{name|json}})'),
    ],
)
def test_a_bad_validator_argument_names_the_task_file_and_the_case(load, argument, problem):
    files = {"validators/own.py": OWN, "tasks/c.csv": "n\n3\n"}
    task = load(f'prompt = "{{{{n}}}}"\ncases = "c.csv"\n{USE}{argument}', files)
    with pytest.raises(DefinitionError) as caught:
        Checker(task)
    assert str(caught.value).startswith("t.toml, case 1: validator counts (own.py): ")
    assert problem in str(caught.value)


def test_a_stored_task_holds_no_folder(load, workspace):
    files = {"validators/own.py": OWN, "tasks/c.csv": "n\n3\n"}
    task = load(f'prompt = "{{{{n}}}}"\ncases = "c.csv"\ngrammar = "regex2"\n{USE}', files)
    assert workspace.folder.name not in task.model_dump_json()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.py": OWN.replace("@validator\n", "")}, "in validators/a.py it lacks @validator"),
        ({"a.py": OWN + "def ("}, "validators/a.py, line 6: "),
        ({"a.py": OWN, "b.py": OWN}, "is in both validators/a.py and validators/b.py"),
    ],
)
def test_a_validator_that_cannot_be_used_says_why(refusal, files, message):
    placed = {f"validators/{name}": text for name, text in files.items()}
    assert message in refusal(f'prompt = "Hi"\n{USE}', placed)


def test_a_broken_validator_file_stops_only_the_tasks_that_use_it(load):
    files = {"validators/own.py": OWN, "validators/draft.py": "import laneproof\ndef ("}
    assert load(f'prompt = "Hi"\n{USE}', files).validators[0].file.name == "own.py"


def test_a_format_brings_its_validators_once(load):
    task = load('prompt = "Hi"\nformat = "html"\n[[validators]]\nuse = "html_css"')
    used = sorted(use.function for use in task.validators)
    assert used == ["html_css", "html_javascript", "html_well_formed"]
