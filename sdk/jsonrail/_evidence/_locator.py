"""Learns from labelled texts where each field stands, and says which passage of a new text is likeliest to be it.

A *cut* is the place between two tokens, and its *traits* are what surrounds it: the words and shapes on either side, a
line break, and how far down the text it is. If the labelled totals often start at a cut that follows "payable", that
trait speaks for a total starting at such a cut here too. A passage's score adds up the traits of its two ends and the
words inside it, as naive Bayes does.

All that is learned is counts. So a text's own label is left out by subtracting it, and nothing has to be fitted again.
A field in a list has many passages and not one, so it is not learned. The constants were chosen on the pools of the
benchmark `learning`.
"""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import regex

from jsonrail._evidence._fields import Field, list_fields
from jsonrail._evidence._places import places_of
from jsonrail._evidence._schemas import gaps_of
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._output import compile_output
from jsonrail._sources import Source, Span, Tokens

#: The traits of one cut say much the same thing, so each counts for this share of what it would alone.
_TRAIT_WEIGHT = 0.2
#: This is added to a count and to what chance would make it, so that a rare trait says little.
_SMOOTHING = 0.02
#: Passages are tried from this many of the best starts, each with as many of its best ends.
_TRIED = 8
#: Overlapping passages share their traits and so score too much together. "No passage" is raised to match.
_NO_PASSAGE = 7.0
#: The labelled texts know what follows a word once they have it this often.
_KNOWN_SPOT = 2
_LONG_RUN = regex.compile(r"(.)\1{3,}")
_PIECE = regex.compile(r"(\p{Lu}[\p{L}\p{M}]*)|([\p{L}\p{M}]+)|(\d+(?=\.)|\d)")

Trait = Hashable
#: The cuts at which a passage starts and ends.
Passage = tuple[int, int]
#: A passage's words and numbers, with any minus sign. Passages with the same ones are one value.
Words = tuple[str, ...]
#: A field's pointer, and a part of its passage: the "start", the "end", the "inside" or the number of "lines".
Role = tuple[str, str]
#: How often each trait is met in each role.
Counts = Mapping[Role, Mapping[Trait, float]]

_ANYWHERE = ("", "anywhere")
# Each role also counts how often it is met at all, and the role "anywhere" counts the texts.
_ALL, _TEXTS = ("all",), ("texts",)


class Opinion(NamedTuple):
    """What the labels say about one field of an answer."""

    #: How many of the labelled texts have the field's value in them.
    labels: int
    #: The chance that the answer's value is the right passage or, if the source lacks that value, that none is.
    support: float
    #: The likeliest passage with other words than the value's, and its chance.
    rival: Span
    rival_support: float


class Cuts:
    """The cuts of a text. Cut `n` lies before token `n`, so a passage goes from one cut to a later one."""

    def __init__(self, text: str) -> None:
        self.tokens = tokens = Tokens(text)
        shapes = [_shape(text[start:end]) for start, end in zip(tokens.starts, tokens.ends, strict=True)]
        # Most numbers occur once, so a number goes by its shape.
        self.names = [shape if key[0].isdecimal() else key for key, shape in zip(tokens.keys, shapes, strict=True)]
        gaps = [text[end:start] for end, start in zip(tokens.ends, tokens.starts[1:], strict=False)]
        gaps = ["\n", *("\n" if "\n" in gap else gap[:1] for gap in gaps), "\n"]
        self.lines = list(accumulate(gap == "\n" for gap in gaps))
        #: The cuts that are not inside a word or a number.
        self.allowed = list(filter(tokens.can_cut_before, range(len(shapes) + 1)))
        #: The traits of each cut. The first is the word before it.
        self.traits = list(self._traits(shapes, gaps))

    def _traits(self, shapes: list[str], gaps: list[str]) -> Iterator[tuple[Trait, ...]]:
        count = len(shapes)
        is_word = [key[0].isalpha() for key in self.tokens.keys]
        words = [key for key, wanted in zip(self.tokens.keys, is_word, strict=True) if wanted]
        # With this padding, an index before the first token or after the last finds an empty string.
        keys, names, shapes, words = ([*each, *[""] * 4] for each in (self.tokens.keys, self.names, shapes, words))
        for cut, word in enumerate(accumulate(is_word, initial=0)):
            gap, before, after = gaps[cut], shapes[cut - 1], shapes[cut]
            yield (
                ("word before", words[word - 1], gap, after),
                ("token before", names[cut - 1]),
                ("token after", names[cut]),
                ("tokens after", gap, names[cut], names[cut + 1]),
                ("tokens around", keys[cut - 1], keys[cut]),
                ("shapes around", before, gap, after),
                ("shapes before", shapes[cut - 4], shapes[cut - 3], shapes[cut - 2], before, gap),
                ("shapes after", gap, *shapes[cut : cut + 4]),
                ("second word before", words[word - 2], after),
                ("word after", before, gap, words[word]),
                ("words after", before, words[word], words[word + 1]),
                ("line", gap, int(2 * math.log2(self.lines[cut]))),
                ("eighth of the text", 8 * cut // (count + 1), after),
            )

    def passages(self, spans: Iterable[Span]) -> list[Passage]:
        starts = self.tokens.starts
        passages = [(bisect_left(starts, span.start), bisect_left(starts, span.end)) for span in spans]
        return [(start, end) for start, end in passages if start < end]

    def line_breaks(self, start: int, end: int) -> int:
        return self.lines[end - 1] - self.lines[start]

    def words(self, start: int, end: int) -> Words:
        first, *others = self.tokens.keys[start:end]
        return tuple(key for key in (first, *others) if key[0].isalnum() or key == first == "-")


def counts_of(labelled: Iterable[tuple[str, Any]]) -> Counts:
    """Count the traits of some texts. Each comes with its label, as plain data."""
    counts: defaultdict[Role, defaultdict[Trait, float]] = defaultdict(lambda: defaultdict(float))

    def count(role: Role, traits: Iterable[Trait], weight: float) -> None:
        table = counts[role]
        for trait in traits:
            table[trait] += weight

    for text, label in labelled:
        cuts, source = Cuts(text), Source(text)
        count(_ANYWHERE, [_TEXTS, *cuts.names, *(trait for each in cuts.traits for trait in (_ALL, *each))], 1)
        for field in list_fields(_without_lists(label), compile_output({})):
            passages = cuts.passages(places_of(field, source))
            for start, end in passages:
                # A label does not say which of its value's places is meant.
                share = 1 / len(passages)
                count((field.pointer, "start"), (_ALL, *cuts.traits[start]), share)
                count((field.pointer, "end"), (_ALL, *cuts.traits[end]), share)
                count((field.pointer, "inside"), [*cuts.names[start:end], *[_ALL] * (end - start)], share)
                count((field.pointer, "lines"), [cuts.line_breaks(start, end)], share)
    return dict(counts)


class Locator:
    """What the labelled texts say about one source. They are those of the `added` counts, less the `left_out` ones."""

    def __init__(self, source: Source, output: CompiledOutput, added: Sequence[Counts], left_out: Counts) -> None:
        self._source, self._output, self._cuts = source, output, (cuts := Cuts(source.text))
        self._signed = [*((counts, 1) for counts in added), (left_out, -1)]
        #: The cuts that have each trait.
        self._holders: defaultdict[Trait, list[int]] = defaultdict(list)
        for cut, traits in enumerate(cuts.traits):
            for trait in traits:
                self._holders[trait].append(cut)
        self._wanted = {_ALL, _TEXTS, *self._holders, *cuts.names, *range(cuts.lines[-1])}
        self._anywhere = self._counted(_ANYWHERE)
        self._unseen_scores: dict[int, list[float]] = {}

    def opinions(self, data: Any) -> dict[str, Opinion]:
        """Judge each scalar, null and absent key of an answer, if some label has taken that field from its text."""
        fields = {field.pointer: field for field in list_fields(data, self._output)}
        absent = [pointer for pointer, length in gaps_of(data, [self._output.tree]) if length is None]
        return {
            pointer: self._opinion(pointer, labels, fields.get(pointer))
            for pointer in (*fields, *absent)
            if (labels := round(self._counted((pointer, "start"))[_ALL]))
        }

    def _opinion(self, pointer: str, labels: int, field: Field | None) -> Opinion:
        cuts = self._cuts
        own = cuts.passages(places_of(field, self._source)) if field else []
        scores = self._scores(pointer, labels, own)
        odds_of_none = (self._anywhere[_TEXTS] - labels + 0.5) / (labels + 1)
        score_of_none = math.log(odds_of_none * len(cuts.traits) * _NO_PASSAGE)
        highest = max([score_of_none, *scores.values()])

        # A string can be too long or too short. A number or a date was read whole, so a piece of it is no other value.
        is_read_whole = field is not None and not any(isinstance(reading, str) for reading in field.readings[:1])
        own_words = {cuts.words(*passage) for passage in own}
        none = math.exp(score_of_none - highest)
        weights: defaultdict[Words | None, float] = defaultdict(float)
        best: dict[Words | None, Passage] = {}
        for start, end in sorted(scores, key=scores.__getitem__):
            is_piece = is_read_whole and any(start < own_end and own_start < end for own_start, own_end in own)
            words = None if is_piece or cuts.words(start, end) in own_words else cuts.words(start, end)
            weights[words] += math.exp(scores[start, end] - highest)
            best[words] = start, end

        total = none + sum(weights.values())
        support = weights.pop(None, none) / total
        rival = max(weights, key=weights.__getitem__, default=None)
        if rival is None or (not own and self._is_something_else(pointer, best[rival][0])):
            return Opinion(labels, support, Span(0, 0), 0.0)
        return Opinion(labels, support, cuts.tokens.span(*best[rival]), weights[rival] / total)

    def _is_something_else(self, pointer: str, start: int) -> bool:
        """Say whether labelled texts have a passage after the same word, and never as this field.

        In a text that has no order number, the customer's number looks most like one, and its other traits outvote
        the word "Customer".
        """
        trait = self._cuts.traits[start][0]
        return self._anywhere[trait] >= _KNOWN_SPOT and self._counted((pointer, "start"))[trait] < _SMOOTHING

    def _scores(self, pointer: str, labels: int, own: Sequence[Passage]) -> dict[Passage, float]:
        """Score the likeliest passages, and the answer's own."""
        cuts, inside, lines = self._cuts, self._counted((pointer, "inside")), self._counted((pointer, "lines"))
        starts, ends = (self._cut_scores(self._counted((pointer, part)), labels) for part in ("start", "end"))
        chance = inside[_ALL] / self._anywhere[_ALL]
        lifts = {name: _lift(inside[name], self._anywhere[name] * chance) for name in set(cuts.names)}
        sums = list(accumulate(map(lifts.__getitem__, cuts.names), initial=0.0))

        longest = 10 + round(2 * inside[_ALL] / labels)
        passages = list(own)
        for start in heapq.nlargest(_TRIED, cuts.allowed[:-1], key=starts.__getitem__):
            following = cuts.allowed[bisect_right(cuts.allowed, start) :][:longest]
            passages += [(start, end) for end in heapq.nlargest(_TRIED, following, key=ends.__getitem__)]

        def score(start: int, end: int) -> float:
            share_of_lines = (lines[cuts.line_breaks(start, end)] + 0.1) / (labels + 1)
            by_words = (sums[end] - sums[start]) / math.sqrt(end - start)
            return _TRAIT_WEIGHT * (starts[start] + ends[end]) + by_words + math.log(share_of_lines)

        return {passage: score(*passage) for passage in passages}

    def _cut_scores(self, met: Mapping[Trait, float], labels: int) -> list[float]:
        """Add up the lifts of each cut's traits. Few traits were ever `met` in a role, so the rest is shared."""
        if labels not in self._unseen_scores:
            chance = labels / self._anywhere[_ALL]
            lifts = {trait: _lift(0, self._anywhere[trait] * chance) for trait in self._holders}
            self._unseen_scores[labels] = [sum(map(lifts.__getitem__, traits)) for traits in self._cuts.traits]
        scores = list(self._unseen_scores[labels])
        for trait, count in met.items():
            gain = _lift(count, 0)
            for cut in self._holders.get(trait, ()):
                scores[cut] += gain
        return scores

    def _counted(self, role: Role) -> defaultdict[Trait, float]:
        """Return the counts of those traits that this source has."""
        total: defaultdict[Trait, float] = defaultdict(float)
        for counts, sign in self._signed:
            table = counts.get(role, {})
            for trait in table.keys() & self._wanted:
                total[trait] += sign * table[trait]
        return total


def _lift(count: float, by_chance: float) -> float:
    """Return the log of how much more often a trait is met in a role than by chance. It is 0 for a new trait."""
    return math.log((count + _SMOOTHING) / (by_chance + _SMOOTHING))


@lru_cache(maxsize=4096)
def _shape(token: str) -> str:
    """For example, "Total" has the shape "A", "17" has "00", and both "9.50" and "120.00" have "0.00"."""
    return _LONG_RUN.sub(r"\1\1\1", _PIECE.sub(lambda piece: "Aa0"[(piece.lastindex or 1) - 1], token))


def _without_lists(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_lists(member) for key, member in data.items()}
    return None if isinstance(data, list) else data
