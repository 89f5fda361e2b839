"""Whatever way a server frames and cuts its reply, the text is the same, or there is an error."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsonrail import ConstraintRefused, ServerError, Usage
from jsonrail.backends import Delta, JsonObject
from jsonrail.backends._protocols._framing import MAX_FRAME_BYTES, Framer
from tests.remote.wire import ask, capture, events, frame, replaying

pytestmark = pytest.mark.anyio

TEXT = "é\u2028\u0085😀 end"
FIRST, LAST = frame("é\u2028\u0085"), frame("😀 end", "stop")
PLAIN = events(FIRST, LAST, b"[DONE]")
WHOLE = {"choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}]}
PARTS = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": TEXT}]
STREAMS = {
    "plain": PLAIN,
    "CRLF": PLAIN.replace(b"\n", b"\r\n"),
    "CR": PLAIN.replace(b"\n", b"\r"),
    "byte order mark": b"\xef\xbb\xbf" + PLAIN,
    "no space": PLAIN.replace(b"data: ", b"data:"),
    "no blank lines": PLAIN.replace(b"\n\n", b"\n"),
    "no last line ending": events(FIRST, LAST).rstrip(),
    "comments and other fields": b": hi\n\nid: 1\nretry: 5\nevent: message\n" + PLAIN,
    "pings as data": b"data:\n\ndata: ping\n\ndata: {}\n\ndata: null\n\n" + PLAIN,
    "data over several lines": PLAIN.replace(b'"delta":', b'\r\ndata: "delta":'),
    "lines of JSON": FIRST + b"\n" + LAST + b"\n",
    "one document": json.dumps(WHOLE).encode(),
    "one indented document": b"\n\n" + json.dumps(WHOLE, indent=2).encode() + b"\n",
    "halves of a surrogate pair": events(FIRST, frame("\ud83d"), frame("\ude00 end", "stop")),
    "content as parts": events(frame(PARTS, "stop")),
    "a second choice": events(FIRST, b'{"choices":[{"index":1,"delta":{"content":"x"}}]}', LAST),
    "a null error": PLAIN.replace(b'{"choices"', b'{"error":null,"choices"'),
    "frames after the end": PLAIN + events(frame("more")),
}


@pytest.mark.parametrize("stream", STREAMS.values(), ids=STREAMS)
async def test_every_framing_and_every_cut_gives_the_same_text(stream):
    cuts = [[stream[:at], stream[at:]] for at in range(len(stream))]
    chunks = []
    remote = replaying(chunks)
    for chunks[:] in [*cuts, [bytes([byte]) for byte in stream]]:
        reply = await ask(remote)
        assert (reply.text, reply.finish) == (TEXT, "stop"), chunks


@given(st.lists(st.text()), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40))
def test_frames_survive_any_text(texts, ending, size):
    stream = events(*map(frame, texts)).replace(b"\n", ending)
    framer = Framer()
    frames = [one for start in range(0, len(stream), size) for one in framer.feed(stream[start : start + size])]
    assert [one["choices"][0]["delta"]["content"] for one in [*frames, *framer.close()]] == texts


async def test_a_compressed_body_is_read():
    assert (await ask(replaying([gzip.compress(PLAIN)], headers={"content-encoding": "gzip"}))).text == TEXT


@pytest.mark.parametrize(
    "ending", [b"", b"data: [DONE]\n\n", events(frame("lost"))[:-9], events(frame(None, "a_new_reason")), b": ping\n\n"]
)
async def test_a_stream_without_a_good_finish_reason_has_no_finish(ending):
    reply = await ask(replaying([events(frame("so far")), ending]))
    assert (reply.text, reply.finish) == ("so far", None)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (b'data: {"error":{"message":"boom"}}\n\ndata: [DONE]\n\n', "boom"),
        (b'error: {"code":500,"message":"boom"}\n\n', "boom"),
        (b'event: error\ndata: {"message":"boom"}\n\n', "boom"),
        (b"event: error\ndata: boom\n\n", "boom"),
        (b'data: {"error":"boom","error_type":"generation"}\n\n', "boom"),
        (b'data: {"object":"error","message":"boom","code":500}\n\n', "boom"),
        (b'[{"error":{"code":503,"message":"boom"}}]', "boom"),
        (events(frame(None, "abort")), "abort"),
        (b'data: {"choices":[{"delta":\n\n' + PLAIN, "not JSON"),
        (b'data: {"choices":[{"delta":{"content":"\xff"}}]}\n\n' + PLAIN, "not JSON"),
        (b'data: {"choices":[7]}\n\n', "unknown shape"),
        (events(frame(7)), "unknown shape"),
    ],
)
async def test_text_before_a_fault_comes_first(fault, words):
    before = Delta()
    with pytest.raises(ServerError, match=words) as raised:
        await ask(replaying([events(frame("so far")) + fault]), into=before)
    assert (before.text, before.finish, raised.value.retryable) == ("so far", None, True)


@pytest.mark.parametrize("start", [b"data: ", b"{\n", b"data: {\n"])
async def test_an_endless_frame_is_refused(start):
    piece = b"x" * (1 << 20) if start == b"data: " else b"data: %b\n" % (b"x" * (1 << 20))
    with pytest.raises(ServerError, match="MiB"):
        await ask(replaying([start, *[piece] * (MAX_FRAME_BYTES // len(piece) + 2)]))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"<html><title>Sign in</title><body>...</body></html>", "Sign in"),
        (b'{"detail":"Who?"}', "Who?"),
        (b"OK", "OK"),
    ],
)
async def test_a_200_that_is_no_reply_is_named(body, words):
    with pytest.raises(ServerError, match="other than a chat reply") as raised:
        await ask(replaying([body]))
    assert words in raised.value.message
    assert not raised.value.retryable


@pytest.mark.parametrize(
    ("name", "dialect", "usage"),
    [
        ("llama-schema", "llamacpp", Usage(45, 18, cached_tokens=44)),
        ("ollama-native-schema", "ollama", Usage(24, 18)),
        ("ollama-schema", "generic", Usage(24, 18)),
        ("transformers-schema", "generic", Usage(45, 18)),
    ],
)
async def test_real_replies(name, dialect, usage):
    reply = await ask(capture(name, dialect))
    assert (json.loads(reply.text), reply.finish, reply.usage) == ({"name": "Alice", "age": 31}, "stop", usage)


@pytest.mark.parametrize(
    ("name", "dialect"),
    [
        ("llama-bad-schema", "llamacpp"),
        ("ollama-native-bad-schema", "ollama"),
        ("ollama-bad-schema", "generic"),
        ("ollama-unsupported-schema", "generic"),
    ],
)
async def test_real_refusals(name, dialect):
    with pytest.raises(ConstraintRefused):
        await ask(capture(name, dialect), JsonObject())
