"""From nodes back to 2020-12 keywords."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from jsonrail_schema.reading._tree import BOUNDS, COUNTS, SUBSCHEMA_LISTS, SUBSCHEMA_MAPS, SUBSCHEMAS, Node
from jsonrail_schema.values._values import dumps

#: The keywords that hold no subschema, `type` and `enum` aside, each with its field.
ASSERTIONS = {
    **BOUNDS,
    **COUNTS,
    "multipleOf": "multiple_of",
    "pattern": "pattern",
    "format": "format",
    "uniqueItems": "unique_items",
    "required": "required",
    "dependentRequired": "dependent_required",
}
_values = attrgetter(*ASSERTIONS.values())
_UNSET = _values(Node())
_EXCERPT_DEPTH = 16
_EXCERPT_PROSE = 1_000
_EXCERPT_VALUES = 500


def assertions(node: Node) -> dict[str, Any]:
    values = _values(node)
    if values == _UNSET:
        return {}
    return {keyword: value for keyword, value, unset in zip(ASSERTIONS, values, _UNSET, strict=True) if value != unset}


def to_keywords(node: Node, inner: Callable[[Node], Any]) -> dict[str, Any]:
    """One node's constraints. `inner` gives what stands for a subschema, the target of `$ref` included."""
    schema: dict[str, Any] = {}
    if node.types:
        schema["type"] = node.types
    if node.enum:
        schema["enum"] = node.enum
    if node.ref:
        schema["$ref"] = inner(node.ref)
    schema |= assertions(node)
    for keyword, name in SUBSCHEMA_MAPS.items():
        if members := getattr(node, name):
            schema[keyword] = {key: inner(member) for key, member in members.items()}
    for keyword, name in SUBSCHEMA_LISTS.items():
        if members := getattr(node, name):
            schema[keyword] = [inner(member) for member in members]
    for keyword, name in SUBSCHEMAS.items():
        if member := getattr(node, name):
            schema[keyword] = inner(member)
    return schema


def excerpt(root: Node, limit: int = 40, *, written: set[Node] | None = None) -> str:
    """A schema as text for a model to read, with references inlined, and "..." past `limit` subschemas.

    An object is written once; `written` holds those that earlier excerpts gave. The root's description is left out.
    """
    path: list[Node] = []
    given = set() if written is None else written

    def inner(node: Node) -> Any:
        nonlocal limit
        if node.never:
            return False
        if node in given:
            return f"(the object given elsewhere, with the keys {', '.join(list(node.properties)[:4])})"
        if node in path:
            return "(the enclosing schema again)"
        if limit <= 0 or len(path) > _EXCERPT_DEPTH:
            return "..."
        limit -= 1
        if node.properties:
            given.add(node)
        path.append(node)
        schema = to_keywords(node, inner)
        path.pop()
        if node.types:
            names = sorted(node.types - {"integer"} if "number" in node.types else node.types)
            schema["type"] = names[0] if len(names) == 1 else names
        if node.description and path:
            schema["description"] = node.description[:_EXCERPT_PROSE]
        if node.enum and len(node.enum) > _EXCERPT_VALUES:
            schema["enum"] = [*node.enum[:_EXCERPT_VALUES], "..."]
        targets = [schema.pop("$ref")] if node.ref else schema.pop("anyOf") if len(node.any_of) == 1 else []
        if targets and isinstance(targets[0], dict) and not (targets[0].keys() & schema.keys()) - {"description"}:
            return targets[0] | schema
        if targets:
            schema["allOf"] = targets + schema.get("allOf", [])
        return schema or True

    return dumps(inner(root))
