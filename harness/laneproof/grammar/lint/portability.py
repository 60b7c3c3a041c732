"""Whether real back ends take a grammar, and mean by it what laneproof's judge means."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from laneproof import worker
from laneproof.definitions.grammar import Grammar
from laneproof.errors import DefinitionError, suggestion
from laneproof.grammar.gbnf import regex_to_gbnf
from laneproof.grammar.lint.findings import Backends, Code, Finding
from laneproof.grammar.lint.hazards import hazards, untried_hazards
from laneproof.grammar.lint.samples import Sample, samples_of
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


def portability(grammar: Grammar, backends: Backends) -> Iterator[Finding]:
    names, python = _resolved(backends.names), shutil.which(backends.python or sys.executable)
    if python is None:
        raise DefinitionError(f"--python: there is no program {backends.python}")
    samples = samples_of(grammar)
    for name in names:
        if name == "llama.cpp":
            found = [*_as_gbnf(grammar)]
        else:
            found = [*_tried(name, grammar, samples, python, backends.deadline_s)]
        if any(finding.code == "unchecked" for finding in found):
            found += hazards(name, grammar)
        yield from (finding.but(backend=name) for finding in found)


def _resolved(names: Sequence[str]) -> list[str]:
    known = [_ALIASES.get(name.lower(), name.lower()) for name in names]
    for name in known:
        if name not in (*_NAMES, "all"):
            raise DefinitionError(f'unknown back end "{name}"{suggestion(name, [*_NAMES, "all"])}')
    return [name for name in _NAMES if name in known or "all" in known]


def _as_gbnf(grammar: Grammar) -> Iterator[Finding]:
    if grammar.kind != "regex":
        yield Finding.note(
            "unchecked",
            "llama.cpp translates a schema itself, inside its server",
            advice="a run on a llama-server lane checks it",
        )
        return
    try:
        regex_to_gbnf(grammar.text)
    except DefinitionError as error:
        yield Finding(code="backend_refuses", severity="error", message=str(error))
    else:
        yield Finding.note("backend_agrees", "the pattern has an exact translation to GBNF")


def _tried(
    name: str, grammar: Grammar, samples: list[Sample], python: str, deadline_s: float
) -> Iterator[Finding]:
    with closing(Remote([python, "-u", str(_BOOT)], os.environ, Log())) as remote:
        try:
            package = {"package": name.replace("-", "_")}
            label = f"{name} {remote.call('load_grammar_backend', package, _IMPORT_DEADLINE_S)}"
        except RemoteError as error:
            advice = "point --python at an environment that has it"
            yield Finding.note("unchecked", f"{name} was not tried: {error}", advice=advice)
            return
        texts = [sample.text for sample in samples]
        trial = {"kind": grammar.kind, "grammar": grammar.text, "texts": texts}
        try:
            answers = remote.call("try_grammar", trial | {"memory": MEMORY_BYTES}, deadline_s)
        except RemoteError as error:
            code, failed = _FAILURES[error.how]
            reason = " ".join(_LOG_PREFIX.sub("", str(error)).split())[:300]
            yield Finding(
                code=code,
                severity="error",
                message=f"{label} {failed} {reason}",
                advice="use another back end, or rewrite the grammar without what it trips on",
            )
            return
    yield from _disagreements(label, grammar, [*zip(samples, answers, strict=True)])
    yield from untried_hazards(name, grammar, {sample.broken for sample in samples})


def _disagreements(
    label: str, grammar: Grammar, answers: list[tuple[Sample, bool]]
) -> Iterator[Finding]:
    let_in = {(s.broken, s.path): s for s, allowed in reversed(answers) if allowed and s.broken}
    for sample in reversed(let_in.values()):
        yield Finding(
            code="backend_ignores",
            message=f"{label} does not enforce {sample.broken}",
            advice="a run blames such an output on the engine; say the same with an enum or "
            "plain bounded classes, or move the rule to a validator",
            path=sample.path,
            counterexample=sample.text,
        )
    valid = [(sample, allowed) for sample, allowed in answers if not sample.broken]
    if kept_out := [sample for sample, allowed in valid if not allowed]:
        # Every back end writes only some of a schema's values: keys in order, few extras.
        is_usual = grammar.kind != "regex" and len(kept_out) < len(valid)
        yield Finding(
            code="backend_rejects",
            severity="note" if is_usual else "warning",
            message=f"{label} rejects {len(kept_out)} of {len(valid)} valid samples",
            advice=None if is_usual else "spell out classes and alternatives in plain forms",
            witness=kept_out[0].text,
            path=kept_out[0].path,
        )
    elif not valid:
        yield Finding.note("unproven", f"{label} compiles it, but no sample could be made")
    elif not let_in:
        yield Finding.note("backend_agrees", f"{label} agrees on all {len(answers)} samples")
