"""The expression tree that every parser builds and every printer and automaton reads.

Nodes are shared freely and compare by identity, so a tree can be far larger than the memory it takes. Build them with
the functions here, which keep two invariants: nothing but `NEVER` itself matches no text, and what is repeated more
than once cannot be empty. Trees can be deep, so walk them with `fold` and never by recursion.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

LAST = 0x10FFFF
T = TypeVar("T")


class Expr:
    __slots__ = ("nullable", "parts", "size")

    def __init__(self, parts: tuple[Expr, ...] = (), *, nullable: bool = False) -> None:
        self.parts = parts
        #: Whether it matches the empty text. A `Ref` is taken not to.
        self.nullable = nullable
        #: How many leaves it has when written out as a regex.
        self.size: int = sum(part.size for part in parts) or 1


class Chars(Expr):
    """One character out of sorted, separate, inclusive ranges. Equal sets are equal."""

    __slots__ = ("_hash", "ranges")

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        super().__init__()
        merged: list[tuple[int, int]] = []
        for low, high in sorted(ranges):
            if merged and low <= merged[-1][1] + 1:
                merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
            else:
                merged.append((low, high))
        self.ranges = tuple(merged)
        self._hash = hash(self.ranges)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Chars) and self.ranges == other.ranges

    def __contains__(self, code: int) -> bool:
        index = bisect_right(self.ranges, (code, LAST))
        return index > 0 and code <= self.ranges[index - 1][1]

    def __invert__(self) -> Chars:
        edges = [-1, *(edge for pair in self.ranges for edge in pair), LAST + 1]
        return Chars((a + 1, b - 1) for a, b in zip(edges[::2], edges[1::2], strict=True) if a + 1 < b)

    def __or__(self, other: Chars) -> Chars:
        return Chars(self.ranges + other.ranges)

    def __sub__(self, other: Chars) -> Chars:
        return ~(~self | other)

    def __and__(self, other: Chars) -> Chars:
        return self - ~other

    @property
    def count(self) -> int:
        return sum(high - low + 1 for low, high in self.ranges)

    @property
    def only(self) -> str | None:
        """The character, if there is just one."""
        return chr(self.ranges[0][0]) if len(self.ranges) == 1 and self.count == 1 else None


class Seq(Expr):
    __slots__ = ()


class Alt(Expr):
    __slots__ = ()


class Repeat(Expr):
    __slots__ = ("high", "low")

    def __init__(self, item: Expr, low: int, high: int | None) -> None:
        super().__init__((item,), nullable=low == 0)
        self.low = low
        self.high = high


class Ref(Expr):
    """The rule of that name, in the `Rules` that hold this expression."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name


#: A grammar. It starts at the rule `ROOT`.
Rules = dict[str, Expr]
ROOT = "root"

EMPTY: Expr = Seq(nullable=True)
NEVER = Chars(())
ANY = ~NEVER


@lru_cache(maxsize=4096)
def one_of(members: str) -> Chars:
    return Chars((ord(member), ord(member)) for member in members)


def span(first: str, last: str) -> Chars:
    return Chars([(ord(first), ord(last))])


def literal(text: str) -> Expr:
    return seq(*map(one_of, text))


def seq(*items: Expr) -> Expr:
    parts = tuple(item for item in items if item is not EMPTY)
    if any(map(is_never, parts)):
        return NEVER
    if len(parts) < 2:
        return parts[0] if parts else EMPTY
    return Seq(parts, nullable=all(part.nullable for part in parts))


def alt(*options: Expr) -> Expr:
    flat = (part for option in options for part in (option.parts if isinstance(option, Alt) else (option,)))
    parts = [part for part in dict.fromkeys(flat) if part is not EMPTY]
    sets = Chars(pair for part in parts if isinstance(part, Chars) for pair in part.ranges)
    parts = ([sets] if sets.ranges else []) + [part for part in parts if not isinstance(part, Chars)]
    if len(parts) > 1:
        parts = [Alt(tuple(parts), nullable=any(part.nullable for part in parts))]
    choice = parts[0] if parts else NEVER
    return optional(choice) if any(option is EMPTY for option in options) else choice


def repeat(item: Expr, low: int = 0, high: int | None = None) -> Expr:
    if high is not None and high < low:
        return NEVER
    if high == 1 and (low == 1 or item.nullable):
        return item
    if item.nullable:
        item, low = nonempty(item), 0
    if high == 0 or is_never(item):
        return NEVER if low else EMPTY
    if isinstance(item, Repeat) and item.low == 1 and item.high is None:
        return Repeat(item.parts[0], low, None)
    return Repeat(item, low, high)


def optional(item: Expr) -> Expr:
    return repeat(item, 0, 1)


def is_never(expr: Expr) -> bool:
    return isinstance(expr, Chars) and not expr.ranges


def leading(node: Expr) -> tuple[Expr, ...]:
    """The parts that can hold the first character."""
    if isinstance(node, Alt):
        return node.parts
    solid = next((index for index, part in enumerate(node.parts) if not part.nullable), len(node.parts))
    return node.parts[: solid + 1]


def trailing(node: Expr) -> tuple[Expr, ...]:
    """The parts that can hold the last character."""
    return leading(Seq(node.parts[::-1])) if isinstance(node, Seq) else node.parts


def nonempty(expr: Expr) -> Expr:
    """Everything that `expr` matches but the empty text."""

    def visit(node: Expr, parts: list[Expr]) -> Expr:
        if not node.nullable:
            return node
        if isinstance(node, Repeat):
            return repeat(parts[0], 1, node.high)
        if isinstance(node, Alt):
            return alt(*parts)
        result: Expr = NEVER
        for whole, part in zip(node.parts, parts, strict=True):
            result = alt(seq(result, whole), part)
        return result

    return fold(expr, visit, lambda node: node.parts if node.nullable else ())


def fold(
    root: Expr,
    visit: Callable[[Expr, list[T]], T],
    children: Callable[[Expr], Sequence[Expr]] = lambda node: node.parts,
) -> T:
    """Call `visit(node, results for its children)` once for each distinct node, leaves first."""
    done: dict[Expr, T] = {}
    stack: list[tuple[Expr, Sequence[Expr] | None]] = [(root, None)]
    while stack:
        node, below = stack.pop()
        if below is not None:
            done[node] = visit(node, [done[child] for child in below])
        elif node not in done:
            below = children(node)
            stack.append((node, below))
            stack.extend((child, None) for child in reversed(below) if child not in done)
    return done[root]


def rebuild(node: Expr, parts: list[Expr]) -> Expr:
    """`node` with other parts, or itself if they are the same. `fold` gives one result for all equal sets."""
    if tuple(parts) == node.parts:
        return node
    if isinstance(node, Repeat):
        return repeat(parts[0], node.low, node.high)
    return alt(*parts) if isinstance(node, Alt) else seq(*parts)


def substitute(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Replace each leaf by what `change` makes of it."""
    return fold(root, lambda node, parts: rebuild(node, parts) if node.parts else change(node))


def nodes(root: Expr) -> list[Expr]:
    """Each distinct node, leaves first."""
    found: list[Expr] = []
    fold(root, lambda node, _: found.append(node))
    return found


def expanded_size(root: Expr) -> int:
    """How many leaves it has when every counted repeat is written out too."""

    def visit(node: Expr, sizes: list[int]) -> int:
        return sizes[0] * (node.high or node.low or 1) if isinstance(node, Repeat) else sum(sizes) or 1

    return fold(root, visit)


def nesting(root: Expr) -> int:
    return fold(root, lambda _, depths: max(depths, default=0) + 1)


ANY_TEXT = repeat(ANY)
