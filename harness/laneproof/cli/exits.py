"""Exit statuses, which people's scripts depend on."""

from enum import IntEnum

from laneproof.errors import ErrorSource


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_USAGE = 2
    INCONCLUSIVE = 3
    ENGINE_FAILED = 4
    INTERRUPTED = 130


FOR_ERRORS: dict[ErrorSource, Exit] = {
    "definition": Exit.BAD_USAGE,
    "engine": Exit.ENGINE_FAILED,
    "preflight": Exit.FAILED,
    "check": Exit.INCONCLUSIVE,
    "store": Exit.INCONCLUSIVE,
    "gate": Exit.FAILED,
}
