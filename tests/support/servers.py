"""Real llama-server and Ollama on loopback: context managers for benchmarks, and session fixtures for tests."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support import needs
from tests.support.gguf_file import gguf_file

NAME = "smollm2"
CHATML = "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"


@dataclass
class LiveServer:
    origin: str
    health: str
    process: subprocess.Popen
    log: Path
    model: str = NAME

    @property
    def base_url(self):
        return f"{self.origin}/v1"

    def alive(self):
        try:
            return self.process.poll() is None and httpx.get(self.origin + self.health, trust_env=False).is_success
        except httpx.TransportError:
            return False


@contextmanager
def run_llama_server(model=needs.MODEL, *, slots=2, context=8192, arguments=()):
    """`context` is shared between the slots."""
    program, port = _program("llama-server", "JSONRAIL_LLAMA_SERVER"), _free_port()
    command = [program, "-m", gguf_file(model), "--host", "127.0.0.1", "--port", port, "--alias", NAME]
    command += ["--jinja", "--offline", "--no-webui", "-t", _threads(), "-np", slots, "-c", context, *arguments]
    with tempfile.TemporaryDirectory() as folder, _running(command, {}, port, "/health", folder) as server:
        yield server


@contextmanager
def run_ollama(model=needs.MODEL, *, slots=1):
    program, port = _program("ollama", "JSONRAIL_OLLAMA"), _free_port()
    with tempfile.TemporaryDirectory() as folder:
        modelfile = Path(folder, "Modelfile")
        modelfile.write_text(
            f'FROM {gguf_file(model)}\nTEMPLATE """{CHATML}"""\n'
            f"PARAMETER stop <|im_end|>\nPARAMETER num_thread {_threads()}\n"
        )
        env = {
            "HOME": folder,
            "OLLAMA_MODELS": str(Path(folder, "models")),
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": str(slots),
        }
        with _running([program, "serve"], env, port, "/api/version", folder) as server:
            create = [program, "create", NAME, "-f", modelfile]
            subprocess.run(create, env=os.environ | env, check=True, capture_output=True)
            yield server


@pytest.fixture(scope="session")
def llama_server():
    with run_llama_server() as server:
        yield server


@pytest.fixture(scope="session")
def ollama_server():
    with run_ollama() as server:
        yield server


@contextmanager
def _running(command, env, port, health, folder):
    log = Path(folder, "server.log")
    with log.open("wb") as output:
        # A process group of its own lets us stop Ollama's model runners with it.
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | env, stdout=output, stderr=output, start_new_session=True
        )
    try:
        server = LiveServer(f"http://127.0.0.1:{port}", health, process, log)
        end = time.monotonic() + 180
        while not server.alive():
            if process.poll() is not None or time.monotonic() > end:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-2000:]}")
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
