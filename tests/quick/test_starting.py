"""Around an engine's start: its weights, its turn on the GPU, and what it says of its caches."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from laneproof import worker
from laneproof.definitions.lane import Lane
from laneproof.engines.downloads import download_notice
from laneproof.engines.gpu_turns import GpuTurns
from laneproof.errors import EngineError, LaneproofError

GB = 10**9
PARTS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
GGUFS = {"mmproj-F16.gguf": 1, "big-BF16.gguf": 9, "F16/big-F16.gguf": 8, "big.Q4_K_M.gguf": 2}
TAKEN = "Free memory on device xpu:0 (3.1/31.9 GiB) on startup is less than desired"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        sizes = {**dict.fromkeys(PARTS, 60 * GB), "pytorch_model.bin": 99 * GB}
        sizes |= {name: size * GB for name, size in GGUFS.items()}
        files = [{"rfilename": name, "size": size} for name, size in sizes.items()]
        self.send_response(200 if "org/big" in self.path else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"id": "org/big", "siblings": files}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def notice(workspace):
    def of(cached=(), env=None, **lane):
        workspace.write("hub/models--org--big/refs/main", "abc")
        for name in cached:
            workspace.write(f"hub/models--org--big/snapshots/abc/{name}", "")
        own = {"HF_HOME": str(workspace.folder), "HF_ENDPOINT": url, "HF_TOKEN": "none"}
        lane = Lane(**{"name": "big", "engine": "vllm", "model": "org/big", **lane})
        return download_notice(lane, own | (env or {}))

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=[0.005], daemon=True).start()
        yield of
        hub.shutdown()


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "download 120.0 GB"),
        ({"cached": ["config.json", PARTS[0]]}, "download 60.0 GB"),
        ({"cached": PARTS, "options": {"revision": "other"}}, "download 120.0 GB"),
        ({"model": "org/unlisted"}, "did not tell"),
        ({"engine": "llama-server"}, "download 2.0 GB"),
        (
            {"engine": "llama-server", "model": "org/big:f16", "cached": ["big-BF16.gguf"]},
            " 8.0 GB",
        ),
    ],
)
def test_weights_that_would_be_downloaded_are_announced(notice, given, said):
    assert said in notice(**given)


@pytest.mark.parametrize(
    "given",
    [
        {"cached": PARTS},
        {"model": "/models/big"},
        {"engine": "llama-server", "model": "org/big:F16", "cached": GGUFS},
        {"engine": "llama-server", "model": "models/missing.gguf"},
        {"env": {"HF_HUB_OFFLINE": "1"}},
        {"engine": "vllm-server", "base_url": "http://127.0.0.1:1"},
    ],
)
def test_others_are_not(notice, given):
    assert notice(**given) is None


class Gpu:
    """After the first lane, each reading is the next of `readings`, and the last for ever."""

    def __init__(self, *readings):
        self.readings, self.said, self.starts = [1 * GB] if readings else [], [], []
        self.turns = GpuTurns(self.used, patience_s=0.6 if len(readings) > 1 else 0)
        self.start()
        self.readings, self.starts = [*readings], []

    def used(self):
        self.readings = self.readings[1:] or self.readings
        return {"GPU 0": self.readings[0]} if self.readings else {}

    def start(self, *failures):
        def start():
            self.starts.append(self.readings[:1])
            if len(self.starts) <= len(failures):
                raise EngineError("it died", code="out_of_memory", log=[failures[0]])
            return "engine"

        try:
            return self.turns.start(start, self.said.append)
        except LaneproofError as error:
            return error.source, error.code


def test_a_lane_starts_once_the_last_ones_memory_is_free():
    gpu = Gpu(30 * GB, 30 * GB, 20 * GB, 1 * GB)
    assert (gpu.start(), gpu.starts) == ("engine", [[1 * GB]])
    assert gpu.said == ["Waiting for 29.0 GB of GPU 0 to be freed"]


def test_memory_that_stays_taken_is_not_charged_to_the_next_lane():
    assert Gpu(30 * GB).start(TAKEN) == ("definition", "gpu_busy")
    assert Gpu(30 * GB).start() == "engine"


def test_a_lane_that_does_not_fit_a_free_gpu_has_failed():
    assert Gpu(1 * GB).start(TAKEN) == ("engine", "out_of_memory")


def test_where_memory_cannot_be_read_a_start_that_found_it_taken_is_tried_once_more():
    assert Gpu().start(TAKEN) == "engine"
    assert Gpu().start(TAKEN, TAKEN) == ("engine", "out_of_memory")
    assert Gpu().start("the weights do not fit") == ("engine", "out_of_memory")


def test_a_launch_says_that_it_compiled_that_it_lost_its_graphs_and_that_no_prefix_hit(workspace):
    workspace.script(compiled=True, replays=0)
    workspace.write("tasks/two.toml", 'prompt = "Say it."\nmax_tokens = 20\n')
    flags = ["--task", "two", "--repeat", 1, "--warmup-runs", 0, "--enable-prefix-caching"]

    done = workspace.run(*flags, "--mode", "graph", "--cache-root", "cache", "--json")

    codes = {note["code"] for note in done.json["notes"]}
    assert {"compiled_afresh", "mode_differs", "prefix_cache_unused"} <= codes
    (launch,) = workspace.read_json("run/manifest.json")["launches"]
    assert (launch["engine"]["compiled"], launch["fingerprint_parts"]["graphs"]) == (True, "NONE")
    (started,) = workspace.read_lines("launches.jsonl")
    assert started["env"]["TRITON_CACHE_DIR"] == str(workspace.folder / "cache/triton")


def test_the_worker_does_not_import_laneproof_which_an_engines_python_lacks():
    """The scripted vLLM runs in the tests' own Python, where such an import would work."""
    sources = {file.name: file.read_text() for file in Path(*worker.__path__).rglob("*.py")}
    by_name = re.compile(r"^\s*(?:from|import) laneproof\b", re.MULTILINE)
    assert "vllm_backend.py" in sources
    assert [name for name, text in sources.items() if by_name.search(text)] == []
