r"""Writes a rewritten JSON Schema as rules of llguidance's Lark, in which a skipped key can still come later.

llguidance's own `%json` takes an object's keys only in the schema's order, so a model that starts with a later optional
key loses the earlier ones. For a schema in which that can happen, the objects, arrays and unions are written here, and
`%json` is left with the scalars.

An object's rules carry a parameter of 64 bits. Its lowest bits count the required keys, which keep their order, and
each of the others marks an optional key as written. With `a` optional and `b` required, the rules are:

    object:    "{" member::0x0
    member::_: "\"a\"" ": " value rest::set_bit(1)   %if and(ge([0:1], 0), bit_clear(1))
             | "\"b\"" ": " value rest::incr([0:1])  %if eq([0:1], 0)
    rest::_:   "}"                                   %if eq([0:1], 1)
             | ", " member::_                        %if ne(_, 0x3)
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from jsonrail.backends._local._config import Whitespace

_Schema = Mapping[str, Any] | bool

_PARAMETER_BITS = 64
#: What may stand on either side of a comma or a colon and inside a bracket, where that is not fixed.
_SPACES = {"bounded": r"[\x20\x0A\x0D\x09]{1,20}", "unbounded": r"[\x20\x0A\x0D\x09]+"}
_ANY_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_ANY_KEY = r'/"([^"\\\x00-\x1F\x7F]|\\["\\bfnrt]|\\u[0-9a-fA-F]{4})*"/'


class JsonRules:
    """Collects the rules for the schemas of one grammar."""

    def __init__(self, whitespace: Whitespace) -> None:
        self.lines: list[str] = []
        self._spaces = _SPACES.get(whitespace)
        self._separators = {",": ",", ":": ":"} if whitespace == "minified" else {",": ", ", ":": ": "}
        self._anything = ""
        self._count = 0
        self._leaves: dict[str, str] = {}
        self._references: dict[str, str] = {}

    def add(self, schema: _Schema) -> str:
        """Add the rules for a whole schema, and return the name of its first rule."""
        if isinstance(schema, bool) or not any(map(_can_lose_keys, objects_in(schema))):
            return self._leaf(schema, self._spaces)
        definitions = schema.get("$defs", {})
        self._references = {f"#/$defs/{name}": self._new_name() for name in definitions}
        for name, definition in zip(self._references.values(), definitions.values(), strict=True):
            self.lines.append(f"{name}: {self._value(definition)}")
        return self._value(schema)

    def _value(self, schema: _Schema) -> str:
        if isinstance(schema, bool):
            return self._any_value() if schema else self._leaf(schema)
        schema = {keyword: value for keyword, value in schema.items() if keyword != "description"}
        if not schema:
            return self._any_value()
        if schema.get("$ref") in self._references:
            return self._references[schema["$ref"]]
        if "anyOf" in schema:
            return self._rule(" | ".join(map(self._value, schema["anyOf"])))
        if schema.get("type") == "object" and "enum" not in schema:
            return self._object(schema)
        if schema.get("type") == "array" and "enum" not in schema:
            return self._array(schema)
        return self._leaf(schema)

    def _any_value(self) -> str:
        if not self._anything:
            self._anything = self._new_name()
            self.lines.append(f"{self._anything}: {self._leaf(_ANY_SCALAR)} | {self._object({})} | {self._array({})}")
        return self._anything

    def _leaf(self, schema: _Schema, spaces: str | None = None) -> str:
        """Leave a schema to `%json`. Inside a union it must not skip `spaces`, or it takes them from other branches."""
        options: dict[str, Any] = {"json_allow_general_unicode_escapes": True}
        if spaces:
            options.update(whitespace_pattern=spaces)
        else:
            comma, colon = self._separators.values()
            options.update(whitespace_flexible=False, item_separator=comma, key_separator=colon)
        keywords = {"allOf": [schema]} if isinstance(schema, bool) else schema
        text = json.dumps({**keywords, "x-guidance": options})
        if text not in self._leaves:
            self._leaves[text] = self._rule(f"%json {text}")
        return self._leaves[text]

    def _object(self, schema: Mapping[str, Any]) -> str:
        properties, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        required = properties.keys() & schema.get("required", ())
        member, rest, colon = self._new_name(), self._new_name(), self._sign(":")
        next_bit = max(len(required).bit_length(), 1)
        counter, count, all_written = f"[0:{next_bit}]", 0, len(required)

        members, can_run_out = [], others is False
        for key, inner in properties.items():
            if key in required:
                step, condition = f"incr({counter})", f"eq({counter}, {count})"
                count += 1
            elif next_bit < _PARAMETER_BITS:
                step, condition = f"set_bit({next_bit})", f"and(ge({counter}, {count}), bit_clear({next_bit}))"
                all_written |= 1 << next_bit
                next_bit += 1
            else:
                # No bit is left for this key, so the guard has to catch a model that repeats it.
                step, condition, can_run_out = "_", f"ge({counter}, {count})", False
            members.append(f"{_key(key)} {colon} {self._value(inner)} {rest}::{step} %if {condition}")
        has_required = f"eq({counter}, {count})"
        if others is not False:
            other_key = self._new_name().upper()
            self.lines.append(f"{other_key}: " + " & ~".join([_ANY_KEY, *map(_key, properties)]))
            members.append(f"{other_key} {colon} {self._value(others)} {rest}::_ %if {has_required}")

        opening, closing = self._sign("{"), self._sign("}")
        forms = [] if required else [f"{opening} {closing}"]
        if members:
            has_more = f"ne(_, {all_written:#x})" if can_run_out else "true"
            self.lines.append(f"{member}::_: " + "\n  | ".join(members))
            self.lines.append(f"{rest}::_: {closing} %if {has_required} | {self._sign(',')} {member}::_ %if {has_more}")
            forms.append(f"{opening} {member}::0x0")
        return self._rule(" | ".join(forms))

    def _array(self, schema: Mapping[str, Any]) -> str:
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        items = [self._value(item) for item in schema.get("prefixItems", ())][:most]
        comma = self._sign(",")
        # The rule is built from its end: `items_left` is what may stand from the item at `index` on.
        items_left = ""
        if most is None or most > len(items):
            item = self._value(schema.get("items", True))
            more_least, more_most = max(least - len(items) - 1, 0), "" if most is None else most - len(items) - 1
            items_left = item if more_most == 0 else f"{item} ({comma} {item}){{{more_least},{more_most}}}"
        for index in reversed(range(len(items))):
            later = f"({comma} {self._rule(items_left)}){'?' if index + 1 >= least else ''}" if items_left else ""
            items_left = f"{items[index]} {later}"
        content = f"({items_left}){'' if least else '?'}" if items_left else ""
        return self._rule(f"{self._sign('[')} {content} {self._sign(']')}")

    def _sign(self, sign: str) -> str:
        """A bracket, comma or colon, with the whitespace that may stand beside it inside its container."""
        if not self._spaces:
            return literal(self._separators.get(sign, sign))
        before = "" if sign in "{[" else f"({self._spaces})?"
        after = "" if sign in "}]" else f"({self._spaces})?"
        return f"/{before}{re.escape(sign)}{after}/"

    def _rule(self, body: str) -> str:
        name = self._new_name()
        self.lines.append(f"{name}: {body}")
        return name

    def _new_name(self) -> str:
        self._count += 1
        return f"json_{self._count}"


def literal(text: str) -> str:
    """Write `text` as a string of Lark, which has no empty strings and no raw DEL character."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") if text else ""


def objects_in(value: object) -> Iterator[Mapping[str, Any]]:
    """Yield every object in a JSON value, which for a schema includes all its subschemas."""
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from objects_in(member)


def _can_lose_keys(schema: Mapping[str, Any]) -> bool:
    """Whether an object has an optional key after which another may come."""
    if schema.get("type") != "object" or not isinstance(schema.get("properties"), Mapping):
        return False
    keys = list(schema["properties"])
    followed = keys[:-1] if schema.get("additionalProperties") is False else keys
    return not set(followed) <= set(schema.get("required", ()))


def _key(key: str) -> str:
    return literal(json.dumps(key, ensure_ascii=False))
