"""What is shown of a lane's values, what is withheld, and what stands in for it."""

import base64
import json
import os
import random
import stat
import string

import pytest

from laneproof.definitions.lane_file import LaneFile, load_lane
from laneproof.definitions.suite import Suite
from laneproof.engines.program import program_sha256
from laneproof.errors import DefinitionError
from laneproof.masking.harmless import is_harmless, redacted
from laneproof.masking.masker import Masker
from laneproof.masking.seals import KEY_VARIABLE, could_be, is_foreign, seal, unsealed
from laneproof.printable import quote


def shown(public=(), **lane):
    return unsealed(Masker(public=public).data(lane))


@pytest.mark.parametrize(
    "variable",
    """VLLM_QUANT_PER_TOKEN=1 VLLM_FUSION_PASS=aggressive VLLM_KEY_CACHE_DTYPE=fp8_e4m3
    VLLM_ATTENTION_BACKEND=TRITON_NOVEL_MLA CCL_ATL_TRANSPORT=ofi CCL_ZE_IPC_EXCHANGE=pidfd
    ONEAPI_DEVICE_SELECTOR=level_zero:0,1,2,3 ZE_AFFINITY_MASK=0,1,2,3,4,5,6,7 FI_TCP_IFACE=eth0
    NCCL_BUFFSIZE=4194304 PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True MY_KERNEL=fast
    VLLM_HOST_IP=10.0.0.12 LD_PRELOAD=/usr/lib/libtcmalloc.so.4:/opt/intel/libiomp5.so
    MY_CACHE=/mnt/fast-ai/run_7 HF_TOKEN_PATH=~/.cache/token SHARE=0.95 RAY_ADDRESS=10.0.0.1:6379
    WEIGHTS=/data2/Qwen/Qwen3 DRAFT=/lab/Qwen3-0.6B Torch_DIR=/lab/share/cmake
    """.split(),  # noqa: SIM905
)
def test_a_setting_is_shown(variable):
    env = dict([variable.split("=")])
    assert shown(env=env) == {"env": env}


@pytest.mark.parametrize("mode", ["graph", "cudagraph-none", "eager"])
def test_the_labs_lanes_are_shown_whole(mode):
    lane = load_lane(Suite.at(), f"minimax-b70-{mode}", LaneFile()).model_dump()
    assert Masker(lane).data(lane) == lane


@pytest.mark.parametrize(
    "value",
    ["qzvkw", "sunshine", "hunter2", "483920", "1234-5678-9012", "a1b2c3", "ab-3f-x9", "/xkcdq",
     "/k9/Jd83hFk2lsP0qmZ7rT4vXw1", "https://hooks.example/services/T0/B0/x", "!#%^&",
     "/usr/bin/sshpass -p qzvkw"],
)  # fmt: skip
@pytest.mark.parametrize("name", ["ANYTHING", "VLLM_ANYTHING", "DB_MODE", "HOOK_PATH", "Db_Host"])
def test_any_other_value_is_withheld_under_any_name(name, value):
    assert shown(env={name: value}) == {"env": {name: "***"}}
    assert unsealed(Masker().setting(["env", name], value)) == "***"


@pytest.mark.parametrize("size", [12, 18, 30])
def test_a_key_in_base64_that_begins_with_a_slash_is_not_taken_for_a_path(size):
    rng = random.Random(size)
    keys = ["/" + base64.b64encode(rng.randbytes(size)).decode()[1:] for _ in range(3000)]
    assert [*filter(is_harmless, keys)] == []


def test_a_random_lowercase_password_of_five_letters_is_all_but_never_a_known_word():
    rng = random.Random(0)
    passwords = ["".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(10_000)]
    assert sum(map(is_harmless, passwords)) <= 1


def test_a_models_special_token_is_no_credential_so_a_change_in_it_is_noticed():
    one, other = ({"options": {"eos_token_id": n, "eos_token": f"<|{n}|>"}} for n in (2001, 2002))
    sealed = Masker().data(one)["options"]
    assert [name for name, value in other["options"].items() if could_be(sealed[name], value)] == []


def test_a_quantity_may_be_any_number_and_nothing_else():
    options = {"seed": 483921, "rope_theta": 5e6, "user_tokens": "qzvkw", "other": 483921}
    assert shown(options=options)["options"] == options | {"user_tokens": "***", "other": "***"}


def test_a_name_is_one_more_reason_to_withhold_unless_the_lane_says_otherwise():
    env = {"DB_PASSWORD": "default", "CACHE_KEY": "shape_only", "KERNEL": "zorp"}
    assert shown(env=env) == {"env": dict.fromkeys(env, "***")}
    assert shown(["CACHE_KEY", "KERNEL"], env=env) == {"env": env | {"DB_PASSWORD": "***"}}


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("vllm|serve|org/Name-7B|-tp|4|--port|{port}|--dtype=bfloat16|-ctk|q8_0", None),
        ("python|-m|sglang.launch_server|--model-path|{model}|--chat-template|own.jinja", None),
        ("x|--api-key|first|second|-hft|fast|-c|8", "x|--api-key|***|***|-hft|***|-c|8"),
        ("x|--model|org/m|qzvkw|-pqzvkwx|qzvkw=abc", "x|--model|org/m|***|***|***"),
        ("env|MY_VAR=qzvkw|MY_OTHER=2|server", "env|MY_VAR=***|MY_OTHER=2|server"),
        ('x|--config|{"a": "qzvkw", "dtype": "int8"}', 'x|--config|{"a": "***", "dtype": "int8"}'),
        ("sh|-c|serve -ctk q8_0 -H 'X: qzvkw' --y=qzvkw", "sh|-c|serve -ctk q8_0 -H '***' --y=***"),
    ],
)
def test_a_command_keeps_its_flags_and_its_settings(given, stored):
    words = given.split("|")
    assert shown(command=words) == {"command": (stored or given).split("|")}
    sealed = Masker().data({"command": words})
    assert could_be(sealed, {"command": words})
    assert Masker().data(sealed) == sealed


def test_a_url_keeps_its_host():
    url = "https://acme.example/qzvkw/v1?api-version=2&sig=fast&qzvkw#qzvkw"
    assert shown(base_url=url) == {
        "base_url": "https://acme.example/***/v1?api-version=2&sig=***&***"
    }
    assert shown(["base_url"], base_url=url) == {"base_url": url}


@pytest.mark.parametrize(
    "printed", [str, repr, json.dumps, lambda v: quote(v, len(v) - 3), str.split]
)
@pytest.mark.parametrize("value", ["Bearer qzvkwpxyz", 'a"b\\qzvkwpxyz', "one\nqzvkwpxyz"])
def test_a_withheld_value_is_hidden_in_text_however_it_is_printed(value, printed):
    assert "qzvk" not in Masker({"env": {"X": value}}).text(f"got {printed(value)} here")


def test_the_shell_does_not_shred_a_log():
    env = {"USER": "root", "NOTE": "we cannot allocate any more of them", "X": "llo", "Y": "anno"}
    line = "root: cannot allocate memory for org/name"
    assert Masker({"model": "org/name", "env": env | {"M": "org/name"}}).text(line) == line


@pytest.mark.parametrize(
    ("line", "quoted"),
    [
        ('HOOK = "qzvkw', 'HOOK = "***'),
        ("dtype = bfloat16", "dtype = bfloat16"),
        ('  "--api-key", "fast" "-c",', '  "--api-key", "***" "-c",'),
        ("cXp2a3c==", "***=="),
    ],
)
def test_a_line_that_cannot_be_read_is_quoted_without_its_values(line, quoted):
    assert redacted(line) == quoted


def test_a_seal_tells_values_apart_only_under_its_own_key(monkeypatch, tmp_path):
    here = seal("qzvkw")
    assert (could_be(here, "qzvkw"), could_be(here, "other")) == (True, False)
    assert not is_foreign(here)

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    assert seal("qzvkw") != here
    assert (is_foreign(here), could_be(here, "other")) == (True, True)
    assert stat.S_IMODE((tmp_path / "laneproof/seal-key").stat().st_mode) == 0o600


def test_a_key_is_shared_through_a_variable_and_must_be_long(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    here = seal("qzvkw")
    monkeypatch.setenv(KEY_VARIABLE, (tmp_path / "laneproof/seal-key").read_text())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    assert seal("qzvkw") == here
    monkeypatch.setenv(KEY_VARIABLE, "guessable")
    with pytest.raises(DefinitionError, match="32 random characters"):
        seal("qzvkw")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("serve.sh", "export HF_TOKEN={0}\nserve --api-key '{0}' -k {1}"),
        ("a.yaml", "api-key: {}\nk: {}"),
    ],
)
def test_a_key_in_a_wrapper_is_not_part_of_its_program(tmp_path, name, text):
    def hashed(key, kernel):
        (tmp_path / name).write_text(text.format(key, kernel))
        return program_sha256(["sh", str(tmp_path / name)], os.environ, os.getpid(), port=0)

    assert hashed("qzvkw", "zorp") == hashed("jxplm", "zorp") != hashed("qzvkw", "blip")
