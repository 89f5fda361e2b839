"""A schema's shape as one short line, such as `{"name": string, "tags": [string, ...]}`.

With no grammar to hold them, small models copy a JSON Schema back, but fill in a sketch.
"""

from __future__ import annotations

from jsonrail_schema._flatten import flatten
from jsonrail_schema._tree import Node, Schema
from jsonrail_schema._values import dumps

# The schema itself is shown as well, so a sketch may leave things out.
_PARTS, _ENUM_VALUES = 200, 12


def sketch(schema: Schema) -> str:
    left = _PARTS

    def draw(node: Node, above: tuple[Node, ...]) -> str:
        nonlocal left
        left -= 1
        if left < 0 or node in above or len(above) > 32:
            return "..."
        path = (*above, node)
        if node.any_of:
            return " | ".join(dict.fromkeys(draw(branch, path) for branch in node.any_of))
        if node.enum is not None:
            return " | ".join([*map(dumps, node.enum[:_ENUM_VALUES]), *["..."] * (len(node.enum) > _ENUM_VALUES)])
        if node.types is None:
            return "any"
        if "object" in node.types:
            members = [
                f"{dumps(key)}: {draw(inner, path)}" for key, inner in node.properties.items() if not inner.never
            ]
            if not members and node.additional_properties:
                members = [f"string: {draw(node.additional_properties, path)}", "..."]
            return f"{{{', '.join(members)}}}"
        if "array" in node.types:
            items = [draw(inner, path) for inner in node.prefix_items]
            if node.items and not node.items.never:
                items += draw(node.items, path), "..."
            return f"[{', '.join(items)}]"
        return "number" if "number" in node.types else "".join(node.types)

    return draw(flatten(schema), ())
