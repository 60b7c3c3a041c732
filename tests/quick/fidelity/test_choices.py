"""Which rivals a grammar leaves open."""

import itertools
import json

import pytest
import regex
from hypothesis import assume, given
from hypothesis import strategies as st

from laneproof.definitions.grammar import Grammar
from laneproof.grammar.choices import KNOWS_EVERY_ESCAPE, choices
from laneproof.grammar.notations import rules_of
from laneproof.records.attempt import GrammarUse, Prompt, Sample

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "ok": {"type": "boolean"},
    },
}


def choice_at(grammar, spelled, at, text=None, backend=None, kind="regex", **prompt):
    """`spelled` has a bar between tokens."""
    kind, source = (
        (kind, grammar) if isinstance(grammar, str) else ("json_schema", json.dumps(grammar))
    )
    tokens = spelled.split("|")
    sample = Sample(
        task="task",
        prompt=Prompt(user="Go.", **prompt),
        grammar=GrammarUse(name="g", sha256="", backend=backend),
        text=text or "".join(tokens),
        finish_reason="stop",
    )
    each = choices(Grammar(name="g", kind=kind, text=source), sample, tokens)
    return next(itertools.islice(each, at, None))


def left_open(grammar, spelled, at, rivals, text=None, **more):
    """None where the token was forced."""
    choice = choice_at(grammar, spelled, at, text, **more)
    if choice is None:
        return "not followed"
    return None if choice.forced else [rival for rival in rivals if choice.allows(rival)]


def test_only_rivals_that_the_regex_allows_count():
    rivals = [" status", " 404", "</", "!", " b</p>", " b</div>"]
    allowed = left_open(r"<p>[a-z]+( [a-z]+)?</p>", "<p>|a| kelompok|</p>", 2, rivals)
    assert allowed == [" status", "</", " b</p>"]


def test_how_fixed_text_is_spelled_is_no_choice():
    assert left_open("GPUs ready", "G|PUs| ready", 0, ["GP", "GPU"]) is None


def test_a_token_that_reaches_past_fixed_text_is_a_choice():
    assert left_open("answer: [a-z]+", "answer|:| yes", 2, [" ", " no", "no"]) == [" ", " no"]


def test_an_end_token_is_a_choice_only_where_the_grammar_could_go_on():
    assert left_open("[a-z]+", "ye|<end>", 1, ["s", "!"], text="ye") == ["s"]
    assert left_open("yes|no", "yes|<end>", 1, ["s"], text="yes") is None


def test_a_rival_outside_ascii_may_have_been_forbidden():
    assert left_open(r"\w+", "ab|c", 1, ["中", "d", "\ufffd"]) == ["d"]
    assert left_open(r"\w+", "é|c", 1, ["中", "d"]) == ["中", "d"]
    assert left_open("[^<]+", "ab|c", 1, ["中", "\ufffd", "<"]) == ["中", "\ufffd"]


def test_the_grammar_is_followed_past_a_character_in_pieces():
    spelled, text = "a| \ufffd|\ufffd| b|c", "a 😀 bc"
    assert left_open("a . [a-c]+", spelled, 4, ["a", "z"], text) == ["a"]
    assert left_open("a . [a-c]+", spelled, 2, ["x", "\ufffd"], text) == ["\ufffd"]


@pytest.mark.parametrize(
    ("at", "rivals", "allowed"),
    [
        (1, ["age", "ok", "other"], ["age", "ok"]),
        (3, [" Bo", '"', '",', '"}', '",\n', "é"], [" Bo", '"', '",', '"}', "é"]),
        (3, ["\\n", '\\"', "\\u", "\\/", "\n"], ["\\n", '\\"']),
        (4, ["s", '"', '" ,', '"}'], ["s", '"', '"}']),
        (5, ['"ok"', '"name"', '"other"'], ['"ok"']),
        (6, ["\n"], None),
        (7, ["4", " 4", "x", "4,", "4}", "1234567890123456"], ["4", "4,", "4}"]),
        (8, ["0", ",", "]"], ["0", ","]),
    ],
)
def test_in_json_structure_is_a_choice_and_spacing_is_not(at, rivals, allowed):
    assert left_open(PERSON, '{"|name|":"|Ada|",|"age"|:|7|}', at, rivals) == allowed


def test_closing_an_array_is_a_choice_only_within_its_bounds():
    ids = {"type": "array", "items": {"type": "integer"}}
    assert left_open(ids, "[|17|]", 2, [",", "0"]) == [",", "0"]
    assert left_open(ids | {"maxItems": 1}, "[|17|]", 2, [",", "0"]) == ["0"]


def test_only_some_back_ends_allow_an_undeclared_key():
    assert left_open(PERSON, '{"ok":|true|}', 2, [","]) is None
    assert left_open(PERSON | {"additionalProperties": True}, '{"ok":|true|}', 2, [","]) == [","]
    assert left_open(PERSON, '{"ok":true,"x":|true|}', 2, [","]) == [","]


def test_each_back_end_has_its_own_order_of_optional_keys():
    schema, spelled = PERSON | {"required": ["ok"]}, '{"|ok|":|true|}'
    assert left_open(schema, spelled, 1, ["name"], backend="xgrammar") == ["name"]
    assert left_open(schema, spelled, 4, [","], backend="xgrammar") is None
    assert left_open(schema, spelled, 1, ["name"], backend="gbnf") is None
    assert left_open(schema, spelled, 4, [","], backend="gbnf") == [","]


@pytest.mark.parametrize(
    ("limits", "allowed"),
    [({}, ["é", "\\n", "b"]), ({"maxLength": 9}, ["é", "b"]), ({"pattern": "^.*$"}, ["b"])],
)
def test_escapes_and_unicode_are_open_in_a_plain_string(limits, allowed):
    assert left_open({"type": "string", **limits}, '"a|a|"', 1, ["é", "\\n", "b"]) == allowed


def test_another_token_may_have_only_such_white_space_as_the_output_shows():
    assert left_open(PERSON, '{"ok":| true|}', 1, ["true", " false", "\n"]) == [" false"]
    rivals = ['",\n', '", "', '","']
    assert left_open(PERSON, '{\n "name": "A|"\n|}', 1, rivals) == ['", "']


def test_white_space_is_no_way_round_a_choice():
    assert left_open(PERSON, '{"age": 7|\n|}', 1, [",", "0"]) == [",", "0"]


def test_white_space_around_json_and_escapes_in_it_are_followed():
    assert left_open(PERSON, '\n|{"name":"\\u001f| a|"}|\n|\n', 2, [" b"]) == [" b"]
    after_a_letter = left_open(PERSON, '{"name":"\\u00e9| a|"}', 1, [" b"])
    assert after_a_letter == ([" b"] if KNOWS_EVERY_ESCAPE else "not followed")


def test_keys_in_another_order_are_followed():
    assert left_open(PERSON, '{"age":|1|,"name":"|Ada|"}', 1, ["2"]) == ["2"]
    assert left_open(PERSON, '{"age":|1|,"name":"|Ada|"}', 3, ["Bo"]) == ["Bo"]


def test_a_keyword_that_the_back_end_dropped_does_not_end_the_following():
    schema = {"type": "array", "items": {"type": "integer", "multipleOf": 5}}
    assert left_open(schema, "[|7|,|5|]", 3, ["10"]) == ["10"]


def test_a_grammar_may_begin_after_the_thinking():
    spelled = "Hm|, yes|</think>|y|es"
    assert left_open("yes|no", spelled, 1, ["!"], keep_thinking=True) == ["!"]
    assert left_open("yes|no", spelled, 3, ["!", "no"], keep_thinking=True) == ["no"]


def test_a_grammar_that_cannot_be_followed_says_so():
    assert left_open("(?=a)a+", "a|a", 0, []) == "not followed"


PLURAL = {
    "gbnf": 'root ::= word "s." | word "!"\nword ::= [a-z]+',
    "lark": 'start: WORD "s." | WORD "!"\nWORD: /[a-z]+/',
}


@pytest.mark.parametrize(
    ("kind", "backend", "allowed"),
    [
        ("gbnf", "gbnf", ["s.", "t"]),
        ("lark", "gbnf", ["s.", "t"]),
        ("gbnf", "xgrammar", ["s.", "t"]),
        ("lark", "xgrammar", ["t"]),
        ("gbnf", "guidance", ["t"]),
        ("gbnf", None, ["t"]),
    ],
)
def test_what_a_greedy_lexer_forbids_is_open_only_where_there_is_none(kind, backend, allowed):
    rivals = ["s.", "t", "."]
    assert left_open(PLURAL[kind], "ca|!", 1, rivals, kind=kind, backend=backend) == allowed


@pytest.mark.parametrize("kind", PLURAL)
def test_an_output_may_show_that_its_back_end_has_no_lexer(kind):
    assert left_open(PLURAL[kind], "cat|s|.", 2, ["s.", "!", "?"], kind=kind) == ["s.", "!"]


def test_gbnf_that_llguidance_cannot_convert_is_followed():
    rules = 'root ::= "a" [bc]\n  | "d"'
    assert left_open(rules, "a|b", 1, ["c", "d"], kind="gbnf") == ["c"]


@given(st.text("ab()é,", max_size=8), st.text("ab()é,", min_size=1, max_size=3))
def test_without_a_lexer_a_rival_is_open_exactly_if_the_rules_go_on_with_it(written, rival):
    source = 'root ::= item ("," item){0,2}\nitem ::= [^(),]* "b" | "(" root ")" | ""'
    rules = rules_of(Grammar(name="g", kind="gbnf", text=source))
    text = written[: rules.read(written)[0]]
    choice = choice_at(source, f"{text}|<end>", 1, text, "gbnf", "gbnf") if text else None
    assume(choice)
    assert choice.allows(rival) == (rules.read(text + rival)[0] == len(text + rival))
    assert choice.may_end == rules.read(text)[1]


def test_the_pattern_for_one_token_admits_the_allowed_and_not_the_refuted():
    choice = choice_at({"enum": ["red", "green", "grün"]}, '"|red|"', 1)
    assert regex.fullmatch(choice.pattern([]), "grey", partial=True)
    admitted = ["red", "gre", "green", "grü"]
    pattern = choice.pattern(["grey"])
    tokens = [*admitted, "grey", "go", "blue"]
    assert [t for t in tokens if regex.fullmatch(pattern, t, partial=True)] == admitted


@given(st.data())
def test_every_open_rival_can_be_completed_to_a_match(data):
    pattern = data.draw(st.sampled_from(["(ab|c)+d?", "x[a-c]{2,4}(,[ab])*", "a*b*c*!"]))
    text = data.draw(st.from_regex(pattern, fullmatch=True))
    at = data.draw(st.integers(0, len(text) - 1))
    rivals = data.draw(st.lists(st.text("abcd,!x", min_size=1, max_size=3), max_size=6))
    for rival in left_open(pattern, "|".join(text), at, rivals) or ():
        assert regex.fullmatch(pattern, text[:at] + rival, partial=True)
