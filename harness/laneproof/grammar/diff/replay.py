"""What a patch would have made of the attempts of stored runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from laneproof.definitions.files import shown
from laneproof.definitions.grammar import Grammar
from laneproof.errors import DefinitionError
from laneproof.grammar.choices import can_begin
from laneproof.grammar.match import mismatch
from laneproof.records.attempt import Attempt
from laneproof.records.base import Record
from laneproof.records.store import StoredRun

_Fate = Literal["kept", "lost", "prevented", "remaining"]


class Replayed(Record):
    """One text, however often it was generated."""

    text: str
    attempts: int
    run: str
    request_number: int
    """Of the first attempt."""
    failures: list[str]


class Replay(Record):
    kept: int
    """Accepted attempts that the new grammar allows too."""
    lost: list[Replayed]
    prevented: list[Replayed]
    remaining: list[Replayed]
    """Rejects that the patch is not shown to stop."""


def replay(old: Grammar, new: Grammar, runs: Sequence[Path]) -> Replay:
    judged = cache(mismatch)

    def rules_out(grammar: Grammar, attempt: Attempt) -> bool:
        # What was cut off is ruled out only if it had already left the grammar.
        wrong = judged(grammar, attempt.text)
        was_cut = attempt.outcome == "rejected" and attempt.finish_reason == "length"
        return wrong is not None and not (wrong.unfinished and was_cut)

    def fate(attempt: Attempt) -> _Fate:
        if attempt.outcome == "accepted":
            return "lost" if rules_out(new, attempt) else "kept"
        if rules_out(old, attempt):  # an engine that ignored the old grammar would ignore the new
            return "remaining"
        is_stopped = rules_out(new, attempt) or _stops_unfinished_json(old, new, attempt)
        return "prevented" if is_stopped else "remaining"

    groups: defaultdict[_Fate, dict[str, Replayed]] = defaultdict(dict)
    for run in map(StoredRun, dict.fromkeys(folder.resolve() for folder in runs)):
        is_relevant = False
        for attempt in _judged(run):
            under_old = attempt.grammar is not None and attempt.grammar.sha256 == old.sha256
            if under_old or not rules_out(old, attempt):
                is_relevant = True
                _count(groups[fate(attempt)], run, attempt)
        if not is_relevant:
            raise DefinitionError(
                f"{shown(run.folder)}: none of its outputs was made under {old.name} or fits it, "
                "so there is nothing to replay"
            )
    return Replay(
        kept=sum(entry.attempts for entry in groups["kept"].values()),
        lost=[*groups["lost"].values()],
        prevented=[*groups["prevented"].values()],
        remaining=[*groups["remaining"].values()],
    )


def _stops_unfinished_json(old: Grammar, new: Grammar, attempt: Attempt) -> bool:
    """A validator cannot judge half a value, but a back end must."""
    if new.kind == "regex" or attempt.finish_reason != "length":
        return False
    return can_begin(old, attempt.text) is True and can_begin(new, attempt.text) is False


def _judged(run: StoredRun) -> Iterator[Attempt]:
    run.manifest()  # which explains a folder that is no run, or is of a newer format
    return (attempt for attempt in run.attempts() if not attempt.error)


def _count(group: dict[str, Replayed], run: StoredRun, attempt: Attempt) -> None:
    entry = group.get(attempt.text) or Replayed(
        text=attempt.text,
        attempts=0,
        run=shown(run.folder),
        request_number=attempt.request_number,
        failures=sorted({failure.code for failure in attempt.validation.failures}),
    )
    group[attempt.text] = entry.model_copy(update={"attempts": entry.attempts + 1})
