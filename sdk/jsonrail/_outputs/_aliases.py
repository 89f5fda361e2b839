"""Where Pydantic looks for a field in a JSON object.

A field is found under its name, its alias, any of its `AliasChoices`, or deep inside other members by an `AliasPath`.
Each of these is a path of keys and indexes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from jsonrail._outputs._core import UNKNOWN_CONFIG, Core

KeyPath = list[str | int]
_Leaf = TypeVar("_Leaf")


def lookup_paths(name: str, alias: Any, *, by_alias: bool, by_name: bool) -> list[KeyPath]:
    """The paths of a field, in the order in which they are tried. `alias` is its core schema's `validation_alias`."""
    if alias is None or not by_alias:
        return [[name]]
    paths: list[KeyPath]
    if isinstance(alias, str):
        paths = [[alias]]
    elif isinstance(alias[0], list):
        paths = list(alias)
    else:
        paths = [alias]
    if by_name and [name] not in paths:
        paths.append([name])
    return paths


def field_paths(name: str, field: Core, config: Core) -> list[KeyPath]:
    """The same for a field of a class that has this config."""
    by_name = config.get("validate_by_name") or config.get("populate_by_name") or config is UNKNOWN_CONFIG
    by_alias = config.get("validate_by_alias") is not False
    return lookup_paths(name, field.get("validation_alias"), by_alias=by_alias, by_name=bool(by_name))


def named_fields(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """The fields of a core schema by name. Models keep them in a dict, and dataclasses in a list."""
    fields = schema["fields"]
    if isinstance(fields, list):
        return {each["name"]: each for each in fields}
    return dict(fields)


@dataclass
class PathTree(Generic[_Leaf]):
    """Several paths merged, so that those with the same first steps share a container."""

    #: What stands at the end of each path that stops here.
    leaves: list[_Leaf] = field(default_factory=list)
    members: dict[str, PathTree[_Leaf]] = field(default_factory=dict)
    items: dict[int, PathTree[_Leaf]] = field(default_factory=dict)
    #: Whether the path of a required field leads here or through here.
    is_required: bool = False

    def add(self, path: Iterable[str | int], leaf: _Leaf, *, is_required: bool) -> None:
        tree = self
        for step in path:
            if isinstance(step, str):
                tree = tree.members.setdefault(step, PathTree())
            else:
                tree = tree.items.setdefault(step, PathTree())
            tree.is_required |= is_required
        tree.leaves.append(leaf)

    def required_keys(self) -> list[str]:
        return [key for key, member in self.members.items() if member.is_required]

    def leading_items(self) -> list[PathTree[_Leaf]]:
        """The items from the first up to the last that a path names. Those between them are empty trees."""
        return [self.items.get(index, PathTree()) for index in range(max(self.items, default=-1) + 1)]

    def trailing_items(self) -> list[PathTree[_Leaf]]:
        """The items that are counted from the end of the list."""
        return [item for index, item in self.items.items() if index < 0]

    def min_items(self) -> int:
        """The length of the shortest list that has every required item."""
        required = [index for index, item in self.items.items() if item.is_required]
        return max((max(index + 1, -index) for index in required), default=0)
