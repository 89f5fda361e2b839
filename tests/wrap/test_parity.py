"""The same bytes from a server end the same way through `Remote` and through `wrap`."""

import httpx
import openai
import pytest

from jsonrail import Client, JsonrailError, Remote, wrap
from jsonrail._wrap._http import http
from jsonrail.backends._protocols._reader import _ABORTS, _FINISHES
from tests.remote.wire import stream_of

pytestmark = pytest.mark.anyio

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
WHOLE, CUT = '{"a": "x"}', '{"a": "x'
DONE = b"data: [DONE]\n\n"
URL = "http://127.0.0.1:9/v1"
OUTCOMES = {
    "stop": {WHOLE: "success"},
    "length": {WHOLE: "success", CUT: "Truncated"},
    "refused": {WHOLE: "Refused", CUT: "Refused"},
    "invalid": {WHOLE: "InvalidOutput", CUT: "InvalidOutput"},
}


async def through_remote(respond, api):
    transport = httpx.MockTransport(lambda _: httpx.Response(**respond()))
    http_client = httpx.AsyncClient(transport=transport, trust_env=False)
    remote = Remote("m", base_url=URL, dialect="generic", api=api, http_client=http_client)
    async with Client(remote, backoff=0) as client:
        assert await client.structured("Go", SCHEMA) == {"a": "x"}


async def through_wrap(respond, api):
    transport = http.MockTransport(lambda _: http.Response(**respond()))
    http_client = http.AsyncClient(transport=transport, trust_env=False)
    client = wrap(openai.AsyncOpenAI(base_url=URL, api_key="test-key", http_client=http_client), backoff=0)
    named = {"name": "o", "schema": SCHEMA}
    if api == "chat":
        completion = await client.chat.completions.create(
            model="m",
            messages=[{"role": "user", "content": "Go"}],
            response_format={"type": "json_schema", "json_schema": named},
        )
        assert (completion.choices[0].message.content, bool(completion.choices[0].finish_reason)) == (WHOLE, True)
    else:
        response = await client.responses.create(
            model="m", input="Go", text={"format": {"type": "json_schema", **named}}
        )
        assert response.output_text == WHOLE


async def outcome(call, body, api, status):
    requests = []

    def respond():
        requests.append(body)
        return {"status_code": status, "content": body}

    try:
        await call(respond, api)
    except JsonrailError as error:
        return type(error).__name__, len(requests)
    return "success", len(requests)


async def shared_outcome(body, api="chat", status=200):
    """How a call ends, which has to be the same either way, and after as many requests."""
    ours = await outcome(through_remote, body, api, status)
    assert await outcome(through_wrap, body, api, status) == ours
    return ours[0]


def chunk(delta, finish=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def response_events(text, last_event, **response):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": "m1", "role": "assistant", "content": [part]}
    return stream_of(
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "delta": text},
        {"type": f"response.{last_event}", "response": {"status": last_event, "output": [item], **response}},
    )


@pytest.mark.parametrize("text", [WHOLE, CUT])
@pytest.mark.parametrize("reason", [*_FINISHES, *_ABORTS, "STOP", "content_filter: OTHER", "a_new_reason", None])
async def test_every_finish_reason_of_chat(reason, text):
    ended = await shared_outcome(stream_of(chunk({"content": text}), chunk({}, reason)) + DONE)
    if reason in _ABORTS:
        assert ended == "ServerError"
    elif expected := OUTCOMES.get(_FINISHES.get(reason), {}).get(text):
        assert ended == expected
    elif text == CUT:
        assert ended != "success"


@pytest.mark.parametrize(
    ("reason", "text", "expected"),
    [
        ("max_output_tokens", WHOLE, "success"),
        ("max_output_tokens", CUT, "Truncated"),
        ("content_filter", WHOLE, "Refused"),
        ("content_filter", CUT, "Refused"),
        ("reasoning_deadline_exceeded", CUT, "Truncated"),
    ],
)
async def test_every_way_for_a_response_to_be_incomplete(reason, text, expected):
    body = response_events(text, "incomplete", incomplete_details={"reason": reason})
    assert await shared_outcome(body, "responses") == expected


ERROR_FRAMES = [
    (stream_of({"error": {"message": "Boom", "type": "server_error"}}), "ServerError"),
    (stream_of({"error": {"message": "Slow down", "code": "rate_limit_exceeded"}}), "RateLimited"),
    (stream_of({"error": {"message": "No credit", "code": "insufficient_quota"}}), "RateLimited"),
    (stream_of({"error": {"message": "Bad grammar", "code": 400}}), "ServerError"),
    (stream_of({"error": {"message": "Blocked", "code": "content_filter"}}), "Refused"),
    (stream_of({"error": {"message": "Bad call", "code": "tool_use_failed", "status_code": 400}}), "InvalidOutput"),
    (stream_of({"error": "The prompt is too long", "error_type": "validation"}), "PromptTooLong"),
    (stream_of({"object": "error", "message": "The request queue is full.", "code": 503}), "ServerError"),
    (stream_of([{"error": {"code": 401, "message": "API key not valid"}}]), "AuthenticationError"),
    (b'error: {"code": 500, "message": "Boom"}\n\n', "ServerError"),
    (b"event: error\ndata: Boom\n\n", "ServerError"),
    (b'data: {"choices": [\n\n', "ServerError"),
    (b"<html><title>Sign in</title></html>", "ServerError"),
    (b'{"detail": "Who are you?"}', "ServerError"),
    (b"", "Truncated"),
]


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(("body", "expected"), ERROR_FRAMES)
async def test_every_error_frame(body, expected, api):
    assert await shared_outcome(body, api) == expected


@pytest.mark.parametrize(
    "body",
    [
        stream_of({"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}),
        response_events(CUT, "failed", error={"code": "rate_limit_exceeded", "message": "Slow down"}),
    ],
)
async def test_the_error_events_of_responses(body):
    assert await shared_outcome(body, "responses") == "RateLimited"


@pytest.mark.parametrize(
    ("status", "expected"),
    [(401, "AuthenticationError"), (404, "ServerError"), (413, "PromptTooLong"), (429, "RateLimited")],
)
async def test_error_statuses(status, expected):
    assert await shared_outcome(b'{"error": {"message": "No."}}', status=status) == expected


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm. "}]}


@pytest.mark.parametrize(
    "chunks",
    [
        [chunk({"content": [THOUGHT, {"type": "text", "text": CUT}]}), chunk({"content": '"}'}, "stop")],
        [chunk({"content": WHOLE}), {"choices": [{"message": {"content": WHOLE}, "finish_reason": "stop"}]}],
        [{"choices": [{"delta": {"content": ""}, "message": {"content": WHOLE}, "finish_reason": "stop"}]}],
        [chunk({"reasoning_content": "Hm."}, "stop"), chunk({"content": WHOLE}), chunk({}, "stop")],
        [chunk({"content": f"Here it is:\n```json\n{WHOLE}\n``"}), chunk({"content": "`\n"})],
    ],
    ids=["parts", "repeated at the end", "message beside an empty delta", "early stop", "fence without a reason"],
)
async def test_odd_streams_give_the_same_value(chunks):
    assert await shared_outcome(stream_of(*chunks) + DONE) == "success"
