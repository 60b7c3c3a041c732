"""An engine that is missing fails these tests; it does not skip them."""

import subprocess
import tomllib

import pytest

from support.engines import LLAMA_BIN, ROOT, SMALL_MODEL, VLLM_PYTHON, run_script, serving


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """vLLM on a CPU keeps to one core, so its tests take turns and the others run beside them."""
    for item in (item for item in items if "vllm" in item.nodeid):
        item.add_marker(pytest.mark.xdist_group("vllm"))


@pytest.fixture(scope="session", autouse=True)
def one_thread_each():
    """Threads that spin while they wait for a busy core are several times slower than one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("LLAMA_ARG_THREADS", "1")
        yield


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def tiny_minimax(models):
    run_script("write_tiny_minimax.py", SMALL_MODEL, models / "tiny-minimax")
    return models / "tiny-minimax"


@pytest.fixture(scope="session")
def gguf(models):
    """The small model as a GGUF of some type, such as Q8_0."""
    run_script("write_gguf.py", SMALL_MODEL, models / "small-F16.gguf")

    def of_type(kind):
        path = models / f"small-{kind}.gguf"
        if not path.exists():
            command = [LLAMA_BIN / "llama-quantize", models / "small-F16.gguf", path, kind]
            subprocess.run(command, check=True, capture_output=True)
        return path

    return of_type


@pytest.fixture(scope="session")
def llama_server(models, gguf):
    command = [LLAMA_BIN / "llama-server", "--model", gguf("Q8_0"), "--parallel", "4"]
    with serving([*command, "--ctx-size", "8192"], models / "llama-server.log") as url:
        yield url


@pytest.fixture(scope="session")
def vllm_server(models):
    command = [VLLM_PYTHON, "-m", "vllm.entrypoints.openai.api_server", "--model", SMALL_MODEL]
    command += ["--dtype", "float32", "--max-model-len", "2048", "--enforce-eager"]
    command += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    command += ["--trust-request-chat-template"]
    env = tomllib.loads((ROOT / "lanes/small-vllm.toml").read_text())["env"]
    with serving(command, models / "vllm-server.log", env) as url:
        yield url
