"""Compiling a Python type. This module imports Pydantic, so it is loaded only when an output needs it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic_core import SchemaError as CoreSchemaError
from pydantic_core import SchemaValidator

from jsonrail._outputs._core import TypeValidator, quoted_uses
from jsonrail._outputs._functions import defer_calls, has_calls
from jsonrail._outputs._translate import Translator
from jsonrail._outputs._type_schema import TightSchema
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import Node

#: What Pydantic raises for a type that it cannot use.
_REFUSALS = (PydanticUserError, PydanticUndefinedAnnotation, CoreSchemaError, TypeError, RecursionError)


@dataclass(frozen=True)
class CompiledType:
    adapter: TypeAdapter[Any]
    #: The JSON Schema to send.
    schema: dict[str, Any]
    #: The tree for the guard's early checks.
    tree: Node
    #: The final verdict. Where the type has functions, it returns deferred calls in place of their results.
    validator: TypeValidator
    has_decimals: bool
    has_class_unions: bool
    calls_functions: bool


def compile_type(output: Any, hint: str) -> CompiledType:
    """Raises `SchemaError`, with this hint, if Pydantic cannot use the type."""
    if hasattr(type(output), "__pydantic_core_schema__") or hasattr(type(output), "__dataclass_fields__"):
        raise SchemaError(f"An instance of {type(output).__name__} is not an output.", hint="Pass the class itself.")
    try:
        adapter = output if isinstance(output, TypeAdapter) else TypeAdapter(output)
        adapter.rebuild()
        schema = adapter.json_schema(schema_generator=TightSchema)
        translator = Translator(adapter.core_schema)
    except _REFUSALS as error:
        reason = " ".join(str(getattr(error, "message", error)).split())[:300].removesuffix(".")
        raise SchemaError(f"Pydantic cannot use {output!r:.100}: {reason}.", hint=hint) from error

    if not quoted_uses(adapter.core_schema) <= translator.quoted_uses:
        raise SchemaError(
            "A Quoted value lies inside a type that the guard cannot look into.",
            hint="Put it in a model, a dataclass, a TypedDict, a list, a tuple, a set or a dict.",
        )
    calls_functions = has_calls(adapter.core_schema)
    validator = SchemaValidator(defer_calls(adapter.core_schema)) if calls_functions else adapter
    return CompiledType(
        adapter,
        schema,
        translator.root,
        validator,
        translator.has_decimals,
        translator.has_class_unions,
        calls_functions,
    )
