"""Comparing a text with a sorted list of words."""

from __future__ import annotations

from bisect import bisect_left
from os.path import commonprefix


def shared_length(words: list[str], text: str) -> int:
    """The length of the longest prefix of `text` that starts one of the sorted words."""
    at = bisect_left(words, text)
    if at < len(words) and words[at].startswith(text):
        return len(text)
    neighbours = words[max(at - 1, 0) : at + 1]
    return max((len(commonprefix((word, text))) for word in neighbours), default=0)  # noqa: RUF071
