"""Every fault of a model's or a gateway's tool calls ends the same way through `Tools` and through `wrap`."""

import contextlib
import json

import openai
import pytest

from jsonrail import Client, InvalidOutput, Remote, Runaway, Timeouts, Tools, wrap
from jsonrail.testing import Reply, ScriptedServer
from tests.remote.wire import stream_of
from tests.wrap.test_tools import calling, chat, function, responses

pytestmark = pytest.mark.anyio

FUNCTIONS = [
    function("order", product={"type": "string"}, count={"type": "integer"}, price={"type": "number"}),
    function("list_orders", status={"type": "string"}),
]
TEA, COFFEE = '{"product": "tea", "price": 0.1, "count": 1}', '{"product": "coffee", "count": 2}'
BAD_TEA, BAD_COFFEE = '{"product": "tea", "price": 0.1, "count": "one"}', '{"product": "coffee", "count": "many"}'


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Way:
    """One way to offer the tools to a scripted server."""

    def __init__(self, stack, front, api):
        self._stack, self._front, self.api = stack, front, api

    async def ask(self, *replies, **options):
        """Return the reply's words, and the arguments of its calls."""
        self.server = self._stack.enter_context(ScriptedServer(*replies))
        address = {"base_url": self.server.base_url, "api_key": "k"}
        if self._front == "Tools":
            async with Client(Remote("m", dialect="generic", api=self.api, **address), backoff=0, **options) as client:
                result = await client.generate("Go", Tools(*FUNCTIONS))
            assert len({call.id for call in result.value.calls}) == len(result.value.calls)
            return result.messages[-1]["content"] or "", [call.arguments for call in result.value.calls]
        async with openai.AsyncOpenAI(**address) as client:
            through = chat if self.api == "chat" else responses
            words, texts = await through(wrap(client, backoff=0, **options), FUNCTIONS, self._front == "streamed")
        assert all(text in (TEA, COFFEE, "{}") for text in texts), "Valid arguments come as they were written."
        return words, values(*texts)

    async def calls(self, *replies, **options):
        return (await self.ask(*replies, **options))[1]

    def last_exchange(self):
        """Return the calls and the results that the last request had, each by its id."""
        sent = self.server.requests[-1].json
        if self.api == "chat":
            turns = sent["messages"]
            calls = {call["id"]: call["function"] for turn in turns for call in turn.get("tool_calls", ())}
            return calls, {turn["tool_call_id"]: turn["content"] for turn in turns if turn["role"] == "tool"}
        calls = {item["call_id"]: item for item in sent["input"] if "arguments" in item}
        return calls, {item["call_id"]: item["output"] for item in sent["input"] if "output" in item}


@pytest.fixture(params=["Tools", "wrap", "streamed"])
def through(request):
    with contextlib.ExitStack() as stack:
        yield lambda api: Way(stack, request.param, api)


@pytest.fixture(params=["chat", "responses"])
def way(request, through):
    return through(request.param)


def values(*texts):
    return [json.loads(text) for text in texts]


# The model's faults


@pytest.mark.parametrize("again", [[COFFEE], [TEA, COFFEE]], ids=["only the mended call", "both calls"])
async def test_a_retry_is_a_tool_exchange_that_keeps_the_valid_calls(way, again):
    first = calling(TEA, BAD_COFFEE, words="Looking.", delay=0.002, chunk=12)
    assert await way.ask(first, calling(*again, words="Looking.")) == ("Looking.", values(TEA, COFFEE))
    calls, results = way.last_exchange()
    assert list(calls) == list(results)
    assert all(isinstance(json.loads(call["arguments"]), dict) for call in calls.values())
    accepted, rejected = results.values()
    assert "is valid" in accepted
    assert "(at /count)" in rejected
    assert "must be an integer" in rejected


@pytest.mark.parametrize(
    ("retries", "expected"),
    [
        ([[TEA]], [TEA, TEA]),
        ([[TEA, TEA]], [TEA, TEA]),
        ([[TEA, COFFEE]], [TEA, TEA, COFFEE]),
        ([[TEA, BAD_TEA], [TEA]], [TEA, TEA]),
        ([[TEA, BAD_COFFEE], [TEA, COFFEE]], [TEA, TEA, COFFEE]),
    ],
    ids=["alone", "after a repeat", "before another", "wrong again", "kept in its turn"],
)
async def test_a_correction_that_equals_a_kept_call_is_made_once(way, retries, expected):
    assert await way.calls(calling(TEA, BAD_TEA), *(calling(*texts) for texts in retries)) == values(*expected)


@pytest.mark.parametrize("retry", [calling(TEA), Reply("Done.")], ids=["a repeat", "words"])
async def test_a_rejected_call_is_neither_lost_nor_replaced_by_a_repeat(way, retry):
    assert await way.calls(calling(TEA, BAD_COFFEE), retry, calling(COFFEE)) == values(TEA, COFFEE)
    with pytest.raises(InvalidOutput, match="not made again"):
        await way.calls(calling(TEA, BAD_COFFEE), retry)


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([[BAD_TEA, COFFEE], [TEA]], [TEA, COFFEE]),
        ([[BAD_TEA, COFFEE], [TEA, COFFEE]], [TEA, COFFEE]),
        ([[BAD_TEA, COFFEE], [COFFEE], [TEA]], [TEA, COFFEE]),
        ([[BAD_TEA, TEA], [TEA]], [TEA, TEA]),
        ([[COFFEE, BAD_TEA, COFFEE], [TEA]], [COFFEE, TEA, COFFEE]),
    ],
    ids=["only the mended call", "both calls", "not mended at first", "an equal call", "calls on both sides"],
)
async def test_a_call_after_a_rejected_one_is_kept_in_its_place(way, replies, expected):
    assert await way.calls(*(calling(*texts, chunk=12) for texts in replies)) == values(*expected)


async def test_a_rejected_call_is_corrected_although_the_reply_then_reaches_the_token_limit(way):
    assert await way.calls(calling(BAD_TEA, '{"prod', finish="length"), calling(TEA)) == values(TEA)


async def test_by_default_only_bad_replies_raise(way):
    with pytest.raises(InvalidOutput):
        await way.calls(calling(BAD_TEA))


async def test_an_unknown_tool_is_named_in_its_result(way):
    assert await way.calls(Reply(tool_calls=[("order", TEA), ("the orders", "{}")]), calling(COFFEE)) == values(
        TEA, COFFEE
    )
    calls, results = way.last_exchange()
    assert [call["name"] for call in calls.values()] == ["order", "the_orders"]
    assert "list_orders" in list(results.values())[-1]


@pytest.mark.parametrize("text", ["", "null", "{}"])
async def test_a_call_may_have_no_arguments(way, text):
    assert await way.calls(Reply(tool_calls=[("list_orders", text), ("order", TEA)], chunk=2)) == values("{}", TEA)


@pytest.mark.parametrize("fault", ["stall", "drop"])
async def test_a_call_that_breaks_off_is_retried_after_words_have_been_streamed(way, fault):
    broken = calling('{"cou', words="Looking.", delay=0.003, fault=fault)
    answer = await way.ask(broken, calling(TEA, words="Looking."), timeouts=Timeouts(between_tokens=0.3))
    assert answer == ("Looking.", values(TEA))


@pytest.mark.parametrize(("name", "text"), [("order", TEA), ("list_orders", "")])
async def test_a_loop_of_calls_is_a_runaway_and_is_not_kept(way, name, text):
    loop = calling(*[text] * 200, name=name, chunk=100)
    with pytest.raises(Runaway) as caught:
        await way.calls(loop, max_attempts=1)
    assert caught.value.kind == "repetition"
    assert await way.calls(loop, calling(*[TEA] * 10, chunk=100)) == values(*[TEA] * 10)


AS_JSON = f'{{"name": "order", "arguments": {TEA}}}'


@pytest.mark.parametrize(
    "text",
    [
        AS_JSON,
        f'```json\n[{{"parameters": {TEA}, "name": "order"}}]\n```',
        f"Let me see.\n<tool_call>\n{AS_JSON}\n</tool_call>",
        f"[TOOL_CALLS]order[ARGS]{TEA}",
        "<function=order>\n<parameter=count>1</parameter>\n</function>",
        '[order(product="tea")]',
    ],
)
async def test_a_call_that_comes_as_text_is_no_answer(way, text):
    with pytest.raises(InvalidOutput, match="a call of order as text"):
        await way.ask(Reply(text, chunk=100), max_attempts=1)


@pytest.mark.parametrize(
    "text", [f"You could send:\n```json\n{AS_JSON}\n```", '{"name": "order", "count": 1}', "order (if you like)"]
)
async def test_a_text_that_only_mentions_a_tool_is_an_answer(way, text):
    assert await way.ask(Reply(text, chunk=100)) == (text, [])


# A gateway's faults


def piece(index=None, call_id=None, name=None, text=None):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": text}}


def chunks(*pieces):
    choices = [{"delta": {"tool_calls": [each]}} for each in pieces] + [{"delta": {}, "finish_reason": "tool_calls"}]
    choices[0]["delta"]["role"] = "assistant"
    header = {"id": "c", "object": "chat.completion.chunk", "model": "m", "created": 1}
    frames = [{**header, "choices": [{"index": 0, **choice}]} for choice in choices]
    return Reply(raw=[*map(stream_of, frames), b"data: [DONE]\n\n"])


OPENING, REST = TEA[:12], TEA[12:]
CHAT_FAULTS = {
    "sent again under the next index": ([piece(0, "a", "order", TEA), piece(1, "a", "order", TEA)], [TEA]),
    "sent again under its index": (
        [piece(0, "a", "order", OPENING), piece(0, text=REST), piece(0, "a", "order", TEA)],
        [TEA],
    ),
    "sent again after another": (
        [piece(0, "a", "order", TEA), piece(1, "b", "order", COFFEE), piece(2, "a", "order", TEA)],
        [TEA, COFFEE],
    ),
    "arguments sent again": ([piece(0, "a", "order", TEA), piece(0, text=TEA)], [TEA]),
    "announced twice": ([piece(0, "a", "order", ""), piece(1, "a", "order", TEA)], [TEA]),
    "announced again": ([piece(0, "a", "order", TEA), piece(1, "a", "order", "")], [TEA]),
    "equal with their own ids": ([piece(0, "a", "order", TEA), piece(1, "b", "order", TEA)], [TEA, TEA]),
    "equal under one index": ([piece(0, "a", "order", TEA), piece(0, "b", "order", TEA)], [TEA, TEA]),
    "equal without ids": ([piece(0, None, "order", TEA), piece(1, None, "order", TEA)], [TEA, TEA]),
    "one id for all": (
        [piece(0, "a", "order", TEA), piece(1, "a", "order", COFFEE), piece(2, "a", "order", TEA)],
        [TEA, COFFEE, TEA],
    ),
    "one index and no ids": ([piece(0, "", "order", TEA), piece(0, "", "order", COFFEE)], [TEA, COFFEE]),
    "arguments under the next index": ([piece(0, "a", "order", ""), piece(1, text=TEA)], [TEA]),
    "arguments under the next call's index": (
        [piece(0, "a", "order"), piece(1, text=TEA), piece(1, "b", "order"), piece(2, text=COFFEE)],
        [TEA, COFFEE],
    ),
    "arguments found by their id": (
        [piece(0, "a", "order"), piece(1, "b", "order"), piece(1, "a", text=TEA), piece(0, "b", text=COFFEE)],
        [TEA, COFFEE],
    ),
    "a new index for each piece": ([piece(0, "a", "order", OPENING), piece(1, "a", "order", REST)], [TEA]),
    "a new id for each piece": ([piece(0, "a", "order", OPENING), piece(0, "b", "order", REST)], [TEA]),
    "a placeholder first": ([piece(0, "a", "order", "{}"), piece(0, text=OPENING), piece(0, text=REST)], [TEA]),
    "a placeholder last": ([piece(0, "a", "order", TEA), piece(0, text="{}")], [TEA]),
    "placeholders for all": (
        [piece(0, "a", "order", "{}"), piece(1, "b", "order", "{}"), piece(1, text=COFFEE), piece(0, text=TEA)],
        [TEA, COFFEE],
    ),
    "the name in parts": ([piece(0, "a", "list_"), piece(0, name="orders"), piece(0, text="{}")], ["{}"]),
    "the name last": ([piece(0, "a", text=TEA), piece(0, name="order")], [TEA]),
}


@pytest.mark.parametrize("fault", CHAT_FAULTS)
async def test_the_chunks_of_a_gateway_give_the_calls_that_the_model_made(through, fault):
    pieces, expected = CHAT_FAULTS[fault]
    assert await through("chat").calls(chunks(*pieces), max_attempts=1) == values(*expected)


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(0, "a", "list_orders", "{}"), piece(1, "b", text=TEA)],
        [piece(0, "a", "order", TEA), piece(0, text=COFFEE)],
    ],
    ids=["without a name", "run together"],
)
async def test_arguments_that_belong_to_no_call_are_an_error(through, pieces):
    with pytest.raises(InvalidOutput):
        await through("chat").calls(chunks(*pieces), max_attempts=1)


def item(call_id, text=""):
    return {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": "order", "arguments": text}


def added(index, call_id):
    return {"type": "response.output_item.added", "output_index": index, "item": item(call_id)}


def delta(index, text, call_id=None):
    position = {"output_index": index, "item_id": call_id and f"fc_{call_id}"}
    return {"type": "response.function_call_arguments.delta", **position, "delta": text}


def done(index, call_id, text):
    return {"type": "response.output_item.done", "output_index": index, "item": item(call_id, text)}


def whole(index, call_id, text):
    return [added(index, call_id), delta(index, text, call_id), done(index, call_id, text)]


RESPONSES_FAULTS = {
    "sent again under the next index": ([*whole(0, "a", TEA), *whole(1, "a", TEA)], "aa", [TEA]),
    "done twice": ([*whole(0, "a", TEA), done(0, "a", TEA)], "a", [TEA]),
    "listed twice": (whole(0, "a", TEA), "aa", [TEA]),
    "listed under another id": (whole(0, "a", TEA), "c", [TEA]),
    "equal with their own ids": ([*whole(0, "a", TEA), *whole(1, "c", TEA)], "ac", [TEA, TEA]),
    "one index for all": ([*whole(0, "a", TEA), *whole(0, "b", COFFEE)], "ab", [TEA, COFFEE]),
    "one index, interleaved": (
        [added(0, "a"), added(0, "b"), delta(0, TEA, "a"), delta(0, COFFEE, "b")],
        "ab",
        [TEA, COFFEE],
    ),
    "arguments under the next index": ([added(0, "a"), delta(1, TEA), done(0, "a", "")], "a", [TEA]),
    "a placeholder first": ([added(0, "a"), delta(0, "{}"), delta(0, TEA), done(0, "a", TEA)], "a", [TEA]),
    "only a placeholder is streamed": ([added(0, "a"), delta(0, "{}"), done(0, "a", TEA)], "a", [TEA]),
    "one is not listed": ([*whole(0, "a", TEA), *whole(1, "b", COFFEE)], "a", [TEA, COFFEE]),
    "one is only listed": (whole(0, "a", TEA), "ab", [TEA, COFFEE]),
}


@pytest.mark.parametrize("fault", RESPONSES_FAULTS)
async def test_the_events_of_a_gateway_give_the_calls_that_the_model_made(through, fault):
    events, listed, expected = RESPONSES_FAULTS[fault]
    output = [item(call_id, COFFEE if call_id == "b" else TEA) for call_id in listed]
    last = {"type": "response.completed", "response": {"status": "completed", "output": output}}
    reply = Reply(raw=[stream_of(event) for event in [*events, last]])
    assert await through("responses").calls(reply, max_attempts=1) == values(*expected)
