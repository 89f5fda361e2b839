"""Compares an answer with its label, scalar by scalar.

Objects are compared by key, and a missing key is the same as a null. Lists are compared without regard to order, since
one missed item would otherwise make all the later ones wrong: each item is paired with the labelled item that is most
like it. A value that has no partner is wrong, whether the model invented it or missed it.

For the label `{"to": "Oslo", "tags": ["tea", "jam"]}`, the answer `{"to": "OSLO", "tags": ["jam"]}` gives:

    /to      right
    /tags/*  right ("jam")
    /tags/*  wrong ("tea" is missing)

Of a `Label`, only what a person has checked is judged.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from jsonrail._evaluation._fields import ScoredField
from jsonrail._evaluation._label import touched
from jsonrail._evaluation._labels import LabelledFields
from jsonrail._evidence._agreement import pair_items
from jsonrail._types._evidence import Evidence
from jsonrail._types._label import Label
from jsonrail_schema._for_sdk import child_pointer, split_pointer


@dataclass(frozen=True)
class Verdict:
    """Whether one scalar is right, or whether a list or an absent key has missed nothing."""

    field: ScoredField
    right: bool
    expected: Any
    #: The value's place in the answer, and the value itself. The pointer is `None` if the answer lacks the value.
    pointer: str | None = None
    value: Any = None
    #: It is `None` for a value that the model did not write: a missing one, or a default.
    confidence: float | None = None
    #: This is the verdict on a list or an absent key. What that has missed has verdicts of its own.
    is_on_completeness: bool = False


@dataclass(frozen=True)
class _Unchecked:
    """A part of a `Label` in which nothing has been checked. It still helps to pair the item that it is in."""

    value: Any


class _OpenObject(dict[str, Any]):
    """An object of a `Label`. It says nothing of a key that it lacks, unless that is among the `absent` ones."""

    absent: Container[str]


class _OpenList(list[Any]):
    """A list of a `Label` that may lack items."""


def _marked(label: Any) -> Any:
    """Return a label's value, with what has not been checked marked as such."""
    if not isinstance(label, Label):
        return label
    reached = touched(label)
    keys = defaultdict(set)
    for pointer in filter(None, label.checked):
        keys[pointer.rpartition("/")[0]].add(split_pointer(pointer)[-1])

    def mark(value: Any, pointer: str) -> Any:
        if pointer not in reached:
            return _Unchecked(value)
        if isinstance(value, list):
            items = [mark(item, child_pointer(pointer, index)) for index, item in enumerate(value)]
            return items if pointer in label.checked else _OpenList(items)
        if not isinstance(value, dict):
            return value
        members = _OpenObject({key: mark(member, child_pointer(pointer, key)) for key, member in value.items()})
        members.absent = keys[pointer]
        return members

    return mark(label.value, "")


class Judge:
    """Gives the verdicts on the answers for one output and one set of labels."""

    def __init__(self, root: ScoredField, labelled: LabelledFields) -> None:
        self._root = root
        self._labelled = labelled
        self._tokens: dict[tuple[str, Hashable], int] = {}
        #: The fields that answers had, and that were not judged because no label has them.
        self.unscored: set[str] = set()

    def answered(self, label: Any, answer: Any, evidence: Mapping[str, Evidence]) -> list[Verdict]:
        """Judge an answer, given as plain JSON data."""
        verdicts = list(self._compare(_marked(label), answer, self._root, pointer=""))
        on_values = [verdict for verdict in verdicts if not verdict.is_on_completeness]
        on_completeness = [verdict for verdict in verdicts if verdict.is_on_completeness]
        return [*self._with_confidences(on_values, evidence), *on_completeness]

    def failed(self, label: Any) -> list[Verdict]:
        """Judge a call that gave no answer. Every field that a right answer would be judged on is wrong."""
        compared = self._compare(_marked(label), label.value if isinstance(label, Label) else label, self._root, "")
        verdicts = [each for each in compared if not each.is_on_completeness]
        return [Verdict(verdict.field, right=False, expected=verdict.expected) for verdict in verdicts]

    def _compare(self, label: Any, answer: Any, field: ScoredField, pointer: str | None) -> Iterator[Verdict]:
        """`pointer` is `None` if the answer has nothing at this place."""
        if isinstance(label, _Unchecked):
            return
        if isinstance(answer, list) and not isinstance(label, _OpenList):
            has_all = len(answer) >= len(label) if isinstance(label, list) else label is None
            yield Verdict(field, has_all, None, pointer, is_on_completeness=True)
        if isinstance(label, dict) and isinstance(answer, dict):
            yield from self._compare_objects(label, answer, field, pointer or "")
        elif label in (None, []) and answer in (None, []):
            yield from self._rightly_absent(field, pointer if answer is None else None)
        elif isinstance(label, list | None) and isinstance(answer, list):
            yield from self._compare_lists(label or [], answer, field, pointer or "")
        elif isinstance(label, dict | list) or isinstance(answer, dict | list):
            yield from self._missed(label, field)
            if pointer is not None:
                yield from self._invented(answer, field, pointer)
        else:
            yield Verdict(field, field.meaning(label) == field.meaning(answer), label, pointer, answer)

    def _rightly_absent(self, field: ScoredField, null_pointer: str | None) -> Iterator[Verdict]:
        """A null, a missing key or an empty list counts as one right value, in a field whose values are scalars."""
        if self._labelled.holds_scalars(field.item(0)):
            yield Verdict(field.item(0), right=True, expected=None, pointer=null_pointer)
        elif self._labelled.holds_scalars(field) or null_pointer is not None:
            yield Verdict(field, right=True, expected=None, pointer=null_pointer)

    def _compare_objects(
        self, label: dict[str, Any], answer: dict[str, Any], field: ScoredField, pointer: str
    ) -> Iterator[Verdict]:
        # A declared key that neither side has is rightly absent, and counts just as a right null would.
        for key in {**field.declared_keys, **label, **answer}:
            if isinstance(label, _OpenObject) and not (key in label.absent or _is_checked(label, key)):
                continue
            member = field.member(key)
            if self._labelled.is_scored(field, key):
                place = child_pointer(pointer, key) if key in answer else None
                yield from self._compare(label.get(key, member.default), answer.get(key), member, place)
                if place is None:
                    has_all = label.get(key) in (None, [])
                    yield Verdict(member, has_all, None, child_pointer(pointer, key), is_on_completeness=True)
            elif key in answer:
                self.unscored.add(member.name)

    def _compare_lists(
        self, label: list[Any], answer: list[Any], field: ScoredField, pointer: str
    ) -> Iterator[Verdict]:
        if field.tuple_length:
            partners = {index: index for index in range(min(len(label), len(answer)))}
        else:
            partners = pair_items(self._contents(answer, field), self._contents(label, field))
        for index, item in enumerate(answer):
            place = child_pointer(pointer, index)
            if index in partners:
                yield from self._compare(label[partners[index]], item, field.item(index), place)
            elif not isinstance(label, _OpenList):
                yield from self._invented(item, field.item(index), place)
        for index in sorted(set(range(len(label))) - set(partners.values())):
            yield from self._missed(label[index], field.item(index))

    def _contents(self, items: list[Any], field: ScoredField) -> list[list[int]]:
        """Describe each item by the meanings of its scalars, so that items which mean the same look the same."""
        contents = []
        for item in items:
            scalars = self._scalars(item, field.item(0), with_unchecked=True)
            meanings = [(inner.name, inner.meaning(value)) for inner, _, value in scalars]
            contents.append(sorted(self._token(name, meaning) for name, meaning in meanings if meaning is not None))
        return contents

    def _token(self, field_name: str, meaning: Hashable) -> int:
        """A number that stands for this meaning in this field. `pair_items` takes only JSON data."""
        return self._tokens.setdefault((field_name, meaning), len(self._tokens))

    def _missed(self, label: Any, field: ScoredField) -> Iterator[Verdict]:
        if label is not None:
            for inner, _, value in self._scalars(label, field):
                yield Verdict(inner, right=False, expected=value)

    def _invented(self, answer: Any, field: ScoredField, pointer: str) -> Iterator[Verdict]:
        for inner, place, value in self._scalars(answer, field, pointer):
            yield Verdict(inner, right=False, expected=None, pointer=place, value=value)

    def _scalars(
        self, value: Any, field: ScoredField, pointer: str = "", *, with_unchecked: bool = False
    ) -> Iterator[tuple[ScoredField, str, Any]]:
        """Yield the field, the pointer and the value of each scalar that is judged."""
        inside = partial(self._scalars, with_unchecked=with_unchecked)
        if isinstance(value, _Unchecked):
            yield from inside(value.value, field, pointer) if with_unchecked else ()
        elif isinstance(value, dict):
            for key, member in value.items():
                if self._labelled.is_scored(field, key):
                    yield from inside(member, field.member(key), child_pointer(pointer, key))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from inside(item, field.item(index), child_pointer(pointer, index))
        else:
            yield field, pointer, value

    def _with_confidences(self, verdicts: list[Verdict], evidence: Mapping[str, Evidence]) -> Iterator[Verdict]:
        """Give each verdict the confidence of its value.

        Evidence describes what the model wrote, and a set or a validator can reorder that. So if the evidence at a
        pointer is for another value, the same value is looked for in the rest of its field.
        """
        fields = {_without_indexes(verdict.pointer): verdict.field for verdict in verdicts if verdict.pointer}
        pointers: defaultdict[tuple[str, Hashable], list[str]] = defaultdict(list)
        for pointer, found in evidence.items():
            field = fields.get(_without_indexes(pointer))
            if field:
                pointers[field.name, field.meaning(found.value)].append(pointer)

        for verdict in verdicts:
            place = verdict.pointer
            same_value = pointers[verdict.field.name, verdict.field.meaning(verdict.value)]
            if place is not None and same_value and place not in same_value:
                place = same_value[0]
            if place is not None and place in evidence:
                yield replace(verdict, pointer=place, confidence=evidence[place].confidence)
            else:
                yield verdict


def _is_checked(label: _OpenObject, key: str) -> bool:
    return key in label and not isinstance(label[key], _Unchecked)


def _without_indexes(pointer: str) -> tuple[str, ...]:
    return tuple("*" if step.isdecimal() else step for step in split_pointer(pointer))
