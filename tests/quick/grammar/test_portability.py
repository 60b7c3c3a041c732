"""The real llguidance, and stand-ins for xgrammar that hang, grow without end or are missing."""

import pytest

from laneproof.errors import DefinitionError
from laneproof.grammar.lint import portability
from laneproof.grammar.lint.findings import Backends
from support.grammars import closed, flaws, linted

STAND_IN = """
class TokenizerInfo:
    def __init__(self, *_, **__):
        {}

class GrammarCompiler(TokenizerInfo):
    def compile_regex(self, pattern): ...
    compile_json_schema = compile_regex

class GrammarMatcher(TokenizerInfo):
    def accept_token(self, token):
        return True
"""


@pytest.fixture
def xgrammar(workspace, monkeypatch):
    def install(source, **settings):
        workspace.write("xgrammar.py", source)
        workspace.write("xgrammar-0.dist-info/METADATA", "Name: xgrammar\nVersion: 0\n")
        monkeypatch.setenv("PYTHONPATH", str(workspace.folder))
        return Backends(["xgrammar"], **settings)

    return install


def test_llguidance_and_gbnf_agree_on_a_plain_regex():
    result = linted("[A-Z][a-zé]{1,5}(?: [0-9])?", Backends(["llguidance", "gbnf"]))
    agreeing = [f.backend for f in result.findings if f.code == "backend_agrees"]
    assert (result.status, agreeing) == ("passed", ["llguidance", "llama.cpp"])


def test_a_refusal_gives_the_reason():
    schema = {"type": "array", "items": {"type": "null"}, "uniqueItems": True}
    assert "uniqueItems" in flaws(schema, Backends(["llguidance"]))["backend_refuses"].message
    assert "NUL" in flaws(r"\x00", Backends(["llama.cpp"]))["backend_refuses"].message


def test_an_ignored_keyword_is_named_with_what_it_lets_through(xgrammar):
    schema = closed(n={"type": "integer", "minimum": 0, "maximum": 9})
    findings = linted(schema, xgrammar(STAND_IN.format("pass"))).findings
    (ignored,) = (f for f in findings if f.message.endswith("does not enforce maximum"))
    assert (ignored.path, ignored.counterexample, ignored.witness) == ("$.n", '{"n": 10}', None)


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"not": {"const": "zq"}}, "does not enforce not"),
        ({"not": {"pattern": "(?=zq)", "type": "string"}}, "known to refuse or ignore not"),
    ],
)
def test_a_risky_keyword_is_tried_or_else_warned_of(xgrammar, rule, said):
    findings = linted(
        {"type": "string", "maxLength": 3} | rule, xgrammar(STAND_IN.format("pass"))
    ).findings
    assert any(finding.message.endswith(said) for finding in findings)


def test_a_hang_is_cut_short(xgrammar):
    backends = xgrammar(STAND_IN.format("while True: pass"), deadline_s=0.2)
    assert flaws("a", backends).keys() == {"backend_hangs"}


def test_memory_is_capped(xgrammar, monkeypatch):
    monkeypatch.setattr(portability, "MEMORY_BYTES", 100 << 20)
    found = flaws("a", xgrammar(STAND_IN.format("bytes(300 << 20)")))
    assert "MemoryError" in found["backend_crashes"].message


def test_a_missing_back_end_is_unchecked_and_no_pass(xgrammar):
    result = linted("a", xgrammar("import torch_which_is_missing"))
    assert [f.backend for f in result.findings if f.code == "unchecked"] == ["xgrammar"]
    assert result.status == "inconclusive"


def test_mistaken_names_are_refused():
    with pytest.raises(DefinitionError, match='did you mean "xgrammar"'):
        linted("a", Backends(["xgramar"]))
    with pytest.raises(DefinitionError, match="there is no program"):
        linted("a", Backends(["all"], python="no/such/python"))


NOTE = {"type": "string", "maxLength": 3}


def test_a_string_is_tried_with_escapes_controls_and_other_scripts():
    careless = Backends(["llama.cpp"], llama_converter=lambda _: r'root ::= "\"" [^"\\]{0,3} "\""')
    found = flaws(NOTE, careless)
    assert found["backend_ignores at $"].counterexample == '"\t"'
    assert r'forbids "\n", "\t", "\"", "\\" in' in found["backend_rejects at $"].message
    assert linted(NOTE, Backends(["llguidance"])).status == "passed"


def test_a_llama_server_that_cannot_be_asked_is_no_pass(workspace):
    schema = workspace.write("note.json", '{"enum": [1]}')
    done = workspace.laneproof("grammar", "lint", schema, "--llama-server", "no-address")
    assert (done.status, "http://HOST:PORT" in done.stdout) == (3, True)
