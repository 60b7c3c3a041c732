"""The embedded engine, on real transformers and outlines."""

from support.engines import EMBEDDED

ONCE = ["--repeat", 1, "--warmup-runs", 0, "--run-dir", "run", "--json"]
ALWAYS_TOKEN_1000 = """
def patch(model):
    def favour(module, inputs, logits):
        logits[..., 1000] += 100
    model.lm_head.register_forward_hook(favour)
"""


def test_the_small_model_delivers_a_page_and_a_json_object(workspace):
    tasks = ["--task", "skeleton_status_html", "--task", "port_json"]

    done = workspace.laneproof("run", *EMBEDDED, *tasks, *ONCE, "--block-size", 16)

    assert done.status == 0, done.stdout + done.stderr
    page, answer = workspace.attempts()
    assert page["text"].endswith("</footer></body></html>")
    assert page["grammar"]["backend"] == "llguidance"
    assert "".join(answer["text"].split()) == '{"host":"atlas","port":8080}'
    runtime = done.json["runtime"]
    assert (runtime["resolved_mode"], len(runtime["model_revision"])) == ("eager", 40)
    assert list(runtime["unhonoured_options"]) == ["block_size"]
    assert {finding["status"] for finding in runtime["preflight"]["findings"]} == {"proven"}


def test_a_patch_changes_what_the_model_computes(workspace, tiny_minimax):
    workspace.write("kernel.py", ALWAYS_TOKEN_1000)
    workspace.write("mine.toml", 'extends = "small-embedded"\npatch = "kernel.py:patch"')
    workspace.write("tasks/go.toml", 'prompt = "Go."\nmax_tokens = 4')
    lane = [*EMBEDDED, "--lane", "mine.toml", "--model", tiny_minimax]

    assert workspace.laneproof("run", *lane, "--task", "go", *ONCE).status == 1

    assert workspace.attempts()[0]["token_ids"] == [1000] * 4


def test_without_a_gpu_graph_mode_is_compiled_and_says_so(workspace, tiny_minimax):
    workspace.write("tasks/go.toml", 'prompt = "Go."\nmax_tokens = 4')
    lane = [*EMBEDDED, "--model", tiny_minimax, "--mode", "graph"]

    done = workspace.laneproof("run", *lane, "--task", "go", *ONCE)

    assert done.json["runtime"]["resolved_mode"] == "cudagraph_none", done.stderr
    assert "mode_differs" in [note["code"] for note in done.json["notes"]]


def test_the_hang_of_outlines_core_on_regex2_meets_the_deadline(workspace, tiny_minimax):
    lane = [*EMBEDDED, "--model", tiny_minimax, "--option", "grammar_backend=outlines_core"]
    task = ["--task", "skeleton_status_html", "--grammar-timeout", 10]

    done = workspace.laneproof("run", *lane, *task, *ONCE)

    assert (done.status, done.json["error"]["code"]) == (4, "engine_hang")
    assert "compiling the grammar regex2" in done.stderr
