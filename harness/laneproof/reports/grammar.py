"""The reports of the grammar commands: lint, diff, test, and two runs side by side."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from laneproof.grammar.commands import ExamplesResult
from laneproof.grammar.lint.findings import LintFinding, LintResult
from laneproof.metrics.statistics import CONFIDENCE
from laneproof.printable import plural, quote
from laneproof.reports.document import (
    NO_VERDICT,
    Fact,
    Report,
    Section,
    Table,
    TableRow,
    badge,
    facts_section,
    table_section,
)

if TYPE_CHECKING:  # each command loads only its own work
    from laneproof.grammar.diff import DiffResult, Replay
    from laneproof.offline.side_by_side import RunFigures, SideBySide

_RELATIONS = {
    "equal": "accepts the same outputs as",
    "narrower": "is narrower than",
    "wider": "is wider than",
    "both": "is both narrower and wider than",
    "unknown": "stands in an unknown relation to",
}
_MOST_LISTED = 5
_WIDTH = 76
_LEAD = 30
_SHORT_HASH = 12


def lint_report(result: LintResult) -> Report:
    counts = {
        "error": sum(finding.severity == "error" for finding in result.findings),
        "warning": sum(finding.severity == "warning" for finding in result.findings),
        "open question": sum(finding.is_unsettled for finding in result.findings),
    }
    tally = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
    budget = f" at {plural(result.max_tokens, 'token')}" if result.max_tokens else ""
    return Report(
        kind="grammar lint",
        subject=result.grammar + budget,
        verdict=badge(result.status),
        reasons=[tally or "no warnings"],
        summary=[facts_section(_findings(result.findings))],
    )


def diff_report(result: "DiffResult") -> Report:
    subject = f"{result.new} {_RELATIONS[result.relation]} {result.old}"
    summary = [facts_section(_differences(result))]
    return Report("grammar diff", subject, badge(result.status), summary=summary)


def _differences(result: "DiffResult") -> Iterator[Fact]:
    sides = [("removed", result.removes, result.removed), ("added", result.adds, result.added)]
    for label, exists, witnesses in sides:
        if exists is None:
            yield label, "unknown: no witness was found, and no proof that there is none"
        start = _where_they_part(witnesses)
        for number, witness in enumerate(witnesses):
            yield "" if number else label, _excerpt(witness, start)
    for label, findings in [("fixed", result.fixed), ("remaining", result.remaining)]:
        if findings:
            more = f" and {len(findings) - _MOST_LISTED} more" if findings[_MOST_LISTED:] else ""
            yield label, ", ".join(map(_name, findings[:_MOST_LISTED])) + more
    yield from _findings(result.introduced, label="introduced")
    yield from _findings(result.unproven)
    if total := result.kept_examples + len(result.lost_examples):
        yield "examples", f"keeps {result.kept_examples} of {total} that {result.old} must accept"
    start = _where_they_part(result.lost_examples)
    for number, example in enumerate(result.lost_examples[:_MOST_LISTED]):
        yield "" if number else badge("lost"), f"| {_excerpt(example, start)}"
    if result.replay:
        yield from _replay(result.replay)
    if result.is_unwitnessed and result.status != "failed":
        yield "unknown", "whether what it removes was wanted"
        yield "", "-> give --runs, or list good outputs under accept in OLD's NAME.examples.toml"


def examples_report(result: ExamplesResult) -> Report:
    total = sum(tested.examples for tested in result.grammars)
    grammars = plural(len(result.grammars), "grammar")
    rows = [
        TableRow(
            [f"{tested.grammar}, {f.expected}[{f.number}]", f"{quote(f.example)}: {f.message}"]
        )
        for tested in result.grammars
        for f in tested.failures
    ]
    return Report(
        kind="grammar test",
        subject=f"{total - len(rows)}/{total} examples of {grammars}",
        verdict=badge("passed" if result.passed else "failed"),
        summary=[table_section(["Example", "Failure"], rows)],
    )


def side_by_side_report(result: "SideBySide") -> Report:
    tables = []
    for name, sides in result.tasks.items():
        old, new = map(_cells, sides)
        rows = [TableRow([label, old[label], new[label]]) for label in old]
        tables.append(Table([name, *(side.run for side in sides)], rows))
    summary, ending = [Section("", tables)], badge(result.status).tone
    return Report(
        "grammar runs", "", NO_VERDICT, notes=result.notes, summary=summary, ending=ending
    )


def _cells(side: "RunFigures") -> dict[str, str]:
    m, interval = side.metrics, side.first_attempt_pass_interval
    seconds, rate = m.seconds_per_accepted_output, m.effective_accepted_output_tok_s
    return {
        "grammar": f"{side.grammar} {side.grammar_sha256[:8]}" if side.grammar_sha256 else "none",
        "delivered": f"{m.accepted_outputs}/{m.expected_outputs}, {side.status}",
        "first try": f"{m.first_attempt_passes}/{m.judged_repeats}",
        f"{CONFIDENCE:.0%} interval": "{:.1%} to {:.1%}".format(*interval) if interval else "-",
        "seconds an output": "-" if seconds is None else f"{seconds:.3g}",
        "effective tok/s": "-" if rate is None else f"{rate:.1f}",
        "rejects": ", ".join(f"{code} x{n}" for code, n in m.failure_counts.items()) or "none",
        "text hash": _hashes(side.text_sha256),
        "token hash": _hashes(side.token_sha256),
    }


def _hashes(counts: dict[str, int]) -> str:
    if not counts:
        return "unknown"
    (commonest, times), *others = counts.items()
    return f"{commonest[:_SHORT_HASH]} x{times}" + (f", {len(others)} more" if others else "")


def _name(finding: LintFinding) -> str:
    return f"{finding.code} at {finding.path}" if finding.path else finding.code


def _findings(findings: Sequence[LintFinding], label: str | None = None) -> Iterator[Fact]:
    """Those with the same remedy stand together, and it is given once."""
    groups: dict[tuple[object, ...], list[LintFinding]] = {}
    for each in findings:
        groups.setdefault((each.code, each.backend, each.advice, each.waived), []).append(each)
    for group in groups.values():
        for finding in group[:_MOST_LISTED]:
            word = label or ("waived" if finding.waived else None)
            yield badge(finding.severity, word), f"{_name(finding)}: {finding.message}"
            if finding.witness is not None and finding.is_flaw:
                yield "", f"| {_excerpt(finding.witness, finding.position)}"
            if finding.counterexample is not None:
                yield "", f"| it allows {_excerpt(finding.counterexample, 0)}"
        if rest := group[_MOST_LISTED:]:
            yield "", f"and {len(rest)} more, which --json lists"
        if finding.waived or finding.advice:
            yield "", f"because {finding.waived}" if finding.waived else f"-> {finding.advice}"


def _where_they_part(texts: list[str]) -> int:
    columns = enumerate(zip(*texts, strict=False))
    return next((at for at, chars in columns if len({*chars}) > 1), 0)


def _excerpt(text: str, position: int) -> str:
    start = max(min(position - _LEAD, len(text) - _WIDTH), 0)
    cut = "..." if start + _WIDTH < len(text) else ""
    return (
        f"{'...' if start else ''}{text[start : start + _WIDTH]}{cut}"
        if text.strip()
        else quote(text)
    )


def _replay(replay: "Replay") -> Iterator[Fact]:
    lists = {"lost": replay.lost, "prevented": replay.prevented, "not helped": replay.remaining}
    lost, prevented, remaining = (sum(e.attempts for e in entries) for entries in lists.values())
    accepted = plural(lost + replay.kept, "accepted output")
    rejects = plural(prevented + remaining, "reject")
    yield "replay", f"forbids {lost} of {accepted}, and prevents {prevented} of {rejects}"
    for label, entries in lists.items():
        for entry in entries[:_MOST_LISTED]:
            why = f": {', '.join(entry.failures)}" if entry.failures else ""
            where = f"x{entry.attempts}, first at request {entry.request_number} of {entry.run}"
            yield badge(label) if label == "lost" else label, where + why
            yield "", f"| {_excerpt(entry.text, 0)}"
