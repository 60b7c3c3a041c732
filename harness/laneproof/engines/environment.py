"""The environment that a lane's engine starts in."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from laneproof.definitions.lane import Lane
from laneproof.engines.env_file import assigned_in, sourced
from laneproof.errors import DefinitionError
from laneproof.masking import Masker

_ENGINES_READ = re.compile(
    r"(VLLM|RAY|HF|LLAMA|GGML|CUDA|CUBLAS|NCCL|HIP|ROCM|ROCR|RCCL|ZE|SYCL|ONEAPI|UR|CCL|FI|IPEX|"
    r"TRITON|OMP|KMP|MKL|GLOO|FLASHINFER|PYTORCH)_|TORCH|LD_PRELOAD$|LD_LIBRARY_PATH$|PYTHONPATH$"
)


def lane_environment(lane: Lane) -> dict[str, str]:
    env = dict(os.environ)
    for step in lane.environment:
        for file in step.env_files:
            env = sourced(Path(file.path), env)
        env = {name: value for name, value in env.items() if name not in step.unset} | step.env
    if lane.cache_root and lane.traits.cache_variable:
        env[lane.traits.cache_variable] = lane.cache_root
    return env


def api_key(lane: Lane, env: Mapping[str, str]) -> str | None:
    name = lane.api_key_env or lane.traits.api_key_env
    if not (name and lane.traits.is_server):
        return None
    key = env.get(name, "").strip()
    if lane.api_key_env and not key:
        # Not quoted back: the likeliest mistake is to have written the key itself there.
        raise DefinitionError(f"lane {lane.name}: the variable that api_key_env names is not set")
    if not (key.isascii() and key.isprintable()):
        raise DefinitionError(f"lane {lane.name}: {name} holds a character that no key can")
    return key or None


def masker_for(lane: Lane, env: Mapping[str, str]) -> Masker:
    return Masker(env, lane.model_dump(), {"key": api_key(lane, env)})


def relevant(lane: Lane, env: Mapping[str, str]) -> dict[str, str]:
    """What engines read and what the lane sets, even to the value that the shell already had."""
    if lane.attaches:
        return {}  # the server has an environment of its own, which cannot be seen from here
    named = {name for name, value in env.items() if os.environ.get(name) != value}
    own = tuple(lane.traits.variable_prefixes)
    named |= {name for name in env if name.startswith(own) or name == lane.traits.cache_variable}
    for step in lane.environment:
        named |= step.env.keys()
        for file in step.env_files:
            named |= assigned_in(Path(file.path))
    return {name: env[name] for name in sorted(env) if name in named or _ENGINES_READ.match(name)}
