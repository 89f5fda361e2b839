"""The JSON texts that a flat schema allows, as rules.

In a flat schema each node has one type or is a plain union. A scalar, or a list of scalars, is written where it is
used. Every other object, array and union gets a rule, which is queued and written later, so a recursive schema needs no
recursion here. An object with a required boolean "a" and an optional null "b" becomes
`"{" "\\"a\\": " ("true" | "false") (", \\"b\\": null")? "}"`.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, isqrt
from typing import Any, Literal, NamedTuple

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._grammars.expressions._expr import (
    EMPTY,
    NEVER,
    ROOT,
    Expr,
    Ref,
    Rules,
    alt,
    literal,
    nonempty,
    one_less,
    one_of,
    optional,
    repeat,
    seq,
)
from jsonrail_schema._grammars.expressions._lengths import Lengths
from jsonrail_schema._grammars.json_text._numbers import NUMBER, number_between
from jsonrail_schema._grammars.json_text._string_values import IntersectionLimits, StringValues
from jsonrail_schema._grammars.json_text._strings import (
    ANY_STRING,
    quoted,
    string_matching,
    string_of_length,
    string_other_than,
)
from jsonrail_schema._reading._node import Node, walk
from jsonrail_schema._values._values import bounds_of, dumps

Whitespace = Literal["minified", "space", "bounded"]

#: The largest length or item count that a grammar enforces.
GRAMMAR_MAX_COUNT = 2000
GRAMMAR_INTERSECTIONS = IntersectionLimits(max_states=3000, total_states=6000)

_BOUNDED = optional(alt(one_of(" "), seq(one_of("\n"), repeat(one_of(" \t"), 0, 20))))
#: What follows a comma or a colon, and what stands inside brackets.
_SPACING = {"minified": (EMPTY, EMPTY), "space": (one_of(" "), EMPTY), "bounded": (_BOUNDED, _BOUNDED)}
_BOOLEAN = alt(literal("true"), literal("false"))
_NULL = literal("null")
#: Stands for every node that allows any value, so that they all share one rule.
_ANYTHING = Node()
#: Each optional key nests one group deeper. Rust's regex parser gives up near 80 groups, and Python's near 400.
_RUST_GROUPS = 70
_PYTHON_GROUPS = 200


class MemberRule(NamedTuple):
    """A member of an object."""

    key: Expr
    value: Expr


def least_length(root: Node) -> int:
    """A quick lower bound on the length of a regex: the keys, enum values and separators that it must spell."""
    length = 0
    for node in walk(root):
        length += sum(len(f'"{key}":,') for key, inner in node.properties.items() if not inner.never)
        length += sum(len(f'"{value}"') if isinstance(value, str) else 1 for value in node.enum or ())
        length += 2 * len(node.prefix_items)
        if node.items or node.additional_properties:
            length += 2
    return length


class JsonRules:
    """Writes the rules for one or more schemas. Lengths and item counts above `max_count` are not enforced."""

    def __init__(self, whitespace: Whitespace, max_count: int, intersections: IntersectionLimits) -> None:
        if whitespace not in _SPACING:
            raise SchemaError(f"Unknown whitespace policy {whitespace!r}.", hint=f"Use one of {', '.join(_SPACING)}.")
        gap, self._padding = _SPACING[whitespace]
        self._comma = seq(one_of(","), gap)
        self._colon = seq(one_of(":"), gap)
        self._max_count = max_count
        self._strings = StringValues(intersections)
        self._values: dict[Node, Expr] = {}
        self._unwritten_rules: list[tuple[str, Node]] = []
        #: Equal parts are one expression, so that printers can name them and `_any_subset` can share them.
        self._shared: dict[tuple[Any, ...], Expr] = {}
        self.rules: Rules = {}

    def build(self, root: Node) -> Rules:
        """The whole grammar for one schema."""
        start = self.document(root)
        return {ROOT: start} | self.rules

    def document(self, root: Node) -> Expr:
        """The expression for one schema. The rules that it needs are added to `rules`."""
        start = self._value(root)
        while self._unwritten_rules:
            name, node = self._unwritten_rules.pop()
            self.rules[name] = self._rule_body(node)
        return start

    def _value(self, node: Node | None) -> Expr:
        if node is not None and len(node.any_of) == 1:
            node = node.any_of[0]
        if node is None or (node.types is None and not node.any_of):
            node = _ANYTHING
        if node not in self._values:
            self._values[node] = self._scalar(node) or self._list_of_scalars(node) or self._new_rule(node)
        return self._values[node]

    def _new_rule(self, node: Node) -> Ref:
        _, _, last_step = node.pointer.rpartition("/")
        name = f"{last_step[:30] or 'value'} {len(self._values)}"
        self._unwritten_rules.append((name, node))
        return Ref(name)

    def _rule_body(self, node: Node) -> Expr:
        if node.any_of:
            return alt(*map(self._value, node.any_of))
        if node.types is None:
            return alt(ANY_STRING, NUMBER, _BOOLEAN, _NULL, self._array(node), self._object(node))
        return self._array(node) if "array" in node.types else self._object(node)

    # Scalars

    def _scalar(self, node: Node) -> Expr | None:
        """The expression for a scalar or an enum, or None if the node is neither."""
        types = node.types or frozenset()
        if node.never:
            return NEVER
        if node.enum is not None:
            return alt(*map(self._constant, node.enum))
        if "string" in types:
            return self._string(node)
        if "integer" in types:
            return self._number(node)
        if "boolean" in types:
            return _BOOLEAN
        if "null" in types:
            return _NULL
        return None

    def _constant(self, value: Any) -> Expr:
        if isinstance(value, str):
            return quoted(value)
        if isinstance(value, dict):
            members = [self._member(MemberRule(quoted(key), self._constant(item))) for key, item in value.items()]
            return self._enclosed("{}", self._joined(members))
        if isinstance(value, list | tuple):
            return self._enclosed("[]", self._joined([self._constant(item) for item in value]))
        return literal(dumps(value))

    def _number(self, node: Node) -> Expr:
        lower = bounds_of(node.minimum, node.exclusive_minimum)
        upper = bounds_of(node.maximum, node.exclusive_maximum)
        whole = "number" not in (node.types or ())
        key = ("number", lower, upper, whole)
        if key not in self._shared:
            self._shared[key] = number_between(lower, upper, whole=whole)
        return self._shared[key]

    def _string(self, node: Node) -> Expr:
        key = ("string", node.pattern, node.format, node.min_length, node.max_length)
        if key not in self._shared:
            low, high = self._enforced(node.min_length, node.max_length)
            values = self._strings.matching(node.pattern, node.format, Lengths(low, inf if high is None else high))
            self._shared[key] = string_of_length(low, high) if values is None else string_matching(values)
        return self._shared[key]

    def _enforced(self, low: int, high: int | None) -> tuple[int, int | None]:
        """The bounds of a length or a count, as far as they are enforced."""
        if high is not None and high > self._max_count:
            high = None
        return min(low, self._max_count), high

    # Arrays

    def _list_of_scalars(self, node: Node) -> Expr | None:
        if node.items is None or node.prefix_items:
            return None
        item = self._scalar(node.items)
        if item is None:
            return None
        return self._shared.setdefault(("list", item, node.min_items, node.max_items), self._array(node))

    def _array(self, node: Node) -> Expr:
        prefix = [self._value(item) for item in node.prefix_items[: node.max_items]]
        later_item = self._value(node.items)
        most_later = None if node.max_items is None else node.max_items - len(prefix)
        low, high = self._enforced(max(node.min_items - len(prefix), 0), most_later)
        if not prefix:
            return self._enclosed("[]", self._listed(later_item, low, high))
        # The body is built from the end, since the array may stop after any item past its minimum.
        body = repeat(seq(self._comma, later_item), low, high)
        for index in reversed(range(len(prefix))):
            body = seq(self._comma if index > 0 else EMPTY, prefix[index], body)
            if index >= node.min_items:
                body = optional(body)
        return self._enclosed("[]", body)

    # Objects

    def _object(self, node: Node) -> Expr:
        extra = self._extra_member(node)
        if not node.properties:
            low, high = self._enforced(node.min_properties, node.max_properties)
            return self._enclosed("{}", self._listed(extra, low, high))
        members = {
            key: MemberRule(quoted(key), self._value(inner))
            for key, inner in node.properties.items()
            if not inner.never
        }
        required = members.keys() & node.required
        more_extras = repeat(seq(self._comma, extra))
        if required:
            return self._enclosed("{}", seq(*self._in_order(members, required), more_extras))
        body = seq(alt(self._any_subset(list(members.values())), extra), more_extras)
        return self._enclosed("{}", body if node.min_properties else optional(body))

    def _extra_member(self, node: Node) -> Expr:
        """A member that is not declared. An object has such members only if its schema asks for them."""
        if node.additional_properties is None and node is not _ANYTHING:
            return NEVER
        return self._member(MemberRule(self._extra_key(node), self._value(node.additional_properties)))

    def _extra_key(self, node: Node) -> Expr:
        names = node.property_names
        if names is None:
            return string_other_than(node.properties) if node.properties else ANY_STRING
        options = []
        for branch in names.any_of or (names,):
            if branch.enum is not None:
                options += [quoted(key) for key in branch.enum if key not in node.properties]
            elif not branch.never:
                options.append(self._string(branch))
        return alt(*options)

    def _in_order(self, members: dict[str, MemberRule], required: set[str]) -> list[Expr]:
        """The members in order. Those before the first required one have a comma after them, the later ones before."""
        parts = []
        past_first_required = False
        for key, member in members.items():
            written = self._member(member)
            if past_first_required:
                part = seq(self._comma, written)
            elif key in required:
                part = written
                past_first_required = True
            else:
                part = seq(written, self._comma)
            parts.append(part if key in required else optional(part))
        return parts

    def _any_subset(self, members: Sequence[MemberRule]) -> Expr:
        """One or more of the members, in order.

        `_nonempty_subsequence` nests one group for each member. Where that is too deep for a regex parser, the later
        members are added in blocks, each of which nests only once more. A block's members cost a third copy, unless all
        values are the same, so only then is the lower limit of Rust's parser worth keeping.
        """
        same_values = len({member.value for member in members}) == 1
        max_depth = _RUST_GROUPS if same_values else _PYTHON_GROUPS
        first_block, *later_blocks = _in_blocks(members, max_depth)
        result = _nonempty_subsequence([self._member(member) for member in first_block], self._comma)
        for block in later_blocks:
            after_earlier = [optional(seq(self._comma, self._member(member))) for member in block]
            if same_values:
                value = seq(self._colon, block[0].value)
                keys = [member.key for member in block]
                starting_here = seq(_nonempty_subsequence(keys, seq(value, self._comma)), value)
            else:
                starting_here = _nonempty_subsequence([self._member(member) for member in block], self._comma)
            result = alt(seq(result, *after_earlier), starting_here)
        return result

    # Punctuation

    def _member(self, member: MemberRule) -> Expr:
        return seq(member.key, self._colon, member.value)

    def _listed(self, item: Expr, low: int, high: int | None) -> Expr:
        """From `low` to `high` of the item, with commas between them."""
        one_or_more = seq(item, repeat(seq(self._comma, item), *one_less(low, high)))
        return one_or_more if low else optional(one_or_more)

    def _joined(self, items: list[Expr]) -> Expr:
        """The items, with commas between them."""
        return seq(*items[:1], *(seq(self._comma, item) for item in items[1:]))

    def _enclosed(self, brackets: str, body: Expr) -> Expr:
        if self._padding is not EMPTY:
            # An empty body is padded once, so that its blanks can be parsed in only one way.
            if_empty = self._padding if body.nullable else NEVER
            body = alt(seq(self._padding, nonempty(body), self._padding), if_empty)
        return seq(one_of(brackets[0]), body, one_of(brackets[1]))


def _nonempty_subsequence(items: Sequence[Expr], separator: Expr) -> Expr:
    """One or more of the items, in order: `a`, `b` and `c` give `(a(,b)?|b)(,c)?|c`.

    Each item is written twice, and the first item of a text decides the path, so the automaton stays small.
    """
    result: Expr = NEVER
    for item in items:
        result = alt(seq(result, optional(seq(separator, item))), item)
    return result


def _in_blocks(members: Sequence[MemberRule], max_depth: int) -> list[Sequence[MemberRule]]:
    """Divide members into blocks. Each block nests those before it one deeper, so the earlier blocks are shorter."""
    # With a depth of d, the blocks hold about d * d / 2 members in all. So very many members need more depth.
    depth_left = max(max_depth, 2 * isqrt(len(members)))
    blocks = []
    while len(members) > depth_left:
        depth_left -= 1
        size = min(depth_left, len(members) - depth_left)
        blocks.append(members[-size:])
        members = members[:-size]
    return [members, *reversed(blocks)]
