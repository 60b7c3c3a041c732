"""The report of a promotion's campaign."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from laneproof.promotion.records import (
    CANDIDATE,
    NOT_CLEARED,
    REFERENCE,
    Decision,
    Promotion,
    Showing,
)
from laneproof.promotion.state import CampaignState
from laneproof.promotion.status import Review
from laneproof.reports.console import Fact
from laneproof.reports.content.attempts import attempts_in_order, speed_bar, speeds_section
from laneproof.reports.content.fidelity import fidelity_badge, fidelity_figures, signals_section
from laneproof.reports.content.outputs import delivered_section, problem_section, rejects_section
from laneproof.reports.content.provenance import repeat_section, what_ran
from laneproof.reports.content.runs import OpenRun, attempt_records
from laneproof.reports.content.suspects import Suspects
from laneproof.reports.content.variants import variants_section
from laneproof.reports.document import Badge, Bar, Bars, Check, Facts, Report, Section, Tone
from laneproof.reports.promotion_summary import headline, with_changes

_TONES: dict[Decision, Tone] = {"promoted": "good", "refused": "bad", "inconclusive": "unsure"}
_OUTCOMES: dict[Showing, Badge] = {
    "proven": Badge("proven", "good"),
    "failed": Badge("failed", "bad"),
    "unknown": Badge("unknown", "unsure"),
    "pending": Badge("not reached", "plain"),
}


def promotion_report(folder: Path, ledger: Path | None = None) -> Report:
    review = Review.of(folder, ledger)
    state, promotion, campaign = review.state, review.promotion, review.state.campaign
    verdict = Badge(promotion.decision, _TONES[promotion.decision])
    reasons = [reason.message for reason in promotion.reasons] or [headline(promotion)]
    if review.objection:
        word, reason = review.objection
        verdict, reasons = Badge(word, "bad" if word == "withdrawn" else "unsure"), [reason]
    notes = [note.message for note in promotion.notes if note.message != NOT_CLEARED]
    lane = promotion.lane + with_changes(promotion.lane_changes)
    reference = campaign.lanes[REFERENCE]
    mode = f" ({reference.mode})" if reference.mode and reference.name == promotion.lane else ""
    return Report(
        kind="promotion",
        subject=f"{lane} against {reference.name}{mode}",
        verdict=verdict,
        reasons=reasons,
        caveat=NOT_CLEARED if campaign.policy.narrow else None,
        figures=[*_figures(promotion)],
        checks=[Check(r.name, _OUTCOMES[r.status], r.detail) for r in promotion.requirements],
        notes=notes,
        sections=[
            problem_section(promotion.error),
            _lanes(promotion),
            *_about_the_lane(state, promotion),
            _untested(promotion),
            *(what_ran(leg.manifest, "the reference") for leg in state.of_lane(REFERENCE)[-1:]),
            repeat_section(campaign.command),
        ],
        records=lambda: attempt_records(*(folder / leg.name for leg in state.legs)),
    )


def _figures(promotion: Promotion) -> Iterator[Fact]:
    proven = sum(each.status == "proven" for each in promotion.requirements)
    yield "requirements proven", f"{proven}/{len(promotion.requirements)}"
    if counts := [task.metrics for task in promotion.tasks.values()]:
        first = sum(m.first_attempt_passes for m in counts)
        yield "at the first attempt", f"{first:,}/{sum(m.judged_repeats for m in counts):,}"
    if promotion.fidelity:
        yield from fidelity_figures(promotion.fidelity)
    for each in promotion.speed.over if promotion.speed else ():
        yield f"the speed of {each.lane}", f"{each.ratio.value:.2f}×"


def _lanes(promotion: Promotion) -> Section:
    bars = []
    if speed := promotion.speed:
        badge = fidelity_badge(promotion.fidelity) if promotion.fidelity else None
        bars = [Bar(promotion.lane, speed.estimate.value, badge=badge)]
        for each in speed.over:
            rate = statistics.geometric_mean(each.tok_s)
            bars.append(Bar(each.lane, rate, badge=Badge("to beat", "plain")))
    return Section(
        "Lanes by speed and fidelity",
        [Bars("Lane", bars)] if bars else [],
        "In normally tokenized text, on cold and varied prompts, over launches that took turns.",
    )


def _about_the_lane(state: CampaignState, promotion: Promotion) -> Iterator[Section]:
    folder, found = Path(state.folder), promotion.fidelity
    ours, theirs = state.evidence(CANDIDATE), state.evidence(REFERENCE)
    if not (ours and found):
        yield from (what_ran(leg.manifest, "the lane") for leg in state.ours[-1:])
        return
    run = OpenRun(*(folder / leg.name for leg in state.ours if leg.launch.engine), within=folder)
    # A narrow verdict passes over rejects, but what the audit has against them is still shown.
    narrow = promotion.scope == "narrow"
    suspects = Suspects(ours, [*filter(None, [theirs])], state.scores(), found, strict=narrow)
    yield Section("Attempts in order", attempts_in_order(run, suspects.accused()))
    yield suspects.section(run)
    yield signals_section(found)
    yield speeds_section([speed_bar(name, task.metrics) for name, task in promotion.tasks.items()])
    yield variants_section(run)
    yield rejects_section(run)
    yield delivered_section(run, promotion.promoted_for)
    yield what_ran(run.manifest, "the lane", run.launches)


def _untested(promotion: Promotion) -> Section:
    shared = ", ".join(promotion.untested)
    return Section(
        "Untested",
        [Facts([("shared", shared)])] if shared else [],
        f"{promotion.reference} has these too, so a fault in one of them would not show.",
    )
