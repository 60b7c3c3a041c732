"""Starting a sweep, or resuming one. Either gives a result, however the sweep ends.

Only a mistake found before anything was started is raised.
"""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from laneproof.analysis.ranking.result import sweep_result
from laneproof.campaigns.sweep.launches import Stopped, Sweeper
from laneproof.checks.judge_process import JudgeProcess
from laneproof.definitions.files import beside, shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.request import RunRequest
from laneproof.definitions.sweep import SweepPlan, plan_sweep
from laneproof.engines.environment import lane_environment, masker_for
from laneproof.errors import DefinitionError
from laneproof.masking import Masker
from laneproof.records import disk
from laneproof.records.store import RESULT, new_run_id
from laneproof.records.sweep import Sweep
from laneproof.records.sweep_store import SWEEP, StoredSweep, SweepManifest
from laneproof.running.identity import changed_in
from laneproof.running.observer import Observer
from laneproof.running.run import refuse_masked_options

# These change no measurement, so a resumed sweep takes them as they now are.
_MAY_CHANGE: dict[str, Any] = {
    **dict.fromkeys(["reference", "baseline", "judge", "noise"], True),
    "lanes": {"__all__": {"deadlines"}},
}


class PreparedSweep:
    """All that can be settled, and all that can go wrong, before an engine starts."""

    def __init__(self, file: Path, request: RunRequest) -> None:
        self.file, self.request = beside(Path.cwd(), str(file)), request.in_its_suite()
        self.plan = plan = plan_sweep(self.file, self.request)
        self._resumed: Path | None = None
        self._maskers: list[Masker] = []
        lanes = [*map(self._masked, plan.lanes)]
        reference = plan.reference and self._masked(plan.reference)
        self.stored_plan = plan.model_copy(update={"lanes": lanes, "reference": reference})

    @classmethod
    def resuming(
        cls, folder: Path, file: Path | None = None, request: RunRequest | None = None
    ) -> "PreparedSweep":
        """`request` holds whatever flags were given again; the rest are the sweep's own."""
        before = StoredSweep(folder).manifest()
        again = request.anchored().given() if request else {}
        request = RunRequest.model_validate(before.request).with_changes(again)
        refuse_masked_options(folder, request)
        prepared = cls(file or Path(before.file), request)
        old, new = map(_measuring, (before.plan, prepared.stored_plan))
        if changed := changed_in(old, new):
            raise DefinitionError(
                f"{shown(folder)}: cannot resume, for its definitions have changed: "
                f"{changed}. Put them back, or start a new sweep"
            )
        judge = {"judge": before.plan.judge}  # or a new baseline would overturn the verdicts
        prepared.plan = prepared.plan.model_copy(update=judge)
        prepared.stored_plan = prepared.stored_plan.model_copy(update=judge)
        prepared._resumed = folder
        return prepared

    def check_validators(self) -> None:
        """Running does this too."""
        JudgeProcess(self.plan.tasks()).close()

    def run(
        self,
        folder: Path | None = None,
        observer: Observer | None = None,
        command: Sequence[str] = (),
    ) -> Sweep:
        observer, sweep_id = observer or Observer(), new_run_id(self.file.stem)
        stored = StoredSweep(self._resumed or folder or Path("runs", sweep_id))
        sweeper = Sweeper(stored, self.plan, self.stored_plan, self.request, observer, command)
        with contextlib.closing(sweeper), disk.locked(stored.folder):
            self._save(stored, sweep_id, command)
            observer.say(f"Sweep folder: {shown(stored.folder)}")
            ending: dict[str, object] = {}
            try:
                sweeper.run()
            except KeyboardInterrupt:
                ending = {"interrupted": True, "passed": False}
            except Stopped as stopped:
                ending = {"error": stopped.problem, "passed": False}
            result = sweep_result(stored.folder).model_copy(update=ending)
            disk.replace(stored.folder / RESULT, result.model_dump_json(indent=2) + "\n")
            if result.complete:
                shutil.rmtree(stored.caches, ignore_errors=True)
        return result

    def _save(self, stored: StoredSweep, sweep_id: str, command: Sequence[str]) -> None:
        if self._resumed:
            before = stored.manifest()
            sweep_id, command = before.sweep_id, before.command
        elif any(stored.folder.iterdir()):
            raise DefinitionError(
                f"{shown(stored.folder)}: is not empty; choose another folder, "
                "or continue a sweep there with --resume"
            )
        words, request = list(command), self.request.given()
        for masker in self._maskers:
            words, request = masker.data(words), masker.data(request)
        manifest = SweepManifest(
            sweep_id=sweep_id,
            command=words,
            file=str(self.file),
            request=request,
            plan=self.stored_plan,
        )
        disk.replace(stored.folder / SWEEP, manifest.model_dump_json(indent=2) + "\n")

    def _masked(self, lane: Lane) -> Lane:
        self._maskers.append(masker_for(lane, lane_environment(lane)))
        return Lane.model_validate(self._maskers[-1].data(lane.model_dump()))


def _measuring(plan: SweepPlan) -> dict[str, object]:
    return plan.model_dump(exclude=_MAY_CHANGE)
