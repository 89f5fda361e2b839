import json
from typing import Annotated

import openai
import pytest
from pydantic import BaseModel

from jsonrail import ConfigError, InvalidOutput, Quoted
from jsonrail.testing import Reply
from tests.wrap.conftest import done, inside

pytestmark = pytest.mark.anyio


class Stop(BaseModel):
    day: int
    city: Annotated[str, Quoted()]


class Route(BaseModel):
    stops: list[Stop]


MESSAGES = [{"role": "user", "content": "We sail to Oslo, and then to Bergen."}]
WRITTEN = json.dumps({"stops": [{"day": 1, "city": "oslo"}, {"day": 2, "city": "Paris"}, {"day": 3, "city": "Bergen"}]})
CORRECTED = json.dumps({"stops": [{"day": 1, "city": "oslo"}, {"day": 3, "city": "Bergen"}]})
ROUTE = Route(stops=[Stop(day=1, city="Oslo"), Stop(day=3, city="Bergen")])


async def test_a_value_comes_back_in_the_sources_spelling(serve):
    _, client = serve('{"day": 1, "city": "OSLO"}')
    response = await done(client.responses.parse(model="m", input=MESSAGES, text_format=Stop))
    assert response.output_parsed.city == "Oslo"


async def test_a_stream_never_shows_an_item_that_the_source_lacks(serve):
    _, client = serve(Reply(WRITTEN, delay=0.002), CORRECTED)
    async with inside(client.chat.completions.stream(model="m", messages=MESSAGES, response_format=Route)) as stream:
        completion = await done(stream.get_final_completion())
    assert completion.choices[0].message.parsed == ROUTE


async def test_the_arguments_of_a_tool_are_looked_up_too(serve):
    _, client = serve(Reply(tool_calls=[("Route", WRITTEN)]), Reply(tool_calls=[("Route", CORRECTED)]))
    tools = [openai.pydantic_function_tool(Route)]
    completion = await done(client.chat.completions.parse(model="m", messages=MESSAGES, tools=tools))
    assert completion.choices[0].message.tool_calls[0].function.parsed_arguments == ROUTE


async def test_nothing_is_left_out_since_a_response_cannot_show_a_doubt(serve):
    _, client = serve(WRITTEN)
    with pytest.raises(InvalidOutput, match="Paris"):
        await done(client.chat.completions.parse(model="m", messages=MESSAGES, response_format=Route))


class Trip(BaseModel):
    city: Annotated[str | None, Quoted()]


@pytest.mark.parametrize(
    ("output", "replies"),
    [
        (Trip, [{"city": "Bergenn"}, {"city": None}]),
        (Route, [{"stops": [{"day": 1, "city": "Bergenn"}]}, {"stops": []}]),
    ],
)
@pytest.mark.parametrize("as_tool", [False, True])
async def test_a_retry_cannot_give_up_a_value_that_the_source_nearly_has(serve, output, replies, as_tool):
    texts = [json.dumps(reply) for reply in replies]
    _, client = serve(*(Reply(tool_calls=[(output.__name__, text)]) if as_tool else text for text in texts))
    asked = {"tools": [openai.pydantic_function_tool(output)]} if as_tool else {"response_format": output}
    with pytest.raises(InvalidOutput, match='"Bergenn" has been left out, but the source text has "Bergen"'):
        await done(client.chat.completions.parse(model="m", messages=MESSAGES, **asked))


@pytest.mark.parametrize(("cities", "city"), [(["Bergenn", None, "Bergen"], "Bergen"), (["Paris", None], None)])
async def test_a_retry_may_correct_it_or_give_up_what_the_source_lacks(serve, cities, city):
    _, client = serve(*(json.dumps({"city": each}) for each in cities))
    completion = await done(client.chat.completions.parse(model="m", messages=MESSAGES, response_format=Trip))
    assert completion.choices[0].message.parsed.city == city


async def test_the_result_of_a_tool_is_a_source(serve):
    _, client = serve('{"day": 1, "city": "Oslo"}')
    items = [
        {"role": "user", "content": "Where to?"},
        {"type": "function_call", "call_id": "c", "name": "plan", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "To OSLO"},
    ]
    response = await done(client.responses.parse(model="m", input=items, text_format=Stop))
    assert response.output_parsed.city == "OSLO"


async def test_without_text_to_quote_from_no_request_is_made(serve):
    server, client = serve(WRITTEN)
    parts = [{"type": "text", "text": "Read this."}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    messages = [{"role": "user", "content": parts}]
    with pytest.raises(ConfigError, match="no text to quote from"):
        await done(client.chat.completions.parse(model="m", messages=messages, response_format=Route))
    assert not server.requests
