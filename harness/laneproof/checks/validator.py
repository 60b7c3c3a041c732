"""The validator protocol: the `Output` that a validator gets, its arguments, and its loading."""

import contextlib
import inspect
import linecache
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_type_hints

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from laneproof.checks.json_text import parse_strict
from laneproof.checks.web.html import parse_dom
from laneproof.checks.web.visit import Visits
from laneproof.definitions.base import Source, parse
from laneproof.definitions.grammar_problems import pattern_problem
from laneproof.definitions.task import Format, Task, ValidatorUse
from laneproof.errors import DefinitionError
from laneproof.records.validation import Failure, Rejection

if TYPE_CHECKING:
    from bs4 import BeautifulSoup
    from playwright.sync_api import Page

V = TypeVar("V", bound=Callable[..., Iterable[Failure]])

_MARK = "__laneproof_validator__"
_OWN_IMPORT = re.compile(r"(?m)^from laneproof\b[\w.]* import (?:[\w, ]+|\([\w,\s]+\))\r?\n")


@dataclass(frozen=True)
class Call:
    """A tool call, as the server parsed it."""

    name: str
    text: str
    """Its arguments, as they came."""
    id: str = ""

    @cached_property
    def arguments(self) -> Any:
        """Strictly parsed. Where they cannot be, the output is rejected for that."""
        return parse_strict(self.text)


@dataclass(frozen=True)
class Output:
    """One output, as checks and validators see it."""

    text: str
    """The answer: the prefill and its continuation, without any reasoning before it."""
    format: Format = "text"
    prefill: str = ""
    """How much of `text` the model did not write."""
    prompt: str = ""
    """The system prompt and the user's, as sent, or all the text of a conversation."""
    reasoning: str = ""
    tool_calls: Sequence[Call] = ()
    recorded: "Output | None" = None
    """The answer that a traffic file has for this request, with its text and its calls."""
    thinking_open: bool = False
    """The prompt left a thinking block open, and the model never closed it."""
    finish_reason: str | None = "stop"
    case: Mapping[str, Any] = field(default_factory=dict)
    marker: str | None = None
    """The marker that this request carried."""
    special_tokens: frozenset[str] = frozenset()
    """The model's own. Empty when no tokenizer is at hand."""

    @cached_property
    def json(self) -> Any:
        """The strictly parsed value. Where there is none, the output is rejected for that."""
        return parse_strict(self.text)

    @cached_property
    def dom(self) -> "BeautifulSoup":
        """The page for querying, repaired as a browser might. Shared: do not change it."""
        return parse_dom(self.text)

    @property
    def page(self) -> "Page":
        """The page running in headless Chromium, with no network. Each validator gets its own."""
        return self.visits.page()

    def step(self, name: str) -> None:
        """Says what is done to `page` from here on. A failure's message begins with it."""
        self.visits.step(name)

    @cached_property
    def visits(self) -> Visits:
        return Visits(self.text)


def validator(function: V) -> V:
    """Mark `function(output, *, ...)`, which yields a `Failure` for each thing wrong.

    Its other parameters are the keys of its table in a task file, checked against its annotations.
    """
    setattr(function, _MARK, True)
    return function


class Validator:
    """A validator function, loaded from its source, whose arguments are checked by type."""

    def __init__(self, use: ValidatorUse) -> None:
        self.name = f"validator {use.function} ({use.file.name})"
        self._function: Any = getattr(_module(use.file), use.function, None)
        if not getattr(self._function, _MARK, False):
            raise DefinitionError(f"{self.name}: is not marked with laneproof's @validator")
        try:
            self._parameters = _parameters(self._function)
        except Exception as error:
            raise DefinitionError(f"{self.name}: its signature cannot be used: {error}") from None
        self.opens_page = _opens_page(self._function)

    def bind(self, arguments: Mapping[str, Any], place: str) -> Callable[[Output], list[Failure]]:
        checked = parse(self._parameters, arguments, f"{place}: {self.name}")
        given = {
            (field.alias or name): getattr(checked, name)
            for name, field in self._parameters.model_fields.items()
            if name in checked.model_fields_set
        }
        given |= checked.model_extra or {}
        return lambda output: output.visits.run(lambda: self._run(output, given))

    def _run(self, output: Output, arguments: dict[str, Any]) -> Iterator[Failure]:
        try:
            result = self._function(output, **arguments)
            # A validator that returned False, or forgot to return, would otherwise pass everything.
            if not isinstance(result, Iterable) or isinstance(result, str):
                raise TypeError(f"it returned {result!r}; a validator yields Failures")
            for failure in result:
                if not isinstance(failure, Failure):
                    raise TypeError(f"it yielded {failure!r}, which is not a Failure")
                yield failure
        except Rejection as rejection:
            yield rejection.failure


def _opens_page(function: Any) -> bool:
    """Whether its own code reads `output.page`, so that a missing browser can be told at once."""
    output = next(iter(inspect.signature(function).parameters))
    with contextlib.suppress(OSError, TypeError):  # a callable without a source
        return bool(re.search(rf"\b{output}\.page\b", inspect.getsource(function)))
    return False


@cache
def _module(file: Source) -> types.ModuleType:
    """From the text that goes into the manifest, so that what ran is what is on record."""
    module = types.ModuleType(f"laneproof_validators_{file.sha256[:16]}")
    sys.modules[module.__name__] = module
    filename = f"<{file.name}>"
    linecache.cache[filename] = (len(file.text), None, file.text.splitlines(True), filename)
    try:
        exec(compile(file.text, filename, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise DefinitionError(f"{file.name}: cannot be loaded: {describe(error)}") from None
    return module


def without_own_imports(task: Task) -> Task:
    """For comparing, not for running: a validator is the same if only laneproof's helpers moved."""
    validators = []
    for use in task.validators:
        file = Source(name=use.file.name, text=_OWN_IMPORT.sub("", use.file.text))
        validators.append(use.model_copy(update={"file": file}))
    return task.model_copy(update={"validators": validators})


def describe(error: BaseException) -> str:
    """An exception, with the last line of a validator's file that it passed through."""
    place, frame = "", error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename.endswith(".py>"):
            place = f" at line {frame.tb_lineno}"
        frame = frame.tb_next
    return f"{type(error).__name__}{place}: {error}"


def _parameters(function: Any) -> type[BaseModel]:
    _output, *parameters = inspect.signature(function).parameters.values()
    hints = get_type_hints(function, include_extras=True)
    # By alias, since a parameter may be called "schema" or "json", as attributes of a model are.
    fields: dict[str, Any] = {
        f"{p.name}_": (hints.get(p.name, Any), ... if p.default is p.empty else None)
        for p in parameters
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }
    config = ConfigDict(
        extra="allow" if any(p.kind is p.VAR_KEYWORD for p in parameters) else "forbid",
        alias_generator=lambda name: name[:-1],
    )
    return create_model("Arguments", __config__=config, **fields)


def _usable_pattern(pattern: str) -> str:
    if problem := pattern_problem(pattern):
        raise ValueError(problem)
    return pattern


def _usable_selector(selector: str) -> str:
    import soupsieve

    try:
        soupsieve.compile(selector)
    except (soupsieve.SelectorSyntaxError, NotImplementedError, ValueError) as error:
        raise ValueError(f"not a valid CSS selector: {str(error).splitlines()[0]}") from None
    return selector


# Types for validators' arguments, so that a bad one is refused when its task loads.
# A phrase cannot be empty, since the empty text is found in every output.
Phrase = Annotated[str, Field(min_length=1)]
Pattern = Annotated[Phrase, AfterValidator(_usable_pattern)]
Selector = Annotated[Phrase, AfterValidator(_usable_selector)]
