"""The one fidelity verdict, which audit, compare, promote, sweep and bisect all take from here."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from laneproof.definitions.derived import in_words
from laneproof.definitions.scenario import SAMPLED, during
from laneproof.fidelity.evidence import AuditedOutput, Evidence
from laneproof.fidelity.excess import Examination
from laneproof.fidelity.noise import Noise
from laneproof.fidelity.pairing import BitAgreement
from laneproof.fidelity.records import (
    BROKEN,
    NoiseFloor,
    Power,
    ScenarioNoise,
    Signal,
    Strictness,
    Verdict,
)
from laneproof.fidelity.signals import Measured
from laneproof.fidelity.tokens import Comparisons
from laneproof.metrics.rows import place_of
from laneproof.printable import plural
from laneproof.records.attempt import Attempt
from laneproof.records.preflight import GRAMMAR_IGNORED
from laneproof.records.result import Note
from laneproof.records.scores import Scores
from laneproof.records.validation import Failure
from laneproof.worker.tokens import comparable, spells

IN_DOUBT = ("in_doubt", "no_control", "parts_midway")

_FEWEST_DRAWS = 30
_QUANTIZES = re.compile(r"^model$|quantization|cache.d?type")
_SLIGHT_NATS = 0.01  # a reference no noisier than this can hide too little to be worth a launch


@dataclass(frozen=True)
class Findings:
    """About one lane."""

    defects: list[Note]
    comparisons: Comparisons
    measured: Measured

    @classmethod
    def of(cls, runs: Iterable[Evidence], scores: Scores, comparisons: Comparisons) -> Self:
        found = [note for run in runs for note in defects(run, scores)]
        return cls(found, comparisons, Measured(comparisons))

    def chose_as_the_reference(self) -> bool:
        """At every greedy step. Under a penalty, a margin of nothing does not show that."""
        ordinary = self.measured.parts[None].comparisons.tokens
        greedy = [token for token in ordinary if token.output.attempt.sampling.greedy]
        return bool(greedy) and all(
            token.output.attempt.sampling.repetition_penalty == 1 and not token.margin
            for token in greedy
        )


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reasons: list[Note]
    floor: NoiseFloor
    power: Power
    scenario: str | None
    """The one in which the lane's tokens failed, if those of its ordinary requests did not."""


class _Examinations:
    """One for a lane's ordinary requests, and one for each scenario."""

    def __init__(
        self,
        lane: Measured,
        noise: Noise,
        given: Mapping[Signal, float],
        is_quantized: bool = False,
        looks: float = 1,
    ) -> None:
        scenarios = len(lane.parts) - 1
        self.each = {
            name: Examination(
                part,
                noise.under(name, is_long=bool(name) and part.is_long),
                given,
                is_quantized,
                looks * (scenarios if name else 1),
            )
            for name, part in lane.parts.items()
        }
        self.main = next((e for e in self.each.values() if e.lane.judged), self.each[None])

    def found(self, test: Callable[[Examination], list[Note]]) -> list[Note]:
        """In the first that shows anything. A fault of ordinary requests needs no scenario."""
        name = self.first(test)
        where = f"{during(name)}, " if name else ""
        return [Note(code=n.code, message=where + n.message) for n in test(self.each[name])]

    def first(self, test: Callable[[Examination], list[Note]]) -> str | None:
        return next((name for name, own in self.each.items() if test(own)), None)

    def scenarios(self) -> Iterator[tuple[str, ScenarioNoise]]:
        for name, own in self.each.items():
            like = own.noise.scenarios.get(name or "")
            has_failed = own.corruption() or own.drift() or own.self_gap()
            summary = ScenarioNoise(
                tokens=len(own.lane.judged),
                lane_level=own.lane.distances.level if own.lane.distances else None,
                passing_level=own.passing_level,
                worst_margin=own.lane.level("margin") or 0,
                margin_limit=own.margin_limit,
                status="failed" if has_failed else "in doubt" if own.doubts() else "passed",
                is_long=own.lane.is_long,
                is_answered=bool(like and len(like.own.sizes)),
                controls=[control.name for control in like.controls] if like else [],
            )
            yield from [(name, summary)] if name else []

    def power(self) -> Power:
        powers = [(own.power(), len(own.lane.judged)) for own in self.each.values()]
        risks = [power.false_refusal for power, _ in powers]
        caught = sum(power.stray_token * tokens for power, tokens in powers)
        return Power(
            false_refusal=None if None in risks else sum(filter(None, risks)),
            stray_token=caught / max(sum(tokens for _, tokens in powers), 1),
            smallest_shift=self.main.power().smallest_shift,
        )


def decide(
    candidate: Findings,
    reference: Findings,
    noise: Noise,
    strictness: Strictness,
    *,
    differing: Mapping[str, Any],
    unfinished: Sequence[Note] = (),
    uncovered: Sequence[Note] = (),
    same_tokens: bool | None = None,
    bits: BitAgreement | None = None,
    looks: float = 1,
) -> Ruling:
    """`differing` has the settings in which the lanes differ. `same_tokens` and `bits` are known
    where the reference answered the same requests. `looks` verdicts share the risk of one."""
    given, is_quantized = strictness.limits, any(map(_QUANTIZES.search, differing))
    ours = _Examinations(candidate.measured, noise, given, is_quantized, looks)
    plain = candidate.defects + ours.found(Examination.self_gap)
    # Where the user has said what noise is, the controls have no say.
    trusted = replace(noise, is_controlled=False) if given else noise
    theirs = _Examinations(reference.measured, trusted, {})
    unfit = reference.defects + theirs.found(Examination.self_gap)
    broken = unfit + (theirs.found(Examination.corruption) or theirs.found(Examination.drift))
    corruption = [] if broken else ours.found(Examination.corruption)
    verdict: Verdict = "inconclusive"
    wants_controls = not unfit
    if plain or corruption:
        verdict, reasons = "corrupted", plain + corruption
        is_gross = ours.found(lambda own: own.without_controls().corruption())
        wants_controls = not (plain or is_gross or "margin" in given)
    elif broken:
        said = "the reference is itself broken"
        reasons = [Note(code=BROKEN, message=f"{said}: {n.message}") for n in broken]
    elif reasons := ours.found(Examination.drift):
        verdict = "drifted"
        wants_controls = not any(reason.code in given for reason in reasons)
    elif doubts := ours.found(Examination.doubts):
        doubted = ours.each[ours.first(Examination.doubts)]
        reasons = [*unfinished, _in_doubt(doubts, doubted.noise)]
    else:
        needs_the_noise = any(own.needs_the_noise() for own in ours.each.values())
        wants_controls = needs_the_noise and not (noise.is_corroborated or given)
        wants_controls &= noise.usual.level > _SLIGHT_NATS or not noise.controls
        reasons = list(unfinished or [*_gaps(candidate.comparisons, strictness), *uncovered])
        if not reasons and bits and bits.parting and "difference" not in given:
            reasons = [bits.parting]
        if not reasons:
            is_same = candidate.chose_as_the_reference() if same_tokens is None else same_tokens
            verdict = "identical" if is_same else "faithful"
    main = ours.main
    floor = NoiseFloor(
        precision=noise.precision,
        limits=main.limits | {"margin": main.margin_limit},
        reference_signals=reference.measured.levels(),
        reference_tokens=len(reference.comparisons.free()),
        lane_level=main.lane.distances.level if main.lane.distances else None,
        passing_level=None if "mean_difference" in given else main.passing_level,
        reference_level=noise.own.level if noise.own else None,
        controls=noise.controls,
        controlled=noise.is_controlled,
        wants_controls=wants_controls,
        scenarios=dict(ours.scenarios()),
    )
    power = ours.power().model_copy(update={"bit_identical": bool(bits and bits.is_whole)})
    test = Examination.drift if verdict == "drifted" else lambda e: e.self_gap() + e.corruption()
    return Ruling(verdict, reasons, floor, power, ours.first(test))


def _in_doubt(doubts: list[Note], noise: Noise) -> Note:
    found = "; ".join(note.message for note in doubts)
    if noise.is_controlled:
        said = "That is too much to pass and too little to refuse: try more tasks or cases"
        return Note(code="in_doubt", message=f"{found}. {said}")
    said = (
        "Other kernels could do that too, and none were measured. Give laneproof a reference that "
        f"it can launch, at the lane's precision ({noise.precision}), or name a harmless variant "
        "of the reference with --control LANE"
    )
    return Note(code="no_control", message=f"{found}. {said}")


def _gaps(comparisons: Comparisons, strictness: Strictness) -> Iterator[Note]:
    """No task is cleared by another's tokens."""
    for (task, reason), count in Counter(comparisons.unaudited).items():
        said = f"{plural(count, 'output')} of {in_words(task)} could not be audited: {reason}"
        yield Note(code="unaudited", message=said)
    roles, fewest = comparisons.roles(), min(_FEWEST_DRAWS, strictness.min_free_tokens)
    for task, own in roles.items():
        if 0 < (drawn := own["sampled"]) < fewest and task != SAMPLED:  # which is no one's task
            said = f"{in_words(task)} gave only {drawn} of the {fewest} sampled tokens needed"
            yield Note(code="too_few_sampled_tokens", message=f"{said}; give it more repeats")
    if (free := sum(r["free"] + r["sampled"] for r in roles.values())) < strictness.min_free_tokens:
        yield Note(
            code="too_few_free_tokens",
            message=f"only {plural(free, 'token')} that no grammar forced, of the "
            f"{strictness.min_free_tokens} needed; add free text, as with --tag fidelity",
        )


_ZEROS_IN_A_ROW = 8


def is_the_engines(failure: Failure) -> bool:
    """Whether no healthy lane gives it. A model can write a NUL, so its tokens decide that."""
    return failure.class_ == "engine" and failure.code != "nul_character"


def defects(run: Evidence, scores: Scores) -> list[Note]:
    """What is wrong with a lane whatever its reference makes of the tokens."""
    found: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for code, message in _each(run, scores):
        found[code][message] = None
    return [
        Note(code=code, message=first + (f", and {plural(len(rest), 'other')}" if rest else ""))
        for code, (first, *rest) in found.items()
    ]


def _each(run: Evidence, scores: Scores) -> Iterator[tuple[str, str]]:
    for preflight in (launch.preflight for launch in run.manifest.launches if launch.preflight):
        for finding in preflight.failures():
            if finding.detail.startswith(GRAMMAR_IGNORED):
                yield "outside_grammar", f"in preflight, {finding.detail}"
    for row in run.rows:
        for code, failure in {f.code: f for f in reversed(row.failures)}.items():
            if code == "nan_logprobs" or (row.judged and is_the_engines(failure)):
                yield code, f"{failure.message} ({place_of(row)})"
    for output in run.outputs.values():
        attempt = output.attempt
        place = f"({place_of(attempt)})"
        if _is_stuck_at_zero(output):
            yield "token_zero", f"token 0 over and over, as from NaN or zeroed logits {place}"
        tokens = [t.text for t in scores[output.key].tokens] if output.key in scores else []
        if tokens and "\0" in attempt.text + attempt.reasoning and "\0" not in "".join(tokens):
            yield "nul_character", f"a NUL that none of its tokens holds {place}"
        # An OpenAI server may file part of its tokens elsewhere, or drop the special ones.
        elif tokens and run.manifest.definitions.lane.traits.exact_text:
            yield from ((code, f"{said} {place}") for code, said in _against_text(attempt, tokens))


def _is_stuck_at_zero(output: AuditedOutput) -> bool:
    """Token 0 ends the text in some models, which may well repeat it if they are made to go on."""
    zeros = "".join("x" if token else "0" for token in output.attempt.token_ids or ())
    return "0" * _ZEROS_IN_A_ROW in zeros and not output.attempt.ignore_eos


def _against_text(attempt: Attempt, tokens: list[str]) -> Iterator[tuple[str, str]]:
    all_but_last = "".join(tokens[:-1])
    shown, least, _ = comparable(attempt.text, all_but_last, tokens[-1])
    has_stopped = attempt.finish_reason == "stop" and len(tokens) < attempt.max_tokens
    if not spells(all_but_last, tokens[-1], attempt.text, attempt.stop):
        yield "text_differs", "the text is not what its tokens spell"
    elif has_stopped and not attempt.met_a_stop_string and shown != least:
        yield "no_end_token", "the output stopped with neither an end token nor a stop string"
