"""Making a campaign's launches, one at a time, until the decision is certain."""

import shutil
from collections.abc import Callable
from functools import partial

from laneproof.analysis.gate.auditing import Audit
from laneproof.analysis.gate.decision import decide, is_unjudgeable
from laneproof.analysis.gate.dossier import Dossier
from laneproof.analysis.gate.reference import is_unfit
from laneproof.campaigns.promotion.abandoned import settle_abandoned, under_way
from laneproof.campaigns.promotion.plan import CACHES, Prepared
from laneproof.campaigns.promotion.recording import record_decision, record_override
from laneproof.definitions.files import shown
from laneproof.definitions.request import Definitions
from laneproof.errors import LANE_CHANGED, DefinitionError
from laneproof.records import disk
from laneproof.records.archive import alterations
from laneproof.records.attempt import Attempt
from laneproof.records.campaign import CAMPAIGN, CANDIDATE, REFERENCE, Step, StoredCampaign
from laneproof.records.fidelity import ACCUSATIONS
from laneproof.records.ledger import Entry
from laneproof.records.manifest import Launch
from laneproof.records.promotion import PROMOTION, Promotion
from laneproof.records.store import StoredRun
from laneproof.running.audit import reference_setup, score_runs
from laneproof.running.identity import changed_in
from laneproof.running.observer import Enough, Observer, Relay
from laneproof.running.run import run_prepared
from laneproof.running.setup import Setup


def conduct(
    prepared: Prepared, observer: Observer | None = None, override: str | None = None
) -> Promotion:
    """`override` is a reason to lift the refusals that stand against the lane."""
    if override is not None and not (isinstance(override, str) and override.strip()):
        raise DefinitionError("an override needs its reason, which the ledger keeps")
    folder, observer = prepared.folder, observer or Observer()
    with prepared.ledger.held() as entries:  # better now than in an hour, if it cannot be written
        _refuse_altered(prepared, entries)
    for news in settle_abandoned(prepared):
        observer.say(news)
    with disk.locked(folder):
        if not (folder / CAMPAIGN).exists():
            disk.replace(folder / CAMPAIGN, prepared.campaign.model_dump_json(indent=2) + "\n")
        with under_way(prepared):
            has_ended = _Conductor(prepared, observer, override).run()
            promotion = record_decision(prepared, interrupted=not has_ended)
        disk.replace(folder / PROMOTION, promotion.model_dump_json(indent=2) + "\n")
    if not promotion.next_step:
        shutil.rmtree(folder / CACHES, ignore_errors=True)
    return promotion


def _refuse_altered(prepared: Prepared, entries: list[Entry]) -> None:
    """Or deleting the launch that showed a fault would be a way to have it made again."""
    for entry in (e for e in entries if e.is_decision_of(prepared.campaign.campaign_id)):
        for problem in alterations(prepared.folder, entry.evidence):
            raise DefinitionError(
                f"{shown(prepared.folder)}: cannot resume, for {problem} since the ledger's "
                f"entry {entry.id}; start a new campaign"
            )


class _Conductor:
    def __init__(self, prepared: Prepared, observer: Observer, override: str | None) -> None:
        self._prepared, self._observer, self._override = prepared, observer, override
        self._campaign, self._stored = prepared.campaign, StoredCampaign(prepared.folder)

    def run(self) -> bool:
        """False if it was interrupted. A step that fails is not tried again."""
        tried = set()
        try:
            dossier = Dossier.of(self._stored)
            self._lift_refusals(dossier.identity(CANDIDATE))
            while (step := self._next(dossier)) and step.name not in tried:
                tried.add(step.name)
                self._launch(step, dossier)
                dossier = Dossier.of(self._stored)
                if dossier.legs and dossier.legs[-1].launch.ending == "interrupted":
                    return False
        except KeyboardInterrupt:
            return False
        return True

    def _decide(self, dossier: Dossier | None = None) -> Promotion:
        entries = self._prepared.ledger.read().entries
        return decide(dossier or Dossier.of(self._stored), entries)

    def _next(self, dossier: Dossier) -> Step | None:
        self._observer.doing("weighing the evidence")
        name = self._decide(dossier).next_step
        return next((step for step in self._campaign.steps if step.name == name), None)

    def _launch(self, step: Step, dossier: Dossier) -> None:
        campaign, request = self._campaign, self._prepared.request
        self._observer.say(
            f"Launch {campaign.steps.index(step) + 1} of {len(campaign.steps)}: {step.name}"
        )
        lane, owed = self._prepared.lanes[step.lane], dossier.owed(step) or {}
        asked = request.reference if step.lane == REFERENCE else request.candidate
        tasks, folder = [campaign.tasks[name] for name in owed], self._stored.next_folder(step)
        watch = _Watch(self._observer, lambda launch: self._admit(step, dossier, launch))
        if step.purpose == "audit":
            watch.failed = partial(self._stop_if_unfit, step.lane)
            runs = [StoredRun(self._stored.folder / leg.name) for leg in dossier.ours]
            setup, done = reference_setup(asked, lane, runs, tasks), dossier.scores(step.lane)
            accuses = self._accuses if step.lane == REFERENCE else lambda _: False
            score_runs(runs, setup, folder, accuses, watch, campaign.command, done=done)
            return
        if step.lane == CANDIDATE:
            watch.failed = self._stop_if_refused
        plan = step.plan.model_copy(update={"repeats_of": owed})
        setup = Setup(asked, Definitions(lane=lane, tasks=tasks, plan=plan))
        run_prepared(setup, folder, watch, campaign.command)

    def _accuses(self, _: StoredRun) -> bool:
        found = Audit(Dossier.of(self._stored)).fidelity
        return found is not None and found.fidelity in ACCUSATIONS

    def _admit(self, step: Step, before: Dossier, launch: Launch) -> None:
        if first := before.identity(step.lane):
            if changed := changed_in(first.fingerprint_parts, launch.fingerprint_parts):
                raise DefinitionError(
                    f"lane {self._campaign.lanes[step.lane].name} is no longer what this campaign "
                    f"first launched; it differs in {changed}",
                    code=LANE_CHANGED,
                )
        elif step.lane == CANDIDATE:
            self._lift_refusals(launch)
        if step.purpose != "speed":
            so_far = self._decide()
            is_refused = step.lane == CANDIDATE and so_far.decision == "refused"
            if is_refused or is_unjudgeable(so_far.requirements):
                raise Enough

    def _lift_refusals(self, launch: Launch | None) -> None:
        if self._override and launch:
            lifted = record_override(self._prepared, str(launch.fingerprint), self._override)
            self._observer.say("Override recorded." if lifted else "No refusal stands to override.")

    def _stop_if_unfit(self, lane: str, attempt: Attempt) -> None:
        if not attempt.error and is_unfit(Dossier.of(self._stored), lane):
            raise Enough

    def _stop_if_refused(self, attempt: Attempt) -> None:
        """An engine's error that is not retried ends the launch by itself."""
        if attempt.error:
            telling = attempt.backoff_s is not None
        else:
            of_engine = any(failure.class_ == "engine" for failure in attempt.validation.failures)
            telling = of_engine or attempt.task in self._campaign.promoted_for
        if telling and self._decide().decision == "refused":
            raise Enough


class _Watch(Relay):
    def __init__(self, observer: Observer, admit: Callable[[Launch], None]) -> None:
        super().__init__(observer)
        self._admit = admit
        self.failed: Callable[[Attempt], None] = lambda _: None

    def launched(self, launch: Launch) -> None:
        super().launched(launch)
        self._admit(launch)

    def attempt(self, attempt: Attempt) -> None:
        super().attempt(attempt)
        if attempt.outcome != "accepted":
            self.failed(attempt)
