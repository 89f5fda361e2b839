"""Which JSON types a value can have, given subschemas that all apply to it."""

from __future__ import annotations

from collections.abc import Sequence

from jsonrail_schema._flattening._branches import constrains
from jsonrail_schema._reading._keywords import to_keywords
from jsonrail_schema._reading._node import TYPES, Node

#: The fields of `Node` that belong to each type, in the order in which a union lists the types.
_FIELDS_BY_TYPE = {
    "object": ("properties", "pattern_properties", "additional_properties", "required", "property_names"),
    "array": ("items", "prefix_items", "min_items", "max_items", "unique_items", "contains"),
    "string": ("pattern", "min_length", "max_length"),
    "number": ("minimum", "exclusive_minimum", "maximum", "exclusive_maximum", "multiple_of"),
    "integer": (),
    "boolean": (),
    "null": (),
}
_STRING_FORMATS = frozenset(
    {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"}
)
_BLANK = Node()


def declared_types(parts: Sequence[Node]) -> frozenset[str] | None:
    """The types that `type`, and a `not` of types alone, allow. None if the parts do not say."""
    declared = [part.types for part in parts if part.types is not None]
    for part in parts:
        if part.not_ and not part.not_.never:
            excluded = to_keywords(part.not_, id)
            if excluded.keys() <= {"type"}:
                declared.append(TYPES - excluded.get("type", TYPES))
    return TYPES.intersection(*declared) if declared else None


def kinds(parts: Sequence[Node], declared: frozenset[str] | None) -> list[str]:
    """The `Flat.kind` of each node that these parts turn into."""
    if any(part.enum for part in parts):
        return ["enum"]
    if declared is None:
        return [name for name in _FIELDS_BY_TYPE if _implies(parts, name)] or ["any"]
    if "number" in declared:
        declared -= {"integer"}
    return [name for name in _FIELDS_BY_TYPE if name in declared] or ["never"]


def _implies(parts: Sequence[Node], type_name: str) -> bool:
    """Whether some keyword makes sense only for this type."""
    if type_name == "string" and any(part.format in _STRING_FORMATS for part in parts):
        return True
    return any(_is_set(part, field) for part in parts for field in _FIELDS_BY_TYPE[type_name])


def _is_set(part: Node, field: str) -> bool:
    value = getattr(part, field)
    if field == "additional_properties" and value:
        # `"additionalProperties": true` says nothing.
        return constrains(value) or any(value.in_place())
    return bool(value != getattr(_BLANK, field))
