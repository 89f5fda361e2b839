"""The keywords of draft 2020-12 with the fields of `Node` that hold them, and the way from a node back to keywords."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from jsonrail_schema._reading._node import Node
from jsonrail_schema._values._values import dumps

# Each table holds the keywords with one kind of value, and maps a keyword to its field.
BOUNDS = {
    "minimum": "minimum",
    "maximum": "maximum",
    "exclusiveMinimum": "exclusive_minimum",
    "exclusiveMaximum": "exclusive_maximum",
}
COUNTS = {
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_items",
    "maxItems": "max_items",
    "minContains": "min_contains",
    "maxContains": "max_contains",
    "minProperties": "min_properties",
    "maxProperties": "max_properties",
}
SUBSCHEMAS = {
    "items": "items",
    "contains": "contains",
    "unevaluatedItems": "unevaluated_items",
    "additionalProperties": "additional_properties",
    "propertyNames": "property_names",
    "unevaluatedProperties": "unevaluated_properties",
    "not": "not_",
    "if": "if_",
    "then": "then",
    "else": "else_",
}
SUBSCHEMA_LISTS = {"prefixItems": "prefix_items", "allOf": "all_of", "anyOf": "any_of", "oneOf": "one_of"}
SUBSCHEMA_MAPS = {
    "properties": "properties",
    "patternProperties": "pattern_properties",
    "dependentSchemas": "dependent_schemas",
}
#: The keywords that hold no subschema, apart from `type` and `enum`.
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

_assertion_values = attrgetter(*ASSERTIONS.values())
_UNSET = _assertion_values(Node())

_EXCERPT_DEPTH = 16
_EXCERPT_DESCRIPTION_LENGTH = 1_000


def assertions(node: Node) -> dict[str, Any]:
    """Those of the `ASSERTIONS` that a node sets, with their values."""
    values = _assertion_values(node)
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
    return dumps(_Excerpt(limit, set() if written is None else written).write(root))


class _Excerpt:
    """The state of one call of `excerpt`."""

    def __init__(self, limit: int, written_objects: set[Node]) -> None:
        self._subschemas_left = limit
        self._written_objects = written_objects
        self._ancestors: list[Node] = []

    def write(self, node: Node) -> Any:
        """The node as a plain schema, or a phrase that stands in for it."""
        if node.never:
            return False
        if node in self._written_objects:
            return f"(the object given elsewhere, with the keys {', '.join(list(node.properties)[:4])})"
        if node in self._ancestors:
            return "(the enclosing schema again)"
        if self._subschemas_left <= 0 or len(self._ancestors) > _EXCERPT_DEPTH:
            return "..."
        self._subschemas_left -= 1
        if node.properties:
            self._written_objects.add(node)
        return _with_target_inlined(node, self._keywords(node))

    def _keywords(self, node: Node) -> dict[str, Any]:
        self._ancestors.append(node)
        schema = to_keywords(node, self.write)
        self._ancestors.pop()
        if node.types:
            names = sorted(node.types - {"integer"} if "number" in node.types else node.types)
            schema["type"] = names[0] if len(names) == 1 else names
        if node.description and self._ancestors:
            schema["description"] = node.description[:_EXCERPT_DESCRIPTION_LENGTH]
        return schema


def _with_target_inlined(node: Node, schema: dict[str, Any]) -> Any:
    """Merge the target of `$ref`, or the only branch of `anyOf`, into the schema. If keywords clash, use `allOf`."""
    if node.ref:
        target = schema.pop("$ref")
    elif len(node.any_of) == 1:
        (target,) = schema.pop("anyOf")
    else:
        return schema or True
    if isinstance(target, dict) and target.keys() & schema.keys() <= {"description"}:
        return target | schema
    schema["allOf"] = [target, *schema.get("allOf", [])]
    return schema
