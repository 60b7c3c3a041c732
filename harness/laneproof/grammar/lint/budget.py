"""The shortest and the longest output against `max_tokens`, and how much of them is forced."""

from collections.abc import Iterator

from laneproof.grammar.lint.findings import Finding, Settings
from laneproof.grammar.spelling import Spelling, count_bytes

# Without room for it, an output that is complete still ends for "length".
_END_TOKEN = 1


def cost(output: Spelling, settings: Settings) -> int:
    count = settings.count or count_bytes
    return max(output.cost(count), count(output.text)) + _END_TOKEN


def is_over(output: Spelling, settings: Settings) -> bool:
    return settings.max_tokens is not None and cost(output, settings) > settings.max_tokens


def budget(
    shortest: Spelling, longest: Spelling | None, settings: Settings, *, is_exact: bool = True
) -> Iterator[Finding]:
    """`longest` is None where there is no bound. Unless it `is_exact`, there may be longer."""
    count, most = settings.count or count_bytes, settings.max_tokens
    unit = "tokens" if settings.count else "tokens at a token a byte"
    hint = "" if settings.count else "; --tokenizer counts real tokens"
    fewest = count(shortest.text) + _END_TOKEN
    if most is not None and fewest > most:
        yield Finding(
            code="cannot_finish",
            severity="error" if settings.count else "warning",
            message=f"even the shortest output takes {fewest:,} {unit}; the budget is {most:,}",
            advice=f"raise max_tokens, or move fixed text into the prefill{hint}",
            witness=shortest.text,
        )
    if longest and is_over(longest, settings):
        needed = cost(longest, settings)
        usual = count(longest.text) + _END_TOKEN
        spelled = f" ({usual:,} if tokenized normally)" if usual < needed else ""
        enough = f" to {needed:,}" if is_exact else ""
        yield Finding(
            code="over_budget",
            message=f"an output can take {needed:,} {unit}{spelled}; the budget is {most:,}",
            advice=f"lower the counts, or raise max_tokens{enough}{hint}",
            witness=longest.text,
        )
    elif most is not None and not is_exact:
        yield Finding.note("unproven", "the longest output may be over the budget")
    ceiling = f"to {cost(longest, settings):,}" if longest and is_exact else "or more"
    span = f"{fewest:,} {ceiling}"
    unchecked = "; give --max-tokens to check a budget" if most is None else ""
    yield Finding.note("length", f"an output takes {span} {unit}, with the end token{unchecked}")
    if shortest.text:
        named = [("the shortest output", shortest), ("the longest", longest)]
        shares = [f"{sum(s.forced) / len(s):.0%} of {name}" for name, s in named if s and s.text]
        yield Finding.note(
            "forced", f"{' and '.join(shares)} is forced, and says nothing about an engine"
        )
