import copy
import itertools
import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, OnErrorOmit, field_validator

import jsonrail
from jsonrail import Client, Restart, TextAdded, ValueDone
from jsonrail.testing import Reply, ScriptedBackend
from jsonrail_schema import simplify
from tests.support.models import FAILS_VALIDATOR, GOOD, HERO, STOCK, STOCK_VALUE, Hero, Line, Order

pytestmark = pytest.mark.anyio

ORDER = '{"lines": [{"item": "tea", "quantity": 120}, {"item": "jam", "quantity": 3}]}'
LINES = [Line(item="tea", quantity=120), Line(item="jam", quantity=3)]


async def collect(view):
    return [entry async for entry in view]


async def test_partials_grow_never_change_and_are_not_repeated():
    partials, copies = [], []
    async with Client(ScriptedBackend(Reply(ORDER, chunk=1))).stream("Go", Order) as stream:
        async for partial in stream.partials():
            partials.append(partial)
            copies.append(copy.deepcopy(partial))
        assert (await stream.result()).value.lines == LINES
    assert partials == copies
    assert partials[-1] == json.loads(ORDER)
    assert {"lines": [{"item": "te"}]} in partials
    assert all(earlier != later for earlier, later in itertools.pairwise(partials))
    assert {line.get("quantity") for partial in partials for line in partial.get("lines", ())} == {None, 120, 3}


async def test_partials_have_the_callers_shape():
    wire = json.dumps(simplify(STOCK, "generic").encode(STOCK_VALUE))
    assert json.loads(wire) != STOCK_VALUE
    async with Client(ScriptedBackend(wire)).stream("Go", STOCK) as stream:
        partials = await collect(stream.partials())
    assert {"counts": {"bolt": 12}} in partials
    assert partials[-1] == STOCK_VALUE
    assert all(partial.keys() <= {"counts"} for partial in partials)


@pytest.mark.parametrize("shape", ["list", "string"])
async def test_a_long_reply_that_arrives_at_once_gives_some_partials_but_not_one_a_token(shape):
    lines = [{"item": f"item {n}", "quantity": n} for n in range(3000)]
    value = {"lines": lines if shape == "list" else [{"item": json.dumps(lines), "quantity": 1}]}
    async with Client(ScriptedBackend(Reply([json.dumps(value)]))).stream("Go", Order) as stream:
        partials = await collect(stream.partials())
    assert 20 <= len(partials) <= 200
    assert partials[-1] == value


async def test_events_spell_out_the_value_and_announce_a_retry():
    async with Client(ScriptedBackend(FAILS_VALIDATOR, GOOD)).stream("Go", Hero) as stream:
        events = await collect(stream.events())
    [restart] = [index for index, event in enumerate(events) if isinstance(event, Restart)]
    after = events[restart + 1 :]
    assert "".join(e.text for e in after if isinstance(e, TextAdded) and e.pointer == "/name") == "Ada"
    assert [e.pointer for e in after if isinstance(e, ValueDone)] == ["/name", "/armor", ""]


async def test_partials_start_again_after_a_retry():
    async with Client(ScriptedBackend(FAILS_VALIDATOR, GOOD)).stream("Go", Hero) as stream:
        partials = await collect(stream.partials())
    assert partials[partials.index(json.loads(FAILS_VALIDATOR)) + 1] == {}


async def test_items_come_as_their_type_before_the_reply_ends():
    backend = ScriptedBackend(Reply(ORDER[:-2], fault="stall"))
    async with Client(backend).stream("Go", Order) as stream:
        items = stream.items("/lines")
        assert [await anext(items), await anext(items)] == LINES
        assert backend.open_streams == 1
        await items.aclose()
    assert backend.open_streams == 0


async def test_a_failure_before_the_first_item_is_retried():
    replies = (json.dumps({"value": [json.loads(text)]}) for text in (FAILS_VALIDATOR, GOOD))
    async with Client(ScriptedBackend(*replies)).stream("Go", list[Hero]) as stream:
        assert await collect(stream.items()) == [HERO]
        assert len((await stream.result()).attempts) == 2


@pytest.mark.parametrize("chunk", [4, 1000])
async def test_a_failure_after_an_item_raises_and_keeps_the_finished_part(chunk):
    backend, items = ScriptedBackend(Reply(ORDER.replace("3", "[]"), chunk=chunk), ORDER), []
    async with Client(backend).stream("Go", Order) as stream:
        with pytest.raises(jsonrail.InvalidOutput) as caught:  # noqa: PT012
            async for item in stream.items("/lines"):
                items.append(item)
        with pytest.raises(jsonrail.InvalidOutput):
            await stream.result()
    assert (items, len(backend.requests)) == (LINES[:1], 1)
    assert caught.value.partial["lines"][0] == {"item": "tea", "quantity": 120}


async def test_a_draft_in_prose_is_never_handed_out_as_items():
    text = f"Perhaps {ORDER.replace('tea', 'tar')} No.</think>{ORDER}"
    async with Client(ScriptedBackend(text)).stream("Go", Order) as stream:
        assert await collect(stream.items("/lines")) == LINES


@pytest.mark.parametrize("pointer", ["/line", "lines", "", "/lines/0/item"])
async def test_items_refuses_a_pointer_that_names_no_list(pointer):
    async with Client(ScriptedBackend(ORDER)).stream("Go", Order) as stream:
        with pytest.raises(jsonrail.ConfigError, match="no list"):
            await collect(stream.items(pointer))


async def test_the_result_can_follow_a_loop_that_was_left_early():
    async with Client(ScriptedBackend(ORDER)).stream("Go", Order) as stream:
        partials = stream.partials()
        await anext(partials)
        await partials.aclose()
        assert (await stream.result()).value.lines == LINES


@pytest.mark.parametrize("output", [Order, {"properties": {f"key{n}": {} for n in range(200)}}], ids=["small", "large"])
async def test_the_result_of_a_closed_stream_is_a_clear_error(output):
    async with Client(ScriptedBackend(ORDER)).stream("Go", output) as stream:
        pass
    with pytest.raises(jsonrail.ConfigError, match="closed"):
        await stream.result()


async def test_items_that_turn_out_to_be_a_draft_are_never_followed_by_the_answer():
    items = []
    async with Client(ScriptedBackend("[1, 2]</think>[3]")).stream("Go", list[int]) as stream:

        async def read():
            async for item in stream.items():
                items.append(item)

        with pytest.raises(jsonrail.InvalidOutput, match="already been streamed"):
            await read()
    assert items == [1, 2]


class Prices(BaseModel):
    amounts: list[int] = Field(alias="Amounts")

    @field_validator("amounts", mode="before")
    @classmethod
    def bare(cls, amounts):
        return [str(amount).removeprefix("$") for amount in amounts]


class Scaled(BaseModel):
    by: int
    values: list[Annotated[int, AfterValidator(lambda value, info: value * info.data["by"])]]


@pytest.mark.parametrize(
    ("output", "pointer", "replies", "items"),
    [
        (Prices, "/Amounts", ['{"Amounts": [1, "$2", 3]}'], [1, 2, 3]),
        (Prices, "/Amounts", ['{"Amounts": ["x", 2]}', '{"Amounts": ["$4"]}'], [4]),
        (list[OnErrorOmit[int]], "", ['[1, "x", 2]'], [1, 2]),
        (Scaled, "/values", ['{"by": 10, "values": [1, 2]}'], [10, 20]),
    ],
)
async def test_an_item_that_needs_its_parent_waits_for_the_whole_value(output, pointer, replies, items):
    async with Client(ScriptedBackend(*replies)).stream("Go", output) as stream:
        assert await collect(stream.items(pointer)) == items
        assert len((await stream.result()).attempts) == len(replies)
