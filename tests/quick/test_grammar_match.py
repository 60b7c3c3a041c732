"""Telling an output that left its grammar from one that merely stopped short."""

import json

import pytest

from laneproof.definitions.grammar import Grammar
from laneproof.grammar.match import mismatch

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
OBJECT = Grammar(name="object", kind="json_schema", text=json.dumps(SCHEMA))
SENTENCE = Grammar(name="sentence", kind="regex", text=r"[A-Z][a-z]+(?: [a-z]+){2}\.")
DOCUMENT = '{"n": -12, "x": [true, false, null, 1.5e-3, "a\\n\\u00e9"], "y": {}}'


@pytest.mark.parametrize(("grammar", "text"), [(OBJECT, DOCUMENT), (SENTENCE, "All is well.")])
def test_every_beginning_of_a_match_is_unfinished_and_not_wrong(grammar, text):
    assert mismatch(grammar, text) is None
    assert [n for n in range(len(text)) if not mismatch(grammar, text[:n]).unfinished] == []


@pytest.mark.parametrize(
    ("grammar", "text", "position"),
    [
        (SENTENCE, "all is well.", 0),
        (SENTENCE, "All is w3ll", 8),
        (SENTENCE, "All is well.\n", 12),
        (OBJECT, '{"n": 1} and', 9),
        (OBJECT, '{"n": NaN}', 6),
        (OBJECT, '{"n": "1"}', 0),
        (OBJECT, "Sure! {", 0),
    ],
)
def test_a_departure_is_found_where_it_happens(grammar, text, position):
    found = mismatch(grammar, text)
    assert (found.unfinished, found.position) == (False, position)
