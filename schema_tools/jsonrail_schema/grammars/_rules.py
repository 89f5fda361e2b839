"""Rewrite a grammar as a whole, without changing the texts that it derives (`unrolled` apart)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.grammars._expr import (
    EMPTY,
    NEVER,
    ROOT,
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
    optional,
    repeat,
    seq,
    substitute,
)

#: The name that the start rule moves to when `ROOT` has to stand for it or nothing.
_BODY = "root body"
_MAX_SUBSTITUTIONS = 5000


def replace_refs(expr: Expr, change: Callable[[Ref], Expr]) -> Expr:
    return substitute(expr, lambda leaf: change(leaf) if isinstance(leaf, Ref) else leaf)


def references(expr: Expr) -> list[str]:
    return list(dict.fromkeys(node.name for node in nodes(expr) if isinstance(node, Ref)))


def callees_first(calls: Mapping[str, Iterable[str]], roots: Iterable[str] = (ROOT,)) -> list[str]:
    """The names that `roots` reach. Each comes after those it calls, except where a call closes a cycle."""
    order: list[str] = []
    seen: set[str] = set()
    stack = [("", iter(roots))]
    while stack:
        name = next((name for name in stack[-1][1] if name not in seen), None)
        if name is None:
            order.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(calls[name])))
    return order[:-1]


def tidy(rules: Rules) -> Rules:
    """Only rules that are reached and can end, and none but `ROOT` that can be empty, so `Expr.nullable` is exact."""
    rules = _ending(rules)
    if ROOT not in rules:
        raise SchemaError("The grammar derives no text.", hint="Give each recursive rule an alternative that ends.")
    if empty := empty_rules(rules):
        rules = _without_empty(rules, empty)
    reached = set(callees_first(_calls(rules)))
    return {name: body for name, body in rules.items() if name in reached}


def _ending(rules: Rules) -> Rules:
    ending = _least_set(rules, lambda body, known: not is_never(_keeping(body, known, lambda ref: ref)))
    return {name: _keeping(body, ending, lambda ref: ref) for name, body in rules.items() if name in ending}


def empty_rules(rules: Rules) -> set[str]:
    """The rules that derive the empty text."""
    return _least_set(rules, can_be_empty)


def can_be_empty(expr: Expr, empty: set[str]) -> bool:
    return _keeping(expr, empty, lambda _: EMPTY).nullable


def _calls(rules: Rules) -> dict[str, list[str]]:
    return {name: references(body) for name, body in rules.items()}


def _keeping(body: Expr, names: set[str], change: Callable[[Ref], Expr]) -> Expr:
    return replace_refs(body, lambda ref: change(ref) if ref.name in names else NEVER)


def _least_set(rules: Rules, holds: Callable[[Expr, set[str]], bool]) -> set[str]:
    """The rules whose body has a property, given the rules already known to have it."""
    calls = _calls(rules)
    callers = defaultdict(list)
    for name, callees in calls.items():
        for callee in callees:
            callers[callee].append(name)
    known: set[str] = set()
    todo = callees_first(calls, rules)
    while todo:
        retry: dict[str, None] = {}
        for name in todo:
            if name not in known and holds(rules[name], known):
                known.add(name)
                retry |= dict.fromkeys(callers[name])
        todo = list(retry)
    return known


def _without_empty(rules: Rules, empty: set[str]) -> Rules:
    moved = {ROOT: _BODY} if ROOT in empty else {}

    def call(ref: Ref) -> Expr:
        return optional(Ref(moved.get(ref.name, ref.name))) if ref.name in empty else ref

    solid = {moved.get(name, name): nonempty(replace_refs(body, call)) for name, body in rules.items()}
    if moved:
        solid[ROOT] = optional(Ref(_BODY))
    # A rule that derived only the empty text now derives none.
    return _ending(solid)


def inlined(rules: Rules, max_size: int) -> Rules:
    """Tidy rules, with those that lead to no recursion and are small enough written into their callers."""
    plain: Rules = {}
    result: Rules = {}
    for name in callees_first(_calls(rules)):
        body = replace_refs(rules[name], lambda ref: plain.get(ref.name, ref))
        small = name != ROOT and body.size <= max_size and not references(body)
        (plain if small else result)[name] = body
    return result


def unrolled(rules: Rules, depth: int) -> Expr:
    """One expression for the texts that go round the grammar's cycles at most `depth` times on any path."""
    order = callees_first(_calls(rules))
    shallower: Rules = {}
    for _ in range(depth + 1):
        level: Rules = {}
        for name in order:
            level[name] = _filled(rules[name], level, shallower)
        shallower = level
    return shallower[ROOT]


def is_recursive(rules: Rules) -> bool:
    calls = _calls(rules)
    place = {name: index for index, name in enumerate(callees_first(calls))}
    return any(place[callee] >= place[name] for name in place for callee in calls[name])


def _filled(body: Expr, level: Rules, shallower: Rules) -> Expr:
    return replace_refs(body, lambda ref: level.get(ref.name) or shallower.get(ref.name, NEVER))


def without_left_recursion(rules: Rules) -> Rules:
    """Tidy rules, with `a: a x | y` turned into `a: y x*`, also where the cycle passes through other rules."""
    rules = dict(rules)
    corners = {name: _left_corners(body) for name, body in rules.items()}
    order = callees_first(corners, rules)
    place = {name: index for index, name in enumerate(order)}
    #: Rules already done whose text can start with a rule that is still to do.
    pending: set[str] = set()
    budget = _MAX_SUBSTITUTIONS
    for name in order:
        body = rules[name]
        while earlier := pending.intersection(_left_corners(body)):
            callee = min(earlier, key=place.__getitem__)
            tails, others = _split(body, callee)
            body = alt(seq(rules[callee], tails), others)
            budget -= body.size // 100 + 1
            if budget < 0:
                raise SchemaError(
                    f"The left recursion through the rule {name} is too tangled to remove.",
                    hint="Write `item (sep item)*` in place of `list sep item`.",
                )
        if name in _left_corners(body):
            tails, others = _split(body, name)
            body = seq(others, repeat(tails))
        rules[name] = body
        if any(place[corner] > place[name] for corner in _left_corners(body)):
            pending.add(name)
    return rules


def _left_corners(body: Expr) -> list[str]:
    names: dict[str, None] = {}
    fold(body, lambda node, _: names.setdefault(node.name) if isinstance(node, Ref) else None, leading)
    return list(names)


def _split(body: Expr, name: str) -> tuple[Expr, Expr]:
    """`tails` and `others`, such that `body` is `name tails | others`. The empty text is in neither."""

    def visit(node: Expr, parts: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
        if isinstance(node, Ref) and node.name == name:
            return EMPTY, NEVER
        if all(is_never(tails) for tails, _ in parts):
            return NEVER, nonempty(node)
        if isinstance(node, Repeat):
            rests = [repeat(node.parts[0], max(node.low - 1, 0), node.high and node.high - 1)]
        else:
            rests = [EMPTY if isinstance(node, Alt) else seq(*node.parts[i + 1 :]) for i in range(len(parts))]
        tails, others = (alt(*map(seq, side, rests)) for side in zip(*parts, strict=True))
        return tails, others

    return fold(body, visit, leading)
