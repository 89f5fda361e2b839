"""What is left of a target's limits, and the price of each form in automaton states."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import islice, takewhile
from operator import eq
from typing import Any, cast

from jsonrail_schema.flattening._flat import Flat
from jsonrail_schema.rewrite._targets import Limits
from jsonrail_schema.values._values import dumps

# A compiler such as outlines tries the whole vocabulary in every state of the regex's automaton. The unit is a state
# that few tokens can leave, such as one letter of a key. Nearly every token can leave the inside of a string.
STRING = 24
NULL = 4
CONTAINER = 6
_KEY = 8
#: A container's own shape is worth this many keys.
_OWN_WORTH = 0.25
_LOOK_AHEAD = 6
_SCALARS = {"null": NULL, "boolean": 8, "integer": 4, "number": 9}


def key_price(key: str) -> int:
    return len(key.encode(errors="replace")) + _KEY


def floor_price(flat: Flat) -> int:
    """The price of a value's cheapest form, which is paid with its key."""
    if flat.any_of:
        return min(sum(floor_price(cast(Flat, branch)) for branch in flat.any_of), STRING)
    if flat.enum and len(flat.enum) < STRING:
        return min(enum_price(flat.enum), STRING)
    return _SCALARS.get(flat.kind, STRING)


def enum_price(values: Iterable[Any]) -> int:
    return trie_size([dumps(value) for value in values])


def price_per_key(flat: Flat, declared: Container[str]) -> float:
    """What a container costs for each key that it would add to those `declared`. Looks through lists and maps."""
    price, copies, new = 0, 1, _OWN_WORTH
    for _ in range(_LOOK_AHEAD):
        inner = flat.any_of[0] if flat.any_of else flat.items or flat.additional_properties
        if flat.properties or inner is None:
            break
        if not flat.any_of:
            price += copies * (CONTAINER if flat.items else 2 * (key_price("key") + key_price("value") + STRING))
            copies *= 2
        flat = cast(Flat, inner)
    members = list(islice(flat.properties.items(), _LOOK_AHEAD * 10))
    price += copies * (sum(key_price(key) + floor_price(cast(Flat, inner)) for key, inner in members) or STRING)
    return price / (new + sum(key not in declared for key, _ in members))


def trie_size(words: list[str]) -> int:
    size, previous = 0, ""
    for word in sorted(words):
        shared = sum(takewhile(bool, map(eq, word, previous)))
        size, previous = size + len(word) - shared + 1, word
    return size


class Budget:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._spent: dict[str, float] = defaultdict(float)
        #: The limits that have refused something.
        self.reached: set[str] = set()

    def spend(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self._spent[name] += amount

    def take(self, **amounts: float) -> bool:
        """Spend all the amounts, or none."""
        short = {name for name, amount in amounts.items() if amount > 0 and amount > self.left(name)}
        self.reached |= short
        if not short:
            self.spend(**amounts)
        return not short

    def left(self, name: str) -> float:
        limit: float = getattr(self._limits, name)
        return limit - self._spent[name]
