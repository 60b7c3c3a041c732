"""Starting a run, or resuming one. Either gives a result, however the run ends.

Only a mistake found before anything was started is raised.
"""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from laneproof.analysis.summary import summarise
from laneproof.checks.judge_process import JudgeProcess
from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import Definitions, RunRequest, resolve
from laneproof.definitions.suite import Suite
from laneproof.engines.environment import lane_environment, masker_for
from laneproof.errors import DefinitionError, StoreError
from laneproof.hashing import sha256_json
from laneproof.markers import marker_for
from laneproof.masking import MASK
from laneproof.records.attempt import Problem
from laneproof.records.manifest import Manifest
from laneproof.records.result import Result
from laneproof.records.store import RunStore, new_run_id
from laneproof.running.default_lane import with_default_lane
from laneproof.running.identity import differences
from laneproof.running.launches import Launcher
from laneproof.running.observer import Observer
from laneproof.running.publishing import publish, refuse_taken
from laneproof.running.questions import prompt_of
from laneproof.running.repeats import Work


def run(
    request: RunRequest,
    run_dir: Path | None = None,
    observer: Observer | None = None,
    command: Sequence[str] = (),
) -> Result:
    observer = observer or Observer()
    request, choice = with_default_lane(request)
    request = request.with_changes({"suite": str(Suite.at(request.suite).roots[0])}).anchored()
    if choice:
        observer.say(choice)
    setup = _Setup(request)
    run_id = new_run_id(setup.definitions.lane.name)
    folder = (run_dir or Path("runs", run_id)).absolute()
    refuse_taken(request, run_id, setup.definitions.tasks, folder)
    manifest = Manifest(
        run_id=run_id,
        command=setup.masker.data(list(command)),
        request=setup.stored_request(),
        definitions=setup.stored_definitions(),
        task_sha256={t.name: sha256_json(t.model_dump()) for t in setup.definitions.tasks},
    )
    with setup.judge() as judge, contextlib.closing(RunStore.create(folder, manifest)) as store:
        return setup.complete(store, manifest, judge, observer)


def resume(
    run_dir: Path, request: RunRequest | None = None, observer: Observer | None = None
) -> Result:
    """`request` holds whatever flags were given again; the rest are the run's own."""
    with contextlib.closing(RunStore.reopen(run_dir)) as store:
        manifest = store.manifest()
        again = request.anchored().given() if request else {}
        setup = _Setup(RunRequest.model_validate(manifest.request).with_changes(again))
        _refuse_changes(store.folder, manifest.definitions, setup)
        refuse_taken(setup.request, manifest.run_id, setup.definitions.tasks, store.folder)
        manifest = manifest.model_copy(update={"request": setup.stored_request()})
        with setup.judge() as judge:
            return setup.complete(store, manifest, judge, observer or Observer())


def _refuse_changes(folder: Path, stored: Definitions, setup: "_Setup") -> None:
    waiting = {"lane": {"deadlines": True, "name": True}}  # these change no output
    old, new = (d.model_dump(exclude=waiting) for d in (stored, setup.stored_definitions()))
    if changed := list(differences(old, new)):
        raise DefinitionError(
            f"{shown(folder)}: cannot resume, for its definitions have changed: "
            f"{', '.join(changed[:8])}. Put them back, or start a new run"
        )
    if MASK in json.dumps(setup.request.lane_flags.options):
        raise DefinitionError(f"{shown(folder)}: a secret --option was not stored; give it again")


class _Setup:
    """All that can be settled, and all that can go wrong, before an engine starts."""

    def __init__(self, request: RunRequest) -> None:
        self.request = request
        self.definitions = resolve(request)
        for task in self.definitions.tasks:
            for case in task.every_case():
                prompt_of(task, case, marker_for(task.name, 0))
        self.env = lane_environment(self.definitions.lane)
        self.masker = masker_for(self.definitions.lane, self.env)

    def stored_request(self) -> dict[str, object]:
        given = self.request.given()
        return {**given, "lane_flags": self.masker.data(given.get("lane_flags", {}))}

    def stored_definitions(self) -> Definitions:
        lane = Lane.model_validate(self.masker.data(self.definitions.lane.model_dump()))
        return self.definitions.model_copy(update={"lane": lane})

    def judge(self) -> JudgeProcess:
        return JudgeProcess(self.definitions.tasks, self.definitions.lane.model)

    def complete(
        self, store: RunStore, manifest: Manifest, judge: JudgeProcess, observer: Observer
    ) -> Result:
        observer.say(f"Run folder: {shown(store.folder)}")
        work = Work.left(self.definitions, store.attempts())
        if any(map(work.involves, work.expected)):
            launcher = Launcher(store, manifest, self.definitions, self.env, self.masker)
            launcher.run(work, judge, observer)
            manifest = launcher.manifest
        result = summarise(manifest, store.attempts(), str(store.folder))
        try:
            publish(store, self.request, self.definitions.tasks, result)
        except StoreError as error:
            problem = result.error or Problem.of(error)
            return result.model_copy(
                update={"passed": False, "status": "incomplete", "error": problem}
            )
        return result
