"""Saying beforehand that an engine is about to download its weights."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from laneproof.definitions.lane import Lane

_HUB_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*")
_HUB_DEADLINE_S = 5
_FORMATS = [r"[^/]*\.safetensors", r"[^/]*\.bin"]
_USUAL_QUANTIZATIONS = ["Q4_K_M", "Q8_0"]  # llama.cpp's, where the model's name has no :TAG
_SWITCHED_ON = ("1", "on", "yes", "true")


def download_notice(lane: Lane, env: Mapping[str, str]) -> str | None:
    """For an engine that keeps a model of the hub in the hub's cache."""
    is_ours = not (lane.command or lane.base_url)
    if lane.traits.project == "llama.cpp":
        model, _, quantization = (lane.model or "").partition(":")
        loads_it = is_ours and "/" in model and not model.endswith(".gguf")
        tags = [re.escape(quantization)] if quantization else _USUAL_QUANTIZATIONS
        formats = [rf"(?i)(?!.*mmproj)(?:.*[-./])?{tag}(?:[.-].*)?\.gguf" for tag in tags]
        folder, offline = env.get("LLAMA_CACHE"), ["LLAMA_OFFLINE", "LLAMA_ARG_OFFLINE"]
    else:
        is_named = any("{model}" in word for word in lane.command)
        loads_it = (is_ours or is_named) and "python" in lane.traits.lane_keys
        model, formats = lane.model or "", _FORMATS
        folder, offline = str(lane.options.get("download_dir") or ""), ["HF_HUB_OFFLINE"]
    is_offline = any(env.get(name, "").lower() in _SWITCHED_ON for name in offline)
    if is_offline or not (loads_it and _HUB_NAME.fullmatch(model)) or Path(model).exists():
        return None
    revision = str(lane.options.get("revision") or "main")
    cache = Path(folder or _hub_cache(env)).expanduser()
    snapshot = _snapshot(cache / f"models--{model.replace('/', '--')}", revision)
    cached = [str(file.relative_to(snapshot)) for file in snapshot.rglob("*") if file.exists()]
    if _is_whole(_weights(cached, formats)):
        return None
    sizes = _file_sizes(model, revision, env)
    size = sum(sizes[name] for name in _weights(sizes, formats) if name not in cached)
    amount = f"{size / 1e9:.1f} GB" if size else "them, of a size that the hub did not tell,"
    return (
        f"The weights of {model} are not in {cache}, so the engine will download {amount} "
        f"within its {lane.deadlines.startup_s:g} s to start. If you have them, give their path "
        "as the lane's model."
    )


def _hub_cache(env: Mapping[str, str]) -> str:
    """By the lane's variables, where huggingface_hub would go by this process's."""
    home = env.get("HF_HOME") or os.path.join(env.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")


def _snapshot(repository: Path, revision: str) -> Path:
    ref = repository / "refs" / revision
    return repository / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision)


def _weights(files: Collection[str], formats: Sequence[str]) -> list[str]:
    """An engine takes the first of its formats that a model has."""
    found = ([name for name in files if re.fullmatch(each, name)] for each in formats)
    return next(filter(None, found), [])


def _is_whole(weights: list[str]) -> bool:
    """A download that was cut off leaves some parts, each named NAME-I-of-N."""
    counts = (re.search(r"-of-(\d+)\.", name) for name in weights)
    return len(weights) >= max((int(count[1]) for count in counts if count), default=1)


def _file_sizes(model: str, revision: str, env: Mapping[str, str]) -> dict[str, int]:
    """Empty if the hub does not say."""
    from huggingface_hub import HfApi  # slow to import, and seldom needed

    try:
        hub = HfApi(env.get("HF_ENDPOINT"), token=env.get("HF_TOKEN"))
        told = hub.model_info(
            model, revision=revision, files_metadata=True, timeout=_HUB_DEADLINE_S
        )
    except Exception:  # of whichever HTTP library it uses; the engine will say what is wrong
        return {}
    return {file.rfilename: file.size or 0 for file in told.siblings or ()}
