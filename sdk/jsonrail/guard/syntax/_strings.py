"""The inside of one string or key: escapes, and the repairs that apply there."""

from __future__ import annotations

import re

from jsonrail._types._errors import InvalidOutput, OutputError
from jsonrail._types._events import RepairKind
from jsonrail._types._guard_options import GuardOptions
from jsonrail.guard._faults import invalid
from jsonrail.guard._text import keep
from jsonrail.guard.checking._builder import Builder
from jsonrail.guard.syntax import _quotes
from jsonrail.guard.syntax._backslashes import CONTEXT, ESCAPES, TOKEN, Backslashes, is_suspect, unclear
from jsonrail_schema._for_sdk import Sink

_RUNS = {quote: re.compile(rf"[^{quote}\\\x00-\x1f\ud800-\udfff]+") for quote in "\"'"}
_UNICODE = re.compile(r"\\u(?:([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})|([0-9a-fA-F]{4}))")
_UNICODE_PREFIX = re.compile(
    r"\\u(?:[0-9a-fA-F]{0,3}|[dD][89abAB][0-9a-fA-F]{2}(?:\\(?:u(?:[dD](?:[c-fC-F][0-9a-fA-F]?)?)?)?)?)\Z"
)
_PYTHON = re.compile(r"\\(?:x([0-9a-f]{2})|U(000[1-9a-fA-F][0-9a-fA-F]{4}))")
_PYTHON_PREFIX = re.compile(r"\\(?:x[0-9a-f]?|U[0-9a-fA-F]{0,7})\Z")
_CURLY = re.compile(f"[{_quotes.CURLY_OPENERS}]")
_LOOKS_CLOSED = re.compile(r"""(["']?)\s*+[}\]][\s}\]`]*+\Z""")


def _code_point(escape: re.Match[str]) -> str:
    high, low, single = escape.groups()
    return chr(int(single, 16) if single else 0x10000 + ((int(high, 16) - 0xD800) << 10) + int(low, 16) - 0xDC00)


def _check_unicode(backslashes: Backslashes, position: int, before: str, escape: str) -> None:
    """In a path, only an accented letter is more likely than a folder such as u1234."""
    if not escape.startswith("\\u00") and backslashes.in_path(position, before):
        raise unclear(escape)


class StringReader:
    """Reads the strings of one document, one at a time."""

    def __init__(self, sink: Sink, builder: Builder, closers: list[str], options: GuardOptions) -> None:
        self._sink = sink
        self._builder = builder
        self._closers = closers
        self._repair = options.repair
        #: Some string had bare backslashes, or had valid escapes that look like bare backslashes.
        self._saw_bare = self._saw_suspect = False
        self.begin('"', 0, is_key=False)

    def begin(self, quote: str, offset: int, *, is_key: bool) -> None:
        self.start = offset
        self.is_key = is_key
        self._quote = quote
        self._raw: list[str] = []
        self._text: list[str] = []
        self._repairs: set[RepairKind] = set()
        self._backslashes: Backslashes | None = None
        #: How many quotations are open.
        self._depth = 0
        self._escaped = self._wary = False

    def lost_its_end(self) -> bool:
        """Whether the reply looks finished, though its quotes do not pair up."""
        closing = "quote" in self._repairs and _LOOKS_CLOSED.search(self._context())
        return bool(closing and (closing[1] or _quotes.is_misread(self._quote, "".join(self._text))))

    def scan(self, text: str, index: int, base: int, *, final: bool) -> tuple[int, bool]:
        """Read on. Returns where it stopped, and whether that is the closing quote. `base` is the offset of `text`."""
        quote, size, run = self._quote, len(text), _RUNS[self._quote].match
        try:
            while index < size:
                if match := run(text, index):
                    piece, stop = match[0], match.end()
                    try:
                        self._sink.text(piece)
                    except InvalidOutput:
                        distance = self._builder.fault_distance
                        index = self.start - base if distance is None else stop - distance
                        raise
                    if not piece.isascii() and _CURLY.search(piece):
                        self._wary = True
                    keep(self._raw, piece)
                    keep(self._text, piece)
                    index = stop
                    continue
                char: str | None = text[index]
                stop = index + 1
                if char == quote:
                    ends = self._ends(text, index, final=final)
                    if ends is not False:
                        if ends:
                            self._finish()
                        return index, bool(ends)
                    self._report("quote", base + index)
                elif char == "\\":
                    char, stop = self._escape(text, index, base, final=final)
                    if char is None:
                        break
                elif text[index] >= " ":
                    raise invalid("The string holds half of a surrogate pair, or bytes that are not UTF-8.", "syntax")
                elif self._repair and not self.is_key:
                    self._report("control_character", base + index)
                else:
                    raise invalid(f"The control character {char!r} must be escaped inside a string.", "syntax")
                assert char is not None
                self._sink.text(char)
                self._raw.append(text[index:stop])
                self._text.append(char)
                index = stop
        except OutputError as error:
            error.offset = base + index
            raise
        return index, False

    def _report(self, kind: RepairKind, offset: int) -> None:
        if kind not in self._repairs:
            self._repairs.add(kind)
            self._builder.repaired(kind, offset)

    def _ends(self, text: str, index: int, *, final: bool) -> bool | None:
        if not self._repair or self.is_key or not self._builder.takes(self._quote):
            return True
        before, after = self._raw[-1][-1] if self._raw else "", text[index + 1 : index + 1 + _quotes.WINDOW]
        if self._depth:
            ends = False if after or final else None
        elif (ends := _quotes.ends_string(self._quote, before, after, self._closers, wary=self._wary)) is None:
            return True if final or len(after) == _quotes.WINDOW else None
        if ends is False:
            self._depth, was_wary = _quotes.nesting(self._quote, self._depth, before, after[:1]), self._wary
            self._wary = True
            if not (self._depth or was_wary) and self._may_continue_item(before, after[0]):
                raise invalid("This quote closes a quotation that may have begun in the item before.", "ambiguous")
        return ends

    def _may_continue_item(self, before: str, following: str) -> bool:
        """Whether a first mark that opens nothing shows a list's string cut in two, as in ["6", "big" nails"]."""
        closes = self._quote == '"' and not (before.isdigit() or before.isspace() or following.isalnum())
        return closes and self._closers[-1:] == ["]"] and not self._builder.pointer().endswith("/0")

    def _finish(self) -> None:
        if "quote" in self._repairs and _quotes.is_misread(self._quote, "".join(self._text)):
            raise invalid("A quote is missing or unescaped, so the string's end is unclear.", "ambiguous")
        if self._repair and self._escaped and not self._backslashes and is_suspect("".join(self._text)):
            if self._saw_bare:
                self._go_bare(self.start + 1 + "".join(self._raw).index("\\"), "\\pi", "")
            else:
                self._saw_suspect = True

    def _escape(self, text: str, index: int, base: int, *, final: bool) -> tuple[str | None, int]:
        """The meaning of the backslash at `index` and where it stops, or None while more text is needed."""
        letter = text[index + 1 : index + 2]
        if letter in ESCAPES and not self._backslashes:
            self._escaped = True
            if letter == '"' and self._depth:
                self._depth -= 1
            return ESCAPES[letter], index + 2
        if not letter or (letter == "u" and _UNICODE_PREFIX.match(text, index)):
            return None, index
        if escape := _UNICODE.match(text, index):
            if "\ud800" <= (char := _code_point(escape)) <= "\udfff":
                raise invalid(f"The escape {escape[0]} is half of a surrogate pair.", "syntax")
            if self._backslashes:
                _check_unicode(self._backslashes, base + index - self.start - 1, self._context(), escape[0])
            return char, escape.end()
        if self._quote == "'" and not self._backslashes:
            if _PYTHON_PREFIX.match(text, index):
                return None, index
            if escape := _PYTHON.match(text, index):
                return chr(int(escape[1] or escape[2], 16)), escape.end()
        if not self._repair or "\ud800" <= letter <= "\udfff":
            raise invalid(f"A backslash before {letter!r} is not a JSON escape.", "syntax")
        if letter == "'" and not self._backslashes:
            if self._quote != "'":
                self._report("backslash", base + index)
            return letter, index + 2
        token = TOKEN.match(text, index)
        assert token
        following = text[token.end() : token.end() + 1]
        if not following and not (final and letter == self._quote):
            return None, index
        backslashes = self._backslashes or self._go_bare(base + index, token[0], following)
        position, before = base + index - self.start - 1, self._context() if letter in "nrt\\\"'" else ""
        if letter == self._quote and not self._depth and backslashes.in_path(position, before):
            after = text[index + 2 : index + 2 + _quotes.WINDOW]
            ends = following == ":" if self.is_key else _quotes.ends_string(letter, "", after, self._closers)
            if ends is None and not final and len(after) < _quotes.WINDOW:
                return None, index
            if ends is not False:
                return "\\", index + 1
        return backslashes.read(position, before, token[0], following), index + 2

    def _context(self) -> str:
        """The end of the raw text. Once backslashes are bare, or the reply has ended, no more of it is needed."""
        self._raw = ["".join(self._raw)[-CONTEXT:]]
        return self._raw[0]

    def _go_bare(self, offset: int, token: str, following: str) -> Backslashes:
        """From here on, backslashes are text unless they plainly are escapes. That goes for the earlier ones too."""
        if self._saw_suspect:
            raise invalid("This string has bare backslashes, so an earlier one may have been misread.", "ambiguous")
        raw = "".join(self._raw)
        self._saw_bare = True
        self._backslashes = backslashes = Backslashes(raw, token, following)
        self._report("backslash", offset)
        parts, index = [], 0
        while found := TOKEN.search(raw, index):
            start = found.start()
            parts.append(raw[index:start])
            before = raw[max(start - CONTEXT, 0) : start]
            if self._quote == "'" and _PYTHON.match(raw, start):
                raise unclear(found[0])
            if escape := _UNICODE.match(raw, start):
                _check_unicode(backslashes, start, before, escape[0])
                parts.append(_code_point(escape))
                index = escape.end()
            else:
                following = raw[found.end() : found.end() + 1] or "\\"
                parts.append(backslashes.read(start, before, found[0], following))
                index = start + 2
        old, new = "".join(self._text), "".join(parts) + raw[index:]
        if new != old:
            self._builder.replace_text(old, new)
            self._text = [new]
        return backslashes
