"""The function tools of a program's request: how each is checked, and how it is sent.

A strict tool is held to its schema. A tool that is not strict is a description, and programs check its arguments
loosely: Pydantic takes "2" for an integer, and a time without a zone for a `date-time`. So its guard does the same.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from jsonrail._calls._modes import Mode, schema_mode
from jsonrail._calls.tools._modes import shared_target
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._output import compile_class, compile_output
from jsonrail._outputs._shapes import ShapeTable
from jsonrail._wrap._backend import KnownServer
from jsonrail._wrap._requests import ProgramRequest
from jsonrail.backends._base import JsonSchema, Profile
from jsonrail.backends._protocols import Dialect, Fields, is_self_hosted
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import Node, normalise, walk

#: The schema of a format or a tool that gives none.
ANY_OBJECT = {"type": "object"}
#: The strings that stand for a value of each type.
_STRING_FORMS = {
    "integer": r"[+-]?[0-9]+(?:\.0+)?",
    "number": r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?",
    "boolean": r"[Tt]rue|[Ff]alse",
}


@dataclass(frozen=True)
class CheckedTool:
    """A tool whose calls are checked."""

    #: The tool as the program wrote it, in one flat object.
    fields: Fields
    #: Its schema or type to the letter.
    exact: JsonOutput
    #: What its arguments have to pass, which is looser if the tool is not strict.
    required: JsonOutput


class ProgramTools:
    """The request's function tools. Those that are not `checked` go to the server, and come back, as they are."""

    def __init__(self, request: ProgramRequest, types: Mapping[str, type], server: KnownServer) -> None:
        self._server = server
        self.names = Counter(function["name"] for function in request.functions)
        self.checked: dict[str, CheckedTool] = {}
        declared_elsewhere = request.names_declared_elsewhere
        for fields in request.functions:
            name = fields["name"]
            if self.names[name] > 1 or name in declared_elsewhere:
                continue  # Only the server knows which declaration counts.
            try:
                self.checked[name] = _checked_tool(fields, types.get(name))
            except SchemaError as error:
                self._warn(name, error)

    def modes(self, profile: Profile, dialect: Dialect, *, structure_only: bool) -> dict[str, Mode]:
        """The mode of each tool that this server will enforce.

        At first each has the server's whole limits, as it had unwrapped. After a refusal, they share them.
        """
        names = [name for name, function in self.checked.items() if _is_enforced(function.fields, dialect)]
        if names and structure_only:
            profile = replace(profile, target=shared_target(profile, len(names)))
        modes = {}
        for name in names:
            function = self.checked[name]
            try:
                mode = schema_mode(function.exact, profile, structure_only=structure_only)
            except SchemaError as error:
                del self.checked[name]
                self._warn(name, error)
            else:
                modes[name] = replace(mode, compiled=function.required)
        return modes

    def to_send(self, modes: Mapping[str, Mode]) -> Iterator[Fields]:
        """The checked tools as one request has them."""
        for name, function in self.checked.items():
            constraint = modes[name].constraint if name in modes else None
            if isinstance(constraint, JsonSchema):
                # vLLM and SGLang enforce only a strict tool, even if `tool_choice` names it.
                yield {**function.fields, "parameters": constraint.schema, "strict": True}
            elif function.fields.get("strict") and function.fields.get("parameters"):
                yield {**function.fields, "strict": False}

    def _warn(self, name: str, error: SchemaError) -> None:
        self._server.warn_once(f"The tool {name!r} goes through unchecked. {error.message}")


def _checked_tool(fields: Fields, model: type | None) -> CheckedTool:
    parameters = fields.get("parameters") or ANY_OBJECT
    if not isinstance(parameters, Mapping):
        raise SchemaError("Its parameters are not a JSON Schema.")
    exact = compile_class(model, parameters) if model else compile_output(parameters)
    assert isinstance(exact, JsonOutput)
    if model or fields.get("strict") or exact.has_quoted:
        return CheckedTool(fields, exact, exact)
    return CheckedTool(fields, exact, replace(exact, shapes=_loose_shapes(json.dumps(exact.schema, default=str))))


def _is_enforced(fields: Fields, dialect: Dialect) -> bool:
    """Hosted APIs are asked to enforce only the tools that the program made strict, since they refuse many schemas."""
    if not fields.get("parameters"):
        return False
    return bool(fields.get("strict")) or (is_self_hosted(dialect) and dialect.quirks.enforces_tools)


@lru_cache(maxsize=256)
def _loose_shapes(schema_text: str) -> ShapeTable:
    tree = normalise(json.loads(schema_text))
    nodes = walk(tree)
    # Loosening a condition would forbid more, and not less.
    conditions = tuple(condition for node in nodes for condition in (node.not_, node.if_) if condition)
    in_conditions = set(walk(Node(all_of=conditions)))
    for node in nodes:
        if node not in in_conditions:
            _loosen(node)
    return ShapeTable(tree)


def _loosen(node: Node) -> None:
    node.format = None
    if node.one_of and not node.any_of:
        # Branches that were told apart by a format or a type may now both fit.
        node.any_of, node.one_of = node.one_of, ()
    if node.enum:
        node.enum = (*node.enum, *(json.dumps(value) for value in node.enum if isinstance(value, int | float)))
    patterns = [pattern for kind, pattern in _STRING_FORMS.items() if kind in (node.types or ())]
    if node.types and patterns and "string" not in node.types:
        node.types |= {"string"}
        node.pattern, node.min_length, node.max_length = f"^(?:{'|'.join(patterns)})$", 0, None
