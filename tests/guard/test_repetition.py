"""Repetitive data passes, and a loop still ends soon."""

import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from jsonrail import Runaway
from jsonrail._guard._guard import CallGuard
from jsonrail._outputs._output import compile_output
from jsonrail._sources import Source
from jsonrail._types._guard_options import GuardOptions
from tests.guard.feeding import INTEGER, STRING, array, pieces
from tests.guard.repetitive import DATA, LINE, LOOPS, NUMBERED_RECEIPT, WATER


def read(output, parts, **options):
    guard = CallGuard(compile_output(output), None, GuardOptions(**options))
    for part in parts:
        guard.feed(part)
    assert not guard.settled
    return guard.finish()


def loop_length(output, lead, unit, **options):
    """How many characters of an endless loop are read, which the cuts must not change."""
    text, offsets = lead + unit * (30_000 // len(unit)), set()
    for parts in ([text], pieces(text, 3)):
        with pytest.raises(Runaway) as caught:
            read(output, parts, **options)
        offsets.add(caught.value.offset)
    (offset,) = offsets
    return offset - len(lead)


@pytest.mark.parametrize("name", DATA)
def test_repetitive_data_passes(name):
    output, reply, prompt = DATA[name]
    value = read(output, pieces(reply, 7), prompt=(prompt,))
    if isinstance(output, dict):
        assert value == json.loads(reply.rpartition("</think>")[2])
    else:
        assert getattr(value, "text", value) == reply


@pytest.mark.parametrize(
    ("output", "value"),
    [
        (Annotated[tuple[str, ...], Field(max_length=300)], ("not given",) * 300),
        (Annotated[list[Annotated[str, AfterValidator(str.lower)]], Field(max_length=300)], ["not given"] * 300),
        (Annotated[str, StringConstraints(strip_whitespace=True, max_length=3000)], "la " * 900 + "la"),
        (Annotated[str, Field(max_length=3000), BeforeValidator(str)], "la " * 900),
    ],
    ids=["tuple", "validated items", "stripped string", "validated string"],
)
def test_a_bound_that_only_pydantic_checks_is_waited_for(output, value):
    assert read(output, pieces(json.dumps(value), 7)) == value


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_ends_soon(name):
    output, lead, unit, prompt = LOOPS[name]
    assert loop_length(output, lead, unit, prompt=(prompt,)) < 1900


@pytest.mark.parametrize(
    "options",
    [
        {"prompt": ("Extract.", NUMBERED_RECEIPT)},
        {"source": Source(NUMBERED_RECEIPT)},
        {"prompt": ("Extract: " + NUMBERED_RECEIPT,), "source": Source(NUMBERED_RECEIPT)},
    ],
    ids=["prompt", "source", "both"],
)
def test_a_loop_ends_just_past_the_repeats_of_the_prompt(options):
    unit = json.dumps(WATER) + ", "
    assert 50 < loop_length(array(LINE), "[", unit, **options) / len(unit) < 54


@pytest.mark.parametrize("unit", ["0,", "0, "])
def test_short_items_end_after_400_repeats(unit):
    assert 400 <= loop_length(array(INTEGER), "[", unit) / len(unit) < 430


@pytest.mark.parametrize("unit", ["a", "A", "/", "Haha"])
def test_what_may_be_base64_ends_too(unit):
    assert 4700 < loop_length(STRING, '"', unit) < 4900
