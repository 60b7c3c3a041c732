"""What stands in for a withheld value: a hash under a key that never leaves the user's machine.

Without the key nothing can be guessed from a seal, and neither can it be checked. So a seal names
its key, and comparing one that was made elsewhere gives "unknown", never "same" or "changed".
"""

import contextlib
import hmac
import os
import re
import secrets
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from laneproof.errors import DefinitionError

MASK = "***"
KEY_VARIABLE = "LANEPROOF_SEAL_KEY"
WITHHELD = re.compile(r"\*\*\*(?:~[0-9a-f]{16})?")
"""A seal, or the bare mask of a credential, which may be rotated freely."""

_SHORTEST_KEY = 32


def seal(value: str) -> str:
    return f"{_own_prefix()}{_digest(f'value {value}')[:12]}"


def _own_prefix() -> str:
    return f"{MASK}~{_digest('key')[:4]}"


def _digest(text: str) -> str:
    given = os.environ.get(KEY_VARIABLE, "").strip()
    if given and len(given) < _SHORTEST_KEY:
        raise DefinitionError(
            f"{KEY_VARIABLE} needs {_SHORTEST_KEY} random characters or more, "
            "as from `openssl rand -hex 32`"
        )
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    key = os.fsencode(given) or _kept_key(Path(state, "laneproof", "seal-key"))
    return hmac.digest(key, text.encode(errors="surrogatepass"), "sha256").hex()


@cache
def _kept_key(path: Path) -> bytes:
    """Made at its first use. Where it cannot be kept, it lasts as long as this process."""
    new = secrets.token_hex(_SHORTEST_KEY).encode()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
            draft.write(new)
            os.link(draft.name, path)  # whole, private, and never over one that is there
    with contextlib.suppress(OSError):
        if len(kept := path.read_bytes().strip()) >= _SHORTEST_KEY:
            return kept
    return new


def withholds(value: object) -> bool:
    return MASK in str(value)


def is_sealed(value: object) -> bool:
    return any(mark != MASK for mark in WITHHELD.findall(str(value)))


def is_foreign(value: object) -> bool:
    """Whether it holds a seal that was made under another key."""
    marks = WITHHELD.findall(str(value))
    return any(mark != MASK and not mark.startswith(_own_prefix()) for mark in marks)


def unsealed(data: Any) -> Any:
    """A copy with the bare mask in place of each seal."""
    if isinstance(data, dict):
        return {key: unsealed(value) for key, value in data.items()}
    if isinstance(data, list):
        return [unsealed(value) for value in data]
    return WITHHELD.sub(MASK, data) if isinstance(data, str) else data


def could_be(stored: Any, value: Any) -> bool:
    """Whether `stored` may stand for `value`. A bare mask, or a foreign seal, may stand for any."""
    if isinstance(stored, dict) and isinstance(value, dict):
        return stored.keys() == value.keys() and all(could_be(stored[k], value[k]) for k in stored)
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(could_be, stored, value))
    if not (isinstance(stored, str) and withholds(stored) and isinstance(value, str | int | float)):
        return bool(stored == value)
    pattern = "(.*?)".join(map(re.escape, WITHHELD.split(stored)))
    found = re.fullmatch(pattern, str(value), re.DOTALL)
    return found is not None and all(
        mark == MASK or is_foreign(mark) or mark in (part, seal(part))
        for mark, part in zip(WITHHELD.findall(stored), found.groups(), strict=True)
    )
