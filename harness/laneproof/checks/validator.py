"""The validator protocol, and loading validators from their source."""

import inspect
import linecache
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model

from laneproof.checks.output import Output
from laneproof.definitions.base import Source, parse
from laneproof.definitions.task import ValidatorUse
from laneproof.errors import DefinitionError
from laneproof.records.validation import Failure, Rejection

V = TypeVar("V", bound=Callable[..., Iterable[Failure]])

_MARK = "__laneproof_validator__"


def validator(function: V) -> V:
    """Mark `function(output, *, ...)`, which yields a `Failure` for each thing wrong.

    Its other parameters are the keys of its table in a task file, checked against its annotations.
    """
    setattr(function, _MARK, True)
    return function


class Validator:
    def __init__(self, use: ValidatorUse) -> None:
        self.name = f"validator {use.function} ({use.file.name})"
        self._function: Any = getattr(_module(use.file), use.function, None)
        if not getattr(self._function, _MARK, False):
            raise DefinitionError(f"{self.name}: is not marked with laneproof's @validator")
        try:
            self._parameters = _parameters(self._function)
        except Exception as error:
            raise DefinitionError(f"{self.name}: its signature cannot be used: {error}") from None

    def bind(self, arguments: Mapping[str, Any], place: str) -> Callable[[Output], list[Failure]]:
        checked = parse(self._parameters, arguments, f"{place}: {self.name}")
        given = {
            (field.alias or name): getattr(checked, name)
            for name, field in self._parameters.model_fields.items()
            if name in checked.model_fields_set
        }
        return lambda output: self._run(output, given | (checked.model_extra or {}))

    def _run(self, output: Output, arguments: dict[str, Any]) -> list[Failure]:
        failures = []
        try:
            result = self._function(output, **arguments)
            # A validator that returned False, or forgot to return, would otherwise pass everything.
            if not isinstance(result, Iterable) or isinstance(result, str):
                raise TypeError(f"it returned {result!r}; a validator yields Failures")
            for failure in result:
                if not isinstance(failure, Failure):
                    raise TypeError(f"it yielded {failure!r}, which is not a Failure")
                failures.append(failure)
        except Rejection as rejection:
            failures.append(rejection.failure)
        return failures


@cache
def _module(file: Source) -> types.ModuleType:
    """From the text that the manifest holds, so that what ran is what is on record."""
    module = types.ModuleType(f"laneproof_validators_{file.sha256[:16]}")
    sys.modules[module.__name__] = module
    filename = f"<{file.name}>"
    linecache.cache[filename] = (len(file.text), None, file.text.splitlines(True), filename)
    try:
        exec(compile(file.text, filename, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise DefinitionError(f"{file.name}: cannot be loaded: {describe(error)}") from None
    return module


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
