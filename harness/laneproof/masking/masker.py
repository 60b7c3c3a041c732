"""Withholding every value of a lane that is not plainly harmless, wherever it then turns up."""

import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from laneproof.masking.harmless import FLAG, is_credential, is_harmless, sounds_secret
from laneproof.masking.seals import MASK, WITHHELD, seal

FREE_FORM = ("env", "environment", "options", "extra_body")
"""The tables of a lane, of a request or of a fingerprint, in which a user may write anything."""

_JSON_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"(\s*:)?|-?\d[\d.eE+-]*')
_SHELL_WORD = re.compile(r"""(?<=")[^"]*(?="(?:\s|$))|(?<=')[^']*(?='(?:\s|$))|[^\s'"]+""")
_VARIABLE = re.compile(r"[A-Za-z_][\w.-]*(?==[^=])")
_URL = re.compile(r"(\w+://)(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(.*)", re.DOTALL)
_THIS_MACHINE = re.compile(r"(?:localhost|[\d.]+|\[[\d:]+\])(?::\d+)?")
_PIECE = re.compile(r"""[^\s"',;:=&?@/\\{}\[\]()]+""")
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)")
# As in a URL's query, a shell's trace, or a command line in one string.
_ASSIGNMENT = re.compile(r"(?<![\w-])(?:(--[\w-]++) |([\w-]++)=)(?=['\"]?([\w.~+/:-]{6,}+=*+))")
_GIVEN = re.compile(
    r"""(?<![\w-])(?:(-[\w-]++) ++|([\w-]++)(?:=|['"]?: ++))['"]?(?=([^\s'"$`]++))"""
)
_CUT_SHORT = re.compile(r"\S{4,80}(?=\.\.\.\")")
_SHORTEST_IN_TEXT, _SHORTEST_INSIDE_A_WORD = 4, 8
_PROSE_SPACES = 4


class Masker:
    """Learns what `settings` withhold, and then hides it in any text too.

    What the lane lists as `public` is shown. A value that recurs in `credentials` never is.
    """

    def __init__(
        self, *settings: object, public: Collection[str] = (), credentials: Iterable[str] = ()
    ) -> None:
        self._public = set(map(_spelling, public))
        self._credentials = set(credentials)
        self._withheld: set[str] = set()
        self._names: set[str] = set()
        self._is_learning = True
        for each in settings:
            self.data(each)
        self._is_learning = False

    def data(self, data: Any, name: str = "", *, is_free: bool = False) -> Any:
        """A copy of a lane, a request or a fingerprint, as JSON, that is fit to store."""
        if isinstance(data, Mapping):
            is_free = is_free or name in FREE_FORM
            return {
                key: self.data(value, self._name_in(name, key), is_free=is_free)
                for key, value in data.items()
            }
        if name == "command" and isinstance(data, list) and not is_free:
            return self.command(data)
        if isinstance(data, list):
            # A lane's `environment` is its steps, and a fingerprint's `request` has `extra_body`.
            inner = name if is_free else "extra_body" * (name == "request")
            return [self.data(value, inner, is_free=is_free) for value in data]
        if is_free and isinstance(data, str | int | float):
            shown = self._value(str(data), name)
            return data if shown == str(data) else shown
        if name in ("base_url", "model") and isinstance(data, str) and "://" in data:
            return self._url(data)
        if name in ("name", "model") and isinstance(data, str):
            self._names |= {data, *_PIECE.findall(data)}
        return data

    def setting(self, path: Sequence[str], value: Any) -> Any:
        """The value at `path` in a lane's tables."""
        name = self._name_in("".join(path[-2:-1]), path[-1])
        return self.data(value, name, is_free=any(key in FREE_FORM for key in path))

    def command(self, words: list[str]) -> list[str]:
        """An engine's command, whose program is a path, and in which a flag names what follows."""
        shown, name = [], "path"
        for word in words:
            if flag := FLAG.match(word):
                name = flag[0]
                shown.append(self._assignment(name, word))
                name *= name == word or sounds_secret(name)
            elif re.fullmatch(r"-\w*c", name) and " " in word:
                shown.append(self._script(word))
            elif (named := _VARIABLE.match(word)) and _is_a_name(named[0], name):
                shown.append(self._assignment(named[0], word))
            else:
                shown.append(self._value(word, name))
                takes_more = sounds_secret(name) or self.is_public(name)
                name = name if takes_more else word * (word == "serve")
        return shown

    def arguments(self, words: Iterable[str]) -> list[str]:
        """laneproof's own command line, most of which names tasks and folders."""
        shown = [""]
        for word in words:
            flag = "--option=" * word.startswith("--option=")
            if flag or shown[-1] == "--option":
                setting = word.removeprefix(flag)
                shown.append(flag + self._assignment(setting.partition("=")[0], setting))
            else:
                shown.append(re.sub(r"\w+://\S+", lambda url: self._url(url[0]), word))
        return shown[1:]

    def text(self, text: str) -> str:
        """A line of a log, or a message."""
        named = [(flag or name, value) for flag, name, value in _ASSIGNMENT.findall(text)]
        text = self._known.sub(MASK, text)
        if '..."' in text:
            text = _CUT_SHORT.sub(self._without_a_beginning, text)
        for name, value in named:
            if self._is_secret(name) and not is_harmless(value, name):
                text = text.replace(value, MASK)
        return without_credentials(text)

    def restored(self, data: Any) -> Any:
        """Stored settings, with each sealed value that this masker has learned put back."""
        known = {seal(value): value for value in self._withheld}

        def restore(item: Any) -> Any:
            if isinstance(item, dict):
                return {key: restore(value) for key, value in item.items()}
            if isinstance(item, str):
                return WITHHELD.sub(lambda mark: known.get(mark[0], mark[0]), item)
            return [*map(restore, item)] if isinstance(item, list) else item

        return restore(data)

    def is_public(self, name: str) -> bool:
        return _spelling(name) in self._public

    def _name_in(self, table: str, key: str) -> str:
        """Only its capitals tell a variable from an engine's option, of which more is shown."""
        return key.upper() if table in ("env", "environment") and not self.is_public(key) else key

    def _is_secret(self, name: str) -> bool:
        return sounds_secret(name) and not self.is_public(name)

    def _value(self, value: str, name: str) -> str:
        if WITHHELD.fullmatch(value):
            return value
        if any(len(c) >= _SHORTEST_INSIDE_A_WORD and c in value for c in self._credentials):
            return self._withhold(value, name)
        if self.is_public(name) or is_harmless(value, name):
            return value
        if not sounds_secret(name):
            if _is_json(value):
                return self._json(value, name)
            if (url := _URL.fullmatch(value)) and _THIS_MACHINE.fullmatch(url[3]):
                return self._url(value)
        return self._withhold(value, name)

    def _withhold(self, value: str, name: str = "") -> str:
        if self._is_learning:  # so a shell full of odd variables needs no key
            self._withheld.add(value)
            return MASK
        return MASK if is_credential(name) or value in self._credentials else seal(value)

    def _assignment(self, name: str, word: str) -> str:
        value = word[len(name) + 1 :]
        return f"{name}={self._value(value, name)}" if value else word

    def _script(self, script: str) -> str:
        """A command in one string, as after `bash -c`. All that is shown stays in its place."""
        shown = iter(self.command(_SHELL_WORD.findall(script)))
        return _SHELL_WORD.sub(lambda _: next(shown), script)

    def _json(self, text: str, name: str) -> str:
        def shown(item: re.Match[str]) -> str:
            nonlocal name
            if item[2]:
                name = item[1]
                return item[0]
            return (
                self._value(item[0], name) if item[1] is None else f'"{self._value(item[1], name)}"'
            )

        return _JSON_ITEM.sub(shown, text)

    def _url(self, text: str) -> str:
        """Its host is shown, for that says which server it was."""
        if not (url := _URL.fullmatch(text)):
            return text
        scheme, user, host, path, query = url.groups()
        if not self.is_public("base_url"):
            path = re.sub(r"[^/]+", lambda part: self._value(part[0], ""), path)
            query = re.sub(r"(?<=[?#&])[^&]+", lambda part: self._parameter(part[0]), query)
        login = f"{self._withhold(user, 'password')}@" if user else ""
        return scheme + login + host + path + query

    def _parameter(self, text: str) -> str:
        named = _VARIABLE.match(text)
        return self._assignment(named[0], text) if named else self._value(text, "")

    def _without_a_beginning(self, found: re.Match[str]) -> str:
        """A quotation may end in the middle of a secret."""
        word = found[0]
        for start in range(len(word) - _SHORTEST_IN_TEXT + 1):
            if any(form.startswith(word[start:]) for form in self._every_form):
                return word[:start] + MASK
        return word

    @cached_property
    def _every_form(self) -> set[str]:
        # The shell may well hold the name of the lane or of its model, which are shown anyway.
        forms = {form for value in self._withheld for form in _forms(value)} - self._names
        return forms | {form for value in self._credentials for form in _forms(value)}

    @cached_property
    def _known(self) -> re.Pattern[str]:
        """A short value is looked for only as a whole word, or it would shred a log."""
        patterns = (
            re.escape(form)
            if len(form) >= _SHORTEST_INSIDE_A_WORD
            else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
            for form in sorted(self._every_form, key=len, reverse=True)
            if len(form) >= _SHORTEST_IN_TEXT
        )
        return re.compile("|".join(patterns) or "(?!)")


def without_credentials(text: str) -> str:
    """A script, a YAML file or a log, less the values that their names show to be credentials."""
    for given in reversed([*_GIVEN.finditer(text)]):
        name, value = given[1] or given[2], given[3]
        if is_credential(name) and not is_harmless(value):
            text = text[: given.start(3)] + MASK + text[given.end(3) :]
    return _URL_PASSWORD.sub(MASK, text)


def _spelling(name: str) -> str:
    """An option and its flag are one name."""
    return name.lstrip("-").replace("-", "_")


def _is_a_name(text: str, under: str) -> bool:
    """What stands before a `=` in a command may as well be the first half of a password."""
    is_usual = re.fullmatch(r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)+", text) or is_harmless(text)
    return bool(is_usual) and not sounds_secret(under)


def _is_json(text: str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict | list | str)
    return False


def _forms(value: str) -> Iterator[str]:
    """As a program may print it: whole, quoted, a line at a time, or only the part that matters."""
    yield from (
        value,
        json.dumps(value)[1:-1],
        repr(value)[1:-1],
        quote(value, "", errors="ignore"),
    )
    yield from (unquote(value), value.replace("'", "'\"'\"'"))
    is_prose = value.count(" ") >= _PROSE_SPACES
    for piece in {*value.splitlines(), *_PIECE.findall(value), *_PIECE.findall(unquote(value))}:
        if not (is_harmless(piece) or (is_prose and piece.isalpha())):
            yield piece
