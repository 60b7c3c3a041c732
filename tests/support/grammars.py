"""Grammars written in place, and the cases of `cases/grammars.json`."""

import json
from pathlib import Path

from laneproof.definitions.grammar import Grammar
from laneproof.grammar.lint import lint
from laneproof.grammar.lint.findings import LintSettings

CASES = {
    case["id"]: {"context": {}, **case}
    for case in json.loads((Path(__file__).parents[1] / "cases/grammars.json").read_text())
}


def grammar(source):
    """A string is GBNF, Lark or a regex, and anything else a schema."""
    if isinstance(source, str):
        if "::=" in source or "start:" in source:
            return Grammar(name="inline", kind="gbnf" if "::=" in source else "lark", text=source)
        return Grammar(name="inline", kind="regex", text=source)
    return Grammar(name="inline", kind="json_schema", text=json.dumps(source))


def linted(source, backends=None, **settings):
    return lint(grammar(source), LintSettings(**settings), backends)


def flaws(source, backends=None, **settings):
    """By code, with "at" and the path where there is one."""
    return {
        f"{finding.code} at {finding.path}" if finding.path else finding.code: finding
        for finding in linted(source, backends, **settings).findings
        if finding.is_flaw
    }


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
