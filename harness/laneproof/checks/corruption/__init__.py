"""The checks that run on every output, whatever the task or model."""

import re
from collections.abc import Iterator

from laneproof.checks.output import Output
from laneproof.definitions.checks import CheckSettings
from laneproof.records.validation import Failure


def corruption(output: Output, settings: CheckSettings) -> Iterator[Failure]:
    if not output.text[len(output.prefill) :].strip():
        yield Failure("empty_output", "nothing was generated")
    if output.finish_reason == "length":
        yield Failure("truncated", "the token budget ran out", len(output.text))
    if found := re.search("\0", output.text):
        yield Failure("nul_character", "the output holds NUL", found.start(), "engine")
