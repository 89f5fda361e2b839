"""Value constraints, such as bounds and patterns: which the server gets, and which are put in words."""

from __future__ import annotations

import math
import re
from typing import Any

from jsonrail_schema._flattening._flat import Flat
from jsonrail_schema._grammars._cost import estimate_cost
from jsonrail_schema._grammars._regexes import rewrite_pattern
from jsonrail_schema._reading._keywords import BOUNDS, assertions
from jsonrail_schema._reading._node import Node
from jsonrail_schema._rewrite._formats import format_hint
from jsonrail_schema._rewrite._targets import Target
from jsonrail_schema._rewrite._wire import Array, Leaf, Pairs, TupleRecord, Wire
from jsonrail_schema._rewrite.lowering._budget import STRING_PRICE, Budget
from jsonrail_schema._rewrite.lowering._report import ChangeReport
from jsonrail_schema._rewrite.lowering._spelling import portable_number
from jsonrail_schema._values._values import Number, exact_decimal
from jsonrail_schema._values._words import describe_rule, sentence

#: A map that is sent as a list of pairs has as many items as the map has keys.
_PAIR_COUNTS = {"minProperties": "minItems", "maxProperties": "maxItems"}
#: Of a string's constraints a server may take only one, so the most specific go first.
_PRIORITY = {"pattern": 0, "format": 1}
#: Each pattern takes milliseconds to rewrite, and the server longer to compile.
_MAX_PATTERNS = 100
#: `multipleOf` takes a state for each remainder.
_MAX_DIVISOR_DIGITS = 4
#: Counts that are nested deeper are taken to multiply past any limit.
_MAX_COUNT_DEPTH = 40


def _repeat_counts(pattern: str) -> list[int]:
    """The larger number of each `{m,n}` in a pattern."""
    return [int(digits) for digits in re.findall(r"(\d{1,9}),?\}", pattern)]


def _not_implied(wire: Wire, flat: Flat) -> dict[str, Any]:
    """The constraints of `flat` that the form of `wire` does not enforce by itself."""
    wanted = assertions(flat)
    implied = {"required"}
    if flat.min_properties <= len(flat.required):
        implied.add("minProperties")
    # The positions of a tuple give both its counts, unless the list goes on after them.
    if isinstance(wire, TupleRecord) and flat.min_items <= len(flat.prefix_items):
        implied.add("minItems")
    if isinstance(wire, TupleRecord) and flat.items and flat.items.never:
        implied.add("maxItems")
    keywords = sorted(wanted, key=lambda keyword: _PRIORITY.get(keyword, len(_PRIORITY)))
    return {keyword: wanted[keyword] for keyword in keywords if keyword not in implied}


class ConstraintWriter:
    """Decides on the value constraints of one schema."""

    def __init__(self, target: Target, budget: Budget, report: ChangeReport) -> None:
        self._target = target
        self._budget = budget
        self._report = report
        self._count_products: dict[Node, float] = {}
        self._patterns: set[str] = set()

    def apply(self, wire: Wire, flat: Flat, copies: int) -> None:
        """Give the server each constraint of `flat` that it can enforce on `wire`, and the model the others."""
        for keyword, value in _not_implied(wire, flat).items():
            wire_keyword = _PAIR_COUNTS.get(keyword, keyword) if isinstance(wire, Pairs) else keyword
            sendable = self._sendable(wire, flat, wire_keyword, value, copies)
            hint = format_hint(keyword, value)
            if hint:
                wire.sentences.append(hint)
            if sendable is None:
                wire.withheld[wire_keyword] = value
                predicate = describe_rule(keyword, value)
                self._report.note(flat, "client", keyword, predicate)
                if not hint:
                    wire.sentences.append(sentence(predicate))
                continue
            wire.keywords[wire_keyword] = sendable
            if keyword == "pattern" and sendable != value:
                self._report.note(flat, "rewritten", keyword, "is anchored, and its classes are spelled out")
        if flat.kind == "string" and not (self._target.line_breaks or flat.format or "pattern" in wire.keywords):
            self._report.note(flat, "narrowed", "type", "cannot hold a line break or a tab on this server")

    def key_pattern(self, keys: Flat, copies: int) -> str | None:
        """The pattern of a map's keys as the server takes it, or None if there is none that it takes."""
        if not (self._target.key_patterns and keys.kind == "string" and keys.pattern):
            return None
        return self._pattern(keys.pattern, copies)

    def _sendable(self, wire: Wire, flat: Flat, keyword: str, value: Any, copies: int) -> Any:
        """The value of a keyword as the server takes it, or None if it does not."""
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
            return self._number(flat, keyword, value)
        if not isinstance(wire, Leaf | Array | Pairs):
            return None
        return self._count(flat, value)

    def _number(self, flat: Flat, keyword: str, value: Number) -> int | float | None:
        if flat.kind != "integer" and not self._target.fractions:
            return None
        if keyword == "multipleOf" and len(exact_decimal(value).as_tuple().digits) > _MAX_DIVISOR_DIGITS:
            return None
        return portable_number(value, self._target.max_bound)

    def _pattern(self, pattern: str, copies: int) -> str | None:
        flavour = self._target.patterns
        if not flavour or (pattern not in self._patterns and len(self._patterns) >= _MAX_PATTERNS):
            return None
        self._patterns.add(pattern)
        plain = rewrite_pattern(pattern, "plain")
        if not plain or max(_repeat_counts(plain), default=0) > self._target.max_repeat:
            return None
        # Some compilers match a pattern against the JSON text. It means the same there only if it admits no escape.
        if flavour != "plain" and rewrite_pattern(pattern, "xgrammar") != plain:
            return None
        if self._budget.is_limited("states"):
            unanchored = plain[1:-1]
            extra_price = max(2 * estimate_cost(unanchored).states - STRING_PRICE, 0)
            if not self._budget.try_spend(states=copies * extra_price):
                return None
        return rewrite_pattern(pattern, flavour)

    def _count(self, flat: Flat, count: int) -> int | None:
        """A length or a number of items. llama.cpp and Gemini write out each repeat, so nested counts multiply."""
        repeats: float = count
        if self._target.multiplies_counts and count > 1:
            repeats *= self._count_product(flat, depth=0)
        return count if repeats <= self._target.max_count else None

    def _count_product(self, node: Node, depth: int) -> float:
        """The largest product of the counts that could be sent below a node. It is infinite in a recursion."""
        if node not in self._count_products:
            self._count_products[node] = math.inf
            if depth < _MAX_COUNT_DEPTH:
                products = [self._own_count(child) * self._count_product(child, depth + 1) for child in node.children()]
                self._count_products[node] = max(products, default=1.0)
        return self._count_products[node]

    def _own_count(self, node: Node) -> int:
        """The largest count that could be sent for the node itself."""
        counts = [node.min_items, node.max_items, node.min_properties, node.max_properties]
        if "maxLength" in self._target.keywords:
            counts += [node.min_length, node.max_length]
        if self._target.patterns and node.pattern:
            counts += _repeat_counts(node.pattern)
        return max((count for count in counts if count and count <= self._target.max_count), default=1)
