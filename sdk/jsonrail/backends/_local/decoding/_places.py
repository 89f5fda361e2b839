"""Keeps what llguidance has said at each place of a grammar, so that later replies need not ask it again.

Replies to one schema differ in their values, and in most schemas a finished value has no bearing on what may follow. So
a place is known by its outline: the keys of the open objects, and the text since the last bracket, comma or colon.
These two replies stand at the same place:

    {"name": "Maria Lopez", "age": 31, "ci
    {"name": "Kenji", "age": 7, "ci

A string that takes any text is one place, however long it is. Nothing is shared where a value can decide what follows,
as in a union of objects, or under any other constraint than a schema.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from jsonrail.backends._base import Constraint, JsonSchema
from jsonrail.backends._local.decoding._json_cursor import JSON, JsonCursor
from jsonrail.backends._local.decoding._json_rules import objects_in

#: A grammar forgets its places once it has noted this many things about them.
_MOST_NOTES = 4096
#: A place inside a longer value is unlikely to come up again.
_LONGEST_VALUE = 32
_SCALAR_TYPES = ("string", "number", "integer", "boolean", "null")
#: No enum and no format has a string that goes on like this.
_ANY_TEXT = f" <{{[(é~{secrets.token_hex(6)}".encode()
_SIGN = re.compile(rb"[{}\[\]:,]")
_PLAIN = re.compile(r'[^"\\\x00-\x1f\x7f\ufffd]+')


class _Outline(NamedTuple):
    #: For each open container, its keys so far. A list has its commas instead, if the schema counts items.
    containers: tuple[bytes, ...]
    since_sign: bytes
    #: Which tokens are forced depends on the one before them.
    last_token: int | None
    #: The value is long, and `since_sign` has only its start. Such a place is not shared.
    is_cut: bool = False


@dataclass(slots=True, eq=False)
class Place:
    """A state of the grammar."""

    outline: _Outline
    #: Whether the next three fields have been filled in.
    is_known: bool = False
    #: The tokens that must come next, and whether nothing can.
    forced_tokens: tuple[int, ...] = ()
    is_done: bool = False
    #: Whether this is in a string that takes any text.
    is_free: bool = False
    #: Whether a token is allowed here, and how many bytes of a text are.
    accepted: dict[int | bytes, int] = field(default_factory=dict)
    following: dict[tuple[int, ...], Place] = field(default_factory=dict)
    #: The token that was last picked here, and by how many replies in a row.
    habit: int = 0
    streak: int = 0

    def note_pick(self, token: int) -> None:
        self.streak = self.streak + 1 if token == self.habit else 1
        self.habit = token

    def stays_after(self, data: bytes) -> bool:
        return self.is_free and _is_plain(data)


class Places:
    """The places of one grammar. Every thread finds the same about a place, so they need no lock."""

    def __init__(self, constraint: Constraint | None) -> None:
        nodes = list(objects_in(constraint.schema)) if isinstance(constraint, JsonSchema) else []
        keywords = {keyword for node in nodes for keyword in node}
        self._is_shared = bool(nodes) and not any(map(_links_values, nodes))
        self._counts_items = not keywords.isdisjoint(("minItems", "maxItems", "prefixItems", "additionalItems"))
        has_string_rules = not keywords.isdisjoint(("minLength", "maxLength", "pattern"))
        #: Only a free string accepts this text. There is none if a string with a length or a pattern might.
        self.proof_of_freedom = _ANY_TEXT if self._is_shared and not has_string_rules else None
        self._forget()

    def after(self, place: Place, cursor: JsonCursor, tokens: tuple[int, ...], data: bytes) -> Place:
        """The place to which `tokens` lead. They write `data`, and `cursor` stands before that."""
        if not tokens or place.stays_after(data):
            return place
        is_inside_long_value = place.outline.is_cut and cursor.in_string and b'"' not in data
        if is_inside_long_value or not self._is_shared:
            return Place(place.outline)
        containers, since_sign = place.outline.containers, place.outline.since_sign
        start = 0
        for sign in _SIGN.finditer(data):
            if cursor.after(data[: sign.start()]).state is JSON:
                containers = self._after_sign(containers, since_sign + data[start : sign.start()], sign.group())
                since_sign, start = b"", sign.start()
        since_sign += data[start:]
        if len(since_sign) > _LONGEST_VALUE and not cursor.after(data).at_key:
            return Place(_Outline(containers, since_sign[: _LONGEST_VALUE + 1], None, is_cut=True))
        self.count_note()
        outline = _Outline(containers, since_sign, tokens[-1])
        place.following[tokens] = following = self._known.setdefault(outline, Place(outline))
        return following

    def count_note(self) -> None:
        self._notes += 1
        if self._notes > _MOST_NOTES:
            self._forget()

    def _forget(self) -> None:
        self._notes = 0
        self._known: dict[_Outline, Place] = {}
        self.first = Place(_Outline((), b"", None))

    def _after_sign(self, containers: tuple[bytes, ...], since_sign: bytes, sign: bytes) -> tuple[bytes, ...]:
        if sign in b"{[":
            return (*containers, sign)
        if sign in b"]}":
            return containers[:-1]
        if sign == b":":
            return (*containers[:-1], containers[-1] + since_sign)
        return (*containers[:-1], containers[-1] + sign) if self._counts_items else containers


@lru_cache(maxsize=4096)
def _is_plain(data: bytes) -> bool:
    """Whether `data` is whole characters that need no escape."""
    return _PLAIN.fullmatch(data.decode(errors="replace")) is not None


def _links_values(schema: Mapping[str, Any]) -> bool:
    """Whether one value in a container can decide about another. llguidance refuses the other keywords that do so."""
    unions = [members for members in (schema.get("anyOf"), schema.get("oneOf")) if isinstance(members, list)]
    if any(sum(not _is_scalar(member) for member in members) > 1 for members in unions):
        return True
    constants = schema["enum"] if isinstance(schema.get("enum"), list) else []
    return any(isinstance(value, Mapping | list) for value in [*constants, schema.get("const")])


def _is_scalar(schema: object) -> bool:
    return isinstance(schema, Mapping) and (schema.get("type") in _SCALAR_TYPES or "enum" in schema)
