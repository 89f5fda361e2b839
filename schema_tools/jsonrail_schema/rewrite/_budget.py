"""What is left of a target's limits, and the price of each form in automaton states."""

from __future__ import annotations

from collections import defaultdict
from itertools import takewhile
from operator import eq

from jsonrail_schema._flat import Flat
from jsonrail_schema.rewrite._targets import Limits

# A compiler such as outlines tries the whole vocabulary in every state of the regex's automaton. The unit is a state
# that few tokens can leave, such as one letter of a key. Nearly every token can leave the inside of a string.
STRING = 36
NULL = 4
CONTAINER = 6
_KEY = 8
_SCALARS = {"null": NULL, "boolean": 8, "integer": 4, "number": 9}


def key_price(key: str) -> int:
    return len(key.encode(errors="replace")) + _KEY


def floor_price(flat: Flat) -> int:
    """The price of a value's cheapest form, which is paid with its key."""
    return _SCALARS.get(flat.kind, STRING)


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
