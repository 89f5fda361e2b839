"""An index from the numbers, dates or times of a text to their places."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable

from jsonrail._sources._plain_text import Span


class ValueIndex:
    """Keeps places as bare offsets until they are asked for.

    A long text has a hundred thousand numbers. With an object for each, the garbage collector would take much of the
    time, and would hold the event loop even while the index is built in a worker thread.
    """

    def __init__(self, readings: Iterable[tuple[Hashable, Span]]) -> None:
        #: For each value, the start and the end of one place after another.
        self._offsets: defaultdict[Hashable, array[int]] = defaultdict(lambda: array("i"))
        for value, span in readings:
            self._offsets[value].extend(span)
        self._places: dict[Hashable, list[Span]] = {}

    def find(self, value: Hashable) -> list[Span]:
        """Return the places of a value, in the order of the text."""
        offsets = self._offsets.get(value)
        if offsets is None:
            return []
        if value not in self._places:
            self._places[value] = sorted(set(map(Span, offsets[::2], offsets[1::2])))
        return self._places[value]
