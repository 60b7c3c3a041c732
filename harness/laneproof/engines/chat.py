"""A conversation through a server's chat endpoint, so through its own template and parsers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from laneproof.engines.answers import Answer, read_answer
from laneproof.engines.endpoint import Reply
from laneproof.engines.protocol import Request
from laneproof.worker.tokens import LOOKS_SPECIAL, cut_after_stop
from laneproof.worker.wire import Completion

STREAMING: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}

Body = dict[str, Any]


@dataclass(frozen=True)
class Chat:
    """How one kind of server is made to give token ids beside what it parsed."""

    whole: Body
    """The fields that ask for them in an answer that is not streamed."""
    streamed: Body
    """And in a stream, for as much as it will tell of its tokens."""
    streams_ids: bool = True
    """If not, the answer that counts is the whole one."""
    decode: Callable[[Sequence[int]], str] | None = None
    ids_in: Callable[[Answer], list[int] | None] = lambda answer: answer.completion.token_ids

    def ask(self, post: Callable[[Body], Reply], body: Body, request: Request) -> Completion:
        """`body` has the server's own fields for the model, the budget and the sampling."""
        ways = [body | self.streamed | STREAMING, body | self.whole | {"stream": False}]
        first, second = ways if self.streams_ids else reversed(ways)
        answer = read_answer(post(first))
        done = self._with_raw_text(answer, request)
        if not (request.both_ways and done.token_ids):
            return done
        again = read_answer(post(second))
        is_same = self._has_the_same_tokens(done, again)
        return replace(done, reparsed=again.parsed) if is_same else done

    def _with_raw_text(self, answer: Answer, request: Request) -> Completion:
        done = replace(
            answer.completion, token_ids=self.ids_in(answer), parsed=answer.parsed, is_raw=False
        )
        ids, count = done.token_ids, done.generated_tokens or 0
        last = self.decode(ids[-1:]) if ids and self.decode else ""
        has_ended = bool(LOOKS_SPECIAL.fullmatch(last))
        if done.finish_reason == "tool_calls":  # which some say of a call that was cut off
            is_cut = count >= request.max_tokens and not has_ended
            done = replace(done, finish_reason="length" if is_cut else "stop")
        if not (ids and self.decode):
            return done
        text = self.decode(ids)
        if any(stop in text for stop in request.stop):
            text = cut_after_stop(text, request.stop)
        elif done.finish_reason == "stop" and (has_ended or not last.strip("\n")):
            text = text.removesuffix(last)
        return replace(done, text=text, reasoning="", is_raw=True)

    def _has_the_same_tokens(self, done: Completion, again: Answer) -> bool:
        """A stream without ids shows most tokens among its log-probabilities, and counts all."""
        ids, other = done.token_ids, again.completion
        if not ids or other.token_ids:
            return bool(ids) and ids == other.token_ids
        if other.generated_tokens != len(ids) or not (again.shown and self.decode):
            return False
        if again.shown[0][0] is None:
            texts = (self.decode([token]) for token in ids)
            return all(text in texts for _, text in again.shown)
        rest = iter(ids)
        return all(token in rest for token, _ in again.shown if token is not None)
