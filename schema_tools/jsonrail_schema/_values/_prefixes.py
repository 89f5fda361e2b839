"""How much of a text is the start of a word."""

from __future__ import annotations

from bisect import bisect_left


def shared_length(words: list[str], text: str) -> int:
    """The length of the longest prefix of `text` that starts one of the sorted words."""
    at = bisect_left(words, text)
    if at < len(words) and words[at].startswith(text):
        return len(text)
    neighbours = words[max(at - 1, 0) : at + 1]
    return max((common_prefix_length(word, text) for word in neighbours), default=0)


def common_prefix_length(first: str, second: str) -> int:
    length = 0
    for left, right in zip(first, second, strict=False):
        if left != right:
            break
        length += 1
    return length
