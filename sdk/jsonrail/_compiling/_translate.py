"""A Pydantic type as early checks.

The checks are read from the core schema, not from the JSON Schema, because they must admit all that the type would:
coercions, aliases, ignored keys, and anything at all where the caller's code sees the input first.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum, EnumType
from typing import Any

from jsonrail._compiling._shapes import Typed
from jsonrail.guard.checking._pydantic import Core, ItemType, leaf_check
from jsonrail_schema._for_sdk import Node

_NUMBER = frozenset({"integer", "number"})
_STRING = frozenset({"string"})
_BOOLEAN = frozenset({"boolean"})
_ANY = Node()
_NEVER = Node(types=frozenset())
#: A shared definition may be built under any model's config, so the loosest is assumed.
_UNKNOWN = {"str_strip_whitespace": True, "coerce_numbers_to_str": True, "unknown": True}
_FORMATS = {"date", "time", "datetime", "timedelta", "uuid", "url", "multi-host-url", "bytes"}
_COERCIBLE = {
    "integer": re.compile(r"[\s\d_+\-.]*"),
    "number": re.compile(r"[\s\d_+\-.eainftys]*", re.IGNORECASE),
    "boolean": re.compile(r"(?:[01tfyno][a-z]{0,4})?", re.IGNORECASE),
}
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusive_minimum", "lt": "exclusive_maximum"}


def _union(*branches: Node) -> Node:
    return Typed(any_of=branches)


def _coerced(name: str, *types: str, **fields: Any) -> list[Node]:
    """Strings and other types that lax mode turns into the JSON type `name`."""

    def viable(text: str) -> int:
        return _COERCIBLE[name].match(text).end()  # type: ignore[union-attr]

    others = Typed(types=frozenset(types), coerced_to=name, **fields)
    return [Typed(types=_STRING, coerced_to=name, viable=viable, whole=True, **fields), others]


class Translator:
    """Turns a core schema into nodes that admit at least what it does."""

    def __init__(self, schema: Core) -> None:
        self._definitions: dict[str, Core] = {}
        self._links: dict[str, Typed] = {}
        self.has_decimals = False
        self.root = self._node(schema, {})
        done: set[str] = set()
        # Definitions are filled in afterwards, so a long chain of models needs no deep stack.
        while todo := self._links.keys() - done:
            for name in todo:
                self._links[name].ref = self._node(self._definitions[name], _UNKNOWN)
            done |= todo

    def _node(self, schema: Core | None, config: Core) -> Node:
        if schema is None:
            return _ANY
        kind = schema["type"]
        if kind in _FORMATS:
            return Typed(types=_STRING | _NUMBER, coerced_to="string", leaf=leaf_check(schema, config))
        if kind in ("model", "dataclass", "typed-dict"):
            config = schema.get("config", config)
        method: Callable[[Core, Core], Node] | None = getattr(self, "_of_" + kind.replace("-", "_"), None)
        return method(schema, config) if method else _ANY

    def _inner(self, schema: Core, config: Core) -> Node:
        return self._node(schema.get("schema"), config)

    def _optional_inner(self, schema: Core, config: Core) -> Node:
        """Anything may pass. The inner shape still tells of enums, Decimals, lengths and item types."""
        return _union(self._inner(schema, config), _ANY)

    _of_function_after = _of_custom_error = _of_dataclass = _inner
    _of_function_before = _of_function_wrap = _optional_inner

    def _of_definitions(self, schema: Core, config: Core) -> Node:
        self._definitions |= {inner["ref"]: inner for inner in schema["definitions"]}
        return self._inner(schema, config)

    def _of_definition_ref(self, schema: Core, config: Core) -> Node:
        return (
            self._links.setdefault(schema["schema_ref"], Typed()) if schema["schema_ref"] in self._definitions else _ANY
        )

    def _of_model(self, schema: Core, config: Core) -> Node:
        return (self._optional_inner if schema.get("custom_init") else self._inner)(schema, config)

    def _of_default(self, schema: Core, config: Core) -> Node:
        return (self._inner if schema.get("on_error", "raise") == "raise" else self._optional_inner)(schema, config)

    def _of_chain(self, schema: Core, config: Core) -> Node:
        return self._node(schema["steps"][0], config)

    def _of_json_or_python(self, schema: Core, config: Core) -> Node:
        return self._node(schema["json_schema"], config)

    def _of_lax_or_strict(self, schema: Core, config: Core) -> Node:
        return _union(self._node(schema["lax_schema"], config), self._node(schema["strict_schema"], config))

    def _of_nullable(self, schema: Core, config: Core) -> Node:
        return _union(self._inner(schema, config), self._of_none(schema, config))

    def _of_union(self, schema: Core, config: Core) -> Node:
        return _union(*(self._node(one[0] if isinstance(one, tuple) else one, config) for one in schema["choices"]))

    def _of_tagged_union(self, schema: Core, config: Core) -> Node:
        choices = {id(choice): choice for choice in schema["choices"].values()}
        return _union(*(self._node(choice, config) for choice in choices.values()))

    def _of_none(self, schema: Core, config: Core) -> Node:
        return Node(types=frozenset({"null"}))

    def _of_bool(self, schema: Core, config: Core) -> Node:
        return self._lax(Typed(types=_BOOLEAN), schema, config, "boolean", *_NUMBER)

    def _of_int(self, schema: Core, config: Core) -> Node:
        node = Typed(types=frozenset({"integer"}), multiple_of=schema.get("multiple_of"), **self._bounds(schema))
        return self._lax(node, schema, config, "integer", "boolean")

    def _of_float(self, schema: Core, config: Core) -> Node:
        return self._lax(Typed(types=_NUMBER, **self._bounds(schema)), schema, config, "number", "boolean")

    def _of_decimal(self, schema: Core, config: Core) -> Node:
        self.has_decimals = True
        fields: dict[str, Any] = {"decimal": True, "leaf": leaf_check(schema, config) if len(schema) > 1 else None}
        return _union(Typed(types=_NUMBER, **fields), _coerced("number", **fields)[0])

    @staticmethod
    def _bounds(schema: Core) -> dict[str, Any]:
        limits = {field: schema.get(name) for name, field in _BOUNDS.items()}
        return {field: limit for field, limit in limits.items() if type(limit) in (int, float) and abs(limit) < 1e15}  # type: ignore[arg-type]

    @staticmethod
    def _lax(node: Node, schema: Core, config: Core, name: str, *types: str) -> Node:
        if schema.get("strict", config.get("strict")) and name != "number":
            return node
        return _union(node, *_coerced(name, *types, leaf=leaf_check(schema, config)))

    def _of_str(self, schema: Core, config: Core) -> Node:
        def setting(name: str) -> Any:
            return schema.get(name, config.get("str_" + name))

        node = Typed(types=_STRING)
        if schema.get("coerce_numbers_to_str", config.get("coerce_numbers_to_str")):
            node.types, node.coerced_to = _STRING | _NUMBER, "string"
        if not (setting("strip_whitespace") or setting("to_lower") or setting("to_upper")):
            node.min_length, node.max_length = setting("min_length") or 0, setting("max_length")
            if isinstance(schema.get("pattern"), str):
                node.pattern = schema["pattern"]
        if "pattern" in schema:
            node.leaf = leaf_check(schema, config)
        return node

    def _of_literal(self, schema: Core, config: Core) -> Node:
        values = [value.value if isinstance(value, Enum) else value for value in schema["expected"]]
        return self._choices(values, schema, config)

    def _of_enum(self, schema: Core, config: Core) -> Node:
        cls = schema["cls"]
        if type(cls) is not EnumType or cls._missing_.__func__ is not Enum._missing_.__func__:  # type: ignore[attr-defined]
            return Typed(whole=True)
        return self._choices([member.value for member in schema["members"]], schema, config)

    @staticmethod
    def _choices(values: list[Any], schema: Core, config: Core) -> Node:
        if all(isinstance(value, str) for value in values):
            return Typed(types=_STRING, enum=tuple(map(str.__str__, values)))
        # Pydantic's rules for which numbers, booleans and strings count as equal are best left to it.
        if all(isinstance(value, str | int | float | None) for value in values):
            scalars = _STRING | _NUMBER | _BOOLEAN | {"null"}
            return Typed(types=scalars, whole=True, leaf=leaf_check(schema, {} if config.get("unknown") else config))
        return Typed(whole=True)

    def _array(self, schemas: list[Core | None], config: Core, **fields: Any) -> Typed:
        """The last of `schemas` is for all further items."""
        *prefix, items = (self._node(schema, config) for schema in schemas)
        types = tuple(schema and ItemType(schema, config, self._definitions) for schema in schemas)
        return Typed(types=frozenset({"array"}), prefix_items=tuple(prefix), items=items, item_types=types, **fields)

    def _of_list(self, schema: Core, config: Core) -> Node:
        items = schema.get("items_schema")
        # Sets drop repeats, and a validator or `OnErrorOmit` may drop items.
        may_drop = schema["type"] != "list" or (items and items["type"].startswith(("default", "function")))
        most = None if may_drop else schema.get("max_length")
        return self._array([items], config, min_items=schema.get("min_length", 0), max_items=most)

    _of_set = _of_frozenset = _of_list

    def _of_tuple(self, schema: Core, config: Core) -> Node:
        items, variadic = schema["items_schema"], schema.get("variadic_item_index")
        if variadic is None:
            return self._array([*items, None], config, max_items=len(items))
        rest = items[variadic] if variadic == len(items) - 1 else None
        return self._array([*items[:variadic], rest], config, min_items=schema.get("min_length", 0))

    def _of_dict(self, schema: Core, config: Core) -> Node:
        keys = self._node(schema.get("keys_schema"), config)
        values = self._node(schema.get("values_schema"), config)
        names = keys if keys.types == _STRING else None
        return Typed(types=frozenset({"object"}), additional_properties=values, property_names=names)

    def _of_model_fields(self, schema: Core, config: Core) -> Node:
        fields = schema["fields"]
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields}
        node = Typed(types=frozenset({"object"}))
        for name, field in fields.items():
            paths = _paths(name, field.get("validation_alias"), config)
            inner = self._node(field["schema"], config)
            # Only the first alias is sure to be used. A value under a later one is ignored if the first turns up.
            for rank, (key, *deeper) in enumerate(paths):
                sure = not (rank or deeper or config.get("unknown")) and field.get("init", True)
                if sure or key not in node.properties:
                    node.properties[key] = inner if sure else _ANY if deeper else _union(inner, _ANY)
            is_required = field.get("required", schema.get("total", True)) and field.get("init", True)
            if len(paths) == 1 and is_required and field["schema"]["type"] != "default" and not config.get("unknown"):
                node.required += (paths[0][0],)
        extra = schema.get("extra_behavior") or config.get("extra_fields_behavior")
        if extra == "forbid":
            node.additional_properties = _NEVER
        elif extra == "allow":
            node.additional_properties = self._node(schema.get("extras_schema"), config)
        return node

    _of_typed_dict = _of_dataclass_args = _of_model_fields


def _paths(name: str, alias: Any, config: Core) -> list[list[Any]]:
    """Where a field is looked for, in order."""
    if alias is None or config.get("validate_by_alias") is False:
        return [[name]]
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    by_name = config.get("validate_by_name") or config.get("populate_by_name") or config.get("unknown")
    return [*paths, [name]] if by_name and [name] not in paths else paths
