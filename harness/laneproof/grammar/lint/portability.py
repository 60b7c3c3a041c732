"""Whether real back ends compile a grammar, and accept the same outputs as laneproof does."""

import json
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from laneproof import worker
from laneproof.definitions.grammar import Grammar
from laneproof.errors import DefinitionError, EngineError, suggestion
from laneproof.grammar.gbnf import as_gbnf
from laneproof.grammar.lint.findings import Backends, Code, LintFinding
from laneproof.grammar.lint.samples import BackendSample, samples_of
from laneproof.grammar.match import matches, subschemas
from laneproof.grammar.notations import rules_of
from laneproof.grammar.syntax import scan
from laneproof.processes.log import Log
from laneproof.processes.remote import Remote, RemoteError

MEMORY_BYTES = 2 << 30

_BOOT = Path(worker.__file__).with_name("boot.py")
_IMPORT_DEADLINE_S = 180
_NAMES = ("llguidance", "outlines-core", "xgrammar", "llama.cpp")
_ALIASES = {"outlines": "outlines-core", "outlines_core": "outlines-core", "gbnf": "llama.cpp"}
_FAILURES: dict[str, tuple[Code, str]] = {
    "refused": ("backend_refuses", "refuses the grammar:"),
    "hung": ("backend_hangs", "does not finish compiling and matching: it"),
    "died": ("backend_crashes", f"crashed, or needed over {MEMORY_BYTES >> 30} GB: it"),
    "raised": ("backend_crashes", "crashed:"),
}
_LOG_PREFIX = re.compile(r"\[[\d:]+\] \S+: ")

_NOWHERE = {
    *("uniqueItems", "contains", "not", "if", "dependentRequired", "dependentSchemas"),
    *("dependencies", "propertyNames", "unevaluatedProperties", "unevaluatedItems"),
}
_RANGE = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_PROPERTY_COUNTS = {"minProperties", "maxProperties"}
_UNENFORCED = {
    "llguidance": _NOWHERE,
    "xgrammar": _NOWHERE | {"multipleOf"},
    "outlines-core": _NOWHERE | _RANGE | _PROPERTY_COUNTS | {"multipleOf", "patternProperties"},
    "llama.cpp": _NOWHERE | _PROPERTY_COUNTS | {"multipleOf", "patternProperties"},
}
_LLAMA_MAX_COUNT = 2000

_Hazard = tuple[str, str]
"""What is at risk, and what to write instead."""


def portability(grammar: Grammar, backends: Backends) -> Iterator[LintFinding]:
    names, python = _resolved(backends.names), shutil.which(backends.python or sys.executable)
    if python is None:
        raise DefinitionError(f"--python: there is no program {backends.python}")
    samples = samples_of(grammar)
    for name in names:
        if name == "llama.cpp":
            found = [*_on_llama(grammar, samples, backends)]
        else:
            found = [*_tried(name, grammar, samples, python, backends.deadline_s)]
        if any(finding.code == "unchecked" for finding in found):
            found += _hazards(name, grammar)
        yield from (finding.updated(backend=name) for finding in found)


def _resolved(names: Sequence[str]) -> list[str]:
    known = [_ALIASES.get(name.lower(), name.lower()) for name in names]
    for name in known:
        if name not in (*_NAMES, "all"):
            raise DefinitionError(f'unknown back end "{name}"{suggestion(name, [*_NAMES, "all"])}')
    return [name for name in _NAMES if name in known or "all" in known]


def _on_llama(
    grammar: Grammar, samples: list[BackendSample], backends: Backends
) -> Iterator[LintFinding]:
    """Its server turns a schema into GBNF, and the samples are matched against that."""
    try:
        if grammar.kind != "json_schema":
            as_gbnf(grammar)
        elif backends.llama_converter:
            converted = Grammar(
                name="llama", kind="gbnf", text=backends.llama_converter(grammar.text)
            )
            rules_of(converted)
            answers = [
                (s, is_match)
                for s in samples
                if (is_match := matches(converted, s.text)) is not None
            ]
            yield from _disagreements("llama.cpp", grammar, answers)
            yield from _untried_hazards("llama.cpp", grammar, {s.broken for s in samples})
            return
    except DefinitionError as error:
        yield LintFinding(code="backend_refuses", severity="error", message=str(error))
    except EngineError as error:
        yield LintFinding.note("unchecked", f"llama.cpp was not tried: {error}")
    else:
        if grammar.kind == "regex":
            yield LintFinding.note("backend_agrees", "the pattern has an exact translation to GBNF")
        else:
            way = "a run on a llama-server lane" if grammar.has_rules else "--llama-server URL"
            message = "llama.cpp reads such a grammar itself, inside its server"
            yield LintFinding.note("unchecked", message, advice=f"{way} checks it")


def _tried(
    name: str, grammar: Grammar, samples: list[BackendSample], python: str, deadline_s: float
) -> Iterator[LintFinding]:
    with closing(Remote([python, "-u", str(_BOOT)], os.environ, Log())) as remote:
        try:
            package = {"package": name.replace("-", "_")}
            label = f"{name} {remote.call('load_grammar_backend', package, _IMPORT_DEADLINE_S)}"
        except RemoteError as error:
            advice = "point --python at an environment that has it"
            yield LintFinding.note("unchecked", f"{name} was not tried: {error}", advice=advice)
            return
        texts = [sample.text for sample in samples]
        trial = {"kind": grammar.kind, "grammar": grammar.text, "texts": texts}
        try:
            answers = remote.call("try_grammar", trial | {"memory": MEMORY_BYTES}, deadline_s)
        except RemoteError as error:
            code, failed = _FAILURES[error.how]
            reason = " ".join(_LOG_PREFIX.sub("", str(error)).split())[:300]
            yield LintFinding(
                code=code,
                severity="error",
                message=f"{label} {failed} {reason}",
                advice="use another back end, or rewrite the grammar without what it trips on",
            )
            return
    yield from _disagreements(label, grammar, [*zip(samples, answers, strict=True)])
    yield from _untried_hazards(name, grammar, {sample.broken for sample in samples})


def _disagreements(
    label: str, grammar: Grammar, answers: list[tuple[BackendSample, bool]]
) -> Iterator[LintFinding]:
    let_in = {(s.broken, s.path): s for s, allowed in reversed(answers) if allowed and s.broken}
    for sample in reversed(let_in.values()):
        yield LintFinding(
            code="backend_ignores",
            message=f"{label} does not enforce {sample.broken}",
            advice="a run blames such an output on the engine; say the same with an enum or "
            "plain bounded classes, or move the rule to a validator",
            path=sample.path,
            counterexample=sample.text,
        )
    valid = [(sample, allowed) for sample, allowed in answers if not sample.broken]
    yield from _unwritable(label, valid)
    if kept_out := [sample for sample, allowed in valid if not allowed]:
        # Every back end writes only some of a schema's values: keys in order, few extras.
        is_usual = grammar.kind == "json_schema" and len(kept_out) < len(valid)
        yield LintFinding(
            code="backend_rejects",
            severity="note" if is_usual else "warning",
            message=f"{label} rejects {len(kept_out)} of {len(valid)} valid samples",
            advice=None if is_usual else "spell out classes and alternatives in plain forms",
            witness=kept_out[0].text,
            path=kept_out[0].path,
        )
    elif not valid:
        yield LintFinding.note("unproven", f"{label} compiles it, but no sample could be made")
    elif not let_in:
        yield LintFinding.note("backend_agrees", f"{label} agrees on all {len(answers)} samples")


def _unwritable(label: str, valid: list[tuple[BackendSample, bool]]) -> Iterator[LintFinding]:
    """Characters that a string may hold, at a place where the back end takes others."""
    reached = {sample.path for sample, allowed in valid if allowed and sample.char}
    barred: dict[str | None, list[BackendSample]] = {}
    for sample, allowed in valid:
        if sample.char and sample.path in reached and not allowed:
            barred.setdefault(sample.path, []).append(sample)
    for path, samples in barred.items():
        chars = ", ".join(json.dumps(sample.char, ensure_ascii=False) for sample in samples)
        yield LintFinding(
            code="backend_rejects",
            message=f"{label} forbids {chars} in a string that may hold them",
            advice="use another back end, or list what is meant in a pattern",
            witness=samples[0].text,
            path=path,
        )


def _hazards(backend: str, grammar: Grammar) -> Iterator[LintFinding]:
    """What versions of a back end are known to trip on, for when it cannot be tried."""
    found = []
    if grammar.kind == "regex":
        found = [*_in_regex(backend, grammar.text)]
    elif grammar.kind == "json_schema":
        found = [
            h for part in subschemas(json.loads(grammar.text)) for h in _in_part(backend, part)
        ]
    return _hazard_findings(backend, found)


def _untried_hazards(
    backend: str, grammar: Grammar, tried: Collection[object]
) -> Iterator[LintFinding]:
    """Agreement on the samples says nothing of a keyword that none of them broke."""
    # llguidance refuses what it does not enforce.
    is_silent = grammar.kind == "json_schema" and backend != "llguidance"
    parts = subschemas(json.loads(grammar.text)) if is_silent else ()
    untried = _NOWHERE.difference(tried)
    return _hazard_findings(
        backend, [hazard for part in parts for hazard in _keywords(part, untried)]
    )


def _hazard_findings(backend: str, found: list[_Hazard]) -> Iterator[LintFinding]:
    for what, advice in dict.fromkeys(found):
        message = f"versions of {backend} are known to refuse or ignore {what}"
        yield LintFinding(code="backend_hazard", message=message, advice=advice)


def _keywords(part: dict[str, Any], risky: set[str]) -> Iterator[_Hazard]:
    for keyword in sorted(risky & part.keys()):
        if part[keyword] is not False or keyword != "uniqueItems":
            yield keyword, "list the allowed values in an enum, or leave the rule to a validator"


def _in_regex(backend: str, pattern: str) -> Iterator[_Hazard]:
    for token in scan(pattern, frozenset):
        if backend == "outlines-core" and token.kind in ("start", "end"):
            yield "anchors", "drop them, since the whole output is matched anyway"
        elif backend == "xgrammar" and token.kind == "flags":
            yield "inline flags", "spell out what the flag means, as in [Aa]"
        elif backend == "xgrammar" and token.is_named_class:
            yield "named classes", "list the characters, as in [A-Z]"
        elif backend == "xgrammar" and token.text.startswith("[^") and not token.text.isascii():
            yield "a negated class beyond ASCII", "list the characters that are allowed"


def _in_part(backend: str, part: dict[str, Any]) -> Iterator[_Hazard]:
    yield from _keywords(part, _UNENFORCED[backend])
    if backend == "llguidance":
        return
    if {"pattern", "format"} & part.keys() and {"minLength", "maxLength"} & part.keys():
        yield "a length beside a pattern or format", "put the bound in a pattern, as {1,8}"
    required = part.get("required")
    if isinstance(required, list) and {*required} - {*part.get("properties", ())}:
        yield "a required key that properties leaves out", "list it under properties"
    if backend == "llama.cpp":
        yield from _for_llama(part)
    elif backend == "xgrammar":
        yield from _in_regex(backend, part.get("pattern", ""))


def _for_llama(part: dict[str, Any]) -> Iterator[_Hazard]:
    if (pattern := part.get("pattern")) is not None:
        if not (pattern.startswith("^") and pattern.endswith("$")):
            yield "a pattern without ^ and $", "anchor it, and spell out what may stand around it"
        escapes = set(re.findall(r"\\(.)", pattern))
        if escapes & {*"dDwWsS"}:
            yield r"\d, \w and \s in a pattern", "list the characters, as in [0-9]"
        if escapes & {*"/-"}:
            yield r"\/ and \- in a pattern", "drop the backslash"
    if part.get("type") == "number" and _RANGE & part.keys():
        yield "the range of a number that is no integer", "use an integer"
    for keyword in ("minLength", "maxLength", "minItems", "maxItems"):
        if part.get(keyword, 0) >= _LLAMA_MAX_COUNT:
            yield f"a {keyword} of {_LLAMA_MAX_COUNT:,} or more", "lower it"
