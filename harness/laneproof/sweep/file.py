"""A sweep's file, and the combinations of settings that it spells out."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from laneproof.definitions.base import Definition
from laneproof.definitions.lane_file import merged
from laneproof.definitions.task import Sampling
from laneproof.printable import quote
from laneproof.worker.wire import Mode

MOST_CELLS, MOST_SHAPES = 256, 32
LAUNCHES_FOR_AN_INTERVAL = 3
OWN = "own"
"""As a grammar: each task's own."""

_SHAPE = re.compile(r"([1-9][0-9]{0,6})x([1-9][0-9]{0,5})")
_SPEAK_FOR_THEMSELVES = ("lane", "model", "mode")
_FILES = ("lane", "model", "grammar", "patch")
_CONTEXT_OPTIONS = ("max_model_len", "ctx_size")
_SUFFIX = re.compile(r"\.(gguf|toml|regex|json|py)(?=$|:)")

Key = tuple[str, ...]
Name = Annotated[str, Field(min_length=1)]
ContextLength = Annotated[int, Field(gt=0)]
Concurrency = Annotated[int, Field(gt=0, le=1024)]


def lengths(shape: str) -> tuple[int, int]:
    """Of the prompt and of the output, in tokens."""
    if not (match := _SHAPE.fullmatch(shape)):
        raise ValueError(f'{quote(shape)} is no shape; write 512 tokens in, 128 out as "512x128"')
    return int(match[1]), int(match[2])


def _shape(text: str) -> str:
    return "{}x{}".format(*lengths(text))


class Settings(Definition):
    """What one cell changes."""

    lane: Name | None = None
    model: Name | None = None
    mode: Mode | None = None
    patch: str | None = None
    context: ContextLength | None = None
    options: dict[str, JsonValue] = {}
    env: dict[str, JsonValue] = {}
    """False unsets a variable."""
    grammar: Name = OWN
    concurrency: Concurrency = 1


class Matrix(Definition):
    lane: list[Name] = []
    model: list[Name] = []
    mode: list[Mode] = []
    patch: list[str] = []
    context: list[ContextLength] = []
    options: dict[str, JsonValue] = {}
    env: dict[str, list[JsonValue]] = {}
    grammar: list[Name] = []
    concurrency: list[Concurrency] = []
    shapes: list[Annotated[str, AfterValidator(_shape)]] = Field(default=[], max_length=MOST_SHAPES)

    @model_validator(mode="after")
    def _lists_of_distinct_values(self) -> Self:
        for key, values in _leaves(self.model_dump(exclude_unset=True)):
            if not (isinstance(values, list) and values):
                raise ValueError(f"{'.'.join(key)} should be a list of the values to try")
            if len({json.dumps(value, sort_keys=True) for value in values}) < len(values):
                raise ValueError(f"{'.'.join(key)} has the same value twice")
        return self

    def axes(self) -> dict[Key, list[Any]]:
        return dict(_leaves(self.model_dump(exclude_unset=True, exclude={"shapes"})))


@dataclass(frozen=True)
class Combination:
    variant: str | None
    choices: dict[Key, Any]
    """A value of each axis."""
    settings: Settings


class SweepFile(Definition):
    description: str = ""
    lane: Name | None = None
    reference: Name | None = None
    baseline: str = ""
    tasks: list[Name] = []
    probes: list[Name] | None = Field(default=None, min_length=1)
    repeat: int | None = Field(default=None, gt=0, le=10_000)
    warmup_runs: int = Field(default=1, ge=0)
    retry_until_pass: int = Field(default=1, gt=0)
    launches: int = Field(default=1, gt=0, le=32)
    relaunches: int | None = Field(default=None, ge=0, le=32)
    """Of the leaders and the baseline. By default 4, unless `launches` measures the noise."""
    noise: float = Field(default=0.04, gt=0, lt=1)
    sampling: Sampling = Sampling()
    matrix: Matrix = Field(default_factory=Matrix)
    variants: dict[str, Settings] = {}

    @field_validator("relaunches")
    @classmethod
    def _enough_to_measure(cls, count: int | None) -> int | None:
        if count and count < LAUNCHES_FOR_AN_INTERVAL:
            raise ValueError(f"give at least {LAUNCHES_FOR_AN_INTERVAL}, or 0 for none")
        return count

    @field_validator("variants")
    @classmethod
    def _one_word_each(cls, variants: dict[str, Settings]) -> dict[str, Settings]:
        for name in variants:
            if not re.fullmatch(r"[\w.+-]+", name):
                raise ValueError(f"{quote(name)} should be one word, of letters, digits and _.+-")
        return variants

    @model_validator(mode="after")
    def _can_be_swept(self) -> Self:
        axes = self.matrix.axes()
        if not (self.tasks or self.matrix.shapes):
            raise ValueError("there is nothing to time; give tasks, or shapes under [matrix]")
        grammars = [*self.matrix.grammar, *(own.grammar for own in self.variants.values())]
        if not self.tasks and set(grammars) - {OWN}:
            raise ValueError("a grammar applies to tasks, and there are none")
        self._refuse_a_setting_given_twice()
        sizes = [n for n in (len(self.variants), *map(len, axes.values())) if n > 1]
        if (count := math.prod(sizes)) > MOST_CELLS:
            raise ValueError(
                f"{' x '.join(map(str, sizes))} makes {count} cells, and the limit is "
                f"{MOST_CELLS}; split the sweep, or name the combinations that matter as variants"
            )
        return self

    def _refuse_a_setting_given_twice(self) -> None:
        """One would replace the other, and cells would not be what their names say."""
        swept = [
            (axis, key)
            for axis, values in self.matrix.axes().items()
            for key in dict.fromkeys(
                k for value in values for k, _ in _leaves(_nested(axis, value))
            )
        ]
        for (axis, key), (other_axis, other) in itertools.combinations(swept, 2):
            if axis != other_axis and _overlap(key, other):
                raise ValueError(f"matrix: {_one_setting(key, other)}")
        for name, settings in self.variants.items():
            own = [key for key, _ in _leaves(settings.model_dump(exclude_unset=True))]
            for key, (_, other) in itertools.product(own, swept):
                if _overlap(key, other):
                    under = f", as {'.'.join(other)}" * (key != other)
                    raise ValueError(
                        f"variants.{name}: {'.'.join(key)} is in the matrix too{under}"
                    )
            for key, other in itertools.combinations(own, 2):
                if _overlap(key, other):
                    raise ValueError(f"variants.{name}: {_one_setting(key, other)}")

    def combinations(self) -> Iterator[Combination]:
        """Each variant with each choice of values."""
        axes = self.matrix.axes()
        variants: list[tuple[str | None, Settings]] = [*self.variants.items()]
        for variant, own in variants or [(None, Settings())]:
            for values in itertools.product(*axes.values()):
                choices = dict(zip(axes, values, strict=True))
                tables = itertools.starmap(_nested, choices.items())
                given = reduce(merged, tables, own.model_dump(exclude_unset=True))
                yield Combination(variant, choices, Settings.model_validate(given))

    def word(self, key: Key, value: Any) -> str:
        """How a cell's name tells that it has this value. Nothing, if all cells have."""
        values = self.matrix.axes()[key]
        if len(values) == 1:
            return ""
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        if key[0] in _FILES and len(set(map(_short, values))) == len(values):
            text = _short(text) or "none"
        if key[0] in _SPEAK_FOR_THEMSELVES:
            return text
        text = "unset" if key[0] == "env" and value is False else text
        return f"{'.'.join(key[1:]) or key[0]}={text}"


def _overlap(one: Key, other: Key) -> bool:
    """Whether they are one setting, or one lies within the other."""
    return all(a == b for a, b in zip(_meant(one), _meant(other), strict=False))


def _meant(key: Key) -> Key:
    is_context = key[0] == "options" and key[1].replace("-", "_") in _CONTEXT_OPTIONS
    return ("context",) if is_context else key


def _one_setting(one: Key, other: Key) -> str:
    return f"{'.'.join(one)} and {'.'.join(other)} are the same setting; keep one"


def _short(path: str) -> str:
    return _SUFFIX.sub("", PurePath(path).name)


def _leaves(table: Mapping[str, Any], above: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), value


def _nested(key: Key, value: Any) -> dict[str, Any]:
    return {key[0]: _nested(key[1:], value) if key[1:] else value}
