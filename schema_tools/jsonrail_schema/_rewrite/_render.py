"""Prints a graph of wire forms as the JSON Schema that is sent.

A form that is used once is written in place. One that is used twice, or lies very deep, becomes a definition in
`$defs`, if the target has references. Each form's description is the caller's own, followed by our sentences.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from jsonrail_schema._rewrite._targets import Target
from jsonrail_schema._rewrite._wire import Anything, Array, Box, Leaf, Maybe, Pairs, Record, Union, Wire, parents
from jsonrail_schema._values._values import abbreviate

_Json = dict[str, Any]
#: Deeper forms become definitions. Each adds up to four levels of JSON, and vLLM allows 64.
_MAX_INLINE_DEPTH = 12
#: Inlining can repeat a long description very often. Past this many characters, descriptions are left out.
_MAX_PROSE = 2_000_000
_MAX_NAME_LENGTH = 18


def render(root: Wire, target: Target, *, with_withheld: bool = False) -> _Json:
    """The schema of a form. `with_withheld` adds the value constraints that the target does not take."""
    return _Renderer(root, target, with_withheld=with_withheld).run()


def _alphanumeric(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", text)


def _says_more(title: str, key: str) -> bool:
    """Pydantic makes a title of every field's name, which tells the model nothing new."""
    return _alphanumeric(title).lower() != _alphanumeric(key).lower()


def _encodable(text: str) -> str:
    """The text without lone surrogates, which cannot be sent as UTF-8."""
    return text.encode(errors="replace").decode()


def _object(properties: _Json, required: list[str], others: _Json | bool = False) -> _Json:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": others}


def _describe(schema: _Json, *texts: str | None) -> _Json:
    """Set the schema's description to the texts, each once, with full stops between them. Returns the schema."""
    distinct = list(dict.fromkeys(text for text in texts if text))
    if distinct:
        *leading, last = distinct
        schema["description"] = _encodable(" ".join([*map(_with_full_stop, leading), last]))
    return schema


def _with_full_stop(text: str) -> str:
    return text if text.rstrip()[-1:] in ".!?:" else text + "."


def _without_opening(text: str, openings: list[str]) -> str:
    """The text, less those of the sentences that it starts with."""
    for opening in openings:
        if text == opening or text.startswith((opening + " ", opening + ". ")):
            text = text.removeprefix(opening).removeprefix(".").lstrip()
    return text


class _Renderer:
    """In its methods, `depth` counts the forms written in place around a value, and `key` is the value's key or ""."""

    def __init__(self, root: Wire, target: Target, *, with_withheld: bool) -> None:
        self._root = root
        self._with_withheld = with_withheld
        self._target = target
        self._parents = parents(root)
        self._names: dict[Wire, str] = {}
        self._name_counts: Counter[str] = Counter()
        #: The forms that have a name. Printing one may add more.
        self._defined: list[Wire] = []
        self._prose_length = 0

    def run(self) -> _Json:
        schema = self._inline(self._root, 0, "")
        definitions = {self._names[wire]: self._inline(wire, 0, self._names[wire]) for wire in self._defined}
        if definitions:
            schema["$defs"] = definitions
        flat = self._root.value.flat if isinstance(self._root, Box) else self._root.flat
        if flat and flat.title:
            return {"title": _encodable(flat.title)} | schema
        return schema

    def _schema(self, wire: Wire, depth: int, key: str = "") -> _Json:
        """The form in place, or a reference to it."""
        is_too_deep = depth > _MAX_INLINE_DEPTH and isinstance(wire, Record | Array | Pairs)
        is_shared = len(self._parents[wire]) > 1
        if self._target.refs == "none" or not (is_too_deep or is_shared):
            return self._inline(wire, depth, key)
        if wire not in self._names:
            self._names[wire] = self._new_name(wire)
            self._defined.append(wire)
        return {"$ref": f"#/$defs/{self._names[wire]}"}

    def _new_name(self, wire: Wire) -> str:
        """Only letters and digits, because llama.cpp folds all else into one dash in the names of its rules."""
        source = ""
        if wire.flat:
            source = wire.flat.title or wire.flat.pointer.rpartition("/")[2]
        name = _alphanumeric(source).rstrip("0123456789")[:_MAX_NAME_LENGTH] or "Part"
        self._name_counts[name.lower()] += 1
        count = self._name_counts[name.lower()]
        return name if count == 1 else f"{name}{count}"

    def _inline(self, wire: Wire, depth: int, key: str) -> _Json:
        ours = self._if_room(wire.sentences)
        callers = self._if_room(self._callers_sentences(wire, key))
        if isinstance(wire, Union):
            return self._union(wire, depth, key, callers)
        schema = self._form(wire, depth + 1) | wire.keywords
        if self._with_withheld:
            schema |= wire.withheld
        return _describe(schema, *callers, *ours)

    def _if_room(self, sentences: list[str]) -> list[str]:
        if self._prose_length >= _MAX_PROSE:
            return []
        self._prose_length += sum(map(len, sentences))
        return sentences

    def _callers_sentences(self, wire: Wire, key: str) -> list[str]:
        """What the caller's schema says of a value in words: its description or title, conditions and default."""
        flat = wire.flat
        if flat is None:
            return []
        sentences = []
        if flat.description:
            sentences.append(flat.description)
        elif flat.title and key and wire is not self._root and _says_more(flat.title, key):
            sentences.append(f"{flat.title}.")
        sentences += flat.sentences
        if flat.default and flat.default[0] is not None:
            sentences.append(f"Default: {abbreviate(flat.default[0], 200)}.")
        return sentences

    def _union(self, union: Union, depth: int, key: str, callers: list[str]) -> _Json:
        """One `anyOf`, with nested unions opened."""
        # A wrapper stands for one value of the caller's, so the descriptions of its branches are its own.
        is_wrapper = len(union.branches) == 1 or not union.flat
        branches: list[_Json] = []
        lifted = []
        for branch in union.branches:
            schema = self._schema(branch, depth, key if is_wrapper else "")
            # A branch that was made from the same subschema as the union repeats its description.
            description = _without_opening(schema.pop("description", ""), callers)
            opened = schema.get("anyOf", [schema])
            if is_wrapper:
                lifted.append(description)
            else:
                _describe(opened[0], description, opened[0].get("description"))
            branches += opened
        if len(branches) > 2:
            branches = list({ascii(branch): branch for branch in branches}.values())
        schema = _describe({"anyOf": branches}, *callers, *lifted, *union.sentences)
        if len(branches) != 1:
            return schema
        [only] = branches
        if "$ref" in only and "description" in schema and self._target.refs == "bare":
            return schema
        return _describe(only, schema.get("description"), only.get("description"))

    def _form(self, wire: Wire, depth: int) -> _Json:
        """The keywords that give a form its shape."""
        match wire:
            case Anything():
                return dict(self._target.anything or {})
            case Leaf() if wire.enum:
                return {"type": wire.type, "enum": wire.enum}
            case Array():
                return self._array(wire, depth)
            case Pairs():
                pair = {"key": self._schema(wire.key, depth + 1), "value": self._schema(wire.value, depth + 1)}
                return {"type": "array", "items": _object(pair, list(pair))}
            case Maybe():
                return {"type": "array", "items": self._schema(wire.value, depth)}
            case Box():
                return _object({wire.key: self._schema(wire.value, depth)}, [wire.key])
            case Record():
                return self._record(wire, depth)
        return {"type": wire.json_type}

    def _array(self, array: Array, depth: int) -> _Json:
        schema: _Json = {"type": "array"}
        if array.prefix:
            schema["prefixItems"] = [self._schema(item, depth) for item in array.prefix]
        if array.rest:
            schema["items"] = self._schema(array.rest, depth)
        else:
            # To llama.cpp, `"items": false` would replace `prefixItems`.
            schema["maxItems"] = len(array.prefix)
        return schema

    def _record(self, record: Record, depth: int) -> _Json:
        if record.others and record.key_pattern:
            # vLLM does not give xgrammar a schema that has `properties` beside this, even an empty one.
            patterns = {record.key_pattern: self._schema(record.others, depth)}
            return {"type": "object", "patternProperties": patterns, "additionalProperties": False}
        others: _Json | bool = False
        if record.others:
            others = self._schema(record.others, depth)
            if others == self._target.anything:
                others = True
        properties = {key: self._schema(member.wire, depth, key) for key, member in record.members.items()}
        required = [key for key, member in record.members.items() if member.required]
        return _object(properties, required, others)
