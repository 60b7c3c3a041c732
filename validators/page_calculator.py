"""A validator that uses a calculator in a browser."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, PositiveFloat

from laneproof import Failure, Output, validator
from laneproof.web import Phrase, find, pressable, quote, require, visible_texts

_NUMBER = re.compile(r"([-−][$€£]?)?(\d[\d,]*(?:\.\d+)?)")
_SPILLED = re.compile(r"\b(?:NaN|undefined|null|Infinity)\b|\[object ")
_RESET = re.compile("reset|clear", re.IGNORECASE)
_CALCULATE = re.compile("calculate", re.IGNORECASE)
# Of each field: its first amount, and those after each bad one. No two products are alike.
_AMOUNTS = ((3, 1, 17), (7, 11, 1))
_BAD = ("", "-4")
_FRACTIONAL_STEP = re.compile(r"any|0?\.(?:0*1|0?2?5)0*")
# To a person, the text just before a field is its label, whether or not the markup ties the two.
_AFTER_TEXT = """xpath=//input[
    contains(translate(preceding::text()[normalize-space()][1], "{0}", "{1}"), "{1}")]"""


@validator
def page_calculates(
    output: Output,
    *,
    fields: Annotated[list[Phrase], Field(min_length=2, max_length=2)],
    price: PositiveFloat,
    cents: bool = False,
    live: bool = False,
    reset: bool = False,
) -> Iterator[Failure]:
    """The page shows the price times two fields, and a message in its place for bad input."""
    page = output.page
    form = _Calculator(output, fields, price, cents=cents, live=live)
    start = [field.input_value() for field in form.fields]
    if live:
        output.step("reading the starting total")
        require(page, lambda: form.wrong_total(start))
    opening = _numbers(visible_texts(page))
    form.enter({index: str(amounts[0]) for index, amounts in enumerate(_AMOUNTS)})
    for index, (_, *amounts) in enumerate(_AMOUNTS):
        for bad, good in zip(_BAD, amounts, strict=True):
            form.enter_bad(index, bad)
            form.enter({index: str(good)})
        if form.fields[index].get_attribute("type") != "number":  # which takes no letters
            form.enter_bad(index, "many")
            form.enter({index: str(amounts[-1])})
    if _FRACTIONAL_STEP.fullmatch(form.fields[1].get_attribute("step") or ""):
        form.enter({0: "2", 1: "6.5"})
    if live and (missing := form.only_fixed_text(start, opening)):
        output.step("reading the starting total")
        yield Failure("wrong_result", missing)
    if reset:
        output.step("pressing Reset")
        find("button labelled Reset", pressable(page, _RESET)).click()
        require(page, lambda: form.not_restored(start) or form.wrong_total(start))


class _Calculator:
    def __init__(
        self, output: Output, labels: list[str], price: float, *, cents: bool, live: bool
    ) -> None:
        self._output, self._labels, self._price = output, labels, price
        self._cents, self._live = cents, live
        self._page = page = output.page
        editable = page.locator("input:read-write").filter(visible=True)
        self.fields = [
            find(
                f"field labelled {label}",
                # "GPUs" before "GPU", which "Hours per GPU" has too.
                page.get_by_label(label).and_(editable),
                page.get_by_label(label.removesuffix("s")).and_(editable),
                page.locator(_AFTER_TEXT.format(label.upper(), label.lower())).and_(editable),
                page.get_by_placeholder(label).and_(editable),
            )
            for label in labels
        ]
        buttons = page.get_by_role("button")
        ways = [pressable(page, _CALCULATE).and_(buttons), buttons.filter(has_not_text=_RESET)]
        self._button = None if live else next((way.first for way in ways if way.count()), None)
        self._entered = ["", ""]
        self._texts: list[str] = []
        self._standing = _numbers(visible_texts(page))
        self._fixed = Counter(self._standing)
        """The numbers that the page has shown throughout."""
        self._last_total: float | None = None
        self._message: set[str] = set()

    def enter(self, amounts: dict[int, str]) -> None:
        self._type(amounts)
        require(self._page, lambda: self.wrong_total(self._entered))
        self._last_total, self._message = self._total(self._entered), set()

    def enter_bad(self, index: int, amount: str) -> None:
        usual = _wordings(self._texts)
        self._type({index: amount})
        require(self._page, lambda: self._unguarded(usual))
        self._message = _wordings(self._texts) - usual

    def wrong_total(self, amounts: list[str]) -> str | None:
        total = self._total(amounts)
        if spilled := self._read():
            return spilled
        if total and total > 0 and not self._shows(total):
            return f"expected a total of {total:,.2f}, but {self._quoted()}"
        if self._message and self._message <= _wordings(self._texts):
            return f"the message about bad input is still there: {self._quoted()}"
        return None if total == self._last_total else self._stale()

    def only_fixed_text(self, start: list[str], opening: list[float]) -> str | None:
        """One times one makes the price, which a page may state and yet show no total."""
        total = self._total(start)
        if total and 0 < opening.count(total) == self._fixed[total]:
            return f"expected a total of {total:,.2f}, but that is only part of the page's text"
        return None

    def not_restored(self, start: list[str]) -> str | None:
        now = [field.input_value() for field in self.fields]
        return None if now == start else f"the fields hold {now}, but started at {start}"

    def _type(self, amounts: dict[int, str]) -> None:
        entries = (f"{amount or 'nothing'} for {self._labels[i]}" for i, amount in amounts.items())
        self._output.step(f"entering {' and '.join(entries)}")
        for index, amount in amounts.items():
            self.fields[index].fill(amount)
            self._entered[index] = amount
        if self._button and self._button.is_enabled():
            self._button.click()
        elif not self._live:
            self.fields[index].press("Enter")

    def _unguarded(self, usual: set[str]) -> str | None:
        if wrong := self._read() or self._stale():
            return wrong
        total = self._total(self._entered)
        priced = total and {total, -total} & {*_numbers(self._texts)} - {*self._standing}
        if priced or _words(_wordings(self._texts)) <= _words(usual):
            return f"expected a message in place of the total, but {self._quoted()}"
        return None

    def _read(self) -> str | None:
        self._texts = visible_texts(self._page)
        self._fixed &= Counter(_numbers(self._texts))
        spilled = next(filter(_SPILLED.search, self._texts), None)
        return spilled and f"the page shows {quote(spilled)}"

    def _shows(self, total: float) -> bool:
        written = (number for text in self._texts for number in _NUMBER.findall(text))
        in_cents = {digits.replace(",", "") for minus, digits in written if not minus}
        return f"{total:.2f}" in in_cents if self._cents else total in _numbers(self._texts)

    def _stale(self) -> str | None:
        """A number that the page opened with may be no total, but part of its text."""
        last = self._last_total
        if last and _numbers(self._texts).count(last) > self._standing.count(last):
            return f"the earlier total of {last:,.2f} is still there"
        return None

    def _total(self, amounts: list[str]) -> float | None:
        try:
            return round(self._price * math.prod(map(float, amounts)), 2)
        except ValueError:
            return None

    def _quoted(self) -> str:
        return f"the page reads {quote(' '.join(self._texts), 200)}"


def _numbers(texts: list[str]) -> list[float]:
    found = (number for text in texts for number in _NUMBER.findall(text))
    return [float(digits.replace(",", "")) * (-1 if minus else 1) for minus, digits in found]


def _wordings(texts: list[str]) -> set[str]:
    """The texts that have words, whatever their figures and plurals."""
    words = (re.findall(r"[^\W\d]{2,}", text) for text in texts)
    return {" ".join(word.removesuffix("s") for word in each) for each in words if each}


def _words(wordings: set[str]) -> set[str]:
    return {word for wording in wordings for word in wording.split()}
