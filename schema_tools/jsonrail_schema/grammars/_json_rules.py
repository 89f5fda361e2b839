"""The JSON texts that a flat schema allows, as rules: one for each object, array and union."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.grammars._expr import (
    ANY_TEXT,
    EMPTY,
    NEVER,
    ROOT,
    Chars,
    Expr,
    Ref,
    Repeat,
    Rules,
    alt,
    literal,
    nonempty,
    one_of,
    optional,
    repeat,
    seq,
)
from jsonrail_schema.grammars._formats import FORMATS
from jsonrail_schema.grammars._json_text import CHARACTER, COUNTED_CHARACTER, as_json_text, other_than, quoted
from jsonrail_schema.grammars._numbers import NUMBER, Bound, number_between
from jsonrail_schema.grammars._regex_parser import exact_regex
from jsonrail_schema.grammars._regexes import pattern_expr
from jsonrail_schema.reading._tree import Node, walk
from jsonrail_schema.values._values import dumps, exact_decimal

Whitespace = Literal["minified", "space", "bounded"]
#: A key and its value.
Member = tuple[Expr, Expr]

_BOUNDED = optional(alt(one_of(" "), seq(one_of("\n"), repeat(one_of(" \t"), 0, 20))))
#: What follows a comma or a colon, and what stands inside brackets.
_SPACING = {"minified": (EMPTY, EMPTY), "space": (one_of(" "), EMPTY), "bounded": (_BOUNDED, _BOUNDED)}
_QUOTE = one_of('"')
_STRING = seq(_QUOTE, repeat(CHARACTER), _QUOTE)
_BOOLEAN, _NULL = alt(literal("true"), literal("false")), literal("null")
_ANYTHING = Node()
_PATTERN_WEIGHT = 3000
#: Each optional key nests one group deeper. Rust's regex parser gives up near 80 groups, and Python's near 400.
_RUST_GROUPS, _PYTHON_GROUPS = 70, 200


def least_length(root: Node) -> int:
    """A quick lower bound on the length of a regex: the keys, enum values and separators that it must spell."""
    return sum(
        sum(len(key) + 4 for key, inner in node.properties.items() if not inner.never)
        + sum(len(value) + 2 if isinstance(value, str) else 1 for value in node.enum or ())
        + 2 * (len(node.prefix_items) + bool(node.items or node.additional_properties))
        for node in walk(root)
    )


class JsonRules:
    """Lengths and item counts above `max_count` are not enforced."""

    def __init__(self, whitespace: Whitespace, max_count: int) -> None:
        if whitespace not in _SPACING:
            raise SchemaError(f"Unknown whitespace policy {whitespace!r}.", hint=f"Use one of {', '.join(_SPACING)}.")
        gap, self._padding = _SPACING[whitespace]
        self._comma, self._colon = seq(one_of(","), gap), seq(one_of(":"), gap)
        self._max_count = max_count
        self._values: dict[Node, Expr] = {}
        self._todo: list[tuple[str, Node]] = []
        #: Equal parts are one node, so that printers can name them and `_any_subset` can share them.
        self._shared: dict[tuple[Any, ...], Expr] = {}
        self.rules: Rules = {}

    def build(self, root: Node) -> Rules:
        start = self.document(root)
        return {ROOT: start} | self.rules

    def document(self, root: Node) -> Expr:
        """The expression for one schema. The rules that it needs are added to `rules`."""
        start = self._value(root)
        while self._todo:
            name, node = self._todo.pop()
            self.rules[name] = self._compound(node)
        return start

    def _value(self, node: Node | None) -> Expr:
        if node is not None and len(node.any_of) == 1:
            node = node.any_of[0]
        if node is None or (node.types is None and not node.any_of):
            node = _ANYTHING
        if node not in self._values:
            self._values[node] = self._scalar(node) or self._list_of_scalars(node) or self._rule(node)
        return self._values[node]

    def _list_of_scalars(self, node: Node) -> Expr | None:
        item = None if node.items is None or node.prefix_items else self._scalar(node.items)
        return item and self._shared.setdefault((item, node.min_items, node.max_items), self._array(node))

    def _rule(self, node: Node) -> Expr:
        name = f"{node.pointer.rpartition('/')[2][:30] or 'value'} {len(self._values)}"
        self._todo.append((name, node))
        return Ref(name)

    def _scalar(self, node: Node) -> Expr | None:
        types = node.types or frozenset()
        if node.never:
            return NEVER
        if node.enum is not None:
            return alt(*map(self._constant, node.enum))
        if "string" in types:
            return self._string(node)
        if "integer" in types:
            return self._number(node)
        return _BOOLEAN if "boolean" in types else _NULL if "null" in types else None

    def _compound(self, node: Node) -> Expr:
        if node.any_of:
            return alt(*map(self._value, node.any_of))
        if node.types is None:
            return alt(_STRING, NUMBER, _BOOLEAN, _NULL, self._array(node), self._object(node))
        return self._array(node) if "array" in node.types else self._object(node)

    def _constant(self, value: Any) -> Expr:
        if isinstance(value, str):
            return quoted(value)
        if isinstance(value, dict):
            members = [seq(quoted(key), self._colon, self._constant(item)) for key, item in value.items()]
            return self._enclosed("{}", self._joined(members))
        if isinstance(value, list | tuple):
            return self._enclosed("[]", self._joined([self._constant(item) for item in value]))
        return literal(dumps(value))

    def _number(self, node: Node) -> Expr:
        lower, upper = (
            [
                Bound(exact_decimal(value), exclusive)
                for exclusive, value in zip((False, True), pair, strict=True)
                if value is not None
            ]
            for pair in ((node.minimum, node.exclusive_minimum), (node.maximum, node.exclusive_maximum))
        )
        whole = "number" not in (node.types or ())
        return self._shared.setdefault((whole, *lower, None, *upper), number_between(lower, upper, whole=whole))

    def _string(self, node: Node) -> Expr:
        key = (node.pattern, node.format, node.min_length, node.max_length)
        if key not in self._shared:
            self._shared[key] = self._new_string(node)
        return self._shared[key]

    def _new_string(self, node: Node) -> Expr:
        low, high = self._counts(node.min_length, node.max_length)
        shape = None if node.pattern is None else pattern_expr(node.pattern, _PATTERN_WEIGHT)
        if shape is None and node.format in FORMATS:
            shape = exact_regex(FORMATS[node.format])
        if shape is None or shape is ANY_TEXT:
            if low == 0 and high is None:
                return _STRING
            return seq(_QUOTE, repeat(CHARACTER if low == 1 and high is None else COUNTED_CHARACTER, low, high), _QUOTE)
        if isinstance(shape, Repeat) and isinstance(shape.parts[0], Chars):
            highs = [limit for limit in (high, shape.high) if limit is not None]
            shape = repeat(shape.parts[0], max(low, shape.low), min(highs, default=None))
        return seq(_QUOTE, as_json_text(shape, every_escape=True), _QUOTE)

    def _counts(self, low: int, high: int | None) -> tuple[int, int | None]:
        return min(low, self._max_count), None if high is None or high > self._max_count else high

    def _array(self, node: Node) -> Expr:
        prefix = [self._value(item) for item in node.prefix_items[: node.max_items]]
        rest = self._value(node.items)
        high = None if node.max_items is None else node.max_items - len(prefix)
        low, high = self._counts(max(node.min_items - len(prefix), 0), high)
        if not prefix:
            return self._enclosed("[]", self._listed(rest, low, high))
        body = repeat(seq(self._comma, rest), low, high)
        for index, item in reversed(list(enumerate(prefix))):
            body = seq(self._comma if index else EMPTY, item, body)
            body = body if index < node.min_items else optional(body)
        return self._enclosed("[]", body)

    def _object(self, node: Node) -> Expr:
        others = node.additional_properties
        if others is None and node is not _ANYTHING:
            extra: Expr = NEVER
        else:
            extra = self._member((self._extra_key(node), self._value(others)))
        if not node.properties:
            return self._enclosed("{}", self._listed(extra, *self._counts(node.min_properties, node.max_properties)))
        required = set(node.required)
        keys = [key for key, value in node.properties.items() if not value.never]
        members = [(quoted(key), self._value(node.properties[key])) for key in keys]
        needed = [key in required for key in keys]
        more = repeat(seq(self._comma, extra))
        if not any(needed):
            body = seq(alt(self._any_subset(members), extra), more)
            return self._enclosed("{}", body if node.min_properties else optional(body))
        first = needed.index(True)
        before = [optional(seq(self._member(member), self._comma)) for member in members[:first]]
        after = [
            repeat(seq(self._comma, self._member(member)), int(must), 1)
            for member, must in zip(members[first + 1 :], needed[first + 1 :], strict=True)
        ]
        return self._enclosed("{}", seq(*before, self._member(members[first]), *after, more))

    def _extra_key(self, node: Node) -> Expr:
        names = node.property_names
        if names is None:
            return seq(_QUOTE, other_than(node.properties), _QUOTE) if node.properties else _STRING
        options = []
        for branch in names.any_of or (names,):
            if branch.enum is not None:
                options += [quoted(key) for key in branch.enum if key not in node.properties]
            elif not branch.never:
                options.append(self._string(branch))
        return alt(*options)

    def _any_subset(self, members: Sequence[Member]) -> Expr:
        """One or more of the members, in order: those that start earlier, then maybe this one; or this one first.

        Each member is written twice, and the first key read decides the path. A chain too deep for a regex parser ends
        in blocks. They cost a third copy, unless their values are alike.
        """
        alike = len({value for _, value in members}) == 1
        room = max(_RUST_GROUPS if alike else _PYTHON_GROUPS, 2 * int(len(members) ** 0.5))
        blocks = []
        while len(members) > room:
            room -= 1
            size = min(room, len(members) - room)
            members, block = members[:-size], members[-size:]
            blocks.append(block)
        result = self._chain([self._member(member) for member in members], self._comma)
        for block in reversed(blocks):
            later = [optional(seq(self._comma, self._member(member))) for member in block]
            if alike:
                value = seq(self._colon, block[0][1])
                first = seq(self._chain([key for key, _ in block], seq(value, self._comma)), value)
            else:
                first = self._chain([self._member(member) for member in block], self._comma)
            result = alt(seq(result, *later), first)
        return result

    @staticmethod
    def _chain(items: Sequence[Expr], separator: Expr) -> Expr:
        result: Expr = NEVER
        for item in items:
            result = alt(seq(result, optional(seq(separator, item))), item)
        return result

    def _member(self, member: Member) -> Expr:
        return seq(member[0], self._colon, member[1])

    def _listed(self, item: Expr, low: int, high: int | None) -> Expr:
        some = seq(item, repeat(seq(self._comma, item), max(low - 1, 0), None if high is None else high - 1))
        return some if low else optional(some)

    def _joined(self, items: list[Expr]) -> Expr:
        return seq(*items[:1], *(seq(self._comma, item) for item in items[1:]))

    def _enclosed(self, brackets: str, body: Expr) -> Expr:
        if self._padding is not EMPTY:
            body = alt(seq(self._padding, nonempty(body), self._padding), self._padding if body.nullable else NEVER)
        return seq(one_of(brackets[0]), body, one_of(brackets[1]))
