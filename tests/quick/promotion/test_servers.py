"""Campaigns on lanes that are a command, or somebody else's server."""

from support.played import codes, said


def serve(stage, how):
    stage.workspace.write("lanes/fast.toml", f'engine = "openai"\nmodel = "org/model"\n{how}')


def test_mending_a_commands_program_lifts_its_refusal(stage):
    serve(stage, 'command = "serve"')
    stage.quirks["fast"] = {"program": "broken", "slips_free": True}
    assert codes(stage.briefly().reasons) == ["corrupted"]
    stage.quirks["fast"] = {"program": "broken"}
    assert codes(stage.briefly().reasons) == ["refusal_stands"]
    stage.quirks["fast"] = {"program": "mended"}
    assert stage.briefly()


def test_a_refusal_from_before_programs_were_hashed_still_stands(stage):
    serve(stage, 'command = "serve"')
    stage.quirks["fast"] = {"slips_free": True}
    stage.briefly()
    stage.quirks["fast"] = {"program": "as it was"}
    assert "did not record the server's program" in said(stage.briefly().reasons, "refusal_stands")


def test_a_refusal_filed_under_the_lanes_guess_still_stands(stage):
    serve(stage, 'base_url = "http://127.0.0.1:1"')
    stage.quirks["fast"] = {"slips_free": True}
    stage.briefly(launches=1)
    stage.quirks["fast"] = {"loaded": "org/other"}
    done = stage.briefly(launches=1)
    assert (codes(done.reasons), done.model) == (["refusal_stands"], "org/other")


def test_a_rate_limit_that_a_retry_cured_is_no_fault(stage):
    stage.quirks["fast"] = stage.quirks["plain"] = {"limited_at": [1, 3]}
    assert stage.briefly()


def test_a_rate_limit_that_outlasts_the_retries_refuses_nothing(stage):
    stage.quirks["fast"] = {"limited_at": range(3, 9)}
    done = stage.briefly()
    assert (done.decision, done.error.code) == ("inconclusive", "rate_limited")


def test_the_wait_for_a_rate_limit_is_no_part_of_a_lanes_speed(stage):
    stage.quirks["fast"] = {"in_launch": {2: {"limited_at": [2], "wait_s": 0.3}}}
    assert stage.briefly(speed={"launches": 2, "requests": 1, "floor": 95})


def test_a_refusal_from_before_replays_were_counted_still_stands(stage):
    stage.lane("fast", "")
    stage.quirks["fast"] = {"runs_as": "graph", "slips_free": True}
    stage.briefly()
    stage.quirks["fast"] = {"runs_as": "cudagraph_none", "graphs_cut_to": "NONE"}
    assert codes(stage.briefly().reasons) == ["refusal_stands"]
