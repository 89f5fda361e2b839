"""Lists and tuples."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jsonrail_schema._flattening._flat import Flat, as_flat
from jsonrail_schema._rewrite._wire import Array, Leaf, Member, TupleRecord, Wire
from jsonrail_schema._rewrite.lowering._budget import (
    CONTAINER_PRICE,
    DEFINITION_NAME_LENGTH,
    NULL_PRICE,
    STRING_PRICE,
    floor_price,
    key_price,
)
from jsonrail_schema._rewrite.lowering._members import lower_members
from jsonrail_schema._rewrite.lowering._placement import Placement

if TYPE_CHECKING:
    from jsonrail_schema._rewrite.lowering._lowerer import Lowerer


def lower_array(lowerer: Lowerer, flat: Flat, placement: Placement) -> Wire | None:
    """The form of an array, or None if it does not fit in the limits."""
    is_closed = as_flat(flat.items).never
    if not flat.prefix_items:
        return _empty_array(lowerer, flat) if is_closed else _array(lowerer, flat, placement)
    has_fixed_length = is_closed and flat.min_items >= len(flat.prefix_items)
    tuples = lowerer.target.tuples
    if tuples == "any" or (tuples == "fixed" and has_fixed_length):
        return _array(lowerer, flat, placement)
    return _tuple_record(lowerer, flat, placement)


def _empty_array(lowerer: Lowerer, flat: Flat) -> Wire:
    wire = Array(rest=Leaf("null"), flat=flat)
    if "maxItems" in lowerer.target.keywords:
        wire.keywords["maxItems"] = 0
    else:
        wire.withheld["maxItems"] = 0
        lowerer.report.loosen(wire, flat, "items", "must be empty")
    return wire


def _array(lowerer: Lowerer, flat: Flat, placement: Placement) -> Wire | None:
    rest = as_flat(flat.items)
    # The price of a string was paid with the array's key.
    extra_price = CONTAINER_PRICE + 2 * floor_price(rest) - STRING_PRICE
    if not lowerer.budget.try_spend(states=placement.copies * extra_price, characters=DEFINITION_NAME_LENGTH):
        return None
    wire = Array(flat=flat)
    inside = lowerer.inside(placement, flat, wire, copies=2)

    def fill() -> None:
        wire.prefix = [lowerer.value(as_flat(item), inside) for item in flat.prefix_items]
        if not rest.never:
            wire.rest = lowerer.value(rest, inside)

    lowerer.defer(fill)
    return wire


def _tuple_record(lowerer: Lowerer, flat: Flat, placement: Placement) -> Wire | None:
    positions = {str(index): as_flat(item) for index, item in enumerate(flat.prefix_items)}
    has_rest = not as_flat(flat.items).never
    keys = len(positions)
    price = sum(key_price(key) + floor_price(item) + NULL_PRICE for key, item in positions.items())
    explanation = "A list, written as an object with the positions as keys."
    if has_rest:
        keys += 1
        price += STRING_PRICE
        explanation = "A list, written as an object with the positions as keys, then the other items."
    characters = len("rest") * keys + DEFINITION_NAME_LENGTH
    if not lowerer.budget.try_spend(properties=keys, characters=characters, states=placement.copies * price):
        return None
    lowerer.report.note(flat, "rewritten", "prefixItems", 'is sent as an object, {"0": ..., "1": ...}')
    wire = TupleRecord(flat=flat, sentences=[explanation])
    inside = lowerer.inside(placement, flat, wire)

    def fill() -> None:
        required = set(list(positions)[: flat.min_items])
        wire.members = lower_members(lowerer, flat, positions, required, inside)
        if has_rest:
            further_items = Flat(flat.pointer, flat.types, items=flat.items)
            wire.members["rest"] = Member(None, lowerer.value(further_items, inside))

    lowerer.defer(fill)
    return wire
