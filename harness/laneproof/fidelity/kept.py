"""The baselines that commands keep by themselves, one for each reference, in the suite's folder.

Nobody has vouched for one, and it may be stale. So it never scores a lane: it saves launches.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import lane_chain
from laneproof.definitions.suite import Suite
from laneproof.engines.fingerprint import configuration
from laneproof.errors import LaneproofError
from laneproof.fidelity.baseline import ITS_RUN, Baseline, noise_in, seal
from laneproof.fidelity.controls import Judge, launch_controls
from laneproof.hashing import sha256_json
from laneproof.masking.masker import Masker
from laneproof.records import disk
from laneproof.records.manifest import Launch
from laneproof.records.store import RunStore, StoredRun
from laneproof.runner.context import Context
from laneproof.runner.launch import ActiveLaunch

KEPT = ".baselines"

_ENOUGH_TOKENS = 500


class KeptBaseline:
    """A running server has none, for its fingerprint need not show that it has changed."""

    def __init__(self, lane: Lane, suite: str | None) -> None:
        home = Suite.at(suite)
        chains = (lane_chain(home, Path(file)) for file in lane.controls)
        files = [[file.model_dump() for _, file in chain] for chain in chains]
        defining = Masker().data([lane.model_dump(exclude={"cache_root", "deadlines"}), files])
        self._folder = home.roots[0] / KEPT / f"{lane.name}-{sha256_json(defining)[:12]}"
        self.is_possible = not lane.attaches

    def read(self, of: Launch | None = None) -> Baseline | None:
        """With `of`, only while it has that launch's fingerprint."""
        with contextlib.suppress(LaneproofError):
            kept = Baseline.at(self._folder)
            launches = filter(None, [kept.launch, of])
            if len({configuration(each.fingerprint_parts) for each in launches}) == 1:
                return kept
        return None

    def write(self, baseline: Baseline, context: Context) -> None:
        """It takes over the noise of the one that it replaces, if that still holds."""
        before = self.read(baseline.launch)
        scores = {**noise_in(before.scores if before else {}), **baseline.scores}
        try:
            disk.replace(self._folder.parent / ".gitignore", "*\n")
            replace(baseline, scores=scores).copy_to(self._folder / ITS_RUN)
            seal(self._folder)
        except LaneproofError as error:
            context.observer.say(f"No baseline is kept: {error}")


def recall_or_launch_controls(
    reference: ActiveLaunch, runs: Sequence[StoredRun], judge: Judge, context: Context
) -> None:
    """As `launch_controls`, but a control that was launched for this reference before is not."""
    if reference.record.ending != "finished":
        return
    kept = KeptBaseline(reference.setup.definitions.lane, reference.setup.request.suite)
    if not kept.is_possible:
        launch_controls(reference, runs, judge, context)
        return
    if before := kept.read(reference.record):
        _recall(before, reference, judge)
    known = {line.key for line in reference.store.scores()}
    launch_controls(reference, runs, judge, context)
    lines = {s.key: s for s in reference.store.scores() if not (s.control and s.key in known)}
    # The noise on a corrupted lane's text may be greater than on a healthy one's.
    if (new := noise_in(lines)) and all(f and f.fidelity != "corrupted" for f in judge()):
        base = before or Baseline(reference.store.folder, reference.manifest, [], {})
        kept.write(replace(base, scores={**base.scores, **new}), context)


def _recall(kept: Baseline, reference: ActiveLaunch, judge: Judge) -> None:
    """Not a control that scored far fewer tokens then than it would now."""
    wanting = [found for found in judge() if found and found.noise_floor.wants_controls]
    heard = {control.name for found in wanting for control in found.noise_floor.controls}
    least = min(sum(found.coverage.free_tokens for found in wanting) / 2, _ENOUGH_TOKENS)
    controls = [line.control for line in kept.scores.values() if line.control]
    names = {
        name
        for name in {control.name for control in controls if wanting} - heard
        if sum(len(control.logprobs) for control in controls if control.name == name) >= least
    }
    if names:
        reference.observer.say(f"Noise as measured before, by {', '.join(sorted(names))}")
        lines = {k: s for k, s in kept.scores.items() if not s.control or s.control.name in names}
        with contextlib.closing(RunStore.reopen(reference.store.folder)) as store:
            for line in noise_in(lines, store.scores()).values():
                store.append_scores(line)
