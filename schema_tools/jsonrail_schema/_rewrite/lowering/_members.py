"""The declared keys of an object, and the ways to leave one out on a server that wants every key written."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jsonrail_schema._flattening._flat import Flat
from jsonrail_schema._rewrite._wire import ABSENT, Absent, Anything, Box, Maybe, Member, Union, Wire, options
from jsonrail_schema._rewrite.lowering._budget import CONTAINER_PRICE, key_price
from jsonrail_schema._rewrite.lowering._placement import Placement
from jsonrail_schema._rewrite.lowering._spelling import can_write_string, stand_in, unused_name
from jsonrail_schema._values._values import dumps

if TYPE_CHECKING:
    from jsonrail_schema._rewrite.lowering._lowerer import Lowerer


def lower_members(
    lowerer: Lowerer, holder: Flat, values: dict[str, Flat], required: set[str], placement: Placement
) -> dict[str, Member]:
    """The members of the record for `holder`, by the keys that the server writes."""
    target = lowerer.target
    discriminators = lowerer.optional_discriminators.get(holder, set())
    required = required | discriminators
    has_too_many_optional = len(values.keys() - required) > target.optional_keys
    last_required = max((index for index, name in enumerate(values) if name in required), default=0)
    members = {}
    for index, (name, flat) in enumerate(values.items()):
        key = _wire_key(lowerer, name, flat)
        if name in discriminators:
            members[key] = _discriminator(lowerer, name, flat, placement)
            continue
        if name in required:
            members[key] = Member(name, lowerer.value(flat, placement))
            continue
        would_be_moved = target.reorders and index < last_required
        must_be_written = (has_too_many_optional or would_be_moved) and _can_be_always_written(lowerer, holder, flat)
        if must_be_written or not lowerer.budget.try_spend(optional=1):
            members[key] = _always_written(lowerer, holder, name, flat, placement)
            continue
        if would_be_moved:
            lowerer.report.note(flat, "narrowed", "required", "is optional, so the server writes it after the required")
        members[key] = Member(name, lowerer.value(flat, placement), required=False)
    return members


def _wire_key(lowerer: Lowerer, name: str, flat: Flat) -> str:
    """The key itself, or a stand-in if the server cannot write it."""
    looks_like_reference = name == "$ref" and not lowerer.target.ref_key
    if can_write_string(name, lowerer.target) and not looks_like_reference:
        return name
    key = stand_in("_ref" if looks_like_reference else name, lowerer.taken_keys)
    lowerer.taken_keys.add(key)
    lowerer.report.note(flat, "rewritten", "properties", f"has a key that is sent as {dumps(key)}")
    return key


def _discriminator(lowerer: Lowerer, name: str, flat: Flat, placement: Placement) -> Member:
    """An optional key that tells the branches of a union apart, and so has to be written."""
    [default] = flat.default
    lowerer.report.note(flat, "rewritten", "required", "tells the branches of a union apart, so it is always sent")
    return Member(name, lowerer.value(flat, placement), default=default)


def _always_written(lowerer: Lowerer, holder: Flat, name: str, flat: Flat, placement: Placement) -> Member:
    """An optional key that the server has to write."""
    if _absent_means_null(holder, flat):
        lowerer.report.note(flat, "rewritten", "required", "is optional; it is always sent, as its default is null")
        return Member(name, lowerer.value(flat, placement), default=None)
    return Member(name, _with_absence(lowerer, flat, placement))


def _absent_means_null(holder: Flat, flat: Flat) -> bool:
    """Whether a key is like `x: str | None = None`, in an object with no rule that asks which keys are there."""
    is_nullable = any(branch.types and "null" in branch.types for branch in flat.branches)
    has_rules_on_keys = holder.max_properties is not None or any(change.kind == "client" for change in holder.changes)
    return is_nullable and flat.default == (None,) and not has_rules_on_keys


def _can_be_always_written(lowerer: Lowerer, holder: Flat, flat: Flat) -> bool:
    """A value that can be null, and any object too, leaves nothing that could mean "absent"."""
    if lowerer.target.anything is None or not flat.admits_null or _absent_means_null(holder, flat):
        return True
    return not any(branch.kind == "any" or branch.additional_properties for branch in flat.branches)


def _with_absence(lowerer: Lowerer, flat: Flat, placement: Placement) -> Wire:
    """The value of an optional key that is always written, with a way to say that it is absent.

    That is `null` if the value itself cannot be null, and otherwise the marker `{"omitted": null}`.
    """
    budget, report = lowerer.budget, lowerer.report
    if budget.left("unions") < 1:
        report.note(flat, "rewritten", "required", "is optional; it is sent as [x], or as [] if absent")
        inner = lowerer.value(flat, placement.one_level_deeper())
        return Maybe(inner, ABSENT, sentences=["A list of the one value, or [] to leave it out."])

    key = unused_name("omitted", lowerer.taken_keys)
    marker_cost = {
        "properties": 1,
        "characters": len(key),
        "states": placement.copies * (key_price(key) + CONTAINER_PRICE),
    }
    marker_is_paid = flat.admits_null and placement.depth < lowerer.target.depth and budget.try_spend(**marker_cost)
    if len(flat.branches) == 1:
        budget.spend(unions=1)
    if flat.admits_null and not marker_is_paid:
        wire = lowerer.opaque(flat, "is at a limit")
    else:
        wire = lowerer.value(flat, placement)

    if any(isinstance(option, Anything) or option.json_type == "null" for option in options(wire)):
        marker = f"{{{dumps(key)}: null}}"
        report.note(flat, "rewritten", "required", f"is optional; {marker} stands for absent")
        return Union([wire, Box(key, Absent())], sentences=[f"Write {marker} to leave it out."])
    if marker_is_paid:
        # The value's own null is inside JSON text, so the marker is not needed after all.
        budget.refund(**marker_cost)
    report.note(flat, "rewritten", "required", "is optional; null stands for absent")
    return Union([wire, Absent()], sentences=["Write null to leave it out."])
