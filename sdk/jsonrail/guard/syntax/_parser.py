"""A push parser for one JSON value, with repairs. It calls a `Sink`.

Its state says what may come next. Whitespace and comments may come in every state but STRING.

    VALUE ── { ──> KEY ── string ──> COLON ── : ──> VALUE
    VALUE ── [ ──> VALUE
    VALUE ── string, number, literal ──> AFTER ── , ──> KEY in an object, VALUE in an array
    AFTER, or KEY or VALUE in place of a member ── } ] ──> AFTER

A token that the end of a piece has cut, or whose meaning hangs on what follows, is carried to the next piece and read
again from its start. So neither the outcome nor any offset depends on the cuts. The carry is bounded.
"""

from __future__ import annotations

import re
from decimal import Decimal, InvalidOperation
from typing import Final

from jsonrail._compiling._words import shared_length
from jsonrail._types._errors import InvalidOutput, OutputError
from jsonrail._types._guard_options import GuardOptions
from jsonrail.guard._faults import from_check, invalid, runaway, truncated
from jsonrail.guard._text import Blanks
from jsonrail.guard.checking._builder import Builder
from jsonrail.guard.syntax._quotes import CURLY_OPENERS, WINDOW, ends_string
from jsonrail.guard.syntax._strings import StringReader
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import Scalar, Sink, abbreviate

_VALUE: Final = 0
_KEY: Final = 1
_COLON: Final = 2
_AFTER: Final = 3
_STRING: Final = 4

_SPACE = re.compile(r"[ \t\r\n]+").match
_PLAIN_KEY = re.compile(r'"([^"\\\x00-\x1f\ud800-\udfff]*+)"(:?)').match
_PLAIN_STRING = re.compile(rf'"([^"\\\x00-\x1f\ud800-\udfff{CURLY_OPENERS}]*+)"(?=[,}}\]\n])').match
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,8}+)(\.[0-9]{1,6}+)?(?=[,}\] \n])").match
_NUMBER_PREFIX = re.compile(r"-?(?:(?:0|[1-9][0-9]*+)(?:(?:\.[0-9]++)?[eE][+-]?[0-9]*+|\.[0-9]*+)?)?").match
_WORD = re.compile(r"[\w$-]{1,200}").match
_JSON_LITERALS: dict[str, Scalar] = {"true": True, "false": False, "null": None}
_LITERALS = _JSON_LITERALS | {"True": True, "False": False, "None": None}


def _surely_ends(before: str, after: str, closers: list[str]) -> bool:
    try:
        return bool(ends_string('"', before, after, closers))
    except InvalidOutput:
        return False  # The string's reader will say so, after any fault in the text before.


class Parser:
    """`sink` is `builder`, or a decoder in front of it. Only without a decoder can the parser take short cuts."""

    def __init__(self, sink: Sink, builder: Builder, offset: int, options: GuardOptions) -> None:
        self._sink = sink
        self._builder = builder
        self._limits = limits = options.limits
        self._repair = options.repair
        self._closers: list[str] = []
        self._strings = StringReader(sink, builder, self._closers, options)
        self._state = _VALUE
        self._carry = ""
        #: The offset of the first character that has not been consumed.
        self.offset = offset
        self._comma: int | None = None
        self._blanks = Blanks(limits.whitespace)
        self._comment_end = ""
        self._short_numbers = min(limits.digits, limits.number_length) >= 17 and not builder.keeps_digits

    @property
    def string_start(self) -> int | None:
        return self._strings.start if self._state == _STRING else None

    def feed(self, piece: str, *, final: bool = False) -> str | None:
        """Returns the text after the value once that is whole. With `final` it returns that or raises."""
        text = self._carry + piece
        try:
            index = self._run(text, final)
            self._carry = text[index:]
            self.offset += index
            if self._state == _AFTER and not self._closers:
                return self._carry
            if final:
                raise self._cut_short(self.offset + len(self._carry))
        except OutputError as error:
            if error.pointer is None:
                error.pointer = self._builder.pointer()
            raise
        return None

    def _cut_short(self, offset: int) -> OutputError:
        if self._state != _STRING:
            return truncated("before the JSON value is whole", offset)
        if self._strings.lost_its_end():
            return invalid("The quotes inside a string do not pair up.", "ambiguous", offset=offset)
        return truncated("inside a string", offset)

    def _run(self, text: str, final: bool) -> int:
        sink, builder, closers, base = self._sink, self._builder, self._closers, self.offset
        direct = sink is builder
        index, size, state = 0, len(text), self._state
        try:
            if self._comment_end:
                index = self._comment(text, 0)
                if self._comment_end:
                    return index
            while index < size:
                if state == _STRING:
                    index, closed = self._strings.scan(text, index, base, final=final)
                    if not closed:
                        break
                    if self._strings.is_key:
                        sink.end_key()
                        state = _COLON
                    else:
                        sink.end_string()
                        state = _AFTER
                    index += 1
                    continue
                if state == _AFTER and not closers:
                    break
                char = text[index]
                if char in " \n\t\r":
                    if char == " " and 0 < index < size - 1 and text[index + 1] > " ":
                        index += 1
                        char = text[index]
                    else:
                        start, index = index, _SPACE(text, index).end()  # type: ignore[union-attr]
                        self._blanks.add(base + start, base + index, 8 * len(closers) + 2)
                        continue
                if char == "," and state == _AFTER:
                    self._comma = base + index
                    state = _KEY if closers[-1] == "}" else _VALUE
                    index += 1
                elif char == '"' and state == _KEY:
                    self._comma = None
                    if direct and (match := _PLAIN_KEY(text, index)) and builder.known_key(match[1]):
                        index, state = match.end(), _VALUE if match[2] else _COLON
                    elif direct and not (match or final) and builder.starts_known_key(text[index + 1 :]):
                        break
                    else:
                        index, state = self._begin_string(char, index, is_key=True), _STRING
                elif char == '"' and state == _VALUE:
                    self._comma = None
                    if direct and closers and (match := _PLAIN_STRING(text, index)):
                        start, index, last = index, match.end() - 1, match[1][-1:]
                        ends = last.isalpha() or _surely_ends(last, text[index + 1 : index + 1 + WINDOW], closers)
                        if ends and builder.known_string(match[1]):
                            index, state = index + 1, _AFTER
                            continue
                        index = start
                    index, state = self._begin_string(char, index, is_key=False), _STRING
                elif char in "}]" and closers and char == closers[-1] and state == _AFTER:
                    sink.end()
                    closers.pop()
                    index += 1
                elif char in "{[" and state == _VALUE:
                    if len(closers) >= self._limits.depth:
                        raise runaway("depth", self._limits.depth, base + index)
                    builder.offset, self._comma = base + index, None
                    if char == "{":
                        sink.begin_object()
                        closers.append("}")
                        state = _KEY
                    else:
                        sink.begin_array()
                        closers.append("]")
                    index += 1
                elif state == _VALUE and self._short_numbers and (match := _PLAIN_NUMBER(text, index)):
                    self._comma = None
                    sink.scalar(float(match[0]) if match[1] else int(match[0]))
                    index, state = match.end(), _AFTER
                elif char == ":" and state == _COLON:
                    index, state = index + 1, _VALUE
                else:
                    stop, state = self._other(text, index, state, final)
                    if stop == index or self._comment_end:
                        return stop
                    index = stop
        except OutputError as error:
            if error.offset is None:
                error.offset = base + index
            raise
        except JsonrailError as error:
            raise from_check(error, self._strings.start if state == _STRING else base + index) from error
        finally:
            self._state = state
        return index

    def _begin_string(self, quote: str, index: int, *, is_key: bool) -> int:
        if is_key:
            self._sink.begin_key()
        else:
            self._sink.begin_string()
        self._strings.begin(quote, self.offset + index, is_key=is_key)
        return index + 1

    def _other(self, text: str, index: int, state: int, final: bool) -> tuple[int, int]:
        """Every token that is not common. Returns `index` itself to wait for more text."""
        char, closer = text[index], self._closers[-1] if self._closers else ""
        if char in "/#" and self._repair:
            opener = char if char == "#" else text[index : index + 2]
            if opener == "/":
                return index, state
            if opener in ("#", "//", "/*"):
                self._builder.repaired("comment", self.offset + index)
                self._comment_end = "*/" if opener == "/*" else "\n"
                return self._comment(text, index + len(opener)), state
        if char == closer and state == (_KEY if closer == "}" else _VALUE) and (self._repair or self._comma is None):
            if self._comma is not None:
                self._builder.repaired("trailing_comma", self._comma)
            self._comma = None
            self._sink.end()
            self._closers.pop()
            return index + 1, _AFTER
        if char == "'" and self._repair and state in (_KEY, _VALUE):
            self._comma = None
            stop = self._begin_string(char, index, is_key=state == _KEY)
            self._builder.repaired("single_quotes", self.offset + index)
            return stop, _STRING
        if state == _VALUE and char in "-0123456789":
            return self._number(text, index, final)
        if state == _VALUE and char.isalpha():
            return self._literal(text, index)
        if state == _KEY and self._repair and (char.isalpha() or char in "_$"):
            return self._bare_key(text, index)
        if char == "`" and self._repair:
            raise truncated("its code block before the JSON value is whole", self.offset + index)
        wanted = {_VALUE: "a value", _KEY: "a key", _COLON: '":"', _AFTER: f'"," or "{closer}"'}[state]
        raise invalid(f"Expected {wanted} but found {char!r}.", "syntax")

    def _comment(self, text: str, index: int) -> int:
        stop = text.find(self._comment_end, index)
        if stop < 0:
            return max(index, len(text) - len(self._comment_end) + 1)
        stop, self._comment_end = stop + len(self._comment_end), ""
        return stop

    def _number(self, text: str, index: int, final: bool) -> tuple[int, int]:
        if self._sink is self._builder:
            self._builder.expect("number")
        token: str = _NUMBER_PREFIX(text, index, index + self._limits.number_length + 1)[0]  # type: ignore[index]
        stop = index + len(token)
        self._check_length(token, self.offset + index)
        following = text[stop : stop + 1]
        if not following and not (final and not self._closers):
            return index, _VALUE
        if not self._closers and token[-1] == "." and self._repair:
            token, stop, following = token[:-1], stop - 1, "."
        if not following and not token[-1].isdigit():
            return index, _VALUE
        if not token[-1].isdigit() or following.isalnum() or (following == "." and self._closers):
            raise self._malformed(f"{abbreviate(token + following)} is not a JSON number.", stop)
        self._comma = None
        try:
            number = Decimal(token)
        except InvalidOperation:
            raise invalid("The number's exponent is too large.", "syntax") from None
        self._sink.scalar(int(number) if token.lstrip("-").isdigit() else number)
        return stop, _AFTER

    def _check_length(self, token: str, offset: int) -> None:
        limit = self._limits.digits
        for stop in range(limit + 1, len(token) + 1):
            run = token[stop - limit - 1 : stop]
            if any(run.startswith(run[cycle:]) for cycle in range(1, min(limit // 3, 12) + 1)):
                raise runaway("digits", limit, offset + stop - 1)
        if len(token) > self._limits.number_length:
            raise runaway("digits", self._limits.number_length, offset + len(token) - 1, "number_length")

    def _literal(self, text: str, index: int) -> tuple[int, int]:
        literals = _LITERALS if self._repair else _JSON_LITERALS
        name = next((name for name in literals if name[0] == text[index]), "")
        if self._sink is self._builder and name and name != "None":
            self._builder.expect("null" if name == "null" else "boolean")
        found = text[index : index + len(name)]
        if not name or found != name:
            if name and name.startswith(found):
                return index, _VALUE
            same = shared_length([name], found)
            raise self._malformed("A bare word is not a JSON value: quote it, or use null for NaN.", index + same)
        self._comma = None
        if name not in _JSON_LITERALS:
            self._builder.repaired("python_literal", self.offset + index)
        self._sink.scalar(literals[name])
        return index + len(name), _AFTER

    def _bare_key(self, text: str, index: int) -> tuple[int, int]:
        word: str = _WORD(text, index)[0]  # type: ignore[index]
        stop = index + len(word)
        if stop == len(text):
            return index, _KEY
        if text[stop] != ":" and text[stop] != " ":
            raise self._malformed(f'Expected ":" after the key {abbreviate(word)}.', stop)
        self._comma = None
        self._sink.begin_key()
        self._sink.text(word)
        self._sink.end_key()
        self._builder.repaired("unquoted_key", self.offset + index)
        return stop, _COLON

    def _malformed(self, message: str, index: int) -> InvalidOutput:
        return invalid(message, "syntax", offset=self.offset + index)
