"""Lowers a schema with ever tighter settings, until the result is within the target's limits.

The first try nearly always is. It can miss because the walk cannot know all costs in advance: tags are added after the
limits are spent, and a shared definition may be used again at a greater depth.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

from jsonrail_schema._flattening._flat import Change, Flat
from jsonrail_schema._flattening._flatten import flatten
from jsonrail_schema._reading._node import Node
from jsonrail_schema._rewrite._targets import Target
from jsonrail_schema._rewrite._wire import Wire, nesting
from jsonrail_schema._rewrite.lowering._lowerer import Lowerer
from jsonrail_schema._rewrite.lowering._tags import tag_conflicts

#: Definitions that all refer to one another have no depth to speak of, and unfolding them only bloats the schema.
_MAX_UNFOLDED_EDGES = 12


def fit(root: Node, goal: Target) -> tuple[Flat, Wire, tuple[Change, ...]]:
    """Return a schema flattened and as a wire form, and how the latter differs from it."""
    flattened = cache(partial(flatten, root))
    target, by_depth = goal, False
    while True:
        lowerer = Lowerer(flattened(fold=target.lean), target, by_depth=by_depth)
        wire = lowerer.run()
        tags = tag_conflicts(wire, lowerer.taken_keys)

        properties = len(tags) + target.limits.properties - lowerer.budget.left("properties")
        height, recursive_edges = nesting(wire)
        is_too_deep = height > goal.depth and target.depth > 1
        # Keys matter more than what is inside their values, so the first two steps give up the latter.
        if not target.lean and "states" in lowerer.budget.reached:
            target = target.without_constraints()
        elif not target.lean and "properties" in lowerer.budget.reached:
            target = replace(target, lean=True)
        elif properties > goal.limits.properties and target.limits.properties > 1:
            target = _with_fewer_properties(target, share=goal.limits.properties / properties)
        elif is_too_deep and by_depth:
            target = replace(target, depth=target.depth - 1)
        elif is_too_deep and recursive_edges <= _MAX_UNFOLDED_EDGES:
            by_depth = True
        else:
            break

    for union, box in tags:
        source = box.value.flat or union.flat
        if source:
            lowerer.report.note_tag(source, box.key)
    return lowerer.root, wire, lowerer.report.changes


def _with_fewer_properties(target: Target, share: float) -> Target:
    """Leave room for tags. Each try takes off at least a twentieth, so that few tries are needed."""
    properties = max(target.limits.properties * min(share, 0.95) - 1, 1)
    return replace(target, limits=replace(target.limits, properties=properties))
