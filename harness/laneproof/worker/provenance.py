"""Which code and which weights are really running."""

from __future__ import annotations

import glob
import hashlib
import importlib.util
import json
import os
import platform
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

_RELEVANT_PACKAGE = re.compile(
    r"vllm|torch|triton|transformers|tokenizers|xgrammar|llguidance|outlines|kernel|flash|ccl|"
    r"^ray$|^intel|ipex|auto.round|bitsandbytes|compressed.tensors"
)
_MODEL_SUFFIXES = {".safetensors", ".bin", ".pt", ".gguf", ".json", ".model", ".jinja", ".py"}
SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_WHOLE_FILE_LIMIT = 512 << 20
_BLOCK = 1 << 16
_SAMPLED_BLOCKS = 512


def of_engine(package: str, model: str, options: dict[str, Any]) -> dict[str, Any]:
    """The fields of `EngineInfo` that can be read from files, without importing the engine."""
    return {
        "versions": versions(package),
        "build_sha256": build_sha256(package),
        **model_identity(model, options.get("revision"), options.get("download_dir")),
    }


def versions(engine: str | None = None) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in metadata.distributions():
        name = (package.metadata["Name"] or "").lower()
        if name == engine or _RELEVANT_PACKAGE.search(name):
            found.setdefault(name, package.version)
    return dict(sorted(found.items()))


def build_sha256(package: str) -> str | None:
    """Changes with any edit to the installed package, which its version does not."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    root = Path(spec.origin).parent
    return sha256_files(root, (p for p in root.rglob("*") if "__pycache__" not in p.parts))


def model_identity(model: str, revision: str | None, cache: str | None) -> dict[str, Any]:
    """The hub commit, where there is one, and a hash of the weights, config and tokenizer."""
    path = folder_of(model, revision, cache)
    if path is None:
        return {"model_revision": None, "weights_sha256": None}
    commit = path.name if path.parent.name == "snapshots" else None
    return {
        "model_revision": commit,
        "weights_sha256": weights_sha256(path),
        "model_sampling": model_sampling(path),
    }


def folder_of(model: str, revision: str | None = None, cache: str | None = None) -> Path | None:
    """Where the model's files are on this machine, if they are."""
    if os.path.exists(model):
        return Path(model)
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(model, "config.json", cache_dir=cache, revision=revision)
    except ValueError:  # no name that the hub could have
        return None
    return Path(config).parent if isinstance(config, str) else None


def model_sampling(folder: Path | None) -> dict[str, float]:
    if folder is None:
        return {}
    try:
        config = json.loads((folder / "generation_config.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return {key: config[key] for key in SAMPLING_KEYS if config.get(key) is not None}


def weights_sha256(path: Path) -> str:
    if path.is_file():
        # A large GGUF is split into parts, and named by the first: NAME-00001-of-00003.gguf.
        parts = re.sub(r"-\d{5}(?=-of-\d{5}\.gguf$)", "-*", glob.escape(path.name))
        return sha256_files(path.parent, path.parent.glob(parts))
    return sha256_files(path, (p for p in path.iterdir() if p.suffix in _MODEL_SUFFIXES))


def sha256_files(root: Path, paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(p for p in paths if p.is_file()):
        size = path.stat().st_size
        digest.update(f"{path.relative_to(root)}\0{size}\0".encode())
        # Reading every byte of a large model would take minutes at each launch.
        stride = _BLOCK if size <= _WHOLE_FILE_LIMIT else size // _SAMPLED_BLOCKS
        with path.open("rb") as file:
            for offset in range(0, size, stride):
                file.seek(offset)
                digest.update(file.read(_BLOCK))
    return digest.hexdigest()
