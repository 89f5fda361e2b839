"""Reading on past a broken rule, as a call does after its first bad reply."""

import json
import re
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from jsonrail import InvalidOutput, Runaway, ValueDone
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._output import compile_output
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema import simplify
from tests.guard.feeding import INTEGER, STRING, array, obj
from tests.support.cases import SCHEMAS


def reading_on(output, plan=None):
    return CallGuard(compile_output(output), plan, GuardOptions(all_errors=True))


def failure(output, text, plan=None):
    """The error, and the events before it."""
    guard, events = reading_on(output, plan), []

    def read():
        for char in text:
            events.extend(guard.feed(char))
        guard.finish()

    with pytest.raises(InvalidOutput) as caught:
        read()
    return caught.value, events + guard.drain()


def named(error):
    return re.findall(r"[:;] (/\S*|\(root\)): ", error.message)


def test_every_kind_of_broken_rule_is_named():
    schema = obj(
        low={"minimum": 0},
        word={"enum": ["ebb"]},
        short={"maxLength": 1},
        text=STRING,
        few=array(INTEGER, maxItems=1),
        distinct={"uniqueItems": True},
        inner=obj(a=INTEGER),
        small={"maxProperties": 0},
    )
    data = {"low": -1, "word": "x", "short": "abc", "text": [1], "few": [1, 2, "x"], "distinct": [1, 1]}
    error, _ = failure(schema, json.dumps({**data, "inner": {}, "small": {"a": 1}, "other": 1}))
    pointers = ["/low", "/word", "/short", "/text", "/few", "/few/2", "/distinct", "/inner", "/small", "(root)"]
    assert named(error) == pointers
    assert (error.keyword, error.pointer) == ("minimum", "/low")


def is_even(number):
    assert number % 2 == 0, "odd"
    return number


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int


class Home(BaseModel):
    pet: Cat | Dog
    rooms: Annotated[int, AfterValidator(is_even)]
    owner: Cat


def test_the_caller_s_validators_are_heard_too_and_nothing_is_named_twice():
    error, _ = failure(Home, '{"pet": {"kind": "cat", "lives": 10}, "rooms": 3, "owner": {"kind": "cat"}}')
    assert named(error) == ["/pet/lives", "/owner", "/rooms"]


def test_nothing_is_shown_from_the_first_error_on():
    error, events = failure(array({"minimum": 0}), "[1, -1, 2, -2]")
    assert (events, error.partial) == ([ValueDone("/0", 1)], [1])


def test_the_message_is_bounded():
    error, _ = failure(array({"minimum": 0}), json.dumps(list(range(-500, 0))))
    assert len(named(error)) == 20
    assert error.message.endswith("and 480 more.")


def test_pointers_are_the_caller_s_under_a_plan():
    schema = {"type": "object", "additionalProperties": {"type": "integer", "minimum": 0}}
    plan = simplify(schema, "anthropic")
    assert named(failure(schema, json.dumps(plan.encode({"a": -1, "b": -2})), plan)[0]) == ["/a", "/b"]


@pytest.mark.parametrize(("text", "expected"), [("[-1, ?", InvalidOutput), ("[-1," + " " * 100, Runaway)])
def test_bad_syntax_and_runaways_still_stop_at_once(text, expected):
    with pytest.raises(expected):
        reading_on(array({"minimum": 0})).feed(text)


@pytest.mark.parametrize("case", SCHEMAS, ids=lambda case: case["note"])
def test_the_verdict_is_the_same(case):
    for data in case["valid"]:
        guard = reading_on(case["schema"])
        guard.feed(json.dumps(data))
        assert guard.finish() == data
    for data in case["invalid"]:
        assert failure(case["schema"], json.dumps(data))
