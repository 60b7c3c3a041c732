"""The sections that reports share. A section is a function that returns a `Section`.

To add one to the report of every run, audit, comparison, promotion and bisection, list it in
`lane_sections`.
"""

from collections.abc import Container, Mapping, Sequence

from laneproof.records.result import TaskResult
from laneproof.reports.document import Section
from laneproof.reports.sections.attempts import (
    attempt_strips,
    speed_section,
    task_speeds_section,
    what_ran,
)
from laneproof.reports.sections.fidelity import (
    AuditedTokens,
    coverage_section,
    fidelity_section,
    noise_section,
)
from laneproof.reports.sections.outputs import delivered_section, rejects_section, variants_section
from laneproof.reports.stored import OpenRun


def lane_sections(
    run: OpenRun,
    audits: Sequence[AuditedTokens] = (),
    *,
    role: str = "",
    beside: Sequence[OpenRun] = (),
    tasks: Mapping[str, TaskResult] | None = None,
    gated: Container[str] = (),
) -> list[Section]:
    """What a lane's attempts show. A promotion gives its own `tasks`, and those that it `gated`."""
    suspect = {output for audit in audits for output in audit.failing()}
    strips = attempt_strips(run, suspect) + [s for other in beside for s in attempt_strips(other)]
    return [
        Section("Attempts in order", strips),
        *(audit.section(run) for audit in audits),
        *(noise_section(audit.found) for audit in audits),
        *(audit.along_the_context() for audit in audits),
        *(coverage_section(audit.found) for audit in audits),
        *(fidelity_section(audit.found) for audit in audits),
        speed_section(run.result) if tasks is None else task_speeds_section(tasks),
        variants_section(run),
        rejects_section(run),
        delivered_section(run, gated),
        what_ran(run.manifest, role, () if tasks is None else run.launches),
    ]
