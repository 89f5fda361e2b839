"""Read a regex in the spellings of ECMAScript, Python and Rust."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.grammars import _unicode
from jsonrail_schema.grammars._anchors import END, START, resolve_anchors
from jsonrail_schema.grammars._expr import (
    ANY,
    ANY_TEXT,
    EMPTY,
    LAST,
    Chars,
    Expr,
    alt,
    fold,
    leading,
    one_of,
    optional,
    repeat,
    seq,
    trailing,
)
from jsonrail_schema.grammars._regex_printer import MAX_GROUPS

MAX_LENGTH = 1_000_000
#: Each different Unicode class takes a pass over every character, and each use copies hundreds of ranges.
_MAX_PROPERTIES, _MAX_UNICODE_CLASSES = 50, 1000


class Reading(NamedTuple):
    r"""Which of `\d`, `\w` and `\s` go beyond ASCII, where they admit characters and where they exclude them."""

    admitting: str
    excluding: str
    spaces: Chars = _unicode.PYTHON_SPACES
    dot: Chars = ~one_of("\n")
    #: Whether `$` also matches before a last newline, as it does in Python.
    loose_end: bool = False


ECMA = Reading("s", "s", _unicode.ECMA_SPACES, ~one_of("\n\r"))
PYTHON = Reading("dws", "dws")
#: Admits whatever any engine admits.
WIDEST = Reading("dws", "", _unicode.ECMA_SPACES | _unicode.PYTHON_SPACES, loose_end=True)
#: For text that a model will write: Python's, less the digits and spaces of other scripts.
WRITING = Reading("w", "ws")
#: The same in small classes only.
COMPACT = Reading("", "s")


class Parsed(NamedTuple):
    expr: Expr
    #: The first construct that the tree cannot hold. With one, `expr` matches more than the pattern does.
    inexact: str | None


def parse_regex(pattern: str, reading: Reading, *, search: bool = False, flags: str = "") -> Parsed:
    """The whole texts that match `pattern`, or with `search` those that hold a match."""
    if len(pattern) > MAX_LENGTH:
        raise SchemaError(
            f"The regex has {len(pattern):,} characters, and the limit is {MAX_LENGTH:,}.", hint="Shorten it."
        )
    parser = _Parser(pattern, reading, search, flags)
    expr = resolve_anchors(parser.parse(), search=search)
    if expr is None:
        return Parsed(ANY_TEXT, "an anchor inside a counted repeat")
    return Parsed(expr, parser.inexact)


def exact_regex(pattern: str, reading: Reading = ECMA, *, search: bool = False, flags: str = "") -> Expr:
    """As `parse_regex`, but refuses what the tree cannot hold."""
    expr, inexact = parse_regex(pattern, reading, search=search, flags=flags)
    if inexact:
        raise SchemaError(
            f"The regex uses {inexact}, which constrained decoding cannot express.",
            hint="Write the regex without it, and check that condition on the result.",
        )
    return expr


_PLAIN = re.compile(r"[^\\\[(){|.^$*+?#\s]+(?![*+?{#\s])")
_QUANTIFIER = re.compile(r"[*+?]|\{(?:(\d{1,18})|(\d{0,18}),(\d{0,18}))\}", re.ASCII)
_FLAGS = re.compile(r"\?([aimsuxU]*)(?:-([imsuxU]+))?([:)])")
_NAMED = re.compile(r"\?P?<[^\W\d]\w*>")
_COMMENT = re.compile(r"\?#[^)]*\)")
_BLANK = re.compile(r"(?:\s|#.*)*")
_ASSERTION = re.compile(r"\?<?[=!]")
_GROUP_REFERENCE = re.compile(r"\?(?:P[=>]\w+|&\w+|R|[+-]?\d+)\)")
_CONDITION = re.compile(r"\?\(\w+\)")
_BACKREFERENCE = re.compile(r"(?![0-7]{3})[1-9]\d?|[kg]<\w+>")
_HEX = re.compile(r"[xu]\{([0-9a-fA-F]{1,6})\}|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})")
_LOW_SURROGATE = re.compile(r"\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_OCTAL = re.compile(r"[0-7]{1,3}")
_CONTROL = re.compile(r"c([A-Za-z])")
_CHARACTER_NAME = re.compile(r"N\{([^}]+)\}")
_PROPERTY = re.compile(r"[pP](?:\{[\w =:^&-]+\}|[A-Za-z])")
_POSIX = re.compile(r"\[:\^?[a-z]+:\]")
_SET_OPERATION = re.compile(r"(?:&&|--|~~)(?=\[|\\[pP])")
_CONTROLS = {"a": "\a", "b": "\b", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_SURROGATES = Chars([(0xD800, 0xDFFF)])


def _has_word_at(expr: Expr, edge: int) -> bool:
    """Whether every match starts (0) or ends (-1) with a word character."""
    words = _unicode.matching(r"\w")

    def visit(node: Expr, below: list[bool]) -> bool:
        return all(below) if node.parts else isinstance(node, Chars) and not (node - words).ranges

    return not expr.nullable and fold(expr, visit, trailing if edge else leading)


@dataclass
class _Group:
    flags: set[str]
    opened_at: int = 0
    is_assertion: bool = False
    options: list[Expr] = field(default_factory=list)
    items: list[Expr] = field(default_factory=list)

    def close(self) -> Expr:
        return EMPTY if self.is_assertion else alt(*self.options, seq(*self.items))


class _Parser:
    def __init__(self, pattern: str, reading: Reading, search: bool, flags: str) -> None:
        self._pattern = pattern
        self._reading = reading
        self._search = search
        self._at = 0
        self._groups = [_Group(set(flags))]
        #: Which ends of the text (0, -1) have a `\b`. It says nothing there if the text has a letter or digit.
        self._edge_boundaries: set[int] = set()
        self._unicode_classes: Counter[str] = Counter()
        self.inexact: str | None = None

    def parse(self) -> Expr:
        repeatable = False
        while True:
            group = self._groups[-1]
            if "x" in group.flags:
                self._take(_BLANK)
            if self._at == len(self._pattern):
                break
            if run := self._take(_PLAIN):
                group.items.extend(self._cased(one_of(character)) for character in run[0])
                repeatable = True
            elif quantifier := self._take(_QUANTIFIER):
                if not repeatable:
                    self._fail(f"{quantifier[0]} has nothing to repeat", quantifier.start())
                group.items[-1] = self._repeated(group.items[-1], quantifier)
                repeatable = False
            else:
                repeatable = self._structure(group)
        if len(self._groups) > 1:
            self._fail("( is never closed", self._groups[-1].opened_at)
        expr = self._groups[0].close()
        if not all(_has_word_at(expr, edge) for edge in self._edge_boundaries):
            self._loosen("a word boundary")
        return expr

    def _structure(self, group: _Group) -> bool:
        """Read one piece that is not a quantifier, and say whether a quantifier may follow."""
        character = self._next()
        if character == "(":
            return self._open(group)
        if character == "|":
            group.options.append(seq(*group.items))
            group.items = []
            return False
        if character == ")":
            if len(self._groups) == 1:
                self._fail(") closes nothing", self._at - 1)
            self._groups.pop()
            self._groups[-1].items.append(group.close())
        else:
            group.items.append(self._atom(character, group.flags))
        return True

    def _atom(self, character: str, flags: set[str]) -> Expr:
        if character == ".":
            return ANY if "s" in flags else self._reading.dot
        if character == "[":
            return self._whole_characters(self._class())
        if character in "^$":
            if "m" in flags and not self._at_edge(-1 if character == "$" else 0):
                return self._loosen("a line anchor")
            if character == "^":
                return START
            return seq(optional(one_of("\n")), END) if self._reading.loose_end else END
        if character != "\\":
            return self._cased(one_of(character))
        if self._take(_BACKREFERENCE):
            return self._loosen("a backreference", ANY_TEXT)
        if self._skip("A"):
            return START
        if self._skip("Z") or self._skip("z"):
            return END
        if self._skip("b") or self._skip("B"):
            edge = -1 if self._at == len(self._pattern) else 0
            if self._pattern[self._at - 1] == "B" or not self._at_edge(edge):
                return self._loosen("a word boundary")
            self._edge_boundaries.add(edge)
            return EMPTY
        return self._whole_characters(self._escape(negated=False))

    def _at_edge(self, edge: int) -> bool:
        """Whether what was just read stands at the start (0) or the end (-1) of the whole text."""
        if self._search or len(self._groups) > 1:
            return False
        return self._at == len(self._pattern) if edge else not self._groups[0].items

    def _open(self, outer: _Group) -> bool:
        group = _Group(set(outer.flags), self._at - 1)
        if self._take(_COMMENT):
            return bool(outer.items)
        if self._take(_GROUP_REFERENCE):
            outer.items.append(self._loosen("a backreference", ANY_TEXT))
            return True
        if flags := self._take(_FLAGS):
            group.flags = (group.flags | set(flags[1])) - set(flags[2] or "")
            if flags[3] == ")":
                outer.flags = group.flags
                return False
        elif assertion := self._take(_ASSERTION):
            self._loosen("a lookbehind" if "<" in assertion[0] else "a lookahead")
            group.is_assertion = True
        elif self._take(_CONDITION):
            group.options.append(self._loosen("a conditional group"))
        elif self._skip("?>"):
            self._loosen("an atomic group")
        elif not self._take(_NAMED) and self._skip("?"):
            self._fail("(? starts no known kind of group", group.opened_at)
        if len(self._groups) > MAX_GROUPS:
            self._fail(f"groups nest more than {MAX_GROUPS} deep", group.opened_at)
        self._groups.append(group)
        return False

    def _repeated(self, item: Expr, quantifier: re.Match[str]) -> Expr:
        exactly, least, most = quantifier.groups()
        low, high = _BOUNDS.get(quantifier[0]) or (
            int(exactly or least or 0),
            int(exactly or most) if exactly or most else None,
        )
        if high is not None and high < low:
            self._fail(f"{quantifier[0]} has its bounds the wrong way round", quantifier.start())
        if not self._skip("?") and self._skip("+"):
            self._loosen("a possessive repeat")
        return repeat(item, low, high)

    def _class(self) -> Chars:
        opened_at = self._at - 1
        negated = self._skip("^")
        # ECMAScript's [^] is any character. Elsewhere a first ] is a member.
        if negated and self._pattern.startswith("]", self._at) and not re.match(r"\][^\[]*\]", self._rest()):
            self._at += 1
            return ANY
        ranges: list[tuple[int, int]] = []
        while not (ranges and self._skip("]")):
            if self._at == len(self._pattern):
                self._fail("[ is never closed", opened_at)
            if self._take(_SET_OPERATION):
                self._loosen("a set operation")
            started_at = self._at
            first = self._member(negated)
            if first.only and self._pattern[self._at + 1 : self._at + 2] not in "]" and self._skip("-"):
                last = self._member(negated)
                if last.only and last.only < first.only:
                    self._fail("a range runs backwards", started_at)
                first = Chars([(ord(first.only), ord(last.only))]) if last.only else first | last | one_of("-")
            ranges += first.ranges
        members = self._cased(Chars(ranges))
        return ~members if negated else members

    def _member(self, negated: bool) -> Chars:
        if posix := self._take(_POSIX):
            members = self._property(f"[{posix[0]}]")
            return members if self._reading is WIDEST and not negated else members & Chars([(0, 0x7F)])
        character = self._next()
        return self._escape(negated, cased=False) if character == "\\" else one_of(character)

    def _escape(self, negated: bool, *, cased: bool = True) -> Chars:
        if named := self._take(_PROPERTY):
            members = self._property("\\" + named[0])
        elif (letter := self._pattern[self._at : self._at + 1]) and letter in "dwsDWS":
            self._at += 1
            return self._shorthand(letter, negated)
        else:
            members = one_of(self._escaped_character())
        return self._cased(members) if cased else members

    def _shorthand(self, letter: str, negated: bool) -> Chars:
        flags = self._groups[-1].flags
        wide = self._reading.excluding if letter.isupper() != negated else self._reading.admitting
        kind = letter.lower()
        if "a" in flags or not (kind in wide or "u" in flags):
            members = _unicode.ASCII_SHORTHANDS[kind]
        else:
            members = self._reading.spaces if kind == "s" else self._property("\\" + kind)
        return ~members if letter.isupper() else members

    def _escaped_character(self) -> str:
        started_at = self._at - 1
        if digits := self._take(_HEX):
            code = int(digits[digits.lastindex or 0], 16)
            if 0xD800 <= code < 0xDC00 and (low := self._take(_LOW_SURROGATE)):
                code = 0x10000 + ((code - 0xD800) << 10) + int(low[1], 16) - 0xDC00
            if code > LAST:
                self._fail("an escape is beyond Unicode", started_at)
            return chr(code)
        if octal := self._take(_OCTAL):
            return chr(int(octal[0], 8))
        if control := self._take(_CONTROL):
            return chr(ord(control[1]) % 32)
        if name := self._take(_CHARACTER_NAME):
            try:
                return unicodedata.lookup(name[1])[0]
            except KeyError:
                self._fail("a character name is unknown", started_at)
        if self._at == len(self._pattern):
            self._fail("it ends in a backslash", started_at)
        character = self._next()
        if character not in _CONTROLS and character.isascii() and character.isalnum():
            self._fail(f"\\{character} is not a known escape", started_at)
        return _CONTROLS.get(character, character)

    def _property(self, item: str) -> Chars:
        self._unicode_classes[item] += 1
        if len(self._unicode_classes) > _MAX_PROPERTIES or self._unicode_classes.total() > _MAX_UNICODE_CLASSES:
            raise SchemaError("The regex has too many Unicode classes.", hint="Repeat one with a count, or list less.")
        try:
            return _unicode.matching(item)
        except ValueError:
            self._fail(f"{item} is not a known class", self._at - 1)

    def _cased(self, members: Chars) -> Chars:
        return _unicode.either_case(members) if "i" in self._groups[-1].flags else members

    def _whole_characters(self, members: Chars) -> Expr:
        if members.ranges and members.ranges[0][0] in _SURROGATES and members.ranges[-1][1] in _SURROGATES:
            return self._loosen("half of a surrogate pair", optional(ANY))
        return members

    def _loosen(self, construct: str, stand_in: Expr = EMPTY) -> Expr:
        self.inexact = self.inexact or construct
        return stand_in

    def _rest(self) -> str:
        return self._pattern[self._at : self._at + 200]

    def _next(self) -> str:
        self._at += 1
        return self._pattern[self._at - 1]

    def _skip(self, text: str) -> bool:
        found = self._pattern.startswith(text, self._at)
        self._at += len(text) * found
        return found

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self._pattern, self._at):
            self._at = found.end()
        return found

    def _fail(self, problem: str, offset: int) -> NoReturn:
        raise SchemaError(
            f"The regex is malformed at character {offset + 1}: {problem}.",
            hint="To match a special character itself, put a backslash before it.",
        )
