"""What the dialects share whose server lends its tokenizer."""

from abc import abstractmethod
from functools import lru_cache

from laneproof.definitions.lane import Lane
from laneproof.engines.servers.dialect import Dialect, if_known
from laneproof.engines.servers.endpoint import Endpoint
from laneproof.engines.servers.events import Wire


class Tokenized(Wire):
    tokens: list[int]


class TokenizingDialect(Dialect):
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

    def _meet_tokenizer(self) -> None:
        plain, begun = self._encode("a"), self._encode("a", special=True)
        self._bos = begun[:1] if begun[:1] != plain[:1] else []
        self._letter = plain[-1] if plain else 0

    def _normal_tokens(self, text: str) -> int | None:
        return if_known(lambda: self._length_of(text))

    def decode_token(self, token: int) -> str:
        # Decoded alone, a SentencePiece token loses its leading space.
        return self._decode((self._letter, token)).removeprefix(self._text_of((self._letter,)))
