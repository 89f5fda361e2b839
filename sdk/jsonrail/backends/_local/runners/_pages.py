"""Shares the pages of a key-value cache among slots, so that a slot takes only the memory of the tokens that it holds.

A slot with 600 tokens holds three pages, which may lie anywhere in the cache:

    positions    0-255   256-511   512-599
    page         7       2         4

Position 300 of that slot is at index 2 * 256 + 44 of the cache. This module deals in integers only.
"""

from __future__ import annotations

from collections.abc import Mapping

from jsonrail._types._errors import OutOfMemory

#: The positions in a page. The kernel needs a power of two.
PAGE = 256


def pages_for(tokens: int) -> int:
    """How many pages it takes to hold this many tokens."""
    return (tokens + PAGE - 1) // PAGE


class PageTable:
    """Which of the pages, numbered from 0, each slot holds."""

    def __init__(self, slots: int, pages: int) -> None:
        self.held: list[list[int]] = [[] for _ in range(slots)]
        self._free = list(range(pages))

    def has_room(self, lengths: Mapping[int, int]) -> bool:
        """Whether the free pages let each of these slots grow to its length."""
        missing = sum(max(pages_for(length) - len(self.held[slot]), 0) for slot, length in lengths.items())
        return missing <= len(self._free)

    def resize(self, lengths: Mapping[int, int]) -> None:
        """Give each of these slots just the pages for its length. If there is no room, no slot changes."""
        if not self.has_room(lengths):
            raise OutOfMemory("The key-value cache is full.", hint="Pass a lower max_batch, or use a smaller model.")
        for slot, length in lengths.items():
            pages, needed = self.held[slot], pages_for(length)
            while len(pages) > needed:
                self._free.append(pages.pop())
            while len(pages) < needed:
                pages.append(self._free.pop())

    def indexes(self, slot: int, start: int, end: int) -> list[int]:
        """Where a slot's positions from `start` up to `end` lie in the cache."""
        pages = self.held[slot]
        return [pages[position // PAGE] * PAGE + position % PAGE for position in range(start, end)]
