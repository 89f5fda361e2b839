"""`jsonrail.testing`. The real `openai` package is the judge of the server's OpenAI frames."""

import httpx
import openai
import pytest
from pydantic import BaseModel

from jsonrail import ConfigError, ConnectionFailed, RateLimited, ServerError, Usage
from jsonrail.backends import Request
from jsonrail.testing import Reply, ScriptedBackend, ScriptedServer

MESSAGES = [{"role": "user", "content": "Hi"}]


class City(BaseModel):
    name: str


def sdk(server):
    return openai.OpenAI(base_url=server.base_url, api_key="none", max_retries=0)


async def text_of(backend):
    return "".join([delta.text async for delta in backend.stream(Request(MESSAGES))])


@pytest.mark.anyio
async def test_replies_come_in_order_and_the_last_repeats():
    backend = ScriptedBackend("first", lambda request: request.messages[0]["content"], Reply("the last", chunk=1))
    assert [await text_of(backend) for _ in range(4)] == ["first", "Hi", "the last", "the last"]
    assert len(backend.requests) == 4
    assert backend.open_streams == 0


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(status=429, headers={"Retry-After": "2"}), RateLimited),
        (Reply("some", fault="drop"), ConnectionFailed),
        (Reply("some", error="boom"), ServerError),
        (Reply(raw=b"data"), ConfigError),
    ],
)
async def test_the_backend_fails_as_a_server_would(reply, error):
    with pytest.raises(error):
        await text_of(ScriptedBackend(reply))


@pytest.mark.anyio
async def test_endless_scripts_stop_by_themselves():
    assert set(await text_of(ScriptedBackend(Reply("a", tail="b", lasts=0.3)))) <= {"a", "b"}
    with ScriptedServer(Reply(fault="keep_alives", lasts=0.3)) as server:
        response = httpx.post(f"{server.base_url}/chat/completions", json={"stream": True})
    assert 'finish_reason":"' not in response.text


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Reply(fault="hang"),
        lambda: Reply(finish="done"),
        lambda: Reply(chunk=0),
        ScriptedBackend,
        lambda: ScriptedBackend({"a": 1}),
        lambda: ScriptedServer("a").base_url,
    ],
)
def test_mistakes_in_a_script_are_named(mistake):
    with pytest.raises(ConfigError):
        mistake()


def test_chat_streamed_and_whole_agree():
    reply = Reply("héllo wörld", alternatives=["other"], tool_calls=[("f", '{"a": 1}'), ("g", "{}")], usage=Usage(3, 4))
    arguments = {"model": "m", "messages": MESSAGES, "n": 2, "logprobs": True}
    with ScriptedServer(reply, dialect="openai") as server, sdk(server) as client:
        whole = client.chat.completions.create(**arguments)
        with client.chat.completions.stream(**arguments, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
    assert whole._request_id == "req_1"
    for completion in whole, streamed:
        first = completion.choices[0]
        assert [choice.message.content for choice in completion.choices] == ["héllo wörld", "other"]
        assert [(c.function.name, c.function.arguments) for c in first.message.tool_calls] == reply.tool_calls
        assert "".join(token.token for token in first.logprobs.content) == "héllo wörld"
        assert (first.finish_reason, completion.usage.total_tokens) == ("tool_calls", 7)


def test_responses_streamed_and_whole_agree():
    reply = Reply('{"name": "Oslo"}', reasoning="Let me see.", tool_calls=[("f", '{"a": 1}')])
    with ScriptedServer(reply, dialect="openai") as server, sdk(server) as client:
        whole = client.responses.parse(model="m", input="Hi", text_format=City)
        with client.responses.stream(model="m", input="Hi", text_format=City) as stream:
            deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
            streamed = stream.get_final_response()
    assert "".join(deltas) == reply.text
    for response in whole, streamed:
        assert response.output_parsed == City(name="Oslo")
        assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]


def test_errors_reach_the_openai_package():
    with ScriptedServer(Reply(status=429), Reply("ab", error="boom")) as server, sdk(server) as client:
        with pytest.raises(openai.RateLimitError):
            client.chat.completions.create(model="m", messages=MESSAGES)
        with pytest.raises(openai.APIError, match="boom"):
            list(client.chat.completions.create(model="m", messages=MESSAGES, stream=True))


def test_a_hang_up_is_recorded_and_probes_use_no_reply():
    with ScriptedServer(Reply("a", tail=" "), "second", dialect="vllm") as server:
        with sdk(server) as client:
            assert [model.owned_by for model in client.models.list()] == ["vllm"]
            with client.chat.completions.create(model="m", messages=MESSAGES, stream=True) as stream:
                assert [next(stream).choices[0].delta.content for _ in range(3)] == ["", "a", " "]
            assert client.chat.completions.create(model="m", messages=MESSAGES).choices[0].message.content == "second"
        assert server.wait_closed()
    assert [request.hung_up for request in server.requests] == [True, False]
    assert server.requests[0].sent >= 2
    assert server.requests[0].json["messages"] == MESSAGES


def test_an_error_in_a_reply_function_reaches_the_test():
    def fussy(request):
        raise AssertionError("wrong prompt")

    with (
        pytest.raises(AssertionError, match="wrong prompt"),
        ScriptedServer(fussy) as server,
        pytest.raises(httpx.TransportError),
    ):
        httpx.post(f"{server.base_url}/chat/completions", json={})
