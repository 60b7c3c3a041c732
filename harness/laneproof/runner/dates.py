"""Asking a prompt as it was asked before, though the chat template writes today's date."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from laneproof.definitions.lane import Lane
from laneproof.engines.protocol import Engine, Rendered
from laneproof.errors import DefinitionError
from laneproof.keys import key_of
from laneproof.printable import quote
from laneproof.processes.log import Log
from laneproof.records.attempt import Attempt, Prompt
from laneproof.runner.context import Context

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(
    rf"""\s*(?: \d{{4}}[-/.年]\d\d?[-/.月]\d\d?(?:[ T]\d\d:\d\d(?::\d\d)?)?
        | \d\d?[/.]\d\d?[/.]\d{{4}}
        | \d\d?\ {_MONTH},?\ \d{{4}} | {_MONTH}\ +\d\d?,?\ \d{{4}}
        | (?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day | 星期.
    )""",
    re.VERBOSE,
)


def on_the_day_of(attempts: Iterable[Attempt], context: Context, source: str = "") -> Context:
    """Its engines render these attempts' prompts to the same tokens, if only a date differs.

    Given the `source` of the attempts, any other difference is refused as foreign to it.
    """
    prompts = {key_of(a.prompt): a.prompt_token_ids for a in attempts if a.prompt_token_ids}

    def start(lane: Lane, env: Mapping[str, str], log: Log) -> Engine:
        engine = context.start_engine(lane, env, log)
        return cast(
            Engine,
            _Backdated(engine, prompts, source and f"{source} cannot judge lane {lane.name}"),
        )

    return replace(context, start_engine=start)


class _Backdated:
    def __init__(self, engine: Engine, prompts: Mapping[str, list[int]], refusal: str) -> None:
        self._engine, self._prompts, self._refusal = engine, prompts, refusal
        self._texts: dict[int, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def render(self, prompt: Prompt) -> Rendered:
        today, then = self._engine.render(prompt), self._prompts.get(key_of(prompt))
        if not (then and today.token_ids) or then == today.token_ids:
            return today
        if self._undated(then) == self._undated(today.token_ids):
            return replace(today, text=None, token_ids=then)
        if self._refusal:
            raise DefinitionError(
                f"{self._refusal}: they render the prompt {quote(prompt.user)} differently. Both "
                "need the same tokenizer and chat template",
                code="prompts_differ",
            )
        return today

    def _undated(self, ids: list[int]) -> list[int]:
        if new := sorted(set(ids) - self._texts.keys()):
            self._texts.update(zip(new, self._engine.decode_tokens(new), strict=True))
        owners = [place for place, token in enumerate(ids) for _ in self._texts[token]]
        dates = _DATE.finditer("".join(self._texts[token] for token in ids))
        dated = {place for date in dates for place in owners[date.start() : date.end()]}
        return [token for place, token in enumerate(ids) if place not in dated]
