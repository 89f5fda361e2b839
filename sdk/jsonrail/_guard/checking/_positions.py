"""Where in the reply each scalar of the value is written.

The parser knows the offsets of each token, and the builder knows the caller's pointers. A plan's decoder stands between
them, and may drop, rename, unpack or delay values. So the tracker puts one sink on each side of the decoder:

    parser ──> `_TokenSide` ──> decoder ──> `_ValueSide` ──> builder

A token is matched with a value only if finishing the token makes the decoder finish that one value and no other. In
`{"note": null, "n": 5}`, where null stands for a key that is left out, the first token gives no value and the second
gives `/n`. A string that holds a whole JSON object gives many values, so none of them gets a position.
"""

from __future__ import annotations

from collections.abc import Callable

from jsonrail._guard.checking._builder import Builder
from jsonrail_schema._for_sdk import Scalar, Sink


class PositionTracker:
    """Fills `builder.positions`. Give `sink` and `on_scalar` to the parser."""

    def __init__(self, builder: Builder, decoder: Callable[[Sink], Sink]) -> None:
        self._values = _ValueSide(builder)
        self.sink: Sink = _TokenSide(decoder(self._values), self._values)

    def on_scalar(self, start: int, end: int) -> None:
        self._values.token = (start, end)


class _ValueSide:
    """Gives the current token's position to the first value that the decoder finishes."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        # The other calls of a sink go straight on.
        self.begin_key, self.begin_string = builder.begin_key, builder.begin_string
        self.text, self.end = builder.text, builder.end
        #: The offsets of the token that the parser is finishing. It is None once no single value matches it.
        self.token: tuple[int, int] | None = None
        #: Whether that token is a string, and otherwise its value.
        self.token_is_string = False
        self.token_value: Scalar = None
        #: The pointer that has been given the token.
        self._matched: str | None = None

    def forget_token(self) -> None:
        self.token = self._matched = None

    def _withdraw_match(self) -> None:
        if self._matched is not None:
            self._builder.positions.pop(self._matched, None)
        self.forget_token()

    def _match(self, *, is_same: bool) -> None:
        # This comes before the builder hears of the value, so that it can drop the position along with the value.
        pointer = self._builder.next_pointer()
        if self.token is None or self._matched is not None or not is_same or pointer in self._builder.positions:
            self._withdraw_match()
        else:
            self._builder.positions[pointer] = self.token
            self._matched = pointer

    def begin_object(self) -> None:
        self._withdraw_match()
        self._builder.begin_object()

    def begin_array(self) -> None:
        self._withdraw_match()
        self._builder.begin_array()

    def end_key(self) -> None:
        # The string was a key of a map that is sent as a list of pairs. Any value that follows it now came earlier.
        if self.token_is_string:
            self._withdraw_match()
        self._builder.end_key()

    def end_string(self) -> None:
        self._match(is_same=self.token_is_string)
        self._builder.end_string()

    def scalar(self, value: Scalar) -> None:
        # A plan may send a number or a literal as a string.
        self._match(is_same=self.token_is_string or value is self.token_value)
        self._builder.scalar(value)


class _TokenSide:
    """Tells the value side when a token is being finished, and what kind of token it is."""

    def __init__(self, decoder: Sink, values: _ValueSide) -> None:
        self._decoder = decoder
        self._values = values
        # The other calls of a sink go straight on.
        self.begin_object, self.begin_array, self.end = decoder.begin_object, decoder.begin_array, decoder.end
        self.begin_key, self.end_key = decoder.begin_key, decoder.end_key
        self.begin_string, self.text = decoder.begin_string, decoder.text

    def end_string(self) -> None:
        self._values.token_is_string = True
        self._decoder.end_string()
        self._values.forget_token()

    def scalar(self, value: Scalar) -> None:
        self._values.token_is_string = False
        self._values.token_value = value
        self._decoder.scalar(value)
        self._values.forget_token()
