"""The harness's side of an engine that runs in a worker process, under the lane's Python."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from laneproof import worker
from laneproof.definitions.conversation import for_a_template
from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Lane
from laneproof.engines.failures import engine_failure
from laneproof.engines.protocol import Rendered, Request, prompt_text
from laneproof.errors import Cancelled, DefinitionError
from laneproof.processes.log import Log
from laneproof.processes.remote import Remote, RemoteError
from laneproof.records.attempt import Prompt
from laneproof.worker import wire

_BOOT = Path(worker.__file__).with_name("boot.py")


def lane_python(lane: Lane, env: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The lane's Python, and `env` as activating it would leave it, with its own caches."""
    path = env.get("PATH", os.defpath)
    python = shutil.which(lane.python or sys.executable, path=path)
    if python is None:
        raise DefinitionError(f"lane {lane.name}: python: there is no program {lane.python}")
    if lane.cache_root:  # an eager lane compiles Triton's kernels too
        env = {"TRITON_CACHE_DIR": os.path.join(lane.cache_root, "triton"), **env}
    # Engines run their environment's own tools, such as ninja and ray.
    return python, {**env, "PATH": os.pathsep.join([os.path.dirname(python), path])}


def package_folder(python: str, package: str, env: Mapping[str, str] | None = None) -> Path | None:
    """Where another Python has `package`, found without importing it."""
    probe = f"import importlib.util as u; print(u.find_spec({package!r}).origin)"
    try:
        said = subprocess.run(
            [python, "-c", probe], env=env, capture_output=True, text=True, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return Path(said.stdout.splitlines()[-1]).parent


def _start_worker(lane: Lane, env: Mapping[str, str], log: Log) -> Remote:
    python, env = lane_python(lane, env)
    return Remote([python, "-u", str(_BOOT)], env, log)


def identify(package: str, lane: Lane, env: Mapping[str, str], log: Log) -> dict[str, Any]:
    """The versions, build and weights that the lane's Python would serve."""
    with contextlib.closing(_start_worker(lane, env, log)) as remote:
        payload = {"package": package, "model": lane.model, "options": lane.options}
        try:
            found: dict[str, Any] = remote.call("identify", payload, lane.deadlines.startup_s)
        except RemoteError as error:
            raise engine_failure(f"cannot identify the lane's {package}: {error}", log) from None
    return found


class WorkerEngine:
    def __init__(self, lane: Lane, env: Mapping[str, str], log: Log) -> None:
        assert lane.model is not None
        self._lane, self._log = lane, log
        self._remote = _start_worker(lane, env, log)
        self.pid: int | None = self._remote.tree.pid
        start = wire.Start(
            engine=lane.engine,
            model=lane.model,
            mode=lane.mode,
            options=lane.options,
            stop_token_ids=lane.stop_token_ids,
            patch=f"{lane.patch.path}:{lane.patch.function}" if lane.patch else None,
            is_scoring=lane.is_scoring,
        )
        try:
            info = self._call("start", start, "startup_s", "starting")
        except BaseException as error:
            self.close()
            if str(error).endswith(wire.NOT_INSTALLED):
                raise missing_extra(lane, lane_python(lane, env)[0], lane.engine) from None
            raise
        capabilities = wire.Capabilities(**info.pop("capabilities"))
        features = wire.Features(**info.pop("features"))
        self.info = wire.EngineInfo(capabilities=capabilities, features=features, **info)

    def render(self, prompt: Prompt) -> Rendered:
        def ask(op: str, **payload: object) -> Any:
            return self._call(op, payload, "attempt_s", "rendering a prompt")

        more = prompt.conversation.template_arguments() if prompt.conversation else {}
        text, thinking_open = prompt_text(
            prompt, lambda turns: ask("template", messages=[*map(for_a_template, turns)], **more)
        )
        # A chat template writes its own BOS, or means there to be none.
        token_ids = ask("encode", text=text, bos=prompt.format == "raw")
        return Rendered(prompt, text, token_ids, thinking_open)

    def compile_grammar(self, grammar: Grammar) -> str | None:
        payload = {"kind": grammar.kind, "grammar": grammar.text}
        doing = f"compiling the grammar {grammar.name}"
        backend: str | None = self._call("compile_grammar", payload, "grammar_s", doing)
        return backend

    def generate(self, request: Request) -> wire.Completion:
        assert request.prompt.token_ids is not None
        call = wire.Generate(
            prompt_token_ids=request.prompt.token_ids,
            max_tokens=request.max_tokens,
            stop=request.stop,
            grammar_kind=request.grammar.kind if request.grammar else None,
            grammar=request.grammar.text if request.grammar else "",
            cold=request.cold,
            overlap=request.overlap,
            logprobs=request.logprobs,
            ignore_eos=request.ignore_eos,
            cancel_after=request.cancel_after,
            **dict(request.sampling),
        )
        done = self._call("generate", call, "attempt_s", "generating", request.patience)
        if done is None:
            raise Cancelled
        return wire.Completion(**done)

    def counters(self) -> wire.Counters:
        return wire.Counters(**self._call("counters", None, "startup_s", "reading its counters"))

    def score(
        self, prompt_ids: list[int], token_ids: list[int], top_k: int, **control: Any
    ) -> list[wire.TokenScore]:
        request = wire.Score(prompt_ids, token_ids, top_k, **control)
        scores = self._call("score", request, "attempt_s", "scoring")
        return [wire.TokenScore(**s | {"top": [(i, p) for i, p in s["top"]]}) for s in scores]

    def decode_tokens(self, token_ids: list[int]) -> list[str]:
        texts: list[str] = self._call(
            "decode_tokens", {"ids": token_ids}, "attempt_s", "decoding tokens"
        )
        return texts

    def close(self) -> None:
        self._remote.close()

    def _call(
        self, op: str, payload: object, deadline: str, doing: str, patience: float = 1
    ) -> Any:
        try:
            seconds = getattr(self._lane.deadlines, deadline) * patience
            result = self._remote.call(op, payload, seconds)
        except RemoteError as error:
            if error.how == "refused":
                message = f"lane {self._lane.name}, while {doing}: {error}"
                raise DefinitionError(self._log.mask(message)) from None
            self.close()  # which also completes the log
            if error.how == "hung":
                message = f"the engine {error} while {doing} (the lane's deadlines.{deadline})"
                raise engine_failure(message, self._log, code="engine_hang") from None
            if error.how == "died":
                raise engine_failure(f"the engine {error} while {doing}", self._log) from None
            raise engine_failure(f"the engine failed while {doing}: {error}", self._log) from None
        self._log.forget_errors()
        return result


def _requirements(extra: str) -> list[str]:
    listed = (requirement.partition(";") for requirement in metadata.requires("laneproof") or ())
    return [name.strip() for name, _, when in listed if extra in when]


def has_extra(extra: str) -> bool:
    return all(find_spec(re.split(r"\W", each)[0]) for each in _requirements(extra))


def install_command(python: str, extra: str) -> str:
    """It names the packages, so it works wherever laneproof itself came from."""
    return shlex.join([python, "-m", "pip", "install", *_requirements(extra)])


def missing_extra(lane: Lane, python: str, extra: str) -> DefinitionError:
    return DefinitionError(
        f"lane {lane.name}: its Python lacks what the extra laneproof[{extra}] brings. Point "
        "--python at an environment that has it, or install it with:\n"
        f"  {install_command(python, extra)}",
        code="missing_extra",
    )
