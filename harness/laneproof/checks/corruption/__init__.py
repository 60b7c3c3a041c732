"""The corruption checks, which run on every output, whatever the task or model.

A check is a function from a `Scan` to its `Hit`s, listed in `CHECKS`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from laneproof.checks.corruption.scan import Hit, RewrittenText, Scan
from laneproof.checks.json_text import strings_in
from laneproof.checks.validator import Output
from laneproof.definitions.task import CheckSettings
from laneproof.records.validation import Failure, FailureClass

from . import characters, decoding, framing, leaks, loops, residue, scripts, word_loops

_MOST_OF_ONE_CODE = 5


@dataclass(frozen=True)
class CorruptionCheck:
    """The name of `find` is its code, and the manual shows the first line of its docstring."""

    find: Callable[[Scan], Iterable[Hit]]
    class_: FailureClass = "behaviour"
    reads_reasoning: bool = False
    """And so the strings of a call's arguments."""
    reads_arguments: bool = False
    repetition: bool = False
    """One loop answers to several descriptions. Only the first that fits is reported."""

    @property
    def code(self) -> str:
        return self.find.__name__


CHECKS = (
    CorruptionCheck(framing.empty_output),
    CorruptionCheck(framing.truncated),
    CorruptionCheck(framing.doubled_prefill),
    CorruptionCheck(framing.unclosed_thinking),
    CorruptionCheck(framing.stray_thinking_tag, reads_arguments=True),
    CorruptionCheck(characters.nul_character, "engine", reads_reasoning=True),
    CorruptionCheck(characters.control_character, reads_reasoning=True),
    CorruptionCheck(characters.replacement_character, reads_reasoning=True),
    CorruptionCheck(characters.invalid_character, reads_reasoning=True),
    CorruptionCheck(scripts.foreign_script, reads_reasoning=True),
    CorruptionCheck(leaks.foreign_marker, "engine", reads_reasoning=True),
    CorruptionCheck(leaks.special_token, reads_reasoning=True),
    CorruptionCheck(leaks.undecoded_tokens, "engine", reads_reasoning=True),
    CorruptionCheck(leaks.tokenizer_marker, reads_reasoning=True),
    CorruptionCheck(leaks.mojibake, reads_reasoning=True),
    CorruptionCheck(residue.tool_markup, reads_arguments=True),
    CorruptionCheck(residue.role_name),
    CorruptionCheck(residue.extra_turn),
    CorruptionCheck(decoding.lost_spaces, reads_reasoning=True),
    CorruptionCheck(decoding.added_spaces, reads_reasoning=True),
    CorruptionCheck(decoding.leftover_escapes),
    CorruptionCheck(decoding.random_characters, reads_reasoning=True),
    CorruptionCheck(decoding.cumulative_chunks, reads_reasoning=True, repetition=True),
    CorruptionCheck(loops.whitespace_runaway, reads_reasoning=True, repetition=True),
    CorruptionCheck(loops.punctuation_filler, reads_reasoning=True, repetition=True),
    CorruptionCheck(loops.character_loop, reads_reasoning=True, repetition=True),
    CorruptionCheck(word_loops.word_loop, reads_reasoning=True, repetition=True),
    CorruptionCheck(loops.phrase_loop, reads_reasoning=True, repetition=True),
    CorruptionCheck(loops.counting_loop, reads_reasoning=True, repetition=True),
    CorruptionCheck(word_loops.drifting_loop, reads_reasoning=True, repetition=True),
    CorruptionCheck(word_loops.stutter, repetition=True),
)


def corruption(output: Output, settings: CheckSettings) -> Iterator[Failure]:
    checks = [check for check in CHECKS if check.code not in settings.off]
    answer = Scan.of_answer(output, settings)
    for check, found in _hits(answer, checks):
        yield Failure(check.code, found.message, answer.position(found.start), check.class_)
    if output.reasoning:
        reasoning = Scan.of_reasoning(output, settings)
        for check, found in _hits(reasoning, [c for c in checks if c.reads_reasoning]):
            message = f"in the reasoning, at character {found.start}: {found.message}"
            yield Failure(check.code, message, 0, check.class_)
    checks = [check for check in checks if check.reads_reasoning or check.reads_arguments]
    for number, call in enumerate(output.tool_calls, 1):
        for path, text in strings_in(call.text):
            value = replace(output, text=text, format="text", prefill="")
            for check, found in _hits(Scan(RewrittenText(text), value, settings), checks):
                message = f"in call {number}, at {path}: {found.message}"
                yield Failure(check.code, message, 0, check.class_)


def _hits(scan: Scan, checks: list[CorruptionCheck]) -> Iterator[tuple[CorruptionCheck, Hit]]:
    repetitions: list[Hit] = []
    for check in checks:
        own = (found for found in check.find(scan) if not scan.is_copied(found))
        for found in islice(own, _MOST_OF_ONE_CODE):
            if check.repetition:
                if any(found.start < seen.end and seen.start < found.end for seen in repetitions):
                    continue
                repetitions.append(found)
            yield check, found
