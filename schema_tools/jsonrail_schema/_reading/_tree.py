"""Read a schema of any draft into a tree of `Node`s.

Each subschema gets an empty node when it is first met, and joins a queue. Filling a node reads its keywords, which
meets further subschemas. A reference to a subschema that already has a node uses that node, so a recursive schema
becomes a cycle in the tree and reading needs no recursion. Older spellings are converted on the way: draft 4's
`{"minimum": 1, "exclusiveMinimum": true}` becomes `Node(exclusive_minimum=1)`.

The target of a `$dynamicRef` depends on the path that leads to it. So a subschema gets one node for each *dynamic
scope* in which it is met, and no later stage has to know about dynamic references.
"""

from __future__ import annotations

from typing import Any

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._reading._assertions import is_list_of_names, read_annotation, read_assertion
from jsonrail_schema._reading._chains import check_chains
from jsonrail_schema._reading._document import LATEST, OLDEST, SchemaDocument, Subschema
from jsonrail_schema._reading._envelopes import refuse_bare_properties, refuse_envelope
from jsonrail_schema._reading._keywords import SUBSCHEMA_LISTS, SUBSCHEMA_MAPS, SUBSCHEMAS
from jsonrail_schema._reading._node import Node, Schema
from jsonrail_schema._reading._openapi import allow_null, refuse_snake_case, says_nullable
from jsonrail_schema._reading._patterns import compile_pattern
from jsonrail_schema._values._values import abbreviate, child_pointer

MAX_NODES = 50_000
MAX_PATTERNS = 1_000
MAX_PATTERN_CHARACTERS = 100_000

#: The draft that introduced each keyword. A schema that names an earlier draft does not have it.
_INTRODUCED_IN = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}

#: A dynamic scope. It pairs each dynamic anchor met on the way to a subschema with the outermost resource that has it.
_Scope = tuple[tuple[str, str], ...]


def normalise(schema: Schema) -> Node:
    """Read a schema of any draft. Raises `SchemaError` if it is malformed or past a limit."""
    document = SchemaDocument(schema)
    refuse_envelope(document.root.schema)
    if isinstance(document.root.schema, dict):
        refuse_snake_case(document.root)
    refuse_bare_properties(document.root.schema)
    return _TreeBuilder(document).build()


class _TreeBuilder:
    def __init__(self, document: SchemaDocument) -> None:
        self._document = document
        self._nodes: dict[tuple[str, _Scope], Node] = {}
        self._unfilled: list[tuple[Node, Subschema, _Scope]] = []
        #: The scope of the node that is being filled.
        self._scope: _Scope = ()
        self._nullable: list[Node] = []
        self._patterns: set[str] = set()
        self._pattern_characters = 0

    def build(self) -> Node:
        root = self._node_for(self._document.root)
        for node, subschema, scope in self._unfilled:
            self._scope = scope
            self._fill(node, subschema)
        check_chains(self._nodes.values())
        allow_null(self._nullable, self._nodes.values())
        return root

    def _node_for(self, subschema: Subschema) -> Node:
        """The node of a subschema. If the subschema is new, its node is queued to be filled."""
        scope = self._scope_inside(subschema)
        if (subschema.pointer, scope) in self._nodes:
            return self._nodes[subschema.pointer, scope]
        if not isinstance(subschema.schema, dict | bool):
            raise SchemaError(
                f"{abbreviate(subschema.schema)} is not a schema.",
                pointer=subschema.pointer,
                hint='A schema is an object, such as {"type": "string"}, or a boolean.',
            )
        if len(self._nodes) >= MAX_NODES:
            raise SchemaError(
                f"The schema has more than {MAX_NODES:,} subschemas.",
                pointer=subschema.pointer,
                hint="Ask for a smaller part in each call.",
            )
        node = self._nodes[subschema.pointer, scope] = Node(subschema.pointer)
        if subschema.schema is False:
            node.types = frozenset()
        elif subschema.schema is not True:
            self._unfilled.append((node, subschema, scope))
        return node

    def _scope_inside(self, subschema: Subschema) -> _Scope:
        anchors = self._document.dynamic_anchors.get(subschema.base)
        if not anchors:
            return self._scope
        outermost = dict.fromkeys(anchors, subschema.base) | dict(self._scope)
        return tuple(sorted(outermost.items()))

    def _fill(self, node: Node, subschema: Subschema) -> None:
        draft, only_ref = subschema.draft or LATEST, subschema.only_ref
        for keyword, value in subschema.schema.items():
            read_annotation(node, subschema, keyword, value)
            if _INTRODUCED_IN.get(keyword, OLDEST) <= draft and (keyword == "$ref" or not only_ref):
                read_assertion(node, subschema, keyword, value)
                self._read_applicator(node, subschema, keyword, value)
        if node.pattern is not None:
            self._check_pattern(node.pattern, child_pointer(subschema.pointer, "pattern"))
        if node.if_ is None:
            node.then = node.else_ = None
        if node.enum == ():
            node.types, node.enum = frozenset(), None
        _read_draft3_required(node, subschema)
        refuse_snake_case(subschema)
        if says_nullable(subschema.schema):
            self._nullable.append(node)

    def _check_pattern(self, pattern: str, pointer: str) -> None:
        """Refuse a pattern that does not compile, or that takes the schema past the limits on patterns."""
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

    def _read_applicator(self, node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
        """Read a keyword if it holds subschemas."""
        if keyword == "items" and isinstance(value, list):  # This is how the drafts before 2020-12 spell `prefixItems`.
            node.prefix_items = self._nodes_for_list(subschema, keyword)
        elif keyword == "additionalItems" and isinstance(subschema.schema.get("items"), list):
            node.items = self._node_for(subschema.below(keyword))
        elif keyword in SUBSCHEMAS:
            setattr(node, SUBSCHEMAS[keyword], self._node_for(subschema.below(keyword)))
        elif keyword in SUBSCHEMA_LISTS:
            self._read_subschema_list(node, subschema, keyword, value)
        elif keyword in SUBSCHEMA_MAPS:
            self._read_subschema_map(node, subschema, keyword, value)
        elif keyword in ("dependencies", "dependentRequired"):
            self._read_dependencies(node, subschema, keyword, value)
        elif keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            self._read_reference(node, subschema, keyword, value)

    def _read_subschema_list(self, node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
        if not isinstance(value, list) or (not value and keyword != "prefixItems"):
            raise subschema.malformed(keyword, "a list of one or more schemas")
        field = SUBSCHEMA_LISTS[keyword]
        setattr(node, field, getattr(node, field) + self._nodes_for_list(subschema, keyword))

    def _nodes_for_list(self, subschema: Subschema, keyword: str) -> tuple[Node, ...]:
        return tuple(self._node_for(subschema.below(keyword, index)) for index in range(len(subschema.schema[keyword])))

    def _read_subschema_map(self, node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
        if not isinstance(value, dict):
            raise subschema.malformed(keyword, "an object")
        members = getattr(node, SUBSCHEMA_MAPS[keyword])
        for name in value:
            if keyword == "patternProperties":
                self._check_pattern(name, child_pointer(subschema.pointer, keyword, name))
            members[name] = self._node_for(subschema.below(keyword, name))

    def _read_dependencies(self, node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
        """Read `dependentRequired`, or the older `dependencies`, whose members may be subschemas too."""
        if not isinstance(value, dict):
            raise subschema.malformed(keyword, "an object")
        for name, member in value.items():
            if is_list_of_names(member):
                node.dependent_required[name] = tuple(member)
            elif keyword == "dependentRequired":
                raise subschema.malformed(keyword, "an object of lists of property names")
            else:
                node.dependent_schemas[name] = self._node_for(subschema.below(keyword, name))

    def _read_reference(self, node: Node, subschema: Subschema, keyword: str, value: Any) -> None:
        if not isinstance(value, str):
            raise subschema.malformed(keyword, 'a reference such as "#/$defs/Name"')
        target = self._document.resolve(subschema, keyword)
        _, _, anchor = value.partition("#")
        dynamic_anchors = self._document.dynamic_anchors
        if keyword != "$ref" and anchor in dynamic_anchors.get(target.base, ()):
            outermost_resource = dict(self._scope).get(anchor, target.base)
            target = dynamic_anchors[outermost_resource][anchor]
        if node.ref:  # The subschema has two kinds of reference, and both apply.
            node.all_of += (node.ref,)
        node.ref = self._node_for(target)


def _read_draft3_required(node: Node, subschema: Subschema) -> None:
    """Draft 3 marks a property as required inside the property's own schema."""
    for name in node.properties:
        inner = subschema.schema["properties"][name]
        if isinstance(inner, dict) and inner.get("required") is True and name not in node.required:
            node.required += (name,)
