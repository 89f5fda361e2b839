"""What the schema says about a document as a whole, before any of it has been checked."""

from __future__ import annotations

import re
from functools import cached_property

from jsonrail._guard.syntax._tokens import CURLY_DOUBLE_QUOTES, LITERALS
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._shapes import Shape
from jsonrail_schema import Plan

_JSON_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")


class RootSchema:
    """Answers a reader's questions about the values that a whole document may have."""

    def __init__(self, compiled: JsonOutput, plan: Plan | None) -> None:
        self._slot = compiled.shapes.root
        self._schema = compiled.schema
        self._plan = plan

    def allows(self, json_type: str) -> bool:
        """Whether the caller's schema allows a value of this type."""
        return bool(self._slot.of(json_type))

    def may_be_written_as(self, json_type: str) -> bool:
        """Whether the text may have this type, in the caller's shape or in the one that was sent."""
        return self.allows(json_type) or bool(self._plan and self._plan.starts_as(json_type))

    @cached_property
    def _labels(self) -> list[str]:
        return [label for shape in self._slot.strings for label in shape.words or ()]

    def bare_label(self, text: str, *, coerce: bool) -> str | None:
        """Return the label that the text is, written without quotes or in curly ones, and perhaps with a full stop.

        Without `coerce`, the case must match, and text that is valid JSON of another type is no label.
        """
        for label in (text, text.removesuffix(".").strip(CURLY_DOUBLE_QUOTES)):
            if coerce and label.casefold() in map(str.casefold, self._labels):
                return label
            if label in self._labels and not _JSON_SCALAR.fullmatch(label):
                return label
        return None

    def has_longer_label(self, start: str) -> bool:
        return any(len(label) > len(start) and label.casefold().startswith(start.casefold()) for label in self._labels)

    def is_whole_literal(self, word: str) -> bool:
        """Whether the word is true, false or null, and the schema allows that value."""
        if word not in LITERALS:
            return False
        value = LITERALS[word]
        shapes = self._slot.of("null" if value is None else "boolean")
        return any(shape.fault(value) is None for shape in shapes)

    def is_whole_number(self, digits: str) -> bool:
        """Whether an integer is allowed, and no number that starts with it is. That holds for a rating from 1 to 5."""
        shapes = self._slot.numbers
        if not any(shape.fault(int(digits)) is None for shape in shapes):
            return False
        if "enum" in self._schema:
            spellings = map(str, self._schema["enum"])
            return not any(spelling != digits and spelling.startswith(digits) for spelling in spellings)
        return all(_has_no_room_for_digit(shape, int(digits)) for shape in shapes)


def _has_no_room_for_digit(shape: Shape, number: int) -> bool:
    """Whether a shape takes only integers, and one more digit would exceed its maximum."""
    fraction_fault = shape.fault(0.5)
    if number < 0 or fraction_fault is None or fraction_fault.keyword != "type":
        return False
    fault = shape.fault(max(number, 1) * 10)
    return fault is not None and fault.keyword in ("maximum", "exclusiveMaximum")
