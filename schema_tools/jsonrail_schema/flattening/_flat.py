"""The nodes of a flattened schema, and which of them any value can fit."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from jsonrail_schema.flattening._changes import Change, Kind
from jsonrail_schema.reading._keywords import ASSERTIONS
from jsonrail_schema.reading._tree import Node
from jsonrail_schema.values._words import sentence

NUMBERS = frozenset({"number", "integer"})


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
    #: What was loosened, for the model to read.
    words: dict[str, None] = field(default_factory=dict)
    #: Why no value fits: the reason, or the subschema that is to blame.
    cause: str | Node | None = None

    @property
    def kind(self) -> str:
        """A type's name, "never", "union", "enum" or "any"."""
        if self.types is None:
            return "union" if self.any_of else "any"
        if self.enum:
            return "enum"
        return "number" if "number" in self.types else next(iter(self.types), "never")

    def origin(self, keyword: str) -> str:
        """The pointer of the subschema that a keyword came from."""
        name = ASSERTIONS.get(keyword)
        if name and len(self.parts) > 1:
            return next((p.pointer for p in self.parts if getattr(p, name) == getattr(self, name)), self.pointer)
        return self.pointer

    def note(self, source: Node, kind: Kind, keyword: str, message: str, words: str | None = None) -> None:
        self.changes.append(Change(source.pointer, kind, keyword, message))
        if words:
            self.words[words] = None

    def loosen(self, source: Node, keyword: str, predicate: str) -> None:
        self.note(source, "client", keyword, predicate, sentence(predicate))


def _needs(flat: Flat) -> list[Node]:
    """The subschemas of which a container must hold a value."""
    if flat.items:
        return [*flat.prefix_items, flat.items][: flat.min_items]
    return [flat.properties[key] for key in flat.required]


def prune(nodes: list[Flat]) -> None:
    """Turn each node that no finite value fits into never, and take it out of unions and tuples."""
    waiting: dict[Node, list[Flat]] = defaultdict(list)
    missing: dict[Node, int] = {}
    for flat in nodes:
        if flat.kind == "object" and not flat.additional_properties and flat.min_properties > len(flat.properties):
            flat.cause = "minProperties asks for more keys than it may have"
        needs = set(flat.any_of or _needs(flat))
        missing[flat] = -1 if flat.cause else 1 if flat.any_of else len(needs)
        for inner in needs:
            waiting[inner].append(flat)
    ready: list[Node] = [flat for flat in nodes if missing[flat] == 0]
    for node in ready:
        for flat in waiting[node]:
            missing[flat] -= 1
            if missing[flat] == 0:
                ready.append(flat)
    possible = set(ready)
    for flat in nodes:
        if flat not in possible:
            flat.cause = flat.cause or next(inner for inner in flat.any_of or _needs(flat) if inner not in possible)
            flat.types, flat.enum, flat.any_of = frozenset(), None, ()
            continue
        flat.any_of = tuple(member for member in flat.any_of if member in possible)
        if flat.additional_properties not in possible or (flat.property_names and flat.property_names not in possible):
            flat.additional_properties = flat.property_names = None
        for index, slot in enumerate(flat.prefix_items):
            if slot not in possible:
                flat.prefix_items, flat.items = flat.prefix_items[:index], slot
                break
