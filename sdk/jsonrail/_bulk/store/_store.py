"""Keeps the outcomes of bulk work, and gives one back only for the very question that it answered.

A record names its input (`key`), its output (`output_key`), and the model and options (`asked`). An input without a
record is asked. A file that holds answers for another output, model or option is refused, since using them would pass
off old answers as new, and replacing them would throw away what was paid for.
"""

from __future__ import annotations

from functools import cached_property
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, get_origin

from jsonrail._bulk._row import Row
from jsonrail._bulk.store import _fingerprints as fingerprints
from jsonrail._bulk.store._file import Record, ResultsFile
from jsonrail._bulk.store._records import answer_fields, attempt_fields, error_fields, stored_error, stored_result
from jsonrail._calls._answer import Answer
from jsonrail._calls._question import Question
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._kinds import CompiledOutput, JsonOutput, ToolsOutput
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._options import Settings
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result
from jsonrail._types._task import Task
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import Validator, dumps

VERSION = 2


class Store(PathLike[str]):
    """A results file. With `typed=False`, stored values come back as plain data and are not validated again."""

    def __init__(self, path: str | PathLike[str], *, retry_failed: bool = False, typed: bool = True) -> None:
        self._path = Path(path)
        self._retry_failed = retry_failed
        self._typed = typed
        self.file = ResultsFile(self._path, self._keeps)
        self._priced = find_spec("genai_prices") is not None

    def __fspath__(self) -> str:
        return str(self._path)

    async def open(self, compiled: CompiledOutput, settings: Settings, model: str) -> None:
        """Lock the file, and check that it belongs to this job. `file.close` must follow."""
        if isinstance(compiled, ToolsOutput):
            raise ConfigError("A store cannot hold tool calls.", hint="Store the results of running them instead.")
        if compiled.calls_functions and self._typed:
            raise ConfigError(
                "Reading a stored value would run the output's function again.",
                hint="Ask for its arguments as a model.",
            )
        self._compiled = compiled
        self._output_key = fingerprints.output_key(compiled)
        self._asked = {"model": model, **fingerprints.settings_digests(settings)}
        await self.file.open()

    def key_of(self, position: int, task: Task, prompt: Prompt | None) -> str:
        """Return the key of this run's input at `position`. `prompt` is `None` for one that cannot be used."""
        task_id = json_data(task.id, skip_unset=False)
        digest = fingerprints.input_digest(task_id, prompt, task.options)
        return self.file.note_input(position, digest, task_id, _origin(task))

    def outcome(self, key: str, task: Task, question: Question) -> Result[Any] | JsonrailError | None:
        """Return the stored outcome, or `None` if the input has to be asked."""
        record = self.file.get(key)
        if record is None:
            return None
        self._update_columns(record, task)
        if "error" in record:
            return stored_error(record)
        try:
            return stored_result(record, question if self._typed else None)
        except OutputError:
            return None  # A validator has become stricter since.

    def add(self, key: str, task: Task, outcome: Answer | JsonrailError) -> None:
        fields = error_fields(outcome) if isinstance(outcome, JsonrailError) else answer_fields(outcome)
        self.file.add(
            {
                "version": VERSION,
                **_origin(task),
                "id": json_data(task.id, skip_unset=False),
                **fields,
                **attempt_fields(outcome, priced=self._priced),
                "asked": self._asked,
                "key": key,
                "output_key": self._output_key,
            }
        )

    def _update_columns(self, record: Record, task: Task) -> None:
        """A row's other columns may have been edited, which changes its record but not its answer."""
        origin = _origin(task)
        if not origin or record["version"] != VERSION:
            return
        if dumps(record.get("columns", {})) != dumps(origin.get("columns", {})):
            self.file.add({**record, "columns": {}, **origin})

    def _keeps(self, record: Record) -> bool:
        """Say whether a stored record stays, and raise if the file is not this job's."""
        if record["version"] not in (1, VERSION):
            raise ConfigError(f"{self._path} was written by a newer jsonrail.", hint="Upgrade jsonrail.")
        if not self._is_for_this_output(record):
            raise ConfigError(
                f"{self._path} holds results for another schema.", hint="Name another results file, or the same schema."
            )
        # Format 1 did not record the model or the options, so its records are taken on trust.
        asked = record.get("asked", self._asked)
        if "error" in record:
            return asked == self._asked and not (self._retry_failed or record["error"].get("retry"))
        if asked != self._asked:
            raise self._asked_otherwise(asked)
        return True

    def _is_for_this_output(self, record: Record) -> bool:
        if record["version"] == VERSION:
            return bool(record["output_key"] == self._output_key)
        if record["output_key"] != fingerprints.output_key_of_format_1(self._compiled):
            return False
        # The key of a generic type left out its arguments, so the values have to show which list they belong to.
        is_generic = get_origin(self._compiled.output) is not None
        return not (is_generic and "value" in record and self._value_validator.first_error(record["value"]))

    @cached_property
    def _value_validator(self) -> Validator:
        assert isinstance(self._compiled, JsonOutput)
        assert self._compiled.python_type
        return Validator(self._compiled.python_type.adapter.json_schema(mode="serialization"))

    def _asked_otherwise(self, asked: dict[str, str]) -> ConfigError:
        names = [name for name in self._asked | asked if name != "model" and asked.get(name) != self._asked.get(name)]
        differences = []
        if asked["model"] != self._asked["model"]:
            differences.append(f"by the model {asked['model']}, not {self._asked['model']}")
        if names:
            differences.append(f"with another value of {', '.join(names)}")
        return ConfigError(
            f"{self._path} holds answers that were given {' and '.join(differences)}.",
            hint="Name another results file to ask again, or use the earlier model and options to go on.",
        )


def _origin(task: Task) -> dict[str, Any]:
    """Return the fields of a record that say which row of a file it is for."""
    if not isinstance(task, Row):
        return {}
    return {"line": task.line, "columns": task.columns} if task.columns else {"line": task.line}
