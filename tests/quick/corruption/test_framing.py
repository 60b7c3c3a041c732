import pytest

OPENING = "<!doctype html><html><body><p>"


@pytest.mark.parametrize(
    ("text", "prefill"),
    [("", ""), (" \n\u200b", ""), ("Answer: ", "Answer:"), ("<think>Hm.</think>\n", "")],
)
def test_an_output_without_an_answer_is_empty(codes, text, prefill):
    assert codes(text, prefill=prefill) == {"empty_output"}


def test_truncation_is_placed_at_the_end(failures):
    [failure] = failures(r'{"a": "b\n', "json", finish_reason="length")
    assert (failure.code, failure.position) == ("truncated", 10)


@pytest.mark.parametrize(
    ("prefill", "rest", "format"),
    [
        (OPENING, "Open.</p></body></html>", "html"),
        ("<main><p>", "Open.</p></main>", "html"),
        ('{"name": "', 'Ada"}', "json"),
        ("{", '"a": 1}', "json"),
        ("Answer:", " 42", "text"),
    ],
)
def test_an_echoed_prefill_is_placed_at_the_echo(failures, prefill, rest, format):
    [failure] = failures(prefill + prefill + rest, format, prefill=prefill)
    assert (failure.code, failure.position) == ("doubled_prefill", len(prefill))


@pytest.mark.parametrize(
    ("opening", "rest", "format"),
    [
        (OPENING, "Open.</p></body></html>", "html"),
        ('<html lang="en"><body>&copy; ', "</body></html>", "html"),
        ("The capital of France is ", "Paris.", "text"),
        ("Here is the list:", " oak, elm", "text"),
        ('{"city": "', 'Porto"}', "json"),
    ],
)
def test_a_doubled_opening_shows_without_a_known_prefill(failures, opening, rest, format):
    [failure] = failures(opening + opening + rest, format)
    assert (failure.code, failure.position) == ("doubled_prefill", len(opening))


@pytest.mark.parametrize(
    ("text", "prefill", "format"),
    [
        ("[[1], [2]]", "[", "json"),
        ('{"kids": [{"kids": []}]}', '{"kids": [', "json"),
        ('{"kids": [{"kids": []}]}', "", "json"),
        ("<div><div>Hi</div></div>", "<div>", "html"),
        ("11", "1", "text"),
        ("Happy birthday to you, Happy birthday to you!", "", "text"),
        (OPENING + "&lt;html&gt;<!-- <html> --><script>w('<body>')</script><header>", "", "html"),
        (OPENING + '<iframe srcdoc="<html><body>Hi"></iframe>', "", "html"),
    ],
)
def test_nesting_and_quoting_are_no_echo(failures, text, prefill, format):
    assert failures(text, format, prefill=prefill) == []


@pytest.mark.parametrize(
    ("text", "code", "at"),
    [
        ("Hm.\n</think>\nTeal", "stray_thinking_tag", 4),
        ("Teal <think>or not</think>", "stray_thinking_tag", 5),
        ("<think>Hm.</think>Teal</think>", "stray_thinking_tag", 22),
        ("Hm.[/THINK]Teal", "stray_thinking_tag", 3),
        ("\n<think>Teal, or perhaps", "unclosed_thinking", 1),
    ],
)
def test_thinking_out_of_place_is_rejected(failures, text, code, at):
    first = failures(text)[0]
    assert (first.code, first.position) == (code, at)


def test_a_block_that_the_prompt_opened_must_be_closed(codes):
    assert codes("Teal, or perhaps", thinking_open=True) == {"unclosed_thinking"}


def test_one_closed_block_before_the_answer_passes(failures):
    own = frozenset(["<think>", "</think>"])
    assert failures("<think>\nHm.\n</think>\n\nTeal", special_tokens=own) == []


def test_tags_that_the_prompt_names_pass(failures):
    assert failures("So: <thinking>hm</thinking> 4", prompt="Reason in <thinking> tags.") == []
