r"""Reading the inside of a string or a key, up to its closing quote.

Runs of ordinary characters go straight to the sink. `StringReader.scan` stops only at these, which are all that can
change how the string is read:

    a quote that CLOSES         The string ends. `_quotes.py` tells the roles of a quote apart.
    a quote that OPENS_TRIPLE   The quoting goes from STRAIGHT to TRIPLE, and then only three quotes close the string.
    a quote that is TEXT        It may open or close a quotation, inside which every quote is text.
    an escape                   `EscapeReader` gives its character.
    a bare backslash            The string is read again from its start, and from then on, by `_backslashes.py`.
    a control character         Repairs let it through.

If the meaning of one depends on text that has not arrived, reading stops before it and resumes with the next piece.

A backslash is bare if it starts no escape, or starts a word of the prompt such as `\frac`. In "\frac12 \pi", `\f` is
otherwise first read as a form feed, and at `\p` the text so far is replaced with `\frac12 `. Strings of one document
inform each other. After a string with bare backslashes, "\frac{1}{2}" is read as TeX although it is valid JSON. In the
other order it has already been passed on with a form feed, so the reply is an error.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from jsonrail._guard._errors import invalid
from jsonrail._guard._text import append_piece
from jsonrail._guard.checking._builder import Builder
from jsonrail._guard.syntax._backslashes import (
    ESCAPES,
    LOOKBEHIND,
    TOKEN,
    Backslash,
    BareBackslashes,
    look_alikes_in,
    seems_to_have_lost_backslashes,
    unclear,
)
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
from jsonrail._guard.syntax._tokens import ARRAY_END, STRAIGHT_QUOTE, TUPLE_END, straighten
from jsonrail._types._errors import InvalidOutput, OutputError
from jsonrail._types._events import RepairKind
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema._for_sdk import Sink

_CURLY_OPENER = re.compile(f"[{CURLY_OPENERS}]")
#: The end of a string's text that looks like the end of a document.
_CLOSING_BRACKETS = re.compile(r"""(?P<quote>["']?)\s*+[}\]][\s}\]`]*+\Z""")
#: After three quotes: perhaps a fourth, then the first character that is not whitespace.
_AFTER_THREE_QUOTES = re.compile(r"""["']?\s*+(?P<next>.?)""")

_UNICODE = re.compile(r"\\u(?:([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})|([0-9a-fA-F]{4}))")
_UNFINISHED_UNICODE = re.compile(
    r"\\u(?:[0-9a-fA-F]{0,3}|[dD][89abAB][0-9a-fA-F]{2}(?:\\(?:u(?:[dD](?:[c-fC-F][0-9a-fA-F]?)?)?)?)?)\Z"
)
#: The escapes that Python's repr writes and JSON lacks.
_PYTHON = re.compile(r"\\(?:x([0-9a-f]{2})|U(000[1-9a-fA-F][0-9a-fA-F]{4}))")
_UNFINISHED_PYTHON = re.compile(r"\\(?:x[0-9a-f]?|U[0-9a-fA-F]{0,7})\Z")


def _ordinary_run(opening_mark: str) -> re.Pattern[str]:
    """The characters that need no attention in a string that this mark opened."""
    quote = STRAIGHT_QUOTE[opening_mark]
    closing_marks = quote
    if opening_mark != quote:
        closing_marks = "".join(mark for mark, straight in STRAIGHT_QUOTE.items() if straight == quote)
    return re.compile(rf"[^{closing_marks}\\\x00-\x1f\ud800-\udfff]+")


_ORDINARY_RUNS = {mark: _ordinary_run(mark).match for mark in STRAIGHT_QUOTE}


class Quoting(Enum):
    """How a string is delimited."""

    STRAIGHT = auto()
    #: Any curly or straight quote of the same kind may close it, since models lose track of which way they face.
    CURLY = auto()
    TRIPLE = auto()


STRAIGHT, CURLY, TRIPLE = Quoting


class StringToken:
    """The state of one string, which the readers of its quotes and of its escapes share."""

    def __init__(self, builder: Builder, opening_mark: str, start: int, is_key: bool) -> None:
        self._builder = builder
        #: The straight quote, single or double, that the opening mark is or stands for.
        self.quote = STRAIGHT_QUOTE[opening_mark]
        self.quoting = STRAIGHT if opening_mark == self.quote else CURLY
        #: The offset of the opening mark in the reply.
        self.start = start
        self.is_key = is_key
        #: The pieces of the string as the model wrote them, and as they were read.
        self.raw: list[str] = []
        self.text: list[str] = []
        #: The kinds of repair that have been reported for this string.
        self.repairs: tuple[RepairKind, ...] = ()
        #: How many quotations stray quotes have opened and not closed.
        self.quotations = 0
        self.has_curly_opener = False
        self.has_escapes = False
        #: It is set at the first backslash that starts no escape.
        self.bare_backslashes: BareBackslashes | None = None

    def report(self, kind: RepairKind, offset: int) -> None:
        """Report a repair, unless this string has had one of its kind."""
        if kind not in self.repairs:
            self.repairs += (kind,)
            self._builder.repaired(kind, offset)

    def raw_tail(self) -> str:
        """Return the end of the raw text and forget the rest, which is only needed until backslashes prove bare."""
        self.raw = ["".join(self.raw)[-LOOKBEHIND:]]
        return self.raw[0]

    def lookahead(self, text: str, index: int) -> str:
        """Return the text from `index` on, as the rules for quotes need it."""
        return self.straightened(text[index : index + LOOKAHEAD])

    def straightened(self, text: str) -> str:
        """In a string that curly quotes delimit, they count as straight ones."""
        return straighten(text) if self.quoting is CURLY else text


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


class Unescaped(NamedTuple):
    """The text that a backslash stands for, and how many characters of the reply that takes."""

    text: str
    length: int


_SHORT_ESCAPES = {letter: Unescaped(char, 2) for letter, char in ESCAPES.items()}


class EscapeReader:
    """Reads the backslashes in the strings of one document."""

    def __init__(self, builder: Builder, closers: Sequence[str], options: GuardOptions) -> None:
        self._builder = builder
        self._closers = closers
        self._options = options
        self._repair = options.repair
        self._saw_bare_backslashes = False
        #: An earlier string had only valid escapes, but they looked like bare backslashes.
        self._saw_suspect_string = False

    def read(self, string: StringToken, text: str, index: int, offset: int, final: bool) -> Unescaped | None:
        """Read the backslash at `index`, which is at `offset` in the reply. Return None if more text is needed."""
        letter = text[index + 1 : index + 2]
        if self._look_alikes and letter.isalpha():
            token = TOKEN.match(text, index)
            assert token is not None
            if token.end() == len(text) and not final:
                return None
            if token[0] in self._look_alikes:
                return self._read_copied(string, token, offset)
        if letter in _SHORT_ESCAPES and not string.bare_backslashes:
            string.has_escapes = True
            if letter == '"' and string.quotations:
                string.quotations -= 1
            return _SHORT_ESCAPES[letter]

        if not letter or _UNFINISHED_UNICODE.match(text, index):
            return None
        if escape := _UNICODE.match(text, index):
            return _read_unicode(string, escape, offset)

        if string.quote == "'" and not string.bare_backslashes:
            if _UNFINISHED_PYTHON.match(text, index):
                return None
            if escape := _PYTHON.match(text, index):
                return Unescaped(chr(int(escape[1] or escape[2], 16)), len(escape[0]))

        if not self._repair or _is_surrogate(letter):
            raise invalid(f"A backslash before {letter!r} is not a JSON escape.", "syntax")
        if not string.bare_backslashes and self._is_needless_escape(string, letter):
            if letter != string.quote:
                string.report("backslash", offset)
            return Unescaped(letter, 2)
        return self._read_bare(string, text, index, offset, final)

    def check_finished(self, string: StringToken) -> None:
        """Compare a string that had valid escapes with the document's other strings."""
        if not self._repair or string.bare_backslashes or not seems_to_have_lost_backslashes("".join(string.text)):
            return
        if self._saw_bare_backslashes:
            first_backslash = string.start + 1 + "".join(string.raw).index("\\")
            # The string has no bare backslash to tell its kind, so it is read as if it went on with a TeX command.
            self._switch_to_bare(string, first_backslash, "\\pi", "")
        else:
            self._saw_suspect_string = True

    @cached_property
    def _look_alikes(self) -> set[str]:
        source = self._options.source
        return look_alikes_in((*self._options.prompt, source.text if source else ""))

    def _read_copied(self, string: StringToken, token: re.Match[str], offset: int) -> Unescaped:
        if not self._repair:
            raise invalid(f"The backslash of {token[0]} must be escaped inside a string.", "ambiguous")
        if not string.bare_backslashes:
            self._switch_to_bare(string, offset, token[0], token.string[token.end() : token.end() + 1])
        return Unescaped(token[0][:2], 2)

    def _is_needless_escape(self, string: StringToken, letter: str) -> bool:
        """Whether this is an escaped apostrophe, or Markdown's escape of an underscore that the schema asks for."""
        if letter != "_":
            return letter == "'"
        if string.is_key:
            return self._builder.declares_key_starting("".join(string.text) + "_")
        return self._builder.takes("_") and not self._builder.takes("\\")

    def _read_bare(self, string: StringToken, text: str, index: int, offset: int, final: bool) -> Unescaped | None:
        token = TOKEN.match(text, index)
        assert token is not None
        letter = text[index + 1]
        following = text[token.end() : token.end() + 1]
        if not following and not (final and letter == string.quote):
            return None

        backslashes = string.bare_backslashes or self._switch_to_bare(string, offset, token[0], following)
        position = offset - string.start - 1
        # Only what looks like an escape depends on the text before it.
        before = string.raw_tail() if letter in "nrt\\\"'" else ""
        if letter == string.quote and not string.quotations and backslashes.in_path(position, before):
            role = self._role_of_quote_after_path(string, string.lookahead(text, index + 2), final)
            if role is UNDECIDED:
                return None
            if role is CLOSES:
                return Unescaped("\\", 1)
        return Unescaped(backslashes.read(Backslash(position, before, token[0], following)), 2)

    def _role_of_quote_after_path(self, string: StringToken, after: str, final: bool) -> QuoteRole:
        r"""A path may end in a backslash, as in "C:\Users\", and then the quote after it is not escaped."""
        if string.quoting is TRIPLE:
            return TEXT
        if string.is_key:
            return CLOSES if after.startswith(":") else TEXT
        role = role_of_quote(string.quote, "", after, self._closers)
        if role is UNDECIDED and (final or len(after) == LOOKAHEAD):
            return CLOSES
        return role

    def _switch_to_bare(self, string: StringToken, offset: int, token: str, following: str) -> BareBackslashes:
        """From here on, backslashes are text unless they plainly are escapes. That goes for the earlier ones too."""
        if self._saw_suspect_string:
            raise invalid("This string has bare backslashes, so an earlier one may have been misread.", "ambiguous")
        self._saw_bare_backslashes = True
        raw = "".join(string.raw)
        string.bare_backslashes = backslashes = BareBackslashes(raw, token, following)
        string.report("backslash", offset)

        old_text, new_text = "".join(string.text), _read_again(raw, string.quote, backslashes)
        if new_text != old_text:
            self._builder.replace_text(old_text, new_text)
            string.text = [new_text]
        return backslashes


def _read_again(raw: str, quote: str, backslashes: BareBackslashes) -> str:
    """Return the text of the start of a string, given that its backslashes are bare."""
    parts, index = [], 0
    while token := TOKEN.search(raw, index):
        position = token.start()
        parts.append(raw[index:position])
        before = raw[max(position - LOOKBEHIND, 0) : position]
        if quote == "'" and _PYTHON.match(raw, position):
            raise unclear(token[0])
        if escape := _UNICODE.match(raw, position):
            _check_not_a_folder(backslashes, position, before, escape[0])
            parts.append(_character_of(escape))
            index = escape.end()
        else:
            # The raw text stops just before the first bare backslash.
            following = raw[token.end() : token.end() + 1] or "\\"
            parts.append(backslashes.read(Backslash(position, before, token[0], following)))
            index = position + 2
    return "".join(parts) + raw[index:]


def _read_unicode(string: StringToken, escape: re.Match[str], offset: int) -> Unescaped:
    char = _character_of(escape)
    if _is_surrogate(char):
        raise invalid(f"The escape {escape[0]} is half of a surrogate pair.", "syntax")
    if string.bare_backslashes:
        _check_not_a_folder(string.bare_backslashes, offset - string.start - 1, string.raw_tail(), escape[0])
    return Unescaped(char, len(escape[0]))


def _character_of(escape: re.Match[str]) -> str:
    high, low, single = escape.groups()
    if single:
        return chr(int(single, 16))
    return bytes.fromhex(high + low).decode("utf-16-be")


def _is_surrogate(char: str) -> bool:
    return "\ud800" <= char <= "\udfff"


def _check_not_a_folder(backslashes: BareBackslashes, position: int, before: str, escape: str) -> None:
    """In a path, only an accented letter is more likely than a folder such as u1234."""
    if not escape.startswith("\\u00") and backslashes.in_path(position, before):
        raise unclear(escape)
