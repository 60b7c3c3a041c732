"""Auditing several runs on one launch of the reference, and of each control.

Each run is left with an audit as whole as if it had been alone, which opens without the others.
"""

import contextlib
import shutil
import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import Suite
from laneproof.errors import DefinitionError
from laneproof.fidelity.audit import assess_stored, audit_against, new_audit, reference_setup, saved
from laneproof.fidelity.baseline import Baseline, load_reference
from laneproof.fidelity.controls import measure_noise
from laneproof.fidelity.kept import recall_or_launch_controls
from laneproof.fidelity.records import Fidelity, Strictness
from laneproof.records import disk
from laneproof.records.attempt import Problem
from laneproof.records.scores import output_key
from laneproof.records.store import SCORES, RunStore, StoredRun
from laneproof.runner.contact import with_its_engine
from laneproof.runner.context import Context
from laneproof.runner.dates import on_the_day_of
from laneproof.runner.launch import ActiveLaunch, launched
from laneproof.runner.setup import Setup


def audit_all(
    run_dirs: Sequence[Path],
    reference: RunRequest,
    strictness: Strictness,
    folder: Path | None,
    context: Context,
) -> list[Fidelity]:
    """With a `folder`, the audits are numbered within it, and otherwise each is in its run."""
    runs = [*map(StoredRun, run_dirs)]
    for at, run in enumerate(runs):
        run.manifest()  # so that a folder which is no run is the first thing said
        deque(run.attempts(), maxlen=0)  # and damage too, before it ends the launch for all
        if any(run.folder.samefile(other.folder) for other in runs[:at]):
            raise DefinitionError(f"{shown(run.folder)}: is named twice")
    reference = with_its_engine(reference, context.observer)
    lane, baseline = load_reference(Suite.at(reference.suite), reference.lane, reference.lane_flags)
    setup = reference_setup(reference, lane, runs)
    audits = {
        run: new_audit(run, lane, folder and folder / f"{number}-{run.folder.name}")
        for number, run in enumerate(runs, 1)
    }
    for own in audits.values():
        with disk.writing(own.folder):
            own.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="laneproof-audit-") as scratch:
        shared = StoredRun(Path(scratch))
        refusals = _score(runs, setup, baseline, shared, strictness, context)
        for run, own in audits.items():
            _copy(shared, own, run, refusals.get(run))
    return [saved(assess_stored(r, [own], strictness), own.folder) for r, own in audits.items()]


def _score(
    runs: Sequence[StoredRun],
    setup: Setup,
    baseline: Baseline | None,
    shared: StoredRun,
    strictness: Strictness,
    context: Context,
) -> dict[StoredRun, Problem]:
    """Gives the runs that the reference could not take, which keep no other from its verdict."""
    refusals, taken = {}, [*runs]

    def verdicts() -> list[Fidelity]:
        return [assess_stored(run, [shared], strictness) for run in taken]

    def score(launch: ActiveLaunch, _: object = None) -> None:
        for run in runs:
            context.observer.say(f"Scoring {shown(run.folder)}")
            try:
                launch.score([run])
            except DefinitionError as error:
                refusals[run] = Problem.of(error)
                taken.remove(run)
        if taken:  # and only their prompts are sure to suit it
            suiting = reference_setup(setup.request, setup.definitions.lane, taken)
            launch.attempts.definitions = suiting.definitions

    with contextlib.suppress(KeyboardInterrupt):
        if baseline:
            dated = on_the_day_of((a for run in runs for a in run.attempts()), context)
            audit_against(baseline, setup, taken, shared.folder, verdicts, dated, score)
            return refusals
        with launched(setup, shared.folder, context, with_result=False) as launch:
            launch.start()
            score(launch)
            if taken:
                measure_noise(launch, taken, verdicts)
        recall_or_launch_controls(launch, taken, verdicts, context)
    return refusals


def _copy(shared: StoredRun, own: StoredRun, run: StoredRun, refusal: Problem | None) -> None:
    """Of the other runs' scores, it gets only those by which a control measured noise."""
    with disk.writing(own.folder):
        for path in shared.folder.iterdir():
            if path.is_dir():
                shutil.copytree(path, own.folder / path.name, dirs_exist_ok=True)
            elif path.name != SCORES:
                shutil.copyfile(path, own.folder / path.name)
    wanted = {output_key(attempt) for each in (run, shared) for attempt in each.attempts()}
    wanted |= {scored.control.of for scored in shared.scores() if scored.control}
    with contextlib.closing(RunStore.reopen(own.folder)) as store:
        for scored in shared.scores():
            if scored.control or scored.saw_nan or scored.key in wanted:
                store.append_scores(scored)
        if refusal:
            manifest = store.manifest()
            launch = manifest.launches[-1].model_copy(update={"ending": "failed", "error": refusal})
            store.save(manifest.model_copy(update={"launches": [*manifest.launches[:-1], launch]}))
