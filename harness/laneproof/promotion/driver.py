"""Making a campaign's launches, one at a time, until the decision is certain."""

import shutil
from functools import partial

from laneproof.definitions.files import shown
from laneproof.definitions.request import Definitions
from laneproof.engines.fingerprint import OWN_CACHES
from laneproof.errors import DefinitionError
from laneproof.fidelity.audit import reference_setup
from laneproof.fidelity.controls import launch_controls, measure_noise
from laneproof.fidelity.records import Fidelity
from laneproof.promotion.archive import alterations
from laneproof.promotion.audit import CampaignAudit
from laneproof.promotion.decision import decide, is_unjudgeable
from laneproof.promotion.earlier import fetch
from laneproof.promotion.identity import Identity
from laneproof.promotion.ledger import Entry
from laneproof.promotion.plan import PreparedPromotion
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
    SCREEN_AUDIT,
    Promotion,
    Step,
    StoredCampaign,
)
from laneproof.promotion.reference import is_unfit
from laneproof.promotion.state import CampaignState
from laneproof.promotion.tally import Tally
from laneproof.records import disk
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch
from laneproof.records.store import StoredRun
from laneproof.runner.context import Context
from laneproof.runner.launch import ActiveLaunch, launched
from laneproof.runner.setup import Setup


def run_promotion(
    prepared: PreparedPromotion, context: Context, override: str | None = None
) -> Promotion:
    """`override` is a reason to lift the refusals that stand against the lane."""
    if override is not None and not (isinstance(override, str) and override.strip()):
        raise DefinitionError("an override needs its reason, which the ledger keeps")
    # Now, since the first launch runs only probes, and would not miss a validator or a browser.
    context.start_checker([*prepared.campaign.tasks.values()], None).close()
    folder = prepared.folder
    with prepared.ledger.held() as entries:  # better now than in an hour, if it cannot be written
        _refuse_altered(prepared, entries)
    for news in settle_abandoned(prepared):
        context.observer.say(news)
    context.observer.say(f"Campaign folder: {shown(folder)}")
    with disk.locked(folder):
        if not (folder / CAMPAIGN).exists():
            disk.replace(folder / CAMPAIGN, prepared.campaign.model_dump_json(indent=2) + "\n")
        with under_way(prepared):
            has_ended = _Driver(prepared, context, override).run()
            promotion = record_decision(prepared, interrupted=not has_ended)
        disk.replace(folder / PROMOTION, promotion.model_dump_json(indent=2) + "\n")
    if not promotion.next_step:
        shutil.rmtree(folder / OWN_CACHES, ignore_errors=True)
    return promotion


def _refuse_altered(prepared: PreparedPromotion, entries: list[Entry]) -> None:
    """Or deleting the launch that showed a fault would be a way to have it made again."""
    for entry in (e for e in entries if e.is_decision_of(prepared.campaign.campaign_id)):
        for problem in alterations(prepared.folder, entry.evidence):
            raise DefinitionError(
                f"{shown(prepared.folder)}: cannot resume, for {problem} since the ledger's "
                f"entry {entry.id}; start a new campaign"
            )


class _Driver:
    def __init__(self, prepared: PreparedPromotion, context: Context, override: str | None) -> None:
        self._prepared, self._context, self._override = prepared, context, override
        self._campaign, self._stored = prepared.campaign, StoredCampaign(prepared.folder)
        self._observer = context.observer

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
                if state.runs and state.runs[-1].launch.ending == "interrupted":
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
        lane, remaining = self._prepared.lanes[step.lane], state.remaining(step) or {}
        asked = request.reference if step.lane == REFERENCE else request.candidate
        tasks, is_audit = [campaign.tasks[name] for name in remaining], step.purpose == "audit"
        runs = [StoredRun(self._stored.folder / run.name) for run in state.candidate_runs]
        if is_audit:
            setup = reference_setup(asked, lane, runs, tasks)
        else:
            plan = step.plan.model_copy(update={"repeats_of": remaining})
            setup = Setup(asked, Definitions(lane=lane, tasks=tasks, plan=plan))
        folder, first = self._stored.next_folder(step), state.identity(step.lane)
        with launched(setup, folder, self._context, with_result=not is_audit) as launch:
            launch.start(expect=first)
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
        if is_audit and not launch.stopped and step.name != SCREEN_AUDIT:
            launch_controls(launch, runs, partial(self._verdicts, step), self._context)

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
        return [CampaignAudit(CampaignState.of(self._stored)).fidelity] if is_reference else []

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
            self._observer.say("Override recorded." if lifted else "No refusal stands to override.")

    def _is_settled_by(self, step: Step, tally: Tally, attempt: Attempt) -> bool:
        """An engine's error that is not retried ends the launch by itself."""
        if step.purpose == "audit":
            is_reject = attempt.outcome == "rejected"
            return is_reject and is_unfit(CampaignState.of(self._stored), step.lane)
        is_telling = step.lane == CANDIDATE and tally.may_refuse(attempt)
        return is_telling and self._decide().decision == "refused"
