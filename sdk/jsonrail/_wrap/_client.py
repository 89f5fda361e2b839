"""A subclass of the caller's client that takes over two kinds of request.

All of the package's methods end in `client.request`. Stepping in there, and answering with an HTTP response of our own
making, leaves arguments, return types, stream helpers and raw responses to the package itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import openai
from openai._base_client import AsyncAPIClient

from jsonrail._client._portal import Portal
from jsonrail._types._errors import ConfigError
from jsonrail._wrap._backend import KnownServer
from jsonrail._wrap._call import WrappedCall
from jsonrail._wrap._connection import AsyncConnection, BlockingConnection, Connection
from jsonrail._wrap._http import OPENAI_VERSION, http
from jsonrail._wrap._observers import Observers, unobserved
from jsonrail._wrap._policy import CallPolicy, timeout_phases
from jsonrail._wrap._requests import ChatRequest, ResponsesRequest
from jsonrail._wrap._resources import OutputTypes, carry_types, take_types
from jsonrail._wrap._stand_in import AsyncStandIn, BlockingStandIn
from jsonrail.backends._protocols import DIALECTS, Dialect, choose_dialect, dialect_of_address

T = TypeVar("T")

_REQUESTS: dict[str, type[ChatRequest | ResponsesRequest]] = {
    "/chat/completions": ChatRequest,
    "/responses": ResponsesRequest,
}
_REMEMBERED_SERVERS = 64
_OLDEST_VERSION = (1, 109)


@dataclass(frozen=True)
class _SharedState:
    """What a wrapped client and its `with_options` copies have in common."""

    unwrapped_class: type
    stand_in_class: Any
    #: Without one, the client's class or its host decides.
    dialect: Dialect | None
    policy: CallPolicy
    #: A cached `KnownServer`. Each model has its own, since a gateway may route each to another server.
    server: Callable[[http.URL, str, Dialect | None], KnownServer]
    portal: Portal = field(default_factory=Portal)


def wrapped_copy(client: T, dialect: str | Dialect, policy: CallPolicy) -> T:
    """A copy of the client, whose class is a new subclass of the client's with one of the mixins below."""
    if OPENAI_VERSION < _OLDEST_VERSION:
        raise ConfigError(f"wrap does not work with openai {openai.__version__}.", hint="Install 1.109 or later.")
    if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        raise ConfigError(
            f"Cannot wrap a {type(client).__name__}.", hint="Pass an OpenAI or AsyncOpenAI client, or an Azure one."
        )
    base = client._jsonrail.unwrapped_class if isinstance(client, _WrappedClient) else type(client)
    is_async = isinstance(client, openai.AsyncOpenAI)
    client_mixin = _AsyncWrappedClient if is_async else _BlockingWrappedClient
    stand_in_mixin = AsyncStandIn if is_async else BlockingStandIn
    stand_in_class = type(base.__name__, (stand_in_mixin, base), {})
    servers = functools.lru_cache(_REMEMBERED_SERVERS)(KnownServer)
    shared = _SharedState(base, stand_in_class, choose_dialect(dialect), policy, servers)
    wrapped_class = type(base.__name__, (client_mixin, base), {"_jsonrail": shared})
    copy: T = object.__new__(wrapped_class)
    vars(copy).update(vars(client.copy()))
    return copy


class _WrappedClient:
    """What the async and the blocking mixin share."""

    _jsonrail: _SharedState
    _answer: Callable[..., Any]

    @functools.cached_property
    def chat(self) -> Any:
        chat = cast(Any, super()).chat
        carry_types(chat.completions, "response_format")
        return chat

    @functools.cached_property
    def responses(self) -> Any:
        return carry_types(cast(Any, super()).responses, "text_format")

    def _own_request(self, options: Any) -> Callable[..., Any]:
        """The package's `request` method, bound to a stand-in if this request is guarded."""
        types = take_types(options)
        if not _is_guarded(options):
            return cast(Callable[..., Any], cast(Any, super()).request)
        stand_in = self._jsonrail.stand_in_class(self, functools.partial(self._answer, types))
        return cast(Callable[..., Any], cast(Any, super(type(stand_in), stand_in)).request)

    def _call(
        self, types: OutputTypes, observation: Any, options: Any, connection: Callable[[Any], Connection]
    ) -> WrappedCall:
        shared, client = self._jsonrail, cast("openai.OpenAI", self)
        request = _REQUESTS[options.url](_body(options))
        model = str(request.body.get("model", "The model"))
        server = shared.server(client.base_url, model, shared.dialect or _dialect_of(client))
        policy = shared.policy.for_call(client, options, request)
        observers = Observers(client, observation)
        call = WrappedCall(client, options, request, types, connection, server, policy, observers)
        types.current_reply = lambda: call.reply
        return call


class _AsyncWrappedClient(_WrappedClient):
    async def request(self, cast_to: Any, options: Any, **arguments: Any) -> Any:
        return await self._own_request(options)(cast_to, options, **arguments)

    async def _answer(self, types: OutputTypes, observation: Any, *, options: Any, **parsing: Any) -> Any:
        send = functools.partial(AsyncAPIClient.request, cast(Any, unobserved(self)))
        call = self._call(types, observation, options, lambda sent: AsyncConnection(send, sent))
        response = await call.start(body=call)
        return await cast(Any, self)._process_response(**parsing | call.parsing_arguments(response))


class _BlockingWrappedClient(_WrappedClient):
    """The attempt loop is async, so it is called through a portal."""

    def request(self, cast_to: Any, options: Any, **arguments: Any) -> Any:
        return self._own_request(options)(cast_to, options, **arguments)

    def _answer(self, types: OutputTypes, observation: Any, *, options: Any, **parsing: Any) -> Any:
        portal, phases = self._jsonrail.portal, timeout_phases(self, options)

        def connection(sent: Any) -> Connection:
            return BlockingConnection(unobserved(self), sent, call.timeouts, phases)

        call = self._call(types, observation, options, connection)
        response = portal.call(lambda: call.start(_BlockingBody(call, portal)))
        return cast(Any, self)._process_response(**parsing | call.parsing_arguments(response))

    def close(self) -> None:
        self._jsonrail.portal.close()
        cast(Any, super()).close()


class _BlockingBody(http.SyncByteStream):
    def __init__(self, call: WrappedCall, portal: Portal) -> None:
        self._call = call
        self._portal = portal

    def __iter__(self) -> Iterator[bytes]:
        return self._portal.iterate(self._call)

    def close(self) -> None:
        if self._portal.started:
            self._portal.finish(self._call.aclose)


def _dialect_of(client: openai.OpenAI) -> Dialect | None:
    if isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI):
        return DIALECTS["azure"]
    return dialect_of_address(client.base_url.host)


def _is_guarded(options: Any) -> bool:
    if options.url not in _REQUESTS or options.method.lower() != "post" or not isinstance(options.json_data, Mapping):
        return False
    body = _body(options)
    # These cannot be streamed, or outlive the request by design.
    return not (body.get("background") or body.get("audio"))


def _body(options: Any) -> dict[str, Any]:
    """The body that the package would send for its record of a request."""
    given = {**options.json_data, **(options.extra_json or {})}
    return {key: value for key, value in given.items() if not isinstance(value, openai.Omit | openai.NotGiven)}
