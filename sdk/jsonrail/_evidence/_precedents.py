"""Compares an answer with the labelled examples that the model was shown, field by field.

If the receipt of an example has its total after the word "Rounded", a total in the same spot is likelier to be right.
If an example's seller is named in this text too, any other seller is likelier to be wrong.

The words of the examples that belong to no value are *filler*. A word of the source that is neither filler nor part of
the answer is *left over*. In "Will it rain in Tenino?", an answer without a city leaves "Tenino" over, after the word
that the examples' cities follow, so that null is likely to be wrong.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import regex
from rapidfuzz import fuzz

from jsonrail._sources import UNSPACED
from jsonrail._types._evidence import Evidence
from jsonrail_schema._for_sdk import child_pointer

_WORD = regex.compile(rf"{UNSPACED}|[[\p{{L}}\p{{M}}]--{UNSPACED}]+|\p{{N}}+", regex.V1)
_RUN = regex.compile(r"(\p{Lu}+)|([\p{Ll}\p{Lo}\p{M}]+)|(\p{N}+)")
#: The words beside a passage are looked for within this many characters.
_REACH = 40
#: Only this many of a field's values in each example are searched for, which keeps a long list cheap.
_MOST_SEARCHED = 8
#: Two values of more than this many characters may be one name, if they are this many percent alike.
_SHORT_VALUE = 15
_ALIKE = 85
#: A longer source always has words left over, so they say nothing.
_SHORT_SOURCE = 400


class ShownExample(NamedTuple):
    text: str
    data: Any
    #: How like the prompt it is, if `Nearest` has picked it.
    similarity: float | None


@dataclass
class _Precedent:
    """What the examples have in one field."""

    #: The similarity of the nearest example that has each value.
    values: dict[str, float] = field(default_factory=dict)
    #: The values that the source has too.
    in_source: set[str] = field(default_factory=set)
    vocabulary: set[str] = field(default_factory=set)
    forms: set[str] = field(default_factory=set)
    words_before: set[str] = field(default_factory=set)
    words_after: set[str] = field(default_factory=set)
    #: The numbers of the examples that fill the field.
    filled_by: set[int] = field(default_factory=set)
    lengths: list[int] = field(default_factory=list)


class Precedents:
    """The signs that the examples give about one answer. Without examples there are none."""

    def __init__(
        self, examples: Sequence[ShownExample], source: str, declared_keys: Container[str], answer: Iterable[Evidence]
    ) -> None:
        self._examples, self._source, self._keys = examples, source, declared_keys
        self._fields: defaultdict[str, _Precedent] = defaultdict(_Precedent)
        self._filler: set[str] = set()
        source_words = _words(source) if examples else ""
        for number, example in enumerate(examples):
            self._add(number, example, source_words)
        self._all_values = {words for known in self._fields.values() for words in known.values}
        self._all_words_before = {word for known in self._fields.values() for word in known.words_before}
        self._nearest = max((example.similarity or 0.0 for example in examples), default=0.0)
        self._given = {_words(found.value) for found in answer if found.value is not None} if examples else set()
        #: The words that are left over, and the words that stand before them.
        self._left_over: set[str] = set()
        self._before_left_over: set[str] = set()
        if len(source) <= _SHORT_SOURCE:
            explained = self._filler.union(*map(str.split, self._given))
            for before, word in pairwise(["", *source_words.split()]):
                if word not in explained:
                    self._left_over.add(word)
                    self._before_left_over.add(before)

    def of_value(self, name: str, found: Evidence) -> dict[str, float]:
        if not self._examples:
            return {}
        known, words = self._fields[name], _words(found.value)
        is_known = words in known.values
        foreign = [word for word in words.split() if word not in known.vocabulary]
        passed_over = [] if is_known else [known.values[other] for other in known.in_source]
        signs = self._of_field(known) | {
            "example has it": is_known,
            "example has it elsewhere": not is_known and words in self._all_values,
            "example nearly has it": not is_known and any(_is_slip(words, other) for other in known.values),
            "example has its form": _form(found.value) in known.forms,
            "example's value passed over": max(passed_over, default=0),
            "foreign words": len(foreign) / max(len(words.split()), 1),
            "filler at an end": any(word in self._filler and word in foreign for word in (_first(words), _last(words))),
        }
        if found.start is not None and found.end is not None:
            before = _last(_words(self._source[max(0, found.start - _REACH) : found.start]))
            after = _first(_words(self._source[found.end : found.end + _REACH]))
            signs["example's word before"] = before in known.words_before
            signs["another field's word before"] = before not in known.words_before and before in self._all_words_before
            signs["example's word after"] = after in known.words_after
            signs["beside a word left over"] = before in self._left_over or after in self._left_over
        return signs

    def of_null(self, name: str) -> dict[str, float]:
        if not self._examples:
            return {}
        known = self._fields[name]
        return self._of_field(known) | {
            "example's value passed over": bool(known.in_source - self._given),
            "example's value given elsewhere": bool(known.in_source & self._given),
            "left over in its spot": not known.words_before.isdisjoint(self._before_left_over),
        }

    def of_list(self, name: str, length: int) -> dict[str, float]:
        if not (lengths := self._fields[name].lengths):
            return {}
        return self.of_null(f"{name}/*") | {
            "shorter than examples'": max(0.0, math.log1p(sum(lengths) / len(lengths)) - math.log1p(length))
        }

    def _of_field(self, known: _Precedent) -> dict[str, float]:
        return {
            "nearest example": self._nearest,
            "examples fill it": len(known.filled_by) / len(self._examples),
            "no example fills it": not known.filled_by,
            "words left over": math.log1p(len(self._left_over)),
        }

    def _add(self, number: int, example: ShownExample, source_words: str) -> None:
        filler = text = _words(example.text)
        searched: defaultdict[str, int] = defaultdict(int)
        for name, value in self._members(example.data, ""):
            known = self._fields[name]
            if value not in (None, []):
                known.filled_by.add(number)
            if isinstance(value, list):
                known.lengths.append(len(value))
            if value is None or isinstance(value, list | dict):
                continue
            words = _words(value)
            known.values[words] = max(example.similarity or 0.5, known.values.get(words, 0))
            known.vocabulary.update(words.split())
            known.forms.add(_form(value))
            searched[name] += 1
            if searched[name] > _MOST_SEARCHED or not words.strip():
                continue
            if words in source_words:
                known.in_source.add(words)
            pieces = text.split(words)
            known.words_before.update(map(_last, pieces[:-1]))
            known.words_after.update(map(_first, pieces[1:]))
            filler = filler.replace(words, " ")
        self._filler.update(filler.split())

    def _members(self, value: Any, name: str) -> Iterator[tuple[str, Any]]:
        yield name, value
        if isinstance(value, dict):
            for key, member in value.items():
                yield from self._members(member, child_pointer(name, key if key in self._keys else "*"))
        elif isinstance(value, list):
            for item in value:
                yield from self._members(item, f"{name}/*")


def _words(value: Any) -> str:
    """Reduce a value to its words, each with a space on both sides, so that `in` finds only whole ones."""
    return f" {' '.join(_WORD.findall(str(value).casefold()))} "


def _is_slip(words: str, other: str) -> bool:
    """Say whether two values differ as a misread name does from the right one, and not as two amounts do."""
    return len(words) > _SHORT_VALUE and fuzz.ratio(words, other) >= _ALIKE


def _form(value: Any) -> str:
    """Both "RM 12.50" and "EUR 7.25" have the form "A 0.0"."""
    return _RUN.sub(lambda run: "Aa0"[(run.lastindex or 1) - 1], str(value))


def _first(words: str) -> str:
    return "".join(words.split(maxsplit=1)[:1])


def _last(words: str) -> str:
    return "".join(words.rsplit(maxsplit=1)[-1:])
