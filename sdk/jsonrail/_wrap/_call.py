"""A wrapped call, run by the attempt loop and handed to the package as one clean HTTP response."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self

import anyio
import openai

from jsonrail._calls._loop import Call
from jsonrail._calls.recovery._endpoint import Endpoint
from jsonrail._client._tracebacks import shorten
from jsonrail._types._errors import ConnectionFailed, DeadlineExceeded, Runaway, ServerError, Truncated
from jsonrail._types._events import Restart
from jsonrail._wrap._backend import ClientBackend, KnownServer
from jsonrail._wrap._connection import Connection
from jsonrail._wrap._errors import with_openai_class
from jsonrail._wrap._http import http
from jsonrail._wrap._job import WrappedJob
from jsonrail._wrap._observers import Observers
from jsonrail._wrap._policy import CallPolicy
from jsonrail._wrap._reply import WrappedReply
from jsonrail._wrap._requests import ProgramRequest
from jsonrail._wrap._resources import OutputTypes
from jsonrail.backends._protocols import Fields
from jsonrail_schema import JsonrailError

# By this header the package asks itself for a raw response. It is meant for our response, not the server's.
_RAW_HEADER = "X-Stainless-Raw-Response"
_RETRY_COUNT_HEADER = "x-stainless-retry-count"
_FRAMING_HEADERS = ("content-length", "content-encoding", "content-type", "transfer-encoding")


class WrappedCall(http.AsyncByteStream):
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
        server: KnownServer,
        policy: CallPolicy,
        observers: Observers,
    ) -> None:
        self._options = options
        self._connection = connection
        self._policy = policy
        self._observers = observers
        self._streamed = request.streamed
        self._url = client.base_url.join(options.url.lstrip("/"))
        self._headers = dict(options.headers or {})
        self._raw_header = self._headers.pop(_RAW_HEADER, None)
        self.timeouts = policy.settings.timeouts
        try:
            job = WrappedJob(request, types, server, policy)
        except JsonrailError as error:
            raise with_openai_class(error, http.Request("POST", self._url), dict) from error.__cause__

        backend = ClientBackend(client, self._connect, request, server, policy, observers)
        endpoints = [Endpoint(backend, server.avoided)]
        self._call: Call[WrappedReply[Any]] = Call(endpoints, job, self._can_retry, self._report_retry)
        self._steps = self._call.steps()
        #: The frames that `start` had to read before it could return a stream.
        self._first: list[Fields] | None = None
        self._has_ended = False
        #: The invalid reply that the program is given, with `on_invalid="return"`.
        self._returned: WrappedReply[Any] | None = None
        #: It is set while a task waits for the next frames.
        self._reading: anyio.CancelScope | None = None

    @property
    def reply(self) -> WrappedReply[Any]:
        return self._returned or self._call.reply

    async def start(self, body: http.AsyncByteStream | http.SyncByteStream) -> http.Response:
        """Run until there is a whole reply or, for a stream, a first chunk. The rest then comes through `body`."""
        frames = await self._next() or []
        if self._streamed:
            self._first = frames
            return self._response("text/event-stream", stream=body)
        while (more := await self._next()) is not None:
            frames += more
        return self._response("application/json", content=json.dumps(self.reply.whole(frames)).encode())

    def parsing_arguments(self, response: http.Response) -> dict[str, Any]:
        """Our part of the arguments with which the package turns a response into its return value."""
        retries_taken = len([attempt for attempt in self._call.attempts if attempt.error])
        return {"options": self._options_for_parsing(), "response": response, "retries_taken": retries_taken}

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        frames = self._first or await self._next()
        self._first = None
        if frames is not None:
            return b"".join(map(self.reply.encode, frames))
        if self._has_ended or not self.reply.trailer:
            raise StopAsyncIteration
        self._has_ended = True
        return self.reply.trailer

    async def aclose(self) -> None:
        if self._reading:
            # Another task or thread is waiting for a chunk. It hangs up as it unwinds.
            self._reading.cancel()
        else:
            await self._steps.aclose()

    def _connect(self, body: Fields) -> Connection:
        headers = self._headers
        if all(name.lower() != _RETRY_COUNT_HEADER for name in headers):
            headers = {**headers, _RETRY_COUNT_HEADER: str(len(self._call.attempts))}
        # The loop does the retrying, or attempts would multiply.
        sent = {"json_data": body, "extra_json": None, "headers": headers, "max_retries": 0}
        return self._connection(self._options.model_copy(update=sent))

    def _can_retry(self, error: JsonrailError) -> bool:
        return not self._call.replies or self._call.reply.can_be_retried

    async def _report_retry(self, error: JsonrailError, delay: float) -> None:
        if isinstance(error, DeadlineExceeded) or (isinstance(error, ServerError) and error.retryable):
            attempt = len(self._call.attempts)
            max_retries = self._policy.server_retries or self._policy.settings.max_attempts - 1
            await self._observers.retrying(error, delay, attempt, max(max_retries, attempt))

    def _options_for_parsing(self) -> Any:
        """The package's `parse` methods make their typed result in the option `post_parser`."""
        post_parser, reply = self._options.post_parser, self.reply
        if self._streamed or not callable(post_parser):
            return self._options
        restoring = {"post_parser": lambda whole: reply.with_classes_restored(post_parser(whole))}
        return self._options.model_copy(update=restoring)

    async def _next(self) -> list[Fields] | None:
        """The next frames for the program, or `None` once the call is over."""
        try:
            with anyio.CancelScope() as self._reading:
                async for step in self._steps:
                    if not isinstance(step, Restart):
                        return step
                return None
        except JsonrailError as error:
            if (frames := self._frames_in_place_of(error)) is not None:
                return frames
            self._observers.gave_up(error)
            shorten(error)
            raise self._with_openai_class(error) from error.__cause__
        finally:
            self._reading = None
        raise self._with_openai_class(ConnectionFailed("The stream was closed while it was being read."))

    def _frames_in_place_of(self, error: JsonrailError) -> list[Fields] | None:
        """With `on_invalid="return"`, the frames that leave a failed call to the program's own checks, if any do."""
        if not self._policy.returns_invalid or not self._call.replies:
            return None
        candidates: list[WrappedReply[Any]] = [self.reply] if self.reply.has_streamed_a_document else self._call.replies
        for reply in candidates[::-1]:
            if reply.was_finished:
                self._returned = reply
                return reply.unchecked_rest()
        if not self.reply.has_streamed_a_document:
            return None
        # It cannot be retried, so it ends as it would unwrapped: at the token limit, or where the server ended it.
        if isinstance(error, Runaway):
            return self.reply.cut_off()
        return [] if isinstance(error, Truncated) else None

    def _with_openai_class(self, error: JsonrailError) -> JsonrailError:
        return with_openai_class(error, http.Request("POST", self._url), lambda: self.reply.cut_completion())

    def _response(self, content_type: str, **body: Any) -> http.Response:
        """A response with our body and the server's headers."""
        served = self.reply.reader.response
        request = http.Request("POST", str(served.request.url), headers=served.request.headers.raw)
        if isinstance(self._raw_header, str):
            request.headers[_RAW_HEADER] = self._raw_header
        headers = [(name, value) for name, value in served.headers.raw if name.decode().lower() not in _FRAMING_HEADERS]
        response = http.Response(
            200, headers=[*headers, (b"content-type", content_type.encode())], request=request, **body
        )
        response.elapsed = timedelta(seconds=self._call.timings.total)
        return response
