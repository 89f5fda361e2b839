"""Follows an output's schema alongside a value, to learn what plain JSON does not say about that value."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._walker import applicable_nodes, member_nodes
from jsonrail._sources import read_iso_moment
from jsonrail_schema._for_sdk import Node, walk

_FORMATS: dict[str | None, type[date | time]] = {"date": date, "time": time, "date-time": datetime}
_QUOTED_ITEM = Node(quoted=True)


@lru_cache(maxsize=64)
def declared_keys(output: CompiledOutput) -> frozenset[str]:
    """Any other key of an object is data. It is no field, and must not end up in a calibration's file."""
    return frozenset(key for node in walk(output.tree) for key in node.properties)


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


def _may_be_instance(value: dict[str, Any], node: Node) -> bool:
    if not set(node.required) <= value.keys() <= node.properties.keys():
        return False
    return all(applicable_nodes([node.properties[key]], member) for key, member in value.items())


def _standard_spelling(value: Any, nodes: list[Node]) -> Any:
    reading = typed_reading(value, nodes) if isinstance(value, str) else None
    if reading is None:
        return value
    return reading if isinstance(reading, Decimal) else reading.isoformat()
