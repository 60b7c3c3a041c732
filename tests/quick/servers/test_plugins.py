"""An engine from a package of its own: the example in docs/lanes.md, and plug-ins gone wrong."""

import json
import os
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from laneproof.definitions.suite import BUILT_IN
from laneproof.engines.fingerprint import configuration
from support import played, scripted_server

SECTION = (BUILT_IN / "docs/lanes.md").read_text().partition("## Adding an engine")[2]
EXAMPLE = dict(re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", SECTION))
KEY = "acme-key-0123456789"


def install(workspace, name, engines, source):
    """Lay a package out as pip would, on the path of the workspace's commands."""
    module = name.replace("-", "_")
    info = f"site/{module}-1.0.dist-info"
    lines = "".join(f"{engine} = {target}\n" for engine, target in engines.items())
    workspace.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    workspace.write(f"{info}/entry_points.txt", f"[laneproof.engines]\n{lines}")
    workspace.write(f"site/{module}.py", source)
    workspace.env["PYTHONPATH"] = str(workspace.folder / "site")


def uninstall(workspace):
    shutil.rmtree(workspace.folder / "site")


@pytest.fixture
def acme(workspace):
    project = tomllib.loads(EXAMPLE["pyproject.toml"])["project"]
    engines = project["entry-points"]["laneproof.engines"]
    install(workspace, project["name"], engines, EXAMPLE["laneproof_acme.py"])
    server = shlex.join([sys.executable, scripted_server.__file__, str(workspace.folder)])
    workspace.write("bin/acme-server", f'#!/bin/sh\nexec {server} "$@"\n').chmod(0o755)
    workspace.write("server.json", json.dumps({"key": KEY}))
    workspace.env["PATH"] += f"{os.pathsep}{workspace.folder / 'bin'}"
    workspace.env |= {"ACME_API_KEY": KEY, "ACME_FUSION": "1"}
    workspace.script()
    workspace.write("lanes/mine.toml", 'engine = "acme"\nmodel = "org/m"\noptions.page_size = 16')
    return workspace


def launch_of(workspace, run="run"):
    return workspace.read_json(f"{run}/manifest.json")["launches"][0]


def test_the_example_runs_a_task_and_the_run_opens_without_it(acme):
    ran = acme.run("--json", lane="mine")
    assert ran.status == 0, ran.stderr
    assert ran.json["runtime"]["engine"] == "acme"
    findings = launch_of(acme)["preflight"]["findings"]
    assert {finding["check"]: finding["status"] for finding in findings}["regex"] == "proven"
    assert "--page-size 16" in (acme.folder / "run/engine.log").read_text()
    assert launch_of(acme)["fingerprint_parts"]["environment"]["ACME_FUSION"] == "1"
    assert KEY not in (acme.folder / "run/manifest.json").read_text()
    assert acme.engine_processes_left() == []

    uninstall(acme)
    assert acme.laneproof("report", "run").status == 0
    assert "on acme" in (acme.folder / "run/report.html").read_text()
    assert "ready" in acme.laneproof("export", "run", "--format", "csv").stdout
    assert acme.laneproof("recheck", "run").status == 0
    refused = acme.laneproof("doctor", "mine")
    assert refused.status == 2
    assert (
        'lanes/mine.toml: engine: no engine "acme" is installed '
        "(installed: embedded, llama-server, openai, sglang, vllm, vllm-server)"
    ) in " ".join(refused.stderr.split())


def test_a_plug_ins_cache_is_in_its_fingerprint_but_not_in_its_configuration(acme):
    for run in ("a", "b"):
        flags = ["--lane", "mine", "--task", "word", "--run-dir", run, "--cache-root", f"{run}-c"]
        assert acme.laneproof("run", *flags).status == 0
    a, b = launch_of(acme, "a"), launch_of(acme, "b")
    assert a["environment"]["ACME_CACHE_DIR"] == str(acme.folder / "a-c")
    assert a["fingerprint"] != b["fingerprint"]
    assert configuration(a["fingerprint_parts"]) == configuration(b["fingerprint_parts"])


def test_a_broken_plug_in_stops_only_the_lanes_that_name_it(workspace):
    install(workspace, "broken", {"acme": "broken:ACME"}, "import acme_kernels")
    workspace.script()
    workspace.write("lanes/mine.toml", 'engine = "acme"\nmodel = "org/m"')
    refused = workspace.run(lane="mine")
    assert refused.status == 2
    assert (
        'the package broken cannot provide the engine "acme": loading broken:ACME raised '
        "ModuleNotFoundError: No module named 'acme_kernels'"
    ) in " ".join(refused.stderr.split())
    assert workspace.laneproof("list").status == 0
    assert workspace.run().status == 0


@pytest.mark.parametrize(
    ("engine", "source", "message"),
    [
        ("acme", "SPEC = 3", "other:SPEC is not an EngineSpec"),
        ("acme", "raise SystemExit(0)", "loading other:SPEC raised SystemExit"),
        ("vllm", "", 'laneproof and other each register an engine "vllm"'),
    ],
)
def test_an_entry_point_that_cannot_be_used_is_named(workspace, engine, source, message):
    install(workspace, "other", {engine: "other:SPEC"}, source)
    workspace.write("lanes/mine.toml", f'engine = "{engine}"\nmodel = "org/m"')
    refused = workspace.laneproof("doctor", "mine")
    assert refused.status == 2
    assert message in " ".join(refused.stderr.split())


PLAYED = """
import itertools
from collections import defaultdict
from types import SimpleNamespace

from laneproof.plugin import EngineSpec
from support.played import PlayedEngine

clock = itertools.count(1_800_000_000, 10)
stage = SimpleNamespace(launches=[], requests=0, quirks=defaultdict(dict), clock=clock)
SPEC = EngineSpec(
    launcher=lambda lane, env, log: PlayedEngine(lane, stage),
    cache_variable="PLAYED_CACHE",
    project="played.cpp",
)
"""


def test_a_promotion_verifies_and_exports_without_its_plug_in(workspace):
    install(workspace, "in-process", {"played": "in_process:SPEC"}, PLAYED)
    (workspace.folder / "site/support").symlink_to(Path(played.__file__).parent)
    workspace.write("tasks/status.toml", played.TASK)
    workspace.write("grammars/status.regex", r"[A-Z][a-z ]{2,30}\.")
    workspace.write("validators/shop.py", played.VALIDATOR)
    workspace.write("policy.toml", "repeat = 4\nprobes.requests = 10\nscenarios = false")
    for lane, mode in (("fast", "graph"), ("plain", "eager")):
        workspace.write(f"lanes/{lane}.toml", f'engine = "played"\nmodel = "o/m"\nmode = "{mode}"')
    flags = "--reference plain --task status --policy policy.toml --run-dir promotion"
    promoted = workspace.laneproof("promote", "fast", *flags.split())
    assert promoted.status == 0, promoted.stdout + promoted.stderr

    uninstall(workspace)
    verified = workspace.laneproof("status", "--verify")
    assert verified.status == 0, verified.stdout + verified.stderr
    assert "fast" in verified.stdout
    assert workspace.laneproof("report", "promotion").status == 0
    payload = workspace.laneproof("export", "promotion", "--format", "localmaxxing")
    assert payload.json["engineName"] == "played.cpp"
