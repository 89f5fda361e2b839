"""Compares samples of one answer, scalar by scalar.

Objects are compared by key. Lists are not compared by index, since one item more or less would shift all the rest.
Each item is paired with the other list's item that is most like it, and the pairs are then compared.

For example, in `[{"a": 1, "b": 2}, {"a": 3, "b": 4}]` and `[{"a": 3, "b": 5}]`, the second item pairs with the only
item of the other list. So the samples agree on `/1/a`, and on nothing else.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from jsonrail_schema._for_sdk import child_pointer, equality_key

# A scalar that more items than this share does not tell them apart, and comparing them all would be quadratic.
_MAX_SHARED = 32


def agreements(value: Any, others: Sequence[Any]) -> dict[str, float]:
    """Return, for each scalar of a value, the share of all the samples that have it. The value is one of them."""
    votes = Counter(pointer for sample in (value, *others) for pointer in _agreed(value, sample))
    return {pointer: count / (len(others) + 1) for pointer, count in votes.items()}


def most_agreed(samples: Sequence[Any]) -> int:
    """Return the index of the plain JSON value that agrees most with the others. The first wins a tie."""
    sizes = [len(list(_scalars(sample))) for sample in samples]
    scores = [0.0] * len(samples)
    for one, other in combinations(range(len(samples)), 2):
        shared = len(list(_agreed(samples[one], samples[other]))) + len(list(_agreed(samples[other], samples[one])))
        total = sizes[one] + sizes[other]
        # This is the Dice coefficient, so a sample gains nothing by saying more, or less, than the others.
        similarity = shared / total if total else 1.0
        scores[one] += similarity
        scores[other] += similarity
    return max(range(len(samples)), key=lambda index: round(scores[index], 9))


def _agreed(value: Any, other: Any, pointer: str = "") -> Iterator[str]:
    """Yield the pointers of the scalars of `value` that `other` has too. A missing key counts as a null."""
    if isinstance(value, dict):
        if isinstance(other, dict):
            for key, member in value.items():
                yield from _agreed(member, other.get(key), child_pointer(pointer, key))
    elif isinstance(value, list):
        if isinstance(other, list):
            for index, partner in pair_items(value, other).items():
                yield from _agreed(value[index], other[partner], child_pointer(pointer, index))
    elif equality_key(value) == equality_key(other):
        yield pointer


def pair_items(items: list[Any], others: list[Any]) -> dict[int, int]:
    """Pair equal items first, then similar ones, and then what is left of the containers in their order."""
    pairs = _pair_equal_items(items, others)
    taken = set(pairs.values())
    left = [index for index, item in enumerate(items) if index not in pairs and isinstance(item, dict | list)]
    free = [index for index, item in enumerate(others) if index not in taken and isinstance(item, dict | list)]

    for index, partner in _similar_pairs({i: items[i] for i in left}, {i: others[i] for i in free}):
        if index not in pairs and partner not in taken:
            pairs[index] = partner
            taken.add(partner)

    left = [index for index in left if index not in pairs]
    free = [index for index in free if index not in taken]
    return pairs | dict(zip(left, free, strict=False))


def _pair_equal_items(items: list[Any], others: list[Any]) -> dict[int, int]:
    waiting: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, other in enumerate(others):
        waiting[equality_key(other)].append(index)
    pairs = {}
    for index, item in enumerate(items):
        if equals := waiting[equality_key(item)]:
            pairs[index] = equals.popleft()
    return pairs


def _similar_pairs(items: dict[int, Any], others: dict[int, Any]) -> list[tuple[int, int]]:
    """Return the pairs of indexes whose items share a scalar: those that share most first, and then the nearest."""
    holders = defaultdict(list)
    for index, other in others.items():
        for scalar in set(_scalars(other)):
            holders[scalar].append(index)
    shared: Counter[tuple[int, int]] = Counter()
    for index, item in items.items():
        for scalar in set(_scalars(item)):
            if len(holders[scalar]) <= _MAX_SHARED:
                shared.update((index, partner) for partner in holders[scalar])
    return sorted(shared, key=lambda pair: (-shared[pair], abs(pair[0] - pair[1]), pair))


def _scalars(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each scalar with the keys that lead to it. Indexes are left out."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _scalars(member, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _scalars(item, path)
    else:
        yield path, equality_key(value)
