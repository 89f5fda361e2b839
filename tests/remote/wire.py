"""Drive a `Remote` directly, as the attempt loop does."""

import json
import re
from contextlib import aclosing
from pathlib import Path

import httpx

from jsonrail import Remote
from jsonrail.backends import Delta, Request

MESSAGES = [{"role": "user", "content": "Hi"}]


async def ask(remote, constraint=None, *, messages=MESSAGES, into=None, **settings):
    """The whole reply as one delta. `into` keeps what came before an error."""
    whole = into or Delta()
    await remote.load()
    async with remote.slot():
        await remote.profile()
        async with aclosing(remote.stream(Request(messages, constraint, **settings))) as deltas:
            async for delta in deltas:
                whole.text += delta.text
                whole.reasoning += delta.reasoning
                whole.refusal += delta.refusal
                whole.finish = delta.finish or whole.finish
                whole.usage = delta.usage or whole.usage
                whole.request_id = delta.request_id
                whole.tool_calls = (*whole.tool_calls, *delta.tool_calls)
                whole.reasoning_state = (*whole.reasoning_state, *delta.reasoning_state)
                whole.logprobs = (*whole.logprobs, *delta.logprobs)
    return whole


def calls_of(reply):
    """The name and the arguments of each tool call, from its pieces."""
    calls = {}
    for piece in reply.tool_calls:
        if piece.index not in calls:
            assert piece.id
            assert piece.index == len(calls)
            calls[piece.index] = [piece.name, ""]
        calls[piece.index][1] += piece.arguments
    return [tuple(call) for call in calls.values()]


def at(server, **arguments):
    return Remote(server.model, base_url=server.base_url, **arguments)


def replaying(chunks, dialect="generic", status=200, headers=None, **arguments):
    """A `Remote` whose every response is these chunks, cut exactly so."""

    async def body():
        for chunk in chunks:
            yield chunk

    transport = httpx.MockTransport(lambda _: httpx.Response(status, headers=headers, content=body()))
    client = httpx.AsyncClient(transport=transport)
    return Remote("m", base_url="http://127.0.0.1", dialect=dialect, http_client=client, **arguments)


def capture(name, dialect):
    """A `Remote` that gives the response which a real server sent. A capture may begin with its request."""
    text = (Path(__file__).parent / "captures" / f"{name}.txt").read_text("utf-8")
    head, body = text[re.search("^HTTP", text, re.MULTILINE).start() :].split("\n\n", 1)
    status, *lines = head.splitlines()
    headers = [tuple(part.strip() for part in line.split(":", 1)) for line in lines]
    return replaying([body.encode()], dialect, int(status.split()[1]), headers)


def frame(content=None, finish=None, **delta):
    choice = {"delta": {"content": content, **delta}, "finish_reason": finish}
    return json.dumps({"choices": [choice]}, ensure_ascii=False).encode(errors="backslashreplace")


def stream_of(*frames):
    """An event stream of these JSON values."""
    return events(*(json.dumps(one).encode() for one in frames))


def events(*frames):
    return b"".join(b"data: %b\n\n" % one for one in frames)
