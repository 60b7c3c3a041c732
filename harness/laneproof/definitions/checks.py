"""A task's `[checks]` table: how the corruption checks apply to it."""

from laneproof.definitions.base import Definition


class CheckSettings(Definition):
    off: list[str] = []
    allow_scripts: list[str] = []
