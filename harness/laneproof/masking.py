"""Keeping secrets out of logs, manifests and reports."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(
    r"passw(?:or)?d|passphrase|api.?key|(?:^|[^a-z])(?:secrets?|credentials?)(?:$|[^a-z])|"
    # These also name parts of a model (KEY_CACHE_DTYPE, FUSION_PASS), so only an ending counts.
    r"(?:^|[^a-z])(?:(?:access|secret|private)?key|(?:auth|access)?token|auth|authorization|cookie|"
    r"(?:db|user|admin|proxy|smtp|redis|mysql).?pass)(?:.?(?:id|\d+))?$",
    re.IGNORECASE,
)
# Switches have such names too (QUANT_PER_TOKEN=1), and a manifest has to show them.
_SWITCH = re.compile(r"-?\d{0,3}|true|false|on|off|yes|no|none|auto", re.IGNORECASE)
_WHERE_IT_IS_KEPT = ("_env", "_file", "-file", "_path")
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)")
# As in a URL's query, a shell's trace, or a command line in one string.
_ASSIGNMENT = re.compile(r"(?<![\w-])(?:(--[\w-]++) |([\w-]++)=)(?=['\"]?([\w.~+/:-]{6,}+=*+))")
_SHORTEST_IN_TEXT = 6  # masking a shorter value wherever it occurs would shred a log


def _is_secret(name: str, value: object) -> bool:
    if not isinstance(value, str) or _SWITCH.fullmatch(value):
        return False
    return bool(_SECRET_NAME.search(name)) and not name.lower().endswith(_WHERE_IT_IS_KEPT)


def _named_values(data: object, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(data, Mapping):
        for key, value in data.items():
            yield from _named_values(value, str(key))
    elif isinstance(data, list):
        for previous, value in zip([None, *data], data, strict=False):
            yield from _named_values(value, _flag(previous) or name)
    else:
        yield name, data
        if isinstance(data, str):
            yield from _assignments(data)


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    return ((flag or name, value) for flag, name, value in _ASSIGNMENT.findall(text))


def _flag(argument: object) -> str | None:
    """In a command line, `--api-key` names the argument after it."""
    is_flag = isinstance(argument, str) and argument.startswith("--") and "=" not in argument
    return str(argument) if is_flag else None


class Masker:
    """Learns the secrets in some settings by their names, then hides them wherever they recur."""

    def __init__(self, *settings: object) -> None:
        found = {
            str(value)
            for data in settings
            for name, value in _named_values(data)
            if _is_secret(name, value) and len(str(value)) >= _SHORTEST_IN_TEXT
        }
        self._secrets = sorted(found, key=len, reverse=True)

    def text(self, text: str) -> str:
        named = [value for name, value in _assignments(text) if _is_secret(name, value)]
        for secret in [*self._secrets, *named]:
            text = text.replace(secret, MASK)
        return _URL_PASSWORD.sub(MASK, text)

    def data(self, data: Any, name: str = "") -> Any:
        """A copy of JSON-like `data` that is fit to store."""
        if isinstance(data, Mapping):
            return {key: self.data(value, key) for key, value in data.items()}
        if isinstance(data, list):
            return [self.data(value, name) for value in data]
        if _is_secret(name, data):
            return MASK
        return self.text(data) if isinstance(data, str) else data
