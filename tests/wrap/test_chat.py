import json
import pickle

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ParsedChatCompletion
from pydantic import BaseModel

import jsonrail
from jsonrail import Timeouts, Usage, wrap
from jsonrail.testing import Reply, ScriptedServer
from jsonrail_schema import simplify
from tests.support.models import FAILS_VALIDATOR, GOOD, HERO, STOCK, STOCK_VALUE, WRONG_ENUM, Hero
from tests.wrap.conftest import done, each, inside

pytestmark = pytest.mark.anyio

ASK = {"model": "m", "messages": [{"role": "user", "content": "Go"}]}
STOCK_WIRE = json.dumps(simplify(STOCK, "generic").encode(STOCK_VALUE))
STOCK_FORMAT = {"type": "json_schema", "json_schema": {"name": "stock", "schema": STOCK}}
HERO_FORMAT = {"type": "json_schema", "json_schema": {"name": "hero", "schema": Hero.model_json_schema()}}


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


async def test_create_sends_the_rewritten_schema_and_returns_the_callers_shape(serve):
    server, client = serve(Reply(STOCK_WIRE, usage=Usage(3, 4), headers={"x-request-id": "req_7"}))
    completion = await done(client.chat.completions.create(**ASK, response_format=STOCK_FORMAT, user="u"))
    assert type(completion) is ChatCompletion
    assert json.loads(completion.choices[0].message.content) == STOCK_VALUE
    assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ("stop", 7)
    assert completion._request_id == "req_7"
    [request] = server.requests
    sent = {"name": "stock", "strict": True, "schema": simplify(STOCK, "generic").schema}
    assert request.json["response_format"]["json_schema"] == sent
    assert (request.json["messages"], request.json["user"], server.probes) == (ASK["messages"], "u", [])
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer sk-test-secret-key", "a")


@pytest.mark.parametrize(
    ("text", "content"), [(' { "name":"Ada",\n"armor":"plate" }',) * 2, (f"```json\n{GOOD}\n```", GOOD)]
)
async def test_content_changes_only_if_it_was_repaired(serve, text, content):
    _, client = serve(text)
    completion = await done(client.chat.completions.create(**ASK, response_format=HERO_FORMAT))
    assert completion.choices[0].message.content == content


async def test_parse_asks_again_when_a_validator_fails(serve):
    server, client = serve(FAILS_VALIDATOR, GOOD)
    completion = await done(client.chat.completions.parse(**ASK, response_format=Hero))
    assert isinstance(completion, ParsedChatCompletion)
    assert completion.choices[0].message.parsed == HERO
    assert "starts with a capital" in server.requests[1].json["messages"][-1]["content"]


async def test_a_stream_grows_in_the_callers_shape(serve):
    _, client = serve(Reply(STOCK_WIRE, delay=0.005))
    stream = await done(
        client.chat.completions.create(
            **ASK, response_format=STOCK_FORMAT, stream=True, stream_options={"include_usage": True}
        )
    )
    assert isinstance(stream, openai.Stream | openai.AsyncStream)
    chunks = [chunk async for chunk in each(stream)]
    assert {type(chunk) for chunk in chunks} == {ChatCompletionChunk}
    assert json.loads(text_of(chunks)) == STOCK_VALUE
    assert (chunks[0].choices[0].delta.role, chunks[-2].choices[0].finish_reason) == ("assistant", "stop")
    assert chunks[-1].usage


async def test_the_stream_helper_parses_a_map(serve):
    class Counts(BaseModel):
        counts: dict[str, int]

    _, client = serve(json.dumps(simplify(Counts.model_json_schema(), "generic").encode(STOCK_VALUE)))
    async with inside(client.chat.completions.stream(**ASK, response_format=Counts)) as stream:
        parsed = [event.parsed async for event in each(stream) if event.type == "content.done"]
        final = await done(stream.get_final_completion())
    assert parsed == [final.choices[0].message.parsed] == [Counts(**STOCK_VALUE)]


async def test_a_stream_is_retried_until_its_first_chunk(serve):
    server, client = serve(Reply(status=503, error="Busy"), "Sorry, no JSON.", GOOD)
    stream = await done(client.chat.completions.create(**ASK, response_format=HERO_FORMAT, stream=True))
    assert (text_of([chunk async for chunk in each(stream)]), len(server.requests)) == (GOOD, 3)


@pytest.mark.parametrize(
    ("ending", "error"),
    [({"fault": "stall"}, openai.APITimeoutError), ({"fault": "drop"}, openai.APIConnectionError)],
)
async def test_after_its_first_chunk_a_stream_raises(serve, ending, error):
    server, client = serve(Reply('{"name": "Ad', **ending), GOOD, timeouts=Timeouts(between_tokens=0.3))
    stream = await done(client.chat.completions.create(**ASK, response_format=HERO_FORMAT, stream=True))
    with pytest.raises(error):
        [chunk async for chunk in each(stream)]
    assert len(server.requests) == 1


async def test_a_stream_never_becomes_whole_json_unless_it_is_valid(serve):
    _, client = serve(Reply([FAILS_VALIDATOR[:-1], "}"], delay=0.2), max_attempts=1)
    deltas = []
    async with inside(client.chat.completions.stream(**ASK, response_format=Hero)) as stream:
        with pytest.raises(jsonrail.InvalidOutput):  # noqa: PT012
            async for event in each(stream):
                deltas += [event.delta] if event.type == "content.delta" else []
    assert deltas
    assert "}" not in "".join(deltas)


async def test_closing_a_stream_hangs_up(serve):
    server, client = serve(Reply('{"name": "Ad', fault="stall"))
    await done((await done(client.chat.completions.create(**ASK, response_format=HERO_FORMAT, stream=True))).close())
    assert server.wait_closed()
    assert server.requests[0].hung_up


async def test_a_stall_hangs_up(serve):
    server, client = serve(Reply('{"name": "Ad', fault="stall"), timeouts=Timeouts(between_tokens=0.2), max_attempts=1)
    with pytest.raises(jsonrail.StallTimeout):
        await done(client.chat.completions.parse(**ASK, response_format=Hero))
    assert server.wait_closed()


async def test_every_choice_is_checked_and_keeps_its_logprobs(serve):
    other = '{"name": "Bo", "armor": "leather"}'
    server, client = serve(Reply(GOOD, alternatives=[WRONG_ENUM]), Reply(GOOD, alternatives=[other]))
    completion = await done(client.chat.completions.parse(**ASK, response_format=Hero, n=2, logprobs=True))
    assert [choice.message.parsed.name for choice in completion.choices] == ["Ada", "Bo"]
    assert ["".join(entry.token for entry in choice.logprobs.content) for choice in completion.choices] == [GOOD, other]
    assert len(server.requests) == 2


@pytest.mark.parametrize("streamed", [False, True])
async def test_tool_arguments_are_checked_and_come_in_the_callers_shape(serve, streamed):
    tools = [openai.pydantic_function_tool(Hero), tool("stock", STOCK, strict=True)]
    calls = [("Hero", GOOD), ("stock", STOCK_WIRE)]
    server, client = serve(Reply(tool_calls=[("hero", GOOD)]), Reply(tool_calls=calls))
    if streamed:
        async with inside(client.chat.completions.stream(**ASK, tools=tools)) as stream:
            completion = await done(stream.get_final_completion())
    else:
        completion = await done(client.chat.completions.parse(**ASK, tools=tools))
    [choice] = completion.choices
    assert [call.function.parsed_arguments for call in choice.message.tool_calls] == [HERO, STOCK_VALUE]
    assert choice.finish_reason == "tool_calls"
    assert "not one of its functions" in server.requests[1].json["messages"][-1]["content"]


async def test_a_loose_tool_goes_as_it_is_and_is_still_checked(serve):
    tools = [tool("stock", STOCK), tool("ping", {"type": "object", "properties": {}})]
    good = Reply("Let me look.", tool_calls=[("stock", json.dumps(STOCK_VALUE)), ("ping", "")])
    server, client = serve(Reply(tool_calls=[("stock", '{"counts": []}')]), good)
    message = (await done(client.chat.completions.create(**ASK, tools=tools))).choices[0].message
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == [STOCK_VALUE, {}]
    assert message.content == "Let me look."
    assert [request.json["tools"] for request in server.requests] == [tools, tools]


async def test_a_refusal_stays_in_the_message(serve):
    server, client = serve(Reply(refusal="I cannot help with that."))
    message = (await done(client.chat.completions.parse(**ASK, response_format=Hero))).choices[0].message
    assert (message.refusal, message.content, message.parsed) == ("I cannot help with that.", None, None)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "theirs", "ours", "requests"),
    [
        (Reply(fault="no_headers"), openai.APITimeoutError, jsonrail.FirstTokenTimeout, 3),
        (Reply(status=429, error="Slow down"), openai.RateLimitError, jsonrail.RateLimited, 6),
        (Reply(status=500, error="Oops"), openai.InternalServerError, jsonrail.ServerError, 6),
        (
            Reply(status=401, error="Bad key sk-test-secret-key"),
            openai.AuthenticationError,
            jsonrail.AuthenticationError,
            1,
        ),
        (Reply('{"na', error="Oops"), openai.InternalServerError, jsonrail.ServerError, 6),
        (Reply('{"na', finish="length"), openai.LengthFinishReasonError, jsonrail.Truncated, 1),
        (Reply('{"na', finish="refused"), openai.ContentFilterFinishReasonError, jsonrail.Refused, 1),
        (Reply(WRONG_ENUM), openai.OpenAIError, jsonrail.InvalidOutput, 3),
    ],
)
async def test_errors_belong_to_both_trees_and_retries_do_not_multiply(serve, reply, theirs, ours, requests):
    server, client = serve(reply, timeouts=Timeouts(first_token=0.5))
    with pytest.raises(theirs) as caught:
        await done(client.with_options(max_retries=5).chat.completions.parse(**ASK, response_format=Hero))
    assert isinstance(caught.value, ours)
    assert len(server.requests) == len(caught.value.attempts) == requests
    assert getattr(caught.value, "status_code", 200) == (500 if reply.text and reply.error else reply.status)
    assert "secret" not in str(caught.value) + repr(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("streamed", [False, True])
async def test_without_a_schema_only_the_deadlines_apply(serve, streamed):
    text = "{ not json" + " " * 300
    server, client = serve(Reply(text, finish="length"), Reply(fault="keep_alives"), timeouts=Timeouts(first_token=0.5))
    answer = await done(client.chat.completions.create(**ASK, stream=streamed))
    if streamed:
        assert text_of([chunk async for chunk in each(answer)]) == text
        assert server.requests[0].json == {**ASK, "stream": True}
    else:
        assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (text, "length")
    with pytest.raises(openai.APITimeoutError):
        await done(client.with_options(max_retries=0).chat.completions.create(**ASK, stream=streamed))
    assert len(server.requests) == 2


async def test_json_mode_is_guarded_against_endless_whitespace(serve):
    _, client = serve(Reply("{", tail="\n  "), '{"a": [1, {"b": null}]}')
    completion = await done(client.chat.completions.create(**ASK, response_format={"type": "json_object"}))
    assert completion.choices[0].message.content == '{"a": [1, {"b": null}]}'


async def test_raw_responses_and_other_resources_work(serve):
    server, client = serve(Reply(GOOD, headers={"x-ratelimit-remaining-requests": "9"}))
    raw = await done(client.chat.completions.with_raw_response.parse(**ASK, response_format=Hero))
    assert (raw.headers["x-ratelimit-remaining-requests"], raw.parse().choices[0].message.parsed) == ("9", HERO)
    async with inside(client.with_streaming_response.chat.completions.create(**ASK, stream=True)) as response:
        assert [line async for line in each(response.iter_lines()) if line][-1] == "data: [DONE]"
    assert (await done(client.models.list())).data[0].id == server.model
    assert not any("raw-response" in name or "cast" in name for name in server.requests[0].headers)


def test_the_original_is_untouched_and_wrapping_twice_does_not_nest():
    with ScriptedServer(WRONG_ENUM) as server, openai.OpenAI(base_url=server.base_url, api_key="k") as original:
        wrapped = wrap(wrap(original), max_attempts=2)
        assert (type(original), isinstance(wrapped, openai.OpenAI)) == (openai.OpenAI, True)
        assert (
            original.chat.completions.create(**ASK, response_format=HERO_FORMAT).choices[0].message.content
            == WRONG_ENUM
        )
        with pytest.raises(jsonrail.InvalidOutput):
            wrapped.chat.completions.create(**ASK, response_format=HERO_FORMAT)
        assert len(server.requests) == 3


@pytest.mark.parametrize("kind", [openai.AzureOpenAI, openai.AsyncAzureOpenAI])
async def test_azure_keeps_its_route_and_key_and_gets_its_own_subset(kind):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
    with ScriptedServer('{"n": 0}', '{"n": 1}') as server:
        client = wrap(kind(azure_endpoint=server.base_url.removesuffix("/v1"), api_key="k", api_version="2024-10-21"))
        form = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
        completion = await done(client.chat.completions.create(**ASK, response_format=form))
        await done(client.close())
    assert completion.choices[0].message.content == '{"n": 1}'
    for request in server.requests:
        assert request.path == "/openai/deployments/m/chat/completions?api-version=2024-10-21"
        assert request.headers["api-key"] == "k"
        assert "minimum" not in request.json["response_format"]["json_schema"]["schema"]["properties"]["n"]


def test_only_an_openai_client_can_be_wrapped():
    with pytest.raises(jsonrail.ConfigError, match="Cannot wrap a str"):
        wrap("openai")
