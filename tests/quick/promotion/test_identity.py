"""Which changes make another lane of one that was refused."""

import pytest

from laneproof.definitions.lane import Lane
from laneproof.engines.fingerprint import configuration
from laneproof.hashing import sha256_json
from laneproof.promotion.identity import Identity
from laneproof.promotion.ledger import Entry

COMMAND = "vllm serve org/model --port 8000 --block-size 16"
PARTS = {
    "model": "org/model",
    "devices": ["B70"],
    "options": {},
    "command": COMMAND.split(),
    "base_url": None,
    "request": [None, "regex", {}],
    "settings": {"dtype": "bfloat16", "seed": 0},
    "environment": {"KERNEL": "new"},
}


def lane(name="fast", cache_root=None, **changes):
    parts = PARTS | changes
    for key in ("environment", "settings"):
        parts[key] = PARTS[key] | parts[key]
    own = Lane(name=name, engine="vllm-server", model="m", base_url=parts["base_url"])
    own = own.model_copy(update={"cache_root": cache_root})
    return Identity(own, sha256_json(parts), parts)


def refusal(refused, reference=None):
    return Entry(
        kind="refused",
        reasons=[],
        model=None,
        campaign_id="c",
        lane=refused.lane,
        fingerprint=refused.fingerprint,
        fingerprint_parts=refused.parts,
        reference_configuration=reference and configuration(reference.parts),
    )


def variables(text):
    return [{"environment": dict([pair.split("=")])} for pair in text.split()]


@pytest.mark.parametrize(
    "change",
    [
        *variables("CUDA_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=0,1 ZE_AFFINITY_MASK=2"),
        *variables("ONEAPI_DEVICE_SELECTOR=level_zero:1 VLLM_PORT=9 MASTER_PORT=9 SEED=3"),
        *variables("PYTHONHASHSEED=1 LOG_LEVEL=debug TRANSFORMERS_VERBOSITY=error TZ=UTC"),
        {"options": {"seed": 7}, "settings": {"seed": 7}},
        {"options": {"disable_log_stats": True, "served_model_name": "other", "port": 1}},
        {"options": {"dtype": "auto"}},
        {"request": [None, "regex", {"seed": 5}]},
        {"command": "vllm serve org/model --block-size=16 --seed -1 --port 9000".split()},  # noqa: SIM905
        {"command": f"env CUDA_VISIBLE_DEVICES=1 {COMMAND} --uvicorn-log-level debug".split()},
        {"name": "renamed", "a_part_of_a_later_version": "x"},
    ],
    ids=str,
)
def test_what_cannot_mend_a_fault_is_the_same_lane(change):
    assert lane(**change).fingerprint != lane().fingerprint
    assert refusal(lane()).concerns(lane(**change))
    assert refusal(lane(**change)).concerns(lane())


@pytest.mark.parametrize(
    "change",
    [
        *variables("KERNEL=old VLLM_CACHE_ROOT=new CCL_ATL_TRANSPORT=ofi CUDA_VISIBLE_DEVICES="),
        *variables("CUDA_LAUNCH_BLOCKING=1 USE_FP8_SUPPORT=0"),
        {"devices": ["H100"]},
        {"model": "org/other"},
        {"options": {"logprobs_mode": "raw_logits"}},
        {"options": {"dtype": "half"}, "settings": {"dtype": "float16"}},
        {"request": [None, "regex", {"samplers": ["top_k"]}]},
        {"command": COMMAND.replace("16", "32").split()},
        {"command": f"{COMMAND} --verbose --enforce-eager".split()},
    ],
    ids=str,
)
def test_what_could_mend_it_is_another(change):
    assert not refusal(lane()).concerns(lane(**change))


def test_a_running_server_is_known_by_its_address_or_its_lanes_name():
    refused = refusal(lane(base_url="http://127.0.0.1:8000"))
    assert refused.concerns(lane(base_url="http://127.0.0.1:8001"))
    assert refused.concerns(lane("renamed", base_url="http://localhost:8000/v1"))
    assert not refused.concerns(lane("another", base_url="http://127.0.0.1:8001"))


def test_a_refusal_does_not_fall_on_the_reference_that_made_it():
    first, second, third = (lane(environment={"CUDA_VISIBLE_DEVICES": n}) for n in "012")
    assert [*map(refusal(first, second).concerns, (first, second, third))] == [True, False, True]


def test_a_fault_in_a_new_compile_cache_is_one_in_any():
    new = "/runs/sweep/compile-caches/lane-01"
    swept = lane(cache_root=new, environment={"VLLM_CACHE_ROOT": new})
    assert refusal(swept).concerns(lane())
    assert not refusal(lane()).concerns(swept)
