"""HTTP, and the one place that knows httpx. It has no timeouts: the attempt loop owns the clocks and cancels us."""

from __future__ import annotations

import asyncio
import ssl
import time
import urllib.request
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sized
from contextlib import asynccontextmanager, suppress
from functools import cache
from operator import attrgetter
from typing import cast

import anyio
import anyio.lowlevel
import httpx

from jsonrail._threads._caller import keeping_the_loop
from jsonrail._types._errors import ConfigError, ConnectionFailed
from jsonrail.backends._protocols import quote
from jsonrail.backends._remote._address import Address
from jsonrail.backends._remote._credentials import Credentials, SignedHeaders

_IDLE_SECONDS = 30.0
_STARTS_PER_TURN = 8
# A read stops joining chunks once it has this many bytes.
_JOINED_BYTES = 1 << 15
# More than the framing between two HTTP chunks, so that a longer backlog is sure to hold some of the body.
_FRAMING_BYTES = 32
_NETWORK_ERRORS = (httpx.RequestError, OSError)
_CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


class Transport:
    """Makes HTTP requests to one server, with one set of credentials."""

    def __init__(self, address: Address, credentials: Credentials, connections: Connections) -> None:
        self._address = address
        self._credentials = credentials
        self._connections = connections
        self._client = connections.client

    @asynccontextmanager
    async def open(
        self, path: str, body: bytes | None = None, key: str | None = None
    ) -> AsyncIterator[TransportResponse]:
        """POST the body, or else GET. Redirects are not followed, so a key goes to one host."""
        if self._client is not None and self._client.is_closed:
            raise ConfigError(
                "The http_client has been closed.", hint="Keep it open for as long as the Remote is used."
            )
        signed = await self._credentials.for_request(path, body, key)
        state = await self._connections.state()
        pool, response = state.take_idle(), None
        try:
            if pool is not None:
                # A server may close a kept connection just as we use it again, and llama-server often does.
                with suppress(ConnectionFailed):
                    response = await self._send(pool, path, body, signed)
            if response is None:
                if self._client is None:
                    pool = pool or self._connections.new_pool()
                response = await self._send(pool, path, body, signed)
            yield response
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    if response is not None:
                        await response.aclose()
                finally:
                    if pool is not None:
                        await state.release(pool, reusable=response is not None and response.ended)

    @staticmethod
    def had_connected(error: ConnectionFailed) -> bool:
        """Whether there was a connection to lose."""
        return not isinstance(error.__cause__, _CONNECT_ERRORS)

    def failure(self, error: Exception, secrets: Iterable[str]) -> ConnectionFailed:
        """Our error for one of the network's."""
        reason = quote(str(error) or type(error).__name__, secrets).rstrip(".")
        place = self._address.place
        if proxy := self._connections.proxy:
            place += f" through the proxy {proxy.url.host}"
        if not isinstance(error, _CONNECT_ERRORS):
            hint = "Look in the server's log, and check any proxy on the way."
            return ConnectionFailed(f"The connection to {place} was lost: {reason}.", hint=hint, retryable=True)
        if _was_refused(error):
            reason = "the connection was refused"
        retryable, hint = True, "Check that the server is running, and that base_url is right."
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            retryable, hint = False, "To trust a private authority, set SSL_CERT_FILE to its certificate."
        elif "WRONG_VERSION_NUMBER" in reason or "RECORD_LAYER_FAILURE" in reason:
            retryable, hint = False, "The server seems to speak plain HTTP. Start base_url with http://."
        return ConnectionFailed(f"Could not connect to {place}: {reason}.", hint=hint, retryable=retryable)

    async def _send(
        self, pool: httpx.AsyncHTTPTransport | None, path: str, body: bytes | None, signed: SignedHeaders
    ) -> TransportResponse:
        """Send through a pool of ours or, without one, through the caller's client."""
        url = self._address.url(path)
        method = "GET" if body is None else "POST"
        try:
            if pool is not None:
                request = httpx.Request(method, url, headers=signed.headers, content=body)
                request.stream = _Body(request.content)
                response = await pool.handle_async_request(request)
            else:
                assert self._client is not None
                request = self._client.build_request(method, url, headers=signed.headers, content=body, timeout=None)
                response = await self._client.send(request, stream=True, follow_redirects=False)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ConfigError("base_url is not a valid URL.", hint="Check the spelling of its host.") from error
        except _NETWORK_ERRORS as error:
            raise self.failure(error, signed.secrets) from error
        return TransportResponse(response, self, signed.secrets)


class Connections:
    """The connections to one host, or else the caller's `client`. They know no key, so many backends can share them."""

    def __init__(self, address: Address, proxy: str | None, client: httpx.AsyncClient | None) -> None:
        if client is not None and not isinstance(client, httpx.AsyncClient):
            raise ConfigError(f"http_client is a {type(client).__name__}.", hint="Pass an httpx.AsyncClient.")
        if client is not None and proxy:
            raise ConfigError("There is both a proxy and an http_client.", hint="Set the proxy on the http_client.")
        self.client = client
        self.proxy = None if client else _proxy(proxy or _environment_proxy(address))
        self._is_encrypted = address.scheme == "https"
        self._loops: dict[object, LoopState] = {}

    async def state(self) -> LoopState:
        """What belongs to the running event loop. The first use reads certificates and imports the network code."""
        loop = anyio.lowlevel.current_token()
        state = self._loops.get(loop)
        if state is None:
            self._forget_closed_loops()
            state = LoopState()
            if self.client is None:
                self.new_pool()  # Its slow first use and its errors belong here, where no clock is running.
            self._loops[loop] = state
            state.lifetime = self._lifetime(loop, state)
            await anext(state.lifetime)
        return state

    async def aclose(self) -> None:
        if state := self._loops.get(anyio.lowlevel.current_token()):
            await state.lifetime.aclose()

    def new_pool(self) -> httpx.AsyncHTTPTransport:
        limits = httpx.Limits(max_connections=1, keepalive_expiry=_IDLE_SECONDS)
        try:
            context = _ssl_context(needed=self._is_encrypted)
            return httpx.AsyncHTTPTransport(verify=context, proxy=self.proxy, limits=limits)
        except ImportError as error:
            raise ConfigError("A SOCKS proxy needs another package.", hint='Run: pip install "httpx[socks]"') from error
        except OSError as error:
            raise ConfigError(f"The certificates cannot be read: {error}.", hint="Check SSL_CERT_FILE.") from error

    def _forget_closed_loops(self) -> None:
        """A loop that is closed by hand skips `_lifetime`. Its sockets close once nothing refers to them."""
        for loop in list(self._loops):
            native = getattr(loop, "native_token", loop)  # Before anyio 4.11 the token is the loop itself.
            if isinstance(native, asyncio.AbstractEventLoop) and native.is_closed():
                self._loops.pop(loop, None)

    async def _lifetime(self, loop: object, state: LoopState) -> AsyncGenerator[None, None]:
        # An event loop closes its generators before it ends. That is our chance to close sockets that nobody else did.
        try:
            with keeping_the_loop(state):
                yield
        finally:
            self._loops.pop(loop, None)
            await state.aclose()


class _Body(httpx.AsyncByteStream):
    """httpx sends a body from a generator, which a cancelled write leaves for the garbage collector to close."""

    def __init__(self, data: bytes) -> None:
        self._unsent = [data]

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if not self._unsent:
            raise StopAsyncIteration
        return self._unsent.pop()


class LoopState:
    """The connections and locks of one event loop.

    An httpx pool scans all its connections at every request, which is quadratic in bulk, so each connection has a pool
    to itself. Closing that pool is also the one sure way to close a socket after a cancellation.
    """

    #: Closing this generator closes the connections. See `Connections._lifetime`.
    lifetime: AsyncGenerator[None, None]

    def __init__(self) -> None:
        #: Thousands of requests begun in one turn of the loop would spend their deadlines waiting for each other's CPU.
        self.starts_per_turn = anyio.Semaphore(_STARTS_PER_TURN)
        self.identifying = anyio.Semaphore(1)
        #: The pools whose connections can be used again, each with the time since which it is idle, oldest first.
        self._idle: deque[tuple[float, httpx.AsyncHTTPTransport]] = deque()
        self._closed = False

    def take_idle(self) -> httpx.AsyncHTTPTransport | None:
        return self._idle.pop()[1] if self._idle else None

    async def release(self, pool: httpx.AsyncHTTPTransport, *, reusable: bool) -> None:
        if reusable and not self._closed:
            self._idle.append((time.monotonic(), pool))
        else:
            await pool.aclose()
        while self._idle and self._idle[0][0] < time.monotonic() - _IDLE_SECONDS:
            await self._idle.popleft()[1].aclose()

    async def aclose(self) -> None:
        self._closed = True
        while pool := self.take_idle():
            await pool.aclose()


class TransportResponse:
    """A response whose body is still to be read."""

    def __init__(self, response: httpx.Response, transport: Transport, secrets: frozenset[str]) -> None:
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers
        #: What the request gave away, which an error must not repeat.
        self.secrets = secrets
        #: The body has been read to its end.
        self.ended = False
        self._response = response
        self._transport = transport
        self._chunks = cast("AsyncGenerator[bytes, None]", response.aiter_bytes())
        self._failure: Exception | None = None
        self._backlog = _receive_buffer(response)

    async def read(self) -> bytes:
        """Wait for more of the body, and return all that has arrived. It is empty at the end."""
        chunks, size, backlog = [], 0, self._backlog
        try:
            async for chunk in self._chunks:
                chunks.append(chunk)
                size += len(chunk)
                if backlog is None or len(backlog) <= _FRAMING_BYTES or size >= _JOINED_BYTES:
                    break
            else:
                self.ended = self._failure is None
        except _NETWORK_ERRORS as error:
            self._failure = error
        # What came before a failure is returned first, and the next read raises.
        if self._failure is not None and not chunks:
            raise self._transport.failure(self._failure, self.secrets) from self._failure
        return b"".join(chunks)

    async def read_up_to(self, limit: int, seconds: float) -> bytes:
        """As much of a short body as comes in time."""
        body = bytearray()
        with anyio.move_on_after(seconds), suppress(ConnectionFailed):
            while len(body) < limit and (data := await self.read()):
                body += data
        return bytes(body[:limit])

    async def aclose(self) -> None:
        await self._response.aclose()
        if self._backlog is not None and not self.ended:
            # httpx nests generators without closing them. Reading from the closed socket unwinds them all now, where
            # the garbage collector would start a task for each.
            with suppress(*_NETWORK_ERRORS, httpx.StreamError):
                async for _ in self._chunks:
                    pass
        await self._chunks.aclose()


def _receive_buffer(response: httpx.Response) -> Sized | None:
    """The buffer of httpcore's HTTP parser, whose length tells whether more of the body has already arrived.

    This is private, and there is no public way to the same end. httpx yields one HTTP chunk, which is one token, at a
    time, and has no read that does not wait: cancelling a read closes the connection. A task that reads ahead into a
    queue would do, but a backend is a generator, which must not yield from inside a task group. Passing tokens on
    singly takes four to five times the CPU when they come faster than they are read. That is also all that happens
    where the buffer is not found, as under HTTP/2 or with another version of httpcore.
    """
    stream = getattr(response.stream, "_stream", response.stream)  # A client wraps its transport's stream.
    try:
        buffer: Sized = attrgetter("_httpcore_stream._stream._connection._h11_state._receive_buffer")(stream)
    except AttributeError:
        return None
    return buffer


def _was_refused(error: BaseException) -> bool:
    """Whether a refused connection is anywhere in the chain of causes."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return any(isinstance(cause, ConnectionRefusedError) for cause in seen)


@cache
def _ssl_context(*, needed: bool) -> ssl.SSLContext:
    # Reading the certificates is slow. Where they are not needed, a context that trusts nobody stands in.
    return httpx.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _environment_proxy(address: Address) -> str | None:
    if address.loopback or urllib.request.proxy_bypass(address.place):
        return None
    proxies = urllib.request.getproxies()
    return proxies.get(address.scheme) or proxies.get("all")


def _proxy(url: str | None) -> httpx.Proxy | None:
    if not url:
        return None
    try:
        return httpx.Proxy(url.strip() if "://" in url else f"http://{url.strip()}")
    except (ValueError, httpx.InvalidURL):
        # The cause would show the URL, which can hold a password.
        raise ConfigError("The proxy's URL cannot be used.", hint='Write it like "http://proxy:3128".') from None
