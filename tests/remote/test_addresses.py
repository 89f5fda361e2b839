"""Base URLs and keys as people type them. respx stands in for every host, so nothing leaves the process."""

import base64
import json
import logging
import traceback

import httpx
import pytest
import respx

from jsonrail import AuthenticationError, ConfigError, Remote, ServerError
from tests.remote.wire import ask, events, frame

pytestmark = pytest.mark.anyio

KEY = "secret-key-0123"
AZURE = "https://acme.openai.azure.com"
GEMINI = "https://generativelanguage.googleapis.com"


@pytest.fixture(autouse=True)
def anywhere():
    with respx.mock(assert_all_called=False) as router:
        router.get().respond(404)
        router.post(path__regex=":streamGenerateContent").respond(json={"candidates": [{"finishReason": "STOP"}]})
        router.post(name="post").respond(content=events(frame("ok", "stop"), b"[DONE]"))
        yield router


@pytest.fixture
def sent(anywhere):
    async def send(model="m", **arguments):
        remote = Remote(model, **arguments)
        await ask(remote)
        await remote.aclose()
        return anywhere.calls.last.request

    return send


@pytest.mark.parametrize(
    ("typed", "dialect", "url"),
    [
        *[
            (typed, "auto", "http://localhost:8000/v1/chat/completions")
            for typed in (
                "http://localhost:8000",
                "http://localhost:8000/",
                "http://localhost:8000/v1/",
                "http://localhost:8000//v1",
                "http://localhost:8000/v1/chat/completions",
                "http://localhost:8000/v1/models",
                "localhost:8000",
                ' "HTTP://LocalHost:8000/v1"\n',
                httpx.URL("http://localhost:8000/v1/"),
            )
        ],
        ("0.0.0.0:8000", "auto", "http://127.0.0.1:8000/v1/chat/completions"),
        ("[::1]:8000", "auto", "http://[::1]:8000/v1/chat/completions"),
        ("llm.example/openai/v1", "auto", "https://llm.example/openai/v1/chat/completions"),
        ("https://llm.example/chat/completions", "auto", "https://llm.example/chat/completions"),
        ("https://llm.example/api/v3?team=a%20b", "auto", "https://llm.example/api/v3/chat/completions?team=a%20b"),
        (None, "openai", "https://api.openai.com/v1/chat/completions"),
        ("api.openai.com", "auto", "https://api.openai.com/v1/chat/completions"),
        (None, "anthropic", "https://api.anthropic.com/v1/messages"),
        ("https://api.anthropic.com/v1/messages", "auto", "https://api.anthropic.com/v1/messages"),
        ("https://llm.example/anthropic", "anthropic", "https://llm.example/anthropic/v1/messages"),
        (None, "gemini", f"{GEMINI}/v1beta/models/m:streamGenerateContent?alt=sse"),
        (GEMINI, "auto", f"{GEMINI}/v1beta/openai/chat/completions"),
        (f"{GEMINI}/v1beta/", "auto", f"{GEMINI}/v1beta/openai/chat/completions"),
        (None, "ollama", "http://127.0.0.1:11434/api/chat"),
        ("box", "ollama", "http://box:11434/api/chat"),
        ("http://box:1/v1", "ollama", "http://box:1/api/chat"),
        ("http://box:1/api", "ollama", "http://box:1/api/chat"),
        ("http://box:1/llm/api/chat", "Ollama", "http://box:1/llm/api/chat"),
        (None, "llama.cpp", "http://127.0.0.1:8080/v1/chat/completions"),
        (AZURE, "auto", f"{AZURE}/openai/v1/chat/completions"),
        (f"{AZURE}/openai/v1/", "azure", f"{AZURE}/openai/v1/chat/completions"),
        (
            f"{AZURE}/openai/deployments/d",
            "auto",
            f"{AZURE}/openai/deployments/d/chat/completions?api-version=2024-10-21",
        ),
        (
            f"{AZURE}/openai/deployments/d/chat/completions?api-version=2025-01-01-preview",
            "auto",
            f"{AZURE}/openai/deployments/d/chat/completions?api-version=2025-01-01-preview",
        ),
    ],
)
async def test_base_urls(sent, typed, dialect, url):
    assert str((await sent(base_url=typed, dialect=dialect, api_key=KEY)).url) == url


async def test_azure_takes_a_deployment_and_a_version(sent, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{AZURE}/")
    request = await sent("my model", dialect="azure", api_version="2024-10-21", api_key=KEY)
    assert str(request.url) == f"{AZURE}/openai/deployments/my%20model/chat/completions?api-version=2024-10-21"


async def test_ollama_host_as_the_server_takes_it(sent, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "0.0.0.0")
    monkeypatch.setenv("OLLAMA_API_KEY", KEY)
    request = await sent(dialect="ollama")
    assert (str(request.url), request.headers.get("authorization")) == ("http://127.0.0.1:11434/api/chat", None)


PROVIDERS = [
    ("openai", None, "OPENAI_API_KEY", "authorization", f"Bearer {KEY}"),
    ("anthropic", None, "ANTHROPIC_API_KEY", "x-api-key", KEY),
    ("gemini", GEMINI, "GEMINI_API_KEY", "authorization", f"Bearer {KEY}"),
    ("gemini", None, "GOOGLE_API_KEY", "x-goog-api-key", KEY),
    ("azure", AZURE, "AZURE_OPENAI_API_KEY", "api-key", KEY),
    ("ollama", "https://ollama.com", "OLLAMA_API_KEY", "authorization", f"Bearer {KEY}"),
]


@pytest.mark.parametrize(("dialect", "base_url", "variable", "header", "value"), PROVIDERS)
async def test_a_providers_key_goes_to_the_provider_alone(
    sent, anywhere, monkeypatch, dialect, base_url, variable, header, value
):
    with pytest.raises(AuthenticationError, match=variable):
        await sent(dialect=dialect, base_url=base_url)
    assert not anywhere.calls
    monkeypatch.setenv(variable, f"{KEY}\n")
    home = await sent(dialect=dialect, base_url=base_url)
    assert home.headers[header] == value
    host = home.url.host
    for other in "http://localhost:8000", f"https://{host}.llm.example", f"https://{host}@llm.example":
        for name in dialect, "auto":
            await sent(dialect=name, base_url=other)
    with pytest.raises(AuthenticationError, match="https://"):
        await sent(dialect=dialect, base_url=f"http://{host}")
    assert all(KEY not in str(call.request.headers.raw) for call in anywhere.calls[1:])


async def test_the_providers_own_variable_can_name_its_host(sent, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    request = await sent(dialect="openai")
    assert (request.url.host, request.headers["authorization"]) == ("gateway.example", f"Bearer {KEY}")
    assert "authorization" not in (await sent(dialect="openai", base_url="https://other.example")).headers


@pytest.mark.parametrize("own_client", [False, True])
async def test_a_redirect_is_not_followed(sent, anywhere, own_client):
    anywhere["post"].respond(307, headers={"location": "https://other.example/v1/messages"})
    client = httpx.AsyncClient(follow_redirects=True) if own_client else None
    with pytest.raises(ServerError, match=r"other\.example"):
        await sent(dialect="anthropic", api_key=KEY, http_client=client)
    assert len(anywhere.calls) == 1


@pytest.mark.parametrize("pasted", [f"{KEY}\r\n", f"  {KEY}", f'"{KEY}"', f"\ufeff{KEY}\n", f"Bearer {KEY}"])
async def test_pasted_keys(sent, pasted):
    assert (await sent(dialect="openai", api_key=pasted)).headers["authorization"] == f"Bearer {KEY}"


async def test_a_login_in_the_url(sent):
    request = await sent(base_url="https://me:p%40ss@llm.example/v1")
    assert request.headers["authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert "me:" not in str(request.url)


async def test_other_credentials_stand_in_for_a_key(sent):
    token = {"Authorization": "Bearer token"}
    assert (await sent(base_url=AZURE, headers=token)).headers["authorization"] == "Bearer token"
    async with httpx.AsyncClient(headers=token, base_url=AZURE, timeout=1) as client:
        request = await sent(http_client=client)
        assert not client.is_closed
    assert (request.url.host, request.headers["authorization"]) == ("acme.openai.azure.com", "Bearer token")
    assert set(request.extensions["timeout"].values()) == {None}
    with pytest.raises(ConfigError, match="closed"):
        await sent(http_client=client)


@pytest.mark.parametrize(
    "arguments",
    [
        {"base_url": "https://llm.example", "api_key": KEY},
        {"base_url": f"https://me:{KEY}@llm.example"},
        {"base_url": f"https://llm.example/v1?key={KEY}"},
        {"base_url": "https://llm.example", "headers": {"X-Gateway-Token": KEY}},
    ],
)
@pytest.mark.parametrize("status", [200, 401])
async def test_an_echoed_secret_is_never_shown(anywhere, caplog, arguments, status):
    caplog.set_level(logging.DEBUG)
    anywhere["post"].respond(status, content=json.dumps({"error": {"message": f"{KEY} is wrong"}}))
    remote = Remote("m", **arguments)
    with pytest.raises(ServerError, match=r"\*\*\* is wrong") as raised:
        await ask(remote)
    assert KEY not in "".join([*traceback.format_exception(raised.value), repr(remote), remote.name, caplog.text])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"dialect": "azure"},
        {"dialect": "vlm"},
        {"model": " ", "dialect": "vllm"},
        {"model": "http://localhost:8000", "dialect": "vllm"},
        {"base_url": f"ftp://me:{KEY}@box"},
        {"base_url": "http://"},
        {"base_url": "http:/localhost:8000"},
        {"base_url": "http://box:port"},
        {"base_url": "http://my box"},
        {"base_url": "http://me:pass@box", "api_key": KEY},
        {"dialect": "openai", "api_key": f"{KEY}\nHost: other"},
        {"dialect": "openai", "api_key": f"{KEY}…"},
        {"dialect": "openai", "api_key": 7},
        {"dialect": "vllm", "headers": {"X-A": "one\r\nX-B: two"}},
        {"dialect": "vllm", "headers": {"X A": "one"}},
        {"dialect": "vllm", "headers": ["X-A: one"]},
        {"dialect": "vllm", "extra_body": "{}"},
        {"dialect": "vllm", "max_connections": 0},
        {"dialect": "vllm", "proxy": f"ftp://me:{KEY}@proxy"},
        {"dialect": "vllm", "http_client": object()},
    ],
)
def test_mistakes_are_named_at_once(arguments):
    with pytest.raises(ConfigError) as raised:
        Remote(**{"model": "m", **arguments})
    assert raised.value.hint
    assert KEY not in str(raised.value)


def test_an_address_without_a_model_says_how_to_find_its_name():
    with pytest.raises(ConfigError, match=r"(?s)needs the model's name.*jsonrail probe"):
        Remote(base_url="http://127.0.0.1:8080")
