"""A lane's own log-probabilities, from an OpenAI-style completion of chat or of text."""

from laneproof.engines.servers.endpoint import Reply
from laneproof.engines.servers.events import Wire, read_events
from laneproof.worker.wire import Completion


class _Rival(Wire):
    logprob: float


class _Token(_Rival):
    top_logprobs: list[_Rival] | None = None


class _Logprobs(Wire):
    content: list[_Token] | None = None
    token_logprobs: list[float] = []
    top_logprobs: list[dict[str, float]] = []

    def pairs(self) -> list[tuple[float, float]]:
        if self.content:
            rivals = ([token, *(token.top_logprobs or ())] for token in self.content)
            return [(top[0].logprob, max(rival.logprob for rival in top)) for top in rivals]
        steps = zip(self.token_logprobs, self.top_logprobs, strict=False)
        return [(own, max([own, *top.values()])) for own, top in steps]


class _Choice(Wire):
    logprobs: _Logprobs | None = None


class _Chunk(Wire):
    choices: list[_Choice] | None = None


def own_logprobs(reply: Reply, done: Completion) -> list[tuple[float, float]] | None:
    """None unless there is one for every token."""
    if done.saw_nan or done.token_ids is None:
        return None
    choices = (c for _, chunk in read_events(reply, _Chunk).timed for c in chunk.choices or ())
    pairs = [pair for choice in choices if choice.logprobs for pair in choice.logprobs.pairs()]
    return pairs if len(pairs) == len(done.token_ids) else None
