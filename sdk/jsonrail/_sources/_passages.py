"""Finds a sequence of tokens in a text, exactly or nearly, without reading the whole text for each lookup.

The index lists the positions of each token. If one of a passage's tokens is rare, only its few positions are checked.
For a passage of common tokens, the index grows into a suffix trie: the lookup splits a long list by the token that
follows, and keeps the result. Each list is split only once, so many lookups cost about as much as the text and the
lookups together, not their product.

For example, to find "the red door", the positions of "the" are split once by their next token. The few positions
of "the red" are then compared with the whole passage. A later lookup of "the blue door" reuses the split.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from jsonrail._sources._tokens import Span, Tokens

# A list of positions that is no longer than this is checked one by one.
_SHORT_LIST = 16
# This bounds the trie's size for a text that repeats itself.
_MAX_DEPTH = 12

# A fuzzy lookup tries the text around a few places of a few of the passage's rarest tokens.
_ANCHOR_TOKENS = 3
_PLACES_PER_ANCHOR = 4
# A longer passage is compared by its two ends.
_MAX_FUZZY_TOKENS = 64
# A misspelt word is looked for among the words that share this many of its first or last letters.
_AFFIX_LENGTH = 3
_MAX_SIMILAR_WORDS = 500
_MIN_WORD_SIMILARITY = 70

#: Positions, by a token's key. Arrays are much quicker than lists for the garbage collector to walk and to free.
_Groups = Mapping[str, Sequence[int]]


class PassageIndex:
    """An index of the token sequences of one text."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._positions = self._split(range(len(tokens.keys)), depth=0)
        self._splits: dict[tuple[str, ...], _Groups] = {}

    def find(self, passage: tuple[str, ...]) -> list[Span]:
        """Return every place of these keys that neither begins nor ends inside a word."""
        if not passage or not all(key in self._positions for key in passage):
            return []
        tokens, wanted = self._tokens, list(passage)
        places = []
        for first in self._candidates(passage):
            stop = first + len(wanted)
            if tokens.keys[first:stop] == wanted and tokens.can_cut_before(first) and tokens.can_cut_before(stop):
                places.append(tokens.span(first, stop))
        return places

    def _candidates(self, passage: tuple[str, ...]) -> Sequence[int]:
        """Return the positions at which the passage may begin."""
        for offset, key in enumerate(passage):
            if len(self._positions[key]) <= _SHORT_LIST:
                return [position - offset for position in self._positions[key] if position >= offset]
        positions = self._positions[passage[0]]
        for depth in range(1, min(len(passage), _MAX_DEPTH)):
            if len(positions) <= _SHORT_LIST:
                break
            prefix = passage[:depth]
            if prefix not in self._splits:
                self._splits[prefix] = self._split(positions, depth)
            positions = self._splits[prefix].get(passage[depth], [])
        return positions

    def _split(self, positions: Iterable[int], depth: int) -> _Groups:
        """Group positions by the token that stands `depth` tokens after each."""
        keys = self._tokens.keys
        limit = len(keys) - depth
        groups: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        for position in positions:
            if position < limit:
                groups[keys[position + depth]].append(position)
        return dict(groups)

    def nearest(self, passage: tuple[str, ...]) -> tuple[Span, float] | None:
        """Return the place that is most like these keys and its similarity, from 0 to 1, if any is like them."""
        if len(passage) > _MAX_FUZZY_TOKENS:
            return self._nearest_by_ends(passage)
        matches = [self._match_near(passage, first) for first in self._likely_starts(passage)]
        return max(matches, key=lambda match: match[1], default=None)

    def _nearest_by_ends(self, passage: tuple[str, ...]) -> tuple[Span, float] | None:
        from rapidfuzz.fuzz import ratio

        head = self.nearest(passage[:_MAX_FUZZY_TOKENS])
        tail = self.nearest(passage[-_MAX_FUZZY_TOKENS:])
        if head is None or tail is None:
            return None
        span = Span(head[0].start, tail[0].end)
        if not 0 < span.end - span.start <= 2 * len(" ".join(passage)):
            return None
        found = Tokens(self._tokens.text[span.start : span.end]).keys
        return span, ratio(" ".join(passage), " ".join(found)) / 100

    def _likely_starts(self, passage: tuple[str, ...]) -> list[int]:
        """Return the positions at which the passage would begin if one of its rare tokens were in place."""
        anchors: list[tuple[int, Sequence[int]]] = []
        for offset, key in enumerate(passage):
            word = key if key in self._positions else self._similar_word(key)
            if word is not None:
                anchors.append((offset, self._positions[word]))
        anchors.sort(key=lambda anchor: len(anchor[1]))
        starts: set[int] = set()
        for offset, positions in anchors[:_ANCHOR_TOKENS]:
            starts.update(position - offset for position in positions[:_PLACES_PER_ANCHOR])
        return sorted(starts)

    def _match_near(self, passage: tuple[str, ...], first: int) -> tuple[Span, float]:
        """Move the two ends of a guessed place, one after the other, to where the text is most like the passage."""
        from rapidfuzz.fuzz import ratio

        keys, wanted = self._tokens.keys, "".join(passage)
        slack = 2 + len(passage) // 8

        def similarity(first: int, stop: int) -> float:
            return float(ratio(wanted, "".join(keys[first:stop]))) / 100

        def around(index: int, low: int, high: int) -> range:
            index = min(max(index, low), high)
            return range(max(low, index - slack), min(high, index + slack) + 1)

        stop = min(first + len(passage), len(keys))
        first = max(around(first, 0, stop - 1), key=lambda moved: similarity(moved, stop))
        stop = max(around(stop, first + 1, len(keys)), key=lambda moved: similarity(first, moved))
        return self._tokens.span(first, stop), similarity(first, stop)

    def _similar_word(self, word: str) -> str | None:
        from rapidfuzz.fuzz import ratio
        from rapidfuzz.process import extractOne

        if len(word) <= _AFFIX_LENGTH:
            return None
        choices: list[str] = []
        for affix in _affixes(word):
            choices += self._words_by_affix.get(affix, [])[:_MAX_SIMILAR_WORDS]
        best = extractOne(word, choices, scorer=ratio, score_cutoff=_MIN_WORD_SIMILARITY)
        return best[0] if best else None

    @cached_property
    def _words_by_affix(self) -> dict[str, list[str]]:
        words = defaultdict(list)
        for word in self._positions:
            for affix in _affixes(word):
                words[affix].append(word)
        return dict(words)


def _affixes(word: str) -> Sequence[str]:
    return f"{word[:_AFFIX_LENGTH]}-", f"-{word[-_AFFIX_LENGTH:]}"
