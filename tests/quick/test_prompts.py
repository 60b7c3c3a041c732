"""The exact text that a model is given to continue."""

import pytest

from laneproof.engines.protocol import prompt_text
from laneproof.records.attempt import Prompt


def rendered(ending, **prompt):
    def template(turns):
        return "".join(f"{turn['role']}: {turn['content']}\n" for turn in turns) + ending

    return prompt_text(Prompt(**{"user": "Hi", "prefill": "<p> ", **prompt}), template)


@pytest.mark.parametrize(
    ("ending", "closed"),
    [
        ("ai\n", "ai\n"),
        ("]~b]ai\n<think>\n", "]~b]ai\n<think>\n</think>\n\n"),
        ("ai<think>\n\n</think>\n\n", "ai<think>\n\n</think>\n\n"),
        ("ai<seed:think>", "ai<seed:think></seed:think>\n\n"),
    ],
)
def test_an_open_thinking_block_is_closed_before_the_prefill(ending, closed):
    assert rendered(ending) == (f"user: Hi\n{closed}<p> ", False)


def test_the_block_can_be_left_open():
    assert rendered("<think>\n", keep_thinking=True) == ("user: Hi\n<think>\n<p> ", True)


def test_a_tag_in_the_users_text_opens_nothing():
    assert rendered("ai\n", user="What is <think>") == ("user: What is <think>\nai\n<p> ", False)


def test_the_system_prompt_comes_first_in_both_formats():
    assert rendered("", system="Be brief")[0] == "system: Be brief\nuser: Hi\n<p> "
    assert rendered("", system="Be brief", format="raw")[0] == "Be brief\n\nHi<p> "
