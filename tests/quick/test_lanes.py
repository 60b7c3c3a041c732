"""From lane files and flags to the settings and environment that an engine gets."""

import os

import pytest

from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import Suite
from laneproof.engines.environment import lane_environment, relevant
from laneproof.errors import DefinitionError
from laneproof.runner.contact import with_default_lane

BASE = """
engine = "vllm"
model = "org/model"
mode = "graph"
env_files = ["scripts/env.sh"]
unset = ["DROPPED"]
[env]
FROM_BASE = 1
[options]
dtype = "float16"
max_num_seqs = 1
compilation_config = { compile_sizes = [1], custom_ops = ["none"] }
[modes.eager]
env = { GRAPH = "0" }
unset = ["FORCE"]
options = { max_num_seqs = 8, dtype = "float32" }
"""
SCRIPT = """\
set -euo pipefail
echo "sourcing, noisily"
export GRAPH="${GRAPH:-1}" FORCE=1 DROPPED=1 KEPT="${KEPT:-default}"
if [ -n "$(echo yes)" ]; then export LINES_OF_TEXT=$'a=b\\nc'; fi
export HERE="$(basename "$(dirname "${BASH_SOURCE[0]}")")"
NOT_EXPORTED=1 no_proxy=localhost working=2
export DERIVED="$working"
"""


@pytest.fixture
def lane(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    workspace.write("my labs é/base.toml", BASE)
    workspace.write("my labs é/scripts/env.sh", SCRIPT)

    def load(text='extends = "../my labs é/base.toml"', **flags):
        workspace.write("lanes/mine.toml", text)
        return load_lane(Suite.at("."), "mine", LaneFile(**flags))

    return load


def test_flags_override_the_mode_table_which_overrides_the_lane_and_its_parent(lane):
    own = 'extends = "../my labs é/base.toml"\n[options.compilation_config]\ncompile_sizes = [2]'
    assert lane(own, mode="eager", options={"dtype": "bfloat16"}).options == {
        "dtype": "bfloat16",
        "max_num_seqs": 8,
        "compilation_config": {"compile_sizes": [2], "custom_ops": ["none"]},
    }


def test_an_environment_file_is_real_bash(lane, monkeypatch):
    monkeypatch.setenv("KEPT", "from the shell")
    monkeypatch.setenv("UNRELATED", "x")
    graph = lane()

    shown = relevant(graph, lane_environment(graph))

    wanted = {"GRAPH": "1", "FORCE": "1", "FROM_BASE": "1", "HERE": "scripts"}
    assert shown.items() >= {**wanted, "KEPT": "from the shell", "LINES_OF_TEXT": "a=b\nc"}.items()
    assert shown.items() >= {"NOT_EXPORTED": "1", "no_proxy": "localhost", "DERIVED": "2"}.items()
    assert shown.keys() & {"DROPPED", "working", "UNRELATED", "SHLVL", "IFS"} == set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_environment_file_saved_on_windows_sets_the_same(lane, workspace, encoding):
    clean = lane_environment(lane())
    workspace.write("my labs é/scripts/env.sh", SCRIPT.replace("\n", "\r\n").encode(encoding))
    assert lane_environment(lane()) == clean


def test_a_file_that_another_sources_keeps_its_working_variables_to_itself(lane, workspace):
    inner = workspace.write("activate", "_OLD_PATH=$PATH\nstep=1\nKERNEL=fused\n[[ a =~ a ]]\n")
    workspace.write("my labs é/scripts/env.sh", f"source {inner}")
    assert lane_environment(lane()).keys() - os.environ.keys() == {"KERNEL", "FROM_BASE"}


def test_a_modes_variables_come_last(lane):
    env = lane_environment(lane(mode="eager"))
    assert (env["GRAPH"], "FORCE" in env) == ("0", False)


def test_a_childs_environment_file_overrides_its_parents_variables(lane, workspace):
    workspace.write("lanes/child.sh", "export FROM_BASE=2")
    child = lane('extends = "../my labs é/base.toml"\nenv_files = ["child.sh"]')
    assert lane_environment(child)["FROM_BASE"] == "2"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("set -eu\necho $NEVER_SET\n", "NEVER_SET: unbound variable"),
        ("source /nowhere/setvars.sh\nexport A=1\n", "No such file"),
        ("export A=1\nexit 0\n", "exited with status 0"),
        ("A=1\r\nB = 2\r\n", "line 2: B: command not found"),
        ("source <(printf 'A=1\\r\\n')", "A ends in a carriage return"),
        ("\r\n", "is empty"),
        ("A=1\nset B=2\n", "line 2: bash sets no variable with `set`"),
        ("export A= fused\n", "ends at the space"),
        ("Torch_DIR=\nextraArgs=\nAUTH=Basic dXNlcjpxenZrd3g=\n", "line 3: a value ends at"),
        ("A=http://host/?a=1&b=2\n", "ends at the &"),
        ("A=“1”\n", "curly quotes"),
        ("A=1\xa0\n", "no-break"),
    ],
)
def test_an_environment_file_that_goes_wrong_stops_the_run(lane, workspace, script, message):
    workspace.write("my labs é/scripts/env.sh", script)
    with pytest.raises(DefinitionError, match=r"env\.sh") as caught:
        lane_environment(lane())
    assert message in f"{caught.value} {caught.value.log}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('engin = "vllm"', 'lanes/mine.toml: unknown key "engin" (did you mean "engine"?)'),
        ('mode = "grpah"', 'mode: "grpah" is not allowed (did you mean "graph"?)'),
        ('engine = "vllm"', '"model" is required'),
        ('extends = "mine"', "extends goes in a circle: mine.toml -> mine.toml"),
        ('extends = "smal-vllm"', 'did you mean "small-vllm"'),
        ("[env]\nA = true", "env.A: write the value in quotes"),
        ('options = { mode = "eager" }', '"mode" belongs above the first [table]'),
        ('[options]\ncache_root = "cache"', '"cache_root" is below [options]'),
        ('[env]\nA = 1\nmode = "eager"', '"mode" is below [env]'),
        ('[modes.graph.env]\nunset = ["A"]', '"unset" is below [modes.graph.env]'),
        ('[extra_body]\nmodel = "other"', '"model" is below [extra_body]'),
        ('[options.compilation_config]\nmode = "eager"', "belongs above the first [table]"),
        ('env_files = ["gone.sh"]', "env_files: there is no file lanes/gone.sh"),
        ('model = "./gone"', "model: there is no lanes/gone"),
        ('patch = "kernel.py"', 'write it as "file.py:function"'),
    ],
)
def test_a_mistake_names_its_place_and_cause(lane, text, message):
    with pytest.raises(DefinitionError) as caught:
        lane(text)
    assert message in str(caught.value)


def test_a_setting_of_the_engine_may_share_its_name_with_a_key_of_the_lane(lane):
    tables = '[options.compilation_config]\nmode = 3\n[options.speculative_config]\nmodel = "a/b"'
    found = lane(f'extends = "small-vllm"\nenv = {{ python = "3" }}\n{tables}')
    assert found.options["speculative_config"] == {"model": "a/b"}
    assert lane_environment(found)["python"] == "3"


@pytest.mark.parametrize(("name", "graph", "forced"), [("graph", "1", True), ("eager", "0", False)])
def test_the_minimax_lanes_set_the_labs_variables(name, graph, forced, monkeypatch):
    monkeypatch.setenv("VLLM_XPU_FORCE_GRAPH_WITH_COMM", "1")
    minimax = load_lane(Suite.at(), f"minimax-b70-{name}", LaneFile())
    env = lane_environment(minimax)
    assert (minimax.mode, minimax.options["tensor_parallel_size"]) == (name, 4)
    assert env["VLLM_XPU_ENABLE_XPU_GRAPH"] == graph
    assert ("VLLM_XPU_FORCE_GRAPH_WITH_COMM" in env) is forced


def test_the_default_lane_is_the_variables_then_the_suites_then_a_small_one(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    monkeypatch.delenv("LANEPROOF_LANE", raising=False)

    def chosen(**flags):
        return with_default_lane(RunRequest(lane_flags=LaneFile(**flags)))[0].lane

    assert chosen(engine="embedded") == "small-embedded"
    assert chosen(engine="vllm", model="org/large") is None
    workspace.write("site/vllm/__init__.py", "")
    monkeypatch.syspath_prepend(workspace.folder / "site")
    assert chosen() == "small-vllm"
    workspace.write("suite.toml", 'default_lane = "minimax-b70"')
    assert chosen().endswith("minimax-b70.toml")
    monkeypatch.setenv("LANEPROOF_LANE", "mine")
    assert chosen() == "mine"
