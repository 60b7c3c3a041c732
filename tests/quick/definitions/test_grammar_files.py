import json

import pytest

from laneproof.definitions.grammar_problems import pattern_problem, schema_problem

TASK = 'prompt = "Hi"\ngrammar = "g"'


def test_a_schema_makes_the_task_json(load):
    task = load(TASK, {"grammars/g.json": '\ufeff{"type": "object"}\r\n\r\n'})
    assert (task.format, task.grammar.text) == ("json", '{"type": "object"}')


def test_a_users_grammar_goes_before_a_built_in_one(load):
    task = load('prompt = "Hi"\ngrammar = "regex2"', {"grammars/regex2.regex": "mine"})
    assert task.grammar.text == "mine"


def test_a_name_that_fits_two_grammars_must_be_written_whole(load, refusal):
    files = {"grammars/g.regex": "a", "grammars/g.json": "true"}
    assert "could be g.json or g.regex" in refusal(TASK, files)
    assert load('prompt = "Hi"\ngrammar = "g.regex"').grammar.text == "a"


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        ("regex", "\n", "the pattern is empty"),
        ("regex", "a+\n\n", "a pattern is one line"),
        ("regex", "a+ \n", "the pattern ends in white space"),
        ("regex", "(a", "not a valid regular expression"),
        ("json", '{\n"type": "object",\n}', "not valid JSON: a comma after the last item"),
        ("json", '{"items": {"maxlength": 4}}', 'unknown keyword "maxlength" (did you mean "maxL'),
        ("json", '{"requird": ["a"]}', 'unknown keyword "requird" (did you mean "required"?'),
        ("json", '{"type": "objet"}', "not a valid JSON Schema at $.type: 'objet' is not one of"),
        ("json", '{"maxLength": "40"}', "not a valid JSON Schema at $.maxLength"),
        ("json", "[" * 200 + "]" * 200, "nested deeper than the limit of 100 levels"),
    ],
)
def test_a_broken_grammar_names_its_file_and_the_cause(refusal, suffix, content, message):
    name = f"grammars/g.{suffix}"
    assert refusal(TASK, {name: content}).startswith(f"{name}: {message}")


@pytest.mark.timeout(10)
@pytest.mark.parametrize(
    "pattern",
    [
        "(a{1000}){1000}{1000}",
        "((a{1000}){1000}){1000}",
        "a{4000000000}",
        "(?x) ( a {1000} ) {1000}",
        "([)]{1000}){1000,}",
        "(" * 30 + "a" + ")+" * 30,
    ],
)
def test_a_pattern_that_would_fill_the_memory_is_refused_before_it_is_compiled(pattern):
    assert "repeats multiply to over the limit" in pattern_problem(pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?:\w{1,1000} ){0,1000}",
        "[0-9a-f]{4096}",
        r"(?:\p{L}+(?:, \p{L}+)+\n){50}",
        r"(a{1000})\{1000\}[{1000}]",
        r"(?:\u4e00{100}){100}",
    ],
)
def test_a_large_but_ordinary_pattern_is_accepted(pattern):
    assert pattern_problem(pattern) is None


@pytest.mark.parametrize("pattern", ["(" * 5000 + ")" * 5000, "a" * 100_001, "(?au)a"], ids=len)
def test_a_pattern_that_the_compiler_chokes_on_is_a_problem_and_no_crash(pattern):
    assert pattern_problem(pattern)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"items": {"pattern": "[a-"}}, 'pattern "[a-": not a valid regular expression'),
        ({"$defs": {"a": {"pattern": "(a{999}){999}"}}}, "repeats multiply"),
        ({"patternProperties": {"(": True}}, 'pattern "(": not a valid'),
        ({"$ref": "other.json"}, "nothing is ever fetched"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#"}}}, "leads back to itself"),
        ({"$ref": "#/title", "title": "x"}, "does not lead to a schema"),
    ],
)
def test_a_schema_that_would_break_a_check_is_refused(schema, message):
    assert message in schema_problem(schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"pattern": {"const": {"pattern": "("}}}},
        {"properties": {"item": {"example": 1, "x-required": True}}, "minContains": 1},
        {"properties": {"next": {"$ref": "#"}}, "pattern": r"\p{L}+"},
        json.loads('{"items": ' * 40 + "true" + "}" * 40),
    ],
)
def test_a_recursive_deep_or_oddly_named_schema_is_accepted(schema):
    assert schema_problem(schema) is None


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "max_length": 3},
        {"type": "string", "maxLenght": "3"},
        {"type": "string", "patern": "^a$"},
        {"type": "integer", "minimun": 3},
        {"type": "array", "item": {"type": "null"}},
        {"type": "array", "maxItem": 2},
        {"type": "object", "additionalproperties": False},
        {"type": "object", "requried": ["a"]},
        {"tpye": "string"},
        {"Enum": ["a"]},
        {"ref": "#/$defs/a"},
    ],
    ids=str,
)
def test_a_key_that_would_constrain_if_spelled_right_is_refused(schema):
    assert "did you mean" in schema_problem(schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "_uniqueItems": True, "__items": {}, "#maxItems": 1, "minItems_": 1},
        {"type": "string", "x-maxLength": 3, "patterns": ["a"], "formats": ["date"]},
        {"type": "string", "maxLength": 3, "maxlength": 3, "Required": True},
        {"type": "object", "item": {"type": "null"}, "defaultProperties": [], "propertyOrder": 1},
        {"cost": 3, "href": "#/a", "ref": "page 3", "note": {}, "Type": "Kiln::Door"},
        {"type": "array", "contains": {}, "minContains": 1, "additionalItems": False},
    ],
    ids=str,
)
def test_any_other_unknown_key_is_harmless(schema):
    assert schema_problem(schema) is None
