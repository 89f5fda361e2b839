"""Analyse and rewrite a grammar as a whole. Only `unrolled` changes the texts that it derives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    NEVER,
    ROOT,
    Expr,
    Ref,
    Rules,
    is_never,
    nodes,
    nonempty,
    optional,
    substitute,
)

#: The name that the body of a nullable root moves to, so that `ROOT` can stand for that rule or nothing.
_ROOT_BODY = "root body"


def replace_refs(expr: Expr, change: Callable[[Ref], Expr]) -> Expr:
    """Replace each reference by what `change` makes of it."""
    return substitute(expr, lambda leaf: change(leaf) if isinstance(leaf, Ref) else leaf)


def references(expr: Expr) -> list[str]:
    """The names of the rules that an expression calls, once each."""
    return list(dict.fromkeys(node.name for node in nodes(expr) if isinstance(node, Ref)))


def call_graph(rules: Rules) -> dict[str, list[str]]:
    return {name: references(body) for name, body in rules.items()}


def callees_first(calls: Mapping[str, Iterable[str]], roots: Iterable[str] = (ROOT,)) -> list[str]:
    """The names that `roots` reach. Each comes after those it calls, except where a call closes a cycle."""
    order: list[str] = []
    seen: set[str] = set()
    # This is a depth-first search from a nameless rule that calls the roots, and which therefore comes last.
    stack = [("", iter(roots))]
    while stack:
        caller, callees = stack[-1]
        callee = next((name for name in callees if name not in seen), None)
        if callee is None:
            stack.pop()
            order.append(caller)
        else:
            seen.add(callee)
            stack.append((callee, iter(calls[callee])))
    return order[:-1]


def is_recursive(rules: Rules) -> bool:
    calls = call_graph(rules)
    rank = {name: index for index, name in enumerate(callees_first(calls))}
    return any(rank[callee] >= rank[name] for name in rank for callee in calls[name])


def reduced(rules: Rules) -> Rules:
    """The grammar in reduced form. Raises `SchemaError` if it derives no text.

    In that form every rule is reachable and derives some text, and no rule but `ROOT` derives the empty text, so
    `Expr.nullable` is exact. For example, `root: a "x"` with `a: "y"*` becomes `root: a? "x"` with `a: "y"+`.
    """
    rules = _productive(rules)
    if ROOT not in rules:
        raise SchemaError("The grammar derives no text.", hint="Give each recursive rule an alternative that ends.")
    if nullable := nullable_rules(rules):
        rules = _without_nullable(rules, nullable)
    reachable = set(callees_first(call_graph(rules)))
    return {name: body for name, body in rules.items() if name in reachable}


def nullable_rules(rules: Rules) -> set[str]:
    """The rules that derive the empty text."""
    return _fixed_point(rules, can_be_empty)


def can_be_empty(expr: Expr, nullable: set[str]) -> bool:
    """Whether an expression derives the empty text, given the rules that do."""
    return replace_refs(expr, lambda ref: EMPTY if ref.name in nullable else NEVER).nullable


def _productive(rules: Rules) -> Rules:
    """The rules that derive some text, less their alternatives that call any other rule."""
    productive = _fixed_point(rules, lambda body, known: not is_never(_calling_only(body, known)))
    return {name: _calling_only(body, productive) for name, body in rules.items() if name in productive}


def _calling_only(body: Expr, names: set[str]) -> Expr:
    return replace_refs(body, lambda ref: ref if ref.name in names else NEVER)


def _fixed_point(rules: Rules, holds: Callable[[Expr, set[str]], bool]) -> set[str]:
    """The rules that have a property. `holds` tests a body for it, given the rules already known to have it."""
    calls = call_graph(rules)
    callers = defaultdict(list)
    for name, callees in calls.items():
        for callee in callees:
            callers[callee].append(name)
    known: set[str] = set()
    to_test = callees_first(calls, rules)
    while to_test:
        to_test_again = []
        for name in to_test:
            if name not in known and holds(rules[name], known):
                known.add(name)
                to_test_again += callers[name]
        to_test = list(dict.fromkeys(to_test_again))
    return known


def _without_nullable(rules: Rules, nullable: set[str]) -> Rules:
    """Take the empty text out of each nullable rule, and make the calls of that rule optional."""
    renamed = {ROOT: _ROOT_BODY} if ROOT in nullable else {}

    def new_call(ref: Ref) -> Expr:
        return optional(Ref(renamed.get(ref.name, ref.name))) if ref.name in nullable else ref

    result = {renamed.get(name, name): nonempty(replace_refs(body, new_call)) for name, body in rules.items()}
    if ROOT in nullable:
        result[ROOT] = optional(Ref(_ROOT_BODY))
    # A rule that derived only the empty text is left with none.
    return _productive(result)


def inlined(rules: Rules, max_size: int) -> Rules:
    """Reduced rules, with those that lead to no recursion and are small enough written into their callers."""
    to_inline: Rules = {}
    kept: Rules = {}
    for name in callees_first(call_graph(rules)):
        body = replace_refs(rules[name], lambda ref: to_inline.get(ref.name, ref))
        if name != ROOT and body.size <= max_size and not references(body):
            to_inline[name] = body
        else:
            kept[name] = body
    return kept


def unrolled(rules: Rules, depth: int) -> Expr:
    """One expression for the texts that go round the grammar's cycles at most `depth` times on any path."""
    order = callees_first(call_graph(rules))
    # Each round writes out every rule again. A call that closes a cycle names a rule that comes later in the order, so
    # it finds that rule as the round before left it, or in the first round finds nothing.
    written_out: Rules = {}
    for _ in range(depth + 1):
        for name in order:
            written_out[name] = replace_refs(rules[name], lambda ref: written_out.get(ref.name, NEVER))
    return written_out[ROOT]
