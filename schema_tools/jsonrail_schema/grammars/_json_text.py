"""How characters are spelt inside a JSON string."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable

from jsonrail_schema.grammars._expr import (
    EMPTY,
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
_SURROGATE = re.compile("[\ud800-\udfff]")
#: Each character of an excluded text nests one group deeper.
_MAX_EXCLUDED = 30

HEX = DIGIT | span("A", "F") | span("a", "f")
_ESCAPE_LETTER = one_of('"\\/bfnrt')
_D = one_of("dD")
_SURROGATE_PAIR = seq(
    *(_D, one_of("89abAB"), repeat(HEX, 2, 2)),
    *(literal("\\u"), _D, one_of("cdefCDEF"), repeat(HEX, 2, 2)),
)
_WHOLE_CODE = alt(seq(HEX - _D, repeat(HEX, 3, 3)), seq(_D, span("0", "7"), repeat(HEX, 2, 2)), _SURROGATE_PAIR)


_ESCAPE = seq(_BACKSLASH, alt(_ESCAPE_LETTER, seq(one_of("u"), repeat(HEX, 4, 4))))

#: Any character or escape. Each half of a surrogate pair is one of these.
CHARACTER = alt(~_MUST_ESCAPE, _ESCAPE)
#: The same where length matters: a surrogate pair is one.
COUNTED_CHARACTER = alt(~_MUST_ESCAPE, seq(_BACKSLASH, alt(_ESCAPE_LETTER, seq(one_of("u"), _WHOLE_CODE))))


def as_json_text(expr: Expr, *, every_escape: bool = False) -> Expr:
    r"""What stands between the quotes of the strings that `expr` matches, with an escape only where JSON needs one.

    A control character that has no short escape is kept only in a class that has nothing else: its `\u` form would
    cost four more states at every `.` and `[^a]`. With `every_escape` such a negated class pays for any `\u`.
    """
    return substitute(expr, lambda leaf: _spelling(leaf, every_escape) if isinstance(leaf, Chars) else leaf)


def _spelling(chars: Chars, every_escape: bool) -> Expr:
    raw = chars - _MUST_ESCAPE
    if raw == chars:
        return chars
    letters = one_of("".join(letter for character, letter in _SHORT.items() if ord(character) in chars))
    if every_escape and LAST in chars:
        return alt(raw, seq(_BACKSLASH, alt(letters, chars & one_of("/"), seq(one_of("u"), _WHOLE_CODE))))
    usual = alt(raw, seq(_BACKSLASH, letters))
    if usual != NEVER:
        return usual
    codes = (f"{code:04x}" for code in range(0x20) if code in chars)
    return seq(literal("\\u"), alt(*(seq(*(either_case(one_of(digit)) for digit in code)) for code in codes)))


def quoted(text: str) -> Expr:
    r"""The JSON string for `text`, with its characters beyond ASCII all written out or all as `\u` escapes."""
    spellings = {json.dumps(text): None}
    if not _SURROGATE.search(text):
        spellings = {json.dumps(text, ensure_ascii=False): None} | spellings
    return alt(*map(literal, spellings))


def other_than(texts: Iterable[str]) -> Expr:
    """The inside of any string but these. Where it departs from one of them, it does so without an escape."""
    spelt = {json.dumps(text, ensure_ascii=False)[1:-1] for text in texts}
    spelt = {text for text in spelt if "\\" not in text and len(text) <= _MAX_EXCLUDED}
    prefixes = {text[:end] for text in spelt for end in range(len(text) + 1)} | {""}
    departs: dict[str, dict[str, Expr]] = defaultdict(dict)
    stops: dict[str, list[Expr]] = defaultdict(list)
    for prefix in sorted(prefixes, key=lambda prefix: (-len(prefix), prefix)):
        onward = departs[prefix]
        depart = alt(~_MUST_ESCAPE - one_of("".join(onward)), *onward.values())
        stop = alt(*stops[prefix], NEVER if prefix in spelt else EMPTY)
        if prefix:
            last = one_of(prefix[-1])
            departs[prefix[:-1]][prefix[-1]] = seq(last, depart)
            stops[prefix[:-1]].append(seq(last, stop))
    return alt(seq(alt(depart, _ESCAPE), repeat(CHARACTER)), stop)
