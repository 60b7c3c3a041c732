"""The hashes that bind evidence together."""

import hashlib
import json
from collections.abc import Iterable


def sha256_text(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def sha256_json(value: object) -> str:
    """The same for equal JSON values, whatever the order of their keys."""
    return sha256_text(json.dumps(value, sort_keys=True, separators=(",", ":")))


def sha256_tokens(token_ids: Iterable[int]) -> str:
    """Of the ids joined by commas. One format string does that in half the time of `join`."""
    ids = tuple(token_ids)
    return sha256_text(("%s," * len(ids))[:-1] % ids)
