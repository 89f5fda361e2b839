"""A file of JSON records that survives being killed at any moment.

Each record is one line, appended with one write. A kill can tear only the last line, which is dropped when the file is
next opened. Records are removed by copying the others to a new file, which then replaces the old one in one step.

The index from keys to offsets is a temporary SQLite database, so that memory does not grow with the file.
"""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import anyio.lowlevel

from jsonrail._printable import json_line
from jsonrail._types._errors import ConfigError
from jsonrail_schema._for_sdk import dumps

Record = dict[str, Any]

_RECORD_START = b'{"version": '
_REQUIRED_FIELDS = {"version", "key", "output_key"}
_RECORDS_A_TURN = 200
#: `records` has the lines of the file, `inputs` has what this run has been given so far, and `occurrences` counts how
#: often each of those has come.
_TABLES = """
    CREATE TABLE records (key TEXT PRIMARY KEY, id TEXT, offset INTEGER);
    CREATE TABLE inputs (position INTEGER PRIMARY KEY, key TEXT, id TEXT, origin BLOB);
    CREATE TABLE occurrences (digest TEXT PRIMARY KEY, count INTEGER);
"""


class ResultsFile:
    """Holds the file's lock from `open` until `close`. `keeps` says whether a stored record stays, or raises."""

    def __init__(self, path: Path, keeps: Callable[[Record], bool]) -> None:
        self._path = path
        self._keeps = keeps
        self._has_dead_lines = False

    async def open(self) -> None:
        try:
            self._file = self._open_locked()
        except OSError as error:
            raise ConfigError(f"Cannot open {self._path}: {error.strerror}.", hint="Check the path.") from error
        # An empty name makes a database on disk that vanishes when it is closed.
        self._index = sqlite3.connect("", check_same_thread=False)
        try:
            self._index.executescript(_TABLES)
            await self._scan()
            await self._compact()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()
        self._index.close()

    def note_input(self, position: int, digest: str, task_id: Any, origin: Record) -> str:
        """Return the key of one of this run's inputs. Equal inputs are told apart by counting them."""
        [count] = self._index.execute(
            "INSERT INTO occurrences VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count",
            [digest],
        ).fetchone()
        key = f"{digest}-{count}"
        row = [position, key, _id_text(task_id), json_line(origin)]
        self._index.execute("INSERT INTO inputs VALUES (?, ?, ?, ?)", row)
        return key

    def get(self, key: str) -> Record | None:
        found = self._index.execute("SELECT offset FROM records WHERE key = ?", [key]).fetchone()
        return _parse(self._line_at(found[0])) if found else None

    def add(self, record: Record) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(json_line(record))
        self._file.flush()
        self._add_to_index(record, offset)

    async def remove_superseded(self) -> None:
        """Remove the records whose id has come with another prompt in this run. Call it after the last input."""
        removed = self._index.execute(
            "DELETE FROM records WHERE id IN (SELECT id FROM inputs) AND key NOT IN (SELECT key FROM inputs)"
        )
        if removed.rowcount:
            self._has_dead_lines = True
        await self._compact()

    def count_without_input(self) -> int:
        query = "SELECT count(*) FROM records WHERE key NOT IN (SELECT key FROM inputs)"
        return int(self._index.execute(query).fetchone()[0])

    def in_input_order(self) -> Iterator[Record]:
        """Yield the record of each of this run's inputs, with the line and the columns of that input."""
        query = "SELECT offset, origin FROM inputs JOIN records USING (key) ORDER BY position"
        for offset, origin in self._index.execute(query):
            yield _parse(self._line_at(offset)) | _parse(origin)

    def _open_locked(self) -> IO[bytes]:
        file = self._path.open("a+b")
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                file.close()
                raise ConfigError(f"Another batch is writing {self._path}.", hint="Wait for it, or stop it.") from error
        return file

    async def _scan(self) -> None:
        """Index the records that stay."""
        offset = self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            record = read_record(line, number, self._path)
            if record and self._keeps(record):
                self._add_to_index(record, offset)
            else:
                self._has_dead_lines = True
            if not line.endswith(b"\n"):
                self._has_dead_lines = True
            offset += len(line)
            await _give_way(number)

    def _add_to_index(self, record: Record, offset: int) -> None:
        if self._index.execute("DELETE FROM records WHERE key = ?", [record["key"]]).rowcount:
            self._has_dead_lines = True
        self._index.execute("INSERT INTO records VALUES (?, ?, ?)", [record["key"], _id_text(record.get("id")), offset])

    def _line_at(self, offset: int) -> bytes:
        self._file.seek(offset)
        return self._file.readline()

    async def _compact(self) -> None:
        """Rewrite the file with only the indexed records, if it holds anything else."""
        if not self._has_dead_lines:
            return
        target = self._path.resolve()
        self._index.execute("CREATE TABLE moved AS SELECT key, offset FROM records")
        # The name is fixed, so that a copy which a kill has left behind is replaced by the next.
        copy_path = target.with_name(f".{target.name}.new")
        copy_path.unlink(missing_ok=True)
        with copy_path.open("xb") as copy:
            shutil.copymode(target, copy_path)
            rows = self._index.execute("SELECT key, offset FROM moved ORDER BY offset")
            for number, (key, offset) in enumerate(rows, 1):
                self._index.execute("UPDATE records SET offset = ? WHERE key = ?", [copy.tell(), key])
                copy.write(self._line_at(offset).rstrip() + b"\n")
                await _give_way(number)
            copy.flush()
            os.fsync(copy.fileno())
        # Windows cannot replace a file that is open.
        self._file.close()
        os.replace(copy_path, target)
        self._file = self._open_locked()
        self._index.execute("DROP TABLE moved")
        self._has_dead_lines = False


def read_record(line: bytes, number: int, path: Path) -> Record | None:
    """Return the line's record, or `None` for a blank line or one that a kill has torn."""
    try:
        record = _parse(line)
        if isinstance(record, dict) and record.keys() >= _REQUIRED_FIELDS:
            return record
    except (ValueError, RecursionError):
        # After a power cut, a file may end in zeros where its last bytes should be.
        start = line.rstrip(b"\0")[: len(_RECORD_START)]
        is_torn = not line.endswith(b"\n") and _RECORD_START.startswith(start)
        if is_torn or not line.strip():
            return None
    raise ConfigError(
        f"Line {number} of {path} is not a result of jsonrail batch.",
        hint="Name another results file, or remove that line.",
    )


async def _give_way(records_done: int) -> None:
    """Going through a long file takes seconds, for which the event loop must not stand still."""
    if records_done % _RECORDS_A_TURN == 0:
        await anyio.lowlevel.checkpoint()


def _parse(line: bytes) -> Any:
    return json.loads(line, parse_float=Decimal, parse_int=_integer)


def _integer(digits: str) -> int | Decimal:
    # The interpreter refuses to convert a very long integer.
    return int(digits) if len(digits) < 640 else Decimal(digits)


def _id_text(task_id: Any) -> str | None:
    """Spell an id for the index. SQLite cannot hold half a surrogate pair, so the text is made ASCII."""
    return None if task_id is None else ascii(dumps(task_id))
