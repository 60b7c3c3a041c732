"""The real engines, in the environments that `make test-engines` sets up."""

import contextlib
import os
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

from support.workspace import wait_until

ROOT = Path(__file__).parents[2]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDED_PYTHON = ROOT / ".venv-embedded/bin/python"
VLLM_PYTHON = ROOT / ".venv-vllm/bin/python"
LLAMA_BIN = Path(os.environ.get("LLAMA_BIN", ROOT / ".venv-llama/bin"))
EMBEDDED = ["--lane", "small-embedded", "--python", EMBEDDED_PYTHON]
VLLM = ["--lane", "small-vllm", "--python", VLLM_PYTHON]


def run_script(name, *arguments):
    script = Path(__file__).with_name(name)
    subprocess.run([EMBEDDED_PYTHON, script, *arguments], check=True)


def answers(url):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).close()
    except OSError as error:
        getattr(error, "close", lambda: None)()
        return False
    return True


@contextlib.contextmanager
def serving(command, log, env=None, port=None, ready="/health"):
    """A server that laneproof did not start. Yields its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = port or placeholder.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env=os.environ | (env or {}),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until(lambda: server.poll() is not None or answers(url + ready), seconds=600)
        assert server.poll() is None, log.read_text()
        yield url
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
