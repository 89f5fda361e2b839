import asyncio
import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import jsonrail
from jsonrail import Client, Remote, SyncClient
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.support.models import GOOD, HERO, WRONG_ENUM, Hero


@pytest.mark.parametrize(("ours", "twin"), [(SyncClient, Client), (jsonrail.SyncStream, jsonrail.Stream)])
def test_it_has_the_async_methods_with_the_same_arguments_and_documentation(ours, twin):
    """Editors read the source, so the docstrings are written out in both."""

    def methods(kind):
        return {
            name.replace("aclose", "close"): (
                list(inspect.signature(method).parameters),
                inspect.getdoc(method).replace("`async with`", "`with`"),
            )
            for name, method in vars(kind).items()
            if not name.startswith("_")
        }

    assert methods(ours) == methods(twin)


def test_every_way_of_asking_works_and_closing_leaves_no_thread():
    with ScriptedServer(GOOD) as server:
        threads = set(threading.enumerate())
        with SyncClient(Remote("m", base_url=server.base_url)) as client:
            assert client.structured("Go", Hero) == HERO
            with client.stream("Go", Hero) as stream:
                assert list(stream.partials())[-1] == HERO.model_dump()
                assert stream.result().value == HERO
            assert [result.value for result in client.map(["a", "b"], Hero)] == [HERO, HERO]
            with client.as_completed(["a", "b"], Hero) as outcomes:
                assert sorted(index for index, _ in outcomes) == [0, 1]
        assert server.wait_closed()
        assert not any("portal" in thread.name for thread in set(threading.enumerate()) - threads)


def test_it_works_inside_a_running_event_loop_and_from_many_threads():
    async def notebook_cell():
        return client.structured("Go", Hero)

    with SyncClient(ScriptedBackend(GOOD)) as client, ThreadPoolExecutor(4) as pool:
        assert asyncio.run(notebook_cell()) == HERO
        assert list(pool.map(lambda _: client.structured("Go", Hero), range(8))) == [HERO] * 8


def test_errors_come_out_as_themselves():
    with SyncClient(ScriptedBackend(WRONG_ENUM)) as client, pytest.raises(jsonrail.InvalidOutput):
        client.structured("Go", Hero)


def test_leaving_a_stream_closes_its_connection():
    with ScriptedServer(Reply('{"name": "A', fault="stall")) as server:
        with SyncClient(Remote("m", base_url=server.base_url, dialect="generic")) as client:
            with client.stream("Go", Hero) as stream:
                next(stream.partials())
            assert server.wait_closed()
        assert server.requests[0].hung_up


def test_a_script_that_never_closes_it_exits_quietly_and_can_use_it_until_then():
    script = (
        "import atexit; atexit.register(lambda: print(client.structured('Go', Choice('yes'))))\n"
        "from jsonrail import *; from jsonrail.testing import *\n"
        "client = SyncClient(ScriptedBackend('yes')); print(client.structured('Go', Choice('yes')))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=True)
    assert (done.stdout, done.stderr) == ("yes\nyes\n", "")


def test_an_async_check_is_told_why_it_cannot_make_a_blocking_call():
    async def check(hero):
        with client.as_completed(["Go"], Hero):
            pass

    with SyncClient(ScriptedBackend(GOOD)) as client, pytest.raises(jsonrail.ConfigError, match="plain function"):
        client.structured("Go", Hero, check=check)
