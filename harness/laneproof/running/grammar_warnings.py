"""What lint has to say before a run starts. It takes little time, and never stops the run."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from laneproof.definitions.task import Task
from laneproof.errors import DefinitionError
from laneproof.grammar.lint.findings import Finding, Settings
from laneproof.grammar.lint.linter import lint
from laneproof.grammar.spelling import Count
from laneproof.grammar.token_counts import token_counter

_TIME_LIMIT_S = 1.0
_MOST_SHOWN = 5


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


def _findings(task: Task, model: str | None) -> list[Finding]:
    assert task.grammar is not None
    settings = Settings(max_tokens=task.max_tokens, time_limit_s=_TIME_LIMIT_S)
    findings = lint(task.grammar, settings, waivers=task.waivers).findings
    # What fits at a token a byte fits any tokenizer, and loading one takes time.
    is_tight = any(f.is_flaw and f.code in ("over_budget", "cannot_finish") for f in findings)
    if is_tight and model and (count := _counter_at_hand(model)):
        findings = lint(task.grammar, replace(settings, count=count), waivers=task.waivers).findings
    return [finding for finding in findings if finding.is_flaw or finding.is_doubt]


@cache
def _counter_at_hand(model: str) -> Count | None:
    with contextlib.suppress(DefinitionError):
        return token_counter(model, download=False)
    return None
