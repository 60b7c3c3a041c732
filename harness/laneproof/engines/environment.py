"""The environment that a lane's engine starts in."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from laneproof.definitions.files import read_bytes, shown
from laneproof.definitions.lane import Lane
from laneproof.errors import DefinitionError
from laneproof.masking import Masker

_SOURCING_DEADLINE_S = 120
_SHELL_STATE = ("_", "SHLVL", "PWD", "OLDPWD")
_ENGINES_READ = re.compile(
    r"(VLLM|RAY|HF|LLAMA|GGML|CUDA|CUBLAS|NCCL|HIP|ROCM|ROCR|RCCL|ZE|SYCL|ONEAPI|UR|CCL|FI|IPEX|"
    r"TRITON|OMP|KMP|MKL|GLOO|FLASHINFER|PYTORCH)_|TORCH|LD_PRELOAD$|LD_LIBRARY_PATH$|PYTHONPATH$"
)


def lane_environment(lane: Lane) -> dict[str, str]:
    env = dict(os.environ)
    for step in lane.environment:
        for file in step.env_files:
            env = _source(Path(file.path), env)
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
            text = read_bytes(Path(file.path)).decode(errors="replace")
            named |= set(re.findall(r"\b([A-Za-z_]\w*):?=", text))
    return {name: env[name] for name in sorted(env) if name in named or _ENGINES_READ.match(name)}


def _source(path: Path, env: dict[str, str]) -> dict[str, str]:
    """The variables that bash exports after sourcing `path`."""
    place = shown(path)
    text = read_bytes(path)
    if b"\r\n" in text or text.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        raise DefinitionError(
            f"{place}: bash would take its Windows line ends or byte-order mark for part of a "
            "value; save it as plain UTF-8 with Unix line ends"
        )
    bash, printenv = shutil.which("bash"), shutil.which("env")
    if not (bash and printenv):
        raise DefinitionError(f"{place}: an environment file needs bash and env on the PATH")
    # Files, not pipes: the script may print anything, and may leave a background job holding them.
    with tempfile.NamedTemporaryFile() as exported, tempfile.TemporaryFile() as said:
        script = (
            f"source {shlex.quote(str(path))}\n"
            f"{shlex.quote(printenv)} -0 >| {shlex.quote(exported.name)}"
        )
        try:
            status = subprocess.run(
                [bash, "--noprofile", "--norc", "-c", script],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
                timeout=_SOURCING_DEADLINE_S,
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            raise DefinitionError(
                f"{place}: still running after {_SOURCING_DEADLINE_S} s"
            ) from None
        entries = os.fsdecode(exported.read()).split("\0")[:-1]
        said.seek(0)
        output = Masker(env).text(said.read().decode(errors="replace")).splitlines()
    # Without `set -e` bash carries on past its own errors, and half a lane would start.
    complaints = [line for line in output if line.startswith(f"{path}: line ")]
    if status or not entries or complaints:
        reason = "bash reported an error" if entries else f"bash exited with status {status}"
        raise DefinitionError(f"{place}: {reason} while sourcing it", log=complaints or output[-5:])
    after = dict(entry.partition("=")[::2] for entry in entries)
    kept = {name: env[name] for name in _SHELL_STATE if name in env}
    return {name: value for name, value in after.items() if name not in _SHELL_STATE} | kept
