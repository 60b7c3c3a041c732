"""The command that starts a lane's server, on loopback."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from laneproof.definitions.lane import Lane
from laneproof.engines.extras import missing_extra
from laneproof.engines.worker_engine import identify_vllm, lane_python, package_folder
from laneproof.errors import DefinitionError
from laneproof.processes.log import Log
from laneproof.worker import provenance, vllm_settings

HOST = "127.0.0.1"

# The flags of `laneproof run` have vLLM's names. None: llama.cpp has nothing of the kind.
_LLAMA_NAMES = {
    "max_model_len": "ctx_size",
    "max_num_batched_tokens": "batch_size",
    "max_num_seqs": "parallel",
    **dict.fromkeys(["dtype", "tensor_parallel_size", "block_size", "enable_chunked_prefill"]),
}


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: Mapping[str, str]
    unhonoured: dict[str, str] = field(default_factory=dict)
    provenance: Callable[[], dict[str, Any]] = dict
    """Fields of `EngineInfo` that the files show, once the server has downloaded them."""


def server_command(lane: Lane, port: int, env: Mapping[str, str], log: Log) -> Command:
    address = ["--host", HOST, "--port", str(port)]
    if lane.engine == "vllm-server":
        env = {"VLLM_SERVER_DEV_MODE": "1", **env}  # or it will not say which mode it runs
    if lane.command:
        argv = [word.replace("{port}", str(port)) for word in lane.command]
        if argv == lane.command and not lane.base_url:
            argv += address
        argv = [word.replace("{model}", lane.model or "") for word in argv]
        return Command(argv, env, provenance=lambda: _local_weights(lane.model))
    build = _vllm if lane.engine == "vllm-server" else _llama
    return build(lane, address, env, log)


def _local_weights(model: str | None) -> dict[str, Any]:
    if not (model and Path(model).exists()):
        return {}
    return {"weights_sha256": provenance.weights_sha256(Path(model))}


def _vllm(lane: Lane, address: list[str], env: Mapping[str, str], log: Log) -> Command:
    python, activated = lane_python(lane, env)
    package = package_folder(python, "vllm", activated)
    if package is None:
        raise missing_extra(lane, python, "vllm")
    # The older entry point goes in vLLM 0.37. Until then it also works where `vllm serve` cannot.
    entry = (
        ["vllm.entrypoints.openai.api_server", "--model"]
        if (package / "entrypoints/openai/api_server.py").exists()
        else ["vllm.entrypoints.cli.main", "serve"]
    )
    options = {"enable_prompt_tokens_details": True, **lane.options}
    argv = [python, "-m", *entry, str(lane.model), *address]
    for name, value in vllm_settings.arguments_for(lane.mode, options).items():
        if isinstance(value, list):
            argv += [_flag(name), *map(_word, value)]
        else:
            argv += _option(name, value)
    return Command(argv, activated, provenance=lambda: identify_vllm(lane, env, log))


def _llama(lane: Lane, address: list[str], env: Mapping[str, str], _log: Log) -> Command:
    program = shutil.which(lane.program or "llama-server", path=env.get("PATH", os.defpath))
    if program is None:
        raise DefinitionError(
            f"lane {lane.name}: there is no program {lane.program or 'llama-server'}; "
            "install llama.cpp, or give its server's path as the lane's `program`"
        )
    model = str(lane.model)
    local = Path(model).exists()
    if not local and model.endswith(".gguf"):
        raise DefinitionError(f"lane {lane.name}: model: there is no file {model}")
    argv, unhonoured = [program, "--model" if local else "--hf-repo", model, *address], {}
    for name, value in lane.options.items():
        if (own := _LLAMA_NAMES.get(name, name)) is None:
            unhonoured[name] = "llama.cpp has no such option"
        elif name != "enable_prefix_caching":  # which each request says for itself
            argv += _option(own, ",".join(map(_word, value)) if isinstance(value, list) else value)
    real = Path(program).resolve()
    libraries = [
        library
        for folder in (real.parent, real.parent.parent / "lib")
        for pattern in ("libllama*", "libggml*")
        for library in folder.glob(pattern)
        if not library.is_symlink()
    ]
    found = {
        "build_sha256": provenance.sha256_files(real.parent.parent, [real, *libraries]),
        **_local_weights(model),
    }
    return Command(argv, env, unhonoured, lambda: found)


def _option(name: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [_flag(name if value else f"no_{name}")]
    return [] if value is None else [_flag(name), _word(value)]


def _flag(name: str) -> str:
    return name if name.startswith("-") else f"--{name.replace('_', '-')}"


def _word(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
