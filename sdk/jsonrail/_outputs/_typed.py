"""The nodes of a schema tree that was made from a Python type."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jsonrail._outputs._faults import LeafCheck
from jsonrail_schema._for_sdk import Node

if TYPE_CHECKING:
    from jsonrail._outputs._validators import PartType


#: The branch that takes any value, beside a type whose input the caller's own code sees first and may mend.
FALLBACK = Node()
#: The branch that takes any value under a field's second alias. Pydantic ignores that if the first turns up too.
UNUSED_ALIAS = Node()


@dataclass(eq=False, repr=False, slots=True)
class TypedNode(Node):
    """A node that was made from a Pydantic type, with the facts that JSON Schema cannot express."""

    #: Pydantic's name for the type of a scalar, such as "decimal" or "date".
    core_type: str | None = None
    #: The JSON type that the caller's type asks for, if this node admits others that Pydantic would coerce.
    coerced_to: str | None = None
    #: Returns how many leading characters of a string could be the start of such a value.
    viable_length: Callable[[str], int] | None = None
    #: Whether partials show the value only once it is whole, as they do an enum's.
    shown_whole: bool = False
    #: The values of a `Literal` or an enum, if JSON can hold them all. They may be the tag of a class in a union.
    labels: tuple[Any, ...] = ()
    #: Pydantic's own verdict on a scalar. It never runs the caller's code.
    leaf_check: LeafCheck | None = None
    #: Whether this Decimal can be handed to Pydantic as a `DecimalAsTuple`.
    takes_tuple: bool = False
    #: The type of each of `prefix_items`, then that of `items`. It is None where any item will do.
    item_types: tuple[PartType | None, ...] = ()
    #: The most characters or items that the type allows, even where only Pydantic can check that.
    declared_max_size: int | None = None
    #: The core schema of a scalar, a list, a dict, or a class's fields.
    source: object = None
    #: The keys of each field that may be left out, by the field's name.
    optional_keys: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The keys of the fields that have no default. Unlike `required`, it has every alias of such a field.
    keys_without_default: frozenset[str] = frozenset()
    #: Whether Pydantic drops the keys that are not among `properties`.
    ignores_other_keys: bool = False
