"""From the caller's shape to the wire's, for the examples in a prompt.

The only hard part is to choose among the branches of a union. The value is encoded in each, every way in which it does
not fit adds to a penalty, and the branch with the lowest wins. A part that fits no form is passed on as it is, for a
validator to judge.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from jsonrail_schema._errors import JsonrailError
from jsonrail_schema._reading._node import Node
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._rewrite._wire import (
    ABSENT,
    Absent,
    Array,
    Box,
    JsonText,
    Leaf,
    Maybe,
    Pairs,
    Record,
    TupleRecord,
    Union,
    Wire,
)
from jsonrail_schema._values._values import dumps, equality_key, type_of

# Penalties. Of two branches that hold a value, the better one declares no key that the value lacks.
_ABSENT_KEY = 1
_OTHER_CLASS = 10**3
_LOST_KEY = 10**6
_MISFIT = 10**12


class ClassFields(dict[str, Any]):
    """The fields of an instance, with the title of its class. In a union, they are encoded as that class."""

    def __init__(self, fields: dict[str, Any], title: str) -> None:
        super().__init__(fields)
        self.title = title


class _Encoded(NamedTuple):
    value: Any
    penalty: int = 0


def encode(root: Wire, value: Any) -> Any:
    try:
        return _Encoder().encode(root, value).value
    except RecursionError:
        raise JsonrailError("The value is nested too deeply to be encoded.", hint="Use a smaller example.") from None


def _count_penalty(count: int, least: int, most: int | None) -> int:
    return _MISFIT if count < least or (most is not None and count > most) else 0


def _total_penalty(parts: Iterable[_Encoded]) -> int:
    return sum(part.penalty for part in parts)


class _Encoder:
    def __init__(self) -> None:
        self._validators: dict[Node, Validator] = {}
        # Without this memo, nested unions take exponential time. The value is kept so that its id is not reused.
        self._best_branches: dict[tuple[Wire, int], tuple[Any, _Encoded]] = {}

    def encode(self, wire: Wire, value: Any) -> _Encoded:
        """`value` may be `ABSENT`, for a key that the server has to write."""
        match wire:
            case Union():
                return self._union(wire, value)
            case Box():
                inner = self.encode(wire.value, value)
                return _Encoded({wire.key: inner.value}, inner.penalty)
            case Maybe() if value is wire.empty:
                return _Encoded([])
            case Maybe():
                inner = self.encode(wire.value, value)
                return _Encoded([inner.value], inner.penalty)
            case Absent() if value is ABSENT:
                return _Encoded(None)
            case Absent():
                # A value that fits no branch is better off in any other one.
                return _Encoded(value, 2 * _MISFIT)
            case _ if value is ABSENT:
                return _Encoded(None, _MISFIT)
            case Leaf():
                return self._leaf(wire, value)
            case JsonText():
                fits = wire.types is None or type_of(value) in wire.types
                return _Encoded(dumps(value), 0 if fits else _MISFIT)
            case Array() | TupleRecord():
                return self._list(wire, value)
            case Record() | Pairs():
                return self._dict(wire, value)
        return _Encoded(value)

    def _union(self, union: Union, value: Any) -> _Encoded:
        key = (union, id(value))
        if key not in self._best_branches:
            tried = []
            for branch in union.branches:
                tried.append(self.encode(branch, value))
                if tried[-1].penalty == 0:
                    break
            best = min(tried, key=lambda encoded: encoded.penalty, default=_Encoded(value, _MISFIT))
            self._best_branches[key] = (value, best)
        _, best = self._best_branches[key]
        return best

    def _is_valid(self, node: Node | None, value: Any) -> bool:
        if node is None:
            return True
        if node not in self._validators:
            self._validators[node] = Validator(node)
        return self._validators[node].first_error(value) is None

    def _leaf(self, leaf: Leaf, value: Any) -> _Encoded:
        if leaf.aliases:
            key = equality_key(value)
            for alias, meant in leaf.aliases.items():
                if equality_key(meant) == key:
                    return _Encoded(alias)
        return _Encoded(value, 0 if self._fits_leaf(leaf, value) else _MISFIT)

    def _fits_leaf(self, leaf: Leaf, value: Any) -> bool:
        value_type = type_of(value)
        if value_type != leaf.type and (value_type, leaf.type) != ("integer", "number"):
            return False
        if leaf.enum:
            is_alias = isinstance(value, str) and value in leaf.aliases
            return value in leaf.enum and not is_alias
        has_constraints = leaf.keywords or leaf.sentences
        return not has_constraints or self._is_valid(leaf.flat, value)

    def _list(self, wire: Array | TupleRecord, value: Any) -> _Encoded:
        if type_of(value) != "array":
            return _Encoded(value, _MISFIT)
        schema = wire.flat or Node()
        penalty = _count_penalty(len(value), schema.min_items, schema.max_items)
        if isinstance(wire, TupleRecord):
            rest = value[len(schema.prefix_items) :]
            if rest and "rest" not in wire.members:
                penalty += _MISFIT
            record = self._members(wire, {str(index): item for index, item in enumerate(value)}, overflow=rest)
            return _Encoded(record.value, penalty + record.penalty)
        items = []
        for index, item in enumerate(value):
            form = wire.item(index)
            items.append(self.encode(form, item) if form else _Encoded(item, _MISFIT))
        return _Encoded([item.value for item in items], penalty + _total_penalty(items))

    def _dict(self, wire: Record | Pairs, value: Any) -> _Encoded:
        if not isinstance(value, dict):
            return _Encoded(value, _MISFIT)
        schema = wire.flat or Node()
        names = {member.name for member in wire.members.values()} if isinstance(wire, Record) else set()
        unnamed = [key for key in value if key not in names]
        others = {}
        if isinstance(wire, Pairs) or wire.others or None in names:
            others = {key: value[key] for key in unnamed if self._allows_key(schema, key)}
        penalty = _LOST_KEY * (len(unnamed) - len(others))
        penalty += _count_penalty(len(value), schema.min_properties, schema.max_properties)
        if isinstance(value, ClassFields) and wire.flat and wire.flat.class_name != value.title:
            penalty += _OTHER_CLASS

        if isinstance(wire, Pairs):
            values = {key: self.encode(wire.value, inner) for key, inner in others.items()}
            pairs = [{"key": key, "value": inner.value} for key, inner in values.items()]
            return _Encoded(pairs, penalty + _total_penalty(values.values()))
        record = self._members(wire, value, overflow=others)
        if wire.others:
            for key, inner in others.items():
                other = self.encode(wire.others, inner)
                record.value[key] = other.value
                penalty += other.penalty
        return _Encoded(record.value, penalty + record.penalty)

    def _allows_key(self, schema: Node, key: str) -> bool:
        if key in schema.properties:
            return True
        return schema.additional_properties is not None and self._is_valid(schema.property_names, key)

    def _members(self, record: Record, values: dict[str, Any], overflow: Any) -> _Encoded:
        """The declared members of a record. `overflow` is the value of its overflow member, if it has one."""
        written, penalty = {}, 0
        for key, member in record.members.items():
            value = overflow if member.name is None else values.get(member.name, ABSENT)
            if value is ABSENT:
                penalty += _ABSENT_KEY
                if not member.required:
                    continue
                value = member.default
            encoded = self.encode(member.wire, value)
            penalty += encoded.penalty
            # A missing key stays missing if the wire has no way to say that it is absent.
            if value is not ABSENT or encoded.penalty == 0:
                written[key] = encoded.value
        return _Encoded(written, penalty)
