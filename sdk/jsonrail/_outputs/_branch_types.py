"""The Python type behind each branch of a union in the JSON Schema. This module imports Pydantic.

A plan knows the branches of a union by their pointers in the JSON Schema, and Pydantic knows them as core schemas. To
link the two, the JSON Schema is generated once more, with a mark on each object and array that names its core schema.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaValidator, core_schema

from jsonrail._outputs._core import Core, to_json, walk_core
from jsonrail._outputs._pins import ANY, CONTAINER_TYPES, pinned, pinned_to, pinning
from jsonrail._outputs._type_schema import TightSchema
from jsonrail._outputs._validators import PartType
from jsonrail_schema._for_sdk import child_pointer, members_of

_MARK = "x-core-schema"
_AROUND_TYPES = ("function-after", "function-wrap")
#: The validation context of the pinned value that is being validated.
_context: ContextVar[Any] = ContextVar("context")


class _Mark(int):
    """An index into the marked schemas. All are equal, so that Pydantic merges the same branches as without them."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Mark)

    def __hash__(self) -> int:
        return 0


def _marking_generator(marked: list[Core]) -> type[GenerateJsonSchema]:
    """A generator of the same JSON Schema as `TightSchema`'s, with marks that are indexes into `marked`."""

    def mark(generate: Callable[[Core], JsonSchemaValue], schema: Core) -> JsonSchemaValue:
        made = generate(schema)
        if schema.get("root_model"):
            return made
        marked.append(schema)
        return {**made, _MARK: _Mark(len(marked) - 1)}

    class MarkingSchema(TightSchema):
        def build_schema_type_to_method(self) -> Any:
            methods: dict[Any, Any] = super().build_schema_type_to_method()
            return methods | {name: partial(mark, methods[name]) for name in methods.keys() & CONTAINER_TYPES}

    return MarkingSchema


def _marked_subschemas(part: Any, pointer: str = "") -> Iterator[tuple[str, JsonSchemaValue]]:
    """Each subschema of a JSON Schema that has a mark, with its pointer."""
    if isinstance(part, dict) and isinstance(part.get(_MARK), int):
        yield pointer, part
    if isinstance(part, dict | list):
        for step, inner in members_of(part):
            yield from _marked_subschemas(inner, child_pointer(pointer, step))


def _has_own_validators(schema: Core) -> bool:
    """Whether this is a class inside its model validators. Pydantic moves the class's `ref` to the outermost."""
    return schema["type"] in _AROUND_TYPES and "ref" in schema


def _bare(schema: Core) -> Core:
    while schema["type"] in _AROUND_TYPES:
        schema = schema["schema"]
    return schema


def _with_number(number: int, value: Any) -> tuple[int, Any]:
    return number, value


class BranchTypes:
    """Validators for the branches of the unions in the type `whole`. `generate` makes its JSON Schema."""

    def __init__(self, whole: PartType, generate: Callable[[type[GenerateJsonSchema]], JsonSchemaValue]) -> None:
        self._whole = whole
        self._marked: list[Core] = []
        self._subschemas = dict(_marked_subschemas(generate(_marking_generator(self._marked))))
        schemas = list(walk_core(whole.core))
        #: Each class that has model validators, by the id of its bare core schema.
        self._with_own_validators = {id(_bare(schema)): schema for schema in schemas if _has_own_validators(schema)}
        self._unions: dict[tuple[int, ...], PartType] = {}
        self._pinning: dict[PartType, SchemaValidator] = {}
        #: Whether some union takes its first branch that fits, where Pydantic usually takes the best.
        self.has_ordered_union = any(schema.get("mode") == "left_to_right" for schema in schemas)

    def union_of(self, branches: list[list[str]]) -> PartType | None:
        """A type that validates to the number of the branch that it picks, and the value. None for unknown types."""
        schemas = self._core_schemas(branches)
        if not schemas:
            return None
        return self._union([self._with_own_validators.get(id(schema), schema) for schema in schemas])

    def properties(self, branch: list[str]) -> dict[str, JsonSchemaValue]:
        """The JSON Schema of each field of a branch. It is empty unless the branch is a class."""
        properties: dict[str, JsonSchemaValue] = self._subschema(branch).get("properties", {})
        return properties

    def pin(self, container: Any, branches: list[list[str]]) -> Any:
        """The container, pinned to these branches if their types are known."""
        schemas = self._core_schemas(branches)
        return pinned(container, schemas) if schemas else container

    def validate_pinned(self, part: PartType, value: Any, context: Any) -> Any:
        """Validate plain data that has pinned containers."""
        if part not in self._pinning:
            self._pinning[part] = part.changed(partial(pinning, self._as_instance))
        token = _context.set(context)
        try:
            return self._pinning[part].validate_json(to_json(value), context=context)
        finally:
            _context.reset(token)

    def _as_instance(self, value: Any) -> Any:
        branches = [schema for schema in (ANY, *self._marked) if pinned_to(value, schema)]
        _, instance = self.validate_pinned(self._union(branches), value, _context.get())
        return instance

    def _subschema(self, branch: list[str]) -> JsonSchemaValue:
        return next((self._subschemas[pointer] for pointer in branch if pointer in self._subschemas), {})

    def _core_schemas(self, branches: list[list[str]]) -> list[Core] | None:
        if not all(self._subschema(branch) for branch in branches if branch):
            return None
        return [self._marked[self._subschema(branch)[_MARK]] if branch else ANY for branch in branches]

    def _union(self, schemas: list[Any]) -> PartType:
        key = tuple(map(id, schemas))
        if key not in self._unions:
            choices: list[Any] = [
                core_schema.no_info_after_validator_function(partial(_with_number, number), schema)
                for number, schema in enumerate(schemas)
            ]
            self._unions[key] = self._whole.part(core_schema.union_schema(choices))
        return self._unions[key]
