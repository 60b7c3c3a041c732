"""Outputs that a grammar accepts and outputs that it forbids, to try on a back end."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from jsonschema.exceptions import ValidationError, best_match

from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.automata.near_misses import near_misses
from laneproof.grammar.automata.walks import costliest, loops
from laneproof.grammar.limits import TIME_LIMIT_S, OutOfTime, time_limit
from laneproof.grammar.lint.regexes import automaton_for, verdict_on
from laneproof.grammar.shapes.document import Document
from laneproof.grammar.shapes.probes import probes
from laneproof.grammar.shapes.sites import Walk
from laneproof.grammar.shapes.values import Values
from laneproof.grammar.spelling import count_bytes

MAX_SAMPLES = 1000

_CONDITIONS: dict[object, str] = {"then": "if", "else": "if"}
_CONDITIONS |= {name: name for name in ("dependencies", "dependentSchemas", "propertyNames")}


@dataclass(frozen=True)
class Sample:
    text: str
    broken: str | None = None
    """The rule that forbids it, if one does."""
    path: str | None = None


def samples_of(grammar: Grammar) -> list[Sample]:
    """The plainest valid one first. None at all for a grammar that cannot be analysed."""
    make = _of_regex if grammar.kind == "regex" else _of_schema
    samples: dict[str, Sample] = {}
    stops = (DefinitionError, CheckError, OutOfTime, RecursionError)
    with contextlib.suppress(*stops), time_limit(TIME_LIMIT_S):
        for sample in make(grammar.text):
            samples.setdefault(sample.text, sample)
            if len(samples) == MAX_SAMPLES:
                break
    return [*samples.values()]


def _of_regex(pattern: str) -> Iterator[Sample]:
    automaton = automaton_for(pattern)
    texts = [*islice(near_misses(automaton), MAX_SAMPLES)]
    if not any(loops(automaton)):
        longest = costliest(automaton, count_bytes)
        texts[1:1] = [longest, longest + longest[-1:]]
    for text in texts:
        if (accepted := verdict_on(pattern, text)) is not None:
            yield Sample(text, None if accepted else "the pattern")


def _of_schema(text: str) -> Iterator[Sample]:
    document = Document(text)
    values = Values(document)
    if smallest := values.smallest((document.root,)):
        yield Sample(smallest.text)
    for site in Walk(values):
        for output in probes(values, site):
            if error := document.objection(output):
                yield Sample(output, _rule(error), error.json_path)
            elif document.accepts(output):
                yield Sample(output, path=site.path)


def _rule(error: ValidationError) -> str:
    """The keyword that brought the broken one into play, if there is one."""
    error = best_match([error]) or error
    outer = (_CONDITIONS[step] for step in error.absolute_schema_path if step in _CONDITIONS)
    return next(outer, str(error.validator or "false"))
