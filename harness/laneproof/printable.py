"""Untrusted text, made safe to show."""

import unicodedata
from collections.abc import Sequence

# Controls, format characters (bidirectional overrides among them), surrogates, line separators.
_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_MOST_LISTED = 12


def visible(text: str, *, keep: str = "") -> str:
    """Spell out every character that a terminal would obey or hide, but for those in `keep`."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE and char not in keep else char
        for char in text
    )


def quote(text: str, limit: int = 60) -> str:
    """`text` on one line, in quotes, shortened to about `limit` characters."""
    return f'"{visible(text[:limit])}{"..." if len(text) > limit else ""}"'


def duration(seconds: float) -> str:
    """Roughly."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def plural(count: int, noun: str) -> str:
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{ending * (count != 1)}"


def requests(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MOST_LISTED])) + ", ..." * (len(numbers) > _MOST_LISTED)
    return f"request{'s' if numbers[1:] else ''} {listed}"
