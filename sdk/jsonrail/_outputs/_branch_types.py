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

from jsonrail._outputs._core import Core, reachable, walk_core
from jsonrail._outputs._functions import defer_calls, has_calls
from jsonrail._outputs._type_schema import TightSchema
from jsonrail_schema._for_sdk import child_pointer

_MARK = "x-core-schema"
_ANY = core_schema.any_schema()
#: The types of core schema that are written as an object or an array.
_CONTAINER_TYPES = (
    *("model", "dataclass", "typed-dict", "call", "named-tuple"),
    *("dict", "ordered-dict", "frozendict", "counter", "list", "tuple", "set", "frozenset", "deque"),
)
_AROUND_TYPES = ("function-after", "function-wrap")
_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple)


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

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        """Give the default of a field such as `tags: list[str] = Field(default_factory=list)` too."""
        factory: Any = schema.get("default_factory")
        return factory() if factory in _EMPTY_FACTORIES else super().get_default_value(schema)

    def _mark(self, generate: Callable[[Core], JsonSchemaValue], schema: Core) -> JsonSchemaValue:
        made = generate(schema)
        self.marked.append(schema)
        return {**made, _MARK: _Mark(len(self.marked) - 1)}


def _marked_subschemas(part: Any, pointer: str = "") -> Iterator[tuple[str, JsonSchemaValue]]:
    """Each subschema of a JSON Schema that has a mark, with its pointer."""
    if isinstance(part, dict):
        if isinstance(part.get(_MARK), _Mark):
            yield pointer, part
        for key, inner in part.items():
            yield from _marked_subschemas(inner, child_pointer(pointer, key))
    elif isinstance(part, list):
        for index, inner in enumerate(part):
            yield from _marked_subschemas(inner, child_pointer(pointer, index))


def _has_own_validators(schema: Core) -> bool:
    """Whether this is a class inside its model validators. Pydantic moves the class's `ref` to the outermost."""
    return schema["type"] in _AROUND_TYPES and "ref" in schema


def _inputs_of_validators(schemas: list[Core]) -> list[Core]:
    """The schemas directly inside a `before` or `wrap` validator, or inside a class with its own `__init__`."""
    return [
        schema["schema"]
        for schema in schemas
        if schema["type"] in ("function-before", "function-wrap") or schema.get("custom_init")
    ]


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
        self._subschemas = dict(_marked_subschemas(generator.generate(root)))
        self._by_pointer = {pointer: generator.marked[part[_MARK].index] for pointer, part in self._subschemas.items()}
        schemas = list(walk_core(root))
        self._definitions = [inner for schema in schemas for inner in schema.get("definitions", ())]
        self._has_calls = has_calls(root)
        #: Each class that has model validators, by the id of its bare core schema.
        self._with_own_validators = {id(_bare(schema)): schema for schema in schemas if _has_own_validators(schema)}
        #: The ids of the schemas whose input the caller's own code sees first.
        self._behind_validators = set(map(id, reachable(root, _inputs_of_validators(schemas))))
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

    def is_behind_validator(self, branch: list[str]) -> bool:
        """Whether the caller's own code may see a value of this branch before Pydantic does."""
        return id(self._core_schema(branch)) in self._behind_validators

    def properties(self, branch: list[str]) -> dict[str, JsonSchemaValue]:
        """The JSON Schema of each field of a branch. It is empty unless the branch is a class."""
        subschemas = (self._subschemas[pointer] for pointer in branch if pointer in self._subschemas)
        properties: dict[str, JsonSchemaValue] = next(subschemas, {}).get("properties", {})
        return properties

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
        union = core_schema.union_schema([*choices], mode="left_to_right" if self.has_ordered_union else "smart")
        return SchemaValidator(core_schema.definitions_schema(union, definitions))


@lru_cache(maxsize=256)
def branch_types(adapter: TypeAdapter[Any]) -> BranchTypes:
    return BranchTypes(adapter)
