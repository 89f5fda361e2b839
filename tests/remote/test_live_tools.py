"""`Tools` on real servers. The model is too small to choose well, so these tests ask only for valid calls."""

import json
from dataclasses import replace
from typing import Literal

import pytest
from pydantic import BaseModel

from jsonrail import Dialect, InvalidOutput, Tools
from jsonrail.backends._remote import DIALECTS
from tests.support.live import at, client_of, modes_of
from tests.support.servers import QUICK, SLOW, WITH_XGRAMMAR, on

pytestmark = [pytest.mark.anyio, pytest.mark.live]


class Weather(BaseModel):
    """Look up the weather."""

    city: Literal["Oslo", "Lima", "Rome"]


class Report(BaseModel):
    sky: Literal["clear", "cloudy"]


def without_own_tools(server):
    quirks = replace(DIALECTS[server.dialect].quirks, takes_tools=False)
    return at(server, dialect=Dialect("plain", like=server.dialect, quirks=quirks))


def earlier_turn(city):
    """A model this small goes on writing after its call, unless it has seen turns that end there."""
    function = {"name": "Weather", "arguments": json.dumps({"city": city})}
    return [
        {"role": "user", "content": f"What is the weather in {city}?"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": city, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": city, "content": "cloudy"},
    ]


PROMPT = [*earlier_turn("Lima"), *earlier_turn("Rome"), {"role": "user", "content": "What is the weather in Oslo?"}]


@on(*QUICK, *SLOW)
@pytest.mark.parametrize("remote_of", [at, without_own_tools])
async def test_a_call_and_a_turn_after_its_result(server, remote_of):
    async with client_of(remote_of(server), max_tokens=60) as client:
        first = await client.generate(PROMPT, Tools(Weather, answer=None))
        assert first.value.calls
        assert all(isinstance(call.arguments, Weather) for call in first.value.calls)
        if remote_of is at and server.name in WITH_XGRAMMAR:
            assert modes_of(first) == ["full"]
        elif server.name != "ollama":
            # A server without a parser for tool calls, or whose chat template ignores tools, is sent tags instead.
            assert modes_of(first)[-1] == "grammar"

        messages = [*first.messages, *(call.reply({"sky": "clear"}) for call in first.value.calls)]
        try:
            second = await client.generate(messages, Tools(Weather, answer=Report))
        except InvalidOutput:
            # Ollama enforces neither tools nor tags, so the guard may have to reject every reply.
            if server.name == "ollama":
                return
            raise
    assert second.value.calls or isinstance(second.value.answer, Report)
    assert second.usage.input_tokens > first.attempts[-1].usage.input_tokens
