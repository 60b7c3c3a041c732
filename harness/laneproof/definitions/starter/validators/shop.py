"""A validator yields a Failure for each thing wrong with an output, and nothing for a good one."""

from collections.abc import Iterator

from laneproof import Failure, Output, validator


@validator
def right_price(output: Output, *, item: str, price: int) -> Iterator[Failure]:
    """The answer names this item, in any case, and gives this price."""
    answer = output.json if isinstance(output.json, dict) else {}
    if item.lower() not in str(answer.get("item")).lower():
        yield Failure("wrong_item", f"expected {item}, found {answer.get('item')}")
    if answer.get("price") != price:
        yield Failure("wrong_price", f"expected {price}, found {answer.get('price')}")
