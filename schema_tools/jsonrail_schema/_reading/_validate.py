"""The final verdict on a value, by jsonschema.

jsonschema is given the normalised tree, so it reads drafts and references as the rest of the package does.

It checks a value by recursion, and a list nested 600 deep under a recursive schema would exhaust Python's stack. When
the stack grows deep, the check starts again from the inside: the innermost lists are judged first, and every verdict is
remembered, so the check of each list ends at the verdicts on its items.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jsonrail_schema._reading._checks import StackTooDeep, jsonschema_validator, memoised_verdicts, violation_of
from jsonrail_schema._reading._keywords import to_keywords
from jsonrail_schema._reading._node import Node, Schema, walk
from jsonrail_schema._reading._patterns import SlowPattern, shared_allowance
from jsonrail_schema._reading._tree import normalise
from jsonrail_schema._reading._violations import Violation
from jsonrail_schema._values._values import equality_key


class Validator:
    """Judges whole values. It can be shared between threads."""

    def __init__(self, schema: Schema | Node) -> None:
        self._root = schema if isinstance(schema, Node) else normalise(schema)
        self._schemas = _as_schemas(self._root)
        # jsonschema is slow to import, so that is done here and not in the middle of the first reply.
        jsonschema_validator()

    def first_error(self, value: Any, node: Node | None = None) -> Violation | None:
        """The most helpful error, under the whole schema or under one node of its tree."""
        try:
            return self.judge(value, node)
        except SlowPattern as error:
            return Violation(error.message, "", "pattern")

    def judge(self, value: Any, node: Node | None = None) -> Violation | None:
        """`first_error`, except that a pattern which runs out of time raises `SlowPattern`."""
        node = node or self._root
        try:
            with shared_allowance():
                try:
                    with memoised_verdicts(watch_stack=True):
                        return violation_of(self._schemas[node], value)
                except StackTooDeep:
                    return self._judge_from_inside(node, value)
        except RecursionError:
            return Violation("The value is nested too deeply to be checked.", "", "depth")

    def _judge_from_inside(self, root: Node, value: Any) -> Violation | None:
        with memoised_verdicts(watch_stack=False):
            for node, part in _checks_innermost_first(root, value):
                # Only a reference can make a check deeper than the schema itself is.
                if node.ref is not None:
                    violation_of(self._schemas[node.ref], part)
            return violation_of(self._schemas[root], value)


def _as_schemas(root: Node) -> dict[Node, Any]:
    """Each node as a 2020-12 schema. A `$ref` holds its target itself, and an `enum` is keyed for quick lookup."""
    schemas: dict[Node, Any] = {node: False if node.never else {} for node in walk(root)}
    for node, schema in schemas.items():
        if not node.never:
            schema |= to_keywords(node, schemas.__getitem__)
            if node.enum:
                schema["enum"] = {equality_key(value): value for value in node.enum}
    return schemas


def _checks_innermost_first(root: Node, value: Any) -> Iterator[tuple[Node, Any]]:
    """Each subschema with each part of the value that it may apply to. A pair comes after those that it depends on."""
    seen = {(root, id(value))}
    stack = [((root, value), _inner_checks(root, value))]
    while stack:
        check, inner_checks = stack[-1]
        for node, part in inner_checks:
            if (node, id(part)) not in seen:
                seen.add((node, id(part)))
                stack.append(((node, part), _inner_checks(node, part)))
                break
        else:
            stack.pop()
            yield check


def _inner_checks(node: Node, value: Any) -> Iterator[tuple[Node, Any]]:
    """The subschemas directly below a node, each with the value itself or with a member that it may apply to."""
    for inner in node.in_place():
        yield inner, value
    if isinstance(value, dict):
        for key, member in value.items():
            for inner in filter(None, (*node.for_key(key), node.unevaluated_properties)):
                yield inner, member
    elif isinstance(value, list):
        for index, item in enumerate(value):
            for inner in filter(None, (node.for_index(index), node.contains, node.unevaluated_items)):
                yield inner, item
