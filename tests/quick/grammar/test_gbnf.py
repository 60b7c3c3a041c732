import json
import re
import sys
from itertools import combinations_with_replacement
from pathlib import Path
from random import Random

import pytest
import regex
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from laneproof.errors import DefinitionError
from laneproof.grammar import gbnf
from laneproof.grammar.gbnf import regex_to_gbnf
from laneproof.grammar.syntax import parse
from support.gbnf import DONE, Gbnf
from support.gbnf_patterns import ALPHABET, SETS, SETS_BEYOND_RE, near_misses, patterns

KNOWN = json.loads(Path(__file__).with_name("known_patterns.json").read_text("utf-8"))
KNOWN_REFUSALS = {
    "lookahead": "look-ahead",
    "backreference": "back-reference",
    "malformed": "not a valid",
}
SHIPPED = sorted((Path(__file__).parents[3] / "grammars").glob("*.regex"))
SEEDS = st.integers(0, 2**32)


def disagreements(pattern, texts=(), seed=0, limit=10):
    """Try `texts`, texts drawn from the grammar, and near misses of both."""
    grammar, random = Gbnf(regex_to_gbnf(pattern)), Random(seed)
    drawn = [text for _ in range(3) if (text := grammar.sample(random, limit)) is not None]
    tried = {miss for text in ["", *texts, *drawn] for miss in near_misses(text, random)}
    return {
        text
        for text in {*tried, *ALPHABET}
        if grammar.accepts(text) != bool(regex.fullmatch(pattern, text))
    }


def is_refused(pattern):
    try:
        regex_to_gbnf(pattern)
    except DefinitionError:
        return True
    return False


@settings(max_examples=100)
@given(patterns(flags=("", "(?a)", "(?s)")), st.data(), SEEDS)
def test_the_grammar_accepts_what_the_regex_matches_and_no_near_miss(pattern, data, seed):
    match = data.draw(st.from_regex(pattern, fullmatch=True, alphabet=st.characters(codec="utf-8")))
    assert not disagreements(pattern, [match[:12]], seed)


@settings(max_examples=200)
@given(
    patterns(
        SETS + SETS_BEYOND_RE,
        groups=("(", "(?<name>", "(?i:", "(?-i:", "(?s:", "(?x:", "(?:(?i)"),
        flags=("", "(?i)", "(?ai)", "(?x)", "^"),
    ),
    SEEDS,
)
def test_flags_and_named_classes_mean_what_they_do_in_the_regex_module(pattern, seed):
    assume(not is_refused(pattern))
    assert not disagreements(pattern, seed=seed)


def test_a_jumble_of_syntax_is_translated_exactly_or_refused():
    pieces = [*"ab1e,{}()[]^$|?*+ #\n-:.\\", "(?x)", "(?:", "(?#", "[:alpha:]", "{1,2}", r"\0"]
    random = Random(0)
    jumbles = ["".join(random.choices(pieces, k=random.randint(1, 7))) for _ in range(1500)]
    translated = [pattern for pattern in jumbles if not is_refused(pattern)]
    assert len(translated) > 300
    assert [pattern for pattern in translated if disagreements(pattern, [pattern])] == []


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        ("", [""], ["a"]),
        ("a||b", ["", "a", "b"], ["ab"]),
        ("ab{2}", ["abb"], ["abab"]),
        ("<p>.*?</p>", ["<p></p></p>"], ["<p>\n</p>"]),
        ("(?s).", ["\n", "\0", "\U0010ffff"], ["", "\ud800"]),
        (r'"\\[\^\]-]', ['"\\^', '"\\]', '"\\-'], ['"\\\\', '"\\a']),
        ("[+^-a]", ["+", "_"], [",", "-", "b"]),
        (r"[😀-😏]\N{EM DASH}\101\t", ["😎—A\t"], ["😐—A\t"]),
        (r"\w\d\s", ["仓٤\u2003", "\u0301" + "1 "], ["a1\x1c", "²1 "]),
        (r"(?a)\w\d", ["a1"], ["仓1", "a٤"]),
        (r"\p{Lu}[[:digit:]]", ["Ж1"], ["ж1", "Жd]"]),
        ("(?i)ks", ["KS", "\u212aſ"], ["kß"]),
        ("a(?i)b|c", ["aB", "C"], ["AB"]),
        ("(?i:yes): [^<]", ["YES: a"], ["yes: <"]),
        ("(?x) a {1, 2} ? \\  [ ] # why", ["aa  "], ["aa", "a  # why"]),
        ("(?P<x>a)(?<y>b)(?#why)+", ["abb"], ["abab"]),
        ('{"a": 1}x{,}y{}', ['{"a": 1}xxy{}'], ['{"a": 1}']),
        (r"^a$|\Ab\Z|(?:^c|d)e", ["a", "b", "ce", "de"], ["a\n", "^a$"]),
        ("(?:a*)*(?:b|)+(?:c?d?)*", ["", "aabdcd"], ["ba"]),
        ("(?:a?b?c?){2}", ["", "cb", "abcabc"], ["cba"]),
    ],
)
def test_each_construct_keeps_its_meaning(pattern, good, bad):
    grammar = Gbnf(regex_to_gbnf(pattern))
    assert [text for text in good + bad if grammar.accepts(text)] == good
    assert not disagreements(pattern, good + bad[:1])


@pytest.mark.parametrize("atom", ["(?i)i", "(?i)ǅ", "(?i)仓", r"[^\W1]", "[]-~]"])
def test_an_atom_stands_for_the_same_characters_in_all_of_unicode(atom):
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    spans = [everything[first : last + 1] for first, last in parse(atom).ranges]
    assert [*"".join(spans)] == regex.findall(atom, everything)


def test_the_grammar_reads_like_the_pattern():
    assert regex_to_gbnf(r"[A-Z][a-z]{1,9}(?:, (?:yes|no))+\.") == (
        'root ::= [A-Z] [a-z]{1,9} r2+ "."\nr1 ::= "yes" | "no"\nr2 ::= ", " r1\n'
    )


@pytest.mark.parametrize(
    ("least", "most"), [(2000, 2000), (0, 2000), (1, 1001), (1500, 4321), (2500, None)]
)
def test_counts_beyond_the_limit_of_llama_cpp_keep_their_bounds(least, most):
    grammar = Gbnf(regex_to_gbnf(f"a{{{least},{most or ''}}}"))
    assert lengths_accepted(grammar, 4400) == [*range(least, (most or 4400) + 1)]


def test_counts_are_exact_through_several_levels_of_blocks(monkeypatch):
    monkeypatch.setattr(gbnf, "MAX_COUNT", 3)
    for least, most in combinations_with_replacement(range(32), 2):
        grammar = Gbnf(regex_to_gbnf.__wrapped__(f"a{{{least},{most}}}"))
        assert lengths_accepted(grammar, 35) == [*range(least, most + 1)]


def lengths_accepted(grammar, longest):
    lengths, stacks = [], grammar.start()
    for length in range(longest + 1):
        lengths += [length] * (DONE in stacks)
        stacks = grammar.step(stacks, "a")
    return lengths


@pytest.mark.parametrize(
    "pattern", ["a{0,4000000000}", "(?:a?){1500}", "(?:a{0,99}b){99}", "(?:(?:a|){99}b?){99}"]
)
def test_large_counts_leave_llama_cpp_little_to_read_and_few_parses_to_follow(pattern):
    text = regex_to_gbnf(pattern)
    assert len(text) < 1000
    assert len(Gbnf(text).start()) < 30


@pytest.mark.parametrize(
    ("pattern", "construct"),
    [
        ("a(?=b)b", 'a look-ahead ("(?=" at position 1)'),
        ("(?<!a)b", "look-behind"),
        (r"(a)\1", "back-reference"),
        ("(?P<x>a)(?P=x)", "back-reference"),
        (r"(?P<x>a)\g<x>", "back-reference"),
        (r"\ba", "word boundary"),
        ("a*+a", "possessive"),
        ("(?x)a{1,2} +a", "possessive"),
        ("(?>a|ab)c", "atomic group"),
        ("(a)?(?(1)b|c)", "conditional"),
        ("a(?R)?b", "recursion"),
        ("a(*PRUNE)b", "backtracking verb"),
        ("(?:abc){e<=1}", "fuzzy matching"),
        ("(?V1)[a--b]", "inline flag"),
        (r"\X", "special group or escape"),
        ("a^b", "anchor inside"),
        ("a$\n", "anchor inside"),
        ("a?(?:b|^c)", "anchor inside"),
        ("(?:^a)+", "repeated anchor"),
        (r"\w(?a)", "local a or u flag"),
        (r"(?a:(?:\W))", "local a or u flag"),
        (r"(?i)\p{Lu}", "named class under the i flag"),
        ("(?i:1)|[^ab]", "class that may come first"),
        (r"(?i:a){0}\P{Lu}", "class that may come first"),
        ("(?x)a{1 0}", "bare brace"),
        (r"[^\x00-\U0010FFFF]", "no characters"),
        (r"\ud800", "no characters"),
        (r"a\x00", "NUL"),
        ("(?:a{0,2000}){0,2000}", "within another"),
        pytest.param("a{0,999}" * 300, "add up to over 250,000", id="many counts"),
        pytest.param("(" * 51 + "a" + ")" * 51, "nested", id="deep groups"),
    ],
)
def test_what_has_no_exact_translation_is_refused_by_name(pattern, construct):
    with pytest.raises(DefinitionError, match=re.escape(construct)):
        regex_to_gbnf(pattern)


@pytest.mark.parametrize("name", KNOWN_REFUSALS)
def test_known_untranslatable_patterns_are_refused(name):
    with pytest.raises(DefinitionError, match=KNOWN_REFUSALS[name]):
        regex_to_gbnf(KNOWN[name])


@pytest.mark.parametrize(
    "pattern",
    [pytest.param(KNOWN[name], id=name) for name in KNOWN if name not in KNOWN_REFUSALS]
    + [pytest.param(path.read_text("utf-8").rstrip("\n"), id=path.stem) for path in SHIPPED],
)
def test_known_and_shipped_patterns_are_translated(pattern):
    grammar, random = Gbnf(regex_to_gbnf(pattern)), Random(0)
    for text in [grammar.sample(random, limit=2000) for _ in range(3)]:
        assert regex.fullmatch(pattern, text)
        for miss in random.sample([*near_misses(text, random)], 10):
            assert grammar.accepts(miss) == bool(regex.fullmatch(pattern, miss))
