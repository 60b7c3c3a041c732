"""The commands, flags, Python names and JSON keys that a release's manual shows, each by its place.

Before a release, bring the record up to date:  .venv/bin/python tests/support/surface.py
That adds what the manual now shows, and drops only what the changelog gives an upgrade step for.
"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

import click

import laneproof
from laneproof import api
from laneproof.bisect.records import Bisection
from laneproof.cli.main import cli
from laneproof.grammar.commands import ExamplesResult
from laneproof.grammar.diff import DiffResult
from laneproof.grammar.lint.findings import LintResult
from laneproof.offline.catalogue import SuiteEntry
from laneproof.offline.check import CheckResult
from laneproof.offline.recheck import Recheck
from laneproof.offline.side_by_side import SideBySide
from laneproof.promotion.records import Outline
from laneproof.promotion.status import Status
from laneproof.records.attempt import Attempt
from laneproof.records.preflight import DoctorResult
from laneproof.reports.json_schemas import MODELS, schema_of
from laneproof.sweep.records import Sweep

ROOT = Path(__file__).parents[2]
RECORD = ROOT / "tests/formats/surface.txt"
CHANGELOG = ROOT / "CHANGELOG.md"
DOCUMENTS = MODELS | {
    "attempt": Attempt,
    "bisect": Bisection,
    "check": CheckResult,
    "doctor": DoctorResult,
    "grammar-diff": DiffResult,
    "grammar-lint": LintResult,
    "grammar-runs": SideBySide,
    "grammar-test": ExamplesResult,
    "list": SuiteEntry,
    "promotion-plan": Outline,
    "recheck": Recheck,
    "status": Status,
    "sweep-result": Sweep,
}


def today():
    """Pairs of a place and a name."""
    yield from flags(cli, "laneproof")
    for module in (laneproof, api):
        for name in module.__all__:
            yield module.__name__, name
            yield from members(getattr(module, name), f"{module.__name__}.{name}")
    for name, model in DOCUMENTS.items():
        schema = schema_of(model)
        yield from keys(schema, name, schema.get("$defs", {}))


def flags(command, place):
    for option in (each for each in command.params if isinstance(each, click.Option)):
        yield from ((place, flag) for flag in (*option.opts, *option.secondary_opts))
    for name, below in getattr(command, "commands", {}).items():
        yield place, name
        yield from flags(below, f"{place} {name}")


def members(value, place):
    if inspect.isfunction(value):
        for index, parameter in enumerate(inspect.signature(value).parameters.values()):
            position = "" if parameter.kind is parameter.KEYWORD_ONLY else f"@{index}"
            yield place, parameter.name + position
    elif inspect.isclass(value) and not hasattr(value, "model_fields"):  # a model has its keys
        own = {**dict.fromkeys(inspect.get_annotations(value)), **vars(value)}
        for name in (name for name in own if not name.startswith("_")):
            yield place, name
            yield from members(own[name], f"{place}.{name}") if callable(own[name]) else ()


def keys(schema, place, named):
    if not isinstance(schema, dict):
        return
    if name := schema.get("$ref", "").rpartition("/")[2]:
        yield from keys(named.get(name), place, named | {name: None})
    for key, value in schema.get("properties", {}).items():
        yield place, key
        yield from keys(value, f"{place}.{key}", named)
    inside = [schema.get("items"), schema.get("additionalProperties")]
    for each in inside + schema.get("anyOf", []) + schema.get("prefixItems", []):
        yield from keys(each, place, named)


def released():
    lines = (line.split(": ") for line in RECORD.read_text().splitlines())
    return {(place, name) for place, names in lines for name in names.split()}


def documented(names, root=ROOT):
    """Those that the manual writes as code, with the keys above them. `--help` shows any flag."""
    pages = [root / "README.md", *(root / "docs").rglob("*.md")]
    text = "".join(page.read_text() for page in pages if page.name != "architecture.md")
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))))
    return {
        (place, name)
        for place, name in names
        if name.startswith("-") or words.issuperset([*place.split(".")[1:], name.partition("@")[0]])
    }


def retired(names, changelog):
    """Those at or under a name that the newest entry of the changelog removes.

    Its step is written so:  - Removed `NAME` from `PLACE`: what to do instead.
    """
    steps = changelog.split("\n## ")[1].partition("### Upgrading")[2].replace("\n  ", " ")
    removed = re.findall(r"(?m)^- Removed `([^`]+)` from `([^`]+)`: \S", steps)
    paths = [_path(place, name) for name, place in removed]
    return {pair for pair in names if any(_path(*pair)[: len(path)] == path for path in paths)}


def _path(place, name):
    return [*re.split(r"[ .]", place), name.partition("@")[0]]


def record(names):
    by_place = defaultdict(list)
    for place, name in sorted(names):
        by_place[place].append(name)
    RECORD.write_text("".join(f"{place}: {' '.join(own)}\n" for place, own in by_place.items()))


if __name__ == "__main__":
    record(released() - retired(released(), CHANGELOG.read_text()) | documented(today()))
