"""Choosing the Python type of a number that has a fraction or an exponent, so that no digit is lost.

Such a number is normally a float. Pydantic, too, reads every JSON fraction as a float, even for a `Decimal` field. So a
number that is meant for a `Decimal` is kept as one, and `to_json` spells it in a way that Pydantic reads exactly.
"""

from __future__ import annotations

import math
from decimal import Decimal
from functools import lru_cache
from typing import Any

from jsonrail._guard.checking._frames import has_member
from jsonrail._outputs._json_data import DecimalAsTuple
from jsonrail._outputs._shapes import ValueSlot
from jsonrail_schema._for_sdk import Number

#: The keys and indexes that lead to a value, starting from a list that holds the document.
ValuePath = tuple[str | int, ...]


class Unreadable(Exception):
    """No type that fits here can hold the number."""


def number_to_keep(written: Decimal, nearest: float, slot: ValueSlot, *, is_rounded: bool) -> Number:
    """What to build the value from. `nearest` is the float for `written`, and `is_rounded` whether they differ."""
    if slot.has_decimal and (is_rounded or not _takes_float(slot)):
        if not _has_string_rival(slot):
            return written
        if _takes_tuple(slot):
            return DecimalAsTuple(written)
        if is_rounded:
            raise Unreadable(f"The number {written} would lose digits. Write it as a string.")
    if math.isinf(nearest):
        raise Unreadable(f"The number {written} is too large for a float.")
    if is_rounded and written == int(written) and not any("number" in shape.types for shape in slot.numbers):
        return int(written)
    return nearest


@lru_cache(maxsize=1024)
def _takes_float(slot: ValueSlot) -> bool:
    """Whether a float may be what the caller expects: the union has one, or a validator sees the raw number."""
    return any(shape.typed is None or shape.core_type == "float" for shape in slot.numbers)


@lru_cache(maxsize=1024)
def _has_string_rival(slot: ValueSlot) -> bool:
    """Whether another type of the union would take the Decimal's digits if they came as a string."""
    return any(shape.typed and not (shape.is_label or shape.is_coercion) for shape in slot.strings)


@lru_cache(maxsize=1024)
def _takes_tuple(slot: ValueSlot) -> bool:
    """Whether `[sign, digits, exponent]` is read as a Decimal here, and as nothing else."""
    if any(shape.item(1).arrays for shape in slot.arrays):
        return False
    return all(shape.typed.takes_tuple for shape in slot.numbers if shape.typed and shape.core_type == "decimal")


def with_exact_numbers(value: Any, rounded: list[tuple[ValuePath, Decimal]]) -> Any:
    """The value with the rounded numbers that it has put back. Only the containers on the way to them are copied."""
    root = [value]
    copied: set[int] = set()
    for (*path, last), number in rounded:
        parent: Any = root
        for step in path:
            if not has_member(parent, step) or parent[step] is None:
                break
            if id(parent[step]) not in copied:
                parent[step] = parent[step].copy()
                copied.add(id(parent[step]))
            parent = parent[step]
        else:
            if has_member(parent, last):
                parent[last] = number
    return root[0]
