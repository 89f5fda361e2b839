"""The Python type behind each branch of a union in the JSON Schema. This module imports Pydantic.

A plan knows the branches of a union by their pointers in the JSON Schema, and Pydantic knows them as core schemas. To
link the two, the JSON Schema is generated once more, with a mark on each object and array that names its core schema.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from inspect import signature
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import SchemaValidator, core_schema

from jsonrail._compiling._core import Core, walk_core
from jsonrail._compiling._functions import defer_calls, has_calls
from jsonrail._compiling._type_schema import TightSchema
from jsonrail_schema._for_sdk import child_pointer

_MARK = "x-core-schema"
_ANY = core_schema.any_schema()
#: The types of core schema that are written as an object or an array.
_CONTAINER_TYPES = (
    *("model", "dataclass", "typed-dict", "call", "named-tuple"),
    *("dict", "ordered-dict", "frozendict", "counter", "list", "tuple", "set", "frozenset", "deque"),
)
_AROUND_TYPES = ("function-after", "function-wrap")


@dataclass(frozen=True)
class _Mark:
    """All marks are equal, so that Pydantic merges the same branches as it does without them."""

    index: int = field(compare=False)


class _MarkingSchema(TightSchema):
    """Generates the same JSON Schema as `TightSchema`, with marks that are indexes into `marked`."""

    def __init__(self) -> None:
        self.marked: list[Core] = []
        super().__init__()

    def build_schema_type_to_method(self) -> Any:
        methods: dict[Any, Any] = super().build_schema_type_to_method()
        for name in methods.keys() & _CONTAINER_TYPES:
            methods[name] = partial(self._mark, methods[name])
        return methods

    def _mark(self, generate: Callable[[Core], JsonSchemaValue], schema: Core) -> JsonSchemaValue:
        made = generate(schema)
        self.marked.append(schema)
        return {**made, _MARK: _Mark(len(self.marked) - 1)}


def _marks(part: Any, pointer: str = "") -> Iterator[tuple[str, int]]:
    """The pointer and index of each mark in a JSON Schema."""
    if isinstance(part, dict):
        if isinstance(part.get(_MARK), _Mark):
            yield pointer, part[_MARK].index
        for key, inner in part.items():
            yield from _marks(inner, child_pointer(pointer, key))
    elif isinstance(part, list):
        for index, inner in enumerate(part):
            yield from _marks(inner, child_pointer(pointer, index))


def _has_own_validators(schema: Core) -> bool:
    """Whether this is a class inside its model validators. Pydantic moves the class's `ref` to the outermost."""
    return schema["type"] in _AROUND_TYPES and "ref" in schema


def _keeps_extras(schema: Core) -> bool:
    return "allow" in (schema.get("extra_behavior"), schema.get("config", {}).get("extra_fields_behavior"))


def _bare(schema: Core) -> Core:
    while schema["type"] in _AROUND_TYPES:
        schema = schema["schema"]
    return schema


def _with_number(number: int, value: Any) -> tuple[int, Any]:
    return number, value


class BranchTypes:
    """Validators for single branches of the unions in one type."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        root = adapter.core_schema
        generator = _MarkingSchema()
        self._by_pointer = {pointer: generator.marked[index] for pointer, index in _marks(generator.generate(root))}
        schemas = list(walk_core(root))
        self._definitions = [inner for schema in schemas for inner in schema.get("definitions", ())]
        self._has_calls = has_calls(root)
        #: Each class that has model validators, by the id of its bare core schema.
        self._with_own_validators = {id(_bare(schema)): schema for schema in schemas if _has_own_validators(schema)}
        self._validators: dict[tuple[int, ...], SchemaValidator] = {}
        #: Whether some union takes its first branch that fits, where Pydantic usually takes the best.
        self.has_ordered_union = any(schema.get("mode") == "left_to_right" for schema in schemas)
        self.has_strict_parts = any(
            schema.get("strict") or schema.get("config", {}).get("strict") for schema in schemas
        )
        #: Whether unknown keys can be forbidden for one validation. Pydantic 2.12 can, if no class keeps them.
        self.can_forbid_extras = "extra" in signature(adapter.validate_python).parameters and not any(
            map(_keeps_extras, schemas)
        )

    def union_of(self, branches: list[list[str]], *, with_own_validators: bool = False) -> SchemaValidator | None:
        """A validator that returns the number of the branch that it picks, and the value. None for unknown types.

        A class's own `after` and `wrap` validators run with the whole value, so they are left out unless asked for.
        """
        schemas = [self._core_schema(branch) for branch in branches]
        if not all(schemas):
            return None
        if with_own_validators:
            schemas = [self._with_own_validators.get(id(schema), schema) for schema in schemas]
        key = tuple(map(id, schemas))
        if key not in self._validators:
            self._validators[key] = self._build(schemas)
        return self._validators[key]

    def _core_schema(self, pointers: list[str]) -> Core | None:
        if not pointers:
            return _ANY
        return next((self._by_pointer[pointer] for pointer in pointers if pointer in self._by_pointer), None)

    def _build(self, schemas: list[Any]) -> SchemaValidator:
        choices = []
        for number, schema in enumerate(schemas):
            inline: Any = {key: value for key, value in schema.items() if key != "ref"}
            if self._has_calls:
                inline = defer_calls(inline)
            choices.append(core_schema.no_info_after_validator_function(partial(_with_number, number), inline))
        definitions = [defer_calls(inner) if self._has_calls else inner for inner in self._definitions]
        return SchemaValidator(core_schema.definitions_schema(core_schema.union_schema([*choices]), definitions))


@lru_cache(maxsize=256)
def branch_types(adapter: TypeAdapter[Any]) -> BranchTypes:
    return BranchTypes(adapter)
