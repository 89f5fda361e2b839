"""The expression tree that every parser builds and every printer and automaton reads.

Nodes are shared freely and compare by identity, so a tree can be far larger than the memory it takes. Build them with
the functions here, which keep two invariants: nothing but `NEVER` itself matches no text, and what is repeated more
than once cannot be empty. Trees can be deep, so walk them with `fold` and never by recursion.

For example, the regex `-?[0-9]+` is `seq(optional(one_of("-")), repeat(span("0", "9"), 1))`.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

MAX_CODE_POINT = 0x10FFFF
#: The bounds that each one-character quantifier stands for, in every syntax.
QUANTIFIERS: dict[str, tuple[int, int | None]] = {"*": (0, None), "+": (1, None), "?": (0, 1)}

T = TypeVar("T")


class Expr:
    """A set of texts. A plain `Expr` is a marker, or a holder with which `fold` walks several trees as one."""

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
        index = bisect_right(self.ranges, (code, MAX_CODE_POINT))
        return index > 0 and code <= self.ranges[index - 1][1]

    def __invert__(self) -> Chars:
        gaps = []
        gap_start = 0
        for low, high in self.ranges:
            if gap_start < low:
                gaps.append((gap_start, low - 1))
            gap_start = high + 1
        if gap_start <= MAX_CODE_POINT:
            gaps.append((gap_start, MAX_CODE_POINT))
        return Chars(gaps)

    def __or__(self, other: Chars) -> Chars:
        return Chars(self.ranges + other.ranges)

    def __sub__(self, other: Chars) -> Chars:
        return ~(~self | other)

    def __and__(self, other: Chars) -> Chars:
        return self - ~other

    def overlaps(self, other: Chars) -> bool:
        """Whether the two sets have a character in common."""
        return any(low in other for low, _ in self.ranges) or any(low in self for low, _ in other.ranges)

    @property
    def count(self) -> int:
        """The number of characters."""
        return sum(high - low + 1 for low, high in self.ranges)

    @property
    def only(self) -> str | None:
        """The character, if there is just one."""
        return chr(self.ranges[0][0]) if len(self.ranges) == 1 and self.count == 1 else None


class Seq(Expr):
    """The parts, one after another."""

    __slots__ = ()


class Alt(Expr):
    """Any one of the parts."""

    __slots__ = ()


class Repeat(Expr):
    """An item, from `low` to `high` times. A `high` of None is no limit."""

    __slots__ = ("high", "item", "low")

    def __init__(self, item: Expr, low: int, high: int | None) -> None:
        super().__init__((item,), nullable=low == 0)
        self.item = item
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

#: Matches only the empty text.
EMPTY: Expr = Seq(nullable=True)
#: Matches nothing at all.
NEVER = Chars(())
#: Matches any one character.
ANY = ~NEVER


@lru_cache(maxsize=4096)
def one_of(members: str) -> Chars:
    """Any one of these characters."""
    return Chars((ord(member), ord(member)) for member in members)


def span(first: str, last: str) -> Chars:
    """Any character from `first` to `last`."""
    return Chars([(ord(first), ord(last))])


def literal(text: str) -> Expr:
    return seq(*map(one_of, text))


def seq(*items: Expr) -> Expr:
    """The items, one after another."""
    parts = tuple(item for item in items if item is not EMPTY)
    if not parts:
        return EMPTY
    if any(map(is_never, parts)):
        return NEVER
    if len(parts) == 1:
        return parts[0]
    return Seq(parts, nullable=all(part.nullable for part in parts))


def alt(*options: Expr) -> Expr:
    """Any one of the options. Nested choices are flattened, and single characters are merged into one first set."""
    flattened: list[Expr] = []
    for option in options:
        flattened += option.parts if isinstance(option, Alt) else (option,)
    ranges: list[tuple[int, int]] = []
    parts: list[Expr] = []
    for part in dict.fromkeys(flattened):
        if isinstance(part, Chars):
            ranges += part.ranges
        elif part is not EMPTY:
            parts.append(part)
    if ranges:
        parts.insert(0, Chars(ranges))

    if len(parts) > 1:
        choice: Expr = Alt(tuple(parts), nullable=any(part.nullable for part in parts))
    else:
        choice = parts[0] if parts else NEVER
    return optional(choice) if any(option is EMPTY for option in options) else choice


def repeat(item: Expr, low: int = 0, high: int | None = None) -> Expr:
    """The item, from `low` to `high` times. By default, any number of times."""
    if high is not None and high < low:
        return NEVER
    if high == 1 and (low == 1 or item.nullable):
        return item
    if item.nullable:  # Empty rounds can make up the minimum.
        item, low = nonempty(item), 0
    if high == 0 or is_never(item):
        return NEVER if low else EMPTY
    if isinstance(item, Repeat) and item.low == 1 and item.high is None:  # `(x+){2,5}` is `x{2,}`.
        return Repeat(item.item, low, None)
    return Repeat(item, low, high)


def one_less(low: int, high: int | None) -> tuple[int, int | None]:
    """The bounds of what is left of a repeat after its first round."""
    return max(low - 1, 0), None if high is None else high - 1


def optional(item: Expr) -> Expr:
    return repeat(item, 0, 1)


def is_never(expr: Expr) -> bool:
    return isinstance(expr, Chars) and not expr.ranges


def leading(node: Expr) -> tuple[Expr, ...]:
    """The parts that can hold the first character."""
    if isinstance(node, Alt):
        return node.parts
    for index, part in enumerate(node.parts):
        if not part.nullable:
            return node.parts[: index + 1]
    return node.parts


def trailing(node: Expr) -> tuple[Expr, ...]:
    """The parts that can hold the last character."""
    return leading(Seq(node.parts[::-1])) if isinstance(node, Seq) else node.parts


def nonempty(expr: Expr) -> Expr:
    """Everything that `expr` matches but the empty text."""

    def visit(node: Expr, nonempty_parts: list[Expr]) -> Expr:
        if not node.nullable:
            return node
        if isinstance(node, Repeat):
            return repeat(nonempty_parts[0], 1, node.high)
        if isinstance(node, Alt):
            return alt(*nonempty_parts)
        # In a sequence, either an earlier part has matched some text, or this part is the first to do so.
        result: Expr = NEVER
        for part, nonempty_part in zip(node.parts, nonempty_parts, strict=True):
            result = alt(seq(result, part), nonempty_part)
        return result

    return fold(expr, visit, lambda node: node.parts if node.nullable else ())


def _all_parts(node: Expr) -> tuple[Expr, ...]:
    return node.parts


def fold(
    root: Expr,
    visit: Callable[[Expr, list[T]], T],
    children: Callable[[Expr], Sequence[Expr]] = _all_parts,
) -> T:
    """Call `visit(node, results for its children)` once for each distinct node, leaves first."""
    done: dict[Expr, T] = {}
    # A node is pushed twice: first with None, to push its children, and then with those children, to be visited.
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
    """`node` with other parts, or itself if they are the same."""
    if tuple(parts) == node.parts:
        return node
    if isinstance(node, Repeat):
        return repeat(parts[0], node.low, node.high)
    return alt(*parts) if isinstance(node, Alt) else seq(*parts)


def substitute(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Replace each leaf by what `change` makes of it."""
    return fold(root, lambda node, parts: rebuild(node, parts) if node.parts else change(node))


def nodes(root: Expr, children: Callable[[Expr], Sequence[Expr]] = _all_parts) -> list[Expr]:
    """Each distinct node that `children` leads to, leaves first."""
    found: list[Expr] = []
    fold(root, lambda node, _: found.append(node), children)
    return found


def copies(node: Expr) -> int:
    """How many copies of its parts a node has once counted repeats are written out."""
    if isinstance(node, Repeat):
        return node.high or node.low or 1
    return 1


def expanded_size(root: Expr) -> int:
    """How many leaves an expression has when every counted repeat is written out too."""
    return fold(root, lambda node, sizes: (sum(sizes) or 1) * copies(node))


def nesting(root: Expr) -> int:
    """The number of nodes on the longest path to a leaf."""
    return fold(root, lambda _, depths: max(depths, default=0) + 1)


ANY_TEXT = repeat(ANY)
