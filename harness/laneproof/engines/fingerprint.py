"""A lane's fingerprint: what really ran."""

import re
from collections.abc import Mapping
from typing import Any

from laneproof.definitions.lane import Lane
from laneproof.differences import flat
from laneproof.hashing import sha256_json
from laneproof.masking.seals import MASK
from laneproof.worker.wire import EngineInfo

# These say where things are fetched from or found, which is hashed for itself, or what is logged.
_NOT_THE_LANE = re.compile(
    r"HF_|PATH$|VIRTUAL_ENV|\w*_LOG(?:S|GING|_?LEVEL|_VERBOSITY|_STATS)(?:_|$)|"
    r"LLAMA_(?:ARG_)?LOG_|NCCL_DEBUG|VLLM_(?:NO_USAGE_STATS|DO_NOT_TRACK)$"
)

# Ledgers hold fingerprints that name these caches by their variables. Any other engine's is filed
# as `cache_root`, so that a fingerprint shows by itself which part is the cache.
CACHE_SETTINGS = {
    "environment.TORCHINDUCTOR_CACHE_DIR",
    "environment.VLLM_CACHE_ROOT",
    "environment.cache_root",
}
OWN_CACHES = "compile-caches"
"""The folder in which a campaign or a sweep makes new compile caches."""


def fingerprint_parts(lane: Lane, env: Mapping[str, str], info: EngineInfo) -> dict[str, Any]:
    """Names and paths are left out where a hash of the content can stand for them."""
    cache = lane.traits.cache_variable
    if f"environment.{cache}" not in CACHE_SETTINGS:
        env = {"cache_root" if name == cache else name: value for name, value in env.items()}
    # Absent where they do not apply, so that all other lanes keep the fingerprints in ledgers.
    added = {"program": info.program_sha256, "graphs": info.graphs_cut_to}
    return {name: part for name, part in added.items() if part} | {
        "engine": lane.engine,
        "mode": info.mode,
        "model": info.weights_sha256 or info.model or lane.model,
        "tokenizer": info.tokenizer_sha256,
        "build": info.build_sha256,
        "versions": info.versions,
        "devices": info.devices,
        "patch": f"{lane.patch.sha256}:{lane.patch.function}" if lane.patch else None,
        "stop_token_ids": lane.stop_token_ids,
        "options": {key: v for key, v in lane.options.items() if key not in info.unhonoured},
        "command": lane.command,
        "base_url": str(lane.base_url).rstrip("/") if lane.attaches else None,
        "request": [lane.regex_field, lane.regex_syntax, lane.extra_body],
        "settings": info.settings,
        "environment": {
            name: value
            for name, value in env.items()
            if value != MASK and not _NOT_THE_LANE.match(name)
        },
    }


def has_fingerprint(parts: Mapping[str, Any], stored: str) -> bool:
    """Which may be from before a command's program was hashed."""
    earlier = {name: part for name, part in parts.items() if name != "program"}
    return stored in (sha256_json(dict(parts)), sha256_json(earlier))


def configuration(fingerprint_parts: Mapping[str, Any]) -> str:
    """A fingerprint that leaves out the compile cache, as a reference is given its own."""
    parts = flat(dict(fingerprint_parts))
    return sha256_json({name: value for name, value in parts if name not in CACHE_SETTINGS})
