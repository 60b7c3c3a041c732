"""What the candidate's launches must show, whatever they wrote."""

from collections.abc import Iterator, Sequence

from laneproof.analysis.gate.dossier import Dossier, Leg
from laneproof.analysis.gate.wording import PENDING, Finding, proven
from laneproof.errors import LANE_CHANGED
from laneproof.printable import plural
from laneproof.records.campaign import CANDIDATE
from laneproof.records.manifest import Launch


def preflight(legs: Sequence[Leg]) -> Iterator[Finding]:
    for found in filter(None, (leg.launch.preflight for leg in legs)):
        checks = [finding for finding in found.findings if finding.check != "mode"]
        for each in checks:
            if each.status != "proven":
                yield each.status, f"preflight_{each.status}", f"{each.check}: {each.detail}"
        yield proven(f"proved {', '.join(each.check.replace('_', ' ') for each in checks)}")


def mode(legs: Sequence[Leg]) -> Iterator[Finding]:
    for leg in legs:
        info, asked = leg.launch.engine, leg.manifest.definitions.lane.mode
        if info is None:
            continue
        if info.mode == "not_applicable":
            yield proven("this engine has no modes")
        elif asked is None:
            yield proven(f"none was requested, and it is {info.mode}")
        elif info.mode == asked:
            yield proven(f"{asked}, as requested")
        elif info.mode == "unknown":
            said = f"{asked} was requested, but what ran is unknown: {info.mode_evidence}"
            yield "unknown", "mode_unknown", said
        else:
            said = f"{asked} mode was requested, but it ran {info.mode}: {info.mode_evidence}"
            yield "failed", "mode_differs", said


def faults(legs: Sequence[Leg]) -> Iterator[Finding]:
    """In any phase of any launch, even if a retry or a resumed launch got past it."""
    for leg in legs:
        error, found = leg.launch.error, leg.launch.preflight
        if error and error.source == "engine":
            yield "failed", error.code, f"the engine failed in {leg.name}: {error.message}"
        for fault in found.retried_faults if found else ():
            yield "failed", fault.code, f"{fault.message} (preflight of {leg.name})"
        for row in leg.rows:
            for failure in row.failures:
                if failure.class_ == "engine":
                    yield "failed", failure.code, f"{failure.message} ({leg.place(row)})"
    if made := sum(len(leg.rows) for leg in legs):
        yield proven(f"no crash, hang or failure of the engine class in {plural(made, 'request')}")


def unchecked(legs: Sequence[Leg]) -> Iterator[Finding]:
    """Asking again until a validator no longer raises would not make that output a pass."""
    for leg in legs:
        for row in (row for row in leg.rows if row.outcome == "check_error"):
            said = f"an output could not be checked ({leg.place(row)}): {row.failures[0].message}"
            yield "unknown", "check_error", said


def fresh(dossier: Dossier) -> Iterator[Finding]:
    wanted, attached = dossier.campaign.policy.launches, dossier.campaign.lanes[CANDIDATE].attaches
    used = [leg for leg in dossier.ours if leg.repeats]
    if len({leg.launch.fingerprint for leg in used}) > 1:
        yield "unknown", LANE_CHANGED, "the lane's fingerprint differs between its launches"
    elif attached and wanted > 1:
        yield (
            "unknown",
            "not_relaunched",
            f"{wanted} fresh launches are needed, and a running server cannot be relaunched; give "
            "the lane a command, or set launches = 1 in a policy",
        )
    elif len(used) < wanted:
        yield PENDING
    else:
        yield proven("a running server" if attached else f"{len(used)} fresh, with one fingerprint")


def concurrency(dossier: Dossier) -> Iterator[Finding]:
    steps = [step for step in dossier.campaign.steps if step.purpose == "concurrency"]
    for step in steps:
        wanted, done = step.plan.concurrency, [leg for leg in dossier.tries(step) if leg.complete]
        if not done:
            yield PENDING
        elif (most := _most_at_once(done[-1].launch)) < wanted:
            said = f"{wanted} in flight were asked for, but this lane runs {most} at a time"
            yield "unknown", "concurrency_not_covered", said
    yield proven(f"covered {', '.join(str(step.plan.concurrency) for step in steps)} in flight")


def _most_at_once(launch: Launch) -> int:
    settings = launch.engine.settings if launch.engine else {}
    limits = (settings.get(name) for name in ("max_num_seqs", "slots"))
    return min([launch.concurrency, *(limit for limit in limits if isinstance(limit, int))])
