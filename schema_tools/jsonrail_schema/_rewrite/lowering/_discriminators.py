"""Makes sure that the model can say which class of a union it means.

Most unions of classes have a discriminator, a key such as `kind: Literal["cat"] = "cat"`. It is always asked for, even
if it has a default. Classes that have the same keys and no discriminator are *twins*: whatever the model wrote would
fit them all. Each twin is wrapped in an object whose key is the name of its class, as in `{"Reject": {"order": 7}}`.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations

from jsonrail_schema._flattening._flat import Flat, as_flat
from jsonrail_schema._reading._node import walk
from jsonrail_schema._values._values import equality_key

#: Twins are found by comparing every two branches with the same keys, so a larger group is left alone.
_MAX_COMPARED = 100
#: Objects that are alike down to this depth count as alike.
_MAX_COMPARED_DEPTH = 4


def optional_discriminators(root: Flat) -> dict[Flat, set[str]]:
    """For each object in a union of objects, its discriminators that are optional because they have a default."""
    found: dict[Flat, set[str]] = defaultdict(set)
    for node in walk(root):
        objects = [branch for branch in as_flat(node).branches if branch.kind == "object"]
        if len(objects) < 2:
            continue
        for flat in objects:
            optional = flat.properties.keys() - set(flat.required)
            found[flat].update(key for key in optional if _is_discriminator(key, flat, objects))
    return found


def _is_discriminator(key: str, flat: Flat, objects: list[Flat]) -> bool:
    values = enum_values(flat, key)
    default = flat.properties[key].default
    # Without a default, a value that lacks the key is another value, and has to stay possible.
    if not default or equality_key(default[0]) not in values:
        return False
    others = (enum_values(other, key) for other in objects if other is not flat)
    return len(values) == 1 or any(theirs and values.isdisjoint(theirs) for theirs in others)


def enum_values(flat: Flat, key: str) -> set[str]:
    """The `equality_key` of each value that a key of an object may have. It is empty unless the key is an enum."""
    if key not in flat.properties:
        return set()
    branches = as_flat(flat.properties[key]).branches
    if not all(branch.enum for branch in branches):
        return set()
    return {equality_key(value) for branch in branches for value in branch.enum or ()}


def twin_names(union: Flat) -> dict[Flat, str]:
    """The name of the class of each branch that has a twin. Lists and maps of twins are twins too."""
    groups: dict[object, list[tuple[Flat, Flat]]] = defaultdict(list)
    for branch in union.branches:
        containers, inner = _unwrap(branch)
        if inner.kind == "object" and inner.class_name:
            groups[containers, frozenset(inner.properties)].append((branch, inner))
    names = {}
    for group in groups.values():
        if len(group) > _MAX_COMPARED:
            continue
        for (first, first_class), (second, second_class) in combinations(group, 2):
            if first_class is not second_class and _may_look_alike(first_class, second_class, depth=0):
                names[first] = first_class.class_name
                names[second] = second_class.class_name
    return names


def _unwrap(flat: Flat) -> tuple[tuple[str, ...], Flat]:
    """The kinds of the lists and maps around a value, and the value."""
    containers: tuple[str, ...] = ()
    while (flat.items or (flat.is_map and not flat.class_name)) and len(containers) < _MAX_COMPARED_DEPTH:
        containers += (flat.kind,)
        flat = as_flat(flat.items or flat.additional_properties)
    return containers, flat


def _may_look_alike(first: Flat, second: Flat, depth: int) -> bool:
    """Whether a value of each, with all its keys written, can be the same JSON."""
    if first is second or depth > _MAX_COMPARED_DEPTH:
        return True
    if first.any_of or second.any_of:
        return any(_may_look_alike(left, right, depth) for left in first.branches for right in second.branches)
    if first.types is None or second.types is None:
        return True
    if first.enum and second.enum:
        return not set(map(equality_key, first.enum)).isdisjoint(map(equality_key, second.enum))
    if first.types.isdisjoint(second.types):
        return False
    if not (first.kind == second.kind == "object") or first.additional_properties or second.additional_properties:
        return _shared_keys_look_alike(first, second, depth)
    return first.properties.keys() == second.properties.keys() and _shared_keys_look_alike(first, second, depth)


def _shared_keys_look_alike(first: Flat, second: Flat, depth: int) -> bool:
    return all(
        _may_look_alike(as_flat(inner), as_flat(second.properties[key]), depth + 1)
        for key, inner in first.properties.items()
        if key in second.properties
    )
