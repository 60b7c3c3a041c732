import shlex

import pytest

from laneproof.definitions.request import RunRequest, resolve
from laneproof.definitions.suite import Suite, write_starter_suite
from laneproof.errors import DefinitionError
from laneproof.offline.catalogue import catalogue
from laneproof.offline.check import CheckRequest, check
from support.played import IN_PROCESS

KINDS = ["tasks", "lanes", "grammars", "validators"]


def test_the_commands_that_init_prints_work_as_printed(laneproof, monkeypatch):
    printed = laneproof("init", "ma suite à moi").stdout.splitlines()
    (_, folder), *commands = [shlex.split(x) for x in printed if x.startswith(("  cd", "  lanep"))]
    without_an_engine = [command[1:] for command in commands if command[1] != "run"]
    monkeypatch.chdir(folder)
    done = [laneproof(*command) for command in without_an_engine]
    assert [(each.status, each.stdout.split()[0]) for each in done] == [(0, "TASKS"), (0, "PASSED")]


def test_the_starter_suite_resolves_to_a_run_and_rejects_a_wrong_answer(workspace):
    write_starter_suite(workspace.folder)
    definitions = resolve(RunRequest(tasks=["price"], lane=Suite.at().default_lane()))
    assert (definitions.lane.engine, len(definitions.tasks[0].cases)) == ("embedded", 4)
    result = check(["samples/kettle.json"], CheckRequest(task="price", case="lamp"), IN_PROCESS)
    assert [failure.code for failure in result.failures] == ["wrong_item", "wrong_price"]


def test_init_writes_nothing_where_a_file_is_in_its_way(workspace):
    mine = workspace.write("tasks/price.csv", "mine")
    with pytest.raises(DefinitionError, match=r"already holds tasks/price\.csv"):
        write_starter_suite(workspace.folder)
    assert [path for path in workspace.folder.rglob("*") if path.is_file()] == [mine]
    assert mine.read_text() == "mine"


def test_nothing_built_in_is_broken():
    found = catalogue(Suite.at(), KINDS)
    assert all(found.values())
    assert [e.problem for entries in found.values() for e in entries if e.problem] == []


def test_a_broken_file_is_listed_as_broken_among_the_rest(workspace, laneproof):
    write_starter_suite(workspace.folder)
    workspace.write("tasks/bad.toml", 'promt = "Hi"')
    workspace.write("lanes/bad.toml", 'extends = "nothing"')
    workspace.write("grammars/bad.regex", "(")
    workspace.write("validators/bad.py", "import laneproof\ndef (")
    done = laneproof("list", "--json")
    assert done.status == 0
    for kind, good in zip(KINDS, ["price", "mine", "price", "right_price"], strict=True):
        entries = {entry["name"]: entry for entry in done.json[kind]}
        assert entries["bad"]["problem"].startswith(f"{kind}/bad.")
        assert (entries[good]["origin"], entries[good]["problem"]) == ("suite", None)


def test_a_users_task_hides_the_built_in_one_of_its_name(workspace):
    workspace.write("tasks/port_json.toml", 'prompt = "Hi"')
    tasks = catalogue(Suite.at(), ["tasks"])["tasks"]
    assert [entry.origin for entry in tasks if entry.name == "port_json"] == ["suite"]


def test_a_tag_selects_tasks_and_a_misspelt_one_is_refused(workspace):
    write_starter_suite(workspace.folder)
    assert [entry.name for entry in catalogue(Suite.at(), ["tasks"], ["mine"])["tasks"]] == [
        "price"
    ]
    with pytest.raises(DefinitionError, match='did you mean "mine"'):
        catalogue(Suite.at(), ["tasks"], ["mien"])


def test_a_description_cannot_drive_the_terminal(workspace, laneproof):
    workspace.write("tasks/odd.toml", 'prompt = "Hi"\ndescription = "[red]\\u001b[2J"')
    assert r"[red]\x1b[2J" in laneproof("list", "tasks").stdout


@pytest.mark.parametrize(
    ("before", "after"), [(None, "/runs/\n"), ("*.pyc", "*.pyc\n/runs/\n"), ("runs/\n", "runs/\n")]
)
def test_init_keeps_runs_out_of_git(workspace, before, after):
    if before:
        workspace.write(".gitignore", before)
    write_starter_suite(workspace.folder)
    assert (workspace.folder / ".gitignore").read_text() == after
