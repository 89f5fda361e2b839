"""Gives each member of a union the type that the model wrote. This module imports Pydantic, so it is loaded on use.

Pydantic picks the branch of a union from the decoded value alone, and `{"order": 7}` suits both `Approve` and `Reject`.
The plan knows more, since it saw the reply as it was written, and lists each such container as a `BranchChoice`. As a
rule Pydantic picks the written branch by itself. The other containers are pinned to theirs, as `_pins` explains.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

from pydantic_core import ValidationError

from jsonrail._guard.checking._items import copied
from jsonrail._outputs._branch_types import BranchTypes
from jsonrail._outputs._validators import PartType
from jsonrail_schema._for_sdk import BranchChoice


def validate_as_written(
    types: BranchTypes, part: PartType, choices: Sequence[BranchChoice], value: Any, *, context: Any
) -> Any:
    """Validate plain data as this type, so that each of the `choices` in it gets its written branch."""
    missed = [choice for choice in choices if not _is_picked(types, choice, _value_at(value, choice.path), context)]
    if not missed:
        return part.validate(value, context=context)
    # The value is the only item of a list, so that the root can be replaced like any other container.
    holder = [copied(value)]
    for choice in missed:  # Inner containers come first.
        *parent_path, last = (0, *choice.path)
        parent = _value_at(holder, parent_path)
        parent[last] = types.pin(parent[last], choice.written)
    return types.validate_pinned(part, holder[0], context)


def _is_picked(types: BranchTypes, choice: BranchChoice, container: Any, context: Any) -> bool:
    """Whether Pydantic is sure to pick a written branch by itself."""
    # If the written class's own validator refuses the value, Pydantic goes on to a rival.
    possible = types.union_of(choice.possible)
    if possible is None or types.has_ordered_union:
        return False
    try:
        number, _ = possible.validate(container, context=context)
    except ValidationError:
        # No branch takes it as it stands, but a validator may mend it first. Then Pydantic goes by the keys.
        rivals = [types.properties(branch) for branch in choice.possible if branch not in choice.written]
        return isinstance(container, dict) and all(fields and container.keys() - fields.keys() for fields in rivals)
    return choice.possible[number] in choice.written


def _value_at(value: Any, path: Sequence[str | int]) -> Any:
    return reduce(getitem, path, value)
