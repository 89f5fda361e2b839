"""`simplify`, and the plans that it returns."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._flattening._flat import Change
from jsonrail_schema._reading._node import Node, Schema, walk
from jsonrail_schema._reading._snapshot import snapshot
from jsonrail_schema._reading._tree import normalise
from jsonrail_schema._rewrite._decode import decoder
from jsonrail_schema._rewrite._encode import encode
from jsonrail_schema._rewrite._events import ValueBuilder
from jsonrail_schema._rewrite._positions import PositionTable
from jsonrail_schema._rewrite._render import render
from jsonrail_schema._rewrite._targets import TARGETS, Target
from jsonrail_schema._rewrite._wire import options
from jsonrail_schema._rewrite._written_branches import BranchRecorder, has_rival_branches
from jsonrail_schema._rewrite.lowering._fit import fit
from jsonrail_schema._values._values import Sink, feed_value

CACHED_PLANS = 256


class Plan:
    """A schema in the form that one server takes, and the way between that shape and the caller's.

    `simplify` makes plans. A plan never changes, so it can be shared between calls and threads.
    """

    def __init__(self, root: Node, target: Target) -> None:
        keys = {key for node in walk(root) for key in node.properties}
        self._target = target
        self._flat, self._wire, self._changes = fit(root, target.for_keys(len(keys)))
        self._text = json.dumps(render(self._wire, target))
        self._positions = PositionTable(self._wire)

    def __repr__(self) -> str:
        return f"<Plan for {self.target}, {len(self._changes)} changes>"

    @property
    def target(self) -> str:
        """The name of the target that the plan was made for."""
        return self._target.name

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
        """A JSON value back in the caller's shape. It still has to be validated against the original schema.

        Raises:
            JsonrailError: The value has neither the wire's shape nor the caller's.
        """
        builder = ValueBuilder()
        feed_value(wire_value, self.decoder(builder))
        return builder.value

    @property
    def reshapes(self) -> bool:
        """Whether a reply in the wire's shape has to be decoded; not public."""
        return self._positions.root is not None

    def starts_as(self, token: str) -> bool:
        """Whether the wire's root may have this JSON type, for the guard; not public."""
        return any(option.json_type == token for option in options(self._wire))

    def decoder(self, sink: Sink) -> Sink:
        """`decode` piece by piece, for the guard; not public. It is `sink` itself if the two shapes are the same."""
        return decoder(self._positions, sink)

    def branch_recorder(self, open_container: Callable[[], object]) -> BranchRecorder | None:
        """A recorder of one reply's branches, for the guard; not public. It is None if they cannot be mistaken."""
        if self._reporting_positions is None:
            return None
        return BranchRecorder(self._flat, self._reporting_positions, open_container)

    @cached_property
    def _reporting_positions(self) -> PositionTable | None:
        return PositionTable(self._wire, reports_forms=True) if has_rival_branches(self._flat) else None

    def schema_with_all_constraints(self) -> dict[str, Any]:
        """`schema` with the value constraints that the target does not take, for the sdk's grammars; not public."""
        return render(self._wire, self._target, with_withheld=True)


def simplify(schema: Schema, target: str | Target = "generic", *, structure_only: bool = False) -> Plan:
    """Rewrite a JSON Schema into a form that a server takes.

    Args:
        schema: A JSON Schema of any draft. It is not changed.
        target: The name of a dialect, such as "openai" or "vllm", or "local".
        structure_only: Leave all value constraints to the client, for a server that refused the full form.

    Raises:
        SchemaError: The schema is malformed, past a limit, or cannot be satisfied.
    """
    if isinstance(target, str):
        target = TARGETS.get(target, target)
    if not isinstance(target, Target):
        raise SchemaError(f"There is no target {target!r}.", hint=f"Use one of {', '.join(TARGETS)}.")
    copy = snapshot(schema)
    # Unlike ==, repr tells 1 from True and one order of properties from another.
    digest = hashlib.blake2b(ascii(copy).encode()).digest()
    return _plan(_HashedSchema(digest, copy), target, structure_only)


@dataclass(frozen=True)
class _HashedSchema:
    """A schema as a key for the cache."""

    digest: bytes
    schema: Any = field(compare=False)


@lru_cache(maxsize=CACHED_PLANS)
def _plan(source: _HashedSchema, target: Target, structure_only: bool) -> Plan:
    return Plan(normalise(source.schema), target.structure_only() if structure_only else target)
