"""Reads the outcomes in a results file, without locking or changing it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from jsonrail._bulk.store import _fingerprints as fingerprints
from jsonrail._bulk.store._file import Record, read_record
from jsonrail._bulk.store._job import StoredOutput
from jsonrail._calls.prompting._messages import to_messages
from jsonrail._outputs._kinds import CompiledOutput
from jsonrail._types._options import Task


def find_records(path: Path, tasks: Sequence[Task], compiled: CompiledOutput) -> list[Record | None]:
    """Return the newest record of each task, or `None` where the file has none."""
    digests = [fingerprints.input_digest(task, to_messages(task.prompt)) for task in tasks]
    found: dict[str, Record | None] = dict.fromkeys(digests)
    output = StoredOutput(compiled)
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if record := read_record(line, number, path):
                output.admit(record, path)
                if _stored_digest(record) in found and "part_of" not in record:
                    found[_stored_digest(record)] = record
    return [found[digest] for digest in digests]


def is_record_of(task: Task, record: Record) -> bool:
    """Say whether the record is for this task, or for one with its id that could not be used."""
    digest = _stored_digest(record)
    # The prompt of such a one may be a file that cannot be read.
    is_unusable = digest == fingerprints.input_digest(task, None)
    return is_unusable or digest == fingerprints.input_digest(task, to_messages(task.prompt))


def _stored_digest(record: Record) -> str:
    """A key is the input's digest, and a count that tells equal inputs apart."""
    return str(record["key"]).rpartition("-")[0]
