"""`audit` and `compare`, through the real command and the real worker, on scripted engines."""

import pytest

GOOD = "All systems are operational, and every card is warm."
BAD = "All systems are operatiomal, and every card is warm."
ONE_TASK = ["--task", "free", "--probe", "none", "--run-dir", "both"]


@pytest.fixture
def lanes(workspace):
    def write(candidate=None, reference=None):
        workspace.write("tasks/free.toml", 'prompt = "Report."\nmax_tokens = 60')
        workspace.script_lane("fast", "fast", **{"text": GOOD} | (candidate or {}))
        workspace.script_lane("plain", "plain", **{"text": GOOD} | (reference or {}))

    return write


def store_run(workspace, lane, *flags):
    command = ["run", "--lane", lane, "--task", "free", "--repeat", 6, "--run-dir", f"{lane}-run"]
    assert workspace.laneproof(*command, *flags).status == 0
    return f"{lane}-run"


def test_compare_adds_probes_and_passes_a_lane_with_the_same_tokens(workspace, lanes):
    lanes({"text": GOOD[:40]}, {"text": GOOD[:40]})
    flags = ["--task", "free", "--mode", "graph", "--reference-mode", "eager", "--run-dir", "both"]

    done = workspace.laneproof("compare", "fast", "plain", *flags, "--json")

    assert (done.status, done.json["fidelity"]) == (0, "identical"), done.stderr
    assert done.json == workspace.read_json("both/fidelity.json")
    assert done.json["settings_differences"]["mode"] == ["graph", "eager"]
    assert done.json["speed_ratio"]["pairs"] == 3 + 12 + 1
    measured = [a for a in workspace.attempts("both/candidate") if a["phase"] == "measured"]
    assert {a["task"] for a in measured} == {
        "free",
        "fidelity_short",
        "fidelity_long",
        "fidelity_sampled",
    }
    assert not any(attempt["logprobs"] for attempt in measured)
    assert done.json["coverage"]["tokens_with_logprobs"] > 41 * (1 + 12 + 1)
    scenarios = {a["part"]["scenario"] for a in workspace.attempts("both/candidate") if "part" in a}
    assert {"overlap", "long_context"} <= scenarios


def test_two_modes_of_one_lane_are_told_apart(workspace, lanes):
    lanes()
    modes = ["--mode", "graph", "--reference-mode", "eager"]
    done = workspace.laneproof("compare", "fast", "fast", *modes, *ONE_TASK)
    assert "fast (graph) with the reference fast (eager)" in done.stdout


def test_an_option_that_the_engine_echoes_is_named_once(workspace, lanes):
    lanes()
    for lane, length in (("fast", 2048), ("plain", 1024)):
        workspace.write(
            f"lanes/{length}.toml", f'extends = "{lane}"\noptions.max_model_len = {length}'
        )

    done = workspace.laneproof("compare", "2048", "1024", *ONE_TASK)

    assert (
        "settings.max_model_len"
        in workspace.read_json("both/fidelity.json")["settings_differences"]
    )
    assert " ".join(done.stdout.split()).count("max_model_len (2048 against 1024)") == 1


def test_the_probes_suit_a_small_context_and_a_model_without_a_template(workspace, lanes):
    lanes({"generation_prompt": "."}, {"generation_prompt": "."})
    workspace.write("tasks/free.toml", 'prompt = "Report."\nmax_tokens = 60\nprompt_format = "raw"')
    flags = ["--task", "free", "--max-model-len", 300, "--run-dir", "both"]

    assert workspace.laneproof("compare", "fast", "plain", *flags).status != 2

    asked = workspace.attempts("both/candidate")
    assert {a["prompt"]["format"] for a in asked} == {"raw"}
    longest = max((a for a in asked if "part" not in a), key=lambda a: a["prompt_tokens"])
    assert 190 < longest["prompt_tokens"] < 204


def test_one_wrong_token_in_one_request_is_found_and_shown(workspace, lanes):
    lanes({"at": {"2": {"text": BAD}}})

    done = workspace.laneproof("compare", "fast", "plain", *ONE_TASK)

    assert done.status == 1
    assert done.stdout.startswith("CORRUPTED  fast  corrupts its output")
    assert "1 token that the reference would not have chosen" in done.stdout
    assert "free, request 2, token 24:  ...All systems are operatio[m]al, and" in done.stdout
    assert 'the reference expected "n", by 12 nats' in done.stdout
    assert "worst margin" not in done.stdout

    in_full = workspace.laneproof("compare", "both/candidate", "both/reference", "--verbose").stdout
    assert "its checks accepted 3 of 3" in in_full
    assert "worst margin" in in_full


def test_a_near_tie_is_faithful_unless_exactness_is_asked_for(workspace, lanes):
    lanes({"text": BAD}, {"margin": 0.005})
    assert workspace.laneproof("compare", "fast", "plain", *ONE_TASK).status == 0

    again = workspace.laneproof("compare", "both/candidate", "both/reference", "--exact", "--json")

    assert (again.status, again.json["fidelity"]) == (1, "faithful")
    assert len(workspace.read_lines("plain/launches.jsonl")) == 1


def test_audit_scores_each_distinct_output_once_and_leaves_the_run_alone(workspace, lanes):
    lanes({"at": {"4": {"text": BAD}}})
    run = store_run(workspace, "fast")
    before = {path: path.read_bytes() for path in (workspace.folder / run).glob("*.json*")}

    done = workspace.laneproof("audit", run, "--reference", "plain", "--json")

    assert (done.status, done.json["fidelity"]) == (1, "corrupted")
    assert done.json["worst_tokens"][0]["request_number"] == 4
    whole = max(workspace.read_lines("plain/scored.jsonl"))
    assert workspace.read_lines("plain/scored.jsonl").count(whole) == 2
    assert {path: path.read_bytes() for path in before} == before


def test_an_audit_sees_a_fault_that_changes_no_token_only_with_logprobs(workspace, lanes):
    lanes({"own_doubt": 0.4})
    run = store_run(workspace, "fast", "--logprobs")
    done = workspace.laneproof("audit", run, "--reference", "plain", "--json")
    assert (done.status, done.json["fidelity"]) == (1, "drifted")
    assert done.json["signals"]["mean_difference"] == pytest.approx(0.3)


def test_two_stored_runs_are_compared_by_starting_the_reference_again(workspace, lanes):
    lanes({"text": BAD})
    runs = store_run(workspace, "fast"), store_run(workspace, "plain")
    done = workspace.laneproof("compare", *runs, "--json")
    assert (done.status, done.json["fidelity"]) == (1, "corrupted")
    assert done.json["hash_agreement"]["tokens"] == {"compared": 1, "equal": 0}


def test_a_stored_reference_whose_lane_has_changed_is_refused(workspace, lanes):
    lanes({"text": BAD})
    runs = store_run(workspace, "fast"), store_run(workspace, "plain")
    workspace.write("lanes/plain.toml", 'extends = "fast"')
    done = workspace.laneproof("compare", *runs, "--json")
    assert (done.status, done.json["error"]["code"]) == (2, "lane_changed")


@pytest.mark.parametrize(
    ("candidate", "reference", "status", "said"),
    [
        ({"generation_prompt": "[ai]"}, {}, 2, "is not the reference's"),
        ({"at": {"2": {"signal": "SIGKILL"}}}, {}, 4, "killed by SIGKILL"),
        ({}, {"score": {"raise": "no memory for logits"}}, 4, "no memory for logits"),
        ({"text": "Fine."}, {"text": "Fine."}, 3, "only 6 tokens that no grammar forced"),
        ({}, {"at": {"1": {"text": BAD}}}, 3, "the reference is itself broken"),
    ],
)
def test_without_sound_evidence_nothing_passes(
    workspace, lanes, candidate, reference, status, said
):
    lanes(candidate, reference)
    done = workspace.laneproof("compare", "fast", "plain", *ONE_TASK)
    assert (done.status, done.stdout.split()[0]) == (status, "INCONCLUSIVE")
    assert said in done.stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["fast", "plian"], 'did you mean "plain"'),
        (["fast", "plain", "--limit", "margn=1"], 'did you mean "margin"'),
        (["fast", "plain", "--probe", "none"], "name a task"),
        (["./fast", "plain"], "use audit"),
    ],
)
def test_a_mistake_is_refused_before_any_engine_starts(workspace, lanes, arguments, said):
    lanes()
    done = workspace.laneproof("compare", *arguments)
    assert (done.status, said in done.stderr) == (2, True), done.stderr
    assert workspace.read_lines("fast/launches.jsonl") == []
