"""A grammar that applies after the model's reasoning, on any engine that takes token ids.

Most would hold the reasoning itself to the grammar. So the model thinks in one request, and answers
in a second that continues from its tokens.
"""

from dataclasses import replace

from laneproof.definitions.task import closing_of
from laneproof.engines.protocol import Engine, Request
from laneproof.worker.wire import Completion

_SEEDS_APART = 7_000_003  # or the answer would reuse the draws of the reasoning


def generate_after_thinking(engine: Engine, request: Request) -> Completion:
    prompt, seed = request.prompt, request.sampling.seed
    closing = closing_of(prompt.text or "") if prompt.thinking_open else None
    if request.parses or not (request.grammar and closing and prompt.token_ids):
        return engine.generate(request)
    stop = [*request.stop, closing]
    thought = engine.generate(replace(request, grammar=None, stop=stop, answered=lambda: None))
    ids = thought.token_ids
    if not (ids and thought.text.endswith(closing)):
        return thought
    past_the_tag = engine.decode_tokens(ids[-1:])[0].rpartition(closing[-1])[2]
    if len(ids) >= request.max_tokens or past_the_tag.strip():
        return replace(thought, finish_reason="length")
    seed = None if seed is None else (seed + _SEEDS_APART) % (1 << 31)
    answer = engine.generate(
        replace(
            request,
            prompt=replace(prompt, text=None, token_ids=prompt.token_ids + ids),
            max_tokens=request.max_tokens - len(ids),
            sampling=request.sampling.model_copy(update={"seed": seed}),
            cold=False,
        )
    )
    sums = {
        name: None if None in both else sum(both)
        for name in ("generated_tokens", "normal_tokens", "draft_tokens", "accepted_draft_tokens")
        for both in [(getattr(thought, name), getattr(answer, name))]
    }
    return replace(
        thought,
        text=thought.text + past_the_tag + answer.text,
        token_ids=None if answer.token_ids is None else ids + answer.token_ids,
        finish_reason=answer.finish_reason,
        elapsed_s=thought.elapsed_s + answer.elapsed_s,
        saw_nan=thought.saw_nan or answer.saw_nan,
        text_differs=thought.text_differs or answer.text_differs,
        streamed_ids=answer.streamed_ids and len(ids) + answer.streamed_ids,
        **sums,  # type: ignore[arg-type]
    )
