"""The fault matrix in the clouds' protocols, and what can go wrong with a binary frame."""

import json
import struct
import zlib
from dataclasses import replace

import anyio
import httpx
import pytest
from botocore.eventstream import EventStreamBuffer

from jsonrail import Client, DeadlineExceeded, RateLimited, Remote, ServerError, Truncated
from jsonrail.backends import Delta
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.test_faults import HASTY, PATIENT
from tests.remote.wire import ask, replaying
from tests.support.faults import FAULTS, GOOD, HALF, PROMPT, Fault, Note

pytestmark = pytest.mark.anyio

# Raw bytes are in the chat protocol, and each server's error inside a 200 is the same scenario here.
SCENARIOS = [fault for fault in FAULTS if fault.reply.raw is None and fault.reply.error is None]
SCENARIOS.append(Fault("an error inside a 200", Reply(HALF, error="The engine died."), ServerError))


@pytest.mark.parametrize("fault", SCENARIOS, ids=lambda fault: fault.name)
async def test_one_attempt_ends_as_it_should(fault):
    timed = isinstance(fault.right, type) and issubclass(fault.right, DeadlineExceeded)

    async def check(dialect, model):
        with ScriptedServer(fault.reply) as server:
            remote = Remote(model, base_url=server.base_url, dialect=dialect)
            async with Client(remote, timeouts=HASTY if timed else PATIENT, max_attempts=1) as client:
                if isinstance(fault.right, Note):
                    assert await client.structured(PROMPT, Note) == fault.right
                else:
                    with pytest.raises(fault.right):
                        await client.structured(PROMPT, Note)
            assert await anyio.to_thread.run_sync(server.wait_closed)
        [request] = server.requests
        if fault.stops_within:
            assert request.hung_up
            assert request.sent < fault.stops_within

    async with anyio.create_task_group() as group:
        for dialect, model in ("vertex", "gemini-flash"), ("vertex", "claude-haiku"), ("bedrock", "nova"):
            group.start_soon(check, dialect, model)


def checked(data):
    return data + struct.pack(">I", zlib.crc32(data))


def header(name, value):
    return bytes([len(name)]) + name.encode() + b"\x07" + struct.pack(">H", len(value)) + value.encode()


def message(headers, payload):
    return checked(checked(struct.pack(">II", len(headers) + len(payload) + 16, len(headers))) + headers + payload)


def event(kind, payload, more_headers=b""):
    headers = more_headers + header(":message-type", "event") + header(":event-type", kind)
    return message(headers, payload if isinstance(payload, bytes) else json.dumps(payload).encode())


TEXT = event("contentBlockDelta", {"delta": {"text": "so far"}})
STOP = event("messageStop", {"stopReason": "end_turn"})
DAMAGED = {
    "an oversized frame": checked(struct.pack(">II", 1 << 31, 0)),
    "a frame of no length": checked(struct.pack(">II", 0, 0)),
    "headers that are longer than the frame": checked(checked(struct.pack(">II", 16, 99))),
    "a header of an unknown type": message(b"\x01a\x63", b"{}"),
    "a header that is cut off": message(header(":message-type", "event")[:-1], b"{}"),
    "no headers": message(b"", b"{}"),
    "a payload that is not JSON": event("contentBlockDelta", b"\xff{"),
    "a payload that is nested too deeply": event("contentBlockDelta", b"[" * 100_000),
    "a payload of another shape": event("contentBlockDelta", {"delta": {"text": 7}}),
    "a delta that is not an object": event("contentBlockDelta", {"delta": "lost"}),
}


@pytest.mark.parametrize("damage", DAMAGED)
async def test_a_damaged_frame_is_an_error_that_keeps_the_text_before_it(damage):
    before = Delta()
    with pytest.raises(ServerError) as raised:
        await ask(replaying([TEXT + DAMAGED[damage] + STOP], "bedrock"), into=before)
    assert (before.text, before.finish, raised.value.retryable) == ("so far", None, True)


async def test_no_flipped_bit_goes_unnoticed():
    for position in range(len(TEXT)):
        stream = bytearray(TEXT + STOP)
        stream[position] ^= 1 << position % 8
        with pytest.raises(ServerError):
            await ask(replaying([bytes(stream)], "bedrock"))


async def test_headers_of_every_type_are_skipped():
    sizes = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
    others = b"".join(b"\x01%d%c%b" % (kind, kind, b"\xff" * size) for kind, size in sizes.items())
    frame = event("contentBlockDelta", {"delta": {"text": "hi"}}, others + b"\x01b\x06\x00\x02\xff\xfe")
    oracle = EventStreamBuffer()
    oracle.add_data(frame)
    assert len(next(oracle).headers) == 11
    assert (await ask(replaying([bytes([byte]) for byte in frame + STOP], "bedrock"))).text == "hi"


async def test_a_stream_that_ends_inside_a_frame_is_cut_off():
    stream = event("contentBlockDelta", {"delta": {"text": HALF}}) + STOP[:-3]
    async with Client(replaying([stream], "bedrock"), max_attempts=1) as client:
        with pytest.raises(Truncated):
            await client.structured(PROMPT, Note)


@pytest.mark.parametrize(
    ("code", "kind", "retryable"), [(429, RateLimited, True), (400, ServerError, False), (503, ServerError, True)]
)
@pytest.mark.parametrize("dialect", ["vertex", "bedrock"])
async def test_an_error_in_the_stream_gets_its_class(dialect, code, kind, retryable):
    with ScriptedServer(Reply("so far", error="No.", error_code=code)) as server, pytest.raises(kind) as raised:
        await ask(Remote("m", base_url=server.base_url, dialect=dialect))
    assert (type(raised.value), raised.value.retryable) == (kind, retryable)


async def test_an_error_in_the_headers_of_a_frame():
    headers = header(":message-type", "error") + header(":error-code", "Throttling") + header(":error-message", "Slow.")
    with pytest.raises(RateLimited, match="Slow"):
        await ask(replaying([message(headers, b"")], "bedrock"))


def test_botocore_reads_what_the_scripted_server_writes():
    reply = Reply(GOOD, reasoning="Hm.", tool_calls=[("f", "{}")], chunk=1000)
    oracle = EventStreamBuffer()
    with ScriptedServer(reply, replace(reply, error="No.")) as server:
        for _ in range(2):
            oracle.add_data(httpx.post(f"{server.base_url}/model/m/converse-stream", json={}).content)
    messages = list(oracle)
    assert json.loads(messages[4].payload) == {"contentBlockIndex": 1, "delta": {"text": GOOD}}
    assert [one.headers[":event-type"] for one in messages[9:12]] == ["messageStop", "metadata", "messageStart"]
    assert messages[-1].headers[":exception-type"] == "internalServerException"
