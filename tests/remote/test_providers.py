"""Dialects as records: the built-in providers, and those that users write."""

import dataclasses
import json
import threading

import anyio
import pytest
import respx

from jsonrail import AuthenticationError, Client, ConfigError, Dialect, FirstTokenTimeout, Regex, Remote, Timeouts
from jsonrail.backends import JsonObject, JsonSchema
from jsonrail.backends._remote import DIALECTS
from jsonrail.testing import Reply, ScriptedServer
from jsonrail_schema import simplify
from tests.remote.wire import ask, at, events, frame

pytestmark = pytest.mark.anyio

KEY = "secret-key-0123"
AZURE = "https://acme.openai.azure.com"
COUNTS = {"type": "object", "additionalProperties": {"type": "integer"}}


@pytest.fixture
def sent():
    """Gives the request that a `Remote` makes. respx stands in for every host, so nothing leaves the process."""
    with respx.mock(assert_all_called=False) as router:
        router.get().respond(404)
        router.post().respond(content=events(frame("ok", "stop"), b"[DONE]"))

        async def send(**arguments):
            remote = Remote("m", **arguments)
            await ask(remote)
            await remote.aclose()
            return router.calls.last.request

        yield send


@pytest.mark.parametrize(
    ("name", "base_url"),
    [
        ("groq", "https://api.groq.com/openai/v1"),
        ("mistral", "https://api.mistral.ai/v1"),
        ("deepseek", "https://api.deepseek.com/v1"),
        ("openrouter", "https://openrouter.ai/api/v1"),
        ("xai", "https://api.x.ai/v1"),
        ("together", "https://api.together.ai/v1"),
        ("fireworks", "https://api.fireworks.ai/inference/v1"),
        ("cerebras", "https://api.cerebras.ai/v1"),
    ],
)
async def test_a_provider_is_found_by_its_name_or_its_host(sent, monkeypatch, name, base_url):
    monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
    for arguments in {"dialect": name}, {"base_url": base_url}, {"base_url": base_url.split("/")[2]}:
        request = await sent(**arguments)
        assert (str(request.url), request.headers["authorization"]) == (f"{base_url}/chat/completions", f"Bearer {KEY}")
    assert "authorization" not in (await sent(dialect=name, base_url="https://llm.example")).headers


@pytest.mark.parametrize("name", DIALECTS)
async def test_every_dialect_gets_a_value(name):
    wire = simplify(COUNTS, DIALECTS[name].target).encode({"tea": 3})
    reply = {"tea": 3} if name == "deepseek" else wire
    with ScriptedServer(json.dumps(reply), dialect=name) as server:
        async with Client(at(server, dialect=name), max_attempts=1) as client:
            assert await client.structured("Count.", COUNTS) == {"tea": 3}


@pytest.mark.parametrize(
    ("arguments", "url"),
    [
        ({"dialect": "openai", "api": "responses"}, "https://api.openai.com/v1/responses"),
        ({"base_url": "https://api.openai.com/v1/responses"}, "https://api.openai.com/v1/responses"),
        ({"base_url": "http://box:1/v1/responses/"}, "http://box:1/v1/responses"),
        ({"base_url": "http://box:1/v1/responses", "api": "chat"}, "http://box:1/v1/chat/completions"),
        ({"dialect": "perplexity"}, "https://api.perplexity.ai/v1/responses"),
        ({"base_url": "api.perplexity.ai"}, "https://api.perplexity.ai/v1/responses"),
        ({"dialect": "ollama", "api": "chat"}, "http://127.0.0.1:11434/v1/chat/completions"),
        ({"base_url": AZURE, "api": "responses"}, f"{AZURE}/openai/v1/responses"),
        (
            {"base_url": f"{AZURE}/openai/responses?api-version=2025-04-01-preview"},
            f"{AZURE}/openai/responses?api-version=2025-04-01-preview",
        ),
        (
            {"base_url": "https://acme.services.ai.azure.com/anthropic"},
            "https://acme.services.ai.azure.com/anthropic/v1/messages",
        ),
        ({"dialect": Dialect("harbour", like="groq", base_url="box:9000")}, "http://box:9000/v1/chat/completions"),
        ({"dialect": Dialect("harbour", base_url="box:9000", api="responses")}, "http://box:9000/v1/responses"),
    ],
)
async def test_the_protocol_decides_the_path(sent, arguments, url):
    assert str((await sent(api_key=KEY, **arguments)).url) == url


@pytest.mark.parametrize(("api", "reply"), [("chat", '{"value": 7}'), ("gemini", "7")])
async def test_only_geminis_own_protocol_is_sent_a_root_that_is_no_object(api, reply):
    with ScriptedServer(reply) as server:
        async with Client(at(server, dialect="gemini", api=api), max_attempts=1) as client:
            assert await client.structured("Count.", int) == 7
    assert ('"value"' in json.dumps(server.requests[0].json)) == (api == "chat")


async def test_a_dialect_behaves_like_its_parent_and_keeps_its_own_name_after_a_probe():
    with ScriptedServer("aa", dialect="vllm", version="0.9.2") as server:
        harbour = Dialect(
            "harbour",
            like="vllm",
            base_url=server.base_url,
            headers={"X-Port": "a"},
            extra_body={"tide": 1, "berth": 1},
        )
        remote = Remote("m", dialect=harbour, extra_body={"berth": 2})
        assert (await ask(remote, Regex("a+"))).text == "aa"
        assert ((await remote.identify()).dialect, remote.provider) == ("harbour", "harbour")
        assert (await remote.profile()).target == "vllm"
    [request] = server.requests
    assert (request.json["guided_regex"], request.json["tide"], request.json["berth"]) == ("a+", 1, 2)
    assert request.headers["x-port"] == "a"


async def test_a_dialect_has_its_own_schema_rules_and_its_parents_profile():
    profile = await Remote("m", dialect=Dialect("harbour", like="Anthropic", base_url="box", target="azure")).profile()
    assert (profile.target, profile.takes, profile.loose_enum_case) == ("azure", {JsonSchema}, True)
    assert (await Remote("m", dialect=Dialect("plain", base_url="box")).profile()).takes == {JsonSchema, JsonObject}


async def test_a_dialects_key_goes_to_its_own_address_and_its_parents_key_goes_nowhere(sent, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-parents-key")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example")
    harbour = Dialect("harbour", like="openai", base_url="box:9000", key_variables="PORT_KEY", key_header="X-Pass")
    request = await sent(dialect=harbour)
    assert (request.url.host, {"authorization", "x-pass"} & set(request.headers)) == ("box", set())
    monkeypatch.setenv("PORT_KEY", KEY)
    assert (await sent(dialect=harbour)).headers["x-pass"] == KEY
    assert "x-pass" not in (await sent(dialect=harbour, base_url="other:9000")).headers


def test_a_dialect_is_a_frozen_record_that_shows_no_secret():
    harbour = Dialect("harbour", like=DIALECTS["anthropic"], base_url=f"http://me:{KEY}@box", headers={"X-Key": KEY})
    moved = dataclasses.replace(harbour, base_url="http://other")
    assert (moved.base_url, moved.api, moved.headers) == ("http://other", "anthropic", harbour.headers)
    assert repr(harbour) == "Dialect('harbour')"
    with pytest.raises(dataclasses.FrozenInstanceError):
        harbour.name = "other"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"name": ""}, "needs a name"),
        ({"name": "http://box:9000"}, "needs a name"),
        ({"like": "vlm"}, "Unknown dialect 'vlm'"),
        ({"like": "auto"}, "Unknown dialect 'auto'"),
        ({"api": "completions"}, "Unknown api"),
        ({"target": "nowhere"}, "Unknown target"),
        ({"target": {"type": "object"}}, "Unknown target"),
        ({"key_variables": KEY}, "key_variables"),
        ({"key_variables": 7}, "key_variables"),
        ({"url_variable": "http://box"}, "url_variable"),
        ({"key_header": "X Key"}, "key_header"),
        ({"headers": ["X-A: b"]}, "headers is a list"),
    ],
)
def test_mistakes_in_a_dialect_are_named(arguments, words):
    with pytest.raises(ConfigError, match=words) as raised:
        Dialect(**{"name": "harbour", **arguments})
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"dialect": Dialect("harbour", like="vllm")}, "Nothing says where"),
        ({"dialect": Dialect("harbour", base_url="ftp://box")}, "not an HTTP address"),
        ({"dialect": "vllm", "api": "completions"}, "Unknown api"),
        ({"dialect": "vllm", "rpm": 0}, "rpm is 0"),
        ({"dialect": "vllm", "tpm": "many"}, "tpm is 'many'"),
    ],
)
def test_mistakes_in_using_one_are_named(arguments, words):
    with pytest.raises(ConfigError, match=words):
        Remote("m", **arguments)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_for_each_request_and_its_keys_are_not_shown(is_async):
    keys = iter([f"first-{KEY}", f"second-{KEY}\n"])

    async def fetch():
        return next(keys)

    with ScriptedServer("ok", Reply(status=401, error=f"second-{KEY} has expired")) as server:
        remote = at(server, dialect="generic", api_key=fetch if is_async else lambda: next(keys))
        await ask(remote)
        with pytest.raises(AuthenticationError, match=r": \*\*\* has expired"):
            await ask(remote)
    sent = [request.headers["authorization"] for request in server.requests]
    assert sent == [f"Bearer first-{KEY}", f"Bearer second-{KEY}"]


async def test_azure_takes_a_token_as_a_bearer(sent):
    headers = (await sent(base_url=AZURE, api_key=lambda: KEY)).headers
    assert (headers["authorization"], "api-key" in headers) == (f"Bearer {KEY}", False)


async def test_a_key_function_that_gives_no_key(sent):
    with pytest.raises(ConfigError, match="did not return a key"):
        await sent(dialect="openai", api_key=lambda: None)


async def test_a_key_function_that_hangs_does_not_outlast_the_deadline():
    released = threading.Event()
    with ScriptedServer("ok") as server, anyio.fail_after(20):
        remote = at(server, dialect="generic", api_key=released.wait)
        async with Client(remote, timeouts=Timeouts(first_token=0.1), max_attempts=1) as client:
            with pytest.raises(FirstTokenTimeout):
                await client.structured("Go.", int)
        released.set()
