"""The one fidelity verdict, which audit, compare, promote, sweep and bisect all take from here."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from laneproof.fidelity.evidence import AuditedOutput, Evidence
from laneproof.fidelity.noise import Measured, most_noise
from laneproof.fidelity.records import NoiseFloor, Signal, Strictness, Verdict
from laneproof.fidelity.sampling import noise_of, sampler_faults
from laneproof.fidelity.tokens import Comparisons
from laneproof.printable import plural
from laneproof.records.attempt import Attempt
from laneproof.records.preflight import GRAMMAR_IGNORED
from laneproof.records.result import Note
from laneproof.records.scores import Scores
from laneproof.records.validation import Failure
from laneproof.worker.tokens import comparable, spells

# A lane that overturns many near ties has a long tail of margins too, which is drift and no spike.
_BROAD_SHARE, _BROAD_COUNT, _NEAR_TIE_NATS = 0.1, 8, 1.5
_TAIL_TO_MEDIAN, _TAIL_TO_MEAN_DIFFERENCE, _NEVER_DRIFT_NATS = 25, 40, 15
_FEWEST_DRAWS = 30
_QUANTIZES = re.compile(r"^model$|quantization|cache.d?type")

_MEANINGS: dict[Signal, str] = {
    "margin": "the worst margin is",
    "mean_margin": "the mean margin is",
    "difference": "the worst log-probability difference is",
    "mean_difference": "the mean log-probability difference is",
    "self_gap": "a greedy token lies below the lane's own best by",
}


@dataclass(frozen=True)
class Findings:
    """About one lane."""

    defects: list[Note]
    comparisons: Comparisons
    measured: Measured

    @classmethod
    def of(cls, runs: Iterable[Evidence], scores: Scores, comparisons: Comparisons) -> Self:
        found = [note for run in runs for note in defects(run, scores)]
        return cls(found, comparisons, Measured.of(comparisons))

    def chose_as_the_reference(self) -> bool:
        """At every greedy step. Under a penalty, a margin of nothing does not show that."""
        greedy = [t for t in self.comparisons.tokens if t.output.attempt.sampling.greedy]
        return bool(greedy) and all(
            token.output.attempt.sampling.repetition_penalty == 1 and not token.margin
            for token in greedy
        )

    def excesses(self, limits: dict[Signal, float]) -> dict[Signal, Note]:
        return {
            signal: Note(
                code=signal,
                message=f"{_MEANINGS[signal]} {self.measured.level(signal):.3g} nats "
                f"(limit {limits[signal]:.3g})",
            )
            for signal in self.measured.beyond(limits)
        }


def decide(
    candidate: Findings,
    reference: Findings,
    floor: NoiseFloor,
    strictness: Strictness,
    *,
    differing: Iterable[str],
    unfinished: Sequence[Note] = (),
    same_tokens: bool | None = None,
) -> tuple[Verdict, list[Note]]:
    """`differing` names the settings in which the lanes differ. `same_tokens` is known where the
    reference answered the same requests."""
    excesses = candidate.excesses(floor.limits)
    beyond_doubt = candidate.defects + [n for s, n in excesses.items() if s == "self_gap"]
    broken = reference.defects + list(reference.excesses(most_noise(floor)).values())
    is_coarser = "mean_difference" in excesses and any(map(_QUANTIZES.search, differing))
    spikes = [] if broken else list(_spikes(candidate, floor, is_coarser))
    if not broken and not excesses.keys() & {"mean_margin", "mean_difference"}:  # as drift would
        noise = noise_of(candidate.comparisons.differences(), floor.limits["mean_difference"])
        spikes[:0] = sampler_faults(candidate.comparisons.sampled, noise)
    if beyond_doubt or spikes:
        return "corrupted", beyond_doubt + spikes
    if broken:
        said = "the reference is itself broken"
        return "inconclusive", [
            Note(code="reference_broken", message=f"{said}: {note.message}") for note in broken
        ]
    if excesses:
        return "drifted", list(excesses.values())
    if gaps := list(unfinished or _gaps(candidate.comparisons, strictness)):
        return "inconclusive", gaps
    if same_tokens is None:
        same_tokens = candidate.chose_as_the_reference()
    return "identical" if same_tokens else "faithful", []


def _spikes(found: Findings, floor: NoiseFloor, is_coarser: bool) -> Iterator[Note]:
    """Tokens that stand out even from the lane's own drift, as from a coarser quantization."""
    comparisons = found.comparisons
    free, bar = comparisons.free(), floor.limits["margin"]
    flips = [compared.margin for compared in free if compared.margin]
    is_broad = len(flips) >= max(_BROAD_COUNT, _BROAD_SHARE * len(free))
    if is_broad and (usual := statistics.median(flips)) <= _NEAR_TIE_NATS:
        bar = max(bar, min(_TAIL_TO_MEDIAN * usual, _NEVER_DRIFT_NATS))
    if is_coarser and (usual := found.measured.level("mean_difference") or 0):
        bar = max(bar, min(_TAIL_TO_MEAN_DIFFERENCE * usual, _NEVER_DRIFT_NATS))
    over = [token for token in comparisons.tokens if token.margin > bar]
    for is_greedy, said in [
        (True, "that the reference would not have chosen, by"),
        (False, "that the sampler could not have drawn, out of its reach by"),
    ]:
        if margins := [t.margin for t in over if t.output.attempt.sampling.greedy == is_greedy]:
            count = plural(len(margins), "token")
            yield Note(code="margin", message=f"{count} {said} up to {max(margins):.3g} nats")


def _gaps(comparisons: Comparisons, strictness: Strictness) -> Iterator[Note]:
    """No task is cleared by another's tokens."""
    for (task, reason), count in Counter(comparisons.unaudited).items():
        said = f"{plural(count, 'output')} of {task} not audited: {reason}"
        yield Note(code="unaudited", message=said)
    roles, fewest = comparisons.roles(), min(_FEWEST_DRAWS, strictness.min_free_tokens)
    for task, own in roles.items():
        if 0 < (drawn := own["sampled"]) < fewest:
            said = f"{task} has only {plural(drawn, 'sampled token')}, of the {fewest} needed"
            yield Note(code="too_few_sampled_tokens", message=f"{said}; give it more repeats")
    if (free := sum(r["free"] + r["sampled"] for r in roles.values())) < strictness.min_free_tokens:
        yield Note(
            code="too_few_free_tokens",
            message=f"only {plural(free, 'free token')}, of the {strictness.min_free_tokens} "
            "needed; run tasks without a grammar too, as with --tag fidelity",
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
                yield code, f"{failure.message} ({row.task}, request {row.request_number})"
    for output in run.outputs.values():
        attempt = output.attempt
        place = f"({attempt.task}, request {attempt.request_number})"
        if _is_stuck_at_zero(output):
            yield "token_zero", f"token 0 over and over, as from NaN or zeroed logits {place}"
        tokens = [t.text for t in scores[output.key].tokens] if output.key in scores else []
        if tokens and "\0" in attempt.text + attempt.reasoning and "\0" not in "".join(tokens):
            yield "nul_character", f"a NUL that none of its tokens holds {place}"
        # An OpenAI server may file part of its tokens elsewhere, or drop the special ones.
        elif tokens and run.manifest.definitions.lane.traits.exact_text:
            yield from ((code, f"{said} {place}") for code, said in _against_text(attempt, tokens))


def _is_stuck_at_zero(output: AuditedOutput) -> bool:
    zeros = "".join("x" if token else "0" for token in output.attempt.token_ids or ())
    return "0" * _ZEROS_IN_A_ROW in zeros


def _against_text(attempt: Attempt, tokens: list[str]) -> Iterator[tuple[str, str]]:
    all_but_last = "".join(tokens[:-1])
    shown, least, _ = comparable(attempt.text, all_but_last, tokens[-1])
    has_stopped = attempt.finish_reason == "stop" and len(tokens) < attempt.max_tokens
    if not spells(all_but_last, tokens[-1], attempt.text, attempt.stop):
        yield "text_differs", "the text is not what its tokens spell"
    elif has_stopped and not attempt.met_a_stop_string and shown != least:
        yield "no_end_token", "the output stopped with neither an end token nor a stop string"
