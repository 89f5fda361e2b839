"""Validating a Python type, or a part of one. This module imports Pydantic.

A reply must be judged before it is returned, and may be validated many times: for each branch of a union, for each
draft, and in each attempt. So three kinds of type are validated by a changed copy of their core schema:

- An `Iterable` is validated whole. Pydantic would check each item only when the caller asks for it.
- A dict whose keys are converted must not get one key twice, as from "1" and "01". Pydantic would keep the last value.
- A function is not called. For the output `list[refund]`, the reply `[{"order": 7}]` validates to
  `[DeferredCall(refund, (), {"order": 7})]`. Once the reply has proved to be the answer, `run_calls` makes the calls.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticCustomError, SchemaValidator, core_schema

from jsonrail._outputs._core import UNKNOWN_CONFIG, Core, is_schema, reachable, subparts, to_json, walk_core
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import abbreviate

#: Is given a schema and its copy, whose parts have been changed already. It returns what takes the schema's place.
Change = Callable[[Core, Any], Any]

#: The schemas that may lie above a function. They make plain containers, in which `run_calls` can find a deferred call.
_TRANSPARENT = {
    *("definitions", "definition-ref", "call", "arguments", "default", "nullable", "union"),
    *("list", "tuple", "set", "frozenset", "dict", "typed-dict", "typed-dict-field"),
}
_TIDYING = ("strip_whitespace", "to_lower", "to_upper")
_building = threading.Lock()


@dataclass(frozen=True, eq=False)
class DeferredCall:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Items(list[Any]):
    """The value of an `Iterable`: a list that also answers `next`, as Pydantic's serializer expects of that type."""

    _position = 0

    def __next__(self) -> Any:
        if self._position >= len(self):
            self._position = 0  # The next dump starts over.
            raise StopIteration
        self._position += 1
        return self[self._position - 1]


@dataclass(frozen=True, eq=False)
class _Key:
    """A validated key that is not yet equal to any other."""

    value: Any


def _with_distinct_keys(members: dict[_Key, Any]) -> dict[Any, Any]:
    distinct = {}
    for key, value in members.items():
        if key.value in distinct:
            raise PydanticCustomError(
                "duplicate", "Two keys both stand for {key}.", {"key": abbreviate(str(key.value))}
            )
        distinct[key.value] = value
    return distinct


def _converts_keys(schema: Core, configs: list[Core]) -> bool:
    keys = schema.get("keys_schema") if schema["type"] == "dict" else None
    if keys is None or keys["type"] in ("any", "literal"):
        return False
    settings = [each.get(prefix + name) for each in (keys, *configs) for prefix in ("", "str_") for name in _TIDYING]
    return keys["type"] != "str" or any(settings)


def _is_call(schema: Core) -> bool:
    # Some releases of Pydantic build a NamedTuple by a call of its class.
    return schema["type"] == "call" and not isinstance(schema["function"], type)


def has_calls(root: Core) -> bool:
    """Whether the type is or holds a function. Raises `SchemaError` if one cannot be deferred."""
    opaque = [schema for schema in walk_core(root) if schema["type"] not in _TRANSPARENT]
    for schema in filter(_is_call, reachable(root, opaque)):
        # A class or a validator above it would be handed the deferred call in place of its result.
        name = getattr(schema["function"], "__name__", "a function")
        raise SchemaError(
            f"The function {name} lies inside a class or a validator, where it might be run twice.",
            hint="Give the function itself as the output, or a list, tuple, dict or union of functions.",
        )
    return any(map(_is_call, walk_core(root)))


class PartType:
    """A type, or the type of one part of a value such as a list's item, for validating that on its own."""

    def __init__(self, schema: Core, config: Core | None, definitions: dict[str, Core]) -> None:
        self.schema: Any = schema
        self._config: Any = None if config is UNKNOWN_CONFIG else config
        self.definitions = definitions
        self._adapter: TypeAdapter[Any] | None = None

    @classmethod
    def of_adapter(cls, adapter: TypeAdapter[Any]) -> PartType:
        root: Core = adapter.core_schema
        definitions = {inner["ref"]: inner for inner in root.get("definitions", ())}
        # The config that was given to the adapter is not in the core schema. The validator is pickled with it.
        validator: Any = getattr(adapter.validator, "_schema_validator", adapter.validator)
        _, (_, config, *_) = validator.__reduce__()
        whole = cls(root["schema"] if definitions else root, config, definitions)
        whole._adapter = adapter
        return whole

    def part(self, schema: Core, config: Core | None = None) -> PartType:
        """The type of a part of this one, under the same config unless it has its own."""
        return PartType(schema, config or self._config, self.definitions)

    @property
    def core(self) -> Any:
        """The core schema, with the definitions that it may refer to."""
        if not self.definitions:
            return self.schema
        definitions: list[Any] = list(self.definitions.values())
        return core_schema.definitions_schema(self.schema, definitions)

    @cached_property
    def validator(self) -> TypeAdapter[Any] | SchemaValidator:
        schemas = list(walk_core(self.core))
        configs = [self._config or {}, *(schema["config"] for schema in schemas if "config" in schema)]
        if any(_is_call(each) or each["type"] == "generator" or _converts_keys(each, configs) for each in schemas):
            return self.changed(lambda _, copy: copy)
        return self._adapter or SchemaValidator(self.core, self._config)

    def validate(self, value: Any, *, context: Any) -> Any:
        """Validate plain data in Pydantic's JSON mode."""
        return self.validator.validate_json(to_json(value), context=context)

    def changed(self, change: Change) -> SchemaValidator:
        """A validator with a change applied to each of the schemas in the type."""
        return _build(self.core, self._config, change)


def _build(root: Core, config: Any, change: Change) -> SchemaValidator:
    copy = _changed(root, change, {})
    # Pydantic takes a complete class's own validator in place of the schema that it is given, and has no public way to
    # forbid that. Meanwhile the classes go on working, since they do not read this flag to validate.
    with _building:
        classes = {schema["cls"] for schema in walk_core(root) if "cls" in schema}
        complete = [cls for cls in classes if vars(cls).get("__pydantic_complete__")]
        try:
            for cls in complete:
                cls.__pydantic_complete__ = False
            return SchemaValidator(copy, config)
        finally:
            for cls in complete:
                cls.__pydantic_complete__ = True


def _changed(part: Any, change: Change, done: dict[int, Any]) -> Any:
    if id(part) not in done:
        copy: Any = dict(part) if isinstance(part, dict) else list(part)
        for key, inner in subparts(part).items():
            copy[key] = _changed(inner, change, done)
        if is_schema(part):
            # A definition's name belongs on whatever ends up outermost.
            name = {"ref": copy.pop("ref")} if "ref" in part else {}
            copy = _judged_at_once(copy)
            copy = {**change(part, copy), **name}
        done[id(part)] = tuple(copy) if isinstance(part, tuple) else copy
    return done[id(part)]


def _judged_at_once(schema: Any) -> Any:
    if schema["type"] == "generator":
        return core_schema.no_info_after_validator_function(Items, {**schema, "type": "list"})
    if schema["type"] == "dict" and "keys_schema" in schema:
        keys = core_schema.no_info_after_validator_function(_Key, schema["keys_schema"])
        return core_schema.no_info_after_validator_function(_with_distinct_keys, {**schema, "keys_schema": keys})
    if _is_call(schema):
        return core_schema.call_schema(
            schema["arguments_schema"], lambda *args, **kwargs: DeferredCall(schema["function"], args, kwargs)
        )
    return schema


def run_calls(value: Any) -> Any:
    """The value with each deferred call replaced by its result. The calls are made in the order of the reply."""
    if isinstance(value, DeferredCall):
        return value.function(*run_calls(value.args), **run_calls(value.kwargs))
    if type(value) is dict:
        return {key: run_calls(inner) for key, inner in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)([run_calls(inner) for inner in value])
    return value
