"""The backend for models behind HTTP."""

from __future__ import annotations

import json
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel

from jsonrail._types._errors import (
    AuthenticationError,
    ConfigError,
    ModelNotFound,
    PromptTooLong,
    ServerError,
)
from jsonrail.backends._base import Backend, Delta, JsonObject, JsonSchema, Profile, Request
from jsonrail.backends.remote import _address
from jsonrail.backends.remote._anthropic import Anthropic
from jsonrail.backends.remote._chat import Chat, amendment
from jsonrail.backends.remote._constraints import Fields
from jsonrail.backends.remote._dialects import DIALECTS, Dialect, dialect_of_host
from jsonrail.backends.remote._failures import classify, quote
from jsonrail.backends.remote._identify import Identity, Probe
from jsonrail.backends.remote._ollama import Ollama
from jsonrail.backends.remote._protocol import ErrorFrame, Protocol
from jsonrail.backends.remote._reply import read_reply
from jsonrail_schema import JsonrailError

if TYPE_CHECKING:
    import httpx

_PROTOCOLS: dict[str, type[Protocol]] = {"chat": Chat, "anthropic": Anthropic, "ollama": Ollama}
_PROBE_SECONDS = 3.0
_PROBE_SHARE_OF_DEADLINE = 0.25
_GUESS_SECONDS = 30.0
_ERROR_BYTES, _ERROR_SECONDS = 1 << 16, 2.0
_WHOLE_FIELDS = ("response_format", "format", "guided_json")


class Remote(Backend):
    """A model behind an HTTP API.

    `dialect` names the kind of server; "auto" goes by the host's name, or asks the server. `base_url` and `api_key`
    default to the dialect's own address and environment variables. `extra_body` is merged into every request, and a
    `None` in it removes a field. Requests beyond `max_connections` wait their turn, off the first-token clock.
    `api_version` selects Azure's dated API. An `http_client` is used as it is, and is left open.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        dialect: str = "auto",
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        proxy: str | None = None,
        http_client: httpx.AsyncClient | None = None,
        max_connections: int = 1000,
        api_version: str | None = None,
    ) -> None:
        from jsonrail.backends.remote._transport import Transport  # httpx is slow to import.

        _check_arguments(model, headers, extra_body, max_connections)
        self.model = model.strip()
        base_url = base_url or str(getattr(http_client, "base_url", ""))
        #: `None` until the server has been asked.
        self._named = _choose_dialect(dialect, base_url, api_version)
        self._dialect = self._named or DIALECTS["generic"]
        self._address = _address.locate(base_url, self._dialect, self.model, api_version)
        key = _address.environment_key(self._address, self._dialect) if api_key is None else api_key
        sent = _address.request_headers(self._address, self._dialect, key and _address.clean_key(key), headers or {})
        self._secrets = _address.secrets_of(self._address, {**getattr(http_client, "headers", {}), **sent})
        self._transport = Transport(
            self._address, sent, self._secrets, proxy=proxy, client=http_client, max_connections=max_connections
        )
        self._extra_body = dict(extra_body or {})
        self._identity: Identity | None = None
        self._identity_expires = -math.inf

    def __repr__(self) -> str:
        address = self._address
        base_url = f"{address.scheme}://{address.place}{address.api}"
        return f"Remote({self.model!r}, base_url={base_url!r}, dialect={self._named.name if self._named else 'auto'!r})"

    @property
    def name(self) -> str:
        return f"{self.model} at {self._address.place}"

    async def load(self) -> None:
        self._require_key()
        await self._transport.state()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        state = await self._transport.state()
        async with state.slots:
            async with state.turnstile:
                await anyio.lowlevel.checkpoint()
            yield

    async def profile(self) -> Profile:
        if self._named is None:
            await self.identify()
        return self._dialect.profile

    async def identify(self) -> Identity:
        """Ask the server for its kind, version and models, once. One that does not say in time counts as generic."""
        if self._identity and time.monotonic() < self._identity_expires:
            return self._identity
        await self.load()
        seconds_left = anyio.current_effective_deadline() - anyio.current_time()
        async with (await self._transport.state()).identifying:
            if self._identity is None or time.monotonic() >= self._identity_expires:
                known = self._named or (self._dialect if self._dialect.self_hosted else None)
                probe = Probe(self._transport, self._address, known)
                self._identity = await probe.run(min(_PROBE_SECONDS, seconds_left * _PROBE_SHARE_OF_DEADLINE))
                self._identity_expires = math.inf if probe.conclusive else time.monotonic() + _GUESS_SECONDS
                self._dialect = DIALECTS[self._identity.dialect].at_version(self._identity.version)
            return self._identity

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        self._require_key()
        body = self._body(request)  # What cannot be sent is refused before anything is.
        # Every release takes JSON in the same fields, so a named dialect needs its version only for the other kinds.
        if self._dialect.renamed_fields and not isinstance(request.constraint, JsonSchema | JsonObject | None):
            await self.identify()
            body = self._body(request)
        while True:
            answered = False
            try:
                async with aclosing(self._exchange(body, constrained=request.constraint is not None)) as deltas:
                    async for delta in deltas:
                        answered = answered or bool(delta.text or delta.reasoning or delta.refusal)
                        yield delta
                return
            except ServerError as error:
                change = None if answered or error.status not in (400, 422) else amendment(error.message, body)
                if change is None:
                    raise
            body = _merged(body, change)
            if change == {"stream_options": None}:
                self._extra_body |= change

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _exchange(self, body: Fields, *, constrained: bool) -> AsyncGenerator[Delta, None]:
        protocol = _PROTOCOLS[self._dialect.protocol]()
        async with self._transport.open(protocol.path(self._address), _encode(body)) as response:
            if response.status >= 300:
                complaint: object = await response.read_up_to(_ERROR_BYTES, _ERROR_SECONDS)
            else:
                try:
                    async with aclosing(read_reply(response, protocol, self.name, self._secrets)) as deltas:
                        async for delta in deltas:
                            yield delta
                    return
                except ErrorFrame as frame:
                    (complaint,) = frame.args
        error = classify(
            response.status,
            response.headers,
            complaint,
            constrained=constrained,
            server=self.name,
            secrets=self._secrets,
        )
        error.hint = self._own_hint(error) or error.hint
        raise error

    def _body(self, request: Request) -> Fields:
        dialect = self._dialect
        try:
            fields = _PROTOCOLS[dialect.protocol].body(request, dialect)
        except (AttributeError, LookupError, TypeError) as error:
            raise ConfigError(
                f"A message of the prompt is malformed ({type(error).__name__}: {error}).",
                hint='Use OpenAI\'s form: content is a string, or parts such as {"type": "text", "text": "..."}.',
            ) from error
        body = {"model": self.model, **fields, "stream": True, **dialect.constraint_fields(request.constraint)}
        return _merged(_merged(body, self._extra_body), request.extra_body)

    def _require_key(self) -> None:
        dialect = self._dialect
        if dialect.owns(self._address.host) and not self._transport.signs_in:
            raise AuthenticationError(
                f"There is no API key for {self.name}.",
                hint=f"Set {' or '.join(dialect.key_variables)}, or pass api_key."
                if self._address.scheme == "https"
                else f"{dialect.key_variables[0]} is not sent in the clear. Start base_url with https://.",
            )

    def _own_hint(self, error: JsonrailError) -> str | None:
        if isinstance(error, AuthenticationError) and error.status != 407 and not self._transport.signs_in:
            return "No key was sent. Pass api_key: a key in the environment goes only to its provider's own host."
        if isinstance(error, ModelNotFound) and self._identity and self._identity.models:
            return f"The server has {quote(', '.join(self._identity.models[:10]), ())}."
        return self._dialect.too_long_hint if isinstance(error, PromptTooLong) else None


def _check_arguments(model: object, headers: object, extra_body: object, max_connections: object) -> None:
    if not (isinstance(model, str) and model.strip()):
        raise ConfigError("Remote needs the model's name.", hint='Write Remote("my-model", base_url=...).')
    if "://" in model:
        raise ConfigError("The model's name is a URL.", hint='Write Remote("my-model", base_url="http://...").')
    for name, value in (("headers", headers), ("extra_body", extra_body)):
        if not isinstance(value, Mapping | None):
            raise ConfigError(f"{name} is a {type(value).__name__}.", hint="Pass a dict.")
    if not (isinstance(max_connections, int) and max_connections >= 1):
        raise ConfigError(f"max_connections is {max_connections!r}.", hint="Give a whole number from 1.")


def _choose_dialect(name: str, base_url: str, api_version: str | None) -> Dialect | None:
    # "llama.cpp" and "vLLM" are how the projects spell themselves.
    plain = "".join(filter(str.isalnum, str(name).lower()))
    if plain == "auto":
        by_host = dialect_of_host(_address.host_of(base_url)) if base_url else None
        return by_host or (DIALECTS["azure"] if api_version else None)
    if plain not in DIALECTS:
        raise ConfigError(f"Unknown dialect {name!r}.", hint=f"Use one of auto, {', '.join(DIALECTS)}.")
    return DIALECTS[plain]


def _merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> Fields:
    """One level deep, so that Ollama's `options` and the like are added to and not replaced."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(merged.get(name), Mapping) and name not in _WHOLE_FIELDS:
            merged[name] = {**merged[name], **value}
        else:
            merged[name] = value
    return merged


def _encode(body: Fields) -> bytes:
    try:
        text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"The request cannot be written as JSON: {error}.", hint="Use plain values in the messages and extra_body."
        ) from error
    return text.encode(errors="replace")


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal):
        return float(value)
    raise TypeError(f"it holds a {type(value).__name__}")
