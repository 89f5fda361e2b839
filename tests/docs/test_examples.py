import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from jsonrail.testing import Reply, ScriptedServer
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


def test_the_agent_runs_each_tool_and_gives_the_model_its_result():
    calls = [("get_order", '{"number": 7}'), ("track_parcel", '{"tracking_code": "JD0142"}')]
    refund = Reply(tool_calls=[("refund_order", '{"number": 7, "reason": "late"}')])
    with ScriptedServer(Reply(tool_calls=calls), refund, "It is refunded.") as server:
        assert run("agent.py", "any", "--base-url", server.base_url).endswith("It is refunded.\n")
    results = [json.loads(each["content"]) for each in server.requests[-1].json["messages"] if each["role"] == "tool"]
    assert (results[0]["status"], results[1]["city"], results[2]["refunded"]) == ("shipped", "Leipzig", True)


def test_the_invoice_server_streams_events_and_traces_its_calls(monkeypatch):
    invoice = {
        "invoice_id": "A-17",
        "due": "2026-03-05",
        "lines": [{"product": "hammers", "quantity": 3, "price": "2"}],
    }
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with ScriptedServer(Reply(json.dumps(invoice), chunk=8, delay=0.01), Reply(status=401)) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        command = [sys.executable, EXAMPLES / "invoice_server.py", "openai:any", "--port", str(port)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as app:
            try:
                assert any("Uvicorn running" in line for line in app.stderr)
                *partials, last = invoice_events(port)
                failure = invoice_events(port)
            finally:
                app.terminate()
            printed = app.stdout.read()

    assert {name for name, _ in partials} == {"partial"}
    assert last == ("invoice", invoice)
    assert failure == [("error", {"type": "AuthenticationError"})]
    spans = json.loads("[" + printed.replace("}\n{", "},{") + "]")
    first_trace = [span["name"] for span in spans if span["context"]["trace_id"] == spans[0]["context"]["trace_id"]]
    assert {"POST /invoice", "jsonrail.call", "chat any"} <= set(first_trace)


def invoice_events(port):
    response = httpx.post(f"http://127.0.0.1:{port}/invoice", json={"text": "A-17: 3 hammers"}, timeout=60)
    return [(name, json.loads(data)) for name, data in re.findall(r"event: (.*)\ndata: (.*)", response.text)]
