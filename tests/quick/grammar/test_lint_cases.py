"""Every case gets its verdict with no back end at hand. tests/engines tries the real ones."""

import json
import re
import shutil

import jsonschema
import pytest

from laneproof.definitions.grammar import load_grammar
from laneproof.errors import DefinitionError
from laneproof.grammar.lint.findings import Backends
from support.grammars import CASES, flaws, linted

EXPECTED = {
    "re-apostrophe-star": "unbounded_repeat",
    "re-alnum-first-still-pads": "filler_run",
    "re-trailing-whitespace": "unbounded_whitespace",
    "re-endless-items": "unbounded_repeat",
    "re-lazy-dot": "unbounded_repeat",
    "re-unicode-shorthands": "stray_scripts",
    "re-suffix-exceeds-budget": "cannot_finish",
    "re-lookahead": "unsupported",
    "re-backreference": "unsupported",
    "schema-free-string": "unbounded_string at $.summary",
    "schema-ranged-number": "unbounded_digits at $.share",
    "schema-open-object": "open_object at $",
    "schema-hidden-in-ref": "unbounded_string at $.note",
    "schema-flexible-whitespace": "unbounded_whitespace",
    "schema-alt-half-anchored": "unbounded_string at $.tide",
    "schema-oneof-all-required": "no_match",
    "schema-oneof-twin-branches": "no_match",
    "schema-not-required": "no_match",
    "schema-unique-too-few": "no_match",
    "re-json-raw-tab": "invalid_json",
    "re-json-leading-zero": "invalid_json",
    "re-json-bare-quote": "invalid_json",
}
REFUSED = {"re-malformed": "not a valid regular expression", "schema-misspelt-bound": "maxLength"}


def settings_of(case):
    return {key: case["context"].get(key) for key in ("max_tokens", "whitespace")}


def file_of(workspace, name):
    source = CASES[name]["input"]
    if isinstance(source, str):
        return workspace.write("case.regex", source)
    return workspace.write("case.json", json.dumps(source))


def named(condition):
    return [name for name, case in CASES.items() if condition(case) and name not in REFUSED]


@pytest.mark.parametrize("name", named(lambda case: case["expect"] == "clean"))
def test_a_clean_grammar_passes(workspace, name):
    load_grammar(file_of(workspace, name))
    assert linted(CASES[name]["input"], **settings_of(CASES[name])).status == "passed"


@pytest.mark.parametrize("name", named(lambda case: case["expect"] != "clean"))
def test_a_flawed_grammar_fails_for_its_reason(name):
    case = CASES[name]
    source, names = case["input"], case["context"].get("backends")
    absent = Backends(names, python=shutil.which("false")) if names else None
    found = flaws(source, absent, **settings_of(case))
    assert EXPECTED.get(name, "backend_hazard") in found
    for witness in filter(None, (finding.witness for finding in found.values())):
        if case["kind"] == "regex":
            assert re.fullmatch(source, witness)
        else:
            jsonschema.validate(json.loads(witness), source)


@pytest.mark.parametrize("name", REFUSED)
def test_a_malformed_grammar_is_refused(workspace, name):
    with pytest.raises(DefinitionError, match=REFUSED[name]):
        load_grammar(file_of(workspace, name))
