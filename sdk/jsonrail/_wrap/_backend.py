"""The caller's OpenAI client as a backend."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Any

import httpx
import httpx2
import openai

from jsonrail._types._errors import ConnectionFailed, ServerError
from jsonrail._wrap._api import Api, Frames, Json
from jsonrail._wrap._connection import Connection
from jsonrail._wrap._job import WrappedJob
from jsonrail._wrap._server import Server, as_spoken
from jsonrail.backends._base import Backend, Delta, Profile, Request
from jsonrail.backends.remote._chat import amendment
from jsonrail.backends.remote._failures import classify, request_id
from jsonrail.backends.remote._framing import DONE, BadFrame, Framer, known_shape
from jsonrail_schema import JsonrailError


class ClientBackend(Backend):
    """Serves one call. A request's `extra_body` is its whole body."""

    def __init__(
        self, client: openai.OpenAI, connect: Callable[[Json], Connection], api: Api, job: WrappedJob, server: Server
    ) -> None:
        self._name = f"{api.body.get('model', 'The model')} at {client.base_url.netloc.decode()}"
        self._secrets = [client.api_key] if client.api_key else []
        self._client = client
        self._connect = connect
        self._api = api
        self._job = job
        self._server = server
        # The package lets a plain stream end where it will, and leaves events of failure to the caller.
        self._passes_through = api.live and not api.checked
        #: The server's latest response.
        self.response: httpx2.Response | None = None

    @property
    def name(self) -> str:
        return self._name

    async def profile(self) -> Profile:
        return as_spoken(self._server.dialect, self._api).profile

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        body = dict(request.extra_body)
        while True:
            try:
                async with aclosing(self._exchange(body, request)) as deltas:
                    async for delta in deltas:
                        yield delta
                return
            except ServerError as error:
                # A server that refuses what we added, a stream or its usage, is asked as the caller would have.
                ours = not self._api.live and not self._job.reply.began and error.status in (400, 422)
                change = (amendment(error.message, body) if ours else None) or {}
                if "stream_options" not in change:
                    raise
            body = {name: value for name, value in body.items() if name not in change}

    async def _exchange(self, body: Json, request: Request) -> AsyncGenerator[Delta, None]:
        connection, framer, reply = self._connect(body), Framer(), self._job.reply
        try:
            self.response = response = await connection.open()
            while True:
                data = await connection.read()
                with known_shape():
                    frames, done, failure = self._sorted(framer.close() if data is None else framer.feed(data))
                    summary = reply.summarise(frames)
                    self._server.notice(response.headers, frames)
                summary.request_id = request_id(response.headers)
                yield summary
                if failure:
                    raise self._in_stream(failure, response, request)
                if done or data is None:
                    break
            await connection.drain()
        except openai.APIStatusError as error:
            self._server.notice(error.response.headers)
            raise self._classified(error.status_code, error.response, error.response.content, request) from error
        except (httpx2.TimeoutException, httpx.TimeoutException) as error:
            raise self._lost(error) from openai.APITimeoutError(response.request)
        except (openai.APIConnectionError, httpx2.RequestError, httpx.RequestError) as error:
            raise self._lost(error) from error
        except BadFrame as error:
            raise ServerError(f"{self.name} sent {error}.", hint="Check any proxy.", retryable=True) from error
        finally:
            await connection.aclose()
        if framer.stray and not reply.began:
            raise ServerError(
                f"{self.name} answered with something other than a model's reply.",
                hint="Check the client's base_url, and whether a proxy wants you to sign in.",
            )
        yield Frames(finish="stop" if self._passes_through or (done and not self._api.checked) else reply.verdict())

    def _sorted(self, received: Iterable[Any]) -> tuple[list[Json], bool, Json | None]:
        """The frames up to the end of the stream, whether that came, and the error that it was, if any."""
        frames: list[Json] = []
        for frame in received:
            if frame is DONE:
                return frames, True, None
            if frame.get("error") or frame.get("object") == "error":
                return frames, True, frame
            if frame.get("type") in ("response.failed", "error") and not self._passes_through:
                return frames, True, {"error": frame["response"].get("error")} if "response" in frame else frame
            frames += self._job.reply.frames_of(frame)
        return frames, False, None

    def _lost(self, error: Exception) -> ConnectionFailed:
        return ConnectionFailed(
            f"The connection to {self.name} failed: {type(error.__cause__ or error).__name__}.",
            hint="Check the client's base_url and timeout, and that the server is running.",
            retryable=True,
        )

    def _in_stream(self, frame: Json, response: httpx2.Response, request: Request) -> JsonrailError:
        error = self._classified(200, response, frame, request)
        if self._api.live:
            error.__cause__ = openai.APIError(error.message, response.request, body=frame.get("error", frame))
        else:
            # The caller asked for no stream, and so expects this as a status.
            status = getattr(error, "status", None) or 400
            failed = httpx2.Response(status, headers=response.headers, request=response.request)
            error.__cause__ = self._client._make_status_error(error.message, body=frame, response=failed)
        return error

    def _classified(self, status: int, response: httpx2.Response, body: object, request: Request) -> JsonrailError:
        constrained = request.constraint is not None
        return classify(
            status, response.headers, body, constrained=constrained, server=self.name, secrets=self._secrets
        )
