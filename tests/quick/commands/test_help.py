"""What every command owes a terminal: help, completion, and no colour where it is not wanted."""

import os
import pty
import shlex
import subprocess
import sys

import click
import pytest
from click.shell_completion import ShellComplete

import laneproof
from laneproof.cli.main import cli
from support.workspace import COMMAND


def every_command(command=cli, path=("laneproof",)):
    yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from every_command(inner, (*path, name))


COMMANDS = dict(every_command())


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(name):
    lines = [line.strip() for line in COMMANDS[name].epilog.splitlines()]
    examples = [shlex.split(line)[1:] for line in lines if line.startswith("laneproof ")]
    assert examples
    for words in examples:
        command = cli
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context(name, words)


def test_help_and_version_import_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:]]
    for arguments in (["promote", "--help"], ["--version"]):
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert "click" in imported
        assert not imported & {"pydantic", "rich", "scipy", "jinja2", "regex", "torch"}
    assert done.stdout == f"laneproof, version {laneproof.__version__}\n"


@pytest.mark.parametrize(
    ("words", "incomplete", "offered"),
    [
        ([], "pro", [("promote", "plain")]),
        (["run", "--task"], "skel", [("skeleton_status_html", "plain")]),
        (["promote"], "small-v", [("small-vllm", "plain")]),
        (["promote", "--reference"], "lanes/", [("lanes/", "file")]),
        (["grammar", "diff", "regex1"], "regex3", [("regex3", "plain")]),
        (["report"], "ru", [("ru", "file")]),
    ],
)
def test_completion_knows_commands_the_suite_and_paths(words, incomplete, offered):
    found = ShellComplete(cli, {}, "laneproof", "").get_completions(words, incomplete)
    assert [(item.value, item.type) for item in found] == offered


def test_the_shell_is_given_its_completion_script(workspace):
    workspace.env["_LANEPROOF_COMPLETE"] = "bash_source"
    assert "complete -o nosort -F _laneproof_completion laneproof" in workspace.laneproof().stdout


def on_a_terminal(workspace, **env):
    ours, theirs = pty.openpty()
    env = {k: v for k, v in workspace.env.items() if "COLOR" not in k} | {"TERM": "xterm", **env}
    subprocess.run([*COMMAND, "list", "grammars"], stdout=theirs, env=env, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(4096).decode()


def test_colour_is_only_for_a_terminal_that_wants_it(workspace):
    cyan = "\x1b[36m"
    assert cyan in on_a_terminal(workspace)
    assert cyan not in on_a_terminal(workspace, NO_COLOR="1")
    piped = workspace.laneproof("list", "grammars").stdout
    assert ("regex2" in piped, "\x1b" in piped) == (True, False)
