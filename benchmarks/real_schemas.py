"""How many real JSON Schemas are refused as grammars, and why.

    python benchmarks/real_schemas.py FOLDER...

A schema that refers to another file is no grammar, and is counted apart. Exit status: 0 if at
most 3% of the others are refused, 1 otherwise, and 3 where there are too few to tell.
"""

import sys
from pathlib import Path

from laneproof.definitions.grammar import load_grammar
from laneproof.errors import DefinitionError

FEWEST_SCHEMAS = 100
TARGET = 0.03


def main(folders: list[str]) -> int:
    loaded = refused = incomplete = 0
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*.json")):
        try:
            load_grammar(path)
        except DefinitionError as error:
            if "nothing is ever fetched" in str(error) and '$ref "#' not in str(error):
                incomplete += 1
            else:
                refused += 1
                print(error)
        else:
            loaded += 1
    total = loaded + refused
    print(f"{refused} of {total} refused; {incomplete} more refer to other files")
    return 3 if total < FEWEST_SCHEMAS else int(refused > TARGET * total)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
