"""Tasks that campaigns make out of those that people write."""

import itertools
import re
from collections.abc import Sequence

from laneproof.definitions.filling import MARKER, PADDING, filled_text, values_of
from laneproof.definitions.task import Case, CheckSettings, Task
from laneproof.errors import DefinitionError
from laneproof.markers import marker_for

_SEPARATOR = "@"
_KINDS = {
    "long|probe.*": "{task} without a grammar",
    "known": "the known answers of {task}",
    "speed": "{task} in the speed test",
    "varied": "{task} with varied prompts",
    r"(?:.+@)?\d+": "{task} in a long context",
}
TO_THE_BUDGET = CheckSettings(off=["truncated"])


def derived(task: Task, kind: str, **changes: object) -> Task:
    return task.model_copy(update={"name": f"{task.name}{_SEPARATOR}{kind}", **changes})


def origin(name: str) -> str:
    """The name of the task that the one so named was made from, or else its own."""
    return name.partition(_SEPARATOR)[0]


def in_words(name: str) -> str:
    """For a message, since the name of a derived task is nothing that its reader wrote."""
    task, _, kind = name.partition(_SEPARATOR)
    if task in ("probes", "scenarios") and kind:
        return f"the {'sampled ' * (kind == 'sampled')}{task}"
    said = (words for pattern, words in _KINDS.items() if re.fullmatch(pattern, kind))
    return next(said, "{task}").format(task=task)


def varied(task: Task, kind: str = "varied") -> Task:
    """No two requests begin alike, so no cache or speculation has met one. Pins cannot hold.

    A marker follows from the task's name, so another `kind` gives other prompts.
    """
    return derived(task, kind, prompt=f"Request {{{{{MARKER}}}}}.\n\n{task.prompt}", pins=[])


def unconstrained(task: Task, kind: str, max_tokens: int, **changes: object) -> Task:
    """The prompt alone, for an audit to judge."""
    bare: dict[str, object] = {"grammar": None, "validators": [], "pins": [], "format": "text"}
    budget = min(task.max_tokens, max_tokens)
    return derived(task, kind, **bare, checks=TO_THE_BUDGET, max_tokens=budget, **changes)


def folded(name: str, tasks: Sequence[Task], max_tokens: int) -> Task:
    """One greedy task whose cases are the prompts of `tasks`, taken from each in turn."""
    turns = itertools.zip_longest(*([_as_case(t, case) for case in t.every_case()] for t in tasks))
    cases = [case for turn in turns for case in turn if case]
    return Task(
        name=name,
        prompt="{{request}}",
        max_tokens=max_tokens,
        keep_thinking=all(task.keep_thinking for task in tasks),
        checks=TO_THE_BUDGET,
        cases=cases,
    )


def _as_case(task: Task, case: Case | None) -> Case:
    if task.conversations():
        raise DefinitionError(f"{task.place()}: a probe is a plain prompt, not a conversation")
    name = f"{task.name}/{case.id}" if case else task.name
    values = values_of(task, case, marker_for(name, 0)) | {PADDING: ""}
    return Case(id=name, values={"request": filled_text(task.prompt, values, task.place(case))})
