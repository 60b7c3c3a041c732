"""--concurrency, --cold and --duration."""

import os
import signal

import pytest

from laneproof.definitions.request import Plan, RunRequest
from laneproof.errors import Cancelled, DefinitionError
from laneproof.metrics.rows import Row
from laneproof.metrics.soak import time_left_s, timeline
from laneproof.runner.context import Context
from laneproof.runner.run import resume, run
from support.played import InProcessChecker
from support.workspace import finish, wait_until


def delivered(workspace):
    return sorted(a["repeat_index"] for a in workspace.attempts() if a["outcome"] == "accepted")


def test_exactly_n_are_in_flight_and_each_must_pass(bench, workspace):
    bench.attach("vllm-server", every={"gather": 4}, at={7: {"text": "re\0dy"}})

    result = bench.run(repeat=12, concurrency=4)

    assert bench.server.most_in_flight == result.runtime.concurrency == 4
    assert (result.status, result.metrics.accepted_outputs) == ("failed", 11)
    assert sorted(a["repeat_index"] for a in workspace.attempts()) == list(range(12))
    metrics = result.metrics
    assert metrics.effective_wall_accepted_output_tok_s > metrics.effective_accepted_output_tok_s


def test_a_soak_can_stop_at_its_first_output_that_is_not_delivered(bench, workspace):
    bench.attach(at={n: {"text": "re\0dy"} for n in (2, 5, 6)})

    result = bench.run(duration_s=600, retry_until_pass=2, fail_fast=True)

    assert (result.status, result.metrics.accepted_outputs) == ("failed", 3)
    assert len(workspace.attempts()) == 6


@pytest.mark.parametrize("size", ["repeat", "warmup_runs", "retry_until_pass", "transport_retries"])
def test_a_size_past_its_limit_is_refused_before_anything_starts(bench, workspace, size):
    bench.attach()

    with pytest.raises(DefinitionError, match=r"1,000,000,000 .* and the most is"):
        bench.run(**{size: 10**9})

    assert (bench.server.paths, (workspace.folder / "run").exists()) == ([], False)


def test_a_cancelled_stream_is_dropped_without_waiting_for_its_end(bench, dialect):
    bench.attach(dialect, every={"text": "ready " * 5, "keep": 12, "then": "stall"}).launch()

    with pytest.raises(Cancelled):
        bench.generate(cancel_after=3)


def test_vllms_counters_are_read_from_its_metrics(bench):
    bench.attach("vllm-server", drafts=[5, 3]).launch()
    before = bench.engine.counters()

    bench.generate()

    after = bench.engine.counters()
    assert after.accepted_draft_tokens - before.accepted_draft_tokens == 3
    assert after.running is None


def test_requests_do_not_wait_for_a_browser(bench, workspace):
    class SlowBrowser(InProcessChecker):
        opens_pages = True

        def check(self, sample):
            wait_until(lambda: len(bench.server.requests) >= 12)
            return super().check(sample)

    bench.attach()
    plan = {"warmup_runs": 0, "repeat": 12, "concurrency": 2}
    request = RunRequest(lane="scripted", tasks=["word"], plan=plan)

    assert run(request, workspace.folder / "run", Context(start_checker=SlowBrowser)).passed


def test_a_final_fault_ends_a_concurrent_run_and_keeps_what_was_finished(bench, workspace):
    bench.attach(at={6: {"status": 500, "body": "CUDA out of memory"}})

    result = bench.run(repeat=10_000, concurrency=3)

    assert (result.status, result.error.code) == ("incomplete", "out_of_memory")
    assert len(workspace.attempts()) == len(bench.server.requests)
    assert result.metrics.engine_errors == 1


def test_ctrl_c_blames_nothing_on_the_server_and_resume_does_the_rest(bench, workspace):
    stuck = {5: {"hangs": True}, 6: {"keep": 2, "then": "stall", "chunked": False}}
    bench.attach(at={**stuck, 7: {"status": 429, "retry_after": "100"}})
    flags = "--lane scripted --task word --run-dir run --repeat 10 --concurrency 3 --warmup-runs 0"
    harness = workspace.start("run", *flags.split(), start_new_session=True)
    wait_until(lambda: len(workspace.attempts()) == 5)

    os.killpg(harness.pid, signal.SIGINT)
    done = finish(harness)

    assert done.status == 130
    assert "Traceback" not in done.stderr
    assert [a["error"]["code"] for a in workspace.attempts() if a["error"]] == ["rate_limited"]
    assert resume(workspace.folder / "run", None, Context()).passed
    assert delivered(workspace) == list(range(10))


def test_a_cold_run_uses_no_cache(bench):
    result = bench.attach("llama-server").run(repeat=2, warmup_runs=1, cold=True)
    assert (result.passed, result.metrics.cache) == (True, "cold")


@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_soak_takes_its_tasks_in_turn_until_its_time_is_up(bench, workspace, concurrency):
    workspace.write("tasks/other.toml", 'prompt = "Say it again."')
    bench.attach(at={1: {"status": 503}, 2: {"text": "re\0dy"}})

    result = bench.run(["word", "other"], duration_s=0.4, concurrency=concurrency)

    attempts = workspace.attempts()
    assert max(a["ended_at"] for a in attempts) - min(a["started_at"] for a in attempts) >= 0.4
    assert result.status == "failed"
    word, other = (task.metrics.expected_outputs for task in result.tasks.values())
    assert word - other in (0, 1)
    totals = [(w.attempts, w.rejected_attempts, w.engine_errors) for w in result.timeline]
    assert [*map(sum, zip(*totals, strict=True))] == [len(attempts), 1, 1]


def test_a_soak_cut_short_does_not_pass(bench):
    result = bench.attach(at={3: {"status": 500}}).run(duration_s=3600, transport_retries=0)
    assert (result.status, result.metrics.accepted_outputs) == ("incomplete", 2)


def test_the_timeline_shows_when_failures_began_and_skips_the_gap_between_launches():
    first = [Row("accepted", 1.0, 30, started_at=100.5 + n) for n in range(10)]
    second = [Row("rejected", 1.0, 30, started_at=900.0 + n, launch=1) for n in range(10)]
    rows = [Row("accepted", 50.0, 30, phase="warmup"), *first, *second]

    windows = timeline(rows)

    assert [w.start_s for w in windows] == list(range(0, 20, 2))
    assert [w.rejected_attempts for w in windows] == [0, 0, 0, 0, 0, 1, 2, 2, 2, 3]
    assert [w.effective_wall_accepted_output_tok_s for w in windows[4:7]] == [30, 15, 0]
    assert time_left_s(Plan(duration_s=60), rows) == 40
    assert time_left_s(Plan(duration_s=60), [Row("engine_error", 600.0, None)]) == 60


def test_a_window_without_token_counts_has_no_rate():
    assert timeline([Row("accepted", 1.0, None)])[-1].effective_wall_accepted_output_tok_s is None
