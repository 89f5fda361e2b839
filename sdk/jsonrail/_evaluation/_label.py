"""The file that holds labels, and how a label is laid over a model's answer or over another label."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from jsonrail._evidence._agreement import pair_items
from jsonrail._types._errors import ConfigError
from jsonrail._types._label import Label, places
from jsonrail_schema._for_sdk import child_pointer, equality_key, exact_number, holders

T = TypeVar("T")

FORMAT = "jsonrail-labels"
VERSION = 1
#: It stands for a key that an object does not have, or for an answer that there is not.
ABSENT: Any = object()


def load_labels(path: str | PathLike[str]) -> list[Label]:
    """Read the file that the review page of `jsonrail batch --html` saves.

    Raises:
        ConfigError: The file cannot be read, is no file of labels, or comes from a later release.
    """
    hint = "Give the file that the review page saves."
    try:
        stored = json.loads(Path(path).read_bytes(), parse_float=exact_number)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.", hint="Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.", hint=hint) from error
    match stored:
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise ConfigError(f"{path} was written by a newer jsonrail.", hint="Upgrade jsonrail.")
        case {"format": name, "version": 1, "labels": list(entries)} if name == FORMAT:
            return [_label(entry, f"Label {number} of {path}") for number, entry in enumerate(entries, 1)]
    raise ConfigError(f"{path} is not a file of labels.", hint=hint)


def _label(entry: Any, name: str) -> Label:
    hint = 'Write it as {"id": 7, "value": {"city": "Oslo"}, "checked": ["/city"]}.'
    if not (isinstance(entry, dict) and {"value"} <= entry.keys() <= {"id", "input", "value", "checked"}):
        raise ConfigError(f'{name} must have "value", and may have only "id", "input" and "checked" too.', hint=hint)
    checked = entry.get("checked", list(places(entry["value"])))
    if not (isinstance(checked, list) and all(isinstance(each, str) and each[:1] in "/" for each in checked)):
        raise ConfigError(f'{name} must have a list of JSON Pointers in "checked".', hint=hint)
    return Label(id=entry.get("id"), value=entry["value"], checked=frozenset(checked), input=entry.get("input"))


def touched(label: Label) -> set[str]:
    """Return a label's checked places, and all that hold one."""
    return {holder for pointer in label.checked for holder in holders(pointer)}


def paired(items: list[Any], others: list[Any]) -> dict[int, int]:
    """Pair the items of two versions of a list. A scalar that has no equal is taken for a correction of another."""
    return pair_items([[item] for item in items], [[other] for other in others])


class Overlay:
    """A model's answer, with a label's checked values in place of its own.

    A list has the label's items first, so the label's pointers hold in the new value too.
    """

    def __init__(self, label: Label, answer: Any) -> None:
        self.checked = label.checked
        self._touched = touched(label)
        #: For each place that still has the model's value, where that stands in the answer.
        self._origins: dict[str, str] = {}
        #: The unchecked places that the answer lacks. An earlier answer had them, and no evidence speaks for them.
        self.unsupported: list[str] = []
        self.value = self._merged(label.value, "", answer, "")

    def moved(self, by_pointer: Mapping[str, T]) -> dict[str, T]:
        """Move what is known of the answer's values to their new pointers. That of a replaced value is dropped."""
        return {new: by_pointer[old] for new, old in self._origins.items() if old in by_pointer}

    def _merged(self, label: Any, pointer: str, answer: Any, origin: str) -> Any:
        if pointer not in self._touched and answer is not ABSENT:
            self._origins |= {pointer + place: origin + place for place in places(answer)}
            return answer
        if isinstance(label, dict):
            return self._merged_object(label, pointer, answer, origin)
        if isinstance(label, list):
            return self._merged_list(label, pointer, answer, origin)
        if pointer not in self.checked:
            self.unsupported.append(pointer)
        elif answer is not ABSENT and equality_key(label) == equality_key(answer):
            self._origins[pointer] = origin
        return label

    def _merged_object(self, label: dict[str, Any], pointer: str, answer: Any, origin: str) -> dict[str, Any]:
        members = answer if isinstance(answer, dict) else {}
        merged = {}
        for key in members | label:
            place = child_pointer(pointer, key)
            # Whoever has the last word on a key may say that it is absent.
            if key in (label if place in self._touched or members is not answer else members):
                merged[key] = self._merged(label.get(key), place, members.get(key, ABSENT), child_pointer(origin, key))
        return merged

    def _merged_list(self, label: list[Any], pointer: str, answer: Any, origin: str) -> list[Any]:
        items = answer if isinstance(answer, list) else []
        partners = paired(label, items)
        self._origins[pointer] = origin
        merged = []
        for index, item in enumerate(label):
            partner = items[partners[index]] if index in partners else ABSENT
            place = child_pointer(pointer, index)
            merged.append(self._merged(item, place, partner, child_pointer(origin, partners.get(index, ""))))
        if pointer not in self.checked:
            for index in sorted(set(range(len(items))) - set(partners.values())):
                place = child_pointer(pointer, len(merged))
                merged.append(self._merged(None, place, items[index], child_pointer(origin, index)))
        return merged


def combined(first: Label, second: Label, name: str) -> Label:
    """Return one label that has all that two labels of an input have checked. `name` names them in an error.

    Raises:
        ConfigError: They contradict each other.
    """
    # The label on top decides the order of a list, and brings back any item that only the other has removed.
    for top, below in permutations(sorted([first, second], key=_checked_lists, reverse=True)):
        value = Overlay(top, below.value).value
        present = set(places(value))
        # The other label holds too if laying it over that value would neither replace nor add anything.
        moved = Overlay(below, value).moved({pointer: pointer for pointer in present})
        # A null and an absent key say the same.
        replaced = set(places(value, with_nulls=False)) - set(moved.values())
        added = below.checked.intersection(places(below.value, with_nulls=False)) - moved.keys()
        if not (disputed := replaced | added):
            kept = {moved[pointer] for pointer in below.checked & moved.keys()}
            absent = below.checked - moved.keys() - present
            return replace(top, value=value, checked=top.checked | kept | absent)
    raise ConfigError(
        f"{name} differ in {min(disputed) or 'their value'}.",
        hint="Make them agree, or use only one. A page or a table has the labels of the run that wrote it.",
    )


def _checked_lists(label: Label) -> int:
    return len(label.checked & {holder for place in places(label.value) for holder in holders(place)[:-1]})
