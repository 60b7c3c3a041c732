import socket

import pytest

from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar import patterns
from laneproof.grammar.match import schema_errors


@pytest.mark.parametrize(
    "text",
    [
        ' {"a": {"a": [{"a": 1}, {"a": 2}]}, "b": "NaN", "c": "\\ud83d\\ude00", "": -0.5E+3}\n',
        '{"a\\"": "}{,", "a\\\\": [], "A": {}, "a": null}',
        "7",
        "[" * 100 + "]" * 100,
    ],
)
def test_strict_json_passes(validate, text):
    assert validate("json_strict", text) == []


@pytest.mark.parametrize(
    ("marked", "code"),
    [
        ('{"a": 1, "b": {"a": 1}, ^"a": 1}', "duplicate_key"),
        ('[{"a": 1, ^"\\u0061": 2}]', "duplicate_key"),
        ('{"a": ^NaN}', "invalid_json"),
        ("[1, ^-Infinity]", "invalid_json"),
        ('[^"\\ud83d"]', "invalid_json"),
        ("{^'a': 1}", "invalid_json"),
        ('["a^\tb"]', "invalid_json"),
        ('{"min": ^\0}', "invalid_json"),
        ('{"a": 1^', "invalid_json"),
        ("^Here it is: {}", "invalid_json"),
        ("^", "invalid_json"),
        ("^```json\n{}\n```", "code_fence"),
        ("{} ^Done.", "trailing_text"),
        ("{}^{}", "trailing_text"),
        ("[^1e999]", "number_too_large"),
        pytest.param("[^" + "1" * 5000 + "]", "number_too_large", id="long number"),
        pytest.param("[" * 100 + "^" + "[" * 9000, "too_deep", id="deep"),
    ],
)
def test_what_is_not_strict_json_fails_where_it_stands(first, marked, code):
    before, after = marked.split("^")
    assert first("json_strict", before + after) == (code, after)


WANTED = {"model": "MiniMax-M2.7", "unit": "tokens", "ok": [True, 1]}
RIGHT = '{"ok": [true, 1.0], "unit": "tokens", "model": "MiniMax-M2.7"}'


def test_equal_values_pass_in_any_key_order_or_spelling(validate):
    assert validate("json_equals", RIGHT, value=WANTED) == []
    assert validate("json_equals", RIGHT, value=True, path="ok[0]") == []
    assert validate("json_equals", '{"a.b": null}', value=None, path='$["a.b"]') == []


@pytest.mark.parametrize(
    ("old", "new", "code", "place"),
    [
        ("M2.7", "M2.6", "wrong_value", '"MiniMax-M2.6"'),
        ("tokens", " whiskey whiskey whiskey whiskey2", "wrong_value", '" whiskey'),
        ("true", "1", "wrong_value", "1, 1.0"),
        ("1.0", "true", "wrong_value", "true]"),
        ("1.0", '"1"', "wrong_value", '"1"'),
        (", 1.0", "", "missing_value", "[true]"),
        ("1.0", "1, 2", "unexpected_value", "2]"),
        ("}", ', "more": 0}', "unexpected_value", "0}"),
        ('"unit"', '"units"', "missing_value", "{"),
    ],
)
def test_valid_json_with_a_wrong_value_fails_at_that_value(first, old, new, code, place):
    found, rest = first("json_equals", RIGHT.replace(old, new), value=WANTED)
    assert (found, rest[: len(place)]) == (code, place)


@pytest.mark.parametrize("path", ["ok[2]", "ok.a", "unit[0]", "none.a"])
def test_a_path_that_leads_nowhere_fails(codes, path):
    assert codes("json_equals", RIGHT, value=None, path=path) == ["missing_value"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"format": "date"}, '"2024-02-29"', '"2023-02-29"'),
        ({"format": "date-time"}, '"2024-01-01T10:00:00Z"', '"2024-01-01 10:00"'),
        ({"format": "duration"}, '"P1DT2H"', '"1 day"'),
        ({"format": "email"}, '"a.b+c@example.org"', '"a b@"'),
        ({"format": "hostname"}, '"example.org"', '"exa mple"'),
        ({"format": "ipv4"}, '"192.0.2.1"', '"192.0.2.256"'),
        ({"format": "uri"}, '"https://example.org/a?b"', '"no uri"'),
        ({"format": "uuid"}, '"123e4567-e89b-12d3-a456-426614174000"', '"123e4567"'),
        ({"pattern": r"^\p{Lu}[$]$"}, '"É$"', '"É$\\n"'),
        ({"multipleOf": 0.01}, "19.99", "19.995"),
        ({"uniqueItems": True}, '[1, true, [1], {"a": 1}]', '[{"a": 1}, {"a": 1.0}]'),
        ({"patternProperties": {"^a": {}}, "additionalProperties": False}, '{"ab": 1}', '{"b": 1}'),
        ({"items": {"$ref": "#"}, "type": "array"}, "[[], [[]]]", "[[], [1]]"),
    ],
)
def test_a_schema_is_enforced_with_its_formats(codes, schema, good, bad):
    assert codes("json_schema", good, schema=schema) == []
    assert codes("json_schema", bad, schema=schema) == ["schema_violation"]


def test_a_violation_behind_a_local_reference_has_its_place(first):
    schema = {"$defs": {"n": {"type": "integer"}}, "items": {"$ref": "#/$defs/n"}}
    assert first("json_schema", '[1, "2"]', schema=schema) == ("schema_violation", '"2"]')


def test_a_format_that_cannot_be_checked_is_refused(validate):
    with pytest.raises(DefinitionError, match='"phone" cannot be checked'):
        validate("json_schema", "1", schema={"items": {"format": "phone"}})


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_reference_is_never_fetched(validate, keyword, tmp_path):
    file = tmp_path / "any.json"
    file.write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for address in [f"http://127.0.0.1:{server.getsockname()[1]}/any.json", file.as_uri()]:
            with pytest.raises(DefinitionError, match="nothing is ever fetched"):
                validate("json_schema", "1", schema={keyword: address})
            with pytest.raises(CheckError, match="nothing is ever fetched"):
                [*schema_errors({"items": {keyword: address}}, [1])]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_references_that_branch_at_every_level_cannot_hang(validate, monkeypatch):
    monkeypatch.setattr(patterns, "TIME_LIMIT_S", 0.2)
    schema = {"items": {"allOf": [{"$ref": "#"}, {"$ref": "#"}]}}
    with pytest.raises(CheckError) as raised:
        validate("json_schema", "[" * 60 + "]" * 60, schema=schema)
    assert raised.value.code == "check_timeout"
