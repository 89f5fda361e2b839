"""Addresses and credentials. Every credential is made up, and every server is a mock or our own on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs

import anyio
import botocore.session
import google.oauth2.credentials
import httpx
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import CredentialResolver, Credentials
from google.auth import jwt
from google.auth.exceptions import DefaultCredentialsError
from google.oauth2 import service_account

from jsonrail import (
    AuthenticationError,
    Client,
    ConfigError,
    ConnectionFailed,
    Dialect,
    FirstTokenTimeout,
    Remote,
    ServerError,
    Timeouts,
)
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.wire import ask

pytestmark = pytest.mark.anyio

TOKEN = "ya29.made-up-token"
KEYS = ("AKIDMADEUP", "made-up-secret", "made-up-session-token")
ARN = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-haiku-v1:0"
GEMINI = "https://generativelanguage.googleapis.com"
STREAM = "streamGenerateContent?alt=sse"
PROJECT = "v1/projects/p/locations"


async def sent(model="m", **arguments):
    """The request that a mock gets in place of the cloud."""
    requests = []

    def refuse(request):
        requests.append(request)
        return httpx.Response(503)

    async with httpx.AsyncClient(transport=httpx.MockTransport(refuse), trust_env=False) as client:
        with pytest.raises(ServerError) as raised:
            await ask(Remote(model, http_client=client, **arguments))
    if not requests:
        raise raised.value
    return requests[-1]


def aws_session():
    session = botocore.session.Session()
    session.set_credentials(*KEYS)
    return session


@pytest.fixture
def found_credentials(monkeypatch):
    """Each library finds made-up credentials at once, in place of its search."""
    token = google.oauth2.credentials.Credentials(TOKEN, quota_project_id="billed")
    monkeypatch.setattr("google.auth.default", lambda scopes: (token, "found"))
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: Credentials(*KEYS))
    monkeypatch.setenv("AWS_REGION", "us-east-1")


@pytest.fixture
def token_service():
    """Gives user credentials whose tokens come from a server of our own, which answers as the test says."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            service.requests.append(parse_qs(self.rfile.read(int(self.headers["content-length"])).decode()))
            service.may_answer.wait(20)
            self.send_response(service.status)
            self.end_headers()
            self.wfile.write(json.dumps(service.answer).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as service:
        service.requests, service.status, service.answer = [], 200, {"access_token": TOKEN, "expires_in": 3600}
        service.may_answer = threading.Event()
        service.may_answer.set()
        service.credentials = google.oauth2.credentials.Credentials(
            None, "made-up", token_uri=f"http://127.0.0.1:{service.server_port}", client_id="a", client_secret="b"
        )
        threading.Thread(target=service.serve_forever, args=[0.01]).start()
        yield service
        service.may_answer.set()
        service.shutdown()


@pytest.mark.parametrize(
    ("model", "arguments", "url"),
    [
        ("m", {"dialect": "gemini"}, f"{GEMINI}/v1beta/models/m:{STREAM}"),
        ("models/m", {"dialect": "gemini"}, f"{GEMINI}/v1beta/models/m:{STREAM}"),
        ("a?b/../c", {"dialect": "gemini"}, f"{GEMINI}/v1beta/models/a%3Fb%2F..%2Fc:{STREAM}"),
        ("m", {"dialect": "gemini", "api": "chat"}, f"{GEMINI}/v1beta/openai/chat/completions"),
        ("m", {"dialect": "gemini", "base_url": "https://llm.example/v1"}, "https://llm.example/v1/chat/completions"),
        ("m", {"base_url": f"{GEMINI}/v1beta/openai/", "api": "gemini"}, f"{GEMINI}/v1beta/models/m:{STREAM}"),
        (
            "m",
            {"base_url": f"{GEMINI}/v1/models/x:generateContent?a=b", "api": "gemini"},
            f"{GEMINI}/v1/models/m:{STREAM}&a=b",
        ),
        (
            "m",
            {"dialect": Dialect("own", like="gemini", base_url="https://llm.example")},
            "https://llm.example/v1/chat/completions",
        ),
        ("m", {"dialect": "vertex"}, f"https://aiplatform.googleapis.com/v1/publishers/google/models/m:{STREAM}"),
        (
            "google/m",
            {"dialect": "vertex", "project": "p", "region": "eu"},
            f"https://aiplatform.eu.rep.googleapis.com/{PROJECT}/eu/publishers/google/models/m:{STREAM}",
        ),
        (
            "claude-haiku@20251001",
            {"dialect": "vertex", "project": "p", "base_url": "us-east5-aiplatform.googleapis.com"},
            f"https://us-east5-aiplatform.googleapis.com/{PROJECT}/us-east5"
            "/publishers/anthropic/models/claude-haiku@20251001:streamRawPredict",
        ),
        (
            "arn:aws:bedrock:x/y",
            {"dialect": "bedrock", "region": " EU-West-1 "},
            "https://bedrock-runtime.eu-west-1.amazonaws.com/model/arn%3Aaws%3Abedrock%3Ax%2Fy/converse-stream",
        ),
        (
            "m",
            {"base_url": "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1"},
            "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1/chat/completions",
        ),
    ],
)
async def test_addresses(model, arguments, url):
    assert str((await sent(model, api_key="k", **arguments)).url) == url


@pytest.mark.parametrize(
    ("model", "dialect", "api_key", "header", "value"),
    [
        ("m", "gemini", "key", "x-goog-api-key", "key"),
        ("m", "vertex", "key", "x-goog-api-key", "key"),
        ("m", "vertex", TOKEN, "authorization", f"Bearer {TOKEN}"),
        ("m", "vertex", lambda: "token", "authorization", "Bearer token"),
        ("claude", "vertex", "token", "authorization", "Bearer token"),
        ("m", "bedrock", "key", "authorization", "Bearer key"),
        ("m", "bedrock", None, "authorization", "Bearer from-the-environment"),
    ],
)
async def test_a_key_needs_no_library(monkeypatch, model, dialect, api_key, header, value):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "from-the-environment")
    monkeypatch.setitem(sys.modules, "google.auth", None)
    monkeypatch.setitem(sys.modules, "botocore", None)
    assert (await sent(model, dialect=dialect, api_key=api_key)).headers[header] == value


async def test_vertex_takes_the_project_and_the_token_that_are_found(found_credentials, monkeypatch):
    request = await sent(dialect="vertex")
    assert request.url.path.startswith("/v1/projects/found/locations/global/")
    assert (request.headers["authorization"], request.headers["x-goog-user-project"]) == (f"Bearer {TOKEN}", "billed")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    url = str((await sent(dialect="vertex")).url)
    assert url.startswith(f"https://europe-west4-aiplatform.googleapis.com/{PROJECT}/europe-west4/")


@pytest.mark.parametrize(
    ("dialect", "host", "variable"),
    [
        ("vertex", "aiplatform.googleapis.com", "GOOGLE_VERTEX_BASE_URL"),
        ("bedrock", "bedrock-runtime.us-east-1.amazonaws.com", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    ],
)
async def test_credentials_that_are_found_go_to_the_cloud_alone(
    found_credentials, monkeypatch, dialect, host, variable
):
    assert "authorization" in (await sent(dialect=dialect, base_url=host)).headers
    for other in "http://127.0.0.1:1", f"https://{host}.llm.example", "https://bedrock-runtime.s3.amazonaws.com":
        assert "authorization" not in (await sent(dialect=dialect, base_url=other)).headers
    own = Dialect("own", like=dialect, base_url="https://llm.example")
    assert "authorization" not in (await sent(dialect=own)).headers
    with pytest.raises(AuthenticationError, match="https://"):
        await sent(dialect=dialect, base_url=f"http://{host}")
    monkeypatch.setenv(variable, "https://llm.example")
    assert "authorization" in (await sent(dialect=dialect)).headers


async def test_each_request_to_bedrock_is_signed_as_it_arrives():
    with ScriptedServer(Reply(status=400, error="This model doesn't support the topP field."), "ok") as server:
        remote = Remote(ARN, dialect="bedrock", base_url=server.base_url, region="eu-west-1", credentials=aws_session())
        assert (await ask(remote, top_p=0.5, messages=[{"role": "user", "content": "Grüße"}])).text == "ok"
    assert len({request.body for request in server.requests}) == 2
    for request in server.requests:
        scope, names, signature = (part.partition("=")[2] for part in request.headers["authorization"].split(", "))
        assert scope.endswith("/eu-west-1/bedrock/aws4_request")
        assert names == "content-type;host;x-amz-date;x-amz-security-token"
        headers = {name: request.headers[name] for name in names.split(";")}
        arrived = AWSRequest("POST", f"http://{headers['host']}{request.path}", headers, request.body)
        arrived.context["timestamp"] = headers["x-amz-date"]
        checker = SigV4Auth(Credentials(*KEYS), "bedrock", "eu-west-1")
        canonical = checker.canonical_request(arrived)
        assert "arn%253Aaws" in canonical
        assert checker.signature(checker.string_to_sign(arrived, canonical), arrived) == signature


async def test_the_region_may_come_from_a_profile(monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[default]\nregion = eu-north-1\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert (await sent(dialect="bedrock", api_key="k")).url.host == "bedrock-runtime.eu-north-1.amazonaws.com"


@pytest.mark.parametrize("dialect", ["vertex", "bedrock"])
async def test_an_echoed_token_is_hidden(dialect):
    credentials = aws_session() if dialect == "bedrock" else google.oauth2.credentials.Credentials(TOKEN)
    with ScriptedServer(lambda request: Reply(status=403, error=str([*request.headers.values()][::-1]))) as server:
        url = f"{server.base_url}/projects/p"
        with pytest.raises(AuthenticationError, match=r"\*\*\*") as raised:
            await ask(Remote("m", dialect=dialect, base_url=url, region="us-east-1", credentials=credentials))
    assert "made-up" not in str(raised.value)


def on_vertex(server, token_service):
    return Remote("m", dialect="vertex", base_url=server.base_url, project="p", credentials=token_service.credentials)


@pytest.mark.parametrize(("lifetime", "renewals"), [(3600, 1), (1, 5)])
async def test_a_token_is_renewed_only_when_it_has_expired(token_service, lifetime, renewals):
    token_service.answer["expires_in"] = lifetime
    with ScriptedServer("ok") as server:
        remote = on_vertex(server, token_service)
        async with anyio.create_task_group() as group:
            for _ in range(5):
                group.start_soon(ask, remote)
    assert len(token_service.requests) == renewals
    assert [request.headers["authorization"] for request in server.requests] == [f"Bearer {TOKEN}"] * 5


async def test_a_service_account_brings_its_project_and_gets_the_scope(token_service):
    signer = SimpleNamespace(key_id=None, sign=lambda message: b"made up")
    account = service_account.Credentials(signer, "a@p.example", token_service.credentials.token_uri, project_id="p")
    request = await sent(dialect="vertex", credentials=account)
    assert request.url.path.startswith(f"/{PROJECT}/global/")
    assert request.headers["authorization"] == f"Bearer {TOKEN}"
    [[assertion]] = [form["assertion"] for form in token_service.requests]
    assert jwt.decode(assertion, verify=False)["scope"].endswith("/auth/cloud-platform")


async def test_a_token_service_that_hangs_does_not_hold_up_the_deadline(token_service):
    token_service.may_answer.clear()
    with ScriptedServer("7") as server:
        async with Client(on_vertex(server, token_service), timeouts=Timeouts(0.3), max_attempts=1) as client:
            with pytest.raises(FirstTokenTimeout):
                await client.structured("Pick.", int)
    assert not server.requests


async def test_a_token_that_is_refused_or_cannot_be_fetched(token_service):
    token_service.status, token_service.answer = 400, {"error": "invalid_grant"}
    with ScriptedServer("7") as server:
        with pytest.raises(AuthenticationError, match="invalid_grant"):
            await ask(on_vertex(server, token_service))
        token_service.RequestHandlerClass.do_POST = lambda handler: None  # It hangs up.
        with pytest.raises(ConnectionFailed) as raised:
            await ask(on_vertex(server, token_service))
    assert raised.value.retryable


async def test_when_no_credentials_are_found(monkeypatch):
    def find_none(scopes):
        raise DefaultCredentialsError("Your default credentials were not found.")

    monkeypatch.setattr("google.auth.default", find_none)
    monkeypatch.setattr("botocore.credentials.create_credential_resolver", lambda *_, **__: CredentialResolver([]))
    for dialect, hint in ("vertex", "gcloud auth"), ("bedrock", "aws configure"):
        with pytest.raises(AuthenticationError, match=hint):
            await sent(dialect=dialect, region="us-east-1")


@pytest.mark.parametrize(
    ("dialect", "library", "extra"), [("vertex", "google.auth", "google"), ("bedrock", "botocore", "aws")]
)
async def test_a_missing_extra_is_named(monkeypatch, dialect, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ConfigError, match=rf"pip install .*\[{extra}\]"):
        await sent(dialect=dialect, region="us-east-1")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"dialect": "bedrock"}, "AWS_REGION"),
        ({"dialect": "bedrock", "region": "llm.example/"}, "not a region"),
        ({"dialect": "vertex", "region": "llm.example#"}, "not a region"),
        ({"dialect": "vertex", "credentials": "key.json"}, "google-auth"),
        ({"dialect": "bedrock", "credentials": KEYS}, "session"),
        ({"dialect": "bedrock", "project": "p"}, "no use for project"),
        ({"dialect": "openai", "region": "eu"}, "no use for region"),
        ({"dialect": "vertex", "credentials": google.oauth2.credentials.Credentials(TOKEN)}, "GOOGLE_CLOUD_PROJECT"),
        ({"dialect": "vertex", "credentials": google.oauth2.credentials.Credentials(TOKEN), "api_key": "k"}, "both"),
    ],
)
async def test_a_mistaken_setting_is_named(arguments, words):
    with pytest.raises(ConfigError, match=words):
        await sent(**arguments)
