"""Whether a quotation mark inside a string ends it. It does unless what follows cannot be JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jsonrail.guard._faults import invalid

#: A mark after one of these may open a quotation, so any text may follow it.
OPENERS = frozenset(" \t\n([{=")
#: A quotation that one of these opens is often closed by a plain mark.
CURLY_OPENERS = "„“"
#: The lookahead is bounded. When it runs out, the mark ends the string.
WINDOW = 300
#: So it does before more whitespace than this, which is then a runaway or deep indentation.
_BLANK = 64

_SPACE = re.compile(r"[ \t\r\n]*")
_KEY = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\W\d][\w$-]*+)[ \t\r\n]*+""", re.DOTALL)
_WORD = re.compile(r"\w*")
_LITERALS = ("true", "false", "null", "True", "False", "None", "NaN", "Infinity")
_PLACEHOLDER = re.compile(r"""\{[^{}"']*\}""")
_SWALLOWED_MEMBER = re.compile(r"""["',\n]\s*+(["'])[^"'\n]*+\1\s*+:\s*+(?:["'{\[\d-]|true|false|null|\Z)""")
#: Two strings with a wrong mark, or with junk, between them.
_JOINED = re.compile(r'[^"]*+(?<=[^\s(\[=])"(?:[^\w" ]{1,3}"\w|,[^"]*[,:] "\s)')
_SWALLOWED_ITEM = {'"': re.compile(r'",[ \r]*+\n\s*+"'), "'": re.compile(r"',\s*+'")}


def ends_string(quote: str, before: str, after: str, closers: Sequence[str], *, wary: bool = False) -> bool | None:
    """None if more text is needed. `before` is one character or none, and `closers` close the open containers.

    A comma after a word is taken at face value, which keeps verdicts prompt, unless there is cause to be `wary`.
    """
    opener = before in OPENERS
    if not closers and before and not opener:
        return True
    if not after:
        return None
    if len(after) > _BLANK and not after[: _BLANK + 1].strip(" "):
        return True
    first = after[0]
    if first.isalnum() or (opener and first in "/#"):
        return False
    if not closers:
        return first.isspace() or first in "`<"
    rest = after.lstrip(" ")
    if opener or wary or not before or before.isdigit() or rest[:1] in ("", "/", "#"):
        return _json_follows(quote, after, closers, doubtful=opener)
    return not rest[0].isalpha() and (first.isspace() or first in ",:;)]}+`")


def _skip_space(text: str, index: int) -> int:
    return _SPACE.match(text, index).end()  # type: ignore[union-attr]


def _json_follows(quote: str, text: str, closers: Sequence[str], *, doubtful: bool) -> bool | None:
    index, depth = 0, len(closers)
    while True:
        start, index = index, _skip_space(text, index)
        if index == len(text) or index - start > _BLANK:
            return index - start > _BLANK or None
        char = text[index]
        if char != closers[depth - 1]:
            break
        index, depth = index + 1, depth - 1
        if not depth:
            return True if not doubtful else text[index] not in "\"'" if index < len(text) else None
    if char in "/#":
        return _comment_follows(quote, text, index)
    if char != ",":
        # A missing comma, a sum of strings, a wrong bracket or a fence: let the parser name the fault.
        is_joined = doubtful if char == "+" else char in "\"'`" and not (doubtful and text.startswith(" " + quote))
        return (index > start and is_joined) or (depth < len(closers) and not doubtful)
    start, index = index + 1, _skip_space(text, index + 1)
    if index == len(text) or index - start > _BLANK:
        return index - start > _BLANK or None
    char = text[index]
    if char in "/#}]" or (char in "\"'" and not doubtful):
        return True
    if closers[depth - 1] == "]":
        word = _WORD.match(text, index)[0]  # type: ignore[index]
        if index + len(word) == len(text) and any(literal.startswith(word) for literal in _LITERALS):
            return None
        return char in "\"'{[-0123456789" or word in _LITERALS
    if key := _KEY.match(text, index):
        return text[key.end()] == ":" if key.end() < len(text) else None
    return None if char in "\"'" else False


def _comment_follows(quote: str, text: str, index: int) -> bool | None:
    line, is_whole, _ = text[index:].partition("\n")
    if line.startswith("/") and not line.startswith("//"):
        return None if text[index:] == "/" else line.startswith("/*")
    if not index and quote in line:
        return False
    if not is_whole:
        return None
    if line.count(quote) % 2 and line.rstrip(" \r,}]").endswith(quote):
        raise invalid("What follows this quote may be a comment or the rest of the string.", "ambiguous")
    return True


def nesting(quote: str, depth: int, before: str, following: str) -> int:
    """How many quotations are open after a mark that is text. Inches, apostrophes and lone marks open none."""
    if before.isalpha() and following.isalpha() and (quote == "'" or "\u05d0" <= before <= "\u05ea"):
        return depth  # Hebrew abbreviations hold a double mark.
    if depth:
        return depth + 1 if before.isspace() and following.isalnum() else depth - 1
    if before.isdigit() or (quote == "'" and (before.isalpha() or following.isdigit())):
        return 0
    if following.isspace():
        return int(before in ("(", "[", "="))
    return int(not before or before in OPENERS or following not in "\"',.;:!?)\uff0c\u3002")


def is_misread(quote: str, text: str) -> bool:
    """Whether a string with repaired quotes more likely ran on into the next member, or was in triple quotes."""
    outside = _PLACEHOLDER.sub("", text).partition("{")[0]
    if _SWALLOWED_MEMBER.search(outside) or _SWALLOWED_ITEM[quote].search(outside.partition("[")[0]):
        return True
    is_triple = text.startswith(quote * 2) and text.endswith(quote * 2) and not text.startswith(quote * 3)
    return is_triple or (quote == '"' and _JOINED.match(text) is not None)
