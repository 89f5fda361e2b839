"""Multiplies out combinators: from subschemas that all apply to a list of alternatives.

This is the conversion to disjunctive normal form. `{"allOf": [A, {"anyOf": [B, C]}]}` has the two alternatives (A, B)
and (A, C). Several unions on one value multiply, so a union that would give too many alternatives is *folded* instead:
it stays whole inside each alternative, and only the client checks it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from jsonrail_schema._reading._keywords import ASSERTIONS, SUBSCHEMA_MAPS, SUBSCHEMAS, to_keywords
from jsonrail_schema._reading._node import Node
from jsonrail_schema._values._values import equality_key

#: How many alternatives several unions on one value may multiply to.
_MAX_PRODUCT = 24
#: How many keys may be written out again so that each branch of an untagged union is a whole object.
_MAX_COPIED_KEYS = 24

_own_constraints = attrgetter(
    "types", "enum", "prefix_items", *ASSERTIONS.values(), *SUBSCHEMAS.values(), *SUBSCHEMA_MAPS.values()
)
_NO_CONSTRAINTS = _own_constraints(Node())


class Combinator(NamedTuple):
    """One `anyOf` or `oneOf` in the caller's schema."""

    holder: Node
    keyword: str
    branches: tuple[Node, ...]


class Alternative(NamedTuple):
    """One way for a value to fit."""

    #: Subschemas whose own keywords all apply; the inherited come first.
    parts: tuple[Node, ...]
    #: Unions that were not multiplied out, and are left to the client.
    folded: tuple[Combinator, ...] = ()

    def combined_with(self, other: Alternative) -> Alternative:
        return Alternative(tuple(dict.fromkeys(self.parts + other.parts)), self.folded + other.folded)


class Expansion(NamedTuple):
    """The result of multiplying out."""

    alternatives: list[Alternative]
    #: Each union that was multiplied out, with the alternatives of its own branches.
    unions: list[tuple[Combinator, list[Alternative]]]


def constrains(node: Node) -> bool:
    """Whether a node says anything itself, apart from annotations, references and combinators."""
    return bool(_own_constraints(node) != _NO_CONSTRAINTS)


def keywords_of(node: Node) -> set[str]:
    """The keywords that constrain a value, with no annotations."""
    return set(to_keywords(node, id))


def conjuncts(nodes: Iterable[Node]) -> list[Node]:
    """The nodes with all that `$ref`, `allOf` and a double `not` bring in, each after what it inherits."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node in found:
            return
        if node.ref:
            visit(node.ref)
        for inner in node.all_of:
            visit(inner)
        if node.not_ and node.not_.not_ and keywords_of(node.not_) == {"not"}:
            visit(node.not_.not_)
        found[node] = None

    for node in nodes:
        visit(node)
    return list(found)


def possible_parts(nodes: Iterable[Node]) -> list[Node]:
    """The nodes with all the subschemas that may apply to the same value, in any branch."""
    found = list(dict.fromkeys(nodes))
    seen = set(found)
    for node in found:
        for inner in node.in_place():
            if inner not in seen and inner is not node.not_ and inner is not node.if_:
                seen.add(inner)
                found.append(inner)
    return found


def is_tagged(alternatives: list[Alternative]) -> bool:
    """Whether some key has an enum in every alternative, with no value shared."""
    enums = []
    for alternative in alternatives:
        by_key = _enums_by_key(alternative)
        if not by_key:
            return False
        enums.append(by_key)
    shared_keys = [key for key in enums[0] if all(key in by_key for by_key in enums)]
    return any(are_disjoint([by_key[key] for by_key in enums]) for key in shared_keys)


def _enums_by_key(alternative: Alternative) -> dict[str, set[str]]:
    found = {}
    for part in alternative.parts:
        for key, inner in part.properties.items():
            for node in conjuncts([inner]):
                if node.enum:
                    found[key] = set(map(equality_key, node.enum))
    return found


def are_disjoint(sets: list[set[str]]) -> bool:
    return sum(map(len, sets)) == len(set().union(*sets))


def viable_branches(union: Combinator) -> list[Node]:
    """The branches that a value can take. In `oneOf`, no value fits exactly one of two branches that are the same."""
    if union.keyword == "anyOf":
        return list(union.branches)
    texts = {branch: "false" if branch.never else ascii(to_keywords(branch, id)) for branch in union.branches}
    counts = Counter(texts.values())
    distinct = [branch for branch, text in texts.items() if counts[text] == 1]
    return distinct or [Node(union.holder.pointer, frozenset())]


def _combinators(nodes: list[Node]) -> Iterator[Combinator]:
    for node in nodes:
        if node.any_of:
            yield Combinator(node, "anyOf", node.any_of)
        if node.one_of:
            yield Combinator(node, "oneOf", node.one_of)


class Expander:
    """Multiplies out the unions of one schema. With `fold`, a union that refines an object is always folded."""

    def __init__(self, *, fold: bool) -> None:
        self._always_fold = fold
        #: A measure of the work done so far.
        self.steps = 0

    def expand(self, nodes: list[Node], outer_keys: frozenset[str] = frozenset()) -> Expansion:
        """Expand a list of `conjuncts`. `outer_keys` are declared by the subschemas that these are a branch of."""
        self.steps += len(nodes)
        alternatives = [Alternative(tuple(filter(constrains, nodes)))]
        expanded: list[tuple[Combinator, list[Alternative]]] = []
        unions = list(_combinators(nodes))
        if not unions:
            return Expansion(alternatives, expanded)
        keys = outer_keys.union(*(node.properties for node in nodes))
        for union in unions:
            options, nested = self._expand_branches(union, keys)
            too_many = len(alternatives) > 1 and len(alternatives) * len(options) > _MAX_PRODUCT
            if too_many or self._is_better_folded(union, options, keys):
                alternatives = [Alternative(parts, (*folded, union)) for parts, folded in alternatives]
                continue
            expanded += [(union, options), *nested]
            alternatives = [outer.combined_with(option) for outer in alternatives for option in options]
            self.steps += len(alternatives)
        return Expansion(alternatives, expanded)

    def _expand_branches(self, union: Combinator, keys: frozenset[str]) -> Expansion:
        options, nested = [], []
        for branch in viable_branches(union):
            found, unions = self.expand(conjuncts([branch]), keys)
            # A branch that only describes a reference has to stay a part, or its description is lost.
            if branch.description and len(found) == 1 and branch not in found[0].parts:
                found = [found[0].combined_with(Alternative((branch,)))]
            options += found
            nested += unions
        return Expansion(list(dict.fromkeys(options)), nested)

    def _is_better_folded(self, union: Combinator, options: list[Alternative], keys: frozenset[str]) -> bool:
        """Whether a union that refines an object is better sent as that one object, with the keys of all branches."""
        parts = [part for option in options for part in option.parts]
        allows_other_types = any(part.types and "object" not in part.types for part in parts)
        if not keys or len(options) == 1 or allows_other_types:
            return False
        if self._always_fold:
            return True
        if is_tagged(options):
            return False
        # One object may use the keys of several `anyOf` branches, which no single closed branch would allow.
        may_mix_keys = union.keyword == "anyOf" and any(part.properties for part in parts)
        return may_mix_keys or len(keys) * len(options) > _MAX_COPIED_KEYS
