"""Finding text that repeats itself. Whether a repetition may go on is for `_repetition.py` to say.

The reply is probed at fixed offsets, every fiftieth character by default, so the cuts between pieces do not matter.
A probe takes the last half `limits.repetition` of text, and searches backwards for its nearest earlier copy. The
distance to that copy is the only period that the text can have. If the text keeps that period for a whole limit, and
at least four times over, it is a loop. In `... "soil", "soil", "soil", ` the copy is found 8 characters back, and the
loop's unit is `"soil", `, or a rotation of it. Later probes only check that the same loop goes on.
"""

from __future__ import annotations

from typing import NamedTuple

from jsonrail._types._guard_options import GuardOptions

_PROBES_PER_LIMIT = 12
_MIN_REPEATS = 4
#: The longest unit that is found, in limits.
_MAX_PERIOD = 2
#: A run of spaces in a string may be this many limits long.
_MAX_PADDING = 32


class Loop(NamedTuple):
    """From `start` up to `end`, the reply is `unit` over and over. The unit may start anywhere in its cycle."""

    start: int
    end: int
    unit: str


class LoopDetector:
    """Watches one reply for loops."""

    def __init__(self, options: GuardOptions) -> None:
        self._limits = options.limits
        limit = options.limits.repetition
        self._step = max(limit // _PROBES_PER_LIMIT, 1)
        # The first probe is at the first multiple of the step at which a loop could be long enough.
        self._next_probe = limit + -limit % self._step
        #: The end of the reply so far, as much of it as a probe can need.
        self._pieces: list[str] = []
        self._size = 0
        #: What the last probe found.
        self._loop: Loop | None = None

    def scan(self, piece: str) -> list[Loop]:
        """Take the next piece of the reply, and return the loop at each probe within it that finds one."""
        self._pieces.append(piece)
        self._size += len(piece)
        if self._size < self._next_probe:
            return []

        text = "".join(self._pieces)
        self._pieces = [text[-_MIN_REPEATS * _MAX_PERIOD * self._limits.repetition :]]
        base = self._size - len(text)
        loops = []
        while self._next_probe <= self._size:
            self._loop = loop = self._probe(text, base, self._next_probe)
            if loop and loop.end - loop.start >= self._own_limit(loop.unit):
                loops.append(loop)
            self._next_probe += self._step
        return loops

    def _probe(self, text: str, base: int, end: int) -> Loop | None:
        """Find the loop that reaches the offset `end`. `base` is the offset of `text` in the reply."""
        stop, limit = end - base, self._limits.repetition
        if self._loop:
            period = len(self._loop.unit)
            if _has_period(text, stop - self._step - period, stop, period):
                return self._loop._replace(end=end)

        tail_start = stop - max(limit // 2, 1)
        copy_start = text.rfind(text[tail_start:stop], max(tail_start - _MAX_PERIOD * limit, 0), stop - 1)
        if copy_start < 0:
            return None
        period = tail_start - copy_start
        start = stop - max(limit, _MIN_REPEATS * period)
        if start < 0 or not _has_period(text, start, stop, period):
            return None
        return Loop(base + start, end, text[stop - period : stop])

    def _own_limit(self, unit: str) -> int:
        """Whitespace and digits have limits of their own, which the caller may have raised."""
        if unit == " ":
            return max(self._limits.whitespace, _MAX_PADDING * self._limits.repetition)
        if unit.isspace():
            return self._limits.whitespace
        if unit.isdigit():
            return self._limits.digits
        return 0


def _has_period(text: str, start: int, stop: int, period: int) -> bool:
    return text.startswith(text[start + period : stop], start)
