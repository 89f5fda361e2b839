"""Real model servers on loopback: context managers for benchmarks, and fixtures for tests.

llama-server and Ollama start in seconds, and stay up for the whole test run. vLLM and SGLang take minutes and
gigabytes, so their tests have the marker `servers` and run only under `-m servers`. They are then sorted by server, and
each server is stopped before the next one starts.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support import needs
from tests.support.gguf_file import gguf_file

NAME = "smollm2"
CHATML = "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
#: The key that vLLM and SGLang are started with, and the tokens that their context holds.
KEY = "not-a-secret"
SMALL_CONTEXT = 2048
LAUNCHERS = Path(__file__).parent.parent / "servers"

QUICK = ("llamacpp", "ollama")
#: These have their default grammar back end, xgrammar, and a parser for tool calls.
WITH_XGRAMMAR = ("vllm", "sglang")
#: These have no parser for tool calls, so that four starts cover both choices.
WITH_LLGUIDANCE = ("vllm-llguidance", "sglang-llguidance")
SLOW = (*WITH_XGRAMMAR, *WITH_LLGUIDANCE)
_OPTIONS = {
    "vllm": ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--trust-request-chat-template"],
    "sglang": ["--tool-call-parser", "qwen"],
    "vllm-llguidance": ["--structured-outputs-config", '{"backend": "guidance"}'],
    "sglang-llguidance": ["--grammar-backend", "llguidance"],
}


@dataclass
class LiveServer:
    #: One of `QUICK` or `SLOW`.
    name: str
    origin: str
    health: str
    process: subprocess.Popen
    log: Path
    model: str = NAME
    api_key: str | None = None

    @property
    def dialect(self):
        return self.name.partition("-")[0]

    @property
    def base_url(self):
        return f"{self.origin}/v1"

    def get(self, path):
        headers = {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        return httpx.get(self.origin + path, headers=headers, timeout=60, trust_env=False)

    def alive(self):
        try:
            return self.process.poll() is None and self.get(self.health).is_success
        except httpx.TransportError:
            return False

    def log_tail(self):
        return self.log.read_text(errors="replace")[-4000:]


@contextmanager
def run_llama_server(model=needs.MODEL, *, slots=2, context=8192, arguments=()):
    """`context` is shared between the slots."""
    program, port = _program("llama-server", "JSONRAIL_LLAMA_SERVER"), _free_port()
    command = [program, "-m", gguf_file(model), "--host", "127.0.0.1", "--port", port, "--alias", NAME]
    command += ["--jinja", "--offline", "--no-webui", "-t", _threads(), "-np", slots, "-c", context, *arguments]
    with tempfile.TemporaryDirectory() as folder, _running("llamacpp", command, port, "/health", folder) as server:
        yield server


@contextmanager
def run_ollama(model=needs.MODEL, *, slots=1, template=CHATML, stop="<|im_end|>"):
    program, port = _program("ollama", "JSONRAIL_OLLAMA"), _free_port()
    with tempfile.TemporaryDirectory() as folder:
        modelfile = Path(folder, "Modelfile")
        modelfile.write_text(
            f'FROM {gguf_file(model)}\nTEMPLATE """{template}"""\n'
            f"PARAMETER stop {stop}\nPARAMETER num_thread {_threads()}\n"
        )
        env = {
            "HOME": folder,
            "OLLAMA_MODELS": str(Path(folder, "models")),
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": str(slots),
        }
        with _running("ollama", [program, "serve"], port, "/api/version", folder, env=env) as server:
            create = [program, "create", NAME, "-f", modelfile]
            subprocess.run(create, env=os.environ | env, check=True, capture_output=True)
            yield server


@contextmanager
def run_slow_server(name, model=needs.MODEL):
    """vLLM or SGLang, with the options of one of the names in `SLOW`."""
    environment = os.environ.get("JSONRAIL_SERVERS") or needs.missing("run `nox -s servers`, or set JSONRAIL_SERVERS")
    dialect, port = name.partition("-")[0], _free_port()
    context_option = {"vllm": "--max-model-len", "sglang": "--context-length"}[dialect]
    command = [Path(environment, "bin", "python"), LAUNCHERS / f"{dialect}_cpu.py", model, "--port", port]
    command += ["--served-model-name", NAME, "--api-key", KEY, context_option, SMALL_CONTEXT, *_OPTIONS[name]]
    with tempfile.TemporaryDirectory() as folder:
        env = {"OMP_NUM_THREADS": str(_threads()), "TMPDIR": folder}
        with _running(name, command, port, "/health", folder, env=env, api_key=KEY, patience=900) as server:
            yield server


def on(*names):
    """Run a test on each of these servers, which it gets as the fixture `server`."""
    cases = [pytest.param(name, marks=[pytest.mark.servers] if name in SLOW else []) for name in names]
    return pytest.mark.parametrize("server", cases, indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("servers")]
    items[:] = [item for item in items if not item.get_closest_marker("servers")]
    if "servers" in config.getoption("markexpr"):
        items += sorted(slow, key=lambda item: SLOW.index(item.callspec.params["server"]))
    else:
        config.hook.pytest_deselected(items=slow)


@pytest.fixture
def server(request):
    """One of the servers that `on` names. It has to survive the test."""
    if request.param in SLOW:
        running = request.getfixturevalue("switch_slow_server")(request.param)
    else:
        running = request.getfixturevalue({"llamacpp": "llama_server", "ollama": "ollama_server"}[request.param])
    yield running
    assert running.alive(), running.log_tail()


@pytest.fixture(scope="session")
def switch_slow_server():
    """A function that gives the slow server of a name, and stops any other."""
    with ExitStack() as stack:
        running = {}

        def switch(name):
            if name not in running:
                stack.close()
                # If the start fails, the server's other tests do not wait for it again.
                running.clear()
                running[name] = None
                running[name] = stack.enter_context(run_slow_server(name))
            return running[name] or needs.missing(f"{name} did not start")

        yield switch


@pytest.fixture(scope="session")
def llama_server():
    with run_llama_server() as server:
        yield server


@pytest.fixture(scope="session")
def ollama_server():
    with run_ollama() as server:
        yield server


@contextmanager
def _running(name, command, port, health, folder, *, env=None, api_key=None, patience=180):
    """Start a server, and wait up to `patience` seconds until its page `health` answers."""
    log = Path(folder, "server.log")
    with log.open("wb") as output:
        # A process group of its own lets us stop the server's child processes with it.
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | (env or {}), stdout=output, stderr=output, start_new_session=True
        )
    try:
        server = LiveServer(name, f"http://127.0.0.1:{port}", health, process, log, api_key=api_key)
        end = time.monotonic() + patience
        while not server.alive():
            if process.poll() is not None or time.monotonic() > end:
                raise RuntimeError(f"{name} did not start:\n{server.log_tail()}")
            time.sleep(0.25)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _program(name, variable):
    return shutil.which(os.environ.get(variable) or name) or needs.missing(f"put {name} on PATH, or set {variable}")


def _threads():
    return os.environ.get("OMP_NUM_THREADS") or min(os.cpu_count() or 1, 4)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
