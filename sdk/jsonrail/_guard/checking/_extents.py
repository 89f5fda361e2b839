"""How large an open string or array is, beside how large the schema lets it be. The rule for repetition needs this."""

from __future__ import annotations

from typing import NamedTuple

from jsonrail._guard.checking._frames import ContainerFrame
from jsonrail._guard.checking._open_string import OpenString
from jsonrail._outputs._shapes import Shape


class Extent(NamedTuple):
    #: The characters or items so far.
    size: int
    #: The largest minimum among the live shapes.
    minimum: int = 0
    #: The largest maximum among them. It is None if any of them has no maximum.
    maximum: int | None = None
    #: Whether no item can be free text.
    holds_labels: bool = False


def string_extent(string: OpenString | None) -> Extent:
    if string is None:
        return Extent(1)  # A key is open, and no bound is known for it.
    shapes = _declared(string.live)
    minimum = max((shape.min_length for shape in shapes), default=0)
    maximum = _loosest([_declared_maximum(shape, shape.max_length) for shape in shapes])
    # Measuring the string takes time, and only a minimum needs it.
    size = sum(map(len, string.parts)) if minimum else 1
    return Extent(size, minimum, maximum)


def array_extent(frame: ContainerFrame) -> Extent:
    size = len(frame.kept)
    arrays = _declared(frame.live)
    strings = [item for array in arrays for item in array.item(size).strings if not item.is_fallback]
    holds_labels = all(item.shown_whole or (item.typed and item.typed.coerced_to) for item in strings)
    minimum = max(array.min_items for array in arrays)
    maximum = _loosest([_declared_maximum(array, array.max_items) for array in arrays])
    return Extent(size, minimum, maximum, holds_labels)


def _declared(live: tuple[Shape, ...]) -> tuple[Shape, ...]:
    """The live shapes without those that take anything for a validator's sake, unless only those are left."""
    return tuple(shape for shape in live if not shape.is_fallback) or live


def _declared_maximum(shape: Shape, checked_early: int | None) -> int | None:
    if checked_early is None and shape.typed:
        return shape.typed.declared_max_size
    return checked_early


def _loosest(maximums: list[int | None]) -> int | None:
    if None in maximums:
        return None
    return max((maximum for maximum in maximums if maximum is not None), default=None)
