"""Where the model's spelling is not the grammar's: a quote meant as text, a leading space, a tag's own token.

The model keeps seeing the token that it wrote, and the grammar and the caller get what it meant.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from jsonrail.backends.local._intent import unmeant
from jsonrail.backends.local._plan import Answer
from jsonrail.backends.local._rail import Mark, Rail
from jsonrail.backends.local._vocabulary import allows


class Doubt(NamedTuple):
    """Text with a closing quote at the index `quote`, held back until the model has shown that it meant to close."""

    before: Mark
    data: bytes
    quote: int
    #: The grammar refused what follows the quote, so the text was written only that far.
    refused: bool = False


class Speller:
    """Writes to a reply's rail and to its `tokens`, which may grow to `limit`."""

    def __init__(self, rail: Rail, tokens: list[int], limit: int, *, leads_with_space: bool) -> None:
        self.doubt: Doubt | None = None
        #: Stands in for the grammar's mask until the first token is chosen.
        self.first_mask = rail.compiled.first_mask_with_space if leads_with_space else None
        self._rail, self._vocabulary, self._tokens, self._limit = rail, rail.vocabulary, tokens, limit

    @property
    def room(self) -> int:
        return self._limit - len(self._tokens)

    def push(self, token: int) -> Doubt | None:
        """Write a token that the mask allows. Returns the doubt that it raises, if any."""
        before = self._rail.mark()
        self._rail.push(token)
        return self._doubt_about(before, self._vocabulary.pieces[token])

    def _doubt_about(self, before: Mark, data: bytes) -> Doubt | None:
        """Called with `data` just written after `before`."""
        index = before.scan.closing_quote(data)
        if index is None or before.scan.after(data[:index]).quote_is_text(data[index + 1 :], final=False) is False:
            return None
        return Doubt(before, data, index)

    def resolve(self, doubt: Doubt, wish: int) -> bool:
        """Escape the quote if what the model wants next is not JSON. True if the text stays as it was."""
        self.doubt = None
        before, data, index, refused = doubt
        tail = data[index + 1 :] + (b"\n" if wish in self._vocabulary.special else self._vocabulary.pieces[wish])
        is_text = before.scan.after(data[:index]).quote_is_text(tail, final=True)
        if not (is_text or refused):
            return True
        self._rail.rewind(before)
        if not (is_text and self._write(_escaped(data, index))):
            if refused:
                self._tokens.pop()
                self._close(data[: index + 1])
            else:
                self._rail.write(data)
        return False

    def respell(self, answer: Answer) -> bool:
        """Let the model have a token that the grammar refuses, if the grammar takes what it means.

        False if the choice stands. True with nothing written has the model asked again, under a narrower mask.
        """
        rail, (choice, wish), pieces = self._rail, answer, self._vocabulary.pieces
        is_first, self.first_mask = self.first_mask is not None, None
        if rail.names_tag(wish) and self._write(pieces[wish], wish):
            return True
        if is_first:
            return pieces[choice].startswith(b" ") and self._write(pieces[choice][1:], choice)
        if wish == choice or not rail.scan.in_json:
            return False
        if any(kind.search(pieces[choice]) and self._rule_out(kind, wish) for kind in unmeant(rail, pieces[wish])):
            return True
        if wish in self._vocabulary.special or rail.accepts(pieces[wish]):
            return False
        if (index := rail.scan.closing_quote(pieces[wish])) is not None:
            return self._respell_quote(wish, index)
        data = _without_escaped_slash(pieces[wish], escaping=rail.scan.escaping)
        return data is not None and self._write(data, wish)

    def _rule_out(self, kind: re.Pattern[bytes], wish: int) -> bool:
        # A sample may differ from a favourite that was allowed.
        return not allows(self._rail.mask(), wish) and self._rail.rule_out(kind)

    def _respell_quote(self, token: int, index: int) -> bool:
        """The mask alone would push a model that wants a quote here into going on with the string."""
        rail, data = self._rail, self._vocabulary.pieces[token]
        is_text = rail.scan.after(data[:index]).quote_is_text(data[index + 1 :], final=False)
        if is_text and self._write(_escaped(data, index), token):
            return True
        if not rail.accepts(closed := data[: index + 1]):
            return False
        if is_text is None:
            self.doubt = Doubt(rail.mark(), data, index, refused=True)
            rail.write(closed)
            self._tokens.append(token)
        else:
            self._close(closed)
        return True

    def _close(self, data: bytes) -> None:
        """End the string with `data`, and the sign after it if only one can follow, as models write them."""
        endings = [data + sign for sign in (b",", b":", b"}", b"]") if self._rail.accepts(data + sign)]
        data = endings[0] if len(endings) == 1 else data
        self._rail.write(data)
        self._tokens += self._vocabulary.encode(data)[: self.room]

    def _write(self, data: bytes, token: int | None = None) -> bool:
        """Write `data` if the grammar takes it, and let the model see `token` in its place."""
        if accepted := self._rail.accepts(data):
            before = self._rail.mark()
            self._rail.write(data)
            self.doubt = self._doubt_about(before, data)
            self._tokens += [] if token is None else [token]
        return accepted


def _escaped(data: bytes, index: int) -> bytes:
    return data[:index] + b"\\" + data[index:]


def _without_escaped_slash(piece: bytes, *, escaping: bool) -> bytes | None:
    """llguidance lacks the escape for a slash, and the backslash may be out already."""
    if escaping and piece.startswith(b"/"):
        return b"u002f" + piece[1:].replace(b"\\/", b"/")
    return piece.replace(b"\\/", b"/") if not escaping and b"\\/" in piece else None
