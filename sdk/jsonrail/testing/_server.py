"""A scripted model behind a real socket on loopback."""

from __future__ import annotations

import asyncio
import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.client import responses
from typing import Any, Self
from urllib.parse import urlsplit

from jsonrail._types._errors import ConfigError
from jsonrail.testing._frames import ROUTES, Frames, dumps
from jsonrail.testing._quirks import VERSIONS, error_body, pages
from jsonrail.testing._script import Reply, Script, finishes, steps, usage_of

_CHUNKS_PER_WRITE = 64


@dataclass
class ServedRequest:
    """A request that a `ScriptedServer` got, and how far its reply has come."""

    #: With its query string.
    path: str
    #: The names are in lower case.
    headers: dict[str, str] = field(repr=False)
    json: Any
    #: Numbers the connections from 1, so that requests which shared one can be told.
    connection: int
    #: The pieces of text, reasoning or raw bytes sent so far.
    sent: int = 0
    #: The client closed the connection before the reply was over.
    hung_up: bool = False


class ScriptedServer:
    """An HTTP server that gives its replies in order, and repeats the last.

    A reply is a string, a `Reply`, or a function of the `ServedRequest` that returns one. The path of a request picks
    the protocol, and `dialect` picks how the server introduces itself and words its errors. It runs in its own thread.
    """

    def __init__(
        self,
        *replies: Reply | str | Callable[[ServedRequest], Reply | str],
        dialect: str = "generic",
        version: str | None = None,
        model: str = "scripted",
    ) -> None:
        self.dialect = dialect
        self.model = model
        #: The requests for a reply.
        self.requests: list[ServedRequest] = []
        #: The GET requests, with which clients identify a server. They use up no reply.
        self.probes: list[ServedRequest] = []
        self._script = Script(replies)
        self._pages = pages(dialect, version or VERSIONS.get(dialect, ""), model)
        self._connections: set[_Connection] = set()
        self._accepted = 0
        self._port: int | None = None
        self._script_error: Exception | None = None

    @property
    def base_url(self) -> str:
        if self._port is None:
            raise ConfigError("The server has not been started.", hint="Use `with ScriptedServer(...) as server:`.")
        return f"http://127.0.0.1:{self._port}/v1"

    @property
    def open_connections(self) -> int:
        return len(self._connections)

    def wait_closed(self, timeout: float = 5.0) -> bool:
        """Block until no connection is open, and say whether that happened in time."""
        end = time.monotonic() + timeout
        while self._connections and time.monotonic() < end:
            time.sleep(0.005)
        return not self._connections

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._port = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listener], name="ScriptedServer", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        # A failed assertion in a reply function must fail the test, not just the request.
        if self._script_error is not None:
            raise self._script_error

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        server = await self._loop.create_server(lambda: _Connection(self), sock=listener, backlog=socket.SOMAXCONN)
        await self._stop.wait()
        server.close()
        while self._connections:
            for connection in list(self._connections):
                connection.abort()
            await asyncio.sleep(0)


class _Connection(asyncio.Protocol):
    """Speaks just enough HTTP/1.1, by hand, so that it can also break the rules."""

    def __init__(self, server: ScriptedServer) -> None:
        self._server = server
        self._buffer = bytearray()
        self._chunks: list[bytes] = []
        self._writable = asyncio.Event()
        self._writable.set()
        self._current: ServedRequest | None = None
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server._accepted += 1
        self._number = self._server._accepted
        self._server._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._current is not None and self._task is not None:
            self._current.hung_up = True
            self._task.cancel()
        self._server._connections.discard(self)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def abort(self) -> None:
        self._current = None
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        head, whole, body = self._buffer.partition(b"\r\n\r\n")
        if not whole:
            return
        first, *lines = head.decode("latin-1").split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        if len(body) < int(headers.get("content-length", 0)):
            return
        self._buffer.clear()
        method, path, _ = first.split()
        self._current = ServedRequest(path, headers, json.loads(body) if body else None, self._number)
        self._task = asyncio.create_task(self._answer(method, self._current))

    async def _answer(self, method: str, request: ServedRequest) -> None:
        server = self._server
        path = urlsplit(request.path).path
        route = next((frames for ending, frames in ROUTES.items() if path.endswith(ending)), None)
        (server.probes if method == "GET" else server.requests).append(request)
        if method == "GET" and path in server._pages:
            self._send_whole(200, {}, server._pages[path])
        elif method != "POST" or route is None:
            self._send_whole(404, {}, {"detail": "Not Found"})
        else:
            try:
                reply = server._script.answer(request)
                await self._play(reply, route(reply, request.json, server.dialect), request)
            except Exception as error:
                server._script_error = error
                self.abort()
        self._current = None

    async def _play(self, reply: Reply, frames: Frames, request: ServedRequest) -> None:
        id_header = "request-id" if frames.dialect == "anthropic" else "x-request-id"
        headers = {id_header: f"req_{len(self._server.requests)}"} | {k.lower(): v for k, v in reply.headers.items()}
        if reply.status != 200 or reply.body is not None:
            await asyncio.sleep(reply.wait)
            message = reply.error or responses.get(reply.status, "Error")
            usual = error_body(frames.dialect, message, reply.status, in_stream=False)
            self._send_whole(reply.status, headers, usual if reply.body is None else reply.body)
            return
        # Ollama alone streams unless it is told not to.
        asked = request.json.get("stream", request.path.endswith("/api/chat"))
        if reply.fault != "no_headers" and (reply.raw is not None or (asked and not reply.ignore_stream)):
            self._send_head(200, {"content-type": frames.content_type, "transfer-encoding": "chunked", **headers})
            await self._stream(reply, frames, request)
            return
        for pause, _, piece in steps(reply):
            await asyncio.sleep(pause)
            request.sent += bool(piece)
        if finishes(reply):
            self._send_whole(200, headers, frames.whole(usage_of(reply, request.sent)))
        elif reply.error is not None:
            body = error_body(frames.dialect, reply.error, reply.error_code, in_stream=False)
            self._send_whole(reply.error_code, headers, body)
        else:
            self._transport.close()

    async def _stream(self, reply: Reply, frames: Frames, request: ServedRequest) -> None:
        if reply.raw is None:
            self._send_chunk(frames.start())
        else:
            for data in [reply.raw] if isinstance(reply.raw, bytes) else reply.raw:
                await self._pace(reply.delay)
                self._send_chunk(data)
                request.sent += 1
        for pause, kind, piece in steps(reply):
            await self._pace(pause)
            if kind == "keep_alive":
                self._send_chunk(frames.keep_alive())
            elif kind != "nothing":
                self._send_chunk(frames.piece(kind, piece) if reply.raw is None else piece)
                request.sent += bool(piece)
        if reply.error is not None:
            self._send_chunk(frames.error(reply.error))
        elif finishes(reply) and reply.raw is None:
            self._send_chunk(frames.finish(usage_of(reply, request.sent)))
            if reply.fault == "linger":
                await self._pace(reply.lasts)
            self._send_chunk(frames.done())
        self._flush()
        if reply.fault == "drop":
            self._transport.close()
        else:
            self._transport.write(b"0\r\n\r\n")

    async def _pace(self, pause: float) -> None:
        # Even at full speed, other connections get a turn, and a client that has left is noticed.
        if pause or len(self._chunks) >= _CHUNKS_PER_WRITE:
            self._flush()
            await asyncio.sleep(pause)
            await self._writable.wait()

    def _flush(self) -> None:
        self._transport.write(b"".join(self._chunks))
        self._chunks.clear()

    def _send_head(self, status: int, headers: Mapping[str, object]) -> None:
        lines = [f"HTTP/1.1 {status} {responses.get(status, '')}", *(f"{k}: {v}" for k, v in headers.items())]
        self._transport.write("\r\n".join([*lines, "", ""]).encode())

    def _send_whole(self, status: int, headers: Mapping[str, str], body: object) -> None:
        kind = "text/html" if isinstance(body, str) else "application/json"
        data = _encode(body if isinstance(body, str) else dumps(body))
        self._send_head(status, {"content-type": kind, "content-length": len(data), **headers})
        self._transport.write(data)

    def _send_chunk(self, text: str | bytes) -> None:
        if data := _encode(text) if isinstance(text, str) else text:
            self._chunks.append(b"%x\r\n%b\r\n" % (len(data), data))


def _encode(text: str) -> bytes:
    # Half of a surrogate pair becomes the JSON escape that a server would send for it.
    return text.encode(errors="backslashreplace")
