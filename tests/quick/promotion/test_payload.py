"""The LocalMaxxing payload."""

from pathlib import Path

import pytest

from laneproof import LaneproofError
from laneproof.reports.localmaxxing import known, payload


def payload_of(done):
    return known(payload(Path(done.run_dir), None, None))


def test_it_holds_the_promoted_lanes_figures_and_guesses_nothing(stage):
    stage.lane("fast", tok_s=94, tensor_parallel_size=4)

    fields, unknown = payload_of(stage.briefly(concurrency=[4]))

    assert (fields["hfId"], fields["engineName"], fields["batchSize"]) == ("org/model", "vllm", 1)
    assert (fields["promptTokens"], fields["outputTokens"]) == (19, 21)
    assert fields["tokSOut"] == pytest.approx(94)
    assert fields["tokSTotal"] == pytest.approx(94 * 40 / 21)
    assert fields["engineFlags"]["tensorParallel"] == 4
    assert fields["engineFlags"]["commandSnippet"].startswith("laneproof promote fast")
    assert "4/4 at the first attempt" in fields["notes"]
    assert {"hardware.vramGb", "hardware.gpuName"} <= set(unknown)


def test_a_narrow_grant_says_what_is_not_cleared(stage):
    fields, _ = payload_of(stage.briefly(narrow={"min_free_tokens": 1}))
    assert "free-form output is not cleared" in fields["notes"]


def test_there_is_none_for_a_lane_that_was_refused_or_has_been_since(stage):
    earlier = stage.briefly()
    stage.quirks["fast"] = {"slips_free": True}
    for done in (earlier, stage.briefly()):
        with pytest.raises(LaneproofError, match="only a promoted lane gets a payload"):
            payload_of(done)


def test_the_command_writes_a_file_once_and_exits_1_without_a_promotion(stage):
    stage.briefly(run_dir="campaign")
    command = ["export", "campaign", "--format", "localmaxxing", "--out", "payload.json"]
    assert stage.workspace.laneproof(*command, "--ledger", "empty").status == 1
    assert [stage.workspace.laneproof(*command).status for _ in range(2)] == [0, 2]
    assert stage.workspace.read_json("payload.json")["tokSOut"] == pytest.approx(100)
