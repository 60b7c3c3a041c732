"""`promote` and `status`, through the real command and the real worker, and the Python API."""

import re
import signal

import pytest

import laneproof
from support.played import said
from support.workspace import finish, wait_until

TEXT = "It is Paris, Tokyo, Rome."
POLICY = """
tasks = ["free"]
repeat = 3
probes = { requests = 3, long = [] }
reference = { known_answers = [] }
scenarios = { max_context = 1024, max_in_flight = 2, skip = ["long_answer"] }
"""
PROMOTE = ["promote", "fast", "--reference", "plain", "--policy", "policy.toml"]


@pytest.fixture
def lanes(workspace):
    def write(**candidate):
        workspace.write("tasks/free.toml", 'prompt = "Report."')
        workspace.write("policy.toml", POLICY)
        workspace.script_lane("fast", "fast", **{"text": TEXT} | candidate)
        workspace.script_lane("plain", "plain", text=TEXT)

    return write


def test_a_campaign_killed_outright_resumes_to_a_promotion_that_verifies(workspace, lanes):
    lanes(at={"7": {"sleep": 60}})
    first = workspace.start(*PROMOTE, "--run-dir", "campaign")
    wait_until(lambda: len(workspace.read_lines("fast/requests.jsonl")) == 7)
    first.send_signal(signal.SIGKILL)
    assert finish(first).stdout.startswith("PLAN  fast for free, against plain")

    done = workspace.laneproof("promote", "--resume", "campaign", "--json")

    assert (done.status, done.json["decision"], done.json["reasons"]) == (0, "promoted", [])
    assert done.json == workspace.read_json("campaign/promotion.json")
    verified = workspace.laneproof("status", "--verify")
    assert (verified.status, verified.stdout.split()[0]) == (0, "VERIFIED")
    assert "lighter test than the default one: repeat 3" in verified.stdout
    workspace.write("tasks/free.toml", 'prompt = "Report."\n[[validators]]\nuse = "json_strict"')
    assert workspace.laneproof("status", "--verify").status == 1


def test_a_refusal_leads_with_its_reason_and_shows_the_token(workspace, lanes):
    lanes(text=TEXT.replace("Rome", "Rope"))

    done = workspace.laneproof(*PROMOTE)

    verdict = done.stdout[done.stdout.index("REFUSED") :]
    assert (done.status, verdict.splitlines()[0]) == (1, "REFUSED  fast  corrupts its output")
    assert "Tokyo, Ro[p]e." in verdict
    assert "it bars this lane until its settings change" in verdict
    assert "do not serve this lane" in verdict
    assert not re.search(r"@|\d\d-screen|self_gap|engine class", verdict)


def test_several_lanes_exit_0_only_if_all_are_promoted(workspace, lanes):
    lanes()
    workspace.script_lane("wrong", "wrong", text=TEXT.replace("Rome", "Rope"))

    done = workspace.laneproof(*PROMOTE, "wrong", "--json")

    assert (done.status, done.json["passed"]) == (1, False)
    assert [each["decision"] for each in done.json["promotions"]] == ["promoted", "refused"]
    assert len(workspace.read_lines("plain/pids")) == len(workspace.read_lines("wrong/pids")) / 2


def test_a_dry_run_starts_and_writes_nothing(workspace, lanes):
    lanes()
    before = set(workspace.folder.rglob("*"))
    done = workspace.laneproof(*PROMOTE, "--dry-run", "--json")
    assert [step["lane"] for step in done.json["steps"]] == ["candidate", "reference"] * 2
    assert (done.status, set(workspace.folder.rglob("*"))) == (0, before)


def test_the_plan_tells_two_modes_of_one_lane_apart(workspace, lanes):
    lanes()
    modes = ["fast", "--mode", "graph", "--reference", "fast", "--reference-mode", "eager"]
    done = workspace.laneproof("promote", *modes, "--policy", "policy.toml", "--dry-run")
    assert done.stdout.startswith("PLAN  fast (graph) for free, against fast (eager)")


def test_a_lane_that_will_not_start_is_an_engine_failure(workspace, lanes):
    lanes(start={"raise": "out of memory"})
    done = workspace.laneproof(*PROMOTE, "--json")
    assert (done.status, done.json["decision"]) == (4, "refused")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repeats = 59", 'policy.toml: unknown key "repeats" (did you mean "repeat"?)'),
        ("pass_rate = 95", "policy.toml: pass_rate: should be less than or equal to 0.9999"),
        ("[speed]\nlaunches = 4", "policy.toml: speed: give a floor, a speedup or both"),
        ("[narrow]", 'policy.toml: "narrow.min_free_tokens" is required'),
        ("[narrow]\nmin_free_tokens = 9\nrequests = 30", "narrow.requests: should be greater"),
        ('tasks = ["statu"]', 'policy.toml: unknown task "statu" (did you mean "status"?)'),
    ],
)
def test_a_mistake_in_a_policy_names_its_place(stage, text, message):
    with pytest.raises(laneproof.LaneproofError) as raised:
        stage.promote(policy=stage.workspace.write("policy.toml", text))
    assert message in str(raised.value)
    assert stage.launches == []


def test_the_api_returns_results_that_are_true_only_if_they_passed(stage, capfd):
    stage.lane("broken", slips_free=True, unready_at=[2])

    results = [
        laneproof.run("fast", "status", repeat=2, plan={"warmup_runs": 0}, context=stage.context),
        laneproof.run("broken", ["status"], repeat=2, context=stage.context),
        laneproof.compare("fast", "plain", probes="fidelity_short", context=stage.context),
        laneproof.compare("broken", "plain", probes="fidelity_short", context=stage.context),
        stage.briefly("fast"),
        stage.briefly("broken"),
    ]

    assert [bool(result) for result in results] == [True, False] * 3
    assert [result.passed for result in results] == [True, False] * 3
    assert repr(results[3]).startswith("<corrupted; ")
    assert "probes.requests 10" in said(results[4].notes, "weak_policy")
    assert capfd.readouterr() == ("", "")


def test_an_engines_failure_is_a_result_and_a_bad_argument_an_error(stage):
    stage.quirks["fast"] = {"will_not_start": True}
    assert laneproof.run("fast", "status", context=stage.context).error.code == "out_of_memory"
    with pytest.raises(laneproof.LaneproofError, match='did you mean "options"'):
        laneproof.run("fast", "status", lane_changes={"option": {}}, context=stage.context)
