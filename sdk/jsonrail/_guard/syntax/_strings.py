"""Reading the inside of a string or a key, up to its closing quote.

Runs of ordinary characters go straight to the sink. Three kinds of character interrupt a run: a backslash, which
`_escapes.py` reads; a quote, which `_quotes.py` judges; and a control character, which repairs let through. When the
meaning of one depends on text that has not arrived, reading stops before it and resumes there with the next piece.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from jsonrail._guard._errors import invalid
from jsonrail._guard._text import append_piece
from jsonrail._guard.checking._builder import Builder
from jsonrail._guard.syntax._escapes import EscapeReader
from jsonrail._guard.syntax._punctuation import ARRAY_END, STRAIGHT_QUOTE, TUPLE_END
from jsonrail._guard.syntax._quotes import (
    CLOSES,
    CURLY_OPENERS,
    LOOKAHEAD,
    OPENS_TRIPLE,
    TEXT,
    UNDECIDED,
    QuoteRole,
    is_misread,
    may_be_inches,
    quotations_after,
    role_of_quote,
)
from jsonrail._guard.syntax._string_token import STRAIGHT, TRIPLE, StringToken
from jsonrail._types._errors import InvalidOutput, OutputError
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema._for_sdk import Sink

_CURLY_OPENER = re.compile(f"[{CURLY_OPENERS}]")
#: The end of a string's text that looks like the end of a document.
_CLOSING_BRACKETS = re.compile(r"""(?P<quote>["']?)\s*+[}\]][\s}\]`]*+\Z""")
#: After three quotes: perhaps a fourth, then the first character that is not whitespace.
_AFTER_THREE_QUOTES = re.compile(r"""["']?\s*+(?P<next>.?)""")


def _ordinary_run(opening_mark: str) -> re.Pattern[str]:
    """The characters that need no attention in a string that this mark opened."""
    quote = STRAIGHT_QUOTE[opening_mark]
    closing_marks = quote
    if opening_mark != quote:
        closing_marks = "".join(mark for mark, straight in STRAIGHT_QUOTE.items() if straight == quote)
    return re.compile(rf"[^{closing_marks}\\\x00-\x1f\ud800-\udfff]+")


_ORDINARY_RUNS = {mark: _ordinary_run(mark).match for mark in STRAIGHT_QUOTE}


class StringReader:
    """Reads the strings and keys of one document, one at a time. `closers` is the parser's stack."""

    #: The string that is being read, or was read last.
    string: StringToken

    def __init__(self, sink: Sink, builder: Builder, closers: Sequence[str], options: GuardOptions) -> None:
        self._sink = sink
        self._builder = builder
        self._closers = closers
        self._repair = options.repair
        self._escapes = EscapeReader(builder, closers, options)
        #: The offset just past the last string, and its last character. The parser's fast path skips this for a string
        #: that ends in a letter and comes directly before a comma, a bracket or a line break.
        self.previous_end = -1
        self.previous_last_char = ""
        #: The offset just past the last string whose closing quote may have been an inch mark.
        self._inches_end = -1

    def begin(self, opening_mark: str, offset: int, comma: int | None, *, is_key: bool) -> None:
        """Start a string whose opening mark is at `offset`. `comma` is the offset of the comma before it, if any."""
        self.string = StringToken(self._builder, opening_mark, offset, is_key)
        self._match_run = _ORDINARY_RUNS[opening_mark]
        self._comma = comma

    def scan(self, text: str, index: int, base: int, final: bool) -> tuple[int, bool]:
        """Read on from `index`. Return where reading stopped, and whether the closing quote is there.

        `base` is the offset of `text` in the reply.
        """
        string, size = self.string, len(text)
        try:
            while index < size:
                if run := self._match_run(text, index):
                    piece = run[0]
                    try:
                        self._sink.text(piece)
                    except InvalidOutput:
                        distance = self._builder.fault_distance
                        index = string.start - base if distance is None else run.end() - distance
                        raise
                    if not piece.isascii() and _CURLY_OPENER.search(piece):
                        string.has_curly_opener = True
                    append_piece(string.raw, piece)
                    append_piece(string.text, piece)
                    index = run.end()
                    continue

                char, length = text[index], 1
                if char == "\\":
                    unescaped = self._escapes.read(string, text, index, base + index, final)
                    if unescaped is None:
                        break
                    char, length = unescaped
                elif char in STRAIGHT_QUOTE:
                    role = self._read_quote(text, index, base + index, final)
                    if role is UNDECIDED:
                        break
                    if role is CLOSES:
                        last_quote = index + 2 if string.quoting is TRIPLE else index
                        self._finish(base + last_quote + 1)
                        return last_quote, True
                    if role is OPENS_TRIPLE:
                        index += 2
                        continue
                else:
                    self._check_raw_character(char, base + index)
                self._sink.text(char)
                string.raw.append(text[index : index + length])
                string.text.append(char)
                index += length
        except OutputError as error:
            error.offset = base + index
            raise
        return index, False

    def surely_closes(self, last_char: str, text: str, index: int) -> bool:
        """For the parser's fast path: whether the quote at `index` closes a string that had no special characters."""
        try:
            role = role_of_quote('"', last_char, text[index + 1 : index + 1 + LOOKAHEAD], self._closers)
        except InvalidOutput:
            return False  # `scan` will raise it, after any fault in the text before.
        return role is CLOSES

    def note_end(self, end: int, last_char: str) -> None:
        """Remember how a string ended. `end` is the offset just past its closing quote."""
        self.previous_end, self.previous_last_char = end, last_char
        if may_be_inches(last_char):
            self._inches_end = end

    def lost_its_end(self) -> bool:
        """Whether a reply that ends inside this string looks finished, so that a quote was misjudged."""
        string = self.string
        if "quote" not in string.repairs:
            return False
        brackets = _CLOSING_BRACKETS.search(string.straightened(string.raw_tail()))
        return brackets is not None and (bool(brackets["quote"]) or self._is_misread())

    def _check_raw_character(self, char: str, offset: int) -> None:
        if char >= " ":
            raise invalid("The string holds half of a surrogate pair, or bytes that are not UTF-8.", "syntax")
        if not self._repair or self.string.is_key:
            raise invalid(f"The control character {char!r} must be escaped inside a string.", "syntax")
        if self.string.quoting is not TRIPLE:
            self.string.report("control_character", offset)

    def _read_quote(self, text: str, index: int, offset: int, final: bool) -> QuoteRole:
        """Return the role of the quote at `index`, and report the repair that this takes."""
        string = self.string
        if not self._repair or string.is_key:
            return CLOSES
        if string.quoting is TRIPLE:
            return _read_in_triple_quotes(string.quote, text[index : index + 4], final)
        if not self._builder.takes(text[index]):
            return CLOSES

        before = string.straightened(string.raw[-1][-1]) if string.raw else ""
        after = string.lookahead(text, index + 1)
        can_wait = not final and len(after) < LOOKAHEAD
        if not before and after.startswith(string.quote) and string.quoting is STRAIGHT:
            # Three quotes open a long string, unless they may be a whole string of one quote: {"inch": """}
            following = _AFTER_THREE_QUOTES.match(after, 1)
            assert following is not None
            if not following["next"] and can_wait:
                return UNDECIDED
            if following["next"] not in (",", "}", "]"):
                string.quoting = TRIPLE
                string.report("triple_quotes", string.start)
                return OPENS_TRIPLE

        role = self._role_of_lone_quote(before, after, can_wait)
        if role is TEXT:
            self._note_stray_quote(before, after[:1], offset)
        return role

    def _role_of_lone_quote(self, before: str, after: str, can_wait: bool) -> QuoteRole:
        string = self.string
        if string.quotations:
            return UNDECIDED if can_wait and not after else TEXT
        wary = string.has_curly_opener or "quote" in string.repairs
        role = role_of_quote(string.quote, before, after, self._closers, wary=wary)
        if role is UNDECIDED and not can_wait:
            return CLOSES
        return role

    def _note_stray_quote(self, before: str, following: str, offset: int) -> None:
        string = self.string
        was_in_quotation = string.quotations > 0
        string.quotations = quotations_after(string.quote, string.quotations, before, following)
        is_unpaired = not was_in_quotation and string.quotations == 0
        if is_unpaired and self._may_close_quotation_of_earlier_item(before, following):
            raise invalid("This quote closes a quotation that may have begun in an earlier item.", "ambiguous")
        string.report("quote", offset)

    def _may_close_quotation_of_earlier_item(self, before: str, following: str) -> bool:
        """Whether an unpaired quote suggests that one string of a list has been read as two.

        In ["6", "big" nails"], the first item may not have ended: the whole may be the one text 6", "big" nails.
        """
        string = self.string
        if self._comma is None or self._closers[-1] not in (ARRAY_END, TUPLE_END):
            return False
        if string.quote != '"' or string.has_curly_opener:
            return False
        if before.isspace() or following.isalnum():
            return False  # No quotation closes like that.
        if not may_be_inches(before):
            return True
        # This is an inch mark, unless an earlier item was ended at one and its sentence went on: ["6", "No 2" nails"]
        is_spaced_like_a_sentence = string.start == self._comma + len(", ")
        return is_spaced_like_a_sentence and self._inches_end > self._builder.offset

    def _is_misread(self) -> bool:
        return is_misread(self.string.quote, self.string.straightened("".join(self.string.text)))

    def _finish(self, end: int) -> None:
        string = self.string
        if "quote" in string.repairs and self._is_misread():
            raise invalid("A quote is missing or unescaped, so the string's end is unclear.", "ambiguous")
        if string.has_escapes:
            self._escapes.check_finished(string)
        self.note_end(end, string.text[-1][-1:] if string.text else "")


def _read_in_triple_quotes(quote: str, ahead: str, final: bool) -> QuoteRole:
    """The last three quotes of a run close the string. `ahead` is up to four characters, from the quote on."""
    run_length = len(ahead) - len(ahead.lstrip(quote))
    if len(ahead) < 4 and run_length == len(ahead) and not final:
        return UNDECIDED
    return CLOSES if run_length == 3 else TEXT
