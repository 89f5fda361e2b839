"""Finds the quoted values that a model has given up when it was asked again, although the source has their like.

Told that "Osloo" is not in "Ada went to Oslo", a model may well write `["Ada"]` where it wrote `["Ada", "Osloo"]`. That
reply is valid, but our request has cost it a value, so the list is doubtful. So is a null that the request showed in
place of a guess, which the model has only copied.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from jsonrail._guard.checking._frames import has_member
from jsonrail._types._guard_options import Miss, SourceIndex
from jsonrail_schema._for_sdk import child_pointer, scalars_of, split_pointer


def withdrawn(misses: Iterable[Miss], document: Any, source: SourceIndex) -> Iterator[tuple[Miss, str]]:
    """Yield each of an earlier reply's misses that the document has lost, with the pointer of its null or its list."""
    printed: dict[str, str] = {}
    for miss in misses:
        value, pointer, nearest_list = document, "", None
        for key in split_pointer(miss.pointer):
            if isinstance(value, list):
                nearest_list = pointer, value
            step = int(key) if isinstance(value, list) and key.isdecimal() else key
            if value is None or (isinstance(value, list) and not has_member(value, step)):
                value = None
                break
            value, pointer = value[step] if has_member(value, step) else None, child_pointer(pointer, step)
        if value is None:
            yield miss, pointer
        elif nearest_list and miss.passage:
            # A later item may have moved up into this place.
            pointer, items = nearest_list
            if pointer not in printed:
                printed[pointer] = " ".join(" ".join(_printings(items, source)).casefold().split())
            if not re.search(rf"(?<!\w){re.escape(miss.passage.casefold())}(?!\w)", printed[pointer]):
                yield miss, pointer


def _printings(value: Any, source: SourceIndex) -> Iterator[str]:
    """Yield each string and number of a value as the source prints it."""
    for scalar in scalars_of(value):
        if isinstance(scalar, str):
            yield from (scalar, source.as_printed(scalar) or "")
        else:
            yield from {source.text[start:end] for start, end in source.find(scalar)}
