"""Whether a ledger's entries still follow from their evidence, by today's definitions."""

import operator
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from laneproof.checks.validator import without_own_imports
from laneproof.checks.web.browser import BROWSER_CRASH, NO_BROWSER
from laneproof.definitions.derived import origin
from laneproof.definitions.files import shown
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task import Task
from laneproof.definitions.task_file import TaskFlags, load_task
from laneproof.differences import differences, first_few
from laneproof.errors import NO_TRAFFIC, LaneproofError, NewerFormatError
from laneproof.fidelity.records import CANDIDATE
from laneproof.fidelity.verdict import IN_DOUBT
from laneproof.masking.seals import KEY_VARIABLE, could_be, is_foreign
from laneproof.offline.recheck import current_task, rechecked_attempts
from laneproof.promotion.archive import alterations, unpack
from laneproof.promotion.decision import decide
from laneproof.promotion.ledger import Entry, archive_of, is_at_hand
from laneproof.promotion.outside import AuditedRuns
from laneproof.promotion.plan import lane_files
from laneproof.promotion.policy import read_policy
from laneproof.promotion.recording import campaign_folder, claims
from laneproof.promotion.records import CAMPAIGN, Campaign, StoredCampaign
from laneproof.promotion.state import CampaignState
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch
from laneproof.records.result import Note
from laneproof.records.store import StoredRun
from laneproof.runner.context import Context, Observer
from laneproof.worker.provenance import weights_sha256

NOT_CHECKED, NOT_CONFIRMED = "not_checked", "not_confirmed"

_CHANGED = "definition_changed"
_BINDING = ("model", "lane", "lane_changes", "fingerprint", "scope")


def verify(
    entry: Entry, folder: Path, is_current: bool, suite: str | None, context: Context
) -> Iterator[Note]:
    """`folder` is the entry's own. One that is only history needs no more than its evidence."""
    if entry.kind in ("override", "revoked", "changed"):
        return
    original = campaign_folder(folder.parent, entry)
    if original and _holds_campaign(original, entry):
        for problem in alterations(original, entry.evidence):
            yield Note(code="evidence_altered", message=f"{shown(original)}: {problem}")
    if not is_at_hand(entry, folder):
        said = f"the evidence of entry {entry.id} is private and not at hand, so it is unverified"
        yield Note(
            code=NOT_CHECKED, message=f"{said}; it belongs in {shown(archive_of(entry, folder))}"
        )
        return
    with tempfile.TemporaryDirectory() as unpacked:
        code = "evidence_altered"
        try:
            unpack(archive_of(entry, folder), entry.evidence, Path(unpacked))
            if entry.found_by != "promote":
                yield from _found_again(entry, AuditedRuns.unpacked_in(Path(unpacked)))
            elif is_current:
                stored, code = StoredCampaign(Path(unpacked)), _CHANGED
                root = Suite.at(suite or folder.parent / (entry.suite or ".."))
                today = _Today(stored.campaign(), root, context)
                yield from today.changes()
                state = CampaignState.of(stored, today.judged)
                yield from today.weights(state.identity(CANDIDATE))
                yield from _decided_again(entry, state)
        except NewerFormatError:
            raise
        except LaneproofError as error:
            if error.code in (NO_BROWSER, BROWSER_CRASH):  # which says nothing against the entry
                raise
            if error.code == NO_TRAFFIC and entry.private:
                code = NOT_CHECKED
            yield Note(code=code, message=str(error).replace(f"{unpacked}/", ""))


def _holds_campaign(folder: Path, entry: Entry) -> bool:
    """A campaign's folder may be deleted, or used again: the archive has all that matters."""
    path = folder / CAMPAIGN
    return path.is_file() and entry.campaign_id.encode() in path.read_bytes()


def _decided_again(entry: Entry, state: CampaignState) -> Iterator[Note]:
    promotion = decide(state)
    for reason in promotion.reasons:
        said = f"judged today, its stored outputs no longer earn a promotion: {reason.message}"
        if reason.code in IN_DOUBT:
            said = f"today's method cannot confirm it, so promote it again: {reason.message}"
        yield Note(code="unconfirmed" if reason.code in IN_DOUBT else "withdrawn", message=said)
    found = claims(state, promotion)
    wrong = [name for name in _BINDING if getattr(entry, name) != found[name]]
    if wrong := wrong + ["tasks"] * (entry.tasks.keys() != found["tasks"].keys()):
        said = f"its stored evidence does not match its {', '.join(wrong)}"
        yield Note(code="evidence_altered", message=said)


def _found_again(entry: Entry, audited: AuditedRuns) -> Iterator[Note]:
    lane, _ = audited.identities()
    if lane is None or lane.fingerprint != entry.fingerprint:
        said = "its stored evidence does not match its fingerprint"
        yield Note(code="evidence_altered", message=said)
    elif entry.found_by == "watch":  # which alarms at drift too, under a test of its own
        return
    elif excuse := audited.case().excuse():
        said = f"judged today, entry {entry.id} would not stand, because {excuse}; see --override"
        yield Note(code=NOT_CONFIRMED, message=said)


class _Today:
    """A campaign's files as they are now, in whichever clone this is."""

    def __init__(self, campaign: Campaign, suite: Suite, context: Context) -> None:
        self._campaign, self._suite, self._context = campaign, suite, context
        self._home, self._built_in = campaign.roots

    def _moved(self, reference: str) -> str:
        """A file beside the suite, or in it, has moved with it. Any other stays where it was."""
        if not os.path.isabs(reference):
            return reference
        path, root = Path(reference), self._suite.roots[0]
        is_own = path.is_relative_to(self._home)
        if path.is_relative_to(self._built_in) and not (is_own and self._home > self._built_in):
            return str(BUILT_IN / path.relative_to(self._built_in))
        moved = os.path.normpath(root / os.path.relpath(path, self._home))
        return moved if is_own or os.path.exists(moved) else reference

    def changes(self) -> Iterator[Note]:
        campaign, suite, lane = self._campaign, self._suite, self._campaign.lanes[CANDIDATE]
        for name in campaign.promoted_for:
            task = load_task(
                suite, self._moved(campaign.task_references[name]), campaign.task_flags
            )
            idle = {"description", "tags"}
            both = map(without_own_imports, (campaign.tasks[name], task))
            then, now = (each.model_dump(exclude=idle) for each in both)
            yield from _changed(f"task {name}", then, now)
        if isinstance(file := campaign.request.get("policy"), str):
            policies = campaign.policy, read_policy(Path(self._moved(file)))
            yield from _changed(
                "the policy", *(p.model_dump(exclude={"description"}) for p in policies)
            )
        named = campaign.request["candidate"]["lane"]
        files = lane_files(suite, named and self._moved(named))
        yield from _changed(f"lane {lane.name}", campaign.lane_files, files, is_same=could_be)
        env_files = [file for step in lane.environment for file in step.env_files]
        if is_foreign([campaign.lane_files, env_files]):
            said = f"what lane {lane.name} withholds was sealed under another key ({KEY_VARIABLE})"
            yield Note(code=NOT_CHECKED, message=f"{said}, so a change in it cannot be seen here")
        for use in filter(None, [lane.patch, *env_files]):
            path = Path(self._moved(use.path))
            used = f"{shown(path)}, which lane {lane.name} uses,"
            if not (path.exists() or any(path.is_relative_to(root) for root in suite.roots)):
                yield Note(code=NOT_CHECKED, message=f"{used} is not on this machine")
            elif not use.still_is(path):
                yield Note(code=_CHANGED, message=f"{used} has changed")

    def weights(self, launch: Launch | None) -> Iterator[Note]:
        """Those in a file or a folder. Which revision a hub's name would give cannot be told."""
        lane, engine = self._campaign.lanes[CANDIDATE], launch.engine if launch else None
        if not (engine and engine.weights_sha256 and lane.model and os.path.isabs(lane.model)):
            return
        path = Path(self._moved(lane.model))
        used = f"{shown(path)}, the weights of lane {lane.name},"
        try:
            path.stat()
            if weights_sha256(path) != engine.weights_sha256:
                yield Note(code="weights_changed", message=f"{used} have changed")
        except OSError as error:
            yield Note(code=NOT_CHECKED, message=f"{used} were not checked: {error.strerror}")

    def judged(self, run: StoredRun) -> list[Attempt]:
        """By today's files. Validators that came with the evidence are never run."""
        manifest = run.manifest()
        tasks, launch = [*map(self._task, manifest.definitions.tasks)], manifest.last_started()
        with self._context.start_checker(tasks, manifest.definitions.lane.model) as judge:
            if launch and launch.engine:
                judge.learn_special_tokens(launch.engine.special_tokens)
            return [again for _, again in rechecked_attempts(run, tasks, judge, Observer())]

    def _task(self, stored: Task) -> Task:
        campaign = self._campaign
        # A reference is given the task's prompt under the same name, with no judges.
        is_promoted = stored in (campaign.tasks[name] for name in campaign.promoted_for)
        if not (stored.validators or is_promoted):
            return stored
        reference = self._moved(campaign.task_references.get(origin(stored.name), stored.name))
        flags = campaign.task_flags if origin(stored.name) in campaign.promoted_for else TaskFlags()
        task = current_task(stored, self._suite, reference, flags).task
        return task if is_promoted else task.model_copy(update={"pins": []})


def _changed(
    what: str, then: object, now: object, *, is_same: Callable[[Any, Any], bool] = operator.eq
) -> Iterator[Note]:
    if paths := [path for path, both in differences(then, now).items() if not is_same(*both)]:
        where = f": {first_few(paths)}" if all(paths) else ""
        yield Note(code=_CHANGED, message=f"{what} has changed{where}")
