"""A bisection: the guilty settings first, then the launches that convict them."""

import json
import math
import shlex
from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue
from rich.console import Console

from laneproof.bisect.records import Bisection, Cause, Setting, Trial
from laneproof.definitions.files import shown
from laneproof.printable import plural, visible
from laneproof.reports.console import Fact, line, show_facts
from laneproof.reports.fidelity_summary import token_facts

_STYLES = {"faulty": "red", "clean": "green", "skipped": "yellow"}
_LONGEST_VALUE, _LONGEST_REASON, _MOST_NAMED = 60, 90, 2


def show_bisection(out: Console, found: Bisection) -> None:
    lanes = f"{found.bad} against {found.good}"
    settings = plural(len(found.settings), "differing setting")
    if found.status == "planned":
        out.print(line(("PLAN", "bold"), f"  {lanes}: {settings}"))
        show_facts(out, _plan(found))
        return
    if found.status == "found":
        guilty = "; and ".join(" with ".join(cause.settings) for cause in found.causes)
        out.print(line(("GUILTY", "bold red"), f"  {visible(guilty)}"))
    else:
        word = "INTERRUPTED" if found.interrupted else "INCONCLUSIVE"
        out.print(line((word, "bold yellow"), f"  {lanes}: {found.reason}"))
    for cause in found.causes:
        show_facts(out, _cause(found, cause))
    show_facts(out, _assurance(found))
    show_facts(out, [("launches", f"{found.launches}, for {lanes} and their {settings}")])
    for trial in found.trials:
        _show_trial(out, found, trial)
    for note in found.notes:
        out.print(line(("  note       ", "yellow"), note.message))
    places = [("reverted", found.reverted_lane), ("evidence", found.run_dir)]
    show_facts(out, [(label, shlex.quote(shown(Path(path)))) for label, path in places if path])


def _plan(found: Bisection) -> Iterator[Fact]:
    for setting in found.settings:
        yield "settings" if setting is found.settings[0] else "", _change(setting)
    yield "a round", ", ".join(f"{task} ({count})" for task, count in found.round.items())
    count = len(found.settings)
    # Both lanes, the halvings, the suspect alone, and the bad lane without it.
    most = 2 + (math.ceil(math.log2(count)) + 2 if count > 2 else 2)
    yield "launches", f"{most} for one guilty setting, or fewer; more for a pair, or a skipped mix"


def _cause(found: Bisection, cause: Cause) -> Iterator[Fact]:
    label = "cause" if len(cause.settings) == 1 else "together"
    for setting in (setting for setting in found.settings if setting.name in cause.settings):
        yield label, _change(setting)
        label = ""
    for trial in found.trials:
        if trial.role == "mix" and trial.applied == cause.settings and trial.reason:
            yield "shows as", trial.reason
            yield from token_facts("", trial.worst_token) if trial.worst_token else ()
    if cause.inseparable:
        names = visible(", ".join(cause.inseparable))
        yield "unproven", f"{names}: may be innocent, for the rest was skipped without it"


def _assurance(found: Bisection) -> Iterator[Fact]:
    if found.also_reverted:
        names = visible(", ".join(found.also_reverted))
        yield "also", f"reverted, since a mix with it was skipped: {names}"
    if rate := found.sensitivity:
        if rate.chance_of_missing is None:
            yield (
                "rate",
                f"none: it shows in means or log-probabilities, over {rate.among} requests",
            )
        else:
            chance = f"{max(rate.chance_of_missing, 0.001):.1%}"
            yield "rate", f"{rate.faults} of {rate.among} requests to {found.bad} show the fault"
            yield (
                "",
                f"a mix is clean after {rate.requests}; the chance of a miss is {chance} or less",
            )
    if found.noise_floor and found.sensitivity:
        yield "floor", f"for {found.noise_floor.precision}; a fault below it cannot be seen"


def _show_trial(out: Console, found: Bisection, trial: Trial) -> None:
    outcome = trial.outcome or ("" if trial.role == "audit" else "cut off")
    what = _which(found, trial)
    if trial.outcome:
        what += f", {plural(trial.requests, 'request')}" + ", scored itself" * trial.scored_itself
    if trial.outcome == "skipped" and trial.reason:
        what += f": {trial.reason.splitlines()[0][:_LONGEST_REASON]}"
    number = Path(trial.run_dir).name.partition("-")[0]
    out.print(line((f"{number:>12} ", "dim"), (f"{outcome:<8}", _STYLES.get(outcome, "")), what))


def _which(found: Bisection, trial: Trial) -> str:
    names = {"good": found.good, "bad": found.bad, "audit": f"{found.good}, to audit"}
    if trial.role != "mix" or not trial.outcome:
        return names.get(trial.role, "a mix")
    others = [setting.name for setting in found.settings if setting.name not in trial.applied]
    if len(trial.applied) <= min(_MOST_NAMED, len(others)):
        return visible(f"only {' and '.join(trial.applied)}") if trial.applied else "none of them"
    if len(others) <= _MOST_NAMED:
        return visible(f"all but {' and '.join(others)}") if others else "all of them"
    return f"{len(trial.applied)} of them"


def _change(setting: Setting) -> str:
    return visible(f"{setting.name}: {_value(setting.good)} -> {_value(setting.bad)}")


def _value(value: JsonValue) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"...{text[-_LONGEST_VALUE:]}"
