"""A Pydantic type as a schema tree, for the checks that the guard makes while a reply arrives.

Pydantic gives the final verdict, so the tree may admit too much but must never admit too little. That is why it is
read from the core schema and not from the JSON Schema, which knows nothing of coercions, other aliases and ignored
keys. Wherever the caller's own code sees the input first, the tree has a `FALLBACK` branch that takes anything.

For example, `int` becomes a union of three nodes: an integer, a string that could be one ("12"), and a boolean. A
reply that goes on with `"x` or `[` fits none of them, and is stopped there.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum, EnumType
from typing import Any

from jsonrail._outputs._aliases import PathTree, field_paths, lookup_paths, named_fields
from jsonrail._outputs._core import UNKNOWN_CONFIG, Core, leaf_check, quoted_uses, takes_decimal_tuple
from jsonrail._outputs._typed import FALLBACK, UNUSED_ALIAS, TypedNode
from jsonrail._outputs._validators import PartType
from jsonrail._types._outputs import QUOTED_KEY
from jsonrail_schema._for_sdk import Node

_NUMBER = frozenset({"integer", "number"})
_STRING = frozenset({"string"})
_BOOLEAN = frozenset({"boolean"})
_NULL = frozenset({"null"})
_ARRAY = frozenset({"array"})
_OBJECT = frozenset({"object"})
_ANY = Node()
_NEVER = Node(types=frozenset())

#: The types that are written as strings of some format. Pydantic also takes numbers for some of them.
_FORMATTED_TYPES = {"date", "time", "datetime", "timedelta", "uuid", "url", "multi-host-url", "bytes"}
#: A core schema whose type starts with one of these is a class, or may contain or refer to one.
_MAY_BE_CLASS = ("model", "dataclass", "typed-dict", "definition-ref", "function", "list", "tuple", "dict", "generator")
#: What a string can start with if Pydantic is to coerce it to each JSON type.
_COERCIBLE_START = {
    "integer": re.compile(r"[\s\d_+\-.]*"),
    "number": re.compile(r"[\s\d_+\-.eainftys]*", re.IGNORECASE),
    "boolean": re.compile(r"(?:[01tfyno][a-z]{0,4})?", re.IGNORECASE),
}
_BOUND_FIELDS = {"ge": "minimum", "le": "maximum", "gt": "exclusive_minimum", "lt": "exclusive_maximum"}
#: Beyond this, a float and an integer may compare differently here and in Pydantic.
_LARGEST_BOUND = 1e15


class Translator:
    """Turns a core schema into the tree at `root`. It has one method `_of_<type>` for each type that it follows."""

    def __init__(self, schema: Core) -> None:
        self._definitions: dict[str, Core] = {}
        #: The node that stands for each definition. Its `ref` is set once the definition has been translated.
        self._links: dict[str, TypedNode] = {}
        self.has_decimals = False
        #: Whether some union without a discriminator may have a class among its branches.
        self.has_class_unions = False
        #: The uses of `Quoted` that have found a place in the tree.
        self.quoted_uses: set[int] = set()
        self.root = self._node(schema, {})
        # Definitions are filled in afterwards, so that a long chain of models needs no deep stack.
        while unfilled := [name for name, link in self._links.items() if link.ref is None]:
            for name in unfilled:
                self._links[name].ref = self._node(self._definitions[name], UNKNOWN_CONFIG)

    def _node(self, schema: Core | None, config: Core) -> Node:
        if schema is None:
            return _ANY
        node = self._unmarked_node(schema, config)
        metadata = schema.get("metadata") or {}
        if QUOTED_KEY in metadata:
            self.quoted_uses.add(metadata[QUOTED_KEY])
            return TypedNode(ref=node, quoted=True)
        return node

    def _unmarked_node(self, schema: Core, config: Core) -> Node:
        core_type = schema["type"]
        if core_type in _FORMATTED_TYPES:
            return TypedNode(types=_STRING | _NUMBER, coerced_to="string", **_leaf(schema, config))
        if core_type in ("model", "dataclass", "typed-dict"):
            config = schema.get("config", config)
        method: Callable[[Core, Core], Node] | None = getattr(self, "_of_" + core_type.replace("-", "_"), None)
        return method(schema, config) if method else _ANY

    def _of_any(self, schema: Core, config: Core) -> Node:
        """`PlainValidator` and `SkipValidation` keep the type that they replace for serializing. It may be quoted."""
        replaced = schema.get("serialization", {}).get("schema")
        if replaced and quoted_uses(replaced):
            return _or_anything(self._node(replaced, config))
        return _ANY

    _of_function_plain = _of_any

    # Schemas that wrap another

    def _inner(self, schema: Core, config: Core) -> Node:
        return self._node(schema.get("schema"), config)

    def _inner_or_anything(self, schema: Core, config: Core) -> Node:
        return _or_anything(self._inner(schema, config))

    _of_function_after = _of_custom_error = _of_dataclass = _inner
    _of_function_before = _of_function_wrap = _inner_or_anything

    def _of_definitions(self, schema: Core, config: Core) -> Node:
        self._definitions |= {inner["ref"]: inner for inner in schema["definitions"]}
        return self._inner(schema, config)

    def _of_definition_ref(self, schema: Core, config: Core) -> Node:
        name = schema["schema_ref"]
        if name not in self._definitions:
            return _ANY
        return self._links.setdefault(name, TypedNode())

    def _of_model(self, schema: Core, config: Core) -> Node:
        if schema.get("custom_init"):
            return self._inner_or_anything(schema, config)
        return self._inner(schema, config)

    def _of_default(self, schema: Core, config: Core) -> Node:
        if schema.get("on_error", "raise") == "raise":
            return self._inner(schema, config)
        return self._inner_or_anything(schema, config)

    def _of_chain(self, schema: Core, config: Core) -> Node:
        return self._node(schema["steps"][0], config)

    def _of_json_or_python(self, schema: Core, config: Core) -> Node:
        return self._node(schema["json_schema"], config)

    # Unions

    def _of_lax_or_strict(self, schema: Core, config: Core) -> Node:
        return _union(self._node(schema["lax_schema"], config), self._node(schema["strict_schema"], config))

    def _of_nullable(self, schema: Core, config: Core) -> Node:
        return _union(self._inner(schema, config), self._of_none(schema, config))

    def _of_union(self, schema: Core, config: Core) -> Node:
        # A choice that has a label is a tuple of the schema and the label.
        choices = [choice[0] if isinstance(choice, tuple) else choice for choice in schema["choices"]]
        if any(choice["type"].startswith(_MAY_BE_CLASS) for choice in choices):
            self.has_class_unions = True
        return _union(*(self._node(choice, config) for choice in choices))

    def _of_tagged_union(self, schema: Core, config: Core) -> Node:
        distinct = {id(choice): choice for choice in schema["choices"].values()}
        return _union(*(self._node(choice, config) for choice in distinct.values()))

    # Scalars

    def _of_none(self, schema: Core, config: Core) -> Node:
        return Node(types=_NULL)

    def _of_bool(self, schema: Core, config: Core) -> Node:
        node = TypedNode(types=_BOOLEAN, core_type="bool")
        if _is_strict(schema, config):
            return node
        return _union(node, *_coercions(schema, config, "boolean", _NUMBER))

    def _of_int(self, schema: Core, config: Core) -> Node:
        multiple_of = schema.get("multiple_of")
        node = TypedNode(types=frozenset({"integer"}), core_type="int", multiple_of=multiple_of, **_bounds(schema))
        if _is_strict(schema, config):
            return node
        return _union(node, *_coercions(schema, config, "integer", _BOOLEAN))

    def _of_float(self, schema: Core, config: Core) -> Node:
        # Even a strict float takes some strings in JSON, such as "Infinity".
        node = TypedNode(types=_NUMBER, core_type="float", **_bounds(schema))
        return _union(node, *_coercions(schema, config, "number", _BOOLEAN))

    def _of_decimal(self, schema: Core, config: Core) -> Node:
        self.has_decimals = True
        check = leaf_check(schema, config)
        number = TypedNode(types=_NUMBER, core_type="decimal", takes_tuple=takes_decimal_tuple(schema, config))
        has_constraints = len(schema) > 1
        if has_constraints:
            number.leaf_check = check
        return _union(number, _coerced_string("number", core_type="decimal", leaf_check=check))

    def _of_str(self, schema: Core, config: Core) -> Node:
        def setting(name: str) -> Any:
            return schema.get(name, config.get("str_" + name))

        node = TypedNode(types=_STRING, core_type="str", declared_max_size=setting("max_length"))
        if schema.get("coerce_numbers_to_str", config.get("coerce_numbers_to_str")):
            node.types = _STRING | _NUMBER
            node.coerced_to = "string"
        is_changed_first = setting("strip_whitespace") or setting("to_lower") or setting("to_upper")
        if not is_changed_first:
            node.min_length = setting("min_length") or 0
            node.max_length = setting("max_length")
            if isinstance(schema.get("pattern"), str):
                node.pattern = schema["pattern"]
        if "pattern" in schema:
            node.leaf_check = leaf_check(schema, config)
        return node

    def _of_literal(self, schema: Core, config: Core) -> Node:
        values = [value.value if isinstance(value, Enum) else value for value in schema["expected"]]
        return _choices(values, schema, config)

    def _of_enum(self, schema: Core, config: Core) -> Node:
        cls = schema["cls"]
        finds_other_values = cls._missing_.__func__ is not Enum._missing_.__func__  # type: ignore[attr-defined]
        if type(cls) is not EnumType or finds_other_values:
            return TypedNode(core_type="enum", shown_whole=True)
        return _choices([member.value for member in schema["members"]], schema, config)

    # Arrays

    def _array(self, leading: list[Core], rest: Core | None, config: Core, **facts: Any) -> TypedNode:
        """An array with a schema for each of its first items, and one for all further items."""
        item_types = [PartType(schema, config, self._definitions) for schema in leading]
        rest_type = PartType(rest, config, self._definitions) if rest else None
        return TypedNode(
            types=_ARRAY,
            prefix_items=tuple(self._node(schema, config) for schema in leading),
            items=self._node(rest, config),
            item_types=(*item_types, rest_type),
            **facts,
        )

    def _of_list(self, schema: Core, config: Core) -> Node:
        items = schema.get("items_schema")
        # A set drops repeats, and a validator or `OnErrorOmit` may drop items.
        may_drop = schema["type"] not in ("list", "generator") or (
            items and items["type"].startswith(("default", "function"))
        )
        node = self._array([], items, config, source=schema, **_declared_counts(schema))
        if not may_drop:
            node.max_items = node.declared_max_size
        return node

    _of_set = _of_frozenset = _of_deque = _of_generator = _of_list

    def _of_tuple(self, schema: Core, config: Core) -> Node:
        items = schema["items_schema"]
        variadic = schema.get("variadic_item_index")
        if variadic is None:
            return self._array(items, None, config, max_items=len(items))
        rest = items[variadic] if variadic == len(items) - 1 else None
        return self._array(items[:variadic], rest, config, source=schema, **_declared_counts(schema))

    # Objects

    def _of_dict(self, schema: Core, config: Core) -> Node:
        keys = self._node(schema.get("keys_schema"), config)
        values = self._node(schema.get("values_schema"), config)
        names = keys if keys.types in (_STRING, _STRING | _NUMBER) or keys.quoted else None
        return TypedNode(types=_OBJECT, additional_properties=values, property_names=names, source=schema)

    _of_ordered_dict = _of_frozendict = _of_dict

    def _of_model_fields(self, schema: Core, config: Core) -> Node:
        node = TypedNode(types=_OBJECT, source=schema)
        nested: PathTree[Node] = PathTree()
        for name, field in named_fields(schema).items():
            paths = field_paths(name, field, config)
            inner = self._node(field["schema"], config)
            is_read = field.get("init", True)
            is_required = is_read and field.get("required", schema.get("total", True)) and not _has_default(field)
            for path in paths:
                nested.add(path, inner, is_required=is_required)
            if is_read and not is_required:
                node.optional_keys[name] = tuple(str(path[0]) for path in paths)
            # Only the first path is sure to be used. A value under a later one is ignored if the first turns up.
            if is_read and len(paths[0]) == 1 and config is not UNKNOWN_CONFIG:
                node.properties[str(paths[0][0])] = inner
            if is_required and len(paths) == 1 and config is not UNKNOWN_CONFIG:
                node.required += (str(paths[0][0]),)
        for key, tree in nested.members.items():
            is_shared = len(tree.leaves) > 1 or tree.members or tree.items
            if is_shared or key not in node.properties:
                node.properties[key] = _union(_node_of_paths(tree), UNUSED_ALIAS)
        node.keys_without_default = frozenset(nested.required_keys())

        extra = schema.get("extra_behavior") or config.get("extra_fields_behavior")
        if extra == "forbid":
            node.additional_properties = _NEVER
        elif extra == "allow":
            node.additional_properties = self._node(schema.get("extras_schema"), config)
        else:
            node.ignores_other_keys = config is not UNKNOWN_CONFIG
        return node

    _of_typed_dict = _of_dataclass_args = _of_model_fields

    def _of_call(self, schema: Core, config: Core) -> Node:
        return self._parameters(schema["arguments_schema"].get("arguments_schema", []), config)

    def _of_named_tuple(self, schema: Core, config: Core) -> Node:
        return self._parameters(schema["fields"], config)

    def _parameters(self, parameters: list[Core], config: Core) -> Node:
        """Values that may come by name or by position. They are described, but only Pydantic judges them."""
        tree: PathTree[Node] = PathTree()
        for index, parameter in enumerate(parameters):
            inner = self._node(parameter["schema"], config)
            paths = lookup_paths(parameter["name"], parameter.get("alias"), by_alias=True, by_name=True)
            paths.append([index])
            for path in paths:
                tree.add(path, inner, is_required=not _has_default(parameter))
        return _or_anything(_node_of_paths(tree))


def _union(*branches: Node) -> Node:
    return TypedNode(any_of=branches)


def _or_anything(node: Node) -> Node:
    """Anything may pass. The node still tells of enums, Decimals, item types and quoted values."""
    return _union(node, FALLBACK)


def _is_strict(schema: Core, config: Core) -> bool:
    return bool(schema.get("strict", config.get("strict")))


def _has_default(field: Core) -> bool:
    return bool(field["schema"]["type"] == "default")


def _declared_counts(schema: Core) -> dict[str, Any]:
    return {"min_items": schema.get("min_length", 0), "declared_max_size": schema.get("max_length")}


def _bounds(schema: Core) -> dict[str, Any]:
    bounds = {}
    for name, field in _BOUND_FIELDS.items():
        limit: Any = schema.get(name)
        if type(limit) in (int, float) and abs(limit) < _LARGEST_BOUND:
            bounds[field] = limit
    return bounds


def _leaf(schema: Core, config: Core) -> dict[str, Any]:
    return {"core_type": schema["type"], "leaf_check": leaf_check(schema, config), "source": schema}


def _coercions(schema: Core, config: Core, json_type: str, other_types: frozenset[str]) -> tuple[Node, Node]:
    """The strings, and the values of `other_types`, that lax mode turns into `json_type`."""
    shared = _leaf(schema, config)
    return _coerced_string(json_type, **shared), TypedNode(types=other_types, coerced_to=json_type, **shared)


def _coerced_string(json_type: str, **fields: Any) -> Node:
    def viable_length(text: str) -> int:
        start = _COERCIBLE_START[json_type].match(text)
        return start.end() if start else 0

    return TypedNode(types=_STRING, coerced_to=json_type, viable_length=viable_length, shown_whole=True, **fields)


def _choices(values: list[Any], schema: Core, config: Core) -> Node:
    """The node of a Literal or an Enum."""
    if all(isinstance(value, str) for value in values):
        words = tuple(map(str.__str__, values))
        return TypedNode(types=_STRING, core_type="enum", enum=words, labels=words)
    if all(isinstance(value, str | int | float | None) for value in values):
        # Pydantic has its own rules for which numbers, booleans and strings count as equal.
        leaf: dict[str, Any] = {**_leaf(schema, {} if config is UNKNOWN_CONFIG else config), "core_type": "enum"}
        types = _STRING | _NUMBER | _BOOLEAN | _NULL
        return TypedNode(types=types, shown_whole=True, labels=tuple(values), **leaf)
    return TypedNode(core_type="enum", shown_whole=True)


def _node_of_paths(tree: PathTree[Node]) -> Node:
    """The node for the objects and lists through which some fields' paths lead."""
    branches = list(tree.leaves)
    if tree.members:
        properties = {key: _node_of_paths(member) for key, member in tree.members.items()}
        required = frozenset(tree.required_keys())
        branches.append(TypedNode(types=_OBJECT, properties=properties, keys_without_default=required))
    if tree.items:
        leading = tuple(_node_of_paths(item) for item in tree.leading_items())
        trailing = [_node_of_paths(item) for item in tree.trailing_items()]
        rest = _union(*trailing) if trailing else None
        branches.append(TypedNode(types=_ARRAY, prefix_items=leading, items=rest, min_items=tree.min_items()))
    return _union(*branches) if branches else _ANY
