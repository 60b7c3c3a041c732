"""What two lane files differ in, their mixes, and the lane file that a bisection writes."""

import tomllib

import pytest

from laneproof.bisect.lanes import BisectRequest, Lanes
from laneproof.bisect.reverted import fit_to_commit, reverted_lane
from laneproof.definitions.lane import Deadlines
from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.request import RunRequest
from laneproof.definitions.suite import BUILT_IN, Suite
from laneproof.engines.environment import lane_environment
from laneproof.errors import DefinitionError
from laneproof.runner.settings import settings_of

GOOD = """
engine = "vllm"
model = "org/model"
mode = "eager"
env = { ONLY_GOOD = "1", BOTH = "good" }
options = { dtype = "float16", block_size = 16 }
"""
BAD = """
engine = "vllm"
model = "org/model"
mode = "graph"
env_files = ["tuning.sh"]
unset = ["DROPPED"]
env = { BOTH = "bad", HF_TOKEN = "hf_inline_secret" }
options = { dtype = "float16", block_size = 256 }
[modes.graph]
env = { REPLAY = "1" }
options = { compilation_config = { compile_sizes = [1], custom_ops = ["none"] } }
[modes.eager]
env = { REPLAY = "0" }
"""
NAMES = """env.BOTH env.FUSED env.HF_TOKEN env.MY_API_KEY env.ONLY_GOOD env.REPLAY mode
    options.block_size options.compilation_config.compile_sizes
    options.compilation_config.custom_ops""".split()  # noqa: SIM905


@pytest.fixture
def lanes_of(workspace, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)

    def load(good=GOOD, bad=BAD, between=("good", "bad"), **flags):
        workspace.write("lanes/tuning.sh", "export FUSED=1 DROPPED=1 MY_API_KEY=sourced_secret\n")
        workspace.write("lanes/good.toml", good)
        workspace.write("lanes/bad.toml", bad)
        run = RunRequest(suite=str(workspace.folder), lane_flags=LaneFile(**flags))
        return Lanes(BisectRequest(good=between[0], bad=between[1], run=run))

    return load


def mix_of(lanes, *names):
    return frozenset(map(lanes.names(lanes.everything).index, names))


def written(workspace, lanes, *guilty):
    text, secrets = reverted_lane(lanes, lanes.everything - mix_of(lanes, *guilty), Deadlines())
    path = workspace.write("lanes/reverted.toml", text)
    return load_lane(lanes.suite, str(path), LaneFile()), text, secrets


def test_settings_are_the_effective_variables_and_each_key_of_a_table(lanes_of):
    lanes = lanes_of()
    assert lanes.names(lanes.everything) == NAMES
    assert "secret" not in str(lanes.stored_settings())


def test_a_flag_applies_to_both_lanes_and_lanes_that_then_agree_are_refused(lanes_of):
    with pytest.raises(DefinitionError, match="differ in no setting"):
        lanes_of(bad=GOOD.replace("= 16", "= 32"), options={"block_size": 8})


def test_a_mix_has_what_it_takes_from_the_bad_lane_and_a_cache_of_its_own(lanes_of, tmp_path):
    lanes = lanes_of()
    mix = mix_of(lanes, "env.FUSED", "env.ONLY_GOOD", "options.compilation_config.custom_ops")

    setup = lanes.setup(mix, "mix", tmp_path / "cache")

    seen = {name: setup.env.get(name) for name in ("FUSED", "ONLY_GOOD", "BOTH", "REPLAY")}
    assert seen == {"FUSED": "1", "ONLY_GOOD": None, "BOTH": "good", "REPLAY": None}
    assert setup.definitions.lane.options["compilation_config"] == {"custom_ops": ["none"]}
    assert setup.env["VLLM_CACHE_ROOT"] == str(tmp_path / "cache")
    assert lanes.suspect_cache(mix) is None


def test_the_bad_lanes_own_cache_is_a_suspect_however_it_is_named(lanes_of, workspace):
    lanes = lanes_of(bad=GOOD.replace("{ ONLY", '{ VLLM_CACHE_ROOT = "/stale", ONLY'))
    assert str(lanes.suspect_cache(mix_of(lanes, "cache_root"))) == "/stale"
    assert "VLLM_CACHE_ROOT" not in lane_environment(written(workspace, lanes, "cache_root")[0])


def test_each_flag_of_a_command_is_a_setting(lanes_of, workspace):
    lane = 'engine = "llama-server"\ncommand = "serve -m x.gguf -ngl -1 {}"'
    lanes = lanes_of(lane.format("-c 512"), lane.format("-c 64 --flash-attn=on"))
    assert lanes.names(lanes.everything) == ["command.--flash-attn", "command.-c"]
    reverted, *_ = written(workspace, lanes, "command.-c")
    assert " ".join(reverted.command) == "serve -m x.gguf -ngl -1 -c 512 --flash-attn=on"


@pytest.mark.parametrize("guilty", NAMES)
def test_the_written_lane_differs_from_the_bad_one_in_the_guilty_setting_alone(
    lanes_of, workspace, guilty
):
    _, text, secrets = written(workspace, lanes_of(), guilty)

    assert "_secret" not in text
    assert secrets == ([] if "extends" in text else ["env.HF_TOKEN"])
    from_bad, from_good = (lanes_of(between=(end, "reverted")) for end in ("bad", "good"))
    assert set(from_bad.names(from_bad.everything)) == {guilty, *secrets}
    assert guilty not in from_good.names(from_good.everything)


@pytest.mark.parametrize(
    "how",
    [
        'env = { MY_API_KEY = "inline_secret" }',
        'modes.eager.env = { MY_API_KEY = "inline_secret" }',
        'env_files = ["tuning.sh"]',
        'unset = ["MY_API_KEY"]',
    ],
)
def test_a_guilty_secret_is_reverted_once_the_shell_supplies_it(
    lanes_of, workspace, monkeypatch, how
):
    plain = GOOD.replace('env = { ONLY_GOOD = "1", BOTH = "good" }', "")
    lanes = lanes_of(plain + 'env = { MY_API_KEY = "good" }', plain + how)
    clean = lanes.settings(lanes.everything - mix_of(lanes, "env.MY_API_KEY"))

    lane, text, secrets = written(workspace, lanes, "env.MY_API_KEY")

    assert (secrets, '"good"' in text, "_secret" in text) == (["env.MY_API_KEY"], False, False)
    monkeypatch.setenv("MY_API_KEY", "good")
    assert settings_of(lane) == clean


def test_the_written_lane_extends_the_bad_one_and_keeps_the_flags(lanes_of, workspace):
    lanes = lanes_of(options={"max_model_len": 512})
    file = tomllib.loads(written(workspace, lanes, "env.FUSED")[1])
    assert file["extends"].endswith("bad.toml")
    assert (file["unset"], file["options"]) == (["FUSED"], {"max_model_len": 512})


@pytest.mark.parametrize(
    ("parent", "out", "by_name"),
    [
        ("lanes/bad.toml", "lanes/mended.toml", True),
        ("lanes/bad.toml", "elsewhere/mended.toml", False),
        ("old/bad.toml", "lanes/mended.toml", False),
        (BUILT_IN / "lanes/small-corrupted.toml", "elsewhere/mended.toml", True),
        (BUILT_IN / "lanes/small-corrupted.toml", "lanes/small-corrupted.toml", False),
        (BUILT_IN / "lanes/small-vllm.toml", "elsewhere/mended.toml", False),
    ],
)
def test_a_lane_to_commit_extends_by_name_only_where_no_other_has_it(
    workspace, parent, out, by_name
):
    for name in ("lanes/bad.toml", "old/bad.toml", "lanes/small-vllm.toml"):
        workspace.write(name, 'engine = "vllm"')
    parent, out = workspace.folder / parent, workspace.folder / out
    text = fit_to_commit(f"extends = '{parent}'\npatch = ''", out, Suite.at(workspace.folder))
    assert tomllib.loads(text) == {"extends": parent.stem if by_name else str(parent), "patch": ""}


def test_a_lane_that_no_file_can_say_is_an_error_and_not_another_lane(lanes_of, workspace):
    with pytest.raises(DefinitionError, match=r"revert env\.FUSED by hand"):
        written(workspace, lanes_of(options={"seed": None}), "env.FUSED")
