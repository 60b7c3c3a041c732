"""Outputs on either side of a grammar's limits, to put to a back end."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from jsonschema.exceptions import ValidationError, best_match

from laneproof.definitions.grammar import Grammar
from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.costs import CostedText, count_bytes
from laneproof.grammar.limits import TIME_LIMIT_S, OutOfTime, time_limit
from laneproof.grammar.lint.rules import regular_part
from laneproof.grammar.match import matches
from laneproof.grammar.notations import rules_of
from laneproof.grammar.shapes.document import SchemaDocument
from laneproof.grammar.shapes.scalars import escaped, string_of
from laneproof.grammar.shapes.sites import Site, SiteWalk, edge_cases
from laneproof.grammar.shapes.values import ValueMaker
from laneproof.grammar.walks import costliest, loops, near_misses

MAX_SAMPLES = 1000

_CONDITIONS: dict[object, str] = {"then": "if", "else": "if"}
_CONDITIONS |= {name: name for name in ("dependencies", "dependentSchemas", "propertyNames")}

_AWKWARD = '\n\t"\\é仓😀'
_NEVER_IN_A_STRING = {
    "JSON's rule against raw control characters": ["\t", "\n", "\x01"],
    "JSON's escapes": [r"\q", r"\u12", '"'],
}


@dataclass(frozen=True)
class BackendSample:
    text: str
    broken: str | None = None
    """The rule that forbids it, if one does."""
    path: str | None = None
    char: str | None = None
    """What it tries in a string, where that is all that it tries."""


def samples_of(grammar: Grammar) -> list[BackendSample]:
    """The plainest valid one first. None at all for a grammar that cannot be analysed."""
    made = _of_schema(grammar.text) if grammar.kind == "json_schema" else _of_text(grammar)
    samples: dict[str, BackendSample] = {}
    stops = (DefinitionError, CheckError, OutOfTime, RecursionError)
    with contextlib.suppress(*stops), time_limit(TIME_LIMIT_S):
        for sample in made:
            if sample.char or sample.text not in samples:
                samples[sample.text] = sample
            if len(samples) == MAX_SAMPLES:
                break
    return [*samples.values()]


def _of_text(grammar: Grammar) -> Iterator[BackendSample]:
    what = "the rules" if grammar.has_rules else "the pattern"
    automaton, _ = regular_part(grammar)
    texts = [*islice(near_misses(automaton), MAX_SAMPLES)]
    if not any(loops(automaton)):
        longest = costliest(automaton, count_bytes)
        texts[1:1] = [longest, longest + longest[-1:]]
    if grammar.has_rules and (recursion := rules_of(grammar).recursion):
        texts[1:1] = [recursion.nested(3), recursion.nested(3)[:-1]]
    for text in texts:
        if (accepted := matches(grammar, text)) is not None:
            yield BackendSample(text, None if accepted else what)


def _of_schema(text: str) -> Iterator[BackendSample]:
    document = SchemaDocument(text)
    values = ValueMaker(document)
    if smallest := values.smallest((document.root,)):
        yield BackendSample(smallest.text)
    sites = [*SiteWalk(values)]
    for site in sites:
        if site.shape.type == "string":
            yield from _in_string(values, site)
    for site in sites:
        for output in edge_cases(values, site):
            if error := document.first_error(output):
                yield BackendSample(output, _rule(error), error.json_path)
            elif document.accepts(output):
                yield BackendSample(output, path=site.path)


def _in_string(values: ValueMaker, site: Site) -> Iterator[BackendSample]:
    """Escapes, control characters and non-ASCII, as the last character of a small value."""
    document = values.document
    small = (json.loads(value.text) for value in islice(values.candidates(site.shape), 2))
    start = next(filter(None, small), "")[:-1]
    plain = site.around(string_of(start + "a"))
    for char in _AWKWARD:
        if output := site.around(string_of(start + char)):
            if error := document.first_error(output.text):
                yield BackendSample(output.text, _rule(error), error.json_path)
            elif document.accepts(output.text):
                yield BackendSample(output.text, path=site.path, char=char)
    if plain and document.accepts(plain.text):
        yield BackendSample(plain.text, path=site.path, char="a")
    for rule, pieces in _NEVER_IN_A_STRING.items():
        for piece in pieces:
            if output := site.around(CostedText.free(f'"{escaped(start)}{piece}"')):
                yield BackendSample(output.text, rule, site.path)


def _rule(error: ValidationError) -> str:
    """The keyword that brought the broken one into play, if there is one."""
    error = best_match([error]) or error
    outer = (_CONDITIONS[step] for step in error.absolute_schema_path if step in _CONDITIONS)
    return next(outer, str(error.validator or "false"))
