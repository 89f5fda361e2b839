"""Merges the subschemas that apply to one array."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jsonrail_schema._flattening._flat import Flat
from jsonrail_schema._flattening._merge import merge_counts, present
from jsonrail_schema._reading._keywords import excerpt
from jsonrail_schema._reading._node import Node

if TYPE_CHECKING:
    from jsonrail_schema._flattening._flatten import Flattener


def merge_array(flattener: Flattener, flat: Flat, hints: list[Node]) -> None:
    """Fill in `flat` from its parts. `hints` are subschemas that may apply too."""
    merge_counts(flat, "minItems", "maxItems")
    flat.unique_items = any(part.unique_items for part in flat.parts)

    prefix_length = max((len(part.prefix_items) for part in flat.parts), default=0)
    *prefix, rest = [_item(flattener, flat, hints, index) for index in range(prefix_length + 1)]
    if flat.max_items is not None and flat.max_items <= prefix_length:
        prefix, rest = prefix[: flat.max_items], flattener.never
    flat.prefix_items, flat.items = tuple(prefix), rest

    if flat.unique_items and not prefix and rest.enum and len(rest.enum) < flat.min_items:
        flat.cause = f"it needs {flat.min_items} different items, and there are only {len(rest.enum)}"
    for part in flat.parts:
        _loosen_contains(flat, part)
        if part.unevaluated_items:
            flat.note(part, "client", "unevaluatedItems", "limits the items that no other keyword describes")


def _item(flattener: Flattener, flat: Flat, hints: list[Node], index: int) -> Flat:
    schemas = present(part.for_index(index) for part in flat.parts)
    is_unevaluated = not schemas and not hints and not any(part.contains for part in flat.parts)
    if is_unevaluated:
        schemas = present(part.unevaluated_items for part in flat.parts)[:1]
    if not schemas:
        return flattener.anything(flat)
    return flattener.value(schemas, present(hint.for_index(index) for hint in hints))


def _loosen_contains(flat: Flat, part: Node) -> None:
    if not part.contains:
        return
    count = f"at least {part.min_contains}"
    if part.max_contains is not None:
        count += f" and at most {part.max_contains}"
    flat.loosen(part, "contains", f"must have {count} of its items fit {excerpt(part.contains)}")
    if any(most is not None and part.min_contains > most for most in (part.max_contains, flat.max_items)):
        flat.cause = "it must contain more items than it may"
