"""A Python value as the JSON data that it would be read from."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence, Set
from decimal import Decimal
from typing import Any

from jsonrail_schema._for_sdk import ClassFields, dumps


class DecimalAsTuple(Decimal):
    """A Decimal that goes to Pydantic as `[sign, digits, exponent]`, since a `str` beside it would take a string."""


def json_data(value: Any, *, skip_unset: bool) -> Any:
    """Return the JSON data that Pydantic would read this value from.

    `model_dump` would not do: it uses the serialization aliases and serializers, which describe output and not input.
    """
    from pydantic import RootModel
    from pydantic_core import to_jsonable_python

    if isinstance(value, RootModel):
        return json_data(value.root, skip_unset=skip_unset)
    if hasattr(type(value), "__pydantic_fields__") or dataclasses.is_dataclass(value):
        fields = json_data(_fields_by_alias(value, skip_unset=skip_unset), skip_unset=skip_unset)
        # The class's title tells a plan which branch of a union this is, where two of them have the same keys.
        return ClassFields(fields, getattr(value, "model_config", {}).get("title") or type(value).__name__)
    if isinstance(value, Mapping):
        return {_json_key(key): json_data(member, skip_unset=skip_unset) for key, member in value.items()}
    if isinstance(value, Set):
        # A set has another order in each process, and the same program should make the same request.
        return sorted((json_data(member, skip_unset=skip_unset) for member in value), key=dumps)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [json_data(member, skip_unset=skip_unset) for member in value]
    if isinstance(value, Decimal):
        # A number keeps every digit here, and suits both a Decimal field and a JSON Schema's "number".
        return value
    return to_jsonable_python(value, fallback=str)


def _json_key(key: Any) -> str:
    data = json_data(key, skip_unset=False)
    return data if isinstance(data, str) else dumps(data)


def _fields_by_alias(instance: Any, *, skip_unset: bool) -> dict[str, Any]:
    """Return the fields of a model or dataclass, each under the key that it is read from."""
    from pydantic import AliasChoices, AliasPath, Json

    fields = getattr(type(instance), "__pydantic_fields__", None)
    if fields is None:
        return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance) if field.init}

    members: dict[Any, Any] = {}
    for name, field in fields.items():
        if skip_unset and name not in getattr(instance, "model_fields_set", fields):
            continue
        alias = field.validation_alias or name
        if isinstance(alias, AliasChoices):
            alias = alias.choices[0]
        value = getattr(instance, name)
        if any(mark is Json or type(mark) is Json for mark in field.metadata):
            value = dumps(json_data(value, skip_unset=skip_unset))
        members = _with_member(members, alias.path if isinstance(alias, AliasPath) else [alias], value)
    return members | (getattr(instance, "model_extra", None) or {})


def _with_member(holder: Any, path: Sequence[str | int], value: Any) -> Any:
    """Put `value` at `path` in `holder`, which may be `None`. Objects and lists are made as the path needs them."""
    if not path:
        return value
    step, *rest = path
    if isinstance(step, str):
        holder = holder or {}
        holder[step] = _with_member(holder.get(step), rest, value)
        return holder
    holder = holder or []
    needed_length = step + 1 if step >= 0 else -step
    holder += [None] * (needed_length - len(holder))
    holder[step] = _with_member(holder[step], rest, value)
    return holder
