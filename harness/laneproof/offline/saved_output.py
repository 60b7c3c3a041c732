"""A model's output in a file. Only what an editor adds is taken away: the rest is evidence."""

import codecs
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from laneproof.checks.checker_process import CheckerProcess
from laneproof.definitions.files import marked_encoding, read_bytes, read_stream
from laneproof.records.attempt import Sample
from laneproof.records.validation import Failure

STANDARD_INPUT = "-"


@dataclass(frozen=True)
class SavedOutput:
    name: str
    text: str
    """Without the final line end, and with LF where every line ended in CRLF."""
    verbatim: str
    crlf: bool
    damage: list[Failure]

    @classmethod
    def read(cls, name: str) -> Self:
        if name == STANDARD_INPUT:
            return cls.decode(name, read_stream(sys.stdin.buffer, "standard input"))
        return cls.decode(name, read_bytes(Path(name)))

    @classmethod
    def decode(cls, name: str, data: bytes) -> Self:
        # Never guess at unmarked UTF-16: it looks just like a lane that emits NULs.
        encoding = marked_encoding(data) or "utf-8"
        data = data.removeprefix(codecs.BOM_UTF8)
        whole = data.decode(encoding, "replace")
        text = re.sub(r"\r?\n\Z", "", whole)
        crlf = "\n" in text and whole.count("\r\n") == whole.count("\n")
        damage = []
        try:
            data.decode(encoding)
        except UnicodeDecodeError as error:
            message = f"byte 0x{data[error.start]:02x} is not valid {encoding.upper()}"
            before = data[: error.start].decode(encoding, "replace")
            at = len(before) - (before.count("\r\n") if crlf else 0)
            damage.append(Failure("invalid_encoding", message, at, "engine"))
        return cls(name, text.replace("\r\n", "\n") if crlf else text, whole, crlf, damage)

    def line_and_column(self, position: int) -> tuple[int, int]:
        """Both from 1, as editors count."""
        return self.text.count("\n", 0, position) + 1, position - self.text.rfind("\n", 0, position)


Verdict = Literal["passed", "failed", "inconclusive"]

_AGAINST_GRAMMAR = {"outside_grammar", "stopped_early"}
_UNCHECKED = {"pin_unchecked", "grammar_unchecked"}


@dataclass(frozen=True)
class Reading:
    """One way to take a file as an output, and what the checks make of that."""

    failures: list[Failure]
    notes: dict[str, str] = field(default_factory=dict)
    """Messages by code."""

    @property
    def codes(self) -> set[str]:
        return {failure.code for failure in self.failures}

    @property
    def verdict(self) -> Verdict:
        if self.codes - _UNCHECKED:
            return "failed"
        return "inconclusive" if self.failures else "passed"


def judge_file(judge: CheckerProcess, blank: Sample, saved: SavedOutput) -> Reading:
    """`blank` is all that is known of the output but its text. Positions are in `saved.text`."""
    reading = _with_or_without_prefill(judge, blank, saved.text)
    if reading.verdict == "failed" and saved.verbatim != saved.text:
        # A run saves outputs as they are, so line ends that the task demands are the model's.
        exact = _with_or_without_prefill(judge, blank, saved.verbatim)
        if exact.verdict != "failed" and "grammar_unchecked" not in exact.codes:
            return Reading([*saved.damage, *exact.failures], exact.notes)
    notes = {"crlf": "its CRLF line ends were read as LF"} if saved.crlf else {}
    return Reading([*saved.damage, *reading.failures], notes | reading.notes)


def _with_or_without_prefill(judge: CheckerProcess, blank: Sample, text: str) -> Reading:
    prefill = blank.prompt.prefill
    if text.startswith(prefill):
        return Reading(_failures(judge, blank, text.removeprefix(prefill), len(text)))

    continuation = Reading(
        _failures(judge, blank, text, len(text)),
        {"prefill_added": "read as a continuation, with the task's prefill before it"},
    )
    if blank.grammar and not continuation.codes & _AGAINST_GRAMMAR:
        return continuation

    unprompted = blank.prompt.model_copy(update={"prefill": ""})
    alone = blank.model_copy(update={"prompt": unprompted, "grammar": None})
    whole = Reading(
        _failures(judge, alone, text, len(text)),
        {"prefill_missing": "read as a whole answer, which does not begin with the task's prefill"},
    )
    if len(continuation.codes - _AGAINST_GRAMMAR) <= len(whole.codes):
        return continuation
    if blank.grammar:
        message = "the grammar covers what follows the prefill; --no-grammar judges without it"
        return replace(whole, failures=[*whole.failures, Failure("grammar_unchecked", message)])
    return whole


def _failures(judge: CheckerProcess, blank: Sample, text: str, file_chars: int) -> list[Failure]:
    validation = judge.check(blank.model_copy(update={"text": text}))
    # What was judged ends where the file does, but may have gained a prefill or lost reasoning.
    shift = file_chars - validation.chars
    return [replace(f, position=f.position + shift) for f in validation.failures]
