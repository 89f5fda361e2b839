"""A wrapped call, run by the attempt loop and handed to the package as one clean HTTP response."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self

import anyio
import httpx2
import openai

from jsonrail._types._errors import ConnectionFailed
from jsonrail._types._options import Settings
from jsonrail._wrap._backend import ClientBackend
from jsonrail._wrap._connection import Connection
from jsonrail._wrap._errors import for_both
from jsonrail._wrap._job import OutputTypes, WrappedJob
from jsonrail._wrap._requests import ProgramRequest
from jsonrail._wrap._server import Server
from jsonrail.backends.protocols import Fields
from jsonrail.calls._endpoint import Endpoint
from jsonrail.calls._loop import Call
from jsonrail.calls._traits import CallTraits
from jsonrail.guard import Restart
from jsonrail_schema import JsonrailError

# By these two the package asks itself for a raw response. They are meant for our response, not the server's.
_RAW_HEADER, _CAST_HEADER = "X-Stainless-Raw-Response", "____stainless_override_cast_to"
_FRAMING_HEADERS = ("content-length", "content-encoding", "content-type", "transfer-encoding")


class WrappedCall:
    """One call of the program's. As an async iterator, it is the body of a streamed response.

    `options` is the package's own record of the request, and `connection` sends such a record.
    """

    def __init__(
        self,
        client: openai.OpenAI,
        options: Any,
        request: ProgramRequest,
        types: OutputTypes,
        connection: Callable[[Any], Connection],
        server: Server,
        settings: Settings,
    ) -> None:
        self._options = options
        self._streamed = request.streamed
        self._url = client.base_url.join(options.url.lstrip("/"))
        headers = dict(options.headers or {})
        self._raw = {name: headers.pop(name) for name in (_RAW_HEADER, _CAST_HEADER) if name in headers}
        try:
            self._job = WrappedJob(request, types, server, settings)
        except JsonrailError as error:
            raise for_both(error, httpx2.Request("POST", self._url), {}) from error.__cause__

        def connect(body: Fields) -> Connection:
            # The loop does the retrying, or attempts would multiply.
            sent = {"json_data": body, "extra_json": None, "headers": headers, "max_retries": 0}
            return connection(options.model_copy(update=sent))

        self._backend = ClientBackend(client, connect, request, self._job, server)
        traits = CallTraits(kind=request.kind, large=self._job.is_large)
        self._call = Call([Endpoint(self._backend, server.avoided)], self._job, settings, traits)
        self._steps = self._call.steps()
        #: The frames that `start` had to read before it could return a stream.
        self._first: list[Fields] | None = None
        self._trailer = self._job.reply.trailer
        #: It is set while a task waits for the next frames.
        self._reading: anyio.CancelScope | None = None

    async def start(self, body: httpx2.AsyncByteStream | httpx2.SyncByteStream) -> httpx2.Response:
        """Run until there is a whole reply or, for a stream, a first chunk. The rest then comes through `body`."""
        frames = await self._next() or []
        if self._streamed:
            self._first = frames
            self._call.committed = True
            return self._response("text/event-stream", stream=body)
        while (more := await self._next()) is not None:
            frames += more
        return self._response("application/json", content=json.dumps(self._job.reply.whole(frames)).encode())

    def parsing_arguments(
        self, cast_to: Any, response: httpx2.Response, stream: bool, stream_cls: Any
    ) -> dict[str, Any]:
        """The arguments with which the package turns a response into its return value."""
        return {
            "cast_to": self._raw.get(_CAST_HEADER, cast_to),
            "options": self._options_for_parsing(),
            "response": response,
            "stream": stream,
            "stream_cls": stream_cls,
            "retries_taken": len([attempt for attempt in self._call.attempts if attempt.error]),
        }

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        frames = self._first or await self._next()
        self._first = None
        if frames is not None:
            return b"".join(map(self._job.reply.encode, frames))
        trailer, self._trailer = self._trailer, b""
        if not trailer:
            raise StopAsyncIteration
        return trailer

    async def aclose(self) -> None:
        if self._reading:
            # Another task or thread is waiting for a chunk. It hangs up as it unwinds.
            self._reading.cancel()
        else:
            await self._steps.aclose()

    def _options_for_parsing(self) -> Any:
        """The package's `parse` methods make their typed result in the option `post_parser`."""
        post_parser, reply = self._options.post_parser, self._job.reply
        if self._streamed or not callable(post_parser):
            return self._options

        def parse(completion: Any) -> Any:
            parsed = post_parser(completion)
            reply.restore_classes(parsed)
            return parsed

        return self._options.model_copy(update={"post_parser": parse})

    async def _next(self) -> list[Fields] | None:
        """The next frames for the program, or `None` once the call is over."""
        try:
            with anyio.CancelScope() as self._reading:
                async for step in self._steps:
                    if not isinstance(step, Restart):
                        return step
                return None
            raise ConnectionFailed("The stream was closed while it was being read.")
        except JsonrailError as error:
            both = for_both(error, httpx2.Request("POST", self._url), self._job.reply.cut_completion())
            raise both from both.__cause__
        finally:
            self._reading = None

    def _response(self, content_type: str, **body: Any) -> httpx2.Response:
        """A response with our body and the server's headers."""
        served = self._backend.response
        assert served
        request = httpx2.Request("POST", str(served.request.url), headers=served.request.headers.raw)
        request.headers.update({name: value for name, value in self._raw.items() if isinstance(value, str)})
        headers = [(name, value) for name, value in served.headers.raw if name.decode().lower() not in _FRAMING_HEADERS]
        response = httpx2.Response(
            200, headers=[*headers, (b"content-type", content_type.encode())], request=request, **body
        )
        response.elapsed = timedelta(seconds=self._call.timings.total)
        return response
