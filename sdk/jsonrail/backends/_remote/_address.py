"""Where a server is, from a base URL as people type it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from jsonrail._types._errors import ConfigError
from jsonrail.backends._protocols import Dialect, owns_host

# People paste the URL of an endpoint where the base is wanted.
_ENDPOINT = re.compile(r"/(chat/completions|completions|responses|messages|api/chat|api/generate)$|(?<=/v1)/models$")
_CLOUD_ENDPOINT = re.compile(r"(/publishers/\w+)?/models/[^/]+:\w+$|/model/.+/converse(-stream)?$")
# A server prints the address that it listens on, and people paste that too.
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
# This is the first stable version that takes a JSON Schema.
_AZURE_VERSION = "2024-10-21"


@dataclass(frozen=True)
class Address:
    """The parts of a base URL, cleaned up."""

    scheme: str
    host: str
    #: The host and the port, as they are written in a URL.
    place: str
    #: The path under which the endpoints are, such as "/v1".
    path: str
    query: str = field(repr=False)
    #: A user name and a password.
    login: tuple[str, str] | None = field(repr=False)

    def url(self, path: str) -> str:
        url = f"{self.scheme}://{self.place}{path}"
        separator = "&" if "?" in path else "?"
        return f"{url}{separator}{self.query}" if self.query else url

    @property
    def root(self) -> str:
        """The path under which a server has its own routes. It is empty unless a gateway adds a prefix."""
        return self.path.removesuffix("/v1")

    @property
    def loopback(self) -> bool:
        return re.fullmatch(r"(.+\.)?localhost|127(\.\d+){3}|::1", self.host) is not None


def from_environment(variable: str | None) -> str | None:
    return os.environ.get(variable or "", "").strip() or None


def default_url(dialect: Dialect) -> str | None:
    return from_environment(dialect.url_variable) or dialect.base_url


def locate(base_url: str | None, dialect: Dialect, model: str, api_version: str | None) -> Address:
    if not base_url:
        hint = 'Pass base_url, as in "http://127.0.0.1:8000/v1", or a provider, as in dialect="openai".'
        if dialect.url_variable:
            hint = f"Pass base_url, or set {dialect.url_variable}."
        raise ConfigError(f"Nothing says where {model!r} is served.", hint=hint)
    url = split_url(base_url)
    if not url.scheme:
        url = _with_likely_scheme(url, dialect)
    host = url.hostname or ""
    host = _LOOPBACK_FOR_WILDCARD.get(host, host)
    place = f"[{host}]" if ":" in host else host
    if url.port:
        place += f":{url.port}"
    if dialect.quirks.deployments:
        path, query = _azure_route(url, dialect, model, api_version)
    else:
        path, query = _base_path(url.path, dialect), url.query
    login = None if url.username is None else (unquote(url.username), unquote(url.password or ""))
    return Address(url.scheme, host, place, path, query, login)


def split_url(base_url: str) -> SplitResult:
    """The parts of a URL that may lack its scheme. The path has no doubled slash, and none at its end."""
    text = str(base_url).strip().strip("\"'")
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"//{text}")
        host, _ = url.hostname or "", url.port  # Reading the port checks it.
        # "http:/localhost" parses as the host "http".
        has_host = re.fullmatch(r"[\w.:%-]+", host) and host not in ("http", "https")
        if has_host and url.scheme in ("", "http", "https") and text.isprintable():
            return url._replace(path=re.sub("/+", "/", url.path).rstrip("/"))
    # The URL can hold a password, so it is not repeated.
    raise ConfigError("base_url is not an HTTP address.", hint='Write it like "http://127.0.0.1:8000/v1".')


def _with_likely_scheme(url: SplitResult, dialect: Dialect) -> SplitResult:
    host = url.hostname or ""
    private = "." not in host or re.fullmatch(r"[\d.]+|.*\.(local|localhost|internal|lan)", host)
    public = not (url.port or private)
    if public or url.port == 443 or owns_host(dialect, host):
        return url._replace(scheme="https")
    usual_port = split_url(dialect.base_url).port if dialect.base_url else None
    if usual_port and not url.port:
        return url._replace(scheme="http", netloc=f"{url.netloc}:{usual_port}")
    return url._replace(scheme="http")


def _base_path(typed: str, dialect: Dialect) -> str:
    typed = _CLOUD_ENDPOINT.sub("", typed)
    if dialect.api == "bedrock":
        return typed
    if dialect.quirks.cloud:
        return typed or dialect.quirks.usual_path
    if dialect.api == "gemini":
        return typed.removesuffix("/openai") or "/v1beta"  # The compatible endpoint is beneath Google's own.
    path = _ENDPOINT.sub("", typed)
    endpoint = typed.removeprefix(path)
    if dialect.api == "ollama":
        path = path.removesuffix("/api")
    if dialect.api in ("anthropic", "ollama") or endpoint.startswith("/api/"):
        # The base URLs of these two are written with or without "/v1".
        return path.removesuffix("/v1") + "/v1"
    usual = dialect.quirks.usual_path
    is_start_of_usual = f"{usual}/".startswith(f"{typed}/")
    return usual if is_start_of_usual else path


def _azure_route(url: SplitResult, dialect: Dialect, model: str, api_version: str | None) -> tuple[str, str]:
    """The path and the query. Azure has a `/v1` API, and a dated one with the deployment in the path."""
    path, parameters = _ENDPOINT.sub("", url.path), dict(parse_qsl(url.query))
    version = api_version or parameters.get("api-version")
    if path == "/v1":
        path = "/openai/v1"
    elif "/deployments/" in path:
        version = version or from_environment("OPENAI_API_VERSION") or _AZURE_VERSION
    elif not path.endswith("/v1"):
        version = version or from_environment("OPENAI_API_VERSION")
        path = path.removesuffix("/openai") + "/openai"
        if not (version and version[0].isdigit()):
            path += "/v1"
        elif dialect.api != "responses":  # That API names the deployment in the body, in every version.
            path += f"/deployments/{quote(model, safe='')}"
    if version:
        parameters["api-version"] = version
    return path, urlencode(parameters)
