"""From the caller's shape to the wire's."""

from __future__ import annotations

from typing import Any

from jsonrail_schema._errors import JsonrailError
from jsonrail_schema.reading._tree import Node
from jsonrail_schema.reading._validate import Validator
from jsonrail_schema.rewrite._wire import (
    ABSENT,
    Absent,
    Box,
    Items,
    Leaf,
    Maybe,
    Pairs,
    Record,
    Slots,
    Text,
    Union,
    Wire,
)
from jsonrail_schema.values._values import dumps, equality_key, type_of

#: Faults are counted to choose among the branches of a union. A key that is left out counts as one.
_MISFIT = 1_000_000
_Encoded = tuple[Any, int]


def encode(root: Wire, value: Any) -> Any:
    try:
        return _Encoder().value(root, value)[0]
    except RecursionError:
        raise JsonrailError("The value is nested too deeply to be encoded.", hint="Use a smaller example.") from None


def _within(count: int, least: int, most: int | None) -> bool:
    return least <= count and (most is None or count <= most)


class _Encoder:
    """A part that fits no form is passed on as it is, for a validator to judge."""

    def __init__(self) -> None:
        self._validators: dict[Node, Validator] = {}
        # Without it, nested unions take exponential time. The value is kept so that its id stays its own.
        self._chosen: dict[tuple[Wire, int], tuple[Any, _Encoded]] = {}

    def value(self, wire: Wire, value: Any) -> _Encoded:
        match wire:
            case Union():
                key = wire, id(value)
                if key not in self._chosen:
                    self._chosen[key] = value, self._best(wire, value)
                return self._chosen[key][1]
            case Box():
                inner, faults = self.value(wire.value, value)
                return {wire.key: inner}, faults
            case Maybe():
                if value is wire.empty:
                    return [], 0
                inner, faults = self.value(wire.value, value)
                return [inner], faults
            case Absent():
                return (None, 0) if value is ABSENT else (value, 2 * _MISFIT)
            case _ if value is ABSENT:
                return None, _MISFIT
            case Leaf():
                return self._leaf(wire, value)
            case Text():
                return dumps(value), _MISFIT * (wire.types is not None and type_of(value) not in wire.types)
            case Items() | Slots():
                return self._list(wire, value) if type_of(value) == "array" else (value, _MISFIT)
            case Record() | Pairs():
                return self._dict(wire, value) if isinstance(value, dict) else (value, _MISFIT)
        return value, 0

    def _best(self, union: Union, value: Any) -> _Encoded:
        best = None
        for member in union.members:
            found = self.value(member, value)
            if best is None or found[1] < best[1]:
                best = found
            if not found[1]:
                break
        return best or (value, _MISFIT)

    def _fits(self, node: Node | None, value: Any) -> bool:
        if node is None:
            return True
        if node not in self._validators:
            self._validators[node] = Validator(node)
        return self._validators[node].first_error(value) is None

    def _leaf(self, leaf: Leaf, value: Any) -> _Encoded:
        key = equality_key(value) if leaf.enum or leaf.aliases else None
        for name, meant in leaf.aliases.items():
            if equality_key(meant) == key:
                return name, 0
        fits = type_of(value) in ((leaf.type, "integer") if leaf.type == "number" else (leaf.type,))
        if fits and leaf.enum:
            fits = value in leaf.enum and not (isinstance(value, str) and value in leaf.aliases)
        elif fits and (leaf.keywords or leaf.words):
            fits = self._fits(leaf.flat, value)
        return value, _MISFIT * (not fits)

    def _list(self, wire: Items | Slots, items: list[Any]) -> _Encoded:
        flat = wire.flat or Node()
        faults = _MISFIT * (not _within(len(items), flat.min_items, flat.max_items))
        if isinstance(wire, Slots):
            count = len(flat.prefix_items)
            slots, more = self._members(wire, {str(index): item for index, item in enumerate(items)}, items[count:])
            return slots, faults + more + _MISFIT * (len(items) > count and "rest" not in wire.members)
        found = [
            self.value(slot, item) if (slot := wire.at(index)) else (item, _MISFIT) for index, item in enumerate(items)
        ]
        return [inner for inner, _ in found], faults + sum(more for _, more in found)

    def _members(self, wire: Record, value: dict[str, Any], spill: Any) -> _Encoded:
        encoded, faults = {}, 0
        for key, member in wire.members.items():
            inner = spill if member.name is None else value.get(member.name, ABSENT)
            if inner is not ABSENT or member.required:
                written, more = self.value(member.wire, inner)
                faults += more
                if inner is not ABSENT or not more:
                    encoded[key] = written
        return encoded, faults

    def _dict(self, wire: Record | Pairs, value: dict[str, Any]) -> _Encoded:
        flat = wire.flat or Node()
        named = {member.name for member in wire.members.values()} if isinstance(wire, Record) else set()
        is_open = isinstance(wire, Pairs) or wire.others is not None or None in named
        others = {
            key: inner
            for key, inner in value.items()
            if is_open
            and key not in named
            and (key in flat.properties or (flat.additional_properties and self._fits(flat.property_names, key)))
        }
        lost = len(value.keys() - named) - len(others)
        faults = lost + _MISFIT * (not _within(len(value), flat.min_properties, flat.max_properties))
        if isinstance(wire, Pairs):
            found = {key: self.value(wire.value, inner) for key, inner in others.items()}
            encoded = [{"key": key, "value": inner} for key, (inner, _) in found.items()]
        else:
            members, more = self._members(wire, value, others)
            found = {key: self.value(wire.others, inner) for key, inner in others.items()} if wire.others else {}
            encoded, faults = members | {key: inner for key, (inner, _) in found.items()}, faults + more
        return encoded, faults + sum(more for _, more in found.values())
