"""A schema as a model reads it best: the shape of the value, with its rules as comments.

Small models tend to copy a JSON Schema back, or parts of it, where they would fill in a sketch such as this one:

    {
      "name": string,
      "born": string, // optional; Format: YYYY-MM-DD.
      "tags": [string, ...] // must have at most 3 items
    }
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from jsonrail_schema._flattening._flat import Flat
from jsonrail_schema._flattening._flatten import flatten
from jsonrail_schema._reading._keywords import assertions
from jsonrail_schema._reading._node import Node, Schema, walk
from jsonrail_schema._rewrite._formats import format_hint, has_format_hint
from jsonrail_schema._values._values import dumps
from jsonrail_schema._values._words import describe_rule

# Each use of a definition is written out, which recursion or heavy reuse would make endless.
_MAX_REPEATS = 8
_MAX_DEPTH = 32
_INDENT = "  "


class _TooLarge(Exception):
    """The sketch would pass one of the limits above."""


class _Drawing(NamedTuple):
    """A part of a sketch, and the comments that belong after it."""

    text: str
    notes: list[str]


def sketch(schema: Schema) -> str | None:
    """The sketch, or None for a schema that a sketch cannot tell in full, such as one with recursion or conditions."""
    root = flatten(schema)
    if any(_lost_constraints(node) for node in walk(root)):
        return None
    try:
        text, notes = _Sketcher().draw(root, "")
    except _TooLarge:
        return None
    if notes:
        return f"// {'; '.join(notes)}\n{text}"
    return text


def _lost_constraints(node: Node) -> bool:
    """Whether flattening left out something that the caller's schema asks of this value."""
    if not isinstance(node, Flat):
        return False
    lost = {change.keyword for change in node.changes if change.kind == "client"}
    if node.property_names and node.property_names.pattern and not (node.properties or node.sentences):
        # A map with a single pattern for its keys can be drawn in full.
        lost.discard("patternProperties")
    return bool(lost)


def _notes(node: Node, outer_description: str) -> list[str]:
    """The description, constraints and default of one value. `outer_description` is that of a union around it."""
    description = " ".join((node.description or "").split())
    notes = [description] if description else []
    for keyword, value in assertions(node).items():
        if keyword != "required" and not has_format_hint(f"{outer_description} {description}", keyword):
            notes.append(format_hint(keyword, value) or describe_rule(keyword, value))
    notes += [f"default {dumps(default)}" for default in node.default if default is not None]
    # A format and a pattern beside it may have the same hint.
    return list(dict.fromkeys(notes))


class _Sketcher:
    def __init__(self) -> None:
        self._times_drawn: Counter[Node] = Counter()

    def draw(self, node: Node, indent: str, outer_description: str = "") -> _Drawing:
        if any(inner.types or inner.any_of for inner in node.children()):
            self._times_drawn[node] += 1
        if self._times_drawn[node] > _MAX_REPEATS or len(indent) > _MAX_DEPTH * len(_INDENT):
            raise _TooLarge
        notes = _notes(node, outer_description)
        if len(node.any_of) == 1:
            only = self.draw(node.any_of[0], indent, node.description or "")
            return _Drawing(only.text, list(dict.fromkeys(notes + only.notes)))
        return _Drawing(self._shape(node, indent), notes)

    def _shape(self, node: Node, indent: str) -> str:
        if node.any_of:
            return " | ".join(self._inline(branch, indent, node.description or "") for branch in node.any_of)
        if node.enum is not None:
            return " | ".join(map(dumps, node.enum))
        if node.types is None:
            return "any"
        if "object" in node.types:
            return self._object(node, indent)
        if "array" in node.types:
            return self._array(node, indent)
        if "number" in node.types:
            return "number"
        return "".join(node.types)

    def _inline(self, node: Node, indent: str, outer_description: str = "") -> str:
        """A value with its comments, for a place where more may follow on the same line."""
        text, notes = self.draw(node, indent, outer_description)
        if notes:
            return f"{text} /* {'; '.join(notes)} */"
        return text

    def _array(self, node: Node, indent: str) -> str:
        items = [self._inline(item, indent) for item in node.prefix_items]
        if node.items and not node.items.never:
            items += [self._inline(node.items, indent), "..."]
        return f"[{', '.join(items)}]"

    def _object(self, node: Node, indent: str) -> str:
        members = self._members(node, indent + _INDENT)
        fits_one_line = not any(notes or "\n" in text for text, notes in members)
        if fits_one_line:
            return "{" + ", ".join(member.text for member in members) + "}"
        lines = ["{"]
        for number, (text, notes) in enumerate(members, 1):
            comma = "," if number < len(members) else ""
            comment = f" // {'; '.join(notes)}" if notes else ""
            lines.append(indent + _INDENT + text + comma + comment)
        lines.append(indent + "}")
        return "\n".join(lines)

    def _members(self, node: Node, indent: str) -> list[_Drawing]:
        members = []
        for key, inner in node.properties.items():
            if inner.never:
                continue
            text, notes = self.draw(inner, indent)
            if key not in node.required:
                notes = ["optional", *notes]
            members.append(_Drawing(f"{dumps(key)}: {text}", notes))
        others = node.additional_properties
        if others and not others.never:
            name = self._inline(node.property_names, indent) if node.property_names else "string"
            members += [_Drawing(f"{name}: {self._inline(others, indent)}", []), _Drawing("...", [])]
        return members
