"""The fields of an output: what a schema says about each, and when two values of one field are the same."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

from jsonrail._outputs._output import compile_output
from jsonrail._outputs._walker import applicable_nodes, leaves, member_nodes
from jsonrail._sources import read_dates, read_datetimes, read_numbers, read_times
from jsonrail._types._errors import ConfigError
from jsonrail._types._outputs import Tagged
from jsonrail_schema._for_sdk import Node, child_pointer, dumps, exact_decimal, exact_number, formats

#: The type of each format for dates and times, and the function that reads its ordinary spellings.
_MOMENTS: dict[str | None, tuple[type[date | time], Callable[[str], Sequence[date | time]]]] = {
    "date": (date, read_dates),
    "time": (time, read_times),
    "date-time": (datetime, read_datetimes),
}

#: Those formats demand a time zone, so a Python type that does not has a pattern instead.
_FORMAT_OF_PATTERN: dict[str | None, str] = {
    formats.TIME_PATTERN: "time",
    formats.NAIVE_TIME_PATTERN: "time",
    formats.DATETIME_PATTERN: "date-time",
    formats.NAIVE_DATETIME_PATTERN: "date-time",
}
#: The marks that divide a sentence or end an abbreviation. In "1.5", ".5" and "14:30" they are part of a number.
#: A comma before four digits is no thousands separator, and more likely stands before a postcode or a year.
_PUNCTUATION = re.compile(r"[.,;:\u3001\u3002](?!\d)|(?<=[^\W\d])[.,;:]|,(?=\d{4})")
#: A number may have a currency before it, and a unit after it. "#DIV/0!", "Err:502" and "<5" are no numbers.
_NOT_BEFORE_A_NUMBER = re.compile(r"\D*[#:<>\u2264\u2265]")


class ScoredField:
    """A place in the output, with all the items of a list, or all the entries of a map, taken as one.

    Its `name` is a JSON Pointer with `*` for any index or undeclared key, as in `/lines/*/price`. The branches of a
    union are pooled, so a field admits whatever one of them admits.
    """

    def __init__(self, name: str, nodes: Iterable[Node], *, exact: bool, has_defaults: bool) -> None:
        self.name = name
        self._exact = exact
        self._has_defaults = has_defaults
        self.nodes = tuple(applicable_nodes(nodes))
        self._leaves = leaves(self.nodes)
        self._strings = [node for node in self._leaves if node.types is None or "string" in node.types]
        self.declared_keys = dict.fromkeys(key for node in self.nodes for key in node.properties)
        self.required_keys = {key for node in self.nodes for key in node.required}
        self._children: dict[tuple[str, tuple[Node, ...]], ScoredField] = {}

    def member(self, key: str) -> ScoredField:
        step = key if key in self.declared_keys else "*"
        return self._child(step, member_nodes(self.nodes, key))

    def item(self, index: int) -> ScoredField:
        step = str(index) if index < self.tuple_length else "*"
        return self._child(step, member_nodes(self.nodes, index))

    @property
    def tuple_length(self) -> int:
        """How many of the first items have a meaning of their own, and so must be compared by position."""
        return max((len(node.prefix_items) for node in self.nodes), default=0)

    @property
    def default(self) -> Any:
        """What a value has here if its key is left out. Pydantic fills in defaults, and a JSON Schema does not."""
        if self._has_defaults:
            for node in self.nodes:
                if node.default:
                    return node.default[0]
        return None

    @property
    def choices(self) -> list[Any] | None:
        """The only values that the field can have, apart from null. It is `None` if they are not listed."""
        listed = [node for node in self._leaves if node.types != frozenset({"null"})]
        if not listed or any(node.enum is None for node in listed):
            return None
        return [choice for node in listed for choice in node.enum or ()]

    @property
    def moment_format(self) -> str | None:
        """The format "date", "time" or "date-time", if every string that the field admits has it."""
        found = {node.format or _FORMAT_OF_PATTERN.get(node.pattern) for node in self._strings}
        if len(found) == 1 and found <= _MOMENTS.keys():
            return found.pop()
        return None

    @property
    def wants_number(self) -> bool:
        """Whether the field is a number and not free text. A `Decimal` also admits a string, under a pattern."""
        return bool(self._leaves) and self.admits("integer") and all(node.pattern for node in self._strings)

    def admits(self, json_type: str) -> bool:
        return not self._leaves or any(node.types is None or json_type in node.types for node in self._leaves)

    def admits_key(self, key: str) -> bool:
        """Whether a model can write this key. An object that declares keys gets no others unless its schema says so."""
        if not self.declared_keys:
            return True
        return any(not inner.never for inner in member_nodes(self.nodes, key))

    def meaning(self, value: Any) -> Hashable:
        """Reduce a scalar to a key that is equal for two values that mean the same. No value at all gives `None`.

        A number, a date or a time is compared by what it stands for, so "1,234.50" in a number's field is 1234.5.
        """
        if value is None:
            return None
        if isinstance(value, bool):
            return ("boolean", value)  # In Python, True equals 1.
        if not isinstance(value, str):
            if self.admits("integer"):
                return exact_decimal(value)
            value = dumps(value)

        readings = self.readings(value)
        if len(readings) == 1:
            return readings[0]
        if self._exact or _folded(value) in self._confusable:
            return str(value)
        return _folded(value) or None

    @cached_property
    def _confusable(self) -> set[str]:
        """What is left of those members of an enum that only case or punctuation tells apart, as "mW" and "MW"."""
        members = {choice for node in self.nodes for choice in node.enum or () if isinstance(choice, str)}
        # A blank member must stay apart from null, which is what a blank text means otherwise.
        counts = Counter(["", *map(_folded, members)] if self.admits("null") else map(_folded, members))
        return {folded for folded, count in counts.items() if count > 1}

    def readings(self, text: str) -> Sequence[Decimal | date | time]:
        """What a string may stand for, if the field is a number, a date or a time. Its standard spelling wins."""
        if self.wants_number:
            with suppress(InvalidOperation):
                if Decimal(text).is_finite():
                    return [Decimal(text)]
            return [] if _NOT_BEFORE_A_NUMBER.match(text) else read_numbers(text)
        if self.moment_format:
            kind, read_other_spellings = _MOMENTS[self.moment_format]
            with suppress(ValueError):
                return [kind.fromisoformat(text.strip().upper())]
            return read_other_spellings(text)
        return []

    def standard(self, label: Any) -> Any:
        """Spell a label as a right answer would be: 1234.5 for "1.234,50", and an enum's member in its own case."""
        if isinstance(label, dict):
            return {key: self.member(key).standard(member) for key, member in label.items()}
        if isinstance(label, list):
            return [self.item(index).standard(item) for index, item in enumerate(label)]
        if label is None:
            return [] if self.admits("array") and not self.admits("null") else None
        meaning = self.meaning(label)
        for choice in self.choices or ():
            if not isinstance(choice, dict | list) and self.meaning(choice) == meaning:
                return choice
        if isinstance(meaning, date | time):
            return label if label[:19] == meaning.isoformat()[:19] else meaning.isoformat()
        if isinstance(meaning, Decimal) and isinstance(label, str):
            if self.admits("string"):
                return format(meaning, "f")
            return int(meaning) if meaning == meaning.to_integral_value() else exact_number(str(meaning))
        return label if isinstance(label, str) or not isinstance(meaning, str) else dumps(label)

    def without_absent_keys(self, label: Any) -> Any:
        """A label's null says that a value is absent, which some fields can say only by leaving out their key."""
        if isinstance(label, list):
            return [self.item(index).without_absent_keys(item) for index, item in enumerate(label)]
        if not isinstance(label, dict):
            return label
        return {
            key: self.member(key).without_absent_keys(member)
            for key, member in label.items()
            if member is not None or key in self.required_keys or self.member(key).admits("null")
        }

    def _child(self, step: str, nodes: Iterable[Node]) -> ScoredField:
        key = (step, tuple(nodes))
        if key not in self._children:
            name = child_pointer(self.name, step)
            self._children[key] = ScoredField(name, key[1], exact=self._exact, has_defaults=self._has_defaults)
        return self._children[key]


def _folded(text: str) -> str:
    """Take out the differences of case, spacing, punctuation and Unicode form. Punctuation alone stays."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(_PUNCTUATION.sub(" ", text).split() or text.split())


def root_field(output: Any, *, exact: bool = False) -> ScoredField:
    """Return the field that stands for the whole value of an output."""
    if isinstance(output, Tagged):
        raise ConfigError("A Tagged output has no fields to judge.", hint="Evaluate the type inside its tag.")
    compiled = compile_output(output)
    return ScoredField("", [compiled.tree], exact=exact, has_defaults=compiled.is_python_type)
