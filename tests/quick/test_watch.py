"""Watching a running server."""

import itertools
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import laneproof
from laneproof.definitions.request import RunRequest
from laneproof.errors import DefinitionError, TransientError
from laneproof.reports.watch import watch_report
from laneproof.watch.driver import WatchRequest, watch
from support.busy import BusyEngine, BusyStage
from support.played import codes, said, status

URL = {"base_url": "http://127.0.0.1:9"}


class Served(BusyStage):
    """`rounds` changes how the server behaves, from the round with each number on."""

    def __init__(self, workspace, monkeypatch):
        super().__init__(workspace, monkeypatch)
        monkeypatch.setattr("support.busy._GATHERING_S", 0.001)
        workspace.write("lanes/fast.toml", 'engine = "vllm-server"\nmodel = "org/model"')
        self.rounds, self.attached, self.numbers = {}, itertools.count(1), itertools.count(1)
        policy = {"scenarios": False}
        assert laneproof.baseline("plain", "base", "status", policy=policy, context=self.context)
        self.launches.clear()

    def start_engine(self, lane, env, log):
        if not lane.attaches:
            return BusyEngine(lane, self)
        self.quirks["fast"] = self.rounds.get(next(self.attached), self.quirks["fast"])
        if self.quirks["fast"].get("is_down"):
            raise TransientError("cannot connect", code="connection_failed")
        engine = BusyEngine(lane, self)
        engine.numbers = self.numbers
        return engine

    def watch(self, **more):
        run = RunRequest(lane="fast").with_changes({"lane_flags": URL})
        return watch(WatchRequest(run=run, reference="base", every_s=0, **more), self.context)


@pytest.fixture
def stage(workspace, monkeypatch):
    return Served(workspace, monkeypatch)


def test_a_healthy_server_is_quiet_and_the_reference_is_never_started(stage):
    done = stage.watch(rounds=40)
    assert (done.passed, done.state, done.rounds) == (True, "healthy", 40)
    assert set(stage.launches) == {"fast"}
    assert not (stage.workspace.folder / "ledger").exists()
    assert not (stage.workspace.folder / "runs").exists()


def test_corruption_is_confirmed_at_once_and_withdraws_the_promotion(stage):
    assert stage.briefly()
    stage.rounds = {4: {"slips_free": True}}

    done = stage.watch()

    assert (done.state, done.rounds, done.worst_token.index) == ("corrupted", 4, 5)
    assert "withdraws" in said(done.notes, "ledger")
    found = status(verifying=True)
    assert (found.promoted, found.history[-1].found_by, found.problems) == ([], "watch", [])


def test_what_it_finds_bars_the_lane_as_laneproof_starts_it_too(stage):
    stage.lane("fast")
    assert stage.briefly()
    stage.workspace.write("lanes/fast.toml", 'engine = "vllm-server"\nmodel = "org/model"')
    stage.rounds = {1: {"slips_free": True, "runs_as": "graph"}}
    assert stage.watch().state == "corrupted"

    stage.lane("fast")
    stage.quirks.clear()
    assert codes(stage.briefly().reasons) == ["refusal_stands"]
    assert stage.briefly(override="the card was replaced")


def test_a_baseline_of_other_weights_withdraws_no_promotion(stage):
    stage.quirks["fast"] = {"weights": "coarse"}
    assert stage.briefly()
    with pytest.raises(DefinitionError, match="other weights"):
        stage.watch()


def test_one_stray_token_raises_no_alarm_but_a_fault_that_recurs_does(stage):
    stage.quirks["fast"] = {"slips_every": [10**6, 30]}
    assert stage.watch(rounds=20).passed
    stage.quirks["fast"] = {"slips_every": [89, 40]}
    assert stage.watch(rounds=100).state == "corrupted"


@pytest.mark.parametrize(
    ("noise", "state"), [(0.0008, "healthy"), (0.0014, "unsure"), (0.003, "corrupted")]
)
def test_a_shift_that_changes_no_token_is_judged_by_its_size(stage, noise, state):
    stage.quirks["fast"] = {"batch_noise": noise}
    assert stage.watch(rounds=2).state == state


def test_a_shift_that_begins_later_is_never_called_healthy(stage):
    stage.rounds = {3: {"batch_noise": 0.2}}
    assert stage.watch(rounds=6).state in ("unsure", "corrupted")


@pytest.mark.parametrize("change", [{"version": "2"}, {"loaded": "org/other"}, {"slots": 2}])
def test_a_server_that_is_not_what_was_promoted_has_changed(stage, change):
    assert stage.briefly()
    stage.rounds = {1: change}

    done = stage.watch()

    assert (done.state, done.rounds) == ("changed", 1)
    assert (
        "watch has since found its server changed" in status(verifying=True).promoted[0].doubts[0]
    )


def test_without_a_promotion_a_change_is_from_the_first_round(stage):
    stage.rounds = {3: {"version": "2", "slips_free": True}}
    assert "played 2, not 1" in said(stage.watch().reasons, "lane_changed")


def test_a_restart_is_waited_for_and_an_outage_is_not(stage):
    stage.rounds = {2: {"is_down": True}, 4: {}, 6: {"is_down": True}}
    done = stage.watch()
    assert (done.state, done.rounds, watch_report(done).ending) == ("unreachable", 8, "engine")
    assert codes(done.notes) == []


def test_it_can_carry_on_with_metrics_and_a_command_and_records_a_finding_once(stage):
    hostile = {"says": "$(touch owned) is `touch owned`."}
    stage.rounds = {2: hostile, 4: {}, 6: hostile, 7: {}}
    command = 'echo "$LANEPROOF_WATCH_PREVIOUS>$LANEPROOF_WATCH_STATE" >>changes'

    done = stage.watch(rounds=8, keep_going=True, metrics="lane.prom", on_change=command)

    folder = stage.workspace.folder
    assert (done.passed, done.rounds, len(status().history)) == (False, 8, 1)
    assert (folder / "changes").read_text().split() == [
        "healthy>corrupted",
        "corrupted>healthy",
    ] * 2
    assert not (folder / "owned").exists()
    families = text_string_to_metric_families((folder / "lane.prom").read_text())
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["laneproof_watch_state", "fast", "healthy"] == 1
    assert samples["laneproof_watch_rounds_total", "corrupted", "fast"] == 3


def test_garbage_that_follows_a_harmless_departure_is_caught_by_the_checks(stage, monkeypatch):
    def garbled(engine, text, *_):
        return text[:-12] + "\ufffd" * 3

    judge = laneproof.watch.rounds.Oracle.judge
    monkeypatch.setattr(BusyEngine, "spoiled", garbled)
    monkeypatch.setattr(
        "laneproof.watch.rounds.Oracle.judge",
        lambda *given: replace(judge(*given), fidelity="inconclusive", reasons=[]),
    )
    assert codes(stage.watch(rounds=1).reasons) == ["replacement_character"]


def test_mistakes_are_said_before_any_round(stage):
    stage.workspace.write("notes.txt", "mine")
    with pytest.raises(DefinitionError, match="holds something else"):
        stage.watch(metrics="notes.txt")
    for reference, flags, problem in [("base", {}, "--base-url"), ("plain", URL, "baseline")]:
        run = RunRequest(lane="fast").with_changes({"lane_flags": flags})
        with pytest.raises(DefinitionError, match=problem):
            watch(WatchRequest(run=run, reference=reference), stage.context)
    assert stage.launches == []
