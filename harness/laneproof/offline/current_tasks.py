"""A stored run's tasks, with the question that was asked then and the judges of today."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.filling import MARKER, argument_slots, uses, values_of
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.definitions.task import Case, Task
from laneproof.definitions.task_file import TaskFlags, load_task
from laneproof.errors import DefinitionError, suggestion
from laneproof.records.manifest import Manifest

JUDGES = ("format", "validators", "checks", "check_deadline_s", "pins")
"""The parts of a task that are today's. All the rest went into generation, and is the run's."""

_FILE_FLAGS = ("prefill", "grammar")


@dataclass(frozen=True)
class TodaysTask:
    task: Task
    path: Path
    asks_otherwise: list[str]
    """The parts of today's file that would put another question to a model."""


def todays_tasks(manifest: Manifest, suite: str | None, given: Sequence[str]) -> list[TodaysTask]:
    """`suite` and the `given` tasks go before whatever the run recorded."""
    stored = manifest.definitions.tasks
    request = RunRequest.model_validate(manifest.request)
    suites = [Suite.at(suite)]
    if suite is None and request.suite and os.path.isdir(request.suite):
        suites.insert(0, Suite.at(request.suite))
    chosen = _by_stored_name(given, [task.name for task in stored])
    recorded = {Path(name).stem: name for name in request.tasks if os.path.isabs(name)}
    found = []
    for task in stored:
        holding = [s for s in suites if _has_its_own(s, task.name)]
        home = (holding or suites)[0]
        reference = chosen.get(task.name, task.name)
        if task.name not in chosen:
            if os.path.isfile(recorded.get(task.name, "")) and not (suite and holding):
                reference = recorded[task.name]
            elif task.name not in home.names("task"):
                raise DefinitionError(
                    f'the run\'s task "{task.name}" is no longer to be found; name the folder of '
                    "its suite with --suite, or its file with --task"
                )
        found.append(todays_task(task, home, reference, request.task_flags))
    return found


def _has_its_own(suite: Suite, name: str) -> bool:
    return suite.roots[0] != BUILT_IN and name in Suite(suite.roots[:1]).names("task")


def _by_stored_name(given: Sequence[str], names: list[str]) -> dict[str, str]:
    if len(given) == len(names) == 1:
        return {names[0]: given[0]}
    chosen = {Path(reference).name.removesuffix(".toml"): reference for reference in given}
    if unknown := sorted(chosen.keys() - names):
        hint = suggestion(unknown[0], names)
        raise DefinitionError(f'--task: the run has no task named "{unknown[0]}"{hint}')
    return chosen


def todays_task(stored: Task, suite: Suite, reference: str, given: TaskFlags) -> TodaysTask:
    # The files that these two flags named may be gone, and their contents are on record anyway.
    flags = given.model_copy(update=dict.fromkeys(_FILE_FLAGS))
    today, path = load_task(suite, reference, flags), suite.find("task", reference)
    cases = {case.id: case for case in today.cases}
    changes = {name: getattr(today, name) for name in JUDGES}
    changes["cases"] = [_with_new_columns(case, cases.get(case.id)) for case in stored.cases]
    task = stored.model_copy(update=changes)
    needed = {slot[1] for slot in argument_slots(today) if today.cases or slot[1] == MARKER}
    for case in task.every_case():
        if missing := needed - values_of(task, case, MARKER if uses(task, MARKER) else None).keys():
            raise DefinitionError(
                f"{shown(path)}: its validators need {{{{{min(missing)}}}}}, for which the run "
                f"holds no value{f' in case {case.id}' if case else ''}; start a new run"
            )
    parts = ["prompt", "system_prompt"]
    parts += (part for part in _FILE_FLAGS if getattr(given, part) is None)
    different = [part for part in parts if getattr(stored, part) != getattr(today, part)]
    return TodaysTask(task, path, [*different, *_changed_cases(stored.cases, cases)])


def _agrees(stored: Case, today: Case) -> bool:
    return all(today.values.get(name, value) == value for name, value in stored.values.items())


def _with_new_columns(stored: Case, today: Case | None) -> Case:
    """A stricter validator may come with a column of its own, for what is still the same case."""
    if today and _agrees(stored, today):
        return Case(id=stored.id, values=today.values | stored.values)
    return stored


def _changed_cases(stored: list[Case], today: dict[str, Case]) -> Iterator[str]:
    ids = [c.id for c in stored if c.id not in today or not _agrees(c, today[c.id])]
    if ids:
        yield f"case{'s' if len(ids) > 1 else ''} {', '.join(ids[:5])}{'...' if ids[5:] else ''}"
