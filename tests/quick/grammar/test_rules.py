"""GBNF and Lark: matching, translating, lint and diff."""

import re
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneproof.errors import DefinitionError
from laneproof.grammar.diff import diff
from laneproof.grammar.gbnf import as_gbnf, regex_to_gbnf
from laneproof.grammar.lint.findings import Backends, LintSettings
from laneproof.grammar.match import matches, mismatch
from support.grammars import flaws, grammar, linted

BRACKETS = [
    'root ::= ("(" root ")")*',
    'root ::= pair root | ""\npair ::= "(" root ")"  # a comment',
    '%llguidance {}\nstart: start "(" start ")" |',
    '?start: [pair+]\npair.2: "(" start ")" -> alias // a comment',
]
SUM = """
start: term (("+" | "-") term)*
term: NUMBER
    | "(" start ")"
%import common.INT -> NUMBER
%ignore " "
"""
PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "[ab]", ""]),
    lambda inner: st.builds(
        "(?:{}{}{}){}".format,
        inner,
        st.sampled_from(["", "|"]),
        inner,
        st.sampled_from(["", "?", "*", "+", "{2}", "{1,2}"]),
    ),
    max_leaves=5,
)


def texts(alphabet, longest):
    return ["".join(chars) for n in range(longest + 1) for chars in product(alphabet, repeat=n)]


def is_balanced(text):
    while "()" in text:
        text = text.replace("()", "")
    return not text


@pytest.mark.parametrize("source", BRACKETS)
def test_any_kind_of_recursion_is_matched_exactly_and_so_is_its_translation(source):
    for each in (grammar(source), grammar(as_gbnf(grammar(source)))):
        assert [*filter(lambda t: matches(each, t), texts("()", 8))] == [
            *filter(is_balanced, texts("()", 8))
        ]


@given(PATTERNS)
def test_rules_match_what_the_same_regex_does(pattern):
    for each in (grammar(regex_to_gbnf(pattern)), grammar(f"start: /(?:{pattern})/")):
        for text in texts("ab", 4):
            assert matches(each, text) == bool(re.fullmatch(pattern, text))


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        (r'root ::= [^"\\\x00-\x1F]{2} "\u00e9\n\"" [a\]-] .', 'é😀é\n"-\n', 'a"é\n"-x'),
        ('root ::= [a-z]+ "ing" tail?\ntail ::= " " root', "sing ringing", "sing ring "),
        (r'start: "no"i "a".."c"~2..3 /\/\d/ "."{,1}', "NOabc/7", "noa/7"),
        (SUM, "1 + (23-4) ", "1 + 2 3"),
    ],
)
def test_each_notation_is_read(source, good, bad):
    assert (matches(grammar(source), good), matches(grammar(source), bad)) == (True, False)


def test_a_mismatch_says_where_and_whether_the_output_only_stops_early():
    assert mismatch(grammar(SUM), "1+(2").unfinished
    wrong = mismatch(grammar(SUM), "1+x2")
    assert (wrong.position, wrong.unfinished) == (2, False)


def test_a_long_list_written_by_recursion_is_matched():
    assert matches(grammar("root ::= [a-z] root?"), "a" * 20_000)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('main ::= "a"', 'inline.gbnf: there is no rule "root"'),
        ('root ::= wrod\nword ::= "a"', 'line 1: there is no rule "wrod" (did you mean "word"?)'),
        ('root ::= "a"\n\nroot ::= "b"', 'line 3: "root" is defined twice'),
        ('root ::= ("a"\nb ::= "b"', 'line 1: "(" is never closed'),
        ('root ::= "a")', "a rule should begin here"),
        ('root ::= "a" root', "can never end"),
        (r"root ::= [\d]", "list those meant"),
        ("root ::= [z-a]", "no set of characters"),
        ('root ::= "a"{3,1}', "the wrong way round"),
        ("root ::= “a”", "is not part of plain gbnf"),
        ('start: %json {"type": "null"}', '"%json" is not part of plain lark'),
        ("start: text\ntext[lazy]: /.*x/", "line 2"),
        ("start: /(?=a)a/", "a look-ahead"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(source, message):
    with pytest.raises(DefinitionError, match=re.escape(message)):
        linted(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('root ::= word (" " word){0,3} "."\nword ::= [a-z]{1,9}', set()),
        ('start: WORD ("," WORD)~0..3\nWORD: /[a-z]{1,9}/', set()),
        ('root ::= "a" ws "b"\nws ::= " "*', {"unbounded_whitespace", "filler_run"}),
        ('root ::= "<" [^<>] ">"', {"control_characters", "stray_scripts"}),
        ('root ::= "{\\"n\\": " [0-9]{1,2} "}"', {"invalid_json"}),
        ('start: "a" inner\ninner: "b" | "(" inner ")"', {"unbounded_recursion"}),
    ],
)
def test_lint_sees_through_rules(source, expected):
    found = flaws(source, max_tokens=100)
    assert found.keys() == expected
    assert all(matches(grammar(source), finding.witness) for finding in found.values())


def test_what_lies_inside_a_recursion_is_an_open_question():
    assert "unproven" in {finding.code for finding in linted(SUM).findings}


@pytest.mark.parametrize(
    ("old", "new", "relation"),
    [
        ("[a-c]{1,3}", 'root ::= x x? x?\nx ::= "a" | [bc]', "equal"),
        ('start: "a"~1..3', 'root ::= "a"{1,2}', "narrower"),
        (BRACKETS[0], 'start: ("(" start ")")*  # the same', "equal"),
        (r"(?:\(\))?", BRACKETS[0], "wider"),
        (SUM, SUM.replace('"+" | "-"', '"+" | "*"'), "both"),
        (BRACKETS[0], BRACKETS[1], "unknown"),
    ],
)
def test_a_diff_is_proven_or_unknown(old, new, relation):
    assert diff(grammar(old), grammar(new), LintSettings()).relation == relation


def test_a_back_end_whose_lexer_is_greedy_is_shown_to_allow_less():
    backends = Backends(["llguidance"])
    assert flaws('start: A "b"\nA: /[ab]{1,3}/', backends).keys() == {"backend_rejects"}
    assert linted('root ::= [ab]{1,3} "c"', backends).status == "passed"
