"""What earlier campaigns of a lane wrote. Or stopping one would be a way to try until lucky.

A campaign copies those outputs from the ledger, and its reference scores them with its own.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from laneproof.fidelity.records import CANDIDATE, REFERENCE
from laneproof.printable import plural
from laneproof.promotion.archive import unpack
from laneproof.promotion.blame import Case, grammars_of
from laneproof.promotion.identity import Identity
from laneproof.promotion.ledger import Entry, Ledger, archive_of, is_at_hand
from laneproof.promotion.privacy import PRIVATE
from laneproof.promotion.records import EARLIER, MAIN_AUDIT, StoredCampaign
from laneproof.promotion.reference import is_unfit
from laneproof.promotion.state import PENDING, CampaignState, Finding, proven
from laneproof.records import disk
from laneproof.records.store import ATTEMPTS

UNSCORED = "earlier_unscored"

_EMPTY = hashlib.sha256().hexdigest()


def unsettled(entries: Sequence[Entry], lane: Identity, campaign_id: str) -> list[Entry]:
    """The other campaigns of this lane whose outputs no later one has had the last word on.

    That includes one refused for corruption, which may have shown in only some of its tasks.
    """
    endings = {entry.campaign_id: entry for entry in entries if entry.is_decision}
    if (own := endings.pop(campaign_id, None)) and own.kind == "promoted":
        return [entry for entry in endings.values() if entry.id in own.earlier]
    lifted = {sha256 for entry in entries for sha256 in entry.lifts}
    settled = {each for entry in endings.values() if _settles(entry) for each in entry.earlier}
    return [
        entry
        for entry in endings.values()
        if entry.kind != "promoted" and entry.sha256 not in lifted and entry.id not in settled
        if entry.concerns(lane) and _has_outputs(entry)
    ]


def _settles(entry: Entry) -> bool:
    """A narrow promotion is given in spite of what it finds in other tasks."""
    return bool(entry.corrupted_tasks) or (entry.kind, entry.scope) == ("promoted", "general")


def _has_outputs(entry: Entry) -> bool:
    return any(name.endswith(ATTEMPTS) and own != _EMPTY for name, own in entry.evidence.items())


def fetch(ledger: Ledger, state: CampaignState) -> None:
    """Into the campaign's folder: each one's plan and its lane's runs, whole or not at all."""
    contents, lane, home = ledger.read(), state.lane(CANDIDATE), Path(state.folder)
    for entry in unsettled(contents.entries, lane, state.campaign.campaign_id) if lane else ():
        own_folder = contents.folders[entry.sha256]
        if entry.id in state.earlier or not is_at_hand(entry, own_folder):
            continue
        with disk.writing(home), tempfile.TemporaryDirectory(dir=home, prefix=".") as scratch:
            draft = Path(scratch, entry.id)
            unpack(archive_of(entry, own_folder), entry.evidence, draft)
            own = {run.name for run in CampaignState.of(StoredCampaign(draft)).candidate_runs}
            for folder in (each for each in draft.iterdir() if each.is_dir()):
                if folder.name not in own:
                    shutil.rmtree(folder)
            (home / EARLIER).mkdir(exist_ok=True)
            if entry.private:
                disk.ignore(home)
            draft.rename(home / EARLIER / entry.id)


class EarlierAudit:
    def __init__(self, state: CampaignState) -> None:
        self._state, self._is_fit = state, not is_unfit(state, REFERENCE)
        reference = state.evidence(REFERENCE) if self._is_fit else None
        judge = ([reference], state.scores()) if reference else ([], {})
        is_early = not any(run.step.name == MAIN_AUDIT and run.complete for run in state.runs)
        self.failures: dict[str, tuple[str, list[str]]] = {}
        """By entry: what is corrupted, and the tasks in which that stands."""
        for entry, campaign in state.earlier.items():
            case = Case(campaign.written(), *judge)
            if not case.runs:
                continue
            found = case.verdict(state.campaign.policy.fidelity)
            is_sure = not (is_early and found.noise_floor.wants_controls)
            tasks = case.corrupted_tasks() if found.fidelity == "corrupted" and is_sure else []
            if tasks and self._matters(case, tasks):
                said = "; ".join(reason.message for reason in found.reasons)
                self.failures[entry] = said, [] if case.excuse() else tasks

    def _matters(self, case: Case, corrupted: list[str]) -> bool:
        only = self._state.campaign.only
        return only is None or only.is_among(corrupted, grammars_of(case.attempts(), corrupted))

    def corrupted_tasks(self) -> list[str]:
        return [task for _, tasks in self.failures.values() for task in tasks]

    def findings(self, ledger: Sequence[Entry]) -> Iterator[Finding]:
        """Nothing, where the lane has no such campaigns."""
        state, lane = self._state, self._state.lane(CANDIDATE)
        owed = [e.id for e in unsettled(ledger, lane, state.campaign.campaign_id)] if lane else []
        for entry, (said, _) in self.failures.items():
            what = f"what this lane wrote in an earlier campaign (entry {entry})"
            yield "failed", "corrupted", f"{what} is corrupted: {said}"
        for entry in dict.fromkeys([*owed, *state.earlier]):
            copy = state.earlier.get(entry)
            if copy and self._is_fit and not copy.has_unscored_output(state.scores()):
                yield proven(f"no corruption in {plural(len(state.earlier), 'earlier campaign')}")
            elif entry in owed:
                is_private = any(each.private for each in ledger if each.id == entry)
                yield PENDING if self._may_yet_score(entry) else self._unscored(entry, is_private)

    def _may_yet_score(self, entry: str) -> bool:
        state = self._state
        if not self._is_fit:
            return True  # which the requirement on the reference says
        if entry in state.earlier:
            return not state.of_lane(REFERENCE)[-1].complete
        return any(step.is_audit_by(REFERENCE) for step in state.pending())

    def _unscored(self, entry: str, is_private: bool) -> Finding:
        what = f"what this lane wrote in an earlier campaign (entry {entry})"
        if entry not in self._state.earlier:
            if is_private:
                way_out = f"copy the ledger's {PRIVATE}/ here, or set it aside with --override"
                return "unknown", UNSCORED, f"{what} is private, and was not at hand; {way_out}"
            return "unknown", UNSCORED, f"{what} came after the last audit; start a new campaign"
        way_out = "name a reference that can, or set it aside with --override REASON"
        return "unknown", UNSCORED, f"the reference could not score {what}; {way_out}"
