"""The one typed tree that every draft is read into."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.reading._document import LATEST, Document, Place
from jsonrail_schema.reading._patterns import compile_pattern, search_pattern
from jsonrail_schema.values._values import Number, abbreviate, child_pointer, equality_key, exact_decimal, type_of

Schema = Mapping[str, Any] | bool

TYPES = frozenset({"object", "array", "string", "number", "integer", "boolean", "null"})
MAX_NODES = 50_000
MAX_PATTERNS = 1_000
MAX_PATTERN_CHARACTERS = 100_000
#: How long a chain of references and combinators may apply to one value, and how many subschemas in all.
MAX_CHAIN = 100
MAX_EXPANSION = 20_000


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """A subschema in the terms of draft 2020-12. Nodes compare by identity; treat them as read-only.

    Every field applies at once, and None or an empty collection means no constraint. `true` is a node with no
    constraint, and `false` one with no types. The graph may have cycles, but each passes through an item or a property.
    """

    pointer: str = ""
    #: Holds "integer" whenever it holds "number", so `type_of(value) in types` is the whole test.
    types: frozenset[str] | None = None
    #: `const` is an enum of one. An empty `enum` is read as no types.
    enum: tuple[Any, ...] | None = None

    minimum: Number | None = None
    maximum: Number | None = None
    exclusive_minimum: Number | None = None
    exclusive_maximum: Number | None = None
    multiple_of: Number | None = None

    min_length: int = 0
    max_length: int | None = None
    pattern: str | None = None
    format: str | None = None

    prefix_items: tuple[Node, ...] = ()
    #: For the items after `prefix_items`.
    items: Node | None = None
    min_items: int = 0
    max_items: int | None = None
    unique_items: bool = False
    contains: Node | None = None
    min_contains: int = 1
    max_contains: int | None = None
    unevaluated_items: Node | None = None

    properties: dict[str, Node] = field(default_factory=dict)
    pattern_properties: dict[str, Node] = field(default_factory=dict)
    additional_properties: Node | None = None
    property_names: Node | None = None
    required: tuple[str, ...] = ()
    min_properties: int = 0
    max_properties: int | None = None
    dependent_required: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dependent_schemas: dict[str, Node] = field(default_factory=dict)
    unevaluated_properties: Node | None = None

    #: The target of `$ref`, or of `$dynamicRef` on the path that leads here.
    ref: Node | None = None
    all_of: tuple[Node, ...] = ()
    any_of: tuple[Node, ...] = ()
    one_of: tuple[Node, ...] = ()
    not_: Node | None = None
    if_: Node | None = None
    then: Node | None = None
    else_: Node | None = None

    title: str | None = None
    description: str | None = None
    #: Empty, or the default as its one item.
    default: tuple[Any, ...] = ()
    #: From `"x-quoted": true`: the value must stand in the source text. It is an annotation, and is never sent.
    quoted: bool = False

    def __repr__(self) -> str:
        return f"<Node {self.pointer or '(root)'}>"

    @property
    def never(self) -> bool:
        """Whether this is the schema `false`."""
        return self.types is not None and not self.types

    def for_key(self, key: str) -> list[Node]:
        """The subschemas that apply to the value of this key."""
        found = [inner for pattern, inner in self.pattern_properties.items() if search_pattern(pattern, key)]
        if key in self.properties:
            found.append(self.properties[key])
        return found or [*filter(None, (self.additional_properties,))]

    def for_index(self, index: int) -> Node | None:
        return self.prefix_items[index] if index < len(self.prefix_items) else self.items

    def in_place(self) -> Iterator[Node]:
        """The subschemas that look at the same value as this one."""
        yield from filter(None, (self.ref, self.not_, self.if_, self.then, self.else_))
        yield from (*self.all_of, *self.any_of, *self.one_of, *self.dependent_schemas.values())

    def children(self) -> Iterator[Node]:
        """Every subschema directly below this one."""
        yield from self.in_place()
        yield from (*self.properties.values(), *self.pattern_properties.values(), *self.prefix_items)
        yield from filter(None, (self.additional_properties, self.property_names, self.unevaluated_properties))
        yield from filter(None, (self.items, self.contains, self.unevaluated_items))


def walk(root: Node) -> list[Node]:
    """Every node that can be reached, once each, nearest first."""
    found, seen = [root], {root}
    for node in found:
        for inner in node.children():
            if inner not in seen:
                seen.add(inner)
                found.append(inner)
    return found


# Keywords by the kind of their value, each with its field.
BOUNDS = {
    "minimum": "minimum",
    "maximum": "maximum",
    "exclusiveMinimum": "exclusive_minimum",
    "exclusiveMaximum": "exclusive_maximum",
}
COUNTS = {
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_items",
    "maxItems": "max_items",
    "minContains": "min_contains",
    "maxContains": "max_contains",
    "minProperties": "min_properties",
    "maxProperties": "max_properties",
}
SUBSCHEMAS = {
    "items": "items",
    "contains": "contains",
    "unevaluatedItems": "unevaluated_items",
    "additionalProperties": "additional_properties",
    "propertyNames": "property_names",
    "unevaluatedProperties": "unevaluated_properties",
    "not": "not_",
    "if": "if_",
    "then": "then",
    "else": "else_",
}
SUBSCHEMA_LISTS = {"prefixItems": "prefix_items", "allOf": "all_of", "anyOf": "any_of", "oneOf": "one_of"}
SUBSCHEMA_MAPS = {
    "properties": "properties",
    "patternProperties": "pattern_properties",
    "dependentSchemas": "dependent_schemas",
}

# A schema that names its draft gets none of the keywords that came later.
_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
_WRAPPED = ("schema", "parameters", "input_schema", "json_schema", "function")
_ANNOTATIONS = ("title", "description", "default")

#: For each dynamic anchor met on the way to a subschema, the outermost resource that has it.
_Scope = tuple[tuple[str, str], ...]


def normalise(schema: Schema) -> Node:
    """Read a schema of any draft. Raises `SchemaError` if it is malformed or past a limit."""
    document = Document(schema)
    _refuse_wrapper(document.root.schema)
    return _Reader(document).read()


def _refuse_wrapper(root: Any) -> None:
    """A tool or a response format, pasted whole. As a schema it would mostly allow anything."""
    if not isinstance(root, dict) or not root.keys() <= {"type", "name", "description", "strict", *_WRAPPED}:
        return
    for key in _WRAPPED:
        if isinstance(root.get(key), dict) and ("name" in root or root.get("type") == key):
            raise SchemaError(
                "This is an API's wrapper around a schema, not a schema.",
                pointer=child_pointer("", key),
                hint=f'Pass only the JSON Schema that is inside "{key}".',
            )


def _malformed(place: Place, keyword: str, expected: str) -> SchemaError:
    return SchemaError(
        f'"{keyword}" cannot be {abbreviate(place.schema[keyword])}.',
        pointer=child_pointer(place.pointer, keyword),
        hint=f"Make it {expected}.",
    )


def _is_number(value: Any) -> bool:
    return type_of(value) in ("integer", "number") and not exact_decimal(value).is_nan()


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


class _Reader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._nodes: dict[tuple[str, _Scope], Node] = {}
        self._todo: list[tuple[Node, Place, _Scope]] = []
        self._patterns: set[str] = set()
        self._pattern_characters = 0

    def read(self) -> Node:
        root = self._node(self._document.root, ())
        for node, place, scope in self._todo:
            self._fill(node, place, scope)
        _check_chains(list(self._nodes.values()))
        return root

    def _node(self, place: Place, scope: _Scope) -> Node:
        if anchors := self._document.dynamic_anchors.get(place.base):
            scope = tuple(sorted((dict.fromkeys(anchors, place.base) | dict(scope)).items()))
        if node := self._nodes.get((place.pointer, scope)):
            return node
        if not isinstance(place.schema, dict | bool):
            raise SchemaError(
                f"{abbreviate(place.schema)} is not a schema.",
                pointer=place.pointer,
                hint='A schema is an object, such as {"type": "string"}, or a boolean.',
            )
        if len(self._nodes) >= MAX_NODES:
            raise SchemaError(
                f"The schema has more than {MAX_NODES:,} subschemas.",
                pointer=place.pointer,
                hint="Ask for a smaller part in each call.",
            )
        node = self._nodes[place.pointer, scope] = Node(place.pointer)
        if place.schema is False:
            node.types = frozenset()
        elif place.schema is not True:
            self._todo.append((node, place, scope))
        return node

    def _fill(self, node: Node, place: Place, scope: _Scope) -> None:
        draft, only_ref = place.draft or LATEST, place.only_ref
        for keyword, value in place.schema.items():
            if keyword == "default":
                node.default = (value,)
            elif keyword == "x-quoted":
                if not isinstance(value, bool):
                    raise _malformed(place, keyword, "true or false")
                node.quoted = value
            elif keyword in _ANNOTATIONS:
                setattr(node, keyword, value if isinstance(value, str) else None)
            elif _SINCE.get(keyword, 0) <= draft and (keyword == "$ref" or not only_ref):
                self._applicator(node, place, scope, keyword, value)
                _assertion(node, place, keyword, value)
        if node.pattern is not None:
            self._check_pattern(node.pattern, child_pointer(place.pointer, "pattern"))
        if node.if_ is None:
            node.then = node.else_ = None
        if node.enum == ():
            node.types, node.enum = frozenset(), None
        # Draft 3 marks a property as required inside its own schema.
        for name in node.properties:
            inner = place.schema["properties"][name]
            if isinstance(inner, dict) and inner.get("required") is True and name not in node.required:
                node.required += (name,)

    def _check_pattern(self, pattern: str, pointer: str) -> None:
        if pattern in self._patterns:
            return
        self._patterns.add(pattern)
        self._pattern_characters += len(pattern)
        if len(self._patterns) > MAX_PATTERNS or self._pattern_characters > MAX_PATTERN_CHARACTERS:
            raise SchemaError(
                f"The schema has more than {MAX_PATTERNS:,} patterns, "
                f"or more than {MAX_PATTERN_CHARACTERS:,} characters of them.",
                pointer=pointer,
                hint="Ask for a smaller part in each call.",
            )
        try:
            compile_pattern(pattern)
        except SchemaError as error:
            error.pointer = pointer
            raise

    def _applicator(self, node: Node, place: Place, scope: _Scope, keyword: str, value: Any) -> None:
        def inner(*steps: str | int) -> Node:
            return self._node(place.below(keyword, *steps), scope)

        if keyword == "items" and isinstance(value, list):
            node.prefix_items = tuple(inner(index) for index in range(len(value)))
        elif keyword == "additionalItems" and isinstance(place.schema.get("items"), list):
            node.items = inner()
        elif keyword in SUBSCHEMAS:
            setattr(node, SUBSCHEMAS[keyword], inner())
        elif keyword in SUBSCHEMA_LISTS:
            if not isinstance(value, list) or not (value or keyword == "prefixItems"):
                raise _malformed(place, keyword, "a list of one or more schemas")
            name = SUBSCHEMA_LISTS[keyword]
            setattr(node, name, getattr(node, name) + tuple(inner(index) for index in range(len(value))))
        elif keyword in SUBSCHEMA_MAPS or keyword in ("dependencies", "dependentRequired"):
            if not isinstance(value, dict):
                raise _malformed(place, keyword, "an object")
            for name, member in value.items():
                if keyword == "patternProperties":
                    self._check_pattern(name, child_pointer(place.pointer, keyword, name))
                if keyword not in SUBSCHEMA_MAPS and _is_names(member):
                    node.dependent_required[name] = tuple(member)
                elif keyword == "dependentRequired":
                    raise _malformed(place, keyword, "an object of lists of property names")
                else:
                    getattr(node, SUBSCHEMA_MAPS.get(keyword, "dependent_schemas"))[name] = inner(name)
        elif keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if not isinstance(value, str):
                raise _malformed(place, keyword, 'a reference such as "#/$defs/Name"')
            target = self._document.resolve(place, keyword)
            anchor, anchors = value.partition("#")[2], self._document.dynamic_anchors
            if keyword != "$ref" and anchor in anchors.get(target.base, ()):
                target = anchors[dict(scope).get(anchor, target.base)][anchor]
            if node.ref:
                node.all_of += (node.ref,)
            node.ref = self._node(target, scope)


def _assertion(node: Node, place: Place, keyword: str, value: Any) -> None:
    if keyword == "type":
        names = [value] if isinstance(value, str) else value
        if not names or not _is_names(names) or not TYPES.issuperset(names):
            raise _malformed(place, keyword, f"one of {', '.join(sorted(TYPES))}, or a list of them")
        node.types = frozenset([*names, "integer"] if "number" in names else names)
    elif keyword == "required":
        if _is_names(value):
            node.required = tuple(dict.fromkeys(value))
        elif not (isinstance(value, bool) and place.pointer.split("/")[-2:-1] == ["properties"]):
            raise _malformed(place, keyword, "a list of property names")
    elif keyword in ("enum", "const"):
        if keyword == "enum" and not isinstance(value, list):
            raise _malformed(place, keyword, "a list of values")
        values = {equality_key(item): item for item in (value if keyword == "enum" else [value])}
        if any(type_of(item) == "number" and not exact_decimal(item).is_finite() for item in values.values()):
            raise _malformed(place, keyword, "hold only numbers that JSON can write")
        earlier = values.keys() if node.enum is None else set(map(equality_key, node.enum))
        node.enum = tuple(item for key, item in values.items() if key in earlier)
    elif keyword in BOUNDS:
        if isinstance(value, bool) and keyword.startswith("exclusive"):
            return
        if not _is_number(value):
            raise _malformed(place, keyword, "a number")
        # Draft 4 makes a bound exclusive with a flag beside it.
        if place.schema.get("exclusive" + keyword.title()) is True:
            keyword = "exclusive" + keyword.title()
        if exact_decimal(value).is_finite():
            setattr(node, BOUNDS[keyword], value)
        elif (value > 0) == keyword.endswith("inimum"):
            node.enum = ()
    elif keyword in COUNTS:
        if type_of(value) != "integer" or value < 0:
            raise _malformed(place, keyword, "a whole number, zero or more")
        setattr(node, COUNTS[keyword], int(min(value, 2**63 - 1)))
    elif keyword == "multipleOf":
        if not _is_number(value) or value <= 0 or not exact_decimal(value).is_finite():
            raise _malformed(place, keyword, "a number above zero")
        node.multiple_of = value
    elif keyword in ("pattern", "format"):
        if not isinstance(value, str):
            raise _malformed(place, keyword, "a string")
        setattr(node, keyword, value)
    elif keyword == "uniqueItems":
        if not isinstance(value, bool):
            raise _malformed(place, keyword, "true or false")
        node.unique_items = value


def _check_chains(nodes: list[Node]) -> None:
    """Refuse what would make the check of a single value endless, too deep or exponential."""
    measured: dict[Node, tuple[int, int]] = {}
    active: set[Node] = set()

    def measure(node: Node) -> tuple[int, int]:
        if node in measured:
            return measured[node]
        if node in active:
            raise SchemaError(
                "The schema refers to itself without going into a property or an item.",
                pointer=node.pointer,
                hint="Break the cycle of references.",
            )
        length = size = 1
        if len(active) <= MAX_CHAIN:
            active.add(node)
            for inner in node.in_place():
                inner_length, inner_size = measure(inner)
                length, size = max(length, inner_length + 1), size + inner_size
            active.remove(node)
        if length > MAX_CHAIN or size > MAX_EXPANSION:
            raise SchemaError(
                f"References and combinators apply more than {MAX_EXPANSION:,} subschemas to one value, "
                f"or go more than {MAX_CHAIN} deep.",
                pointer=node.pointer,
                hint="Merge the definitions that refer to one another.",
            )
        measured[node] = length, size
        return length, size

    for node in nodes:
        measure(node)
