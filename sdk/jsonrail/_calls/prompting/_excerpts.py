"""Cuts a long example down to its first lines and the passages around its values.

The answer must stay true of the text that is left. So where a list is too long to show, its later items go, and so do
the lines that they stand on: an example that skipped rows would teach the model to skip them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from jsonrail._evidence._fields import list_fields
from jsonrail._evidence._places import place_fields
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._sources import Source, Span
from jsonrail_schema._for_sdk import dumps

_GAP = "\n[...]\n"
#: A passage has at least this many characters on each side of its value, which as a rule hold the value's label.
_MIN_MARGIN = 40
#: A passage grows by at most this many characters on each side, so that it cuts no word.
_LONGEST_WORD = 20


def excerpt(text: str, data: Any, output: CompiledOutput, room: int) -> tuple[str, Any] | None:
    """Return a text and its answer that take at most `room` characters together, or `None` if there are none."""
    fields = list_fields(data, output)
    places = {pointer: place.span for pointer, place in place_fields(fields, Source(text)).items()}
    for shortened in _with_fewer_items(data):
        left = room - len(dumps(shortened))
        if left < _MIN_MARGIN:
            continue
        pointers = {field.pointer for field in list_fields(shortened, output)}
        kept = [Span(0, 0), *(span for pointer, span in places.items() if pointer in pointers)]
        hidden = [_line_of(span, text) for pointer, span in places.items() if pointer not in pointers]
        margin = left
        while margin >= _MIN_MARGIN:
            shown = _passages(text, kept, hidden, margin)
            if len(shown) <= left:
                return shown, shortened
            margin = margin * 2 // 3
    return None


def _with_fewer_items(data: Any) -> Iterator[Any]:
    """Yield the answer, and then the same with ever shorter lists, down to two items."""
    yield data
    most = _longest_list(data)
    while most > 2:
        most = max(most * 2 // 3, 2)
        yield _with_at_most(most, data)


def _longest_list(data: Any) -> int:
    if isinstance(data, dict):
        return max(map(_longest_list, data.values()), default=0)
    return max([len(data), *map(_longest_list, data)]) if isinstance(data, list) else 0


def _with_at_most(count: int, data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _with_at_most(count, member) for key, member in data.items()}
    return [_with_at_most(count, item) for item in data[:count]] if isinstance(data, list) else data


def _line_of(span: Span, text: str) -> Span:
    end = text.find("\n", span.end)
    return Span(text.rfind("\n", 0, span.start) + 1, len(text) if end < 0 else end)


def _passages(text: str, kept: Sequence[Span], hidden: Sequence[Span], margin: int) -> str:
    """Return the text within `margin` of the kept places, less the hidden lines, with a mark in each gap."""
    is_shown = bytearray(len(text))

    def mark(start: int, end: int, *, shown: bool) -> None:
        is_shown[start:end] = bytes([shown]) * (end - start)

    for start, end in kept:
        mark(*_whole_words(text, max(start - margin, 0), min(end + margin, len(text))), shown=True)
    for start, end in hidden:
        mark(start, end, shown=False)
    for start, end in kept:
        mark(start, end, shown=True)

    passages, end = [], 0
    while (start := is_shown.find(1, end)) >= 0:
        end = found if (found := is_shown.find(0, start)) >= 0 else len(text)
        passages.append(text[start:end].strip())
    return _GAP.join(filter(None, passages))


def _whole_words(text: str, start: int, end: int) -> Span:
    before = range(start, max(start - _LONGEST_WORD, -1), -1)
    after = range(end, min(end + _LONGEST_WORD, len(text) + 1))
    return Span(
        next((index for index in before if index == 0 or text[index - 1].isspace()), start),
        next((index for index in after if index == len(text) or text[index].isspace()), end),
    )
