"""Each program meets the same model with a wrapped and an unwrapped client, and must not end worse with the first."""

import json

import openai
import pytest

from jsonrail import Timeouts, wrap
from jsonrail.testing import Reply, ScriptedServer
from tests.frameworks.programs import PROGRAMS

pytestmark = pytest.mark.anyio

GOOD, BAD = ('{"count": 2}', {}), ('{"count": "many"}', {})
#: What the model writes each time that it is asked for an order, and how that reply ends. The last one repeats.
MODELS = {
    "good": [GOOD],
    "one bad": [BAD, GOOD],
    "three bad": [BAD, BAD, BAD, GOOD],
    "only bad": [BAD],
    "stall": [('{"cou', {"fault": "stall"}), GOOD],
    "runaway": [('{"count":' + " " * 2000, {"finish": "length", "chunk": 200}), GOOD],
    "token limit": [('{"cou', {"finish": "length"}), GOOD],
    "dropped": [('{"cou', {"fault": "drop"}), GOOD],
    "closed": [('{"cou', {"fault": "close"}), GOOD],
}
WRONG, RAISES, NOTHING, RIGHT = "a wrong order", "an error", "no order", "the right order"


def scripted(answers):
    remaining = list(answers)

    def reply(request):
        if "Placed." in json.dumps(request.json):
            return "Done."
        text, ending = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        if not request.json.get("tools"):
            return Reply(text, **ending)
        [tool] = request.json["tools"]
        return Reply(tool_calls=[(tool.get("function", tool)["name"], text)], **ending)

    return reply


async def outcome(program, answers, streamed, prepare):
    with ScriptedServer(scripted(answers)) as server:
        async with openai.AsyncOpenAI(base_url=server.base_url, api_key="test-key", timeout=2) as client:
            try:
                counts = await program(prepare(client), streamed)
            except Exception:
                return RAISES
    if counts in ([], [None]):
        return NOTHING
    return RIGHT if counts == [2] else WRONG


def wrapped(client):
    return wrap(client, on_invalid="return", backoff=0, timeouts=Timeouts(between_tokens=1))


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("program", PROGRAMS)
async def test_the_wrapped_program_ends_no_worse(program, model, streamed):
    without = await outcome(program, MODELS[model], streamed, lambda client: client)
    ended = await outcome(program, MODELS[model], streamed, wrapped)
    assert ended in (without, RIGHT)
    if model == "good" or (not streamed and model in ("one bad", "stall", "runaway", "dropped")):
        assert ended == RIGHT
