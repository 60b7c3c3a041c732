from collections.abc import Iterator

from laneproof import Failure, Output, validator


@validator
def names_city(output: Output, *, city: str) -> Iterator[Failure]:
    """The answer names this city."""
    if city not in output.text:
        yield Failure("wrong_city", f"expected {city}")
