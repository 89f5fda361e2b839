"""Deciding whether a quote inside a string closes the string, or is text that the model forgot to escape.

The rule is that a quote closes the string unless what follows it cannot be JSON. Valid JSON is therefore never
changed. Take the marks inside this value:

    {"review": "the "quiet" fan", "stars": 4}
                    1     2    3

Quote 1 is followed by a letter, which JSON does not allow, so `role_of_quote` calls it text. `quotations_after` notes
that it opens a quotation. Quote 2 closes that quotation, so it is text whatever follows. Quote 3 is followed by a comma
and a key, and closes the string.

What follows a quote is read in this order, by one `_role_before_...` function for each outcome. Any of them may find
that the text is not JSON, or that more of it is needed.

    quote ──> closing brackets ──> the document's end, a comment, or a comma ──> a key in an object, an item in an array

These are guesses, so `is_misread` looks over each finished string that needed one. A string that seems to have
swallowed the next member is an error.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto

from jsonrail._guard._errors import invalid
from jsonrail._guard._text import end_of_match
from jsonrail._guard.syntax._tokens import (
    CURLY_DOUBLE_QUOTES,
    FULL_WIDTH_COLON,
    FULL_WIDTH_COMMA,
    LINES_END,
    LITERALS,
    OBJECT_ENDS,
    QUOTES,
    TUPLE_END,
)

#: How many characters after a quote are looked at. If they do not decide it, the quote closes the string.
LOOKAHEAD = 300
#: Models often close a quotation that one of these opened with a straight quote.
CURLY_OPENERS = "„“"

#: A quote after one of these may open a quotation, so any text may follow it.
_BEFORE_QUOTATION = frozenset(" \t\n([{=")
#: A quote before one of these does not open a quotation.
_AFTER_QUOTATION = "\"',.;:!?)\N{IDEOGRAPHIC FULL STOP}" + FULL_WIDTH_COMMA
#: More whitespace than this is indentation or a runaway, so the quote before it closes the string.
_MAX_GAP = 64
_FRACTIONS = frozenset("¼½¾⅛⅜⅝⅞")
_LITERALS = (*LITERALS, "NaN", "Infinity")

#: What follows most closing quotes. Looking for it first only saves time.
_COMMA_AND_QUOTE = re.compile(r',[ \t\r\n]*+"')
_SPACE = re.compile(r"[ \t\r\n]*")
_WORD = re.compile(r"\w*")
_KEY = re.compile(
    rf"""(?: "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+'
           | [{CURLY_DOUBLE_QUOTES}] [^{CURLY_DOUBLE_QUOTES}"]*+ [{CURLY_DOUBLE_QUOTES}"]
           | [^\W\d][\w$-]*+ | -?[0-9]++ | -\Z
         ) [ \t\r\n]*+""",
    re.DOTALL | re.VERBOSE,
)
#: A field of a template, such as {name}. It is not the start of quoted JSON.
_PLACEHOLDER = re.compile(r"""\{[^{}"']*\}""")
#: A quoted key, a colon and the start of a value.
_SWALLOWED_MEMBER = re.compile(
    rf"""["',\n{FULL_WIDTH_COMMA}]\s*+(["'])[^"'\n]*+\1\s*+[:{FULL_WIDTH_COLON}]\s*+"""
    r"""(?:["'{\[\d-]|true|false|null|\Z)"""
)
#: What stands between two strings of a list, for each kind of quote.
_SWALLOWED_ITEM = {'"': re.compile(r'",?[ \r]*+\n\s*+"'), "'": re.compile(r"'(?:,|[ \r]*+\n)\s*+'")}
#: Two strings with a wrong mark, or with junk, between them.
_JOINED_STRINGS = re.compile(r'[^"]*+(?<=[^\s(\[=])"(?:[^\w" ]{1,3}"\w|,[^"]*[,:] "\s)')


class QuoteRole(Enum):
    """What a quote inside a string does."""

    CLOSES = auto()
    TEXT = auto()
    #: It is the second of three quotes that open the string.
    OPENS_TRIPLE = auto()
    #: It depends on text that has not arrived.
    UNDECIDED = auto()


CLOSES, TEXT, OPENS_TRIPLE, UNDECIDED = QuoteRole


def _closes_if(condition: bool) -> QuoteRole:
    return CLOSES if condition else TEXT


def may_be_inches(before: str) -> bool:
    """Whether a quote after this character may be an inch mark."""
    return before.isdigit() or before in _FRACTIONS


def role_of_quote(quote: str, before: str, after: str, closers: Sequence[str], *, wary: bool = False) -> QuoteRole:
    """Judge a quote that is not inside a quotation.

    Args:
        quote: The string's kind of quote, single or double.
        before: The character before the quote. It is empty at the start of the string.
        after: The text after the quote, as far as it has arrived.
        closers: What closes each open container, the outermost first.
        wary: The string has had stray quotes. Otherwise a comma after a word is trusted without looking further, so
            that errors in ordinary strings are found at once.
    """
    may_open_quotation = before in _BEFORE_QUOTATION
    if not closers and before and not may_open_quotation:
        return CLOSES
    if not after:
        return UNDECIDED
    if not may_open_quotation and closers and _COMMA_AND_QUOTE.match(after):
        return CLOSES
    if len(after) > _MAX_GAP and not after[: _MAX_GAP + 1].strip(" "):
        return CLOSES

    first = after[0]
    if first.isalnum() or (may_open_quotation and first in "/#"):
        return TEXT
    if not closers:
        return _closes_if(first.isspace() or first in "`<")

    next_mark = after.lstrip(" ")[:1]
    is_ordinary = before and not (may_open_quotation or wary or may_be_inches(before))
    if is_ordinary and next_mark not in ("", "/", "#", FULL_WIDTH_COMMA):
        return _closes_if(not next_mark.isalpha() and (first.isspace() or first in ",:;)]}+`"))
    return _role_by_lookahead(quote, after, closers, may_open_quotation)


def _role_by_lookahead(quote: str, after: str, closers: Sequence[str], may_open_quotation: bool) -> QuoteRole:
    """Read what follows the quote as JSON: any closing brackets, then a comma and the start of the next member."""
    index, depth = 0, len(closers)
    while True:
        gap_start, index = index, end_of_match(_SPACE, after, index)
        if index - gap_start > _MAX_GAP:
            return CLOSES
        closer = closers[depth - 1]
        if index == len(after):
            return UNDECIDED
        if after[index] != closer[0]:
            break
        if closer == TUPLE_END and not may_open_quotation:
            return CLOSES
        index += len(closer)
        depth -= 1
        if index > len(after):
            return UNDECIDED
        if depth == 0 or closers[depth - 1] == LINES_END:
            return _role_before_document_end(after[index:], may_open_quotation)

    char = after[index]
    if char in "/#":
        return _role_before_comment(quote, after, index)
    if char in (",", FULL_WIDTH_COMMA):
        return _role_before_comma(after, index, closer, may_open_quotation)

    # What follows is not JSON. If it looks like a slip in the JSON, close the string and let the parser deal with it.
    if depth < len(closers) and not may_open_quotation:
        return CLOSES
    if index == gap_start:
        return TEXT
    if char == "+":  # A sum of strings: "Dear " + name
        return _closes_if(may_open_quotation)
    is_quoted_space = may_open_quotation and after.startswith(" " + quote)  # sep=" "
    return _closes_if(char in "\"'`" and not is_quoted_space)  # A missing comma, or the end of a code block.


def _role_before_document_end(rest: str, may_open_quotation: bool) -> QuoteRole:
    """The brackets after the quote would end the document, unless they are quoted, as in: close with "}" please."""
    if not may_open_quotation:
        return CLOSES
    if not rest:
        return UNDECIDED
    return _closes_if(rest[0] not in "\"'")


def _role_before_comma(after: str, comma: int, closer: str, may_open_quotation: bool) -> QuoteRole:
    """The quote closes the string if a member of the open container follows the comma."""
    index = end_of_match(_SPACE, after, comma + 1)
    if index - (comma + 1) > _MAX_GAP:
        return CLOSES
    if index == len(after):
        return UNDECIDED

    char = after[index]
    # Chinese and Japanese sentences are full of full-width commas, so these prove less.
    is_full_width = after[comma] == FULL_WIDTH_COMMA
    if is_full_width and char.isalnum():
        return TEXT
    if char in "/#}]" or char == closer:
        return CLOSES
    if char in "\"'" and not (may_open_quotation or is_full_width):
        return CLOSES
    if closer in OBJECT_ENDS:
        return _role_before_key(after, index)
    return _role_before_item(after, index)


def _role_before_key(after: str, index: int) -> QuoteRole:
    key = _KEY.match(after, index)
    if key is None:
        is_unfinished = after[index] in QUOTES
        return UNDECIDED if is_unfinished else TEXT
    if key.end() == len(after):
        return UNDECIDED
    return _closes_if(after[key.end()] in (":", FULL_WIDTH_COLON))


def _role_before_item(after: str, index: int) -> QuoteRole:
    word = after[index : end_of_match(_WORD, after, index)]
    if index + len(word) == len(after) and any(literal.startswith(word) for literal in _LITERALS):
        return UNDECIDED
    return _closes_if(after[index] in "\"'{[-0123456789" or word in _LITERALS)


def _role_before_comment(quote: str, after: str, index: int) -> QuoteRole:
    """A slash or a hash follows the quote. It starts a comment, or is text such as 12"/30cm."""
    line, line_break, _ = after[index:].partition("\n")
    if after[index:] == "/":
        return UNDECIDED
    if line.startswith("/") and not line.startswith("//"):
        return _closes_if(line.startswith("/*"))
    if index == 0 and quote in line:
        return TEXT
    if not line_break:
        return UNDECIDED
    if line.count(quote) % 2 == 1 and line.rstrip(" \r,}]").endswith(quote):
        raise invalid("What follows this quote may be a comment or the rest of the string.", "ambiguous")
    return CLOSES


def quotations_after(quote: str, quotations: int, before: str, following: str) -> int:
    """Count the quotations that are open after a quote that is text. `quotations` were open before it."""
    if _is_inside_word(quote, before, following):
        return quotations
    if quotations == 0:
        return 1 if _opens_quotation(quote, before, following) else 0
    if before.isspace() and following.isalnum():
        return quotations + 1
    return quotations - 1


def _is_inside_word(quote: str, before: str, following: str) -> bool:
    """Whether the quote is an apostrophe, or the double mark inside a Hebrew abbreviation."""
    is_hebrew = "\N{HEBREW LETTER ALEF}" <= before <= "\N{HEBREW LETTER TAV}"
    return before.isalpha() and following.isalpha() and (quote == "'" or is_hebrew)


def _opens_quotation(quote: str, before: str, following: str) -> bool:
    if may_be_inches(before):
        return False
    if quote == "'" and (before.isalpha() or following.isdigit()):  # the dogs' bowl, the '90s
        return False
    if following.isspace():
        return before in ("(", "[", "=")
    return not before or before in _BEFORE_QUOTATION or following not in _AFTER_QUOTATION


def is_misread(quote: str, text: str) -> bool:
    """Whether a string with stray quotes more likely ran on into the next member, or was in triple quotes."""
    # JSON that the string quotes has members and items of its own, so only the text before its bracket counts.
    before_object = _PLACEHOLDER.sub("", text).partition("{")[0]
    before_array = before_object.partition("[")[0]
    if _SWALLOWED_MEMBER.search(before_object) or _SWALLOWED_ITEM[quote].search(before_array):
        return True
    if text.startswith(quote * 2) and text.endswith(quote * 2) and not text.startswith(quote * 3):
        return True
    return quote == '"' and _JOINED_STRINGS.match(text) is not None
