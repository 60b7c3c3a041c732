"""Users' regular expressions, run against models' text without ever hanging."""

import regex

from laneproof.errors import CheckError
from laneproof.printable import quote

TIME_LIMIT_S = 2.0

_LONG_PATTERN = 300


def find(
    pattern: str, text: str, *, whole: bool = False, partial: bool = False
) -> regex.Match[str] | None:
    """Search, or match the `whole` text. With `partial`, text that could still match does too."""
    method = regex.fullmatch if whole else regex.search
    # For a literal that every match must hold, `regex` builds a search table in up to cubic time,
    # and ignores the timeout meanwhile. An alternative that never matches prevents that.
    guarded = f"{pattern}|(?!)" if len(pattern) > _LONG_PATTERN else pattern
    try:
        return method(guarded, text, partial=partial, timeout=TIME_LIMIT_S)
    except TimeoutError:
        raise CheckError(
            f"the pattern {quote(pattern)} took over {TIME_LIMIT_S:g} s on one output; "
            "nested or overlapping repeats, as in (a+)+, are the usual cause",
            code="check_timeout",
        ) from None
