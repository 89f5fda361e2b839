"""Finding text that repeats itself. The reply is probed at fixed offsets, so the cuts between pieces do not matter."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from jsonrail._types._guard_options import GuardOptions

#: A run of spaces in a string may be this many times longer than other repetition.
_PADDING = 32
#: Repeated bytes give one letter, or groups of four characters. A capital or a digit tells a group from a word.
_BASE64 = re.compile(r"[A-Za-z/]|(?=.*[A-Z]|.*//|.*\d.*[a-z]|.*[a-z].*\d)(?:[A-Za-z0-9+/_-]|\\[nr/]){4,}+")


class Loop(NamedTuple):
    """From `start` up to `end`, the reply is `unit` over and over."""

    start: int
    end: int
    unit: str

    @property
    def is_base64(self) -> bool:
        # The unit may start anywhere, even inside an escape.
        return any(_BASE64.fullmatch(unit) for unit in (self.unit, self.unit[1:] + self.unit[0]))


class Loops:
    def __init__(self, options: GuardOptions) -> None:
        self._limits = limits = options.limits
        self._step = max(limits.repetition // 12, 1)
        self._next = -(-limits.repetition // self._step) * self._step
        self._pieces: list[str] = []
        self._end = 0
        self._run = Loop(0, 0, "")

    def scan(self, piece: str) -> list[Loop]:
        """The loops that end within this piece."""
        self._pieces.append(piece)
        self._end += len(piece)
        if self._end < self._next:
            return []
        text = "".join(self._pieces)
        self._pieces = [text[-8 * self._limits.repetition :]]
        ends = range(self._next, self._end + 1, self._step)
        self._next = ends[-1] + self._step
        return list(self._probe(text, self._end - len(text), ends))

    def _probe(self, text: str, base: int, ends: range) -> Iterator[Loop]:
        limit = self._limits.repetition
        half = max(limit // 2, 1)
        for end in ends:
            stop = end - base
            found = text.rfind(text[stop - half : stop], max(stop - half - 2 * limit, 0), stop - 1)
            if found < 0:
                continue
            period = stop - half - found
            start = stop - max(limit, 4 * period)
            if start < 0 or not text.startswith(text[start + period : stop], start):
                continue
            goes_on = self._run.end == end - self._step and len(self._run.unit) == period
            self._run = loop = Loop(self._run.start if goes_on else base + start, end, text[stop - period : stop])
            if end - loop.start >= self._allowance(loop.unit):
                yield loop

    def _allowance(self, unit: str) -> int:
        """Whitespace and digits have limits of their own, which the caller may have raised."""
        if unit.isspace():
            return max(self._limits.whitespace, _PADDING * self._limits.repetition if unit == " " else 0)
        return self._limits.digits if unit.isdigit() else 0
