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
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import regex

from jsonrail._evidence._fields import list_fields
from jsonrail._evidence._places import places_of
from jsonrail._evidence._schemas import declared_keys
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._output import compile_output
from jsonrail._sources import Source, Span, Tokens
from jsonrail_schema._for_sdk import split_pointer

#: The traits of one cut say much the same thing, so each counts for this share of what it would alone.
_TRAIT_WEIGHT = 0.2
#: This is added to a count and to what chance would make it, so that a rare trait says little.
_SMOOTHING = 0.02
#: Passages are tried from this many of the best starts, each with as many of its best ends.
_TRIED = 8
#: Overlapping passages share their traits and so score too much together. "No passage" is raised to match.
_NO_PASSAGE = 7.0
_LONG_RUN = regex.compile(r"(.)\1{3,}")
_PIECE = regex.compile(r"(\p{Lu}[\p{L}\p{M}]*)|([\p{L}\p{M}]+)|(\d+(?=\.)|\d)")

Trait = Hashable
#: A passage's words and numbers. Passages with the same ones are one value.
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
    rival: str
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
                ("token before", names[cut - 1]),
                ("token after", names[cut]),
                ("tokens after", gap, names[cut], names[cut + 1]),
                ("tokens around", keys[cut - 1], keys[cut]),
                ("shapes around", before, gap, after),
                ("shapes before", shapes[cut - 4], shapes[cut - 3], shapes[cut - 2], before, gap),
                ("shapes after", gap, *shapes[cut : cut + 4]),
                ("word before", words[word - 1], gap, after),
                ("second word before", words[word - 2], after),
                ("word after", before, gap, words[word]),
                ("words after", before, words[word], words[word + 1]),
                ("line", gap, int(2 * math.log2(self.lines[cut]))),
                ("eighth of the text", 8 * cut // (count + 1), after),
            )

    def passages(self, spans: Iterable[Span]) -> list[tuple[int, int]]:
        """Return the cuts at which each span starts and ends."""
        starts = self.tokens.starts
        passages = [(bisect_left(starts, span.start), bisect_left(starts, span.end)) for span in spans]
        return [(start, end) for start, end in passages if start < end]

    def line_breaks(self, start: int, end: int) -> int:
        return self.lines[end - 1] - self.lines[start]

    def words(self, start: int, end: int) -> Words:
        return tuple(key for key in self.tokens.keys[start:end] if key[0].isalnum())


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
        self._source, self._cuts = source, (cuts := Cuts(source.text))
        traits = (trait for each in cuts.traits for trait in each)
        wanted = {_ALL, _TEXTS, *cuts.names, *traits, *range(cuts.lines[-1])}
        counts: defaultdict[Role, defaultdict[Trait, float]] = defaultdict(lambda: defaultdict(float))
        for sign, tables in ((1, added), (-1, [left_out])):
            for role, table in (pair for each in tables for pair in each.items()):
                for trait in table.keys() & wanted:
                    counts[role][trait] += sign * table[trait]
        pointers = [pointer for (pointer, part), table in counts.items() if part == "start" and round(table[_ALL])]
        self._output, keys = output, declared_keys(output)
        declared = [pointer for pointer in pointers if keys.issuperset(split_pointer(pointer))]
        self._fields = {pointer: _Passages(cuts, counts, pointer) for pointer in declared}

    def opinions(self, data: Any) -> dict[str, Opinion]:
        """Judge an answer in each field that some label has taken from its text. An absent field counts as a null."""
        fields = list_fields(data, self._output)
        given = {field.pointer: places_of(field, self._source) for field in fields if field.pointer in self._fields}
        return {
            pointer: passages.opinion(self._cuts.passages(given.get(pointer, ())))
            for pointer, passages in self._fields.items()
        }


class _Passages:
    """Scores the passages of one text as the value of one field."""

    def __init__(self, cuts: Cuts, counts: Counts, pointer: str) -> None:
        anywhere = counts[_ANYWHERE]
        starts, ends, inside = (_lifts(counts[pointer, part], anywhere) for part in ("start", "end", "inside"))
        self._cuts = cuts
        self._starts = [_TRAIT_WEIGHT * sum(map(starts.__getitem__, traits)) for traits in cuts.traits]
        self._ends = [_TRAIT_WEIGHT * sum(map(ends.__getitem__, traits)) for traits in cuts.traits]
        self._inside = list(accumulate(map(inside.__getitem__, cuts.names), initial=0.0))
        self._lines = counts[pointer, "lines"]
        self._labels = round(counts[pointer, "start"][_ALL])
        self._longest = 10 + round(2 * counts[pointer, "inside"][_ALL] / self._labels)
        odds_of_none = (anywhere[_TEXTS] - self._labels + 0.5) / (self._labels + 1)
        self._no_passage = math.log(odds_of_none * len(cuts.traits) * _NO_PASSAGE)

    def opinion(self, own: Sequence[tuple[int, int]]) -> Opinion:
        """Weigh the answer's `own` passages against the others. A value that stands in several places has them all."""
        scores = {passage: self._score(*passage) for passage in (*self._likely(), *own)}
        highest = max([self._no_passage, *scores.values()])
        weights: defaultdict[Words, float] = defaultdict(float)
        best: dict[Words, tuple[int, int]] = {}
        for passage in sorted(scores, key=scores.__getitem__):
            words = self._cuts.words(*passage)
            weights[words] += math.exp(scores[passage] - highest)
            best[words] = passage
        none = math.exp(self._no_passage - highest)
        total = none + sum(weights.values())
        support = sum(weights.pop(self._cuts.words(*passage), 0.0) for passage in own) if own else none
        if not weights:
            return Opinion(self._labels, support / total, "", 0.0)
        rival = max(weights, key=weights.__getitem__)
        start, end = self._cuts.tokens.span(*best[rival])
        return Opinion(self._labels, support / total, self._cuts.tokens.text[start:end], weights[rival] / total)

    def _likely(self) -> Iterator[tuple[int, int]]:
        cuts = list(filter(self._cuts.tokens.can_cut_before, range(len(self._starts))))
        for at in heapq.nlargest(_TRIED, range(len(cuts) - 1), key=lambda at: self._starts[cuts[at]]):
            for end in heapq.nlargest(_TRIED, cuts[at + 1 : at + 1 + self._longest], key=self._ends.__getitem__):
                yield cuts[at], end

    def _score(self, start: int, end: int) -> float:
        inside = (self._inside[end] - self._inside[start]) / math.sqrt(end - start)
        lines = (self._lines.get(self._cuts.line_breaks(start, end), 0) + 0.1) / (self._labels + 1)
        return self._starts[start] + self._ends[end] + inside + math.log(lines)


def _lifts(in_role: Mapping[Trait, float], anywhere: Mapping[Trait, float]) -> defaultdict[Trait, float]:
    """Return the log of how much more often each trait is met in a role than by chance. It is 0 for a new trait."""
    chance = in_role[_ALL] / anywhere[_ALL]
    lifts: defaultdict[Trait, float] = defaultdict(float)
    for trait, count in anywhere.items():
        lifts[trait] = math.log((in_role.get(trait, 0) + _SMOOTHING) / (count * chance + _SMOOTHING))
    return lifts


@lru_cache(maxsize=4096)
def _shape(token: str) -> str:
    """For example, "Total" has the shape "A", "17" has "00", and both "9.50" and "120.00" have "0.00"."""
    return _LONG_RUN.sub(r"\1\1\1", _PIECE.sub(lambda piece: "Aa0"[(piece.lastindex or 1) - 1], token))


def _without_lists(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_lists(member) for key, member in data.items()}
    return None if isinstance(data, list) else data
