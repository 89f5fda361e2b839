r"""Remove `^` and `$` from an expression, wherever they stand, so that it describes whole texts.

Working up from the leaves, each subexpression is divided into at most four *variants* without anchors: the texts that
it matches anywhere, only at the start of the text, only at its end, and only as the whole text. In a sequence, what
stands before a variant that is tied to the start must be empty, and so must what stands after one that is tied to the
end. For a search, arbitrary text is then added on each side that is not tied.

For example, `^img_|png$` has `img_` tied to the start and `png` tied to the end. As a search it becomes
`img_[\s\S]*|[\s\S]*png`.
"""

from __future__ import annotations

from functools import reduce
from itertools import groupby
from typing import NamedTuple

from jsonrail_schema._grammars.expressions._expr import (
    ANY_TEXT,
    EMPTY,
    NEVER,
    Alt,
    Chars,
    Expr,
    Repeat,
    Seq,
    alt,
    fold,
    is_never,
    leading,
    nodes,
    repeat,
    seq,
)

#: The leaves that stand for `^`, `\Z` and `$` until they are removed. The last two are removed in the same way.
START = Expr()
END = Expr()
DOLLAR = Expr()


class _Anchoring(NamedTuple):
    """The ends of the text to which a match is tied."""

    at_start: bool
    at_end: bool


_Variants = dict[_Anchoring, Expr]
_UNANCHORED = _Anchoring(at_start=False, at_end=False)


class _Inexpressible(Exception):
    """An anchor stands where the variants cannot describe it."""


def resolve_anchors(expr: Expr, *, search: bool) -> Expr | None:
    """The whole texts that match `expr`, or with `search` those that hold a match. None if that cannot be written."""
    try:
        variants = fold(expr, _variants)
    except _Inexpressible:
        return None
    if not search:
        return alt(*variants.values())
    # An empty match is found in every text, unless it is tied to both ends.
    if any(variant.nullable and not all(anchoring) for anchoring, variant in variants.items()):
        return ANY_TEXT
    return alt(*(_in_any_text(variant, anchoring) for anchoring, variant in variants.items()))


def newline_may_follow_dollar(expr: Expr) -> bool:
    """Whether some part that holds a `$` may be followed by a part that starts with a newline."""
    holds_dollar: set[Expr] = {DOLLAR}
    starts_with_newline: set[Expr] = set()
    for node in nodes(expr):
        if not holds_dollar.isdisjoint(node.parts):
            holds_dollar.add(node)
        if (isinstance(node, Chars) and ord("\n") in node) or not starts_with_newline.isdisjoint(leading(node)):
            starts_with_newline.add(node)
        if node in holds_dollar and not starts_with_newline.isdisjoint(_parts_after(node, holds_dollar)):
            return True
    return False


def _parts_after(node: Expr, marked: set[Expr]) -> tuple[Expr, ...]:
    """The parts of a node that can match after one of its marked parts has."""
    if isinstance(node, Repeat) and node.high != 1:
        return node.parts
    if isinstance(node, Seq):
        first = next(index for index, part in enumerate(node.parts) if part in marked)
        return node.parts[first + 1 :]
    return ()


def _variants(node: Expr, parts: list[_Variants]) -> _Variants:
    if node is START:
        return {_Anchoring(at_start=True, at_end=False): EMPTY}
    if node is END or node is DOLLAR:
        return {_Anchoring(at_start=False, at_end=True): EMPTY}
    if all(variants == {_UNANCHORED: part} for variants, part in zip(parts, node.parts, strict=True)):
        return {_UNANCHORED: node}
    if isinstance(node, Alt):
        return _either(parts)
    if isinstance(node, Repeat):
        return _repeated(parts[0], node.low, node.high)
    return reduce(_followed_by, _with_unanchored_runs_joined(parts))


def _with_unanchored_runs_joined(parts: list[_Variants]) -> list[_Variants]:
    """Make one part of each run without anchors. Joining them two at a time would nest as deep as the run is long."""
    joined: list[_Variants] = []
    for is_unanchored, run in groupby(parts, lambda variants: variants.keys() == {_UNANCHORED}):
        if is_unanchored:
            joined.append({_UNANCHORED: seq(*(variants[_UNANCHORED] for variants in run))})
        else:
            joined += run
    return joined


def _either(options: list[_Variants]) -> _Variants:
    collected: dict[_Anchoring, list[Expr]] = {}
    for variants in options:
        for anchoring, variant in variants.items():
            collected.setdefault(anchoring, []).append(variant)
    merged = {anchoring: alt(*variants) for anchoring, variants in collected.items()}
    return {anchoring: variant for anchoring, variant in merged.items() if not is_never(variant)}


def _followed_by(first: _Variants, second: _Variants) -> _Variants:
    options = []
    for left_anchoring, left in first.items():
        for right_anchoring, right in second.items():
            before = _only_if_empty(left) if right_anchoring.at_start else left
            after = _only_if_empty(right) if left_anchoring.at_end else right
            anchoring = _Anchoring(
                at_start=left_anchoring.at_start or right_anchoring.at_start,
                at_end=left_anchoring.at_end or right_anchoring.at_end,
            )
            options.append({anchoring: seq(before, after)})
    return _either(options)


def _only_if_empty(expr: Expr) -> Expr:
    return EMPTY if expr.nullable else NEVER


def _repeated(item: _Variants, low: int, high: int | None) -> _Variants:
    """Only the first round can start the text and only the last can end it, unless an anchored round can be empty."""
    if low > 2 and any(variant.nullable for anchoring, variant in item.items() if anchoring != _UNANCHORED):
        raise _Inexpressible
    options: list[_Variants] = []
    if low == 0:
        options.append({_UNANCHORED: EMPTY})
    if low <= 1:
        options.append(item)
    if high != 1:
        middle = repeat(item.get(_UNANCHORED, NEVER), max(low - 2, 0), None if high is None else high - 2)
        options.append(_followed_by(_followed_by(item, {_UNANCHORED: middle}), item))
    return _either(options)


def _in_any_text(variant: Expr, anchoring: _Anchoring) -> Expr:
    before = after = EMPTY
    if not anchoring.at_start:
        before, variant = ANY_TEXT, _trimmed(variant, 0)
    if not anchoring.at_end:
        variant, after = _trimmed(variant, -1), ANY_TEXT
    return seq(before, variant, after)


def _trimmed(expr: Expr, index: int) -> Expr:
    """Simplify the first (index 0) or last (-1) items of an expression that has arbitrary text on that side.

    There, `x*y` finds what `y` finds and `x{2,9}` what `x{2}` finds, with far fewer states.
    """
    items = list(expr.parts) if isinstance(expr, Seq) else [expr]
    while items[index].nullable:
        del items[index]
    outermost = items[index]
    if isinstance(outermost, Repeat):
        items[index] = repeat(outermost.item, outermost.low, outermost.low)
    return seq(*items)
