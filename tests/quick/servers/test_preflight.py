"""Preflight and `doctor` prove what they can, refuse what is ignored, and guess at nothing."""

import pytest

REGEX_FIELD = {"regex_field": "regex"}
ILLITERATE = {"recital": "blah blah blah"}


def findings(found):
    return {finding.check: finding for finding in found.preflight.findings}


@pytest.mark.parametrize(
    ("engine", "mode"),
    [("vllm-server", "eager"), ("llama-server", "not_applicable"), ("openai", "unknown")],
)
def test_a_sound_server_is_proven(bench, engine, mode):
    found = bench.attach(engine, REGEX_FIELD).doctor()

    assert (found.passed, found.engine.mode, found.preflight.echoes_prefill) == (True, mode, False)
    assert {check: finding.status for check, finding in findings(found).items()} == {
        "mode": "unknown" if mode == "unknown" else "proven",
        **dict.fromkeys(["token_counts", "regex", "json_schema", "prefill"], "proven"),
    }


def test_an_ignored_grammar_fails_on_every_dialect(bench, dialect):
    found = bench.attach(dialect, REGEX_FIELD, grammar="ignored").doctor()
    assert [finding.check for finding in found.preflight.failures()] == ["regex", "json_schema"]


@pytest.mark.parametrize(
    ("quirks", "check", "status", "reason"),
    [
        ({"grammar": "refused"}, "regex", "failed", "no grammars here"),
        ({"grammar": "as_reasoning"}, "json_schema", "failed", "reasoning parser"),
        ({"grammar": "in_prompt"}, "json_schema", "unknown", "shown the grammar"),
        ({"reasoning": "Let me think. " * 80}, "regex", "unknown", "on reasoning"),
        ({"prefill": "echoed"}, "prefill", "proven", "echo is removed"),
        ({"prefill": "dropped"}, "prefill", "failed", "dropped"),
        ({"prefill": "refused"}, "prefill", "failed", "must be the user's"),
        ({"prefill": "as_reasoning"}, "prefill", "failed", "as reasoning"),
        ({"turn_end": "[end][assistant]"}, "prefill", "failed", "a new turn"),
        ({"turn_end": "$"}, "prefill", "unknown", "do not tell"),
        (ILLITERATE, "prefill", "proven", "adds no turn"),
        ({"prefill": "dropped", "usage": False}, "prefill", "unknown", "not counted"),
        ({"miscount": 2}, "token_counts", "failed", "counted as 12"),
        ({"miscount": 0}, "token_counts", "failed", "counted 0"),
        ({"ignores_budget": True}, "token_counts", "failed", "a budget of 6"),
        ({"ids": False, "tokens_per_event": 4}, "token_counts", "proven", "counted as 6"),
        ({"ids": False, "usage": False}, "token_counts", "unknown", "no rates"),
        ({"ids": False, "recital": "No."}, "token_counts", "unknown", "prove nothing"),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_quirk_gets_its_verdict_and_reason(bench, quirks, check, status, reason):
    found = bench.attach(lane=REGEX_FIELD, **quirks).doctor()

    assert findings(found)[check].status == status
    assert reason in findings(found)[check].detail
    assert found.passed is (status == "proven")


def test_a_requested_mode_that_cannot_be_learned_is_not_a_pass(bench):
    found = bench.attach("vllm-server", {"mode": "graph"}, lacks=["/server_info"]).doctor()
    assert (found.status, found.engine.mode) == ("unknown", "unknown")


@pytest.mark.parametrize(
    ("engine", "mode", "status"),
    [
        ("vllm-server", "graph", "failed"),
        ("vllm-server", "eager", "proven"),
        ("llama-server", "graph", "proven"),
    ],
)
def test_a_mode_that_is_silently_off_is_not_ready(bench, engine, mode, status):
    found = bench.attach(engine, {"mode": mode}).doctor()
    assert (found.status, findings(found)["mode"].status) == (status, status)


def test_a_server_without_chat_is_examined_on_raw_prompts(bench):
    assert bench.attach(lacks=["/v1/chat/completions"], **ILLITERATE).doctor().passed


def test_doctor_keeps_the_log_of_a_server_that_it_started(bench, workspace):
    assert bench.start().doctor().passed
    (log,) = (workspace.folder / "runs").glob("*-doctor.log")
    assert "stopping gracefully" in log.read_text()


@pytest.mark.parametrize(
    ("quirks", "status", "verdict"),
    [
        ({}, 0, "READY"),
        ({"grammar": "ignored"}, 1, "REFUSED"),
        ({"ids": False, "usage": False}, 3, "INCONCLUSIVE"),
    ],
)
def test_doctor_leads_with_its_verdict_and_exits_by_it(bench, workspace, quirks, status, verdict):
    bench.attach(**quirks)
    done = workspace.laneproof("doctor", "scripted")
    assert (done.status, done.stdout.split()[0]) == (status, verdict)
    assert "without a regex_field" in done.stdout


def test_a_run_is_refused_before_anything_is_timed(bench, workspace):
    bench.attach("llama-server", grammar="ignored")
    workspace.write("grammars/word.regex", "ready")

    done = workspace.run("--grammar", "word", "--json")

    assert (done.status, done.json["status"], done.json["passed"]) == (1, "refused", False)
    assert "the grammar is ignored" in done.stderr
    assert workspace.attempts() == bench.server.requests == []


def test_a_run_removes_an_echo_notes_an_unknown_and_asks_only_what_it_needs(bench, workspace):
    workspace.write("tasks/word.toml", 'prompt = "Say ready."\nprefill_text = "I am "')

    result = bench.attach(prefill="echoed", grammar="ignored", ids=False, usage=False).run(repeat=1)

    assert result.passed
    assert [a["text"] for a in workspace.attempts()] == ["ready"]
    assert "token_counts" in next(n.message for n in result.notes if n.code == "unproven")


@pytest.mark.parametrize(
    ("dialect", "lane", "sent"),
    [
        ("vllm-server", {}, "start:"),
        ("llama-server", {}, "root ::="),
        ("openai", {"regex_field": "grammar", "regex_syntax": "gbnf"}, "root ::="),
        ("openai", REGEX_FIELD, None),
    ],
)
def test_lark_is_sent_as_the_server_reads_it_or_refused(bench, workspace, dialect, lane, sent):
    bench.attach(dialect, lane)
    workspace.write("grammars/word.lark", 'start: "ready"')

    done = workspace.run("--grammar", "word", "--repeat", 1)

    if sent:
        assert (done.status, sent in str(bench.server.requests[-1])) == (0, True)
    else:
        assert (done.status, "cannot enforce its lark" in done.stderr) == (2, True)
        assert bench.server.requests == []
