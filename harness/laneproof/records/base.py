"""The base of every stored record."""

import math

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 2

_IMPOSSIBLE = -9999.0


class Record(BaseModel):
    """Computed fields are written for people and scripts, and ignored when read back."""

    model_config = ConfigDict(
        frozen=True, extra="ignore", serialize_by_alias=True, validate_by_name=True
    )


def finite(logprob: float) -> float:
    """JSON has neither infinity nor NaN. A record notes a NaN in a field of its own."""
    return logprob if math.isfinite(logprob) else _IMPOSSIBLE
