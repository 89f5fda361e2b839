"""Compiling a Python type. This module imports Pydantic, so it is loaded only when an output needs it.

Compiling is slow, so the result is cached. But the caller's own code may have a say in a schema, and may say something
else in the next call, such as another tenant's labels. So a `CompiledType` knows how far it may be used again.
"""

from __future__ import annotations

import copy
import inspect
import typing
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError as CoreSchemaError

from jsonrail._outputs._core import Core, quoted_uses, walk_core
from jsonrail._outputs._partial_types import Place
from jsonrail._outputs._translate import Translator
from jsonrail._outputs._type_schema import TightSchema
from jsonrail._outputs._validators import PartType, has_calls
from jsonrail._types._outputs import OUTPUTS_HINT
from jsonrail_schema import SchemaError

#: What Pydantic raises for a type that it cannot use.
_REFUSALS = (PydanticUserError, PydanticUndefinedAnnotation, CoreSchemaError, TypeError, RecursionError)
#: The keys of a core schema's metadata that list the functions which make its JSON Schema.
_HOOK_LISTS = ("pydantic_js_functions", "pydantic_js_annotation_functions")


class CompiledType:
    """A Python type with its validator. Raises `SchemaError` if Pydantic cannot use the type."""

    def __init__(self, output: Any) -> None:
        if hasattr(type(output), "__pydantic_core_schema__") or hasattr(type(output), "__dataclass_fields__"):
            raise SchemaError(
                f"An instance of {type(output).__name__} is not an output.", hint="Pass the class itself."
            )
        self.output = output
        with self._refusing():
            self.adapter: TypeAdapter[Any] = output if isinstance(output, TypeAdapter) else TypeAdapter(output)
            self.adapter.rebuild()
            root = self.adapter.core_schema
            translator = Translator(root)
        if not quoted_uses(root) <= translator.quoted_uses:
            raise SchemaError(
                "A Quoted value lies inside a type that the guard cannot look into.",
                hint="Put it in a model, a dataclass, a TypedDict, a list, a tuple, a set or a dict.",
            )
        #: The tree for the guard's early checks.
        self.tree = translator.root
        self.has_decimals = translator.has_decimals
        #: Whether Pydantic may have to pick between classes.
        self.has_class_unions = translator.has_class_unions
        self.calls_functions = has_calls(root)
        #: It gives the final verdict.
        self.whole = PartType.of_adapter(self.adapter)

        schemas = list(walk_core(root))
        self.has_validators = any(map(_runs_python, schemas))
        classes = {schema["cls"] for schema in schemas if "cls" in schema}
        self._built_from = [(cls, vars(cls).get("__pydantic_core_schema__")) for cls in classes]
        self._has_type_hooks = any(map(_has_core_schema_hook, _parts_built_anew(output)))
        metadata = [schema.get("metadata") or {} for schema in schemas]
        configs = [getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {}) for cls in classes]
        extras = [entries.get("pydantic_js_extra") for entries in metadata]
        extras += [config.get("json_schema_extra") for config in configs]
        hooks = [hook for entries in metadata for key in _HOOK_LISTS for hook in entries.get(key, ())]
        #: Whether the caller's own code takes part in `json_schema`, which must then run for each call.
        self.has_schema_hooks = any(map(_is_callers, [*hooks, *extras, getattr(output, "model_json_schema", None)]))
        self._extras = [extra for extra in extras if isinstance(extra, dict)]
        self._extras_as_seen = copy.deepcopy(self._extras)

    @cached_property
    def place(self) -> Place:
        """How an unfinished value of the type is shown."""
        return Place(self.whole)

    @property
    def is_current(self) -> bool:
        """Whether compiling the type again would give the same, since no class has been rebuilt or changed."""
        if self._has_type_hooks or self._extras != self._extras_as_seen:
            return False
        return all(vars(cls).get("__pydantic_core_schema__") is schema for cls, schema in self._built_from)

    def json_schema(self, generator: type[GenerateJsonSchema] = TightSchema) -> dict[str, Any]:
        """The JSON Schema to send."""
        with self._refusing():
            override: Any = getattr(self.output, "model_json_schema", None)
            if not (isinstance(self.output, type) and _is_callers(override)):
                return self.adapter.json_schema(schema_generator=generator)
            try:
                inspect.signature(override).bind(schema_generator=generator)
            except TypeError:
                return dict(override())
            return dict(override(schema_generator=generator))

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except _REFUSALS as error:
            reason = " ".join(str(getattr(error, "message", error)).split())[:300].removesuffix(".")
            raise SchemaError(f"Pydantic cannot use {self.output!r:.100}: {reason}.", hint=OUTPUTS_HINT) from error


def _is_callers(function: Any) -> bool:
    """Whether this is a function that is neither Pydantic's nor ours."""
    while isinstance(function, partial):
        function = function.func
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    return callable(function) and package not in ("pydantic", "jsonrail")


def _runs_python(schema: Core) -> bool:
    """Whether validating by this core schema may call a function, a method or a default factory."""
    if schema.get("post_init") or schema.get("custom_init") or "function" in schema:
        return True
    if schema["type"] == "enum":
        return bool(schema["cls"]._missing_.__module__ != "enum")
    return any(callable(value) and value not in (list, dict, set) for key, value in schema.items() if key != "cls")


def _has_core_schema_hook(part: Any) -> bool:
    hook = getattr(part, "get_pydantic_core_schema", None) or getattr(part, "__get_pydantic_core_schema__", None)
    return _is_callers(hook)


def _parts_built_anew(output: Any) -> Iterator[Any]:
    """The types and annotations that each `TypeAdapter` of a type reads again. A model has read its own for good."""
    parts = {id(output): output}
    todo = [output]
    for part in todo:
        if isinstance(part, type) and issubclass(type(part), type(BaseModel)):
            continue
        yield part
        inner = [*typing.get_args(part), typing.get_origin(part), getattr(part, "__value__", None)]
        if isinstance(part, type) or inspect.isfunction(part):
            with suppress(NameError, TypeError):  # Only Pydantic can resolve a name that is local to a function.
                inner += typing.get_type_hints(part, include_extras=True).values()
        todo += [each for each in inner if id(each) not in parts]
        parts |= {id(each): each for each in inner}
