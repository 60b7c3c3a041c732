"""Proving by requests that an engine does what it is asked, before anything is timed.

Servers answer 200 while ignoring half a request. No proof here needs the model to be any good.
"""

import json
import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from laneproof.definitions.conversation import Conversation
from laneproof.definitions.grammar import Grammar
from laneproof.definitions.lane import Lane
from laneproof.definitions.task import END_OF_THINKING, THINKING_TAG, PromptFormat
from laneproof.engines.failures import with_retries
from laneproof.engines.launch import tool_parser_of
from laneproof.engines.protocol import Engine, Rendered, Request
from laneproof.errors import DefinitionError, TransientError
from laneproof.grammar.calls import OPENING, written_calls
from laneproof.grammar.gbnf import as_gbnf
from laneproof.printable import quote
from laneproof.records.attempt import Problem, Prompt
from laneproof.records.preflight import GRAMMAR_IGNORED, Finding, Preflight, Proof
from laneproof.worker.wire import Completion, GrammarKind

_Outcome = tuple[Proof, str]

_QUESTION = "Recite the alphabet, and then count to fifty."
_PREFILL = "Here it is: A, B, C, D, E, F,"
_SHORT_PREFILL = "A"
_CLOSED_TURN_TOKENS = 3  # an end token, a start token and a role
_COUNTED_BUDGET = 6
_GRAMMAR_BUDGET = 24
_SCHEMA = {
    "type": "object",
    "properties": {"qz7": {"type": "string", "enum": ["kxw"]}},
    "required": ["qz7"],
    "additionalProperties": False,
}
# Each allows one answer, which nothing in the question hints at.
_GRAMMARS: dict[GrammarKind, tuple[str, str]] = {
    "regex": ("qz7-k{2}xw", "qz7-kkxw"),
    "json_schema": (json.dumps(_SCHEMA), '{"qz7":"kxw"}'),
    "gbnf": ('root ::= "qz7-" tail\ntail ::= "k" "k" "xw"\n', "qz7-kkxw"),
    "lark": ('start: "qz7-" TAIL\nTAIL: "k" "k" "xw"\n', "qz7-kkxw"),
}
_UNLIKELY_BY_CHANCE = 4
_THINKING_BUDGET = 1024
_CALL_IT = "What is the weather in Oslo? Call the tool to find out."
_TOOL = {
    "name": "qz7_get_weather",
    "description": "Get the weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Oslo"]}},
        "required": ["city"],
    },
}


@dataclass(frozen=True)
class Needs:
    """What a run will rely on. The rest is not asked, and cannot get the lane refused."""

    grammars: Collection[GrammarKind]
    prefill: bool
    format: PromptFormat
    tools: bool = False


def preflight(lane: Lane, engine: Engine, needs: Needs, mask: Callable[[str], str]) -> Preflight:
    probe = _Probe(engine, needs.format)
    plain = probe.ask(_COUNTED_BUDGET)
    outcomes = {"mode": _mode(lane, engine), "token_counts": _token_counts(plain)}
    outcomes |= {
        kind: _grammar(probe, kind, plain)
        for kind in engine.info.capabilities.grammars
        if kind in needs.grammars
    }
    if needs.prefill:
        outcomes["prefill"] = _prefill(probe, plain)
    if needs.tools:
        outcomes["tools"] = _tools(probe, lane)
    return Preflight(
        findings=[Finding(check=c, status=s, detail=mask(d)) for c, (s, d) in outcomes.items()],
        echoes_prefill=probe.echoes,
        retried_faults=probe.faults,
    )


@dataclass
class _Probe:
    engine: Engine
    format: PromptFormat
    echoes: bool | None = None
    faults: list[Problem] = field(default_factory=list)

    def ask(self, max_tokens: int, prefill: str = "", grammar: Grammar | None = None) -> Completion:
        prompt = self.engine.render(self.prompt(prefill))
        return self.send(Request(prompt, max_tokens, grammar=grammar, echoed=bool(self.echoes)))

    def send(self, request: Request) -> Completion:
        return with_retries(
            lambda: self.engine.generate(request), lambda e: self.faults.append(Problem.of(e))
        )

    def room_to_think(self, prompt: Rendered) -> int:
        room = (self.engine.info.context_length or math.inf) - len(prompt.token_ids or ()) - 1
        return int(max(min(_THINKING_BUDGET, room), 1))

    def prompt(self, prefill: str) -> Prompt:
        return Prompt(user=_QUESTION, prefill=prefill, format=self.format)


def _mode(lane: Lane, engine: Engine) -> _Outcome:
    info = engine.info
    if info.mode == "unknown":
        return "unknown", info.mode_evidence
    asked = f", though {lane.mode} was requested" if lane.mode not in (None, info.mode) else ""
    return "proven", f"{info.mode.replace('not_applicable', 'none')}{asked}: {info.mode_evidence}"


def _token_counts(done: Completion) -> _Outcome:
    count = done.generated_tokens if done.token_ids is None else len(done.token_ids)
    if count is None:
        return "unknown", "the server reports neither token ids nor usage, so there are no rates"
    written = done.text + done.reasoning
    # A token is at least a byte. The allowance is for those that a server does not show.
    if count > len(written.encode()) + _COUNTED_BUDGET or (written and not count):
        return "failed", f"the engine counted {count} tokens in {quote(written)}"
    if done.finish_reason != "length":
        if count > _COUNTED_BUDGET:
            return "failed", f"a budget of {_COUNTED_BUDGET} tokens gave an answer of {count}"
        if done.token_ids is not None:
            return "proven", "tokens are counted from their ids"
        return (
            "unknown",
            f"the answer did not end at its budget, so its {count} tokens prove nothing",
        )
    if count != _COUNTED_BUDGET:
        return "failed", f"an answer cut off at {_COUNTED_BUDGET} tokens was counted as {count}"
    return "proven", f"an answer cut off at {count} tokens was counted as {count}"


def _grammar(probe: _Probe, kind: GrammarKind, plain: Completion) -> _Outcome:
    text, only_answer = _GRAMMARS[kind]
    grammar = Grammar(name="preflight", kind=kind, text=text)
    try:
        probe.engine.compile_grammar(grammar)
        done = probe.ask(_GRAMMAR_BUDGET, grammar=grammar)
        if done.finish_reason == "length" and (done.reasoning or THINKING_TAG.match(done.text)):
            done = probe.ask(_THINKING_BUDGET, grammar=grammar)  # it comes after the reasoning
    except DefinitionError as refusal:
        return "failed", f"the engine takes no such grammar: {refusal}"
    answer, reasoning = ("".join(part.split()) for part in (_answer_of(done), done.reasoning))
    cut_off = done.finish_reason == "length" and only_answer.startswith(answer)
    if answer == only_answer or (cut_off and len(answer) >= _UNLIKELY_BY_CHANCE):
        if plain.prompt_tokens and (done.prompt_tokens or 0) > plain.prompt_tokens:
            return "unknown", "the prompt grew, so the model may only have been shown the grammar"
        return "proven", f"enforced: the only answer allowed was {only_answer}, and it was given"
    if only_answer in reasoning:
        return (
            "failed",
            "the server files a constrained answer as reasoning; see its reasoning parser",
        )
    if cut_off:
        return "unknown", f"the budget went on {'reasoning' if reasoning else 'white space'}"
    return (
        "failed",
        f"{GRAMMAR_IGNORED}: it allows only {only_answer}, yet got {quote(done.text)}",
    )


def _answer_of(done: Completion) -> str:
    """Some parsers leave the reasoning in the content, between its tags."""
    if not THINKING_TAG.match(done.text):
        return done.text
    end = END_OF_THINKING.search(done.text)
    return done.text[end.end() :] if end else ""


def _tools(probe: _Probe, lane: Lane) -> _Outcome:
    """First as traffic asks, since a server without a parser may still manage a forced call."""
    remedy = f"start it with {tool_parser_of(lane)}"
    for choice in ("auto", "required"):
        turns = [{"role": "user", "content": _CALL_IT}]
        conversation = Conversation(messages=turns, tools=[_TOOL], tool_choice=choice)
        try:
            prompt = probe.engine.render(
                Prompt(user="", conversation=conversation, keep_thinking=True)
            )
            done = probe.send(Request(prompt, probe.room_to_think(prompt), parses=True))
        except (DefinitionError, TransientError) as refusal:
            if refusal.code not in ("request_refused", "server_error"):
                raise
            return "failed", f"the server takes no tools; {remedy}. It said: {refusal}"
        if done.parsed and any(call.name == "qz7_get_weather" for call in done.parsed.tool_calls):
            unread = "" if done.is_raw else "; the raw text is unknown, so a loss would not show"
            return "proven", f'a call came back parsed, with tool_choice "{choice}"{unread}'
        if prompt.text is not None and "qz7" not in prompt.text:
            return "failed", f"the tools never reach the prompt; {remedy}"
        if any(call.is_whole and OPENING.search(done.text) for call in written_calls(done.text)):
            return "failed", f"a call came back as text, {quote(done.text)}; {remedy}"
    if done.finish_reason == "length":
        return "unknown", f"the budget ran out before any call, in {quote(done.text)}"
    return "failed", f"a call was required, and it gave {quote(done.text)}; {remedy}"


def refuse_if_ignored(engine: Engine, grammar: Grammar, format: PromptFormat) -> None:
    """llama.cpp may ignore rules that it cannot parse, so give them a root that shows it."""
    rules = re.sub(r"\broot\b", "root-0", as_gbnf(grammar))
    probe = Grammar(name=grammar.name, kind="gbnf", text=f'{rules}\nroot ::= "qz7-kkxw"\n')
    done = _Probe(engine, format).ask(_GRAMMAR_BUDGET, grammar=probe)
    if not done.text.startswith("qz7-"):
        raise DefinitionError(
            f"the server ignores the grammar {grammar.name}, and its log says why; llama.cpp "
            "takes no left recursion, no _ in a name, and no line that begins with |"
        )


def _prefill(probe: _Probe, plain: Completion) -> _Outcome:
    try:
        done = probe.ask(_COUNTED_BUDGET, _PREFILL)
        probe.echoes = done.text.startswith(_PREFILL)
        if probe.echoes:
            done = probe.ask(_COUNTED_BUDGET, _PREFILL)
    except DefinitionError as refusal:
        return "failed", f"the engine takes no prefill: {refusal}"
    if done.text.startswith(_PREFILL):
        return "failed", "the prefill is echoed, which only the openai dialect can allow for"
    if done.reasoning and not done.text.strip():
        return "failed", "the server files what follows a prefill as reasoning"
    echo = "echoed, and the echo is removed" if probe.echoes else "not echoed"
    rendered = probe.engine.render(probe.prompt(_PREFILL))
    if rendered.token_ids is not None and done.prompt_tokens is not None:
        if done.prompt_tokens != len(rendered.token_ids):
            sent = len(rendered.token_ids)
            return "failed", f"a prompt of {sent} tokens reached the model as {done.prompt_tokens}"
        return "proven", f"continued (the prompt's last tokens are the prefill's); {echo}"
    if done.text.startswith(" G"):
        return "proven", f"continued (after F came G); {echo}"
    return _prefill_by_counts(probe, plain, done, echo)


def _prefill_by_counts(probe: _Probe, plain: Completion, done: Completion, echo: str) -> _Outcome:
    """For a server that hides its prompt, and a model that does not know its letters."""
    short = probe.ask(1, _SHORT_PREFILL).prompt_tokens
    if not (short and plain.prompt_tokens and done.prompt_tokens):
        return (
            "unknown",
            f"the answer was {quote(done.text)}, and the prompt is not counted; {echo}",
        )
    if done.prompt_tokens == short:
        return "failed", "the prefill is dropped: a longer one makes the prompt no longer"
    added = short - plain.prompt_tokens
    if added > _CLOSED_TURN_TOKENS:
        return "failed", f"the prefill is not continued: a new turn began, with {quote(done.text)}"
    # Some templates end a turn with one token, and some servers leave cached ones uncounted.
    if done.prompt_tokens < short or (added != 1 and probe.format == "chat"):
        return "unknown", f"the answer was {quote(done.text)}, and the counts do not tell; {echo}"
    return "proven", f"continued (it adds no turn to the prompt); {echo}"
