"""`dialect="auto"` finds the server's kind once, and quickly."""

import json
import socket

import anyio
import httpx
import pytest

from jsonrail import AuthenticationError, Client, ConnectionFailed, Remote, Tools
from jsonrail.backends._remote import _remote
from jsonrail.backends._remote._identify import Identity
from jsonrail.testing import ScriptedServer
from tests.remote.wire import ask, at, events, frame

pytestmark = pytest.mark.anyio


def behind(handler, base_url="http://127.0.0.1/v1", dialect="auto"):
    client = httpx.AsyncClient(transport=httpx.MockTransport(handler))
    return Remote("m", base_url=base_url, dialect=dialect, http_client=client)


def serving(pages):
    return lambda request: (
        httpx.Response(200, json=pages[path]) if (path := request.url.path) in pages else httpx.Response(404)
    )


def models(name, owner):
    return {"data": [{"id": name, "owned_by": owner}]}


@pytest.mark.parametrize("dialect", ["vllm", "sglang", "tgi", "llamacpp", "ollama", "generic"])
async def test_each_server_is_identified_once(dialect):
    with ScriptedServer("ok", dialect=dialect, version="3.2.1") as server:
        remote = at(server)
        async with anyio.create_task_group() as group:
            for _ in range(10):
                group.start_soon(ask, remote)
        identity = await remote.identify()
        assert (await remote.profile()).target == dialect
    assert identity == Identity(dialect, None if dialect == "generic" else "3.2.1", ("scripted",))
    assert (len(server.probes), len(server.requests)) == (1 if dialect == "generic" else 2, 10)


@pytest.mark.parametrize(
    ("pages", "dialect"),
    [
        ({"/info": {"router": "text-generation-router", "version": "2.1.0"}}, "tgi"),
        ({"/info": {"version": "2.1.0"}}, "generic"),
        ({"/v1/models": {"data": None}, "/api/version": {"version": "0.24.0"}}, "ollama"),
        ({"/v1/models": models("me/tuned:latest", "me"), "/api/version": {"version": "0.24.0"}}, "ollama"),
        ({"/v1/models": models("a:b", "sglang"), "/api/version": {"version": "0.24.0"}}, "sglang"),
        ({"/v1/models": models("m", "imitator"), "/api/version": {"version": "0.7.0"}}, "generic"),
        ({"/v1/models": models("m", "vllm")}, "vllm"),
        ({"/v1/models": {"data": [7, {"id": []}]}, "/info": []}, "generic"),
    ],
)
async def test_signs(pages, dialect):
    assert (await behind(serving(pages)).identify()).dialect == dialect


async def test_a_gateways_prefix_is_kept():
    remote = behind(
        serving({"/a/v1/models": models("m", "vllm"), "/a/version": {"version": "0.8.5"}}), "localhost/a/v1"
    )
    assert await remote.identify() == Identity("vllm", "0.8.5", ("m",))


async def test_llama_server_is_known_while_it_loads():
    remote = behind(lambda _: httpx.Response(503, headers={"server": "llama.cpp"}))
    assert (await remote.identify()).dialect == "llamacpp"


async def test_tgi_before_constraints_takes_none():
    with ScriptedServer("ok", dialect="tgi", version="2.0.4") as server:
        assert not (await at(server).profile()).takes


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    ("dialect", "path", "settings", "takes_tools"),
    [
        ("sglang", "/server_info", {"version": "1.0.1", "tool_call_parser": "qwen"}, True),
        ("sglang", "/server_info", {"version": "1.0.1", "tool_call_parser": None}, False),
        ("llamacpp", "/props", {"build_info": "b1"}, True),
        ("llamacpp", "/props", {"build_info": "b1", "chat_template_caps": {"supports_tools": True}}, True),
        ("llamacpp", "/props", {"build_info": "b1", "chat_template_caps": {"supports_tools": False}}, False),
    ],
)
async def test_a_server_is_sent_tools_only_if_it_is_set_up_for_them(dialect, path, settings, takes_tools, is_named):
    pages = serving({"/v1/models": models("m", dialect), path: settings})
    bodies = []

    def server(request):
        if request.method == "GET":
            return pages(request)
        bodies.append(json.loads(request.content))
        if takes_tools:
            reply = frame(finish="tool_calls", tool_calls=[{"function": {"name": "ping", "arguments": "{}"}}])
        else:
            reply = frame('<call name="ping">{}</call>', "stop")
        return httpx.Response(200, content=events(reply))

    def ping():
        """Check the line."""

    async with Client(behind(server, dialect=dialect if is_named else "auto"), max_attempts=1) as client:
        step = await client.structured("Ping.", Tools(ping, answer=None))
    assert [call.name for call in step.calls] == ["ping"]
    assert ["tools" in body for body in bodies] == [takes_tools]


async def test_a_probe_that_hangs_leaves_most_of_the_deadline():
    asked = []

    async def hang(request):
        asked.append(request)
        await anyio.sleep_forever()

    remote = behind(hang)
    with anyio.fail_after(2):
        assert [(await remote.profile()).target for _ in range(9)] == ["generic"] * 9
    assert len(asked) == 1


@pytest.mark.parametrize("failure", [httpx.Response(503), httpx.RemoteProtocolError("Server disconnected")])
async def test_a_guess_is_not_kept_for_ever(monkeypatch, failure):
    monkeypatch.setattr(_remote, "_GUESS_SECONDS", 0)
    ready = False

    def starting(request):
        if ready:
            return serving({"/v1/models": models("m", "vllm")})(request)
        if isinstance(failure, Exception):
            raise failure
        return failure

    remote = behind(starting)
    assert (await remote.profile()).target == "generic"
    ready = True
    assert (await remote.profile()).target == "vllm"


async def test_a_refused_connection_is_not_remembered():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        remote = Remote("m", base_url=f"127.0.0.1:{unheard.getsockname()[1]}")
        for _ in range(2):
            with pytest.raises(ConnectionFailed, match="refused") as raised:
                await remote.profile()
    assert raised.value.retryable


async def test_a_refused_key_is_reported_by_identify_and_does_not_stop_a_call():
    remote = behind(lambda _: httpx.Response(401, json={"error": "Unauthorized"}))
    assert (await remote.profile()).target == "generic"
    with pytest.raises(AuthenticationError, match="401: Unauthorized"):
        await remote.identify()


async def test_a_provider_is_known_by_its_host():
    profile = await Remote("m", base_url="https://api.anthropic.com", api_key="key").profile()
    assert (profile.target, profile.shows_schema, profile.keeps_compiling) == ("anthropic", True, False)
