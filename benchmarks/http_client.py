"""How much of a measured time is laneproof's own, and whether its rate under load is true.

    python benchmarks/http_client.py GUIDELLM_PYTHON [--requests N] [--rounds N] [--waves N]

GUIDELLM_PYTHON is the Python of an environment that has guidellm 0.8.1. Every client's figure is
by its own clock, which starts once it is connected. Exit status: 0 if all targets are met, else 1.
"""

import argparse
import asyncio
import contextlib
import functools
import http.client
import json
import multiprocessing
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
PROMPT = "Describe the harbour."
# A token each, and prose, for laneproof credits only what passes its checks.
WORDS = (
    "The harbour wakes before dawn, when the first boats slip past the old stone pier and head "
    "for open water. Gulls follow them out. On shore, traders raise their shutters, stack crates "
    "of ice, and argue about prices over strong coffee. By noon the fleet is back, the market is "
    "loud, and every kitchen in town knows what it will serve for supper tonight."
).replace(" ", "| ")
TOKENS = WORDS.split("|")
WARMUPS = 20
CONCURRENCY, TOKEN_INTERVAL_S = 64, 0.02
MOST_OF_GUIDELLM, MOST_OF_BARE, MOST_RATE_ERROR = 0.6, 1.5, 0.02

# Its HTTP back end alone, without the scheduler and the reports that would compete for a core.
GUIDELLM = """
import json, sys, uvloop
from guidellm.backends.openai.http import OpenAIHTTPBackend
from guidellm.schemas import GenerationRequest, RequestInfo
from guidellm.schemas.backends import OpenAIHTTPBackendArgs

async def main(url, prompt, tokens, count):
    backend = OpenAIHTTPBackend(OpenAIHTTPBackendArgs(target=url, model="m"))
    await backend.process_startup()
    times = []
    for _ in range(int(count)):
        request = GenerationRequest(columns={"text_column": [prompt]})
        async for response, info in backend.resolve(request, RequestInfo()):
            pass
        assert response.output_metrics.text_tokens == int(tokens)
        times.append(info.timings.request_end - info.timings.request_start)
    await backend.process_shutdown()
    print(json.dumps(times))

uvloop.run(main(*sys.argv[1:]))
"""


@functools.cache
def reply(budget: int) -> list[bytes]:
    """A piece for each token. The first carries the headers, and the last the end."""

    def chunk(event: object) -> bytes:
        data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
        return b"%x\r\n%s\r\n" % (len(data), data)

    def choice(delta: dict[str, str], finish: str | None = None) -> bytes:
        return chunk({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    pieces = [choice({"content": token}) for token in TOKENS[:budget]]
    usage = {"prompt_tokens": 5, "completion_tokens": len(pieces), "total_tokens": 5 + len(pieces)}
    pieces[0] = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
        b"Transfer-Encoding: chunked\r\n\r\n" + pieces[0]
    )
    pieces[-1] += choice({}, "length" if budget < len(TOKENS) else "stop")
    pieces[-1] += chunk({**head, "choices": [], "usage": usage}) + chunk("[DONE]") + b"0\r\n\r\n"
    return pieces


def serve(listener: socket.socket, interval_s: float) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                length = int(head.partition(b"content-length:")[2].split()[0])
                body = json.loads(await reader.readexactly(length))
                pieces, began = reply(body.get("max_tokens", len(TOKENS))), time.monotonic()
                if not interval_s:
                    writer.write(b"".join(pieces))
                    continue
                for number, piece in enumerate(pieces, 1):
                    # By the clock and not by the gap, so that lateness does not add up.
                    await asyncio.sleep(began + number * interval_s - time.monotonic())
                    writer.write(piece)

    async def forever() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(forever())


@contextlib.contextmanager
def server(interval_s: float) -> Iterator[int]:
    # asyncio turns off Nagle's delay only on a socket that names its protocol.
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind((HOST, 0))
        listener.listen()
        process = multiprocessing.Process(target=serve, args=(listener, interval_s))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


def bare(port: int, count: int) -> list[float]:
    body = {"model": "m", "messages": [{"role": "user", "content": PROMPT}], "stream": True}
    payload, times = json.dumps(body).encode(), []
    with contextlib.closing(http.client.HTTPConnection(HOST, port)) as connection:
        for _ in range(WARMUPS + count):
            began = time.perf_counter()
            connection.request("POST", "/v1/chat/completions", payload)
            lines = connection.getresponse()
            events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
            times.append(time.perf_counter() - began)
            assert events[-1]["usage"]["completion_tokens"] == len(TOKENS)
    return times[WARMUPS:]


def guidellm(python: str, port: int, count: int) -> list[float]:
    arguments = [f"http://{HOST}:{port}", PROMPT, str(len(TOKENS)), str(WARMUPS + count)]
    times: list[float] = json.loads(subprocess.check_output([python, "-c", GUIDELLM, *arguments]))
    return times[WARMUPS:]


def laneproof(port: int, flags: str) -> tuple[Any, list[Any]]:
    """The result of a real `laneproof run`, and its measured attempts."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "harbour.toml").write_text(f'prompt = "{PROMPT}"\n')
        lane = f"--engine openai --model m --base-url http://{HOST}:{port}"
        arguments = f"run {lane} --task ./harbour.toml --run-dir run --json {flags}".split()
        command = [sys.executable, "-m", "laneproof", *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"laneproof exited with status {done.returncode}:\n{done.stderr}")
        attempts = map(json.loads, Path(folder, "run/attempts.jsonl").read_text().splitlines())
        return json.loads(done.stdout), [a for a in attempts if a["phase"] == "measured"]


def overhead(python: str, count: int, rounds: int) -> bool:
    times: dict[str, list[float]] = {"laneproof": [], "guidellm": [], "http.client": []}
    gaps = []
    with server(0) as port:
        for _ in range(rounds):  # in turns, so that a busy spell falls on all three
            _, attempts = laneproof(port, f"--repeat {count} --warmup-runs {WARMUPS}")
            times["laneproof"] += [attempt["elapsed_s"] for attempt in attempts]
            gaps += [b["started_at"] - a["started_at"] for a, b in pairwise(attempts)]
            times["guidellm"] += guidellm(python, port, count)
            times["http.client"] += bare(port, count)
    print(f"One {len(TOKENS)}-token request to an instant server, {count * rounds} times:")
    for name, own in times.items():
        low, median, high = (1000 * q for q in statistics.quantiles(own))
        print(f"  {name:<12} median {median:.2f} ms, quartiles {low:.2f} to {high:.2f}")
    ours, theirs, least = map(statistics.median, times.values())
    print(f"  laneproof / guidellm     {ours / theirs:.2f} (target: at most {MOST_OF_GUIDELLM})")
    print(f"  laneproof / http.client  {ours / least:.2f} (target: at most {MOST_OF_BARE})")
    gap_ms = 1000 * statistics.median(gaps)
    print(f"  laneproof, request to request, with parsing, checks and the record: {gap_ms:.1f} ms")
    return ours / theirs <= MOST_OF_GUIDELLM and ours / least <= MOST_OF_BARE


def accuracy(waves: int) -> bool:
    with server(TOKEN_INTERVAL_S) as port:
        result, _ = laneproof(port, f"--repeat {CONCURRENCY * waves} --concurrency {CONCURRENCY}")
    reported: float = result["metrics"]["effective_wall_accepted_output_tok_s"]
    truth = CONCURRENCY / TOKEN_INTERVAL_S
    error = reported / truth - 1
    print(f"{CONCURRENCY} streams at {1 / TOKEN_INTERVAL_S:g} tok/s each, {waves} times over:")
    print(f"  reported {reported:.0f} tok/s of {truth:.0f}", end=", ")
    print(f"{error:+.2%} (target: within {MOST_RATE_ERROR:.0%})")
    return abs(error) <= MOST_RATE_ERROR


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("guidellm_python")
    parser.add_argument("--requests", type=int, default=300, help="of each client, in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--waves", type=int, default=10, help="repeats for each concurrent stream")
    given = parser.parse_args()
    met = [overhead(given.guidellm_python, given.requests, given.rounds), accuracy(given.waves)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
