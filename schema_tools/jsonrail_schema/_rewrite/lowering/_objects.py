"""Objects and maps.

An object with declared keys becomes a `Record`. The keys that it cannot hold, because they do not fit in the
limits or the target has no open objects, *overflow* into one further member:

    {"name": "tea", "other_keys": [{"key": "colour", "value": "green"}]}
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from jsonrail_schema._flattening._flat import Flat, as_flat
from jsonrail_schema._reading._keywords import assertions, excerpt
from jsonrail_schema._rewrite._wire import Leaf, Member, Pairs, Record, Wire
from jsonrail_schema._rewrite.lowering._budget import (
    CONTAINER_PRICE,
    DEFINITION_NAME_LENGTH,
    NULL_PRICE,
    PAIR_PRICE,
    STRING_PRICE,
    floor_price,
    key_price,
    trie_size,
)
from jsonrail_schema._rewrite.lowering._members import lower_members
from jsonrail_schema._rewrite.lowering._placement import Placement
from jsonrail_schema._rewrite.lowering._spelling import unused_name
from jsonrail_schema._values._values import dumps

if TYPE_CHECKING:
    from jsonrail_schema._rewrite.lowering._lowerer import Lowerer

_OVERFLOW_KEY = "other_keys"
#: What numbering may add to the characters of a key, and the most characters of the overflow key.
_NUMBERING_LENGTH = 4
_OVERFLOW_KEY_LENGTH = 16
#: A part of a nested object is worth an overflow member only if it has this many keys.
_MIN_PARTIAL_KEYS = 4
_PLAIN_KEY = re.compile(r"[\w .$@:/-]+", re.ASCII)
_FREE_FORM = "is a free-form object"

#: Amounts for `Budget`, by the name of the limit.
_Cost = dict[str, float]


def lower_object(lowerer: Lowerer, flat: Flat, placement: Placement) -> Wire | None:
    """The form of an object, or None if it does not fit in the limits."""
    target = lowerer.target
    if not flat.is_map:
        return _record(lowerer, flat, placement)
    if not target.maps:
        return _pairs(lowerer, flat, placement)
    if as_flat(flat.additional_properties).kind == "any" and target.anything is None and flat is not lowerer.root:
        return lowerer.opaque(flat, _FREE_FORM)
    return _record(lowerer, flat, placement)


def _pairs(lowerer: Lowerer, flat: Flat, placement: Placement) -> Wire | None:
    values = as_flat(flat.additional_properties)
    if values.kind == "any" and (lowerer.target.lean or lowerer.free_values_are_costly):
        return lowerer.opaque(flat, _FREE_FORM)
    if placement.depth + 2 > lowerer.target.depth:
        return None
    # The price of a string was paid with the map's key.
    extra_price = 2 * (PAIR_PRICE + floor_price(values) + CONTAINER_PRICE) - STRING_PRICE
    characters = len("key") + len("value") + DEFINITION_NAME_LENGTH
    if not lowerer.budget.try_spend(properties=2, characters=characters, states=placement.copies * extra_price):
        return None

    lowerer.report.note(flat, "rewritten", "additionalProperties", 'is sent as a list of {"key": ..., "value": ...}')
    wire = Pairs(Leaf("string"), flat=flat, sentences=["A mapping, written as a list of keys with their values."])
    inside = lowerer.inside(placement, flat, wire, levels=2, copies=2)
    if flat.property_names and as_flat(flat.property_names).kind == "string":
        wire.key = lowerer.value(as_flat(flat.property_names), inside)
    else:
        _loosen_property_names(lowerer, wire, flat)

    def fill() -> None:
        wire.value = lowerer.value(values, inside)

    lowerer.defer(fill)
    return wire


def _loosen_property_names(lowerer: Lowerer, wire: Wire, flat: Flat) -> None:
    if flat.property_names:
        keys = "other keys" if flat.properties else "keys"
        lowerer.report.loosen(wire, flat, "propertyNames", f"must have {keys} that fit {excerpt(flat.property_names)}")


def _constrain_keys(lowerer: Lowerer, wire: Record, flat: Flat, placement: Placement) -> None:
    """Give the server the pattern of an open object's keys if it takes one, and leave the rest to the client."""
    if flat.property_names and not flat.properties:
        keys = as_flat(flat.property_names)
        wire.key_pattern = lowerer.constraints.key_pattern(keys, placement.copies)
        is_all_enforced = assertions(keys).keys() == {"pattern"} and not keys.changes
        if wire.key_pattern and is_all_enforced:
            lowerer.report.withdraw(flat, "patternProperties")
            return
    _loosen_property_names(lowerer, wire, flat)


def _record(lowerer: Lowerer, flat: Flat, placement: Placement) -> Wire | None:
    declared = {key: as_flat(inner) for key, inner in flat.properties.items() if not inner.never}
    can_be_open = _can_be_open(lowerer, list(declared))
    others = _other_values(lowerer, flat, declared, can_be_open=can_be_open)
    kept = _pay_for_keys(lowerer, flat, declared, placement, has_others=others is not None)
    if declared and not kept and placement.depth:
        return None
    lowerer.declared_keys.update(kept)
    unpaid = {key: inner for key, inner in declared.items() if key not in kept}

    wire = Record(flat=flat)
    is_open = False
    if others and can_be_open and not unpaid:
        is_open = lowerer.budget.try_spend(open_keys=trie_size(list(kept)))
    overflow_key = None
    if is_open:
        _constrain_keys(lowerer, wire, flat, placement)
    elif unpaid or others:
        overflow_key = unused_name(_OVERFLOW_KEY, lowerer.taken_keys)
        message = f"has keys that are sent together, under {dumps(overflow_key)}"
        lowerer.report.note(flat, "rewritten", "properties", message)
    banned = [key for key, inner in flat.properties.items() if inner.never]
    if others and banned:
        lowerer.report.loosen(wire, flat, "properties", f"must have none of the keys {dumps(banned)}")

    def fill() -> None:
        inside = lowerer.inside(placement, flat, wire)
        wire.members = lower_members(lowerer, flat, kept, set(flat.required), inside)
        if overflow_key:
            wire.members[overflow_key] = Member(None, _overflow(lowerer, flat, unpaid, others, inside))
        elif others:
            wire.others = lowerer.value(others, inside)

    lowerer.defer(fill)
    return wire


def _can_be_open(lowerer: Lowerer, keys: list[str]) -> bool:
    """Whether the server can spell "any key but these". llama.cpp puts their bytes in classes, unescaped."""
    if not lowerer.target.maps:
        return False
    if not lowerer.budget.is_limited("open_keys"):
        return True
    return trie_size(keys) <= lowerer.budget.left("open_keys") and all(map(_PLAIN_KEY.fullmatch, keys))


def _other_values(lowerer: Lowerer, flat: Flat, declared: dict[str, Flat], *, can_be_open: bool) -> Flat | None:
    """The schema of the undeclared keys' values. A mere `additionalProperties: true` is given up where it is costly."""
    if not flat.additional_properties:
        return None
    others = as_flat(flat.additional_properties)
    are_needed = any(part.pattern_properties for part in flat.parts) or flat.min_properties > len(declared)
    are_costly = lowerer.target.lean or (lowerer.target.maps and not can_be_open)
    if declared and others.kind == "any" and are_costly and not are_needed:
        message = "allows other keys; only the declared ones are asked for"
        lowerer.report.note(flat, "narrowed", "additionalProperties", message)
        return None
    return others


def _overflow(lowerer: Lowerer, flat: Flat, unpaid: dict[str, Flat], others: Flat | None, placement: Placement) -> Wire:
    """The form of the member that holds an object's `unpaid` keys and its undeclared ones."""
    rest = Flat(
        flat.pointer,
        flat.types,
        properties=dict(unpaid),
        required=tuple(key for key in flat.required if key in unpaid),
        additional_properties=others,
        property_names=flat.property_names,
    )
    pairs = None if unpaid else _pairs(lowerer, rest, placement)
    wire = pairs or lowerer.opaque(rest, "has more keys than the server's limits allow")
    wire.sentences.insert(0, "The other keys of the enclosing object.")
    return wire


def _pay_for_keys(
    lowerer: Lowerer, flat: Flat, declared: dict[str, Flat], placement: Placement, *, has_others: bool
) -> dict[str, Flat]:
    """Pay for as many of the leading keys as fit in the limits, and return those."""
    budget = lowerer.budget
    required = set(flat.required)
    key_costs = [_key_cost(key, inner, placement, is_required=key in required) for key, inner in declared.items()]
    overflow_cost: _Cost = {
        "properties": 1,
        "characters": _OVERFLOW_KEY_LENGTH,
        "states": placement.copies * (key_price(_OVERFLOW_KEY) + STRING_PRICE),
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
