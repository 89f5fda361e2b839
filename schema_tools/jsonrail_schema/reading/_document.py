"""A schema as a document: its limits, its drafts, and where its references lead."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from jsonrail_schema._errors import SchemaError
from jsonrail_schema.values._values import abbreviate, child_pointer, split_pointer

#: JSON objects and arrays inside one another. A level of `properties` takes two.
MAX_DEPTH = 200
MAX_VALUES = 200_000
MAX_CHARACTERS = 5_000_000
MAX_DIGITS = 1_000

LATEST = 2020
_DRAFT = re.compile(r"json-schema\.org/draft(?:-0([3467])|/(2019|2020))")
_TOO_LONG = 10**MAX_DIGITS
_DATA = frozenset({"const", "default", "enum", "example", "examples"})
_NAMED = frozenset({"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"})


def snapshot(schema: Any) -> Any:
    """A private copy in plain JSON types, made within the limits of size and depth."""
    values = characters = 0
    path: list[str | int] = []

    def refuse(problem: str, hint: str) -> SchemaError:
        return SchemaError(f"The schema {problem}.", pointer=child_pointer("", *path[:16]), hint=hint)

    def copy(value: Any) -> Any:
        nonlocal values, characters
        values += 1
        if isinstance(value, Enum):
            value = value.value
        if isinstance(value, str):
            characters += len(value)
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            raise refuse(
                f"has more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters",
                "Ask for a smaller part in each call.",
            )
        if value is None or isinstance(value, str | float | Decimal):
            return value
        if isinstance(value, int):
            if abs(value) >= _TOO_LONG:
                raise refuse(f"holds a number of more than {MAX_DIGITS:,} digits", "Leave that bound out.")
            return value
        if not isinstance(value, dict | list | tuple | Mapping):
            raise refuse(f"holds a {type(value).__name__}, which is not JSON", "Use only what json.loads can return.")
        if len(path) >= MAX_DEPTH:
            raise refuse(f"is nested more than {MAX_DEPTH} deep", "Flatten it, or write recursion with $ref.")
        is_list = isinstance(value, list | tuple)
        pairs: Any = enumerate(value) if isinstance(value, list | tuple) else value.items()
        members = {}
        for key, member in pairs:
            if not is_list:
                if not isinstance(key, str):
                    raise refuse(f"has the key {key!r}, which is not a string", "Put the key in quotes.")
                characters += len(key)
            path.append(key)
            members[key] = copy(member)
            path.pop()
        return list(members.values()) if is_list else members

    return copy(schema)


class Place(NamedTuple):
    """A subschema, with what it inherits from those around it."""

    schema: Any
    pointer: str
    base: str
    #: None where no `$schema` names a draft: 2020-12, with the older spellings too.
    draft: int | None

    def below(self, *steps: str | int) -> Place:
        schema = self.schema
        for step in steps:
            schema = schema[step]
        return _place(schema, child_pointer(self.pointer, *steps), self.base, self.draft)

    @property
    def only_ref(self) -> bool:
        """Up to draft 7, `$ref` hides the keywords beside it."""
        return (self.draft or LATEST) <= 7 and isinstance(self.schema.get("$ref"), str)

    @property
    def identifier(self) -> str | None:
        if self.only_ref:
            return None
        own, other = ("id", "$id") if self.draft == 4 else ("$id", "id")
        found = self.schema.get(own, self.schema.get(other) if self.draft in (None, 4) else None)
        return found if isinstance(found, str) else None


def _join(base: str, reference: str) -> tuple[str, str]:
    """The absolute address and the fragment."""
    address, _, fragment = reference.partition("#")
    try:
        return urljoin(base, address) if address else base, unquote(fragment)
    except ValueError:
        return address, unquote(fragment)


def _place(schema: Any, pointer: str, base: str, draft: int | None) -> Place:
    if not isinstance(schema, dict):
        return Place(schema, pointer, base, draft)
    if isinstance(declared := schema.get("$schema"), str) and (match := _DRAFT.search(declared)):
        draft = max(int(match[1] or match[2]), 4)
    place = Place(schema, pointer, base, draft)
    if ("id" in schema or "$id" in schema) and (identifier := place.identifier):
        return place._replace(base=_join(base, identifier)[0])
    return place


def _inner(place: Place) -> Iterator[Place]:
    """Whatever may be a subschema, under keywords known or not."""
    for keyword, value in place.schema.items():
        if keyword in _DATA:
            continue
        if isinstance(value, list):
            yield from (place.below(keyword, index) for index, item in enumerate(value) if isinstance(item, dict))
        elif isinstance(value, dict) and keyword in _NAMED:
            yield from (place.below(keyword, name) for name, item in value.items() if isinstance(item, dict))
        elif isinstance(value, dict):
            yield place.below(keyword)


class Document:
    """Finds the targets of references. It fetches nothing: only the meta-schemas are known besides."""

    def __init__(self, schema: Any) -> None:
        self.root = _place(snapshot(schema), "", "", None)
        self._resources: dict[str, Place] = {}
        self._anchors: dict[tuple[str, str], Place] = {}
        #: For each resource, its dynamic anchors by name. `$recursiveAnchor` has the name "".
        self.dynamic_anchors: dict[str, dict[str, Place]] = {}
        if isinstance(self.root.schema, dict):
            self._index(self.root)

    def _index(self, root: Place) -> None:
        todo = [root]
        for place in todo:
            self._resources.setdefault(place.base, place)
            dynamic = "" if place.schema.get("$recursiveAnchor") is True else place.schema.get("$dynamicAnchor")
            if isinstance(dynamic, str):
                self.dynamic_anchors.setdefault(place.base, {}).setdefault(dynamic, place)
            for name in (dynamic, place.schema.get("$anchor"), (place.identifier or "").partition("#")[2]):
                if name and isinstance(name, str):
                    self._anchors.setdefault((place.base, name), place)
            todo += _inner(place)

    def resolve(self, place: Place, keyword: str) -> Place:
        reference = place.schema[keyword]
        address, fragment = _join(place.base, reference)
        if address not in self._resources and "json-schema.org/" in address:
            from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

            if address in REGISTRY:
                self._index(_place(REGISTRY.contents(address), address + "#", address, None))
        if address not in self._resources:
            raise SchemaError(
                f"The reference {abbreviate(reference, 120)} leads to another document, and none is ever fetched.",
                pointer=child_pointer(place.pointer, keyword),
                hint='Copy that schema into "$defs" and refer to it there.',
            )
        found = self._find(address, fragment)
        # Generators put an `id` on every subschema, and still mean the whole document by "#".
        if found is None and reference.startswith("#"):
            found = self._find(self.root.base, fragment)
        if found is None:
            raise SchemaError(
                f"The reference {abbreviate(reference, 120)} leads nowhere.",
                pointer=child_pointer(place.pointer, keyword),
                hint="Add the definition, or correct the reference.",
            )
        return found

    def _find(self, address: str, fragment: str) -> Place | None:
        if fragment and not fragment.startswith("/"):
            return self._anchors.get((address, fragment))
        place = self._resources[address]
        for key in split_pointer(fragment):
            try:
                place = place.below(int(key) if isinstance(place.schema, list) and key.isdecimal() else key)
            except (LookupError, TypeError, ValueError):
                return None
        return place
