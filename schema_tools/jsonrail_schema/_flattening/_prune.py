"""Finds the nodes that no finite value fits, and takes them out of a flattened schema.

This is the search for the productive rules of a grammar. A node is satisfiable once all that it needs is: an object
needs its required keys, an array its first `minItems` items, and a union any one branch. The search starts from the
nodes that need nothing. An object that requires a key holding the same object again is never reached.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jsonrail_schema._flattening._flat import Flat
from jsonrail_schema._reading._node import Node


def prune(nodes: list[Flat]) -> None:
    """Turn each unsatisfiable node into never, and take it out of unions, maps and tuples."""
    for flat in nodes:
        if flat.kind == "object" and not flat.additional_properties and flat.min_properties > len(flat.properties):
            flat.cause = "minProperties asks for more keys than it may have"
    satisfiable = _satisfiable(nodes)
    for flat in nodes:
        if flat in satisfiable:
            _drop_unsatisfiable_parts(flat, satisfiable)
        else:
            flat.cause = flat.cause or next(inner for inner in _needs(flat) if inner not in satisfiable)
            flat.types, flat.enum, flat.any_of = frozenset(), None, ()


def _needs(flat: Flat) -> Sequence[Node]:
    """The branches of a union, or the subschemas of which a container must hold a value."""
    if flat.any_of:
        return flat.any_of
    if flat.items:
        return [*flat.prefix_items, flat.items][: flat.min_items]
    return [flat.properties[key] for key in flat.required]


def _satisfiable(nodes: list[Flat]) -> set[Node]:
    needed_by: dict[Node, list[Flat]] = defaultdict(list)
    missing: dict[Node, int] = {}
    for flat in nodes:
        if flat.cause:
            continue
        needs = set(_needs(flat))
        missing[flat] = 1 if flat.any_of else len(needs)
        for inner in needs:
            needed_by[inner].append(flat)
    found = [node for node, count in missing.items() if count == 0]
    for node in found:
        for flat in needed_by[node]:
            missing[flat] -= 1
            if missing[flat] == 0:
                found.append(flat)
    return set(found)


def _drop_unsatisfiable_parts(flat: Flat, satisfiable: set[Node]) -> None:
    flat.any_of = tuple(branch for branch in flat.any_of if branch in satisfiable)
    no_key_fits = flat.property_names is not None and flat.property_names not in satisfiable
    if no_key_fits or flat.additional_properties not in satisfiable:
        flat.additional_properties = flat.property_names = None
    for index, item in enumerate(flat.prefix_items):
        if item not in satisfiable:
            flat.prefix_items, flat.items = flat.prefix_items[:index], item
            break
