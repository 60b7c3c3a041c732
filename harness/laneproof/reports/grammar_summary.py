"""The verdicts of the grammar commands, then their evidence."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from laneproof.grammar.lint.findings import LintFinding, LintResult
from laneproof.printable import plural, quote, visible
from laneproof.reports.console import line

if TYPE_CHECKING:
    from laneproof.grammar.commands import ExamplesResult
    from laneproof.grammar.diff import DiffResult, Replay

_STYLES = {"passed": "bold green", "failed": "bold red", "inconclusive": "bold yellow"}
_COLOURS = {"error": "red", "warning": "yellow", "note": "dim"}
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


def show_lint(out: Console, result: LintResult) -> None:
    counts = {
        "error": sum(finding.severity == "error" for finding in result.findings),
        "warning": sum(finding.severity == "warning" for finding in result.findings),
        "open question": sum(finding.is_unsettled for finding in result.findings),
    }
    tally = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
    budget = f" at {plural(result.max_tokens, 'token')}" if result.max_tokens else ""
    _verdict(out, result.status, f"{result.grammar}{budget}: {tally or 'no warnings'}")
    _findings(out, result.findings)


def show_diff(out: Console, result: "DiffResult") -> None:
    _verdict(out, result.status, f"{result.new} {_RELATIONS[result.relation]} {result.old}")
    sides = [("removed", result.removes, result.removed), ("added", result.adds, result.added)]
    for label, exists, witnesses in sides:
        if exists is None:
            _fact(out, label, "unknown: no witness was found, and no proof that there is none")
        start = _where_they_part(witnesses)
        for number, witness in enumerate(witnesses):
            _fact(out, "" if number else label, _excerpt(witness, start))
    for label, findings in [("fixed", result.fixed), ("remaining", result.remaining)]:
        if findings:
            more = f" and {len(findings) - _MOST_LISTED} more" if findings[_MOST_LISTED:] else ""
            _fact(out, label, ", ".join(map(_name, findings[:_MOST_LISTED])) + more)
    _findings(out, result.introduced, label="introduced")
    _findings(out, result.unproven)
    if result.replay:
        _replay(out, result.replay)


def show_examples(out: Console, result: "ExamplesResult") -> None:
    total = sum(tested.examples for tested in result.grammars)
    right = total - sum(len(tested.failures) for tested in result.grammars)
    subject = f"{right}/{total} examples of {plural(len(result.grammars), 'grammar')}"
    _verdict(out, "passed" if result.passed else "failed", subject)
    for tested in result.grammars:
        for wrong in tested.failures:
            place = (f"  {visible(tested.grammar)}, {wrong.expected}[{wrong.number}]  ", "bold")
            out.print(line(place, f"{quote(wrong.example)}: {visible(wrong.message)}"))


def _verdict(out: Console, status: str, subject: str) -> None:
    out.print(line((status.upper(), _STYLES[status]), f"  {visible(subject)}"))


def _fact(out: Console, label: str, text: str, style: str = "dim") -> None:
    out.print(line((f"  {label:<11}", style), visible(text)))


def _name(finding: LintFinding) -> str:
    return f"{finding.code} at {finding.path}" if finding.path else finding.code


def _findings(out: Console, findings: Sequence[LintFinding], label: str | None = None) -> None:
    """Those with the same remedy stand together, and it is given once."""
    groups: dict[tuple[object, ...], list[LintFinding]] = {}
    for each in findings:
        groups.setdefault((each.code, each.backend, each.advice, each.waived), []).append(each)
    for group in groups.values():
        for finding in group[:_MOST_LISTED]:
            severity = "waived" if finding.waived else finding.severity
            said = f"{_name(finding)}: {finding.message}"
            _fact(out, label or severity, said, _COLOURS[finding.severity])
            if finding.witness is not None and finding.is_flaw:
                _fact(out, "", f"| {_excerpt(finding.witness, finding.position)}")
            if finding.counterexample is not None:
                _fact(out, "", f"| it allows {_excerpt(finding.counterexample, 0)}")
        if rest := group[_MOST_LISTED:]:
            _fact(out, "", f"and {len(rest)} more, which --json lists")
        if finding.waived or finding.advice:
            _fact(
                out, "", f"because {finding.waived}" if finding.waived else f"-> {finding.advice}"
            )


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


def _replay(out: Console, replay: "Replay") -> None:
    lists = {"lost": replay.lost, "prevented": replay.prevented, "not helped": replay.remaining}
    lost, prevented, remaining = (sum(e.attempts for e in entries) for entries in lists.values())
    accepted, rejects = plural(lost + replay.kept, "accepted output"), prevented + remaining
    _fact(
        out,
        "replay",
        f"forbids {lost} of {accepted}, and prevents {prevented} of {plural(rejects, 'reject')}",
    )
    for label, entries in lists.items():
        for entry in entries[:_MOST_LISTED]:
            why = f": {', '.join(entry.failures)}" if entry.failures else ""
            where = f"x{entry.attempts}, first at request {entry.request_number} of {entry.run}"
            _fact(out, label, where + why, "red" if label == "lost" else "dim")
            _fact(out, "", f"| {_excerpt(entry.text, 0)}")
