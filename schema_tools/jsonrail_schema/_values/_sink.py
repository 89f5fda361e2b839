"""JSON as a stream of calls: the interface that the parser, a plan's decoder and the validator share."""

from __future__ import annotations

from decimal import Decimal
from typing import Protocol

Scalar = bool | int | float | Decimal | None


class Sink(Protocol):
    """Receives one JSON value, piece by piece.

    A key is `begin_key`, any number of `text`, then `end_key`; a string likewise. Text is already unescaped.
    For example, `{"a": 1}` is `begin_object()`, `begin_key()`, `text("a")`, `end_key()`, `scalar(1)`, `end()`.
    """

    def begin_object(self) -> None: ...

    def begin_array(self) -> None: ...

    def end(self) -> None:
        """Close the innermost object or array."""

    def begin_key(self) -> None: ...

    def end_key(self) -> None: ...

    def begin_string(self) -> None: ...

    def end_string(self) -> None: ...

    def text(self, piece: str) -> None: ...

    def scalar(self, value: Scalar) -> None:
        """Receive a complete number, boolean or null."""
