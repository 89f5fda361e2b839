"""Combinators, multiplied out: from subschemas that all apply to a list of alternatives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from jsonrail_schema.reading._keywords import ASSERTIONS, to_keywords
from jsonrail_schema.reading._tree import SUBSCHEMA_MAPS, SUBSCHEMAS, Node
from jsonrail_schema.values._values import equality_key

#: How many alternatives several unions on one value may multiply to.
_MAX_PRODUCT = 24
#: How many keys may be written out again so that each branch of an untagged union is a whole object.
_MAX_COPIED_KEYS = 24

_own = attrgetter("types", "enum", "prefix_items", *ASSERTIONS.values(), *SUBSCHEMAS.values(), *SUBSCHEMA_MAPS.values())
_NOTHING = _own(Node())


class Union(NamedTuple):
    holder: Node
    keyword: str
    branches: tuple[Node, ...]


class Alternative(NamedTuple):
    #: Subschemas whose own keywords all apply; the inherited come first.
    parts: tuple[Node, ...]
    #: Unions that were not multiplied out, and are left to the client.
    folded: tuple[Union, ...] = ()


def constrains(node: Node) -> bool:
    """Whether a node says anything itself, apart from annotations, references and combinators."""
    return bool(_own(node) != _NOTHING)


def conjuncts(nodes: Iterable[Node]) -> list[Node]:
    """The nodes with all that `$ref`, `allOf` and a double `not` bring in, each after what it inherits."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in found:
            for inner in (node.ref, *node.all_of) if node.ref else node.all_of:
                visit(inner)
            if node.not_ and node.not_.not_ and to_keywords(node.not_, id).keys() == {"not"}:
                visit(node.not_.not_)
            found[node] = None

    for node in nodes:
        visit(node)
    return list(found)


def possibles(nodes: Iterable[Node]) -> list[Node]:
    """The nodes with all that may apply to the same value."""
    found = list(dict.fromkeys(nodes))
    seen = set(found)
    for node in found:
        for inner in node.in_place():
            if inner not in seen and inner is not node.not_ and inner is not node.if_:
                seen.add(inner)
                found.append(inner)
    return found


def is_tagged(options: list[Alternative]) -> bool:
    """Whether some key has an enum in every alternative, with no value shared."""
    tags: list[dict[str, set[str]]] = []
    for option in options:
        tags.append({})
        for part in option.parts:
            for key, inner in part.properties.items():
                for node in conjuncts([inner]):
                    if node.enum:
                        tags[-1][key] = set(map(equality_key, node.enum))
        if not tags[-1]:
            return False
    return any(are_disjoint([tag[key] for tag in tags]) for key in tags[0] if all(key in tag for tag in tags))


def are_disjoint(sets: list[set[str]]) -> bool:
    return sum(map(len, sets)) == len(set().union(*sets))


def viable(union: Union) -> list[Node]:
    """No value fits exactly one of two branches that are the same."""
    if union.keyword == "anyOf":
        return list(union.branches)
    spelled = {branch: branch.never or ascii(to_keywords(branch, id)) for branch in union.branches}
    counts = Counter(spelled.values())
    return [each for each, text in spelled.items() if counts[text] == 1] or [Node(union.holder.pointer, frozenset())]


class Brancher:
    def __init__(self, *, fold: bool) -> None:
        self._fold = fold
        #: A measure of the work done so far.
        self.steps = 0

    def split(
        self, nodes: list[Node], outer_keys: frozenset[str] = frozenset()
    ) -> tuple[list[Alternative], list[tuple[Union, list[Alternative]]]]:
        """The alternatives of a list of `conjuncts`, and each union that was multiplied out, with its own."""
        self.steps += len(nodes)
        unions = [
            Union(node, keyword, branches)
            for node in nodes
            for keyword, branches in (("anyOf", node.any_of), ("oneOf", node.one_of))
            if branches
        ]
        result = [Alternative(tuple(filter(constrains, nodes)))]
        spread: list[tuple[Union, list[Alternative]]] = []
        keys = outer_keys.union(*(node.properties for node in nodes)) if unions else outer_keys
        for union in unions:
            options, inner_spread = [], []
            for branch in viable(union):
                found, below = self.split(conjuncts([branch]), keys)
                # A branch that only describes a reference has to stay, or its words are lost.
                if branch.description and len(found) == 1 and branch not in found[0].parts:
                    found = [found[0]._replace(parts=(*found[0].parts, branch))]
                options += found
                inner_spread += below
            options = list(dict.fromkeys(options))
            if (len(result) > 1 and len(result) * len(options) > _MAX_PRODUCT) or self._folds(union, options, keys):
                result = [Alternative(parts, (*folded, union)) for parts, folded in result]
            else:
                spread += (union, options), *inner_spread
                result = [
                    Alternative(tuple(dict.fromkeys(parts + option.parts)), folded + option.folded)
                    for parts, folded in result
                    for option in options
                ]
                self.steps += len(result)
        return result, spread

    def _folds(self, union: Union, options: list[Alternative], keys: frozenset[str]) -> bool:
        """Whether a union that refines an object is better sent as that one object, with the keys of all branches."""
        parts = [part for option in options for part in option.parts]
        if not keys or len(options) == 1 or any(part.types and "object" not in part.types for part in parts):
            return False
        if self._fold:
            return True
        if is_tagged(options):
            return False
        mixable = union.keyword == "anyOf" and any(part.properties for part in parts)
        return mixable or len(keys) * len(options) > _MAX_COPIED_KEYS
