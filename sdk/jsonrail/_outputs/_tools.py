"""Reads a tool, in any of the forms that `Tools` takes, into a name, a description and the type of its arguments."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired

from typing_extensions import TypedDict

from jsonrail_schema import SchemaError

_FORMS_HINT = "A tool is a function, a Pydantic model, or a dict in OpenAI's, Anthropic's or MCP's form."
#: Where a tool's dict holds its JSON Schema: OpenAI's key, Anthropic's and MCP's.
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_FORBIDDEN_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Declaration:
    name: str
    description: str | None
    #: A type or a JSON Schema.
    arguments: Any
    cache_control: Mapping[str, Any] | None = None


def declare(tool: Any) -> Declaration:
    if isinstance(tool, Mapping):
        return _declare_dict(tool)
    if isinstance(tool, type):
        # A class without a docstring must not inherit its base's.
        return Declaration(tool.__name__, inspect.cleandoc(vars(tool).get("__doc__") or "") or None, tool)
    if hasattr(tool, "inputSchema") and hasattr(tool, "name"):  # This is the `Tool` of the mcp package.
        return Declaration(tool.name, getattr(tool, "description", None), tool.inputSchema)
    if callable(tool):
        return _declare_function(tool) if is_hashable(tool) else _declare_function.__wrapped__(tool)
    raise SchemaError(f"A {type(tool).__name__} is not a tool.", hint=_FORMS_HINT)


def safe_name(name: str, taken: Container[str] = ()) -> str:
    """Return a name that every server allows, and that is not one of those `taken`."""
    base = _FORBIDDEN_IN_NAME.sub("_", name)
    if not re.match(r"[A-Za-z_]", base):
        base = f"_{base}"
    safe, number = base[:_LONGEST_NAME], 1
    while safe in taken:
        number += 1
        suffix = f"_{number}"
        safe = base[: _LONGEST_NAME - len(suffix)] + suffix
    return safe


def _declare_dict(tool: Mapping[str, Any]) -> Declaration:
    function = tool.get("function", tool)
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str) and function["name"]):
        raise SchemaError("A tool that is given as a dict has no name.", hint=_FORMS_HINT)
    schemas = [function[key] for key in _SCHEMA_KEYS if function.get(key)]
    if not schemas and function.get("type", "function") not in ("function", "custom"):
        raise SchemaError(
            f"{function['name']} has the type {function['type']!r}, and is no function.", hint=_FORMS_HINT
        )
    schema = schemas[0] if schemas else _NO_ARGUMENTS
    if not isinstance(schema, Mapping):
        raise SchemaError(f"The parameters of {function['name']} are not a JSON Schema.", hint=_FORMS_HINT)
    cache_control = tool.get("cache_control") or function.get("cache_control")
    return Declaration(function["name"], function.get("description"), {"type": "object", **schema}, cache_control)


@functools.lru_cache(maxsize=256)
def _declare_function(function: Callable[..., Any]) -> Declaration:
    """Describe the parameters by a TypedDict, so that validating a call does not run the function."""
    import docstring_parser
    from pydantic import ConfigDict, with_config

    # The model is not asked for the arguments that a partial has bound.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    named = function.func if isinstance(function, functools.partial) else function
    name = getattr(named, "__name__", type(named).__name__)
    if name == "<lambda>":
        raise SchemaError("A lambda has no name by which the model could call it.", hint="Define a function.")
    try:
        signature = inspect.signature(function, eval_str=True)
    except (NameError, AttributeError, TypeError, ValueError) as error:
        hint = "Its annotations must name types that its module defines or imports."
        raise SchemaError(f"The parameters of {name} cannot be read: {error}.", hint=hint) from error

    docstring = docstring_parser.parse(inspect.getdoc(named) or "")
    descriptions = {parameter.arg_name: parameter.description for parameter in docstring.params}
    fields = {
        parameter.name: _field(name, parameter, descriptions.get(parameter.name))
        for parameter in signature.parameters.values()
        if parameter.name not in bound and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    arguments = with_config(ConfigDict(extra="forbid"))(TypedDict(name, fields))  # type: ignore[operator]
    return Declaration(name, (docstring.description or "").strip() or None, arguments)


def _field(function_name: str, parameter: inspect.Parameter, description: str | None) -> Any:
    from pydantic import Field, PydanticUserError, TypeAdapter
    from pydantic.fields import FieldInfo

    place = f"The parameter {parameter.name} of {function_name}"
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise SchemaError(f"{place} is positional only.", hint="A model gives its arguments by name.")
    annotation: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
    try:
        # The annotation is tried as a field, since Pydantic warns of an alias anywhere else.
        TypeAdapter(TypedDict(function_name, {parameter.name: annotation})).json_schema()  # type: ignore[operator]
    except PydanticUserError as error:
        hint = "Give it a type that JSON can hold, or bind it with functools.partial."
        raise SchemaError(f"{place} cannot be described to a model.", hint=hint) from error

    if description:
        annotation = Annotated[annotation, Field(description=description)]
    default = parameter.default
    if default is parameter.empty:
        return annotation
    if isinstance(default, FieldInfo):
        return Annotated[annotation, default]
    if default is None or isinstance(default, str | int | float):
        # The model is told the default. It is not filled in, since the function does that.
        annotation = Annotated[annotation, Field(json_schema_extra={"default": default})]
    return NotRequired[annotation]


def is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
