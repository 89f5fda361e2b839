"""Quoted values: what is returned, what is left out, and what a stream shows on the way."""

import json
import random
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import pytest
from pydantic import (
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    PlainValidator,
    SkipValidation,
    model_validator,
)
from typing_extensions import TypedDict

from jsonrail import ConfigError, Guard, Quoted, SchemaError, SyncClient, Tag, Tagged, TextAdded, ValueDone
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._output import compile_output
from jsonrail._sources import Source
from jsonrail._types._guard_options import GuardOptions
from jsonrail.testing import ScriptedBackend
from jsonrail_schema import simplify
from jsonrail_schema._rewrite._targets import TARGETS
from tests.guard.feeding import INTEGER, STRING, array, error, obj, outcome, value

SOURCE = "Luma  Print, 5 January 2026, 9:30 am.\nTea 2.50\nScone 3.10\nTotal EUR 1,234.50 for 12 guests"
Text = Annotated[str, Quoted()]
QUOTED = {"type": "string", "x-quoted": True}


def read(output, data, **options):
    return value(output, json.dumps(data), source=SOURCE, **options)


def refused(output, data, **options):
    found = error(output, json.dumps(data), source=SOURCE, **options)
    return found.keyword, found.pointer


class Line(BaseModel):
    note: str = ""
    name: Text
    price: Annotated[Decimal | None, Quoted()] = None


class Bill(BaseModel):
    seller: Text
    order: Annotated[str | None, Quoted()] = "unset"
    waiter: Text = "nobody"
    first: Line | None = None
    lines: list[Line] = []


def test_a_string_comes_back_in_the_source_s_spelling():
    found = outcome(Bill, '{"seller": "LUMA PRINT"}', source=SOURCE)
    assert (found.value.seller, found.repairs) == ("Luma  Print", ())


@pytest.mark.parametrize(
    ("written", "printed"),
    [("2026-01-05", "5 January 2026"), ("09:30:00", "9:30 am"), ("1234.50", "1,234.50"), ("1234.5", "1,234.50")],
)
def test_a_string_in_a_standard_form_comes_back_as_printed(written, printed):
    found = outcome(Bill, json.dumps({"seller": written}), source=SOURCE)
    assert found.value.seller == printed
    assert [(each.kind, each.pointer, each.written) for each in found.repairs] == [("as_printed", "/seller", written)]


def test_a_number_in_words_is_found_but_a_code_is_not_taken_for_another():
    source = "Agent 007 wants three of version 1.10 for 1,234."
    assert value(list[Text], '["3", "4"]', source=source) == ["three"]
    digits = Annotated[str, Quoted(), Field(pattern=r"^\d+$")]
    for output, written in [(Text, "003"), (Text, "7"), (Text, "1.1"), (Text, "234"), (digits, "3")]:
        assert error(output, json.dumps(written), source=source).keyword == "quoted"


@pytest.mark.parametrize("written", ["Acme", "Lum", ""])
def test_a_required_value_that_the_source_lacks_is_an_error(written):
    assert refused(Bill, {"seller": written}) == ("quoted", "/seller")


def test_the_nearest_thing_that_may_be_left_out_is_left_out_and_is_doubtful():
    lines = [{"price": 7, "name": "cake"}, {"name": "tea", "price": 8}, {"name": "scone", "price": 3.1}]
    text = json.dumps({"seller": "Luma Print", "order": "A-1", "first": {"name": "cake"}, "lines": lines})
    guard = Guard(Bill, source=SOURCE)
    guard.feed(text)
    kept = [Line(name="Tea", price=None), Line(name="Scone", price=Decimal("3.1"))]
    assert guard.finish() == Bill(seller="Luma  Print", order=None, first=None, lines=kept)
    assert {repair.kind for repair in guard.repairs} == {"not_in_source"}
    assert [(repair.pointer, repair.written) for repair in guard.repairs] == [
        *(("/order", "A-1"), ("/first/name", "cake")),
        *(("/lines/0/price", 7), ("/lines/0/name", "cake"), ("/lines/0/price", 8)),
    ]
    assert guard.repairs[0].offset == text.index('"A-1"')
    assert guard.doubtful() == ["/order", "/first", "/lines", "/lines/0/price"]


@pytest.mark.parametrize(
    ("members", "pointer"),
    [
        ({"waiter": "Bo"}, "/waiter"),
        ({"order": "Luma Prints"}, "/order"),
        ({"lines": [{"name": "Scones"}]}, "/lines/0/name"),
        ({"lines": [{"name": "tea", "price": 123450}]}, "/lines/0/price"),
        ({"lines": [{"name": "cake", "price": 2.5}]}, "/lines/0/name"),
        ({"lines": [{"price": 2.5, "name": "cake"}]}, "/lines/0/name"),
        ({"first": {"name": "cake", "price": 2.5}}, "/first/name"),
    ],
)
def test_no_default_takes_a_value_s_place_and_nothing_with_a_trace_is_left_out(members, pointer):
    assert refused(Bill, {"seller": "tea", **members}) == ("quoted", pointer)


@pytest.mark.parametrize("output", [dict[str, Text], {"properties": {"a": QUOTED}}])
def test_a_key_is_never_left_out(output):
    assert refused(output, {"a": "cake"}) == ("quoted", "/a")


def test_the_error_for_a_near_value_names_both():
    message = error(Bill, '{"seller": "Luna Print"}', source=SOURCE).message
    assert '"Luna Print"' in message
    assert '"Luma Print"' in message


@pytest.mark.parametrize(
    ("output", "written", "expected"),
    [
        (list[Text], ["cake", "tea"], ["Tea"]),
        (Annotated[list[str], Quoted()], ["cake", "tea"], ["Tea"]),
        (Annotated[list[list[str]] | None, Quoted()], [["cake"], ["tea"]], [[], ["Tea"]]),
        (list[Text | None], ["cake", None], [None]),
        (list[Annotated[str, Quoted]], ["cake", "tea"], ["Tea"]),
        (list[Annotated[Text, PlainValidator(str)]], ["cake", "tea"], ["Tea"]),
        (list[SkipValidation[Text]], ["cake", "tea"], ["Tea"]),
        (set[Text], ["cake", "tea"], {"Tea"}),
        (Annotated[str | None, Quoted()], "cake", None),
        (list[dict[str, Text]], [{"a": "cake"}, {"b": "tea"}], [{"b": "Tea"}]),
        (tuple[Text | None, Text], ["cake", "tea"], (None, "Tea")),
        (list[tuple[int, Text]], [[1, "cake"], [2, "tea"]], [(2, "Tea")]),
        (list[Text | Literal["unknown"]], ["unknown", "other"], ["unknown"]),
        (list[Text | int], [77, "cake"], [77]),
        (list[Annotated[list[Text], Field(min_length=1)]], [["cake"], ["cake", "tea"]], [["Tea"]]),
        (list[Annotated[Any, Quoted()]], ["tea", 12, 13, {"a": "cake"}], ["Tea", 12, {"a": None}]),
        (array(STRING, **{"x-quoted": True}), ["cake", "tea"], ["Tea"]),
        (array(obj(name=QUOTED)), [{"name": "cake"}, {"name": "tea"}], [{"name": "Tea"}]),
        (obj(a={"type": ["string", "null"], "x-quoted": True}), {"a": "cake"}, {"a": None}),
        ({"items": {"$ref": "#/$defs/a", "x-quoted": True}, "$defs": {"a": STRING}}, ["cake"], []),
    ],
)
def test_every_kind_of_container_drops_what_it_can(output, written, expected):
    assert read(output, written) == expected


def test_a_list_that_becomes_too_short_is_an_error():
    assert refused(array(QUOTED, minItems=2), ["tea", "cake"]) == ("quoted", "/1")


@pytest.mark.parametrize(
    ("kind", "present", "absent"),
    [
        (Decimal, 1234.5, 1234),
        (Decimal, "1234.50", "1.23"),
        (float, 2.5, 2.05),
        (int, 12, 2000),
        (int, "12", True),
        (date, "2026-01-05", "2026-06-20"),
        (time, "09:30", "10:30"),
        (datetime, "2026-01-05T09:30:00", "2026-01-06T09:30:00"),
    ],
)
def test_numbers_and_dates_may_have_another_spelling_in_the_source(kind, present, absent):
    assert read(list[Annotated[kind, Quoted()]], [absent, present]) == read(list[kind], [present])


def test_so_may_those_of_a_json_schema():
    assert read(array({**QUOTED, "format": "date"}), ["2026-01-05", "2026-01-06"]) == ["2026-01-05"]
    assert read(array({**INTEGER, "x-quoted": True}), [12, 13]) == [12]
    assert read(compile_output(list[Annotated[Decimal, Quoted()]]).schema, ["1234.5", "7"]) == ["1234.5"]


def test_it_is_the_source_s_spelling_that_has_to_be_valid():
    assert read({**QUOTED, "pattern": "^[A-Z]"}, "tea") == "Tea"
    assert refused(array({**QUOTED, "maxLength": 10}), ["Luma Print"]) == ("quoted", "/0")
    assert refused(list[Annotated[str, Quoted(), Field(max_length=10)]], ["Luma Print"]) == ("quoted", "/0")
    assert value({**QUOTED, "pattern": "^[A-Z]+$"}, '"tea"', source="tea or TEA") == "TEA"


def test_an_invalid_value_is_an_error_and_is_not_left_out():
    assert refused(list[Annotated[date, Quoted()]], ["5 January 2026"]) == ("format", "/0")


class Mended(BaseModel):
    count: int
    name: Annotated[str | None, Quoted()]

    @model_validator(mode="before")
    @classmethod
    def count_words(cls, data):
        return {**data, "count": 0}


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    name: Text = Field(alias="Name")


class Nested(BaseModel):
    name: Text = Field(validation_alias=AliasPath("who", "name"))


class Row(NamedTuple):
    name: Text


class Entry(TypedDict):
    name: Text
    other: NotRequired[int]


@dataclass
class Record:
    name: Text


class Tree(BaseModel):
    name: Text
    children: list["Tree"] = []


def test_a_validator_that_sees_the_input_first_does_not_switch_the_check_off():
    assert read(Mended, {"count": "many", "name": "cake"}).name is None
    amount = Annotated[Decimal, BeforeValidator(lambda text: text.replace(",", "")), Quoted()]
    assert read(list[amount], ["1,234.50", "9,999.00"]) == [Decimal("1234.50")]


@pytest.mark.parametrize(
    ("output", "wrap"),
    [
        (Aliased, lambda name: {"Name": name}),
        (Aliased, lambda name: {"name": name}),
        (Nested, lambda name: {"who": {"name": name}}),
        (Row, lambda name: [name]),
        (Entry, lambda name: {"name": name}),
        (Record, lambda name: {"name": name}),
        (Tree, lambda name: {"name": "tea", "children": [{"name": name}]} if name == "tea" else {"name": name}),
    ],
)
def test_every_kind_of_class_is_checked(output, wrap):
    (kept,) = read(list[output], [wrap("cake"), wrap("tea")])
    assert "'Tea'" in repr(kept)
    assert "'tea'" not in repr(kept)


def test_only_the_branch_that_the_reply_took_is_held_to_the_source():
    class Seen(BaseModel):
        kind: Literal["seen"]
        name: Text

    class Guessed(BaseModel):
        kind: Literal["guessed"]
        name: str

    found = read(list[Seen | Guessed], [{"kind": "seen", "name": "cake"}, {"kind": "guessed", "name": "cake"}])
    assert found == [Guessed(kind="guessed", name="cake")]


@pytest.mark.parametrize("target", TARGETS)
def test_it_holds_in_the_shape_of_every_target(target):
    plan = simplify(compile_output(Bill).schema, target)
    assert "x-quoted" not in json.dumps(plan.schema)
    wire = plan.encode({"seller": "luma print", "order": "Bo", "lines": [{"name": "cake"}, {"name": "tea"}]})
    found = read(Bill, wire, plan=plan)
    assert (found.seller, found.order, found.lines) == ("Luma  Print", None, [Line(name="Tea")])


def test_it_holds_inside_tags_and_after_a_coercion():
    tagged = value(Tagged(Tag("<a>", list[Text], "</a>")), '<a>["tea", "cake"]</a>', source=SOURCE)
    assert tagged.spans[0].value == ["Tea"]
    assert read(Bill, {"bill": {"seller": "tea", "order": "Bo"}}, coerce=True) == Bill(seller="Tea", order=None)
    assert refused(Bill, {"bill": {"seller": "cake"}}, coerce=True) == ("quoted", "/seller")
    assert read(array({"type": "number", "x-quoted": True}), ["1234.5", "7"], coerce=True) == [1234.5]


def grows_into(earlier, later):
    if isinstance(earlier, dict):
        return all(key in later and grows_into(member, later[key]) for key, member in earlier.items())
    if isinstance(earlier, list):
        return len(earlier) <= len(later) and all(map(grows_into, earlier, later))
    return later.startswith(earlier) if isinstance(earlier, str) else earlier == later


@pytest.mark.parametrize("seed", range(30))
def test_a_stream_never_shows_what_is_later_left_out(seed):
    pick = random.Random(seed).choice

    def line():
        name = pick(["tea", "scone", "cake"])
        return {"note": "a note", "name": name, "price": pick([7, None] if name == "cake" else [2.5, 7, None])}

    reply = {"first": line(), "order": pick(["tea", "cake"]), "lines": [line(), line(), line()], "seller": "tea"}
    guard, events, partials = Guard(Bill, source=SOURCE), [], [None]
    for char in json.dumps(reply):
        revision = guard.revision
        events += guard.feed(char)
        assert (guard.revision > revision) == (guard.snapshot() != partials[-1])
        partials.append(guard.snapshot())
    final = partials[-1]
    assert guard.finish() == Bill(**final)
    assert "cake" not in repr(events)
    assert all(grows_into(partial, final) for partial in partials[1:])
    done = [event for event in events if type(event) is ValueDone]
    assert done == [event for event in outcome({}, json.dumps(final)).events if type(event) is ValueDone]


def test_what_cannot_be_left_out_streams_as_usual():
    guard = Guard(Bill, source=SOURCE)
    guard.feed('{"lines": [{"name": "tea"}, {"name": "sco')
    assert guard.snapshot() == {"lines": [{"name": "Tea"}]}
    assert Guard(Line, source=SOURCE).feed('{"note": "a n') == [TextAdded("/note", "a n")]


class Colour(Enum):
    RED = "red"


@pytest.mark.parametrize(
    "output",
    [
        *(Annotated[kind, Quoted()] for kind in (bool, bool | None, None, Line, list[Line], dict[str, str])),
        *(Annotated[kind, Quoted()] for kind in (Colour, Literal["a"], timedelta, str | bool)),
        dict[Text, int],
        Json[list[Text]],
        {"type": "boolean", "x-quoted": True},
        {"type": "object", "x-quoted": True},
        {"if": STRING, "then": QUOTED},
    ],
    ids=str,
)
def test_what_cannot_be_quoted_is_a_schema_error(output):
    with pytest.raises(SchemaError, match="Quoted"):
        Guard(output, source=SOURCE)


def test_without_a_source_it_is_a_config_error():
    with pytest.raises(ConfigError, match="no text to quote from"):
        Guard(Bill)


def test_a_call_quotes_from_its_prompt_and_asks_again():
    backend = ScriptedBackend('{"seller": "Acme"}', '{"seller": "luma print"}')
    with SyncClient(backend, backoff=0) as client:
        assert client.structured(SOURCE, Bill).seller == "Luma  Print"
    assert '"Acme" is not in the source' in backend.requests[1].messages[-1]["content"]


def test_rows_that_the_source_repeats_are_no_runaway():
    row = "Mineral water 1.5L, still, in a glass bottle"
    assert len(value(list[Text], json.dumps([row] * 30), source=f"{row}\n" * 30)) == 30


def test_the_guard_remembers_how_a_respelled_string_was_written():
    """A space at the end is the sign of a string that a grammar cut at a quote."""
    options = GuardOptions(source=Source('She said "hello"'))
    guard = CallGuard(compile_output(list[Annotated[str, Quoted()]]), None, options)
    guard.feed('["she said ", "hello"]')
    assert guard.finish() == ["She said", "hello"]
    assert [guard.as_written("/0", "She said"), guard.as_written("/1", "hello")] == ["she said ", "hello"]


def test_a_type_that_only_pydantic_can_read_is_not_taken_for_nullable():
    class Host(BaseModel):
        address: Annotated[IPv4Address, Quoted()] = IPv4Address("0.0.0.0")

    guard = Guard(list[Host], source="Ping 10.0.0.1 now.")
    guard.feed('[{"address": "10.0.0.1"}, {"address": "192.168.7.7"}]')
    assert guard.finish() == [Host(address="10.0.0.1")]
