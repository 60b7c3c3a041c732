"""A dialect: how one kind of server is asked to render, generate and score."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from laneproof.definitions.lane import Lane
from laneproof.definitions.lane_file import merged
from laneproof.engines.chat import Chat
from laneproof.engines.endpoint import Endpoint, Reply
from laneproof.engines.events import E, ServerJson, parse
from laneproof.engines.protocol import Rendered, Request, chat_fields
from laneproof.errors import DefinitionError, EngineError, suggestion
from laneproof.records.attempt import Prompt
from laneproof.worker.tokens import spells
from laneproof.worker.wire import Completion, Counters, EngineInfo, TokenScore

T = TypeVar("T")


class _Weights(ServerJson):
    n_params: int | None = None
    size: int | None = None


class ListedModel(ServerJson):
    id: str
    meta: _Weights | None = None
    root: str | None = None
    max_model_len: int | None = None


class _Models(ServerJson):
    data: list[ListedModel]


class Dialect(ABC):
    test_prompt = Prompt(user="Hello", format="raw")
    """A prompt that this server is known to take."""
    exact_text = True
    """An answer's text is all of its tokens, the special ones too."""
    request_options: tuple[str, ...] = ()
    """The lane's options that go in each request, and so reach even a running server."""

    def __init__(self, lane: Lane, endpoint: Endpoint) -> None:
        self.lane, self.endpoint = lane, endpoint

    @abstractmethod
    def handshake(self) -> EngineInfo:
        """Learn what the server is, and have it really generate: /health can outlast a hang."""

    @abstractmethod
    def render(self, prompt: Prompt) -> Rendered: ...

    @abstractmethod
    def generate(self, request: Request) -> Completion: ...

    def score(self, prompt_ids: list[int], token_ids: list[int], top_k: int) -> list[TokenScore]:
        raise DefinitionError(f"lane {self.lane.name}: {self.lane.engine} cannot score a prompt")

    def decode_token(self, token: int) -> str:
        raise DefinitionError(f"lane {self.lane.name}: {self.lane.engine} cannot decode a token")

    def grammar_backend(self, info: EngineInfo) -> str | None:
        return None

    def counters(self) -> Counters:
        return Counters()

    def metrics(self, *prefixes: str) -> list[Sample]:
        """Those of the server's Prometheus samples whose names begin so, if it has any."""
        reply = or_none(lambda: self.endpoint.send("/metrics"))
        lines = reply.body.decode(errors="replace").splitlines() if reply else []
        wanted = "\n".join(line for line in lines if line.startswith(prefixes))
        with contextlib.suppress(ValueError):
            return [s for family in text_string_to_metric_families(wanted) for s in family.samples]
        return []

    def ask(self, model: type[E], path: str, body: object = None, tokens: int = 0) -> E:
        """POST `body`, or GET without one. The reply may grow with the `tokens` that it is of."""
        reply = self.endpoint.send(path, body, tokens)
        if reply.fault:
            raise reply.fault
        return parse(model, bytes(reply.body))

    def complete(self, path: str, body: dict[str, Any], request: Request) -> Reply:
        tokens = request.max_tokens + len(request.prompt.token_ids or ())
        endpoint = self.endpoint.for_one_request(request.patience, request.cancel_after)
        reply = endpoint.send(path, merged(body, self.lane.extra_body), tokens)
        if request.overlap and not reply.fault:
            request.answered()
        return reply

    def template_fields(self, prompt: Prompt | None = None) -> dict[str, Any]:
        """What of a chat request concerns the template: the prompt's, and the lane's extras."""
        extra = {k: v for k, v in self.lane.extra_body.items() if k.startswith("chat_template")}
        return merged(chat_fields(prompt), extra) if prompt else extra

    def listed_models(self) -> list[ListedModel]:
        return self.ask(_Models, "/v1/models").data

    def asked_instead_of(self, loaded: str | None) -> str | None:
        """For `EngineInfo.asked_model`. Of a running server, a lane's model is only a guess."""
        return self.lane.model if self.lane.attaches and self.lane.model != loaded else None

    def served_model(self) -> ListedModel:
        """The lane's model as the server lists it, or the only one that it serves."""
        listed, wanted = self.listed_models(), self.lane.model
        for model in listed:
            if wanted and wanted in (model.id, model.root):
                return model
        if len(listed) == 1 and not (wanted and self.lane.attaches):
            return listed[0]
        problem = f'does not serve "{wanted}"' if wanted else "needs the lane to name a model"
        hint = suggestion(wanted or "", [model.id for model in listed])
        raise DefinitionError(
            f"lane {self.lane.name}: the server {problem}{hint}", code="model_not_served"
        )


def or_none(question: Callable[[], T]) -> T | None:
    """For what a server need not tell."""
    try:
        return question()
    except (DefinitionError, EngineError):
        return None


class Tokenized(ServerJson):
    tokens: list[int]


class TokenizingDialect(Dialect):
    """For a server that tokenizes and detokenizes on request."""

    def __init__(self, lane: Lane, endpoint: Endpoint) -> None:
        super().__init__(lane, endpoint)
        self._bos: list[int] = []
        self._letter = 0
        self._text_of = lru_cache(256)(self._decode)
        self._length_of = lru_cache(256)(lambda text: len(self._encode(text)))

    @abstractmethod
    def _encode(self, text: str, special: bool = False) -> list[int]: ...

    @abstractmethod
    def _decode(self, ids: tuple[int, ...]) -> str: ...

    def _learn_tokenizer(self) -> None:
        plain, begun = self._encode("a"), self._encode("a", special=True)
        self._bos = begun[:1] if begun[:1] != plain[:1] else []
        self._letter = plain[-1] if plain else 0

    def _converse(self, chat: Chat, fields: dict[str, Any], request: Request) -> Completion:
        """`fields` are the server's own, for the model, the budget and the sampling."""
        done = replace(chat, decode=self._text_of_all).ask(
            lambda body: self.complete("/v1/chat/completions", body, request),
            chat_fields(request.prompt.prompt) | fields,
            request,
        )
        return replace(done, normal_tokens=self._retokenized_length(done.text))

    def _text_of_all(self, ids: Sequence[int]) -> str:
        return self._text_of(tuple(ids))

    def _retokenized_length(self, text: str) -> int | None:
        return or_none(lambda: self._length_of(text))

    def _differs(self, text: str, ids: list[int] | None, request: Request) -> bool:
        """Whether text was lost or added on the way, as far as the ids show."""
        if not ids:
            return False
        parts = or_none(lambda: (self._text_of(tuple(ids[:-1])), self.decode_token(ids[-1])))
        return parts is not None and not spells(*parts, text, request.stop)

    def decode_token(self, token: int) -> str:
        # Decoded alone, a SentencePiece token loses its leading space.
        return self._text_of((self._letter, token)).removeprefix(self._text_of((self._letter,)))
