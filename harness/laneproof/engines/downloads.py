"""Saying beforehand that an engine is about to download its weights."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from laneproof.definitions.lane import Lane

_HUB_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*")
_HUB_DEADLINE_S = 5
_FORMATS = (".safetensors", ".bin")  # engines take the first of these that a model has
_SWITCHED_ON = ("1", "on", "yes", "true")


def download_notice(lane: Lane, env: Mapping[str, str]) -> str | None:
    """For an engine written in Python, which keeps a model of the hub in the hub's cache."""
    model = lane.model or ""
    loads_it = any("{model}" in word for word in lane.command) or not (
        lane.command or lane.base_url
    )
    is_of_the_hub = _HUB_NAME.fullmatch(model) and not Path(model).exists()
    if not (loads_it and is_of_the_hub and "python" in lane.traits.lane_keys):
        return None
    revision = str(lane.options.get("revision") or "main")
    cache = Path(str(lane.options.get("download_dir") or _hub_cache(env))).expanduser()
    snapshot = _snapshot(cache / f"models--{model.replace('/', '--')}", revision)
    if env.get("HF_HUB_OFFLINE", "").lower() in _SWITCHED_ON or _has_weights(snapshot):
        return None
    size = _missing_bytes(model, revision, snapshot, env)
    amount = f"{size / 1e9:.1f} GB" if size else "them, of a size that the hub did not tell,"
    return (
        f"The weights of {model} are not in {cache}, so the engine will download {amount} "
        f"within its {lane.deadlines.startup_s:g} s to start. If you have them, give their folder "
        "as the lane's model."
    )


def _hub_cache(env: Mapping[str, str]) -> str:
    """By the lane's variables, where huggingface_hub would go by this process's."""
    home = env.get("HF_HOME") or os.path.join(env.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")


def _snapshot(repository: Path, revision: str) -> Path:
    ref = repository / "refs" / revision
    return repository / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision)


def _has_weights(snapshot: Path) -> bool:
    """All of them: a download that was cut off leaves some parts, each named NAME-I-of-N."""
    for suffix in _FORMATS:
        if files := [file.name for file in snapshot.glob(f"*{suffix}") if file.exists()]:
            counts = (re.search(r"-of-(\d+)\.", name) for name in files)
            return len(files) >= max((int(count[1]) for count in counts if count), default=1)
    return False


def _missing_bytes(model: str, revision: str, snapshot: Path, env: Mapping[str, str]) -> int:
    """0 if the hub does not say."""
    from huggingface_hub import HfApi  # slow to import, and seldom needed

    try:
        hub = HfApi(env.get("HF_ENDPOINT"), token=env.get("HF_TOKEN"))
        told = hub.model_info(
            model, revision=revision, files_metadata=True, timeout=_HUB_DEADLINE_S
        )
    except Exception:  # of whichever HTTP library it uses; the engine will say what is wrong
        return 0
    sizes = {file.rfilename: file.size or 0 for file in told.siblings or ()}
    formats = ([n for n in sizes if n.endswith(suffix) and "/" not in n] for suffix in _FORMATS)
    weights = next(filter(None, formats), [])
    return sum(sizes[name] for name in weights if not (snapshot / name).exists())
