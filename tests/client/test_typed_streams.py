"""Partial values and items as the caller's own types, and reasoning as events."""

import copy
import dataclasses
import datetime
import enum
import json
import threading
from collections import Counter, deque
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    SecretStr,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from jsonrail import (
    Client,
    ConfigError,
    Document,
    InvalidOutput,
    Quoted,
    ReasoningAdded,
    Regex,
    Restart,
    SyncClient,
    Tag,
    Tagged,
    TextAdded,
    Tools,
)
from jsonrail.testing import Reply, ScriptedBackend
from jsonrail_schema import simplify

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _no_partial_is_skipped(monkeypatch):
    monkeypatch.setattr("jsonrail._calls.judging._partials._GROWTH", 0)


class Unit(enum.Enum):
    BOX = "box"
    KILO = "kilo"


class Line(BaseModel):
    product: str
    price: Decimal
    unit: Unit = Unit.BOX


class Order(BaseModel):
    due: datetime.date
    lines: list[Line]
    note: str | None = "none"


ORDER = (
    '{"due": "2026-03-01", "lines": [{"product": "tea", "price": 0.10000000000000000001, "unit": "kilo"}, '
    '{"product": "jam", "price": 3}], "note": "Soon"}'
)
TEA = Line(product="tea", price=Decimal("0.10000000000000000001"), unit=Unit.KILO)
JAM = Line(product="jam", price=3)


def slowly(reply):
    return Reply(reply if isinstance(reply, str) else json.dumps(reply), chunk=1)


async def partials(output, *replies, prompt="Go", **options):
    """Every typed partial of replies that come a character at a time. None may change later."""
    seen, copies = [], []
    async with Client(ScriptedBackend(*map(slowly, replies)), backoff=0).stream(prompt, output, **options) as stream:
        async for partial in stream.partials(typed=True):
            seen.append(partial)
            copies.append(copy.deepcopy(partial))
        assert seen[-1] == (await stream.result()).value
    assert seen == copies
    return seen


def changes(values):
    """The values without those that repeat the one before."""
    values = list(values)
    return [value for index, value in enumerate(values) if not index or value != values[index - 1]]


async def test_finished_parts_have_their_types_and_the_others_are_none_or_empty():
    seen = await partials(Order, ORDER)
    assert {type(order) for order in seen} == {Order}
    assert vars(seen[0]) == {"due": None, "lines": [], "note": None}
    assert changes(order.due for order in seen) == [None, datetime.date(2026, 3, 1)]
    firsts = [order.lines[0] for order in seen if order.lines]
    assert changes(line.product for line in firsts) == [None, "", "t", "te", "tea"]
    assert changes(line.price for line in firsts) == [None, TEA.price]
    assert changes(line.unit for line in firsts) == [None, Unit.KILO]
    assert changes(order.lines[1].unit for order in seen if order.lines[1:]) == [None, Unit.BOX]
    assert [order.lines for order in seen if order.note == "So"] == [[TEA, JAM]]


@pytest.mark.filterwarnings("error")
async def test_a_partial_can_be_sent_on_as_json():
    dumped = [json.loads(order.model_dump_json(exclude_unset=True)) for order in await partials(Order, ORDER)]
    assert {"due": "2026-03-01", "lines": [{"product": "te"}]} in dumped


async def test_validators_see_only_whole_values_and_their_results_are_shown():
    given = Counter()

    def note(value):
        given[repr(value)] += 1
        return value

    class Part(BaseModel):
        name: Annotated[str, AfterValidator(note), AfterValidator(str.upper)]
        cents: Annotated[int, BeforeValidator(lambda text: note(text).strip("$"))]
        tags: Annotated[list[str], AfterValidator(note)]
        code: str = Field(default_factory=lambda: note("made"))

        @model_validator(mode="before")
        @classmethod
        def before(cls, data):
            return note(data)

        def model_post_init(self, context):
            note(self.cents)

    data = {"name": "bolt", "cents": "$12", "tags": ["ab", "cd"], "code": "x"}
    seen = await partials(list[Part], [data])
    assert set(given) == {"'bolt'", "'$12'", "['ab', 'cd']", repr(data), "12"}
    assert ("BOLT", 12, ["ab", "c"]) in [(part.name, part.cents, part.tags) for parts in seen for part in parts]


async def test_a_validator_finds_the_earlier_fields_and_the_context():
    class Stay(BaseModel):
        model_config = ConfigDict(strict=True)
        start: datetime.date
        nights: int
        remark: str

        @field_validator("nights")
        @classmethod
        def plus_day(cls, nights, info):
            return nights + info.data["start"].day + info.context["extra"]

    seen = await partials(Stay, {"start": "2026-03-02", "nights": 1, "remark": "ok"}, context={"extra": 10})
    assert [stay.nights for stay in seen if stay.remark == "o"] == [13]


async def test_each_item_is_validated_a_fixed_number_of_times():
    calls = Counter()

    class Row(BaseModel):
        number: Annotated[int, AfterValidator(lambda number: calls.update([number]) or number)]

    class Table(BaseModel):
        rows: list[Row]
        end: str

    text = json.dumps({"rows": [{"number": number} for number in range(200)], "end": "That is all."})
    async with Client(ScriptedBackend(Reply(text, chunk=4))).stream("Go", Table) as stream:
        assert len([table async for table in stream.partials(typed=True)]) > 100
    assert max(calls.values()) <= 4  # It ends as a field, in its row, in the list and in the result.


class Aliased(BaseModel):
    model_config = ConfigDict(extra="allow")
    first_name: str = Field(alias="firstName")
    born: datetime.date = Field(validation_alias=AliasChoices("born", "dob"))
    city: str = Field(validation_alias=AliasPath("home", "city"))


async def test_aliases_and_extra_keys():
    seen = await partials(Aliased, {"firstName": "Al", "dob": "2000-01-02", "home": {"city": "Ås"}, "x": 1, "y": 2})
    assert changes(each.first_name for each in seen) == [None, "", "A", "Al"]
    assert changes(each.city for each in seen) == [None, "Ås"]
    assert (seen[-2].born.day, seen[-2].city, seen[-2].model_extra) == (2, "Ås", {"x": 1})


class Cat(BaseModel):
    name: str
    kind: Literal["cat"]
    toys: list[str]


class Dog(BaseModel):
    name: str
    kind: Literal["dog"]
    toys: list[str]


@pytest.mark.parametrize("pet", [Cat | Dog, Annotated[Cat | Dog, Field(discriminator="kind")], Cat | Dog | str | None])
async def test_a_member_of_a_union_appears_once_its_class_is_known(pet):
    seen = await partials(list[pet], [{"name": "Rex", "kind": "dog", "toys": ["ball"]}])
    pets = [each for pets in seen for each in pets]
    assert {type(each) for each in pets} == {Dog}
    assert (pets[0].name, pets[0].toys) == ("Rex", [])
    assert ["ba"] in [each.toys for each in pets]


class Approve(BaseModel):
    order: int


class Reject(BaseModel):
    order: int
    reason: str = ""


async def test_a_class_without_a_tag_is_known_by_its_keys():
    seen = await partials(list[Approve | Reject], [{"order": 1, "reason": "late"}, {"order": 2}])
    assert changes(type(each[0]) for each in seen if each) == [Reject]
    assert [Reject(order=1, reason="la")] in seen


async def test_a_finished_member_has_the_class_that_the_model_wrote():
    class Yes(BaseModel):
        order: int

    class No(BaseModel):
        order: int

    class Verdicts(BaseModel):
        first: Yes | No
        rest: list[Yes | No]
        end: str

    value = Verdicts(first=No(order=1), rest=[Yes(order=2), No(order=3)], end="done")
    backend = ScriptedBackend("{}")
    with pytest.raises(InvalidOutput):
        await Client(backend, max_attempts=1).structured("Go", Verdicts, examples=[("Go", value)])
    seen = await partials(Verdicts, backend.requests[0].messages[-2]["content"])
    assert changes(type(each.first) for each in seen[:-1] if each.first) == [No]
    assert changes(type(each.rest[1]) for each in seen[:-1] if each.rest[1:]) == [No]


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    label: str
    day: datetime.date

    def __post_init__(self):
        assert self.day is not None


class Box(TypedDict):
    points: list[list[Point]]
    title: NotRequired[str]


async def test_dataclasses_typed_dicts_and_nested_lists():
    point = {"label": "ab", "day": "2026-01-02"}
    seen = await partials(Box, {"points": [[point], [point]], "title": "T"})
    assert seen[0] == {"points": []}
    whole = Point("ab", datetime.date(2026, 1, 2))
    rows = [box["points"] for box in seen if box["points"][1:] and box["points"][1]]
    assert {first[0] for first, _ in rows} == {whole}
    assert changes((second[0].label, second[0].day) for _, second in rows)[2:4] == [("a", None), ("ab", None)]


class Node(BaseModel):
    name: str
    children: list["Node"]


async def test_a_recursive_type():
    seen = await partials(
        Node, {"name": "a", "children": [{"name": "b", "children": [{"name": "cd", "children": []}]}]}
    )
    inner = [leaf for root in seen for child in root.children for leaf in child.children]
    assert changes(leaf.name for leaf in inner) == [None, "", "c", "cd"]


@pytest.mark.parametrize(
    ("annotation", "data", "views"),
    [
        (SecretStr, "ab", [None, SecretStr("ab")]),
        (Path, "ab", [None, Path("ab")]),
        (int, "12", [None, 12]),
        (tuple[int, str], [1, "ab"], [None, (1, "ab")]),
        (tuple[str, ...], ["a"], [(), ("",), ("a",)]),
        (set[str], ["ab"], [set(), {"ab"}]),
        (deque[int], [1], [deque(), deque([1])]),
        (Sequence[str], ["a"], [[], [""], ["a"]]),
        (list[int] | None, [1], [None, [], [1]]),
        (dict[str, str], {"k": "a"}, [None, {}, {"k": ""}, {"k": "a"}]),
        (dict[int, str], {"1": "ab"}, [None, {}, {1: "ab"}]),
        (Any, {"k": ["a"]}, [None, {}, {"k": []}, {"k": [""]}, {"k": ["a"]}]),
        (RootModel[list[int]], [1], [None, RootModel[list[int]]([]), RootModel[list[int]]([1])]),
    ],
)
async def test_what_a_field_holds_while_it_arrives(annotation, data, views):
    class Holder(BaseModel):
        field: annotation

    assert changes(holder.field for holder in await partials(Holder, {"field": data})) == views


async def test_a_reply_in_the_servers_shape():
    output = dict[str, list[datetime.date]]
    wire = simplify({"type": "object", "additionalProperties": {"type": "array"}}, "generic")
    seen = await partials(output, wire.encode({"a": ["2026-01-01"], "b": []}))
    assert {"a": [datetime.date(2026, 1, 1)]} in seen


async def test_after_a_retry_partials_start_again():
    class Checked(Line):
        @model_validator(mode="after")
        def is_known(self):
            if self.product == "tae":
                raise ValueError("There is no such product.")
            return self

    lines = [{"product": name, "price": 1} for name in ("jam", "tae", "oil")]
    seen = await partials(list[Checked], lines, lines[2:])
    names = changes([line.product for line in each] for each in seen)
    assert names[names.index(["jam", "tae"]) :] == [
        *(["jam", "tae"], ["jam"]),
        *([], [None], [""], ["o"], ["oi"], ["oil"]),
    ]


async def test_a_bug_in_a_validator_is_raised():
    with pytest.raises(ZeroDivisionError):
        await partials(list[Annotated[int, AfterValidator(lambda number: 1 / number)]], [1, 0, 2])


async def test_a_quoted_value_that_is_left_out_is_never_shown():
    class Item(BaseModel):
        name: Annotated[str, Quoted]

    seen = await partials(list[Item], [{"name": "cake"}, {"name": "tea"}], prompt="One Tea.", max_attempts=1)
    assert changes(seen) == [[], [Item(name="Tea")]]


async def test_the_other_kinds_of_output():
    assert changes(await partials(Regex("ab"), "ab")) == ["a", "ab"]
    assert await partials(Line | None, "null") == [None]
    assert await partials({"type": "array"}, [1, 2]) == [[], [1], [1, 2]]
    tagged = await partials(Tagged(Tag("<l>", Line, "</l>")), 'A <l>{"product": "jam", "price": 3}</l>')
    assert changes(span.value.product for each in tagged for span in each.spans) == [None, "", "j", "ja", "jam"]


async def test_a_function_runs_once_at_the_end():
    calls = []

    def refund(order: int):
        calls.append(order)
        return "done"

    assert await partials(list[refund], [{"order": 7}]) == [["done"]]
    assert calls == [7]


async def test_tool_calls_grow_as_their_types():
    backend = ScriptedBackend(Reply(tool_calls=[("Order", ORDER)], chunk=1))
    async with Client(backend).stream("Go", Tools(Order)) as stream:
        orders = [call.arguments async for step in stream.partials(typed=True) for call in step.calls]
    assert [order.lines for order in orders if order.note == "So"] == [[TEA, JAM]]


async def test_the_rows_of_a_long_document_have_their_types():
    class Bill(BaseModel):
        title: str
        lines: list[Line]

    def answer(request):
        words = [word for word in request.messages[-1]["content"].split() if word.startswith("item")]
        return json.dumps({"title": "Bill", "lines": [{"product": word, "price": 1} for word in words]})

    pages = ["".join(f"item{page}x{row} costs 1 in all\n" for row in range(20)) for page in range(4)]
    async with Client(ScriptedBackend(answer)).stream(Document.from_pages(pages), Bill, part_tokens=200) as stream:
        first, *_, last = [bill async for bill in stream.partials(typed=True)]
    assert (first.title, first.lines[0]) == (None, Line(product="item0x0", price=1))
    assert len(first.lines) < len(last.lines) == 80


async def items(output, reply, *arguments):
    async with Client(ScriptedBackend(*reply), backoff=0).stream("Go", output) as stream:
        return [item async for item in stream.items(*arguments)]


async def test_items_of_the_outputs_own_type_are_not_validated_again():
    assert await items(Order, [ORDER], "/lines", Line) == [TEA, JAM]
    assert await items(list[Annotated[int, AfterValidator(lambda number: number + 1)]], ["[1]"], "", int | None) == [2]


@pytest.mark.parametrize("output", [{"type": "array"}, list[dict[str, Any]]])
async def test_items_of_plain_data_are_validated_as_the_type(output):
    replies = ['[{"product": "jam", "price": "much"}]', '[{"product": "jam", "price": 3}]']
    assert await items(output, replies, "", Line) == [JAM]
    with pytest.raises(InvalidOutput) as caught:
        await items(output, ['[{"product": "jam", "price": 3}, {"product": "tea", "price": "much"}]'], "", Line)
    assert caught.value.pointer == "/1/price"


async def test_items_of_another_class_are_refused():
    with pytest.raises(ConfigError, match=r"has the type Line, not Cat\."):
        await items(Order, [ORDER], "/lines", Cat)


def test_blocking_streams_are_typed_too():
    with SyncClient(ScriptedBackend(slowly(ORDER))) as client:
        with client.stream("Go", Order) as stream:
            assert [order.lines for order in stream.partials(typed=True) if order.note == "So"] == [[TEA, JAM]]
        with client.stream("Go", Order) as stream:
            assert list(stream.items("/lines", Line)) == [TEA, JAM]


@pytest.mark.parametrize("view", [lambda stream: stream.partials(typed=True), lambda stream: stream.items("", int)])
def test_their_validators_run_on_the_callers_thread(view):
    threads = []
    number = Annotated[int, AfterValidator(lambda number: threads.append(threading.current_thread()) or number)]
    with SyncClient(ScriptedBackend(slowly([1, 2]))) as client, client.stream("Go", list[number]) as stream:
        list(view(stream))
    assert len(threads) > 2  # The result alone would run it twice.
    assert set(threads) == {threading.current_thread()}


@pytest.mark.parametrize("output", [list[str], Regex(r'\["a"\]'), Tools(Line)])
@pytest.mark.parametrize(
    "reply", [Reply('["a"]', reasoning="Let me see.", chunk=3), Reply('<think>Let me see.</think>["a"]', chunk=3)]
)
async def test_reasoning_comes_as_events_before_the_answer(output, reply):
    async with Client(ScriptedBackend(reply)).stream("Go", output) as stream:
        events = [event async for event in stream.events()]
    assert "".join(event.text for event in events if isinstance(event, ReasoningAdded)) == "Let me see."
    assert changes(map(type, events))[:2] == [ReasoningAdded, TextAdded]


async def test_a_restart_divides_the_reasoning_of_two_attempts():
    backend = ScriptedBackend(Reply("[true]", reasoning="One"), Reply("[]", reasoning="Two"))
    async with Client(backend).stream("Go", list[str]) as stream:
        events = [event async for event in stream.events()]
    assert changes(map(type, events))[:3] == [ReasoningAdded, Restart, ReasoningAdded]
