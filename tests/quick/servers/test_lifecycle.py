"""A server of ours is started, found ready, watched and stopped. Anyone else's is left alone."""

import socket

import pytest

from laneproof.errors import DefinitionError, EngineError
from support.scripted_server import ScriptedServer

OUT_OF_MEMORY = "torch.OutOfMemoryError: XPU out of memory. Tried to allocate 2.00 GiB"
MISSING_OP = "AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'"


def test_a_started_server_is_logged_measured_and_stopped_gracefully(bench, workspace):
    result = bench.start("llama-server").run(repeat=2)

    assert result.passed
    log = (workspace.folder / "run/engine.log").read_text()
    assert "started with --host 127.0.0.1 --port " in log
    assert log.endswith("stopping gracefully\n")
    assert workspace.engine_processes_left() == []
    assert result.runtime.peak_memory_bytes > 1 << 20


def test_a_detached_child_that_ignores_sigterm_goes_too(bench, workspace):
    bench.start(start={"stubborn_child": True}).launch()
    assert len(workspace.engine_processes_left()) == 2
    bench.engine.close()
    assert workspace.engine_processes_left() == []


def test_two_servers_get_a_port_each_where_their_command_says(bench):
    bench.start(text="one").lane["command"] += ["--port", "{port}"]
    first = bench.launch().engine
    assert bench.start(text="two").launch().generate().text == "two"
    bench.engine = first
    assert bench.generate().text == "one"


def test_a_server_is_not_ready_until_it_generates(bench):
    assert bench.start("vllm-server", loading=5).launch().generate().text == "ready"


def test_an_attached_server_is_never_stopped(bench, dialect):
    bench.attach(dialect).launch().engine.close()
    assert bench.engine.pid is None
    assert bench.launch().generate().text == "ready"


def test_whatever_already_has_the_port_is_not_measured_instead(bench, workspace):
    with ScriptedServer() as other, pytest.raises(DefinitionError, match="already listens"):
        bench.start(lane={"base_url": other.url}).launch()
    assert workspace.read_lines("pids") == []


def test_a_server_that_is_not_there_is_named(bench):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(EngineError, match=f"cannot connect to {url}") as caught:
            bench.attach(lane={"base_url": url}).launch()
    assert caught.value.code == "connection_failed"


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ({"start": {"log": OUT_OF_MEMORY, "exit": 1}}, "out_of_memory"),
        ({"start": {"log": MISSING_OP, "exit": 1}}, "missing_op"),
        ({"start": {"exit": 0}}, "engine_crash"),
        ({"status": 500, "log": OUT_OF_MEMORY}, "out_of_memory"),
        ({"status": 500}, "server_error"),
        ({"start": {"sleep": 100}, "lane": {"deadlines": {"startup_s": 0.3}}}, "engine_hang"),
        ({"hangs": True, "lane": {"deadlines": {"startup_s": 1}}}, "engine_hang"),
    ],
)
def test_failures_to_start_are_told_apart(bench, workspace, script, code):
    with pytest.raises(EngineError, match="while starting") as caught:
        bench.start(**script).launch()
    assert caught.value.code == code
    assert workspace.engine_processes_left() == []


def test_a_command_that_does_not_exist_is_named(bench):
    with pytest.raises(EngineError) as caught:
        bench.start(lane={"command": ["./no-such-server"]}).launch()
    assert "cannot start ./no-such-server" in caught.value.log[0]


@pytest.mark.parametrize(("log", "code"), [(OUT_OF_MEMORY, "out_of_memory"), ("", "engine_crash")])
def test_a_death_in_mid_stream_is_put_down_to_its_cause(bench, monkeypatch, log, code):
    monkeypatch.setattr("laneproof.engines.server_engine._EXIT_WAIT_S", 60)
    bench.start(every={"log": log, "keep": 2, "then": "die"}).launch()
    with pytest.raises(EngineError, match="exited with status 1 while generating") as caught:
        bench.generate()
    assert caught.value.code == code


def test_a_complaint_that_the_server_got_over_does_not_explain_a_later_fault(bench):
    warning = "warning: failed to allocate pinned memory, so using pageable"
    bench.start(start={"log": warning}, every={"status": 429}).launch()
    with pytest.raises(EngineError) as caught:
        bench.generate()
    assert caught.value.code == "rate_limited"
