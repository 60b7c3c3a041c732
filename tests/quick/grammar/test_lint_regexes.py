import json
import re
import time

import pytest

from laneproof.definitions.suite import BUILT_IN
from laneproof.errors import DefinitionError
from laneproof.grammar.costs import token_counter
from support.grammars import flaws, linted

REGEX1, REGEX2, REGEX3 = (
    (BUILT_IN / f"grammars/regex{n}.regex").read_text().strip() for n in "123"
)


def test_regex1_has_words_of_apostrophes():
    assert " ''' " in flaws(REGEX1)["filler_word"].witness


def test_regex2_still_has_filler_and_overruns_the_budget():
    found = flaws(REGEX2, max_tokens=256)
    assert found.keys() == {"filler_run", "over_budget"}
    assert re.search("[,.-]{9}", found["filler_run"].witness)
    tail = REGEX2.partition("{2,12}")[2]
    assert len(found["over_budget"].witness) == 21 + 12 * 22 + len(tail)


def test_regex3_fits_192_tokens_of_any_tokenizer():
    assert linted(REGEX3, max_tokens=192).status == "passed"


@pytest.mark.parametrize(
    ("pattern", "codes"),
    [
        ("[0-9]+", {"unbounded_digits"}),
        (r"[0-9]{2,}x[ \t]*", {"unbounded_digits", "unbounded_whitespace", "filler_run"}),
        ("(?:ab|cd)*e", {"unbounded_repeat"}),
        ("<b>(?:[a-z]|'){1,5}</b>", {"filler_word"}),
        ("[a-z]{1,5} [!?]{1,4}", {"filler_word"}),
        (r"go(?:\. ){1,30}", {"filler_run"}),
        ("a[。、]{1,20}", {"filler_run"}),
        ("a[─━]{1,20}", {"filler_run"}),
        (r"a[\u200b\u200c]{1,20}", {"filler_run"}),
        ("<b>(?:[a-z]{1,8}|'{1,8})</b>", {"filler_word"}),
        (r"a[\x1c-\x1f]", {"control_characters"}),
        ("[a-z]{0,5}", {"empty_output"}),
        (r"a[\x00-\x08]", {"control_characters"}),
        (r"(?a)a\W", {"control_characters", "stray_scripts"}),
        (r"[\w-]", {"stray_scripts"}),
        (r"a\d", {"stray_scripts"}),
        (r"a\b", {"unsupported"}),
    ],
)
def test_flaws_are_told_apart(pattern, codes):
    assert flaws(pattern).keys() == codes


@pytest.mark.parametrize(
    "pattern",
    [
        "<!-- {30}-{30} -->[a-z]",
        "(?:={40}|-{40}) [a-z]",
        r"(?:yes|no|\.\.\.)",
        "[0-9]{1,3} [+*/<=>-]{1,2} [0-9]{1,3}",
        "Hello[.!?]{1,3}",
        r"(?a)\w{1,8}-\d{2}",
        r"\p{Han}{1,4}[😀-😏]{1,12}",
        r"a\s?b\\d",
        r"\[[a-z]\.\]",
        "(?:a{0}|b)c",
        "#{1,6} [A-Z][a-z]{1,9}",
        r"<p>\*{1,5}</p>",
        r'\{ ?"a" ?: ?\[ ?(?:"[a-z]" ?)?\] ?\}',
        # What the advice recommends.
        "[a-z]{1,9}(?:['-][a-z]{1,9})?[,.]?",
        "[a-z]{1,9}(?:[,.]? [a-z]{1,9}){0,5}",
    ],
)
def test_fixed_text_and_deliberate_classes_are_no_flaw(pattern):
    assert linted(pattern).status == "passed"


def test_a_long_literal_is_matched_in_time():
    started = time.process_time()
    assert flaws("a" * 3000, max_tokens=9)["cannot_finish"].witness == "a" * 3000
    assert time.process_time() - started < 3


def test_a_runaway_outruns_the_budget():
    assert len(flaws("a+", max_tokens=1000)["unbounded_repeat"].witness) > 1000


def test_the_budget_counts_bytes_and_the_end_token():
    assert flaws("[ぁ-ん]{1,3}", max_tokens=10) == {}
    assert "raise max_tokens to 10" in flaws("[ぁ-ん]{1,3}", max_tokens=9)["over_budget"].advice


def test_the_longest_match_in_tokens_need_not_be_the_longest_in_bytes():
    def words(text):
        return len(text.split())

    pattern = "a(?:one very long fixed sentence|[0-9]{12})"
    assert flaws(pattern, max_tokens=14, count=words) == {}
    assert flaws(pattern, max_tokens=13, count=words)["over_budget"].witness == "a" + "0" * 12


def test_only_real_tokens_prove_that_nothing_can_finish():
    assert flaws("a{9}", max_tokens=4)["cannot_finish"].severity == "warning"
    assert flaws("a{9}", max_tokens=4, count=len)["cannot_finish"].severity == "error"


def test_a_tokenizer_counts_without_its_own_truncation(tmp_path):
    truncation = {"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
    file = {"version": "1.0", "added_tokens": [], "truncation": truncation, "model": model}
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    assert token_counter(str(tmp_path))("ababab") == 3
    with pytest.raises(DefinitionError, match="cannot load the tokenizer"):
        token_counter(str(tmp_path / "missing"))


def test_the_forced_share_is_noted():
    (note,) = (f for f in linted("<p>[a-z]{3}</p>").findings if f.code == "forced")
    assert note.message.startswith("70% of the shortest")


@pytest.mark.parametrize("pattern", ["[ab]*a[ab]{30}", "(?:[a-z]{1,999}!){1,999}"])
def test_an_exploding_automaton_is_refused_at_the_limit(pattern):
    with pytest.raises(DefinitionError, match="limit of 20,000 states"):
        linted(pattern)


def test_overlapping_bounded_repeats_do_not_explode():
    assert flaws("[a-z,]{1,40},[a-z,]{1,40}").keys() == {"filler_word", "filler_run"}


def test_a_regex_that_takes_too_long_is_refused():
    with pytest.raises(DefinitionError, match="limit of 0 s"):
        linted("[a-f]{1,7}z", time_limit_s=0)


@pytest.mark.parametrize(
    "pattern",
    [
        r'\{"a": "[^"]{1,5}"\}',
        r'\{"a": "[a-z\\]{1,5}"\}',
        r'\{"a": (?:True|False)\}',
        r'\{"a": [1-9]\.[0-9]{0,2}\}',
        r'\{"a": \[(?:[1-9], ){0,3}\]\}',
        r'\{"a": 1(?:, )?(?:"b": 2)?\}',
        r'\s?\{"a": \{"b": [1-9]\}\}?',
        r"\[[+-]?[1-9]\]",
    ],
)
def test_a_regex_that_spells_json_must_spell_only_json(pattern):
    with pytest.raises(json.JSONDecodeError):
        json.loads(flaws(pattern)["invalid_json"].witness)


@pytest.mark.parametrize(
    "pattern",
    [
        r'\{"a": "(?:[a-zé]|\\[n"]){0,5}", "b": \[(?:-?[1-9](?:, [1-9]e2){0,3})?\]\}\n?',
        r'\[\{\}, \{"a": \{"b": (?:null|0\.[0-9]{1,2})\}\}\]',
        r"\[(?:INFO|WARN)\] [a-z]{1,9}",
        r"\{\{[a-z]{1,9}\}\}",
    ],
)
def test_sound_json_and_what_is_no_json_pass(pattern):
    assert "invalid_json" not in flaws(pattern)
