"""The string value that is being read."""

from __future__ import annotations

from jsonrail._guard._text import append_piece
from jsonrail._guard.checking._prefixes import StringPrefix
from jsonrail._outputs._shapes import Shape


class OpenString:
    """Its text so far, the shapes that it may have, and how much of it has been announced in events."""

    __slots__ = ("announced", "is_visible", "parts", "prefix", "shapes")

    def __init__(self, shapes: tuple[Shape, ...], *, may_show: bool) -> None:
        #: The shapes with which it began.
        self.shapes = shapes
        self.parts: list[str] = []
        #: How many of the parts have been announced.
        self.announced = 0
        self.prefix: StringPrefix | None = None
        #: Whether partials show it as it grows. They do not while it may turn out to be an enum's value.
        self.is_visible = may_show
        for shape in shapes:
            if shape.checks_prefix and self.prefix is None:
                self.prefix = StringPrefix(shapes)
            if shape.shown_whole:
                self.is_visible = False

    @property
    def live(self) -> tuple[Shape, ...]:
        return self.prefix.live if self.prefix else self.shapes

    def start_over(self) -> None:
        """Forget the text, which is about to be read anew."""
        self.parts = []
        self.announced = 0
        if self.prefix:
            self.prefix = StringPrefix(self.shapes)

    def take_unannounced(self) -> str:
        """The text that has come since the last call."""
        text = "".join(self.parts[self.announced :])
        if text:
            del self.parts[self.announced :]
            append_piece(self.parts, text)
        self.announced = len(self.parts)
        return text

    def announced_text(self) -> str:
        """All the text, which then counts as announced. It is kept joined, so that the next call is cheap."""
        self.parts = ["".join(self.parts)]
        self.announced = 1
        return self.parts[0]
