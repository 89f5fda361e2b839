"""Expressions for JSON strings, quotes and escapes included."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable

from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    MAX_CODE_POINT,
    NEVER,
    Chars,
    Expr,
    alt,
    literal,
    one_of,
    repeat,
    seq,
    span,
    substitute,
)
from jsonrail_schema._grammars.expressions._unicode import DIGIT, either_case

#: The longest text that `string_other_than` excludes. Each of its characters nests one group deeper.
_MAX_EXCLUDED = 30

_QUOTE = one_of('"')
_BACKSLASH = one_of("\\")
_MUST_ESCAPE = span("\x00", "\x1f") | one_of('"\\')
_UNESCAPED = ~_MUST_ESCAPE
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_ESCAPE_LETTER = one_of('"\\/bfnrt')
_SURROGATE = re.compile("[\ud800-\udfff]")

# These are the digits that follow `\u`.
_HEX = DIGIT | span("A", "F") | span("a", "f")
_LETTER_D = one_of("dD")
_HIGH_SURROGATE = (_LETTER_D, one_of("89abAB"), repeat(_HEX, 2, 2))
_LOW_SURROGATE = (_LETTER_D, one_of("cdefCDEF"), repeat(_HEX, 2, 2))
_WHOLE_CODE_POINT = alt(
    seq(_HEX - _LETTER_D, repeat(_HEX, 3, 3)),
    seq(_LETTER_D, span("0", "7"), repeat(_HEX, 2, 2)),
    seq(*_HIGH_SURROGATE, literal("\\u"), *_LOW_SURROGATE),
)

_ESCAPE = seq(_BACKSLASH, alt(_ESCAPE_LETTER, seq(one_of("u"), repeat(_HEX, 4, 4))))
#: Any character or escape. Each half of a surrogate pair is one of these.
_CHARACTER = alt(_UNESCAPED, _ESCAPE)
#: The same where length matters, so that a surrogate pair is one.
_COUNTED_CHARACTER = alt(_UNESCAPED, seq(_BACKSLASH, alt(_ESCAPE_LETTER, seq(one_of("u"), _WHOLE_CODE_POINT))))

ANY_STRING = seq(_QUOTE, repeat(_CHARACTER), _QUOTE)


def quoted(text: str) -> Expr:
    r"""The JSON string for `text`, with its characters beyond ASCII all written out or all as `\u` escapes."""
    escaped = json.dumps(text)
    written_out = json.dumps(text, ensure_ascii=False)
    if written_out == escaped or _SURROGATE.search(text):
        return literal(escaped)
    return alt(literal(written_out), literal(escaped))


def string_matching(values: Expr) -> Expr:
    """The JSON strings whose values an expression matches."""
    return seq(_QUOTE, as_json_text(values, every_escape=True), _QUOTE)


def string_of_length(low: int, high: int | None) -> Expr:
    """The JSON strings of `low` to `high` characters."""
    if low == 0 and high is None:
        return ANY_STRING
    only_nonempty = low == 1 and high is None
    character = _CHARACTER if only_nonempty else _COUNTED_CHARACTER
    return seq(_QUOTE, repeat(character, low, high), _QUOTE)


def as_json_text(expr: Expr, *, every_escape: bool = False) -> Expr:
    r"""What stands between the quotes of the strings that `expr` matches, with an escape only where JSON needs one.

    A control character that has no short escape is kept only in a class that has nothing else: its `\u` form would
    cost four more states at every `.` and `[^a]`. With `every_escape` such a negated class pays for any `\u`.
    """
    return substitute(expr, lambda leaf: _spelling(leaf, every_escape) if isinstance(leaf, Chars) else leaf)


def _spelling(chars: Chars, every_escape: bool) -> Expr:
    unescaped = chars - _MUST_ESCAPE
    if unescaped == chars:
        return chars
    letters = one_of("".join(letter for character, letter in _SHORT_ESCAPES.items() if ord(character) in chars))
    is_negated_class = MAX_CODE_POINT in chars
    if every_escape and is_negated_class:
        return alt(unescaped, seq(_BACKSLASH, alt(letters, chars & one_of("/"), seq(one_of("u"), _WHOLE_CODE_POINT))))
    usual = alt(unescaped, seq(_BACKSLASH, letters))
    if usual != NEVER:
        return usual
    return seq(literal("\\u"), alt(*(_hex_digits(code) for code in range(0x20) if code in chars)))


def _hex_digits(code: int) -> Expr:
    return seq(*(either_case(one_of(digit)) for digit in f"{code:04x}"))


def string_other_than(texts: Iterable[str]) -> Expr:
    """Any JSON string but these. Where it departs from one of them after the first character, it has no escape.

    The texts form a trie. Another string follows the trie for a while, and then either *departs* with a character that
    no text has there, or *stops* where no text ends. Both expressions are built from the leaves up. Other than "ab" are
    the strings that start with `[^a]`, `a[^b]` or `ab.`, and those that stop as "" or "a".
    """
    spelt = {json.dumps(text, ensure_ascii=False)[1:-1] for text in texts}
    excluded = {text for text in spelt if "\\" not in text and len(text) <= _MAX_EXCLUDED}
    prefixes = {text[:end] for text in excluded for end in range(1, len(text) + 1)}
    # For each prefix, the ways to depart and to stop further on, by the next character.
    later_departures: dict[str, dict[str, Expr]] = defaultdict(dict)
    later_stops: dict[str, list[Expr]] = defaultdict(list)

    def departure(prefix: str) -> Expr:
        later = later_departures[prefix]
        return alt(_UNESCAPED - one_of("".join(later)), *later.values())

    def stop(prefix: str) -> Expr:
        return alt(*later_stops[prefix], NEVER if prefix in excluded else EMPTY)

    for prefix in sorted(sorted(prefixes), key=len, reverse=True):
        parent, last = prefix[:-1], prefix[-1]
        later_departures[parent][last] = seq(one_of(last), departure(prefix))
        later_stops[parent].append(seq(one_of(last), stop(prefix)))
    departing = seq(alt(departure(""), _ESCAPE), repeat(_CHARACTER))
    return seq(_QUOTE, alt(departing, stop("")), _QUOTE)
