r"""Reading what follows a backslash in a string.

A string starts out as JSON, in which every backslash is an escape. With repairs, the first backslash that starts no
escape changes that: the model has evidently not escaped its backslashes, so the string is read again from its start by
the rules in `_backslashes.py`. In "\frac12 \pi", `\f` is first read as a form feed. At `\p` the text so far is
replaced with `\frac12 `.

Strings of one document inform each other. After a string with bare backslashes, "\frac{1}{2}" is read as TeX although
it is valid JSON. In the other order it has already been passed on with a form feed, so the reply is an error.

The prompt informs them too. If it has the word `\frac`, the same word in a string is a copy, and its backslash is bare.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from jsonrail._guard._errors import invalid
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
from jsonrail._guard.syntax._quotes import CLOSES, LOOKAHEAD, TEXT, UNDECIDED, QuoteRole, role_of_quote
from jsonrail._guard.syntax._string_token import TRIPLE, StringToken
from jsonrail._types._guard_options import GuardOptions

_UNICODE = re.compile(r"\\u(?:([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})|([0-9a-fA-F]{4}))")
_UNFINISHED_UNICODE = re.compile(
    r"\\u(?:[0-9a-fA-F]{0,3}|[dD][89abAB][0-9a-fA-F]{2}(?:\\(?:u(?:[dD](?:[c-fC-F][0-9a-fA-F]?)?)?)?)?)\Z"
)
#: The escapes that Python's repr writes and JSON lacks.
_PYTHON = re.compile(r"\\(?:x([0-9a-f]{2})|U(000[1-9a-fA-F][0-9a-fA-F]{4}))")
_UNFINISHED_PYTHON = re.compile(r"\\(?:x[0-9a-f]?|U[0-9a-fA-F]{0,7})\Z")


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
