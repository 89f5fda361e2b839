r"""Match a Python regex that no automaton can follow, such as one with a lookahead or a backreference.

Python's `re` cannot be stopped, so the `regex` package does the matching. But that package has its own idea of `\w`,
of case and of braces. So the regex is first translated: every character, class and escape goes through the same
`CharacterParser` as for an automaton, and comes out as an explicit class. No flag is left, and the engine only adds
the structure. For example, `(?i)(?=a)\d` becomes `(?=[Aa])[\p{Nd}]`.
"""

from __future__ import annotations

import re
from functools import lru_cache

from jsonrail_schema._grammars.expressions._expr import ANY, Chars, one_of
from jsonrail_schema._grammars.expressions._unicode import matching
from jsonrail_schema._grammars.regex_syntax import _tokens as tokens
from jsonrail_schema._grammars.regex_syntax._characters import CharacterParser
from jsonrail_schema._grammars.regex_syntax._cursor import Cursor
from jsonrail_schema._grammars.regex_syntax._semantics import PYTHON
from jsonrail_schema._reading._patterns import compile_within_limits, match_within_time

#: What opens a group, after the `(`, and is copied as it is.
_GROUP_KINDS = (tokens.LOOKAROUND, tokens.CONDITION, tokens.GROUP_NAME, re.compile(r"\?>"))
#: The engine tries the members of a class one by one, so a class with more ranges names whole categories if it can.
_MAX_LISTED_RANGES = 20
_CATEGORIES = (r"\p{L}", r"\p{Lu}", r"\p{Ll}", r"\p{N}", r"\p{Nd}", r"\p{Nl}", r"\p{No}")


class BacktrackingRegex:
    """A Python regex for whole texts. Raises `SchemaError` if it is malformed or too large."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._compiled = compile_within_limits(pattern, lambda source: _PatternTranslator(source).translate())

    def fullmatch(self, text: str) -> bool:
        """Whether the whole text matches. Raises `SlowPattern` if finding out takes too long."""
        return match_within_time(self._compiled.fullmatch, self._pattern, text)


class _PatternTranslator:
    def __init__(self, pattern: str) -> None:
        self._cursor = Cursor(pattern)
        self._characters = CharacterParser(self._cursor, PYTHON)
        #: The flags of each open group.
        self._flags: list[set[str]] = [set()]

    def translate(self) -> str:
        pieces: list[str] = []
        while True:
            if "x" in self._flags[-1]:
                self._cursor.take(tokens.BLANKS_AND_COMMENTS)
            if self._cursor.at_end():
                return "".join(pieces)
            pieces.append(self._piece(self._flags[-1]))

    def _piece(self, flags: set[str]) -> str:
        cursor = self._cursor
        if quantifier := cursor.take(tokens.QUANTIFIER):
            return quantifier[0]
        match cursor.next():
            case "(":
                return self._open_group(flags)
            case ")":
                if len(self._flags) == 1:
                    cursor.fail(") closes nothing", cursor.offset - 1)
                self._flags.pop()
                return ")"
            case "|":
                return "|"
            case "^" | "$" as anchor:
                return f"(?m:{anchor})" if "m" in flags else anchor
            case ".":
                return _print_class(ANY if "s" in flags else PYTHON.dot)
            case "[":
                return _print_class(self._characters.read_class(flags))
            case "\\":
                return self._escape(flags)
            case character:
                return _print_class(self._characters.with_case(one_of(character), flags))

    def _open_group(self, flags: set[str]) -> str:
        cursor = self._cursor
        if cursor.take(tokens.COMMENT):
            return ""
        if reference := cursor.take(tokens.GROUP_REFERENCE):
            return _backreference("(" + reference[0], flags)
        if change := cursor.take(tokens.FLAGS):
            if change["end"] == ")":
                self._flags[-1] = tokens.changed_flags(flags, change)
                return ""
            self._flags.append(tokens.changed_flags(flags, change))
            return "(?:"
        self._flags.append(flags)
        for kind in _GROUP_KINDS:
            if opener := cursor.take(kind):
                return "(" + opener[0]
        if cursor.skip("?"):
            cursor.fail("(? starts no known kind of group", cursor.offset - 2)
        return "("

    def _escape(self, flags: set[str]) -> str:
        cursor = self._cursor
        if reference := cursor.take(tokens.BACKREFERENCE):
            return _backreference("\\" + reference[0].replace("k<", "g<"), flags)
        if cursor.skip("A"):
            return r"\A"
        if cursor.skip("Z") or cursor.skip("z"):
            return r"\Z"
        if cursor.skip("b"):
            word = _print_class(self._characters.word_characters(flags))
            return f"(?:(?<={word})(?!{word})|(?<!{word})(?={word}))"
        if cursor.skip("B"):
            word = _print_class(self._characters.word_characters(flags))
            return f"(?:(?<={word})(?={word})|(?<!{word})(?!{word}))"
        return _print_class(self._characters.read_escape(flags))


def _backreference(reference: str, flags: set[str]) -> str:
    """A backreference is the one thing for which the engine must still be told to ignore case."""
    return f"(?i:{reference})" if "i" in flags else f"(?:{reference})"


@lru_cache(maxsize=1024)
def _print_class(chars: Chars) -> str:
    if not chars.ranges:
        return "(?:(?!))"
    if chars.only:
        return _print_character(ord(chars.only))
    members, others = _print_members(chars), _print_members(~chars)
    return f"[^{others}]" if 0 < len(others) < len(members) else f"[{members}]"


def _print_members(chars: Chars) -> str:
    categories = ""
    for category in _CATEGORIES:
        if len(chars.ranges) > _MAX_LISTED_RANGES and not (matching(category) - chars).ranges:
            categories += category
            chars -= matching(category)
    return categories + "".join(_print_range(low, high) for low, high in chars.ranges)


def _print_range(low: int, high: int) -> str:
    return _print_character(low) if low == high else f"{_print_character(low)}-{_print_character(high)}"


def _print_character(code: int) -> str:
    character = chr(code)
    return f"\\x{code:02x}" if character.isascii() and not character.isalpha() else character
