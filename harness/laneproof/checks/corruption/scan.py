"""What a corruption check reads, and what it reports."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from laneproof.checks.corruption.asking import Asked
from laneproof.checks.corruption.decoding import decoded
from laneproof.checks.corruption.doubles import Double, doubles_in
from laneproof.checks.corruption.repeats import Repeat, repeats_in, runs_in
from laneproof.checks.corruption.rewriting import Rewritten
from laneproof.checks.output import Output
from laneproof.definitions.task import CheckSettings

# How far a check looks around a find. The bound keeps one endless line linear.
_CONTEXT = 400


class Finding(NamedTuple):
    """A span of `Scan.text`. An empty one marks a place, and no prompt can excuse it."""

    start: int
    end: int
    message: str


@dataclass
class Scan:
    """One decoded text. Decoding replaces only escapes, so the raw text is checked with it."""

    source: Rewritten
    output: Output
    settings: CheckSettings
    _copied: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def of_answer(cls, output: Output, settings: CheckSettings) -> Self:
        return cls(decoded(output.text, output.format), output, settings)

    @classmethod
    def of_reasoning(cls, output: Output, settings: CheckSettings) -> Self:
        return cls(Rewritten(output.reasoning), output, settings)

    @property
    def text(self) -> str:
        return self.source.text

    @cached_property
    def prefill(self) -> str:
        return decoded(self.output.prefill, self.output.format).text

    @cached_property
    def given(self) -> str:
        """All that the model was handed, and so may copy."""
        prompt = self.output.prompt
        return "\n".join(dict.fromkeys([prompt, decoded(prompt, "text").text, self.prefill]))

    @cached_property
    def asked(self) -> Asked:
        return Asked(self.output.prompt)

    @cached_property
    def repeats(self) -> list[Repeat]:
        return [*runs_in(self.text), *repeats_in(self.text, least_copies=3)]

    @cached_property
    def doubles(self) -> list[Double]:
        return doubles_in(self.text)

    def position(self, index: int) -> int:
        return min(self.source.origin(index), len(self.output.text))

    def is_copied(self, found: Finding) -> bool:
        span = self.text[found.start : found.end]
        if span not in self._copied:
            self._copied[span] = bool(span) and span in self.given
        return self._copied[span]

    def is_whole_answer(self, start: int, end: int) -> bool:
        """The model wrote nothing else."""
        first, last = self._written
        return start <= first and end >= last

    @cached_property
    def _written(self) -> tuple[int, int]:
        continuation = self.text[len(self.prefill) :]
        return len(self.text) - len(continuation.lstrip()), len(self.text.rstrip())

    def is_quoted(self, start: int, end: int) -> bool:
        """Set as inline code: the model is talking about it."""
        return any(
            self.text.endswith(opening, 0, start) and self.text.startswith(closing, end)
            for opening, closing in (("`", "`"), ("<code>", "</code>"))
        ) and not self.text.endswith("```", 0, start)

    def before(self, index: int) -> str:
        return self.text[max(index - _CONTEXT, 0) : index]

    def after(self, index: int) -> str:
        return self.text[index : index + _CONTEXT]

    def line_around(self, start: int, end: int) -> tuple[str, str]:
        """What shares a line with the span: to its left, and to its right."""
        return self.before(start).rpartition("\n")[2], self.after(end).partition("\n")[0]

    def lines_beside(self, start: int, end: int) -> list[str]:
        """The lines above and below the span, unless they are blank."""
        lines = self.before(start).split("\n")[-2:-1] + self.after(end).split("\n")[1:2]
        return [line.strip() for line in lines if line.strip()]
