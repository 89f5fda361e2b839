"""The backend for models behind HTTP."""

from __future__ import annotations

import copy
import json
import logging
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import anyio
import anyio.lowlevel

from jsonrail._threads._waiting import SharedSemaphore
from jsonrail._types._errors import (
    AuthenticationError,
    ConfigError,
    ConstraintRefused,
    ModelNotFound,
    PromptTooLong,
    ServerError,
)
from jsonrail.backends._base import Backend, Delta, JsonObject, JsonSchema, Profile, Request
from jsonrail.backends._protocols import (
    DIALECTS,
    GENERIC,
    PROTOCOLS,
    Amender,
    Api,
    Dialect,
    DialectName,
    Fields,
    MisplacedAnswer,
    Rejection,
    ReplyReader,
    ResponseHead,
    Route,
    at_version,
    choose_dialect,
    dialect_of_address,
    for_model,
    is_self_hosted,
    owns_host,
    profile_of,
    quote,
    with_extra_body,
)
from jsonrail.backends._protocols._messages import parts_of
from jsonrail.backends._remote._address import Address, default_url, locate, split_url
from jsonrail.backends._remote._arguments import Arguments, checked, replaced
from jsonrail.backends._remote._clouds import CloudAccount, cloud_account
from jsonrail.backends._remote._credentials import Credentials, Key, KeyFunction
from jsonrail.backends._remote._identify import Identity, ServerProbe
from jsonrail_schema import JsonrailError

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("jsonrail")

_PROBE_SECONDS = 3.0
_PROBE_SHARE_OF_DEADLINE = 0.25
# A server that was slow or failing when it was probed is asked again after this long.
_GUESS_SECONDS = 30.0
# This much of an error's body is read, for at most this long.
_ERROR_BYTES, _ERROR_SECONDS = 1 << 16, 2.0
# The end of the body follows the last frame at once. Reading it lets the connection be used again.
_END_BYTES, _END_SECONDS = 4096, 0.1


class _NeedsResponses(Exception):
    """The server has refused a chat request, and has named the Responses API as the way to make it."""

    def __init__(self, refusal: JsonrailError) -> None:
        self.refusal = refusal


class _Site:
    """Where a backend's arguments point. Its copies share this, unless their arguments could point elsewhere."""

    def __init__(self, arguments: Arguments) -> None:
        given = arguments["base_url"] or str(getattr(arguments["http_client"], "base_url", ""))
        self.was_given = bool(given)
        #: The dialect that the arguments name or imply. Without one, the server is asked.
        self.named = choose_dialect(arguments["dialect"]) or _implied_dialect(given, arguments["api_version"])
        #: A cloud needs none, since its region tells.
        self.url = given or default_url(self.named or GENERIC)
        #: The dialect that a probe has found for certain.
        self.found: Dialect | None = None

    def is_at(self, other: _Site) -> bool:
        if self.url and other.url:
            return split_url(self.url) == split_url(other.url)
        return not (self.url or other.url) and self.named == other.named


class Remote(Backend):
    """A model behind an HTTP API.

    Args:
        model: The model's name, which is required. On Azure, the deployment's name.
        base_url: By default, the dialect's environment variable, and then its usual address.
        api_key: A string or a `SecretStr`. By default, the dialect's environment variable; `""` sends none. For tokens
            that expire, pass a function, sync or async, which is called before each request.
        dialect: The kind of server, as a name or a `Dialect`. "auto" goes by the host's name, or asks the server.
        api: The wire protocol, if not the dialect's own: "chat", "responses", "anthropic", "ollama", "gemini" or
            "bedrock". A `base_url` that ends in `/responses` selects that one.
        headers: Headers for every request.
        extra_body: Fields that are merged into every request, one level deep. A `None` removes a field.
        proxy: A proxy's URL. By default the usual environment variables apply, except to loopback addresses.
        http_client: Your own client. It is used as it is, and is left open.
        max_connections: Further requests wait for their turn, which does not count against the first-token deadline.
        api_version: Selects Azure's dated API.
        rpm: A known limit, in requests a minute. A client spaces its requests to stay within it.
        tpm: The same, in tokens a minute.
        project: The Google Cloud project, on Vertex. By default, `GOOGLE_CLOUD_PROJECT` or that of the credentials.
        region: The region, on Vertex or Bedrock. By default, the cloud's own environment variable.
        credentials: Credentials of google-auth, or a session of boto3 or botocore. By default, what that library finds.

    Raises:
        ConfigError: An argument cannot be used. Creating a `Remote` makes no request.
    """

    def __init__(
        self,
        model: str = "",
        *,
        base_url: str | None = None,
        api_key: Key | KeyFunction | None = None,
        dialect: DialectName | Dialect = "auto",
        api: Api | None = None,
        headers: Mapping[str, Key] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        proxy: str | None = None,
        http_client: httpx.AsyncClient | None = None,
        max_connections: int = 1000,
        api_version: str | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        project: str | None = None,
        region: str | None = None,
        credentials: object | None = None,
    ) -> None:
        arguments = Arguments(
            model=model,
            base_url=base_url,
            api_key=api_key,
            dialect=dialect,
            api=api,
            headers=headers,
            extra_body=extra_body,
            proxy=proxy,
            http_client=http_client,
            max_connections=max_connections,
            api_version=api_version,
            rpm=rpm,
            tpm=tpm,
            project=project,
            region=region,
            credentials=credentials,
        )
        self._set_up(arguments, _Site(arguments), None)

    def replace(self, **changes: Unpack[Arguments]) -> Self:
        """Return a backend with other arguments, such as one tenant's `api_key`, `model` or `headers`.

        It has rate limits of its own. At the same host it uses this backend's connections, which only this one closes.
        At another address it has none of this one's keys, secret headers or `credentials`.

        Raises:
            ConfigError: An argument cannot be used.
        """
        site = self._site
        if self._differs(self._arguments | changes, "base_url", "dialect", "http_client", "api_version"):
            site = _Site(self._arguments | changes)
        other = copy.copy(self)
        other._set_up(replaced(self._arguments, changes, is_another_address=not site.is_at(self._site)), site, self)
        return other

    def _set_up(self, arguments: Arguments, site: _Site, original: Remote | None) -> None:
        """Apply the arguments. What they have in common with those of an `original` is shared with that."""
        from jsonrail.backends._remote._transport import Connections, Transport  # httpx is slow to import.

        self._arguments = arguments = checked(arguments)
        self.model: str = arguments["model"].strip()
        self.rpm, self.tpm = arguments["rpm"], arguments["tpm"]
        self._slots = SharedSemaphore(arguments["max_connections"])
        self._site, self._named = site, site.named
        known, client, api_version = site.named or GENERIC, arguments["http_client"], arguments["api_version"]

        self._account: CloudAccount | None
        if original and original._site is site and not original._differs(arguments, "project", "region", "credentials"):
            self._account = original._account
        else:
            project, region = arguments["project"], arguments["region"]
            self._account = cloud_account(known, site.url, project, region, arguments["credentials"])
        url = self._account.usual_url() if self._account and not site.url else site.url
        self._api = arguments["api"] or _implied_api(url) or (None if site.was_given else _own_api(known, url))
        self._use_dialect(known)
        self._address = address = locate(url, self._dialect, self.model, api_version)
        #: Azure's dated API has its Responses endpoint under another path.
        self._responses_path = locate(url, replace(self._dialect, api="responses"), self.model, api_version).path
        #: Whether the model is known to need the Responses API, for requests with tools and for those without.
        self._needs_responses = {True: self._takes_tools_only_on_responses(), False: False}

        headers, client_headers = arguments["headers"] or {}, getattr(client, "headers", {})
        self._credentials = Credentials(
            address, self._dialect, arguments["api_key"], headers, client_headers, self._account
        )
        self.fetch_key = self._credentials.fetch_key
        self._has_credentials = self._credentials.present or bool(getattr(client, "auth", None))
        lender = original if original and original._connects_like(address, arguments) else None
        self._connections: Connections = (
            lender._connections if lender else Connections(address, arguments["proxy"], client)
        )
        self._owns_connections = lender is None
        self._transport = Transport(address, self._credentials, self._connections)

        self._extra_body = arguments["extra_body"] or {}
        self._amender = Amender(partial(logger.warning, "%s %s.", self.name))
        self._identity: Identity | None = None
        self._identity_expires = -math.inf
        self._listing_refusal: JsonrailError | None = None

    def _differs(self, arguments: Arguments, *names: str) -> bool:
        return any(arguments.get(name) != self._arguments.get(name) for name in names)

    def _connects_like(self, address: Address, arguments: Arguments) -> bool:
        is_same_host = (address.scheme, address.place) == (self._address.scheme, self._address.place)
        return is_same_host and not self._differs(arguments, "proxy", "http_client")

    def __repr__(self) -> str:
        address = self._address
        base_url = f"{address.scheme}://{address.place}{address.path}"
        dialect = self._named.name if self._named else "auto"
        api = f", api={self._api!r}" if self._api else ""
        return f"Remote({self.model!r}, base_url={base_url!r}, dialect={dialect!r}{api})"

    @property
    def name(self) -> str:
        return f"{self.model} at {self._address.place}"

    @property
    def options(self) -> Mapping[str, Any]:
        return {"extra_body": {**(self._named or GENERIC).extra_body, **self._extra_body} or None}

    async def load(self) -> None:
        self._require_key()
        await self._connections.state()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        state = await self._connections.state()
        async with self._slots.enter():
            async with state.starts_per_turn:
                await anyio.lowlevel.checkpoint()
            yield

    async def profile(self) -> Profile:
        if self._named is None and self._identity is None and self._site.found:
            self._use_dialect(self._site.found)
        elif self._named is None:
            await self._identify()
        return profile_of(self._dialect)

    async def identify(self) -> Identity:
        """Ask the server for its kind, version and models, once. One that does not say in time counts as generic.

        Raises:
            AuthenticationError: The server does not list its models for this key.
            ConnectionFailed: There is no server at the address.
        """
        identity = await self._identify()
        if self._listing_refusal:
            self._identity_expires = -math.inf  # The key may be a token, and the next one may work.
            self._improve_hint(self._listing_refusal)
            raise self._listing_refusal
        return identity

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        self._require_key()
        request = with_extra_body(request, self._dialect.extra_body, self._extra_body)
        dialect = self._dialect_for(request)
        body = self._body(request, dialect)  # What cannot be sent is refused before anything is.
        # Every release takes JSON in the same fields, so a named dialect needs its version only for the other kinds.
        is_json = isinstance(request.constraint, JsonSchema | JsonObject | None)
        if self._dialect.quirks.renamed_constraints and not is_json:
            await self._identify()
            dialect = self._dialect_for(request)
            body = self._body(request, dialect)
        if request.tools:
            await self._require_tool_support()
        if self._dialect.quirks.capabilities_path and _has_image(request):
            await self._require_vision(self._dialect.quirks.capabilities_path)
        try:
            async with aclosing(self._amended(request, dialect, body)) as deltas:
                async for delta in deltas:
                    yield delta
            return
        except _NeedsResponses as needs:
            refusal = needs.refusal
        dialect = replace(dialect, api="responses")
        try:
            async with aclosing(self._amended(request, dialect, self._body(request, dialect))) as deltas:
                async for delta in deltas:
                    self._needs_responses[bool(request.tools)] = True
                    yield delta
        except ServerError as error:
            if error.status in (404, 405):  # A gateway has passed the refusal on, but lacks that API itself.
                raise refusal from error
            raise

    async def aclose(self) -> None:
        if self._owns_connections:
            await self._connections.aclose()

    def _use_dialect(self, dialect: Dialect) -> None:
        self._dialect = for_model(dialect, self.model, self._api)
        self.provider = dialect.name

    async def _identify(self) -> Identity:
        """A call goes on after a refusal, since a key that may not list the models may still use one."""
        if identity := self._fresh_identity():
            return identity
        await self.load()
        seconds_left = anyio.current_effective_deadline() - anyio.current_time()
        state = await self._connections.state()
        async with state.identifying:
            # Another call may have probed the server while this one waited.
            return self._fresh_identity() or await self._probe(seconds_left * _PROBE_SHARE_OF_DEADLINE)

    def _fresh_identity(self) -> Identity | None:
        return self._identity if time.monotonic() < self._identity_expires else None

    async def _probe(self, seconds: float) -> Identity:
        # An earlier probe may have found the kind of server, and then run out of time before its version.
        found_earlier = self._dialect if is_self_hosted(self._dialect) else None
        probe = ServerProbe(self._transport, self._address, self._named or found_earlier)
        identity = self._identity = await probe.run(min(_PROBE_SECONDS, seconds))
        self._identity_expires = math.inf if probe.conclusive else time.monotonic() + _GUESS_SECONDS
        self._listing_refusal = probe.refusal
        found = at_version(probe.dialect, identity.version)
        self._use_dialect(found)
        if probe.conclusive and not probe.refusal:
            self._site.found = found
        return identity

    def _takes_tools_only_on_responses(self) -> bool:
        """Only the provider's own host is sure to have that API. Any other server is first asked for a chat."""
        models = self._dialect.quirks.responses_models
        return bool(models and re.match(models, self.model) and owns_host(self._dialect, self._address.host))

    def _dialect_for(self, request: Request) -> Dialect:
        if self._api is None and self._needs_responses[bool(request.tools)]:
            return replace(self._dialect, api="responses")
        return self._dialect

    def _body(self, request: Request, dialect: Dialect) -> Fields:
        return PROTOCOLS[dialect.api].body(self.model, request, dialect)

    def _amended(self, request: Request, dialect: Dialect, body: Fields) -> AsyncGenerator[Delta, None]:
        send = partial(self._send, request, dialect)
        return self._amender.stream(body, send, request.extra_body.keys(), PROTOCOLS[dialect.api].required)

    async def _send(self, request: Request, dialect: Dialect, body: Fields) -> AsyncGenerator[Delta, None]:
        """Send the body, and again for as long as the server pauses its reply and asks for that."""
        protocol = PROTOCOLS[dialect.api]
        base_path = self._address.path if dialect.api == self._dialect.api else self._responses_path
        if self._account:
            base_path = await self._account.base_path(base_path, signed=self._credentials.signs)
        reader = protocol.reader_for(self.model, request, dialect)
        while True:
            route = protocol.route(base_path, body, dialect)
            async with aclosing(self._send_once(request, dialect, route, reader)) as deltas:
                async for delta in deltas:
                    yield delta
            if reader.continuation is None:
                return
            body = {**body, **reader.continuation}
            reader.resume()

    async def _send_once(
        self, request: Request, dialect: Dialect, route: Route, reader: ReplyReader
    ) -> AsyncGenerator[Delta, None]:
        """Make one HTTP request, and yield a delta for each read from the network."""
        try:
            async with self._transport.open(route.path, _encode(route.body), request.key) as response:
                head = ResponseHead(
                    response.status,
                    response.headers,
                    self.name,
                    response.secrets,
                    constrained=request.constraint is not None,
                    has_tools=bool(request.tools),
                )
                if response.status >= 300:
                    rejection = head.rejection(await response.read_up_to(_ERROR_BYTES, _ERROR_SECONDS))
                    if self._api is None and dialect.api == "chat" and rejection.asks_for_responses:
                        raise _NeedsResponses(rejection.error)
                    raise rejection
                misplaced = MisplacedAnswer(request)
                async with aclosing(reader.deltas(head, response.read)) as deltas:
                    async for delta in deltas:
                        if misplaced.watching:
                            misplaced.restore(delta)
                        yield delta
                if not response.ended:
                    await response.read_up_to(_END_BYTES, _END_SECONDS)
        except Rejection as rejected:
            self._improve_hint(rejected.error)
            raise

    async def _require_tool_support(self) -> None:
        """Refuse tools on behalf of a server that would accept them, and then never give a call."""
        version_page = self._dialect.quirks.version_page
        if version_page is None or version_page.lacks_tools is None:
            return
        await self._identify()
        if not self._dialect.quirks.takes_tools:
            raise ConstraintRefused(
                f"{self.name} is not set up for tool calls.",
                hint="Start it with the tool parser and the chat template for your model.",
            )

    async def _require_vision(self, path: str) -> None:
        """Refuse an image on behalf of a server that would answer as if it were not there."""
        page, _ = await ServerProbe(self._transport, self._address, self._dialect).page(
            self._address.root + path, _encode({"model": self.model})
        )
        if "vision" not in (page.get("capabilities") or ["vision"]):
            raise ServerError(f"{self.name} reads no images.", hint="Use a model with vision, or send the text.")

    def _require_key(self) -> None:
        if not self._has_credentials and owns_host(self._dialect, self._address.host):
            raise self._credentials.missing_key(self.name)

    def _improve_hint(self, error: JsonrailError) -> None:
        """Replace the general hint, where what is known of this server gives a better one."""
        if isinstance(error, AuthenticationError) and error.status != 407 and not self._has_credentials:
            error.hint = "No key was sent. Pass api_key: a key in the environment goes only to its provider's own host."
        elif isinstance(error, ModelNotFound) and self._identity and self._identity.models:
            error.hint = f"The server has {quote(', '.join(self._identity.models[:10]), ())}."
        elif isinstance(error, PromptTooLong) and self._dialect.quirks.too_long_hint:
            error.hint = self._dialect.quirks.too_long_hint


def _has_image(request: Request) -> bool:
    return any(
        message.get("images") or any(part["type"] == "image_url" for part in parts_of(message))
        for message in request.messages
    )


def _implied_dialect(base_url: str, api_version: str | None) -> Dialect | None:
    if base_url:
        url = split_url(base_url)
        if dialect := dialect_of_address(url.hostname or "", url.path):
            return dialect
    return DIALECTS["azure"] if api_version else None


def _implied_api(base_url: str | None) -> Api | None:
    if base_url and split_url(base_url).path.endswith("/responses"):
        return "responses"
    return None


def _own_api(dialect: Dialect, url: str | None) -> Api | None:
    """A dialect that is only like a provider keeps to the compatible protocol."""
    return dialect.quirks.own_api if url and owns_host(dialect, split_url(url).hostname or "") else None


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
