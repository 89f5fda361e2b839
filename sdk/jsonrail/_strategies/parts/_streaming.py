"""A document that is read in parts, as a stream sees it: a call with steps and a growing reply."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any

from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls._size import in_thread
from jsonrail._evidence._trees import Path, Tree, at_path, data_of, holds_rows
from jsonrail._guard.checking._frames import Unfinished
from jsonrail._outputs._kinds import JsonOutput
from jsonrail._outputs._walker import nodes_at
from jsonrail._strategies._assembly import guard_for_merged
from jsonrail._strategies.parts._merging import conformed
from jsonrail._strategies.parts._reader import Reader
from jsonrail._types._errors import ConfigError
from jsonrail._types._events import Event, Restart, TextAdded, ValueDone
from jsonrail_schema._for_sdk import child_pointer, dumps, members_of, split_pointer


class PartsReply:
    """The rows of a document's tables as they are read, and then the rest of its value.

    Nothing runs behind a stream, so the parts are read in waves. The first has one part, for a quick first row, and
    each is twice as large as the one before.
    """

    tentative = False
    behind = False

    def __init__(self, question: Question, reader: Reader) -> None:
        self._question = question
        self._reader = reader
        #: The rows of each table that have been given as events.
        self._rows: dict[Path, list[Any]] = {}
        self.answer: Answer | None = None
        self.value: Any = None
        self.revision = self.characters = 0

    def snapshot(self, *, exact: bool = False) -> Any:
        """Return the rows so far. Any other value may yet be overruled by a later part."""
        if self.answer:
            return self.answer.data
        return self._nested(list)

    def typed_snapshot(self) -> Any:
        output = self._question.output
        assert isinstance(output, JsonOutput)
        # As in `item`, a row's data may not tell its class.
        if self.answer or self._reader.has_branches or output.calls_functions:
            return self.value
        from jsonrail._guard.checking._typed_view import TypedView  # It imports Pydantic.

        # Each wave is twice as large as the last, so validating all the rows again keeps the cost linear.
        view = TypedView(output, self._question.settings.context)
        return view.of(_unfinished(self._nested(lambda rows: Unfinished(rows, {}))), lambda value, steps: ())

    def _nested(self, as_list: Callable[[list[Any]], Any]) -> Any:
        """Return the tables, each inside the objects that lead to it."""
        root: dict[str, Any] = {}
        for path, rows in self._rows.items():
            holder, *keys = root, "", *path
            for key in keys[:-1]:
                holder = holder.setdefault(key, {})
            holder[keys[-1]] = as_list(rows)
        return root.get("")

    def item(self, pointer: str, value: Any) -> Any:
        """Validate a row as the first item of its list, in a reply that has nothing else."""
        *keys, _ = split_pointer(pointer)
        if any(key.isdecimal() for key in keys) or self._reader.has_branches:
            raise ConfigError("This item can be validated only with the whole value.")
        guard = guard_for_merged(self._question)
        guard.feed("".join(f"{{{dumps(key)}: " for key in keys) + f"[{dumps(value)},")
        return guard.item(child_pointer("", *keys, 0), value)

    async def steps(self) -> AsyncGenerator[list[Event] | Restart, None]:
        count = 1
        while not self._reader.is_done:
            tree = await self._reader.read(count)
            count *= 2
            yield self._step(await in_thread(lambda tree: list(self._new_rows(tree)), tree))
        self.answer = await self._reader.answer()
        self.value = self.answer.value
        given = {child_pointer("", *path, index) for path, rows in self._rows.items() for index in range(len(rows))}
        yield self._step(await in_thread(list, _events(self.answer.data, "", given)))

    def _step(self, events: list[Event]) -> list[Event]:
        self.revision += bool(events)
        self.characters += len(events)
        return events

    def _new_rows(self, tree: Tree) -> Iterator[Event]:
        for path in sorted(self._reader.tables):
            items = conformed(at_path(tree, path), nodes_at(self._question.output.tree, path))
            assert isinstance(items, list)
            rows = self._rows.setdefault(path, [])
            # The next part may go on with the last group of rows.
            for item in items[len(rows) : -1 if any(map(holds_rows, items)) else None]:
                rows.append(data_of(item))
                yield from _events(rows[-1], child_pointer("", *path, len(rows) - 1), set())


def _unfinished(tables: dict[str, Any] | Unfinished | None) -> Unfinished | None:
    if not isinstance(tables, dict):
        return tables
    return Unfinished({}, {key: _unfinished(inner) for key, inner in tables.items()})


def _events(data: Any, pointer: str, given: set[str]) -> Iterator[Event]:
    """Yield the events of a value as a reply would, but for those of the pointers that have been `given`."""
    if pointer in given:
        return
    if isinstance(data, dict | list):
        for step, member in members_of(data):
            yield from _events(member, child_pointer(pointer, step), given)
    elif isinstance(data, str) and data:
        yield TextAdded(pointer, data)
    yield ValueDone(pointer, data)
