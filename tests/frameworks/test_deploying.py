"""The files of docs/deploying.md, run by the real gunicorn, Celery and Dask against a scripted server."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from jsonrail.testing import Reply, ScriptedServer

PAGE = Path(__file__).parents[2] / "docs" / "deploying.md"
FILES = dict(re.findall(r'^```python title="(.+?)"\n(.*?)^```', PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL))
DEPOTS = [f"NW{number}" for number in range(8)]
DJANGO = "import django; django.setup()"


def answer(request):
    """Name the order's depot. Where the order says so, first name one that does not exist."""
    order, *later = [message["content"] for message in request.json["messages"] if message["role"] == "user"]
    if "Stall" in order:
        return Reply('{"dep', fault="stall", lasts=600)
    if "Review" in order:
        return Reply(json.dumps({"title": order}), wait=0.1)
    depot = "nowhere" if "Slip" in order and not later else re.search(r"[A-Z]{2}\d", order)[0]
    return Reply(json.dumps({"depot": depot}), wait=0.1)


@pytest.fixture
def server(monkeypatch):
    with ScriptedServer(answer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
        yield server


@pytest.fixture(autouse=True)
def project(server, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "project", tmp_path, dirs_exist_ok=True)
    for name, source in FILES.items():
        (tmp_path / name).write_text(source, "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "settings")
    run(f"""
        {DJANGO}
        from django.core.management import call_command
        from depots.models import Depot
        call_command("migrate", run_syncdb=True, verbosity=0)
        Depot.objects.bulk_create(Depot(code) for code in {DEPOTS})
    """)


def run(source):
    """Run a program, and return the JSON that it has printed."""
    Path("program.py").write_text(textwrap.dedent(source), "utf-8")
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "null")


@contextmanager
def serving(*command, **options):
    """Run a server for the length of the block. It and its workers must then stop by themselves when asked to."""
    with open("log", "w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *command], stdout=log, stderr=log, start_new_session=True, **options
        )
    try:
        yield
        process.terminate()
        assert process.wait(timeout=60) == 0
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        print(Path("log").read_text())


@contextmanager
def gunicorn(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = ["--bind", f"fd://{listener.fileno()}", "--no-control-socket"]
        # A worker that cannot exit outlasts `serving`, since gunicorn would kill it only after these times.
        patience = ["--timeout", "300", "--graceful-timeout", "300"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            serving("gunicorn", "wsgi", *address, *patience, *arguments, pass_fds=[listener.fileno()]),
            httpx.Client(base_url=url, timeout=120, headers={"connection": "close"}, trust_env=False) as browser,
        ):
            yield browser
    assert not re.search("Traceback|Exception|Warning", Path("log").read_text())


NO_CONFIG = ["--config", "settings.py"]
WORKERS = {
    "sync": [*NO_CONFIG, "--worker-class", "sync"],
    "gthread": [*NO_CONFIG, "--worker-class", "gthread", "--threads", "4"],
    "gevent": [*NO_CONFIG, "--worker-class", "gevent"],
    "sync-preload": [*NO_CONFIG, "--worker-class", "sync", "--preload"],
    "gthread-preload": [*NO_CONFIG, "--worker-class", "gthread", "--threads", "4", "--preload"],
    "gevent-preload": ["--config", "gunicorn.conf.py"],
}


@pytest.mark.parametrize("worker", WORKERS)
def test_a_django_validator_uses_the_requests_own_connection_under_gunicorn(worker):
    def visit(view, depot):
        response = browser.get(view, params={"order": f"Slip, then {depot}."})
        # Each of the two replies is validated, and the openai package validates the last one again.
        assert (response.json(), response.headers["queries"]) == ({"depot": depot}, "3" if view == "/wrap" else "2")
        assert browser.get("/count").json() == {"depots": len(DEPOTS)}

    with gunicorn("--workers", "2", *WORKERS[worker]) as browser, ThreadPoolExecutor(8) as pool:
        list(pool.map(visit, ["/client", "/wrap"] * 8, sorted(DEPOTS * 2)))
        assert browser.get("/client", params={"order": "To XX9."}).status_code == 502


@pytest.mark.parametrize("worker", ["gthread", "gevent", "gevent-preload"])
def test_a_worker_serves_other_requests_while_a_call_waits(worker, server):
    with gunicorn(*WORKERS[worker]) as browser, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(browser.get, "/client", params={"order": "Stall"})
        while not (waiting.done() or any("Stall" in str(request.json) for request in server.requests)):
            time.sleep(0.05)
        assert browser.get("/count").json() == {"depots": len(DEPOTS)}
        assert browser.get("/client", params={"order": "To NW1."}).json() == {"depot": "NW1"}
        assert not waiting.done()
        assert waiting.result().status_code == 502


def test_a_preloaded_worker_exits_and_is_replaced():
    with gunicorn("--max-requests", "1", *WORKERS["sync-preload"]) as browser:
        responses = [browser.get("/client", params={"order": "To NW1."}) for _ in range(3)]
    assert len({response.headers["process"] for response in responses}) == 3


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_a_celery_task(pool):
    with serving("celery", "--app", "worker", "worker", "--pool", pool, "--concurrency", "2"):
        routes = run(f"""
            import json, worker
            sent = [worker.tasks.route_order.delay(f"Slip, then {{depot}}.") for depot in {DEPOTS}]
            print(json.dumps([each.get(timeout=200, interval=0.1) for each in sent]))
        """)
    assert routes == [{"depot": depot} for depot in DEPOTS]


def test_celerys_soft_time_limit_hangs_up_and_leaves_the_worker_usable(server):
    with serving("celery", "--app", "worker", "worker", "--concurrency", "1"):
        outcomes = run("""
            import json, worker
            task = worker.tasks.route_order
            sent = [task.delay("To NW0."), task.apply_async(["Stall"], soft_time_limit=3), task.delay("To NW1.")]
            print(json.dumps([str(each.get(timeout=200, interval=0.1, propagate=False)) for each in sent]))
        """)
        assert [request.hung_up for request in server.requests if "Stall" in str(request.json)] == [True]
    assert sum("SoftTimeLimitExceeded" in outcome for outcome in outcomes) == 1
    assert outcomes[2] == "{'depot': 'NW1'}"


def test_a_dask_job_spreads_map_over_two_processes_and_resumes(server):
    titles, again, workers = run("""
        import json
        from distributed import Client, get_task_stream
        from job import extract_all

        if __name__ == "__main__":
            reviews = [f"Review {number}" for number in range(40)]
            with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
                with get_task_stream() as tasks:
                    runs = [[film.title for film in extract_all(reviews, workers=2, size=10)] for _ in range(2)]
            print(json.dumps([*runs, len({task["worker"] for task in tasks.data})]))
    """)
    assert titles == again == [f"Review {number}" for number in range(40)]
    assert (workers, len(server.requests)) == (2, 40)


def test_a_cached_result_needs_no_second_request(server):
    depots = run(f"""
        {DJANGO}
        import json
        from depots.cached import cached_route
        print(json.dumps([cached_route(order).depot for order in ("To NW1.", "To NW2.", "To NW1.")]))
    """)
    assert (depots, len(server.requests)) == (["NW1", "NW2", "NW1"], 2)


def test_a_recorded_reply_is_replayed_and_the_cassette_has_no_key(server):
    for _ in range(2):
        run(f"{DJANGO}; import test_routing; test_routing.test_an_order_is_routed()")
    assert len(server.requests) == 1
    assert "sk-made-up" not in Path("cassettes/routing.yaml").read_text()
