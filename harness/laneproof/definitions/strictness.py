"""How much a lane may differ from its reference."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from laneproof.definitions.base import Definition

Precision = Literal["float32", "float16", "bfloat16", "8bit"]
Signal = Literal["margin", "mean_margin", "difference", "mean_difference", "self_gap"]


class Strictness(Definition):
    exact: bool = False
    """Only identical tokens pass."""
    precision: Precision | None = None
    """None takes the coarser of the two lanes'."""
    limits: dict[Signal, NonNegativeFloat] = {}
    """In nats. One that is given replaces the noise floor for its signal."""
    min_free_tokens: int = Field(default=32, gt=0)
