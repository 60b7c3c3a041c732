"""Linting a JSON Schema."""

from collections.abc import Iterator

from laneproof.errors import CheckError
from laneproof.grammar.limits import OutOfTime, TooComplex
from laneproof.grammar.lint.budget import budget, is_over
from laneproof.grammar.lint.findings import Finding, Settings
from laneproof.grammar.lint.schema_sites import Suspicion, suspicions
from laneproof.grammar.shapes.document import Document
from laneproof.grammar.shapes.json_text import compact
from laneproof.grammar.shapes.largest import Largest
from laneproof.grammar.shapes.sites import Site, Walk
from laneproof.grammar.shapes.values import Values, is_impossible
from laneproof.grammar.spelling import Spelling, count_bytes

MAX_FINDINGS = 200

_REACH_CHARS = 100_000
_COMPACT = "vLLM's disable_any_whitespace, or xgrammar's any_whitespace=False"


def lint_schema(text: str, settings: Settings) -> Iterator[Finding]:
    try:
        yield from _Linter(text, settings).findings()
    except (TooComplex, OutOfTime, CheckError) as error:
        yield Finding.note("unproven", f"not all of the schema was linted: {error}")
    except RecursionError:
        yield Finding.note("unproven", "not all of the schema was linted: it nests too deeply")


class _Linter:
    def __init__(self, text: str, settings: Settings) -> None:
        self._document = Document(text)
        self._values = Values(self._document)
        self._root = (self._document.root,)
        self._settings = settings
        self._is_bounded = True

    def findings(self) -> Iterator[Finding]:
        if is_impossible(self._values, self._root):
            yield Finding(
                code="no_match",
                severity="error",
                message="no value fits the schema",
                advice="look for limits that contradict each other, or a required key that "
                "is forbidden or holds its own object",
            )
            return
        yield from self._at_sites()
        if not (shortest := self._values.smallest(self._root)):
            yield Finding.note("unproven", "no value was found that fits the whole schema")
            return
        yield from self._whitespace(shortest.text)
        yield from self._lengths(compact(shortest))

    def _at_sites(self) -> Iterator[Finding]:
        found: dict[tuple[str, str], Finding] = {}
        walk = Walk(self._values)
        for site in walk:
            try:
                for suspicion in suspicions(self._values, site, self._settings.runaway_chars):
                    if suspicion.finding.is_runaway or suspicion.finding.code == "unsupported":
                        self._is_bounded = False
                    key = (suspicion.finding.code, site.path)
                    if key not in found or found[key].is_doubt:  # another branch may show it
                        found[key] = finding = self._verified(site, suspicion)
                        yield from () if finding.is_doubt else [finding]
            except TooComplex as error:
                walk.skipped[site.path] = str(error)
            if sum(finding.is_flaw for finding in found.values()) >= MAX_FINDINGS:
                raise TooComplex(f"lint stops at {MAX_FINDINGS} findings")
        yield from (f for (code, _), f in found.items() if f.is_doubt and code != "free_text")
        for path, reason in walk.skipped.items():
            self._is_bounded = False
            yield Finding.note("unproven", f"not linted: {reason}", path=path)

    def _verified(self, site: Site, suspicion: Suspicion) -> Finding:
        pointer = next(filter(None, map(self._document.pointer, reversed(site.shape.parts))), None)
        finding = suspicion.finding.but(path=site.path, pointer=pointer)
        if finding.code == "unsupported":
            return finding
        for value in filter(None, suspicion.values):
            if (output := site.around(value)) and self._document.accepts(output.text):
                position = max(output.text.find(value.text), 0) + finding.position
                return finding.but(witness=output.text, position=position)
        return finding.unproven()

    def _whitespace(self, shortest: str) -> Iterator[Finding]:
        if self._settings.whitespace is None:
            yield Finding.note(
                "whitespace",
                "taken as bounded, though most engines allow endless whitespace in JSON",
                advice=f"set {_COMPACT}; say which holds with --whitespace",
            )
        elif self._settings.whitespace == "unbounded":
            at = 1 if shortest[0] in "[{" else 0
            padded = shortest[:at] + " " * self._settings.runaway_chars + shortest[at:]
            finding = Finding(
                code="unbounded_whitespace",
                message="the engine allows whitespace without end between the parts of JSON",
                advice=f"no schema can bound it; set {_COMPACT}",
                witness=padded,
                position=at,
            )
            yield finding if self._document.accepts(padded) else finding.unproven()

    def _lengths(self, shortest: Spelling) -> Iterator[Finding]:
        settings = self._settings
        longest = self._largest(valid=False) if self._is_bounded else None
        if not longest:
            yield from budget(shortest, None, settings)
            return
        is_exact = len(longest) <= _REACH_CHARS
        if is_over(longest, settings) and not self._document.accepts(longest.text):
            longest, is_exact = self._largest(valid=True) or shortest, False
        yield from budget(shortest, longest, settings, is_exact=is_exact)

    def _largest(self, *, valid: bool) -> Spelling | None:
        count = self._settings.count or count_bytes
        return Largest(self._values, count, _REACH_CHARS, valid=valid).at(self._root)
