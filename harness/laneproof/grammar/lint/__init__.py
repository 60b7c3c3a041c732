"""Grammar lint: what a grammar allows that it should not, each flaw shown by an output.

A grammar's findings are its own, then each back end's, less those that a task waives.
"""

from collections.abc import Iterator, Sequence

from laneproof.definitions.grammar import Grammar
from laneproof.definitions.task import Waiver
from laneproof.errors import DefinitionError
from laneproof.grammar.limits import OutOfTime, TooComplex, time_limit
from laneproof.grammar.lint.findings import Backends, LintFinding, LintResult, LintSettings
from laneproof.grammar.lint.regexes import lint_regex
from laneproof.grammar.lint.rules import lint_rules
from laneproof.grammar.notations import rules_of

_ORDER = {"error": 0, "warning": 1, "note": 2}


def lint(
    grammar: Grammar,
    settings: LintSettings,
    backends: Backends | None = None,
    waivers: Sequence[Waiver] = (),
) -> LintResult:
    """Raises DefinitionError for a grammar that cannot be analysed at all."""
    if grammar.has_rules:
        rules_of(grammar)  # whose errors name the grammar already
    try:
        with time_limit(settings.time_limit_s):
            findings = [*_own_findings(grammar, settings)]
    except OutOfTime as error:
        raise TooComplex(f"{grammar.name}: {error}; lower the pattern's counts") from None
    except DefinitionError as error:
        raise type(error)(f"{grammar.name}: {error}") from None
    if backends:
        from laneproof.grammar.lint.portability import portability

        findings += portability(grammar, backends)
    return LintResult(
        grammar=grammar.name,
        sha256=grammar.sha256,
        max_tokens=settings.max_tokens,
        findings=sorted(_waived(findings, waivers), key=lambda f: _ORDER[f.severity]),
    )


def _own_findings(grammar: Grammar, settings: LintSettings) -> Iterator[LintFinding]:
    if grammar.kind == "regex":
        return lint_regex(grammar.text, settings)
    if grammar.kind != "json_schema":
        return lint_rules(grammar, settings)
    # Importing jsonschema takes longer than linting a regex does.
    from laneproof.grammar.lint.schemas import lint_schema

    return lint_schema(grammar.text, settings)


def _waived(findings: list[LintFinding], waivers: Sequence[Waiver]) -> Iterator[LintFinding]:
    used = []
    for finding in findings:
        own = [w for w in waivers if w.code == finding.code and w.path in (None, finding.path)]
        used += own
        yield finding.updated(severity="note", waived=own[0].reason) if own else finding
    for waiver in waivers:
        if waiver not in used:
            message = f"the waiver of {waiver.code} matches no finding"
            yield LintFinding.note("unused_waiver", message, path=waiver.path)
