"""Read the keywords that hold no subschema. Each value is checked, and stored in the node."""

from __future__ import annotations

import re
from typing import Any

from jsonrail_schema._reading._document import Subschema
from jsonrail_schema._reading._keywords import BOUNDS, COUNTS
from jsonrail_schema._reading._node import TYPES, Node
from jsonrail_schema._reading._openapi import has_gemini_type
from jsonrail_schema._values._values import equality_key, exact_decimal, type_of

#: Gemini writes the types in capitals.
_TYPE_NAMES = {spelling: name for name in TYPES for spelling in (name, name.upper())}
_MAX_COUNT = 2**63 - 1
_EXCLUSIVE = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum")


def is_list_of_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def read_annotation(node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
    """Read a keyword if it only describes a value. These are read in every draft, and also beside a `$ref`."""
    if keyword in ("title", "description") and isinstance(value, str):
        setattr(node, keyword, value)
    elif keyword == "default":
        node.default = (value,)
    elif keyword == "x-quoted":
        node.quoted = _flag(subschema, keyword, value)


def read_assertion(node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
    """Read a keyword if it constrains a value."""
    if keyword == "type":
        _read_type(node, subschema, keyword, value)
    elif keyword == "required":
        _read_required(node, subschema, keyword, value)
    elif keyword in ("enum", "const"):
        _read_enum(node, subschema, keyword, [value] if keyword == "const" else value)
    elif keyword in BOUNDS:
        _read_bound(node, subschema, keyword, value)
    elif keyword in COUNTS:
        _read_count(node, subschema, keyword, value)
    elif keyword == "multipleOf":
        if not _is_number(value) or value <= 0 or not exact_decimal(value).is_finite():
            raise subschema.malformed(keyword, "a number above zero")
        node.multiple_of = value
    elif keyword in ("pattern", "format"):
        if not isinstance(value, str):
            raise subschema.malformed(keyword, "a string")
        setattr(node, keyword, value)
    elif keyword == "uniqueItems":
        node.unique_items = _flag(subschema, keyword, value)


def _is_number(value: Any) -> bool:
    return type_of(value) in ("integer", "number") and not exact_decimal(value).is_nan()


def _read_type(node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
    names = [value] if isinstance(value, str) else value
    if not names or not is_list_of_names(names) or not all(name in _TYPE_NAMES for name in names):
        raise subschema.malformed(keyword, f"one of {', '.join(sorted(TYPES))}, or a list of them")
    node.types = frozenset(_TYPE_NAMES[name] for name in names)
    if "number" in node.types:
        node.types |= {"integer"}


def _read_required(node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
    if is_list_of_names(value):
        node.required = tuple(dict.fromkeys(value))
        return
    # Draft 3 puts a boolean in the property's own schema. The enclosing object reads it from there.
    parent_pointer, _, _ = subschema.pointer.rpartition("/")
    if not (isinstance(value, bool) and parent_pointer.endswith("/properties")):
        raise subschema.malformed(keyword, "a list of property names")


def _read_enum(node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
    if not isinstance(value, list):
        raise subschema.malformed(keyword, "a list of values")
    if any(type_of(item) == "number" and not exact_decimal(item).is_finite() for item in value):
        raise subschema.malformed(keyword, "hold only numbers that JSON can write")
    distinct = {equality_key(item): item for item in value}
    if node.enum is not None:  # `enum` and `const` stand side by side, and both apply.
        earlier = set(map(equality_key, node.enum))
        distinct = {key: item for key, item in distinct.items() if key in earlier}
    node.enum = tuple(distinct.values())


def _read_bound(node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
    # Draft 4 makes `minimum` or `maximum` exclusive with a boolean beside it, which is read along with that bound.
    if isinstance(value, bool) and keyword in _EXCLUSIVE.values():
        return
    if not _is_number(value):
        raise subschema.malformed(keyword, "a number")
    if keyword in _EXCLUSIVE and subschema.schema.get(_EXCLUSIVE[keyword]) is True:
        keyword = _EXCLUSIVE[keyword]
    if exact_decimal(value).is_finite():
        setattr(node, BOUNDS[keyword], value)
        return
    # An infinite bound excludes either every number or none.
    excludes_all = value > 0 if keyword in _LOWER_BOUNDS else value < 0
    if excludes_all:
        node.enum = ()


def _read_count(node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
    # Gemini's counts are 64-bit integers, which its JSON writes as strings.
    if isinstance(value, str) and has_gemini_type(subschema.schema) and re.fullmatch("[0-9]{1,19}", value):
        value = int(value)
    if type_of(value) != "integer" or value < 0:
        raise subschema.malformed(keyword, "a whole number, zero or more")
    setattr(node, COUNTS[keyword], int(min(value, _MAX_COUNT)))


def _flag(subschema: Subschema, keyword: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise subschema.malformed(keyword, "true or false")
    return value
