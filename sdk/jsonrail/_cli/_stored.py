"""The answers that a run of `jsonrail batch` has stored, matched with the rows that they answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._bulk.store import Store
from jsonrail._bulk.store._file import Record
from jsonrail._bulk.store._reading import find_records, is_record_of
from jsonrail._bulk.store._records import recalibrated, stored_answer, stored_error, with_confidences_of
from jsonrail._calls._question import Question
from jsonrail._cli._reviewed import Reviewed
from jsonrail._evaluation._review_page import Findings
from jsonrail._evaluation._run import Answer
from jsonrail._outputs._output import compile_output
from jsonrail._types._calibration import Calibration
from jsonrail._types._errors import ConfigError, OutputError
from jsonrail._types._options import Settings
from jsonrail._types._result import Usage


def stored_answers(path: Path, rows: Sequence[Row], output: Any) -> list[Answer]:
    """Return each row's answer. A row without one is an error, since leaving it out would change the figures."""
    compiled = compile_output(output)
    records = find_records(path, rows, compiled)
    # Without --evidence, a record has evidence only for the quoted values that were left out.
    evidence = (found for record in records if record for found in record.get("evidence", {}).values())
    has_confidences = any(not found.get("left_out") for found in evidence)
    answers = []
    for row, record in zip(rows, records, strict=True):
        if record is None:
            raise ConfigError(
                f"{path} has no record for {records.count(None):,} of the {len(rows):,} rows, first {row.name}.",
                hint="Let the batch finish. A row needs the same id, text and --template as it had there.",
            )
        if "value" in record and not (has_confidences and "evidence" in record):
            raise ConfigError(f"{path} holds no confidences.", hint="Run the batch with --evidence, into a new file.")
        answers.append(answer_of(row, record, compiled))
    return answers


def answer_of(row: Row, record: Record, output: Any) -> Answer:
    usage, question = Usage(**record["usage"]), _question(row, output)
    try:
        if "error" in record:
            return Answer(stored_error(record, question), usage)
        return Answer(recalibrated(stored_answer(record, question), record).result(), usage)
    except OutputError as error:
        return Answer(error, usage)  # A validator has become stricter since.


def with_records(rows: Iterable[Row], store: Store) -> Iterator[tuple[Row, Record]]:
    """Read the rows of a complete run once more, and yield each with its record."""
    unread = iter(rows)
    for record in store.records():
        row = next(unread, None)
        if row is None or not is_record_of(row, record):
            place = row.name if row else "its end"
            raise ConfigError(f"The input has changed during the run, at {place}.", hint="Run the command again.")
        yield row, record


def under_calibration(row: Row, record: Record, output: Any, calibration: Calibration) -> Record:
    """Return a record with the confidences and the threshold that a calibration gives it."""
    stored = stored_answer(record, _question(row, output, calibration), typed=False)
    return with_confidences_of(recalibrated(stored, record), record)


def findings_of(row: Row, answer: Reviewed, output: Any) -> Findings:
    """Return what the review page shows beside a row's values."""
    question = _question(row, output)
    findings = Findings(question.source.text if question.source else None, question.files, answer.threshold)
    if "value" not in answer.record:
        return findings
    result = stored_answer(answer.record, question, typed=False).result()
    moved = answer.overlay.moved if answer.overlay else dict
    return replace(
        findings, evidence=moved(result.evidence), conflicts=moved(result.conflicts), uncovered=moved(result.uncovered)
    )


def _question(row: Row, output: Any, calibration: Calibration | None = None) -> Question:
    return Question.of(row.prompt, output, Settings(evidence=True, calibration=calibration))
