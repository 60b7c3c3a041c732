"""The tests' own GBNF reader must be as strict as llama.cpp, or they prove nothing."""

import pytest

from support.gbnf import BadGrammar, Gbnf


@pytest.mark.parametrize(
    "grammar",
    [
        'start ::= "a"',
        "root ::= missing",
        'root ::= a_b\na_b ::= "a"',
        r'root ::= "\."',
        r"root ::= [\d]",
        r'root ::= "\x4"',
        'root ::= "a',
        'root ::= "a\0"',
        'root ::= ""*',
        'root ::= "a"{,2}',
        'root ::= "a"{2000}',
        'root ::= "a"{50}{40}',
        'root ::= ("a"{0,49}){40}',
        'root ::= ("a"?)*',
        'root ::= root "a" | "a"',
        'root ::= a |\na ::= "a"',
    ],
)
def test_what_llama_cpp_refuses_is_refused(grammar):
    with pytest.raises(BadGrammar):
        Gbnf(grammar)


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        ('root ::= "ab"{2}', "abab", "abb"),
        ('root ::= "a"{1999}', "a" * 1999, "a" * 1998),
        ('root ::= ("a" | ) b\nb ::= [^a-c]+', "xy", "ac"),
        (r"root ::= [a-] [\x5D\U0001F600] .", "-😀\n", "b]\n"),
    ],
    ids=["a literal repeats whole", "the highest count", "groups", "classes"],
)
def test_a_grammar_means_what_it_does_in_llama_cpp(grammar, good, bad):
    assert Gbnf(grammar).accepts(good)
    assert not Gbnf(grammar).accepts(bad)
