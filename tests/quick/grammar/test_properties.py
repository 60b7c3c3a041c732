"""Lint and diff against judges that share no code with them: `re` and stock jsonschema."""

import itertools
import json
import re

from hypothesis import example, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from laneproof.grammar.automaton import Automaton
from laneproof.grammar.difference import difference
from laneproof.grammar.shapes.scalars import searching
from laneproof.grammar.syntax import parse
from support import random_schemas
from support.gbnf_patterns import QUANTIFIERS, joined, patterns
from support.grammars import grammar, linted

TEXTS = ["".join(chars) for size in range(5) for chars in itertools.product("ab' ", repeat=size)]
VALUES = [*random_schemas.values()]


def _compounds(parts):
    several = st.lists(parts, min_size=2, max_size=3)
    body = several.map("".join) | several.map("|".join)
    return joined(st.just("(?:"), body, st.just(")"), st.sampled_from(["", "", *QUANTIFIERS]))


ATOMS = st.sampled_from(["a", "b", "'", " ", "[ab]", "[a' ]", "[ab']{0,3}", "b?", "a{1,2}"])
SMALL = st.recursive(ATOMS, _compounds, max_leaves=5)
ANCHORED = st.recursive(ATOMS | st.sampled_from(["^", r"\Z"]), _compounds, max_leaves=5)
SCHEMAS = random_schemas.PARTS.map(random_schemas.whole)


def matched(pattern, method=re.fullmatch):
    return {text for text in TEXTS if method(pattern, text)}


def accepted(automaton):
    return {text for text in TEXTS if automaton.after(text) in automaton.accepting}


def fitting(schema):
    return {
        json.dumps(v, ensure_ascii=False)
        for v in VALUES
        if Draft202012Validator(schema).is_valid(v)
    }


@given(SMALL)
@example("(?:a(?:a|b){,2}){,2}")
def test_an_automaton_accepts_what_re_matches(pattern):
    assert accepted(Automaton([parse(pattern)])) == matched(pattern)


@given(ANCHORED, st.integers(0, 2), st.integers(2, 4))
def test_the_automaton_of_a_schema_string_accepts_what_re_finds(pattern, least, most):
    found = {text for text in matched(pattern, re.search) if least <= len(text) <= most}
    assert accepted(searching((pattern,), least, most)) == found


@settings(max_examples=60)
@given(patterns(max_leaves=5) | SMALL)
def test_re_matches_every_witness(pattern):
    witnesses = [f.witness for f in linted(pattern, max_tokens=4).findings if f.witness is not None]
    assert [text for text in witnesses if not re.fullmatch(pattern, text)] == []


@given(SMALL, st.integers(1, 4))
def test_a_regex_that_can_overrun_its_budget_is_never_passed(pattern, budget):
    codes = {finding.code for finding in linted(pattern, max_tokens=budget).findings}
    overruns = any(len(text) >= budget for text in matched(pattern))
    assert not overruns or any(code.startswith(("over_budget", "unbounded")) for code in codes)
    assert ("empty_output" in codes) == ("" in matched(pattern))


@given(SMALL, SMALL, st.booleans())
def test_a_regex_diff_is_exact(old, other, widen):
    new = f"{old}|{other}" if widen else other
    removed = difference(grammar(old), grammar(new))
    assert removed.exists == bool(removed.witnesses)
    assert all(
        re.fullmatch(old, text) and not re.fullmatch(new, text) for text in removed.witnesses
    )
    assert removed.exists or matched(old) <= matched(new)


@settings(max_examples=60)
@given(SCHEMAS, st.integers(2, 16))
def test_schema_lint_agrees_with_jsonschema(schema, budget):
    result, valid = linted(schema, max_tokens=budget), fitting(schema)
    witnesses = [json.loads(f.witness) for f in result.findings if f.witness is not None]
    assert all(map(Draft202012Validator(schema).is_valid, witnesses))
    assert not (valid and any(finding.code == "no_match" for finding in result.findings))
    assert not (result.passed and any(len(text.encode()) >= budget for text in valid))


@settings(max_examples=60)
@given(
    random_schemas.PARTS, random_schemas.PARTS, st.sampled_from(["anyOf", "allOf", "swap", "mix"])
)
def test_a_schema_diff_claims_only_what_is_true(part, other, how):
    if how == "mix" and isinstance(part, dict) and isinstance(other, dict):
        other = part | other
    changed = {how: [part, other]} if how.endswith("Of") else other
    old, new = map(random_schemas.whole, (part, changed))
    removed = difference(grammar(old), grammar(new))
    for value in map(json.loads, removed.witnesses):
        assert Draft202012Validator(old).is_valid(value)
        assert not Draft202012Validator(new).is_valid(value)
    assert removed.exists is not False or fitting(old) <= fitting(new)
