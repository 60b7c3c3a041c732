"""A campaign in the terminal: its plan beforehand, and afterwards its decision and evidence."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from laneproof.definitions.files import shown
from laneproof.fidelity.records import FAILING_VERDICTS
from laneproof.printable import plural
from laneproof.promotion.plan import CACHES, DEFAULT_TASK
from laneproof.promotion.records import (
    CANDIDATE,
    NOT_CLEARED,
    PROBES,
    REFERENCE,
    Campaign,
    Promotion,
    Showing,
    Step,
)
from laneproof.reports.console import Fact, line, show_facts
from laneproof.reports.fidelity_summary import token_facts
from laneproof.reports.run_summary import describe_lane

DECISION_STYLES: dict[str, str] = {
    "promoted": "bold green",
    "refused": "bold red",
    "inconclusive": "bold yellow",
}
_MARKS: dict[Showing, tuple[str, str]] = {
    "proven": ("ok", "green"),
    "failed": ("FAILED", "bold red"),
    "unknown": ("UNKNOWN", "bold yellow"),
    "pending": ("not reached", "dim"),
}
_MOST_SETTINGS, _MOST_TOKENS = 8, 2
_CHOSEN = ("options.", "environment.")


def show_plan(out: Console, campaign: Campaign) -> None:
    named = {
        key: f"{lane.name} ({lane.mode})" if lane.mode else lane.name
        for key, lane in campaign.lanes.items()
    }
    tasks = ", ".join(campaign.promoted_for)
    goal = f"  {named[CANDIDATE]} for {tasks}, against {named[REFERENCE]}"
    out.print(line(("PLAN", "bold"), goal))
    names = max(len(step.name) for step in campaign.steps)
    lanes = max(map(len, named.values()))
    for number, step in enumerate(campaign.steps, 1):
        label = f"  {number:>2}  {step.name:<{names}}  {named[step.lane]:<{lanes}}  "
        out.print(line(label, (_work(step), "dim")))
    ahead = [step.plan for step in campaign.steps if step.lane == CANDIDATE]
    work = [(campaign.tasks[task], n) for plan in ahead for task, n in plan.repeats_of.items()]
    requests, tokens = sum(n for _, n in work), sum(task.max_tokens * n for task, n in work)
    said = f"{requests} requests and up to {tokens:,} tokens of the lane, besides warm-ups"
    show_facts(out, [("in all", f"{said}; it stops once refusal is certain")])
    for note in _about_the_plan(campaign):
        out.print(line(("  note       ", "yellow"), note))


def _work(step: Step) -> str:
    asked = [f"{n} x {task.replace(PROBES, 'probes')}" for task, n in step.plan.repeats_of.items()]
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
    if str(campaign.lanes[REFERENCE].cache_root).endswith(f"{CACHES}/{REFERENCE}"):
        yield "the reference gets a new compile cache, which the lane cannot have spoiled"


def with_changes(changes: list[str]) -> str:
    return f", with {', '.join(changes)}" if changes else ""


def headline(promotion: Promotion) -> str:
    """What follows the decision and the lane's name."""
    if promotion.reasons:
        return promotion.reasons[0].message
    speeds = {t: r.metrics.effective_accepted_output_tok_s for t, r in promotion.tasks.items()}
    tasks = ", ".join(f"{t} ({rate:.1f} tok/s)" if rate else t for t, rate in speeds.items())
    return f"for {tasks}{'' if promotion.free_form_cleared else ' only'}"


def show_promotion(out: Console, promotion: Promotion) -> None:
    word = "INTERRUPTED" if promotion.interrupted else promotion.decision.upper()
    style = DECISION_STYLES[promotion.decision]
    out.print(line((word, style), f"  {promotion.lane}  {headline(promotion)}"))
    show_facts(out, _tokens(promotion))
    for note in promotion.notes:
        out.print(line(("  note       ", "yellow"), note.message))
    _show_requirements(out, promotion)
    if promotion.runtime:
        show_facts(
            out, [("lane", describe_lane(promotion.runtime) + with_changes(promotion.lane_changes))]
        )
    show_facts(out, [*_untested(promotion), *_whereabouts(promotion)])


def _tokens(promotion: Promotion) -> Iterator[Fact]:
    found = promotion.fidelity
    if found and any(reason.code in FAILING_VERDICTS for reason in promotion.reasons):
        worst = [t for t in found.worst_tokens if t.margin > found.noise_floor.limits["margin"]]
        for token in worst[:_MOST_TOKENS]:
            yield from token_facts("worst" if token is worst[0] else "", token)


def _show_requirements(out: Console, promotion: Promotion) -> None:
    reached = [each for each in promotion.requirements if each.status != "pending"]
    for each in reached:
        mark, style = _MARKS[each.status]
        detail = each.detail.removeprefix(f"{each.name.split()[-1]}: ")
        out.print(line((f"  {mark:<10} ", style), (f"{each.name}: ", "bold"), detail))
    if rest := [each.name for each in promotion.requirements if each.status == "pending"]:
        show_facts(out, [("not done", ", ".join(rest))])


def _untested(promotion: Promotion) -> Iterator[Fact]:
    if promotion.untested:
        chosen = [name.partition(".")[2] for name in promotion.untested if name.startswith(_CHOSEN)]
        basics = (n for n in ("engine", "build", "model", "patch") if n in promotion.untested)
        named = [*basics, *chosen][:_MOST_SETTINGS]
        rest = plural(len(promotion.untested) - len(named), "more setting")
        yield "untested", f"shared with {promotion.reference}: {', '.join(named)} and {rest}"


def _whereabouts(promotion: Promotion) -> Iterator[Fact]:
    folder = shlex.quote(shown(Path(promotion.run_dir)))
    launches = f"{promotion.launches} launch{'' if promotion.launches == 1 else 'es'}"
    yield "evidence", f"{folder}  ({launches}, {promotion.elapsed_s:.0f} s)"
    if promotion.ledger_entry:
        stands = "  (it stands until the lane changes)" if promotion.corrupted_tasks else ""
        yield "ledger", shlex.quote(shown(Path(promotion.ledger_entry))) + stands
    if promotion.next_step:
        yield "continue", f"laneproof promote --resume {folder}"
