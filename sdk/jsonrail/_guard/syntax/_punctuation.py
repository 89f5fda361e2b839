"""The punctuation of JSON, and the stand-ins for it that repairs accept."""

from __future__ import annotations

from typing import Final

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


def straighten(text: str) -> str:
    """Replace curly quotes with straight ones."""
    return text.translate(_STRAIGHTENED)
