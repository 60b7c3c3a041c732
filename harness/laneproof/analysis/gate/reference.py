"""Whether the reference is fit to judge the candidate."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from laneproof.analysis.fidelity.side_by_side import flat
from laneproof.analysis.gate import launches
from laneproof.analysis.gate.dossier import Dossier, Leg
from laneproof.analysis.gate.wording import PENDING, Finding, proven
from laneproof.definitions.lane import CACHE_VARIABLES, Lane
from laneproof.printable import quote
from laneproof.records.campaign import CANDIDATE, REFERENCE
from laneproof.records.fidelity import Fidelity
from laneproof.records.manifest import Launch

_BROKEN = "reference_broken"
_CACHES = {f"environment.{name}" for name in CACHE_VARIABLES.values()}
_SAME = "the lane is its own reference, so a fault would be in both; name one that you trust"


def independent(dossier: Dossier, lane: str = REFERENCE) -> Iterator[Finding]:
    """As far as can be, this is known from the files before anything starts."""
    ours, theirs = dossier.campaign.lanes[CANDIDATE], dossier.campaign.lanes[lane]
    if _setting(ours) == _setting(theirs) or _one_server(ours, theirs):
        yield "failed", "own_reference", _SAME
    if ours.cache_root and ours.cache_root == theirs.cache_root:
        said = f"the lane and its reference share the compile cache {ours.cache_root}"
        yield "failed", "shared_compile_cache", f"{said}; give each its own cache_root"
    own, other = dossier.identity(CANDIDATE), dossier.identity(lane)
    if not (own and other and other.engine):
        return
    differing = _parts(own).keys() | _parts(other).keys()
    differing -= shared_settings(own, other).keys() | _CACHES
    if not differing:
        yield "failed", "own_reference", f"its fingerprint is the reference's: {_SAME}"
    elif differing == {"base_url"}:
        said = "the two servers report the same settings, so they may be one lane"
        yield "unknown", "reference_indistinct", said
    compiles = theirs.engine != "llama-server" and other.engine.mode != "eager"
    if compiles and theirs.attaches and dossier.campaign.policy.reference.own_cache:
        yield (
            "unknown",
            "reference_cache_unknown",
            "the reference is a running server that may compile, and its cache cannot be seen; "
            "if it has its own, set reference.own_cache = false in a policy",
        )


def _setting(lane: Lane) -> dict[str, Any]:
    return lane.model_dump(exclude={"name", "deadlines", "cache_root"})


def _one_server(ours: Lane, theirs: Lane) -> bool:
    addresses = {urlsplit(lane.base_url or "").netloc for lane in (ours, theirs)}
    return ours.attaches and theirs.attaches and len(addresses) == 1 and ours.model == theirs.model


def _parts(launch: Launch) -> dict[str, Any]:
    return dict(flat(launch.fingerprint_parts))


def shared_settings(ours: Launch, theirs: Launch) -> dict[str, Any]:
    own, other = _parts(ours), _parts(theirs)
    return {name: own.get(name) for name in [*own, *other] if own.get(name) == other.get(name)}


def sound(dossier: Dossier, fidelity: Fidelity | None, lane: str = REFERENCE) -> Iterator[Finding]:
    """What is wrong with a reference says nothing of the candidate, so it is never "failed"."""
    legs = [leg for leg in dossier.of_lane(lane) if leg.launch.engine]
    said = f"the reference {dossier.campaign.lanes[lane].name} cannot judge"
    faults = [*launches.preflight(legs), *launches.mode(legs), *launches.faults(legs)]
    causes = [detail for status, _, detail in faults if status != "proven"]
    causes += (cause for leg in legs for cause in _shortcomings(leg))
    causes += (r.message for r in (fidelity.reasons if fidelity else ()) if r.code == _BROKEN)
    if len({leg.launch.fingerprint for leg in legs}) > 1:
        causes.append("its fingerprint differs between its launches")
    yield from (("unknown", _BROKEN, f"{said}: {cause}") for cause in causes)
    if not any(leg.complete for leg in legs):
        yield PENDING
    known = max((leg.repeats.total() for leg in legs), default=0)
    yield proven(f"another lane, with no failure, and {known} of {known} known answers right")


def is_unfit(dossier: Dossier, lane: str) -> bool:
    return any(status == "unknown" for status, _, _ in sound(dossier, None, lane))


def _shortcomings(leg: Leg) -> Iterator[str]:
    if leg.launch.engine and not leg.launch.engine.capabilities.score:
        yield "its engine cannot score tokens"
    for attempt in leg.attempts:
        # A model that goes on after the right answer has still given it.
        wrong = [f for f in attempt.validation.failures if f.code != "truncated"]
        if wrong and attempt.phase == "measured" and not attempt.error:
            asked = quote(attempt.prompt.user)
            yield f"to {asked} it answered {quote(attempt.text)} ({wrong[0].message})"
