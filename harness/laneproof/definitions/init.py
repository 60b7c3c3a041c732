"""Writing a small suite for a user to start from."""

import os
from pathlib import Path

from laneproof.definitions.files import shown
from laneproof.errors import DefinitionError

STARTER = Path(__file__).with_name("starter")
FILES = {
    "suite.toml": "names the default lane",
    "lanes/mine.toml": "an engine and a model",
    "tasks/price.toml": "a prompt, and what a right answer is",
    "tasks/price.csv": "its cases",
    "grammars/price.json": "the shape of an answer",
    "validators/shop.py": "a validator of your own",
    "samples/kettle.json": "an output to check",
}


def init(folder: Path) -> None:
    """Nothing is written if any file is in the way, for half a suite would not work."""
    if taken := [name for name in FILES if os.path.lexists(folder / name)]:
        others = f" and {len(taken) - 1} more of the files" if taken[1:] else ""
        raise DefinitionError(
            f"{shown(folder)}: already holds {taken[0]}{others}; nothing is ever overwritten, "
            "so name another folder"
        )
    try:
        for name in FILES:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            with (folder / name).open("xb") as file:
                file.write((STARTER / name).read_bytes())
    except OSError as error:
        raise DefinitionError(
            f"{error.filename or folder}: cannot be written: {error.strerror}"
        ) from None
