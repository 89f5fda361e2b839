"""Guesses at a reply's next token: the prompt's text goes on, or the value that was copied from it ends."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import NamedTuple

from jsonrail.backends.local._prompt import Prompt
from jsonrail.backends.local._rail import Rail
from jsonrail.backends.local._vocabulary import allows

_SUFFIXES = (32, 16, 8, 4)
_LOOKAHEAD = 24
# How far back a reply is searched for its own earlier text, which keeps the cost of a guess constant.
_OWN_TEXT = 4096
# The record is halved at this many tries, so that it follows a change of workload.
_MEMORY = 64
_STRING_ENDS = (b'",', b'"}', b'"]', b'"')
_VALUE_ENDS = (b",", b"}", b"]")
_SHAPES = re.compile(rb"([a-z\x80-\xff])|( [a-z])|( ?[A-Z])|( ?[0-9])|([.,;:!?](?:\s|$)|\n|$)|(\")|(.)", re.DOTALL)


class Guess(NamedTuple):
    token: int
    #: Guesses of one kind are about equally likely to be right.
    kind: Hashable
    prior: float


class Record:
    """How often each kind of guess was right, over an engine's requests. Guesses count whether drafted or not."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, tuple[float, float]] = {}

    def odds(self, guess: Guess) -> float:
        hits, tries = self._counts.get(guess.kind, (0, 0))
        return (hits + 2 * guess.prior) / (tries + 2)

    def note(self, guesses: list[Guess], token: int) -> None:
        for guess in guesses:
            hits, tries = self._counts.get(guess.kind, (0, 0))
            keep = 0.5 if tries >= _MEMORY else 1
            self._counts[guess.kind] = (hits * keep + (guess.token == token), tries * keep + 1)


def guess(prompt: Prompt, rail: Rail, mask: bytes) -> list[Guess]:
    """The candidates that the grammar allows. Matching is on bytes: a word has other tokens after a quote."""
    scan, vocabulary, guesses = rail.scan, rail.vocabulary, []
    value = scan.value if scan.in_json else b""
    source, ahead = _continuation(prompt, rail.text, value, is_number=not scan.in_string)
    shape = _shape(ahead)
    situation = (source, shape, scan.in_string, value.istitle(), min(value.count(b" "), 3))
    if (tokens := vocabulary.encode(ahead)) and allows(mask, tokens[0]):
        guesses.append(Guess(tokens[0], ("copy", situation), 0.6))
    if value:
        ends = map(vocabulary.find, _STRING_ENDS if scan.in_string else _VALUE_ENDS)
        end = next((token for token in ends if token is not None and allows(mask, token)), None)
        if end is not None:
            guesses.append(Guess(end, ("end", situation), 0.3 if guesses else 0.6))
    return guesses


def _continuation(prompt: Prompt, text: bytearray, value: bytes, *, is_number: bool) -> tuple[Hashable, bytes]:
    """What followed the reply's last bytes where they stood before, and a name for the kind of match."""
    if value and (end := _find_value(prompt.question, value, is_number=is_number)) is not None:
        return "value", prompt.question[end : end + _LOOKAHEAD]
    own = bytes(text[-_OWN_TEXT:])
    for size in _SUFFIXES:
        if len(suffix := own[-size:]) == size:
            for source in (own, prompt.text):
                if (start := source.rfind(suffix, 0, -1)) >= 0:
                    return size, source[start + size : start + size + _LOOKAHEAD]
    return None, b""


def _find_value(question: bytes, value: bytes, *, is_number: bool) -> int | None:
    """The end of the first place where `value` starts a word or a number."""
    start = question.find(value)
    while start > 0 and (
        question[start - 1 : start].isdigit() or (not is_number and question[start - 1 : start].isalpha())
    ):
        start = question.find(value, start + 1)
    return start + len(value) if start >= 0 else None


def _shape(ahead: bytes) -> int | None:
    """What comes next: the rest of a word, a lower-case or capitalised word, a number, a stop, a quote or a sign."""
    match = _SHAPES.match(ahead)
    return match.lastindex if match else None
