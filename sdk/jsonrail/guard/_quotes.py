"""Whether a quotation mark inside a string ends it. It does unless what follows cannot be JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence

#: A mark after one of these may open a quotation, so any text may follow it.
OPENERS = frozenset(" \t\n([{=")
#: The lookahead is bounded. When it runs out, the mark ends the string.
WINDOW = 300

_SPACE = re.compile(r"[ \t\r\n]*")
_KEY = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\W\d][\w$-]*+)[ \t\r\n]*+""", re.DOTALL)
_WORD = re.compile(r"\w*")
_LITERALS = ("true", "false", "null", "True", "False", "None", "NaN", "Infinity")
_SWALLOWED_MEMBER = re.compile(r"""["',\n]\s*+(["'])[^"'\n]*+\1\s*+:\s*+(?:["'{\[\d-]|true|false|null|\Z)""")


def ends_string(before: str, after: str, closers: Sequence[str]) -> bool | None:
    """None if more text is needed. `before` is one character or none, and `closers` close the open containers."""
    opener = before in OPENERS
    if not closers and before and not opener:
        return True
    if not after:
        return None
    first = after[0]
    if first.isalnum() or (opener and first in "/#"):
        return False
    if not closers:
        return first.isspace() or first in "`<"
    if opener or not before or before.isdigit():
        return _json_follows(after, closers, doubtful=opener)
    rest = after.lstrip(" ")
    if not rest:
        return None
    return not (rest[0].isalpha() or first in "\"'")


def _skip_space(text: str, index: int) -> int:
    return _SPACE.match(text, index).end()  # type: ignore[union-attr]


def _json_follows(text: str, closers: Sequence[str], *, doubtful: bool) -> bool | None:
    index, depth = 0, len(closers)
    while True:
        start, index = index, _skip_space(text, index)
        if index == len(text):
            return None
        char = text[index]
        if char != closers[depth - 1]:
            break
        index, depth = index + 1, depth - 1
        if not depth:
            return True if not doubtful else text[index] not in "\"'" if index < len(text) else None
    if char != ",":
        # A missing comma, a wrong bracket or a fence: let the parser name the fault.
        return char in "/#" or (index > start and char in "\"'`") or (depth < len(closers) and not doubtful)
    index = _skip_space(text, index + 1)
    if index == len(text):
        return None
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


def opens_quotation(before: str, following: str) -> bool:
    """Whether a mark that is text starts a quotation, as opposed to standing alone or meaning inches."""
    if following.isspace() or before.isdigit():
        return False
    return following.isalnum() or not before or before in OPENERS


def swallowed_member(text: str) -> bool:
    """Whether a string with repaired quotes holds what was more likely the next member of its object."""
    return _SWALLOWED_MEMBER.search(text.partition("{")[0]) is not None
