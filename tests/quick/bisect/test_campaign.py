"""Whole bisections, on an engine that is played in the test's own process."""

import dataclasses
from pathlib import Path

import pytest

from laneproof.bisect import driver
from laneproof.bisect.lanes import BisectRequest
from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import Suite
from laneproof.errors import DefinitionError, EngineError
from support.played import PlayedEngine, Stage

FOLDER = Path("found")
TEXT = "All systems are operational, and every card is warm."
FAULT = {"slips_every": (1, 0)}
ROUNDING = {"tied_at": range(999)}


class Engine(PlayedEngine):
    def __init__(self, lane, stage):
        super().__init__(lane, stage)
        self.info = dataclasses.replace(self.info, build_sha256=self.does.get("build"))

    def spoiled(self, text, number, request):
        if code := self.does.get("fails_with"):
            raise EngineError("the engine failed", code=code)
        return super().spoiled(text, number, request)


class Bench(Stage):
    """`plain`, and `tuned` with more variables. `does` maps a launch to the engine's behaviour."""

    def __init__(self, workspace, monkeypatch):
        super().__init__(workspace, monkeypatch)
        workspace.write("tasks/free.toml", 'prompt = "Report on the lab."\nmax_tokens = 40')

    def start_engine(self, lane, env, log):
        self.quirks[lane.name] = {"says": TEXT, "lists_ties": True} | self.does(lane, env)
        return Engine(lane, self)

    def differ(self, count, *when, top=""):
        """`when` pairs some variables with what an engine does that has them all."""
        env = "".join(f'K{n} = "1"\n' for n in range(count))
        self.workspace.write("lanes/tuned.toml", f'extends = "plain"\n{top}\n[env]\n{env}')
        self.does = lambda _, env: {
            key: value
            for names, does in when
            if env.keys() >= set(names.split())
            for key, value in does.items()
        }

    def also(self, more):
        before = self.does
        self.does = lambda lane, env: before(lane, env) | more(lane, env)

    def interrupt(self, launch):
        self.also(lambda *_: {"interrupted_at": 1} if len(self.launches) + 1 == launch else {})

    def bisect(self, folder=FOLDER, **more):
        asked = {"run": RunRequest(tasks=["free"]), "probes": [], "max_requests": 20} | more
        return driver.bisect(
            BisectRequest(good="plain", bad="tuned", **asked), folder, self.context
        )

    def resume(self):
        return driver.resume(FOLDER, {}, None, self.context)


@pytest.fixture
def bench(workspace, monkeypatch):
    return Bench(workspace, monkeypatch)


def outcomes(found):
    return [trial.outcome for trial in found.trials]


def reverted():
    return load_lane(Suite.at(None), "found/reverted.toml", LaneFile())


def test_a_pair_that_strikes_request_40_is_found_and_a_resumed_bisection_repeats_no_start(bench):
    bench.differ(2, ("K0 K1", {"slips_every": (999, 40)}))
    bench.interrupt(3)
    assert bench.bisect(max_requests=90).interrupted

    found = bench.resume()

    assert [(c.settings, c.inseparable) for c in found.causes] == [(["env.K0", "env.K1"], [])]
    assert outcomes(found) == ["clean", "faulty", None, "clean", "clean", "faulty", "clean"]
    assert len(bench.launches) == 7


def test_a_mix_that_crashes_is_skipped_and_one_that_cannot_score_is_audited(bench):
    both = FAULT | {"crashes_at": None, "tied_at": (), "scores": True}
    bench.differ(
        2, ("K0", ROUNDING | {"scores": False}), ("K1", {"crashes_at": 2}), ("K0 K1", both)
    )

    found = bench.bisect()

    assert (found.guilty, found.causes[0].inseparable) == (["env.K0", "env.K1"], ["env.K0"])
    mixes = [(trial.role, trial.outcome) for trial in found.trials[2:5]]
    assert mixes == [("mix", "clean"), ("audit", None), ("mix", "skipped")]


def test_a_bad_lane_that_only_rounds_otherwise_has_nothing_to_blame(bench):
    bench.differ(2, ("K0", ROUNDING))
    found = bench.bisect()
    assert (found.status, "no fault shows" in found.reason) == ("inconclusive", True)
    assert bench.launches == ["plain", "tuned", "plain"]


def test_the_only_setting_is_convicted_by_a_mix(bench):
    bench.differ(1, ("K0", FAULT))
    found = bench.bisect()
    assert (found.guilty, found.trials[2].applied) == (["env.K0"], ["env.K0"])
    assert (found.trials[2].role, found.trials[2].outcome) == ("mix", "faulty")


@pytest.mark.parametrize("fault", [FAULT, {"fails_with": "engine_hang"}])
def test_the_only_setting_is_not_blamed_for_what_the_bad_lanes_launch_alone_does(bench, fault):
    bench.differ(1)
    bench.also(lambda lane, _: fault if lane.name == "tuned" else {})
    found = bench.bisect()
    assert (found.status, found.guilty) == ("inconclusive", [])
    assert outcomes(found) == ["clean", "faulty", "clean"]
    assert not (FOLDER / "reverted.toml").exists()


def test_the_reverted_lane_has_the_deadlines_that_the_clean_mix_ran_with(bench):
    bench.differ(2, ("K0", FAULT), top="deadlines = { attempt_s = 1, startup_s = 9000 }")
    assert bench.bisect().guilty == ["env.K0"]
    assert (reverted().deadlines.attempt_s, reverted().deadlines.startup_s) == (600, 9000)


def test_the_note_on_a_guilty_secret_says_whose_value_to_supply(bench):
    bench.differ(2)
    for lane, value in [("plain", "shape_and_dtype"), ("tuned", "shape_only")]:
        bench.lane(lane, f'env.CACHE_KEY = "{value}"')
    bench.also(lambda _, env: FAULT if env["CACHE_KEY"] == "shape_only" else {})
    assert bench.bisect().notes[0].message.endswith("with plain's value of env.CACHE_KEY")


def test_a_mix_that_breaks_down_otherwise_than_the_bad_lane_is_skipped(bench):
    crash = {"fails_with": "engine_crash"}
    bench.differ(3, ("K0", {"fails_with": "out_of_memory"}), ("K1", crash))
    found = bench.bisect()
    assert found.guilty == ["env.K1"]
    assert (found.trials[2].applied, found.trials[2].outcome) == (["env.K0"], "skipped")


@pytest.mark.parametrize(
    ("launch", "part", "named"),
    [(2, "weights", "weights"), (3, "build", "build"), (4, "version", "versions")],
)
def test_a_change_before_resuming_stops_it_until_that_is_put_back(bench, launch, part, named):
    bench.differ(4, ("K3", FAULT))
    bench.interrupt(launch)
    assert bench.bisect().interrupted
    as_it_was = bench.does
    bench.also(lambda *_: FAULT | {part: "another"})

    found = bench.resume()

    assert (found.status, found.guilty, found.error.code) == ("inconclusive", [], "lane_changed")
    assert f"it differs in {named}." in found.error.message
    bench.does = as_it_was
    assert bench.resume().guilty == ["env.K3"]


@pytest.mark.parametrize(("swapped", "guilty"), [(False, ["env.K0"]), (True, [])])
def test_a_mix_must_have_the_weights_of_the_lane_whose_model_it_takes(bench, swapped, guilty):
    bench.differ(1, ("K0", FAULT), top='model = "org/other"')
    bench.also(
        lambda lane, _: {"weights": "org/other" if swapped and bench.launches else lane.model}
    )
    found = bench.bisect()
    assert (found.guilty, found.error is not None) == (guilty, swapped)


def test_a_mix_with_weights_that_neither_lane_has_is_skipped(bench):
    bench.differ(0, top='model = "org/other"\noptions.revision = "next"')
    bench.also(lambda lane, _: {"weights": f"{lane.model}@{lane.options.get('revision')}"})
    bench.also(lambda lane, _: FAULT if "revision" in lane.options else {})
    found = bench.bisect()
    assert (found.error, found.causes[0].inseparable) == (None, found.guilty)
    assert found.trials[2].reason == "it has neither lane's weights"


def test_a_stale_cache_is_convicted_on_a_copy_and_other_mixes_start_empty(bench):
    bench.differ(2, top='cache_root = "stale"')
    kernel = bench.workspace.write("lanes/stale/graphs/kernel", "stale")
    held = {}

    def compiles(lane, env):
        if not lane.cache_root:
            return {}
        cache = Path(env["VLLM_CACHE_ROOT"])
        held[lane.name] = [path.name for path in cache.rglob("*") if path.is_file()]
        bench.workspace.write(cache / lane.name, "compiled")
        return FAULT if "kernel" in held[lane.name] else {}

    bench.also(compiles)

    assert bench.bisect().guilty == ["cache_root"]
    assert (sorted(held["mix-1"]), held["mix-6"]) == (["kernel", "tuned"], [])
    assert sorted(path.name for path in kernel.parents[1].iterdir()) == ["graphs", "tuned"]
    assert (reverted().cache_root, (FOLDER / "cache").exists()) == (None, False)


@pytest.mark.parametrize(("out", "folder"), [("lanes/tuned.toml", "found"), (None, "lanes")])
def test_what_is_in_the_way_is_refused_before_any_start(bench, out, folder):
    bench.differ(2)
    with pytest.raises(DefinitionError, match=r"never overwritten|not an empty folder"):
        bench.bisect(Path(folder), out=out)
    assert bench.launches == []
