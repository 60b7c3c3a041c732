"""The checks that run on every output, whatever the task or model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from laneproof.checks.corruption import (
    characters,
    counting,
    detokenizing,
    drift,
    filler,
    framing,
    leaks,
    loops,
    scripts,
    stutter,
    thinking,
)
from laneproof.checks.corruption.scan import Finding, Scan
from laneproof.checks.output import Output
from laneproof.definitions.task import CheckSettings
from laneproof.records.validation import Failure, FailureClass

_MOST_OF_ONE_CODE = 5


@dataclass(frozen=True)
class Check:
    """The name of `find` is the code of its failures."""

    find: Callable[[Scan], Iterable[Finding]]
    class_: FailureClass = "behaviour"
    reads_reasoning: bool = False
    repetition: bool = False
    """One loop answers to several descriptions. Only the first that fits is reported."""

    @property
    def code(self) -> str:
        return self.find.__name__


CHECKS = (
    Check(framing.empty_output),
    Check(framing.truncated),
    Check(framing.doubled_prefill),
    Check(thinking.unclosed_thinking),
    Check(thinking.stray_thinking_tag),
    Check(characters.nul_character, "engine", reads_reasoning=True),
    Check(characters.control_character, reads_reasoning=True),
    Check(characters.replacement_character, reads_reasoning=True),
    Check(characters.invalid_character, reads_reasoning=True),
    Check(scripts.foreign_script, reads_reasoning=True),
    Check(leaks.foreign_marker, "engine", reads_reasoning=True),
    Check(leaks.special_token, reads_reasoning=True),
    Check(detokenizing.undecoded_tokens, "engine", reads_reasoning=True),
    Check(detokenizing.tokenizer_marker, reads_reasoning=True),
    Check(detokenizing.mojibake, reads_reasoning=True),
    Check(filler.whitespace_runaway, reads_reasoning=True, repetition=True),
    Check(filler.punctuation_filler, reads_reasoning=True, repetition=True),
    Check(loops.character_loop, reads_reasoning=True, repetition=True),
    Check(stutter.word_loop, repetition=True),
    Check(loops.phrase_loop, repetition=True),
    Check(counting.counting_loop, repetition=True),
    Check(drift.drifting_loop, repetition=True),
    Check(stutter.stutter, repetition=True),
)


def corruption(output: Output, settings: CheckSettings) -> Iterator[Failure]:
    checks = [check for check in CHECKS if check.code not in settings.off]
    answer = Scan.of_answer(output, settings)
    for check, found in _findings(answer, checks):
        yield Failure(check.code, found.message, answer.position(found.start), check.class_)
    if output.reasoning:
        reasoning = Scan.of_reasoning(output, settings)
        for check, found in _findings(reasoning, [c for c in checks if c.reads_reasoning]):
            message = f"in the reasoning, at character {found.start}: {found.message}"
            yield Failure(check.code, message, 0, check.class_)


def _findings(scan: Scan, checks: list[Check]) -> Iterator[tuple[Check, Finding]]:
    repetitions: list[Finding] = []
    for check in checks:
        own = (found for found in check.find(scan) if not scan.is_copied(found))
        for found in islice(own, _MOST_OF_ONE_CODE):
            if check.repetition:
                if any(found.start < seen.end and seen.start < found.end for seen in repetitions):
                    continue
                repetitions.append(found)
            yield check, found
