"""Spots a string that a grammar damaged where the model meant to copy a quotation mark or a line break.

Under a grammar an unescaped `"` closes the string, so `She said "hello"` comes back as `She said `. That is valid and
wrong. The sign of such a cut is a string that repeats the prompt up to a quote that does not close anything. A quote
that closes a span proves nothing, since `Jaws` is a right answer for `the film "Jaws"`.

The prompt is scanned once. For each of its quotes we note whether it closes a span, and the few characters before it.
A finished string is then checked by looking up its own last characters.

TGI's grammar for a schema has no line breaks or tabs, so there an address on two lines comes back on one. The sign of
that is two words in a row that the prompt has on either side of a break.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

#: A triple quote, a straight quote (which may be escaped), an opening typographic quote, or a blank line.
_MARK = re.compile(r'"""|\\?"|“|\n\s*\n')
_SPACE = re.compile(r"\s")
_BEFORE_OPENING = re.compile(r"[\s(\[{<:=,;/*_\-\u2013\u2014]")
_AFTER_CLOSING = re.compile(r"[\s,:;)\]}>]|[.!?](?![\w./])|\Z")
#: A quotation that starts a line, a sentence or a label's value, and that the text goes on after.
_LEADING_QUOTATION = re.compile(
    r"""(?:^[ #*-]*+|[:.!?>\t] *+)"[^\s"][^"\n]*+"(?:[ '-]|, )(?!true|false|null)[^\W\d]""", re.MULTILINE
)
_LINE_BREAK = re.compile(r"[\n\t]|\\[nt]")
_WORD = re.compile(r"[^\W_]+")
#: Only this many of a string's last characters are compared, since the model may have reworded its start.
_COMPARED = 12


class CutStringDetector:
    """Holds the endings of the passages of a prompt that run up to a quote. It is false if no string could be cut."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._has_leading_quotation = any('"' in text and _LEADING_QUOTATION.search(text) for text in texts)
        # These serve as sets. A large set holds the event loop far longer, when it is collected or freed.
        self._before_closing_quote: dict[str, None] = {}
        self._before_other_quote: dict[str, None] = {}
        for text in texts:
            for position, closes in _QuoteScanner(text).scan().items():
                endings = self._before_closing_quote if closes else self._before_other_quote
                endings.update(dict.fromkeys(_endings(text, position)))

    def __bool__(self) -> bool:
        return bool(self._before_other_quote) or self._has_leading_quotation

    def is_cut(self, string: str) -> bool:
        """Say whether `string` seems to have been cut at one of the prompt's quotes."""
        if not string:
            # An empty string is common, and is a cut only if a value could begin with a quote: "Dune" is back
            return self._has_leading_quotation
        ending = _SPACE.sub(" ", string[-_COMPARED:]).lower()
        if ending in self._before_closing_quote:
            # This is a cut only if the model escaped the opening quote, and then failed to escape its partner.
            return _has_open_quote(string)
        # A space at the end is odd in itself, so one matching word before it is sign enough.
        endings = _endings(string, len(string)) if ending.endswith(" ") else [ending]
        return any(ending in self._before_other_quote and not ending.isspace() for ending in endings)

    def is_flattened(self, string: str) -> bool:
        """Say whether `string` seems to copy the prompt across a line break or a tab, which it lacks."""
        words = _WORD.findall(string.lower())
        joined = [*words, *map("".join, pairwise(words))]
        return any(word in self._across_breaks for word in joined) and not any(string in text for text in self._texts)

    @cached_property
    def _across_breaks(self) -> set[str]:
        """The last word of each line, joined to the first of the next."""
        lines = (_WORD.findall(line) for text in self._texts for line in _LINE_BREAK.split(text.lower()))
        return {line[-1] + following[0] for line, following in pairwise(filter(None, lines))}


class _QuoteScanner:
    """Pairs up the quotes of a text, to tell which of them close a span."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._closes: dict[int, bool] = {}
        self._open_spans = 0
        self._in_triple_quotes = False
        self._earlier_paragraph_left_a_span_open = False
        #: The position of a quote after a digit that was taken to close a span, but may be an inch mark.
        self._possible_inch_mark: int | None = None

    def scan(self) -> dict[int, bool]:
        """Return each quote's position, and whether it closes a span."""
        for mark in _MARK.finditer(self._text):
            if mark[0].isspace():
                self._end_paragraph()
            else:
                self._closes[mark.start()] = self._read_quote(mark)
        return self._closes

    def _end_paragraph(self) -> None:
        # A stray quote must not upset the next paragraph, but a span may go on into it.
        if self._open_spans:
            self._earlier_paragraph_left_a_span_open = True
        self._open_spans = 0
        self._possible_inch_mark = None

    def _read_quote(self, mark: re.Match[str]) -> bool:
        """Take in one quote, and say whether it closes a span."""
        if mark[0] == '"""' and self._in_triple_quotes:
            self._in_triple_quotes = False
            self._open_spans = 0
            return True
        if mark[0] == '"""' and not self._open_spans:
            self._in_triple_quotes = True
            return False
        if mark[0] == "“":
            return False
        if _looks_like_opening(self._text, mark, inside_span=self._open_spans > 0):
            self._open_spans += 1
            return False
        return self._read_closing_quote(mark.start())

    def _read_closing_quote(self, position: int) -> bool:
        after_digit = self._text[position - 1].isdigit()
        if self._open_spans:
            self._open_spans -= 1
            if after_digit:
                self._possible_inch_mark = position
            return True
        if after_digit:
            return False
        if self._possible_inch_mark is not None:
            # There is one quote too many. The earlier one was an inch mark, and this one closes the span.
            self._closes[self._possible_inch_mark] = False
            self._possible_inch_mark = None
            return True
        closes = self._earlier_paragraph_left_a_span_open
        self._earlier_paragraph_left_a_span_open = False
        return closes


def _endings(text: str, end: int) -> Iterator[str]:
    """Yield what a string that stops at `end` can end with. A short ending has to start where a word does."""
    first = max(end - _COMPARED, 0)
    window = _SPACE.sub(" ", text[first:end])
    for start in range(first, end):
        if start == first or not text[start - 1 : start + 1].isalnum():
            yield window[start - first :].lower()


def _has_open_quote(string: str) -> bool:
    marks = list(_MARK.finditer(string))
    if not marks or marks[-1][0] != '"':
        return False
    return _looks_like_opening(string, marks[-1], inside_span=True)


def _looks_like_opening(text: str, mark: re.Match[str], *, inside_span: bool) -> bool:
    before = text[mark.start() - 1] if mark.start() else " "
    opening_fits = _BEFORE_OPENING.match(before) is not None
    closing_fits = _AFTER_CLOSING.match(text, mark.end()) is not None
    if inside_span:
        return opening_fits and not closing_fits
    return opening_fits or not (before.isdigit() or closing_fits)
