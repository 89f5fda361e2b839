"""Refuse a schema under which the check of a single value would be endless, too deep or exponential.

References and combinators apply further subschemas to the same value, without going into a property or an item. A
depth-first search along those edges measures each node once. It finds a cycle such as `{"$ref": "#"}`, and also twenty
definitions that each refer twice to the next, which would apply a million subschemas to one value.
"""

from __future__ import annotations

from collections.abc import Iterable

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._reading._node import Node

#: How long a chain of references and combinators may apply to one value, and how many subschemas in all.
MAX_CHAIN = 100
MAX_EXPANSION = 20_000


def check_chains(nodes: Iterable[Node]) -> None:
    """Raise `SchemaError` if a node applies itself, or too many others, to the same value."""
    measured: dict[Node, tuple[int, int]] = {}
    path: set[Node] = set()

    def measure(node: Node) -> tuple[int, int]:
        """The length of the longest chain from the node, and the number of subschemas that it applies."""
        if node in measured:
            return measured[node]
        if node in path:
            raise SchemaError(
                "The schema refers to itself without going into a property or an item.",
                pointer=node.pointer,
                hint="Break the cycle of references.",
            )
        length = size = 1
        # A longer path is refused on the way back up, so the search need not follow it.
        if len(path) <= MAX_CHAIN:
            path.add(node)
            for inner in node.in_place():
                inner_length, inner_size = measure(inner)
                length = max(length, inner_length + 1)
                size += inner_size
            path.remove(node)
        if length > MAX_CHAIN or size > MAX_EXPANSION:
            raise SchemaError(
                f"References and combinators apply more than {MAX_EXPANSION:,} subschemas to one value, "
                f"or go more than {MAX_CHAIN} deep.",
                pointer=node.pointer,
                hint="Merge the definitions that refer to one another.",
            )
        measured[node] = length, size
        return length, size

    for node in nodes:
        measure(node)
