"""The base of every definition, and the messages that its mistakes get."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field
from pydantic_core import ErrorDetails

from laneproof.errors import DefinitionError, suggestion
from laneproof.hashing import sha256_text
from laneproof.masking.harmless import redacted
from laneproof.masking.masker import FREE_FORM
from laneproof.printable import quote

_SHA256 = "^[0-9a-f]{64}$"
Sha256 = Annotated[str, Field(pattern=_SHA256)]

_MOST_PROBLEMS = 8
_FLAG_TABLES = re.compile(r"(?:lane|task)_flags\.")  # where flags are kept is not the user's affair
_MAY_BE_SECRET = {*FREE_FORM, "command", "base_url", "api_key_env", "env_files", "unset", "modes"}
_LITERAL = re.compile(r"-?[0-9.]+|true|false|\[.*\]")


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Source(Definition):
    """The content of a file, so that a run holds what it was judged by."""

    model_config = ConfigDict(extra="ignore")  # a stored hash is recomputed, not read

    name: str
    text: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sha256(self) -> str:
        return sha256_text(self.text)


D = TypeVar("D", bound=BaseModel)


def parse(model: type[D], data: Mapping[str, Any], place: object) -> D:
    """Validate what a user wrote. Each problem gets a line that begins with `place`."""
    try:
        return model.model_validate(data, strict=True)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(model, data, e) for e in error.errors()[:_MOST_PROBLEMS])
        raise DefinitionError("\n".join(f"{place}: {p}" for p in problems)) from None


def as_key(path: Sequence[int | str]) -> str:
    """As a message names the place."""
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
    return _FLAG_TABLES.sub("", key)


def _explain(model: type[BaseModel], data: object, problem: ErrorDetails) -> str:
    path = _as_written(data, problem)
    key, given = as_key(path), problem["input"]
    if isinstance(given, str | int) and _MAY_BE_SECRET.intersection(path):
        safe = redacted(f"{path[-1]}={given}").partition("=")[2]
        given = given if safe == str(given) else safe
    match problem["type"]:
        case "extra_forbidden":
            return f'unknown key "{key}"{_hint_for_key(model, path)}'
        case "missing":
            return f'"{key}" is required'
        case "literal_error":
            choices = problem["ctx"]["expected"].split("'")[1::2]
            hint = suggestion(str(given).lower(), choices)
            return f"{key}: {quote(str(given))} is not allowed{hint}"
        case "value_error":
            return ": ".join(filter(None, [key, str(problem["ctx"]["error"])]))
        case "model_type" | "dict_type":
            return f"{key}: should be a table, not {_shown(given)}"
        case "list_type" if isinstance(given, dict):
            return f"{key}: should be a list of tables; write [[{key}]], with two brackets"
        case "invalid-json-value":
            return f"{key}: {_shown(given)} has no JSON form; put it in quotes"
        case "string_pattern_mismatch" if problem["ctx"]["pattern"] == _SHA256:
            return f"{key}: should be 64 hex digits in lower case, not {_shown(given)}"
    reason = problem["msg"].removeprefix("Input ").replace("a valid ", "of type ")
    quoted = problem["type"].endswith("_type") and isinstance(given, str)
    hint = " (drop the quotes, or write a slot as {{name|json}})"
    return f"{key}: {reason[0].lower()}{reason[1:]}, not {_shown(given)}" + (
        hint if quoted and _LITERAL.fullmatch(given) else ""
    )


def _as_written(data: Any, problem: ErrorDetails) -> list[int | str]:
    """The keys that lead to a problem, without the labels that pydantic gives a union's arms."""
    path = []
    for part in problem["loc"]:
        data = dict(data) if isinstance(data, BaseModel) else data
        with contextlib.suppress(LookupError, TypeError):
            data = data[part]
            path.append(part)
    return [*path, problem["loc"][-1]] if problem["type"] == "missing" else path


def _shown(value: object) -> str:
    if isinstance(value, str):
        return f"the text {quote(value)}"
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    return str(value).lower()


def _hint_for_key(model: type[BaseModel], path: list[int | str]) -> str:
    *tables, key = path
    here = model
    for part in tables:
        if field := here.model_fields.get(str(part)):
            here = next(_models_in(field.annotation), here)
    if tables and key in model.model_fields:
        return " (it belongs above the first [table] of the file)"
    for name, field in here.model_fields.items():
        inner = field.annotation
        if isinstance(inner, type) and issubclass(inner, BaseModel) and key in inner.model_fields:
            return f" (it belongs under [{name}])"
    return suggestion(str(key).lower(), (f.alias or name for name, f in here.model_fields.items()))


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
