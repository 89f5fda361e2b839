"""A push parser for one JSON value. It takes text in pieces, and calls a `Sink` for each part of the value.

The parser has a stack with the closing bracket of each open container, and a state that moves by the table
`TRANSITIONS`. Between the quotes of a string or key a `StringReader` does the work. The value is whole when the state
is AFTER_VALUE and the stack is empty.

A token that the end of a piece has cut, or whose meaning depends on what follows, is left unread, and is read from its
start when the next piece comes. Given `[12` and then `3]`, the parser opens an array and leaves `12` unread, then reads
`123]`. So neither the outcome nor any offset depends on the cuts. The unread text is never long.

`_run` is the hot loop, and holds only what well-formed JSON has all the time. Everything else, including all repairs,
starts from `_uncommon_token`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeAlias

from jsonrail._guard._errors import from_check, invalid, runaway, truncated
from jsonrail._guard._text import WhitespaceRun, end_of_match
from jsonrail._guard.checking._builder import Builder
from jsonrail._guard.syntax._quotes import CURLY_OPENERS
from jsonrail._guard.syntax._strings import StringReader
from jsonrail._guard.syntax._tokens import (
    AFTER_VALUE,
    ARRAY_END,
    COLON,
    DOUBLED_OBJECT_END,
    FULL_WIDTH_COLON,
    FULL_WIDTH_COMMA,
    IN_STRING,
    JSON_LITERALS,
    KEY,
    LINES_END,
    LITERALS,
    OBJECT_END,
    OBJECT_ENDS,
    PYTHON_LITERALS,
    QUOTES,
    TRANSITIONS,
    TUPLE_END,
    VALUE,
    number_prefix,
    number_value,
)
from jsonrail._types._errors import InvalidOutput, OutputError
from jsonrail._types._guard_options import GuardOptions
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import Scalar, Sink, abbreviate, shared_length

#: The index after a token and its name in `TRANSITIONS`, or None if the token needs more text.
_Token: TypeAlias = tuple[int, str] | None
_PLAIN_COMMAS = {OBJECT_END: "comma in object", ARRAY_END: "comma in array"}

_BARE_KEY = re.compile(r"[\w$-]{0,200}")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
# The hot loop takes a whole token with one of these. They match nothing that has escapes or may need a repair.
_match_whitespace = re.compile(r"[ \t\r\n]+").match
_match_plain_key = re.compile(r'"([^"\\\x00-\x1f\ud800-\udfff]*+)"(:(?: (?=[!-~]))?)?').match
_match_plain_string = re.compile(rf'"([^"\\\x00-\x1f\ud800-\udfff{CURLY_OPENERS}]*+)"(?=[,}}\]\n])').match
_match_plain_number = re.compile(r"-?(?:0|[1-9][0-9]{0,8}+)(\.[0-9]{1,6}+)?(?=[,}\] \n])").match
_LONGEST_PLAIN_NUMBER = 17

_INDENT_PER_LEVEL = 8
_NUMBER_STARTS = "-0123456789"
_COMMENT_ENDS = {"#": "\n", "//": "\n", "/*": "*/"}


class Parser:
    """Parses the value that starts at `offset` in the reply.

    Args:
        sink: What receives the value. It is `builder`, or something in front of it, such as a plan's decoder. Whole
            keys and strings take the fast path only if it is `builder`.
        builder: It takes the repairs, and knows what the schema allows.
        on_scalar: It is called with the start and end offsets of each string, number and literal, just before the sink
            learns that the scalar is whole.
    """

    def __init__(
        self,
        sink: Sink,
        builder: Builder,
        offset: int,
        options: GuardOptions,
        on_scalar: Callable[[int, int], None] | None = None,
    ) -> None:
        self._sink = sink
        self._builder = builder
        self._on_scalar = on_scalar
        self._limits = limits = options.limits
        self._repair = options.repair
        self._has_fast_strings = sink is builder and on_scalar is None
        self._has_fast_numbers = (
            min(limits.digits, limits.number_length) >= _LONGEST_PLAIN_NUMBER
            and not builder.keeps_digits
            and on_scalar is None
        )

        #: The text that has been fed but not read. Once the value is whole, this is what follows it.
        self.unread = ""
        #: The offset of the unread text in the reply.
        self.offset = offset
        self._state = VALUE
        self._closers: list[str] = []
        self._strings = StringReader(sink, builder, self._closers, options)
        self._whitespace = WhitespaceRun(limits.whitespace)
        #: The offset of the last comma, until the member after it starts.
        self._comma: int | None = None
        #: An offset within the last run of whitespace that followed a value and held a line break.
        self._line_break = -1
        #: What ends the comment that is being read, if one is.
        self._comment_end: str | None = None
        #: The depths of the open parentheses that have had a comma, and so are tuples.
        self._tuple_depths: set[int] = set()

    @property
    def string_start(self) -> int | None:
        """The offset of the opening quote, while a string or a key is being read."""
        return self._strings.string.start if self._state == IN_STRING else None

    @property
    def unread_root_number(self) -> str | None:
        """The digits so far, if the whole value is a short integer that has not ended."""
        is_at_root = self._state == VALUE and not self._closers and self._comment_end is None
        is_short_integer = len(self.unread) <= _LONGEST_PLAIN_NUMBER and _INTEGER.fullmatch(self.unread)
        return self.unread if is_at_root and is_short_integer else None

    def expect_lines(self) -> None:
        """Read the objects that follow, which are JSON Lines, as the items of one array. Call it before `feed`."""
        self._builder.repaired("json_lines", self.offset)
        self._open(LINES_END, 0)

    def feed(self, piece: str, *, final: bool = False) -> bool:
        """Read more text, and return whether the value is whole. With `final`, a value that is not whole raises."""
        text = self.unread + piece
        try:
            index = self._run(text, final)
            self.unread = text[index:]
            self.offset += index
            if self._state == AFTER_VALUE and not self._closers:
                return True
            if final:
                raise self._cut_short(self.offset + len(self.unread))
        except OutputError as error:
            if error.pointer is None:
                error.pointer = self._builder.pointer()
            raise
        return False

    def _cut_short(self, offset: int) -> OutputError:
        if self._state != IN_STRING:
            return truncated("before the JSON value is whole", offset)
        if self._strings.lost_its_end():
            return invalid("The quotes inside a string do not pair up.", "ambiguous", offset=offset)
        return truncated("inside a string", offset)

    def _run(self, text: str, final: bool) -> int:
        """Read as many tokens as possible, and return the index of the first character that is left."""
        sink, builder, closers, base = self._sink, self._builder, self._closers, self.offset
        index, size, state = 0, len(text), self._state
        try:
            if self._comment_end:
                index = self._skip_comment(text, 0)
                if self._comment_end:
                    return index

            while index < size:
                if state == IN_STRING:
                    index, is_closed = self._strings.scan(text, index, base, final)
                    if not is_closed:
                        break
                    state = TRANSITIONS[state][self._end_string(base + index + 1)]
                    index += 1
                    continue
                if state == AFTER_VALUE and not closers:
                    break

                char = text[index]
                if char in " \n\t\r":
                    # The one space after a comma or a colon needs no counting.
                    if char == " " and state != AFTER_VALUE and 0 < index < size - 1 and text[index + 1] > " ":
                        index += 1
                        char = text[index]
                    else:
                        start, index = index, _match_whitespace(text, index).end()  # type: ignore[union-attr]
                        self._whitespace.add(base + start, base + index, _INDENT_PER_LEVEL * len(closers) + 2)
                        if state == AFTER_VALUE and "\n" in text[start:index]:
                            self._line_break = base + start
                        continue

                if char == "," and state == AFTER_VALUE and closers[-1] in _PLAIN_COMMAS:
                    self._comma = base + index
                    index, token = index + 1, _PLAIN_COMMAS[closers[-1]]
                elif char == '"' and state == KEY:
                    key = _match_plain_key(text, index) if self._has_fast_strings else None
                    if key and builder.known_key(key[1]):
                        self._comma = None
                        index, token = key.end(), "key and colon" if key[2] else "key"
                    elif self._has_fast_strings and not (key or final) and builder.starts_known_key(text[index + 1 :]):
                        break  # Waiting for the rest of a known key is cheaper than reading it in pieces.
                    else:
                        index, token = self._begin_string(char, index, state)
                elif char == '"' and state == VALUE:
                    string = _match_plain_string(text, index)
                    if string and closers and self._has_fast_strings and self._take_plain_string(string):
                        index, token = string.end(), "scalar"
                    else:
                        index, token = self._begin_string(char, index, state)
                elif state == AFTER_VALUE and char == closers[-1] and char != TUPLE_END:
                    sink.end()
                    closers.pop()
                    index, token = index + 1, "closer"
                elif state == VALUE and char in "{[":
                    self._open(OBJECT_END if char == "{" else ARRAY_END, index)
                    index, token = index + 1, char
                elif state == VALUE and self._has_fast_numbers and (number := _match_plain_number(text, index)):
                    self._comma = None
                    sink.scalar(float(number[0]) if number[1] else int(number[0]))
                    index, token = number.end(), "scalar"
                elif char == ":" and state == COLON:
                    index, token = index + 1, char
                else:
                    uncommon = self._uncommon_token(text, index, state, final)
                    if uncommon is None:
                        break
                    index, token = uncommon
                    if self._comment_end:
                        break
                state = TRANSITIONS[state][token]

            if final and state == AFTER_VALUE and closers == [LINES_END]:
                self._close()
        except OutputError as error:
            if error.offset is None:
                error.offset = base + index
            raise
        except JsonrailError as error:
            offset = self._strings.string.start if state == IN_STRING else base + index
            raise from_check(error, offset) from error
        finally:
            self._state = state
        return index

    # Containers

    def _open(self, closer: str, index: int) -> None:
        if len(self._closers) >= self._limits.depth:
            raise runaway("depth", self._limits.depth, self.offset + index)
        self._builder.offset = self.offset + index
        self._comma = None
        if closer == OBJECT_END:
            self._sink.begin_object()
        else:
            self._sink.begin_array()
        self._closers.append(closer)

    def _close(self) -> None:
        self._comma = None
        self._sink.end()
        self._closers.pop()

    # Strings

    def _take_plain_string(self, string: re.Match[str]) -> bool:
        """Give the builder a whole string at once, if it surely ends here and the schema surely allows it."""
        content = string[1]
        last_char = content[-1:]
        ends_in_letter = last_char.isalpha()
        if not ends_in_letter and not self._strings.surely_closes(last_char, string.string, string.end() - 1):
            return False
        try:
            if not self._builder.known_string(content):
                return False
        except OutputError as error:
            error.offset = self.offset + string.end() - 1
            raise
        self._comma = None
        if not ends_in_letter:
            self._strings.note_end(self.offset + string.end(), last_char)
        return True

    def _begin_string(self, opening_mark: str, index: int, state: int) -> tuple[int, str]:
        if state == KEY:
            self._sink.begin_key()
        else:
            self._sink.begin_string()
        self._strings.begin(opening_mark, self.offset + index, self._comma, is_key=state == KEY)
        self._comma = None
        if opening_mark != '"':
            self._builder.repaired("single_quotes" if opening_mark == "'" else "punctuation", self.offset + index)
        return index + 1, "quote"

    def _end_string(self, end: int) -> str:
        """Finish the string or key that ends at this offset, and return the token."""
        string = self._strings.string
        if string.is_key:
            self._sink.end_key()
            return "end of key"
        if self._on_scalar:
            self._on_scalar(string.start, end)
        self._sink.end_string()
        return "end of string"

    # Uncommon tokens

    def _uncommon_token(self, text: str, index: int, state: int, final: bool) -> _Token:
        char = text[index]
        if state == VALUE and char in _NUMBER_STARTS:
            return self._number(text, index, final)
        if state == VALUE and char.isalpha():
            return self._literal(text, index)
        if self._closers and char == self._closers[-1][:1] and self._may_close(state):
            return self._closing_bracket(text, index, state)
        if not self._repair:
            raise self._unexpected(char, state)

        if state == AFTER_VALUE and self._closers[-1] == LINES_END and char not in ",{":
            self._close()
            return index, "closer"
        if char in "/#":
            return self._comment(text, index, state)
        if char == "`":
            raise truncated("its code block before the JSON value is whole", self.offset + index)
        if state == AFTER_VALUE:
            return self._repair_separator(text, index)
        if state == COLON and char == FULL_WIDTH_COLON:
            self._builder.repaired("punctuation", self.offset + index)
            return index + 1, ":"
        if state != COLON:
            return self._repair_key_or_value(text, index, state)
        raise self._unexpected(char, state)

    def _unexpected(self, char: str, state: int) -> InvalidOutput:
        if state == AFTER_VALUE:
            expected = f'"," or "{self._closers[-1]}"'
        else:
            expected = {VALUE: "a value", KEY: "a key", COLON: '":"'}[state]
        return invalid(f"Expected {expected} but found {char!r}.", "syntax")

    def _malformed(self, message: str, index: int) -> InvalidOutput:
        return invalid(message, "syntax", offset=self.offset + index)

    def _comma_token(self) -> str:
        return "comma in object" if self._closers[-1] in OBJECT_ENDS else "comma in array"

    def _may_close(self, state: int) -> bool:
        """Whether the innermost container may end here: after a member, when empty, or after a trailing comma."""
        if state == AFTER_VALUE:
            return True
        is_before_member = state == TRANSITIONS[AFTER_VALUE][self._comma_token()]
        return is_before_member and (self._comma is None or self._repair)

    def _closing_bracket(self, text: str, index: int, state: int) -> _Token:
        closer, depth = self._closers[-1], len(self._closers)
        found = text[index : index + len(closer)]
        if len(found) < len(closer):
            return None
        if found != closer:
            raise self._malformed("An object that starts with two braces must end with two.", index + 1)

        if closer == TUPLE_END:
            if state == AFTER_VALUE and depth not in self._tuple_depths:
                raise invalid("One value in parentheses may be that value, or a list of it.", "ambiguous")
            self._tuple_depths.discard(depth)
        elif self._comma is not None:
            self._builder.repaired("trailing_comma", self._comma)
        self._close()
        return index + len(closer), "closer"

    def _number(self, text: str, index: int, final: bool) -> _Token:
        if self._sink is self._builder:
            self._builder.expect("number")
        token = number_prefix(text, index, self.offset + index, self._limits)
        stop = index + len(token)
        following = text[stop : stop + 1]
        is_root = not self._closers
        # The end of the reply ends a number only if the number is the whole value.
        if not following and not (final and is_root):
            return None
        if is_root and self._repair and token.endswith("."):  # The answer is 42.
            token, stop, following = token[:-1], stop - 1, "."

        is_whole = token[-1].isdigit()
        if not is_whole and not following:
            return None
        if not is_whole or following.isalnum() or (following == "." and not is_root):
            raise self._malformed(f"{abbreviate(token + following)} is not a JSON number.", stop)
        return self._scalar(number_value(token), index, stop)

    def _literal(self, text: str, index: int) -> _Token:
        literals = LITERALS if self._repair else JSON_LITERALS
        bare_word = "A bare word is not a JSON value: quote it, or use null for NaN."
        name = next((name for name in literals if name[0] == text[index]), None)
        if name is None:
            raise self._malformed(bare_word, index)
        # An N may also start NaN, for which a wrong type would be the wrong complaint.
        if self._sink is self._builder and name != "None":
            self._builder.expect("null" if name == "null" else "boolean")

        found = text[index : index + len(name)]
        if not name.startswith(found):
            raise self._malformed(bare_word, index + shared_length([name], found))
        if found != name:
            return None
        if name in PYTHON_LITERALS:
            self._builder.repaired("python_literal", self.offset + index)
        return self._scalar(literals[name], index, index + len(name))

    def _scalar(self, value: Scalar, start: int, stop: int) -> _Token:
        self._comma = None
        if self._on_scalar:
            self._on_scalar(self.offset + start, self.offset + stop)
        self._sink.scalar(value)
        return stop, "scalar"

    # Repairs

    def _comment(self, text: str, index: int, state: int) -> _Token:
        opener = "#" if text[index] == "#" else text[index : index + 2]
        if opener == "/":
            return None
        if opener not in _COMMENT_ENDS:
            raise self._unexpected("/", state)
        self._builder.repaired("comment", self.offset + index)
        self._comment_end = _COMMENT_ENDS[opener]
        return self._skip_comment(text, index + len(opener)), "comment"

    def _skip_comment(self, text: str, index: int) -> int:
        """Return the index after the comment, or else how much of the text is surely inside it."""
        end = self._comment_end
        assert end is not None
        found = text.find(end, index)
        if found < 0:
            return max(index, len(text) - len(end) + 1)
        self._comment_end = None
        # A line break is left to be read as whitespace, since it may stand in for a comma.
        return found if end == "\n" else found + len(end)

    def _repair_key_or_value(self, text: str, index: int, state: int) -> _Token:
        char, offset = text[index], self.offset + index
        if char in QUOTES:
            return self._begin_string(char, index, state)
        if state == VALUE and char == "(":
            self._open(TUPLE_END, index)
            self._builder.repaired("tuple", offset)
            return index + 1, "["
        if state == KEY and char == "{" and offset == self._builder.offset + 1:
            self._closers[-1] = DOUBLED_OBJECT_END
            self._builder.repaired("doubled_braces", offset)
            return index + 1, "{"
        if state == KEY and (char.isalpha() or char in "_$" or char in _NUMBER_STARTS):
            return self._bare_key(text, index)
        raise self._unexpected(char, state)

    def _bare_key(self, text: str, index: int) -> _Token:
        stop = end_of_match(_BARE_KEY, text, index)
        if stop == len(text):
            return None
        key = text[index:stop]
        if key[0] in _NUMBER_STARTS and not (_INTEGER.fullmatch(key) and text[stop] == ":"):
            raise self._unexpected(key[0], KEY)
        if text[stop] not in (":", " ", FULL_WIDTH_COLON):
            raise self._malformed(f'Expected ":" after the key {abbreviate(key)}.', stop)
        self._comma = None
        self._sink.begin_key()
        self._sink.text(key)
        self._sink.end_key()
        self._builder.repaired("unquoted_key", self.offset + index)
        return stop, "key"

    def _repair_separator(self, text: str, index: int) -> _Token:
        """Read what follows a member, where that is not the comma or the bracket of plain JSON."""
        char, offset, closer = text[index], self.offset + index, self._closers[-1]
        if char in (",", FULL_WIDTH_COMMA):
            if char == FULL_WIDTH_COMMA:
                self._builder.repaired("punctuation", offset)
            if closer == TUPLE_END:
                self._tuple_depths.add(len(self._closers))
            self._comma = offset
            return index + 1, self._comma_token()
        if closer == LINES_END:
            return index, "comma in array"

        if char in QUOTES and index + 1 == len(text):
            return None
        if not self._is_comma_missing(text[index : index + 2], offset):
            raise self._unexpected(char, AFTER_VALUE)
        self._builder.repaired("missing_comma", offset)
        return index, self._comma_token()

    def _is_comma_missing(self, ahead: str, offset: int) -> bool:
        """Whether a new member surely starts at this offset. `ahead` is its first two characters."""
        char, closer = ahead[0], self._closers[-1]
        gap_start = self._whitespace.start_before(offset)
        starts_line = self._line_break >= gap_start
        follows_string = self._strings.previous_end == gap_start

        # On one line, "a" "b" may be one string with quotes in it, and 12 500 may be one number.
        if not starts_line and (follows_string or (gap_start == offset and char != "{")):
            return False
        if closer in OBJECT_ENDS:
            return char in QUOTES
        if closer == TUPLE_END:
            return False
        if not starts_line:
            return char in "{["
        if char in QUOTES:
            # Python joins strings on successive lines. A space where they meet suggests that this was meant.
            ends_in_space = follows_string and self._strings.previous_last_char.isspace()
            return not ends_in_space and not ahead[1].isspace()
        return char in "{[tfnTFN" or char in _NUMBER_STARTS
