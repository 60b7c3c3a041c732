"""Holding grammars to the examples kept beside them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import computed_field

from laneproof.definitions.files import shown
from laneproof.definitions.grammar import (
    Examples,
    Grammar,
    examples_path,
    load_examples,
    load_grammar,
)
from laneproof.grammar.match import mismatch
from laneproof.records.base import Record


class WrongExample(Record):
    expected: Literal["accept", "reject"]
    number: int
    example: str
    message: str


class Tested(Record):
    grammar: str
    examples: int
    failures: list[WrongExample]


class ExamplesResult(Record):
    grammars: list[Tested]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not any(tested.failures for tested in self.grammars)


def try_examples(grammar_paths: Iterable[Path]) -> ExamplesResult:
    return ExamplesResult(grammars=[*map(_tested, dict.fromkeys(grammar_paths))])


def _tested(path: Path) -> Tested:
    grammar = load_grammar(path)
    examples = load_examples(examples_path(path), grammar)
    total = len(examples.accept) + len(examples.reject)
    return Tested(grammar=shown(path), examples=total, failures=[*_wrong(grammar, examples)])


def _wrong(grammar: Grammar, examples: Examples) -> Iterator[WrongExample]:
    for number, text in enumerate(examples.accept, 1):
        if wrong := mismatch(grammar, examples.whole(text)):
            yield WrongExample(
                expected="accept", number=number, example=text, message=wrong.message
            )
    for number, text in enumerate(examples.reject, 1):
        if not mismatch(grammar, examples.whole(text)):
            message = "the grammar accepts it"
            yield WrongExample(expected="reject", number=number, example=text, message=message)
