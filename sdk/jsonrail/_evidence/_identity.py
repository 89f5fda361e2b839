"""Describes an output by its fields, in a way that outlasts an upgrade of Pydantic or a change of a class's name."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from functools import lru_cache

from jsonrail._outputs._kinds import CompiledOutput, TextOutput
from jsonrail._outputs._walker import applicable_nodes
from jsonrail._types._outputs import Choice
from jsonrail_schema._for_sdk import Node, child_pointer, dumps


@lru_cache(maxsize=64)
def field_digests(output: CompiledOutput) -> dict[str, str]:
    """Return a digest of each field's types, choices, format, description and quoting. Calibrations store these."""
    facts: defaultdict[str, set[str]] = defaultdict(set)
    if isinstance(output, TextOutput) and not isinstance(output.output, Choice):
        facts[""].add(dumps(list(vars(output.output).values())))
    # A type that several fields share is entered once, by the first of them. That also ends a recursive one.
    entered: set[Node] = set()
    pending = [("", output.tree)]
    for name, start in pending:
        for node in applicable_nodes([start]):
            facts[name].update(_facts(node))
            if node not in entered:
                entered.add(node)
                pending += [(child_pointer(name, key), node.properties[key]) for key in sorted(node.properties)]
                others = (*node.prefix_items, node.items, node.additional_properties, *node.pattern_properties.values())
                pending += [(f"{name}/*", inner) for inner in others if inner and inner.types]
    return {name: hashlib.sha256(dumps(sorted(known)).encode()).hexdigest()[:8] for name, known in facts.items()}


def _facts(node: Node) -> list[str]:
    facts = [f"type {name}" for name in node.types or ()] + [f"choice {dumps(choice)}" for choice in node.enum or ()]
    notes = {"format": node.format, "description": node.description, "quoted": node.quoted}
    return facts + [f"{name} {note}" for name, note in notes.items() if note]
