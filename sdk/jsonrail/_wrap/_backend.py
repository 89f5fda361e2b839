"""The caller's OpenAI client as a backend."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import httpx
import httpx2
import openai

from jsonrail._errors import ConnectionFailed, ServerError
from jsonrail._wrap._api import Api, Frames, Json
from jsonrail._wrap._connection import Connection
from jsonrail._wrap._job import WrappedJob
from jsonrail.backends._base import Backend, Delta, Profile, Request
from jsonrail.backends.remote._chat import amendment
from jsonrail.backends.remote._failures import classify, request_id
from jsonrail.backends.remote._framing import DONE, BadFrame, Framer
from jsonrail_schema import JsonrailError


class ClientBackend(Backend):
    """Serves one call. A request's `extra_body` is its whole body."""

    def __init__(
        self, client: openai.OpenAI, connect: Callable[[Json], Connection], api: Api, job: WrappedJob, profile: Profile
    ) -> None:
        self._name = f"{api.body.get('model', 'The model')} at {client.base_url.netloc.decode()}"
        self._secrets = [client.api_key] if client.api_key else []
        self._connect = connect
        self._api = api
        self._job = job
        self._profile = profile
        #: The server's latest response.
        self.response: httpx2.Response | None = None

    @property
    def name(self) -> str:
        return self._name

    async def profile(self) -> Profile:
        return self._profile

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        try:
            async with aclosing(self._exchange(request)) as deltas:
                async for delta in deltas:
                    yield delta
            return
        except ServerError as error:
            body = dict(request.extra_body)
            # We asked for the usage and the caller did not, so a server that refuses that is asked again without.
            if self._api.live or "stream_options" not in (amendment(error.message, body) or {}):
                raise
        del body["stream_options"]
        async with aclosing(self._exchange(replace(request, extra_body=body))) as deltas:
            async for delta in deltas:
                yield delta

    async def _exchange(self, request: Request) -> AsyncGenerator[Delta, None]:
        connection, framer = self._connect(dict(request.extra_body)), Framer()
        try:
            self.response = response = await connection.open()
            done = False
            while not done:
                data = await connection.read()
                frames, done, failure = self._sorted(framer.close() if data is None else framer.feed(data))
                yield self._summary(frames, response)
                if failure:
                    raise self._in_stream(failure, response, request)
                done = done or data is None
            await connection.drain()
        except openai.APIStatusError as error:
            raise self._classified(error.status_code, error.response, error.response.content, request) from error
        except (openai.APIConnectionError, httpx2.RequestError, httpx.RequestError) as error:
            raise ConnectionFailed(
                f"The connection to {self.name} failed: {type(error.__cause__ or error).__name__}.",
                hint="Check the client's base_url and timeout, and that the server is running.",
                retryable=True,
            ) from error
        except BadFrame as error:
            raise ServerError(f"{self.name} sent {error}.", hint="Check any proxy.", retryable=True) from error
        finally:
            await connection.aclose()
        if framer.stray and not self._job.reply.began:
            raise ServerError(
                f"{self.name} answered with something other than a model's reply.",
                hint="Check the client's base_url, and whether a proxy wants you to sign in.",
            )
        if self._api.live and not self._job.checked:
            # The package lets such a stream end where it will.
            yield Frames(finish="stop")

    def _sorted(self, received: Iterable[Any]) -> tuple[list[Json], bool, Json | None]:
        """The frames up to the end of the stream, whether that came, and the error that it was, if any."""
        frames: list[Json] = []
        for frame in received:
            if frame is DONE:
                return frames, True, None
            if not isinstance(frame, dict):
                raise BadFrame("a frame of an unknown shape")
            if frame.get("type") == "response.failed":
                return frames, True, {"error": frame["response"].get("error")}
            if frame.get("error") or "error" in (frame.get("type"), frame.get("object")):
                return frames, True, frame
            frames += self._job.reply.frames_of(frame)
        return frames, False, None

    def _summary(self, frames: list[Json], response: httpx2.Response) -> Frames:
        try:
            summary = self._job.reply.summarise(frames)
        except (AttributeError, LookupError, TypeError) as error:
            raise BadFrame("a frame of an unknown shape") from error
        summary.request_id = request_id(response.headers)
        return summary

    def _in_stream(self, frame: Json, response: httpx2.Response, request: Request) -> JsonrailError:
        error = self._classified(200, response, frame, request)
        error.__cause__ = openai.APIError(error.message, response.request, body=frame.get("error", frame))
        return error

    def _classified(self, status: int, response: httpx2.Response, body: object, request: Request) -> JsonrailError:
        constrained = request.constraint is not None
        return classify(
            status, response.headers, body, constrained=constrained, server=self.name, secrets=self._secrets
        )
