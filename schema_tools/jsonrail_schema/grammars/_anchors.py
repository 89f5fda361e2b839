"""Remove `^` and `$` from an expression, wherever they stand, so that it describes whole texts."""

from __future__ import annotations

from functools import reduce
from itertools import groupby

from jsonrail_schema.grammars._expr import (
    ANY_TEXT,
    EMPTY,
    NEVER,
    Alt,
    Expr,
    Repeat,
    Seq,
    alt,
    fold,
    is_never,
    repeat,
    seq,
)

START = Expr()
END = Expr()

#: The ways in which an expression matches, by whether they must start the text and whether they must end it.
_Ways = dict[tuple[bool, bool], Expr]
_FREE = (False, False)


class _Inexpressible(Exception):
    pass


def resolve_anchors(expr: Expr, *, search: bool) -> Expr | None:
    """The whole texts that match `expr`, or with `search` those that hold a match. None if that cannot be written."""
    try:
        ways = fold(expr, _ways)
    except _Inexpressible:
        return None
    if not search:
        return alt(*ways.values())
    if any(way.nullable and not (starts and ends) for (starts, ends), way in ways.items()):
        return ANY_TEXT
    options = []
    for (starts, ends), way in ways.items():
        way = way if starts else _trimmed(way, 0)
        way = way if ends else _trimmed(way, -1)
        options.append(seq(EMPTY if starts else ANY_TEXT, way, EMPTY if ends else ANY_TEXT))
    return alt(*options)


def _ways(node: Expr, parts: list[_Ways]) -> _Ways:
    if node is START or node is END:
        return {(node is START, node is END): EMPTY}
    if all(part == {_FREE: old} for part, old in zip(parts, node.parts, strict=True)):
        return {_FREE: node}
    if isinstance(node, Alt):
        return _either(parts)
    if isinstance(node, Repeat):
        return _repeated(parts[0], node.low, node.high)
    runs: list[_Ways] = []
    for free, group in groupby(parts, lambda part: part.keys() == {_FREE}):
        run = list(group)
        runs += [{_FREE: seq(*(part[_FREE] for part in run))}] if free else run
    return reduce(_then, runs)


def _either(options: list[_Ways]) -> _Ways:
    kinds = dict.fromkeys(kind for ways in options for kind in ways)
    merged = {kind: alt(*(ways[kind] for ways in options if kind in ways)) for kind in kinds}
    return {kind: way for kind, way in merged.items() if not is_never(way)}


def _then(first: _Ways, second: _Ways) -> _Ways:
    def unless(blocked: bool, way: Expr) -> Expr:
        return way if not blocked else EMPTY if way.nullable else NEVER

    return _either(
        [
            {(starts or starts_too, ends or ends_too): seq(unless(starts_too, left), unless(ends, right))}
            for (starts, ends), left in first.items()
            for (starts_too, ends_too), right in second.items()
        ]
    )


def _repeated(item: _Ways, low: int, high: int | None) -> _Ways:
    """Only the first round can start the text and only the last can end it."""
    if low > 2 and any(way.nullable for kind, way in item.items() if kind != _FREE):
        raise _Inexpressible
    options: list[_Ways] = [{_FREE: EMPTY}] * (low == 0) + [item] * (low <= 1)
    if high != 1:
        middle = repeat(item.get(_FREE, NEVER), max(low - 2, 0), None if high is None else high - 2)
        options.append(_then(_then(item, {_FREE: middle}), item))
    return _either(options)


def _trimmed(expr: Expr, edge: int) -> Expr:
    """Beside arbitrary text, `x*y` finds what `y` finds and `x{2,9}` what `x{2}` finds, with far fewer states."""
    items = list(expr.parts) if isinstance(expr, Seq) else [expr]
    while items[edge].nullable:
        del items[edge]
    if isinstance(outer := items[edge], Repeat):
        items[edge] = repeat(outer.parts[0], outer.low, outer.low)
    return seq(*items)
