"""Learning which fields a strict server refuses, of those that a request can do without.

Nothing that decides what is generated is among them. What each was for is checked elsewhere, as it
must be for a server that ignores it: preflight proves the prefill, and usage shows a cached prompt.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from laneproof.errors import DefinitionError

T = TypeVar("T")

# In the order in which they are given up, for a server that does not say which it minds.
_OPTIONAL = [
    ("cache_prompt",),
    ("cache_salt",),
    ("continue_final_message", "add_generation_prompt"),
    ("return_token_ids",),
    ("logprobs", "top_logprobs"),
    ("stream_options",),
]
NO_OTHER_PENALTIES = {"presence_penalty": 0, "frequency_penalty": 0}
# Sent unless a task sets them, or a server would apply defaults of its own.
_NEUTRAL = {
    **NO_OTHER_PENALTIES,
    "top_k": -1,
    "min_p": 0,
    "repetition_penalty": 1,
    "repeat_penalty": 1,
}
_NEWER_NAMES = {"max_tokens": "max_completion_tokens"}


class OptionalFields:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._refused: set[str] = set()

    def send(self, post: Callable[[dict[str, Any]], T], body: Mapping[str, Any]) -> T:
        """A field is given up for good only once a request without it has been taken."""
        # A seed decides nothing only in a greedy request.
        refused, unexplained = self._refused - ({"seed"} if body["temperature"] else set()), None
        refused -= _NEUTRAL.keys() & body.keys()
        neutral = [name for name in _NEUTRAL if name not in body]
        while True:
            sent = {
                name: value for name, value in {**_NEUTRAL, **body}.items() if name not in refused
            }
            renamed = {new: body[old] for old, new in _NEWER_NAMES.items() if old in refused}
            try:
                answer = post(sent | renamed)
            except DefinitionError as refusal:
                named, others = self._suspects(sent, neutral, refusal)
                unexplained = unexplained or (None if named else refusal)
                if not (named or others):
                    raise unexplained or refusal from None
                refused |= named or others
            else:
                self._taken |= sent.keys()
                self._refused |= refused
                return answer

    def _suspects(
        self, sent: Mapping[str, Any], neutral: list[str], refusal: DefinitionError
    ) -> tuple[set[str], set[str]]:
        """The fields that the refusal names, and those to try without if it names none."""
        if refusal.code != "request_refused":
            return set(), set()
        greedy = [("seed",)] * (sent.get("temperature") == 0)
        groups = [*((name,) for name in reversed(neutral)), *_OPTIONAL, *greedy]
        untried = [{*g} for g in groups if g[0] in sent.keys() - self._taken]
        words = set(re.findall(r"\w+", str(refusal)))
        named = {name for group in untried if group & words for name in group}
        named |= {old for old, new in _NEWER_NAMES.items() if new in words and old in sent}
        return named - self._taken, untried[0] if untried else set()
