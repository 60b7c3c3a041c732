"""How long a campaign will take, at the pace of the lane or a baseline, or else a usual one."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from laneproof.definitions.lane import Lane
from laneproof.definitions.request import LOGPROB_CASES
from laneproof.definitions.scenario import Scenarios
from laneproof.fidelity.baseline import Baseline
from laneproof.fidelity.records import CANDIDATE
from laneproof.promotion.records import Campaign, Step, TimeEstimate
from laneproof.promotion.state import CampaignState
from laneproof.records.attempt import Attempt
from laneproof.records.manifest import Launch
from laneproof.records.scores import Scores
from laneproof.runner.built_in_scenarios import scenarios_for
from laneproof.worker.wire import Capabilities, EngineInfo

_USUAL_PROMPT, _USUAL_ANSWER, _LONG_PROMPT = 50, 256, 300
_BATCHING_GAIN = 0.5  # a batch of n runs about n to this power times as fast


@dataclass(frozen=True)
class _Pace:
    engine: EngineInfo
    start_s: float = 60
    decode_tok_s: float = 50
    prefill_tok_s: float = 2000
    scoring_s: float = 0.005
    """For each token of an output, apart from its prompt."""
    answers: dict[str, float] = field(default_factory=dict)
    """By task, their usual length."""

    @classmethod
    def assumed(cls, lane: Lane) -> Self:
        context = lane.options.get("max_model_len") or lane.options.get("ctx_size")
        slots = lane.options.get("max_num_seqs") or lane.options.get("parallel")
        can = Capabilities([], token_ids=True, score=True, concurrent=lane.engine != "embedded")
        known = context if isinstance(context, int) else None
        return cls(EngineInfo("unknown", "", can, settings={"slots": slots}, context_length=known))

    @classmethod
    def of(cls, lane: Lane, launch: Launch, attempts: Iterable[Attempt], scores: Scores) -> Self:
        pace = replace(cls.assumed(lane), start_s=launch.startup_s or cls.start_s)
        alone = [a for a in attempts if a.tokens and a.elapsed_s]
        short = [a for a in alone if not a.part and (a.prompt_tokens or 0) < _LONG_PROMPT]
        if not (short and launch.engine):
            return pace
        decode_tok_s = sum(a.tokens or 0 for a in short) / sum(a.elapsed_s for a in short)
        read = [((a.prompt_tokens or 0) - (a.cached_tokens or 0), a) for a in alone]
        tokens, longest = max(read, key=lambda pair: pair[0])
        reading_s = longest.first_token_s or longest.elapsed_s
        lengths = defaultdict(list)
        for attempt in (each for each in alone if not each.part):
            lengths[attempt.task].append(attempt.tokens or 0)
        scored = [s for s in scores.values() if s.tokens]
        return replace(
            pace,
            engine=launch.engine,
            decode_tok_s=decode_tok_s,
            prefill_tok_s=max(tokens, 1) / reading_s,
            scoring_s=statistics.median([s.elapsed_s / len(s.tokens) for s in scored] or [0]),
            answers={task: statistics.fmean(own) for task, own in lengths.items()},
        )


@dataclass
class _Work:
    read: float = 0
    steps: float = 0
    """Of decoding, where a batch counts as fewer."""
    distinct: float = 0
    """The tokens that must be scored."""

    def add(
        self, prompt: float, answer: float, count: int = 1, distinct: int = 1, width: int = 1
    ) -> None:
        self.read += prompt * distinct
        self.steps += answer * count / width**_BATCHING_GAIN
        self.distinct += answer * distinct


def estimate(campaign: Campaign, baseline: Baseline | None) -> TimeEstimate:
    lane, baseline = campaign.lanes[CANDIDATE], baseline if baseline and baseline.attempts else None
    pace = _Pace.assumed(lane)
    if baseline:
        pace = _Pace.of(lane, baseline.launch, baseline.attempts, baseline.scores)
    return TimeEstimate(
        seconds=_seconds(campaign, pace),
        is_measured=baseline is not None,
        decode_tok_s=round(pace.decode_tok_s, 1),
        start_s=round(pace.start_s),
    )


def seconds_left(state: CampaignState) -> float | None:
    """At the lane's own pace, once it has shown one."""
    if not (launch := state.identity(CANDIDATE)):
        return None
    attempts = (attempt for run in state.candidate_runs for attempt in run.attempts)
    pace = _Pace.of(state.campaign.lanes[CANDIDATE], launch, attempts, state.scores())
    seconds = _seconds(state.campaign, pace)
    return sum(seconds[step.name] for step in state.pending())


def _seconds(campaign: Campaign, pace: _Pace) -> dict[str, float]:
    seconds, unscored = {}, _Work()
    for step in campaign.steps:
        work = _work_of(step, campaign, pace)
        own = work.read / pace.prefill_tok_s + work.steps / pace.decode_tok_s
        if step.purpose == "audit":
            own += unscored.read / pace.prefill_tok_s + unscored.distinct * pace.scoring_s
            unscored = _Work()
        elif step.lane == CANDIDATE:
            unscored.read += work.read
            unscored.distinct += work.distinct
        seconds[step.name] = round(0 if step.purpose == "baseline" else own + pace.start_s, 1)
    return seconds


def _work_of(step: Step, campaign: Campaign, pace: _Pace) -> _Work:
    work, plan = _Work(), step.plan
    for name, repeats in plan.repeats_of.items():
        task = campaign.tasks[name]
        answer = pace.answers.get(name) or min(task.max_tokens, _USUAL_ANSWER)
        distinct = repeats if task.is_sampled else min(repeats, len(task.every_case()))
        again = min(distinct, LOGPROB_CASES) * (plan.logprobs and not task.model_sampling)
        count = repeats and repeats + plan.warmup_runs + again
        work.add(task.pad_to_tokens or _USUAL_PROMPT, answer, count, distinct, plan.concurrency)
    if plan.scenarios:
        _add_scenarios(work, plan.scenarios, pace.engine)
    return work


def _add_scenarios(work: _Work, plan: Scenarios, engine: EngineInfo) -> None:
    cached: defaultdict[str | None, int] = defaultdict(int)
    for scenario in [*scenarios_for(plan, engine), *plan.written]:
        for wave in scenario.waves():
            for request in (scenario.requests[place] for place in wave):
                length = request.prompt_tokens or request.shared_tokens or 0
                new = max(length - cached[request.filler], 0) + _USUAL_PROMPT
                if request.filler and engine.features.prefix_cache is not False:
                    cached[request.filler] = length
                answer = request.cancel_after or request.max_tokens or 32
                work.add(new, answer, width=engine.most_at_once(len(wave)))
