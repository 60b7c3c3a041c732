"""The grammar commands (lint, diff and test) by name and flag, and the lint that precedes a run."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import computed_field

from laneproof.definitions.base import Definition
from laneproof.definitions.files import shown
from laneproof.definitions.grammar import (
    EXAMPLES_SUFFIX,
    SUFFIXES,
    Examples,
    Grammar,
    examples_path,
    load_examples,
    load_grammar,
)
from laneproof.definitions.suite import Suite
from laneproof.definitions.task import Task
from laneproof.definitions.task_file import TaskFlags, load_task
from laneproof.errors import DefinitionError
from laneproof.grammar.costs import TokenCounter, token_counter
from laneproof.grammar.lint import lint
from laneproof.grammar.lint.findings import (
    Backends,
    LintFinding,
    LintResult,
    LintSettings,
    Whitespace,
)
from laneproof.records.base import Record

if TYPE_CHECKING:  # it brings in jsonschema, which the lint of a regex does without
    from laneproof.grammar.diff import DiffResult

_TIME_LIMIT_S = 1.0
_MOST_SHOWN = 5


class LintFlags(Definition):
    suite: str | None = None
    task: str | None = None
    max_tokens: int | None = None
    tokenizer: str | None = None
    whitespace: Whitespace | None = None

    def settings(self, task_budget: int | None) -> LintSettings:
        count = token_counter(self.tokenizer) if self.tokenizer else None
        return LintSettings(self.max_tokens or task_budget, count, self.whitespace)


class WrongExample(Record):
    expected: Literal["accept", "reject"]
    number: int
    example: str
    message: str


class TestedGrammar(Record):
    grammar: str
    examples: int
    failures: list[WrongExample]


class ExamplesResult(Record):
    grammars: list[TestedGrammar]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not any(tested.failures for tested in self.grammars)


def lint_named(reference: str | None, flags: LintFlags, backends: Backends | None) -> LintResult:
    """`reference` is a grammar or a task. A grammar given with a task replaces the task's own."""
    suite, task_name = Suite.at(flags.suite), flags.task
    if reference and not task_name:
        if not _is_a_task(suite, reference):
            return lint(load_grammar(_find(suite, reference)), flags.settings(None), backends)
        reference, task_name = None, reference
    if not task_name:
        raise DefinitionError("name a grammar, or a task with --task")
    task = load_task(suite, task_name, TaskFlags(grammar=reference))
    if task.grammar is None:
        raise DefinitionError(f"{task.place()}: has no grammar to lint")
    return lint(task.grammar, flags.settings(task.max_tokens), backends, task.waivers)


def diff_named(old: str, new: str, flags: LintFlags, runs: Sequence[Path]) -> "DiffResult":
    from laneproof.grammar.diff import diff

    suite = Suite.at(flags.suite)
    paths = [_find(suite, old), _find(suite, new)]
    grammars = [*map(load_grammar, paths)]
    before, after = (
        load_examples(path, grammar) if path.exists() else Examples()
        for path, grammar in zip(map(examples_path, paths), grammars, strict=True)
    )
    known = [each.whole(text) for each in (before, after) for text in [*each.accept, *each.reject]]
    if grammars[0].name == grammars[1].name:
        grammars = [
            g.model_copy(update={"name": n}) for g, n in zip(grammars, (old, new), strict=True)
        ]
    budget = load_task(suite, flags.task).max_tokens if flags.task else None
    settings, good = flags.settings(budget), [*map(before.whole, before.accept)]
    return diff(grammars[0], grammars[1], settings, runs, [*dict.fromkeys(known)], good)


def try_named(references: Sequence[str], folder: str | None) -> ExamplesResult:
    """Each reference is a grammar, or the examples beside one."""
    suite = Suite.at(folder)
    paths = (_find(suite, _grammar_of(reference)) for reference in references)
    return ExamplesResult(grammars=[*map(_tested, dict.fromkeys(paths))])


def grammar_warnings(tasks: Sequence[Task], model: str | None) -> Iterator[str]:
    for task in tasks:
        if task.grammar is None:
            continue
        about = f"{task.name}, grammar {task.grammar.name}"
        try:
            findings = _findings(task, model)
        except Exception as error:  # even a bug in lint must not cost the run
            yield f"note: {about}: not linted: {error}"
            continue
        for finding in findings[:_MOST_SHOWN]:
            where = f" at {finding.path}" if finding.path else ""
            yield f"{finding.severity}: {about}: {finding.code}{where}: {finding.message}"
        if findings:
            more = f"{len(findings) - _MOST_SHOWN} more, " if findings[_MOST_SHOWN:] else ""
            yield f"The run goes on. `laneproof grammar lint` gives {more}witnesses and advice."


def _grammar_of(reference: str) -> str:
    if not reference.endswith(EXAMPLES_SUFFIX):
        return reference
    beside = [reference.removesuffix(EXAMPLES_SUFFIX) + suffix for suffix in SUFFIXES]
    return next((name for name in beside if Path(name).exists()), beside[0])


def _find(suite: Suite, reference: str) -> Path:
    """A file of any name is passed on, so that the error is about its suffix."""
    is_file = "." in reference and Path(reference).is_file()
    return Path(reference).absolute() if is_file else suite.find("grammar", reference)


def _is_a_task(suite: Suite, reference: str) -> bool:
    is_name = reference in suite.names("task") and reference not in suite.names("grammar")
    return is_name or reference.lower().endswith(".toml")


def _findings(task: Task, model: str | None) -> list[LintFinding]:
    assert task.grammar is not None
    settings = LintSettings(max_tokens=task.max_tokens, time_limit_s=_TIME_LIMIT_S)
    findings = lint(task.grammar, settings, waivers=task.waivers).findings
    # What fits at a token a byte fits any tokenizer, and loading one takes time.
    is_tight = any(f.is_flaw and f.code in ("over_budget", "cannot_finish") for f in findings)
    if is_tight and model and (count := _counter_at_hand(model)):
        findings = lint(task.grammar, replace(settings, count=count), waivers=task.waivers).findings
    return [finding for finding in findings if finding.is_flaw or finding.is_unsettled]


@cache
def _counter_at_hand(model: str) -> TokenCounter | None:
    with contextlib.suppress(DefinitionError):
        return token_counter(model, download=False)
    return None


def _tested(path: Path) -> TestedGrammar:
    grammar = load_grammar(path)
    examples = load_examples(examples_path(path), grammar)
    total = len(examples.accept) + len(examples.reject)
    return TestedGrammar(
        grammar=shown(path), examples=total, failures=[*_wrong_examples(grammar, examples)]
    )


def _wrong_examples(grammar: Grammar, examples: Examples) -> Iterator[WrongExample]:
    from laneproof.grammar.match import mismatch

    for number, text in enumerate(examples.accept, 1):
        if wrong := mismatch(grammar, examples.whole(text)):
            yield WrongExample(
                expected="accept", number=number, example=text, message=wrong.message
            )
    for number, text in enumerate(examples.reject, 1):
        if not mismatch(grammar, examples.whole(text)):
            message = "the grammar accepts it"
            yield WrongExample(expected="reject", number=number, example=text, message=message)
