"""How characters are spelt inside a JSON string."""

from __future__ import annotations

from jsonrail_schema.grammars._expr import (
    LAST,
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
from jsonrail_schema.grammars._unicode import DIGIT, either_case

_BACKSLASH = one_of("\\")
_MUST_ESCAPE = span("\x00", "\x1f") | one_of('"\\')
_SHORT = {'"': '"', "\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_BEYOND_ASCII = Chars([(0x80, LAST)])

HEX = DIGIT | span("A", "F") | span("a", "f")
_ESCAPE_LETTER = one_of('"\\/bfnrt')
_D = one_of("dD")
_SURROGATE_PAIR = seq(
    *(_D, one_of("89abAB"), repeat(HEX, 2, 2)),
    *(literal("\\u"), _D, one_of("cdefCDEF"), repeat(HEX, 2, 2)),
)
_WHOLE_CODE = alt(seq(HEX - _D, repeat(HEX, 3, 3)), seq(_D, span("0", "7"), repeat(HEX, 2, 2)), _SURROGATE_PAIR)


def _character(code: Expr) -> Expr:
    return alt(~_MUST_ESCAPE, seq(_BACKSLASH, alt(_ESCAPE_LETTER, seq(one_of("u"), code))))


#: Any character or escape. Each half of a surrogate pair is one of these.
CHARACTER = _character(repeat(HEX, 4, 4))
#: The same where length matters: a surrogate pair is one.
COUNTED_CHARACTER = _character(_WHOLE_CODE)


def as_json_text(expr: Expr) -> Expr:
    r"""What stands between the quotes of the strings that `expr` matches, with an escape only where JSON needs one.

    A control character that has no short escape is kept only in a class that has nothing else: its `\u` form would
    cost four more states at every `.` and `[^a]`.
    """
    return substitute(expr, lambda leaf: _spelling(leaf) if isinstance(leaf, Chars) else leaf)


def _spelling(chars: Chars) -> Expr:
    letters = one_of("".join(letter for character, letter in _SHORT.items() if ord(character) in chars))
    usual = alt(chars - _MUST_ESCAPE, seq(_BACKSLASH, letters))
    if usual != NEVER:
        return usual
    codes = (f"{code:04x}" for code in range(0x20) if code in chars)
    return seq(literal("\\u"), alt(*(seq(*(either_case(one_of(digit)) for digit in code)) for code in codes)))
