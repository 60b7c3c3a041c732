"""The checker: one verdict on an output, from corruption checks, grammar, validators and pins."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from laneproof.checks.calls import call_failures, value_of
from laneproof.checks.corruption import corruption
from laneproof.checks.validator import Call, Output, Validator, describe
from laneproof.checks.web.html import outline
from laneproof.definitions.conversation import Table, content_of, reasoning_of
from laneproof.definitions.filling import filled, values_of
from laneproof.definitions.grammar import Grammar
from laneproof.definitions.task import END_OF_THINKING, HASH_LEVELS, Case, HashLevel, Pin, Task
from laneproof.errors import CheckError
from laneproof.grammar.backends import enforced, grammar_start
from laneproof.grammar.match import mismatch
from laneproof.grammar.notations import rules_of
from laneproof.hashing import sha256_json, sha256_text, sha256_tokens
from laneproof.markers import marker_for
from laneproof.printable import plural, quote
from laneproof.records.attempt import MISCOUNT, Sample
from laneproof.records.validation import Failure, FailureClass, Rejection, Validation

_MOST_OF_ONE_CODE = 5
# Several words, or a script that has no spaces, and then nothing that could end them.
_MID_SENTENCE = re.compile(r"(?:\S\s+\S+\s+\S*|[^\s!-~]{8})[\w,;:(\[{<=\-，、] *\Z")
_UNSHOWN_TOKENS = 6

Check = Callable[[Output], Iterable[Failure]]

# The codes that no task can turn off, each with its class and its line in the manual.
FIXED_CODES: dict[str, tuple[FailureClass, str]] = {
    "outside_grammar": (
        "engine",
        "The text does not match its grammar. It is a behaviour failure if it breaks only a "
        "keyword that some back ends drop, such as `uniqueItems`.",
    ),
    "text_differs": ("engine", "The text is not what its token ids decode to."),
    "nan_logits": ("engine", "The engine computed NaN."),
    MISCOUNT: (
        "behaviour",
        "The reported token count disagrees with the ids or the text, so the attempt cannot be "
        "audited.",
    ),
    "stopped_early": ("behaviour", "A stop string ended the output inside its grammar."),
    "unknown_finish": ("behaviour", "The finish reason is neither `stop` nor `length`."),
}


class Checker:
    """Checks one task's outputs. It runs users' code here; `CheckerProcess` cannot hang."""

    def __init__(self, task: Task, model: str | None = None) -> None:
        self._task, self._model = task, model
        if task.grammar and task.grammar.has_rules:
            rules_of(task.grammar)  # so that a fault in them shows before any engine starts
        self._cases = {case.id: case for case in task.cases}
        self._validators = [Validator(use) for use in task.validators]
        for case in task.every_case():  # so that a bad argument shows before any engine starts
            self._bound(case, marker_for(task.name, 0))
        self.pages_opened = sum(validator.opens_page for validator in self._validators)

    def check(
        self,
        sample: Sample,
        special_tokens: frozenset[str] = frozenset(),
        announce: Callable[[str], None] = lambda _: None,
    ) -> Validation:
        case = self._cases[sample.case] if sample.case is not None else None
        grammar = self._task.asking(case).grammar
        if not sample.parsed and _ran_out(sample, grammar):
            sample = sample.model_copy(update={"finish_reason": "length"})
        answer = _as_parsed(sample)
        grammar = grammar if answer.grammar else None
        output = self._output(answer, grammar, case, special_tokens)
        checks: list[tuple[str, Check]] = [
            ("the corruption checks", partial(corruption, settings=self._task.checks)),
            ("the generation checks", partial(_generation_failures, sample)),
            ("the grammar check", partial(self._grammar_failures, answer, grammar)),
            ("the checks of tool calls", lambda _: call_failures(sample)),
            *self._bound(case, sample.marker),
        ]
        failures: list[Failure] = []
        for name, check in checks:
            announce(name)
            try:
                failures += check(output)
            except CheckError as error:
                raise CheckError(f"{name}: {error}", code=error.code) from None
            except (Exception, SystemExit) as error:
                raise CheckError(f"{name} raised {describe(error)}") from error
        announce("hashing")
        hashes: dict[HashLevel, str | None] = {
            "tokens": None if sample.token_ids is None else sha256_tokens(sample.token_ids),
            "text": sha256_text(output.text),
            "parsed": _parsed_sha256(output, sample),
        }
        pins = [
            pin
            for pin in self._task.pins
            if pin.model in (None, self._model) and pin.case in (None, sample.case)
        ]
        return Validation(
            failures=_distinct([*failures, *_pin_failures(pins, hashes)]),
            sha256=sha256_text(output.text),
            chars=len(output.text),
            parsed_sha256=hashes["parsed"],
            screenshot=output.visits.screenshot,
        )

    def _bound(self, case: Case | None, marker: str | None) -> list[tuple[str, Check]]:
        place = self._task.place(case)
        values = values_of(self._task, case, marker)
        return [
            (validator.name, validator.bind(filled(use.arguments, values, place), place))
            for validator, use in zip(self._validators, self._task.validators, strict=True)
        ]

    def _output(
        self,
        sample: Sample,
        grammar: Grammar | None,
        case: Case | None,
        special_tokens: frozenset[str],
    ) -> Output:
        prompt = sample.prompt
        reasoning, prefill, text = sample.reasoning, prompt.prefill, prompt.prefill + sample.text
        # A prefill begins the answer at once, whatever block it stands in. So may a grammar.
        start = grammar_start(grammar, sample) if grammar else None
        may_think = start != 0 and sample.may_think
        end = END_OF_THINKING.search(text) if may_think else None
        if end:
            reasoning, text = text[: end.start()], text[start or end.end() :]
        calls = sample.parsed.tool_calls if sample.parsed else []
        answer = case.request.answer if case and case.request else None
        return Output(
            text=text,
            format="json" if prompt.conversation and grammar else self._task.format,
            prefill=prefill,
            prompt=prompt.text(),
            reasoning=reasoning,
            tool_calls=[Call(call.name, call.arguments, call.id) for call in calls],
            recorded=_recorded(answer) if answer else None,
            thinking_open=may_think and sample.thinking_open and not end,
            finish_reason=sample.finish_reason,
            case=case.values if case else {},
            marker=sample.marker,
            special_tokens=special_tokens,
        )

    def _grammar_failures(
        self, sample: Sample, grammar: Grammar | None, output: Output
    ) -> Iterator[Failure]:
        if grammar is None:
            return
        end, cut_off = len(output.text), sample.finish_reason == "length"
        if cut_off and "truncated" in self._task.checks.off:
            yield Failure("truncated", "the token budget ran out inside a grammar", end)
        start = grammar_start(grammar, sample)
        if start is None:
            yield Failure("unclosed_thinking", "the answer and its grammar never began", end)
            return
        wrong = mismatch(grammar, sample.text[start:])
        if wrong is None or (wrong.unfinished and cut_off):
            return
        if wrong.unfinished and sample.text.endswith(tuple(sample.stop)):
            yield _fixed("stopped_early", "a stop string ended the output inside its grammar", end)
        else:
            at = len(output.prefill) + wrong.position
            if mismatch(enforced(grammar), sample.text[start:]):
                yield _fixed("outside_grammar", wrong.message, at)
            else:
                yield Failure(
                    "outside_grammar", f"{wrong.message} (engines do not enforce that)", at
                )


def _fixed(code: str, message: str, position: int = 0) -> Failure:
    class_, _ = FIXED_CODES[code]
    return Failure(code, message, position, class_)


def _as_parsed(sample: Sample) -> Sample:
    """What a client would take for the answer, where a server has parsed it."""
    if (parsed := sample.parsed) is None:
        return sample
    is_apart = bool(parsed.reasoning or parsed.tool_calls)
    prompt = sample.prompt.model_copy(update={"keep_thinking": not is_apart})
    is_unclosed = not parsed.tool_calls and not END_OF_THINKING.search(sample.text)
    answer = {
        "prompt": prompt,
        "text": parsed.content,
        "reasoning": parsed.reasoning,
        "thinking_open": sample.thinking_open
        and (is_unclosed or bool(END_OF_THINKING.search(parsed.content))),
        "grammar": None if parsed.tool_calls else sample.grammar,
    }
    return sample.model_copy(update=answer)


def _recorded(turn: Table) -> Output:
    functions = (call["function"] for call in turn.get("tool_calls") or ())
    calls = [Call(own["name"], own["arguments"]) for own in functions]
    return Output(content_of(turn), reasoning=reasoning_of(turn), tool_calls=calls)


def _ran_out(sample: Sample, grammar: Grammar | None) -> bool:
    """Whether an answer spent its budget and broke off, though the engine says it stopped."""
    count = sample.counted_tokens or 0
    is_spent = sample.finish_reason == "stop" and count >= (sample.max_tokens or math.inf)
    if not is_spent or sample.met_a_stop_string:
        return False
    if sample.grammar and grammar:
        wrong = mismatch(grammar, sample.text)
        return wrong is not None and wrong.unfinished
    has_end_token = sample.normal_tokens is not None and sample.normal_tokens < count
    return not has_end_token and bool(_MID_SENTENCE.search(sample.text[-200:]))


def _generation_failures(sample: Sample, output: Output) -> Iterator[Failure]:
    """NaN logits, wrong counts and an unknown finish. None can be off."""
    end = len(output.text)
    if sample.saw_nan:
        yield _fixed("nan_logits", "the engine computed NaN")
    if sample.text_differs:
        yield _fixed("text_differs", "the text is not what its tokens spell")
    elif said := _miscount(sample):
        yield _fixed(MISCOUNT, said)
    if sample.finish_reason not in ("stop", "length"):
        reason = quote(sample.finish_reason) if sample.finish_reason else "no stated reason"
        yield _fixed("unknown_finish", f"generation ended for {reason}", end)


def _miscount(sample: Sample) -> str | None:
    count, written = sample.counted_tokens, sample.text + sample.reasoning
    if sample.streamed_ids is not None:
        return f"the engine reported {count} tokens, and sent the ids of {sample.streamed_ids}"
    if count is None or sample.met_a_stop_string:  # a server may run on past one
        return None
    if not sample.is_raw:  # and its markup is not shown
        return None
    # A token is at least a byte. Only a grammar makes a model spell in pieces that small.
    most = len(written.encode(errors="replace"))
    if (
        sample.token_ids is None
        and sample.normal_tokens
        and not (sample.grammar or sample.reasoning)
    ):
        most = min(most, sample.normal_tokens * 5 // 4)
    unshown = _UNSHOWN_TOKENS * (2 if sample.reasoning else 1)  # its tags are not shown either
    if count > most + unshown or (written and not count):
        return f"the engine counted {count} tokens in {plural(len(written), 'character')}"
    return None


def _parsed_sha256(output: Output, sample: Sample) -> str | None:
    if sample.parsed and sample.prompt.conversation and sample.prompt.conversation.tools:
        calls = [[call.name, value_of(call)] for call in sample.parsed.tool_calls]
        return sha256_json([output.text.strip(), calls])  # ids are new each time
    if output.format == "text":
        return None
    try:
        return sha256_json(output.json if output.format == "json" else outline(output.dom))
    except Rejection:
        return None


def _distinct(failures: list[Failure]) -> list[Failure]:
    kept: dict[str, list[Failure]] = {}
    for failure in dict.fromkeys(failures):
        kept.setdefault(failure.code, []).append(failure)
    return [failure for same in kept.values() for failure in same[:_MOST_OF_ONE_CODE]]


def _pin_failures(pins: Iterable[Pin], hashes: Mapping[HashLevel, str | None]) -> Iterator[Failure]:
    for pin in pins:
        for level in HASH_LEVELS:
            pinned, actual = getattr(pin, level), hashes[level]
            if pinned and actual is None:
                yield Failure("pin_unchecked", f"the {level} hash is pinned, but is not known")
            elif pinned and actual != pinned:
                yield Failure("pin_mismatch", f"the {level} hash is {actual}, not {pinned}")
