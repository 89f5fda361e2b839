"""Finds the values that a `default_factory` made. A JSON Schema does not have them, so the validated value is asked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic_core import PydanticSerializationError

from jsonrail._evidence._fields import Field, Kind
from jsonrail._evidence._schemas import item_nodes
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput
from jsonrail._outputs._walker import applicable_nodes, member_nodes
from jsonrail_schema._for_sdk import Node, child_pointer, holders

#: For the pointer of an object, the members that the model left out and that the caller's value has.
Unwritten = dict[str, dict[str, Any]]


def unwritten_members(value: Any, validated: Any, compiled: CompiledOutput) -> Unwritten:
    """Compare the plain data of a reply with the instance of a Python type that was made from it."""
    if validated is None or not (isinstance(compiled, JsonOutput) and compiled.python_type) or compiled.calls_functions:
        return {}
    try:
        # With `round_trip`, no computed field is evaluated.
        dumped = compiled.python_type.adapter.dump_python(
            validated, mode="json", by_alias=True, round_trip=True, warnings=False
        )
    except (PydanticSerializationError, UnicodeDecodeError):
        return {}  # A field holds what JSON cannot, so there is no scalar to give evidence for.
    return dict(_unwritten(value, dumped, [compiled.tree], ""))


def _unwritten(value: Any, dumped: Any, nodes: list[Node], pointer: str) -> Iterator[tuple[str, dict[str, Any]]]:
    nodes = applicable_nodes(nodes, value)
    if isinstance(value, dict) and isinstance(dumped, dict):
        # A serializer may rename or add keys, so only those that the schema names are taken.
        fields = {key for node in nodes for key in node.properties}
        if keys := [key for key in dumped if key in fields and key not in value]:
            yield pointer, {key: dumped[key] for key in keys}
        for key in value.keys() & dumped.keys():
            yield from _unwritten(value[key], dumped[key], member_nodes(nodes, key), child_pointer(pointer, key))
    elif isinstance(value, list) and isinstance(dumped, list) and len(value) == len(dumped):
        for index, item in enumerate(value):
            yield from _unwritten(item, dumped[index], item_nodes(nodes, index), child_pointer(pointer, index))


def with_members(value: Any, unwritten: Unwritten, pointer: str = "") -> Any:
    """Copy a value, and give its objects those of the members that they lack."""
    if isinstance(value, dict):
        members = {key: with_members(member, unwritten, child_pointer(pointer, key)) for key, member in value.items()}
        return members | {key: member for key, member in unwritten.get(pointer, {}).items() if key not in value}
    if isinstance(value, list):
        return [with_members(item, unwritten, child_pointer(pointer, index)) for index, item in enumerate(value)]
    return value


def as_defaults(fields: list[Field], unwritten: Unwritten) -> list[Field]:
    """Make labels of the facts that the model did not write, since a default need not be in the source."""
    members = {child_pointer(pointer, key) for pointer, added in unwritten.items() for key in added}
    return [
        replace(field, kind=Kind.LABEL) if field.kind.may_be_copied and members & set(holders(field.pointer)) else field
        for field in fields
    ]
