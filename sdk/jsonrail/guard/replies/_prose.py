"""Telling where, in prose, something like JSON starts and ends."""

from __future__ import annotations

import re
from enum import Enum

from jsonrail.guard.replies._answers import Standing
from jsonrail.guard.replies._reader import THINK_END, THINK_TAGS

#: How much of the prose before a bracket is looked at.
CONTEXT = 64

_LITERAL = r"(?:true|false|null|True|False|None)\b"
_UNDECIDED = re.compile(r"\{\s{0,99}+(?:[/.]|[\w$-]{1,99}+\s{0,9})?\Z|\[\s{0,99}+(?:[/.]|\w{1,5})?\Z")
_OBJECT = re.compile(r"""\{\s{0,99}+(?:["'\s#]|/[/*]|\.\.|[\w$-]{1,99}+\s{0,9}:)""")
_ARRAY = re.compile(rf"""\[\s{{0,99}}+(?:["'{{\[\d\s-]|/[/*]|\.\.|{_LITERAL})""")
_EMPTY = re.compile(r"\{\s{0,99}\}|\[\s{0,99}\]")
_CITATION = re.compile(r"\[\d{1,3}\]")
_SCALAR = re.compile(rf"""(?P<string>["'])|(?P<number>-?[0-9])|(?P<null>(?:null|None)\b)|(?P<boolean>{_LITERAL})""")
_SCALAR_UNDECIDED = re.compile(r"(?:-|[tfnTFN][a-z]{0,4})\Z")
_QUOTED_BRACKET = re.compile(r""".(["'])(?:[\s.,]|\Z)""")
_LINE_START = re.compile(r"\n\s*+`?\Z")
_LABEL = re.compile(r"(?::\**+|[Aa]nswer is)\s++`?\Z")
_VERB = re.compile(r"\s(?:is|are|be|gives|=)\s++`?\Z")
_INSIDE_SOMETHING = re.compile(r"""(?:[\n,.:{]\s*+["'][^"']*+["'] *+: *+[{\[]|[A-Za-z0-9_\])]\[)\Z""")
_SKIPPED = re.compile(rf"""\\.|["'{{}}\[\]()]|\n```|\n(?=[{{\[])|{THINK_END.pattern}""", re.DOTALL)
_SKIP_MARGIN = max(map(len, THINK_TAGS.values()))


class Opening(Enum):
    """What a bracket in prose starts."""

    UNDECIDED = "more text is needed"
    PROSE = "nothing like JSON"
    DOCUMENT = "an object or an array"
    EMPTY = "{} or [], where a value is due"
    CITATION = "[1], where a value is due"
    MENTION = "{} or [] anywhere else"


def standing_after(before: str) -> Standing:
    """The standing of a document that comes after this prose."""
    if _LINE_START.search(before):
        return Standing.OWN_LINE
    return Standing.AFTER_LABEL if _LABEL.search(before) else Standing.IN_SENTENCE


def is_inside_something(prose: str) -> bool:
    """Whether the bracket that ends this text is an index, or the value of a key whose object we did not see open."""
    return _INSIDE_SOMETHING.search(prose) is not None


def opening(before: str, text: str, index: int, *, final: bool) -> Opening:
    if (quoted := _QUOTED_BRACKET.match(text, index)) and before.endswith(quoted[1]):
        return Opening.PROSE if final or len(quoted[0]) == 3 else Opening.UNDECIDED
    if _UNDECIDED.match(text, index):
        if not final:
            return Opening.UNDECIDED
        if not text[index + 1 :].strip():
            return Opening.DOCUMENT
    if (is_empty := _EMPTY.match(text, index)) or _CITATION.match(text, index):
        if standing_after(before) > Standing.IN_SENTENCE or _VERB.search(before):
            return Opening.EMPTY if is_empty else Opening.CITATION
        return Opening.MENTION if is_empty else Opening.PROSE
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
        self._quote = ""
        self._marks = 0
        self._before = ""

    def skip(self, text: str, base: int, *, final: bool) -> tuple[int, bool]:
        """How far it got, and whether that is the end. A fence or the end of reasoning is an end too."""
        safe = len(text) if final else max(len(text) - _SKIP_MARGIN, 0)
        for match in _SKIPPED.finditer(text):
            token, start = match[0], match.start()
            if start >= safe:
                break
            safe = max(safe, match.end())
            past = base + match.end() > self._fault
            self._marks += 1
            if len(token) > 2:
                if past and not (self._quote and token[0] == "\n"):
                    return start, True
            elif token == "\n":
                # A bracket that prose left open does not hide a document on a later line.
                if past and not self._quote and self._last_before(text, start) in ".!?":
                    return start, True
            elif self._quote:
                self._quote = "" if token == self._quote else self._quote
            elif token == '"' or (token == "'" and self._last_before(text, start) in "{[,:"):
                self._quote = token
            elif token in "{[":
                self._depth += 1
            # A parenthesis as the second mark closes a half-open interval, such as [0, 1).
            elif token in "}]" or (token == ")" and self._marks == 2):
                self._depth -= 1
                if self._depth <= 0 and past:
                    return match.end(), True
        self._before = (self._before + text[:safe]).rstrip()[-1:]
        return safe, False

    def _last_before(self, text: str, index: int) -> str:
        while index and text[index - 1].isspace():
            index -= 1
        return text[index - 1] if index else self._before or " "
