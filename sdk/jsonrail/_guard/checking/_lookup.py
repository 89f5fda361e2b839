"""Looking up a quoted value in the source, as the kind of thing that its schema says it is."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from jsonrail._outputs._shapes import Shape
from jsonrail._types._guard_options import SourceIndex


def _read_date(text: str) -> date:
    return datetime.fromisoformat(text).date()


#: How to read a string that is not plain text, by its Pydantic type or its JSON Schema format.
_READERS: dict[str | None, Callable[[str], Any]] = {
    "date": _read_date,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "date-time": datetime.fromisoformat,
    "int": Decimal,
    "float": Decimal,
    "decimal": Decimal,
}


def string_from_source(text: str, shapes: list[Shape], source: SourceIndex) -> str | None:
    """The string to return for a quoted one, or None if the source has nothing that fits these shapes.

    Plain text comes back in the source's own spelling. A date or a number keeps the spelling that its type can read.
    """
    takes_numbers = any("number" in shape.types for shape in shapes)
    # Pydantic prefers a type that takes the string as it is to one that would coerce it.
    for shape in sorted(shapes, key=lambda shape: shape.is_coercion):
        if "string" not in shape.types or shape.is_label:
            continue
        is_valid = not shape.fault(text)
        if read := _reader(shape):
            if is_valid and _is_in_source(text, read, source):
                return text
            continue
        for spelling in source.spellings(text):
            if not shape.fault(spelling):
                return spelling
        if is_valid:
            # This is how a JSON Schema describes a Decimal: a number, or a string with a pattern.
            is_decimal = takes_numbers and shape.patterns and not shape.typed
            if is_decimal:
                return text if _is_in_source(text, Decimal, source) else None
            printed = source.as_printed(text)
            return None if printed is None or shape.fault(printed) else printed
    return None


def quoted_reading(text: str, shapes: list[Shape]) -> Any:
    """The date, time or number that a string of these shapes stands for, or else the string itself."""
    readings = (_read(text, read) for read in map(_reader, shapes) if read)
    return next((reading for reading in readings if reading is not None), text)


def _reader(shape: Shape) -> Callable[[str], Any] | None:
    return next((_READERS[name] for name in (shape.core_type, *shape.formats) if name in _READERS), None)


def _is_in_source(text: str, read: Callable[[str], Any], source: SourceIndex) -> bool:
    value = _read(text, read)
    return value is not None and bool(source.find(value))


def _read(text: str, read: Callable[[str], Any]) -> Any:
    try:
        return read(text.strip().upper())
    except (ValueError, ArithmeticError):
        return None
