"""What a schema says about the value at a JSON Pointer."""

from __future__ import annotations

from collections.abc import Iterable

from jsonrail_schema._flattening._flatten import flatten
from jsonrail_schema._reading._node import Node, Schema
from jsonrail_schema._values._pointers import split_pointer


def may_hold_list(schema: Schema, pointer: str) -> bool:
    """Whether the schema describes a list there, or leaves that part of the value open."""
    if pointer and not pointer.startswith("/"):
        return False
    nodes = _branches([flatten(schema)])
    for key in split_pointer(pointer):
        nodes = _branches(inner for node in nodes for inner in _members(node, key))
    return any(node.types is None or "array" in node.types for node in nodes)


def _branches(nodes: Iterable[Node]) -> set[Node]:
    return {branch for node in nodes for branch in node.any_of or (node,)}


def _members(node: Node, key: str) -> Iterable[Node]:
    """The subschemas of the value that one step of a pointer leads to."""
    if node.types is None:
        return [node]
    if "array" in node.types and key.isdecimal():
        return [node.for_index(int(key)) or Node()]
    if "object" not in node.types:
        return []
    if key in node.properties:
        return [node.properties[key]]
    if node.additional_properties:
        return [node.additional_properties]
    # Beside declared keys, an undeclared one is most likely a typo.
    return [] if node.properties else [Node()]
