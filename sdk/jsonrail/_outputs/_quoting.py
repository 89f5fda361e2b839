"""Which values of an output must stand in the source text, and whether they can."""

from __future__ import annotations

from jsonrail._outputs._shapes import Shape, ShapeTable, ValueSlot
from jsonrail_schema import SchemaError
from jsonrail_schema._for_sdk import TYPES, Node, walk

_HINT = "Quoted goes on a string, a number, a date or a time, or on a list of those."


def check_quoted(tree: Node, shapes: ShapeTable) -> bool:
    """Whether any value is quoted. Raises `SchemaError` if one cannot be."""
    nodes = walk(tree)
    marked = [node for node in nodes if node.quoted]
    if not marked:
        return False
    conditions = tuple(condition for node in nodes for condition in _conditions(node))
    for node in walk(Node(all_of=conditions)):
        if node.quoted:
            raise _cannot_quote("a key, or a value inside a condition such as `if`, `not` or `contains`", node)
    for node in marked:
        _check_quotable(node, shapes)
    return True


def declared_shapes(slot: ValueSlot) -> list[Shape]:
    """The shapes that the caller's type names, without the branch that takes anything for a validator's sake."""
    return [shape for shape in slot.shapes if not shape.is_fallback]


def item_slots(shape: Shape) -> list[ValueSlot]:
    """The slot of each position of a tuple, and that of the further items if there may be any."""
    count = shape.prefix_count + 1
    if shape.max_items is not None:
        count = min(count, shape.max_items)
    return [shape.item(index) for index in range(count)]


def _conditions(node: Node) -> list[Node]:
    """The subschemas that only the whole-value validator reads, and those about keys."""
    subschemas = (
        *(node.not_, node.if_, node.then, node.else_, *node.dependent_schemas.values()),
        *(node.contains, node.unevaluated_items, node.unevaluated_properties, node.property_names),
    )
    return [subschema for subschema in subschemas if subschema]


def _check_quotable(node: Node, shapes: ShapeTable) -> None:
    """Every branch must be quotable, a list of quotable items, a label or null. At least one must be quotable."""
    has_quotable = False
    todo = declared_shapes(shapes.slot((node,)))
    for shape in todo:
        if shape.is_label or shape.is_coercion:
            continue
        if shape.types == TYPES:
            has_quotable = True
            continue
        if "object" in shape.types:
            raise _cannot_quote("an object", node)
        if "boolean" in shape.types:
            raise _cannot_quote("a boolean", node)
        if shape.core_type == "timedelta" or "duration" in shape.formats:
            raise _cannot_quote("a duration", node)
        if "array" in shape.types:
            todo.extend(inner for slot in item_slots(shape) for inner in declared_shapes(slot) if inner not in todo)
        if not shape.types.isdisjoint({"string", "integer", "number"}):
            has_quotable = True
    if not has_quotable:
        raise _cannot_quote("a value from a fixed set, such as an enum or null", node)


def _cannot_quote(what: str, node: Node) -> SchemaError:
    return SchemaError(f"Quoted cannot mark {what}.", pointer=node.pointer or None, hint=_HINT)
