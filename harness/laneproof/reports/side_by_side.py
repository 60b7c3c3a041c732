"""Two runs in two columns."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from laneproof.metrics.statistics import CONFIDENCE
from laneproof.offline.side_by_side import RunFigures, SideBySide
from laneproof.reports.console import line

_SHORT_HASH = 12


def show_side_by_side(out: Console, result: SideBySide) -> None:
    for name, sides in result.tasks.items():
        table = Table(box=None, pad_edge=False)
        for heading in (name, *(side.run for side in sides)):
            table.add_column(line(heading), overflow="fold")
        old, new = map(_cells, sides)
        for label in old:
            table.add_row(line((label, "dim")), line(old[label]), line(new[label]))
        for row in out.render_lines(table, pad=False):
            text = Text.assemble(*((piece.text, piece.style or "") for piece in row))
            text.rstrip()
            out.print(text)
    for note in result.notes:
        out.print(line(("note  ", "yellow"), note))


def _cells(side: RunFigures) -> dict[str, str]:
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
