"""Every spot in a schema's values, with a way to build a whole output around it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from laneproof.grammar.automata.walks import VARIETY
from laneproof.grammar.limits import TooComplex, check_time
from laneproof.grammar.shapes.document import Place
from laneproof.grammar.shapes.json_text import dumps
from laneproof.grammar.shapes.shape import Shape
from laneproof.grammar.shapes.values import MAX_DEPTH, Values, is_impossible
from laneproof.grammar.spelling import Spelling

Wrap = Callable[[Spelling], Spelling | None]


@dataclass(frozen=True)
class Site:
    path: str
    shape: Shape
    wrap: Wrap
    """From a value here to the parent's."""
    parent: "Site | None"

    def ancestors(self) -> Iterator["Site"]:
        site = self.parent
        while site:
            yield site
            site = site.parent

    def recurs(self) -> "Site | None":
        return next((site for site in self.ancestors() if site.shape == self.shape), None)

    def around(self, value: Spelling | None, up_to: "Site | None" = None) -> Spelling | None:
        """The whole output with `value` here, or only the value at the ancestor `up_to`."""
        for site in (self, *self.ancestors()):
            if value is None or site is up_to:
                break
            value = site.wrap(value)
        return value


class Walk:
    """Depth first, so that every cycle is met. A shape that is used twice is entered once."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._entered: set[Shape] = set()
        self.skipped: dict[str, str] = {}
        """Why, by path."""

    def __iter__(self) -> Iterator[Site]:
        return self._at("$", (self._values.document.root,), lambda value: value, None)

    def _at(self, path: str, place: Place, wrap: Wrap, parent: Site | None) -> Iterator[Site]:
        try:
            if is_impossible(self._values, place):
                return
            for shape in self._values.shapes(place):
                check_time()
                yield (site := Site(path, shape, wrap, parent))
                if shape not in self._entered and not shape.is_incidental:
                    self._entered.add(shape)
                    yield from self._inside(site)
        except TooComplex as error:
            self.skipped[path] = str(error)

    def _inside(self, site: Site) -> Iterator[Site]:
        if len([*site.ancestors()]) > MAX_DEPTH:
            raise TooComplex(f"values are nested deeper than the limit of {MAX_DEPTH} levels")
        shape, values = site.shape, self._values
        if shape.type == "array":
            for index in range(shape.leading + 1)[: shape.most]:
                path = f"{site.path}[{index if index < shape.leading else '*'}]"
                yield from self._at(
                    path, shape.item(index), partial(self._item, shape, index), site
                )
        elif shape.type == "object":
            steps = {name: _step(name) for name in shape.names}
            spare = values.spare_names(shape)
            for place, name in {shape.member(name): name for name in reversed(spare)}.items():
                # That an open object takes any value at all is no second finding.
                if len(spare) < VARIETY or shape.most or any(part.keywords for part in place):
                    steps[name] = ".*"
            for name, step in steps.items():
                wrap = partial(self._member, shape, name)
                yield from self._at(site.path + step, shape.member(name), wrap, site)

    def _item(self, shape: Shape, index: int, value: Spelling) -> Spelling | None:
        return self._values.array_with(shape, {index: value})

    def _member(self, shape: Shape, name: str, value: Spelling) -> Spelling | None:
        return self._values.object_with(shape, {name: value})


def _step(name: str) -> str:
    return f".{name}" if re.fullmatch(r"[A-Za-z_]\w*", name) else f"[{dumps(name)}]"
