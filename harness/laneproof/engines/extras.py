"""What to tell someone whose Python lacks an engine."""

import shlex
from importlib import metadata

from laneproof.definitions.lane import Lane
from laneproof.errors import DefinitionError


def missing_extra(lane: Lane, python: str, extra: str) -> DefinitionError:
    """The command names the packages, so it works wherever laneproof itself came from."""
    listed = (requirement.partition(";") for requirement in metadata.requires("laneproof") or ())
    wanted = [name.strip() for name, _, when in listed if extra in when]
    return DefinitionError(
        f"lane {lane.name}: its Python lacks what the extra laneproof[{extra}] brings. Point "
        "--python at an environment that has it, or install it with:\n"
        f"  {shlex.join([python, '-m', 'pip', 'install', *wanted])}",
        code="missing_extra",
    )
