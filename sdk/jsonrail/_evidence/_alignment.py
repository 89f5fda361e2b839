"""Matches a reply's tokens to its text, to find the tokens of each value.

A server's tokens often do not add up to the text. They may include the reasoning and markers such as `<|im_end|>`.
They may be raw vocabulary entries ("\u0120the"), or hold U+FFFD for a part of a character. Some may be missing.

So both sides are first reduced to what they must have in common. Whitespace is removed, and if the tokens misspell
other characters, everything but ASCII is removed too. Usually the text is then one run of the tokens. If it is not,
the tokens are laid into the text twice, once as far left as they go and once as far right. A token that lands on the
same place both times can belong nowhere else. A value gets its tokens only if such tokens cover all of it.

For example, take the text `[7,7,8]` and the tokens `[`, `7`, `,`, `8`, `]`. The token `7` can be either of two items,
so neither item gets it. The token `8` has one place, so the third item gets it.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

_WHITESPACE = b" \t\r\n\f\v"
_WHITESPACE_AND_NON_ASCII = _WHITESPACE + bytes(range(128, 256))
_MARKER = re.compile(rb"\s*(?:<[^<>\s]{1,40}>|\[/?[A-Z_]{3,20}\])\s*")
# These are SentencePiece's and OpenAI's ways to write bytes that are no whole character.
_SENTENCEPIECE_BYTE = re.compile(rb"<0x([0-9A-Fa-f]{2})>")
_ESCAPED_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")
# A template may put this much of its own, such as a channel's name, before the reasoning or after the answer.
_MAX_FRAMING = 32


class Token(Protocol):
    """A token and the logarithm of its probability, such as a `TokenLogprob`."""

    @property
    def token(self) -> str | bytes: ...

    @property
    def logprob(self) -> float: ...


class _Placed(NamedTuple):
    """A token at its place in the reduced text."""

    start: int
    end: int
    logprob: float


def logprobs_by_pointer(
    tokens: Sequence[Token], text: str, reasoning: str, positions: Mapping[str, tuple[int, int]]
) -> dict[str, list[float]]:
    """Return the logprobs of the tokens that overlap each value. A value whose tokens are in doubt is left out."""
    if not tokens or not positions:
        return {}
    pieces, logprobs = _spell(tokens, _encode(text))
    removed = _WHITESPACE_AND_NON_ASCII if _misspells(pieces, text + reasoning) else _WHITESPACE
    pieces = [piece.translate(None, removed) for piece in pieces]
    starts = _locate(pieces, _encode(text).translate(None, removed), _encode(reasoning).translate(None, removed))
    placed = [_Placed(start, start + len(pieces[index]), logprobs[index]) for index, start in starts.items()]

    offsets = _reduced_offsets(text, (offset for position in positions.values() for offset in position), removed)
    found = {}
    for pointer, (start, end) in positions.items():
        overlapping = _overlapping(placed, offsets[start], offsets[end], text[start:end])
        if _covers(overlapping, offsets[start], offsets[end]):
            found[pointer] = [min(token.logprob, 0.0) for token in overlapping]
    return found


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _spell(tokens: Sequence[Token], text: bytes) -> tuple[list[bytes], list[float]]:
    """Return the bytes and the logprob of each token, without the markers that the server keeps out of the text."""
    pieces, logprobs = [], []
    has_escapes = b"\\x" in text or b"<0x" in text
    for token in tokens:
        piece = token.token if isinstance(token.token, bytes) else _encode(token.token)
        if not has_escapes:
            piece = _unescape(piece)
        if not _MARKER.fullmatch(piece) or piece.strip() in text:
            pieces.append(piece)
            logprobs.append(token.logprob)
    return pieces, logprobs


def _unescape(piece: bytes) -> bytes:
    if match := _SENTENCEPIECE_BYTE.fullmatch(piece):
        return bytes([int(match[1], 16)])
    if b"\\x" in piece:
        return _ESCAPED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), piece.removeprefix(b"bytes:"))
    return piece


def _misspells(pieces: list[bytes], written: str) -> bool:
    """Say whether the tokens have a character beyond ASCII that the model did not write."""
    strangers = set(b"".join(pieces).decode(errors="replace")) - set(written)
    return not all(character.isascii() for character in strangers)


def _locate(pieces: list[bytes], text: bytes, reasoning: bytes) -> dict[int, int]:
    """Return the offset in the text of each piece whose place is certain, by the piece's index."""
    joined = b"".join(pieces)
    offsets = list(accumulate(map(len, pieces), initial=0))
    answer_start = 0
    if reasoning and joined != text:
        reasoning_start = joined.find(reasoning, 0, _MAX_FRAMING + len(reasoning))
        if reasoning_start >= 0:
            answer_start = reasoning_start + len(reasoning)

    text_start = _find_whole(joined, text, answer_start)
    if text_start is not None:
        return {index: offsets[index] - text_start for index in range(len(pieces))}
    return _locate_around_gaps(pieces, text, first=bisect_left(offsets, answer_start))


def _find_whole(joined: bytes, text: bytes, answer_start: int) -> int | None:
    """Find the text at the end of the tokens, or at their start. Elsewhere it may be a draft in hidden reasoning."""
    if not text:
        return None if joined else 0
    last = joined.rfind(text, max(answer_start, len(joined) - len(text) - _MAX_FRAMING))
    if last >= 0:
        return last
    return answer_start if joined.startswith(text, answer_start) else None


def _locate_around_gaps(pieces: list[bytes], text: bytes, first: int) -> dict[int, int]:
    rightmost = {}
    limit = len(text)
    for index in reversed(range(first, len(pieces))):
        if limit == 0:
            break  # The pieces that remain came before the text.
        limit = text.rfind(pieces[index], 0, limit)
        if limit < 0:
            return {}
        rightmost[index] = limit

    certain = {}
    position = 0
    for index in reversed(rightmost):
        position = text.find(pieces[index], position)
        if position == rightmost[index]:
            certain[index] = position
        position += len(pieces[index])
    return certain


def _reduced_offsets(text: str, offsets: Iterable[int], removed: bytes) -> dict[int, int]:
    """Map offsets in the text to offsets in the reduced text."""
    reduced = {}
    previous = length = 0
    for offset in sorted(set(offsets)):
        length += len(_encode(text[previous:offset]).translate(None, removed))
        reduced[offset], previous = length, offset
    return reduced


def _overlapping(placed: list[_Placed], start: int, end: int, written: str) -> list[_Placed]:
    # A token that was reduced to nothing is part of the value if it lies inside it. At either end of the value, it
    # is whitespace unless the value has a character there that may be split over tokens.
    low = start + 1 if written[:1].isascii() else start
    high = end if written[-1:].isascii() else end + 1
    first = bisect_left(placed, low, key=lambda token: token.end)
    stop = bisect_left(placed, high, key=lambda token: token.start)
    return [
        token for token in placed[first:stop] if token.start == token.end or (start < token.end and token.start < end)
    ]


def _covers(tokens: list[_Placed], start: int, end: int) -> bool:
    covered = sum(min(token.end, end) - max(token.start, start) for token in tokens)
    return bool(tokens) and covered == end - start and not any(math.isnan(token.logprob) for token in tokens)
