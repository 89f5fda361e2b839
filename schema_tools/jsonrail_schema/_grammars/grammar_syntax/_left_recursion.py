"""Remove left recursion from a grammar, since llama.cpp refuses it.

This is Paull's algorithm. The *left corners* of a rule are the rules that its text can start with. The rules are taken
in an order that puts left corners first, except where they form a cycle. A rule that starts with an earlier rule of its
cycle has that rule's body written in its place, until the cycle has shrunk to a rule that starts with itself. That
rule becomes a repeat: `sum: sum "+" term | term` turns into `sum: term ("+" term)*`.
"""

from __future__ import annotations

from typing import NamedTuple

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    NEVER,
    Alt,
    Expr,
    Ref,
    Repeat,
    Rules,
    alt,
    fold,
    is_never,
    leading,
    nodes,
    nonempty,
    one_less,
    repeat,
    seq,
)
from jsonrail_schema._grammars.expressions._rules import callees_first

#: A substitution costs 1, and 1 more for every hundred leaves of its result.
_SUBSTITUTION_BUDGET = 5000


class _Split(NamedTuple):
    """An expression in the form `rule tails | others`, for some rule. The empty text is not among the `others`."""

    tails: Expr
    others: Expr


def without_left_recursion(rules: Rules) -> Rules:
    """Rules for the same texts, none of which can start with itself. `rules` must be reduced."""
    rules = dict(rules)
    order = callees_first({name: _left_corners(body) for name, body in rules.items()}, rules)
    rank = {name: index for index, name in enumerate(order)}
    #: Rules already done whose text can start with a rule that is still to do.
    in_open_cycle: set[str] = set()
    budget = _SUBSTITUTION_BUDGET
    for name in order:
        body = rules[name]
        while earlier := in_open_cycle.intersection(_left_corners(body)):
            corner = min(earlier, key=rank.__getitem__)
            tails, others = _split(body, corner)
            body = alt(seq(rules[corner], tails), others)
            budget -= 1 + body.size // 100
            if budget < 0:
                raise SchemaError(
                    f"The left recursion through the rule {name} is too tangled to remove.",
                    hint="Write `item (sep item)*` in place of `list sep item`.",
                )
        if name in _left_corners(body):
            tails, others = _split(body, name)
            body = seq(others, repeat(tails))
        rules[name] = body
        if any(rank[corner] > rank[name] for corner in _left_corners(body)):
            in_open_cycle.add(name)
    return rules


def _left_corners(body: Expr) -> list[str]:
    return list(dict.fromkeys(node.name for node in nodes(body, leading) if isinstance(node, Ref)))


def _split(body: Expr, name: str) -> _Split:
    """Separate the texts of `body` that start with the rule `name` from the others."""

    def visit(node: Expr, first_parts: list[_Split]) -> _Split:
        if isinstance(node, Ref) and node.name == name:
            return _Split(tails=EMPTY, others=NEVER)
        if all(is_never(part.tails) for part in first_parts):
            return _Split(tails=NEVER, others=nonempty(node))
        rests = [_rest_after(node, index) for index in range(len(first_parts))]
        return _Split(
            tails=alt(*(seq(part.tails, rest) for part, rest in zip(first_parts, rests, strict=True))),
            others=alt(*(seq(part.others, rest) for part, rest in zip(first_parts, rests, strict=True))),
        )

    return fold(body, visit, leading)


def _rest_after(node: Expr, index: int) -> Expr:
    """What is left of a node once its part at `index` has matched the start of the text."""
    if isinstance(node, Repeat):
        return repeat(node.item, *one_less(node.low, node.high))
    if isinstance(node, Alt):
        return EMPTY
    return seq(*node.parts[index + 1 :])
