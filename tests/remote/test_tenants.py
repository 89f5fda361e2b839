"""Many keys in one program: `Remote.replace`, and an `api_key` that is a function. Every credential is made up."""

import itertools
from contextvars import ContextVar

import anyio
import httpx
import pytest
from pydantic import SecretStr

from jsonrail import AuthenticationError, Client, ConfigError, RateLimited, Remote, ServerError, SyncClient
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer
from tests.clouds.test_signing import KEYS, TOKEN, aws_session
from tests.remote.wire import ask, at

pytestmark = pytest.mark.anyio

tenant = ContextVar("tenant")
LIMITED = Reply(status=429, headers={"retry-after": "100"}, error="Rate limit reached")


def limit_the_busy(request):
    return LIMITED if request.headers["authorization"] == "Bearer busy" else "1"


def keys(server):
    return [request.headers.get("authorization", "").removeprefix("Bearer ") for request in server.requests]


async def test_a_copy_changes_what_is_named_and_keeps_the_rest():
    with ScriptedServer("1") as server:
        remote = at(server, api_key="a", headers={"X-Team": "search"}, extra_body={"user": "u"}, rpm=6000)
        for each in (remote.replace(api_key="b", model="other"), remote.replace(headers={"X-Team": "ads"}), remote):
            await ask(each)
            assert each.rpm == 6000
        await remote.aclose()
    sent = [(request.json["model"], request.json["user"], request.headers["x-team"]) for request in server.requests]
    assert sent == [("other", "u", "search"), (remote.model, "u", "ads"), (remote.model, "u", "search")]
    assert keys(server) == ["b", "a", "a"]


async def test_copies_share_connections_that_only_the_original_closes():
    with ScriptedServer("1") as server:
        remote = at(server)
        for key in "abc":
            async with Client(remote.replace(api_key=key)) as client:
                await client.structured("Go", int)
        assert [request.connection for request in server.requests] == [1, 1, 1]
        await remote.aclose()
        assert await anyio.to_thread.run_sync(server.wait_closed)


def test_so_do_blocking_clients_that_each_serve_one_request_and_the_server_is_identified_once():
    with ScriptedServer("1", dialect="vllm") as server:
        remote = Remote("m", base_url=server.base_url)
        for key in "abc":
            with SyncClient(remote.replace(api_key=key)) as client:
                assert client.generate("Go", int).attempts[0].provider == "vllm"
        assert len({request.connection for request in server.requests}) == 1
        assert {probe.headers["authorization"] for probe in server.probes} == {"Bearer a"}


async def test_a_new_key_is_not_overruled_by_the_old_one_in_a_header():
    with ScriptedServer("1") as server:
        async with Client(remote := at(server, headers={"Authorization": "Bearer a"})):
            await ask(remote.replace(api_key="b"))
    assert keys(server) == ["b"]


@pytest.mark.parametrize("key", ["a-secret", lambda: "a-secret"], ids=["string", "function"])
async def test_no_secret_goes_to_another_address(key):
    headers = {"X-Gateway-Token": "b-secret", "X-Who": SecretStr("c-secret"), "X-Team": "search"}
    with ScriptedServer("1") as first, ScriptedServer("1") as second:
        remote = at(first, api_key=key, headers=headers)
        for url in (second.base_url, second.base_url.replace("/v1", "/tenant/v1")):
            async with Client(moved := remote.replace(base_url=url)):
                await ask(moved)
        async with Client(remote):
            await ask(remote.replace(base_url=first.base_url.replace("/v1", "/tenant/v1")))
            await ask(remote.replace(base_url=f"{first.base_url}/"))
    for request in (*second.requests, first.requests[0]):
        assert "secret" not in str(request.headers)
        assert request.headers["x-team"] == "search"
    assert str(first.requests[1].headers).count("-secret") == 3


@pytest.fixture
async def mock():
    """An HTTP client that notes its requests, and sends nothing."""

    def refuse(request):
        client.requests.append(request)
        return httpx.Response(503)

    async with httpx.AsyncClient(transport=httpx.MockTransport(refuse), trust_env=False) as client:
        client.requests = []
        yield client


async def sent(remote, mock):
    with pytest.raises(ServerError):
        await ask(remote)
    return mock.requests.pop()


async def test_another_provider_is_another_address_and_a_changed_environment_is_none(mock, monkeypatch):
    remote = Remote("m", dialect="openai", api_key="a", http_client=mock)
    with pytest.raises(AuthenticationError, match="no API key"):
        await ask(remote.replace(dialect="groq"))
    monkeypatch.setenv("OPENAI_BASE_URL", "https://elsewhere.example/v1")
    request = await sent(remote.replace(model="other"), mock)
    assert (request.url.host, request.headers["authorization"]) == ("api.openai.com", "Bearer a")


async def test_an_http_client_with_credentials_is_not_taken_to_another_address(mock):
    mock.headers["Authorization"] = "Bearer a"
    with pytest.raises(ConfigError, match="http_client has credentials"):
        Remote("m", base_url="https://a.example/v1", http_client=mock).replace(base_url="https://b.example/v1")


async def test_a_copy_carries_the_project_the_region_and_the_credentials(mock):
    from google.oauth2.credentials import Credentials

    cloud = {"project": "p", "region": "europe-west4", "credentials": Credentials(TOKEN)}
    vertex = Remote("m", dialect="vertex", http_client=mock, **cloud)
    request = await sent(vertex.replace(model="other"), mock)
    assert "/projects/p/locations/europe-west4/publishers/google/models/other:" in request.url.path
    request = await sent(vertex.replace(project="q", region="us-east5"), mock)
    assert (request.url.host, request.headers["authorization"]) == (
        "us-east5-aiplatform.googleapis.com",
        f"Bearer {TOKEN}",
    )
    assert "/projects/q/" in request.url.path
    assert "authorization" not in (await sent(vertex.replace(base_url="https://b.example/v1"), mock)).headers

    bedrock = Remote("m", dialect="bedrock", region="eu-west-1", credentials=aws_session(), http_client=mock)
    assert f"{KEYS[0]}/" in (await sent(bedrock.replace(model="other"), mock)).headers["authorization"]
    request = await sent(bedrock.replace(api_key="b"), mock)
    assert (request.url.host.split(".")[1], request.headers["authorization"]) == ("eu-west-1", "Bearer b")


@pytest.mark.parametrize("changes", [{"key": "b"}, {"rpm": 0}, {"model": ""}, {"headers": "X: y"}, {"api_key": 7}])
def test_a_mistake_is_refused_and_leaves_the_original_alone(changes):
    remote = Remote("m", dialect="openai", api_key="a", rpm=60)
    with pytest.raises(ConfigError):
        remote.replace(**changes)
    assert (remote.model, remote.rpm) == ("m", 60)


@pytest.mark.parametrize("is_function", [False, True], ids=["replace", "function"])
@pytest.mark.parametrize("in_bulk", [False, True], ids=["single", "bulk"])
async def test_one_keys_429_holds_up_that_key_and_no_other(is_function, in_bulk):
    async def ask_as(key):
        tenant.set(key)
        client = Client(remote if is_function else copies[key], max_attempts=1)
        with anyio.move_on_after(0.3 if key == "busy" and server.requests else 60):
            await (client.map(["Go"], int) if in_bulk and server.requests else client.structured("Go", int))

    with ScriptedServer(limit_the_busy) as server:
        remote = at(server, api_key=tenant.get)
        copies = {key: remote.replace(api_key=key) for key in ("busy", "quiet")}
        with pytest.raises(RateLimited):
            await ask_as("busy")
        await ask_as("quiet")
        await ask_as("busy")
        await remote.aclose()
    assert keys(server) == ["busy", "quiet"]


async def test_nor_does_it_send_other_keys_to_the_fallback():
    with ScriptedServer(limit_the_busy) as server:
        async with Client(at(server, api_key=tenant.get), ScriptedBackend("2")) as client:
            answers = []
            for key in ("busy", "busy", "busy", "quiet"):
                tenant.set(key)
                answers.append(await client.structured("Go", int))
    assert answers == [2, 2, 2, 1]


async def test_a_key_function_is_called_once_for_each_request_and_rpm_holds_for_all_its_keys():
    numbers, started = itertools.count(), anyio.current_time()
    with ScriptedServer("no", "1") as server:
        async with Client(at(server, api_key=lambda: str(next(numbers)), dialect="openai", rpm=600)) as client:
            for _ in range(3):
                await client.structured("Go", int)
    assert keys(server) == ["0", "1", "2", "3"]
    assert anyio.current_time() - started >= 0.3


@pytest.mark.parametrize("key", [SecretStr("sk-plain-ascii"), lambda: SecretStr("sk-plain-ascii")])
async def test_a_key_may_be_a_secret_str_and_is_still_kept_out_of_errors(key):
    with ScriptedServer(Reply(status=401, error="Wrong key sk-plain-ascii")) as server:
        async with Client(at(server, api_key=key)) as client:
            with pytest.raises(AuthenticationError) as raised:
                await client.structured("Go", int)
    assert keys(server) == ["sk-plain-ascii"]
    assert "plain-ascii" not in str(raised.value)
