"""A scripted model behind a real socket on loopback.

The server runs an asyncio loop in a thread of its own, so that the code under test may be blocking, asyncio or trio.
Each connection reads one request at a time, takes the next reply from the script, and plays that reply's steps in the
protocol that the request's path names. A client that hangs up cancels the reply.
"""

from __future__ import annotations

import asyncio
import json
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from http.client import responses
from typing import Any, Self
from urllib.parse import urlsplit

from jsonrail._types._errors import ConfigError
from jsonrail.testing._dialects import VERSIONS, error_body, pages
from jsonrail.testing._frames import Frames, dumps, frames_for_path
from jsonrail.testing._script import Reply, Script, finishes, steps, usage_of

_CHUNKS_PER_WRITE = 64
#: The empty chunk that ends a chunked body.
_LAST_CHUNK = b"0\r\n\r\n"
_ID_HEADERS = {"anthropic": "request-id", "bedrock": "x-amzn-requestid"}


@dataclass
class ServedRequest:
    """A request that a `ScriptedServer` got, and how far its reply has come."""

    #: The path, with its query string.
    path: str
    #: The headers, with their names in lower case.
    headers: dict[str, str] = field(repr=False)
    #: The parsed body, or `None` if there is none.
    json: Any
    #: The number of the connection, counted from 1. Requests that shared a connection have the same number.
    connection: int
    #: How many pieces of text, reasoning or raw bytes have been sent so far.
    sent: int = 0
    #: Whether the client closed the connection before the reply was over.
    hung_up: bool = False
    #: The body as it came, which is what a signature covers.
    body: bytes = field(default=b"", repr=False)


class ScriptedServer:
    """An HTTP server that gives its replies in order, and repeats the last.

    Use it in a `with` block, which starts and stops its thread. The path of a request picks the protocol: OpenAI's
    chat completions or Responses, Anthropic's Messages, Ollama's `/api/chat`, Gemini's own, or Bedrock's Converse.

    Args:
        *replies: Each is a string, a `Reply`, or a function that takes the `ServedRequest` and returns one of those.
            An exception in such a function is raised when the `with` block ends.
        dialect: The server to imitate in how it introduces itself and words its errors.
        version: The version that the server reports. By default it is a recent one.
        model: The name of the model that the server lists.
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
        #: The GET requests, with which clients identify a server. They do not consume a reply.
        self.probes: list[ServedRequest] = []
        self._script = Script(replies)
        self._pages = pages(dialect, version or VERSIONS.get(dialect, ""), model)
        self._connections: set[_ServedConnection] = set()
        self._accepted = 0
        self._port: int | None = None
        self._script_error: Exception | None = None

    @property
    def base_url(self) -> str:
        """The server's address, which ends in `/v1`."""
        if self._port is None:
            raise ConfigError("The server has not been started.", hint="Use `with ScriptedServer(...) as server:`.")
        return f"http://127.0.0.1:{self._port}/v1"

    @property
    def open_connections(self) -> int:
        """How many connections are open at this moment."""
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
        server = await self._loop.create_server(
            lambda: _ServedConnection(self), sock=listener, backlog=socket.SOMAXCONN
        )
        await self._stop.wait()
        server.close()
        while self._connections:
            for connection in list(self._connections):
                connection.abort()
            await asyncio.sleep(0)


class _ServedConnection(asyncio.Protocol):
    """Speaks just enough HTTP/1.1, by hand, so that it can also break the rules."""

    def __init__(self, server: ScriptedServer) -> None:
        self._server = server
        self._buffer = bytearray()
        #: HTTP chunks that wait to be written together.
        self._chunks: list[bytes] = []
        self._writable = asyncio.Event()
        self._writable.set()
        #: The request that is being answered, and the task that answers it.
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
        head, blank_line, body = self._buffer.partition(b"\r\n\r\n")
        if not blank_line:
            return
        request_line, *header_lines = head.decode("latin-1").split("\r\n")
        headers = _parse_headers(header_lines)
        if len(body) < int(headers.get("content-length", 0)):
            return
        self._buffer.clear()
        method, path, _ = request_line.split()
        self._current = ServedRequest(path, headers, json.loads(body) if body else None, self._number, body=bytes(body))
        self._task = asyncio.create_task(self._answer(method, self._current))

    async def _answer(self, method: str, request: ServedRequest) -> None:
        server = self._server
        if method == "GET" or request.path == "/api/show":
            server.probes.append(request)
        else:
            server.requests.append(request)

        path = urlsplit(request.path).path
        protocol, in_path = frames_for_path(path)
        if method == "GET" and path in server._pages:
            self._send_whole(200, {}, server._pages[path])
        elif method != "POST" or protocol is None:
            self._send_whole(404, {}, {"detail": "Not Found"})
        else:
            try:
                reply = server._script.answer(request)
                frames = protocol(reply, in_path | request.json, server.dialect, server._script.new_call_ids(reply))
                await self._play(reply, frames, request)
            except Exception as error:
                server._script_error = error
                self.abort()
        self._current = None

    async def _play(self, reply: Reply, frames: Frames, request: ServedRequest) -> None:
        id_header = _ID_HEADERS.get(frames.dialect, "x-request-id")
        headers = {id_header: f"req_{len(self._server.requests)}"}
        headers |= {name.lower(): value for name, value in reply.headers.items()}

        if reply.body is not None:
            await asyncio.sleep(reply.wait)
            self._send_whole(reply.status, headers, reply.body)
        elif reply.status != 200:
            await asyncio.sleep(reply.wait)
            message = reply.error or responses.get(reply.status, "Error")
            self._send_whole(reply.status, headers, error_body(frames.dialect, message, reply.status, in_stream=False))
        elif _is_streamed(reply, frames):
            self._send_head(200, {"content-type": frames.content_type, "transfer-encoding": "chunked", **headers})
            await self._play_stream(reply, frames, request)
        else:
            await self._play_whole(reply, frames, request, headers)

    async def _play_whole(
        self, reply: Reply, frames: Frames, request: ServedRequest, headers: Mapping[str, str]
    ) -> None:
        """Take as long as the stream would, and then send one document."""
        for step in steps(reply):
            await asyncio.sleep(step.pause)
            if step.text:
                request.sent += 1
        if finishes(reply):
            self._send_whole(200, headers, frames.whole(usage_of(reply, request.sent)))
        elif reply.error is not None:
            body = error_body(frames.dialect, reply.error, reply.error_code, in_stream=False)
            self._send_whole(reply.error_code, headers, body)
        else:
            self._transport.close()

    async def _play_stream(self, reply: Reply, frames: Frames, request: ServedRequest) -> None:
        if reply.raw is None:
            self._send_chunk(frames.start())
        else:
            await self._send_raw(reply.raw, reply.delay, request)

        for step in steps(reply):
            await self._pace(step.pause)
            if step.kind == "nothing":
                continue
            if step.kind == "keep_alive":
                self._send_chunk(frames.keep_alive())
            elif reply.raw is None:
                self._send_chunk(frames.piece(step.kind, step.text, step.logprob))
            else:
                self._send_chunk(step.text)  # A tail that follows raw bytes is raw too.
            if step.text:
                request.sent += 1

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
            self._transport.write(_LAST_CHUNK)

    async def _send_raw(self, raw: Sequence[bytes] | bytes, delay: float, request: ServedRequest) -> None:
        chunks = [raw] if isinstance(raw, bytes) else raw
        for chunk in chunks:
            await self._pace(delay)
            self._send_chunk(chunk)
            request.sent += 1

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
        lines = [f"HTTP/1.1 {status} {responses.get(status, '')}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._transport.write("\r\n".join(lines).encode() + b"\r\n\r\n")

    def _send_whole(self, status: int, headers: Mapping[str, str], body: object) -> None:
        if isinstance(body, str):
            content_type, data = "text/html", _encode(body)
        else:
            content_type, data = "application/json", _encode(dumps(body))
        self._send_head(status, {"content-type": content_type, "content-length": len(data), **headers})
        self._transport.write(data)

    def _send_chunk(self, chunk: str | bytes) -> None:
        data = _encode(chunk) if isinstance(chunk, str) else chunk
        # An empty chunk would end the body.
        if data:
            self._chunks.append(b"%x\r\n%b\r\n" % (len(data), data))


def _parse_headers(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    return headers


def _is_streamed(reply: Reply, frames: Frames) -> bool:
    if reply.fault == "no_headers":
        return False  # A stream would begin with its headers.
    if reply.raw is not None:
        return True
    asked = frames.request.get("stream", frames.streams_by_default)
    return bool(asked) and not reply.ignore_stream


def _encode(text: str) -> bytes:
    # Half of a surrogate pair becomes the JSON escape that a server would send for it.
    return text.encode(errors="backslashreplace")
