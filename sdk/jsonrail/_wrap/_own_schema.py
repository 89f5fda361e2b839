"""A schema that the program put in one of a self-hosted server's own fields."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from jsonrail.backends._protocols import Fields
from jsonrail_schema._for_sdk import member_at

_PATHS = (
    ("response_format", "value", "schema"),  # TGI from 3.3
    ("response_format", "value"),  # TGI
    ("response_format", "schema"),  # llama.cpp
    ("json_schema",),  # llama.cpp
    ("structured_outputs", "json"),  # vLLM
    ("guided_json",),  # vLLM before 0.12
)


class OwnSchema(NamedTuple):
    """A schema, and the keys that lead to it from the top of the body."""

    path: tuple[str, ...]
    schema: Mapping[str, Any]


def find_own_schema(body: Fields) -> OwnSchema | None:
    if (body.get("response_format") or {}).get("type") == "regex":
        return None
    for path in _PATHS:
        found = member_at(body, path)
        if isinstance(found, str):
            with suppress(ValueError, RecursionError):
                found = json.loads(found)
        if found and isinstance(found, Mapping):
            return OwnSchema(path, found)
    return None


def with_schema_at(path: tuple[str, ...], body: Fields, schema: Any) -> Fields:
    """A copy of the body, with another schema at the end of the path."""
    key, rest = path[0], path[1:]
    return {**body, key: with_schema_at(rest, body[key], schema) if rest else schema}
