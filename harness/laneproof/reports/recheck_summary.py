"""Today's verdict on a stored run, then what has changed since it was made."""

from collections import defaultdict
from pathlib import Path

from rich.console import Console

from laneproof.definitions.files import shown
from laneproof.offline.recheck import ChangedAttempt, ChangedFigure, Recheck
from laneproof.printable import plural
from laneproof.reports.console import line
from laneproof.reports.run_summary import show_result

_MOST_REQUESTS = 8
_FIGURES = {
    "status": "verdict",
    "accepted_outputs": "delivered",
    "effective_accepted_output_tok_s": "effective tok/s",
    "first_attempt_passes": "first-try passes",
    "rejected_attempts": "rejects",
}


def show_recheck(out: Console, recheck: Recheck) -> None:
    show_result(out, recheck)
    changes = recheck.changes
    changed = changes.attempts or changes.figures
    word = ("CHANGED", "bold yellow") if changed else ("UNCHANGED", "bold")
    judged = plural(changes.attempts_judged, "attempt")
    out.print(line("\n", word, f"  {judged} judged again, {len(changes.attempts)} flipped"))
    kinds: defaultdict[tuple[object, ...], list[ChangedAttempt]] = defaultdict(list)
    for flip in changes.attempts:
        codes = frozenset(f.code for f in flip.failures_after or flip.failures_before)
        kinds[flip.task, flip.phase, flip.launch, flip.before, flip.after, codes].append(flip)
    for flips in kinds.values():
        _show_flips(out, flips, name_launch=recheck.runtime.launches > 1)
    # A run of one task has the same figures twice over.
    figures = [f for f in changes.figures if f.task is None or len(recheck.tasks) > 1]
    headline = [f for f in figures if f.name in _FIGURES]
    for figure in headline:
        _show(out, "figure", _figure(figure))
    if others := len(figures) - len(headline):
        _show(out, "", f"{plural(others, 'other figure')} changed; --json lists all")
    for judges in recheck.judged_by.values():
        _show(out, "judged by", shown(Path(str(judges["file"]))))
    if recheck.saved_as:
        _show(out, "saved as", shown(Path(recheck.saved_as)))


def _show_flips(out: Console, flips: list[ChangedAttempt], name_launch: bool) -> None:
    first = flips[0]
    numbers = ", ".join(str(flip.request_number) for flip in flips[:_MOST_REQUESTS])
    where = (
        f"request{'s' if flips[1:] else ''} {numbers}{', ...' if flips[_MOST_REQUESTS:] else ''}"
    )
    where += f" of launch {first.launch}" if name_launch else ""
    count = plural(len(flips), "warm-up" if first.phase == "warmup" else "attempt")
    _show(out, "flipped", f"{first.task}: {count} {first.before} -> {first.after}, at {where}")
    reasons = {f.code: f.message for f in reversed(first.failures_after or first.failures_before)}
    for code, message in reversed(reasons.items()):
        _show(out, "", f"{'now' if first.failures_after else 'no longer'} {code}: {message}")


def _figure(figure: ChangedFigure) -> str:
    before, after = (
        f"{v:.1f}" if isinstance(v, float) else v for v in (figure.before, figure.after)
    )
    return f"{f'{figure.task}: ' if figure.task else ''}{_FIGURES[figure.name]} {before} -> {after}"


def _show(out: Console, label: str, text: str) -> None:
    out.print(line((f"  {label:<10} ", "dim"), text))
