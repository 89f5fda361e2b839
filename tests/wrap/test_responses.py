import json

import openai
import pytest
from openai.types.responses import ParsedResponse, Response

import jsonrail
from jsonrail import Timeouts
from jsonrail.testing import Reply
from jsonrail_schema import simplify
from tests.remote.wire import stream_of
from tests.support.models import FAILS_VALIDATOR, GOOD, HERO, STOCK, STOCK_VALUE, WRONG_ENUM, Hero
from tests.wrap.conftest import done, each, inside

pytestmark = pytest.mark.anyio

ASK = {"model": "m", "input": "Go"}
STOCK_WIRE = json.dumps(simplify(STOCK, "generic").encode(STOCK_VALUE))
STOCK_TEXT = {"format": {"type": "json_schema", "name": "stock", "schema": STOCK}}


@pytest.mark.parametrize("ending", [{}, {"ignore_stream": True}, {"tail": " \n"}, {"finish": "length"}])
async def test_create_returns_the_callers_shape(serve, ending):
    server, client = serve(Reply(STOCK_WIRE, **ending))
    response = await done(client.responses.create(**ASK, text=STOCK_TEXT))
    assert (type(response), response.status, json.loads(response.output_text)) == (Response, "completed", STOCK_VALUE)
    assert response.text.format.schema_ == STOCK
    assert server.requests[0].json["text"]["format"]["schema"] == simplify(STOCK, "generic").schema


async def test_parse_asks_again_when_a_validator_fails(serve):
    server, client = serve(FAILS_VALIDATOR, Reply(GOOD, reasoning="Hm."))
    response = await done(client.responses.parse(**ASK, text_format=Hero))
    assert (isinstance(response, ParsedResponse), response.output_parsed) == (True, HERO)
    assert [message["role"] for message in server.requests[1].json["input"]] == ["user", "assistant", "user"]


@pytest.mark.parametrize("ending", [{}, {"tail": " \n"}])
async def test_every_event_of_a_stream_tells_the_same_story(serve, ending):
    _, client = serve(Reply(STOCK_WIRE, delay=0.002, **ending))
    async with inside(client.responses.stream(**ASK, text=STOCK_TEXT)) as stream:
        events = [event async for event in each(stream)]
        final = await done(stream.get_final_response())
    last = {event.type.removeprefix("response."): event for event in events}
    assert {
        "".join(event.delta for event in events if event.type == "response.output_text.delta"),
        last["output_text.done"].text,
        last["content_part.done"].part.text,
        last["output_item.done"].item.content[0].text,
        final.output_text,
    } == {json.dumps(STOCK_VALUE)}
    assert [event.sequence_number for event in events] == list(range(len(events)))


async def test_function_calls_are_checked(serve):
    tools = [
        openai.pydantic_function_tool(Hero),
        {"type": "function", "name": "stock", "parameters": STOCK, "strict": True},
    ]
    _, client = serve(
        Reply(tool_calls=[("Hero", FAILS_VALIDATOR)]), Reply(tool_calls=[("Hero", GOOD), ("stock", STOCK_WIRE)])
    )
    response = await done(client.responses.parse(**ASK, tools=tools))
    assert [call.parsed_arguments for call in response.output] == [HERO, STOCK_VALUE]


async def test_a_refusal_is_returned(serve):
    _, client = serve(Reply(refusal="No."))
    response = await done(client.responses.parse(**ASK, text_format=Hero))
    assert (response.output_parsed, response.output[0].content[0].refusal) == (None, "No.")


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(fault="keep_alives"), openai.APITimeoutError),
        (Reply('{"name": "A', finish="length"), openai.LengthFinishReasonError),
        (Reply('{"name": "A', error="Oops"), openai.APIError),
        (Reply('{"name": "A', fault="close"), openai.APIConnectionError),
        (Reply(""), jsonrail.InvalidOutput),
    ],
)
async def test_failures_raise(serve, reply, error):
    _, client = serve(reply, timeouts=Timeouts(first_token=0.5), max_attempts=1)
    with pytest.raises(error):
        await done(client.responses.parse(**ASK, text_format=Hero))


async def test_without_a_schema_a_cut_reply_is_returned_as_the_server_marked_it(serve):
    _, client = serve(Reply("Once upon", finish="length"))
    response = await done(client.responses.create(**ASK))
    assert (response.output_text, response.status) == ("Once upon", "incomplete")


def kinds_in(request):
    return [item.get("role") or item["type"] for item in request.json["input"]]


@pytest.mark.parametrize("bad", [FAILS_VALIDATOR, WRONG_ENUM], ids=["found at the end", "found early"])
async def test_a_retry_in_a_stored_conversation_sends_only_the_error(serve, bad):
    server, client = serve(Reply(bad, delay=0.002), bad, GOOD)
    response = await done(client.responses.parse(**ASK, conversation="conv_1", text_format=Hero))
    assert response.output_parsed == HERO
    first, *retries = server.requests
    assert (first.json["input"], first.hung_up) == ("Go", False)
    assert len(retries) == 2
    for retry in retries:
        # A system message describes the schema, if the server seems to ignore it.
        [complaint] = [item for item in retry.json["input"] if item["role"] != "system"]
        assert complaint["content"].startswith("That reply was rejected")


@pytest.mark.parametrize("streamed", [False, True])
async def test_each_stored_call_gets_one_result(serve, streamed):
    server, client = serve(
        Reply(tool_calls=[("Hero", GOOD), ("Hero", WRONG_ENUM)]),
        Reply(status=503),
        Reply(tool_calls=[("Hero", GOOD)]),
    )
    ask = {**ASK, "conversation": "conv_1", "tools": [openai.pydantic_function_tool(Hero)]}
    if streamed:
        async with inside(client.responses.stream(**ask)) as stream:
            response = await done(stream.get_final_response())
    else:
        response = await done(client.responses.parse(**ask))
    assert [(call.call_id, call.parsed_arguments) for call in response.output] == [("call_2", HERO)]
    for retry in server.requests[1:]:
        results = [(item["type"], item["call_id"]) for item in retry.json["input"]]
        assert results == [("function_call_output", "call_0"), ("function_call_output", "call_1")]


async def test_a_stream_in_a_stored_conversation_never_gives_a_whole_invalid_document(serve):
    _, client = serve(Reply(FAILS_VALIDATOR, delay=0.002))
    kinds = []

    async def read():
        async with inside(client.responses.stream(**ASK, conversation="conv_1", text_format=Hero)) as stream:
            async for event in each(stream):
                kinds.append(event.type)

    with pytest.raises(jsonrail.InvalidOutput):
        await read()
    assert kinds[-1] == "response.output_text.delta"


async def test_a_reply_with_a_cut_string_is_answered_in_a_stored_conversation(serve):
    server, client = serve('{"text": "She said "}', json.dumps({"text": 'She said "hi"'}))
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    text = {"format": {"type": "json_schema", "name": "copy", "schema": schema}}
    await done(client.responses.create(model="m", input='She said "hi"', conversation="conv_1", text=text))
    assert kinds_in(server.requests[1]) == ["system", "user"]
    assert "seems cut" in server.requests[1].json["input"][1]["content"]


@pytest.mark.parametrize(
    ("first", "more"),
    [(Reply('{"name": "A', tail="ha"), {}), (FAILS_VALIDATOR, {"store": False})],
    ids=["stopped as a runaway", "store is off"],
)
async def test_the_input_is_sent_again_if_the_server_has_not_stored_it(serve, first, more):
    server, client = serve(first, GOOD)
    await done(client.responses.parse(**ASK, **more, conversation="conv_1", text_format=Hero))
    assert kinds_in(server.requests[1]) == ["user", "assistant", "user"]


def whole_response(*items):
    return {"id": "resp_1", "object": "response", "status": "completed", "output": list(items)}


async def test_a_stored_reply_that_also_calls_a_custom_tool_is_not_retried(serve):
    bad = {"type": "function_call", "call_id": "a", "name": "Hero", "arguments": WRONG_ENUM}
    custom = {"type": "custom_tool_call", "call_id": "b", "name": "shell", "input": "ls"}
    server, client = serve(Reply(body=whole_response(bad, custom)))
    with pytest.raises(jsonrail.InvalidOutput):
        await done(client.responses.parse(**ASK, conversation="conv_1", tools=[openai.pydantic_function_tool(Hero)]))
    assert len(server.requests) == 1


@pytest.mark.parametrize("listed", [None, []])
async def test_an_unstreamed_call_gets_the_items_that_the_last_event_leaves_out(serve, listed):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}
    events = stream_of(
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole_response() | {"output": listed}},
    )
    _, client = serve(Reply(raw=events))
    assert (await done(client.responses.create(**ASK))).output_text == "Hello"
