"""Scripted tool calls and token probabilities, from the backend and from each protocol of the server."""

import json
import re

import httpx
import openai
import pytest

from jsonrail import ConfigError
from jsonrail.backends import Request, TokenLogprob, ToolCallDelta
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer

MESSAGES = [{"role": "user", "content": "Hi"}]
TOKENS = [('{"city": "', 0.0), ("Tromsø", -1.25), ('"}', -0.01)]
UNSURE = Reply([token for token, _ in TOKENS], reasoning="Hm.", logprobs=[logprob for _, logprob in TOKENS])
CALLS = Reply("On it.", tool_calls=[("find", '{"a": 1}'), ("stop", "{}")], chunk=5)


async def deltas_of(backend, **settings):
    return [delta async for delta in backend.stream(Request(MESSAGES, **settings))]


def pairs(entries):
    return [(entry.token, entry.logprob) for entry in entries]


@pytest.fixture
def served():
    with (
        ScriptedServer(UNSURE) as server,
        openai.OpenAI(base_url=server.base_url, api_key="none", max_retries=0) as client,
    ):
        yield server, client


@pytest.mark.anyio
async def test_the_backend_gives_tool_calls_as_typed_deltas():
    deltas = await deltas_of(ScriptedBackend(CALLS))
    assert "".join(delta.text for delta in deltas) == "On it."
    assert [piece for delta in deltas for piece in delta.tool_calls] == [
        ToolCallDelta(0, id="call_0", name="find"),
        ToolCallDelta(0, arguments='{"a":'),
        ToolCallDelta(0, arguments=" 1}"),
        ToolCallDelta(1, id="call_1", name="stop"),
        ToolCallDelta(1, arguments="{}"),
    ]


@pytest.mark.anyio
async def test_a_repeated_reply_of_the_backend_has_new_call_ids():
    backend = ScriptedBackend(CALLS)
    deltas = await deltas_of(backend) + await deltas_of(backend)
    assert len({piece.id for delta in deltas for piece in delta.tool_calls if piece.name}) == 4


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"])
def test_each_call_of_the_server_has_an_id_of_its_own(path):
    with ScriptedServer(CALLS) as server:
        url = server.base_url.removesuffix("/v1") + path
        bodies = [httpx.post(url, json={"stream": stream}).text for stream in (True, False, True)]
    ids = [set(re.findall(r'id":"(call_.*?)"', body)) for body in bodies]
    assert ids == [{"call_0", "call_1"}, {"call_2", "call_3"}, {"call_4", "call_5"}]


@pytest.mark.anyio
async def test_the_backend_gives_logprobs_only_when_asked_and_scripted():
    async def logprobs(reply, **settings):
        return [token for delta in await deltas_of(ScriptedBackend(reply), **settings) for token in delta.logprobs]

    assert await logprobs(UNSURE, logprobs=True) == [TokenLogprob(*token) for token in TOKENS]
    assert await logprobs(UNSURE) == []
    assert await logprobs("[1]", logprobs=True) == []


def test_chat_logprobs(served):
    _, client = served
    ask = {"model": "m", "messages": MESSAGES, "n": 2}
    with client.chat.completions.stream(**ask, logprobs=True) as stream:
        streamed = stream.get_final_completion()
    for completion in streamed, client.chat.completions.create(**ask, logprobs=True):
        assert [pairs(choice.logprobs.content) for choice in completion.choices] == [TOKENS, TOKENS]
    assert bytes(streamed.choices[0].logprobs.content[1].bytes) == "Tromsø".encode()
    assert client.chat.completions.create(**ask).choices[0].logprobs is None


def test_an_empty_list_imitates_a_chat_server_without_logprobs():
    with ScriptedServer(Reply("[1]", logprobs=[])) as server:
        body = httpx.post(f"{server.base_url}/chat/completions", json={"logprobs": True}).json()
    assert body["choices"][0]["logprobs"] is None


def test_responses_logprobs(served):
    _, client = served
    ask = {"model": "m", "input": "Hi", "include": ["message.output_text.logprobs"]}
    events = list(client.responses.create(**ask, stream=True))
    streamed = [entry for event in events if event.type == "response.output_text.delta" for entry in event.logprobs]
    assert pairs(streamed) == TOKENS
    assert pairs(client.responses.create(**ask).output[1].content[0].logprobs) == TOKENS
    assert client.responses.create(model="m", input="Hi").output[1].content[0].logprobs == []


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("asked", "expected"), [(True, TOKENS), (False, [])])
def test_ollama_logprobs(served, stream, asked, expected):
    server, _ = served
    response = httpx.post(server.base_url.replace("/v1", "/api/chat"), json={"stream": stream, "logprobs": asked})
    entries = [entry for line in response.text.splitlines() for entry in json.loads(line).get("logprobs", ())]
    assert [(entry["token"], entry["logprob"]) for entry in entries] == expected


@pytest.mark.parametrize(("logprobs", "cause"), [([-1], "1 logprobs for 2 pieces"), ([0.9, 0.5], "0 or less")])
def test_logprobs_that_cannot_be_right_are_refused(logprobs, cause):
    with pytest.raises(ConfigError, match=cause):
        Reply(["4", "2"], logprobs=logprobs)
