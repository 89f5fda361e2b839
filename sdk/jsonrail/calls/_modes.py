"""The forms in which an output can be asked for, from the most constrained to the least."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import jsonrail_schema as tools  # Its names load on first use, which keeps importing `Client` quick.
from jsonrail._compiling._output import CompiledOutput, compile_output
from jsonrail._types._outputs import Choice, Grammar, Regex, Tagged
from jsonrail._types._result import ModeName
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema, Profile


@dataclass(frozen=True)
class Mode:
    """One way to ask: what the server enforces, and how to read what comes back."""

    name: ModeName
    #: What the reply is checked against: the caller's output, or the JSON Schema that stands in for it.
    compiled: CompiledOutput
    constraint: Constraint | None = None
    #: The reply has this plan's shape. A `Tagged` has one for each tag.
    plan: tools.Plan | tuple[tools.Plan, ...] | None = None

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(repr(self.constraint).encode()).digest()


def modes(compiled: CompiledOutput, profile: Profile) -> Iterator[Mode]:
    """The step-down ladder. It is lazy, since most calls need only the first rung. The last has no constraint."""
    output = compiled.output
    if compiled.schema is not None:
        yield from _schema_modes(compiled, profile)
        if JsonObject in profile.takes and _is_object(compiled):
            yield Mode("json", compiled, JsonObject())
    elif isinstance(output, Tagged):
        if Tagged in profile.takes:
            yield _tagged_mode(compiled, output, profile)
    elif type(output) in profile.takes:
        yield Mode("full", compiled, output)
    elif isinstance(output, Choice):
        yield from _schema_modes(compile_output({"type": "string", "enum": list(output.options)}), profile)
    yield Mode("prompt", compiled)


def tightened(mode: Mode, profile: Profile) -> Mode | None:
    """The same form as a grammar or regex, which leaves no room for endless whitespace or digits."""
    if not isinstance(mode.constraint, JsonSchema) or not profile.unbounded_padding:
        return None
    schema = mode.constraint.schema
    try:
        if Grammar in profile.takes:
            return replace(mode, name="grammar", constraint=Grammar(tools.to_gbnf(schema), "gbnf"))
        if Regex in profile.takes and tools.estimate_cost(pattern := tools.to_regex(schema)).quick:
            return replace(mode, name="grammar", constraint=Regex(pattern))
    except tools.SchemaError:
        pass  # Too large for an emitter, so the caller steps down instead.
    return None


def schema_mode(compiled: CompiledOutput, profile: Profile, *, structure_only: bool = False) -> Mode:
    assert compiled.schema is not None
    plan = tools.simplify(compiled.schema, profile.target, structure_only=structure_only)
    return Mode("structure" if structure_only else "full", compiled, JsonSchema(plan.schema), plan)


def _schema_modes(compiled: CompiledOutput, profile: Profile) -> Iterator[Mode]:
    # Rewriting also finds schemas that nothing satisfies, so it runs even when its result cannot be sent.
    full = schema_mode(compiled, profile)
    if JsonSchema in profile.takes:
        yield full
        if (structure := schema_mode(compiled, profile, structure_only=True)).constraint != full.constraint:
            yield structure


def _tagged_mode(compiled: CompiledOutput, output: Tagged, profile: Profile) -> Mode:
    plans = tuple(tools.simplify(span.schema, profile.target) for span in compiled.spans if span.schema is not None)
    constraint = Tagged(
        *(replace(tag, schema=plan.schema) for tag, plan in zip(output.tags, plans, strict=True)),
        triggers=output.triggers,
        at_least_one=output.at_least_one,
        stop_after_first=output.stop_after_first,
    )
    return Mode("full", compiled, constraint, plans)


def _is_object(compiled: CompiledOutput) -> bool:
    schema = compiled.schema
    return isinstance(schema, dict) and schema.get("type", "object" if "properties" in schema else None) == "object"
