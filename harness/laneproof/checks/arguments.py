"""Types for validators' arguments, so that a bad one is refused when its task loads."""

from typing import Annotated

from pydantic import AfterValidator, Field

from laneproof.definitions.grammar import pattern_problem


def _usable_pattern(pattern: str) -> str:
    if problem := pattern_problem(pattern):
        raise ValueError(problem)
    return pattern


def _usable_selector(selector: str) -> str:
    import soupsieve

    try:
        soupsieve.compile(selector)
    except (soupsieve.SelectorSyntaxError, NotImplementedError, ValueError) as error:
        raise ValueError(f"not a valid CSS selector: {str(error).splitlines()[0]}") from None
    return selector


# The empty text is found in every output.
Phrase = Annotated[str, Field(min_length=1)]
Pattern = Annotated[Phrase, AfterValidator(_usable_pattern)]
Selector = Annotated[Phrase, AfterValidator(_usable_selector)]
