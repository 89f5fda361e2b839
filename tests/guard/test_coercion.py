"""`coerce` with Python types, plans and streams. The shared replies have its cases for JSON Schemas."""

import json
from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import BaseModel, field_validator

from jsonrail import Guard, Restart, ValueDone
from jsonrail._outputs._output import compile_output
from jsonrail_schema import simplify
from jsonrail_schema._rewrite._targets import TARGETS
from tests.guard.feeding import COUNT, INTEGER, array, error, obj, outcome, value


class Boat(BaseModel):
    name: str = ""
    tide: Literal["ebb", "flood"] = "ebb"
    fee: Decimal = Decimal(0)
    crew: dict[str, int] = {}


class Harbour(BaseModel):
    boats: list[Boat]


def read(output, data, **options):
    return value(output, json.dumps(data), coerce=True, **options)


def refuses(output, data):
    return bool(error(output, json.dumps(data), coerce=True))


WRAPPERS = [
    lambda data: {"parameter": data},
    lambda data: {"name": "output", "arguments": data},
    lambda data: {"type": "function", "function": {"name": "output", "arguments": json.dumps(data)}},
    lambda data: {"type": "object", "properties": data},
    lambda data: [data],
    json.dumps,
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_wrapper_is_taken_off_only_with_coerce(wrap):
    data = {"boats": [{"name": "Tern"}]}
    found = outcome(Harbour, json.dumps(wrap(data)), coerce=True)
    assert found.value == Harbour(**data)
    assert (found.repairs[0].kind, found.repairs[0].pointer, found.repairs[0].written) == ("coerced", "", wrap(data))
    assert error(Harbour, json.dumps(wrap(data)))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("output", [Harbour, list[Boat]])
def test_what_is_wrapped_may_have_the_shape_that_was_sent(output, target):
    boats = [{"tide": "flood", "crew": {"Ila": 3}}]
    data = {"boats": boats} if output is Harbour else boats
    plan = simplify(compile_output(output).schema, target)
    for wrap in (WRAPPERS[0], WRAPPERS[1], json.dumps):
        assert read(output, wrap(plan.encode(data)), plan=plan) == read(output, data)


def test_a_string_inside_the_sent_shape_may_have_its_nulls():
    plan = simplify(compile_output(Harbour).schema, "openai")
    assert read(Harbour, {"boats": '[{"name": "Tern", "tide": null}]'}, plan=plan).boats == [Boat(name="Tern")]


def test_a_wrapped_union_keeps_the_branch_that_was_written():
    class Approve(BaseModel):
        notify: bool = True

    class Reject(BaseModel):
        reason: str = ""

    output = list[Approve | Reject]
    plan = simplify(compile_output(output).schema, "openai")
    assert read(output, {"steps": [{"reason": None}]}, plan=plan) == [Reject()]


def test_a_type_with_only_defaults_is_unwrapped_too():
    assert read(Boat, {"Boat": {"name": "Tern"}}) == Boat(name="Tern")


def test_each_coercion_is_a_repair():
    found = outcome(Harbour, '[{"tide": "Flood", "crew": "{\\"Ila\\": 3}"}]', coerce=True)
    assert found.value.boats == [Boat(tide="flood", crew={"Ila": 3})]
    assert [repair.pointer for repair in found.repairs] == ["", "/boats/0/tide", "/boats/0/crew"]


@pytest.mark.parametrize("digits", ["1.10", "0.1234567890123456789012"])
def test_a_decimal_keeps_its_digits(digits):
    assert str(value(Boat, f'{{"boat": {{"fee": {digits}}}}}', coerce=True).fee) == digits


@pytest.mark.parametrize("amount", ["1,234.50", "1.234,50", "1 234,50"])
def test_an_amount_with_one_reading_is_read(amount):
    assert read(Boat, {"fee": amount}).fee == Decimal("1234.50")
    assert read(array({"type": "number"}), [amount]) == [1234.5]
    assert error(Boat, json.dumps({"fee": amount})).pointer == "/fee"


class Note(BaseModel):
    meta: dict[str, Any] = {}


class Folder(BaseModel):
    name: str
    parent: "Folder | None" = None


@pytest.mark.parametrize(
    ("output", "data"),
    [
        (Boat, {"fee": "1,234"}),
        (COUNT, {"count": "12.000"}),
        (COUNT, {"count": "1,234"}),
        (Harbour, {"wrecks": [{"name": "Tern"}]}),
        (COUNT, {"count": "4.5"}),
        (COUNT, {"count": "NaN"}),
        (COUNT, '{"count": 1, "count": 2}'),
        (COUNT, {"status": "failed", "last": {"count": 1}}),
        (Boat, {"result": {"hull": "wood"}}),
        (str, {"error": "I cannot read it"}),
        (Note, {"properties": {"meta": {"type": "object"}}}),
        (Folder, {"parent": {"name": "home"}}),
        (obj(ranks=array(INTEGER, maxItems=1)), {"ranks": "[1, 2]"}),
    ],
)
def test_what_has_no_reading_or_two_is_an_error(output, data):
    assert refuses(output, data)


def test_the_coerced_value_goes_through_the_validators():
    class Even(BaseModel):
        count: int

        @field_validator("count")
        @classmethod
        def is_even(cls, count):
            assert count % 2 == 0
            return count

    found = error(Even, '{"result": {"count": 3}}', coerce=True)
    assert (found.keyword, found.pointer) == ("validator", "/count")


def test_a_right_reply_streams_as_it_does_without_coerce():
    text = '{"boats": [{"name": "Tern"}, {"name": "Sk'
    assert Guard(Harbour, coerce=True).feed(text) == Guard(Harbour).feed(text)


def test_the_stream_waits_at_a_fault_and_then_catches_up():
    guard = Guard(list[Literal["ebb", "flood"]], coerce=True)
    assert guard.feed('["ebb", "Flood", "ebb", ') == [ValueDone("/0", "ebb")]
    assert guard.snapshot() == ["ebb"]
    assert [event.pointer for event in guard.feed('"EBB"]')] == ["/1", "/2", "/3", ""]
    assert guard.snapshot() == guard.finish() == ["ebb", "flood", "ebb", "ebb"]


def test_a_wrapper_that_has_been_shown_is_taken_back():
    events = Guard(Harbour, coerce=True).feed('{"result": {"boats": []}}')
    assert [type(event) for event in events[-3:]] == [Restart, ValueDone, ValueDone]
    assert events[-1] == ValueDone("", {"boats": []})


def test_the_arguments_of_a_function_lose_their_wrapper():
    def refund(order: int, cents: int = 1):
        return order, cents

    guard = Guard(refund, coerce=True)
    guard.feed('{"name": "refund", "arguments": {"order": 7}}')
    assert guard.finish() == (7, 1)
