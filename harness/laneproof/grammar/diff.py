"""What a change to a grammar does: to its language, its findings, and stored runs' outputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import computed_field

from laneproof.definitions.files import shown
from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.choices import can_begin
from laneproof.grammar.difference import difference
from laneproof.grammar.lint import lint
from laneproof.grammar.lint.findings import LintFinding, LintSettings, Status
from laneproof.grammar.match import mismatch
from laneproof.records.attempt import Attempt
from laneproof.records.base import Record
from laneproof.records.store import StoredRun

Relation = Literal["equal", "narrower", "wider", "both", "unknown"]

_RELATIONS: dict[tuple[bool | None, bool | None], Relation] = {
    (False, False): "equal",
    (True, False): "narrower",
    (False, True): "wider",
    (True, True): "both",
}

_Effect = Literal["kept", "lost", "prevented", "remaining"]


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


class DiffResult(Record):
    old: str
    new: str
    removes: bool | None
    adds: bool | None
    """None where that could be neither shown nor ruled out."""
    removed: list[str]
    added: list[str]
    fixed: list[LintFinding]
    introduced: list[LintFinding]
    remaining: list[LintFinding]
    unproven: list[LintFinding]
    """What lint could not settle about the new grammar."""
    replay: Replay | None
    lost_examples: list[str] = []
    """What the old grammar must accept, and the new one forbids."""
    kept_examples: int = 0

    @property
    def is_unwitnessed(self) -> bool:
        """It removes outputs, and no good output is known to be left."""
        return bool(self.removes) and not (self.kept_examples or (self.replay and self.replay.kept))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def relation(self) -> Relation:
        return _RELATIONS.get((self.removes, self.adds), "unknown")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        if self.introduced or self.lost_examples or (self.replay and self.replay.lost):
            return "failed"
        # A patch that admits nothing new cannot hide a new flaw.
        may_hide_flaws = bool(self.unproven) and self.adds is not False
        is_open = self.relation == "unknown" or may_hide_flaws or self.is_unwitnessed
        return "inconclusive" if is_open else "passed"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.status == "passed"


def diff(
    old: Grammar,
    new: Grammar,
    settings: LintSettings,
    runs: Sequence[Path] = (),
    examples: Sequence[str] = (),
    must_accept: Sequence[str] = (),
) -> DiffResult:
    """`examples` are tried as witnesses. `must_accept` are the old grammar's good outputs."""
    if (old.kind == "json_schema") != (new.kind == "json_schema"):
        raise DefinitionError(
            f"{old.name} and {new.name}: a schema can be set only against another"
        )
    replayed = replay(old, new, runs) if runs else None
    before, after = lint(old, settings).findings, lint(new, settings).findings
    removed, added = difference(old, new, examples), difference(new, old, examples)
    gone = _flaws_only_in(before, after)
    introduced = [
        f for f in _flaws_only_in(after, before) if _is_introduced(f, old, gone, added.exists)
    ]
    good = [text for text in must_accept if not mismatch(old, text)]
    lost = [text for text in good if mismatch(new, text)]
    return DiffResult(
        old=old.name,
        new=new.name,
        removes=bool(lost) or removed.exists,
        adds=added.exists,
        removed=removed.witnesses,
        added=added.witnesses,
        fixed=[] if _is_partial(after) else gone,
        introduced=introduced,
        remaining=[finding for finding in after if finding.is_flaw and finding not in introduced],
        unproven=[finding for finding in after if finding.is_unsettled],
        replay=replayed,
        lost_examples=lost,
        kept_examples=len(good) - len(lost),
    )


def _flaws_only_in(ours: list[LintFinding], theirs: list[LintFinding]) -> list[LintFinding]:
    known = {(finding.code, finding.path) for finding in theirs if finding.is_flaw}
    return [f for f in ours if f.is_flaw and (f.code, f.path) not in known]


def _is_introduced(
    finding: LintFinding, old: Grammar, gone: list[LintFinding], adds: bool | None
) -> bool:
    """Bounding a runaway can bring a lesser flaw to light, which the patch did not make."""
    if finding.witness is None or finding.code == "cannot_finish":
        return True
    # The witness of a runaway is finite, so it may fit the very bound that the patch took away.
    was_endless = any(other.is_runaway and other.path == finding.path for other in gone)
    if finding.is_runaway and adds is not False and not was_endless:
        return True
    try:
        return mismatch(old, finding.witness) is not None
    except CheckError:
        return True


def _is_partial(findings: list[LintFinding]) -> bool:
    """A flaw that such a lint does not list may be there all the same."""
    return any(finding.is_unsettled or finding.code == "unsupported" for finding in findings)


def replay(old: Grammar, new: Grammar, runs: Sequence[Path]) -> Replay:
    """What the new grammar would have made of the attempts of stored runs."""
    cached_mismatch = cache(mismatch)

    def rules_out(grammar: Grammar, attempt: Attempt) -> bool:
        # What was cut off is ruled out only if it had already left the grammar.
        wrong = cached_mismatch(grammar, attempt.text)
        was_cut = attempt.outcome == "rejected" and attempt.finish_reason == "length"
        return wrong is not None and not (wrong.unfinished and was_cut)

    def effect(attempt: Attempt) -> _Effect:
        if attempt.outcome == "accepted":
            return "lost" if rules_out(new, attempt) else "kept"
        if rules_out(old, attempt):  # an engine that ignored the old grammar would ignore the new
            return "remaining"
        is_stopped = rules_out(new, attempt) or _stops_unfinished_json(old, new, attempt)
        return "prevented" if is_stopped else "remaining"

    groups: defaultdict[_Effect, dict[str, Replayed]] = defaultdict(dict)
    for run in map(StoredRun, dict.fromkeys(folder.resolve() for folder in runs)):
        is_relevant = False
        for attempt in _checked(run):
            under_old = attempt.grammar is not None and attempt.grammar.sha256 == old.sha256
            if under_old or not rules_out(old, attempt):
                is_relevant = True
                _count(groups[effect(attempt)], run, attempt)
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
    """A validator cannot check half a value, but a back end must."""
    if new.kind != "json_schema" or attempt.finish_reason != "length":
        return False
    return can_begin(old, attempt.text) is True and can_begin(new, attempt.text) is False


def _checked(run: StoredRun) -> Iterator[Attempt]:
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
