"""The forms in which an output can be asked for, from the most constrained to the least."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import jsonrail_schema as tools  # Its names load on first use, which keeps importing `Client` quick.
from jsonrail._outputs import Choice, Grammar, Regex, Tagged
from jsonrail._result import Mode
from jsonrail._spec import Spec, resolve
from jsonrail.backends._base import Constraint, JsonObject, JsonSchema, Profile


@dataclass(frozen=True)
class Form:
    """One way to ask: what the server enforces, and how to read what comes back."""

    mode: Mode
    #: What the reply is checked against: the caller's output, or the JSON Schema that stands in for it.
    spec: Spec
    constraint: Constraint | None = None
    #: The reply has this plan's shape. A `Tagged` has one for each tag.
    plan: tools.Plan | tuple[tools.Plan, ...] | None = None

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(repr(self.constraint).encode()).digest()


def forms(spec: Spec, profile: Profile) -> Iterator[Form]:
    """The step-down ladder. It is lazy, since most calls need only the first rung. The last has no constraint."""
    output = spec.output
    if spec.schema is not None:
        yield from _schema_forms(spec, profile)
        if JsonObject in profile.takes and _is_object(spec):
            yield Form("json", spec, JsonObject())
    elif isinstance(output, Tagged):
        if Tagged in profile.takes:
            yield _tagged_form(spec, output, profile)
    elif type(output) in profile.takes:
        yield Form("full", spec, output)
    elif isinstance(output, Choice):
        yield from _schema_forms(resolve({"type": "string", "enum": list(output.options)}), profile)
    yield Form("prompt", spec)


def tightened(form: Form, profile: Profile) -> Form | None:
    """The same form as a grammar or regex, which leaves no room for endless whitespace or digits."""
    if not isinstance(form.constraint, JsonSchema) or profile.target == "local":
        return None
    schema = form.constraint.schema
    try:
        if Grammar in profile.takes:
            return replace(form, mode="grammar", constraint=Grammar(tools.to_gbnf(schema), "gbnf"))
        if Regex in profile.takes and tools.estimate_cost(pattern := tools.to_regex(schema)).quick:
            return replace(form, mode="grammar", constraint=Regex(pattern))
    except tools.SchemaError:
        pass  # Too large for an emitter, so the caller steps down instead.
    return None


def schema_form(spec: Spec, profile: Profile, *, structure_only: bool = False) -> Form:
    assert spec.schema is not None
    plan = tools.simplify(spec.schema, profile.target, structure_only=structure_only)
    return Form("structure" if structure_only else "full", spec, JsonSchema(plan.schema), plan)


def _schema_forms(spec: Spec, profile: Profile) -> Iterator[Form]:
    # Rewriting also finds schemas that nothing satisfies, so it runs even when its result cannot be sent.
    full = schema_form(spec, profile)
    if JsonSchema in profile.takes:
        yield full
        if (structure := schema_form(spec, profile, structure_only=True)).constraint != full.constraint:
            yield structure


def _tagged_form(spec: Spec, output: Tagged, profile: Profile) -> Form:
    plans = tuple(tools.simplify(span.schema, profile.target) for span in spec.spans if span.schema is not None)
    constraint = Tagged(
        *(replace(tag, schema=plan.schema) for tag, plan in zip(output.tags, plans, strict=True)),
        triggers=output.triggers,
        at_least_one=output.at_least_one,
        stop_after_first=output.stop_after_first,
    )
    return Form("full", spec, constraint, plans)


def _is_object(spec: Spec) -> bool:
    schema = spec.schema
    return isinstance(schema, dict) and schema.get("type", "object" if "properties" in schema else None) == "object"
