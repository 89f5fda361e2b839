"""Sockets and tasks: reused after a good reply, and gone after anything else."""

import asyncio
import gc
import subprocess
import sys
from contextlib import aclosing

import anyio
import httpx
import pytest

from jsonrail import ConnectionFailed, Remote
from jsonrail.backends import Delta, Request
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.wire import MESSAGES, ask, at, events, frame

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("error::ResourceWarning", "error::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def collect():
    """A socket that was left open warns when it is collected, which has to happen in the test that left it."""
    yield
    gc.collect()


async def closed(server):
    return await anyio.to_thread.run_sync(server.wait_closed)


@pytest.mark.parametrize("dialect", ["generic", "anthropic", "ollama"])
async def test_a_connection_is_reused_until_closed(dialect):
    with ScriptedServer("ok", dialect=dialect) as server:
        remote = at(server, dialect=dialect)
        for _ in range(2):
            for _ in range(3):
                await ask(remote)
            await remote.aclose()
            assert await closed(server)
    assert [request.connection for request in server.requests] == [1, 1, 1, 2, 2, 2]


async def test_a_kept_connection_that_the_server_closes_is_replaced_once():
    closing = Reply(fault="no_headers", lasts=0)
    with ScriptedServer("ok", closing, "ok", closing) as server:
        async with aclosing(at(server, dialect="generic")) as remote:
            assert [(await ask(remote)).text for _ in range(2)] == ["ok", "ok"]
            for _ in range(2):
                with pytest.raises(ConnectionFailed):
                    await ask(remote)
    assert [request.connection for request in server.requests] == [1, 1, 2, 2, 3, 4]


@pytest.mark.parametrize("own_client", [False, True])
@pytest.mark.parametrize(
    "script", [Reply(fault="no_headers"), Reply("a", fault="stall"), Reply(fault="keep_alives"), Reply(tail="a")]
)
async def test_cancelling_closes_the_socket_and_leaves_no_task(script, own_client):
    with ScriptedServer(script) as server:
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            remote = at(server, dialect="generic", http_client=client if own_client else None)
            tasks = len(anyio.get_running_tasks())
            async with anyio.create_task_group() as group:
                group.start_soon(ask, remote)
                while not server.requests:
                    await anyio.sleep(0.02)
                group.cancel_scope.cancel()
            assert len(anyio.get_running_tasks()) == tasks
            assert await closed(server)
        await remote.aclose()
    assert server.requests[0].hung_up


async def test_cancelling_at_every_early_moment_leaks_nothing():
    with ScriptedServer(Reply("a", fault="stall")) as server:
        remote = at(server, dialect="generic", max_connections=1)
        for turns in range(60):
            async with anyio.create_task_group() as group:
                group.start_soon(ask, remote)
                for _ in range(turns):
                    await anyio.lowlevel.checkpoint()
                group.cancel_scope.cancel()
        assert await closed(server)
        with anyio.fail_after(5):
            async with remote.slot():
                await remote.aclose()


async def test_closing_the_stream_early_leaves_no_task():
    with ScriptedServer(Reply("a" * 5000, tail="a")) as server:
        remote = at(server, dialect="generic")
        tasks = len(anyio.get_running_tasks())
        async with aclosing(remote.stream(Request(MESSAGES))) as deltas:
            await anext(deltas)
        await anyio.lowlevel.checkpoint()
        assert len(anyio.get_running_tasks()) == tasks
        assert await closed(server)
        await remote.aclose()


async def test_a_dropped_connection_comes_after_its_text():
    before = Delta()
    with ScriptedServer(Reply("so far", fault="drop")) as server:
        remote = at(server)
        with pytest.raises(ConnectionFailed, match="lost") as raised:
            await ask(remote, into=before)
        await remote.aclose()
    assert (before.text, raised.value.retryable) == ("so far", True)


async def test_a_server_that_stays_open_after_its_last_frame_is_left():
    with ScriptedServer(Reply(raw=events(frame("ok"), b"[DONE]"), fault="stall")) as server, anyio.fail_after(10):
        remote = at(server)
        assert (await ask(remote)).text == "ok"
        await remote.aclose()


async def test_what_arrived_together_is_one_delta():
    with ScriptedServer(Reply("a" * 400, wait=0.2, chunk=1), dialect="azure") as server:
        remote = at(server, dialect="azure")
        async with aclosing(remote.stream(Request(MESSAGES))) as deltas:
            await anext(deltas)
            while server.requests[0].sent < 400:
                await anyio.sleep(0.02)
            texts = [delta.text async for delta in deltas]
        await remote.aclose()
    assert "".join(texts) == "a" * 400
    assert len(texts) < 40


async def test_requests_beyond_the_limit_wait_for_a_connection():
    with ScriptedServer(Reply("ok", wait=0.02)) as server:
        remote = at(server, dialect="generic", max_connections=3)
        async with anyio.create_task_group() as group:
            for _ in range(12):
                group.start_soon(ask, remote)
        await remote.aclose()
    assert len(server.requests) == 12
    assert {request.connection for request in server.requests} == {1, 2, 3}


async def test_proxies(monkeypatch):
    with ScriptedServer("by proxy") as proxy, ScriptedServer("direct") as server:
        address = proxy.base_url.removesuffix("/v1")
        remotes = [at(server, dialect="generic", proxy=address)]
        monkeypatch.setenv("HTTP_PROXY", address)
        remotes += Remote("m", base_url="http://llm.invalid", dialect="generic"), at(server, dialect="generic")
        assert [(await ask(remote)).text for remote in remotes] == ["by proxy", "by proxy", "direct"]
        for remote in remotes:
            await remote.aclose()
    assert proxy.requests[1].path == "http://llm.invalid/v1/chat/completions"


def test_one_remote_serves_successive_event_loops_and_closes_with_each():
    with ScriptedServer("ok", dialect="vllm") as server:
        remote = at(server)
        for run in asyncio.run, asyncio.run, lambda call: anyio.run(lambda: call, backend="trio"), asyncio.run:
            assert run(ask(remote)).text == "ok"
            assert server.wait_closed()
    assert len(server.probes) == 2


def test_httpx_is_imported_only_when_it_is_needed():
    code = "import sys, jsonrail.backends._remote, jsonrail.testing; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
