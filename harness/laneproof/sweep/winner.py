"""The best cell as a lane file, and the command that promotes it as the sweep ran it."""

from collections.abc import Iterator
from pathlib import Path

import tomli_w

from laneproof.definitions.files import shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import FileKind, Suite
from laneproof.errors import DefinitionError
from laneproof.masking.masker import Masker
from laneproof.records import disk
from laneproof.records.result import Note
from laneproof.runner.lane_writer import LaneWriter
from laneproof.runner.settings import settings_of
from laneproof.sweep.file import OWN, Settings
from laneproof.sweep.plan import SweepPlan, read_sweep
from laneproof.sweep.records import StoredSweep, Sweep

_ROLES = ("best", "reference", "policy")


class Winner:
    """Made when the sweep is planned, for its file may be edited while it runs."""

    def __init__(self, path: Path, request: RunRequest, masker: Masker) -> None:
        self._path, self._file, self._suite = path, read_sweep(path), Suite.at(request.suite)
        # A variable in the shell would reach the reference too, and go untested.
        self._writer = LaneWriter(self._suite, masker, leaves_to_the_shell=False)
        self._notes: list[Note] = []

    def written(
        self, result: Sweep, plan: SweepPlan, stored: StoredSweep, ledger: str | None
    ) -> Sweep:
        """The files that an earlier ending of the sweep left give way, even to none."""
        name = Path(stored.manifest().file).stem
        paths = {role: stored.folder / f"{name}-{role}.toml" for role in _ROLES}
        for path in paths.values():
            with disk.writing(path):
                path.unlink(missing_ok=True)
        if not result.passed:
            return result
        at = [cell.name for cell in plan.cells].index(str(result.best))
        lane, settings = plan.lanes[plan.cells[at].lane], self._settings(at)
        self._notes, command = [], []
        try:
            said = f"{result.best}, the best of {self._path.name}"
            self._write(lane, self._lane_file(settings.lane), paths["best"], said)
            if next(cell for cell in result.cells if cell.name == result.best).on_trust:
                raise DefinitionError('it audited itself; set "reference" in the sweep file')
            command = [
                *("laneproof", "promote", str(paths["best"])),
                *("--reference", self._reference(lane, plan, stored, paths["reference"])),
                *self._work(lane, settings, paths["policy"]),
            ]
            command += ["--suite", str(self._suite.roots[0])] * (self._suite != Suite.at())
            command += ["--ledger", str(Path(ledger).expanduser().absolute())] if ledger else []
        except DefinitionError as error:
            self._note("no_promote_command", f"no command can promote the top-ranked cell: {error}")
        changes = {
            "best_lane": str(paths["best"]) if paths["best"].exists() else None,
            "promote_command": command,
            "notes": [*result.notes, *self._notes],
        }
        return result.model_copy(update=changes)

    def _settings(self, cell: int) -> Settings:
        return [*self._file.combinations()][cell].settings

    def _lane_file(self, name: str | None) -> Path | None:
        name = name or self._file.lane
        return self._suite.find("lane", name, self._path) if name else None

    def _write(self, lane: Lane, parent: Path | None, path: Path, description: str) -> None:
        if not (written := self._writer.write(settings_of(lane), lane, parent, description)):
            raise DefinitionError(f"no lane file can say what the sweep made of {lane.name}")
        text, secrets = written
        disk.replace(path, text)
        if secrets:
            said = f"{shown(path)} holds no secret, so first fill in {', '.join(secrets)}"
            self._note("secrets_left_out", said)

    def _reference(self, best: Lane, plan: SweepPlan, stored: StoredSweep, path: Path) -> str:
        """The lane that audited: its own file, unless flags or a cell's settings lay over that."""
        if plan.reference_folder:
            return plan.reference_folder
        lane = plan.reference or plan.lanes[plan.judge]
        if lane.cache_root and lane.cache_root == best.cache_root:
            lane = lane.model_copy(update={"cache_root": str(stored.caches / "reference")})
        judge = [cell.lane for cell in plan.cells].index(plan.judge)
        parent = self._lane_file(self._file.reference or self._settings(judge).lane)
        if parent and self._loads_to(parent, lane):
            return self._named("lane", parent)
        self._write(lane, parent, path, f"The reference of {self._path.name}")
        return str(path)

    def _loads_to(self, path: Path, lane: Lane) -> bool:
        try:
            return load_lane(self._suite, str(path), LaneFile()) == lane
        except DefinitionError:  # it needs the flags
            return False

    def _work(self, lane: Lane, settings: Settings, policy_file: Path) -> Iterator[str]:
        for task in self._file.tasks:
            yield from ("--task", self._named("task", self._suite.find("task", task, self._path)))
        for key, value in self._file.sampling.model_dump(exclude_unset=True).items():
            yield from (f"--{key.replace('_', '-')}", str(value))
        policy: dict[str, object] = {"launches": 1} if lane.attaches else {}
        if settings.concurrency > 1:
            policy["concurrency"] = [settings.concurrency]
        if policy:
            disk.replace(policy_file, tomli_w.dumps(policy))
            yield from ("--policy", str(policy_file))
        if settings.grammar != OWN:
            said = f'the best cell ran with the grammar "{settings.grammar}", and promote takes'
            self._note("grammar_left_out", f"{said} each task's own; change the tasks first")

    def _named(self, kind: FileKind, path: Path) -> str:
        return path.stem if self._suite.names(kind).get(path.stem) == path else str(path)

    def _note(self, code: str, message: str) -> None:
        self._notes.append(Note(code=code, message=message))
