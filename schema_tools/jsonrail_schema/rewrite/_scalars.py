"""Value constraints and enums: which the server gets, and which are put in words."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from jsonrail_schema.flattening._changes import Change, Kind
from jsonrail_schema.flattening._flat import Flat
from jsonrail_schema.grammars import estimate_cost, rewrite_pattern
from jsonrail_schema.reading._keywords import assertions
from jsonrail_schema.reading._tree import BOUNDS, Node
from jsonrail_schema.rewrite._budget import STRING, Budget, enum_price
from jsonrail_schema.rewrite._formats import format_hint
from jsonrail_schema.rewrite._targets import Target
from jsonrail_schema.rewrite._wire import Items, Leaf, Pairs, Slots, Wire
from jsonrail_schema.values._values import Number, dumps, exact_decimal, type_of
from jsonrail_schema.values._words import describe_choices, describe_rule, sentence

#: Characters that some compilers can write only escaped, and others not at all.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_ESCAPED = re.compile(rf'["\\\t\n\r]|{_UNWRITABLE.pattern}')
_PAIR_COUNTS = {"minProperties": "minItems", "maxProperties": "maxItems"}
#: OpenAI's limit on the characters of an enum that has more than 250 values.
_LONG_ENUM = 15_000
_LISTED = 5_000
#: In states: as much as four more keys.
_DEAR_ENUM = 180
#: Each pattern takes milliseconds to rewrite, and the server longer to compile.
_MAX_PATTERNS = 100


def is_awkward(text: str, target: Target) -> bool:
    return bool((_UNWRITABLE if target.escapes else _ESCAPED).search(text))


def fresh(name: str, *taken: Collection[str]) -> str:
    """`name`, numbered if need be."""
    number, found = 1, name
    while any(found in names for names in taken):
        # Counting on from the size keeps many clashes of one name from taking quadratic time.
        number = number + 1 if number != 9 else max(sum(map(len, taken)), 10)
        found = f"{name}_{number}"
    return found


def alias(text: str, taken: Collection[str]) -> str:
    """A readable stand-in that needs no escape."""
    return fresh(_ESCAPED.sub(lambda match: {'"': "'", "\\": "/"}.get(match[0], " "), text), taken)


def _portable(number: Number, largest: int) -> int | float | None:
    """The number, if every server reads and writes it with these very digits."""
    value = exact_decimal(number)
    if not value.is_finite() or value.copy_abs() > largest or (value and value.adjusted() < -4):
        return None
    if type_of(value) == "integer":
        return int(value)
    return float(value) if exact_decimal(float(value)) == value else None


def _is_portable(value: Any, target: Target) -> bool:
    if isinstance(value, str):
        return not is_awkward(value, target)
    if isinstance(value, dict | list):
        members = [*value, *value.values()] if isinstance(value, dict) else value
        return all(_is_portable(member, target) and not isinstance(member, float | Decimal) for member in members)
    return value is None or isinstance(value, bool) or _portable(value, 2**53) is not None


def _counts(pattern: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"(\d{1,9}),?\}", pattern)]


class Constraints:
    def __init__(self, target: Target, budget: Budget) -> None:
        self._target = target
        self._budget = budget
        self._repeats: dict[Node, float] = {}
        self._patterns: set[str] = set()
        self.changes: dict[Change, None] = {}

    def note(self, flat: Flat, kind: Kind, keyword: str, message: str) -> None:
        self.changes[Change(flat.origin(keyword), kind, keyword, message)] = None

    def loosen(self, wire: Wire, flat: Flat, keyword: str, predicate: str) -> None:
        self.note(flat, "client", keyword, predicate)
        wire.words.append(sentence(predicate))

    def apply(self, wire: Wire, flat: Flat, copies: int) -> None:
        """Give the server each constraint of `flat` that it can enforce on `wire`, and the model the others."""
        wanted = assertions(flat)
        wanted.pop("required", None)
        if flat.min_properties <= len(flat.required):
            wanted.pop("minProperties", None)
        if isinstance(wire, Slots):
            # Its positions say both, unless the list goes on after them.
            if flat.min_items <= len(flat.prefix_items):
                wanted.pop("minItems", None)
            if flat.items and flat.items.never:
                wanted.pop("maxItems", None)
        # Of a string's constraints a server may take only one, so the most telling go first.
        for keyword in sorted(wanted, key=lambda keyword: (keyword != "pattern", keyword != "format")):
            name = _PAIR_COUNTS.get(keyword, keyword) if isinstance(wire, Pairs) else keyword
            value = self._sendable(wire, flat, name, wanted[keyword], copies)
            hint = format_hint(keyword, wanted[keyword])
            if hint:
                wire.words.append(hint)
            if value is None:
                predicate = describe_rule(keyword, wanted[keyword])
                self.note(flat, "client", keyword, predicate)
                if not hint:
                    wire.words.append(sentence(predicate))
                continue
            wire.keywords[name] = value
            if keyword == "pattern" and value != flat.pattern:
                self.note(flat, "rewritten", keyword, "is anchored, and its classes are spelled out")

    def _sendable(self, wire: Wire, flat: Flat, keyword: str, value: Any, copies: int) -> Any:
        target = self._target
        if flat.kind == "string" and not target.combines and wire.keywords.keys() & {"pattern", "format"}:
            return None
        if keyword == "pattern":
            return self._pattern(value, copies)
        if keyword == "format":
            return value if value in target.formats else None
        if keyword not in target.keywords:
            return None
        if keyword in BOUNDS or keyword == "multipleOf":
            if flat.kind != "integer" and not target.fractions:
                return None
            # A multiple takes a state for each remainder.
            if keyword == "multipleOf" and len(exact_decimal(value).as_tuple().digits) > 4:
                return None
            return _portable(value, target.max_bound)
        if not isinstance(wire, Leaf | Items | Pairs):
            return None
        below = self._nested_repeats(flat, 0) if target.multiplies_counts and value > 1 else 1
        return value if value * below <= target.max_count else None

    def _pattern(self, pattern: str, copies: int) -> str | None:
        flavour = self._target.patterns
        if not flavour or (pattern not in self._patterns and len(self._patterns) >= _MAX_PATTERNS):
            return None
        self._patterns.add(pattern)
        plain = rewrite_pattern(pattern, "plain")
        if not plain or max(_counts(plain), default=0) > self._target.max_repeat:
            return None
        # Some compilers match a pattern against the JSON text. It means the same there only if it admits no escape.
        if flavour != "plain" and rewrite_pattern(pattern, "xgrammar") != plain:
            return None
        if self._budget.left("states") < math.inf:
            price = 2 * estimate_cost(plain[1:-1]).states - STRING
            if not self._budget.take(states=copies * max(price, 0)):
                return None
        return rewrite_pattern(pattern, flavour)

    def _nested_repeats(self, node: Node, depth: int) -> float:
        """The largest product of the counts that could be sent below a node."""
        if node not in self._repeats:
            self._repeats[node] = math.inf
            if depth < 40:
                below = (self._own_repeats(each) * self._nested_repeats(each, depth + 1) for each in node.children())
                self._repeats[node] = max(below, default=1.0)
        return self._repeats[node]

    def _own_repeats(self, node: Node) -> int:
        counts = [node.min_length, node.max_length] if "maxLength" in self._target.keywords else []
        counts += node.min_items, node.max_items, node.min_properties, node.max_properties
        counts += _counts(node.pattern or "") if self._target.patterns else ()
        return max((count for count in counts if count and count <= self._target.max_count), default=1)

    def enum(self, flat: Flat, copies: int, *, one_type: bool = False) -> list[Leaf]:
        """One leaf for each type among the values. With `one_type`, those that are not strings get aliases."""
        target = self._target
        groups: dict[str, list[Any]] = {}
        awkward = []
        for value in flat.enum or ():
            kind = "number" if type_of(value) == "integer" else type_of(value)
            writable = kind in target.enum_types or kind in ("null", "boolean")
            if writable and _is_portable(value, target) and (kind == "string" or not one_type):
                groups.setdefault(kind, []).append(_portable(value, 2**53) if kind == "number" else value)
            else:
                awkward.append(value)
        aliases = {}
        taken = set(groups.get("string", ()))
        for value in awkward:
            name = alias(value if isinstance(value, str) else dumps(value), taken)
            taken.add(name)
            aliases[name] = value
            groups.setdefault("string", []).append(name)
        return [self._leaf(flat, kind, values, aliases, copies) for kind, values in groups.items()]

    def _leaf(self, flat: Flat, kind: str, values: list[Any], aliases: dict[str, Any], copies: int) -> Leaf:
        whole = kind == "number" and all(isinstance(value, int) for value in values)
        leaf = Leaf("integer" if whole else kind, aliases=aliases if kind == "string" else {})
        if kind == "null" or (kind == "boolean" and len(values) == 2):
            return leaf
        texts = [value if isinstance(value, str) else dumps(value) for value in values]
        characters = sum(map(len, texts))
        affordable = len(values) <= 250 or characters <= _LONG_ENUM or self._target.anything is not None
        states = copies * max(enum_price(values) - STRING, 0) if self._budget.left("states") < math.inf else 0
        if (
            kind in self._target.enum_types
            and affordable
            and not (self._target.lean and states > _DEAR_ENUM)
            and self._budget.take(enum_values=len(values), characters=characters, states=states)
        ):
            leaf.enum = values
        else:
            self.note(flat, "client", "enum", f"must be {describe_choices(values, 5)}")
            leaf.words.append(sentence(f"must be {describe_choices(values, _LISTED)}"))
        if leaf.aliases:
            self.note(
                flat, "rewritten", "enum", "has values that the server cannot write; plain strings stand for them"
            )
            leaf.words += [f"{dumps(name)} stands for {dumps(value)}." for name, value in aliases.items()]
        return leaf
