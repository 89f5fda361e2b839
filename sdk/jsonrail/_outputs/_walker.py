"""Finds the subschemas that describe a place in a value. The branches of a union are pooled."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jsonrail_schema._for_sdk import Node, split_pointer, type_of

_UNKNOWN: Any = object()


def applicable_nodes(nodes: Iterable[Node], value: Any = _UNKNOWN) -> list[Node]:
    """Follow references and unions. Given a value, leave out the nodes that rule it out by its type or an enum."""
    found: dict[Node, None] = {}
    pending = list(nodes)
    for node in pending:
        if node not in found and (value is _UNKNOWN or _admits(node, value)):
            found[node] = None
            pending += (inner for inner in node.in_place() if inner not in (node.not_, node.if_))
    return list(found)


def _admits(node: Node, value: Any) -> bool:
    return (node.types is None or type_of(value) in node.types) and (node.enum is None or value in node.enum)


def leaves(nodes: Iterable[Node]) -> list[Node]:
    """The nodes that do not merely lead to others, as a `$ref` or a union does."""
    return [node for node in nodes if not any(node.in_place())]


def admits_null(nodes: Iterable[Node]) -> bool:
    return bool(leaves(applicable_nodes(nodes, None)))


def member_nodes(nodes: Iterable[Node], step: str | int) -> list[Node]:
    """The subschemas that these nodes have for the value of a key, or for the item at an index."""
    if isinstance(step, str):
        return [inner for node in nodes for inner in node.for_key(step)]
    return list(filter(None, (node.for_index(step) for node in nodes)))


def nodes_at(root: Node, path: Iterable[str | int]) -> list[Node]:
    """The subschemas that may apply to the value that these keys and indexes lead to."""
    nodes = applicable_nodes([root])
    for step in path:
        nodes = applicable_nodes(member_nodes(nodes, step))
    return nodes


def may_hold_list(root: Node, pointer: str) -> bool:
    """Whether the schema describes a list at this pointer, or leaves that part of the value open."""
    if pointer and not pointer.startswith("/"):
        return False
    nodes = [root]
    for key in split_pointer(pointer):
        objects = applicable_nodes(nodes, {})
        arrays = applicable_nodes(nodes, []) if key.isdecimal() else []
        nodes = member_nodes(objects, key) + (member_nodes(arrays, int(key)) if arrays else [])
        # Beside declared keys, an undeclared one is most likely a typo.
        if not nodes and leaves(objects + arrays) and not any(node.properties for node in objects):
            return True
    return any(node.types or not any(node.in_place()) for node in applicable_nodes(nodes, []))
