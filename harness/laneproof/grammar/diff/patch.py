"""The verdict on a patch to a grammar."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import computed_field

from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.diff.languages import surplus
from laneproof.grammar.diff.replay import Replay, replay
from laneproof.grammar.lint.findings import Finding, Settings, Status
from laneproof.grammar.lint.linter import lint
from laneproof.grammar.match import mismatch
from laneproof.records.base import Record

Relation = Literal["equal", "narrower", "wider", "both", "unknown"]

_RELATIONS: dict[tuple[bool | None, bool | None], Relation] = {
    (False, False): "equal",
    (True, False): "narrower",
    (False, True): "wider",
    (True, True): "both",
}


class DiffResult(Record):
    old: str
    new: str
    removes: bool | None
    adds: bool | None
    """None where that could be neither shown nor ruled out."""
    removed: list[str]
    added: list[str]
    fixed: list[Finding]
    introduced: list[Finding]
    remaining: list[Finding]
    unproven: list[Finding]
    """What lint could not settle about the new grammar."""
    replay: Replay | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def relation(self) -> Relation:
        return _RELATIONS.get((self.removes, self.adds), "unknown")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        if self.introduced or (self.replay and self.replay.lost):
            return "failed"
        # A patch that admits nothing new cannot hide a new flaw.
        may_hide_flaws = bool(self.unproven) and self.adds is not False
        return "inconclusive" if self.relation == "unknown" or may_hide_flaws else "passed"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.status == "passed"


def diff(
    old: Grammar,
    new: Grammar,
    settings: Settings,
    runs: Sequence[Path] = (),
    examples: Sequence[str] = (),
) -> DiffResult:
    if old.kind != new.kind:
        raise DefinitionError(f"{old.name} and {new.name}: a regex cannot be set against a schema")
    replayed = replay(old, new, runs) if runs else None
    before, after = lint(old, settings).findings, lint(new, settings).findings
    removed, added = surplus(old, new, examples), surplus(new, old, examples)
    gone = _only_in(before, after)
    introduced = [f for f in _only_in(after, before) if _is_news(f, old, gone, added.exists)]
    return DiffResult(
        old=old.name,
        new=new.name,
        removes=removed.exists,
        adds=added.exists,
        removed=removed.witnesses,
        added=added.witnesses,
        fixed=[] if _is_partial(after) else gone,
        introduced=introduced,
        remaining=[finding for finding in after if finding.is_flaw and finding not in introduced],
        unproven=[finding for finding in after if finding.is_doubt],
        replay=replayed,
    )


def _only_in(ours: list[Finding], theirs: list[Finding]) -> list[Finding]:
    known = {(finding.code, finding.path) for finding in theirs if finding.is_flaw}
    return [f for f in ours if f.is_flaw and (f.code, f.path) not in known]


def _is_news(finding: Finding, old: Grammar, gone: list[Finding], adds: bool | None) -> bool:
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


def _is_partial(findings: list[Finding]) -> bool:
    """A flaw that such a lint does not list may be there all the same."""
    return any(finding.is_doubt or finding.code == "unsupported" for finding in findings)
