"""What a person has said about one input.

A person seldom checks every value of an answer. So a label has the whole value as they left it, and names the places
that they checked. A place is a scalar, a null, a key that is absent, or a list, for which "checked" means that no item
is missing or extra. The other values are still a model's. They serve only to tell a list's items apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jsonrail_schema._for_sdk import child_pointer, members_of


@dataclass(frozen=True, kw_only=True)
class Label:
    """What a person has checked or corrected in the answer for one input. `evaluate` and `Nearest` take it."""

    #: The id of the input, or `None` if it has none.
    id: Any
    #: The value as the person left it, as plain JSON data. Outside `checked` it is still what the model gave.
    value: Any
    #: The JSON Pointers of what the person has vouched for: scalars, nulls, absent keys, and lists that lack no item.
    checked: frozenset[str]
    #: A hash of the input's text, by which a label for another text with the same id is told apart.
    input: str | None = None

    @property
    def is_complete(self) -> bool:
        """Whether all of `value` has been checked. Only then is it fit to be an example."""
        return bool(self.checked) and self.checked.issuperset(places(self.value))


def places(value: Any, pointer: str = "", *, with_nulls: bool = True) -> Iterator[str]:
    """Yield the pointer of each scalar, null and list in a value."""
    if not isinstance(value, dict) and (with_nulls or value is not None):
        yield pointer
    if isinstance(value, dict | list):
        for step, member in members_of(value):
            yield from places(member, child_pointer(pointer, step), with_nulls=with_nulls)
