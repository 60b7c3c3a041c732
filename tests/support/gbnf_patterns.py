"""Random patterns, dense in the characters that are special to regexes or to GBNF."""

import re

from hypothesis import strategies as st

ALPHABET = 'abAkS1_ \n\t"\\[]^-#{.éßſİıK٤仓😀'
SETS = [
    *[".", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\x41", r"\u4ed3", r"\U0001F600", r"\101"],
    *["[ab]", "[^a]", "[^b]", "[^ab]", "[a-k]", "[]a]", r"[\^\-\]]", r'["\\]', r"[^\W\d]"],
    *[r"[\s\d]", "[ #]", "[à-仓]", "[😀-😏]", r"[^\x00-\x7f]", r"\N{DIGIT ONE}"],
]
SETS_BEYOND_RE = [r"\p{Lu}", r"\P{L}", r"\pN", r"[\p{Han}a]", r"[^\p{Ll}1]", "[[:alpha:]_]"]
QUANTIFIERS = ["?", "*", "+", "{2}", "{0}", "{1}", "{,2}", "{1,3}", "{2,}"]


def patterns(sets=SETS, groups=("(", "(?:"), flags=("",), max_leaves=8):
    literals = st.sampled_from(ALPHABET).map(re.escape)
    quantifiers = st.sampled_from([form + lazy for form in QUANTIFIERS for lazy in ("", "?")])
    atoms = literals | st.sampled_from("ab") | st.sampled_from(sets)
    leaves = st.one_of(atoms, joined(atoms, quantifiers), st.just(""))

    def compounds(parts):
        several = st.lists(parts, min_size=2, max_size=4)
        body = several.map("".join) | several.map("|".join)
        group = joined(st.sampled_from(groups), body | parts, st.just(")"))
        return st.one_of(body, group, joined(group, quantifiers))

    return joined(st.sampled_from(flags), st.recursive(leaves, compounds, max_leaves=max_leaves))


def joined(*parts):
    return st.tuples(*parts).map("".join)


def near_misses(text, random):
    """`text`, and what one slip at each place makes of it."""
    yield text
    for at in range(len(text) + 1):
        before, char, after = text[:at], text[at : at + 1], text[at + 1 :]
        other = random.choice(ALPHABET)
        for middle in ("", char * 2, char.swapcase(), other, other + char):
            yield before + middle + after
