"""What `audit` and `compare` share: the thresholds, and how a verdict ends the command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from laneproof.cli import options
from laneproof.cli.announcing import announce
from laneproof.cli.exits import FOR_ERRORS, Exit

if TYPE_CHECKING:
    from laneproof.fidelity.records import Fidelity, Strictness

STRICTNESS_OPTIONS = options.together(
    click.option("--exact", is_flag=True, help="Pass only identical tokens."),
    click.option(
        "--precision",
        type=click.Choice(["float32", "float16", "bfloat16", "8bit"]),
        help="Whose noise floor applies.  [default: the coarser lane's]",
    ),
    click.option(
        "--limit",
        "limits",
        multiple=True,
        metavar="SIGNAL=NATS",
        help="Replace a limit: margin, mean_margin, difference, mean_difference or self_gap.",
    ),
    click.option(
        "--min-free-tokens",
        type=options.COUNT,
        help="With fewer, the verdict is inconclusive.  [default: 32]",
    ),
)


def take_strictness(flags: dict[str, object]) -> "Strictness":
    """Removes its own from `flags`."""
    from laneproof.definitions.base import parse
    from laneproof.definitions.lane_file import FLAGS
    from laneproof.fidelity.records import Strictness

    given = options.nested({name: flags.pop(name) for name in Strictness.model_fields})
    pairs = (options.pair("--limit", text) for text in given.get("limits", ()))
    given["limits"] = {name: options.option_value(value) for name, value in pairs}
    return parse(Strictness, given, FLAGS)


def conclude(found: "Fidelity", as_json: bool) -> Exit:
    from laneproof.reports.fidelity_summary import show_fidelity

    announce(
        found,
        show_fidelity,
        as_json,
        found.error,
        Path(found.saved_as).parent if found.saved_as else None,
    )
    if found.fidelity != "inconclusive":
        return Exit.PASSED if found.passed else Exit.FAILED
    if found.error:
        return FOR_ERRORS[found.error.source]
    return Exit.INTERRUPTED if found.interrupted else Exit.INCONCLUSIVE
