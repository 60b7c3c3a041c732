"""From a prompt to the exact text that the model continues."""

from collections.abc import Callable

from laneproof.definitions.task import LEFT_OPEN
from laneproof.records.attempt import Prompt

Messages = list[dict[str, str]]


def messages(prompt: Prompt) -> Messages:
    system = [{"role": "system", "content": prompt.system}] if prompt.system else []
    return [*system, {"role": "user", "content": prompt.user}]


def prompt_text(prompt: Prompt, template: Callable[[Messages], str]) -> tuple[str, bool]:
    """The text, which ends with the prefill, and whether it leaves a thinking block open.

    The prefill goes after the template and not through it, for templates trim and rewrite.
    """
    if prompt.format == "raw":
        text = f"{prompt.system}\n\n{prompt.user}" if prompt.system else prompt.user
        return text + prompt.prefill, bool(LEFT_OPEN.search(text))
    text = template(messages(prompt))
    opened = LEFT_OPEN.search(text)
    if opened and not prompt.keep_thinking:
        closing = f"</{opened[1]}>" if opened[1] else "[/THINK]"
        return f"{text}{closing}\n\n{prompt.prefill}", False
    return text + prompt.prefill, bool(opened)
