"""Prints wire forms as the JSON Schema that is sent."""

from __future__ import annotations

import re
from typing import Any

from jsonrail_schema.rewrite._targets import Target
from jsonrail_schema.rewrite._wire import Anything, Box, Items, Leaf, Maybe, Pairs, Record, Union, Wire, reachable
from jsonrail_schema.values._values import abbreviate

_Json = dict[str, Any]
#: Deeper forms become definitions. Each adds up to four levels of JSON, and vLLM allows 64.
_MAX_INLINE = 12
#: Inlining can repeat a long description very often.
_MAX_PROSE = 2_000_000


def render(root: Wire, target: Target) -> _Json:
    return _Renderer(root, target).run()


def _letters(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", text)


def _object(properties: _Json, required: list[str], others: Any = False) -> _Json:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": others}


def _describe(schema: _Json, *texts: str | None) -> _Json:
    parts = list(dict.fromkeys(filter(None, texts)))
    if text := " ".join([part if part.rstrip()[-1:] in ".!?:" else part + "." for part in parts[:-1]] + parts[-1:]):
        schema["description"] = text.encode(errors="replace").decode()
    return schema


class _Renderer:
    def __init__(self, root: Wire, target: Target) -> None:
        self._root = root
        self._target = target
        self._holders = reachable(root)
        self._names: dict[Wire, str] = {}
        self._counts: dict[str, int] = {}
        self._defined: list[Wire] = []
        self._prose = 0

    def run(self) -> _Json:
        schema = self._inline(self._root, 0, "")
        definitions = {self._names[wire]: self._inline(wire, 0, self._names[wire]) for wire in self._defined}
        flat = self._root.value.flat if isinstance(self._root, Box) else self._root.flat
        if flat and flat.title:
            schema = {"title": flat.title.encode(errors="replace").decode()} | schema
        return schema | {"$defs": definitions} if definitions else schema

    def _schema(self, wire: Wire, depth: int, key: str = "") -> _Json:
        deep = depth > _MAX_INLINE and isinstance(wire, Record | Items | Pairs)
        if self._target.refs == "none" or not (deep or len(self._holders[wire]) > 1):
            return self._inline(wire, depth, key)
        if wire not in self._names:
            # Only letters and digits: llama.cpp folds all else into one dash in the names of its rules.
            source = wire.flat.title or wire.flat.pointer.rpartition("/")[2] if wire.flat else ""
            name = _letters(source).rstrip("0123456789")[:18] or "Part"
            count = self._counts[name.lower()] = self._counts.get(name.lower(), 0) + 1
            self._names[wire] = name if count == 1 else f"{name}{count}"
            self._defined.append(wire)
        return {"$ref": f"#/$defs/{self._names[wire]}"}

    def _inline(self, wire: Wire, depth: int, key: str) -> _Json:
        flat = wire.flat
        own = []
        words = wire.words if self._prose < _MAX_PROSE else []
        self._prose += sum(map(len, words))
        if flat and self._prose < _MAX_PROSE:
            # Pydantic makes a title of every field's name, which tells the model nothing new.
            telling = flat.title and wire is not self._root and _letters(flat.title).lower() != _letters(key).lower()
            own = [flat.description or (f"{flat.title}." if telling and key else None), *flat.words]
            if flat.default and flat.default[0] is not None:
                own.append(f"Default: {abbreviate(flat.default[0], 200)}.")
            self._prose += sum(len(text or "") for text in own)
        if isinstance(wire, Union):
            return self._union(wire, depth, key, own)
        return _describe(self._form(wire, depth + 1) | wire.keywords, *own, *words)

    def _union(self, union: Union, depth: int, key: str, own: list[str | None]) -> _Json:
        branches: list[_Json] = []
        lifted = []
        for member in union.members:
            schema = self._schema(member, depth, key if len(union.members) == 1 or not union.flat else "")
            text = schema.pop("description", "")
            # A branch that was made from the same subschema repeats its description.
            for said in filter(None, own):
                if text == said or text.startswith((said + " ", said + ". ")):
                    text = text.removeprefix(said).removeprefix(".").lstrip()
            first, *rest = schema.get("anyOf", [schema])
            if len(union.members) == 1 or not union.flat:
                lifted.append(text)
            else:
                _describe(first, text, first.get("description"))
            branches += first, *rest
        branches = list({ascii(branch): branch for branch in branches}.values()) if len(branches) > 2 else branches
        schema = _describe({"anyOf": branches}, *own, *lifted, *union.words)
        if len(branches) == 1 and not ("$ref" in branches[0] and self._target.refs == "bare" and len(schema) > 1):
            return _describe(branches[0], schema.get("description"), branches[0].get("description"))
        return schema

    def _form(self, wire: Wire, depth: int) -> _Json:
        match wire:
            case Anything():
                return dict(self._target.anything or {})
            case Leaf(enum=[_, *_]):
                return {"type": wire.type, "enum": wire.enum}
            case Items(prefix=[]):
                return {"type": "array", "items": self._schema(wire.rest or Anything(), depth)}
            case Items():
                schema = {"type": "array", "prefixItems": [self._schema(slot, depth) for slot in wire.prefix]}
                if wire.rest:
                    return schema | {"items": self._schema(wire.rest, depth)}
                # To llama.cpp `items` would replace `prefixItems`.
                return schema | {"maxItems": len(wire.prefix)}
            case Pairs():
                pair = {"key": self._schema(wire.key, depth + 1), "value": self._schema(wire.value, depth + 1)}
                return {"type": "array", "items": _object(pair, list(pair))}
            case Maybe():
                return {"type": "array", "items": self._schema(wire.value, depth)}
            case Box():
                return _object({wire.key: self._schema(wire.value, depth)}, [wire.key])
            case Record():
                members = wire.members.items()
                others = wire.others and self._schema(wire.others, depth)
                return _object(
                    {key: self._schema(member.wire, depth, key) for key, member in members},
                    [key for key, member in members if member.required],
                    others is not None and (others == self._target.anything or others),
                )
        return {"type": wire.token}
