import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import MODEL

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("extract.py", "day=datetime.date(2026, 3, 14)"),
        ("stream_items.py", "3 x Ada"),
        ("agent.py", "Ada"),
        ("bulk.py", "positive  It broke"),
        ("wrap_openai.py", "points={'Ada': 3}"),
    ],
)
def test_against_a_loopback_server(server, script, printed):
    assert printed in run(script, "openai:any")


@pytest.mark.model
def test_failover_reaches_the_local_engine():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down, local = run("failover.py", f"http://127.0.0.1:{closed.getsockname()[1]}", "any", MODEL).splitlines()
    assert down.endswith("ConnectionFailed")
    assert "city='Paris'" in local


@pytest.mark.model
def test_the_gpu_example_runs_on_the_cpu_too():
    assert run("local_gpu.py", "--device", "cpu", "--model", MODEL).count("crates=") == 16
