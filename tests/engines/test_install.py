"""laneproof as a user gets it: in a clean environment, away from the checkout, with no extra."""

import json
import shutil
import subprocess
import sys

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


def test_it_installs_from_a_git_url(installed, workspace):
    (package,) = installed.parent.glob("lib/*/site-packages/laneproof")
    shutil.rmtree(package)

    install(installed, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")

    assert "skeleton_status_html" in laneproof(installed, workspace, "list", "tasks").stdout
