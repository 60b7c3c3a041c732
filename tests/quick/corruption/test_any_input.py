import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

FRAGMENTS = [
    *"\"\\{}[]<>&#;:,.!'-|=` \n\t\f\0a0é山Ġ▁πİ²\ud800\u200b",
    *[
        r"\u0000",
        r"\ud83d",
        r"\n",
        r"&#0;",
        r"&#x",
        r"&amp;",
        r"<think>",
        r"</think>",
        r"<s>",
        r"</s>",
        r"<td>",
        r"<html>",
        r"<!--",
        r"```",
        r"12",
    ],
    "word ",
    "The gate is shut. ",
]
pieces = st.sampled_from(FRAGMENTS) | st.text(st.characters(exclude_categories=()), max_size=4)
runs = st.builds(
    lambda parts, n: "".join(parts) * n, st.lists(pieces, max_size=4), st.integers(1, 70)
)
texts = st.lists(pieces | runs, max_size=8).map("".join)
formats = st.sampled_from(["text", "json", "html"])


@settings(max_examples=300)
@given(texts, formats, st.integers(0, 20), texts, texts)
def test_every_failure_of_any_output_is_printable_and_inside_it(
    failures, text, format, prefilled, prompt, reasoning
):
    context = {"prefill": text[:prefilled], "prompt": prompt, "reasoning": reasoning}
    for failure in failures(text, format, **context):
        assert 0 <= failure.position <= len(text)
        assert failure.message.encode()
        assert "\n" not in failure.message


@given(texts, texts, formats)
def test_nothing_around_a_nul_hides_it(codes, before, after, format):
    assert "nul_character" in codes(f"{before}\0{after}", format)


@pytest.mark.parametrize(
    "unit",
    ["a", " ", "[", '["', '"\\', "<a ", "<pre", "<!--", "&#1", "a b ", "1 ", "a'", "π ", "`<s>` "],
)
def test_time_grows_with_the_text_and_no_faster(failures, unit):
    def cost(size):
        started = time.process_time()
        for format in ("text", "html"):
            failures(unit * (size // len(unit)), format)
        return time.process_time() - started

    assert cost(50_000) < 30 * max(cost(5_000), 0.005)  # quadratic would be 100 times


@pytest.mark.parametrize("piece", ["{} hello hello hello ", "w{} ........................ B "])
def test_many_repeats_do_not_each_read_a_long_prompt_again(failures, piece):
    def cost(pieces):
        text = "".join(piece.format(n) for n in range(pieces))
        prompt = "Say hello 20 times. " + "The mill stands by the river. " * pieces
        started = time.process_time()
        failures(text, prompt=prompt)
        return time.process_time() - started

    assert cost(2_000) < 30 * max(cost(200), 0.005)
