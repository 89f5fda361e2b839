"""Validating one finished element of a list, before the rest of the document has arrived."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jsonrail._outputs._shapes import Shape, ShapeTable, ValueSlot
from jsonrail._types._errors import ConfigError, InvalidOutput
from jsonrail_schema._for_sdk import members_of

if TYPE_CHECKING:
    from jsonrail._outputs._validators import PartType


def item_types(shapes: ShapeTable, steps: list[str], values: list[Any]) -> list[PartType | None]:
    """The element's type in each list that may stand there, or None for a list that takes anything.

    `steps` lead from the root to the element, and `values` are the containers on the way, as far as they are known.
    """
    if not steps or not steps[-1].isdecimal():
        return []
    slot = shapes.root
    for depth, step in enumerate(steps[:-1]):
        slot = _member_slot(shapes, slot, step, values[depth] if depth < len(values) else None)
    return [_item_type(shape, int(steps[-1])) for shape in slot.arrays]


def _member_slot(shapes: ShapeTable, slot: ValueSlot, step: str, container: Any) -> ValueSlot:
    """The slot of one member of a container that stands in `slot`. `container` is None if it is not known."""
    slots: list[ValueSlot] = []
    if step.isdecimal() and not isinstance(container, dict):
        slots.extend(shape.item(int(step)) for shape in slot.arrays)
    if not isinstance(container, list):
        objects = slot.objects
        if len(objects) > 1 and container:
            objects = tuple(shape for shape in objects if _tags_fit(shape, container))
        slots.extend(shape.member(step) for shape in objects)
    return shapes.union(tuple(slots))


def _tags_fit(shape: Shape, members: dict[str, Any]) -> bool:
    """Whether the keys and enum values read so far leave this branch of a union in play."""
    for key, value in members.items():
        slot = shape.member(key)
        if not slot.shapes:
            return False
        if isinstance(value, str) and all(inner.fault(value) for inner in slot.strings):
            return False
    return True


def _item_type(array: Shape, index: int) -> PartType | None:
    if not (array.typed and array.typed.item_types):
        return None
    types = array.typed.item_types
    return types[min(index, len(types) - 1)]


def validate_item(candidates: list[Callable[..., Any] | None], value: Any, pointer: str, context: Any) -> Any:
    """The element as the first type that takes it. Each candidate validates plain data as one type."""
    types = [candidate for candidate in candidates if candidate]
    if not types:
        return copied(value)
    from jsonrail._guard.checking._pydantic import validate  # It imports Pydantic.

    try:
        for validator in types[:-1]:
            with suppress(InvalidOutput):
                return validate(validator, value, pointer, context)
        return validate(types[-1], value, pointer, context)
    except Exception as error:
        if isinstance(error, InvalidOutput) and all(candidates):
            raise
        # A validator above may mend the element, or its own validator may need the fields beside it.
        raise needs_whole_value(pointer) from error


def needs_whole_value(pointer: str) -> ConfigError:
    return ConfigError(
        "This element cannot be validated on its own.", pointer=pointer, hint="Take it from the whole value."
    )


def copied(value: Any) -> Any:
    """A deep copy of plain data, at any depth."""
    root = [value]
    todo: list[Any] = [root]
    for container in todo:
        for step, member in members_of(container):
            if type(member) is dict or type(member) is list:
                container[step] = member.copy()
                todo.append(container[step])
    return root[0]
