"""Lets a guarded call pass through the package's own `request` method, once and in the program's own terms.

Tracers and mocks patch `request`, and the package reports to its observers from there. They should see what the
program asked and what it got, and not the streamed and rewritten requests in between. So `request` is called on a
stand-in: a copy of the client that sends nothing, and that runs the guarded call where it would parse a response.

    program ─> request (patched or not) ─> stand-in ─> attempt loop ─> the client's own sending, for each attempt
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jsonrail._wrap._http import http


class StandIn:
    """A mixin for a client's class. `answer` takes the package's observation and the arguments for parsing."""

    base_url: Any

    def __init__(self, client: Any, answer: Callable[..., Any]) -> None:
        vars(self).update(vars(client))
        self._answer = answer
        #: The package's record of the call, which it keeps only for observers.
        self._observation: Any = None
        self._client = self  # Version 1 of the package calls `_client.send`, and later ones call `_send_request`.

    def _build_request(self, options: Any, **_: Any) -> http.Request:
        return http.Request("POST", self.base_url)

    def _process_response(self, **arguments: Any) -> Any:
        return self._answer(self._observation, **arguments)

    def _placeholder(self, request: http.Request, arguments: dict[str, Any]) -> http.Response:
        self._observation = arguments.get("observation")
        return http.Response(200, request=request)


class BlockingStandIn(StandIn):
    """Credentials are fetched, and requests are signed, only for the requests that are really sent."""

    def _prepare_options(self, options: Any) -> Any:
        return options

    def _prepare_request(self, request: http.Request) -> None:
        pass

    def _send_request(self, request: http.Request, **arguments: Any) -> http.Response:
        return self._placeholder(request, arguments)

    send = _send_request


class AsyncStandIn(StandIn):
    """The same for an async client."""

    async def _prepare_options(self, options: Any) -> Any:
        return options

    async def _prepare_request(self, request: http.Request) -> None:
        pass

    async def _send_request(self, request: http.Request, **arguments: Any) -> http.Response:
        return self._placeholder(request, arguments)

    send = _send_request
