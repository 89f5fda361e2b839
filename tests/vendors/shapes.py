"""Compares JSON data with a type from a vendor's SDK.

Pydantic would not do: it passes over unknown keys, which are what a provider refuses, and it checks an `Iterable` only
when that is read.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict


def mismatches(value, kind, path=""):
    """List where the value departs from the type. A path leaves out the indexes of lists."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if hasattr(origin, "__value__"):  # An alias, which may have one parameter, as in `Nullable[int]`
        return mismatches(value, origin.__value__[arguments] if arguments else origin.__value__, path)
    if origin in (Annotated, Required, NotRequired):
        return mismatches(value, arguments[0], path)
    if origin in (Union, UnionType):
        return min((mismatches(value, branch, path) for branch in arguments), key=_distance)
    if origin in (Any, object) or isinstance(origin, TypeVar):
        return []
    if isinstance(value, dict) and (fields := _fields(origin)):
        found = [f"{path}/{name} is missing" for name, (_, needed) in fields.items() if needed and name not in value]
        for name, member in value.items():
            place = f"{path}/{name}"
            found += mismatches(member, fields[name][0], place) if name in fields else [f"{place} is unknown"]
        return found
    if isinstance(value, list) and _is_list(origin):
        return [found for item in value for found in mismatches(item, (*arguments, Any)[0], path)]
    if origin is Literal:
        fits = value in arguments
    elif isinstance(value, dict):
        fits = origin in (dict, Mapping)
    else:
        fits = origin is type(value) or (origin, type(value)) in ((float, int), (None, NoneType))
    return [] if fits else [f"{path} cannot be {type(value).__name__ if isinstance(value, dict | list) else value!r}"]


def _distance(found):
    """Of a union's branches, the one that was meant has the right tag, and the fewest and deepest mismatches."""
    return [
        any("/type cannot" in each or "/role cannot" in each for each in found),
        -min((each.count("/") for each in found), default=1000),
        len(found),
    ]


def _is_list(origin):
    is_collection = isinstance(origin, type) and issubclass(origin, Iterable)
    return is_collection and not issubclass(origin, str | Mapping | BaseModel)


@cache
def _fields(kind):
    """The type of each key of a record, and whether the key is required."""
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        return {name: (hint, get_origin(hint) is Required) for name, hint in hints.items()}
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        kind.model_rebuild()
        return {
            field.alias or name: (field.annotation, field.is_required()) for name, field in kind.model_fields.items()
        }
    return None
