"""Joins the values that the parts of a document gave.

Objects are joined key by key, and a null yields to any value. Rows follow one another in the order of the parts. What
cannot be joined so is a `Dispute`: two values for one field, or lists that may name one thing twice.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from jsonrail._evidence._rows import Lines, commonest_line
from jsonrail._evidence._trees import (
    Path,
    Tree,
    at_path,
    data_of,
    holds_rows,
    is_null,
    leaves_of,
    spans_of,
    with_leaves,
)
from jsonrail._outputs._walker import admits_null, applicable_nodes, member_nodes
from jsonrail._sources import Source, Span
from jsonrail._types._evidence import Evidence
from jsonrail_schema._for_sdk import Node, equality_key

#: A list is a table if this share of its items follow the one before within so many lines.
_CLOSE_SHARE = 0.75
_CLOSE_LINES = 3
#: It takes this many such items to make a table, and more if they are only names, as a block of signatures has.
_FEWEST_ROWS = 3
_FEWEST_NAMES = 6
#: A name, a number or a date that the source lacks has less confidence than this. A label or a sentence has more.
_ABSENT_FACT = 0.25
_HEADING = re.compile(r"^#+ ", re.MULTILINE)


@dataclass(frozen=True)
class Offer:
    """What one part gave for one place in the value."""

    tree: Tree
    #: The part's own text, without the lines that it was shown from above.
    spans: Sequence[Span]


@dataclass(frozen=True)
class Dispute:
    path: Path
    #: The different values, or for a list the items of all the parts.
    offers: Sequence[Offer]
    is_list: bool
    #: What the merged value has until the dispute is settled.
    likeliest: Tree

    @property
    def contenders(self) -> Sequence[Offer]:
        """The offers that a model is asked to choose from. A part that lacks a value may well invent one."""
        return [offer for offer in self.offers if not _is_invented(offer.tree)] or self.offers

    def settled_by(self, value: Tree, nodes: Sequence[Node], source: Source) -> Tree:
        """Return what the value becomes, given the answer to the request that was to settle it."""
        if is_null(value):
            return value if admits_null(nodes) and not self.is_list else self.likeliest
        if self.is_list and isinstance(value, list) and all(isinstance(name, Evidence) for name in value):
            return [names[0].tree for names in _by_value(Offer(name, ()) for name in value).values()]
        if _key(value) not in _by_value(self.offers):
            # A model that sees only short passages may give the beginning of a value, as "2" for "2 years".
            value = next((offer.tree for offer in self.contenders if _begins_with(offer.tree, value)), value)
        guesses = [value, *(offer.tree for offer in self.offers if not is_null(offer.tree))]
        if admits_null(nodes) and all(_is_invented(each) and not source.resembling(data_of(each)) for each in guesses):
            # The parts contradict one another, and the document has nothing like any of their values.
            return Evidence(value=None, confidence=0.0, left_out=[data_of(value)])
        return self.likeliest if _is_invented(value) and not _is_invented(self.likeliest) else value


class Merger:
    """Merges the parts of one document, as often as new ones come in."""

    def __init__(self, schema: Node, text: str) -> None:
        self._schema = schema
        self._text = text
        #: The lists that have been found to be tables. Their rows are final, so a stream may hand them out.
        self.tables: set[Path] = set()
        #: For each list, the groups at a cut that may or may not be the rest of the group before them.
        self.unsure_groups: dict[Path, list[Evidence]] = {}

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self._text)

    def merge(self, offers: Sequence[Offer]) -> tuple[Tree, list[Dispute]]:
        """Return the merged value, with the likeliest reading wherever there is a dispute."""
        disputes: list[Dispute] = []
        self.unsure_groups = {}
        return self._merge(offers, (), [self._schema], disputes), disputes

    def _merge(self, offers: Sequence[Offer], path: Path, nodes: list[Node], disputes: list[Dispute]) -> Tree:
        nodes = applicable_nodes(nodes)
        given = [offer for offer in offers if not is_null(offer.tree)]
        if not given:
            # A null that replaced a value is less sure than the others, and that doubt must not be lost.
            return min(leaves_of([offer.tree for offer in offers]), key=lambda leaf: leaf.confidence)
        if all(isinstance(offer.tree, dict) for offer in given):
            members = defaultdict(list)
            for offer in given:
                assert isinstance(offer.tree, dict)
                for key, member in offer.tree.items():
                    members[key].append(Offer(member, offer.spans))
            inner: list[Dispute] = []
            merged = {
                key: self._merge(each, (*path, key), member_nodes(nodes, key), inner) for key, each in members.items()
            }
            disputes += [*inner, *self._blended(merged, given, path, inner)]
            return merged
        if all(isinstance(offer.tree, list) for offer in given) and not any(node.prefix_items for node in nodes):
            return self._merge_lists(given, path, nodes, disputes)

        # An empty string and the schema's default are other ways to say that the part has nothing.
        nothing = ["", *(default for node in nodes for default in node.default)]
        given = [offer for offer in given if data_of(offer.tree) not in nothing] or given
        rivals = sorted(_by_value(given).values(), key=_support, reverse=True)
        surest = [max(equal, key=_confidence) for equal in rivals]
        if len(surest) > 1:
            disputes.append(Dispute(path, surest, is_list=False, likeliest=surest[0].tree))
        return surest[0].tree

    def _blended(
        self, merged: dict[str, Tree], offers: Sequence[Offer], path: Path, inner: Sequence[Dispute]
    ) -> Iterator[Dispute]:
        """Parts that disagree on an inner object may describe two things, so what only some have is in dispute."""
        contested = [each.path[-1:] for each in inner if each.path[:-1] == path and not each.is_list]
        if not (path and contested):
            return
        rivals = [offer for offer in offers if not all(_is_empty(at_path(offer.tree, key)) for key in contested)]
        spoken_for = {other[: len(path) + 1] for other in (*self.tables, *(each.path for each in inner))}
        for key, value in merged.items():
            members = [Offer(at_path(offer.tree, (key,)), offer.spans) for offer in rivals]
            by_emptiness = {_is_empty(member.tree): member for member in members}
            if len(by_emptiness) > 1 and (*path, key) not in spoken_for:
                yield Dispute((*path, key), list(by_emptiness.values()), is_list=False, likeliest=value)

    def _merge_lists(self, offers: list[Offer], path: Path, nodes: list[Node], disputes: list[Dispute]) -> Tree:
        items: list[Offer] = []
        taken: set[Span] = set()
        for offer in offers:
            assert isinstance(offer.tree, list)
            new = [item for item in offer.tree if not _is_from_above(item, offer, taken)]
            taken.update(spans_of(offer.tree))
            if items and new and self._continues(items[-1].tree, new[0], offer, path):
                items[-1] = replace(items[-1], tree=self._as_one_group(items[-1].tree, new.pop(0), offer, path))
            items += (Offer(item, offer.spans) for item in new)

        trees = [item.tree for item in items]
        if path in self.tables or self._is_table(items):
            self.tables.add(path)
            return trees
        if len({item.spans[0] for item in items}) < 2:
            return trees
        distinct = [max(equal, key=_confidence).tree for equal in _by_value(items).values()]
        if any(node.enum for node in applicable_nodes(member_nodes(nodes, 0))):
            return distinct
        if not spans_of(trees) or not _may_repeat(items):
            return trees
        are_names = all(isinstance(tree, Evidence) for tree in trees)
        likeliest = distinct if are_names else trees
        if not are_names or len({_key(offer.tree) for offer in offers if offer.tree}) > 1:
            disputes.append(Dispute(path, items, is_list=True, likeliest=likeliest))
        return likeliest

    def _as_one_group(self, start: Tree, rest: Tree, offer: Offer, path: Path) -> Tree:
        if isinstance(start, dict) and isinstance(rest, dict):
            shared = {key: self._as_one_group(start[key], rest[key], offer, path) for key in start if key in rest}
            return rest | start | shared
        if isinstance(start, list) and isinstance(rest, list):
            taken = set(spans_of(start))
            new = [item for item in rest if not _is_from_above(item, offer, taken)]
            if start and new and self._continues(start[-1], new[0], offer, path):
                return [*start[:-1], self._as_one_group(start[-1], new[0], offer, path), *new[1:]]
            return start + new
        return rest if is_null(start) else start

    def _continues(self, group: Tree, other: Tree, offer: Offer, path: Path) -> bool:
        """Say whether a part's first item is the rest of the group with which the part before it ended.

        A new group has values of its own below the cut, and a heading. One of these signs alone leaves a doubt, since
        each page may repeat a group's name, and a group may have headings inside it.
        """
        if not ((holds_rows(group) or holds_rows(other)) and _are_compatible(group, other)):
            return False
        cut = offer.spans[0].start
        is_new = self._has_own_head(group, other, cut)
        end = max((span.end for span in spans_of(group)), default=cut)
        start = min((span.start for span in spans_of(other) if span.start >= cut), default=cut)
        if is_new != bool(_HEADING.search(self._text, end, start)):
            self.unsure_groups.setdefault(path, []).append(_as_evidence(other))
        return not is_new

    def _has_own_head(self, group: Tree, other: Tree, cut: int) -> bool:
        """Say whether `other` states a value of `group` again outside its rows, or any value between their rows."""
        earlier, earlier_rows = self._places(group, 0)
        own, rows = self._places(other, cut)
        first, last = min(rows, default=-1), max(rows, default=-1)
        return any(
            not first <= line <= last if key in earlier else earlier_rows and line < first for key, line in own.items()
        )

    def _places(self, group: Tree, start: int) -> tuple[dict[Path, int], list[int]]:
        """Return the lines, from an offset on, of a group's own values and of its rows."""
        own, rows = {}, []
        for path, member in _members(group):
            lines = [self._lines.at(span.start) for span in spans_of(member) if span.start >= start]
            if isinstance(member, list):
                rows += lines
            elif lines:
                own[path] = lines[0]
        return own, rows

    def _is_table(self, offers: list[Offer]) -> bool:
        items = [offer.tree for offer in offers]
        if any(map(holds_rows, items)):
            return True
        places = list(map(spans_of, items))
        parts = [offer.spans[0] for offer, spans in zip(offers, places, strict=True) if spans]
        placed = list(filter(None, places))
        rows = [commonest_line(spans, self._lines) for spans in placed]
        heights = [len({self._lines.at(span.start) for span in spans}) for spans in placed]
        steps = [below - row for row, below in pairwise(rows)]
        is_close = [0 < step < height + _CLOSE_LINES for step, height in zip(steps, heights, strict=False)]
        are_names = all(isinstance(item, Evidence) for item in items)
        # One long run of names, such as an appendix, does not make a table of those that other parts found in prose.
        if are_names and len(_parts_with_a_run(parts, is_close)) < len(set(parts)) / 2:
            return False
        return sum(is_close) >= max(_CLOSE_SHARE * (len(items) - 1), _FEWEST_NAMES if are_names else _FEWEST_ROWS)


def _is_invented(tree: Tree) -> bool:
    """Say whether a value is of a kind that should stand in the source, and does not."""
    return isinstance(tree, Evidence) and tree.start is None and tree.confidence < _ABSENT_FACT


def _parts_with_a_run(parts: Sequence[Span], is_close: Sequence[bool]) -> set[Span]:
    """Given each item's part, and whether the next item is close, return the parts that have some in a close run."""
    starts = [start for start in range(len(is_close)) if sum(is_close[start : start + _FEWEST_ROWS]) == _FEWEST_ROWS]
    return {part for start in starts for part in parts[start : start + _FEWEST_ROWS + 1]}


def _begins_with(tree: Tree, start: Tree) -> bool:
    """Say whether a text begins with the words of another."""
    text, words = data_of(tree), data_of(start)
    return isinstance(text, str) and isinstance(words, str) and text.casefold().startswith(f"{words.casefold()} ")


def _is_from_above(item: Tree, offer: Offer, taken: set[Span]) -> bool:
    """Say whether an earlier part has this item, which this part took from the lines that it was shown from there."""
    spans = spans_of(item)
    return not taken.isdisjoint(spans) and all(span.end <= offer.spans[0].start for span in spans)


def _members(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, Tree]]:
    """Yield the scalars and lists of an object, and of the objects in it."""
    if isinstance(tree, dict):
        for key, member in tree.items():
            yield from _members(member, (*path, key))
    else:
        yield path, tree


def _is_empty(tree: Tree) -> bool:
    return all(map(is_null, leaves_of(tree)))


def _are_compatible(one: Tree, other: Tree) -> bool:
    """Say whether two values agree wherever both have something, apart from their lists."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_are_compatible(one[key], other[key]) for key in one.keys() & other)
    are_lists = isinstance(one, list) and isinstance(other, list)
    return are_lists or is_null(one) or is_null(other) or _key(one) == _key(other)


def _may_repeat(items: Sequence[Offer]) -> bool:
    """Names may be two spellings of one. Objects may be one thing if they come from two parts, and do not differ."""
    if all(isinstance(item.tree, Evidence) for item in items):
        return all(isinstance(data_of(item.tree), str) for item in items)
    latest: dict[str, Offer] = {}
    for item in items:
        for name in (leaf for leaf in leaves_of(item.tree) if leaf.start is not None):
            earlier = latest.get(_key(name))
            if earlier and earlier.spans != item.spans and _are_compatible(earlier.tree, item.tree):
                return True
            latest[_key(name)] = item
    return False


def _key(tree: Tree) -> str:
    """Return a string that two values share if they differ at most in case and spacing."""

    def folded(leaf: Evidence) -> object:
        return leaf.value.casefold().split() if isinstance(leaf.value, str) else leaf.value

    return equality_key(with_leaves(tree, folded))


def _by_value(offers: Iterable[Offer]) -> dict[str, list[Offer]]:
    equal = defaultdict(list)
    for offer in offers:
        equal[_key(offer.tree)].append(offer)
    return equal


def _confidence(offer: Offer) -> float:
    return min((leaf.confidence for leaf in leaves_of(offer.tree)), default=0)


def _support(offers: list[Offer]) -> tuple[bool, float]:
    return not all(_is_invented(offer.tree) for offer in offers), sum(map(_confidence, offers))


def overruled(dispute: Dispute, chosen: Tree) -> list[Evidence]:
    """Return the evidence of the values that the parts gave, and that the settled value does not have."""
    kept = chosen if dispute.is_list and isinstance(chosen, list) else [chosen]
    keys = set(map(_key, kept))
    others = [max(equal, key=_confidence).tree for key, equal in _by_value(dispute.offers).items() if key not in keys]
    return [
        _as_evidence(tree)
        for tree in others
        if not (isinstance(tree, dict) and any(_are_compatible(tree, item) for item in kept if not is_null(item)))
    ]


def _as_evidence(tree: Tree) -> Evidence:
    """An object or a list stands where its first value does."""
    placed = [leaf for leaf in leaves_of(tree) if leaf.start is not None]
    first = next(iter(placed or leaves_of(tree)), Evidence(value=None, confidence=0))
    return replace(first, value=data_of(tree))


def conformed(tree: Tree, nodes: Sequence[Node]) -> Tree:
    """Say "no part has this" as the caller's schema does: by a null, by leaving the key out, or by an empty list."""
    if isinstance(tree, list):
        nodes = applicable_nodes(nodes, [])
        if any(node.unique_items for node in nodes):
            tree = list({equality_key(data_of(item)): item for item in tree}.values())
        return [
            conformed(item, member_nodes(nodes, index)) if holds_rows(item) else item for index, item in enumerate(tree)
        ]
    if isinstance(tree, Evidence) and (tree.value is not None or admits_null(nodes)):
        return tree
    objects = applicable_nodes(nodes, {})
    required = [key for node in objects for key in node.required]
    if isinstance(tree, Evidence):
        if any(node.items for node in applicable_nodes(nodes, [])):
            return []
        if not any(node.properties for node in objects):
            return tree
        tree = dict.fromkeys(required, tree)

    members = {}
    for key, member in tree.items():
        inner = member_nodes(objects, key) or [Node()]
        if _is_empty(member) and _lacks_required(member, inner):
            member = leaves_of(member)[0]
        has_default = any(default is not None for node in applicable_nodes(inner) for default in node.default)
        if key in required or not is_null(member) or (admits_null(inner) and not has_default):
            members[key] = conformed(member, inner)
    return members


def _lacks_required(tree: Tree, nodes: Sequence[Node]) -> bool:
    """Say whether an object has a null for a key that must have a value."""
    objects = applicable_nodes(nodes, {})
    required = {key for node in objects for key in node.required}
    return isinstance(tree, dict) and any(
        is_null(member) and key in required and not admits_null(member_nodes(objects, key))
        for key, member in tree.items()
    )
