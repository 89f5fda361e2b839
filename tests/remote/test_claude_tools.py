"""What is particular to Claude in a tool loop."""

import pytest

from jsonrail import Client, Timeouts, Tools
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.wire import at, stream_of

pytestmark = pytest.mark.anyio


def pay(euros: int):
    """Pay an amount."""


@pytest.mark.parametrize("last", ['{"euros": 2}', '{"euros": "two"}'])
@pytest.mark.parametrize("streams", [False, True])
async def test_no_call_of_a_reply_that_failed_enforcement_reaches_the_caller(streams, last):
    # The reply with a call that we reject ourselves comes at once, since we would hang up before its end.
    delay = 0 if "two" in last else 0.01
    void = Reply(tool_calls=[("pay", '{"euros": 1}'), ("pay", last)], finish="invalid", delay=delay)
    with ScriptedServer(void, Reply(tool_calls=[("pay", '{"euros": 3}')])) as server:
        async with Client(at(server, dialect="anthropic")) as client:
            if streams:
                async with client.stream("Pay.", Tools(pay)) as stream:
                    calls = [call async for call in stream.items()]
            else:
                calls = (await client.structured("Pay.", Tools(pay))).calls
    assert [call.arguments for call in calls] == [{"euros": 3}]


async def test_an_argument_that_is_held_back_is_no_stall():
    frames = [
        {"type": "content_block_start", "content_block": {"type": "tool_use", "id": "toolu_1", "name": "pay"}},
        *[{"type": "ping"}] * 8,
        {"type": "content_block_delta", "delta": {"partial_json": '{"euros": 1}'}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    with ScriptedServer(Reply(raw=list(map(stream_of, frames)), delay=0.05)) as server:
        async with Client(at(server, dialect="anthropic"), timeouts=Timeouts(between_tokens=0.2)) as client:
            assert len((await client.structured("Pay.", Tools(pay), max_attempts=1)).calls) == 1


@pytest.mark.parametrize(("dialect", "is_sent"), [("anthropic", True), ("openrouter", True), ("openai", False)])
async def test_a_tools_mark_for_the_cache_goes_to_those_who_read_it(dialect, is_sent):
    tool = {"name": "ping", "input_schema": {"type": "object"}, "cache_control": {"type": "ephemeral"}}
    with ScriptedServer("No need.") as server:
        async with Client(at(server, dialect=dialect)) as client:
            await client.structured("Ping?", Tools(tool))
    assert server.requests[0].json["tools"][0].get("cache_control") == (tool["cache_control"] if is_sent else None)
