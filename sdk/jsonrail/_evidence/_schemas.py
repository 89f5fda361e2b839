"""Follows an output's schema alongside a value, to learn what plain JSON does not say about that value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Any
from weakref import WeakKeyDictionary

from jsonrail._outputs._output import CompiledOutput
from jsonrail._sources import read_iso_moment
from jsonrail._types._outputs import Choice, Tagged
from jsonrail_schema._for_sdk import Node, normalise, type_of

_FORMATS: dict[str | None, type[date | time]] = {"date": date, "time": time, "date-time": datetime}
_QUOTED_ITEM = Node(quoted=True)

# The schema tree of each output. An output's `shapes` is the part of it that is shared between calls.
_trees: WeakKeyDictionary[object, Node] = WeakKeyDictionary()


def root_nodes(compiled: CompiledOutput) -> list[Node]:
    """Return the subschemas that describe the plain data of a whole output."""
    output = compiled.output
    if isinstance(output, Choice):
        return [Node(enum=tuple(output.options))]
    if isinstance(output, Tagged):
        begin = Node(enum=tuple(tag.begin for tag in output.tags))
        value = Node(any_of=tuple(node for span in compiled.spans for node in root_nodes(span)))
        return [Node(properties={"spans": Node(items=Node(properties={"begin": begin, "value": value}))})]
    if compiled.schema is None:
        return []
    if compiled.shapes not in _trees:
        _trees[compiled.shapes] = normalise(compiled.schema)
    return [_trees[compiled.shapes]]


def applicable_nodes(nodes: Iterable[Node], value: Any) -> list[Node]:
    """Follow references and unions, and keep the nodes that do not rule out this value by its type or an enum."""
    found: list[Node] = []
    pending = list(nodes)
    while pending:
        node = pending.pop()
        wrong_type = node.types is not None and type_of(value) not in node.types
        if wrong_type or node in found or (node.enum is not None and value not in node.enum):
            continue
        found.append(node)
        pending += (inner for inner in node.in_place() if inner not in (node.not_, node.if_))
    return found


def member_nodes(nodes: list[Node], key: str) -> list[Node]:
    return [inner for node in nodes for inner in node.for_key(key)]


def item_nodes(nodes: list[Node], index: int) -> list[Node]:
    """The items of a quoted list are quoted too."""
    found = list(filter(None, (node.for_index(index) for node in nodes)))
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
    if compiled.adapter is None:
        return value
    return _rebuilt(value, root_nodes(compiled), _add_defaults)


def comparable(value: Any, compiled: CompiledOutput) -> Any:
    """Give each date, time and Decimal one spelling, so that "09:30" agrees with "09:30:00"."""
    return _rebuilt(value, root_nodes(compiled), _standard_spelling)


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
    classes = [node for node in nodes if node.properties]
    if len(classes) > 1:
        classes = [node for node in classes if _may_be_instance(value, node)]
    if len(classes) != 1:
        return value
    missing = {key: inner for key, inner in classes[0].properties.items() if key not in value}
    return value | {key: inner.default[0] for key, inner in missing.items() if inner.default}


def _may_be_instance(value: dict[str, Any], node: Node) -> bool:
    if not set(node.required) <= value.keys() <= node.properties.keys():
        return False
    return all(applicable_nodes([node.properties[key]], member) for key, member in value.items())


def _standard_spelling(value: Any, nodes: list[Node]) -> Any:
    reading = typed_reading(value, nodes) if isinstance(value, str) else None
    if reading is None:
        return value
    return reading if isinstance(reading, Decimal) else reading.isoformat()
