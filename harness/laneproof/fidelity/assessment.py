"""A lane's fidelity, from stored runs and scores alone."""

import math
from collections.abc import Iterator, Sequence

from laneproof.fidelity import pairing, pass_rates
from laneproof.fidelity.coverage import coverage_of, uncovered
from laneproof.fidelity.departures import compare_to_departures
from laneproof.fidelity.evidence import AuditedOutput, Evidence
from laneproof.fidelity.noise import Noise
from laneproof.fidelity.precision import precision_of
from laneproof.fidelity.records import (
    FAILING_VERDICTS,
    PASSING_VERDICTS,
    Fidelity,
    Side,
    Strictness,
    Timing,
    TokenInContext,
)
from laneproof.fidelity.suspects import in_common, suspects
from laneproof.fidelity.tokens import Comparisons, TokenComparison, compare_tokens
from laneproof.fidelity.verdict import Findings, decide
from laneproof.metrics.notes import about_the_launches
from laneproof.metrics.summary import runtime_of
from laneproof.printable import plural
from laneproof.records.manifest import Launch
from laneproof.records.result import Note
from laneproof.records.scores import Scores

_WORST_KEPT = 10


def assess(
    candidate: Evidence,
    references: Sequence[Evidence],
    scores: Scores,
    strictness: Strictness,
    looks: float = 1,
) -> Fidelity:
    """`references` are runs of the one reference lane. The last is set beside the candidate."""
    given = {identity: output for run in references for identity, output in run.outputs.items()}
    comparisons, shown = compare_to_departures(candidate, scores, given)
    ours = Findings.of([candidate], scores, comparisons)
    theirs = Findings.of(references, scores, compare_tokens(references, scores, {}))
    if any(scored.saw_nan for scored in scores.values()):
        theirs.defects.append(Note(code="nan_logits", message="it computed NaN while scoring"))
    beside = references[-1] if references else None
    differing = pairing.settings_differences(candidate, beside) if beside else {}
    precision = precision_of(*(run.manifest for run in [candidate, *references]))
    under_test = {name: own for name, (own, _) in differing.items()}
    noise = Noise.of(scores, theirs.measured, precision, under_test)
    paired = beside if beside and pairing.answers_all(candidate, beside) else None
    agreement = pairing.hash_agreement(candidate, beside) if beside else {}
    launches = [
        run.manifest.launches[-1] for run in [candidate, *references] if run.manifest.launches
    ]
    coverage = coverage_of(candidate, comparisons)
    ruling = decide(
        ours,
        theirs,
        noise,
        strictness,
        unfinished=list(_unfinished(candidate, launches)),
        uncovered=[*uncovered(candidate, beside, coverage, differing)] if beside else [],
        differing=differing,
        looks=looks,
        same_tokens=agreement["tokens"].equal == agreement["tokens"].compared if paired else None,
        bits=pairing.bit_agreement(candidate, beside) if beside else None,
    )
    verdict, reasons = ruling.verdict, ruling.reasons
    undelivered, about_delivery = pass_rates.beside(candidate, beside)
    if undelivered and verdict in PASSING_VERDICTS:
        verdict, reasons = "drifted", undelivered
    if verdict == "faithful" and strictness.exact:
        reasons = [
            Note(code="not_exact", message="the tokens differ, and --exact asks for the same")
        ]
    flipped = ours.measured.flipped
    worst = sorted(flipped, key=lambda compared: -compared.margin)[:_WORST_KEPT]
    first = first_difference(candidate, paired, flipped, shown) if paired else None
    passed = verdict in PASSING_VERDICTS and not reasons
    failing, scenario = [], None
    if ruling.verdict in FAILING_VERDICTS:
        failing = suspects(candidate, comparisons, ruling.floor)
        names = [each.output.attempt.scenario for each in failing]
        scenario = ruling.scenario or (names[0] if names and all(names) else None)
    common = [in_common(candidate, scenario, failing)] if scenario else []
    return Fidelity(
        fidelity=verdict,
        passed=passed,
        reasons=reasons,
        scenario=scenario,
        notes=[*common, *about_delivery, *_notes(candidate, beside, ours.comparisons, passed)],
        interrupted=verdict == "inconclusive" and any(e.ending == "interrupted" for e in launches),
        error=next((launch.error for launch in reversed(launches) if launch.error), None),
        candidate=_side(candidate),
        reference=_side(beside) if beside else None,
        strictness=strictness,
        coverage=coverage,
        signals=ours.measured.levels(),
        noise_floor=ruling.floor,
        power=ruling.power,
        first_divergence=first or (in_context(flipped[0], shown) if flipped else None),
        worst_tokens=[in_context(compared, shown) for compared in worst],
        hash_agreement=agreement,
        settings_differences=differing,
        speed_ratio=pairing.speed_ratio(candidate, beside) if beside else None,
        timing=Timing(
            generating_s=math.fsum(o.attempt.elapsed_s for o in candidate.outputs.values()),
            scoring_s=math.fsum(scored.elapsed_s for scored in scores.values()),
            reference_generating_s=math.fsum(r.elapsed_s for run in references for r in run.rows),
        ),
    )


def _unfinished(candidate: Evidence, launches: list[Launch]) -> Iterator[Note]:
    if any(launch.ending is None for launch in candidate.manifest.launches[-1:]):
        yield Note(code="unfinished", message="the run was cut off, or is still going")
    if missing := candidate.missing_rows():
        said = f"{plural(missing, 'attempt')} that the run made cannot be found"
        yield Note(
            code="rows_missing", message=f"{said}; restore its attempts.jsonl, or run it again"
        )
    for launch in launches:
        if launch.error:
            yield Note(code=launch.error.code, message=f"a run stopped: {launch.error.message}")
        elif launch.ending in ("interrupted", "stopped"):
            yield Note(code=launch.ending, message=f"a run was {launch.ending}")


def _notes(
    candidate: Evidence,
    reference: Evidence | None,
    comparisons: Comparisons,
    passed: bool,
) -> Iterator[Note]:
    for name, run in [("candidate", candidate), ("reference", reference)]:
        for code, message in about_the_launches(run.manifest) if run else ():
            yield Note(code=code, message=f"{name}: {message}")
    if reference is None or reference.manifest.last_started() is None:
        return
    apart = pairing.settings_differences(candidate, reference).keys()
    unseen = any(run.manifest.definitions.lane.attaches for run in (candidate, reference))
    if unseen and apart == {"base_url"}:
        said = "a running server hides most of its settings, so how the two differ is unknown"
        yield Note(code="settings_unknown", message=said)
    elif not apart:
        said = "both lanes look like one configuration, so a fault that they share would not show"
        yield Note(code="same_lane", message=said)
    if comparisons.unscored:
        outputs = plural(comparisons.unscored, "output")
        said = f"{outputs} could not be scored, but equal the reference's"
        yield Note(code="unscored", message=said)
    if not any(compared.difference is not None for compared in comparisons.tokens):
        said = "without the lane's own log-probabilities, only a fault that changes a token shows"
        how = "" if candidate.manifest.definitions.plan.logprobs else " (see run --logprobs)"
        yield Note(code="no_logprobs", message=said + how)
    rejected = [row for row in candidate.rows if row.measured and row.outcome == "rejected"]
    if passed and rejected:
        codes = {failure.code for row in rejected for failure in row.failures}
        yield Note(
            code="models_failures",
            message=f"{plural(len(rejected), 'reject')} ({', '.join(sorted(codes))}): the model's "
            "doing and not the lane's, because the reference accepts the tokens",
        )


def _side(run: Evidence) -> Side:
    measured = [row for row in run.rows if row.measured]
    return Side(
        run_dir=run.run_dir,
        runtime=runtime_of(run.manifest),
        attempts=len(measured),
        rejected_attempts=sum(row.outcome == "rejected" for row in measured),
    )


_CONTEXT_CHARACTERS = 40


def first_difference(
    candidate: Evidence, reference: Evidence, flipped: list[TokenComparison], scores: Scores
) -> TokenInContext | None:
    if not (parting := pairing.first_parting(candidate, reference)):
        return None
    output, other, index = parting
    margin = next((r.margin for r in flipped if r.output is output and r.index == index), 0.0)
    return _in_context(output, index, _texts(other, scores)[index], margin, scores)


def in_context(compared: TokenComparison, scores: Scores) -> TokenInContext:
    expected = compared.expected.text if compared.expected else None
    return _in_context(compared.output, compared.index, expected, compared.margin, scores)


def _texts(output: AuditedOutput, scores: Scores) -> list[str]:
    if scored := scores.get(output.key):
        return [token.text for token in scored.tokens]
    return [f"<{token}>" for token in output.attempt.token_ids or ()]


def _in_context(
    output: AuditedOutput, index: int, expected: str | None, margin: float, scores: Scores
) -> TokenInContext:
    attempt, texts = output.attempt, _texts(output, scores)
    return TokenInContext(
        **attempt.model_dump(include={"task", "case", "launch", "request_number"}),
        scenario=attempt.scenario,
        index=index,
        before="".join([attempt.prompt.prefill, *texts[:index]])[-_CONTEXT_CHARACTERS:],
        token=texts[index],
        after="".join(texts[index + 1 :])[:_CONTEXT_CHARACTERS],
        expected=expected,
        margin=margin,
    )
