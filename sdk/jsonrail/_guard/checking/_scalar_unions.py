"""Keeps the meaning of a string for a value that Pydantic validates from Python objects, and not from JSON.

In JSON, "2026-01-05" is a date for the type `date | str`. As a Python object it is exactly a `str`, so Pydantic would
leave it as one. Each string in such a union is therefore converted beforehand, as Pydantic would convert it from JSON.
"""

from __future__ import annotations

from typing import Any

from pydantic_core import ValidationError

from jsonrail._guard.checking._items import member_slot
from jsonrail._outputs._core import to_json
from jsonrail._outputs._shapes import Shape
from jsonrail._outputs._slots import ShapeTable, ValueSlot
from jsonrail._outputs._typed import FALLBACK, TypedNode
from jsonrail_schema._for_sdk import members_of


def convert_scalar_unions(root: Any, root_slot: ValueSlot, shapes: ShapeTable) -> None:
    """Convert the strings inside an object or array, in place."""
    todo = [(root, root_slot)]
    for container, slot in todo:
        if _is_behind_validator(slot):
            continue
        for step, member in members_of(container):
            if isinstance(member, dict | list):
                todo.append((member, member_slot(shapes, slot, str(step), container)))
            elif isinstance(member, str):
                container[step] = _converted(member, member_slot(shapes, slot, str(step), container))


def _is_behind_validator(slot: ValueSlot) -> bool:
    """A `before` or `wrap` validator expects plain data, and hands Pydantic Python objects in any case."""
    return any(FALLBACK in shape.nodes for shape in slot.shapes)


def _converted(text: str, slot: ValueSlot) -> Any:
    """What the text becomes, if all the classes that may hold it agree on that. Otherwise it is the text itself."""
    if _is_behind_validator(slot):
        return text
    # A shape without nodes belongs to a class that ignores this key.
    values = [_from_json(text, shape) for shape in slot.strings if shape.nodes]
    if values and type(values[0]) is not str and all(value == values[0] for value in values):
        return values[0]
    return text


def _from_json(text: str, shape: Shape) -> Any:
    unions = (node.scalar_union for node in shape.nodes if isinstance(node, TypedNode))
    union = next(filter(None, unions), None)
    try:
        return union.validator.validate_json(to_json(text)) if union else text
    except ValidationError:
        return text
