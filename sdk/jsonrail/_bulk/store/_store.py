"""Keeps the outcomes of bulk work, and gives one back only for the very question that it answered."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._bulk.store import _fingerprints as fingerprints
from jsonrail._bulk.store import _records as records
from jsonrail._bulk.store._file import OUTDATED, Record, ResultsFile
from jsonrail._bulk.store._job import VERSION, StoredOptions, StoredOutput
from jsonrail._bulk.store._privacy import declares_a_secret, may_differ_from_reply
from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._calls._size import in_thread, is_large_output
from jsonrail._calls.deadlines._clocks import CallClock
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._kinds import CompiledOutput, ToolsOutput
from jsonrail._strategies import Division, Shelf
from jsonrail._threads._caller import on_caller
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._options import Settings, Task
from jsonrail.backends._base import Backend
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import dumps

#: The fields that say what an outcome cost.
_SPENDING = ("model", "attempts", "usage", "cost")
#: A reply of more tokens than this takes long enough to validate that it is done in a worker thread.
_LONG_REPLY = 2_000


@dataclass(frozen=True)
class Place:
    """Where the store keeps the outcome of one input, or of one part of it."""

    key: str
    task: Task
    part_of: str | None = None

    def of_part(self, question: Question) -> Place:
        """Return the place for a question that is asked on the way to this input's answer, and is kept until then."""
        asked = fingerprints.digest([question.messages, fingerprints.shown_key(question.output)])
        return replace(self, key=f"{self.key}/{asked}", part_of=self.key)


class Store(PathLike[str]):
    """A results file.

    With `plain_values`, a value that cannot be given its type again comes back as plain data. With `gains_examples`,
    the job's examples are its own labels, so its answers hold whether or not there were any yet.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        retry_failed: bool = False,
        plain_values: bool = False,
        gains_examples: bool = False,
    ) -> None:
        self._free_options = {"examples"} if gains_examples else set()
        self._path = Path(path)
        self._retry_failed = retry_failed
        self._plain_values = plain_values
        self._file = ResultsFile(self._path)
        self._priced = find_spec("genai_prices") is not None
        self._write_error: Exception | None = None

    def __fspath__(self) -> str:
        return str(self._path)

    async def open(self, compiled: CompiledOutput, settings: Settings, backend: Backend) -> None:
        """Lock the file, and check that it belongs to this job. `close` must follow."""
        if isinstance(compiled, ToolsOutput):
            raise ConfigError("A store cannot hold tool calls.", hint="Store the results of running them instead.")
        if compiled.calls_functions and not self._plain_values:
            raise ConfigError(
                "Reading a stored value would run the output's function again.",
                hint="Ask for its arguments as a model.",
            )
        self._output = StoredOutput(compiled)
        self._options = StoredOptions(backend, settings)
        self._has_secret = declares_a_secret(compiled)
        self._may_differ = may_differ_from_reply(compiled)
        await self._file.open(self._admit)

    async def finish(self) -> None:
        """Call this once every input has its outcome."""
        self.raise_write_error()
        await self._file.tidy()

    def close(self) -> None:
        self._file.close()

    def place_of(self, position: int, task: Task, question: Question | None) -> Place:
        """Take note of this run's input at `position`. `question` is `None` for one that cannot be used."""
        digest = fingerprints.input_digest(task, question.prompt if question else None)
        return Place(self._file.note_input(position, digest, json_data(task.id, skip_unset=False)), task)

    async def find(self, place: Place, question: Question) -> Answer | JsonrailError | None:
        """Return the stored outcome that still holds, or `None` if the question has to be asked."""
        found = [record for record in self._file.get(place.key) if self._has_the_tasks_options(record, place.task)]
        if found and "value" in found[0] and (answer := await self._valid_answer(found[0], question)):
            try:
                objection = await CallClock(question.settings.timeouts).wait(
                    partial(question.objection_to, answer.value)
                )
            except JsonrailError as error:
                return error  # The check has failed by itself, which says nothing about the answer.
            if objection is None:
                answer = records.recalibrated(answer, found[0])
                await self._bring_up_to_date(place, found, answer)
                return answer
        if found and "error" in found[-1] and self._still_holds(found[-1], question):
            await self._bring_up_to_date(place, found[-1:], None)
            with suppress(OutputError):
                return records.stored_error(found[-1], question)
        if self._has_secret:
            # This is refused only now, so that the answers which an earlier release has stored can still be read.
            raise ConfigError(
                "The output has a Secret value, which a store cannot keep safely.",
                hint="Run without a store, and put each result where your secrets belong.",
            )
        return None

    def failed_alone(self, place: Place) -> bool:
        """Say whether the server refused this input last time, while it answered others."""
        return any(record.get("error", {}).get("alone") for record in self._file.get(place.key)[-1:])

    def awaits_escalation(self, place: Place) -> bool:
        """Say whether a second model has failed on this input's answer, and is worth asking again."""
        failures = (record.get("escalation_error") for record in self._file.get(place.key)[:1])
        return any(failure and (failure["retry"] or self._retry_failed) for failure in failures)

    def keep(self, place: Place, question: Question | None, outcome: Answer | JsonrailError) -> None:
        """Append an outcome. If that fails, `raise_write_error` says so, since the caller must still get this one."""
        record = self._record(place, question, outcome)
        # An input that cannot be used has the same error in each run, which need not make the file grow.
        if question or self._file.get(place.key)[-1:] != [record]:
            self._append(record)

    async def keep_answer(self, place: Place, question: Question, answer: Answer) -> None:
        """Like `keep`, for a value of the caller's own type, whose serializers write it."""
        self._append(await on_caller(self._record, place, question, answer, even_if_cancelled=True))

    async def find_part(self, place: Place, question: Question) -> Answer | Division | None:
        for record in self._file.get(place.key):
            if "division" in record:
                return Division(*record["division"])
            if self._has_the_tasks_options(record, place.task):
                return await self._valid_answer(record, question)
        return None

    def keep_division(self, place: Place, question: Question, error: JsonrailError, division: Division) -> None:
        """Note that a part was too large, so that a later run neither pays for that again nor cuts it elsewhere."""
        record = self._record(place, question, error)
        self._append(record | {"error": record["error"] | {"retry": False}, "division": list(division)})

    def shelf_at(self, place: Place) -> Shelf:
        return _StoredParts(self, place)

    def raise_write_error(self) -> None:
        if self._write_error:
            raise self._write_error

    def records(self) -> Iterator[Record]:
        """Yield the record of each input of this run, in their order."""
        return self._file.in_input_order()

    def count_without_input(self) -> int:
        return self._file.count_without_input()

    def _admit(self, record: Record) -> None:
        self._output.admit(record, self._path)
        self._options.admit(record, self._path, self._free_options)

    def _has_the_tasks_options(self, record: Record, task: Task) -> bool:
        return bool(
            record["version"] < 3 or record.get("task_options", {}) == fingerprints.option_digests(task.options)
        )

    def _still_holds(self, record: Record, question: Question) -> bool:
        """Say whether a stored error would come again."""
        if self._retry_failed or record["error"].get("retry") or self._options.differences(record):
            return False
        return not fingerprints.has_a_higher_limit(question.settings, record.get("limits", {}))

    async def _valid_answer(self, record: Record, question: Question) -> Answer | None:
        """Rebuild a stored answer, unless today's validators reject it."""
        if self._is_taken_on_trust(record, question):
            return records.stored_answer(record, question, typed=False)
        try:
            run = in_thread if _is_slow_to_validate(record, question) else on_caller
            answer = await run(records.stored_answer, record, question)
        except OutputError:
            return None
        if record["version"] == 1 and not await on_caller(records.shows_the_same, answer, record):
            return None  # Its validators have now been applied twice.
        return answer

    def _is_taken_on_trust(self, record: Record, question: Question) -> bool:
        """A function must not run again, and format 1 kept only a type's dump, which that type may not read back."""
        output = question.output
        return self._plain_values and (output.calls_functions or (record["version"] == 1 and output.is_python_type))

    async def _bring_up_to_date(self, place: Place, found: list[Record], answer: Answer | None) -> None:
        """Append the record that counts once more, if it is not the newest or does not show today's figures or row."""
        record, origin = found[0], _origin(place.task)
        current = {name: field for name, field in record.items() if name != OUTDATED}
        if answer:
            current = records.with_confidences_of(answer, current)
        if origin:
            current["line"] = origin["line"]
        columns = origin.get("columns", {})
        has_new_columns = origin and record["version"] > 1 and dumps(record.get("columns", {})) != dumps(columns)
        if has_new_columns:
            current["columns"] = columns
        is_typed = answer and not self._is_taken_on_trust(record, answer.question)
        if answer and is_typed and not await on_caller(records.shows_the_same, answer, record):
            renewed = await on_caller(self._record, place, answer.question, answer)
            self._append(renewed | {name: record[name] for name in _SPENDING})
        elif len(found) > 1 or current != record or has_new_columns:
            self._append(current)

    def _record(self, place: Place, question: Question | None, outcome: Answer | JsonrailError) -> Record:
        record = {"version": VERSION, **_origin(place.task), "id": json_data(place.task.id, skip_unset=False)}
        if isinstance(outcome, Answer):
            record |= records.answer_fields(outcome, may_differ=self._may_differ)
        else:
            record |= records.error_fields(outcome, sealed_for=question if self._may_differ else None)
        record |= records.attempt_fields(outcome, priced=self._priced)
        if question and isinstance(outcome, JsonrailError):
            record["limits"] = fingerprints.limits_of(question.settings)
        if question and (own_options := fingerprints.option_digests(place.task.options)):
            record["task_options"] = own_options
        if place.part_of:
            record["part_of"] = place.part_of
            if isinstance(outcome, Answer) and self._may_differ:
                record |= records.sealed_whole(outcome)
        return record | {"asked": self._options.asked, "key": place.key, **self._output.fields}

    def _append(self, record: Record) -> None:
        try:
            self._file.add(record)
        except (OSError, sqlite3.Error) as error:
            error.add_note(f"An outcome could not be written to {self._path}. Make room, and run again to resume.")
            self._write_error = self._write_error or error


@dataclass(frozen=True)
class _StoredParts:
    """The `Shelf` of one input."""

    store: Store
    place: Place

    async def find(self, question: Question) -> Answer | Division | None:
        return await self.store.find_part(self.place.of_part(question), question)

    def keep(self, answer: Answer) -> None:
        self.store.keep(self.place.of_part(answer.question), answer.question, answer)

    def keep_division(self, question: Question, error: JsonrailError, division: Division) -> None:
        self.store.keep_division(self.place.of_part(question), question, error, division)


def _origin(task: Task) -> dict[str, Any]:
    """Return the fields of a record that say which row of a file it is for."""
    if not isinstance(task, Row):
        return {}
    return {"line": task.line, "columns": task.columns} if task.columns else {"line": task.line}


def _is_slow_to_validate(record: Record, question: Question) -> bool:
    return record.get("usage", {}).get("output_tokens", 0) > _LONG_REPLY or is_large_output(question.output)
