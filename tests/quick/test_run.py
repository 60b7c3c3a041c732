"""`laneproof run`, through the real command and the real worker, on a scripted engine."""

import hashlib
import json

import pytest

from support.played import EOS
from support.workspace import LAB_COMMAND

SKELETON_TAIL = (
    "</p><ul><li>GPUs ready</li><li>Model loaded</li><li>Benchmarks passing</li></ul>"
    "</section></main><footer>Updated: Ready</footer></body></html>"
)
PAGE = "All systems operational." + SKELETON_TAIL


def note_codes(result):
    return [note["code"] for note in result["notes"]]


def test_the_labs_bare_command_runs_the_default_lane(workspace):
    pieces = {9000 + n: PAGE[len(PAGE) * n // 58 : len(PAGE) * (n + 1) // 58] for n in range(58)}
    workspace.script(
        pieces=pieces,
        every={"text": PAGE, "token_ids": [*pieces, EOS]},
        at={"8": {"text": "All systems", "finish_reason": "length"}},
        generation_prompt="]~b]ai\n<think>\n",
    )
    workspace.write("suite.toml", 'default_lane = "scripted"')

    done = workspace.laneproof("run", *LAB_COMMAND, "--json")

    assert done.status == 0, done.stderr
    result = workspace.read_json("OUT/result.json")
    assert result == done.json
    assert result["runtime"]["resolved_mode"] == "graph"
    counts = {
        "expected_outputs": 30,
        "accepted_outputs": 30,
        "rejected_attempts": 1,
        "first_attempt_passes": 29,
        "accepted_output_tokens": 30 * 59,
        "all_attempt_tokens": 31 * 59,
        "failing_requests": {"0": [8]},
        "cache": "warm",
    }
    assert {key: result["metrics"][key] for key in counts} == counts
    assert result["metrics"]["failure_counts"]["truncated"] == 1
    pages = sorted((workspace.folder / "OUT/sites").glob("*.html"))
    assert len(pages) == 30
    prefill = pages[0].read_text().removesuffix(PAGE)
    assert prefill.startswith("<!DOCTYPE html>")
    request = workspace.read_lines("requests.jsonl")[0]
    assert request["prompt"].endswith(f"]~b]ai\n<think>\n</think>\n\n{prefill}")
    assert request["prompt"].count("<s>") == 1
    assert request["structured_outputs"]["regex"].endswith(SKELETON_TAIL)
    (launch,) = workspace.read_lines("launches.jsonl")
    assert launch["options"]["max_num_batched_tokens"] == 512
    assert launch["options"]["enable_prefix_caching"] is True


def test_an_attempt_is_recorded_whole(workspace):
    workspace.script()
    assert workspace.run("--repeat", 1).status == 0

    warmup, attempt = workspace.attempts()

    ids = [*b"ready", 0x110001]
    assert (warmup["phase"], attempt["phase"]) == ("warmup", "measured")
    assert (attempt["launch"], attempt["request_number"]) == (0, 2)
    assert (attempt["text"], attempt["token_ids"]) == ("ready", ids)
    assert (attempt["generated_tokens"], attempt["normal_tokens"]) == (6, 5)
    assert attempt["token_sha256"] == hashlib.sha256(b"114,101,97,100,121,1114113").hexdigest()
    assert attempt["validation"]["sha256"] == hashlib.sha256(b"ready").hexdigest()
    assert attempt["tok_s"] == pytest.approx(6 / attempt["elapsed_s"])
    assert attempt["prompt_token_ids"] == [0x110000, *b"[user]Say ready.\n[assistant]"]
    assert (attempt["outcome"], attempt["finish_reason"]) == ("accepted", "stop")


def test_output_outside_its_grammar_is_the_engines_fault_and_retrying_cannot_help(workspace):
    workspace.script(text="reedy \x1b[2J[bold]")

    done = workspace.run("--repeat", 2, "--retry-until-pass", 3)

    assert done.status == 1
    measured = [a for a in workspace.attempts() if a["phase"] == "measured"]
    assert [(a["repeat_index"], a["attempt_index"]) for a in measured] == [
        (repeat, attempt) for repeat in range(2) for attempt in range(3)
    ]
    failure = next(
        f for f in measured[0]["validation"]["failures"] if f["code"] == "outside_grammar"
    )
    assert (failure["class"], failure["position"]) == ("engine", 2)
    assert done.stdout.startswith("FAILED")
    assert "retrying cannot help" in done.stdout
    assert "\x1b" not in done.stdout
    assert "[bold]" in done.stdout


def test_a_whole_match_cut_off_by_the_budget_is_not_accepted(workspace):
    workspace.script()
    workspace.write(
        "tasks/lax.toml", 'prompt = "Go."\ngrammar = "word"\n[checks]\noff = ["truncated"]'
    )
    done = workspace.run("--repeat", 1, "--max-tokens", 5, "--json", task="lax")
    assert done.status == 1
    assert workspace.attempts()[-1]["text"] == "ready"
    assert done.json["metrics"]["failure_counts"] == {"truncated": 1}


@pytest.mark.parametrize(
    ("policy", "seeds", "cold"),
    [("same", 1, [False, False]), ("reseed", 2, [False, False]), ("cold", 1, [False, True])],
)
def test_a_retry_follows_its_policy(workspace, policy, seeds, cold):
    workspace.script(at={"1": {"text": "no"}})
    flags = ["--warmup-runs", 0, "--retry-until-pass", 2, "--temperature", 0.7]
    assert workspace.run("--repeat", 2, "--retry-policy", policy, *flags).status == 0

    first, retry, next_repeat = workspace.read_lines("requests.jsonl")

    assert len({first["seed"], retry["seed"]}) == seeds
    assert ["cache_salt" in request for request in (first, retry)] == cold
    assert next_repeat["seed"] not in (first["seed"], retry["seed"])


def test_several_tasks_share_a_launch_and_are_judged_apart(workspace):
    workspace.script()
    workspace.write("tasks/other.toml", 'prompt = "Go."\ngrammar = "other.regex"')
    workspace.write("tasks/other.regex", "set")

    done = workspace.run("--task", "other", "--repeat", 2, "--json")

    assert done.status == 1
    assert {name: task["passed"] for name, task in done.json["tasks"].items()} == {
        "word": True,
        "other": False,
    }
    assert done.json["metrics"]["first_attempt_pass_rate"] == 0.5
    assert len(workspace.read_lines("launches.jsonl")) == 1


def test_no_grammar_sends_none_and_matches_none(workspace):
    workspace.script(text="anything")
    assert workspace.run("--repeat", 1, "--no-grammar").status == 0
    assert workspace.read_lines("requests.jsonl")[0]["structured_outputs"] is None


def test_a_raw_prompt_gets_one_bos_whether_or_not_it_brings_its_own(workspace):
    workspace.script()
    workspace.write("tasks/own.toml", 'prompt = "<s>Say ready."')
    assert workspace.run("--task", "own", "--repeat", 1, "--prompt-format", "raw").status == 0
    assert {r["prompt"] for r in workspace.read_lines("requests.jsonl")} == {"<s>Say ready."}


def test_a_pinned_hash_rejects_another_spelling_of_the_same_text(workspace):
    pieces = {1: "read", 2: "y", 3: "y"}
    workspace.script(
        pieces=pieces, every={"token_ids": [1, 2, EOS]}, at={"3": {"token_ids": [1, 3, EOS]}}
    )
    pin = hashlib.sha256(f"1,2,{EOS}".encode()).hexdigest()

    done = workspace.run("--repeat", 4, "--pin", f"tokens={pin}", "--json")

    assert done.status == 1
    assert done.json["metrics"]["failure_counts"] == {"pin_mismatch": 1}
    stability = done.json["tasks"]["word"]["stability"]
    assert (stability["tokens"]["distinct"], stability["tokens"]["commonest_share"]) == (2, 0.75)
    assert stability["text"]["stable"] is True


def test_what_the_engine_changed_or_switched_off_is_reported(workspace):
    workspace.script(rank_cudagraph="NONE", overrides={"block_size": 64})

    done = workspace.run("--repeat", 1, "--mode", "graph", "--block-size", 256, "--json")

    runtime = done.json["runtime"]
    assert (runtime["requested_mode"], runtime["resolved_mode"]) == ("graph", "cudagraph_none")
    assert runtime["unhonoured_options"] == {
        "block_size": "vLLM used 64 instead of 256",
        "compilation_config.cudagraph_mode": "vLLM's workers used NONE instead of PIECEWISE",
    }
    assert note_codes(done.json) == ["mode_differs", *["option_not_honoured"] * 2]


def test_the_manifest_holds_what_ran_and_no_file_holds_a_secret(workspace):
    secrets = {"HF_TOKEN": "hf_from_the_shell", "MY_API_KEY": "key-from-the-file"}
    workspace.script(start={"print": f"args: {secrets} flag-secret"})
    workspace.env["HF_TOKEN"] = secrets["HF_TOKEN"]
    workspace.write("env.sh", f"export MY_API_KEY={secrets['MY_API_KEY']} MY_KERNEL=fast\n")
    workspace.write("mine.toml", 'extends = "scripted"\nenv_files = ["env.sh"]')

    done = workspace.run("--repeat", 1, "--option", "hf_token=flag-secret", lane="mine.toml")

    assert done.status == 0, done.stderr
    (launched,) = workspace.read_lines("launches.jsonl")
    assert launched["env"].items() >= secrets.items()
    assert launched["options"]["hf_token"] == "flag-secret"
    files = [path for path in (workspace.folder / "run").rglob("*") if path.is_file()]
    stored = "".join(path.read_text() for path in files) + done.stdout + done.stderr
    assert [s for s in [*secrets.values(), "flag-secret"] if s in stored] == []
    manifest = workspace.read_json("run/manifest.json")
    (launch,) = manifest["launches"]
    assert launch["environment"].items() >= {"MY_KERNEL": "fast", "HF_TOKEN": "***"}.items()
    assert launch["engine"]["versions"]["vllm"] == "0.0.scripted"
    grammar = manifest["definitions"]["tasks"][0]["grammar"]
    assert (grammar["text"], grammar["sha256"]) == ("ready", hashlib.sha256(b"ready").hexdigest())


def test_the_fingerprint_follows_the_lane_and_not_the_launch(workspace):
    workspace.script()

    def fingerprint(*flags):
        command = ["run", "--lane", "scripted", "--task", "word", "--repeat", 1, "--json"]
        return workspace.laneproof(*command, *flags).json["runtime"]["fingerprint"]

    first, again, other_option = fingerprint(), fingerprint(), fingerprint("--dtype", "float16")
    workspace.write("lanes/model/model.safetensors", "other weights")

    assert first == again
    assert len({first, other_option, fingerprint()}) == 3
    assert len(list((workspace.folder / "runs").iterdir())) == 4


def test_a_prompt_is_padded_to_its_length_and_each_request_has_its_own_marker(workspace):
    workspace.script(every={"text": "noted"})
    workspace.write("tasks/long.toml", 'prompt = "Note {{marker}}."\npad_to_tokens = 2000')
    assert workspace.run("--repeat", 3, task="long").status == 0

    attempts = workspace.attempts()

    assert all(1980 < len(a["prompt_token_ids"]) <= 2000 for a in attempts)
    assert all(a["prompt"]["user"].endswith(f"Note {a['marker']}.") for a in attempts)
    assert len({a["marker"] for a in attempts}) == 4


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        ({}, ["--option", "max_model_length=9"], 'did you mean "max_model_len"'),
        ({}, ["--max-model-len", 30], "exceed the lane's context of 30"),
        ({}, ["--python", "./nowhere/python"], "there is no program"),
        ({"grammar": {"refuse": "no look-ahead"}}, [], "no look-ahead"),
        ({}, ["--top-p", 7], "--top-p: should be less than or equal to 1"),
        ({}, ["--repeat", 0], "--repeat"),
        ({}, ["--out", "run"], "is the run's folder"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_measured(workspace, script, flags, message):
    workspace.script(**script)
    done = workspace.run(*flags, "--json")
    assert done.status == 2
    assert message in done.stderr
    assert done.json["passed"] is False
    assert workspace.attempts() == []


def test_no_run_takes_anothers_folder_result_or_outputs(workspace):
    workspace.script()
    places = ["--out", "result.json", "--sites-dir", "sites"]
    assert workspace.run("--repeat", 1, *places).status == 0
    before = {p: p.read_bytes() for p in workspace.folder.rglob("*") if p.is_file()}

    for taken in (["--run-dir", "run"], places[:2], places[2:]):
        done = workspace.laneproof("run", "--lane", "scripted", "--task", "word", *taken)
        assert (done.status, taken[1] in done.stderr) == (2, True)

    assert {p: p.read_bytes() for p in workspace.folder.rglob("*") if p.is_file()} == before


def test_a_run_that_never_started_does_not_block_its_own_command(workspace):
    command = ["run", "--lane", "scripted", "--task", "word", "--repeat", 1, "--out", "result.json"]
    workspace.script(start={"raise": "no device"})
    assert workspace.laneproof(*command).status == 4
    assert json.loads((workspace.folder / "result.json").read_text())["passed"] is False
    workspace.script()
    assert workspace.laneproof(*command).status == 0
