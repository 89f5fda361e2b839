r"""Lets the model keep a token that the grammar takes only in another spelling.

The transcript gets the token that the model wrote, and the grammar and the caller get what it meant:

    a bare quote inside a string      is escaped
    a quote with the wrong sign       closes the string, with the sign that the grammar needs
    a space before the first token    is dropped
    a special token in a tag          is written as its name
    \/                                is written as a slash, since llguidance lacks that escape

A quote's meaning often shows only in the next token. In `"She said "hello`, the second quote is valid as the end of the
string. It is written, but it is held back from the caller as a `PendingQuote`. The next argmax token is `hello`, which
is not JSON, so the grammar is rolled back and gets `\"` instead.
"""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

from jsonrail._types._events import Repair
from jsonrail._types._outputs import Tagged
from jsonrail.backends._local.decoding._grammar import GrammarState, Savepoint
from jsonrail.backends._local.decoding._json_cursor import JsonCursor, LexerState
from jsonrail.backends._local.decoding._prompt import Transcript

_MORE_JSON = re.compile(
    rb"""
      \s* [}\]]                  # the container ends
    | [ ,]* [\r\n\t]             # the line ends
    | \s* [,:] \s* ["{\[}\]]     # another key or value follows
    | \s* ```                    # the code block ends
    """,
    re.VERBOSE,
)
_JSON_OR_PROSE = re.compile(rb" *[,:]? *")
_WORD = re.compile(rb" ?[0-9A-Za-z\x80-\xff]")


class QuoteMeaning(Enum):
    CLOSES_STRING = auto()
    TEXT = auto()
    UNDECIDED = auto()


def _meaning_of_quote(before: JsonCursor, following: bytes) -> QuoteMeaning:
    """Judge a quote that stands at the cursor `before`, and that the model follows with `following`."""
    if _MORE_JSON.match(following):
        return QuoteMeaning.CLOSES_STRING
    if _JSON_OR_PROSE.fullmatch(following):
        return QuoteMeaning.UNDECIDED
    opens_quotation = before.tail.endswith((b" ", b"(")) and not following.startswith((b",", b":"))
    if before.in_quotation or opens_quotation or _WORD.match(following):
        return QuoteMeaning.TEXT
    return QuoteMeaning.CLOSES_STRING


def _quote_is_text(before: JsonCursor, following: bytes) -> bool:
    """The last word on a quote, when no more of what follows will be seen."""
    meaning = _meaning_of_quote(before, following)
    if meaning is QuoteMeaning.UNDECIDED:
        # Tokenizers write a lone space before a digit, and in an open quotation a digit is more text.
        return before.in_quotation and following == b" "
    return meaning is QuoteMeaning.TEXT


class QuotedPiece(NamedTuple):
    """A token's text, cut at the quote that would close a string."""

    head: bytes
    rest: bytes
    #: The cursor just before the quote.
    cursor: JsonCursor

    @property
    def meaning(self) -> QuoteMeaning:
        return _meaning_of_quote(self.cursor, self.rest)

    @property
    def up_to_quote(self) -> bytes:
        return self.head + b'"'

    @property
    def escaped(self) -> bytes:
        return self.head + b'\\"' + self.rest


def cut_at_quote(cursor: JsonCursor, data: bytes) -> QuotedPiece | None:
    """Cut `data`, which stands at `cursor`, at its first closing quote if it has one."""
    index = cursor.closing_quote(data)
    if index is None:
        return None
    return QuotedPiece(data[:index], data[index + 1 :], cursor.after(data[:index]))


class PendingQuote(NamedTuple):
    """A closing quote that is held back until the model has shown that it meant to close the string."""

    before: Savepoint
    piece: QuotedPiece
    #: The grammar rejected what follows the quote in its token, so the text was written only up to the quote.
    rest_was_rejected: bool = False


class Respeller:
    """Writes to one reply's grammar and transcript. Each `try_` method returns whether it wrote anything."""

    def __init__(self, grammar: GrammarState, transcript: Transcript) -> None:
        self.pending_quote: PendingQuote | None = None
        self._grammar = grammar
        self._vocabulary = grammar.vocabulary
        self._transcript = transcript
        self._tag_tokens = _special_tokens_in_tags(grammar)

    def write(self, token: int) -> None:
        """Write a token that the mask allows."""
        self._transcript.append(token)
        before = self._grammar.here
        self._grammar.write_token(token)
        self.pending_quote = pending_quote_in(self._vocabulary.pieces[token], before)

    def resolve_quote(self, next_argmax: int) -> None:
        """Settle the pending quote, now that the token which the model wants after it is known."""
        assert self.pending_quote
        before, piece, rest_was_rejected = self.pending_quote
        self.pending_quote = None
        # A special token ends the text, as a line break would.
        following = b"\n" if next_argmax in self._vocabulary.special else self._vocabulary.pieces[next_argmax]
        is_text = _quote_is_text(piece.cursor, piece.rest + following)
        if not is_text and not rest_was_rejected:
            return
        self._grammar.roll_back(before)
        if is_text and self._try_escaped(piece):
            return
        if rest_was_rejected:
            self._transcript.cut(len(self._transcript) - 1)
            self.close_string(piece.up_to_quote)
        else:
            self._grammar.write_text(piece.up_to_quote + piece.rest)

    def try_tag_token(self, token: int) -> bool:
        """Write a special token, such as `<|python_tag|>`, whose name is a part of one of the tags."""
        return token in self._tag_tokens and self._try_as(token, self._vocabulary.pieces[token])

    def tag_token_may_follow(self) -> bool:
        """Whether the model may want a special token here. The grammar would force its name as ordinary text."""
        return any(self._grammar.accepts(self._vocabulary.pieces[token]) for token in self._tag_tokens)

    def try_without_leading_space(self, token: int) -> bool:
        piece = self._vocabulary.pieces[token]
        return piece.startswith(b" ") and self._try_as(token, piece[1:])

    def try_in_json(self, token: int) -> bool:
        """Write a token with a quote or an escaped slash that the grammar rejects as it stands."""
        data = self._vocabulary.pieces[token]
        if token in self._vocabulary.special or self._grammar.accepts(data):
            return False
        piece = cut_at_quote(self._grammar.cursor, data)
        if piece:
            return self._try_quote(token, piece)
        unescaped = _without_escaped_slashes(data, self._grammar.cursor)
        return unescaped != data and self._try_as(token, unescaped)

    def _try_quote(self, token: int, piece: QuotedPiece) -> bool:
        """The mask alone would make a model that wants a quote here go on with the string."""
        if piece.meaning is QuoteMeaning.TEXT and self._try_escaped(piece):
            self._transcript.append(token)
            return True
        if not self._grammar.accepts(piece.up_to_quote):
            return False
        if piece.meaning is QuoteMeaning.UNDECIDED:
            self.pending_quote = PendingQuote(self._grammar.here, piece, rest_was_rejected=True)
            self._grammar.write_text(piece.up_to_quote)
            self._transcript.append(token)
        else:
            self.close_string(piece.up_to_quote)
        return True

    def close_string(self, data: bytes) -> None:
        """End the string with `data`. If only one sign can follow, add it, since models write the two as one token."""
        endings = [data + sign for sign in (b",", b":", b"}", b"]") if self._grammar.accepts(data + sign)]
        if len(endings) == 1:
            data = endings[0]
        self._grammar.write_text(data)
        self._transcript.extend(self._vocabulary.encode(data))

    def _try_as(self, token: int, data: bytes) -> bool:
        """Give the grammar `data`, if it accepts that, and let the model see `token` in its place."""
        if not self._try_text(data):
            return False
        self._transcript.append(token)
        return True

    def _try_escaped(self, piece: QuotedPiece) -> bool:
        offset = len(self._grammar.text) + len(piece.head)
        if not self._try_text(piece.escaped):
            return False
        self._grammar.repairs.append(Repair("quote", offset))
        return True

    def _try_text(self, data: bytes) -> bool:
        if not self._grammar.accepts(data):
            return False
        before = self._grammar.here
        self._grammar.write_text(data)
        self.pending_quote = pending_quote_in(data, before)
        return True


def pending_quote_in(data: bytes, before: Savepoint) -> PendingQuote | None:
    """The closing quote in `data`, which was written after `before`, if the model may have meant it as text."""
    piece = cut_at_quote(before.cursor, data) if b'"' in data else None
    if piece is None or piece.meaning is QuoteMeaning.CLOSES_STRING:
        return None
    return PendingQuote(before, piece)


def _special_tokens_in_tags(grammar: GrammarState) -> set[int]:
    if not isinstance(grammar.constraint, Tagged):
        return set()
    vocabulary = grammar.vocabulary
    tags = "\n".join(text for tag in grammar.constraint.tags for text in (tag.begin, tag.end)).encode()
    return {token for token in vocabulary.special - vocabulary.end_tokens if vocabulary.pieces[token] in tags}


def _without_escaped_slashes(data: bytes, cursor: JsonCursor) -> bytes:
    if cursor.state is not LexerState.ESCAPE:
        return data.replace(b"\\/", b"/")
    if data.startswith(b"/"):
        # The backslash has been written already, so the slash becomes \u002f.
        return b"u002f" + data[1:].replace(b"\\/", b"/")
    return data
