"""Reading valid JSON of the wrong shape, when exactly one reading fits the schema.

This is one step over a finished document. It walks the value and the schema together. A value that fits as it is stays
as it is. For one that does not, each *conversion* is tried, and the result is walked in the same way. If none fits, or
if two fit and differ, the document has no reading.

Any string may be converted: to the JSON inside it, to the amount that it spells, or to an enum value in another case.
The root may also lose a wrapper, or gain the key that the model left out.

For `{"tide": "ebb" | "flood", "berth": integer}`, the reply `[{"tide": "Flood", "berth": "4"}]` is not an object. Its
one conversion is its only item, in which "Flood" becomes "flood" and "4" becomes 4. That makes three coercions.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from jsonrail._outputs._quoting import declared_shapes
from jsonrail._outputs._shapes import Shape, ValueSlot
from jsonrail_schema import JsonrailError, Plan
from jsonrail_schema._for_sdk import child_pointer, dumps, equality_key, type_of

#: The keys of a tool call, or of an echoed schema, that hold the payload, and those that only label it.
_ENVELOPE_PAYLOADS = {"arguments", "args", "parameters", "input", "function", "properties"}
_ENVELOPE_LABELS = {"name", "type", "id", "tool", "title"}
#: What lies under one of these keys is not the answer, whatever its shape.
_NOT_WRAPPERS = {"error", "errors", "refusal"}
_SCHEMA_KEYWORDS = {"type", "anyOf", "$ref"}
_AMOUNT = re.compile(r"[+-]?[1-9][\d.,' ]*\d|[+-]?0,\d+")
#: "12.000" is twelve to JSON, and twelve thousand in much of the world.
_THOUSANDS_OR_ONES = re.compile(r"-?[1-9]\d{0,2}\.000")


class Coercion(NamedTuple):
    pointer: str
    written: Any


class Reading(NamedTuple):
    """A value that fits, and the coercions that led to it."""

    value: Any
    coercions: tuple[Coercion, ...] = ()
    #: If the root was converted: what it became, before a plan decoded that and before its parts were converted.
    new_root: Any = None

    @property
    def changes_root(self) -> bool:
        return bool(self.coercions) and self.coercions[0].pointer == ""


class _Ambiguous(Exception):
    """Two different readings fit."""


def coerce(document: Any, slot: ValueSlot, plan: Plan | None) -> Reading | None:
    """The one reading of a document that fits, if there is exactly one. Its rules are only roughly checked."""
    try:
        return _Coercer(plan).read(document, slot, "")
    except (_Ambiguous, RecursionError):
        return None


class _Coercer:
    def __init__(self, plan: Plan | None) -> None:
        self._plan = plan
        #: Each value that has been read, with its reading. Without this, recursive unions take exponential time.
        self._done: dict[tuple[int, ValueSlot, str], tuple[Any, Reading | None]] = {}

    def read(self, value: Any, slot: ValueSlot, pointer: str) -> Reading | None:
        key = (id(value), slot, pointer)
        if key not in self._done:
            reading = self._read_in_place(value, slot, pointer) or self._read_converted(value, slot, pointer)
            if reading is None and any(shape.is_fallback for shape in slot.shapes):
                reading = Reading(value)  # The caller's own validator may take it.
            self._done[key] = value, reading
        return self._done[key][1]

    def _read_in_place(self, value: Any, slot: ValueSlot, pointer: str) -> Reading | None:
        """The reading that keeps the value's own type, though its parts may be converted."""
        shapes = [shape for shape in declared_shapes(slot) if type_of(value) in shape.types]
        readings = [self._read_as(value, shape, pointer) for shape in shapes]
        return _only([reading for reading in readings if reading])

    def _read_as(self, value: Any, shape: Shape, pointer: str) -> Reading | None:
        reading: Reading | None = Reading(value)
        if isinstance(value, dict):
            reading = self._read_members(value, shape, pointer)
        elif isinstance(value, list):
            reading = self._read_items(value, shape, pointer)
        return reading if reading and not shape.fault(reading.value) else None

    def _read_members(self, members: dict[str, Any], shape: Shape, pointer: str) -> Reading | None:
        # The guard leaves a function's missing arguments to Pydantic, so `shape.fault` would not notice them.
        needed = shape.typed.keys_without_default if shape.typed else None
        if needed and needed.isdisjoint(members):
            return None
        read: dict[str, Any] = {}
        coercions: list[Coercion] = []
        for key, member in members.items():
            reading = self.read(member, shape.member(key), child_pointer(pointer, key))
            if reading:
                read[key] = reading.value
                coercions += reading.coercions
            elif self._plan and member is None and key in shape.declared_keys and not shape.needs_key(key):
                # A plan asks for null in place of a key that is left out, and cannot decode that inside a string.
                coercions.append(Coercion(child_pointer(pointer, key), None))
            else:
                return None
        return Reading(read, tuple(coercions))

    def _read_items(self, items: list[Any], shape: Shape, pointer: str) -> Reading | None:
        read: list[Any] = []
        coercions: list[Coercion] = []
        for index, item in enumerate(items):
            reading = self.read(item, shape.item(index), child_pointer(pointer, index))
            if reading is None:
                return None
            read.append(reading.value)
            coercions += reading.coercions
        return Reading(read, tuple(coercions))

    def _read_converted(self, value: Any, slot: ValueSlot, pointer: str) -> Reading | None:
        if pointer == "":
            readings = [self._read_new_root(converted, slot) for converted in _root_conversions(value, slot)]
        elif isinstance(value, str):
            readings = [self.read(converted, slot, pointer) for converted in _string_conversions(value, slot)]
        else:
            return None
        coercion = Coercion(pointer, value)
        return _only([reading._replace(coercions=(coercion, *reading.coercions)) for reading in readings if reading])

    def _read_new_root(self, root: Any, slot: ValueSlot) -> Reading | None:
        # The decoder did not know the wrong shape, so what lay inside it is still in the shape that was sent.
        try:
            decoded = self._plan.decode(root) if self._plan else root
        except JsonrailError:
            return None
        reading = self.read(decoded, slot, "")
        if reading is None or is_foreign(reading.value, slot):
            return None
        return reading if reading.changes_root else reading._replace(new_root=root)


def _only(readings: list[Reading]) -> Reading | None:
    """The reading that changes nothing, or else the one on which all agree."""
    for reading in readings:
        if not reading.coercions:
            return reading
    if len(readings) > 1 and len({equality_key(reading.value) for reading in readings}) > 1:
        raise _Ambiguous
    return readings[0] if readings else None


def is_foreign(value: Any, slot: ValueSlot) -> bool:
    """Whether this is an object that has keys, but none of those that the schema names."""
    if not (value and isinstance(value, dict)):
        return False
    return all(shape.declared_keys and shape.declared_keys.isdisjoint(value) for shape in slot.objects)


def _root_conversions(value: Any, slot: ValueSlot) -> Iterator[Any]:
    if isinstance(value, str):
        yield from _string_conversions(value, slot)
    elif isinstance(value, dict):
        yield from _unwrapped(value, slot)
    elif isinstance(value, list):
        if len(value) == 1:
            yield value[0]
        for shape in slot.objects:
            if len(shape.declared_keys) == 1:
                yield dict.fromkeys(shape.declared_keys, value)


def _unwrapped(members: dict[str, Any], slot: ValueSlot) -> Iterator[Any]:
    key = _wrapper_key(members)
    if key is None:
        return
    inner = members[key]
    # Under one of the schema's own keys lies a part of the answer, not all of it.
    is_own_key = any(key in shape.declared_keys for shape in slot.objects)
    if is_own_key or (key == "properties" and _holds_schemas(inner)):
        return
    if not isinstance(inner, list) or slot.arrays:
        yield inner
    elif len(inner) == 1:
        # The list itself must not gain the schema's key, or {"dropped": [...]} would turn into {"kept": [...]}.
        yield inner[0]


def _holds_schemas(properties: Any) -> bool:
    """Whether the model has copied out the schema's `properties`, and has not filled them in."""
    if not isinstance(properties, dict):
        return False
    return any(isinstance(member, dict) and member.keys() & _SCHEMA_KEYWORDS for member in properties.values())


def _wrapper_key(members: dict[str, Any]) -> str | None:
    """The only key of an object, or the key of a tool call's arguments."""
    if len(members) == 1:
        (key,) = members
        return None if key.lower() in _NOT_WRAPPERS else key
    others = [key for key, member in members.items() if not (key in _ENVELOPE_LABELS and isinstance(member, str))]
    return others[0] if len(others) == 1 and others[0] in _ENVELOPE_PAYLOADS else None


def _string_conversions(text: str, slot: ValueSlot) -> Iterator[Any]:
    folded = text.strip().casefold()
    for shape in slot.strings:
        yield from (word for word in shape.words or () if word.casefold() == folded and word != text)
    if folded in ("true", "false"):
        yield folded == "true"
        return
    if _THOUSANDS_OR_ONES.fullmatch(folded):
        return
    try:
        yield _parse(text)
    except (ValueError, ArithmeticError):
        if slot.numbers and _AMOUNT.fullmatch(folded):
            yield from _amount(folded)


def _amount(text: str) -> Iterator[Any]:
    """The number that a text with separators spells, such as 1.234,50, unless it could be two, such as 1,234."""
    from jsonrail._sources import read_numbers  # It compiles many regexes, which most programs never need.

    numbers = read_numbers(text)
    if len(numbers) == 1:
        yield _parse(format(numbers[0], "f"))


def _parse(text: str) -> Any:
    """Strict JSON with every digit kept. Raises `ValueError` for anything else."""

    def refuse(name: str) -> None:
        raise ValueError(f"{name} is not JSON")

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            raise ValueError("A key appears twice")
        return members

    value = json.loads(text, strict=False, parse_float=Decimal, parse_constant=refuse, object_pairs_hook=unique)
    dumps(value).encode()  # This refuses half of a surrogate pair.
    return value
