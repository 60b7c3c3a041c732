"""Linting a JSON Schema, site by site. A flaw is reported only with a witness that validates."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

from laneproof.errors import CheckError, DefinitionError
from laneproof.grammar.costs import CostedText, TokenCounter, count_bytes
from laneproof.grammar.limits import OutOfTime, TooComplex, check_time
from laneproof.grammar.lint.findings import Code, LintFinding, LintSettings, budget, is_over
from laneproof.grammar.lint.regexes import filler, runaways, stray_characters, unsupported
from laneproof.grammar.shapes.document import Place, SchemaDocument, Shape
from laneproof.grammar.shapes.proofs import is_impossible, most_items
from laneproof.grammar.shapes.scalars import (
    NumberRange,
    array_of,
    automaton_of,
    compact,
    dumps,
    escaped,
    object_of,
    patterns_of,
    string_of,
    written,
)
from laneproof.grammar.shapes.sites import Site, SiteWalk
from laneproof.grammar.shapes.values import ValueMaker, is_sealed
from laneproof.grammar.walks import MIN_LISTED, costliest

MAX_FINDINGS = 200

_REACH_CHARS = 100_000
_COMPACT = "vLLM's disable_any_whitespace, or xgrammar's any_whitespace=False"

_TURNS = 8
_WIDEST = "😀"


@dataclass(frozen=True)
class _Candidate:
    finding: LintFinding
    values: Iterable[CostedText | None] = ()
    """To try at the site, best first."""


def lint_schema(text: str, settings: LintSettings) -> Iterator[LintFinding]:
    try:
        yield from _Linter(text, settings).findings()
    except (TooComplex, OutOfTime, CheckError) as error:
        yield LintFinding.note("unproven", f"not all of the schema was linted: {error}")
    except RecursionError:
        yield LintFinding.note("unproven", "not all of the schema was linted: it nests too deeply")


class _Linter:
    def __init__(self, text: str, settings: LintSettings) -> None:
        self._document = SchemaDocument(text)
        self._values = ValueMaker(self._document)
        self._root = (self._document.root,)
        self._settings = settings
        self._is_bounded = True

    def findings(self) -> Iterator[LintFinding]:
        if is_impossible(self._values, self._root):
            yield LintFinding(
                code="no_match",
                severity="error",
                message="no value fits the schema",
                advice="look for limits that contradict each other, branches of a oneOf that match "
                "together, or a required key that is forbidden or holds its own object",
            )
            return
        yield from self._at_sites()
        if not (shortest := self._values.smallest(self._root)):
            yield LintFinding.note("unproven", "no value was found that fits the whole schema")
            return
        yield from self._whitespace(shortest.text)
        yield from self._lengths(compact(shortest))

    def _at_sites(self) -> Iterator[LintFinding]:
        found: dict[tuple[str, str], LintFinding] = {}
        walk = SiteWalk(self._values)
        for site in walk:
            try:
                for candidate in _candidates_at(self._values, site, self._settings.runaway_chars):
                    if candidate.finding.is_runaway or candidate.finding.code == "unsupported":
                        self._is_bounded = False
                    key = (candidate.finding.code, site.path)
                    if key not in found or found[key].is_unsettled:  # another branch may show it
                        found[key] = finding = self._verified(site, candidate)
                        yield from () if finding.is_unsettled else [finding]
            except TooComplex as error:
                walk.skipped[site.path] = str(error)
            if sum(finding.is_flaw for finding in found.values()) >= MAX_FINDINGS:
                raise TooComplex(f"lint stops at {MAX_FINDINGS} findings")
        yield from (f for (code, _), f in found.items() if f.is_unsettled and code != "free_text")
        for path, reason in walk.skipped.items():
            self._is_bounded = False
            yield LintFinding.note("unproven", f"not linted: {reason}", path=path)

    def _verified(self, site: Site, candidate: _Candidate) -> LintFinding:
        pointer = next(filter(None, map(self._document.pointer, reversed(site.shape.parts))), None)
        finding = candidate.finding.updated(path=site.path, pointer=pointer)
        if finding.code == "unsupported":
            return finding
        for value in filter(None, candidate.values):
            if (output := site.around(value)) and self._document.accepts(output.text):
                position = max(output.text.find(value.text), 0) + finding.position
                return finding.updated(witness=output.text, position=position)
        return finding.unproven()

    def _whitespace(self, shortest: str) -> Iterator[LintFinding]:
        if self._settings.whitespace is None:
            yield LintFinding.note(
                "whitespace",
                "taken as bounded, though most engines allow endless whitespace in JSON",
                advice=f"set {_COMPACT}; say which holds with --whitespace",
            )
        elif self._settings.whitespace == "unbounded":
            at = 1 if shortest[0] in "[{" else 0
            padded = shortest[:at] + " " * self._settings.runaway_chars + shortest[at:]
            finding = LintFinding(
                code="unbounded_whitespace",
                message="the engine allows whitespace without end between the parts of JSON",
                advice=f"no schema can bound it; set {_COMPACT}",
                witness=padded,
                position=at,
            )
            yield finding if self._document.accepts(padded) else finding.unproven()

    def _lengths(self, shortest: CostedText) -> Iterator[LintFinding]:
        settings = self._settings
        longest = self._largest(valid=False) if self._is_bounded else None
        if not longest:
            yield from budget(shortest, None, settings)
            return
        is_exact = len(longest) <= _REACH_CHARS
        if is_over(longest, settings) and not self._document.accepts(longest.text):
            longest, is_exact = self._largest(valid=True) or shortest, False
        yield from budget(shortest, longest, settings, is_exact=is_exact)

    def _largest(self, *, valid: bool) -> CostedText | None:
        count = self._settings.count or count_bytes
        return _LargestValue(self._values, count, _REACH_CHARS, valid=valid).at(self._root)


def _candidates_at(values: ValueMaker, site: Site, length: int) -> Iterator[_Candidate]:
    """A runaway is shown by about `length` characters."""
    shape = site.shape
    if shape.is_implicit:
        if shape.type in ("string", "number"):
            endless = map(CostedText.free, [f'"{"a" * length}"', "1" * length])
            yield _runaway(
                "unbounded_value", "any value can stand here", 'name its "type"', endless
            )
    elif ancestor := site.recurs():
        yield _runaway(
            "unbounded_recursion",
            f"the value at {ancestor.path} can hold itself, to any depth",
            "write out the levels that are needed, the last without the $ref",
            _nested(values, site, ancestor),
        )
    elif shape.type in ("integer", "number"):
        yield from _of_number(shape, length)
    elif shape.type == "string":
        yield from _of_string(shape, length)
    elif shape.type == "array" and most_items(values, shape) is None:
        counts = (
            shape.least + shape.leading + more for more in (length // 3, MIN_LISTED // 2, _TURNS)
        )
        arrays = (values.array_with(shape, {}, count) for count in counts)
        yield _runaway("unbounded_array", "an array can grow without end", "add maxItems", arrays)
    elif shape.type == "object":
        yield from _of_object(values, shape, length)


def _runaway(
    code: Code, message: str, advice: str, values: Iterable[CostedText | None]
) -> _Candidate:
    return _Candidate(LintFinding(code=code, message=message, advice=advice), values)


def _nested(values: ValueMaker, site: Site, ancestor: Site) -> Iterator[CostedText | None]:
    for innermost in islice(values.candidates(site.shape), 3):
        value: CostedText | None = innermost
        for _ in range(_TURNS):
            value = site.around(value, up_to=ancestor)
        yield value


def _of_number(shape: Shape, length: int) -> Iterator[_Candidate]:
    numbers = NumberRange.of(shape)
    step, first, last = numbers.grid()
    near_zero = [written(number) for number in islice(numbers.values(), 3)]
    if shape.type == "number" and near_zero:
        stems = [text if "." in text else f"{text}." for text in near_zero]
        yield _runaway(
            "unbounded_digits",
            "a number can take digits after its point without end, whatever its range",
            'use an integer with minimum and maximum, or a string such as "^0\\\\.[0-9]{2}$"',
            (CostedText.free(stem + digit * length) for digit in "30" for stem in stems),
        )
    elif first is None or last is None:
        sign, lacking = (1, "maximum") if last is None else (-1, "minimum")
        yield _runaway(
            "unbounded_digits",
            f"an integer with no {lacking} can take digits without end",
            "give it both minimum and maximum",
            [CostedText.free(written(sign * step * 10**length))],
        )


def _of_string(shape: Shape, length: int) -> Iterator[_Candidate]:
    endless = "a string can grow without end"
    if not patterns_of(shape):
        if shape.most is None:
            sizes = (shape.least + size for size in (length, 60))
            yield _runaway(
                "unbounded_string", endless, "add maxLength", (string_of("a" * n) for n in sizes)
            )
        elif shape.most and not shape.all("format"):
            note = LintFinding.note(
                "free_text",
                "a string admits any script, filler and escaped controls",
                advice="a pattern can narrow it",
            )
            yield _Candidate(note, [string_of("\0".ljust(shape.least, "仓"))])
        return
    try:
        automaton = automaton_of(shape)
    except TooComplex:
        raise
    except DefinitionError as error:
        yield _Candidate(unsupported(error))
        return
    advice = "anchor the pattern with ^ and $, and give each repeat an upper bound"
    if not shape.all("pattern"):
        advice = "replace the format with a pattern whose repeats are bounded"
    if loops := [string_of(found.witness or "") for found in runaways(automaton, length)]:
        yield _runaway("unbounded_string", endless, advice, loops)
    if shape.all("pattern"):
        # An unanchored pattern admits filler too, but that is the same flaw.
        for found in [*(() if loops else filler(automaton)), *stray_characters(automaton)]:
            yield _Candidate(found, [string_of(found.witness or "")])


def _of_object(values: ValueMaker, shape: Shape, length: int) -> Iterator[_Candidate]:
    spare = values.spare_names(shape)
    places = {name: shape.member(name) for name in spare}
    if len(spare) < MIN_LISTED or all(is_impossible(values, place) for place in {*places.values()}):
        return

    def with_keys(names: list[str]) -> CostedText | None:
        extras = {name: value for name in names if (value := values.smallest(shape.member(name)))}
        return values.object_with(shape, extras) if extras else None

    yield _runaway(
        "open_object",
        "an object can take keys that the schema does not name",
        'set "additionalProperties": false, and name any patternProperties under properties',
        map(with_keys, [spare[: length // 6], [spare[0] + spare[0][-1:] * length]]),
    )


class _LargestValue:
    """The costliest value of a bounded schema. It stops growing once it is longer than `reach`.

    Unless `valid` is asked for, the result may break the schema, but no valid value costs more.
    """

    def __init__(self, values: ValueMaker, count: TokenCounter, reach: int, *, valid: bool) -> None:
        self._values, self._count, self._reach, self._valid = values, count, reach, valid
        self.at = cache(self._at)

    def _at(self, place: Place) -> CostedText | None:
        check_time()
        if is_impossible(self._values, place):
            return None
        found = [
            value for shape in self._values.shapes(place) for value in self._of(shape) if value
        ]
        if self._valid:
            found = [value for value in found if self._values.document.fits(value.text, place)]
        fallback = self._values.smallest(place)
        return max(found, key=lambda value: value.cost(self._count), default=fallback)

    def _of(self, shape: Shape) -> Iterator[CostedText | None]:
        match shape.type:
            case "integer" | "number":
                yield from (CostedText.free(written(end)) for end in NumberRange.of(shape).ends())
            case "string" if patterns_of(shape):
                if not (automaton := automaton_of(shape)).is_empty:
                    yield string_of(automaton.costed(costliest(automaton, self._count, escaped)))
            case "string":
                yield string_of(_WIDEST * min(shape.most or 0, max(self._reach, shape.least)))
            case "array":
                yield self._array(shape)
            case "object":
                yield self._object(shape)
            case _:
                yield from self._values.candidates(shape)

    def _array(self, shape: Shape) -> CostedText | None:
        items: dict[int, CostedText] = {}
        size = 0
        for index in range(most_items(self._values, shape) or 0):
            if size > self._reach or not (item := self.at(shape.item(index))):
                break
            items[index] = item
            size += len(item) + len(", ")
        if self._valid and any(shape.all("uniqueItems")):
            different = islice(self._values.several(shape.item(shape.leading)), len(items))
            return array_of(different)
        return self._values.array_with(shape, items) if self._valid else array_of(items.values())

    def _object(self, shape: Shape) -> CostedText | None:
        spare = self._values.spare_names(shape)
        # A sealed object may also hold the keys of any other branch that happens to match.
        if len(spare) >= MIN_LISTED or (is_sealed(shape) and shape.all("anyOf")):
            raise TooComplex("the keys of an object cannot be listed")
        members: dict[str, CostedText] = {}
        size = 0
        for name in [*shape.names, *spare]:
            if size <= self._reach and (value := self.at(shape.member(name))):
                members[name] = value
                size += len(dumps(name)) + len(value)
        if not self._valid:
            return object_of(members)
        optional = [name for name in members if name not in shape.required]
        room = None if shape.most is None else shape.most - len(shape.required)
        kept = {*shape.required, *optional[:room]}
        return self._values.object_with(shape, {n: v for n, v in members.items() if n in kept})
