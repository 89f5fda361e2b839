"""The program's OpenAI client as a backend. It sends no probe, so wrapping adds no kind of request."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import lru_cache, partial

import anyio
import httpx
import openai

from jsonrail._calls.recovery._avoided import Avoided
from jsonrail._types._errors import ConnectionFailed
from jsonrail._wrap._connection import Connection
from jsonrail._wrap._frames import DeltaWithFrames, reader_for
from jsonrail._wrap._http import http
from jsonrail._wrap._observers import Observers
from jsonrail._wrap._policy import CallPolicy
from jsonrail._wrap._requests import ProgramRequest, WrappedRequest
from jsonrail.backends._base import Backend, Delta, JsonObject, JsonSchema, Profile, Request
from jsonrail.backends._protocols import (
    GENERIC,
    Amender,
    Dialect,
    Fields,
    Rejection,
    ResponseHead,
    dialect_of_reply,
    profile_of,
)

logger = logging.getLogger("jsonrail")

_REMEMBERED_WARNINGS = 1024


class KnownServer:
    """One model at one address. Without a dialect, it counts as generic until a reply shows what it is."""

    def __init__(self, base_url: http.URL, model: str, dialect: Dialect | None) -> None:
        self.name = f"{model} at {base_url.netloc.decode()}"
        self.avoided = Avoided()
        self.amender = Amender(partial(logger.warning, "%s %s.", self.name))
        self._dialect = dialect
        #: Logs a warning, unless it has been logged lately.
        self.warn_once = lru_cache(_REMEMBERED_WARNINGS)(partial(logger.warning, "%s"))

    def dialect_for(self, request: ProgramRequest) -> Dialect:
        """The dialect, speaking the request's protocol. The package has neither Anthropic's own nor Ollama's."""
        dialect = self._dialect or GENERIC
        return dialect if dialect.api == request.api else replace(dialect, api=request.api)

    def profile_for(self, request: ProgramRequest) -> Profile:
        profile = profile_of(self.dialect_for(request))
        if not request.checked:
            # A chat may rely on the server to forget its oldest turns.
            return replace(profile, cuts_prompts=False)
        if request.functions:
            # Servers refuse a grammar beside tools.
            return replace(profile, takes=profile.takes & {JsonSchema, JsonObject})
        return profile

    def notice(self, headers: Mapping[str, str], frame: Fields | None = None) -> None:
        """Learn the dialect from the marks that self-hosted servers leave on their replies."""
        self._dialect = self._dialect or dialect_of_reply(headers, frame)


class ClientBackend(Backend):
    """Serves one call. Each of its errors has as its cause the one that the package would have raised."""

    def __init__(
        self,
        client: openai.OpenAI,
        connect: Callable[[Fields], Connection],
        request: ProgramRequest,
        server: KnownServer,
        policy: CallPolicy,
        observers: Observers,
    ) -> None:
        self._client = client
        self._connect = connect
        self._request = request
        self._server = server
        self._reply_timeout = policy.reply_timeout
        self._observers = observers
        self.model = request.body.get("model")
        self.provider = server.dialect_for(request).name

    @property
    def name(self) -> str:
        return self._server.name

    async def profile(self) -> Profile:
        return self._server.profile_for(self._request)

    def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        assert isinstance(request, WrappedRequest)
        return self._server.amender.stream(request.body, partial(self._send, request), self._request.fixed_fields)

    async def _send(self, request: Request, body: Fields) -> AsyncGenerator[Delta, None]:
        """Make one HTTP request, and yield a delta for each read from the network."""
        connection = self._connect(body)
        deadline = anyio.current_time() + self._reply_timeout if self._reply_timeout else None
        self._observers.sending()
        try:
            response = await connection.open()
            self._observers.answered(response)
            reader = reader_for(self._request, response)
            read = partial(_read, connection, deadline)
            async with aclosing(reader.deltas(self._head(response, request), read)) as deltas:
                async for delta in deltas:
                    assert isinstance(delta, DeltaWithFrames)
                    self._server.notice(response.headers, delta.frames[0] if delta.frames else None)
                    yield delta
            if reader.ended_by_server:
                await connection.drain()
        except Rejection as rejection:
            rejection.error.__cause__ = self._package_error(rejection, response)
            raise
        except openai.APIStatusError as error:
            self._observers.answered(error.response)
            self._server.notice(error.response.headers)
            refusal = self._head(error.response, request).rejection(error.response.content)
            refusal.error.__cause__ = error
            raise refusal from None
        except (http.TimeoutException, httpx.TimeoutException) as error:
            raise self._lost(error) from openai.APITimeoutError(response.request)
        except (openai.APIConnectionError, http.RequestError, httpx.RequestError) as error:
            raise self._lost(error) from error
        finally:
            await connection.aclose()

    def _head(self, response: http.Response, request: Request) -> ResponseHead:
        # A function gives each request its own key, so the client's latest one may be another.
        sent = (response.request.headers.get(name, "").rpartition(" ")[2] for name in ("authorization", "api-key"))
        secrets = list(filter(None, [self._client.api_key, *sent]))
        constrained, has_tools = request.constraint is not None, bool(request.tools)
        return ResponseHead(response.status_code, response.headers, self.name, secrets, constrained, has_tools)

    def _package_error(self, rejection: Rejection, response: http.Response) -> openai.APIError:
        """The package's error for one inside a 200 stream."""
        message, frame = rejection.error.message, rejection.body
        assert isinstance(frame, dict)
        if self._request.streamed:
            return openai.APIError(message, response.request, body=frame.get("error", frame))
        # The program asked for no stream, and so expects this as a status.
        failed = http.Response(rejection.status, headers=response.headers, request=response.request)
        return self._client._make_status_error(message, body=frame, response=failed)

    def _lost(self, error: Exception) -> ConnectionFailed:
        return ConnectionFailed(
            f"The connection to {self.name} failed: {type(error.__cause__ or error).__name__}.",
            hint="Check the client's base_url and timeout, and that the server is running.",
            retryable=True,
        )


async def _read(connection: Connection, deadline: float | None) -> bytes:
    if deadline is None:
        return await connection.read()
    if anyio.current_time() < deadline:
        with anyio.CancelScope(deadline=deadline):
            return await connection.read()
    raise http.ReadTimeout("The reply was not whole within the client's timeout.")
