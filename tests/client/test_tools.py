"""The `Tools` output."""

import functools
import json
import math
import re
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from jsonrail import Client, ConfigError, Guard, InvalidOutput, Quoted, Restart, SchemaError, Tagged, Tools
from jsonrail.backends import Backend, Delta, Profile, TokenLogprob, ToolCallDelta
from jsonrail.testing import Reply, ScriptedBackend
from tests.support.models import STOCK, STOCK_VALUE

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def get_order(order: Annotated[int, Field(ge=1)], since: date | None = None, limit: int = 10):
    """Look up an order.

    Args:
        order: The order's number.
    """
    raise AssertionError("jsonrail must not run a tool.")


class Refund(BaseModel):
    """Pay money back."""

    amount: Decimal


class Summary(BaseModel):
    text: str


MCP = {"name": "stock.count", "description": "Counts stock.", "inputSchema": STOCK}
TOOLS = Tools(get_order, Refund, MCP)
NATIVE = Profile("vllm", frozenset({Tagged}), takes_tools=True)
PROFILES = {"native": NATIVE, "tags": Profile("vllm", frozenset({Tagged})), "prompt": Profile()}
ORDER = ("get_order", '{"order": 7, "since": "2026-01-05"}')
REFUND = ("Refund", '{"amount": 12345678901234567.89}')
ARGUMENTS = [{"order": 7, "since": date(2026, 1, 5)}, Refund(amount=Decimal("12345678901234567.89"))]


def calls(*made, text=""):
    """A model that makes these calls, in whichever way the request offers."""

    def reply(request):
        if request.tools:
            return Reply(text, tool_calls=made, chunk=3)
        return Reply(text + "\n".join(f'<call name="{name}">{arguments}</call>' for name, arguments in made), chunk=3)

    return reply


@pytest.fixture(params=PROFILES)
def model(request):
    return functools.partial(ScriptedBackend, _profile=PROFILES[request.param])


async def test_each_form_of_tool_gives_validated_arguments_under_its_own_name(model):
    backend = model(calls(ORDER, REFUND, ("stock_count", json.dumps(STOCK_VALUE)), text="One moment. "))
    result = await Client(backend).generate("Go", TOOLS)
    step = result.value
    assert [call.name for call in step.calls] == ["get_order", "Refund", "stock.count"]
    assert ([call.arguments for call in step.calls], step.answer) == ([*ARGUMENTS, STOCK_VALUE], None)
    assert len({call.id for call in step.calls}) == 3
    assert result.messages[-1]["content"] == "One moment."


async def test_a_function_is_described_by_its_signature_and_docstring():
    backend = ScriptedBackend("Hello.", _profile=NATIVE)
    await Client(backend).structured("Go", TOOLS)
    [request] = backend.requests
    order = request.tools[0]
    assert (order.description, order.parameters["required"], request.tool_choice) == (
        "Look up an order.",
        ["order"],
        "auto",
    )
    assert order.parameters["properties"]["order"]["description"].startswith("The order's number.")
    assert (request.constraint, request.messages) == (None, [{"role": "user", "content": "Go"}])


async def test_the_default_answer_is_free_text_without_the_reasoning(model):
    step = await Client(model("<think>No tool.</think>It has shipped.")).structured("Go", TOOLS)
    assert (step.calls, step.answer) == ((), "It has shipped.")


@pytest.mark.parametrize("reply", [calls(("final_answer", '{"text": "Done."}')), '```json\n{"text": "Done."}\n```'])
async def test_a_typed_answer_may_come_as_a_call_or_as_text(model, reply):
    result = await Client(model(reply)).generate("Go", Tools(get_order, answer=Summary))
    assert (result.value.calls, result.value.answer) == ((), Summary(text="Done."))
    assert result.messages[-1] == {"role": "assistant", "content": '{"text": "Done."}'}


async def test_an_answer_beside_calls_stays_in_the_conversation(model):
    backend = model(calls(ORDER, ("final_answer", '{"text": "Done."}')))
    result = await Client(backend).generate("Go", Tools(get_order, answer=Summary))
    assert (len(result.value.calls), result.value.answer) == (1, None)
    assert result.messages[-1]["content"] == '{"text": "Done."}'


async def test_a_call_that_a_server_gives_as_text_is_asked_for_with_tags():
    backend = ScriptedBackend('{"name": "get_order", "arguments": {"order": 7}}', calls(ORDER), _profile=NATIVE)
    result = await Client(backend).generate("Go", TOOLS)
    assert ([attempt.mode for attempt in result.attempts], len(result.value.calls)) == (["full", "grammar"], 1)


async def test_an_answer_that_is_no_object_is_wrapped_in_one():
    backend = ScriptedBackend(calls(("final_answer", '{"value": [1, 2]}')), _profile=NATIVE)
    assert (await Client(backend).structured("Go", Tools(get_order, answer=list[int]))).answer == [1, 2]
    assert backend.requests[0].tool_choice == "required"


async def test_without_an_answer_a_call_is_demanded(model):
    result = await Client(model("Hello.", calls(ORDER))).generate("Go", Tools(get_order, answer=None))
    assert [attempt.error and attempt.error.keyword for attempt in result.attempts] == ["no_call", None]
    assert result.attempts[1].mode in ("grammar", "prompt")


@pytest.mark.parametrize("second", [calls(ORDER), calls(REFUND, ORDER)])
async def test_a_retry_keeps_the_valid_calls_and_items_give_each_call_once(model, second):
    backend = model(calls(REFUND, ("get_order", '{"order": 0, "limit": 5}')), second)
    async with Client(backend).stream("Go", TOOLS) as stream:
        items = [call async for call in stream.items()]
        result = await stream.result()
    assert (tuple(items), [call.arguments for call in items]) == (result.value.calls, ARGUMENTS[::-1])
    failed = result.attempts[0]
    assert (failed.error.pointer, "limit" in failed.text) == ("/calls/1/arguments/order", True)
    assert [message["role"] for message in result.messages] == ["user", "assistant"]


async def test_the_last_attempt_stops_at_a_rejected_call(model):
    with pytest.raises(InvalidOutput) as caught:
        await Client(model(calls(("get_order", '{"order": 0, "limit": 5}')))).generate("Go", TOOLS, max_attempts=1)
    assert "limit" not in caught.value.attempts[0].text


@pytest.mark.parametrize("second", [calls(ORDER), calls(REFUND, ORDER), calls(REFUND, REFUND, ORDER)])
async def test_a_restart_takes_back_only_what_is_at_or_under_its_pointer(model, second):
    backend = model(calls(REFUND, ("get_order", '{"order": 0}'), text="Looking. "), second)
    known = {}
    async with Client(backend).stream("Go", TOOLS) as stream:
        async for event in stream.events():
            if isinstance(event, Restart):
                known = {at: value for at, value in known.items() if not f"{at}/".startswith(f"{event.pointer}/")}
            elif event.pointer:
                known[event.pointer] = event
        step = (await stream.result()).value
    done = {at: event.value["name"] for at, event in known.items() if re.fullmatch(r"/calls/\d+", at)}
    assert done == {f"/calls/{place}": call.name for place, call in enumerate(step.calls)}
    assert ("/answer" in known, "/calls/0/arguments/order" in known) == (False, False)
    for place in range(len(step.calls)):
        assert known[f"/calls/{place}/arguments"].value == known[f"/calls/{place}"].value["arguments"]


async def test_an_unknown_tool_is_named_to_the_model(model):
    backend = model(calls(("get_orders", "{}")))
    with pytest.raises(InvalidOutput):
        await Client(backend).structured("Go", TOOLS)
    assert "get_order" in backend.requests[1].messages[-1]["content"]


async def test_a_check_rejects_the_whole_step():
    backend = ScriptedBackend(calls(REFUND), calls(ORDER), _profile=NATIVE)
    step = await Client(backend).structured("Go", TOOLS, check=lambda step: step.calls[0].name != "Refund")
    assert [call.name for call in step.calls] == ["get_order"]


async def test_a_server_that_refuses_tools_gets_them_as_tags():
    def reply(request):
        return Reply(status=400, error="Invalid schema for function") if request.tools else calls(ORDER)(request)

    result = await Client(ScriptedBackend(reply, _profile=NATIVE), max_attempts=1).generate("Go", TOOLS)
    assert [attempt.mode for attempt in result.attempts] == ["full", "structure", "grammar"]


async def test_the_conversation_goes_on_in_each_backends_own_shape():
    first = await Client(ScriptedBackend(calls(("stock_count", json.dumps(STOCK_VALUE))), _profile=NATIVE)).generate(
        "Go", TOOLS, system="Be brief."
    )
    messages = [*first.messages, first.value.calls[0].reply({"day": date(2026, 1, 5)})]
    assert json.loads(json.dumps(messages))[1]["tool_calls"][0]["function"]["name"] == "stock.count"

    strict, plain = ScriptedBackend("Done."), ScriptedBackend("Done.", _profile=Profile())
    for backend in (strict, plain):
        await Client(backend).structured(messages, TOOLS)
    function = strict.requests[0].messages[1]["tool_calls"][0]["function"]
    guard = Guard(strict.requests[0].tools[2].parameters)
    guard.feed(function["arguments"])
    assert (function["name"], guard.finish() != STOCK_VALUE) == ("stock_count", True)
    assert [message["role"] for message in plain.requests[0].messages] == ["system", "user", "assistant", "user"]
    assert plain.requests[0].messages[-1]["content"] == '<result name="stock_count">{"day":"2026-01-05"}</result>'


async def test_any_output_has_messages_in_the_callers_shape():
    result = await Client(ScriptedBackend('{"value": [1]}'), system="Be brief.").generate("Go", list[int])
    assert result.messages == [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "[1]"}]


async def test_partials_grow_through_the_calls(model):
    async with Client(model(calls(ORDER, REFUND))).stream("Go", TOOLS) as stream:
        partials = [partial async for partial in stream.partials()]
    assert {"calls": [{"name": "get_order", "arguments": {"order": 7}}], "answer": None} in partials
    assert [call["name"] for call in partials[-1]["calls"]] == ["get_order", "Refund"]


class Interleaved(Backend):
    name = "interleaved"

    async def profile(self):
        return NATIVE

    async def stream(self, request):
        yield Delta(reasoning_state=[{"signature": "abc"}])
        yield Delta(
            tool_calls=[ToolCallDelta(0, "a", "go", '{"city": '), ToolCallDelta(1, "a", "go", '{"city": "Rome"}')]
        )
        tokens = [('<c>{"city": ', 1), ('"Oslo"', 0.9), ('}<c>{"city": ', 1), ('"Rome"', 0.2), ("}", 1)]
        logprobs = [TokenLogprob(token, math.log(probability)) for token, probability in tokens]
        yield Delta(tool_calls=[ToolCallDelta(0, arguments='"Oslo"}')], logprobs=logprobs, finish="stop")


def go(city: str): ...


async def test_interleaved_calls_keep_their_order_their_evidence_and_the_signed_reasoning():
    result = await Client(Interleaved()).generate("To Oslo.", Tools(go), evidence=True)
    assert [call.arguments["city"] for call in result.value.calls] == ["Oslo", "Rome"]
    assert result.value.calls[0].id == "a" != result.value.calls[1].id
    assert {pointer: (found.start, found.probability) for pointer, found in result.evidence.items()} == {
        "/calls/0/arguments/city": (3, pytest.approx(0.9)),
        "/calls/1/arguments/city": (None, pytest.approx(0.2)),
    }
    assert result.messages[-1]["reasoning_state"] == [{"signature": "abc"}]


async def test_arguments_are_repaired_and_may_be_quoted(model):
    def visit(city: Annotated[str, Quoted()]): ...

    result = await Client(model(calls(("visit", "{'city': 'oslo',}")))).generate("To Oslo.", Tools(visit))
    assert result.value.calls[0].arguments == {"city": "Oslo"}
    assert all(repair.pointer.startswith("/calls/0/arguments") for repair in result.repairs)
    assert "single_quotes" in {repair.kind for repair in result.repairs}


async def test_tools_share_a_servers_limits():
    properties = {f"p{number}": {"type": "string"} for number in range(10)}
    tools = [{"name": f"t{number}", "input_schema": {"properties": properties}} for number in range(5)]
    backend = ScriptedBackend("Hello.", _profile=Profile("anthropic", takes_tools=True))
    await Client(backend).structured("Go", Tools(*tools))
    schemas = [tool.parameters for tool in backend.requests[0].tools]
    assert sum(len(schema["properties"]) - len(schema.get("required", ())) for schema in schemas) <= 24
    assert json.dumps(schemas).count('"anyOf"') <= 16


async def test_names_are_mended_without_colliding():
    tools = Tools({"name": "a.b"}, {"name": "a_b"}, {"name": "9" * 80}, {"name": "final_answer"}, answer=Summary)
    backend = ScriptedBackend(calls(("a_b_2", "{}"), ("a_b", "{}")))
    assert [call.name for call in (await Client(backend).structured("Go", tools)).calls] == ["a.b", "a_b"]
    assert [tool.name for tool in backend.requests[0].tools][2:] == ["_" + "9" * 63, "final_answer", "final_answer_2"]


class Connection:
    pass


def query(connection: Connection, sql: str): ...


async def test_what_a_partial_has_bound_is_not_offered():
    backend = ScriptedBackend("Hello.")
    await Client(backend).structured("Go", Tools(functools.partial(query, connection=Connection())))
    assert list(backend.requests[0].tools[0].parameters["properties"]) == ["sql"]


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([go, go], "Two tools are named go"),
        ([query], "connection of query cannot be described"),
        ([lambda: None], "lambda"),
        ([math.sqrt], "positional only"),
        ([[go]], "A list is not a tool"),
        ([STOCK], "has no name"),
        ([{"type": "web_search_20250305", "name": "web_search"}], "is no function"),
        ([{"name": "bad", "parameters": {"type": "thing"}}], "In the tool bad"),
    ],
)
async def test_a_tool_that_cannot_be_offered_is_refused_before_any_request(tools, words):
    backend = ScriptedBackend("Hello.")
    with pytest.raises(SchemaError, match=words):
        await Client(backend).structured("Go", Tools(*tools))
    assert backend.requests == []


async def test_what_does_not_go_with_tools_says_so(tmp_path):
    client = Client(ScriptedBackend("Hello."))
    for options in ({"examples": [("Go", "Hello.")]}, {"store": tmp_path / "run.jsonl"}):
        with pytest.raises(ConfigError):
            await client.map(["Go"], TOOLS, **options)
    with pytest.raises(ConfigError, match="not tool calls"):
        Guard(TOOLS)


@pytest.mark.parametrize("fallback", [False, True])
async def test_a_call_that_has_been_handed_out_outlives_a_lost_connection(fallback):
    lost = Reply(tool_calls=[REFUND, ("get_order", '{"or')], fault="drop")
    backends = [ScriptedBackend(lost, calls(ORDER), _profile=NATIVE)]
    if fallback:
        backends.append(ScriptedBackend(calls(REFUND, ORDER), _profile=Profile()))
    async with Client(*backends, backoff=0).stream("Go", TOOLS) as stream:
        items = [call async for call in stream.items()]
        result = await stream.result()
    assert (tuple(items), [call.arguments for call in items]) == (result.value.calls, ARGUMENTS[::-1])
    assert [call["id"] for call in result.messages[-1]["tool_calls"]] == [call.id for call in items]


async def test_items_give_no_call_that_the_check_rejects(model):
    client = Client(model(calls(REFUND, ORDER), calls(ORDER)), check=lambda step: len(step.calls) == 1)
    async with client.stream("Go", TOOLS) as stream:
        assert [call.name async for call in stream.items()] == ["get_order"]


@pytest.mark.parametrize("reply", [calls(REFUND), calls(("get_order", '{"order": 0}')), calls(("what", "{}")), "Hi."])
async def test_no_retry_is_repeated_to_the_letter(reply):
    backend = ScriptedBackend(reply, _profile=Profile())
    with pytest.raises(InvalidOutput):
        await Client(backend, max_attempts=4).structured("Go", TOOLS, check=lambda step: False)
    assert len({repr(request.messages) for request in backend.requests}) == 4


async def test_ten_equal_calls_pass_but_a_loop_of_calls_is_stopped_and_not_kept():
    backend = ScriptedBackend(calls(*[ORDER, REFUND] * 500), calls(*[ORDER] * 10), _profile=NATIVE)
    result = await Client(backend).generate("Go", TOOLS)
    looped = result.attempts[0]
    assert (looped.error.kind, looped.text.count("get_order"), len(result.value.calls)) == ("repetition", 25, 10)
    assert (looped.usage.estimated, looped.usage.output_tokens > 100) == (True, True)


async def test_an_id_that_the_conversation_has_used_is_not_used_again():
    messages = [{"role": "user", "content": "Go"}]
    for _ in range(2):
        result = await Client(ScriptedBackend(calls(ORDER), _profile=NATIVE)).generate(messages, TOOLS)
        messages = [*result.messages, result.value.calls[0].reply("Shipped.")]
    assert messages[2]["tool_call_id"] != messages[4]["tool_call_id"]


async def test_a_rejected_answer_goes_back_as_an_object():
    backend = ScriptedBackend(calls(("final_answer", '{"value": [1]}')), _profile=NATIVE)
    with pytest.raises(InvalidOutput):
        await Client(backend).structured("Go", Tools(go, answer=Annotated[list[int], Field(min_length=2)]))
    [call] = backend.requests[1].messages[1]["tool_calls"]
    assert isinstance(json.loads(call["function"]["arguments"]), dict)


async def test_a_conversation_with_calls_can_end_in_a_plain_output():
    first = await Client(ScriptedBackend(calls(("a_b", "{}")))).generate("Go", Tools({"name": "a.b"}))
    messages = [*first.messages, first.value.calls[0].reply("7"), {"role": "user", "content": "Sum up."}]
    native, plain = ScriptedBackend('{"text": "7"}'), ScriptedBackend('{"text": "7"}', _profile=Profile())
    for backend in (native, plain):
        await Client(backend).structured(messages, Summary)
    assert native.requests[0].messages[2]["tool_calls"][0]["function"]["name"] == "a_b"
    assert [message["role"] for message in plain.requests[0].messages] == ["user", "assistant", "user"]
