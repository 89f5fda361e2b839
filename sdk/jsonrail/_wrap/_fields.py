"""A schema that the caller put in one of a self-hosted server's own fields."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from jsonrail._wrap._api import Json

_PLACES = (
    ("response_format", "value", "schema"),  # TGI from 3.3
    ("response_format", "value"),  # TGI
    ("response_format", "schema"),  # llama.cpp
    ("json_schema",),  # llama.cpp
    ("structured_outputs", "json"),  # vLLM
    ("guided_json",),  # vLLM before 0.12
)


class OwnSchema(NamedTuple):
    path: tuple[str, ...]
    schema: Mapping[str, Any]

    def replaced(self, body: Json, schema: Any) -> Json:
        """The body's field, with another schema in the same place."""
        return {self.path[0]: _replaced(body[self.path[0]], self.path[1:], schema)}


def find_schema(body: Json) -> OwnSchema | None:
    if (body.get("response_format") or {}).get("type") == "regex":
        return None
    for path in _PLACES:
        found: Any = body
        for key in path:
            found = found.get(key) if isinstance(found, Mapping) else None
        if isinstance(found, str):
            with suppress(ValueError, RecursionError):
                found = json.loads(found)
        if found and isinstance(found, Mapping):
            return OwnSchema(path, found)
    return None


def _replaced(value: Any, path: tuple[str, ...], schema: Any) -> Any:
    return {**value, path[0]: _replaced(value[path[0]], path[1:], schema)} if path else schema
