"""The nodes of a flattened schema, and the record of how they differ from the caller's."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, cast

from jsonrail_schema._reading._keywords import ASSERTIONS
from jsonrail_schema._reading._node import Node
from jsonrail_schema._values._words import sentence

NUMBERS = frozenset({"number", "integer"})
CONTAINERS = frozenset({"object", "array"})


ChangeKind = Literal["rewritten", "client", "narrowed"]


@dataclass(frozen=True, slots=True)
class Change:
    """One difference between a schema and the form that is sent.

    `kind` is "rewritten" (said another way, with nothing lost), "client" (the server does not enforce it, the client
    does) or "narrowed" (the server cannot produce some values that are valid).
    """

    #: The subschema, in the caller's schema.
    pointer: str
    kind: ChangeKind
    keyword: str
    message: str

    def __str__(self) -> str:
        return f"{self.pointer or '(root)'}: {self.keyword}: {self.message}"


@dataclass(eq=False, repr=False, slots=True)
class Flat(Node):
    """Exactly one of: never; a union (`any_of`, of no unions); an enum; anything; or one type with its keywords.

    Its subschemas are `Flat` too. A union of one gives a shared node the description of one use. An object's required
    keys are all in `properties`; `additional_properties` is None if it has no other keys, and `property_names` is about
    those others alone. An array always has `items`, which may be never.
    """

    #: The caller's subschemas that were merged into this one.
    parts: tuple[Node, ...] = ()
    changes: list[Change] = field(default_factory=list)
    #: What was loosened, as an ordered set of sentences for the model to read.
    sentences: dict[str, None] = field(default_factory=dict)
    #: Why no value fits: the reason, or the subschema that is to blame.
    cause: str | Node | None = None

    @property
    def kind(self) -> str:
        """A type's name, "never", "union", "enum" or "any"."""
        if self.types is None:
            return "union" if self.any_of else "any"
        if self.enum:
            return "enum"
        if "number" in self.types:
            return "number"
        return next(iter(self.types), "never")

    @property
    def branches(self) -> tuple[Flat, ...]:
        """The branches of a union. Any other node is its own one branch."""
        return cast("tuple[Flat, ...]", self.any_of) or (self,)

    @property
    def admits_null(self) -> bool:
        return any(branch.types is None or "null" in branch.types for branch in self.branches)

    @property
    def is_map(self) -> bool:
        """Whether this is an object that declares no keys and takes any."""
        return not self.properties and self.additional_properties is not None

    @property
    def class_name(self) -> str:
        """The title of the definition that it comes from, which is how Pydantic writes a class. It may be empty."""
        definitions = (part for part in self.parts if part.pointer.rpartition("/")[0] == "/$defs")
        return next((part.title for part in definitions if part.title), "")

    def origin(self, keyword: str) -> str:
        """The pointer of the subschema that a keyword came from."""
        name = ASSERTIONS.get(keyword)
        if name and len(self.parts) > 1:
            for part in self.parts:
                if getattr(part, name) == getattr(self, name):
                    return part.pointer
        return self.pointer

    def note(self, source: Node, kind: ChangeKind, keyword: str, message: str) -> None:
        """Record a difference from the caller's subschema `source`."""
        self.changes.append(Change(source.pointer, kind, keyword, message))

    def loosen(self, source: Node, keyword: str, predicate: str) -> None:
        """Leave a constraint to the client, and tell the model of it."""
        self.note(source, "client", keyword, predicate)
        self.sentences[sentence(predicate)] = None


def as_flat(node: Node | None) -> Flat:
    """A subschema of a `Flat`, whose fields are typed as those of any `Node`."""
    return cast(Flat, node)
