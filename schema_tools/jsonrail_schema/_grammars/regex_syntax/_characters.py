r"""Read the parts of a regex that stand for one character: classes such as `[^a-z]`, and escapes such as `\d`."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions import _unicode
from jsonrail_schema._grammars.expressions._expr import ANY, MAX_CODE_POINT, Chars, one_of, span
from jsonrail_schema._grammars.regex_syntax._cursor import Cursor
from jsonrail_schema._grammars.regex_syntax._semantics import WIDEST, Semantics

#: Each different Unicode class takes a pass over every character, and each use copies hundreds of ranges.
_MAX_DIFFERENT_PROPERTIES = 50
_MAX_PROPERTY_USES = 1000

# These match what follows a backslash.
_HEX = re.compile(r"[xu]\{([0-9a-fA-F]{1,6})\}|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})")
_OCTAL = re.compile(r"[0-7]{1,3}")
_CONTROL = re.compile(r"c([A-Za-z])")
_CHARACTER_NAME = re.compile(r"N\{([^}]+)\}")
_PROPERTY = re.compile(r"[pP](?:\{[\w =:^&-]+\}|[A-Za-z])")
_SHORTHAND = re.compile(r"[dwsDWS]")
_CONTROLS = {"a": "\a", "b": "\b", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}

_LOW_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_POSIX_CLASS = re.compile(r"\[:\^?[a-z]+:\]")
_SET_OPERATION = re.compile(r"(?:&&|--|~~)(?=\[|\\[pP])")
#: A hyphen makes a range unless it is the last member of its class.
_RANGE_HYPHEN = re.compile(r"-(?=[^\]])")
_SHORTHAND_IN_CLASS = re.compile(r"\\[dwsDWS]")
# These match what follows `[^`. In ECMAScript a `]` there ends the class, which is then any character. In other
# dialects it is a member. It is likely to end the class if no other `]` comes before the next `[`, and it is sure to
# if no other `]` follows at all.
_LIKELY_EMPTY_CLASS = re.compile(r"\](?![^\[]{0,198}\])")
_SURELY_EMPTY_CLASS = re.compile(r"\](?![^\]]*\])")
_ASCII = span("\x00", "\x7f")


class CharacterParser:
    """Reads sets of characters from a cursor. `flags` are always the inline flags that are in force there."""

    def __init__(self, cursor: Cursor, semantics: Semantics) -> None:
        self._cursor = cursor
        self._semantics = semantics
        self._property_uses: Counter[str] = Counter()

    def with_case(self, members: Chars, flags: set[str]) -> Chars:
        """The members, and under the flag `i` their other cases too."""
        if "i" not in flags:
            return members
        if "a" in flags:
            return members | _unicode.either_case(members & _ASCII)
        return self._semantics.ignoring_case(members)

    def word_characters(self, flags: set[str]) -> Chars:
        r"""The characters that make up words for `\b`."""
        if "a" in flags:
            return _unicode.ASCII_SHORTHANDS["w"]
        return _unicode.matching(self._semantics.unicode_classes["w"])

    def read_escape(self, flags: set[str]) -> Chars:
        """Read an escape outside a class, from just after its backslash."""
        if shorthand := self._cursor.take(_SHORTHAND):
            return self._shorthand(shorthand[0], flags, negated=False)
        return self.with_case(self._property_or_character(), flags)

    def read_class(self, flags: set[str]) -> Chars:
        """Read a class, from just after its `[`."""
        cursor = self._cursor
        opened_at = cursor.offset - 1
        negated = cursor.skip("^")
        if negated and cursor.take(_LIKELY_EMPTY_CLASS if self._semantics.empty_negated_class else _SURELY_EMPTY_CLASS):
            return ANY
        listed: list[tuple[int, int]] = []
        shorthands: list[tuple[int, int]] = []
        while not ((listed or shorthands) and cursor.skip("]")):
            if cursor.at_end():
                cursor.fail("[ is never closed", opened_at)
            if operator := cursor.take(_SET_OPERATION):  # To Python, the operator is text.
                cursor.note_inexact("a set operation")
                listed += one_of(operator[0]).ranges
            if cursor.comes_next(_SHORTHAND_IN_CLASS):
                shorthands += self._member(flags, negated).ranges
            else:
                listed += self._member_or_range(flags, negated).ranges
        # A shorthand is the same with the flag `i` and without it.
        members = self.with_case(Chars(listed), flags) | Chars(shorthands)
        return ~members if negated else members

    def _member_or_range(self, flags: set[str], negated: bool) -> Chars:
        started_at = self._cursor.offset
        first = self._member(flags, negated)
        if not (first.only and self._cursor.take(_RANGE_HYPHEN)):
            return first
        last = self._member(flags, negated)
        if last.only is None:  # As in [a-\d], where the hyphen is text.
            return first | one_of("-") | last
        if last.only < first.only:
            self._cursor.fail("a range runs backwards", started_at)
        return span(first.only, last.only)

    def _member(self, flags: set[str], negated: bool) -> Chars:
        if posix := self._cursor.take(_POSIX_CLASS):
            members = self._property(f"[{posix[0]}]")
            return members if self._semantics is WIDEST and not negated else members & _ASCII
        character = self._cursor.next()
        if character != "\\":
            return one_of(character)
        if shorthand := self._cursor.take(_SHORTHAND):
            return self._shorthand(shorthand[0], flags, negated=negated)
        return self._property_or_character()

    def _shorthand(self, letter: str, flags: set[str], *, negated: bool) -> Chars:
        r"""The members of `\d`, `\w` or `\s`, or of a complement such as `\D`. `negated` is about the class around."""
        kind, is_complement = letter.lower(), letter.isupper()
        excludes = is_complement != negated
        unicode_kinds = self._semantics.unicode_excluding if excludes else self._semantics.unicode_admitting
        is_unicode = "a" not in flags and (kind in unicode_kinds or "u" in flags)
        if not is_unicode:
            members = _unicode.ASCII_SHORTHANDS[kind]
        elif kind == "s":  # This class is small, so it does not count against the limits.
            members = _unicode.matching(self._semantics.unicode_classes[kind])
        else:
            members = self._property(self._semantics.unicode_classes[kind])
        return ~members if is_complement else members

    def _property_or_character(self) -> Chars:
        if named := self._cursor.take(_PROPERTY):
            return self._property("\\" + named[0])
        return one_of(self._escaped_character())

    def _property(self, item: str) -> Chars:
        self._property_uses[item] += 1
        if len(self._property_uses) > _MAX_DIFFERENT_PROPERTIES or self._property_uses.total() > _MAX_PROPERTY_USES:
            raise SchemaError("The regex has too many Unicode classes.", hint="Repeat one with a count, or list less.")
        try:
            return _unicode.matching(item)
        except ValueError:
            self._cursor.fail(f"{item} is not a known class", self._cursor.offset - 1)

    def _escaped_character(self) -> str:
        cursor = self._cursor
        started_at = cursor.offset - 1
        if digits := cursor.take(_HEX):
            code = self._with_low_surrogate(int(digits[digits.lastindex or 0], 16))
            if code > MAX_CODE_POINT:
                cursor.fail("an escape is beyond Unicode", started_at)
            return chr(code)
        if octal := cursor.take(_OCTAL):
            return chr(int(octal[0], 8))
        if control := cursor.take(_CONTROL):
            return chr(ord(control[1]) % 32)
        if name := cursor.take(_CHARACTER_NAME):
            try:
                return unicodedata.lookup(name[1])[0]
            except KeyError:
                cursor.fail("a character name is unknown", started_at)
        if cursor.at_end():
            cursor.fail("it ends in a backslash", started_at)
        character = cursor.next()
        if character not in _CONTROLS and character.isascii() and character.isalnum():
            cursor.fail(f"\\{character} is not a known escape", started_at)
        return _CONTROLS.get(character, character)

    def _with_low_surrogate(self, code: int) -> int:
        """If `code` is the first half of a surrogate pair and the second half comes next, read that and join them."""
        if 0xD800 <= code < 0xDC00 and (low := self._cursor.take(_LOW_SURROGATE)):
            return 0x10000 + ((code - 0xD800) << 10) + int(low[1], 16) - 0xDC00
        return code
