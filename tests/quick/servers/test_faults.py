"""Each way that a reply can go wrong is named for what it is, and never taken for an answer."""

import json
import time
from email.utils import formatdate

import pytest

from laneproof.engines.failures import wait_before_retry
from laneproof.errors import DefinitionError, EngineError, TransientError

NAN = float("nan")
ERROR = '{"error": {"message": "the engine died", "code": 500}}'

RETRIED = {
    "an error event": ({"insert": f"data: {ERROR}\n\n"}, "stream_error"),
    "an error after the whole answer": (
        {"insert": f"data: {ERROR}\n\n", "tokens_per_event": 99},
        "stream_error",
    ),
    "an error object": ({"insert": 'data: {"object": "error"}\n\n'}, "stream_error"),
    "an error string": ({"insert": 'data: {"error": "overloaded"}\n\n'}, "stream_error"),
    "an error field": ({"insert": 'error: {"message": "no slot"}\n\n'}, "stream_error"),
    "an event named error": ({"insert": "event: error\ndata: oops\n\n"}, "stream_error"),
    "an error without data": ({"insert": "event: error\n\n", "keep": 2}, "stream_error"),
    "an error outside any event": ({"insert": f"{ERROR}\n"}, "stream_error"),
    "an error as the last bytes": ({"insert": f"data: {ERROR}", "keep": 2}, "stream_error"),
    "an error as the whole body": ({"body": ERROR}, "stream_error"),
    "a dropped connection": ({"keep": 3, "then": "cut"}, "stream_cut"),
    "a clean end too soon": ({"keep": 3}, "stream_cut"),
    "an unframed end too soon": ({"keep": 3, "chunked": False}, "stream_cut"),
    "an end within an event": ({"keep": 2, "insert": 'data: {"cho'}, "stream_cut"),
    "all the text and no finish": ({"keep": 5}, "stream_cut"),
    "an empty body": ({"body": ""}, "stream_cut"),
    "broken JSON": ({"insert": 'data: {"choices": [\n\n'}, "malformed_event"),
    "an event of no known shape": ({"insert": "data: {}\n\n"}, "malformed_event"),
    "an event that is no object": ({"insert": "data: null\n\n"}, "malformed_event"),
    "a number for text": (
        {"insert": 'data: {"content": 7, "stop": false, "choices": [{"text": 7}]}\n\n'},
        "malformed_event",
    ),
    "bytes that are not UTF-8": (
        {"insert": 'data: {"content":"\udcff","stop":false,"choices":[{"text":"\udcff"}]}\n\n'},
        "malformed_event",
    ),
    "endless nesting": ({"insert": 'data: {"error": ' + "[" * 9999 + "\n\n"}, "malformed_event"),
    "a stray line": ({"insert": 'ta: {"choices": []}\n\n'}, "malformed_event"),
    "a web page": ({"body": "<html>Sign in</html>"}, "malformed_event"),
    "no answer at all": ({"hangs_up": True}, "connection_failed"),
    "429": ({"status": 429}, "rate_limited"),
    "500": ({"status": 500, "body": ERROR}, "server_error"),
    "502": ({"status": 502, "body": "<html>Bad Gateway</html>"}, "server_unavailable"),
    "503": ({"status": 503}, "server_unavailable"),
}
FINAL = {
    "a flood": ({"keep": 2, "then": "flood"}, "reply_too_large"),
    "NaN as a 500": (
        {"status": 500, "body": "Out of range float values are not JSON compliant: nan"},
        "nan_logprobs",
    ),
    "NaN as an event": ({"insert": 'data: {"error": "logits hold NaN"}\n\n'}, "nan_logprobs"),
    "out of memory": ({"status": 500, "body": "CUDA out of memory"}, "out_of_memory"),
    "a missing op": ({"status": 500, "body": "operator _C::rms does not exist"}, "missing_op"),
}


def fault_of(bench):
    with pytest.raises(EngineError) as caught:
        bench.generate()
    return caught.value


@pytest.mark.parametrize("name", [*RETRIED, *FINAL])
def test_a_fault_is_named_and_is_retried_only_if_that_could_help(bench, dialect, name):
    step, code = (RETRIED | FINAL)[name]

    fault = fault_of(bench.attach(dialect, at={1: step}).launch())

    assert (fault.code, isinstance(fault, TransientError)) == (code, name in RETRIED)
    assert bench.generate().text == "ready"


def test_a_stream_that_falls_silent_has_stalled(bench, dialect):
    bench.attach(dialect, every={"keep": 1, "then": "stall"}).launch()
    assert fault_of(bench.impatient(stall_s=0.2)).code == "stream_stalled"


@pytest.mark.parametrize(
    "step", [{"hangs": True}, {"keep": 0, "then": "stall"}, {"keep": 2, "then": "ping"}], ids=str
)
def test_an_answer_that_never_begins_or_never_ends_is_a_hang(bench, step):
    bench.attach(every=step).launch()
    assert fault_of(bench.impatient(attempt_s=0.2)).code == "engine_hang"


@pytest.mark.parametrize(
    "step",
    [
        {"finish_reason": "abort"},
        {"finish_reason": "error"},
        {"last_choice": {"index": 1}},
        {"miscount": 10**400},
        {"miscount": -1},
    ],
    ids=["abort", "error", "second choice", "vast count", "negative count"],
)
def test_an_answer_that_ends_badly_is_a_fault(bench, step):
    assert fault_of(bench.attach(every=step).launch()).code in ("stream_error", "malformed_event")


def test_text_after_the_finish_needs_a_finish_of_its_own(bench):
    more = 'data: {"choices": [{"delta": {"content": " and th"}}]}\n\n'
    bench.attach(every={"tokens_per_event": 99, "keep": 1, "insert": more}).launch()
    assert fault_of(bench).code == "stream_cut"


@pytest.mark.parametrize(
    ("logprobs", "is_nan"),
    [
        ({"content": [{"logprob": NAN}]}, True),
        ({"content": [{"logprob": None}]}, True),
        ({"content": [{"logprob": "NaN"}]}, True),
        ({"token_logprobs": [None]}, True),
        ({"top_logprobs": [{"a": NAN}]}, True),
        ({"content": [{"token": "NaN", "logprob": float("-inf"), "bytes": None}]}, False),
    ],
    ids=str,
)
def test_nan_is_seen_however_it_is_written(bench, dialect, logprobs, is_nan):
    assert bench.attach(dialect, every={"logprobs": logprobs}).launch().generate().saw_nan is is_nan


def test_the_stop_string_by_which_sglang_reports_nan_is_not_text(bench):
    bench.attach(every={"last_choice": {"matched_stop": "NaN happened"}}).launch()
    done = bench.generate()
    assert (done.text, done.saw_nan) == ("ready", True)


@pytest.mark.parametrize(
    ("status", "said"), [(400, "too long"), (401, "api_key_env"), (307, "correct base_url")]
)
def test_a_refusal_is_the_lanes_mistake(bench, status, said):
    bench.attach(every={"status": status, "body": json.dumps({"detail": "too long"})}).launch()
    with pytest.raises(DefinitionError, match=said):
        bench.generate()


@pytest.mark.parametrize(
    ("header", "wait_s"),
    [("7", 7), ("0.5", 0.5), ("3600", None), ("9" * 400, None), (formatdate(0, usegmt=True), 0)],
    ids=["seconds", "fraction", "too long", "vast", "past date"],
)
def test_retry_after_is_honoured_or_the_request_is_given_up(bench, header, wait_s):
    bench.attach(every={"status": 429, "retry_after": header}).launch()
    assert wait_before_retry(fault_of(bench), 0, 3) == wait_s


def test_retry_after_may_be_a_date(bench):
    bench.attach(every={"status": 503, "retry_after": formatdate(time.time() + 999)}).launch()
    assert 800 < fault_of(bench).retry_after_s <= 999


def test_without_a_usable_retry_after_the_waits_double(bench):
    fault = fault_of(bench.attach(every={"status": 429, "retry_after": "soon"}).launch())
    first, *rest = (wait_before_retry(fault, made, 3) for made in range(4))
    assert rest == [2 * first, 4 * first, None]


def test_retried_faults_stay_on_the_record_counted_apart_and_charged(bench, workspace):
    at = {
        1: {"status": 429, "retry_after": "0.3"},
        2: {"keep": 3, "then": "cut"},
        3: {"logprobs": {"token_logprobs": [NAN]}},
        4: {"insert": f"data: {ERROR}\n\n"},
    }

    result = bench.attach(at=at).run(repeat=1, retry_until_pass=2, transport_retries=2)

    attempts, metrics = workspace.attempts(), result.metrics
    assert [(a["outcome"], a["attempt_index"], a["validation"]["passed"]) for a in attempts] == [
        ("engine_error", 0, False),
        ("engine_error", 0, False),
        ("rejected", 0, False),
        ("engine_error", 1, False),
        ("accepted", 1, True),
    ]
    assert result.passed
    assert metrics.error_counts == {"rate_limited": 1, "stream_cut": 1, "stream_error": 1}
    assert metrics.failure_counts == {"nan_logits": 1}
    assert (metrics.transport_retries, metrics.rejected_attempts) == (3, 1)
    assert attempts[0]["backoff_s"] == 0.3
    assert attempts[1]["started_at"] - attempts[0]["started_at"] >= 0.3
    spent_s = sum(a["elapsed_s"] for a in attempts)
    assert spent_s > 0.3
    assert metrics.effective_accepted_output_tok_s == pytest.approx(6 / spent_s)
    assert "transport_retried" in [note.code for note in result.notes]


def test_when_retries_run_out_the_engine_has_failed(bench, workspace):
    bench.attach(every={"status": 500, "body": ERROR, "retry_after": "0"})

    done = workspace.run("--warmup-runs", 0, "--transport-retries", 2, "--json")

    assert (done.status, done.json["passed"]) == (4, False)
    assert "server_error" in done.stderr
    assert "the engine died" in done.stderr
    assert [a["backoff_s"] for a in workspace.attempts()] == [0, 0, None]
    assert len(bench.server.requests) == 3


def test_a_count_beyond_the_budget_ends_the_run_and_makes_no_rate(bench, dialect):
    result = bench.attach(dialect, every={"miscount": 100}).run(repeat=2)
    assert (result.error.code, result.metrics.accepted_outputs) == ("over_budget", 0)


def test_extra_fields_cannot_replace_what_the_record_says_was_asked(bench):
    with pytest.raises(DefinitionError, match='"temperature" is for a task'):
        bench.attach(lane={"extra_body": {"temperature": 1.5}}).run(repeat=1)
