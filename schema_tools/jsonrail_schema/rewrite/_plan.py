"""`simplify`, and the plans that it returns."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.flattening._changes import Change
from jsonrail_schema.flattening._flatten import flatten
from jsonrail_schema.reading._document import snapshot
from jsonrail_schema.reading._tree import Node, Schema, normalise, walk
from jsonrail_schema.rewrite._decode import Family
from jsonrail_schema.rewrite._encode import encode
from jsonrail_schema.rewrite._events import Builder
from jsonrail_schema.rewrite._lower import Lowerer
from jsonrail_schema.rewrite._render import render
from jsonrail_schema.rewrite._tags import tag_conflicts
from jsonrail_schema.rewrite._targets import TARGETS, Target
from jsonrail_schema.rewrite._wire import Wire, nesting, options
from jsonrail_schema.values._sink import Sink
from jsonrail_schema.values._values import feed_value

CACHED_PLANS = 256
#: Definitions that all refer to one another have no depth to speak of, and unfolding them only bloats the schema.
_MAX_UNFOLDED_LOOPS = 12


class Plan:
    """A schema in the form that one target takes, and the way between the two shapes. It never changes."""

    def __init__(self, target: str, wire: Wire, schema: dict[str, Any], changes: tuple[Change, ...]) -> None:
        self._target = target
        self._wire = wire
        self._text = json.dumps(schema)
        self._changes = changes
        self._family = Family(wire)

    def __repr__(self) -> str:
        return f"<Plan for {self._target}, {len(self._changes)} changes>"

    @property
    def target(self) -> str:
        return self._target

    @property
    def schema(self) -> dict[str, Any]:
        """What to send. Each access gives a copy of its own."""
        schema: dict[str, Any] = json.loads(self._text)
        return schema

    @property
    def changes(self) -> tuple[Change, ...]:
        """Every way in which `schema` differs from the original."""
        return self._changes

    def encode(self, value: Any) -> Any:
        """A JSON value in the wire's shape, for few-shot examples. Keys that the form cannot hold are left out."""
        return encode(self._wire, value)

    def decode(self, wire_value: Any) -> Any:
        """A JSON value back in the caller's shape. It still has to be validated against the original schema."""
        builder = Builder()
        feed_value(wire_value, self.decoder(builder))
        return builder.value

    @property
    def _reshapes(self) -> bool:
        """Whether a reply in the wire's shape has to be decoded."""
        return self._family._root is not None

    def starts_as(self, token: str) -> bool:
        """Whether the wire's root may have this JSON type, for the guard; not public."""
        return any(option.token == token for option in options(self._wire))

    def decoder(self, sink: Sink) -> Sink:
        """`decode` piece by piece, for the guard; not public. It is `sink` itself if the two shapes are the same."""
        return self._family.decoder(sink)


def simplify(schema: Schema, target: str | Target = "generic", *, structure_only: bool = False) -> Plan:
    """Rewrite a JSON Schema for a server: a dialect's name, or "local".

    With `structure_only`, value constraints are all left to the client, for a server that refused the full form.
    Raises `SchemaError` if the schema is malformed, past a limit, or cannot be satisfied.
    """
    if isinstance(target, str):
        target = TARGETS.get(target, target)
    if not isinstance(target, Target):
        raise SchemaError(f"There is no target {target!r}.", hint=f"Use one of {', '.join(TARGETS)}.")
    copy = snapshot(schema)
    # Unlike ==, repr tells 1 from True and one order of properties from another.
    return _plan(_Source(hashlib.blake2b(ascii(copy).encode()).digest(), copy), target, structure_only)


@dataclass(frozen=True)
class _Source:
    digest: bytes
    schema: Any = field(compare=False)


@lru_cache(maxsize=CACHED_PLANS)
def _plan(source: _Source, target: Target, structure_only: bool) -> Plan:
    if structure_only:
        target = target.structure_only()
    root = normalise(source.schema)
    wire, changes = _fit(root, target.for_keys(len({key for node in walk(root) for key in node.properties})))
    return Plan(target.name, wire, render(wire, target), tuple(dict.fromkeys(changes)))


def _fit(root: Node, goal: Target) -> tuple[Wire, list[Change]]:
    """Lower with ever tighter settings until the result is within the limits. The first try nearly always is."""
    target, by_depth = goal, False
    flattened = cache(partial(flatten, root))
    while True:
        lowerer = Lowerer(flattened(fold=target.lean), target, by_depth=by_depth)
        wire = lowerer.run()
        tags = tag_conflicts(wire, lowerer.keys)
        limits = target.limits
        height, loops = nesting(wire)
        # Tags come after the limits are spent, so they may need room to be made for them.
        used = len(tags) + limits.properties - lowerer.budget.left("properties")
        if not target.lean and lowerer.budget.reached & {"states", "properties"}:
            # Keys matter more than what is inside their values.
            target = target.without_constraints() if "states" in lowerer.budget.reached else replace(target, lean=True)
        elif used > goal.limits.properties and limits.properties > 1:
            share = min(goal.limits.properties / used, 0.95)
            target = replace(target, limits=replace(limits, properties=max(limits.properties * share - 1, 1)))
        elif height > goal.depth and target.depth > 1 and (by_depth or loops <= _MAX_UNFOLDED_LOOPS):
            target, by_depth = replace(target, depth=target.depth - by_depth), True
        else:
            break
    for union, box in tags:
        if source := box.value.flat or union.flat:
            message = f'has a branch that is sent as {{"{box.key}": ...}}, to tell it from the others'
            lowerer.note(source, "rewritten", "anyOf", message)
    return wire, lowerer.changes
