"""One streamed request through the caller's own client, which may be async or blocking."""

from __future__ import annotations

import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

import anyio
from openai._base_client import SyncAPIClient

from jsonrail._threads._waiting import Worker
from jsonrail._types._options import Timeouts
from jsonrail._wrap._http import http
from jsonrail._wrap._sender import sender_for

R = TypeVar("R")

_DRAIN_SECONDS = 0.1


class Connection(Protocol):
    """One request and its response."""

    async def open(self) -> http.Response:
        """Send the request, and wait for the response's headers."""

    async def read(self) -> bytes:
        """Wait for more of the body. It is empty at the end."""

    async def aclose(self) -> None:
        """Hang up, whatever state the request is in."""

    async def drain(self) -> None:
        """Read the end of the body, which follows the last frame at once, so that the connection is used again."""
        with anyio.move_on_after(_DRAIN_SECONDS):
            await self.read()


class AsyncConnection(Connection):
    """`request` is the client's own method of that name, and `options` is its argument."""

    def __init__(self, request: Callable[..., Any], options: Any) -> None:
        self._request = request
        self._options = options
        self._response: http.Response | None = None
        self._chunks: AsyncIterator[bytes]

    async def open(self) -> http.Response:
        response: http.Response = await self._request(http.Response, self._options, stream=True)
        self._response, self._chunks = response, response.aiter_bytes()
        return response

    async def read(self) -> bytes:
        return await anext(self._chunks, b"")

    async def aclose(self) -> None:
        if self._response:
            with anyio.CancelScope(shield=True):
                await self._chunks.aclose()  # type: ignore[attr-defined]
                await self._response.aclose()


class BlockingConnection(Connection):
    """Blocks in a worker thread, which a deadline abandons. Whichever side is last closes the response.

    `phases` are the program's own timeouts.
    """

    def __init__(self, client: Any, options: Any, timeouts: Timeouts, phases: dict[str, float | None]) -> None:
        self._request: Callable[..., Any] = partial(SyncAPIClient.request, sender_for(client, self._note))
        self._options = options
        self._response: http.Response | None = None
        self._chunks: Iterator[bytes]
        self._worker = Worker()
        self._lock = threading.Lock()
        #: A worker thread is inside a blocking call.
        self._blocked = False
        self._closed = False
        # Before the headers there is no socket to shut down, so only a timeout frees an abandoned thread.
        if timeouts.first_token and timeouts.between_tokens:
            longest = max(timeouts.first_token, timeouts.between_tokens) + 1
            capped = {phase: min(seconds or longest, longest) for phase, seconds in phases.items()}
            options.timeout = http.Timeout(**capped)

    async def open(self) -> http.Response:
        return await self._in_thread(self._open)

    async def read(self) -> bytes:
        return await self._in_thread(lambda: next(self._chunks, b""))

    async def aclose(self) -> None:
        self._worker.stop()
        with self._lock:
            self._closed = True
            if self._response and self._blocked:
                _interrupt(self._response)
            elif self._response:
                self._response.close()

    def _note(self, response: http.Response) -> None:
        self._response = response

    def _open(self) -> http.Response:
        response: http.Response = self._request(http.Response, self._options, stream=True)
        self._response, self._chunks = response, response.iter_bytes()
        return response

    async def _in_thread(self, work: Callable[[], R]) -> R:
        def run() -> R:
            self._blocked = True
            try:
                return work()
            finally:
                with self._lock:
                    self._blocked = False
                    if self._closed and self._response:
                        self._response.close()

        return await self._worker.run(run)


def _interrupt(response: http.Response) -> None:
    """Wake a thread that is blocked on the socket. Under HTTP/2 other requests share it, so it is left alone."""
    stream = response.extensions.get("network_stream")
    if stream and response.http_version != "HTTP/2":
        with suppress(OSError):
            stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
