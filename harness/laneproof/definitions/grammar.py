"""A grammar, read from any of its kinds of file, and its examples.

A list of choices becomes a regular expression as it is read, and a Pydantic model a JSON Schema.
"""

import contextlib
import json
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pydantic import TypeAdapter

from laneproof.definitions.base import Definition, Source, parse
from laneproof.definitions.files import (
    near_miss,
    parse_json,
    read_line,
    read_text,
    read_toml,
    shown,
)
from laneproof.definitions.grammar_problems import pattern_problem, schema_problem
from laneproof.errors import DefinitionError, suggestion
from laneproof.worker.wire import GrammarKind


class Grammar(Source):
    kind: GrammarKind

    @property
    def has_rules(self) -> bool:
        return self.kind in ("gbnf", "lark")


SUFFIXES = (".regex", ".json", ".gbnf", ".lark", ".choices")
MODEL_REFERENCE = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[A-Za-z_]\w*)")


def load_grammar(path: Path) -> Grammar:
    """`path` may end in a reference to a model, as in models.py:Order."""
    place, suffix = shown(path), path.suffix.lower()
    if model := MODEL_REFERENCE.fullmatch(path.name):
        text = _schema_of_model(path.with_name(model["module"]), model["name"], place)
        return _schema(model["name"], text, place)
    text = read_line(path)
    match suffix:
        case ".json":
            return _schema(path.stem, text, place)
        case ".gbnf" | ".lark":
            return Grammar(name=path.stem, text=text + "\n", kind=suffix[1:])
        case ".choices":
            lines = (line.strip() for line in text.split("\n"))
            return one_of(path.stem, [*filter(None, lines)], place)
        case ".regex":
            return _regex(path.stem, text, place)
    raise DefinitionError(
        f"{place}: a grammar file ends in one of {', '.join(SUFFIXES)}; a model is FILE.py:NAME"
    )


def one_of(name: str, choices: Sequence[str], place: str) -> Grammar:
    if not choices or not all(choices):
        raise DefinitionError(f"{place}: a list of choices cannot be empty, nor can a choice")
    # Not re.escape, since some back ends refuse its needless escapes.
    escaped = (
        re.sub(r"[\\.^$|?*+()\[\]{}]", r"\\\g<0>", choice) for choice in dict.fromkeys(choices)
    )
    pattern = re.sub(r"[\0-\x1f]", lambda char: rf"\x{ord(char[0]):02x}", "|".join(escaped))
    return _regex(name, f"(?:{pattern})", place)


def _schema_of_model(module: Path, name: str, place: str) -> str:
    """It runs the module, with its folder first on the path, as `python` would."""
    sys.path.insert(0, str(module.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            loaded = _run(module) if module.suffix == ".py" else import_module(module.name)
            if hasattr(loaded, name):
                return json.dumps(TypeAdapter(getattr(loaded, name)).json_schema())
    except DefinitionError:
        raise
    except (Exception, SystemExit) as error:
        reason = str(error).partition("\n")[0]
        raise DefinitionError(
            f"{place}: gives no schema: {type(error).__name__}: {reason}"
        ) from None
    finally:
        sys.path.remove(str(module.parent))
    public = (each for each in dir(loaded) if not each.startswith("_"))
    raise DefinitionError(f'{place}: there is no "{name}" there{suggestion(name, public)}')


def _run(file: Path) -> ModuleType:
    # Pydantic looks a module up by name to resolve its annotations.
    module = sys.modules["laneproof_models"] = ModuleType("laneproof_models")
    module.__file__ = str(file)
    exec(compile(read_text(file), file, "exec"), vars(module))
    return module


def _schema(name: str, text: str, place: str) -> Grammar:
    if problem := schema_problem(parse_json(text, place)):
        raise DefinitionError(f"{place}: {problem}")
    return Grammar(name=name, text=text.strip(), kind="json_schema")


def _regex(name: str, text: str, place: str) -> Grammar:
    if not text.strip():
        raise DefinitionError(f"{place}: the pattern is empty")
    if "\n" in text:
        raise DefinitionError(
            f"{place}: a pattern is one line, and this file has {text.count(chr(10)) + 1} "
            r"(remove blank lines; write \n for a line end)"
        )
    if text[-1].isspace() and text[-2] != "\\":
        raise DefinitionError(
            f"{place}: the pattern ends in white space; remove it or, if it is meant, write [ ]"
        )
    if problem := pattern_problem(text):
        raise DefinitionError(f"{place}: {problem}")
    return Grammar(name=name, text=text, kind="regex")


EXAMPLES_SUFFIX = ".examples.toml"


class Examples(Definition):
    prefix: str = ""
    suffix: str = ""
    """Fixed text around every example, written once."""
    accept: list[str] = []
    reject: list[str] = []

    def whole(self, example: str) -> str:
        return self.prefix + example + self.suffix


def examples_path(grammar_path: Path) -> Path:
    model = MODEL_REFERENCE.fullmatch(grammar_path.name)
    return grammar_path.with_name((model["name"] if model else grammar_path.stem) + EXAMPLES_SUFFIX)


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
