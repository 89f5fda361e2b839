"""Escapes, numbers and repeated keys. `value` and `error` cut each reply at every character and every byte."""

import json
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from jsonrail import Guard, Truncated, ValueDone
from tests.guard.feeding import INTEGER, array, error, outcome, value


@pytest.mark.parametrize("repair", [True, False])
@pytest.mark.parametrize(
    "raw",
    [
        r"\"\\\/\b\f\n\r\t",
        r"\u00e9\u00E9\u0000\uffff",
        r"\ud83d\ude80\uD83C\uDF19",
        r"\\u0041\\\\\"",
        "é東🚀\u2028",
    ],
)
def test_escapes_and_characters_may_be_split_anywhere(raw, repair):
    text = f'{{"{raw}": ["{raw}"]}}'
    found = outcome({}, text, repair=repair)
    assert (found.value, found.repairs) == (json.loads(text), ())


def test_no_partial_holds_half_an_escape():
    guard, seen = Guard({}), []
    for char in r'["a\ud83d\ude80\n':
        guard.feed(char)
        seen += guard.snapshot()
    assert list(dict.fromkeys(seen)) == ["", "a", "a🚀", "a🚀\n"]


@pytest.mark.parametrize("text", ["0", "-0", "-0.0", "1.0", "1e2", "1E+2", "-12.5e-3", "0.1", "1e-999", str(3**300)])
def test_a_number_is_what_json_loads_gives(text):
    assert repr(value({}, f"[{text}]")) == repr([json.loads(text)])


def test_a_large_integer_keeps_every_digit():
    large = 2**64 + 1
    assert value(list[int], f"[{large}]") == value(array(INTEGER), f"[{large}]") == [large]
    assert error({"maximum": 2**64}, str(large)).keyword == "maximum"


@pytest.mark.parametrize("text", ["9007199254740993.0", "9.007199254740993e15"])
def test_a_large_integer_written_as_a_fraction_keeps_every_digit(text):
    assert value(list[int], f"[{text}]") == value(array(INTEGER), f"[{text}]") == [2**53 + 1]


class Price(BaseModel):
    amount: Decimal
    rate: float = 0
    parts: list[Decimal | None] = []
    cents: Decimal = Field(0, decimal_places=2)


@pytest.mark.parametrize("digits", ["1.10", "0.1234567890123456789012345678901", "12345678901234567890.01", "1E+400"])
def test_a_decimal_keeps_every_digit(digits):
    price = value(Price, f'{{"amount": {digits}, "rate": 0.5, "parts": [{digits}, "{digits}", null]}}')
    assert [str(number) for number in (price.amount, *price.parts[:2])] == [digits] * 3
    assert price.rate == 0.5


@pytest.mark.parametrize("other", [int, Literal["n/a"]])
def test_so_does_a_decimal_in_a_union(other):
    assert value(list[other | Decimal], "[0.1234567890123456789012]") == [Decimal("0.1234567890123456789012")]


def test_a_decimal_s_own_limits_are_checked():
    assert error(Price, '{"cents": 1.005,').pointer == "/cents"


def test_an_exact_snapshot_has_the_digits_that_a_float_loses():
    guard = Guard({})
    guard.feed('{"a": [0.5, 0.12345678901234567890123],')
    assert guard.snapshot(exact=True) == {"a": [0.5, Decimal("0.12345678901234567890123")]}
    assert guard.snapshot() == {"a": [0.5, 0.12345678901234568]}


@pytest.mark.parametrize("text", ["[1", "[1.", "[1e", "[-", "[tru", "1e", '"a', '"a\\', r'"\ud83d'])
def test_half_a_value_is_truncated(text):
    assert type(error({}, text)) is Truncated


@pytest.mark.parametrize(
    ("first", "second"), [("1", "2"), ("1", "true"), ('"a"', '"ab"'), ("[1]", "[1, 2]"), ('{"b": 1}', '{"b": null}')]
)
def test_a_key_with_two_values_is_an_error(first, second):
    found = error({}, f'{{"a": {first}, "\\u0061": {second}}}')
    assert (found.keyword, found.pointer, found.partial) == ("duplicate", "/a", {"a": json.loads(first)})


def test_a_key_repeated_with_its_value_is_shown_once():
    found = outcome({}, '{"a": [1], "a": [1.0], "b": 2}')
    assert found.value == {"a": [1], "b": 2}
    assert [event.pointer for event in found.events if type(event) is ValueDone] == ["/a/0", "/a", "/b", ""]
