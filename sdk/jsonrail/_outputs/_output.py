"""Compiles an output into its schema and its checks, and caches the result."""

from __future__ import annotations

import copy
import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jsonrail._outputs._kinds import CompiledOutput, CompiledTool, JsonOutput, TaggedOutput, TextOutput, ToolsOutput
from jsonrail._outputs._quoting import check_quoted
from jsonrail._outputs._shapes import ShapeTable
from jsonrail._outputs._tools import declare, is_hashable, safe_name
from jsonrail._types._outputs import OUTPUTS_HINT, Choice, Grammar, Regex, Tagged
from jsonrail._types._tools import Tools
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import normalise

if TYPE_CHECKING:
    from jsonrail._outputs._python_types import CompiledType

_CACHED_OUTPUTS = 256


@dataclass(frozen=True)
class _Cached:
    """An output or a schema that is looked up in a cache by `key`, since it may itself be mutable or unhashable."""

    output: Any = field(compare=False)
    key: Hashable


def compile_output(output: Any) -> CompiledOutput:
    """Compile any output. It is cheap when repeated, and raises `SchemaError` if the output cannot be used."""
    if isinstance(output, CompiledOutput):
        return output
    if isinstance(output, type) and type(output).__hash__ is type.__hash__:
        return _cache_of_class(output).current()
    if isinstance(output, Tagged):
        return TaggedOutput(output, [compile_json(tag.schema, f"the tag {tag.begin}") for tag in output.tags])
    if isinstance(output, Tools):
        return _compile_tools(output)
    if isinstance(output, Regex | Choice | Grammar):
        return _compile_text(output)
    if isinstance(output, Mapping | bool):
        return _compile_schema(_Cached(output, _fingerprint(output)))
    if isinstance(output, str | bytes | list | tuple | int | float):
        raise SchemaError(f"A {type(output).__name__} is not an output.", hint=OUTPUTS_HINT)
    # Literal["a", "b"] equals Literal["b", "a"], and so do unions, but the order shows in the schema.
    key = (output, repr(output))
    return (_cache_of_type(_Cached(output, key)) if is_hashable(key) else _TypeCache(output)).current()


def compile_class(output: type, schema: Mapping[str, Any]) -> JsonOutput:
    """Compile a class whose schema the caller has made already. Its hooks might say something else by now."""
    return _cache_of_class(output).current(schema)


def _compile_tools(output: Tools[Any]) -> ToolsOutput:
    declarations = [declare(tool) for tool in output.tools]
    names = [declaration.name for declaration in declarations]
    for name in names:
        if names.count(name) > 1:
            raise SchemaError(f"Two tools are named {name}.", hint="Rename one, since a call has only the name.")
    # A name that needs no change keeps it, even if another name would be changed into it.
    taken = {name for name in names if safe_name(name) == name}
    tools = []
    for declaration in declarations:
        sent_name = declaration.name if declaration.name in taken else safe_name(declaration.name, taken)
        taken.add(sent_name)
        arguments = compile_json(declaration.arguments, f"the tool {declaration.name}")
        tools.append(
            CompiledTool(
                declaration.name, sent_name, declaration.description, arguments, cache_control=declaration.cache_control
            )
        )
    if output.answer is not None and output.answer is not str:
        name = safe_name("final_answer", taken)
        description = "Give your answer with this, when you need no other tool."
        tools.append(CompiledTool(name, name, description, compile_json(output.answer, "the answer"), is_answer=True))
    return ToolsOutput(output, tools)


def compile_json(output: Any, where: str) -> JsonOutput:
    """Compile an output that must be JSON. `where` names its place, for the error."""
    try:
        compiled = compile_output(output)
    except SchemaError as error:
        raise SchemaError(f"In {where}: {error.message}", pointer=error.pointer, hint=error.hint) from error
    if not isinstance(compiled, JsonOutput):
        raise SchemaError(f"In {where}: only JSON can be asked for.", hint="Give a type or a JSON Schema.")
    return compiled


_compile_text = lru_cache(maxsize=_CACHED_OUTPUTS)(TextOutput)


def _fingerprint(schema: Mapping[str, Any] | bool) -> str:
    def spell(other: Any) -> Any:
        # The list keeps an object apart from a string that happens to equal its repr.
        return dict(other) if isinstance(other, Mapping) else [repr(other)]

    try:
        return json.dumps(schema, default=spell)
    except (TypeError, ValueError, RecursionError) as error:
        hint = "Use string keys, and $ref for recursion."
        raise SchemaError(f"The schema is not JSON data: {error}.", hint=hint) from error


@lru_cache(maxsize=_CACHED_OUTPUTS)
def _compile_schema(given: _Cached) -> JsonOutput:
    schema = _own_copy(given.output)
    tree = normalise(schema)
    shapes = ShapeTable(tree)
    return JsonOutput(schema, schema, shapes, check_quoted(tree, shapes))


def _own_copy(schema: Mapping[str, Any] | bool) -> dict[str, Any]:
    """The schema as a dict that the caller cannot change afterwards."""
    if isinstance(schema, bool):
        return {} if schema else {"not": {}}
    try:
        return copy.deepcopy(dict(schema))
    except (TypeError, RecursionError) as error:
        raise SchemaError(f"The schema cannot be copied: {error}.", hint="Give it as plain, shallower data.") from error


class _TypeCache:
    """The compiled forms of one Python type: one for each schema that the caller's hooks have lately made of it."""

    def __init__(self, output: Any) -> None:
        self._output = output
        self._latest: JsonOutput | None = None

    def current(self, made: Mapping[str, Any] | None = None) -> JsonOutput:
        latest = self._latest
        python_type = latest.python_type if latest else None
        if not (latest and python_type and python_type.is_current):
            from jsonrail._outputs._python_types import CompiledType  # It imports Pydantic.

            python_type = CompiledType(self._output)
        elif not python_type.has_schema_hooks:
            return latest
        schema = made if made and python_type.has_schema_hooks else python_type.json_schema()
        self._latest = compiled = _compile_type(_Cached(schema, _fingerprint(schema)), python_type)
        return compiled


_cache_of_class = lru_cache(maxsize=_CACHED_OUTPUTS)(_TypeCache)


@lru_cache(maxsize=_CACHED_OUTPUTS)
def _cache_of_type(given: _Cached) -> _TypeCache:
    return _TypeCache(given.output)


@lru_cache(maxsize=_CACHED_OUTPUTS)
def _compile_type(schema: _Cached, python_type: CompiledType) -> JsonOutput:
    shapes = ShapeTable(python_type.tree)
    has_quoted = check_quoted(python_type.tree, shapes)
    return JsonOutput(
        python_type.output,
        _own_copy(schema.output),
        shapes,
        has_quoted,
        python_type,
        calls_functions=python_type.calls_functions,
        has_validators=python_type.has_validators,
        is_python_type=True,
        has_decimals=python_type.has_decimals,
    )
