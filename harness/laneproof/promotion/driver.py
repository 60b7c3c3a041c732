"""Making campaigns' launches, one at a time, until each decision is certain."""

import contextlib
import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Definitions, Plan
from laneproof.definitions.scenario import Scenarios
from laneproof.engines.fingerprint import CACHE_SETTINGS, OWN_CACHES
from laneproof.errors import DefinitionError
from laneproof.fidelity.audit import reference_setup
from laneproof.fidelity.baseline import Baseline
from laneproof.fidelity.controls import measure_noise
from laneproof.fidelity.kept import KeptBaseline, recall_or_launch_controls
from laneproof.fidelity.records import CANDIDATE, FAILING_VERDICTS, REFERENCE, Fidelity
from laneproof.metrics.rows import step_in_words
from laneproof.promotion.archive import alterations
from laneproof.promotion.audit import CampaignAudit
from laneproof.promotion.decision import decide, is_unjudgeable
from laneproof.promotion.earlier import fetch
from laneproof.promotion.estimate import seconds_left
from laneproof.promotion.identity import Identity
from laneproof.promotion.ledger import Entry
from laneproof.promotion.paired import is_the_references
from laneproof.promotion.plan import PreparedPromotion
from laneproof.promotion.recording import (
    record_decision,
    record_override,
    settle_abandoned,
    under_way,
)
from laneproof.promotion.records import (
    CAMPAIGN,
    PROBES,
    PROMOTION,
    SCREEN_AUDIT,
    Promotion,
    Step,
    StoredCampaign,
)
from laneproof.promotion.reference import is_unfit
from laneproof.promotion.replay import write_replay
from laneproof.promotion.state import CampaignState
from laneproof.promotion.tally import Tally
from laneproof.records import disk
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch
from laneproof.records.store import StoredRun
from laneproof.runner.context import Context, Observer
from laneproof.runner.launch import ActiveLaunch, launched
from laneproof.runner.setup import Setup


def run_promotions(
    campaigns: Sequence[PreparedPromotion], context: Context, override: str | None = None
) -> list[Promotion]:
    """They have one reference. `override` is a reason to lift the refusals that stand."""
    if override is not None and not (isinstance(override, str) and override.strip()):
        raise DefinitionError("an override needs its reason, which the ledger keeps")
    for prepared in campaigns:
        # Now, since the first launch runs only probes, and would not miss a validator or a browser.
        context.start_checker([*prepared.campaign.tasks.values()], None).close()
        with prepared.ledger.held() as entries:  # now, and not in an hour, if it cannot be written
            _refuse_altered(prepared, entries)
        for news in settle_abandoned(prepared):
            context.observer.say(news)
    with contextlib.ExitStack() as held:
        for prepared in campaigns:
            context.observer.say(f"Campaign folder: {shown(prepared.folder)}")
            held.enter_context(disk.locked(prepared.folder))
            if any(task.private for task in prepared.campaign.tasks.values()):
                disk.ignore(prepared.folder)
            if not (plan := prepared.folder / CAMPAIGN).exists():
                disk.replace(plan, prepared.campaign.model_dump_json(indent=2) + "\n")
            held.enter_context(under_way(prepared))
        is_interrupted = True
        with contextlib.suppress(KeyboardInterrupt):
            drivers = [_Driver(p, context, override, len(campaigns) > 1) for p in campaigns]
            _take_turns(drivers, context.observer)
            is_interrupted = False
        decided = [record_decision(each, interrupted=is_interrupted) for each in campaigns]
        return [_concluded(*both, context) for both in zip(campaigns, decided, strict=True)]


def _concluded(prepared: PreparedPromotion, promotion: Promotion, context: Context) -> Promotion:
    if promotion.decision == "refused" and not promotion.interrupted:
        promotion = promotion.model_copy(update={"replay": write_replay(prepared, context)})
    disk.replace(prepared.folder / PROMOTION, promotion.model_dump_json(indent=2) + "\n")
    if not promotion.next_step:
        shutil.rmtree(prepared.folder / OWN_CACHES, ignore_errors=True)
    return promotion


def _refuse_altered(prepared: PreparedPromotion, entries: list[Entry]) -> None:
    """Or deleting the launch that showed a fault would be a way to have it made again."""
    for entry in (e for e in entries if e.is_decision_of(prepared.campaign.campaign_id)):
        for problem in alterations(prepared.folder, entry.evidence):
            raise DefinitionError(
                f"{shown(prepared.folder)}: cannot resume: {problem} since the ledger's "
                f"entry {entry.id}; start a new campaign"
            )


def _take_turns(drivers: Sequence["_Driver"], observer: Observer) -> None:
    """Each goes as far as it can without the reference, which is then loaded for them all."""
    # If any of them needs it to have a new compile cache, it has one for all.
    lane = max((driver.reference for driver in drivers), key=lambda own: bool(own.cache_root))
    while any(driver.step for driver in drivers):
        for driver in drivers:
            while driver.step and not driver.step.is_audit_by(REFERENCE):
                observer.time_left(sum(each.seconds_left() for each in drivers))
                driver.launch(driver.step)
        with _HeldReference(lane) as reference:
            for driver in drivers:
                while driver.step and driver.step.is_audit_by(REFERENCE):
                    observer.time_left(sum(each.seconds_left() for each in drivers))
                    driver.launch(driver.step, reference)
                driver.keep_a_baseline(reference)
        for driver in drivers:
            driver.launch_controls()


class _HeldReference(contextlib.ExitStack):
    """One engine for several runs. Closing this stops it, and the next run starts another."""

    def __init__(self, lane: Lane) -> None:
        super().__init__()
        self.lane = lane
        self.host: ActiveLaunch | None = None

    def keep(self, launch: ActiveLaunch) -> None:
        if self.host is None:
            self.host = launch
            self.callback(setattr, self, "host", None)
            launch.leave_running(self)


def _has_failed(launch: ActiveLaunch, held: _HeldReference | None) -> bool:
    """If so, its engine serves no other run. Ctrl-C is raised."""
    if launch.record.ending == "interrupted":
        raise KeyboardInterrupt
    if held and launch.record.error:
        held.close()
    return launch.record.error is not None


class _Driver:
    """Raises `KeyboardInterrupt` once a launch is interrupted."""

    def __init__(
        self, prepared: PreparedPromotion, context: Context, override: str | None, is_shared: bool
    ) -> None:
        self._prepared, self._baseline, self._override = prepared, prepared.baseline, override
        self._context = prepared.baseline.fitting(context) if prepared.baseline else context
        self._campaign, self._stored = prepared.campaign, StoredCampaign(prepared.folder)
        self._observer, self._is_shared = context.observer, is_shared
        self.reference = prepared.lanes[REFERENCE]
        self._kept = KeptBaseline(self.reference, prepared.request.reference.suite)
        self._tried: set[str] = set()
        self._audit: tuple[ActiveLaunch, Step] | None = None
        self._state = CampaignState.of(self._stored)
        self._lift_refusals(self._state.identity(CANDIDATE))
        self.step = self._next()

    def _decide(self, state: CampaignState | None = None) -> Promotion:
        entries = self._prepared.ledger.read().entries
        return decide(state or CampaignState.of(self._stored), entries)

    def _next(self) -> Step | None:
        """A step that fails is not tried again."""
        self._observer.doing("weighing the evidence")
        so_far, pending = self._decide(self._state), self._state.pending()
        step = next((each for each in pending if each.name == so_far.next_step), None)
        if step is None or step.name in self._tried:
            return None
        if step.name == SCREEN_AUDIT and self._can_wait(so_far):
            # It waits for the main audit, so that one start of the reference serves both.
            step = next((each for each in pending[1:2] if each.lane == CANDIDATE), step)
        return None if step.name in self._tried else step

    def _can_wait(self, so_far: Promotion) -> bool:
        """Whether the lane is worth another launch before the reference has seen any of it."""
        if so_far.decision == "refused":
            return False
        if self._is_shared:
            return True
        screened = self._screened_by(self._kept.read())
        has_a_past = any(each.name == "earlier" for each in so_far.requirements)
        return not (has_a_past or screened is None or screened.fidelity in FAILING_VERDICTS)

    def _screened_by(self, kept: Baseline | None) -> Fidelity | None:
        """None if it has nothing to say of the lane's probes."""
        screen = self._state.evidence(CANDIDATE, lambda attempt: attempt.task == PROBES)
        with contextlib.suppress(DefinitionError):
            if kept and screen and kept.for_runs(self._runs()[:1]).attempts:
                found = kept.verdict_on(screen)
                return found if found.coverage.free_tokens else None
        return None

    def keep_a_baseline(self, held: _HeldReference) -> None:
        """The reference answers the screen's probes, so that the next campaign need not load it."""
        probes, state = self._campaign.steps[0].plan.repeats_of.get(PROBES), self._state
        if self._baseline or not (probes and held.host and self._kept.is_possible):
            return
        if not state.identity(REFERENCE) or is_unfit(state, REFERENCE):
            return
        if self._screened_by(self._kept.read(held.host.record)):
            return
        self._observer.say("Keeping a baseline for later campaigns")
        plan, tasks = Plan(warmup_runs=0, repeat=probes), [self._campaign.tasks[PROBES]]
        definitions = Definitions(lane=held.lane, tasks=tasks, plan=plan)
        setup = Setup(self._prepared.request.reference, definitions, is_scoring=True)
        with tempfile.TemporaryDirectory() as folder:
            with launched(setup, Path(folder), self._context, with_result=False) as launch:
                launch.start(host=held.host)
                launch.run()
                launch.score([launch.store], runners_up=True)
            if not _has_failed(launch, held):
                self._kept.write(Baseline.of(Path(folder), launch.store), self._context)

    def launch(self, step: Step, held: _HeldReference | None = None) -> None:
        self._tried.add(step.name)
        if self._baseline and step.purpose == "baseline":
            self._baseline.for_runs(self._runs()).copy_to(self._stored.next_folder(step))
            self._weigh()
            return
        launch = self._launch(step, self._state, held)
        if not _has_failed(launch, held) and held and step.name != SCREEN_AUDIT:
            self._audit = launch, step
        self._weigh()

    def launch_controls(self) -> None:
        """Once the reference has stopped."""
        if self._audit:
            (reference, step), self._audit = self._audit, None
            recall_or_launch_controls(
                reference, self._runs(), partial(self._verdicts, step), self._context
            )
            self._weigh()

    def seconds_left(self) -> float:
        left = seconds_left(self._state) if self.step else 0
        return sum(self._prepared.estimate.seconds.values()) if left is None else left

    def _weigh(self) -> None:
        self._state = CampaignState.of(self._stored)
        self.step = self._next()

    def _runs(self) -> list[StoredRun]:
        return [StoredRun(self._stored.folder / run.name) for run in self._state.candidate_runs]

    def _launch(
        self, step: Step, state: CampaignState, held: _HeldReference | None
    ) -> ActiveLaunch:
        campaign, request = self._campaign, self._prepared.request
        whose = f" for {campaign.lanes[CANDIDATE].name}" * self._is_shared
        place = f"{campaign.steps.index(step) + 1} of {len(campaign.steps)}"
        self._observer.say(f"Step {place}{whose}: {step_in_words(step.name)}")
        lane = held.lane if held else self._prepared.lanes[step.lane]
        remaining = state.remaining(step) or {}
        asked = request.reference if step.lane == REFERENCE else request.candidate
        tasks, is_audit = [campaign.tasks[name] for name in remaining], step.purpose == "audit"
        runs = self._runs()
        if is_audit:
            setup = reference_setup(asked, lane, runs, tasks, remaining)
        else:
            changes = {"repeats_of": remaining, "scenarios": self._scenarios(step, state)}
            plan = step.plan.model_copy(update=changes)
            setup = Setup(asked, Definitions(lane=lane, tasks=tasks, plan=plan))
        folder, first = self._stored.next_folder(step), state.identity(step.lane)
        with launched(setup, folder, self._context, with_result=not is_audit) as launch:
            host = held.host if held else None
            if self._baseline and step.lane == REFERENCE:
                self._baseline.start(launch, host)
            else:
                launch.start(first, CACHE_SETTINGS if step.lane == REFERENCE else (), host)
            if step.lane == CANDIDATE and not first:
                self._lift_refusals(launch.record)
            if self._is_pointless(step):
                launch.stop()
            launch.run(stop_when=partial(self._is_settled_by, step, Tally(state, launch.manifest)))
            if is_audit and not launch.stopped:
                if step.lane == REFERENCE:
                    self._score_earlier(launch, state)
                launch.score(runs, skip=state.scores(step.lane))
                measure_noise(launch, runs, partial(self._verdicts, step))
            if held:
                held.keep(launch)
        return launch

    def _scenarios(self, step: Step, state: CampaignState) -> Scenarios | None:
        """They go no further than the reference could score, if that is known by now."""
        if step.plan.scenarios is None:
            return None
        kept = self._kept.read()
        reference = state.identity(REFERENCE) or (kept.launch if kept else None)
        limit = reference.engine.context_length if reference and reference.engine else None
        return step.plan.scenarios.model_copy(update={"reference_context": limit})

    def _score_earlier(self, reference: ActiveLaunch, state: CampaignState) -> None:
        """What it cannot take is left unscored, which the decision says."""
        fetch(self._prepared.ledger, state)
        for entry, copy in self._stored.earlier().items():
            if not CampaignState.of(copy).has_unscored_output(state.scores()):
                continue
            self._observer.say(f"Scoring the outputs of an earlier campaign (entry {entry})")
            try:
                reference.score([run for _, run in copy.runs()], skip=state.scores())
            except DefinitionError as error:
                self._observer.say(str(error))

    def _verdicts(self, step: Step) -> list[Fidelity | None]:
        is_reference = step.lane == REFERENCE
        return [CampaignAudit.of(CampaignState.of(self._stored)).fidelity] if is_reference else []

    def _is_pointless(self, step: Step) -> bool:
        """Now that its launch has a fingerprint, and has been through preflight."""
        if step.purpose == "speed":
            return False
        so_far = self._decide()
        is_refused = step.lane == CANDIDATE and so_far.decision == "refused"
        return is_refused or is_unjudgeable(so_far.requirements)

    def _lift_refusals(self, launch: Launch | None) -> None:
        if self._override and launch:
            lane = Identity.of(self._campaign.lanes[CANDIDATE], launch)
            lifted = record_override(self._prepared, lane, self._override)
            self._observer.say(
                "Override recorded." if lifted else "This lane has no refusal to override."
            )

    def _is_settled_by(self, step: Step, tally: Tally, attempt: Attempt) -> bool:
        """An engine's error that is not retried ends the launch by itself."""
        if step.purpose == "audit":
            is_reject = attempt.outcome == "rejected" and not is_the_references(attempt.task)
            return is_reject and is_unfit(CampaignState.of(self._stored), step.lane)
        is_telling = step.lane == CANDIDATE and tally.may_refuse(attempt)
        return is_telling and self._decide().decision == "refused"
