"""Finds a passage in a text, exactly or nearly, without reading the whole text for each lookup.

The index leaves punctuation out, and lists the positions of each word. A lookup follows the passage's letters from
word to word, so it finds them however the text divides them. `_wording` then decides whether that is the same passage.

The index grows into a suffix trie: a lookup splits a long list of positions by the word that follows, and keeps the
result. Each list is split only once, so many lookups cost about as much as the text and the lookups together, not
their product. For example, to find "the red door", the positions of "the" are split once by their next word. The few
positions of "the red" are then compared with the whole passage. A later lookup of "the blue door" reuses the split.
"""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from jsonrail._sources._plain_text import Span
from jsonrail._sources._tokens import Tokens
from jsonrail._sources._wording import Words, place_if_same

# A list of positions that is no longer than this is checked one by one.
_SHORT_LIST = 16
# This bounds the trie's size for a text that repeats itself.
_MAX_DEPTH = 12

# A fuzzy lookup tries the text around a few places of a few of the passage's rarest words.
_ANCHOR_WORDS = 3
_PLACES_PER_ANCHOR = 4
# A longer passage is compared by its two ends.
_MAX_FUZZY_WORDS = 64
# A misspelt word is looked for among the words that share this many of its first or last letters.
_AFFIX_LENGTH = 3
_MAX_SIMILAR_WORDS = 500
_MIN_WORD_SIMILARITY = 70

#: Positions, by a word's key. Arrays are much quicker than lists for the garbage collector to walk and to free.
_Groups = Mapping[str, Sequence[int]]


class PassageIndex:
    """An index of the word sequences of one plain text."""

    def __init__(self, tokens: Tokens) -> None:
        self._words = Words(tokens)
        self._positions = self._split(range(len(self._words.keys)), depth=0)
        self._splits: dict[tuple[str, ...], _Groups] = {(): self._positions}
        self._word_lengths = sorted(set(map(len, self._positions)))

    def find(self, text: str) -> list[Span]:
        """Return every place of a plain text, in order."""
        passage = Words(Tokens(text))
        if not passage.keys:
            marks = re.finditer(re.escape(text.strip()), self._words.tokens.text) if passage.tokens.keys else ()
            return [Span(*match.span()) for match in marks]
        runs = sorted(self._runs("".join(passage.keys)))
        return [place for first, stop in runs if (place := place_if_same(passage, self._words, first, stop))]

    def _runs(self, letters: str) -> Iterator[tuple[int, int]]:
        """Yield the first position and the stop of each run of words whose keys add up to these letters."""
        pending: list[tuple[tuple[str, ...], Sequence[int]]] = [((), ())]
        while pending:
            prefix, positions = pending.pop()
            rest = letters[sum(map(len, prefix)) :]
            if prefix and (not rest or len(positions) <= _SHORT_LIST or len(prefix) == _MAX_DEPTH):
                stops = ((first, self._stop_after(rest, first + len(prefix))) for first in positions)
                yield from ((first, stop) for first, stop in stops if stop)
                continue
            if prefix not in self._splits:
                self._splits[prefix] = self._split(positions, len(prefix))
            groups = self._splits[prefix]
            next_words = (rest[:length] for length in self._word_lengths if length <= len(rest))
            pending += [((*prefix, word), groups[word]) for word in next_words if word in groups]

    def _stop_after(self, letters: str, position: int) -> int | None:
        """Return the position after the words that add up to these letters, if such words begin here."""
        keys, done = self._words.keys, 0
        while done < len(letters):
            if position == len(keys) or not letters.startswith(keys[position], done):
                return None
            done += len(keys[position])
            position += 1
        return position

    def _split(self, positions: Iterable[int], depth: int) -> _Groups:
        """Group positions by the word that stands `depth` words after each."""
        keys = self._words.keys
        limit = len(keys) - depth
        groups: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        for position in positions:
            if position < limit:
                groups[keys[position + depth]].append(position)
        return dict(groups)

    def nearest(self, text: str) -> tuple[Span, float] | None:
        """Return the place that is most like a plain text and its similarity, from 0 to 1, if any is like it."""
        return self._nearest(Words(Tokens(text)).keys)

    def _nearest(self, passage: list[str]) -> tuple[Span, float] | None:
        if len(passage) > _MAX_FUZZY_WORDS:
            return self._nearest_by_ends(passage)
        matches = [self._match_near(passage, first) for first in self._likely_starts(passage)]
        return max(matches, key=lambda match: match[1], default=None)

    def _nearest_by_ends(self, passage: list[str]) -> tuple[Span, float] | None:
        from rapidfuzz import fuzz

        head = self._nearest(passage[:_MAX_FUZZY_WORDS])
        tail = self._nearest(passage[-_MAX_FUZZY_WORDS:])
        if head is None or tail is None:
            return None
        span = Span(head[0].start, tail[0].end)
        if not 0 < span.end - span.start <= 2 * len(" ".join(passage)):
            return None
        found = Words(Tokens(self._words.tokens.text[span.start : span.end])).keys
        return span, fuzz.ratio(" ".join(passage), " ".join(found)) / 100

    def _likely_starts(self, passage: list[str]) -> list[int]:
        """Return the positions at which the passage would begin if one of its rare words were in place."""
        anchors: list[tuple[int, Sequence[int]]] = []
        for offset, key in enumerate(passage):
            word = key if key in self._positions else self._similar_word(key)
            if word is not None:
                anchors.append((offset, self._positions[word]))
        anchors.sort(key=lambda anchor: len(anchor[1]))
        starts: set[int] = set()
        for offset, positions in anchors[:_ANCHOR_WORDS]:
            starts.update(position - offset for position in positions[:_PLACES_PER_ANCHOR])
        return sorted(starts)

    def _match_near(self, passage: list[str], first: int) -> tuple[Span, float]:
        """Move the two ends of a guessed place, one after the other, to where the text is most like the passage."""
        from rapidfuzz import fuzz

        keys, wanted = self._words.keys, "".join(passage)
        slack = 2 + len(passage) // 8

        def similarity(first: int, stop: int) -> float:
            return float(fuzz.ratio(wanted, "".join(keys[first:stop]))) / 100

        def around(index: int, low: int, high: int) -> range:
            index = min(max(index, low), high)
            return range(max(low, index - slack), min(high, index + slack) + 1)

        stop = min(first + len(passage), len(keys))
        first = max(around(first, 0, stop - 1), key=lambda moved: similarity(moved, stop))
        stop = max(around(stop, first + 1, len(keys)), key=lambda moved: similarity(first, moved))
        return self._words.span(first, stop), similarity(first, stop)

    def _similar_word(self, word: str) -> str | None:
        from rapidfuzz import fuzz, process

        if len(word) <= _AFFIX_LENGTH:
            return None
        choices: list[str] = []
        for affix in _affixes(word):
            choices += self._words_by_affix.get(affix, [])[:_MAX_SIMILAR_WORDS]
        best = process.extractOne(word, choices, scorer=fuzz.ratio, score_cutoff=_MIN_WORD_SIMILARITY)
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
