"""The modes in which tools can be offered, from the most constrained to the least.

| Mode | The request has |
|---|---|
| "full" | The server's own tools, strict, with rewritten schemas, and a call is required where one is due |
| "structure" | The server's own tools, with no demand on it to enforce anything |
| "grammar" | The tools in the prompt, and a constraint that enforces their tags |
| "prompt" | The tools in the prompt |
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from jsonrail._calls._modes import Mode, and_as_grammar
from jsonrail._calls.prompting._tool_history import END_TAG, TRIGGER, begin_tag
from jsonrail._outputs._kinds import CompiledOutput, CompiledTool
from jsonrail._types._outputs import Tag, Tagged
from jsonrail.backends._base import Profile, ToolDefinition
from jsonrail_schema import Plan, simplify
from jsonrail_schema._for_sdk import Target, rules_of


def tool_modes(compiled: CompiledOutput, profile: Profile) -> Iterator[Mode]:
    """Yield the modes. Each has one plan for each tool."""
    if profile.takes_tools:
        plans = _plans(compiled.tools, shared_target(profile, len(compiled.tools)))
        yield Mode("full", compiled, plan=plans, tools=_definitions(compiled.tools, plans, strict=True))
        # Rewriting keeps the schemas safe for a server that compiles them even when it is not asked to.
        yield Mode("structure", compiled, plan=plans, tools=_definitions(compiled.tools, plans, strict=False))
    if Tagged in profile.takes:
        plans = _plans(compiled.tools, rules_of(profile.target))
        tags = tagged(compiled.tools, [plan.schema for plan in plans], at_least_one=needs_a_call(compiled))
        yield from and_as_grammar(Mode("grammar", compiled, tags, plans), profile)
    yield Mode("prompt", compiled)


def needs_a_call(compiled: CompiledOutput) -> bool:
    """Only an answer in free text is not a call."""
    return compiled.output.answer is not str


def tagged(tools: Sequence[CompiledTool], schemas: Sequence[Any], *, at_least_one: bool = False) -> Tagged:
    tags = [Tag(begin_tag(tool.sent_name), schema, END_TAG) for tool, schema in zip(tools, schemas, strict=True)]
    return Tagged(*tags, triggers=[TRIGGER], at_least_one=at_least_one)


def describe_tools(mode: Mode) -> str:
    """Tell a model that is sent no tools what they are, and how to call them."""
    tools = mode.compiled.tools
    schemas = [tool.arguments.schema for tool in tools]
    if isinstance(mode.plan, tuple):
        schemas = list(map(_shown_schema, tools, mode.plan))
    lines = ["You can call these tools:"]
    for tool, schema in zip(tools, schemas, strict=True):
        described = {"name": tool.sent_name, "description": tool.description or "", "parameters": schema}
        lines.append(json.dumps(described, ensure_ascii=False, default=float))
    lines.append(
        f'To call one, write {begin_tag("NAME")}{{"parameter": value, ...}}{END_TAG}. You may write several calls.'
    )
    if needs_a_call(mode.compiled):
        lines.append("Reply with at least one call, and nothing else.")
    else:
        lines.append("After your calls, stop and wait for their results. If you need no tool, answer in plain text.")
    return "\n".join(lines)


def _plans(tools: Sequence[CompiledTool], target: Target) -> tuple[Plan, ...]:
    # Arguments are an object on every server, so an answer that is a list or a number is wrapped in one.
    target = replace(target, object_root=True)
    return tuple(simplify(tool.arguments.schema or {}, target) for tool in tools)


def shared_target(profile: Profile, count: int) -> Target:
    """A server's limits hold for all the schemas of a request together, so each tool gets an equal share."""
    target = rules_of(profile.target)
    limits = target.limits
    names = ("properties", "enum_values", "characters", "optional", "unions")
    return replace(target, limits=replace(limits, **{name: getattr(limits, name) / count for name in names}))


def _definitions(tools: Sequence[CompiledTool], plans: Sequence[Plan], *, strict: bool) -> tuple[ToolDefinition, ...]:
    definitions = []
    for tool, plan in zip(tools, plans, strict=True):
        original = ToolDefinition(tool.name, _shown_schema(tool, plan), tool.description)
        definitions.append(
            ToolDefinition(tool.sent_name, plan.schema, tool.description, strict, original, tool.cache_control)
        )
    return tuple(definitions)


def _shown_schema(tool: CompiledTool, plan: Plan) -> Any:
    """The caller's own schema wherever it still describes the reply, since a rewrite changes what a model decides."""
    return plan.schema if plan.reshapes else tool.arguments.schema
