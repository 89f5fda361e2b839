"""Where a server is and how to sign in to it, from a base URL and a key as people type them."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from jsonrail._types._errors import ConfigError
from jsonrail.backends.remote._dialects import DIALECTS, Dialect

KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_SECRET_NAME = re.compile(r"auth|key|token|secret|password|cookie|sig|code", re.IGNORECASE)
_ENDPOINT = re.compile(r"/(chat/completions|completions|responses|messages|api/chat|api/generate)$|(?<=/v1)/models$")
# The first stable version that takes a JSON Schema.
_AZURE_VERSION = "2024-10-21"


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    #: The host and the port, as they are written in a URL.
    place: str
    #: The path under which `/chat/completions` is.
    api: str
    query: str = field(repr=False)
    login: tuple[str, str] | None = field(repr=False)

    def url(self, path: str) -> str:
        return f"{self.scheme}://{self.place}{path}{'?' if self.query else ''}{self.query}"

    @property
    def root(self) -> str:
        """The path under which a server has its own routes. It is empty unless a gateway adds a prefix."""
        return self.api.removesuffix("/v1")

    @property
    def loopback(self) -> bool:
        return re.fullmatch(r"(.+\.)?localhost|127(\.\d+){3}|::1", self.host) is not None


def host_of(base_url: str) -> str:
    return _split(base_url, DIALECTS["generic"]).hostname or ""


def locate(base_url: str | None, dialect: Dialect, model: str, api_version: str | None) -> Address:
    base_url = base_url or _from_environment(dialect.url_variable) or dialect.base_url
    if not base_url:
        raise ConfigError(
            f"Nothing says where {model!r} is served.",
            hint=f"Pass base_url, or set {dialect.url_variable}."
            if dialect.url_variable
            else 'Pass base_url, as in "http://127.0.0.1:8000/v1", or a provider, as in dialect="openai".',
        )
    url = _split(base_url, dialect)
    # A server prints the address that it listens on, and people paste that.
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(url.hostname or "", url.hostname or "")
    place = (f"[{host}]" if ":" in host else host) + (f":{url.port}" if url.port else "")
    typed = re.sub("/+", "/", url.path).rstrip("/")
    api, query = _ENDPOINT.sub("", typed), url.query
    usual = urlsplit(dialect.base_url or "/v1").path
    if dialect.deployments:
        api, query = _azure_route(api, query, model, api_version)
    elif dialect.protocol != "chat" or "/api/" in typed.removeprefix(api):
        root = api.removesuffix("/api") if dialect.protocol == "ollama" else api
        api = root.removesuffix("/v1") + "/v1"
    elif f"{usual}/".startswith(f"{typed}/"):
        api = usual
    login = (unquote(url.username), unquote(url.password or "")) if url.username is not None else None
    return Address(url.scheme, host, place, api, query, login)


def environment_key(address: Address, dialect: Dialect) -> str | None:
    """The provider's key, if this is the provider's host or the one that the provider's own variable names."""
    named = _from_environment(dialect.url_variable) if dialect.hosted else None
    home = named and locate(named, dialect, "", None)
    if (dialect.owns(address.host) and address.scheme == "https") or (home and home.url("") == address.url("")):
        return next(filter(None, map(_from_environment, dialect.key_variables)), None)
    return None


def request_headers(address: Address, dialect: Dialect, key: str | None, own: Mapping[str, str]) -> dict[str, str]:
    headers = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "jsonrail"}
    headers |= dialect.headers
    if key:
        headers[dialect.key_header] = f"Bearer {key}" if dialect.key_header == "authorization" else key
    if address.login:
        if "authorization" in headers:
            raise ConfigError(
                "There is both an API key and a user name in base_url, and one header for the two.",
                hint='Leave one out. To use no key from the environment, pass api_key="".',
            )
        headers["authorization"] = f"Basic {base64.b64encode(':'.join(address.login).encode()).decode()}"
    for name, value in own.items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name.strip(), re.ASCII)):
            raise ConfigError("A header's name is not a plain word.", hint='Write headers={"X-Team": "search"}.')
        headers[name.strip().lower()] = _header_value(value, f"The header {name.strip()}")
    return headers


def clean_key(key: str) -> str:
    """A key without what copying adds: blanks, a byte order mark, quotes, or the scheme's name."""
    bare = key.strip().strip("\ufeff\"'") if isinstance(key, str) else key
    return _header_value(bare, "The API key").removeprefix("Bearer ").strip()


def secrets_of(address: Address, headers: Mapping[str, str]) -> frozenset[str]:
    """What must not be repeated if the server echoes it."""
    pairs = [*headers.items(), *parse_qsl(address.query)]
    found = {value.rpartition(" ")[2] for name, value in pairs if _SECRET_NAME.search(name)}
    return frozenset(filter(None, found | {address.login[1] if address.login else ""}))


def _header_value(value: object, what: str) -> str:
    if isinstance(value, str) and re.fullmatch(r"[ -~]*", value.strip()):
        return value.strip()
    raise ConfigError(
        f"{what} is not one line of ASCII text.",
        hint="Pass a string. If it was pasted, look for a line break, an ellipsis or an invisible character.",
    )


def _from_environment(variable: str | None) -> str | None:
    return os.environ.get(variable or "", "").strip() or None


def _split(base_url: str, dialect: Dialect) -> SplitResult:
    text = str(base_url).strip().strip("\"'")
    bare = "://" not in text
    try:
        url = urlsplit(f"//{text}" if bare else text)
        host, port = url.hostname or "", url.port
        valid = (
            url.scheme in ("", "http", "https") and re.fullmatch(r"[\w.:%-]+", host) and host not in ("http", "https")
        )
    except ValueError:
        valid = False
    if not valid or not text.isprintable():
        # The URL can hold a password, so it is not repeated.
        raise ConfigError("base_url is not an HTTP address.", hint='Write it like "http://127.0.0.1:8000/v1".')
    if url.scheme:
        return url
    private = "." not in host or re.fullmatch(r"[\d.]+|.*\.(local|localhost|internal|lan)", host)
    if port == 443 or not (port or private) or dialect.owns(host):
        return url._replace(scheme="https")
    usual_port = urlsplit(dialect.base_url or "").port
    return url._replace(scheme="http", netloc=url.netloc if port or not usual_port else f"{url.netloc}:{usual_port}")


def _azure_route(api: str, query: str, model: str, api_version: str | None) -> tuple[str, str]:
    """Azure has a `/v1` API, and a dated one with the deployment in the path."""
    parameters = dict(parse_qsl(query))
    version = api_version or parameters.get("api-version")
    if "/deployments/" not in api and not api.endswith("/v1"):
        version = version or _from_environment("OPENAI_API_VERSION")
        dated = version and version[0].isdigit()
        api = api.removesuffix("/openai") + (f"/openai/deployments/{quote(model, safe='')}" if dated else "/openai/v1")
    elif api == "/v1":
        api = "/openai/v1"
    if "/deployments/" in api:
        version = version or _from_environment("OPENAI_API_VERSION") or _AZURE_VERSION
    return api, urlencode(parameters | {"api-version": version} if version else parameters)
