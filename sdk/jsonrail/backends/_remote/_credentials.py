"""How requests sign in to a server, and which secrets its errors must not repeat."""

from __future__ import annotations

import base64
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol
from urllib.parse import parse_qsl

import anyio.to_thread

from jsonrail._threads._caller import blocking_caller, on_caller
from jsonrail._types._errors import AuthenticationError, ConfigError
from jsonrail.backends._protocols import Dialect, owns_host
from jsonrail.backends._remote._address import Address, from_environment, locate
from jsonrail.backends._remote._clouds import CloudAccount


class Secret(Protocol):
    """A string that does not show itself, such as Pydantic's `SecretStr`."""

    def get_secret_value(self) -> str: ...


Key = str | Secret
#: A function that gives the current key. It may be async.
KeyFunction = Callable[[], Key | Awaitable[Key]]

KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
# Vertex takes an API key in one header, and an OAuth token, which begins like this, in another.
_GOOGLE_TOKEN_PREFIX = "ya29."
_SECRET_NAME = re.compile(r"auth|key|token|secret|password|cookie|sig|code", re.IGNORECASE)
_PLAIN_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "jsonrail"}


class SignedHeaders(NamedTuple):
    headers: Mapping[str, str]
    #: The keys and passwords that a request with these headers gives away.
    secrets: frozenset[str]


class Credentials:
    """Makes the headers of each request. `client_headers` are those that the caller's own HTTP client adds.

    On a cloud, requests that have no key are signed by the `account`.
    """

    def __init__(
        self,
        address: Address,
        dialect: Dialect,
        api_key: Key | KeyFunction | None,
        headers: Mapping[str, Key],
        client_headers: Mapping[str, str],
        account: CloudAccount | None = None,
    ) -> None:
        self._address = address
        self._dialect = dialect
        self._dialect_headers = _clean_headers(dialect.headers)
        self._own_headers = _clean_headers(headers)
        self._client_headers = client_headers
        #: A header that was given as a secret is one, whatever its name.
        self._declared_secrets = {_revealed(value).strip() for value in headers.values() if not isinstance(value, str)}
        #: Gives the key of a request, if `api_key` is a function.
        self.fetch_key = partial(_fetch_key, api_key) if callable(api_key) else None
        self._signer = account if account and account.has_own_credentials else None
        if self._signer and api_key:
            raise ConfigError("There are both an api_key and credentials.", hint="Leave one out.")
        if api_key is None and not self._signer:
            api_key = _environment_key(address, dialect)
        self._fixed = self._signed(None if callable(api_key) else _revealed(api_key), dialect.key_header)
        # Like a key from the environment, the credentials that a library finds go only to the cloud itself.
        if api_key is None and not self.present and dialect.quirks.signs.regions and _is_own_address(address, dialect):
            self._signer = account

    @property
    def signs(self) -> bool:
        """Whether a cloud's library signs the requests."""
        return self._signer is not None

    @property
    def present(self) -> bool:
        """Whether requests carry a key, a password or a signature."""
        names = {*self._fixed.headers, *self._client_headers}
        return bool(self.fetch_key or self._signer or names & {*KEY_HEADERS, self._dialect.key_header})

    async def for_request(self, path: str, body: bytes | None, key: str | None) -> SignedHeaders:
        """`key` is what `fetch_key` has given, if it has been called for this request."""
        if self._signer:
            signature = await self._signer.signature(self._address.url(path), self._fixed.headers, body)
            secrets = self._fixed.secrets | _secrets_in(signature.items())
            return SignedHeaders({**signature, **self._fixed.headers}, secrets)
        if self.fetch_key is None:
            return self._fixed
        header = "authorization" if self._dialect.quirks.bearer_tokens else self._dialect.key_header
        return self._signed(key or await self.fetch_key(), header)

    def missing_key(self, server: str) -> AuthenticationError:
        """The error for a provider's host when there is no key."""
        variables = self._dialect.key_variables
        hint = f"Set {' or '.join(variables)}, or pass api_key." if variables else "Pass api_key or credentials."
        if self._address.scheme != "https":
            hint = f"{next(iter(variables), 'A token')} is not sent in the clear. Start base_url with https://."
        return AuthenticationError(f"There is no API key for {server}.", hint=hint)

    def _signed(self, key: str | None, key_header: str) -> SignedHeaders:
        headers = _PLAIN_HEADERS | self._dialect_headers
        key = _clean_key(key) if key else ""
        if key.startswith(_GOOGLE_TOKEN_PREFIX):
            key_header = "authorization"
        if key:
            headers[key_header] = f"Bearer {key}" if key_header == "authorization" else key
        login = self._address.login
        if login and "authorization" in headers:
            raise ConfigError(
                "There is both an API key and a user name in base_url, and one header for the two.",
                hint='Leave one out. To use no key from the environment, pass api_key="".',
            )
        if login:
            headers["authorization"] = f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
        headers |= self._own_headers
        # In a query, "+" stands for a space. Servers repeat a key in Base64 with the "+" that it has.
        query = parse_qsl(self._address.query.replace("+", "%2B"))
        secrets = _secrets_in([*self._client_headers.items(), *headers.items(), *query])
        secrets |= {key, login[1] if login else "", *self._declared_secrets}
        return SignedHeaders(headers, frozenset(secrets - {""}))


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def _revealed(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def _secrets_in(named_values: Iterable[tuple[str, str]]) -> set[str]:
    return {value.rpartition(" ")[2] for name, value in named_values if is_secret_name(name)}


async def _fetch_key(function: KeyFunction) -> str:
    if inspect.iscoroutinefunction(function) or blocking_caller():
        key: object = await on_caller(function)
    else:
        # It may ask a token service, which must block neither the event loop nor the call's deadlines.
        key = await anyio.to_thread.run_sync(function, abandon_on_cancel=True)
    if inspect.isawaitable(key):
        key = await key
    key = _revealed(key)
    if not (isinstance(key, str) and key.strip()):
        raise ConfigError("The api_key function did not return a key.", hint="Make it return the key as a string.")
    return key


def _environment_key(address: Address, dialect: Dialect) -> str | None:
    """The key in the dialect's variables, if the address is one that the key is meant for."""
    keys = [key for key in map(from_environment, dialect.key_variables) if key]
    return keys[0] if keys and _is_own_address(address, dialect) else None


def _is_own_address(address: Address, dialect: Dialect) -> bool:
    if owns_host(dialect, address.host) and address.scheme == "https":
        return True
    if dialect.quirks.signs.hosts and not dialect.quirks.hosted:
        return False  # Ollama's key is for its cloud, while its usual address is a server of one's own.
    own_urls = filter(None, (from_environment(dialect.url_variable), dialect.base_url))
    return any(locate(url, dialect, "", None).url("") == address.url("") for url in own_urls)


def _clean_key(key: object) -> str:
    """A key without what copying adds: blanks, a byte order mark, quotes, or the scheme's name."""
    if isinstance(key, str):
        key = key.strip().strip("\ufeff\"'")
    return _header_value(key, "The API key").removeprefix("Bearer ").strip()


def _clean_headers(headers: Mapping[str, Key]) -> dict[str, str]:
    clean = {}
    for name, value in headers.items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name.strip(), re.ASCII)):
            raise ConfigError("A header's name is not a plain word.", hint='Write headers={"X-Team": "search"}.')
        clean[name.strip().lower()] = _header_value(_revealed(value), f"The header {name.strip()}")
    return clean


def _header_value(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"{what} has the type {type(value).__name__}.", hint="Pass a string or a SecretStr.")
    if re.fullmatch(r"[ -~]*", value.strip()):
        return value.strip()
    raise ConfigError(
        f"{what} is not one line of ASCII text.",
        hint="If it was pasted, look for a line break, an ellipsis or an invisible character.",
    )
