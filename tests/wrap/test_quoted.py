import json
from typing import Annotated

import openai
import pytest
from pydantic import BaseModel

from jsonrail import ConfigError, Quoted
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
ROUTE = Route(stops=[Stop(day=1, city="Oslo"), Stop(day=3, city="Bergen")])


async def test_a_value_comes_back_in_the_sources_spelling(serve):
    _, client = serve('{"day": 1, "city": "OSLO"}')
    response = await done(client.responses.parse(model="m", input=MESSAGES, text_format=Stop))
    assert response.output_parsed.city == "Oslo"


async def test_a_stream_never_shows_an_item_that_is_left_out(serve):
    _, client = serve(Reply(WRITTEN, delay=0.002))
    async with inside(client.chat.completions.stream(model="m", messages=MESSAGES, response_format=Route)) as stream:
        completion = await done(stream.get_final_completion())
    assert completion.choices[0].message.parsed == ROUTE


async def test_the_arguments_of_a_tool_are_looked_up_too(serve):
    _, client = serve(Reply(tool_calls=[("Route", WRITTEN)]))
    tools = [openai.pydantic_function_tool(Route)]
    completion = await done(client.chat.completions.parse(model="m", messages=MESSAGES, tools=tools))
    assert completion.choices[0].message.tool_calls[0].function.parsed_arguments == ROUTE


async def test_without_text_to_quote_from_no_request_is_made(serve):
    server, client = serve(WRITTEN)
    messages = [{"role": "system", "content": "Go."}]
    with pytest.raises(ConfigError, match="no text to quote from"):
        await done(client.chat.completions.parse(model="m", messages=messages, response_format=Route))
    assert not server.requests
