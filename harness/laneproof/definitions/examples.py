"""What a grammar must accept and must reject, in a file beside it."""

from pathlib import Path

from laneproof.definitions.base import Definition, parse
from laneproof.definitions.files import near_miss, parse_json, read_toml, shown
from laneproof.definitions.grammar import Grammar
from laneproof.errors import DefinitionError

SUFFIX = ".examples.toml"


class Examples(Definition):
    prefix: str = ""
    suffix: str = ""
    """Fixed text around every example, written once."""
    accept: list[str] = []
    reject: list[str] = []

    def whole(self, example: str) -> str:
        return self.prefix + example + self.suffix


def examples_path(grammar_path: Path) -> Path:
    return grammar_path.with_name(grammar_path.stem + SUFFIX)


def load_examples(path: Path, grammar: Grammar) -> Examples:
    if not path.exists():
        raise DefinitionError(
            f"there is no file {shown(path)}{near_miss(path)}; "
            'write one with accept = ["..."] and reject = ["..."]'
        )
    examples = parse(Examples, read_toml(path), shown(path))
    if not (examples.accept or examples.reject):
        raise DefinitionError(f"{shown(path)}: has no examples; list some under accept or reject")
    if grammar.kind == "json_schema":
        # Mistyped, it would be rejected whatever the schema says.
        for number, example in enumerate(examples.reject, 1):
            parse_json(examples.whole(example), f"{shown(path)}: reject[{number}]")
    return examples
