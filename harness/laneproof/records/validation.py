"""What the checks made of one output."""

from typing import Literal

from pydantic import ConfigDict, Field, computed_field, field_validator
from pydantic.dataclasses import dataclass

from laneproof.printable import visible
from laneproof.records.base import Record

FailureClass = Literal["engine", "behaviour"]

_LONGEST_MESSAGE = 500


@dataclass(frozen=True, config=ConfigDict(serialize_by_alias=True, validate_by_name=True))
class Failure:
    """One reason to reject an output.

    `position` counts characters of `Output.text` from 0; a fault of the whole output is at 0.
    The class is "engine" for what no healthy lane gives, "behaviour" for what a weak model does.
    """

    code: str
    message: str
    position: int = 0
    class_: FailureClass = Field(
        default="behaviour", validation_alias="class", serialization_alias="class"
    )

    @field_validator("code", "message", mode="before")
    @classmethod
    def _fit_to_print(cls, text: object) -> object:
        # A message quotes model output, and ends up in terminals and files.
        return visible(text[:_LONGEST_MESSAGE]) if isinstance(text, str) else text


class Rejection(Exception):
    """Raised where an output cannot be read as asked. It rejects the output; it is no error."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Validation(Record):
    failures: list[Failure]
    sha256: str
    """Of the text that was judged: the prefill and its continuation."""
    chars: int
    parsed_sha256: str | None = None
    """Of the JSON value or the DOM; None for plain text and for what does not parse."""
    screenshot: str | None = Field(default=None, exclude_if=lambda picture: picture is None)
    """A JPEG in base64, if a validator used the page in a browser: as it was left."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.failures
