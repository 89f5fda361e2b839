"""Compiles an output into its schema and its checks, and caches the result."""

from __future__ import annotations

import copy
import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from jsonrail._outputs._language import Language
from jsonrail._outputs._quoting import check_quoted
from jsonrail._outputs._slots import ShapeTable
from jsonrail._outputs._tools import declare, safe_name
from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail._types._tools import Tools
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import normalise

if TYPE_CHECKING:
    from pydantic import TypeAdapter

    from jsonrail._outputs._branch_types import BranchTypes
    from jsonrail._outputs._python_types import CompiledType
    from jsonrail._outputs._validators import PartType

_OUTPUTS_HINT = "Give a Pydantic model or another type, a JSON Schema dict, or a Regex, Choice, Grammar or Tagged."
_CACHED_OUTPUTS = 256


@dataclass(frozen=True, eq=False)
class CompiledOutput:
    """What the calls and the guard need to know of an output. It is shared between calls, so it is never changed."""

    #: The output as the caller gave it.
    output: Any
    #: The JSON Schema of a JSON output.
    schema: dict[str, Any] | None = None
    #: For a `Tagged` output, the compiled JSON of each tag.
    spans: tuple[CompiledOutput, ...] = ()
    #: The language of a `Regex`, `Choice` or `Grammar`.
    language: Language | None = field(default=None, repr=False)
    #: The checks that the guard makes while a JSON output arrives.
    shapes: ShapeTable | None = field(default=None, repr=False)
    #: The adapter of a Python type, and the validator that gives the final verdict.
    adapter: TypeAdapter[Any] | None = field(default=None, repr=False)
    validator: PartType | None = field(default=None, repr=False)
    python_type: CompiledType | None = field(default=None, repr=False)
    has_decimals: bool = False
    #: Whether Pydantic may have to pick between classes.
    has_class_unions: bool = False
    #: Whether some value must stand in the source text.
    has_quoted: bool = False
    #: Whether the output is or holds a function, which `Guard.finish` runs.
    calls_functions: bool = False
    #: For a `Tools` output, its tools. A typed answer is the last of them.
    tools: tuple[CompiledTool, ...] = ()

    @cached_property
    def branch_types(self) -> BranchTypes:
        from jsonrail._outputs._branch_types import BranchTypes  # It imports Pydantic.

        assert self.python_type
        return BranchTypes(self.python_type.whole, self.python_type.json_schema)


@dataclass(frozen=True, eq=False)
class CompiledTool:
    name: str
    #: The name that servers and the model see.
    sent_name: str
    description: str | None
    arguments: CompiledOutput
    is_answer: bool = False


@dataclass(frozen=True)
class _Cached:
    """An output that is looked up in a cache by `key`, since it may itself be mutable or unhashable."""

    output: Any = field(compare=False)
    key: Hashable


def compile_output(output: Any) -> CompiledOutput:
    """Compile any output. It is cheap when repeated, and raises `SchemaError` if the output cannot be used."""
    if isinstance(output, CompiledOutput):
        return output
    if isinstance(output, type) and type(output).__hash__ is type.__hash__:
        return _cache_of_class(output).current()
    if isinstance(output, Tagged):
        return _compile_tagged(output)
    if isinstance(output, Tools):
        return _compile_tools(output)
    if isinstance(output, Regex | Choice | Grammar):
        return _compile_language(output)
    if isinstance(output, Mapping | bool):
        return replace(_compile_schema(_Cached(output, _fingerprint(output))), output=output)
    if isinstance(output, str | bytes | list | tuple | int | float):
        raise SchemaError(f"A {type(output).__name__} is not an output.", hint=_OUTPUTS_HINT)
    # Literal["a", "b"] equals Literal["b", "a"], and so do unions, but the order shows in the schema.
    key = (output, repr(output))
    try:
        hash(key)
    except TypeError:
        return _TypeCache(output).current()
    return _cache_of_type(_Cached(output, key)).current()


def _compile_tagged(output: Tagged) -> CompiledOutput:
    spans = tuple(compile_output(tag.schema) for tag in output.tags)
    if any(span.schema is None for span in spans):
        raise SchemaError("A tag must hold JSON.", hint="Give each Tag a type or a JSON Schema.")
    has_quoted = any(span.has_quoted for span in spans)
    calls_functions = any(span.calls_functions for span in spans)
    return CompiledOutput(output, spans=spans, has_quoted=has_quoted, calls_functions=calls_functions)


def _compile_tools(output: Tools[Any]) -> CompiledOutput:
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
        arguments = _compile_json(declaration.arguments, f"the tool {declaration.name}")
        tools.append(CompiledTool(declaration.name, sent_name, declaration.description, arguments))
    if output.answer is not None and output.answer is not str:
        name = safe_name("final_answer", taken)
        description = "Give your answer with this, when you need no other tool."
        tools.append(CompiledTool(name, name, description, _compile_json(output.answer, "the answer"), is_answer=True))
    has_quoted = any(tool.arguments.has_quoted for tool in tools)
    calls_functions = any(tool.arguments.calls_functions for tool in tools)
    return CompiledOutput(output, tools=tuple(tools), has_quoted=has_quoted, calls_functions=calls_functions)


def _compile_json(output: Any, where: str) -> CompiledOutput:
    try:
        compiled = compile_output(output)
    except SchemaError as error:
        raise SchemaError(f"In {where}: {error.message}", pointer=error.pointer, hint=error.hint) from error
    if compiled.schema is None:
        raise SchemaError(f"In {where}: only JSON can be asked for.", hint="Give a type or a JSON Schema.")
    return compiled


@lru_cache(maxsize=_CACHED_OUTPUTS)
def _compile_language(output: Regex | Choice | Grammar) -> CompiledOutput:
    return CompiledOutput(output, language=Language(output))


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
def _compile_schema(given: _Cached) -> CompiledOutput:
    schema = _own_copy(given.output)
    tree = normalise(schema)
    shapes = ShapeTable(tree)
    return CompiledOutput(schema, schema, shapes=shapes, has_quoted=check_quoted(tree, shapes))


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
        self._latest: CompiledOutput | None = None

    def current(self) -> CompiledOutput:
        latest = self._latest
        python_type = latest.python_type if latest else None
        if not (latest and python_type and python_type.is_current):
            from jsonrail._outputs._python_types import CompiledType  # It imports Pydantic.

            python_type = CompiledType(self._output)
        elif not python_type.has_schema_hooks:
            return latest
        schema = python_type.json_schema()
        self._latest = compiled = _compile_type(_Cached((self._output, schema), _fingerprint(schema)), python_type)
        return compiled


_cache_of_class = lru_cache(maxsize=_CACHED_OUTPUTS)(_TypeCache)


@lru_cache(maxsize=_CACHED_OUTPUTS)
def _cache_of_type(given: _Cached) -> _TypeCache:
    return _TypeCache(given.output)


@lru_cache(maxsize=_CACHED_OUTPUTS)
def _compile_type(given: _Cached, compiled: CompiledType) -> CompiledOutput:
    output, schema = given.output
    shapes = ShapeTable(compiled.tree)
    return CompiledOutput(
        output,
        _own_copy(schema),
        shapes=shapes,
        adapter=compiled.adapter,
        validator=compiled.whole,
        python_type=compiled,
        has_decimals=compiled.has_decimals,
        has_class_unions=compiled.has_class_unions,
        has_quoted=check_quoted(compiled.tree, shapes),
        calls_functions=compiled.calls_functions,
    )
