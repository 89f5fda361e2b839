"""Describes an output by its own declarations, which stay the same when jsonrail or Pydantic is upgraded.

These descriptions are part of the stored formats, so they must never change. That is why they are made from the output
as the caller gave it, and from nothing that jsonrail compiles.
"""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, EnumType
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from jsonrail._types._outputs import Choice, Grammar, Regex

#: The packages whose annotations, such as `Ge(ge=0)`, have a repr that stays the same from release to release.
_STABLE_ANNOTATIONS = ("annotated_types", "jsonrail")


def name_of(output: Any) -> Any:
    """Format 1 knew a type by its name alone, which is the same for `list[Person]` and `list[Parcel]`."""
    match output:
        case Regex():
            return [output.pattern]
        case Choice():
            return [output.options]
        case Grammar():
            return [output.text, output.syntax]
        case Mapping():
            return dict(output)
        case bool():
            return {} if output else {"not": {}}
    return getattr(output, "__qualname__", repr(output))


def declaration_of(output: Any) -> Any:
    """Describe any output but a `Tagged`, as formats 2 and 3 do."""
    if isinstance(output, Regex | Choice | Grammar | Mapping | bool):
        return name_of(output)
    from pydantic import TypeAdapter

    if isinstance(output, TypeAdapter):
        return output.json_schema()  # It has no public way to its type.
    return _describe_type(output, seen=[])


def _describe_type(annotation: Any, seen: list[Any]) -> Any:
    """Describe a type by its own declarations, since the schema that Pydantic makes of it changes between releases.

    `seen` holds the classes and aliases that have been described. They go by their names after that.
    """
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [_describe_type(arguments[0], seen), _describe_metadata(arguments[1:])]
    if origin is Literal:
        return [repr(value) for value in arguments]
    if origin is not None:
        name = "Union" if origin in (Union, UnionType) else _describe_type(origin, seen)
        return [name, *(_describe_type(argument, seen) for argument in arguments)]
    if any(annotation is earlier for earlier in seen):
        return _name(annotation)
    seen.append(annotation)
    members = _describe_members(annotation, seen)
    return {_name(annotation): members} if members else _name(annotation)


def _describe_members(declared: Any, seen: list[Any]) -> list[Any]:
    """Describe what a class, an alias or a function declares. A type such as `int` declares nothing."""
    for attribute in ("__value__", "__supertype__"):  # These are those of a `type` statement and of a NewType.
        if hasattr(declared, attribute):
            return [_describe_type(getattr(declared, attribute), seen)]
    if isinstance(declared, EnumType):
        members: Iterable[Enum] = declared
        return [repr(member.value) for member in members]
    if hasattr(declared, "__pydantic_fields__"):
        fields = [
            [name, _describe_type(field.annotation, seen), _describe_field(field), field.is_required()]
            for name, field in declared.__pydantic_fields__.items()
        ]
        return [*fields, _docstring(declared)]
    is_named_tuple = hasattr(declared, "_fields")
    if dataclasses.is_dataclass(declared) or is_typeddict(declared) or is_named_tuple or inspect.isfunction(declared):
        try:
            hints = get_type_hints(declared, include_extras=True)
        except NameError:  # It refers to a name in the function that defined it.
            hints = dict.fromkeys(declared.__annotations__)
        return [*([name, _describe_type(hint, seen)] for name, hint in hints.items()), _docstring(declared)]
    return []


def _docstring(declared: Any) -> str:
    """Return the docstring that the model is shown, without the indentation that only newer Pythons remove."""
    text = vars(declared).get("__doc__") or ""
    is_generated = text.startswith(f"{declared.__name__}(")
    return "" if is_generated else " ".join(text.split())


def _describe_field(field: Any) -> list[Any]:
    alias = field.validation_alias if isinstance(field.validation_alias, str) else None
    return [field.description, alias, _describe_metadata(field.metadata)]


def _describe_metadata(metadata: Sequence[Any]) -> list[Any]:
    """Describe the bounds, patterns and marks on a type. Validators are code, which cannot be compared."""
    from pydantic import StringConstraints
    from pydantic.fields import FieldInfo

    described: list[Any] = []
    for item in metadata:
        if isinstance(item, FieldInfo):
            described.append(_describe_field(item))
        elif isinstance(item, StringConstraints):
            described.append([item.min_length, item.max_length, str(item.pattern)])
        elif getattr(item, "pattern", None):
            described.append(str(item.pattern))
        elif type(item).__module__.startswith(_STABLE_ANNOTATIONS) and " at 0x" not in repr(item):
            described.append(repr(item))
    return described


def _name(annotation: Any) -> str:
    return str(getattr(annotation, "__name__", annotation))
