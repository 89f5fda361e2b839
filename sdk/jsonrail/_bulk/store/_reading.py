"""Reads the answers in a results file, without locking or changing it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from jsonrail._bulk.store import _fingerprints as fingerprints
from jsonrail._bulk.store._file import Record, read_record
from jsonrail._outputs._json_data import json_data
from jsonrail._outputs._output import CompiledOutput
from jsonrail._types._errors import ConfigError
from jsonrail._types._task import Task


def find_records(path: Path, tasks: Sequence[Task], compiled: CompiledOutput) -> list[Record | None]:
    """Return the latest record of each task, or `None` where the file has none."""
    digests = [_input_digest(task) for task in tasks]
    found: dict[str, Record | None] = dict.fromkeys(digests)
    output_key = fingerprints.output_key(compiled)
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            record = read_record(line, number, path)
            if record is None:
                continue
            if record["output_key"] != output_key:
                raise ConfigError(f"{path} holds results for another schema.", hint="Name the schema of that run.")
            if _stored_digest(record) in found:
                found[_stored_digest(record)] = record
    return [found[digest] for digest in digests]


def is_record_of(task: Task, record: Record) -> bool:
    return _stored_digest(record) == _input_digest(task)


def _input_digest(task: Task) -> str:
    return fingerprints.input_digest(json_data(task.id, skip_unset=False), task.prompt, task.options)


def _stored_digest(record: Record) -> str:
    """A key is the input's digest, and a count that tells equal inputs apart."""
    return str(record["key"]).rpartition("-")[0]
