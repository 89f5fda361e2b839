"""Follows an output's schema alongside a value, to learn what plain JSON does not say about that value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Any

from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._walker import applicable_nodes, member_nodes
from jsonrail._sources import read_iso_moment
from jsonrail_schema._for_sdk import Node, child_pointer

_FORMATS: dict[str | None, type[date | time]] = {"date": date, "time": time, "date-time": datetime}
_QUOTED_ITEM = Node(quoted=True)


def item_nodes(nodes: list[Node], index: int) -> list[Node]:
    """The items of a quoted list are quoted too."""
    found = member_nodes(nodes, index)
    if any(node.quoted for node in nodes):
        found.append(_QUOTED_ITEM)
    return found


def typed_reading(text: str, nodes: list[Node]) -> date | time | Decimal | None:
    """Return the date, time or number that a string stands for, if its schema says that it is one."""
    for node in nodes:
        with suppress(ValueError, InvalidOperation):
            if node.format in _FORMATS:
                return _FORMATS[node.format].fromisoformat(text.upper())
            # A time that needs no offset from UTC has a pattern, since the formats demand one.
            if node.pattern and (moment := read_iso_moment(text)) is not None:
                return moment
            # A Decimal is a number or a string, and JSON keeps its digits only as a string.
            if any("number" in (branch.types or ()) for branch in node.any_of) and Decimal(text).is_finite():
                return Decimal(text)
    return None


def with_defaults(value: Any, compiled: CompiledOutput) -> Any:
    """Add the fields that a Python type fills in itself, so that the data has all that the caller's value has."""
    if not compiled.is_python_type:
        return value
    return _rebuilt(value, [compiled.tree], _add_defaults)


def comparable(value: Any, compiled: CompiledOutput) -> Any:
    """Give each date, time and Decimal one spelling, so that "09:30" agrees with "09:30:00"."""
    return _rebuilt(value, [compiled.tree], _standard_spelling)


def _rebuilt(value: Any, nodes: list[Node], change: Callable[[Any, list[Node]], Any]) -> Any:
    """Copy a value, and apply `change` to each of its parts."""
    nodes = applicable_nodes(nodes, value)
    value = change(value, nodes)
    if isinstance(value, dict):
        return {key: _rebuilt(member, member_nodes(nodes, key), change) for key, member in value.items()}
    if isinstance(value, list):
        return [_rebuilt(item, item_nodes(nodes, index), change) for index, item in enumerate(value)]
    return value


def _add_defaults(value: Any, nodes: list[Node]) -> Any:
    if not isinstance(value, dict):
        return value
    return value | {key: inner.default[0] for key, inner in absent_keys(value, nodes).items() if inner.default}


def absent_keys(value: dict[str, Any], nodes: list[Node]) -> dict[str, Node]:
    """Return the properties that an object lacks, if it is clear which class of a union it belongs to."""
    classes = [node for node in nodes if node.properties]
    if len(classes) > 1:
        classes = [node for node in classes if _may_be_instance(value, node)]
    if len(classes) != 1:
        return {}
    return {key: inner for key, inner in classes[0].properties.items() if key not in value}


def gaps_of(value: Any, nodes: Sequence[Node], pointer: str = "") -> Iterator[tuple[str, int | None]]:
    """Yield the pointer and the length of each list, and the pointer of each key that an object could have had."""
    nodes = applicable_nodes(nodes, value)
    if isinstance(value, list):
        yield pointer, len(value)
        for index, item in enumerate(value):
            yield from gaps_of(item, item_nodes(nodes, index), child_pointer(pointer, index))
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from gaps_of(member, member_nodes(nodes, key), child_pointer(pointer, key))
        for key in absent_keys(value, nodes):
            yield child_pointer(pointer, key), None


def _may_be_instance(value: dict[str, Any], node: Node) -> bool:
    if not set(node.required) <= value.keys() <= node.properties.keys():
        return False
    return all(applicable_nodes([node.properties[key]], member) for key, member in value.items())


def _standard_spelling(value: Any, nodes: list[Node]) -> Any:
    reading = typed_reading(value, nodes) if isinstance(value, str) else None
    if reading is None:
        return value
    return reading if isinstance(reading, Decimal) else reading.isoformat()
