import json

import jsonschema
import pytest

from laneproof.definitions.grammar import load_grammar
from laneproof.errors import DefinitionError
from support.grammars import closed, flaws, linted

DRAFT = "http://json-schema.org/draft-0{}/schema#".format
STRING, FLAG = {"type": "string"}, {"type": "boolean"}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def optional(**properties):
    return closed(**properties) | {"required": []}


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (True, {"unbounded_value at $"}),
        (closed(a={"description": "anything"}), {"unbounded_value at $.a"}),
        ({"type": "integer", "minimum": 3, "multipleOf": 7}, {"unbounded_digits at $"}),
        ({"type": "integer", "maximum": 3}, {"unbounded_digits at $"}),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.01}, {"unbounded_digits at $"}),
        (
            {"type": "array", "items": DIGIT | {"maximum": 999}, "uniqueItems": True},
            {"unbounded_array at $"},
        ),
        (
            {"type": "array", "prefixItems": [FLAG, STRING], "items": False},
            {"unbounded_string at $[1]"},
        ),
        ({"type": "array", "items": STRING, "maxItems": 2}, {"unbounded_string at $[*]"}),
        (closed(**{"a b": {"type": ["string", "null"]}}), {'unbounded_string at $["a b"]'}),
        (closed(a={"oneOf": [FLAG, STRING]}), {"unbounded_string at $.a"}),
        (STRING | {"pattern": "^[a-z]{2}"}, {"unbounded_string at $"}),
        (STRING | {"pattern": "^a|b$"}, {"unbounded_string at $"}),
        (STRING | {"pattern": "^a[a-z.]{0,30}$"}, {"filler_run at $"}),
        (STRING | {"pattern": "^(?!a)[a-z]$"}, {"unsupported at $"}),
        (STRING | {"format": "date-time"}, {"unbounded_string at $"}),
        (STRING | {"format": "email"}, {"unbounded_string at $"}),
        (STRING | {"format": "idn-email"}, {"unbounded_string at $"}),
        (closed() | {"patternProperties": {"^x-": FLAG}}, {"open_object at $"}),
        (
            {"type": "object", "maxProperties": 1, "additionalProperties": FLAG},
            {"open_object at $"},
        ),
        (
            {"type": "object", "additionalProperties": STRING},
            {"open_object at $", "unbounded_string at $.*"},
        ),
        (optional(next={"$ref": "#"}), {"unbounded_recursion at $.next"}),
        (
            optional(a=ref("a"), b=ref("b"))
            | {"$defs": {"a": optional(b=ref("b")), "b": optional(a=ref("a"))}},
            {"unbounded_recursion at $.a.b.a"},
        ),
        (
            closed(a=ref("t"), b=ref("t")) | {"$defs": {"t": STRING}},
            {"unbounded_string at $.a", "unbounded_string at $.b"},
        ),
        (
            {
                "$schema": DRAFT(7),
                "$ref": "#/definitions/t",
                "maxLength": 3,
                "definitions": {"t": STRING},
            },
            {"unbounded_string at $"},
        ),
        ({"$schema": DRAFT(4), "type": "string", "const": "a"}, {"unbounded_string at $"}),
        (
            {
                "$schema": DRAFT(3),
                "type": "object",
                "properties": {"a": STRING | {"required": True}},
            },
            {"unbounded_string at $.a", "open_object at $"},
        ),
        (False, {"no_match"}),
        (closed(next={"$ref": "#"}), {"no_match"}),
        (DIGIT | {"minimum": 1, "multipleOf": 10}, {"no_match"}),
    ],
)
def test_a_flaw_has_its_path_and_a_valid_witness(schema, expected):
    found = flaws(schema)
    assert found.keys() == expected
    for witness in filter(None, (finding.witness for finding in found.values())):
        jsonschema.validate(json.loads(witness), schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [STRING, {"maxLength": 8}]},
        STRING | {"pattern": "^[A-Z]+$", "maxLength": 6},
        STRING | {"pattern": "^a$|^b$"},
        STRING | {"format": "uuid"},
        STRING | {"format": "date"},
        STRING | {"format": "date", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}$"},
        {"type": "object", "properties": {"a": FLAG}, "required": ["a"], "maxProperties": 1},
        {"type": "number", "enum": [0.5, 1.5]},
        {"type": "integer", "exclusiveMinimum": 0, "exclusiveMaximum": 10},
        {"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True},
        {"$schema": DRAFT(7), "type": "array", "items": [FLAG, DIGIT], "additionalItems": False},
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": FLAG},
        {"type": "object", "allOf": [{"properties": {"a": FLAG}}], "unevaluatedProperties": False},
        closed(a=FLAG) | {"$defs": {"unused": STRING}},
        optional(a=FLAG, never=closed(b=False, c=STRING)),
        {"type": "array", "items": DIGIT, "uniqueItems": True},
        {"const": {"type": "string"}},
        # What the advice recommends.
        STRING | {"pattern": r"^0\.[0-9]{2}$"},
    ],
    ids=json.dumps,
)
def test_a_bound_counts_however_it_is_written(schema):
    assert linted(schema, max_tokens=64).status == "passed"


def test_a_finding_points_at_the_definition_to_mend():
    schema = closed(a=ref("t")) | {"$defs": {"t": STRING}}
    assert flaws(schema)["unbounded_string at $.a"].pointer == "#/$defs/t"


def test_the_longest_value_is_held_to_the_budget():
    schema = optional(
        a={"type": "array", "items": FLAG, "maxItems": 2}, b=STRING | {"maxLength": 2}
    )
    longest = '{"a": [false, false], "b": "😀😀"}'
    assert flaws(schema, max_tokens=len(longest.encode()) + 1) == {}
    assert flaws(schema, max_tokens=len(longest.encode()))["over_budget"].witness == longest


@pytest.mark.parametrize(
    "schema",
    [
        STRING | {"maxLength": 10**12},
        {"type": "array", "items": FLAG, "maxItems": 10**12},
        {"type": "array", "items": DIGIT | {"maximum": 999}, "maxItems": 50, "uniqueItems": True},
    ],
)
def test_a_bound_can_be_too_high(schema):
    assert flaws(schema, max_tokens=64).keys() == {"over_budget"}


def doubling(levels):
    defs = {f"d{n}": closed(a=ref(f"d{n + 1}"), b=ref(f"d{n + 1}")) for n in range(levels)}
    return ref("d0") | {"$defs": defs | {f"d{levels}": FLAG}}


@pytest.mark.parametrize(
    ("schema", "settings"),
    [
        (STRING | {"not": {"minLength": 5}}, {}),
        (STRING | {"minLength": 10**9}, {}),
        ({"allOf": [{"anyOf": [{"minimum": -n}, {"maximum": n}]} for n in range(40)]}, {}),
        (doubling(35), {"time_limit_s": 0.3}),
        (closed(a=FLAG), {"time_limit_s": 0}),
    ],
)
def test_what_cannot_be_settled_is_no_pass(schema, settings):
    assert linted(schema, **settings).status == "inconclusive"


def test_findings_stop_at_a_stated_number():
    result = linted(optional(**{f"p{n}": STRING for n in range(300)}))
    assert sum(finding.is_flaw for finding in result.findings) == 200
    assert "stops at 200 findings" in result.findings[-1].message


@pytest.mark.parametrize(
    ("hidden", "complaint"),
    [
        ({"$ref": "#/nowhere"}, "is not in this schema"),
        ({"maxLength": "3"}, "does not lead to a valid schema"),
        ({"pattern": "("}, "not a valid regular expression"),
    ],
)
def test_a_mistake_under_an_unknown_key_is_refused(hidden, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        linted({"$ref": "#/components/a", "components": {"a": closed(b=hidden)}})


@pytest.mark.parametrize(
    ("schema", "status"),
    [
        ({"$schema": DRAFT(4), "dependencies": {"a": {"required": ["b"]}, "b": ["c"]}}, "failed"),
        ({"$schema": DRAFT(3), "extends": STRING}, "failed"),
        ({"$schema": DRAFT(3), "type": "colour"}, "inconclusive"),
    ],
)
def test_the_forms_of_old_drafts_are_read(workspace, schema, status):
    loaded = load_grammar(workspace.write("old.json", json.dumps(schema)))
    assert linted(json.loads(loaded.text)).status == status


@pytest.mark.parametrize("draft", ["Draft3", "Draft4", "Draft7"])
def test_a_metaschema_gets_findings(draft):
    assert "open_object at $" in flaws(getattr(jsonschema, f"{draft}Validator").META_SCHEMA)


WIDE = {"type": "integer", "minimum": 0, "maximum": 10**6}
LETTER = {"type": "string", "pattern": "^[ab]$"}


@pytest.mark.parametrize(
    ("schema", "mend"),
    [
        ({"oneOf": [WIDE, WIDE]}, {"oneOf": [WIDE, {"type": "null"}]}),
        ({**WIDE, "oneOf": [{"minimum": 0}, {"type": "number"}]}, {"oneOf": [{"minimum": 0}]}),
        ({"enum": [1, 2], "oneOf": [{"minimum": 0}, {"maximum": 5}]}, {"enum": [1, 9]}),
        ({**WIDE, "not": {"type": "number"}}, {"not": {"const": 0}}),
        ({**closed(a=WIDE), "not": {}}, {"not": False}),
        ({"type": "array", "items": LETTER, "minItems": 3, "uniqueItems": True}, {"minItems": 2}),
        ({"type": "array", "items": WIDE, "contains": LETTER}, {"contains": {"const": 4}}),
        ({"type": "array", "maxItems": 1, "contains": WIDE, "minContains": 2}, {"maxItems": 2}),
        ({**closed(a=WIDE), "minProperties": 2}, {"minProperties": 1}),
        ({**closed(a=WIDE, b=WIDE), "maxProperties": 1}, {"maxProperties": 2}),
        ({**closed(a=WIDE), "dependentRequired": {"a": ["b"]}}, {"dependentRequired": {}}),
        ({**closed(long=WIDE), "propertyNames": {"maxLength": 2}}, {"propertyNames": {}}),
        ({**closed(a=WIDE), "if": {"required": ["a"]}, "then": {"required": ["b"]}}, {"then": {}}),
    ],
)
def test_a_schema_that_nothing_satisfies_is_an_error_until_it_is_mended(schema, mend):
    assert [*flaws(closed(value=schema))] == ["no_match"]
    assert "no_match" not in flaws(closed(value=schema | mend))
