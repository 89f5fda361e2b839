"""Finds the texts that are most like a given one, by the cosine of TF-IDF over words and pairs of words.

A term counts once in a text, however often it stands there. Comparing with every text would be slow in a large pool, so
the rarest terms, which weigh most, nominate candidates, and only those are compared in full.
"""

from __future__ import annotations

import heapq
import math
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import regex

from jsonrail._sources import UNSPACED

# In a script that puts no spaces between its words, each character is a word.
_WORD = regex.compile(rf"[\w--{UNSPACED}]+|\w", regex.V1)
#: The beginning of a long text shows what kind it is.
_MAX_WORDS = 3_000
#: Terms nominate candidates until they have named this many texts in all, which takes about 2 ms.
_MAX_NOMINATIONS = 12_000
_SPARE_CANDIDATES = 40


def words_of(text: str) -> list[str]:
    """Return a text's words and numbers, without their case or Unicode form."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def terms_of(words: Sequence[str]) -> tuple[str, ...]:
    words = words[:_MAX_WORDS]
    # Interning lets all the texts of a pool share one copy of a term.
    return tuple(map(sys.intern, dict.fromkeys([*words, *map(" ".join, pairwise(words))])))


class SimilarityIndex:
    """The terms of many texts, which are known by their numbers. It never changes, so threads can share it."""

    def __init__(self, texts: Sequence[tuple[str, ...]]) -> None:
        self._texts = texts
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, terms in enumerate(texts):
            for term in terms:
                self._holders[term].append(number)
        #: The square of a term's weight, by the number of texts that hold it.
        self._squares = [(1 + math.log((len(texts) + 1) / (count + 1))) ** 2 for count in range(len(texts) + 1)]
        self._lengths = [_length([self._squares[len(self._holders[term])] for term in terms]) for terms in texts]

    def most_like(self, terms: Sequence[str], count: int, left_out: set[int]) -> list[tuple[int, float]]:
        """Return the numbers of `count` texts with their similarity from 0 to 1, the most similar first."""
        weights = {term: self._squares[len(self._holders.get(term, ()))] for term in terms}
        length = _length(list(weights.values()))
        shared = self._nominated(weights)
        candidates = heapq.nlargest(
            count + _SPARE_CANDIDATES, shared.keys() - left_out, key=lambda each: shared[each] / self._lengths[each]
        )
        # A text that has no word in common with this one still shows the form of an answer.
        candidates += sorted(set(range(len(self._texts))[: count + len(left_out)]) - left_out - set(candidates))

        def similarity(number: int) -> float:
            product = math.fsum(weights[term] for term in weights.keys() & self._texts[number])
            return min(product / (length * self._lengths[number]), 1.0)

        scored = [(number, similarity(number)) for number in sorted(candidates)]
        return heapq.nlargest(count, scored, key=lambda pair: pair[1])

    def _nominated(self, weights: dict[str, float]) -> dict[int, float]:
        """Return the weight that each text shares with the rarest of these terms."""
        shared: dict[int, float] = defaultdict(float)
        nominations = 0
        for term in sorted(weights, key=weights.__getitem__, reverse=True):
            holders, weight = self._holders.get(term, ()), weights[term]
            nominations += len(holders)
            if shared and nominations > _MAX_NOMINATIONS:
                break
            for number in holders:
                shared[number] += weight
        return shared


def _length(squares: Sequence[float]) -> float:
    return math.sqrt(sum(squares)) or 1.0
