"""Write an expression in the regex syntax that Python, ECMAScript, Rust, interegular and xgrammar have in common."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions._expr import (
    ANY,
    MAX_CODE_POINT,
    QUANTIFIERS,
    Alt,
    Chars,
    Expr,
    Repeat,
    fold,
    nodes,
    one_of,
    trailing,
)

MAX_LEAVES = 500_000
#: Python's own parser runs out of stack soon after this.
MAX_GROUPS = 400
_NAMED_CONTROLS = {"\t": r"\t", "\n": r"\n", "\r": r"\r"}
_SHORT_QUANTIFIERS = {bounds: text for text, bounds in QUANTIFIERS.items()}
_HYPHEN, _CARET = one_of("-"), one_of("^")
#: A `\x` escape with the hex digits that follow it. An escaped backslash is matched too, so that `\\x41` is no escape.
_ESCAPE_AND_DIGITS = re.compile(r"(?P<escape>\\x..|\\\\)(?P<digits>(?<!\\)[0-9a-fA-F]+)?")


class _Printed(NamedTuple):
    text: str
    shortest_match: int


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
    if fold(expr, _group_depth) > MAX_GROUPS:
        raise SchemaError(f"The regex would nest more than {MAX_GROUPS} groups.", hint="Use a grammar.")
    can_end_the_text = set(nodes(expr, trailing))

    def visit(node: Expr, parts: list[_Printed]) -> _Printed:
        if isinstance(node, Alt) and node in can_end_the_text:
            # Once an alternative has matched, outlines-core forgets the later ones: (a|ab) could never give ab.
            parts = sorted(parts, key=lambda part: part.shortest_match, reverse=True)
        text = _print_node(node, [part.text for part in parts], bracketed)
        return _Printed(text, _shortest_match(node, parts))

    return with_separate_escapes(fold(expr, visit).text)


def regex_length(expr: Expr) -> int:
    """About how long `print_regex` would be, however long that is."""

    def visit(node: Expr, lengths: list[int]) -> int:
        return len(_print_node(node, [""] * len(lengths), bracketed=False)) + sum(lengths)

    return fold(expr, visit)


def _shortest_match(node: Expr, parts: list[_Printed]) -> int:
    if isinstance(node, Chars):
        return 1
    if isinstance(node, Repeat):
        return parts[0].shortest_match * node.low
    lengths = [part.shortest_match for part in parts]
    return min(lengths) if isinstance(node, Alt) else sum(lengths)


def _group_depth(node: Expr, depths: list[int]) -> int:
    deepest = max(depths, default=0)
    opens_group = isinstance(node, Alt) or (isinstance(node, Repeat) and not _is_atom(node.item))
    return deepest + 1 if opens_group else deepest


def _is_atom(node: Expr) -> bool:
    """Whether a quantifier can follow the node as it is printed."""
    return isinstance(node, Chars | Alt)


def _print_node(node: Expr, parts: list[str], bracketed: bool) -> str:
    if isinstance(node, Chars):
        return _print_characters(node, bracketed)
    if isinstance(node, Repeat):
        operand = parts[0] if _is_atom(node.item) else f"({parts[0]})"
        return operand + quantifier(node.low, node.high)
    if isinstance(node, Alt):
        return f"({'|'.join(parts)})"
    return "".join(parts)


def _print_characters(chars: Chars, bracketed: bool) -> str:
    only = chars.only
    if only is None:
        return r"[\s\S]" if chars == ANY else print_class(chars, _escape_in_class)
    if is_surrogate(ord(only)) or (bracketed and not (only.isascii() and only.isalnum())):
        return print_class(chars, _escape_in_class)
    return "\\" + only if only in "\\^$.|?*+()[]{}" else visible(only)


def _escape_in_class(character: str) -> str:
    if character == "^":
        return r"\x5e"  # llama.cpp has no \^
    return "\\" + character if character in "\\[]" else visible(character)


# The functions below serve the printers of grammars too.


def quantifier(low: int, high: int | None) -> str:
    """The shortest quantifier for these bounds."""
    if (low, high) in _SHORT_QUANTIFIERS:
        return _SHORT_QUANTIFIERS[low, high]
    if low == high:
        return f"{{{low}}}"
    return f"{{{low},{high or ''}}}"


def print_class(chars: Chars, escape: Callable[[str], str]) -> str:
    """A bracketed class. It never names a surrogate, and a hyphen stands at an end, where it needs no escape."""
    negated = MAX_CODE_POINT in chars and chars != ANY
    members = ~chars if negated else chars
    moved_to_end = []
    if any(ord("-") in range_ends for range_ends in members.ranges):
        members -= _HYPHEN
        moved_to_end.append("-")
    # xgrammar takes a first caret for negation even when it is escaped.
    if not negated and members.ranges and members.ranges[0][0] == ord("^"):
        members -= _CARET
        moved_to_end.insert(0, escape("^"))
    ranges = "".join(_print_range(low, high, escape) for low, high in members.ranges)
    # With no range before it, the caret can only keep from being first by following the hyphen.
    inside = ranges + "".join(moved_to_end) if ranges else "".join(reversed(moved_to_end))
    if inside:
        return f"[^{inside}]" if negated else f"[{inside}]"
    if negated:
        return print_class(ANY, escape)
    raise SchemaError(
        "No text can match.", hint="Look for an anchor in mid-text, an empty class or half a surrogate pair."
    )


def _print_range(low: int, high: int, escape: Callable[[str], str]) -> str:
    if is_surrogate(low):
        low = 0xE000
    if is_surrogate(high):
        high = 0xD7FF
    if low > high:
        return ""
    if low == high:
        return escape(chr(low))
    separator = "" if high == low + 1 else "-"
    return escape(chr(low)) + separator + escape(chr(high))


def is_surrogate(code: int) -> bool:
    return 0xD800 <= code <= 0xDFFF


def visible(character: str) -> str:
    r"""The character, or its escape if it is unprintable and has one.

    Beyond `\xff` no escape is common to all: interegular has no `\u`, and llguidance misreads it in GBNF.
    """
    if character <= "\xff" and not character.isprintable():
        return _NAMED_CONTROLS.get(character) or f"\\x{ord(character):02x}"
    return character


def with_separate_escapes(text: str) -> str:
    r"""xgrammar reads every hex digit after `\x` as part of the escape, so such digits become escapes too."""

    def separate(found: re.Match[str]) -> str:
        return found["escape"] + "".join(f"\\x{ord(digit):x}" for digit in found["digits"] or "")

    return _ESCAPE_AND_DIGITS.sub(separate, text)
