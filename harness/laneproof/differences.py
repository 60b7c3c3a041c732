"""Where two JSON values differ, such as two fingerprints or two tasks."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_MOST_NAMED = 8


def differences(old: Any, new: Any) -> dict[str, tuple[Any, Any]]:
    """The old and the new value at each dotted path where they differ."""
    return dict(_walk(old, new, ""))


def _walk(old: Any, new: Any, path: str) -> Iterator[tuple[str, tuple[Any, Any]]]:
    if old == new:
        return
    if (old or new) and all(isinstance(side, dict | None) for side in (old, new)):
        old, new = old or {}, new or {}
        for key in dict.fromkeys([*old, *new]):
            if key != "sha256" or "text" not in old:  # a file's hash says no more than its text
                yield from _walk(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif _are_tables(old) and _are_tables(new) and len(old) == len(new):
        for number, (before, after) in enumerate(zip(old, new, strict=True), 1):
            label = before.get("name") or before.get("function") or number
            yield from _walk(before, after, f"{path}[{label}]")
    else:
        yield path, (old, new)


def _are_tables(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def first_few(paths: Iterable[str]) -> str:
    """For a message."""
    return ", ".join([*paths][:_MOST_NAMED])


def flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested tables, with its dotted path."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
