"""The reports of a promotion and of its plan."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from laneproof.definitions.derived import in_words
from laneproof.engines.fingerprint import OWN_CACHES
from laneproof.fidelity.records import CANDIDATE, FAILING_VERDICTS, REFERENCE
from laneproof.metrics.rows import step_in_words
from laneproof.metrics.statistics import estimate
from laneproof.printable import duration, plural
from laneproof.promotion.plan import DEFAULT_TASK
from laneproof.promotion.records import (
    NOT_CLEARED,
    Campaign,
    Promotion,
    Requirement,
    Step,
    TimeEstimate,
)
from laneproof.promotion.state import CampaignState
from laneproof.promotion.status import Review
from laneproof.reports.document import (
    Badge,
    Bars,
    Criterion,
    Ending,
    Fact,
    Facts,
    Report,
    Section,
    TableRow,
    badge,
    facts_section,
    shell_path,
    table_section,
    verbose,
)
from laneproof.reports.formats.text import shell_line
from laneproof.reports.sections import account, lane_sections
from laneproof.reports.sections.attempts import (
    describe_lane,
    estimate_bar,
    repeat_section,
    what_ran,
)
from laneproof.reports.sections.fidelity import (
    AuditedTokens,
    fidelity_badge,
    fidelity_figures,
    fidelity_section,
    token_facts,
    tokens_over_the_floor,
)
from laneproof.reports.stored import OpenRun, attempt_records

_MOST_SETTINGS, _MOST_TOKENS = 8, 2
_CHOSEN = ("options.", "environment.")
_MEND = "do not serve this lane: mend what was found, and promote it again"
_UNDELIVERED = (
    "gave output that fails its task's checks",
    "read the rejected output in the report. If `laneproof run` shows the same on the reference, "
    "mend the task, or allow a pass_rate in a policy; if not, do not serve this lane",
)
_REFUSALS = defaultdict(
    lambda: ("did not meet the policy", _MEND),
    {
        "ledger": ("was refused for corruption before", _MEND),
        "earlier": ("corrupted its output in an earlier campaign", _MEND),
        "preflight": ("does not do what its tasks rely on", _MEND),
        "mode": ("did not run in the mode that was asked for", _MEND),
        "reference": ("has no independent reference", "mend the reference, and promote it again"),
        "engine": ("failed in its engine", _MEND),
        "task": _UNDELIVERED,
        "varied": _UNDELIVERED,
        "speed": ("is too slow for the policy", "keep the lane that you have"),
    },
)
"""By the requirement that failed: what that means, and what to do."""


def plan_report(campaign: Campaign, time: TimeEstimate) -> Report:
    named = {
        key: f"{lane.name} ({lane.mode})" if lane.mode else lane.name
        for key, lane in campaign.lanes.items()
    }
    steps = (
        TableRow([str(number), step_in_words(step.name), named[step.lane], _work(step)])
        for number, step in enumerate(campaign.steps, 1)
    )
    pace = f"{time.decode_tok_s:g} tok/s and {duration(time.start_s)} a launch"
    pace = f"the reference's {pace}" if time.is_measured else f"a guessed {pace}"
    said = f"about {duration(sum(time.seconds.values()))}, at {pace}"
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
    asked = [f"{n} x {in_words(task).removeprefix('the ')}" for task, n in counts if n]
    if own := step.plan.scenarios:
        asked += ["the scenarios that its settings call for"] * bool(own.built_in)
        asked += (f"the scenario {each.name}" for each in own.written)
    if step.purpose == "baseline":
        return "no launch: judge step 1 by the baseline's stored log-probabilities"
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
        yield f"this is a lighter test than the default one: {less}"
    if campaign.lanes[CANDIDATE].attaches and policy.launches > 1:
        yield "a running server cannot be relaunched, so it needs launches = 1 in a --policy file"
    if str(campaign.lanes[REFERENCE].cache_root).endswith(f"{OWN_CACHES}/{REFERENCE}"):
        yield "the reference gets a new compile cache, which the lane cannot have spoiled"


def promotion_report(promotion: Promotion) -> Report:
    found, reference = promotion.fidelity, promotion.reference
    own = (note for note in promotion.notes if note.message != NOT_CLEARED)
    limits, notes = account.limits_and_notes(own, promotion.passed)
    lane = promotion.lane + _with_changes(promotion.lane_changes)
    return Report(
        kind="promotion",
        subject=lane,
        verdict=badge(promotion.decision),
        reasons=[reason.message for reason in promotion.reasons] or [*_what_passed(promotion)],
        headline=f"{promotion.lane}  {_outcome(promotion)}",
        caveat=NOT_CLEARED if promotion.policy.narrow else None,
        limits=limits,
        compared=account.compared(found, lane, reference),
        scope=[*_scope(promotion)],
        advice=_advice(promotion),
        figures=[*_figures(promotion)],
        criteria=[
            Criterion(r.name, badge("not reached" if r.status == "pending" else r.status), r.detail)
            for r in promotion.requirements
        ],
        notes=notes,
        summary=[
            facts_section([*_tokens(promotion), *_replay(promotion)]),
            verbose(facts_section(_requirements(promotion), "Requirements")),
            verbose(facts_section(_lane(promotion))),
            *([fidelity_section(found)] if found else []),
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
    elif promotion.passed:
        report = replace(report, reasons=[_outcome(promotion), *report.reasons])
    lane = promotion.lane if promotion.lane_changes[1:] else report.subject  # see `compared`
    mode = f" ({reference.mode})" if reference.mode and reference.name == promotion.lane else ""
    return replace(
        report,
        subject=f"{lane} against {reference.name}{mode}",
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


def _outcome(promotion: Promotion) -> str:
    found, reference = promotion.fidelity, promotion.reference
    if promotion.passed and found:
        tasks = account.listed(promotion.promoted_for)
        noun = "tasks" if promotion.promoted_for[1:] else "task"
        only = "" if promotion.free_form_cleared else " only"
        return f"{account.matched(found, reference)}, on the {noun} {tasks}{only}"
    if cause := _cause(promotion):
        said = _REFUSALS[cause.name.split()[0]][0]
        return account.OUTCOMES.get(cause.code, said).format(reference)
    if promotion.next_step:
        return "is not judged yet, as the campaign did not finish"
    return account.OUTCOMES["inconclusive"].format(reference)


def _cause(promotion: Promotion) -> Requirement | None:
    """Corruption is the gravest, and explains the rest."""
    failed = [each for each in promotion.requirements if each.status == "failed"]
    return min(failed, key=lambda each: each.code not in FAILING_VERDICTS, default=None)


def _what_passed(promotion: Promotion) -> Iterator[str]:
    if promotion.fidelity:
        yield account.what_passed(promotion.fidelity)
    for name, task in promotion.tasks.items():
        m = task.metrics
        rate = m.effective_accepted_output_tok_s
        tries = f"{m.first_attempt_passes} of {m.judged_repeats} first tries"
        said = f"{name} passed its checks in {tries}"
        yield said + (f", at {rate:.1f} tok/s" if rate else "")
    yield from (f"its speed is {r.detail}" for r in promotion.requirements if r.name == "speed")


def _scope(promotion: Promotion) -> Iterator[Fact]:
    if found := promotion.fidelity:
        held = found.model_copy(update={"passed": promotion.passed})
        yield from account.scope(held)
    if promotion.decision == "refused" and any(
        r.status == "pending" for r in promotion.requirements
    ):
        yield "not tested", "the rest of the campaign, which stopped once refusal was certain"


def _advice(promotion: Promotion) -> str:
    found, cause = promotion.fidelity, _cause(promotion)
    if promotion.passed and any(promotion.policy.concessions()):
        return "if this reduced test is enough for you, serve it; if not, use the default policy"
    if promotion.passed:
        return "serve it with these very settings. `laneproof watch` can check it while it runs"
    if cause and found and cause.code in FAILING_VERDICTS and found.fidelity in FAILING_VERDICTS:
        return account.advice(found)
    if cause:
        return _REFUSALS[cause.name.split()[0]][1]
    return "resume it, as below" if promotion.next_step else account.UNDECIDED


def _tokens(promotion: Promotion) -> Iterator[Fact]:
    if promotion.fidelity and any(each.code in FAILING_VERDICTS for each in promotion.reasons):
        yield from token_facts("worst", tokens_over_the_floor(promotion.fidelity, _MOST_TOKENS))


def _replay(promotion: Promotion) -> Iterator[Fact]:
    if replay := promotion.replay:
        how = "enough to show the fault" if replay.is_confirmed else "where the fault showed"
        count = plural(replay.requests, "request")
        yield "replay", f"this runs {count} of the scenario {replay.scenario}, {how}:"
        yield "", shell_line(replay.command)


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
    launches = plural(promotion.launches, "launch")
    yield "evidence", f"{folder}  ({launches}, {promotion.elapsed_s:.0f} s)"
    if promotion.ledger_entry:
        stands = (
            "  (it bars this lane until its settings change)" if promotion.corrupted_tasks else ""
        )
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
        bars = [estimate_bar(promotion.lane, speed.estimate, verdict)]
        to_beat = Badge("to beat", "plain")
        bars += (estimate_bar(each.lane, estimate(each.tok_s), to_beat) for each in speed.over)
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
