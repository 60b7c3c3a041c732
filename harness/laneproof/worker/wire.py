"""What the harness and an engine say to each other, and the channel that carries it.

In every field, None means unknown. The channel is JSON lines on a private socket, which no log
line can reach. A call is `{"id", "op", "payload"}`. Its reply is `{"id", "result"}` or
`{"id", "error"}`, in any order. `{"doing": ...}` says what the far end is busy with, in case it
never answers.
"""

from __future__ import annotations

import dataclasses
import faulthandler
import json
import math
import os
import queue
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

Mode = Literal["graph", "cudagraph_none", "eager"]
ResolvedMode = Literal["graph", "cudagraph_none", "eager", "not_applicable", "unknown"]
Precision = Literal["float32", "float16", "bfloat16", "8bit"]
"""Finest first."""
GrammarKind = Literal["regex", "json_schema", "gbnf", "lark"]
EVERY_GRAMMAR: tuple[GrammarKind, ...] = ("regex", "json_schema", "gbnf", "lark")
VLLM_GRAMMAR_FIELDS = {
    "regex": "regex",
    "json_schema": "json",
    "gbnf": "grammar",
    "lark": "grammar",
}
"""Within `structured_outputs`. vLLM tells GBNF from Lark by itself."""

NOT_INSTALLED = "the engine is not installed"


@dataclass(frozen=True)
class Start:
    engine: str
    model: str
    mode: Mode | None
    options: dict[str, Any]
    stop_token_ids: list[int]
    patch: str | None
    is_scoring: bool


@dataclass(frozen=True)
class Capabilities:
    grammars: list[GrammarKind]
    token_ids: bool
    score: bool
    concurrent: bool
    top_logprobs: int = 20
    """The most that it gives when it scores."""


@dataclass(frozen=True)
class Features:
    """The resolved settings that decide which requests can expose a fault."""

    capture_sizes: list[int] = field(default_factory=list)
    """The batch sizes for which graphs were captured."""
    prefix_cache: bool | None = None
    block_size: int | None = None
    chunk: int | None = None
    """The most prompt tokens in one step, or 0 if a prompt is never split."""
    speculation: bool | None = None
    kv_tokens: int | None = None
    """How many its KV cache holds, over all requests."""
    preempts: bool = False
    """When that is full it sets a request aside, and does not fail it."""


@dataclass(frozen=True)
class Counters:
    """An engine's own account of its work. All but `running` are totals since it started."""

    running: int | None = None
    cached_tokens: int | None = None
    draft_tokens: int | None = None
    accepted_draft_tokens: int | None = None
    preemptions: int | None = None

    @classmethod
    def of(cls, metrics: Iterable[tuple[str, float]], fields: dict[str, str]) -> Counters:
        """From Prometheus samples. `fields` says which of them add up to which counter."""
        totals: dict[str, int] = {}
        for name, value in metrics:
            if (own := fields.get(name.removesuffix("_total"))) and math.isfinite(value):
                totals[own] = totals.get(own, 0) + int(value)
        return cls(**totals)


@dataclass(frozen=True)
class EngineInfo:
    """What really started, as opposed to what was asked for."""

    mode: ResolvedMode
    mode_evidence: str
    capabilities: Capabilities
    model: str | None = None
    """The one that a server says it has loaded."""
    asked_model: str | None = None
    """The lane's name for it, where a running server does not bear that out."""
    settings: dict[str, Any] = field(default_factory=dict)
    unhonoured: dict[str, str] = field(default_factory=dict)
    """Each option that the engine ignored or changed, with what it did instead."""
    versions: dict[str, str] = field(default_factory=dict)
    build_sha256: str | None = None
    program_sha256: str | None = None
    """Of the code that a lane's own command runs."""
    model_revision: str | None = None
    weights_sha256: str | None = None
    tokenizer_sha256: str | None = None
    special_tokens: list[str] = field(default_factory=list)
    context_length: int | None = None
    devices: list[str] = field(default_factory=list)
    graphs_cut_to: str | None = None
    """What its workers were left with, where that is less than it was configured for."""
    graphs_assumed: bool = False
    """Its mode is "graph" by its settings alone, since replays could not be counted."""
    compiled: bool | None = None
    """True if this launch compiled, and False if its compiled code came from a cache."""
    model_sampling: dict[str, float] = field(default_factory=dict)
    """The model's own `temperature`, `top_p` and the like, as far as it has any."""
    scoring_chunk: int | None = None
    """To score, it was made to read prompts in chunks of this size, which slows longer ones."""
    features: Features = field(default_factory=Features)
    """Unlike `settings`, these are no part of the fingerprint, for some vary between launches."""

    def slots(self) -> int | None:
        """How many requests it would run together."""
        limits = (self.settings.get(name) for name in ("max_num_seqs", "slots"))
        most = min((each for each in limits if isinstance(each, int) and each > 0), default=None)
        return most if self.capabilities.concurrent else 1

    def most_at_once(self, wanted: int) -> int:
        return min(wanted, self.slots() or wanted)

    def model_for(self, named: str | None) -> str | None:
        """For the record: the name that the lane gives, unless the server has loaded another."""
        return self.model if self.asked_model or not named else named


@dataclass(frozen=True)
class Generate:
    prompt_token_ids: list[int]
    max_tokens: int
    stop: list[str] = field(default_factory=list)
    grammar_kind: GrammarKind | None = None
    grammar: str = ""
    cold: bool = False
    overlap: bool = False
    logprobs: bool = False
    ignore_eos: bool = False
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = 0
    cancel_after: int | None = None


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    """As the server gave them, which may not be JSON."""
    id: str = ""


@dataclass(frozen=True)
class Parsed:
    """What a server's own parsers made of an output: all that its client would see."""

    content: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: str | None
    streamed: bool


@dataclass(frozen=True)
class Completion:
    """One generation. `text` keeps stop strings and special tokens, but not the end token."""

    text: str
    token_ids: list[int] | None
    generated_tokens: int | None
    finish_reason: str | None
    started_at: float
    elapsed_s: float
    first_token_s: float | None = None
    reasoning: str = ""
    """What a server filed apart from the answer."""
    prompt_tokens: int | None = None
    normal_tokens: int | None = None
    """The length of `text` as the tokenizer would write it, whichever tokens were generated."""
    cached_tokens: int | None = None
    draft_tokens: int | None = None
    accepted_draft_tokens: int | None = None
    saw_nan: bool = False
    logprobs: list[tuple[float, float]] | None = None
    """If asked for: each token's log-probability, and that of the engine's own favourite."""
    streamed_ids: int | None = None
    """How many token ids came, if that disagrees with `generated_tokens`. They are not kept."""
    text_differs: bool = False
    """The text is not what `token_ids` spell."""
    parsed: Parsed | None = None
    """For a conversation that went through a server's chat endpoint."""
    reparsed: Parsed | None = None
    """The same tokens, asked for again: streamed if they were not, and whole if they were."""
    is_raw: bool = True
    """False where the text is only the parsed content, for the tokens could not be read."""


@dataclass(frozen=True)
class Score:
    prompt_token_ids: list[int]
    token_ids: list[int]
    top_k: int
    attention: str | None = None
    jitter: bool = False
    rounding: Precision | None = None
    """These three make the embedded engine a control."""


@dataclass(frozen=True)
class TokenScore:
    """A token's log-probability and those of the likeliest tokens, best first, before any mask."""

    logprob: float
    top: list[tuple[int, float]]
    exact: bool = True
    """False when the engine tells only its top tokens, and `logprob` is the least of those."""
    rank: int | None = None
    """From 1 for the likeliest. Where `logprob` is not exact, the least that it can be."""

    @classmethod
    def among(
        cls, logprobs: dict[int, float], token: int, top_k: int, rank: int | None = None
    ) -> TokenScore:
        top = sorted(logprobs.items(), key=lambda pair: -pair[1])[:top_k]
        logprob = logprobs.get(token, min(logprobs.values(), default=0.0))
        return cls(logprob, top, token in logprobs, rank)


Message = dict[str, Any]

_EXIT_GRACE_S = 15


class Refusal(Exception):
    """The request is at fault, not the process that serves it."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()

    @classmethod
    def inherited(cls, fd: int) -> Channel:
        """The end that the harness passed down, kept from this process's own children."""
        connection = socket.socket(fileno=fd)
        connection.set_inheritable(False)
        os.register_at_fork(after_in_child=connection.close)
        return cls(connection)

    def send(self, message: Message) -> None:
        line = json.dumps(message, default=dataclasses.asdict).encode() + b"\n"
        with self._sending:
            self._connection.sendall(line)

    def __iter__(self) -> Iterator[Message]:
        pending = bytearray()
        while chunk := self._receive():
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                yield from map(json.loads, lines)

    def _receive(self) -> bytes:
        try:
            return self._connection.recv(1 << 16)
        except OSError:
            return b""


def serve(
    channel: Channel, handle: Callable[[str, Any], object], step: Callable[[], bool] = lambda: False
) -> None:
    """Answer calls on this thread until the harness hangs up.

    `handle` may return a Future. `step` is then called between calls, for as long as it says that
    there is more to do.
    """
    faulthandler.enable()
    calls: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel, calls), daemon=True).start()
    busy = False
    while True:
        if busy and calls.empty():
            busy = step()
        elif call := calls.get():
            busy |= _answer(channel, call["id"], partial(handle, call["op"], call["payload"]))
        else:
            return


def _answer(channel: Channel, call_id: int, work: Callable[[], object]) -> bool:
    """True if the answer is still to come."""
    try:
        result = work()
        if isinstance(result, Future):
            result.add_done_callback(lambda done: _answer(channel, call_id, done.result))
            return True
        reply = {"result": result}
    except Refusal as refusal:
        reply = {"error": {"refused": True, "message": str(refusal)}}
    except Exception as error:
        traceback.print_exc()
        reply = {"error": {"refused": False, "message": f"{type(error).__name__}: {error}"}}
    channel.send({"id": call_id, **reply})
    return False


def _listen(channel: Channel, calls: queue.SimpleQueue[Message | None]) -> None:
    for call in channel:
        calls.put(call)
    calls.put(None)
    # The keeper normally ends a stuck process long before this. It may have been killed too.
    time.sleep(_EXIT_GRACE_S)
    os.killpg(0, signal.SIGKILL)
