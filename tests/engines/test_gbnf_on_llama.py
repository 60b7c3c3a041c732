"""A real llama-server, sampling almost at random, writes only what the pattern matches."""

import json
import urllib.request
from pathlib import Path
from random import Random

import pytest
import regex

from laneproof.grammar.gbnf import regex_to_gbnf

GRAMMARS = Path(__file__).parents[2] / "grammars"
SEEDS = range(3)
BOUNDED = [
    r"[ぁ-ん]{2,4}[α-ω]",
    r"[😀-😏]{1,2}\U0001F680",
    r"[^\x00-\u4dff\ua000-\U0010FFFF]{2}",
    r'"\\\t\r\n[\^\]\[-]{3}#\x7f',
    r"\p{Lu}\p{Cyrillic}{2}\d",
    r"@\w\W\s\S@",
    r"(?a)\w{3}-\d{2}",
    r"(?i)(?:north|south)=[^\W\da-w]",
    r"(?x) ^ (?P<key> [qz]{2} ) : \  .{1,3}? ; $  # a comment",
    r"<(?:a?b?|){3}(?:x|)>",
]
OPEN_ENDED = [
    r"~(?:(?:q*)*7?)*;",
    r"=[01]{0,2500}?;",
    r"=(?:[qz]{0,99}[;,]){1,99}\.",
    r"=(?:7;){1,4000000000}\.",
    r"(?:7;){2000}|=[qz]{3}",
]


def random_pattern(random, depth=3):
    if depth == 0:
        return random.choice(["q", "é", "7?", r"\\", '"', r"\]", "[x-z]", "[^ -~]", r"[\^-]", ""])
    parts = [random_pattern(random, depth - 1) for _ in range(2)]
    quantifier = random.choice(["", "", "?", "{2}", "{0,2}?"])
    return f"(?:{random.choice(['', '|']).join(parts)}){quantifier}"


def complete(url, pattern, seed, max_tokens=500, prompt="Write anything:\n", temperature=3.0):
    request = {
        "prompt": prompt,
        "grammar": regex_to_gbnf(pattern),
        "n_predict": max_tokens,
        "seed": seed,
        "temperature": temperature,
        "top_k": 0,
        "top_p": 1.0,
        "min_p": 0.0,
    }
    headers = {"Content-Type": "application/json"}
    post = urllib.request.Request(f"{url}/completion", json.dumps(request).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        post, timeout=60
    ) as sent:
        reply = json.load(sent)
    return reply["content"], reply["stop_type"] == "eos"


@pytest.mark.parametrize(
    "pattern", BOUNDED + [f"<{random_pattern(Random(seed))}>" for seed in range(6)]
)
def test_every_output_ends_as_a_full_match(llama_server, pattern):
    for seed in SEEDS:
        text, finished = complete(llama_server, pattern, seed)
        assert finished
        assert regex.fullmatch(pattern, text)


@pytest.mark.parametrize("pattern", OPEN_ENDED)
def test_an_output_that_may_be_cut_short_stays_within_its_pattern(llama_server, pattern):
    for seed in SEEDS:
        text, finished = complete(llama_server, pattern, seed, max_tokens=12)
        assert text
        assert regex.fullmatch(pattern, text, partial=not finished)


def test_a_count_beyond_the_limit_of_the_parser_is_met_exactly(llama_server):
    # The vocabulary has long runs of dashes, so this takes few tokens.
    outcome = complete(llama_server, "-{2050}!", 0, prompt="-" * 200, temperature=0)
    assert outcome == ("-" * 2050 + "!", True)


@pytest.mark.parametrize("name", ["regex1", "regex2"])
def test_the_server_obeys_a_shipped_pattern(llama_server, name):
    pattern = (GRAMMARS / f"{name}.regex").read_text("utf-8").rstrip("\n")
    text, finished = complete(llama_server, pattern, 0, prompt="<p>", temperature=1.2)
    assert finished
    assert regex.fullmatch(pattern, text)
