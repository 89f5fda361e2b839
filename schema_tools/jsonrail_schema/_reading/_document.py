"""A schema as a document: which draft each part follows, and where its references lead.

A subschema with an `$id` starts a *resource*, and its address is the *base* of the references inside it.
`SchemaDocument` walks the whole schema once and indexes the resources and their anchors. A reference is then split into
an address, which picks the resource, and a fragment, which is a JSON Pointer or the name of an anchor. So under the
base "https://example.com/order", the reference "item#/$defs/Sku" leads to `/$defs/Sku` in "https://example.com/item".
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from jsonrail_schema._errors import SchemaError
from jsonrail_schema._reading._snapshot import snapshot
from jsonrail_schema._values._values import abbreviate, child_pointer, split_pointer

#: Drafts are numbers that compare in order: 4, 6, 7, 2019 and 2020. Draft 3 is read as draft 4.
OLDEST, LATEST = 4, 2020
_DRAFT = re.compile(r"json-schema\.org/draft(?:-0([3467])|/(2019|2020))")
#: Keywords that hold plain data, in which an `$id` or an anchor means nothing.
_DATA_KEYWORDS = frozenset({"const", "default", "enum", "example", "examples"})
#: Keywords that map names to subschemas.
_MAP_KEYWORDS = frozenset(
    {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
)


class Subschema(NamedTuple):
    """A subschema, with what it inherits from those around it."""

    schema: Any
    pointer: str
    #: The address of the resource that holds it.
    base: str
    #: None where no `$schema` names a draft: 2020-12, with the older spellings too.
    draft: int | None

    def below(self, *steps: str | int) -> Subschema:
        """The subschema that these keys and indexes lead to."""
        schema = self.schema
        for step in steps:
            schema = schema[step]
        return _enter(schema, child_pointer(self.pointer, *steps), self.base, self.draft)

    @property
    def only_ref(self) -> bool:
        """Whether a `$ref` hides the keywords beside it, as it does up to draft 7."""
        return (self.draft or LATEST) <= 7 and isinstance(self.schema.get("$ref"), str)

    @property
    def identifier(self) -> str | None:
        """The subschema's `$id`, which draft 4 spells `id`."""
        if self.only_ref:
            return None
        if self.draft is None:
            found = self.schema.get("$id", self.schema.get("id"))
        elif self.draft == 4:
            found = self.schema.get("id", self.schema.get("$id"))
        else:
            found = self.schema.get("$id")
        return found if isinstance(found, str) else None

    def malformed(self, keyword: str, expected: str) -> SchemaError:
        """The error for a keyword of this subschema whose value is not what is `expected`."""
        return SchemaError(
            f'"{keyword}" cannot be {abbreviate(self.schema[keyword])}.',
            pointer=child_pointer(self.pointer, keyword),
            hint=f"Make it {expected}.",
        )


def _enter(schema: Any, pointer: str, base: str, draft: int | None) -> Subschema:
    """A subschema, whose own `$schema` and `$id` replace the inherited draft and base."""
    if not isinstance(schema, dict):
        return Subschema(schema, pointer, base, draft)
    declared = schema.get("$schema")
    if isinstance(declared, str) and (match := _DRAFT.search(declared)):
        draft = max(int(match[1] or match[2]), OLDEST)
    subschema = Subschema(schema, pointer, base, draft)
    if ("id" in schema or "$id" in schema) and subschema.identifier:
        address, _ = _split_reference(base, subschema.identifier)
        return subschema._replace(base=address)
    return subschema


def _split_reference(base: str, reference: str) -> tuple[str, str]:
    """The absolute address of a reference, and its fragment."""
    address, _, fragment = reference.partition("#")
    if not address:
        return base, unquote(fragment)
    try:
        return urljoin(base, address), unquote(fragment)
    except ValueError:
        return address, unquote(fragment)


def _possible_subschemas(subschema: Subschema) -> Iterator[Subschema]:
    """Every object directly below a subschema that may be one too, under keywords known or not."""
    for keyword, value in subschema.schema.items():
        if keyword in _DATA_KEYWORDS:
            continue
        if isinstance(value, list):
            yield from (subschema.below(keyword, index) for index, item in enumerate(value) if isinstance(item, dict))
        elif isinstance(value, dict) and keyword in _MAP_KEYWORDS:
            yield from (subschema.below(keyword, name) for name, item in value.items() if isinstance(item, dict))
        elif isinstance(value, dict):
            yield subschema.below(keyword)


class SchemaDocument:
    """Finds the targets of references. It fetches nothing: only the meta-schemas are known besides."""

    def __init__(self, schema: Any) -> None:
        self.root = _enter(snapshot(schema), "", "", None)
        self._resources: dict[str, Subschema] = {}
        #: The anchors, by the address of their resource and their name.
        self._anchors: dict[tuple[str, str], Subschema] = {}
        #: For each resource, its dynamic anchors by name. `$recursiveAnchor` has the name "".
        self.dynamic_anchors: dict[str, dict[str, Subschema]] = {}
        if isinstance(self.root.schema, dict):
            self._index(self.root)

    def resolve(self, subschema: Subschema, keyword: str) -> Subschema:
        """The target of the reference under `keyword`. Raises `SchemaError` if the document lacks it."""
        reference = subschema.schema[keyword]
        address, fragment = _split_reference(subschema.base, reference)
        if address not in self._resources and "json-schema.org/" in address:
            self._index_meta_schema(address)
        if address not in self._resources:
            raise SchemaError(
                f"The reference {abbreviate(reference, 120)} leads to another document, and none is ever fetched.",
                pointer=child_pointer(subschema.pointer, keyword),
                hint='Copy that schema into "$defs" and refer to it there.',
            )
        found = self._find(address, fragment)
        # Generators put an `id` on every subschema, and still mean the whole document by "#".
        if found is None and reference.startswith("#"):
            found = self._find(self.root.base, fragment)
        if found is None:
            raise SchemaError(
                f"The reference {abbreviate(reference, 120)} leads nowhere.",
                pointer=child_pointer(subschema.pointer, keyword),
                hint="Add the definition, or correct the reference.",
            )
        return found

    def _index(self, root: Subschema) -> None:
        queue = [root]
        for subschema in queue:
            self._resources.setdefault(subschema.base, subschema)
            dynamic_name = (
                "" if subschema.schema.get("$recursiveAnchor") is True else subschema.schema.get("$dynamicAnchor")
            )
            if isinstance(dynamic_name, str):
                self.dynamic_anchors.setdefault(subschema.base, {}).setdefault(dynamic_name, subschema)
            # Up to draft 7, an anchor is written as the fragment of an identifier.
            _, _, fragment = (subschema.identifier or "").partition("#")
            for name in (dynamic_name, subschema.schema.get("$anchor"), fragment):
                if name and isinstance(name, str):
                    self._anchors.setdefault((subschema.base, name), subschema)
            queue += _possible_subschemas(subschema)

    def _index_meta_schema(self, address: str) -> None:
        from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

        if address in REGISTRY:
            self._index(_enter(REGISTRY.contents(address), address + "#", address, None))

    def _find(self, address: str, fragment: str) -> Subschema | None:
        if fragment and not fragment.startswith("/"):
            return self._anchors.get((address, fragment))
        subschema = self._resources[address]
        for key in split_pointer(fragment):
            is_index = isinstance(subschema.schema, list) and key.isdecimal()
            try:
                subschema = subschema.below(int(key) if is_index else key)
            except (LookupError, TypeError, ValueError):
                return None
        return subschema
