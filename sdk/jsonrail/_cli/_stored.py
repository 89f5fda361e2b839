"""The answers that a run of `jsonrail batch` has stored, matched with the rows that they answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._bulk.store._file import Record
from jsonrail._bulk.store._reading import find_records, is_record_of
from jsonrail._bulk.store._records import stored_error, stored_result
from jsonrail._calls._question import Question
from jsonrail._calls.prompting._messages import last_user_text, to_messages
from jsonrail._evaluation._run import Answer
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._outputs._output import compile_output
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._options import Settings
from jsonrail._types._result import Result, Usage


def stored_answers(path: Path, rows: Sequence[Row], output: Any) -> list[Answer]:
    """Return each row's answer. A row without one is an error, since leaving it out would change the figures."""
    compiled = compile_output(output)
    records = find_records(path, rows, compiled)
    answers = []
    for row, record in zip(rows, records, strict=True):
        if record is None:
            raise ConfigError(
                f"{path} has no record for {records.count(None):,} of the {len(rows):,} rows, first {row.name}.",
                hint="Let the batch finish. A row needs the same id, text and --template as it had there.",
            )
        if "value" in record and "evidence" not in record:
            raise ConfigError(f"{path} holds no confidences.", hint="Run the batch with --evidence, into a new file.")
        answers.append(_answer(row, record, compiled))
    return answers


def _answer(row: Row, record: Record, compiled: CompiledOutput) -> Answer:
    usage = Usage(**record["usage"])
    if "error" in record:
        return Answer(stored_error(record), usage)
    try:
        return Answer(stored_result(record, Question.of(row.prompt, compiled, Settings(evidence=True))), usage)
    except OutputError as error:
        return Answer(error, usage)  # A validator has become stricter since.


def results_with_sources(rows: Iterable[Row], records: Iterable[Record]) -> Iterator[tuple[str, Result[Any]]]:
    """Yield the name and the result of each row that has a value. The records are in the order of the rows."""
    for row, record in zip(rows, records, strict=False):
        if "error" in record:
            continue
        if not is_record_of(row, record):
            raise ConfigError(f"The input has changed during the run, at {row.name}.", hint="Run the command again.")
        yield row.name, replace(stored_result(record, None), source=last_user_text(to_messages(row.prompt)))
