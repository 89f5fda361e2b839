"""What is particular to tool calls through `wrap`, with both APIs, streamed and not."""

import json
import logging

import openai
import pytest

import jsonrail
from jsonrail.testing import Reply
from jsonrail_schema import simplify
from tests.support.models import STOCK, STOCK_VALUE, WRONG_ENUM, Hero
from tests.wrap.conftest import accumulated, done, each

pytestmark = pytest.mark.anyio

MESSAGES = [{"role": "user", "content": "Go"}]
ONE, MANY = '{"count": 1}', '{"count": "many"}'


def function(name="order", strict=False, **properties):
    return {"name": name, "parameters": {"type": "object", "properties": properties}, "strict": strict}


ORDER = function(count={"type": "integer"})


def calling(*texts, words="", name="order", **more):
    return Reply(words, tool_calls=[(name, text) for text in texts], **more)


async def chat(client, functions, streamed, **more):
    ask = {
        "model": "m",
        "messages": MESSAGES,
        "tools": [{"type": "function", "function": f} for f in functions],
        **more,
    }
    if streamed:
        completion = await accumulated(client.chat.completions.create(**ask, stream=True))
    else:
        completion = await done(client.chat.completions.create(**ask))
    message = completion.choices[0].message
    assert message.role == "assistant"
    return message.content or "", [call.function.arguments for call in message.tool_calls or ()]


async def responses(client, functions, streamed, **more):
    ask = {"model": "m", "input": MESSAGES, "tools": [{"type": "function", **f} for f in functions], **more}
    if not streamed:
        response = await done(client.responses.create(**ask))
    else:
        events = [event async for event in each(await done(client.responses.create(**ask, stream=True)))]
        response = events[-1].response
        assert [event.sequence_number for event in events] == list(range(len(events)))
        added = [event.output_index for event in events if event.type == "response.output_item.added"]
        assert added == list(range(len(response.output)))
        for index, item in enumerate(response.output):
            deltas = [event.delta for event in events if event.type.endswith(".delta") and event.output_index == index]
            assert "".join(deltas) == (item.arguments if item.type == "function_call" else item.content[0].text)
    return response.output_text, [item.arguments for item in response.output if item.type == "function_call"]


@pytest.fixture(
    params=[(chat, False), (chat, True), (responses, False), (responses, True)],
    ids=lambda way: f"{way[0].__name__}-{way[1]}",
)
def ask(request):
    """Offers tools, and gives the reply's words and the arguments of its calls."""
    api, streamed = request.param
    return lambda client, *functions, **more: api(client, functions or [ORDER], streamed, **more)


async def test_words_flow_while_a_call_is_held(serve):
    _, client = serve(calling('{"cou', words="Looking.", delay=0.05, fault="stall"))
    tools = [{"type": "function", "function": ORDER}]
    stream = await done(client.chat.completions.create(model="m", messages=MESSAGES, tools=tools, stream=True))
    async for chunk in each(stream):
        if chunk.choices[0].delta.content:
            break
    await done(stream.close())
    assert "Looking.".startswith(chunk.choices[0].delta.content)


@pytest.mark.parametrize(
    ("replies", "arguments"),
    [
        ([calling(MANY), calling(MANY), calling('{"count": [], "z": 1}', ONE)], ['{"count": [], "z": 1}', ONE]),
        ([calling(ONE, MANY), calling(MANY)], [ONE, MANY]),
        ([calling(MANY), Reply(status=400, error="No.")], [MANY]),
        ([calling(MANY), calling('{"count":' + " " * 500)], [MANY]),
        ([calling('{"cou', finish="length")], ['{"cou']),
        ([calling("not JSON")], ["not JSON"]),
        ([calling(ONE, name="unknown")], [ONE]),
    ],
    ids=["the last", "kept calls", "then an error", "then a runaway", "cut", "prose", "unknown tool"],
)
async def test_the_last_whole_reply_can_be_returned(serve, ask, replies, arguments):
    _, client = serve(*replies, on_invalid="return")
    assert await ask(client) == ("", arguments)


async def test_a_returned_call_has_the_programs_shape(serve, ask):
    stock = {**STOCK, "properties": {**STOCK["properties"], "day": {"enum": ["Monday"]}}, "required": ["counts", "day"]}
    wire = simplify(stock).encode({**STOCK_VALUE, "day": "Monday"}) | {"day": "Never"}
    _, client = serve(calling(json.dumps(wire)), on_invalid="return", max_attempts=1)
    _, [arguments] = await ask(client, {"name": "order", "parameters": stock, "strict": True})
    assert json.loads(arguments) == {**STOCK_VALUE, "day": "Never"}


@pytest.mark.parametrize("streamed", [False, True])
async def test_returned_content_is_whole(serve, streamed):
    _, client = serve(Reply(WRONG_ENUM, delay=0.003), on_invalid="return")
    form = {"type": "json_schema", "json_schema": {"name": "hero", "schema": Hero.model_json_schema()}}
    assert await chat(client, [], streamed, response_format=form) == (WRONG_ENUM, [])


async def test_streamed_content_that_runs_away_ends_as_cut(serve):
    _, client = serve(Reply('{"name": "Ada", ', delay=0.02, tail=" " * 20), on_invalid="return")
    form = {"name": "hero", "schema": Hero.model_json_schema()}
    ask = {"model": "m", "stream": True}
    chunks = client.chat.completions.create(
        **ask, messages=MESSAGES, response_format={"type": "json_schema", "json_schema": form}
    )
    [choice] = (await accumulated(chunks)).choices
    events = await done(client.responses.create(**ask, input="Go", text={"format": {"type": "json_schema", **form}}))
    response = [event async for event in each(events)][-1].response
    assert (choice.finish_reason, response.status) == ("length", "incomplete")
    assert choice.message.content == response.output_text == '{"name": "Ada'


async def test_streamed_content_that_the_server_ends_early_ends_there(serve):
    _, client = serve(Reply('{"name": "Ada', delay=0.02, fault="close"), on_invalid="return")
    assert await chat(client, [], True, response_format={"type": "json_object"}) == ('{"name": "Ada', [])


async def test_without_a_whole_reply_there_is_still_an_error(serve, ask):
    _, client = serve(calling('{"count":' + " " * 500), on_invalid="return")
    with pytest.raises(jsonrail.Runaway):
        await ask(client)


def test_on_invalid_is_checked():
    with pytest.raises(jsonrail.ConfigError, match="on_invalid"):
        jsonrail.wrap(openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key="k"), on_invalid="ignore")


@pytest.mark.parametrize("dialect", ["generic", "vllm"])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "format": "date-time"}, "2027-03-01T09:00:00"),
        ({"type": "integer"}, "2"),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, "2.5"),
        ({"type": "array", "items": {"type": "boolean"}}, ["true"]),
    ],
)
async def test_only_a_strict_tool_is_held_to_the_letter(serve, schema, value, dialect):
    text = json.dumps({"x": value})
    _, client = serve(calling(text), max_attempts=1, dialect=dialect)
    assert await chat(client, [function(x=schema)], False) == ("", [text])
    with pytest.raises(jsonrail.InvalidOutput):
        await chat(client, [function(strict=True, x=schema)], False)


async def test_an_unreadable_tool_goes_through_with_one_warning(serve, ask, caplog):
    server, client = serve(calling(MANY), dialect="vllm")
    unreadable = function(count={"$ref": "#/components/schemas/Count"})
    with caplog.at_level(logging.WARNING, "jsonrail"):
        assert await ask(client, unreadable) == await ask(client, unreadable) == ("", [MANY])
    [tool] = server.requests[0].json["tools"]
    assert tool.get("function", tool)["parameters"] == unreadable["parameters"]
    assert ["'order'" in message for message in caplog.messages] == [True]


ELSEWHERE = {"type": "function", **function("refund")}


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("refund", {"input": [{"type": "additional_tools", "role": "developer", "tools": [ELSEWHERE]}]}),
        ("refund", {"input": [{"type": "tool_search_output", "tools": [ELSEWHERE]}]}),
        ("refund", {"previous_response_id": "resp_1"}),
        ("refund", {"prompt": {"id": "pmpt_1"}}),
        ("order", {"input": [{"type": "configuration_update", "tools": {"replace": [{"definition": function()}]}}]}),
    ],
)
async def test_a_tool_that_is_declared_elsewhere_goes_through(serve, name, more):
    _, client = serve(calling(MANY, name=name), max_attempts=1)
    assert await responses(client, [ORDER], False, extra_body=more) == ("", [MANY])


async def test_a_format_that_the_conversation_has_replaced_is_not_checked(serve):
    server, client = serve("Hello.")
    text = {"format": {"type": "json_schema", "name": "stock", "schema": STOCK}}
    update = {"type": "configuration_update", "text": {"format": {"type": "text"}}}
    assert await responses(client, [], False, text=text, extra_body={"input": [update]}) == ("Hello.", [])
    assert server.requests[0].json["text"] == text


@pytest.mark.parametrize(
    ("dialect", "mode"), [("vllm", "full"), ("sglang", "full"), ("ollama", "prompt"), ("openai", "prompt")]
)
async def test_a_tool_is_reported_as_enforced_only_if_it_is(serve, dialect, mode):
    attempts = []
    server, client = serve(calling(ONE), dialect=dialect, on_attempt=attempts.append)
    await chat(client, [ORDER], False)
    assert (attempts[0].mode, server.requests[0].json["tools"][0]["function"]["strict"]) == (mode, mode == "full")


@pytest.mark.parametrize("dialect", ["sglang", "auto"])
async def test_a_forced_tool_stays_strict_where_a_format_cannot_go_with_it(serve, dialect):
    def sglang(request):
        if "response_format" in request.json:
            return Reply(status=400, error="A forced tool_choice does not go together with response_format.")
        return calling(ONE)

    server, client = serve(sglang, dialect=dialect)
    form = {"type": "json_schema", "json_schema": {"name": "stock", "schema": STOCK}}
    await chat(client, [{**ORDER, "strict": True}], False, response_format=form, tool_choice="required")
    assert server.requests[-1].json["tools"][0]["function"]["strict"]


async def test_a_tool_call_in_place_of_an_output_is_named_and_not_retried():
    with jsonrail.testing.ScriptedServer(calling(ONE)) as server:
        async with jsonrail.Client(jsonrail.Remote("m", dialect="generic", base_url=server.base_url)) as client:
            with pytest.raises(jsonrail.InvalidOutput, match="called the tool 'order'"):
                await client.structured("Go", int, extra_body={"tools": [{"type": "function", "function": ORDER}]})
    assert len(server.requests) == 1
