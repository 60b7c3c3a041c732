"""What preflight proved of an engine."""

from typing import Literal

from pydantic import computed_field

from laneproof.records.attempt import Problem
from laneproof.records.base import Record
from laneproof.worker.wire import EngineInfo, Mode

Proof = Literal["proven", "failed", "unknown"]

GRAMMAR_IGNORED = "the grammar is ignored"


class Finding(Record):
    """What preflight's requests showed."""

    check: str
    status: Proof
    detail: str


class Preflight(Record):
    findings: list[Finding]
    echoes_prefill: bool | None = None
    retried_faults: list[Problem] = []

    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "failed"]


class DoctorResult(Record):
    """The result of `laneproof doctor`."""

    lane: str
    requested_mode: Mode | None
    engine: EngineInfo
    preflight: Preflight

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Proof:
        """Many a sound server keeps its mode to itself, which matters only if one was asked for."""
        findings = self.preflight.findings
        statuses = {f.status for f in findings if f.check != "mode" or self.requested_mode}
        if "failed" in statuses:
            return "failed"
        return "unknown" if "unknown" in statuses else "proven"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.status == "proven"
