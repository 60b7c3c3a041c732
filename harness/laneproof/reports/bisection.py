"""The report of a bisection: the settings that cause the fault, then the launches that show it."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from laneproof.bisect.records import BISECTION, Bisection, Cause, Setting, Trial
from laneproof.fidelity.audit import evidence_of
from laneproof.fidelity.records import Strictness
from laneproof.printable import plural
from laneproof.records.store import StoredRun, read_versioned, scores_of
from laneproof.reports.document import (
    Fact,
    Report,
    Section,
    TableRow,
    badge,
    facts_section,
    shell_path,
    table_section,
)
from laneproof.reports.sections import lane_sections
from laneproof.reports.sections.attempts import repeat_section, what_ran
from laneproof.reports.sections.fidelity import AuditedTokens, floor_caveat, token_facts
from laneproof.reports.stored import OpenRun, StoredAudit, attempt_records

_REVERT = (
    "the reverted lane is the bad one without its guilty settings: promote it before you serve it"
)
_LONGEST_VALUE, _LONGEST_REASON, _MOST_NAMED = 60, 90, 2


def bisection_report(found: Bisection) -> Report:
    lanes = f"{found.bad} against {found.good}"
    settings = plural(len(found.settings), "differing setting")
    if found.status == "planned":
        return Report(
            "plan", lanes, badge("plan"), [settings], summary=[facts_section(_plan(found))]
        )
    is_found = found.status == "found"
    causes = "; and ".join(" with ".join(cause.settings) for cause in found.causes)
    facts = [fact for cause in found.causes for fact in _cause(found, cause)]
    facts += [
        *_assurance(found),
        ("launches", f"{found.launches}, for {lanes} and their {settings}"),
    ]
    places = [("reverted", found.reverted_lane), ("evidence", found.run_dir)]
    return Report(
        kind="bisection",
        subject=lanes,
        verdict=badge("guilty" if is_found else "inconclusive"),
        reasons=[f"the fault comes from {causes}" if is_found else found.reason or ""],
        headline=causes if is_found else None,
        advice=_REVERT if found.reverted_lane else None,
        figures=[
            ("differing settings", str(len(found.settings))),
            ("launches", str(found.launches)),
        ],
        notes=[note.message for note in found.notes],
        summary=[
            facts_section(facts),
            table_section(["#", "Outcome", "Launch"], (_row(found, t) for t in found.trials)),
        ],
        places=[(label, shell_path(path)) for label, path in places if path],
        interrupted=found.interrupted,
        error=found.error,
        ending="good" if is_found else None,  # the command did what it was asked to
    )


def stored_bisection_report(folder: Path) -> Report:
    """Unlike other verdicts, this one is read as it was stored: only a search can find it."""
    found = read_versioned(folder / BISECTION, Bisection, "a bisection")
    if found.status == "planned":
        said = "it was cut off, or is still going"
        found = found.model_copy(update={"status": "inconclusive", "reason": said})
    settings = (TableRow([s.name, _value(s.good), _value(s.bad)]) for s in found.settings)
    runs = [(trial, StoredRun(folder / Path(trial.run_dir).name)) for trial in found.trials]
    return replace(
        bisection_report(found),
        details=[
            table_section(["Setting", found.good, found.bad], settings, "Differing settings"),
            *_about_the_lanes(found, runs),
        ],
        records=lambda: attempt_records(*(run.folder for _, run in runs)),
    )


def _about_the_lanes(found: Bisection, runs: list[tuple[Trial, StoredRun]]) -> list[Section]:
    """The bad lane's launch, by the scores that the search used for it."""
    judged = {trial.role: (trial, run) for trial, run in runs if trial.outcome}
    if "bad" not in judged:
        return []
    (_, good), (trial, bad) = judged["good"], judged["bad"]
    scorers = [bad] * trial.scored_itself + [good, *(r for t, r in runs if t.role == "audit")]
    scores = scores_of(*scorers)
    strictness = Strictness.model_validate(found.request.get("strictness", {}))
    audit = StoredAudit(bad.folder, evidence_of(bad), [evidence_of(good)], scores, strictness)
    return [
        *lane_sections(OpenRun(bad.folder), [AuditedTokens.of(audit)], role="the bad lane"),
        what_ran(good.manifest(), "the good lane"),
        repeat_section(good.manifest().command),
    ]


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
            yield from token_facts("", filter(None, [trial.worst_token]))
    if cause.inseparable:
        names = ", ".join(cause.inseparable)
        yield "unproven", f"{names}: may be harmless, but the lane could not be tested without it"


def _assurance(found: Bisection) -> Iterator[Fact]:
    if found.also_reverted:
        names = ", ".join(found.also_reverted)
        yield "also", f"reverted, because a trial with it could not be judged: {names}"
    if rate := found.sensitivity:
        if rate.chance_of_missing is None:
            yield (
                "rate",
                f"no one request fails: the fault shows in the averages of {rate.among}",
            )
        else:
            chance = f"{max(rate.chance_of_missing, 0.001):.1%}"
            yield "rate", f"{rate.faults} of {rate.among} requests to {found.bad} show the fault"
            yield (
                "",
                f"a mix is clean after {rate.requests}; the chance of a miss is {chance} or less",
            )
    if found.noise_floor and found.sensitivity:
        yield "noise", floor_caveat(found.noise_floor)


def _row(found: Bisection, trial: Trial) -> TableRow:
    outcome = trial.outcome or ("" if trial.role == "audit" else "cut off")
    what = _which(found, trial)
    if trial.outcome:
        what += f", {plural(trial.requests, 'request')}" + ", scored itself" * trial.scored_itself
    if trial.outcome == "skipped" and trial.reason:
        what += f": {trial.reason.splitlines()[0][:_LONGEST_REASON]}"
    number = Path(trial.run_dir).name.partition("-")[0]
    return TableRow([number, badge(outcome) if outcome else "", what])


def _which(found: Bisection, trial: Trial) -> str:
    names = {"good": found.good, "bad": found.bad, "audit": f"{found.good}, to audit"}
    if trial.role != "mix" or not trial.outcome:
        return names.get(trial.role, "a mix")
    others = [setting.name for setting in found.settings if setting.name not in trial.applied]
    if len(trial.applied) <= min(_MOST_NAMED, len(others)):
        return f"only {' and '.join(trial.applied)}" if trial.applied else "none of them"
    if len(others) <= _MOST_NAMED:
        return f"all but {' and '.join(others)}" if others else "all of them"
    return f"{len(trial.applied)} of them"


def _change(setting: Setting) -> str:
    return f"{setting.name}: {_value(setting.good)} -> {_value(setting.bad)}"


def _value(value: JsonValue) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"...{text[-_LONGEST_VALUE:]}"
