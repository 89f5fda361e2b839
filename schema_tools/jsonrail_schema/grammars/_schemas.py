"""A JSON Schema as a regex or a grammar, alone or between tags."""

from __future__ import annotations

from collections.abc import Sequence

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.flattening._flatten import flatten
from jsonrail_schema.grammars._expr import (
    EMPTY,
    NEVER,
    ROOT,
    Expr,
    Ref,
    Rules,
    alt,
    expanded_size,
    is_never,
    literal,
    one_of,
    seq,
)
from jsonrail_schema.grammars._gbnf_printer import print_gbnf
from jsonrail_schema.grammars._json_rules import JsonRules, Whitespace, least_length
from jsonrail_schema.grammars._regex_printer import MAX_LEAVES, print_regex
from jsonrail_schema.grammars._rules import is_recursive, tidy, unrolled
from jsonrail_schema.reading._tree import Schema

#: A regex takes the first of these limits on lengths and counts under which its repeats add few enough positions.
_REGEX_COUNTS = (1000, 256, 64, 16, 4)
_MAX_ADDED = 8000
_GRAMMAR_COUNT = 2000
#: Recursion goes to the first depth whatever it costs, and on towards the second while the regex stays small.
_LEAST_DEPTH, _MOST_DEPTH = 2, 8
_SMALL = 6000


def to_regex(schema: Schema, *, whitespace: Whitespace = "space", depth: int | None = None) -> str:
    """A regex for the JSON text of a schema's values, with keys in their declared order.

    Recursion, free-form values included, is followed `depth` times: by default 2 to 8, as far as the regex stays small.
    What a regex cannot express, or only at great cost, is let through, so validate the result.
    """
    root = flatten(schema)
    _check_length(least_length(root))
    for max_count in _REGEX_COUNTS:
        rules = _satisfiable(JsonRules(whitespace, max_count).build(root))
        expr = _deepest(rules) if depth is None else unrolled(rules, depth)
        _check_length(expr.size)
        if expanded_size(expr) - expr.size <= _MAX_ADDED:
            break
    return print_regex(expr)


def _check_length(length: int) -> None:
    if length > MAX_LEAVES:
        raise SchemaError(
            f"With its references written out, the schema needs a regex of more than {MAX_LEAVES:,} characters.",
            pointer="",
            hint="Use a grammar, which names the parts that repeat, or ask for a smaller part in each call.",
        )


def _deepest(rules: Rules) -> Expr:
    expr = unrolled(rules, 0)
    for depth in range(1, _MOST_DEPTH + 1 if is_recursive(rules) else 0):
        deeper = unrolled(rules, depth)
        if deeper.size > (MAX_LEAVES if depth <= _LEAST_DEPTH else _SMALL) and not is_never(expr):
            break
        expr = deeper
    return expr


def to_gbnf(schema: Schema, *, whitespace: Whitespace = "space") -> str:
    """As `to_regex`, but a grammar, in which recursion has no limit."""
    return print_gbnf(_satisfiable(JsonRules(whitespace, _GRAMMAR_COUNT).build(flatten(schema))))


def tags_to_gbnf(
    tags: Sequence[tuple[str, Schema, str]],
    triggers: Sequence[str],
    at_least_one: bool = False,
    stop_after_first: bool = False,
    *,
    whitespace: Whitespace = "space",
) -> str:
    """A grammar for free text in which each trigger starts one of the `(begin, schema, end)` tags.

    As in xgrammar, `at_least_one` makes the text start with a tag.
    """
    if not all(triggers):
        raise SchemaError("A trigger is empty.", hint="A trigger is a prefix of a tag's begin.")
    builder = JsonRules(whitespace, _GRAMMAR_COUNT)
    onward = EMPTY if stop_after_first else _text("")
    spans = []
    for begin, schema, end in tags:
        spans.append((begin, seq(builder.document(flatten(schema)), literal(end), onward)))

    def after(trigger: str) -> Expr:
        return alt(*(seq(literal(begin[len(trigger) :]), rest) for begin, rest in spans if begin.startswith(trigger)))

    # Free text has a rule for each start of a trigger that it can end in.
    partial = dict.fromkeys(["", *(trigger[:end] for trigger in triggers for end in range(len(trigger)))])
    alphabet = sorted(set("".join(triggers)))
    rules = {ROOT: after("") if at_least_one else _text("")}
    for seen in partial:
        options: list[Expr] = [EMPTY]
        special = ""
        for character in alphabet:
            text = seen + character
            fired = [after(trigger) for trigger in triggers if text.endswith(trigger)]
            kept = next(text[start:] for start in range(len(text) + 1) if text[start:] in partial)
            if fired or kept:
                special += character
                options.append(seq(one_of(character), alt(*fired, NEVER if fired else _text(kept))))
        rules[_text(seen).name] = alt(*options, seq(~one_of(special), _text("")))
    return print_gbnf(tidy(rules | builder.rules))


def _text(seen: str) -> Ref:
    return Ref(f"text {seen}.")


def _satisfiable(rules: Rules) -> Rules:
    try:
        return tidy(rules)
    except SchemaError:
        raise SchemaError(
            "No value can satisfy the schema.",
            pointer="",
            hint="Look for bounds that contradict each other, or a required key that holds its own object.",
        ) from None
