"""Making a campaign's launches, one at a time, until the decision is certain."""

import shutil
from collections.abc import Callable
from functools import partial

from laneproof.definitions.files import shown
from laneproof.definitions.request import Definitions
from laneproof.engines.fingerprint import changed_in
from laneproof.errors import LANE_CHANGED, DefinitionError
from laneproof.fidelity.audit import reference_setup, score_runs
from laneproof.fidelity.records import FAILING_VERDICTS
from laneproof.promotion.archive import alterations
from laneproof.promotion.audit import Audit
from laneproof.promotion.decision import decide, is_unjudgeable
from laneproof.promotion.ledger import Entry
from laneproof.promotion.plan import CACHES, Prepared
from laneproof.promotion.recording import (
    record_decision,
    record_override,
    settle_abandoned,
    under_way,
)
from laneproof.promotion.records import (
    CAMPAIGN,
    CANDIDATE,
    PROMOTION,
    REFERENCE,
    Promotion,
    Step,
    StoredCampaign,
)
from laneproof.promotion.reference import is_unfit
from laneproof.promotion.state import CampaignState
from laneproof.records import disk
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch
from laneproof.records.store import StoredRun
from laneproof.runner.observer import Enough, Observer, Relay
from laneproof.runner.run import run_prepared
from laneproof.runner.setup import Setup


def run_promotion(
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
            state = CampaignState.of(self._stored)
            self._lift_refusals(state.identity(CANDIDATE))
            while (step := self._next(state)) and step.name not in tried:
                tried.add(step.name)
                self._launch(step, state)
                state = CampaignState.of(self._stored)
                if state.legs and state.legs[-1].launch.ending == "interrupted":
                    return False
        except KeyboardInterrupt:
            return False
        return True

    def _decide(self, state: CampaignState | None = None) -> Promotion:
        entries = self._prepared.ledger.read().entries
        return decide(state or CampaignState.of(self._stored), entries)

    def _next(self, state: CampaignState) -> Step | None:
        self._observer.doing("weighing the evidence")
        name = self._decide(state).next_step
        return next((step for step in self._campaign.steps if step.name == name), None)

    def _launch(self, step: Step, state: CampaignState) -> None:
        campaign, request = self._campaign, self._prepared.request
        self._observer.say(
            f"Launch {campaign.steps.index(step) + 1} of {len(campaign.steps)}: {step.name}"
        )
        lane, owed = self._prepared.lanes[step.lane], state.owed(step) or {}
        asked = request.reference if step.lane == REFERENCE else request.candidate
        tasks, folder = [campaign.tasks[name] for name in owed], self._stored.next_folder(step)
        watch = _Watch(self._observer, lambda launch: self._admit(step, state, launch))
        if step.purpose == "audit":
            watch.failed = partial(self._stop_if_unfit, step.lane)
            runs = [StoredRun(self._stored.folder / leg.name) for leg in state.ours]
            setup, done = reference_setup(asked, lane, runs, tasks), state.scores(step.lane)
            accuses = self._accuses if step.lane == REFERENCE else lambda _: False
            score_runs(runs, setup, folder, accuses, watch, campaign.command, done=done)
            return
        if step.lane == CANDIDATE:
            watch.failed = self._stop_if_refused
        plan = step.plan.model_copy(update={"repeats_of": owed})
        setup = Setup(asked, Definitions(lane=lane, tasks=tasks, plan=plan))
        run_prepared(setup, folder, watch, campaign.command)

    def _accuses(self, _: StoredRun) -> bool:
        found = Audit(CampaignState.of(self._stored)).fidelity
        return found is not None and found.fidelity in FAILING_VERDICTS

    def _admit(self, step: Step, before: CampaignState, launch: Launch) -> None:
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
        if not attempt.error and is_unfit(CampaignState.of(self._stored), lane):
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
