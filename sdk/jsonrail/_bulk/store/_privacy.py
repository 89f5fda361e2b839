"""Keeps out of a results file whatever the caller's type does not show.

A validator may mask a card number, and a field may be excluded from dumps. To give the same value again, and to let
today's validators judge it, the store still needs what the model wrote. So it seals that with a key that is made from
the prompt, which the file does not hold. A model can only have copied a card number from its prompt, so whoever is able
to open the seal has that number already.

That does not hold for a secret that the model makes up, so a type that declares one is not stored at all.
"""

from __future__ import annotations

import base64
import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

from jsonrail._bulk.store._file import Record, parse
from jsonrail._bulk.store._job import adapters_of
from jsonrail._calls._question import Question
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._printable import json_line

_NONCE_BYTES = 16
#: The keys of a core schema by which a class's own code runs, or a field is left out of dumps.
_HOOKS = ("post_init", "custom_init", "serialization_exclude", "serialization_exclude_if")


def seal(fields: Record, question: Question) -> str:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return base64.b64encode(nonce + _cipher(json_line(fields), nonce, question)).decode()


def unseal(record: Record, question: Question) -> Record:
    """Return a record's sealed fields. A `ValueError` means that the seal is damaged, or is for another question."""
    if "sealed" not in record:
        return {}
    sealed = base64.b64decode(record["sealed"])
    return dict(parse(_cipher(sealed[_NONCE_BYTES:], sealed[:_NONCE_BYTES], question)))


def _cipher(text: bytes, nonce: bytes, question: Question) -> bytes:
    """Encrypt or decrypt, with SHAKE256 of the nonce and the key as the key stream."""
    key = json.dumps([question.prompt, question.settings.source], sort_keys=True, default=str).encode()
    stream = hashlib.shake_256(nonce + key).digest(len(text))
    return (int.from_bytes(text) ^ int.from_bytes(stream)).to_bytes(len(text))


def declares_a_secret(compiled: CompiledOutput) -> bool:
    """Say whether the output has one of Pydantic's `Secret` types, which a core schema shows only by its serializer."""
    serializers = [schema.get("serialization", {}).get("function") for schema in _core_schemas(compiled)]
    return any(_package(each) == "pydantic" and "secret" in _name(each).lower() for each in serializers)


def may_differ_from_reply(compiled: CompiledOutput) -> bool:
    """Say whether the caller's own code or exclusions may hide a part of a reply, or add one that it did not have."""
    for schema in _core_schemas(compiled):
        validator = schema.get("function") if schema["type"].startswith("function") else None
        functions = (
            validator and validator["function"],
            schema.get("serialization", {}).get("function"),
            schema.get("default_factory"),
        )
        if any(schema.get(hook) for hook in _HOOKS) or any(map(_is_the_callers, functions)):
            return True
    return False


def _core_schemas(compiled: CompiledOutput) -> Iterator[Mapping[str, Any]]:
    for adapter in adapters_of(compiled):
        from jsonrail._outputs._core import walk_core  # It imports Pydantic.

        yield from walk_core(adapter.core_schema)


def _is_the_callers(function: Any) -> bool:
    return function not in (None, list, dict, set) and _package(function) not in ("pydantic", "jsonrail")


def _package(function: Any) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _name(function: Any) -> str:
    return str(getattr(function, "__qualname__", ""))
