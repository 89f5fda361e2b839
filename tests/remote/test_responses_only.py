"""A request that a model takes only on the Responses API goes there."""

import pytest
import respx

from jsonrail import Client, Remote, Tools
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.test_requests import ZOOM
from tests.remote.wire import ask, at

pytestmark = pytest.mark.anyio

REFUSAL = Reply(status=400, error="Function tools are not supported in /v1/chat/completions. Use /v1/responses.")
CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"


def get_order(number: int):
    """Look up an order."""


def todays_model(request):
    if not request.json.get("tools"):
        return '<call name="get_order">{"number": 7}</call>'
    return Reply(tool_calls=[("get_order", '{"number": 7}')]) if "/responses" in request.path else REFUSAL


def paths(server):
    return [request.path for request in server.requests]


async def test_tools_move_after_one_refusal_and_other_requests_stay():
    with ScriptedServer(todays_model) as server:
        remote = at(server, dialect="openai")
        async with Client(remote) as client:
            results = [await client.generate("Order 7?", Tools(get_order), reasoning="high") for _ in range(2)]
            await ask(remote)
    assert [[attempt.mode for attempt in result.attempts] for result in results] == [["full"], ["full"]]
    assert paths(server) == [CHAT, RESPONSES, RESPONSES, CHAT]
    assert server.requests[2].json["reasoning"] == {"effort": "high"}


async def test_a_model_without_chat_moves_on_azures_dated_api_too():
    refusal = Reply(status=404, error="This model is only supported in v1/responses.")
    with ScriptedServer(refusal, "ok") as server:
        remote = Remote("m", base_url=server.base_url.removesuffix("/v1"), api_version="2025-04-01", api_key="k")
        assert (await ask(remote)).text == "ok"
    assert paths(server)[1] == "/openai/responses?api-version=2025-04-01"


@pytest.mark.parametrize("api", ["chat", None], ids=["the caller's choice", "a gateway without it"])
async def test_tools_go_in_the_prompt_where_that_api_is_out_of_reach(api):
    def script(request):
        return Reply(status=404) if request.path == RESPONSES else todays_model(request)

    with ScriptedServer(script) as server:
        async with Client(at(server, dialect="openai", api=api)) as client:
            result = await client.generate("Order 7?", Tools(get_order))
    assert (result.attempts[-1].mode, RESPONSES in paths(server)) == ("prompt", api is None)


@pytest.mark.parametrize(("model", "path"), [("gpt-5.6-luna", RESPONSES), ("gpt-6-sol", RESPONSES), ("gpt-5.4", CHAT)])
async def test_openai_itself_is_not_asked_for_what_it_is_known_to_refuse(model, path):
    with respx.mock() as router:  # It stands in for every host, so nothing leaves the process.
        router.post().respond(content=b"data: [DONE]\n\n")
        await ask(Remote(model, dialect="openai", api_key="k"), tools=[ZOOM])
        assert [call.request.url.path for call in router.calls] == [path]
