"""The report of a baseline."""

from dataclasses import replace
from pathlib import Path

from laneproof.definitions.derived import in_words
from laneproof.fidelity.baseline import Baseline
from laneproof.printable import plural
from laneproof.promotion.baseline import Measurement
from laneproof.reports.document import (
    Report,
    Section,
    Table,
    TableRow,
    badge,
    facts_section,
    shell_path,
)
from laneproof.reports.formats.text import figure
from laneproof.reports.sections.attempts import describe_lane, repeat_section, what_ran

_NO_CONTROL = (
    "no control measured its noise, so it can refuse only gross faults; name a harmless variant "
    "of the lane with --control LANE"
)


def baseline_report(made: Measurement) -> Report:
    floor, folder = made.noise_floor, shell_path(made.run_dir)
    held = f"{plural(made.tokens, 'token')} in {plural(made.outputs, 'output')}"
    rows = [
        TableRow(["its own output", f"{floor.reference_tokens:,}", figure(floor.reference_level)])
    ]
    for control in floor.controls:
        left_out = [f"left out: {control.left_out}"] if control.left_out else []
        rows.append(
            TableRow([control.name, f"{control.tokens:,}", figure(control.level)], left_out)
        )
    use = [("use it", f"laneproof promote LANE --reference {folder}")] if made.passed else []
    return Report(
        kind="baseline",
        subject=made.runtime.lane,
        verdict=badge("created" if made.passed else "no baseline"),
        reasons=[reason.message for reason in made.reasons] or [f"a baseline of {held}"],
        notes=[_NO_CONTROL] if made.passed and not floor.controlled else [],
        summary=[
            facts_section(
                [
                    ("lane", describe_lane(made.runtime)),
                    ("tasks", ", ".join(map(in_words, made.tasks))),
                ]
            ),
            Section("Noise", [Table(["noise of", "tokens", "nats"], rows)]),
        ]
        * bool(made.outputs),
        places=[("evidence", folder), *use],
        interrupted=made.interrupted,
        error=made.error,
    )


def stored_baseline_report(folder: Path) -> Report:
    baseline = Baseline.at(folder)
    details = [
        what_ran(baseline.manifest, "the reference"),
        repeat_section(baseline.manifest.command),
    ]
    return replace(baseline_report(Measurement.of(baseline)), details=details)
