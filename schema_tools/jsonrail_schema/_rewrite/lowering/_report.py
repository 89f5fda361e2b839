"""The changes that lowering makes, collected for `Plan.changes`."""

from __future__ import annotations

from jsonrail_schema._flattening._flat import Change, ChangeKind, Flat
from jsonrail_schema._rewrite._wire import Wire
from jsonrail_schema._values._words import sentence


class ChangeReport:
    """Each change once, in the order in which it was first made."""

    def __init__(self) -> None:
        self._changes: dict[Change, None] = {}

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(self._changes)

    def include(self, flat: Flat) -> None:
        """Take over the changes that flattening made to a node."""
        self._changes.update(dict.fromkeys(flat.changes))

    def note(self, flat: Flat, kind: ChangeKind, keyword: str, message: str) -> None:
        self._changes[Change(flat.origin(keyword), kind, keyword, message)] = None

    def withdraw(self, flat: Flat, keyword: str) -> None:
        """Drop what flattening noted of a keyword, since the server enforces it after all."""
        for change in flat.changes:
            if change.keyword == keyword:
                self._changes.pop(change, None)

    def note_tag(self, flat: Flat, key: str) -> None:
        message = f'has a branch that is sent as {{"{key}": ...}}, to tell it from the others'
        self.note(flat, "rewritten", "anyOf", message)

    def loosen(self, wire: Wire, flat: Flat, keyword: str, predicate: str) -> None:
        """Leave a constraint to the client, and tell the model of it."""
        self.note(flat, "client", keyword, predicate)
        wire.sentences.append(sentence(predicate))
