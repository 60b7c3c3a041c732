"""The reports of a promotion, of its plan, and of the ledger."""

import shlex
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.engines.fingerprint import OWN_CACHES
from laneproof.fidelity.compare import CANDIDATE, REFERENCE
from laneproof.fidelity.records import FAILING_VERDICTS
from laneproof.printable import duration, plural
from laneproof.promotion.plan import DEFAULT_TASK
from laneproof.promotion.records import (
    NOT_CLEARED,
    PROBES,
    Campaign,
    Promotion,
    Revocation,
    Step,
    TimeEstimate,
)
from laneproof.promotion.state import CampaignState
from laneproof.promotion.status import Event, PromotedLane, Review, Status
from laneproof.reports.document import (
    NO_VERDICT,
    Badge,
    Bar,
    Bars,
    Criterion,
    Ending,
    Fact,
    Facts,
    Report,
    Section,
    Table,
    TableRow,
    badge,
    facts_section,
    shell_path,
    table_section,
)
from laneproof.reports.sections import lane_sections
from laneproof.reports.sections.attempts import describe_lane, repeat_section, what_ran
from laneproof.reports.sections.fidelity import (
    AuditedTokens,
    coverage_facts,
    fidelity_badge,
    fidelity_figures,
    token_facts,
    tokens_over_the_floor,
)
from laneproof.reports.stored import OpenRun, attempt_records

_MOST_SETTINGS, _MOST_TOKENS = 8, 2
_CHOSEN = ("options.", "environment.")


def plan_report(campaign: Campaign, estimate: TimeEstimate) -> Report:
    named = {
        key: f"{lane.name} ({lane.mode})" if lane.mode else lane.name
        for key, lane in campaign.lanes.items()
    }
    steps = (
        TableRow([str(number), step.name, named[step.lane], _work(step)])
        for number, step in enumerate(campaign.steps, 1)
    )
    pace = f"{estimate.decode_tok_s:g} tok/s and {duration(estimate.start_s)} a launch"
    pace = f"the reference's {pace}" if estimate.is_measured else f"a guessed {pace}"
    said = f"about {duration(sum(estimate.seconds.values()))}, at {pace}"
    tasks = ", ".join(campaign.promoted_for)
    return Report(
        kind="plan",
        subject=f"{named[CANDIDATE]} for {tasks}, against {named[REFERENCE]}",
        verdict=badge("plan"),
        notes=[*_about_the_plan(campaign)],
        summary=[
            table_section(["#", "Step", "Lane", "Work"], steps),
            facts_section(
                [("time", f"{said}; less if it is refused, and more if noise must be measured")]
            ),
        ],
    )


def _work(step: Step) -> str:
    counts = step.plan.repeats_of.items()
    asked = [f"{n} x {task.replace(PROBES, 'probes')}" for task, n in counts if n]
    if own := step.plan.scenarios:
        asked += ["the scenarios that its settings call for"] * bool(own.built_in)
        asked += (f"the scenario {each.name}" for each in own.written)
    if step.purpose == "baseline":
        return "no launch: judge the screen by the stored scores"
    if step.purpose == "audit":
        return ", then ".join([*asked, "score all that the lane has written"])
    return ", ".join(asked) + (", cold" if step.plan.cold else "")


def _about_the_plan(campaign: Campaign) -> Iterator[str]:
    policy, given = campaign.policy, campaign.request["candidate"]
    if not (policy.tasks or given.get("tasks") or given.get("tags")):
        yield f"no task was named, so {DEFAULT_TASK} stands in; gate on your real ones with --task"
    if policy.narrow:
        yield NOT_CLEARED
    if less := ", ".join(policy.concessions()):
        yield f"the policy asks for less than the default: {less}"
    if campaign.lanes[CANDIDATE].attaches and policy.launches > 1:
        yield "a running server cannot be relaunched, so this policy can only refuse it"
    if str(campaign.lanes[REFERENCE].cache_root).endswith(f"{OWN_CACHES}/{REFERENCE}"):
        yield "the reference gets a new compile cache, which the lane cannot have spoiled"


def promotion_report(promotion: Promotion) -> Report:
    reasons = [reason.message for reason in promotion.reasons] or [_promoted_for(promotion)]
    notes = [note.message for note in promotion.notes]
    return Report(
        kind="promotion",
        subject=promotion.lane + _with_changes(promotion.lane_changes),
        verdict=badge(promotion.decision),
        reasons=reasons,
        headline=f"{promotion.lane}  {reasons[0]}",
        caveat=NOT_CLEARED if promotion.policy.narrow else None,
        figures=[*_figures(promotion)],
        criteria=[
            Criterion(r.name, badge("not reached" if r.status == "pending" else r.status), r.detail)
            for r in promotion.requirements
        ],
        notes=[note for note in notes if note != NOT_CLEARED],
        summary=[
            facts_section([*_tokens(promotion), *_replay(promotion), *_covered(promotion)]),
            facts_section(_requirements(promotion)),
            facts_section(_lane(promotion)),
        ],
        places=[*_places(promotion)],
        interrupted=promotion.interrupted,
        error=promotion.error,
        ending=_ending(promotion),
    )


def _ending(promotion: Promotion) -> Ending:
    """A lane that never started has not been judged, and a reference's failure is not its own."""
    error = promotion.error
    if promotion.passed:
        return "good"
    if promotion.interrupted:
        return "interrupted"
    if promotion.decision == "refused" and (promotion.runtime or not error):
        return "bad"
    return error.source if error and error.source != "preflight" else "unsure"


def stored_promotion_report(folder: Path, ledger: Path | None = None) -> Report:
    review = Review.of(folder, ledger)
    state, promotion, campaign = review.state, review.promotion, review.state.campaign
    report, reference = promotion_report(promotion), campaign.lanes[REFERENCE]
    if review.objection:
        word, reason = review.objection
        report = replace(report, verdict=badge(word), reasons=[reason])
    mode = f" ({reference.mode})" if reference.mode and reference.name == promotion.lane else ""
    return replace(
        report,
        subject=f"{report.subject} against {reference.name}{mode}",
        details=[
            _speeds(promotion),
            *_about_the_lane(state, promotion),
            _untested(promotion),
            *(what_ran(run.manifest, "the reference") for run in state.of_lane(REFERENCE)[-1:]),
            repeat_section(campaign.command),
        ],
        records=lambda: attempt_records(*(folder / run.name for run in state.runs)),
    )


def _with_changes(changes: list[str]) -> str:
    return f", with {', '.join(changes)}" if changes else ""


def _promoted_for(promotion: Promotion) -> str:
    speeds = {t: r.metrics.effective_accepted_output_tok_s for t, r in promotion.tasks.items()}
    tasks = ", ".join(f"{t} ({rate:.1f} tok/s)" if rate else t for t, rate in speeds.items())
    return f"for {tasks}{'' if promotion.free_form_cleared else ' only'}"


def _tokens(promotion: Promotion) -> Iterator[Fact]:
    if promotion.fidelity and any(each.code in FAILING_VERDICTS for each in promotion.reasons):
        yield from token_facts("worst", tokens_over_the_floor(promotion.fidelity, _MOST_TOKENS))


def _covered(promotion: Promotion) -> Iterator[Fact]:
    if promotion.fidelity and promotion.coverage:
        yield from coverage_facts(promotion.fidelity.coverage)


def _replay(promotion: Promotion) -> Iterator[Fact]:
    if replay := promotion.replay:
        how = "which showed it again" if replay.is_confirmed else "not tried again"
        yield "replay", f"{plural(replay.requests, 'request')} of {replay.scenario}, {how}:"
        yield "", shlex.join(replay.command)


def _requirements(promotion: Promotion) -> Iterator[Fact]:
    for each in promotion.requirements:
        if each.status != "pending":
            word = "ok" if each.status == "proven" else each.status.upper()
            detail = each.detail.removeprefix(f"{each.name.split()[-1]}: ")
            yield badge(each.status, word), f"{each.name}: {detail}"
    if rest := [each.name for each in promotion.requirements if each.status == "pending"]:
        yield "not done", ", ".join(rest)


def _lane(promotion: Promotion) -> Iterator[Fact]:
    if promotion.runtime:
        yield "lane", describe_lane(promotion.runtime) + _with_changes(promotion.lane_changes)
    if promotion.untested:
        chosen = [name.partition(".")[2] for name in promotion.untested if name.startswith(_CHOSEN)]
        basics = (n for n in ("engine", "build", "model", "patch") if n in promotion.untested)
        named = [*basics, *chosen][:_MOST_SETTINGS]
        rest = plural(len(promotion.untested) - len(named), "more setting")
        yield "untested", f"shared with {promotion.reference}: {', '.join(named)} and {rest}"


def _places(promotion: Promotion) -> Iterator[Fact]:
    folder = shell_path(promotion.run_dir)
    launches = f"{promotion.launches} launch{'' if promotion.launches == 1 else 'es'}"
    yield "evidence", f"{folder}  ({launches}, {promotion.elapsed_s:.0f} s)"
    if promotion.ledger_entry:
        stands = "  (it stands until the lane changes)" if promotion.corrupted_tasks else ""
        yield "ledger", shell_path(promotion.ledger_entry) + stands
    if promotion.next_step:
        yield "continue", f"laneproof promote --resume {folder}"


def _figures(promotion: Promotion) -> Iterator[tuple[str, str]]:
    proven = sum(each.status == "proven" for each in promotion.requirements)
    yield "requirements proven", f"{proven}/{len(promotion.requirements)}"
    if counts := [task.metrics for task in promotion.tasks.values()]:
        first = sum(m.first_attempt_passes for m in counts)
        yield "at the first attempt", f"{first:,}/{sum(m.judged_repeats for m in counts):,}"
    if promotion.fidelity:
        yield from fidelity_figures(promotion.fidelity)
    for each in promotion.speed.over if promotion.speed else ():
        yield f"the speed of {each.lane}", f"{each.ratio.value:.2f}×"


def _speeds(promotion: Promotion) -> Section:
    bars = []
    if speed := promotion.speed:
        verdict = fidelity_badge(promotion.fidelity) if promotion.fidelity else None
        bars = [Bar(promotion.lane, speed.estimate.value, badge=verdict)]
        for each in speed.over:
            rate = statistics.geometric_mean(each.tok_s)
            bars.append(Bar(each.lane, rate, badge=Badge("to beat", "plain")))
    return Section(
        "Lanes by speed and fidelity",
        [Bars("Lane", bars)] if bars else [],
        "In normally tokenized text, on cold and varied prompts, over launches that took turns.",
    )


def _about_the_lane(state: CampaignState, promotion: Promotion) -> list[Section]:
    folder, found = Path(state.folder), promotion.fidelity
    ours, theirs = state.evidence(CANDIDATE), state.evidence(REFERENCE)
    if not (ours and found):
        return [what_ran(run.manifest, "the lane") for run in state.candidate_runs[-1:]]
    runs = OpenRun(
        *(folder / run.name for run in state.candidate_runs if run.launch.engine), within=folder
    )
    # A narrow verdict passes over rejects, but what the audit found in them is still shown.
    narrow = promotion.scope == "narrow"
    audit = AuditedTokens(ours, [*filter(None, [theirs])], state.scores(), found, strict=narrow)
    return lane_sections(
        runs, [audit], role="the lane", tasks=promotion.tasks, gated=promotion.promoted_for
    )


def _untested(promotion: Promotion) -> Section:
    shared = ", ".join(promotion.untested)
    return Section(
        "Untested",
        [Facts([("shared", shared)])] if shared else [],
        f"{promotion.reference} has these too, so a fault in one of them would not show.",
    )


def revocation_report(done: Revocation) -> Report:
    tasks = [
        (each.task, f"now goes to {each.now}" if each.now else "has no promoted lane now")
        for each in done.tasks
    ]
    return Report(
        kind="revocation",
        subject=done.lane,
        verdict=Badge("revoked", "plain"),
        headline=f"{done.lane}  {done.reason}",
        summary=[facts_section(tasks)],
        places=[("ledger", shell_path(done.ledger_entry))],
    )


def status_report(status: Status) -> Report:
    """What verification found, the promoted lanes, and the history."""
    where = shown(Path(status.ledger))
    verdict, said = NO_VERDICT, "" if status.promoted else f"Nothing is promoted in {where}."
    notes = [note.message for note in status.notes]
    if status.problems or status.verified:
        notes += [said] if said else []
        verdict = badge("verified")
        said = f"{where}: all evidence is whole, and every promotion follows from its rows today"
    if status.problems:
        verdict = badge("not verified" if status.verified else "damaged")
        said = f"{where}: {plural(len(status.problems), 'problem')}"
    sections = [facts_section((each.entry or "", each.message) for each in status.problems)]
    for model in dict.fromkeys(grant.model for grant in status.promoted):
        rows = [_promoted_row(grant) for grant in status.promoted if grant.model == model]
        table = Table(["Task", "Lane", "Speed", "Since"], rows, needs_head=False)
        sections.append(
            Section(model or "a model with no name", [table], heading=badge("promoted"))
        )
    if rows := [*map(_history_row, status.history)]:
        table = Table(["When", "Entry", "Decision", "Lane", "Why"], rows, needs_head=False)
        sections.append(Section("", [table], heading=Badge("history", "plain")))
    return Report("status", said, verdict, notes=notes, summary=sections)


def _promoted_row(grant: PromotedLane) -> TableRow:
    covered = (
        grant.coverage or "what its policy asked for; it was promoted before scenarios were run"
    )
    limits = [*grant.doubts, f"covers {covered}"]
    if grant.lane_changes:
        limits.insert(0, f"not as its file stands, but with {', '.join(grant.lane_changes)}")
    if grant.scope == "narrow":
        limits.append(f"under {grant.grammar}; {NOT_CLEARED}")
    if grant.concessions:
        limits.append(f"under a weaker policy than the default: {', '.join(grant.concessions)}")
    speed = f"{grant.tok_s:6.1f} tok/s" if grant.tok_s else ""
    when = f"{grant.recorded_at:%Y-%m-%d}, entry {grant.entry}"
    return TableRow([grant.task, badge("promoted", grant.lane), speed, when], limits)


def _history_row(event: Event) -> TableRow:
    said = event.reasons[0].message if event.reasons else f"for {', '.join(event.tasks)}"
    said += " only" if (event.kind, event.scope) == ("promoted", "narrow") else ""
    said += f" (withdrawn by {event.withdrawn_by})" if event.withdrawn_by else ""
    said += f" (found by {event.found_by})" if event.found_by != "promote" else ""
    said += " (stands)" if event.stands else ""
    when = f"{event.recorded_at:%Y-%m-%d %H:%M}"
    return TableRow([when, event.entry, badge(event.kind), event.lane, said])
