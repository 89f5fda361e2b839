"""Lists the scalars of a value, each with what its schema and its name say about it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import regex

from jsonrail._evidence._schemas import (
    applicable_nodes,
    item_nodes,
    member_nodes,
    root_nodes,
    typed_reading,
)
from jsonrail._outputs._output import CompiledOutput
from jsonrail._sources import Quotable, read_standard_form
from jsonrail_schema._for_sdk import Node, child_pointer


class Kind(Enum):
    """What a value is, which decides what its absence from the source means."""

    NULL = auto()
    BOOLEAN = auto()
    #: One of a set of answers, such as an enum's value, a field's default or a sentiment.
    LABEL = auto()
    #: Text in the model's own words, such as a summary.
    PROSE = auto()
    #: A name, a number, a date or a passage. A right one is usually in the source.
    FACT = auto()


@dataclass(frozen=True)
class Field:
    """One scalar or null of a value."""

    pointer: str
    value: Any
    kind: Kind
    #: What to look for in the source, the best reading first. A date is a string in JSON, but is looked up as a date.
    readings: tuple[Quotable, ...]
    #: Whether the schema gives the string a format or a pattern.
    has_format: bool
    #: The pointer of the object or list that holds the value.
    parent: str
    #: The words of the nearest key, and of the key above that.
    key_words: tuple[str, ...]
    outer_key_words: tuple[str, ...]


# A free string whose key ends in one of these words is the model's judgement, not something that it copies.
_LABEL_WORDS = {
    "category", "categories", "class", "classification", "emotion", "intent", "label", "labels", "lang", "language",
    "mood", "priority", "sentiment", "severity", "tag", "tags", "theme", "themes", "tone", "topic", "topics",
    "urgency", "verdict",
}  # fmt: skip
_PROSE_WORDS = {
    "abstract", "analysis", "assessment", "explanation", "gist", "headline", "justification", "overview",
    "paraphrase", "rationale", "reason", "reasoning", "recommendation", "reply", "response", "suggestion", "summary",
    "summarise", "summarize", "synopsis", "thought", "thoughts", "tldr", "translation",
}  # fmt: skip
# A string with this many lower-case words, or characters of a script without case, reads as a sentence.
_SENTENCE_WORDS = 5
_SENTENCE_CHARACTERS = 20
_LOWER_CASE_WORD = regex.compile(r"\m\p{Ll}+\M")
_CASELESS_LETTER = regex.compile(r"\p{Lo}")
_KEY_WORD = regex.compile(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{Lo}\p{M}]+")


def list_fields(value: Any, compiled: CompiledOutput) -> list[Field]:
    """Return every scalar and null of a plain JSON value, in order."""
    return list(_walk(value, root_nodes(compiled), pointer="", keys=()))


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
    key_words = _words_of(keys[-1]) if keys else ()
    description = next((node.description for node in nodes if node.description), "")
    return Field(
        pointer=pointer,
        value=value,
        kind=_kind(value, nodes, key_words, description),
        readings=_readings(value, nodes),
        has_format=any(node.format or node.pattern for node in nodes),
        parent=pointer.rpartition("/")[0],
        key_words=key_words,
        outer_key_words=_words_of(keys[0]) if len(keys) > 1 else (),
    )


@lru_cache(maxsize=1024)
def _words_of(name: str) -> tuple[str, ...]:
    """Split a key such as "dueDate" or "due_date", or a description, into lower-case words."""
    return tuple(word.casefold() for word in _KEY_WORD.findall(name))


def _kind(value: Any, nodes: list[Node], key_words: tuple[str, ...], description: str) -> Kind:
    if value is None:
        return Kind.NULL
    if isinstance(value, bool):
        return Kind.BOOLEAN
    if any(node.enum is not None or value in node.default for node in nodes):
        return Kind.LABEL
    if any(node.quoted for node in nodes):
        return Kind.FACT
    if _LABEL_WORDS.intersection(key_words[-1:]):
        return Kind.LABEL
    if isinstance(value, str):
        named_as_prose = _PROSE_WORDS.intersection(key_words + _words_of(description)[:4])
        if named_as_prose or _is_sentence(value):
            return Kind.PROSE
    return Kind.FACT


def _is_sentence(text: str) -> bool:
    if len(_LOWER_CASE_WORD.findall(text)) >= _SENTENCE_WORDS:
        return True
    return len(_CASELESS_LETTER.findall(text)) >= _SENTENCE_CHARACTERS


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
