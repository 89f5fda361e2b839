"""A subclass of the caller's client that takes over two kinds of request.

All of the package's methods end in `client.request`. Stepping in there, and answering with an HTTP response of our own
making, leaves arguments, return types, stream helpers and raw responses to the package itself.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import httpx2
import openai

from jsonrail._client._portal import Portal
from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Settings
from jsonrail._wrap._api import Api
from jsonrail._wrap._call import WrappedCall
from jsonrail._wrap._chat import Chat
from jsonrail._wrap._connection import AsyncConnection, BlockingConnection, Connection
from jsonrail._wrap._job import Types
from jsonrail._wrap._responses import Responses
from jsonrail._wrap._server import Server
from jsonrail.backends.remote._dialects import DIALECTS, dialect_of_host

C = TypeVar("C")

_TYPES = "jsonrail.types"
_APIS: dict[str, type[Api]] = {"/chat/completions": Chat, "/responses": Responses}


@dataclass(frozen=True)
class _Shared:
    """What a wrapped client and its `with_options` copies have in common."""

    unwrapped: type
    dialect: str
    settings: Settings
    #: `max_attempts` was given, so it also caps the client's own retries.
    capped: bool
    #: By base URL and model, since a gateway may route each model to another server.
    server: Callable[[str, str, str | None], Server]
    portal: Portal = field(default_factory=Portal)


def guarded(client: C, dialect: str, settings: Settings, *, capped: bool) -> C:
    if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        raise ConfigError(
            f"Cannot wrap a {type(client).__name__}.", hint="Pass an OpenAI or AsyncOpenAI client, or an Azure one."
        )
    if dialect != "auto" and dialect not in DIALECTS:
        raise ConfigError(f"Unknown dialect {dialect!r}.", hint=f"Use one of auto, {', '.join(DIALECTS)}.")
    base = client._jsonrail.unwrapped if isinstance(client, _Guarded) else type(client)
    mixin = _Async if isinstance(client, openai.AsyncOpenAI) else _Blocking
    shared = _Shared(base, dialect, settings, capped, functools.lru_cache(64)(_server))
    copy: C = object.__new__(type(base.__name__, (mixin, base), {"_jsonrail": shared}))
    vars(copy).update(vars(client.copy()))
    return copy


class _Guarded:
    _jsonrail: _Shared

    @functools.cached_property
    def chat(self) -> Any:
        chat = cast(Any, super()).chat
        _carry_types(chat.completions, "response_format")
        return chat

    @functools.cached_property
    def responses(self) -> Any:
        return _carry_types(cast(Any, super()).responses, "text_format")

    def _call(self, options: Any, connection: Callable[[Any], Connection]) -> WrappedCall | None:
        """The guarded call for this request, or `None` if it passes through."""
        extra = dict(options.extra_json or {})
        types = extra.pop(_TYPES, None)
        if types:
            options.extra_json = extra or None
        api = _APIS.get(options.url)
        if api is None or options.method.lower() != "post" or not isinstance(options.json_data, Mapping):
            return None
        body = {**options.json_data, **extra}
        body = {key: value for key, value in body.items() if not isinstance(value, openai.Omit | openai.NotGiven)}
        # These cannot be streamed, or outlive the request by design.
        if body.get("background") or "audio" in body:
            return None
        shared, client = self._jsonrail, cast("openai.OpenAI", self)
        dialect = _dialect_of(client) if shared.dialect == "auto" else shared.dialect
        server = shared.server(str(client.base_url), str(body.get("model")), dialect)
        asked, settings = api(body), shared.settings
        if not asked.checked:
            own = options.get_max_retries(client.max_retries) + 1
            settings = replace(settings, max_attempts=min(own, settings.max_attempts) if shared.capped else own)
        return WrappedCall(client, options, asked, types or Types(), connection, server, settings)


class _Async(_Guarded):
    async def request(self, cast_to: Any, options: Any, *, stream: bool = False, stream_cls: Any = None) -> Any:
        client = cast(Any, super())
        call = self._call(options, lambda sent: AsyncConnection(client.request, sent))
        if call is None:
            return await client.request(cast_to, options, stream=stream, stream_cls=stream_cls)
        response = await call.start(_AsyncBody(call))
        return await client._process_response(**call.parsing(cast_to, response, stream, stream_cls))


class _Blocking(_Guarded):
    def request(self, cast_to: Any, options: Any, *, stream: bool = False, stream_cls: Any = None) -> Any:
        client, shared = cast(Any, super()), self._jsonrail
        timeouts, own = shared.settings.timeouts, cast("openai.OpenAI", self).timeout
        call = self._call(options, lambda sent: BlockingConnection(client.request, sent, timeouts, own))
        if call is None:
            return client.request(cast_to, options, stream=stream, stream_cls=stream_cls)
        response = shared.portal.call(lambda: call.start(_BlockingBody(call, shared.portal)))
        return client._process_response(**call.parsing(cast_to, response, stream, stream_cls))

    def close(self) -> None:
        self._jsonrail.portal.close()
        cast(Any, super()).close()


class _AsyncBody(httpx2.AsyncByteStream):
    def __init__(self, call: WrappedCall) -> None:
        self._call = call

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._call

    async def aclose(self) -> None:
        await self._call.aclose()


class _BlockingBody(httpx2.SyncByteStream):
    def __init__(self, call: WrappedCall, portal: Portal) -> None:
        self._call = call
        self._portal = portal

    def __iter__(self) -> Iterator[bytes]:
        return self._portal.iterate(self._call)

    def close(self) -> None:
        self._portal.finish(self._call.aclose)


def _server(base_url: str, model: str, dialect: str | None) -> Server:
    return Server(DIALECTS[dialect] if dialect else None)


def _dialect_of(client: openai.OpenAI) -> str | None:
    if isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI):
        return "azure"
    dialect = dialect_of_host(client.base_url.host)
    return dialect.name if dialect else None


def _carry_types(resource: C, argument: str) -> C:
    """The package turns Pydantic types into schemas before `request`, so they travel there in `extra_body`."""

    def carrying(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(**arguments: Any) -> Any:
            extra = arguments.get("extra_body") or {}
            if _TYPES not in extra:
                if arguments.get("tools"):
                    arguments["tools"] = list(arguments["tools"])
                types = Types.of(arguments.get(argument), arguments.get("tools") or ())
                if types != Types() and "response_id" not in arguments:
                    arguments["extra_body"] = {**extra, _TYPES: types}
            return method(**arguments)

        if not inspect.iscoroutinefunction(inspect.unwrap(method)):
            return call

        @functools.wraps(method)
        async def awaited(**arguments: Any) -> Any:
            return await call(**arguments)

        return awaited

    for name in ("create", "parse", "stream"):
        setattr(resource, name, carrying(getattr(resource, name)))
    return resource
