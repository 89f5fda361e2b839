"""Checks the labels before any request is made, and notes which fields they cover.

A label need not be a valid value, since it may leave out the fields that nobody labelled. But a misspelt key, or an
ambiguous date, would count against every model without a sign. So whatever no answer could match is an error.
"""

from __future__ import annotations

import math
from datetime import date, time
from decimal import Decimal
from typing import Any

from jsonrail._evaluation._fields import ScoredField
from jsonrail._types._errors import ConfigError
from jsonrail._types._label import Label
from jsonrail_schema._for_sdk import abbreviate, child_pointer, type_of

_SPELLINGS = {"date": "2026-01-31", "time": "14:30:00", "date-time": "2026-01-31T14:30:00"}
_MAX_DEPTH = 128


class LabelledFields:
    """The fields for which at least one label gives something, by what it gives."""

    def __init__(self, root: ScoredField) -> None:
        self._root = root
        self._all: set[str] = set()
        self._objects: set[str] = set()
        self._scalars: set[str] = set()

    def add(self, label: Any, example: str) -> None:
        """Check and note one label. `example` names it in an error."""
        self._add(label.value if isinstance(label, Label) else label, self._root, "", example)

    def is_scored(self, parent: ScoredField, key: str) -> bool:
        """Whether a member is judged. It is not if the labels spell out its object, and none of them has its key."""
        if key not in parent.declared_keys or parent.name not in self._objects:
            return True
        return parent.member(key).name in self._all

    def holds_scalars(self, field: ScoredField) -> bool:
        return field.name in self._scalars

    def _add(self, label: Any, field: ScoredField, pointer: str, example: str) -> None:
        problem = _problem(label, field)
        if pointer.count("/") > _MAX_DEPTH:
            problem = f"It is nested over {_MAX_DEPTH} levels deep."
        if problem:
            raise ConfigError(
                f"The label of {example} does not fit the output. {problem}",
                pointer=pointer or None,
                hint="Write the label as the JSON of a right answer, with null for a value that is absent.",
            )

        self._all.add(field.name)
        if isinstance(label, dict):
            self._objects.add(field.name)
            for key, member in label.items():
                self._add(member, field.member(key), child_pointer(pointer, key), example)
        elif isinstance(label, list):
            # An empty list is a label for its items too: it says that there are none.
            for index, item in enumerate(label or [None]):
                self._add(item, field.item(index), child_pointer(pointer, index), example)
        elif label is not None or not (field.admits("object") or field.admits("array")):
            self._scalars.add(field.name)


def _problem(label: Any, field: ScoredField) -> str | None:
    """Say why no answer could match this part of a label, without looking inside its members."""
    if isinstance(label, dict | list):
        if not field.admits(type_of(label)):
            return f"The output has no {type_of(label)} here."
        if isinstance(label, dict):
            return _unknown_key(label, field)
        return None
    if isinstance(label, float | Decimal) and not math.isfinite(label):
        return f"{label} is not a JSON value."
    return _scalar_problem(label, field)


def _unknown_key(label: dict[str, Any], field: ScoredField) -> str | None:
    for key in label:
        if not field.admits_key(key):
            return f"The key {abbreviate(key)} is not among {abbreviate(list(field.declared_keys), 200)}."
    return None


def _scalar_problem(label: Any, field: ScoredField) -> str | None:
    meaning = field.meaning(label)
    if meaning is None:
        return None
    if field.choices is not None:
        scalars = [choice for choice in field.choices if not isinstance(choice, dict | list)]
        if meaning in map(field.meaning, scalars):
            return None
        return f"{abbreviate(label)} is not among {abbreviate(field.choices, 200)}."

    if isinstance(meaning, date | time):
        return None
    if isinstance(label, str) and isinstance(meaning, str) and (readings := field.readings(label)):
        return f"{abbreviate(label)} is ambiguous. Write it as {' or '.join(map(str, readings))}."
    if isinstance(meaning, str) and field.moment_format:
        return f'{abbreviate(label)} is not a {field.moment_format} such as "{_SPELLINGS[field.moment_format]}".'
    if isinstance(meaning, str) and field.wants_number:
        return f"{abbreviate(label)} is not a number such as 1234.5."
    if isinstance(meaning, str) and type_of(label) == "number":
        return f"{label} must be in quotes, since the field is text and a number does not keep its spelling."
    json_type = "integer" if isinstance(meaning, Decimal) else type_of(label)
    if field.admits(json_type) or (isinstance(meaning, str) and field.admits("string")):
        return None
    return f"{abbreviate(label)} is of a type that the output does not have here."
