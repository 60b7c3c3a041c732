"""Ids, usage and text are held against each other on every request, and not only in preflight."""

import pytest

from laneproof.checks.checker import Checker
from laneproof.definitions.task import Task
from laneproof.records.attempt import Prompt, Sample


@pytest.mark.parametrize(
    ("engine", "ids"),
    [("vllm-server", True), ("vllm-server", False), ("llama-server", True), ("openai", False)],
)
def test_usage_that_is_inflated_after_preflight_earns_no_speed(bench, engine, ids):
    result = bench.attach(engine, ids=ids, at={2: {"miscount": 3}}).run(repeat=2)
    assert result.metrics.failure_counts == {"token_counts_differ": 1}
    assert (result.metrics.accepted_output_tokens, result.metrics.all_attempt_tokens) == (6, None)


@pytest.mark.parametrize("engine", ["vllm-server", "llama-server"])
def test_text_that_is_lost_from_a_stream_fails(bench, engine):
    result = bench.attach(engine, at={2: {"loses": "ea"}}).run(repeat=2)
    assert result.metrics.failure_counts == {"text_differs": 1}


@pytest.mark.parametrize("engine", ["vllm-server", "llama-server", "openai"])
def test_penalties_that_no_task_sets_are_sent_as_neutral(bench, engine):
    bench.attach(engine).launch().generate()
    body = bench.server.requests[-1]
    assert (body["presence_penalty"], body["frequency_penalty"], body["min_p"]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("text", "tokens", "retokenized", "is_truncated"),
    [
        ("The tide comes in and", 5, None, True),
        ("The tide comes in and", 5, 5, True),
        ("潮水涨起来的时候我们", 5, None, True),
        ("The tide comes in.", 5, None, False),
        ("The tide comes in", 5, 4, False),  # the fifth is the end token
        ("The tide comes in", 4, None, False),
        ("Ouagadougou", 5, None, False),
    ],
)
def test_an_answer_that_spent_its_budget_and_breaks_off_is_truncated_though_it_says_stop(
    text, tokens, retokenized, is_truncated
):
    sample = Sample(
        task="task",
        prompt=Prompt(user="Tell of the tide, in English or Chinese."),
        text=text,
        finish_reason="stop",
        max_tokens=5,
        generated_tokens=tokens,
        normal_tokens=retokenized,
    )
    failures = Checker(Task(name="task", prompt="Go.")).check(sample).failures
    assert [failure.code for failure in failures] == ["truncated"] * is_truncated
