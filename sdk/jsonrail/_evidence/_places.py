"""Chooses one place in the source for each value.

The values of a list's item are looked for on its own row, if `_rows` finds one.

Values that occur once are placed first, and serve as landmarks. The others follow in the order of the reply. Each
takes the occurrence that scores best: one that no other value has claimed, that follows the words of its key, that
is close to the other values of its object, and that keeps the order of the reply. Only the occurrences around those
landmarks are scored, so a value that occurs thousands of times costs no more than one that occurs a few times.

For example, in "2 pears, 2 plums", the names place themselves. The count of the plums then takes the second "2",
because that is nearer to "plums", and the count of the pears has claimed the first.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from jsonrail._evidence._fields import Field, Kind
from jsonrail._evidence._rows import Rows, doubled
from jsonrail._sources import Source, Span

# A passage that differs from the value counts as its place if it is this similar, and the value is this long.
_MIN_SIMILARITY = 0.85
_MIN_NEAR_MATCH_LENGTH = 6

# This many occurrences are scored on each side of a landmark.
_AROUND_LANDMARK = 3
# This many places of a key's word serve as landmarks.
_KEY_LANDMARKS = 4
_MIN_KEY_WORD_LENGTH = 2
# A key's word counts half at this distance, in characters. An outer key, such as a heading, reaches further.
_KEY_REACH = 8
_OUTER_KEY_REACH = 40
# A line break or a punctuation mark between two places counts as this many characters.
_BREAK_LENGTHS = {"\n": 6, ". ": 6, ";": 4, ",": 2, "。": 6, "\uff1b": 4, "\uff0c": 2, "、": 2}
_MAX_MEASURED_GAP = 200

# The weights of an occurrence's score.
_CLAIMED = -6.0
_AFTER_KEY_WORD = 4.0
_BEFORE_KEY_WORD = 1.5
_AFTER_OUTER_KEY_WORD = 3.0
_SAME_SPELLING = 1.0
_IN_ORDER = 0.5
_LOG_DISTANCE = -0.6

# A value is compared with this many of the values that follow it in the source.
_MAX_RIVALS = 8


@dataclass(frozen=True)
class Place:
    """Where a value stands in the source."""

    span: Span
    #: This is below 1 for a near match.
    similarity: float = 1.0
    differs_in_case: bool = False
    #: The value stands on the line of another item of its list.
    is_on_another_row: bool = False
    #: An earlier item of its list has all the same values at the same places.
    is_doubled: bool = False


def place_fields(fields: Sequence[Field], source: Source) -> dict[str, Place]:
    """Return the place of each field that has one, by its pointer."""
    found = {field.readings: field for field in fields}
    everywhere = {readings: _occurrences(field, source) for readings, field in found.items()}
    rows = Rows(fields, everywhere, source.text)
    occurrences = {field.pointer: rows.narrow(field, everywhere[field.readings]) for field in fields}

    placer = _Placer(source)
    for field in fields:
        spans = occurrences[field.pointer]
        if len(spans) == 1:
            placer.claim(field, _exact_place(field, spans[0], source))
        elif not spans and (near := _near_match(field, source)):
            placer.claim(field, near)

    next_siblings = _next_placed_siblings(fields, placer.places)
    mentions = Counter((field.parent, field.readings) for field in fields if field.pointer[-1:].isdecimal())
    for field in fields:
        spans = occurrences[field.pointer]
        if len(spans) > 1:
            next_sibling = next_siblings.get(field.pointer)
            # A list that has a value several times gives its mentions in the order of the text.
            span = placer.next_mention(field, spans) if mentions[field.parent, field.readings] > 1 else None
            placer.claim(field, _exact_place(field, span or placer.choose(field, spans, next_sibling), source))
        placer.move_past(field)

    for field in fields:
        if (place := placer.places.get(field.pointer)) and rows.is_on_another_row(field, place.span):
            placer.places[field.pointer] = replace(place, is_on_another_row=True)
    for pointer in doubled(fields, {pointer: place.span for pointer, place in placer.places.items()}):
        placer.places[pointer] = replace(placer.places[pointer], is_doubled=True)
    return placer.places


def places_of(field: Field, source: Source) -> Sequence[Span]:
    """Return all the places of a value, or else the passage that nearly matches it."""
    if spans := _occurrences(field, source):
        return spans
    return [near.span] if (near := _near_match(field, source)) else []


def _occurrences(field: Field, source: Source) -> Sequence[Span]:
    for reading in field.readings:
        if spans := source.find(reading):
            return spans
    return []


def _exact_place(field: Field, span: Span, source: Source) -> Place:
    written, found = "".join(str(field.value).split()), "".join(source.text[span.start : span.end].split())
    return Place(span, differs_in_case=written != found and written.casefold() == found.casefold())


def _near_match(field: Field, source: Source) -> Place | None:
    text = field.value
    if field.kind is Kind.LABEL or not isinstance(text, str) or len(text) < _MIN_NEAR_MATCH_LENGTH:
        return None
    # A number or a date with one digit changed is another value, not a slip of spelling.
    if len(field.readings) > 1 or not any(character.isalpha() for character in text):
        return None
    nearest = source.nearest(text)
    if nearest is None or nearest[1] < _MIN_SIMILARITY:
        return None
    # The same letters with other breaks between the words are still only a near match.
    return Place(nearest[0], min(nearest[1], 0.99))


def _next_placed_siblings(fields: Sequence[Field], places: dict[str, Place]) -> dict[str, Span]:
    """For each field, return the place of the next field of the same object that has one already."""
    following: dict[str, Span] = {}
    latest: dict[str, Span] = {}
    for field in reversed(fields):
        if field.parent in latest:
            following[field.pointer] = latest[field.parent]
        if field.pointer in places:
            latest[field.parent] = places[field.pointer].span
    return following


class _Placer:
    """Keeps the places that have been chosen so far, and scores occurrences against them."""

    def __init__(self, source: Source) -> None:
        self.places: dict[str, Place] = {}
        self._source = source
        self._claimed = bytearray(len(source.text))
        #: The place of the latest field in the order of the reply, and of the latest field of each object.
        self._previous = Span(0, 0)
        self._previous_siblings: dict[str, Span] = {}
        self._word_places: dict[str, Sequence[Span]] = {}

    def claim(self, field: Field, place: Place) -> None:
        self.places[field.pointer] = place
        # Other values may well stand inside a sentence that the model quotes.
        if field.kind is not Kind.PROSE:
            start, end = place.span
            self._claimed[start:end] = b"\1" * (end - start)

    def move_past(self, field: Field) -> None:
        if place := self.places.get(field.pointer):
            self._previous = self._previous_siblings[field.parent] = place.span

    def next_mention(self, field: Field, spans: Sequence[Span]) -> Span | None:
        """Return the first free occurrence after the previous item of the list."""
        index = bisect_left(spans, self._previous_siblings.get(field.parent, Span(0, 0)))
        return next((span for span in spans[index : index + _AROUND_LANDMARK] if not self._is_claimed(span)), None)

    def _is_claimed(self, span: Span) -> bool:
        return self._claimed.find(1, span.start, span.end) >= 0

    def choose(self, field: Field, spans: Sequence[Span], next_sibling: Span | None) -> Span:
        siblings = [span for span in (self._previous_siblings.get(field.parent), next_sibling) if span]
        landmarks = [Span(0, 0), self._previous, *siblings, *self._key_landmarks(field)]
        candidates = {span for landmark in landmarks for span in _around(spans, landmark, _AROUND_LANDMARK)}
        return max(sorted(candidates), key=lambda span: self._score(field, span, siblings))

    def _key_landmarks(self, field: Field) -> Iterator[Span]:
        for word in field.key_words + field.outer_key_words:
            yield from _around(self._places_of(word), self._previous, _KEY_LANDMARKS // 2)

    def _score(self, field: Field, span: Span, siblings: list[Span]) -> float:
        score = self._key_score(field, span)
        if self._is_claimed(span):
            score += _CLAIMED
        if self._source.text[span.start : span.end] == field.value:
            score += _SAME_SPELLING
        if span.start >= self._previous.end:
            score += _IN_ORDER
        if siblings:
            score += _LOG_DISTANCE * math.log1p(min(self._distance(span, sibling) for sibling in siblings))
        return score

    def _key_score(self, field: Field, span: Span) -> float:
        score = 0.0
        for word in field.key_words:
            before, after = self._distances_to_word(word, span)
            score += max(_AFTER_KEY_WORD / (1 + before / _KEY_REACH), _BEFORE_KEY_WORD / (1 + after / _KEY_REACH))
        for word in field.outer_key_words:
            before, _ = self._distances_to_word(word, span)
            score += _AFTER_OUTER_KEY_WORD / (1 + before / _OUTER_KEY_REACH)
        return score

    def _distances_to_word(self, word: str, span: Span) -> tuple[float, float]:
        """Return how far the nearest place of a word is before a span, and after it."""
        before = after = math.inf
        for place in _around(self._places_of(word), span, 1):
            if place.end <= span.start:
                before = self._distance(place, span)
            elif place.start >= span.end:
                after = self._distance(span, place)
        return before, after

    def _places_of(self, word: str) -> Sequence[Span]:
        if word not in self._word_places:
            self._word_places[word] = self._source.find(word) if len(word) >= _MIN_KEY_WORD_LENGTH else []
        return self._word_places[word]

    def _distance(self, one: Span, other: Span) -> int:
        start, end = min(one.end, other.end), max(one.start, other.start)
        if end - start > _MAX_MEASURED_GAP:
            return 2 * (end - start)
        gap = self._source.text[start:end]
        return len(gap) + sum(length * gap.count(mark) for mark, length in _BREAK_LENGTHS.items())


def _around(spans: Sequence[Span], landmark: Span, count: int) -> Sequence[Span]:
    """Return up to `count` of the sorted spans on each side of a landmark."""
    index = bisect_left(spans, landmark)
    return spans[max(index - count, 0) : index + count]


def find_rivals(fields: Sequence[Field], places: dict[str, Place]) -> dict[str, list[str]]:
    """Return, for the pointer of each fact, the pointers of the other facts whose places overlap its own."""
    facts = [field.pointer for field in fields if field.kind.may_be_copied and field.pointer in places]
    # A near match is too doubtful itself to cast doubt on another value.
    exact = [pointer for pointer in facts if places[pointer].similarity == 1]
    ordered = sorted(exact, key=lambda pointer: places[pointer].span)
    rivals = defaultdict(list)
    for index, pointer in enumerate(ordered):
        for other in ordered[index + 1 : index + 1 + _MAX_RIVALS]:
            if places[other].span.start < places[pointer].span.end:
                rivals[pointer].append(other)
                rivals[other].append(pointer)
    return rivals
