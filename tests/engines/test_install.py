"""laneproof as a user gets it: in a clean environment, away from the checkout, with no extra."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from support.engines import LLAMA_BIN, ROOT
from support.workspace import LAB_COMMAND


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` of a new environment that has the wheel, and whatever the wheel asks for."""
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    build = ["wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT]
    subprocess.run([*pip, *build], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    install(folder / "env/bin", *folder.glob("*.whl"))
    return folder / "env/bin"


def install(bin_, *what):
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", bin_ / "python"]
    pins = ["--constraint", ROOT / "requirements/dev.txt"]
    subprocess.run([*pip, "install", "--no-compile", *pins, *what], check=True)


def laneproof(bin_, workspace, *arguments):
    env = {name: value for name, value in workspace.env.items() if name != "PYTHONPATH"}
    command = [bin_ / "laneproof", *map(str, arguments)]
    return subprocess.run(command, cwd=workspace.folder, env=env, capture_output=True, text=True)


def test_the_wheel_runs_the_main_job_and_all_that_needs_no_engine(installed, workspace, gguf):
    program = LLAMA_BIN / "llama-server"
    lane = f'engine = "llama-server"\nprogram = "{program}"\nmodel = "{gguf("Q8_0")}"'
    workspace.write("lanes/mine.toml", lane)
    job = ["run", "--lane", "mine", *LAB_COMMAND, "--repeat", 2, "--run-dir", "run", "--json"]

    done = laneproof(installed, workspace, *job)

    assert (done.returncode, json.loads(done.stdout)["passed"]) == (0, True), done.stderr
    page = next((workspace.folder / "OUT/sites").glob("*.html"))
    for arguments in (
        ["check", page, "--task", "skeleton_status_html"],
        ["grammar", "lint", "regex3"],
        ["report", "run", "--out", "report.html"],
        ["init", "suite"],
    ):
        done = laneproof(installed, workspace, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
    packages = {path.name for path in installed.parent.glob("lib/*/site-packages/*")}
    assert "laneproof" in packages
    assert not packages & {"torch", "tasks", "grammars", "validators", "lanes"}


def test_a_missing_extra_prints_the_command_that_installs_it(installed, workspace):
    done = laneproof(installed, workspace, "run", "--task", "port_json")
    assert done.returncode == 2
    assert "laneproof[embedded]" in done.stderr
    assert f"{installed}/python" in done.stderr.splitlines()[-1]
    assert " -m pip install 'llguidance" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("extra", "also"), [("vllm", ""), ("vllm", "vllm==0.20.1"), ("embedded", "")]
)
def test_each_extra_resolves(tmp_path, extra, also):
    """uv reads only the packages' metadata, where pip would download gigabytes."""
    (tmp_path / "also.txt").write_text(also)
    uv = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--only-binary", "vllm"]
    asked = [ROOT / "pyproject.toml", "--extra", extra, "--constraint", tmp_path / "also.txt"]
    done = subprocess.run([*uv, *asked], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"\n{'outlines' if extra == 'embedded' else extra}==" in done.stdout


def test_grammars_are_followed_alike_with_the_oldest_llguidance_allowed(tmp_path):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (oldest,) = (each.replace(">=", "==") for each in needed if each.startswith("llguidance"))
    python = [sys.executable, "-m"]
    subprocess.run([*python, "pip", "-q", "install", "--target", tmp_path, oldest], check=True)
    tests = [*python, "pytest", "-q", ROOT / "tests/quick/fidelity/test_choices.py"]
    subprocess.run(tests, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)


def test_it_installs_from_a_git_url(installed, workspace):
    (package,) = installed.parent.glob("lib/*/site-packages/laneproof")
    shutil.rmtree(package)

    install(installed, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")

    assert "skeleton_status_html" in laneproof(installed, workspace, "list", "tasks").stdout
