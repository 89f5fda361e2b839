"""Spot a string that a grammar ended where the model meant to copy a quotation mark.

Under a grammar an unescaped `"` closes the string, so `She said "hello"` comes back as `She said `: valid, and wrong.
The sign is a string that repeats the prompt up to a quote that does not close anything. A quote that closes a span
proves nothing, since `Jaws` is a right answer for `the film "Jaws"`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

_MARK = re.compile(r'"""|\\?"|“|\n\s*\n')
_SPACE = re.compile(r"\s")
_BEFORE_OPENING = re.compile(r"[\s(\[{<:=,;/*_\-\u2013\u2014]")
_AFTER_CLOSING = re.compile(r"[\s,:;)\]}>]|[.!?](?![\w./])|\Z")
# Only a string's end is compared, since the model may have reworded its start.
_COMPARED = 12


class QuotedPassages:
    """The ends of the passages of a prompt that run up to a quote."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._unfinished: set[str] = set()
        self._closed: set[str] = set()
        for text in texts:
            for position, closes in _quotes(text):
                (self._closed if closes else self._unfinished).update(_endings(text, position))

    def __bool__(self) -> bool:
        return bool(self._unfinished)

    def cuts(self, string: str) -> bool:
        ending = _SPACE.sub(" ", string[-_COMPARED:]).lower()
        if ending in self._closed:
            # The model escaped the opening quote, and then failed to escape its partner.
            marks = list(_MARK.finditer(string))
            return bool(marks) and marks[-1][0] == '"' and _opens(string, marks[-1], inside=True)
        # A space at the end is odd in itself, so one matching word before it is sign enough.
        endings = _endings(string, len(string)) if ending[-1:].isspace() else [ending]
        return any(ending in self._unfinished and not ending.isspace() for ending in endings)


def _endings(text: str, end: int) -> Iterator[str]:
    """What a string that stops at `end` can end with. A short one has to start where a word does."""
    first = max(end - _COMPARED, 0)
    window = _SPACE.sub(" ", text[first:end])
    for start in range(first, end):
        if start in (0, end - _COMPARED) or not (text[start - 1].isalnum() and text[start].isalnum()):
            yield window[start - first :].lower()


def _quotes(text: str) -> Iterable[tuple[int, bool]]:
    """Each quote's position, and whether it closes a span."""
    closes: dict[int, bool] = {}
    open_spans = 0
    in_block = left_open = False
    after_digit: int | None = None
    for mark in _MARK.finditer(text):
        position = mark.start()
        if mark[0].isspace():
            # A stray quote must not upset the next paragraph, but a span may go on into it.
            left_open, open_spans, after_digit = left_open or open_spans > 0, 0, None
        elif mark[0] == '"""' and (in_block or not open_spans):
            closes[position], in_block, open_spans = in_block, not in_block, 0
        elif mark[0] == "“":
            closes[position] = False
        elif _opens(text, mark, inside=open_spans > 0):
            closes[position] = False
            open_spans += 1
        elif open_spans:
            closes[position] = True
            open_spans -= 1
            if text[position - 1].isdigit():
                after_digit = position
        elif after_digit is not None and not text[position - 1].isdigit():
            # One quote too many: the earlier one was an inch mark, and this one closes the span.
            closes[after_digit], closes[position], after_digit = False, True, None
        elif left_open and not text[position - 1].isdigit():
            closes[position], left_open = True, False
        else:
            closes[position] = False
    return closes.items()


def _opens(text: str, mark: re.Match[str], *, inside: bool) -> bool:
    before = text[mark.start() - 1] if mark.start() else " "
    if inside:
        return bool(_BEFORE_OPENING.match(before)) and not _AFTER_CLOSING.match(text, mark.end())
    return bool(_BEFORE_OPENING.match(before)) or (not before.isdigit() and not _AFTER_CLOSING.match(text, mark.end()))
