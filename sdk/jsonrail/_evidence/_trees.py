"""A value as a tree whose leaves are their own `Evidence`.

The items of such a tree can be moved, joined and left out, and each value keeps its evidence. Pointers are worked out
again at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from jsonrail._sources import Span
from jsonrail._types._evidence import Evidence
from jsonrail_schema._for_sdk import child_pointer, members_of

Tree: TypeAlias = "Evidence | dict[str, Tree] | list[Tree]"
#: The keys that lead from the root to a value, through objects alone.
Path = tuple[str, ...]


def tree_of(data: Any, evidence: Mapping[str, Evidence], pointer: str = "") -> Tree:
    if isinstance(data, dict):
        return {key: tree_of(member, evidence, child_pointer(pointer, key)) for key, member in data.items()}
    if isinstance(data, list):
        return [tree_of(item, evidence, child_pointer(pointer, index)) for index, item in enumerate(data)]
    return evidence[pointer]


def at_path(tree: Tree, path: Path) -> Tree:
    """Return the value at a path, or a null if the tree has none."""
    for key in path:
        if not isinstance(tree, dict) or key not in tree:
            return Evidence(value=None, confidence=0.5)
        tree = tree[key]
    return tree


def with_leaves(tree: Tree, change: Callable[[Evidence], Any]) -> Any:
    """Copy a tree, and apply `change` to each leaf."""
    if isinstance(tree, dict):
        return {key: with_leaves(member, change) for key, member in tree.items()}
    if isinstance(tree, list):
        return [with_leaves(item, change) for item in tree]
    return change(tree)


def data_of(tree: Tree) -> Any:
    return with_leaves(tree, lambda leaf: leaf.value)


def subtrees(tree: Tree, pointer: str = "") -> Iterator[tuple[str, Tree]]:
    """Yield the tree and all that it holds, each with its pointer."""
    yield pointer, tree
    if not isinstance(tree, Evidence):
        for step, member in members_of(tree):
            yield from subtrees(member, child_pointer(pointer, step))


def leaves_of(tree: Tree) -> list[Evidence]:
    if isinstance(tree, Evidence):
        return [tree]
    return [leaf for member in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves_of(member)]


def spans_of(tree: Tree) -> list[Span]:
    """Return the places of those leaves that have one."""
    return [Span(leaf.start, leaf.end) for leaf in leaves_of(tree) if leaf.start is not None and leaf.end is not None]


def is_null(tree: Tree) -> bool:
    return isinstance(tree, Evidence) and tree.value is None


def holds_rows(tree: Tree) -> bool:
    """Say whether this is a group: an object that has a list of objects in it, as an account has its payments."""
    if not isinstance(tree, dict):
        return False
    return any(
        any(isinstance(item, dict) for item in member) if isinstance(member, list) else holds_rows(member)
        for member in tree.values()
    )
