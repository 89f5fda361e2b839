"""A schema as a model reads it best: `{"name": string, "tags": [string, ...]}`, with its rules as comments.

Small models tend to copy a JSON Schema back, or parts of it, where they fill in a sketch.
"""

from __future__ import annotations

from collections import Counter

from jsonrail_schema.flattening._flatten import flatten
from jsonrail_schema.reading._keywords import ASSERTIONS
from jsonrail_schema.reading._tree import Node, Schema, walk
from jsonrail_schema.values._values import dumps
from jsonrail_schema.values._words import describe_rule

_RULES = {keyword: field for keyword, field in ASSERTIONS.items() if "required" not in field}
_PLAIN = Node()
_MOST_REPEATS, _DEEPEST = 8, 32


class _Unsketchable(Exception):
    pass


def sketch(schema: Schema) -> str | None:
    """`None` for a schema that a sketch cannot tell in full, such as one with recursion or conditions."""
    root = flatten(schema)
    for node in walk(root):
        if (
            node.contains
            or node.dependent_required
            or any(change.kind == "client" for change in getattr(node, "changes", ()))
        ):
            return None
    try:
        shape, notes = _Sketcher().draw(root, "")
    except _Unsketchable:
        return None
    return f"// {'; '.join(notes)}\n{shape}" if notes else shape


class _Sketcher:
    def __init__(self) -> None:
        self._drawn: Counter[Node] = Counter()

    def draw(self, node: Node, indent: str) -> tuple[str, list[str]]:
        """The shape, and the notes that belong after it."""
        # Each use of a definition is written out, which recursion or heavy reuse would make endless.
        self._drawn[node] += any(inner.types or inner.any_of for inner in node.children())
        if self._drawn[node] > _MOST_REPEATS or len(indent) > 2 * _DEEPEST:
            raise _Unsketchable
        notes = [" ".join(node.description.split())] if node.description else []
        notes += (
            describe_rule(keyword, getattr(node, field)) for keyword, field in _RULES.items() if _differs(node, field)
        )
        notes += (f"default {dumps(default)}" for default in node.default if default is not None)
        if len(node.any_of) == 1:
            shape, inner = self.draw(node.any_of[0], indent)
            return shape, list(dict.fromkeys(notes + inner))
        return self._shape(node, indent), notes

    def _shape(self, node: Node, indent: str) -> str:
        if node.any_of:
            return " | ".join(self._inline(branch, indent) for branch in node.any_of)
        if node.enum is not None:
            return " | ".join(map(dumps, node.enum))
        if node.types is None:
            return "any"
        if "object" in node.types:
            return self._object(node, indent)
        if "array" in node.types:
            items = [self._inline(item, indent) for item in node.prefix_items]
            if node.items and not node.items.never:
                items += self._inline(node.items, indent), "..."
            return f"[{', '.join(items)}]"
        return "number" if "number" in node.types else "".join(node.types)

    def _inline(self, node: Node, indent: str) -> str:
        shape, notes = self.draw(node, indent)
        return f"{shape} /* {'; '.join(notes)} */" if notes else shape

    def _object(self, node: Node, indent: str) -> str:
        deeper = indent + "  "
        members = []
        for key, inner in node.properties.items():
            if not inner.never:
                shape, notes = self.draw(inner, deeper)
                members.append((f"{dumps(key)}: {shape}", notes if key in node.required else ["optional", *notes]))
        if (others := node.additional_properties) and not others.never:
            name = self._inline(node.property_names, deeper) if node.property_names else "string"
            members += (f"{name}: {self._inline(others, deeper)}", []), ("...", [])
        if not any(notes or "\n" in member for member, notes in members):
            return f"{{{', '.join(member for member, _ in members)}}}"
        lines = (
            deeper + member + "," * (number < len(members)) + (f" // {'; '.join(notes)}" if notes else "")
            for number, (member, notes) in enumerate(members, 1)
        )
        return "\n".join(["{", *lines, indent + "}"])


def _differs(node: Node, field: str) -> bool:
    return bool(getattr(node, field) != getattr(_PLAIN, field))
