"""A task's leave for its grammar to have a flaw."""

from typing import Literal

from pydantic import field_validator

from laneproof.definitions.base import Definition

FlawCode = Literal[
    "unbounded_whitespace",
    "unbounded_digits",
    "unbounded_repeat",
    "unbounded_string",
    "unbounded_array",
    "unbounded_value",
    "unbounded_recursion",
    "open_object",
    "filler_word",
    "filler_run",
    "over_budget",
    "cannot_finish",
    "empty_output",
    "control_characters",
    "stray_scripts",
    "no_match",
    "unsupported",
    "backend_refuses",
    "backend_hangs",
    "backend_crashes",
    "backend_ignores",
    "backend_rejects",
    "backend_hazard",
]


class Waiver(Definition):
    code: FlawCode
    path: str | None = None
    """In a schema's values, as lint prints it. Without one, anywhere."""
    reason: str

    @field_validator("reason")
    @classmethod
    def _is_given(cls, reason: str) -> str:
        if not reason.strip():
            raise ValueError("say why this finding does no harm here")
        return reason
