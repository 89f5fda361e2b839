"""An output, as the caller gave it, worked out once for all that needs it."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail_schema import SchemaError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

    from jsonrail._compiling._language import Language
    from jsonrail._compiling._shapes import Shapes

_OUTPUTS = "Give a Pydantic model or another type, a JSON Schema dict, or a Regex, Choice, Grammar or Tagged."


@dataclass(frozen=True, eq=False)
class CompiledOutput:
    """`schema` is the JSON Schema of a JSON output, and is shared, so never changed. `spans` has one for each tag."""

    output: Any
    schema: dict[str, Any] | None = None
    spans: tuple[CompiledOutput, ...] = ()
    # For the guard:
    shapes: Shapes | None = field(default=None, repr=False)
    adapter: TypeAdapter[Any] | None = field(default=None, repr=False)
    has_decimals: bool = False
    language: Language | None = field(default=None, repr=False)


def compile_output(output: Any) -> CompiledOutput:
    """Cheap when repeated. Raises `SchemaError` for an output that cannot be used."""
    if isinstance(output, CompiledOutput):
        return output
    if isinstance(output, Tagged):
        return CompiledOutput(output, spans=tuple(_span(tag.schema) for tag in output.tags))
    if isinstance(output, Regex | Choice | Grammar):
        return _of_language(output)
    if isinstance(output, Mapping | bool):
        known = _of_schema(_Keyed(output, _fingerprint(output)))
        return CompiledOutput(output, known.schema, shapes=known.shapes)
    if isinstance(output, str | bytes | list | tuple | int | float):
        raise SchemaError(f"A {type(output).__name__} is not an output.", hint=_OUTPUTS)
    try:
        # Literal["a", "b"] equals Literal["b", "a"], and so do unions, but the order shows in the schema.
        key = (output, repr(output))
        hash(key)
    except TypeError:
        return _of_type.__wrapped__(_Keyed(output, None))
    return _of_type(_Keyed(output, key))


@dataclass(frozen=True)
class _Keyed:
    output: Any = field(compare=False)
    key: object


def _span(output: Any) -> CompiledOutput:
    compiled = compile_output(output)
    if compiled.schema is None:
        raise SchemaError("A tag must hold JSON.", hint="Give each Tag a type or a JSON Schema.")
    return compiled


def _fingerprint(schema: Mapping[str, Any] | bool) -> str:
    try:
        return json.dumps(schema, default=lambda other: dict(other) if isinstance(other, Mapping) else [repr(other)])
    except (TypeError, ValueError, RecursionError) as error:
        raise SchemaError(
            f"The schema is not JSON data: {error}.", hint="Use string keys, and $ref for recursion."
        ) from error


@lru_cache(maxsize=256)
def _of_schema(given: _Keyed) -> CompiledOutput:
    from jsonrail._compiling._shapes import Shapes
    from jsonrail_schema._for_sdk import normalise

    source = given.output
    try:
        schema = copy.deepcopy(dict(source)) if isinstance(source, Mapping) else {} if source else {"not": {}}
    except (TypeError, RecursionError) as error:
        raise SchemaError(f"The schema cannot be copied: {error}.", hint="Give it as plain, shallower data.") from error
    return CompiledOutput(schema, schema, shapes=Shapes(normalise(schema)))


@lru_cache(maxsize=256)
def _of_type(given: _Keyed) -> CompiledOutput:
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
    from pydantic_core import SchemaError as CoreSchemaError

    from jsonrail._compiling._shapes import Shapes
    from jsonrail._compiling._translate import Translator
    from jsonrail._compiling._type_schema import TightSchema

    output = given.output
    if hasattr(type(output), "__pydantic_core_schema__") or hasattr(type(output), "__dataclass_fields__"):
        raise SchemaError(f"An instance of {type(output).__name__} is not an output.", hint="Pass the class itself.")
    try:
        adapter = output if isinstance(output, TypeAdapter) else TypeAdapter(output)
        adapter.rebuild()
        schema = adapter.json_schema(schema_generator=TightSchema)
        checks = Translator(adapter.core_schema)
    except (PydanticUserError, PydanticUndefinedAnnotation, CoreSchemaError, TypeError, RecursionError) as error:
        reason = " ".join(str(getattr(error, "message", error)).split())[:300].removesuffix(".")
        raise SchemaError(f"Pydantic cannot use {output!r:.100}: {reason}.", hint=_OUTPUTS) from error
    return CompiledOutput(output, schema, shapes=Shapes(checks.root), adapter=adapter, has_decimals=checks.has_decimals)


@lru_cache(maxsize=256)
def _of_language(output: Regex | Choice | Grammar) -> CompiledOutput:
    from jsonrail._compiling._language import Language

    return CompiledOutput(output, language=Language(output))
