"""A baseline: a sealed run of a reference, with its scores and those of its controls.

Whatever uses one takes a copy, so that its own evidence stays whole without it.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from laneproof.definitions.base import parse
from laneproof.definitions.files import beside, read_bytes, shown
from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import LaneFile, load_lane, with_flags
from laneproof.definitions.request import Plan, RunRequest
from laneproof.definitions.suite import Suite
from laneproof.differences import differences, first_few, flat
from laneproof.engines.fingerprint import CACHE_SETTINGS, OWN_CACHES
from laneproof.engines.protocol import Engine
from laneproof.errors import LANE_CHANGED, DefinitionError
from laneproof.fidelity.assessment import assess
from laneproof.fidelity.evidence import Evidence
from laneproof.fidelity.records import Fidelity, Strictness
from laneproof.hashing import sha256_json
from laneproof.keys import key_of
from laneproof.masking.seals import could_be, is_foreign, withholds
from laneproof.processes.log import Log
from laneproof.records import disk
from laneproof.records.attempt import Attempt
from laneproof.records.base import FORMAT_VERSION, Record
from laneproof.records.manifest import Launch, Manifest
from laneproof.records.scores import Scored, ScoredToken, Scores, output_key
from laneproof.records.store import (
    ATTEMPTS,
    MANIFEST,
    SCORES,
    StoredRun,
    read_versioned,
    scores_of,
    write_run,
)
from laneproof.runner.context import Context
from laneproof.runner.dates import on_the_day_of
from laneproof.runner.launch import ActiveLaunch
from laneproof.runner.setup import refuse_masked_options
from laneproof.worker.provenance import weights_sha256
from laneproof.worker.wire import EngineInfo

BASELINE, ITS_RUN = "baseline.json", "reference"

_FILES = (MANIFEST, ATTEMPTS, SCORES)
# These change no output, or are places, whose contents are hashed for themselves.
_NOT_DEFINING: dict[str, Any] = {
    **dict.fromkeys(["name", "deadlines", "public", "api_key_env", "controls", "traits"], True),
    **dict.fromkeys(["python", "program", "cache_root"], True),
    "patch": {"path"},
    "environment": {"__all__": {"env_files": {"__all__": {"path"}}}},
}


class _Seal(Record):
    """`baseline.json`, which is written last."""

    format_version: int = FORMAT_VERSION
    sha256: dict[str, str]


def seal(folder: Path) -> None:
    disk.replace(folder / BASELINE, _Seal(sha256=_hashes(folder)).model_dump_json(indent=2) + "\n")


def _hashes(folder: Path) -> dict[str, str]:
    """A checkout may have changed the line endings."""
    files = (path for name in _FILES if (path := folder / ITS_RUN / name).is_file())
    contents = ((path.name, read_bytes(path).replace(b"\r\n", b"\n")) for path in files)
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents}


def baseline_named(reference: str | None, suite: Suite, within: Path | None = None) -> Path | None:
    """The folder, if `reference` names one and not a lane. `within` is the file that says it."""
    folder = beside(within.parent if within else Path.cwd(), reference) if reference else None
    if folder is None or not os.path.isdir(folder):
        return None
    return folder if (folder / BASELINE).exists() or reference not in suite.names("lane") else None


@dataclass(frozen=True)
class Baseline:
    folder: Path
    manifest: Manifest
    attempts: list[Attempt]
    scores: Scores

    @classmethod
    def of(cls, folder: Path, run: StoredRun) -> Self:
        return cls(folder, run.manifest(), [*run.attempts()], scores_of(run))

    @classmethod
    def at(cls, folder: Path) -> Self:
        sealed, found = read_versioned(folder / BASELINE, _Seal, "a baseline"), _hashes(folder)
        for name in (n for n in _FILES if n not in found or found[n] != sealed.sha256.get(n)):
            fault = "has been altered" if name in found else "is missing"
            raise DefinitionError(
                f"{shown(folder)}: the baseline is damaged: {ITS_RUN}/{name} {fault}. Copy it "
                "again, or make a new one",
                code="baseline_damaged",
            )
        return cls.of(folder, StoredRun(folder / ITS_RUN))

    @property
    def launch(self) -> Launch:
        return self.manifest.launches[-1]

    def lane(self, suite: Suite, flags: LaneFile) -> Lane:
        """From its file, or else as it was stored. Refused if it has changed since."""
        stored, then = self.manifest.definitions.lane, self.manifest.request
        made_by = parse(RunRequest, then, shown(self.folder / ITS_RUN / MANIFEST))
        is_still_there = "/" in str(made_by.lane) and os.path.isfile(str(made_by.lane))
        if file := made_by.lane if is_still_there else suite.names("lane").get(stored.name):
            given = flags.model_dump(exclude_unset=True)
            asked = made_by.with_changes({"lane_flags": {"controls": [], **given}})
            refuse_masked_options(self.folder, asked)
            lane = load_lane(suite, str(file), asked.lane_flags)
        elif withholds(stored.model_dump()):
            raise DefinitionError(
                f"{shown(self.folder)}: some settings of its lane were not stored, as they may "
                f"be secrets; put {stored.name}.toml in the suite's lanes"
            )
        else:
            cache = None if OWN_CACHES in str(stored.cache_root) else stored.cache_root
            bare = stored.model_copy(update={"cache_root": cache, "controls": []})
            lane = with_flags(suite, bare, flags)
        if changed := [*self._changes_in(lane)]:
            raise self._stale(f"lane {lane.name} now differs in {first_few(changed)}")
        return lane

    def _changes_in(self, lane: Lane) -> Iterator[str]:
        """As far as can be told without starting it."""
        stored, engine = self.manifest.definitions.lane, self.launch.engine
        is_local = all(os.path.isabs(each.model or "") for each in (stored, lane))
        idle = _NOT_DEFINING | ({"model": True} if is_local else {})
        apart = differences(*(each.model_dump(exclude=idle) for each in (stored, lane)))
        yield from (path for path, both in apart.items() if not could_be(*both))
        for use in filter(None, [lane.patch, *(f for s in lane.environment for f in s.env_files)]):
            if not use.still_is(Path(use.path)):
                yield shown(Path(use.path))
        weights, then = Path(lane.model or ""), engine and engine.weights_sha256
        if is_local and then and weights.exists() and weights_sha256(weights) != then:
            yield "its weights"

    def start(self, reference: ActiveLaunch, host: ActiveLaunch | None = None) -> None:
        """Refuses a launch that is no longer the baseline's lane."""
        unknown = [path for path, part in flat(self.launch.fingerprint_parts) if is_foreign(part)]
        try:
            reference.start(self.launch, [*CACHE_SETTINGS, *unknown], host)
        except DefinitionError as error:
            if error.code != LANE_CHANGED:
                raise
            raise self._stale(str(error).rpartition(". ")[0]) from None

    def _stale(self, reason: str) -> DefinitionError:
        said = f"the baseline is stale: {reason}. Put that back, or make a new one"
        return DefinitionError(f"{shown(self.folder)}: {said}", code=LANE_CHANGED)

    def _refuse_foreign(self, lane: Lane, ours: EngineInfo | None) -> None:
        def differ(part: str) -> bool:
            both = {getattr(each, part, None) for each in (ours, self.launch.engine)}
            return len(both - {None}) > 1

        if differ("tokenizer_sha256"):
            raise DefinitionError(
                f"{shown(self.folder)}: the baseline cannot judge lane {lane.name}: their "
                "tokenizers differ. Make one with the same model",
                code="tokenizers_differ",
            )
        named = self.manifest.definitions.lane.model
        if named and lane.model == named and differ("weights_sha256"):
            raise self._stale(f"{named} now has other weights")

    def fitting(self, context: Context) -> Context:
        """Its engines are asked the baseline's very prompts, and refused if they cannot be."""

        def start(lane: Lane, env: Mapping[str, str], log: Log) -> Engine:
            engine = context.start_engine(lane, env, log)
            try:
                self._refuse_foreign(lane, engine.info)
            except DefinitionError:
                engine.close()
                raise
            return engine

        source = f"{shown(self.folder)}: the baseline"
        return on_the_day_of(self.attempts, replace(context, start_engine=start), source)

    def for_runs(self, runs: Iterable[StoredRun]) -> Self:
        """Only its noise, unless the runs' prompts are known to be its own, token for token."""
        ours, is_alike = {key_of(a.prompt): a.prompt_token_ids for a in self.attempts}, True
        for run in runs:
            manifest = run.manifest()
            launch = manifest.last_started()
            self._refuse_foreign(manifest.definitions.lane, launch.engine if launch else None)
            asked = ((key_of(a.prompt), a.prompt_token_ids) for a in run.attempts())
            is_alike &= all(ids and ours.get(prompt, ids) == ids for prompt, ids in asked)
        return self if is_alike else replace(self, attempts=[], scores=noise_in(self.scores))

    def copy_to(self, folder: Path, more: Sequence[Manifest] = ()) -> None:
        """As a run with no validators, which can also hold the tasks of `more`."""
        every = (task for each in [*more, self.manifest] for task in each.definitions.tasks)
        tasks = {t.name: t.model_copy(update={"validators": [], "pins": []}) for t in every}
        plan = Plan(warmup_runs=0, repeats_of=dict.fromkeys(tasks, 0))
        changes = {"tasks": [*tasks.values()], "plan": plan}
        launch = self.launch.model_copy(update={"index": 0, "attempts": len(self.attempts)})
        definitions = self.manifest.definitions.model_copy(update=changes)
        write_run(
            folder,
            self.manifest.model_copy(update={"definitions": definitions, "launches": [launch]}),
            # A speed from another day or machine is none to compare with.
            (
                a.model_copy(update={"phase": "warmup"}) if a.phase == "measured" else a
                for a in self.attempts
            ),
            self.scores.values(),
        )

    def verdict_on(self, run: Evidence | None = None) -> Fidelity:
        """By the baseline alone. Without a `run`, that is the verdict on its own outputs."""
        own = Evidence.of(str(self.folder), self.manifest, self.attempts)
        return assess(run or own, [own], self.scores, Strictness())

    def has_scored(self, runs: Iterable[StoredRun]) -> bool:
        outputs = (a for run in runs for a in run.attempts() if a.token_ids is not None)
        return all(output_key(attempt) in self.scores for attempt in outputs)


def noise_in(scores: Scores, beside: Iterable[Scored] = ()) -> dict[str, Scored]:
    """The controls' lines and those that they pair with, with no text, and under keys that no
    output has. So they measure noise anywhere, and neither score nor disclose anything.

    One that matches a line of `beside`, to the last digit, pairs with that instead.
    """
    noise, same = {}, {_bare(line).key: line.key for line in beside if line.tokens}
    for line in scores.values():
        if line.control and line.control.of in scores:
            plain = _bare(scores[line.control.of])
            if plain.key not in same:
                noise[plain.key] = plain
            control = line.control.model_copy(update={"of": same.get(plain.key, plain.key)})
            key = f"{control.of}/{control.identity}"
            noise[key] = Scored(key=key, tokens=[], elapsed_s=0, control=control)
    return noise


def _bare(line: Scored) -> Scored:
    known = [token.model_dump(include={"logprob", "exact", "alone"}) for token in line.tokens]
    tokens = [ScoredToken(text="", **token) for token in known]
    return Scored(key=f"noise-{sha256_json(known)}", tokens=tokens, elapsed_s=0)


def load_reference(
    suite: Suite, reference: str | None, flags: LaneFile, within: Path | None = None
) -> tuple[Lane, Baseline | None]:
    """`reference` names a lane or a baseline, on the command line or in the file `within`."""
    if folder := baseline_named(reference, suite, within):
        baseline = Baseline.at(folder)
        return baseline.lane(suite, flags), baseline
    file = str(suite.find("lane", reference, within)) if within and reference else reference
    return load_lane(suite, file, flags), None
