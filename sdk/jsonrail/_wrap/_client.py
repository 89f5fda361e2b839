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
from jsonrail._wrap._call import WrappedCall
from jsonrail._wrap._connection import AsyncConnection, BlockingConnection, Connection
from jsonrail._wrap._job import OutputTypes
from jsonrail._wrap._requests import ChatRequest, ProgramRequest, ResponsesRequest
from jsonrail._wrap._server import Server
from jsonrail.backends.protocols import DIALECTS, Dialect, choose_dialect, dialect_of_address

T = TypeVar("T")

# The key of `extra_body` under which a call's `OutputTypes` travel. See `_carry_types`.
_TYPES_KEY = "jsonrail.types"
_REQUESTS: dict[str, type[ProgramRequest]] = {"/chat/completions": ChatRequest, "/responses": ResponsesRequest}
_REMEMBERED_SERVERS = 64


@dataclass(frozen=True)
class _Shared:
    """What a wrapped client and its `with_options` copies have in common."""

    unwrapped_class: type
    #: Without one, the client's class or its host decides.
    dialect: Dialect | None
    settings: Settings
    #: `max_attempts` was given, so it also caps the client's own retries.
    capped: bool
    #: A cached `_new_server`. Each model has its own, since a gateway may route each to another server.
    server: Callable[[httpx2.URL, str, Dialect | None], Server]
    portal: Portal = field(default_factory=Portal)


def guarded(client: T, dialect: str | Dialect, settings: Settings, *, capped: bool) -> T:
    """A copy of the client, whose class is a new subclass of the client's with one of the mixins below."""
    if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        raise ConfigError(
            f"Cannot wrap a {type(client).__name__}.", hint="Pass an OpenAI or AsyncOpenAI client, or an Azure one."
        )
    base = client._jsonrail.unwrapped_class if isinstance(client, _Guarded) else type(client)
    mixin = _Async if isinstance(client, openai.AsyncOpenAI) else _Blocking
    servers = functools.lru_cache(_REMEMBERED_SERVERS)(_new_server)
    shared = _Shared(base, choose_dialect(dialect), settings, capped, servers)
    copy: T = object.__new__(type(base.__name__, (mixin, base), {"_jsonrail": shared}))
    vars(copy).update(vars(client.copy()))
    return copy


class _Guarded:
    """What the async and the blocking mixin share."""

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
        types = _take_types(options)
        request = _program_request(options)
        if request is None:
            return None
        shared, client = self._jsonrail, cast("openai.OpenAI", self)
        model = str(request.body.get("model", "The model"))
        server = shared.server(client.base_url, model, shared.dialect or _dialect_of(client))
        settings = shared.settings
        if not request.checked:
            # A plain call is retried as often as the client itself would retry it.
            attempts = options.get_max_retries(client.max_retries) + 1
            if shared.capped:
                attempts = min(attempts, settings.max_attempts)
            settings = replace(settings, max_attempts=attempts)
        return WrappedCall(client, options, request, types, connection, server, settings)


class _Async(_Guarded):
    async def request(self, cast_to: Any, options: Any, *, stream: bool = False, stream_cls: Any = None) -> Any:
        client = cast(Any, super())
        call = self._call(options, lambda sent: AsyncConnection(client.request, sent))
        if call is None:
            return await client.request(cast_to, options, stream=stream, stream_cls=stream_cls)
        response = await call.start(_AsyncBody(call))
        return await client._process_response(**call.parsing_arguments(cast_to, response, stream, stream_cls))


class _Blocking(_Guarded):
    """The attempt loop is async, so it runs in a portal's thread."""

    def request(self, cast_to: Any, options: Any, *, stream: bool = False, stream_cls: Any = None) -> Any:
        client, shared = cast(Any, super()), self._jsonrail
        timeouts, own = shared.settings.timeouts, cast("openai.OpenAI", self).timeout
        call = self._call(options, lambda sent: BlockingConnection(client.request, sent, timeouts, own))
        if call is None:
            return client.request(cast_to, options, stream=stream, stream_cls=stream_cls)
        response = shared.portal.call(lambda: call.start(_BlockingBody(call, shared.portal)))
        return client._process_response(**call.parsing_arguments(cast_to, response, stream, stream_cls))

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


def _new_server(base_url: httpx2.URL, model: str, dialect: Dialect | None) -> Server:
    return Server(f"{model} at {base_url.netloc.decode()}", dialect)


def _dialect_of(client: openai.OpenAI) -> Dialect | None:
    if isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI):
        return DIALECTS["azure"]
    return dialect_of_address(client.base_url.host)


def _program_request(options: Any) -> ProgramRequest | None:
    """The request that the package's options describe, if it is of a kind that is guarded."""
    request_class = _REQUESTS.get(options.url)
    if request_class is None or options.method.lower() != "post" or not isinstance(options.json_data, Mapping):
        return None
    given = {**options.json_data, **(options.extra_json or {})}
    body = {key: value for key, value in given.items() if not isinstance(value, openai.Omit | openai.NotGiven)}
    # These cannot be streamed, or outlive the request by design.
    if body.get("background") or "audio" in body:
        return None
    return request_class(body)


def _take_types(options: Any) -> OutputTypes:
    """Take out of the options what `_carry_types` put in."""
    extra_body = dict(options.extra_json or {})
    if _TYPES_KEY not in extra_body:
        return OutputTypes()
    types: OutputTypes = extra_body.pop(_TYPES_KEY)
    options.extra_json = extra_body or None
    return types


def _carry_types(resource: T, argument: str) -> T:
    """The package turns Pydantic types into schemas before `request`, so they travel there in `extra_body`."""

    def carrying(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(**arguments: Any) -> Any:
            extra = arguments.get("extra_body") or {}
            if _TYPES_KEY not in extra:
                if arguments.get("tools"):
                    arguments["tools"] = list(arguments["tools"])  # It may be an iterator, and is read twice.
                types = OutputTypes.of(arguments.get(argument), arguments.get("tools") or ())
                if types != OutputTypes() and "response_id" not in arguments:
                    arguments["extra_body"] = {**extra, _TYPES_KEY: types}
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
