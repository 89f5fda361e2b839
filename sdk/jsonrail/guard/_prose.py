"""Telling where, in prose, something like JSON starts and ends."""

from __future__ import annotations

import re
from enum import Enum

from jsonrail.guard._reader import THINK_END

_LITERAL = r"(?:true|false|null|True|False|None)\b"
_UNDECIDED = re.compile(r"\{\s{0,99}+(?:/|[\w$-]{1,99}+\s{0,9})?\Z|\[\s{0,99}+(?:/|\w{1,5})?\Z")
_OBJECT = re.compile(r"""\{\s{0,99}+(?:["'\s#]|/[/*]|[\w$-]{1,99}+\s{0,9}:)""")
_ARRAY = re.compile(rf"""\[\s{{0,99}}+(?:["'{{\[\d\s-]|/[/*]|{_LITERAL})""")
_EMPTY = re.compile(r"\{\s{0,99}\}|\[\s{0,99}\]")
_CITATION = re.compile(r"\[\d{1,3}\]")
_SCALAR = re.compile(rf"""(?P<string>["'])|(?P<number>-?[0-9])|(?P<null>(?:null|None)\b)|(?P<boolean>{_LITERAL})""")
_SCALAR_UNDECIDED = re.compile(r"(?:-|[tfnTFN][a-z]{0,4})\Z")
_SKIPPED = re.compile(rf'\\.|["{{}}\[\])]|\n```|{THINK_END.pattern}', re.DOTALL)
_SKIP_MARGIN = 12


class Opening(Enum):
    """What a bracket in prose starts."""

    UNDECIDED = "more text is needed"
    PROSE = "nothing like JSON"
    DOCUMENT = "an object or an array"
    EMPTY = "{} or [], which prose has other uses for"
    CITATION = "[1]"


def opening(text: str, index: int, *, final: bool) -> Opening:
    if _UNDECIDED.match(text, index):
        if not final:
            return Opening.UNDECIDED
        if not text[index + 1 :].strip():
            return Opening.DOCUMENT
    if _EMPTY.match(text, index):
        return Opening.EMPTY
    if _CITATION.match(text, index):
        return Opening.CITATION
    return Opening.DOCUMENT if _OBJECT.match(text, index) or _ARRAY.match(text, index) else Opening.PROSE


def scalar_at(text: str, index: int, *, final: bool) -> str | None:
    """The JSON type of the scalar that starts here, "" if none does, or None if more text is needed."""
    if not final and _SCALAR_UNDECIDED.match(text, index):
        return None
    match = _SCALAR.match(text, index)
    return (match.lastgroup or "") if match else ""


class Skipper:
    """Passes over a broken document to its last bracket, so that no part of it is taken for the answer."""

    def __init__(self, fault: int) -> None:
        self._fault = fault
        self._depth = 0
        self._in_string = False

    def skip(self, text: str, base: int, *, final: bool) -> tuple[int, bool]:
        """How far it got, and whether that is the end. A fence or the end of reasoning is an end too."""
        safe = len(text) if final else max(len(text) - _SKIP_MARGIN, 0)
        for match in _SKIPPED.finditer(text):
            token, start = match[0], match.start()
            if start >= safe:
                break
            safe = max(safe, match.end())
            past = base + match.end() > self._fault
            if token == '"':
                self._in_string = not self._in_string
            elif len(token) > 2:
                if past and not (self._in_string and token[0] == "\n"):
                    return start, True
            elif not self._in_string and len(token) == 1:
                # A half-open interval such as [0, 1) is closed by the very character that broke it.
                self._depth += 1 if token in "{[" else -(token != ")" or (base + start == self._fault))
                if self._depth <= 0 and past:
                    return match.end(), True
        return safe, False
