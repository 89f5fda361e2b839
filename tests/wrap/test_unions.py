"""The package parses the checked text again, which alone may not tell which class of a union the model chose."""

import json

import openai
import pytest

from jsonrail.testing import Reply
from tests.schema.test_written_branches import APPROVE, REJECT, Approve, Decision, Reject
from tests.wrap.conftest import done, each, inside

pytestmark = pytest.mark.anyio

MESSAGES = [{"role": "user", "content": "Decide."}]
TOOLS = [openai.pydantic_function_tool(Decision)]
CHOICES = pytest.mark.parametrize(("action", "expected"), [(REJECT, Reject(order=7)), (APPROVE, Approve(order=7))])


@CHOICES
async def test_parsed_content_has_the_class_that_the_model_wrote(serve, action, expected):
    _, client = serve(json.dumps({"action": action}))
    completion = await done(client.chat.completions.parse(model="m", messages=MESSAGES, response_format=Decision))
    response = await done(client.responses.parse(model="m", input=MESSAGES, text_format=Decision))
    assert completion.choices[0].message.parsed.action == response.output_parsed.action == expected


@CHOICES
async def test_parsed_arguments_have_it_too(serve, action, expected):
    _, client = serve(Reply(tool_calls=[("Decision", json.dumps({"action": action}))]))
    completion = await done(client.chat.completions.parse(model="m", messages=MESSAGES, tools=TOOLS))
    response = await done(client.responses.parse(model="m", input=MESSAGES, tools=TOOLS))
    [call] = completion.choices[0].message.tool_calls
    assert call.function.parsed_arguments.action == response.output[0].parsed_arguments.action == expected


@CHOICES
async def test_the_stream_helpers_give_it_in_their_events_and_at_the_end(serve, action, expected):
    text = json.dumps({"action": action})
    _, client = serve(text, text, Reply(tool_calls=[("Decision", text)]))
    async with inside(client.chat.completions.stream(model="m", messages=MESSAGES, response_format=Decision)) as stream:
        values = [event.parsed async for event in each(stream) if event.type == "content.done"]
        values.append((await done(stream.get_final_completion())).choices[0].message.parsed)
    async with inside(client.responses.stream(model="m", input=MESSAGES, text_format=Decision)) as stream:
        values += [event.parsed async for event in each(stream) if event.type == "response.output_text.done"]
        values.append((await done(stream.get_final_response())).output_parsed)
    async with inside(client.chat.completions.stream(model="m", messages=MESSAGES, tools=TOOLS)) as stream:
        values += [event.parsed_arguments async for event in each(stream) if event.type.endswith("arguments.done")]
    assert [value.action for value in values] == [expected] * 5
