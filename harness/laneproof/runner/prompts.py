"""The prompt of each repeat of a task, rendered by one engine and padded to its length."""

import bisect
import itertools
import operator
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from laneproof.definitions.conversation import content_of
from laneproof.definitions.derived import in_words
from laneproof.definitions.filling import MARKER, PADDING, filled_text, slots_in, uses, values_of
from laneproof.definitions.task import Case, Task
from laneproof.definitions.traffic import about_traffic
from laneproof.engines.protocol import Engine, Rendered
from laneproof.errors import DefinitionError
from laneproof.markers import marker_for
from laneproof.records.attempt import Phase, Prompt
from laneproof.runner.context import Observer

_LEAST_ROOM, _CHARACTERS_A_TOKEN = 128, 3
_TOO_LONG = "too_long"


@dataclass(frozen=True)
class FilledPrompt:
    case: Case | None
    marker: str | None
    rendered: Rendered
    max_tokens: int


def prompt_of(task: Task, case: Case | None, marker: str | None, filler: str = "") -> Prompt:
    place = f"task {task.name}" + (f", case {case.id}" if case else "")
    values = values_of(task, case, marker)
    placed = uses(task, PADDING)
    if placed:
        values[PADDING] = filler
    user = filled_text(task.prompt, values, place)
    user = user if placed or not filler else f"{filler}\n\n{user}"
    conversation = case.request.conversation if case and case.request else None
    if task.conversation:
        turns = [
            turn | {"content": filled_text(content_of(turn), values, place)}
            if any(slots_in(turn.get("content")))
            else turn
            for turn in task.conversation.messages
        ]
        conversation = task.conversation.with_messages(turns)
    if conversation:  # whose thinking is as its server's template has it
        own = conversation.prefaced(user) if user else conversation
        return Prompt(user="", conversation=own, keep_thinking=True)
    return Prompt(
        user=user,
        system=task.system_prompt and filled_text(task.system_prompt, values, place),
        prefill=task.prefill,
        format=task.prompt_format,
        keep_thinking=task.keep_thinking,
    )


def length_of(engine: Engine, prompt: Prompt) -> int:
    """In tokens. Where the engine cannot count them, it errs on the long side for prose."""
    ids = engine.render(prompt).token_ids
    return len(prompt.text() + prompt.prefill) // _CHARACTERS_A_TOKEN if ids is None else len(ids)


def shared_length(ours: Sequence[int], theirs: Sequence[int]) -> int:
    parting = itertools.compress(itertools.count(), map(operator.ne, ours, theirs))
    return next(parting, min(len(ours), len(theirs)))


class TaskPrompts:
    def __init__(self, task: Task, engine: Engine) -> None:
        self._task, self._engine = task, engine
        self._marked = uses(task, MARKER)
        self._fillers: dict[str | None, str] = {}
        self._last: FilledPrompt | None = None

    def of(self, phase: Phase, repeat_index: int) -> FilledPrompt:
        task, last = self._task, self._last
        case = task.case_for(repeat_index)
        number = -1 - repeat_index if phase == "warmup" else repeat_index
        marker = marker_for(task.name, number) if self._marked else None
        if last and (last.case, last.marker) == (case, marker):
            return last
        rendered = self._engine.render(prompt_of(task, case, marker, self._filler(case, marker)))
        self._last = filled = FilledPrompt(case, marker, rendered, self._budget(case, rendered))
        return filled

    def _filler(self, case: Case | None, marker: str | None) -> str:
        task, key = self._task, case.id if case else None
        if task.pad_to_tokens and key not in self._fillers:

            def tokens_with(filler: str) -> int:
                ids = self._engine.render(prompt_of(task, case, marker, filler)).token_ids
                if ids is None:
                    raise DefinitionError(
                        f"task {task.name}: pad_to_tokens needs an engine that can count tokens"
                    )
                return len(ids)

            target, room = task.pad_to_tokens, self._engine.info.context_length
            if task.pad_within_context and room:
                target = min(target, room - task.max_tokens - 1)  # scoring needs one more
            filler = padding(f"{task.name}/{key}", target, tokens_with)
            self._fillers[key] = exact(filler, target, tokens_with) if task.fixed_shape else filler
        return self._fillers.get(key, "")

    def _budget(self, case: Case | None, rendered: Rendered) -> int:
        """An engine would quietly shorten one too long, and the task would get the blame."""
        task, room = self._task, self._engine.info.context_length
        length, budget = len(rendered.token_ids or ()), task.asking(case).max_tokens
        if room and case and case.request and not case.request.max_tokens:
            budget = min(budget, max(room - length - 1, _LEAST_ROOM))  # it asked for what there is
        if room and length + budget > room:
            raise DefinitionError(
                f"{in_words(task.name)}: a prompt of {length} tokens and a budget of {budget} "
                f"exceed the lane's context of {room}; raise --max-model-len or lower --max-tokens",
                code=_TOO_LONG if task.traffic else None,
            )
        return budget

    def unfit(self) -> dict[str, str]:
        """The requests of traffic that this lane cannot be asked, each with the reason."""
        found = {}
        for index, case in enumerate(self._task.cases if self._task.traffic else ()):
            try:
                self.of("measured", index)
            except DefinitionError as error:
                if error.code == _TOO_LONG:
                    room = self._engine.info.context_length
                    found[case.id] = f"a prompt and budget past the lane's context of {room}"
                elif "template" in str(error) or error.code == "request_refused":
                    found[case.id] = "a conversation that the lane's template refuses"
                else:
                    raise
                if len(found) == len(self._task.cases):
                    raise DefinitionError(f"none of its requests can be run: {error}") from None
        return found


def skipped_requests(
    tasks: Iterable[Task], engine: Engine, observer: Observer
) -> dict[str, dict[str, str]]:
    """Found, and said, before the first is sent."""
    skipped = {}
    for task in tasks:
        if task.traffic and (own := TaskPrompts(task, engine).unfit()):
            skipped[task.name] = own
        for said in about_traffic(task, skipped.get(task.name, {}), of_the_file=False):
            observer.say(f"{task.name}: {said}")
    return skipped


_WHO = ["The ferry", "A courier", "The night shift", "Our surveyor", "The depot", "An inspector"]
_DID = ["logged", "moved", "counted", "labelled", "weighed", "returned", "stacked", "sealed"]
_WHAT = ["crates", "barrels", "parcels", "sacks", "pallets", "reels", "drums", "cartons"]
_WHERE = ["at the quay", "in the yard", "by the gate", "near the bridge", "on the upper floor"]
_WHEN = ["before dawn", "on Monday", "after lunch", "last spring", "during the storm", "at dusk"]


def sentence(pick: random.Random) -> str:
    parts = [pick.choice(choices) for choices in (_WHO, _DID, _WHAT, _WHERE, _WHEN)]
    parts.insert(2, str(pick.randrange(2, 90)))
    return f"{' '.join(parts)}."


def padding(seed: str, target: int, tokens_with: Callable[[str], int]) -> str:
    """The most filler with which the prompt stays within `target` tokens.

    It is varied prose, for a repeated phrase would teach the model to loop, and would flatter
    n-gram speculation.
    """
    pick = random.Random(seed)
    words: list[str] = []
    while len(words) < target:  # a word is at least a token
        words += sentence(pick).split()
    fitting = bisect.bisect_right(
        range(1, len(words)), target, key=lambda count: tokens_with(" ".join(words[:count]))
    )
    return " ".join(words[:fitting])


def exact(filler: str, target: int, tokens_with: Callable[[str], int]) -> str:
    """`filler`, with scraps in the room that was too small for its next word."""
    for scrap in (" a", "."):
        while tokens_with(filler) < tokens_with(filler + scrap) <= target:
            filler += scrap
    return filler
