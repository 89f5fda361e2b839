"""Drive a `Remote` directly, as the attempt loop does."""

import json
from contextlib import aclosing

import httpx

from jsonrail.backends._base import Delta, Request
from jsonrail.backends.remote import Remote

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
    return whole


def at(server, **arguments):
    return Remote(server.model, base_url=server.base_url, **arguments)


def replaying(chunks, dialect="generic", status=200, headers=None):
    """A `Remote` whose every response is these chunks, cut exactly so."""

    async def body():
        for chunk in chunks:
            yield chunk

    transport = httpx.MockTransport(lambda _: httpx.Response(status, headers=headers, content=body()))
    return Remote("m", base_url="http://127.0.0.1", dialect=dialect, http_client=httpx.AsyncClient(transport=transport))


def frame(content=None, finish=None, **delta):
    choice = {"delta": {"content": content, **delta}, "finish_reason": finish}
    return json.dumps({"choices": [choice]}, ensure_ascii=False).encode(errors="backslashreplace")


def events(*frames):
    return b"".join(b"data: %b\n\n" % one for one in frames)
