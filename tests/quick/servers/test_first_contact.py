"""A server that is already running, of which only the URL is given."""

import signal
import socket
import sys
import tomllib

import pytest

import laneproof
from laneproof.cli.main import main
from laneproof.definitions.lane import server_name
from laneproof.engines import recognition
from laneproof.engines.launch import OPENAI, Signature
from laneproof.errors import DefinitionError
from support.played import IN_PROCESS
from support.scripted_server import ScriptedServer
from support.workspace import Finished

SECRET = "hunter2Zq9xKv41Lm"
RUN = ["run", "--task", "word", "--repeat", 1, "--run-dir", "run"]


@pytest.fixture
def command(bench, monkeypatch, capsys):
    """In this process."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(recognition, "_POLL_S", 0)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["laneproof", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main(IN_PROCESS)
        return Finished(stopped.value.code, *capsys.readouterr())

    return command


@pytest.fixture
def serve(bench):
    def serve(owner, engine="openai", **quirks):
        models = [{"id": "scripted", "owned_by": owner}]
        return bench.attach(engine, **{"models": models, **quirks}).server

    return serve


def lane_of(workspace):
    return workspace.read_json("run/manifest.json")["definitions"]["lane"]


@pytest.mark.parametrize(
    ("owner", "name", "engine", "path"),
    [
        ("vllm", "vLLM", "vllm-server", ""),
        ("vllm", "vLLM", "vllm-server", "/proxy"),
        ("llamacpp", "llama.cpp", "llama-server", "/v1/"),
        ("llamacpp", "llama.cpp", "llama-server", "/proxy/v1"),
        ("sglang", "SGLang", "sglang", ""),
    ],
)
def test_a_server_is_recognised_and_run_in_its_own_dialect(
    command, serve, workspace, owner, name, engine, path
):
    done = command(*RUN, "--base-url", serve(owner, engine).url + path)
    assert (done.status, lane_of(workspace)["engine"]) == (0, engine)
    assert f"Recognised {name} at " in done.stderr


@pytest.mark.parametrize(
    ("owner", "lacks", "reason"),
    [("acme", [], 'owned by "acme"'), ("llamacpp", ["/props"], "has no /props")],
)
def test_falling_back_is_said_with_its_reason(command, serve, workspace, owner, lacks, reason):
    done = command(*RUN, "--lane", serve(owner, lacks=lacks).url)
    assert (done.status, lane_of(workspace)["engine"]) == (0, "openai")
    assert reason in done.stderr
    assert "cannot be a reference" in done.stderr


def test_a_named_engine_is_not_second_guessed(command, serve, workspace):
    command(*RUN, "--base-url", serve("vllm").url, "--engine", "openai")
    assert lane_of(workspace)["engine"] == "openai"


def test_a_plug_in_joins_by_its_signature_and_two_claims_are_not_guessed_at(
    command, serve, monkeypatch
):
    acme = OPENAI.model_copy(update={"signature": Signature("Acme", "acme", "/version")})
    specs, url = {"openai": acme}, serve("acme").url
    monkeypatch.setattr(recognition, "every_registered", lambda _: specs)
    assert "Recognised Acme" in command("doctor", url).stderr
    specs["sglang"] = acme
    assert "choose with --engine" in command("doctor", url).stderr


def test_a_server_that_is_down_is_an_engines_failure_and_keeps_its_secret(command):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = command("doctor", f"http://127.0.0.1:{unheard.getsockname()[1]}/{SECRET}", "--json")
    assert (done.status, done.json["error"]["code"]) == (4, "connection_failed")
    assert SECRET not in done.stdout + done.stderr


def test_a_loading_server_is_waited_for_until_the_deadline(command, serve):
    server = serve("llamacpp", unready=6)
    done = command("doctor", "--base-url", server.url)
    assert (done.status, done.stderr.count("still loading")) == (0, 1)
    server.unready = 10**6
    assert command("doctor", server.url, "--startup-timeout", 0.01).status == 4


def test_an_engines_key_is_tried_only_when_one_is_asked_for(command, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-hosted-service")
    monkeypatch.setenv("VLLM_API_KEY", SECRET)
    unlocked, locked = serve("llamacpp"), serve("vllm", key=SECRET)
    assert [command("doctor", each.url).status for each in (unlocked, locked)] == [0, 0]
    assert (unlocked.keys, locked.keys) == ({None}, {None, f"Bearer {SECRET}"})


def test_a_key_goes_to_another_machine_only_if_it_is_named(command, monkeypatch):
    with ScriptedServer(models=[{"id": "m", "owned_by": "vllm"}], key=SECRET) as proxy:
        for name, value in {
            "http_proxy": proxy.url,
            "no_proxy": "",
            "VLLM_API_KEY": SECRET,
        }.items():
            monkeypatch.setenv(name, value)
        refused = command("doctor", "http://gpu.example")
        assert (refused.status, proxy.keys) == (2, {None})
        assert "--api-key-env" in refused.stderr
        assert command("doctor", "http://gpu.example", "--api-key-env", "VLLM_API_KEY").status == 0


def test_urls_do_for_lanes_and_their_secrets_are_withheld(command, serve, workspace):
    ours, theirs = (f"{serve('vllm').url}?key={SECRET}" for _ in range(2))
    asked = ["--task", "word", "--probe", "none", "--min-free-tokens", 1]
    done = [
        command(*RUN, "--lane", ours),
        command("run", "--resume", "run", "--lane", ours, "--engine", "vllm-server"),
        command("audit", "run", "--reference", theirs, "--min-free-tokens", 1),
        command("compare", ours, theirs, *asked),
        command("promote", ours, "--reference", theirs, "--task", "word", "--dry-run", "--json"),
    ]
    assert [each.status for each in done] == [0] * 5, "".join(each.stderr for each in done)
    files = [path for path in workspace.folder.rglob("*") if path.is_file()]
    everything = [*map(str, files), *(f.read_text() for f in files), *map(repr, done)]
    assert not any(SECRET in text for text in everything)


def test_one_server_is_not_compared_with_itself(serve):
    url = serve("vllm").url
    with pytest.raises(DefinitionError, match="the same server"):
        laneproof.compare(url, f"{url.replace('127.0.0.1', 'localhost')}/v1/")


def test_a_servers_name_is_readable_and_tells_it_from_another():
    assert server_name("http://localhost:8000/v1") == "8000"
    assert server_name("https://gpu1.example/a/v1") == "gpu1.example-443-a"
    assert server_name(f"http://h/{SECRET}") != server_name(f"http://h/{SECRET}2")


def test_init_writes_a_suite_that_runs_on_the_server(command, serve, workspace, monkeypatch):
    server = serve("llamacpp", text='{"item": "kettle", "price": 24}')
    done = command("init", "shop", "--base-url", server.url, "--json")
    lane = tomllib.loads((workspace.folder / "shop/lanes/mine.toml").read_text())
    assert (lane["engine"], lane["base_url"]) == ("llama-server", server.url)
    monkeypatch.chdir("shop")
    assert command(*done.json["next"][-1].split()[1:], "--repeat", 1).status == 0


def test_init_asks_which_of_several_models(command, serve, workspace):
    url = serve("vllm", models=[{"id": name, "owned_by": "vllm"} for name in "ab"]).url
    assert "--model" in command("init", "shop", "--base-url", url).stderr
    assert not (workspace.folder / "shop").exists()
    assert command("init", "shop", "--base-url", url, "--model", "b").status == 0


@pytest.mark.parametrize(
    ("installed", "last"),
    [("embedded", "--repeat 4"), ("vllm", "--lane small-vllm"), (None, "--case kettle")],
)
def test_init_suggests_only_what_can_run_here(command, monkeypatch, installed, last):
    monkeypatch.setattr("laneproof.runner.contact.has_extra", lambda extra: extra == installed)
    done = command("init", "shop", "--json").json
    assert done["next"][-1].endswith(last)
    assert any("pip install" in note for note in done["notes"]) is (installed is None)


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        ("run --task word --concurrency 100000", "--concurrency"),
        ("run --task word --pad-to-tokens 100000000000", "--pad-to-tokens"),
        ("run --task word --temperature -1", "--temperature"),
        ("run --task word --duration 0", "--duration"),
        ("run --task word --pin text=abc", "--pin text"),
        ("run --task word --option model=m", "--option"),
        ("doctor mine --startup-timeout 0", "--startup-timeout"),
        ("init --base-url nowhere", "--base-url"),
        ("compare a b --limit margin=-1", "--limit margin"),
        ("promote a --reference b --stall-timeout -1", "--stall-timeout"),
        ("watch a --reference b --every 9999h", "--every"),
    ],
)
def test_a_bad_value_is_called_by_its_flag(command, words, flag):
    done = command(*words.split())
    assert done.status == 2
    assert f"error: {flag}: " in done.stderr


def test_a_bisection_has_a_most_requests(command):
    assert "--max-requests" in command("bisect", "a", "b", "--max-requests", 1_000_001).stderr
