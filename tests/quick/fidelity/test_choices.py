"""Which rivals a grammar leaves open."""

import json

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from laneproof.definitions.grammar import Grammar
from laneproof.grammar.choices import GrammarStep, UnfollowedError, open_rivals

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "ok": {"type": "boolean"},
    },
}


def left_open(grammar, spelled, at, rivals, text=None):
    """`spelled` has a bar between tokens."""
    kind, source = (
        ("regex", grammar) if isinstance(grammar, str) else ("json_schema", json.dumps(grammar))
    )
    tokens = spelled.split("|")
    steps = [
        GrammarStep(token, rivals if index == at else []) for index, token in enumerate(tokens)
    ]
    grammar = Grammar(name="g", kind=kind, text=source)
    found = list(open_rivals(grammar, text or "".join(tokens), steps))
    if at >= len(found):
        return "not followed"
    return None if found[at] is None else [rivals[index] for index in found[at]]


def test_only_rivals_that_the_regex_allows_count():
    rivals = [" status", " 404", "</p>", "!", " b</p>", " b</div>"]
    allowed = left_open(r"<p>[a-z]+( [a-z]+)?</p>", "<p>|a| kelompok|</p>", 2, rivals)
    assert allowed == [" status", "</p>", " b</p>"]


def test_how_fixed_text_is_spelled_is_no_choice():
    assert left_open("GPUs ready", "G|PUs| ready", 0, ["GP", "GPU"]) is None


def test_a_token_that_reaches_past_fixed_text_is_set_against_those_that_do_too():
    assert left_open("answer: [a-z]+", "answer|:| yes", 2, [" ", " no", "no"]) == [" no"]


def test_an_end_token_is_a_choice_only_where_the_grammar_could_go_on():
    assert left_open("[a-z]+", "ye|<end>", 1, ["s", "!"], text="ye") == ["s"]
    assert left_open("yes|no", "yes|<end>", 1, ["s"], text="yes") is None


def test_a_rival_outside_ascii_may_have_been_forbidden():
    assert left_open(r"\w+", "ab|c", 1, ["中", "d", "\ufffd"]) == ["d"]


def test_the_grammar_is_followed_past_a_character_in_pieces():
    spelled, text = "a| \ufffd|\ufffd| b|c", "a 😀 bc"
    assert left_open("a . [a-c]+", spelled, 4, ["a", "z"], text) == ["a"]
    assert left_open("a . [a-c]+", spelled, 2, ["x"], text) is None


@pytest.mark.parametrize(
    ("at", "rivals", "allowed"),
    [
        (1, ["age", "ok"], None),  # which key comes first is the back end's
        (3, [" Bo", '"', '",', '"}', '",\n', "\\n"], [" Bo", '"', '",']),
        (4, ["s", '"', '" ,'], ["s", '"']),
        (6, ["\n"], None),
        (7, ["4", " 4", "x", "4,", "4}"], ["4", "4}"]),
    ],
)
def test_in_json_only_values_are_choices(at, rivals, allowed):
    assert left_open(PERSON, '{"|name|":"|Ada|",|"age"|:|7|}', at, rivals) == allowed


def test_white_space_before_a_value_is_not_held_against_it():
    assert left_open(PERSON, '{"ok":| true|}', 1, ["true", " false", "\n"]) == [" false"]


def test_white_space_around_json_and_escapes_in_it_are_followed():
    assert left_open(PERSON, '\n|{"name":"\\u00e9| a|"}|\n|\n', 2, [" b"]) == [" b"]


@pytest.mark.parametrize(
    ("text", "at", "rivals", "allowed"),
    [
        (r'{"name":"|\u|00|e9| a|"}', 3, ["e8", "zz", "e"], ["e8"]),
        (r'{"name":"|\ud83d|\u|de00| a|"}', 4, [" b"], [" b"]),
        (r'{"name":"|\|\u0041| a|"}', 3, [" b"], [" b"]),
        (r'{"name":"|\u0022\u000a\u007f| a|"}', 2, [" b"], [" b"]),
    ],
)
def test_an_escape_is_followed_however_tokens_cut_it(text, at, rivals, allowed):
    assert left_open(PERSON, text, at, rivals) == allowed


def test_keys_in_another_order_end_the_following():
    assert left_open(PERSON, '{"age":|1|,"name":"|Ada|"}', 1, ["2"]) == ["2"]
    assert left_open(PERSON, '{"age":|1|,"name":"|Ada|"}', 3, ["Bo"]) == "not followed"


def test_a_grammar_that_cannot_be_followed_says_so():
    with pytest.raises(UnfollowedError):
        left_open("(?=a)a+", "a|a", 0, [])


@given(st.data())
def test_every_open_rival_can_be_completed_to_a_match(data):
    pattern = data.draw(st.sampled_from(["(ab|c)+d?", "x[a-c]{2,4}(,[ab])*", "a*b*c*!"]))
    text = data.draw(st.from_regex(pattern, fullmatch=True))
    at = data.draw(st.integers(0, len(text) - 1))
    rivals = data.draw(st.lists(st.text("abcd,!x", min_size=1, max_size=3), max_size=6))
    for rival in left_open(pattern, "|".join(text), at, rivals) or ():
        assert regex.fullmatch(pattern, text[:at] + rival, partial=True)
