import json

import jsonschema
import pytest

from laneproof.errors import DefinitionError
from laneproof.grammar.diff import diff
from laneproof.grammar.lint.findings import LintSettings
from support.grammars import closed, grammar

FLAG, DIGIT = {"type": "boolean"}, {"type": "integer", "minimum": 0, "maximum": 9}


def diffed(old, new, **settings):
    return diff(grammar(old), grammar(new), LintSettings(**settings))


def text(**keywords):
    return {"type": "string", **keywords}


def tagged(*tags):
    return {"oneOf": [closed(tag={"const": tag}) for tag in tags]}


def tree(leaf):
    return {"anyOf": [leaf, {"type": "array", "maxItems": 2, "items": {"$ref": "#"}}]}


@pytest.mark.parametrize(
    ("old", "new", "relation", "removed", "added"),
    [
        ("a{2,3}", "aa|aaa", "equal", [], []),
        ("^(?:ab){1,2}$", "a(?:ba)?b", "equal", [], []),
        ("yes|no|maybe", "yes", "narrower", ["maybe", "no"], []),
        ("[a-z]{2}", "[a-z]{2,3}", "wider", [], ["aaa"]),
        ("[a-y]", "[b-z]", "both", ["a"], ["z"]),
        (r"\d", "[0-9]", "narrower", ["٤"], []),
        ("a{1,500}", "a{1,499}", "narrower", ["a" * 500], []),
    ],
)
def test_regexes_get_an_exact_answer(old, new, relation, removed, added):
    result = diffed(old, new)
    assert (result.relation, result.removed, result.added) == (relation, removed, added)


@pytest.mark.parametrize(
    ("old", "new", "relation"),
    [
        (closed(a=DIGIT), closed(a={"$ref": "#/$defs/d"}) | {"$defs": {"d": DIGIT}}, "equal"),
        (DIGIT, {"type": "integer", "exclusiveMinimum": -1, "exclusiveMaximum": 9.5}, "equal"),
        ({"not": FLAG}, {"not": FLAG | {"description": "No flags"}}, "equal"),
        (text(pattern="^a+$", maxLength=3), text(pattern="^a{1,3}$"), "equal"),
        (closed(a=text()), closed(a=text(maxLength=4000)), "narrower"),
        (
            closed(a=text(pattern="^[a-z]{4}$")),
            closed(a=text(pattern="^[a-z]{3}[a-y]$")),
            "narrower",
        ),
        (closed(a=FLAG) | {"additionalProperties": True}, closed(a=FLAG), "narrower"),
        ({"type": "number"}, DIGIT, "narrower"),
        (tree(DIGIT), tree(DIGIT | {"maximum": 5}), "narrower"),
        (closed(a=FLAG), closed(a=FLAG) | {"required": []}, "wider"),
        (DIGIT, {"enum": [*range(10)]}, "equal"),
        (text(pattern="^(?:x|y)$"), {"enum": ["x", "y"]}, "equal"),
        (tagged("a", "b"), tagged("a", "b", "c"), "wider"),
        (tagged("a", "b"), tagged("a", "b", "b"), "narrower"),
        ({"enum": ["a"]}, {"enum": ["a", "b"]}, "wider"),
        (closed(title=FLAG) | {"required": []}, closed(), "narrower"),
        (closed(a=FLAG), closed(b=FLAG), "both"),
        (text(maxLength=3), text(maxLength=3) | {"not": {"const": "zq"}}, "narrower"),
        (text(maxLength=3), text(maxLength=3, pattern="^(?!zq)"), "unknown"),
    ],
)
def test_schemas_get_a_proof_or_witnesses_or_unknown(old, new, relation):
    result = diffed(old, new)
    assert result.relation == relation
    assert result.passed == (relation in ("equal", "wider"))
    for witnesses, ours, theirs in [(result.removed, old, new), (result.added, new, old)]:
        for value in map(json.loads, witnesses):
            jsonschema.validate(value, ours)
            assert not jsonschema.Draft202012Validator(theirs).is_valid(value)


def test_a_new_finding_is_a_regression():
    result = diffed(closed(a=text(), b=DIGIT), closed(a=text(maxLength=4), b={"type": "integer"}))
    assert [(f.code, f.path) for f in result.fixed] == [("unbounded_string", "$.a")]
    assert [(f.code, f.path) for f in result.introduced] == [("unbounded_digits", "$.b")]
    assert result.status == "failed"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("[a-z]{1,300}", "[a-z]+", "unbounded_repeat"),
        (closed(a=text(maxLength=500)), closed(a=text()), "unbounded_string"),
        (
            {"type": "array", "items": FLAG, "maxItems": 100},
            {"type": "array", "items": FLAG},
            "unbounded_array",
        ),
    ],
)
def test_dropping_a_high_bound_is_a_regression(old, new, code):
    assert [finding.code for finding in diffed(old, new).introduced] == [code]


@pytest.mark.parametrize(
    ("old", "new"), [({"type": "object"}, closed(a=text())), ("[a-z0-9]+", "[0-9]+|A")]
)
def test_a_runaway_that_was_there_under_another_name_is_no_regression(old, new):
    result = diffed(old, new)
    assert (result.introduced, result.status) == ([], "inconclusive")


def test_a_lesser_flaw_that_a_bound_reveals_is_no_regression():
    result = diffed("[a-z]+", "[a-z]{1,99}", max_tokens=20)
    assert [finding.code for finding in result.remaining] == ["over_budget"]
    assert (result.introduced, result.status) == ([], "inconclusive")


@pytest.mark.parametrize(
    ("must_accept", "status"),
    [([], "inconclusive"), (["ab"], "passed"), (["ab", "abcd"], "failed"), (["7"], "inconclusive")],
)
def test_a_patch_that_removes_outputs_is_judged_by_the_old_examples(must_accept, status):
    old, new = grammar("[a-z]{1,4}"), grammar("[a-z]{1,3}")
    assert diff(old, new, LintSettings(), must_accept=must_accept).status == status


def test_a_pattern_that_cannot_be_read_fixes_nothing():
    result = diffed("[0-9]+", "(?!0)[0-9]+")
    assert (result.relation, result.status, result.fixed) == ("unknown", "failed", [])


def test_a_regex_cannot_be_set_against_a_schema():
    with pytest.raises(DefinitionError, match="a schema can be set only against another"):
        diffed("true", FLAG)
