"""Write an expression in the regex syntax that Python, ECMAScript, Rust, interegular and xgrammar have in common."""

from __future__ import annotations

import re
from collections.abc import Callable

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.grammars._expr import ANY, LAST, Alt, Chars, Expr, Repeat, fold, one_of, trailing

MAX_LEAVES = 500_000
#: Python's own parser runs out of stack soon after this.
MAX_GROUPS = 400
_NAMED = {"\t": r"\t", "\n": r"\n", "\r": r"\r"}
_HYPHEN, _CARET = one_of("-"), one_of("^")
_ESCAPE = re.compile(r"(\\x..|\\\\)((?<!\\)[0-9a-fA-F]+)?")


def print_regex(expr: Expr, *, bracketed: bool = False) -> str:
    """The regex, safe to put between anchors or quotes.

    With `bracketed`, every literal but letters and digits is a class. llama.cpp refuses some escapes outside a class,
    and attaches a quantifier to the wrong text after the others.
    """
    if expr.size > MAX_LEAVES:
        raise SchemaError(
            f"The regex would have more than {MAX_LEAVES:,} characters.",
            hint="Use a grammar, which can name the parts that repeat.",
        )

    if fold(expr, _groups) > MAX_GROUPS:
        raise SchemaError(f"The regex would nest more than {MAX_GROUPS} groups.", hint="Use a grammar.")
    last: set[Expr] = set()
    fold(expr, lambda node, _: last.add(node), trailing)

    def visit(node: Expr, parts: list[tuple[int, str]]) -> tuple[int, str]:
        """The length of the node's shortest match, and its text."""
        lengths = [length for length, _ in parts]
        if isinstance(node, Alt) and node in last:
            # Once an alternative has matched, outlines-core forgets the later ones: (a|ab) could never give ab.
            parts = sorted(parts, key=lambda part: -part[0])
        shortest = min(lengths) if isinstance(node, Alt) else sum(lengths) + isinstance(node, Chars)
        text = _written(node, [text for _, text in parts], bracketed)
        return shortest * node.low if isinstance(node, Repeat) else shortest, text

    return with_separate_escapes(fold(expr, visit)[1])


def with_separate_escapes(text: str) -> str:
    r"""xgrammar reads every hex digit after `\x` as part of the escape, so such digits become escapes too."""
    return _ESCAPE.sub(lambda found: found[1] + "".join(f"\\x{ord(digit):x}" for digit in found[2] or ""), text)


def _groups(node: Expr, depths: list[int]) -> int:
    grouped = isinstance(node, Alt) or (isinstance(node, Repeat) and not isinstance(node.parts[0], Chars | Alt))
    return max(depths, default=0) + grouped


def regex_length(expr: Expr) -> int:
    """About how long `print_regex` would be, however long that is."""
    return fold(expr, lambda node, lengths: len(_written(node, [""] * len(lengths), False)) + sum(lengths))


def _written(node: Expr, parts: list[str], bracketed: bool) -> str:
    if isinstance(node, Chars):
        return _chars(node, bracketed)
    if isinstance(node, Repeat):
        inner = parts[0] if isinstance(node.parts[0], Chars | Alt) else f"({parts[0]})"
        return inner + quantifier(node.low, node.high)
    return f"({'|'.join(parts)})" if isinstance(node, Alt) else "".join(parts)


def quantifier(low: int, high: int | None) -> str:
    short = {(0, None): "*", (1, None): "+", (0, 1): "?"}.get((low, high))
    return short or (f"{{{low}}}" if low == high else f"{{{low},{high or ''}}}")


def print_class(chars: Chars, escape: Callable[[str], str]) -> str:
    """A bracketed class. It never names a surrogate, and a hyphen stands at an end, where it needs no escape."""
    negated = LAST in chars and chars != ANY
    members = ~chars if negated else chars
    hyphen = any(ord("-") in pair for pair in members.ranges)
    members = members - _HYPHEN if hyphen else members
    # xgrammar takes a first caret for negation even when it is escaped.
    caret = not negated and bool(members.ranges) and members.ranges[0][0] == ord("^")
    items = []
    for low, high in (members - _CARET if caret else members).ranges:
        low = 0xE000 if 0xD800 <= low <= 0xDFFF else low
        high = 0xD7FF if 0xD800 <= high <= 0xDFFF else high
        if low <= high:
            items.append(escape(chr(low)) + "-" * (high > low + 1) + escape(chr(high)) * (high > low))
    last = [escape("^")] * caret + ["-"] * hyphen
    items = items + last if items else last[::-1]
    if not items:
        if negated:
            return print_class(ANY, escape)
        raise SchemaError(
            "No text can match.", hint="Look for an anchor in mid-text, an empty class or half a surrogate pair."
        )
    return f"[{'^' * negated}{''.join(items)}]"


def _chars(chars: Chars, bracketed: bool) -> str:
    only = chars.only
    if chars == ANY:
        return r"[\s\S]"
    if only is None or "\ud800" <= only <= "\udfff" or (bracketed and not (only.isascii() and only.isalnum())):
        return print_class(chars, _member)
    return "\\" + only if only in "\\^$.|?*+()[]{}" else visible(only)


def _member(character: str) -> str:
    if character == "^":
        return r"\x5e"  # llama.cpp has no \^
    return "\\" + character if character in "\\[]" else visible(character)


def visible(character: str) -> str:
    r"""Beyond `\xff` no escape is common to all: interegular has no `\u`, and llguidance misreads it in GBNF."""
    if character <= "\xff" and not character.isprintable():
        return _NAMED.get(character) or f"\\x{ord(character):02x}"
    return character
