"""Which keys of an object a server can be given.

An object with declared keys becomes a `Record`. The keys that it cannot hold, because they do not fit in the
limits or the target has no open objects, *overflow* into one further member:

    {"name": "tea", "other_keys": [{"key": "colour", "value": "green"}]}
"""

from __future__ import annotations

import re

from jsonrail_schema._flattening._flat import Flat, as_flat
from jsonrail_schema._rewrite._targets import Target
from jsonrail_schema._rewrite.lowering._budget import (
    CONTAINER_PRICE,
    DEFINITION_NAME_LENGTH,
    NULL_PRICE,
    STRING_PRICE,
    Budget,
    Placement,
    floor_price,
    key_price,
    trie_size,
)
from jsonrail_schema._rewrite.lowering._report import ChangeReport

OVERFLOW_KEY = "other_keys"
#: What numbering may add to the characters of a key, and the most characters of the overflow key.
_NUMBERING_LENGTH = 4
_OVERFLOW_KEY_LENGTH = 16
#: A part of a nested object is worth an overflow member only if it has this many keys.
_MIN_PARTIAL_KEYS = 4
_PLAIN_KEY = re.compile(r"[\w .$@:/-]+", re.ASCII)

#: Amounts for `Budget`, by the name of the limit.
_Cost = dict[str, float]


def can_be_open(keys: list[str], target: Target, budget: Budget) -> bool:
    """Whether the server can spell "any key but these". llama.cpp puts their bytes in classes, unescaped."""
    if not target.maps:
        return False
    if not budget.is_limited("open_keys"):
        return True
    return trie_size(keys) <= budget.left("open_keys") and all(map(_PLAIN_KEY.fullmatch, keys))


def other_values(
    flat: Flat, declared: dict[str, Flat], target: Target, report: ChangeReport, *, may_be_open: bool
) -> Flat | None:
    """The schema of the undeclared keys' values. A mere `additionalProperties: true` is given up where it is costly."""
    if not flat.additional_properties:
        return None
    others = as_flat(flat.additional_properties)
    are_needed = any(part.pattern_properties for part in flat.parts) or flat.min_properties > len(declared)
    are_costly = target.lean or (target.maps and not may_be_open)
    if declared and others.kind == "any" and are_costly and not are_needed:
        message = "allows other keys; only the declared ones are asked for"
        report.note(flat, "narrowed", "additionalProperties", message)
        return None
    return others


def pay_for_keys(
    flat: Flat, declared: dict[str, Flat], budget: Budget, placement: Placement, *, has_others: bool
) -> dict[str, Flat]:
    """Pay for as many of the leading keys as fit in the limits, and return those."""
    required = set(flat.required)
    key_costs = [_key_cost(key, inner, placement, is_required=key in required) for key, inner in declared.items()]
    overflow_cost: _Cost = {
        "properties": 1,
        "characters": _OVERFLOW_KEY_LENGTH,
        "states": placement.copies * (key_price(OVERFLOW_KEY) + STRING_PRICE),
    }
    # The price of a string was paid with the object's key.
    own_cost: _Cost = {
        "characters": DEFINITION_NAME_LENGTH,
        "states": placement.copies * (CONTAINER_PRICE - STRING_PRICE),
    }

    whole = [own_cost, *key_costs]
    if has_others:
        whole.append(overflow_cost)
    if budget.try_spend(**_total(whole)) or not declared:
        return declared

    smallest_part = _total([overflow_cost, *key_costs[:_MIN_PARTIAL_KEYS]])
    if placement.depth and any(amount > budget.left(name) for name, amount in smallest_part.items()):
        return {}
    budget.spend(**overflow_cost)
    kept = {}
    for (key, inner), cost in zip(declared.items(), key_costs, strict=True):
        if not budget.try_spend(**cost):
            break
        kept[key] = inner
    return kept


def _key_cost(key: str, value: Flat, placement: Placement, *, is_required: bool) -> _Cost:
    price = key_price(key) + floor_price(value)
    if not is_required:
        price += NULL_PRICE
    return {"properties": 1, "characters": len(key) + _NUMBERING_LENGTH, "states": placement.copies * price}


def _total(costs: list[_Cost]) -> _Cost:
    return {name: sum(cost.get(name, 0) for cost in costs) for name in ("properties", "characters", "states")}


def absent_means_null(holder: Flat, flat: Flat) -> bool:
    """Whether a key is like `x: str | None = None`, in an object with no rule that asks which keys are there."""
    is_nullable = any(branch.types and "null" in branch.types for branch in flat.branches)
    has_rules_on_keys = holder.max_properties is not None or any(change.kind == "client" for change in holder.changes)
    return is_nullable and flat.default == (None,) and not has_rules_on_keys


def can_be_always_written(holder: Flat, flat: Flat, target: Target) -> bool:
    """A value that can be null, and any object too, leaves nothing that could mean "absent"."""
    if target.anything is None or not flat.admits_null or absent_means_null(holder, flat):
        return True
    return not any(branch.kind == "any" or branch.additional_properties for branch in flat.branches)
