"""What is left of a target's limits, and the price of each form in automaton states.

A compiler such as outlines turns a schema into a regex, and then tries the whole vocabulary in every state of the
regex's automaton. The unit of price is a state that few tokens can leave, such as one letter of a key. Nearly every
token can leave the inside of a string, so a string costs as much as many letters.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import islice
from typing import Any, NamedTuple

from jsonrail_schema._flattening._flat import Flat, as_flat
from jsonrail_schema._rewrite._targets import SchemaLimits
from jsonrail_schema._rewrite._wire import Wire
from jsonrail_schema._values._prefixes import common_prefix_length
from jsonrail_schema._values._values import dumps

STRING_PRICE = 24
NULL_PRICE = 4
CONTAINER_PRICE = 6
#: The quotes, colon and comma around a key.
_KEY_PUNCTUATION_PRICE = 8
_SCALAR_PRICES = {"null": NULL_PRICE, "boolean": 8, "integer": 4, "number": 9}

#: What the name of a definition may add to the characters of a schema.
DEFINITION_NAME_LENGTH = 24

#: A container's own shape is worth this many keys.
_CONTAINER_WORTH = 0.25
#: How far `price_per_key` looks.
_LOOKAHEAD_LEVELS = 6
_LOOKAHEAD_KEYS = 60


def key_price(key: str) -> int:
    return len(key.encode(errors="replace")) + _KEY_PUNCTUATION_PRICE


#: One entry of a map that is sent as a list of pairs, without its value.
PAIR_PRICE = key_price("key") + key_price("value") + STRING_PRICE


def floor_price(flat: Flat) -> int:
    """The price of a value's cheapest form, which is paid with its key. Anything can be sent as a string."""
    if flat.any_of:
        return min(sum(map(floor_price, flat.branches)), STRING_PRICE)
    if flat.enum and len(flat.enum) < STRING_PRICE:
        return min(enum_price(flat.enum), STRING_PRICE)
    return _SCALAR_PRICES.get(flat.kind, STRING_PRICE)


def enum_price(values: Iterable[Any]) -> int:
    return trie_size([dumps(value) for value in values])


def price_per_key(flat: Flat, declared: Container[str]) -> float:
    """What a container costs for each key that it would add to those `declared`. It looks through lists and maps."""
    price, copies = 0, 1
    for _ in range(_LOOKAHEAD_LEVELS):
        if flat.any_of:
            flat = flat.branches[0]
        elif flat.items:
            price += copies * CONTAINER_PRICE
            flat, copies = as_flat(flat.items), 2 * copies
        elif flat.is_map:
            price += copies * 2 * PAIR_PRICE
            flat, copies = as_flat(flat.additional_properties), 2 * copies
        else:
            break
    members = list(islice(flat.properties.items(), _LOOKAHEAD_KEYS))
    members_price = sum(key_price(key) + floor_price(as_flat(inner)) for key, inner in members)
    price += copies * (members_price or STRING_PRICE)
    new_keys = [key for key, _ in members if key not in declared]
    return price / (_CONTAINER_WORTH + len(new_keys))


def trie_size(words: list[str]) -> int:
    """The number of nodes in a trie of the words, with one for the end of each."""
    size, previous = 0, ""
    for word in sorted(words):
        size += len(word) - common_prefix_length(word, previous) + 1
        previous = word
    return size


class Budget:
    """What has been spent of each limit. Amounts are named after the fields of `SchemaLimits`."""

    def __init__(self, limits: SchemaLimits) -> None:
        self._limits = limits
        self._spent: dict[str, float] = defaultdict(float)
        #: The limits that have refused something.
        self.reached: set[str] = set()

    def is_limited(self, name: str) -> bool:
        return self.left(name) < math.inf

    def left(self, name: str) -> float:
        limit: float = getattr(self._limits, name)
        return limit - self._spent[name]

    def spend(self, **amounts: float) -> None:
        """Spend the amounts, even past a limit."""
        for name, amount in amounts.items():
            self._spent[name] += amount

    def try_spend(self, **amounts: float) -> bool:
        """Spend all the amounts if the limits allow it, and otherwise none."""
        exceeded = {name for name, amount in amounts.items() if amount > 0 and amount > self.left(name)}
        if exceeded:
            self.reached |= exceeded
            return False
        self.spend(**amounts)
        return True

    def refund(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self._spent[name] -= amount


class Placement(NamedTuple):
    """What a value's form depends on, besides its own schema."""

    #: The number of containers around it, on the wire.
    depth: int = 0
    #: How often a regex spells it out: an array's item appears twice, as the first and as each further one.
    copies: int = 1
    #: The containers around it, each with its form. They are tracked only while recursion is being unfolded.
    ancestors: tuple[tuple[Flat, Wire], ...] = ()

    def one_level_deeper(self) -> Placement:
        return self._replace(depth=self.depth + 1)
