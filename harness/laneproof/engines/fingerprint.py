"""A lane's fingerprint: what really ran, and where two launches differ."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from laneproof.definitions.lane import Lane
from laneproof.hashing import sha256_json
from laneproof.masking import MASK
from laneproof.worker.wire import EngineInfo

# These say where things are fetched from or found, which is hashed for itself, or what is logged.
_NOT_THE_LANE = re.compile(
    r"HF_|PATH$|VIRTUAL_ENV|\w*_LOG(?:S|GING|_?LEVEL|_VERBOSITY|_STATS)(?:_|$)|"
    r"LLAMA_(?:ARG_)?LOG_|NCCL_DEBUG|VLLM_(?:NO_USAGE_STATS|DO_NOT_TRACK)$"
)
_MOST_NAMED = 8

# Ledgers hold fingerprints that name these caches by their variables. Any other engine's is filed
# as `cache_root`, so that a fingerprint shows by itself which part is the cache.
CACHE_SETTINGS = {
    "environment.TORCHINDUCTOR_CACHE_DIR",
    "environment.VLLM_CACHE_ROOT",
    "environment.cache_root",
}


def fingerprint_parts(lane: Lane, env: Mapping[str, str], info: EngineInfo) -> dict[str, Any]:
    """Names and paths are left out where a hash of the content can stand for them."""
    cache = lane.traits.cache_variable
    if f"environment.{cache}" not in CACHE_SETTINGS:
        env = {"cache_root" if name == cache else name: value for name, value in env.items()}
    return {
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


def changed_in(old: Any, new: Any) -> str:
    """For a message: the first few places at which two JSON values differ. Empty if none."""
    return ", ".join(list(differences(old, new))[:_MOST_NAMED])


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """The dotted paths at which two JSON values differ."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, (before, after) in enumerate(zip(old, new, strict=True), 1):
            label = (
                before.get("name") or before.get("function") if isinstance(before, dict) else None
            )
            yield from differences(before, after, f"{path}[{label or number}]")
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in dict.fromkeys([*old, *new]):
            if key != "sha256" or "text" not in old:
                yield from differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield path


def configuration(fingerprint_parts: Mapping[str, Any]) -> str:
    """A fingerprint that leaves out the compile cache, as a reference is given its own."""
    parts = flat(dict(fingerprint_parts))
    return sha256_json({name: value for name, value in parts if name not in CACHE_SETTINGS})


def differing(our_parts: dict[str, Any], their_parts: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    ours, theirs = dict(flat(our_parts)), dict(flat(their_parts))
    names = dict.fromkeys([*ours, *theirs])
    return {n: (ours.get(n), theirs.get(n)) for n in names if ours.get(n) != theirs.get(n)}


def flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
