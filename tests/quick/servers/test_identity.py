"""Which program and which model a server really has."""

import shlex
import sys

import pytest

from support import scripted_server

ENGINE = """
import pathlib, sys
import kernels, scripted_server
scripted_server.main(pathlib.Path.cwd(), *sys.argv[1:])
"""
PYTHON = shlex.quote(sys.executable)
COMMANDS = {
    "script": [sys.executable, "engine/__main__.py"],
    "module": [sys.executable, "-m", "engine"],
    "wrapper": ["sh", "serve.sh"],
    "one word": ["sh", "-c", f'exec {PYTHON} engine/__main__.py "$@"', "sh"],
}


@pytest.fixture
def program_of(bench, workspace):
    workspace.write("engine/__init__.py", "")
    workspace.write("engine/__main__.py", ENGINE)
    workspace.write("kernels/__init__.py", "")
    workspace.write("serve.sh", f'{PYTHON} engine/__main__.py "$@"')
    path = f"{workspace.folder}:{scripted_server.__file__.rpartition('/')[0]}"

    def launched(command):
        bench.start(lane={"command": command}).launch(PYTHONPATH=path).engine.close()
        return bench.engine.info.program_sha256

    return launched


@pytest.mark.parametrize(
    ("how", "mended"),
    [
        *((how, "engine/__main__.py") for how in COMMANDS),
        ("wrapper", "serve.sh"),
        ("wrapper", "kernels/attention.py"),
        ("module", "engine/attention.so"),
    ],
)
def test_mending_what_a_command_runs_changes_its_program(program_of, workspace, how, mended):
    before = program_of(COMMANDS[how])
    with (workspace.folder / mended).open("a") as file:
        file.write("\n# mended\n")
    assert program_of(COMMANDS[how]) != before


def test_logs_and_unrelated_files_do_not(program_of, workspace):
    command = [*COMMANDS["script"], "--log-file", "engine.log", "--stats=stats.json"]
    before = program_of(command)
    for name in ("stats.json", "engine/notes.py", "kernels/last.log"):
        workspace.write(name, "1")
    assert program_of(command) == before


@pytest.mark.parametrize(
    ("engine", "named", "server", "recorded"),
    [
        ("llama-server", "big.gguf", {}, "scripted.gguf"),
        ("llama-server", "script", {}, "scripted.gguf"),
        ("llama-server", "models/scripted.gguf", {}, "models/scripted.gguf"),
        ("vllm-server", "big", {"models": [{"id": "big", "root": "org/small"}]}, "org/small"),
        ("openai", "big", {}, "scripted"),
        ("openai", "big", {"models": [{"id": "big", "root": "org/small"}]}, "org/small"),
        ("openai", "big", {"models": [{"id": "big"}, {"id": "small"}]}, "big"),
        ("openai", "big", {"lacks": ["/v1/models"], "answers_as": "big-0612"}, "big-0612"),
    ],
)
def test_a_running_servers_record_names_the_model_that_it_loaded(
    bench, engine, named, server, recorded
):
    runtime = bench.attach(engine, {"model": named}, **server).run(repeat=1).runtime
    assert runtime.model == recorded
    assert ("model" in runtime.unhonoured_options) == (recorded != named)


def test_two_running_servers_are_not_said_to_be_one_configuration_but_one_is(bench, workspace):
    def notes(reference):
        done = workspace.laneproof("compare", "scripted", reference, "--probe", "word", "--json")
        return {note["code"] for note in done.json["notes"]} & {"settings_unknown", "same_lane"}

    lane = workspace.folder / "lanes/scripted.toml"
    bench.attach("vllm-server")
    workspace.write("lanes/other.toml", lane.read_text())
    bench.attach("vllm-server")

    assert (notes("other"), notes("scripted")) == ({"settings_unknown"}, {"same_lane"})
