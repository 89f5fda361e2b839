"""The tokens of JSON, the stand-ins for them that repairs accept, and the order in which they may come."""

from __future__ import annotations

import re
from decimal import Decimal, InvalidOperation
from typing import Final

from jsonrail._guard._errors import invalid, runaway
from jsonrail._types._guard_options import Limits
from jsonrail_schema._for_sdk import Scalar

# The parser's states say what comes next. They are integers, which compare faster than the members of an Enum.
VALUE, KEY, COLON, AFTER_VALUE, IN_STRING = range(5)

#: For each state, the tokens that may come and the state that each leads to. Whitespace is no token. A comma that a
#: repair supplies counts as one, and a second brace counts as "{".
TRANSITIONS: Final[dict[int, dict[str, int]]] = {
    VALUE: {"scalar": AFTER_VALUE, "quote": IN_STRING, "{": KEY, "[": VALUE, "closer": AFTER_VALUE, "comment": VALUE},
    KEY: {"key": COLON, "key and colon": VALUE, "quote": IN_STRING, "{": KEY, "closer": AFTER_VALUE, "comment": KEY},
    COLON: {":": VALUE, "comment": COLON},
    AFTER_VALUE: {"comma in object": KEY, "comma in array": VALUE, "closer": AFTER_VALUE, "comment": AFTER_VALUE},
    IN_STRING: {"end of key": COLON, "end of string": AFTER_VALUE},
}

# The parser keeps a stack of "closers": for each open container, the text that will close it.
OBJECT_END: Final = "}"
ARRAY_END: Final = "]"
TUPLE_END: Final = ")"
#: An object that was opened with two braces, as in a Python format string.
DOUBLED_OBJECT_END: Final = "}}"
#: The array that JSON Lines stand for has no brackets. It ends where no further line follows.
LINES_END: Final = ""
OBJECT_ENDS: Final = (OBJECT_END, DOUBLED_OBJECT_END)

FULL_WIDTH_COMMA: Final = "\N{FULLWIDTH COMMA}"
FULL_WIDTH_COLON: Final = "\N{FULLWIDTH COLON}"

CURLY_DOUBLE_QUOTES: Final = "“”„"
CURLY_SINGLE_QUOTES: Final = "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
#: Each mark that can open a string, with the straight quote that it stands for.
STRAIGHT_QUOTE: Final = {
    **dict.fromkeys('"' + CURLY_DOUBLE_QUOTES, '"'),
    **dict.fromkeys("'" + CURLY_SINGLE_QUOTES, "'"),
}
QUOTES: Final = "".join(STRAIGHT_QUOTE)

_STRAIGHTENED = str.maketrans(STRAIGHT_QUOTE)

JSON_LITERALS: dict[str, Scalar] = {"true": True, "false": False, "null": None}
PYTHON_LITERALS: dict[str, Scalar] = {"True": True, "False": False, "None": None}
#: The literals that are read with repairs.
LITERALS = JSON_LITERALS | PYTHON_LITERALS

#: A JSON number, or any beginning of one.
_NUMBER_PREFIX = re.compile(r"-?(?:(?:0|[1-9][0-9]*+)(?:(?:\.[0-9]++)?[eE][+-]?[0-9]*+|\.[0-9]*+)?)?")
#: Digits that repeat a longer cycle than this are not taken for a loop.
_MAX_CYCLE = 12


def straighten(text: str) -> str:
    """Replace curly quotes with straight ones."""
    return text.translate(_STRAIGHTENED)


def number_prefix(text: str, index: int, offset: int, limits: Limits) -> str:
    """Return as much of the text at `index` as can begin a number. `offset` is that place in the reply."""
    match = _NUMBER_PREFIX.match(text, index, min(index + limits.number_length + 1, len(text)))
    token = match[0] if match else ""
    if len(token) > limits.digits:
        for stop in range(limits.digits + 1, len(token) + 1):
            if _is_cyclic(token[stop - limits.digits - 1 : stop]):
                raise runaway("digits", limits.digits, offset + stop - 1)
    if len(token) > limits.number_length:
        raise runaway("digits", limits.number_length, offset + len(token) - 1, "number_length")
    return token


def _is_cyclic(digits: str) -> bool:
    """Whether the digits are one short cycle, more than three times over."""
    longest_cycle = min((len(digits) - 1) // 3, _MAX_CYCLE)
    return any(digits.startswith(digits[cycle:]) for cycle in range(1, longest_cycle + 1))


def number_value(token: str) -> int | Decimal:
    """Return the exact value of a well-formed JSON number."""
    try:
        number = Decimal(token)
    except InvalidOperation:
        raise invalid("The number's exponent is too large.", "syntax") from None
    # An int is made from the Decimal, since int() refuses a string of thousands of digits.
    return int(number) if token.lstrip("-").isdigit() else number
