"""Lists the scalars of a value, each with what its schema and its look say about it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import regex

from jsonrail._evidence._schemas import item_nodes, typed_reading
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._walker import applicable_nodes, member_nodes
from jsonrail._sources import Quotable, read_standard_form
from jsonrail_schema._for_sdk import Node, child_pointer


class Kind(Enum):
    """What a value is, which decides what its absence from the source means."""

    NULL = auto()
    BOOLEAN = auto()
    #: An answer that the schema itself offers, such as an enum's value or a field's default.
    LABEL = auto()
    #: A few common words, such as "positive". They may be copied, or may be the model's own judgement.
    TERM = auto()
    #: Text in the model's own words, such as a summary.
    PROSE = auto()
    #: A name, a number, a date or a passage. A right one is usually in the source.
    FACT = auto()

    @property
    def may_be_copied(self) -> bool:
        """Whether a place in the source says anything about a value of this kind."""
        return self in (Kind.TERM, Kind.FACT)


@dataclass(frozen=True)
class Field:
    """One scalar or null of a value."""

    pointer: str
    value: Any
    kind: Kind
    #: What to look for in the source, the best reading first. A date is a string in JSON, but is looked up as a date.
    readings: tuple[Quotable, ...]
    #: The pointer of the object or list that holds the value.
    parent: str
    #: The words of the nearest key, and of the key above that.
    key_words: tuple[str, ...]
    outer_key_words: tuple[str, ...]


# A name has capitals or a script without case, and a code has digits or signs. A term has none of those.
_TERM = regex.compile(r"\p{Ll}[\p{Ll}\p{M} _'\-]*")
# A string with this many lower-case words, or letters of a script without case, reads as a sentence.
_SENTENCE_WORDS = 5
_SENTENCE_LETTERS = 20
_LOWER_CASE_WORD = regex.compile(r"(?<!\S)\p{Ll}[\p{Ll}\p{M}'\-]*+(?=\p{P}*(?!\S))")
_CASELESS_LETTER = regex.compile(r"\p{Lo}")
_FULL_STOP = regex.compile(r"\p{Sentence_Terminal}\Z")
_KEY_WORD = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{Lo}\p{M}]+")


def list_fields(value: Any, compiled: CompiledOutput) -> list[Field]:
    """Return every scalar and null of a plain JSON value, in order."""
    return list(_walk(value, [compiled.tree], pointer="", keys=()))


def _walk(value: Any, nodes: Iterable[Node], pointer: str, keys: tuple[str, ...]) -> Iterator[Field]:
    nodes = applicable_nodes(nodes, value)
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _walk(member, member_nodes(nodes, key), child_pointer(pointer, key), (*keys[-1:], key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, item_nodes(nodes, index), child_pointer(pointer, index), keys)
    else:
        yield _field(value, nodes, pointer, keys)


def _field(value: Any, nodes: list[Node], pointer: str, keys: tuple[str, ...]) -> Field:
    return Field(
        pointer=pointer,
        value=value,
        kind=_kind(value, nodes),
        readings=_readings(value, nodes),
        parent=pointer.rpartition("/")[0],
        key_words=_words_of(keys[-1]) if keys else (),
        outer_key_words=_words_of(keys[0]) if len(keys) > 1 else (),
    )


@lru_cache(maxsize=1024)
def _words_of(name: str) -> tuple[str, ...]:
    """Split a key such as "dueDate" or "due_date" into lower-case words."""
    return tuple(word.casefold() for word in _KEY_WORD.findall(name))


def _kind(value: Any, nodes: list[Node]) -> Kind:
    if value is None:
        return Kind.NULL
    if isinstance(value, bool):
        return Kind.BOOLEAN
    if any(node.enum is not None or value in node.default for node in nodes):
        return Kind.LABEL
    if not isinstance(value, str) or any(node.quoted or node.format or node.pattern for node in nodes):
        return Kind.FACT
    if _is_sentence(value):
        return Kind.PROSE
    # A judgement can always be made. A field that may be null asks for something that the text may or may not give.
    is_nullable = any("null" in (each.types or ()) for node in nodes for each in (node, *node.any_of))
    return Kind.TERM if _TERM.fullmatch(value) and not is_nullable else Kind.FACT


def _is_sentence(text: str) -> bool:
    length = max(
        len(_LOWER_CASE_WORD.findall(text)) / _SENTENCE_WORDS, len(_CASELESS_LETTER.findall(text)) / _SENTENCE_LETTERS
    )
    if _FULL_STOP.search(text):
        return length >= 0.5
    # An address has a number, and may have as many words as a short sentence.
    return length >= (2 if any(map(str.isdecimal, text)) else 1)


def _readings(value: Any, nodes: list[Node]) -> tuple[Quotable, ...]:
    if value is None or isinstance(value, bool):
        return ()
    if not isinstance(value, str):
        return (value,)
    typed = typed_reading(value, nodes)
    if typed is not None:
        return typed, value
    standard = read_standard_form(value)
    return (value,) if standard is None else (value, standard)
