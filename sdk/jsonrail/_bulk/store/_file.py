"""A file of JSON records that survives a kill or a full disk at any moment.

1. One process has the file at a time. Its lock is a file of its own, so it is held while this one is replaced.
2. A record is one line, and is only ever appended. A line that was torn is cut off before another is written.
3. A record gives way only to a newer one that is worth as much, so nothing but an answer replaces an answer.
4. When a run is complete, the records that have given way are left out of a copy, which replaces the file in one step.
   That only tidies up: until it has happened, rule 3 gives the same result whenever the file is read. The copy
   also marks the records of rows that the input no longer has, since their lines now belong to other rows.

The index of the records is a temporary SQLite database, so that memory does not grow with the file.
"""

from __future__ import annotations

import json
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from decimal import Decimal
from enum import IntEnum
from pathlib import Path
from typing import Any

import anyio.lowlevel
import filelock

from jsonrail._printable import json_line
from jsonrail._types._errors import ConfigError
from jsonrail_schema._for_sdk import dumps

logger = logging.getLogger("jsonrail")

Record = dict[str, Any]

#: The field that marks a record whose row has changed or is gone.
OUTDATED = "outdated"

_RECORD_START = b'{"version": '
_REQUIRED_FIELDS = {"version", "key", "output_key"}
_RECORDS_A_TURN = 200
#: `records` has the lines of the file that count, `inputs` has what this run has been given so far, and `occurrences`
#: counts how often each of those has come.
_TABLES = """
    CREATE TABLE records (
        key TEXT, worth INTEGER, offset INTEGER, id TEXT, part_of TEXT, claims_line INTEGER, PRIMARY KEY (key, worth)
    );
    CREATE TABLE inputs (position INTEGER PRIMARY KEY, key TEXT, id TEXT);
    CREATE TABLE occurrences (digest TEXT PRIMARY KEY, count INTEGER);
"""


class _Worth(IntEnum):
    PASSING_ERROR = 0
    LASTING_ERROR = 1
    ANSWER = 2


_HAS_NO_INPUT = "coalesce(part_of, key) NOT IN (SELECT key FROM inputs)"
_NEEDS_MARK = f"claims_line AND {_HAS_NO_INPUT}"
#: The records that a complete run has no more use for. The first are the parts of an input that has its answer. The
#: others belong to no input of the run: an error that would be asked again anyway, or a record whose id has come with
#: another prompt, if every input with that id has one to take its place.
_DELETE_UNUSED = f"""
    DELETE FROM records AS old
    WHERE part_of IN (SELECT key FROM records WHERE worth = {_Worth.ANSWER})
    OR {_HAS_NO_INPUT} AND (
        worth = {_Worth.PASSING_ERROR}
        OR id IN (SELECT id FROM inputs) AND NOT EXISTS (
            SELECT 1 FROM inputs WHERE inputs.id = old.id AND NOT EXISTS (
                SELECT 1 FROM records AS new WHERE new.key = inputs.key AND new.worth >= old.worth
                AND (old.worth < {_Worth.ANSWER} OR new.offset > old.offset)
            )
        )
    )
"""


class ResultsFile:
    """Holds the file's lock from `open` until `close`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._resources = ExitStack()
        self._has_dead_lines = False
        self._lacks_line_end = False

    async def open(self, admit: Callable[[Record], None]) -> None:
        """Lock and index the file. `admit` sees each record, and may raise, before anything is changed."""
        with ExitStack() as resources:
            try:
                self._lock(resources)
                self._open_handles()
            except filelock.Timeout as error:
                raise ConfigError(f"Another batch is writing {self._path}.", hint="Wait for it, or stop it.") from error
            except OSError as error:
                raise ConfigError(f"Cannot open {self._path}: {error.strerror}.", hint="Check the path.") from error
            resources.callback(self._close_handles)
            # An empty name makes a database on disk that vanishes when it is closed.
            self._index = sqlite3.connect("", check_same_thread=False)
            resources.callback(self._index.close)
            self._index.executescript(_TABLES)
            await self._scan(admit)
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def note_input(self, position: int, digest: str, task_id: Any) -> str:
        """Return the key of one of this run's inputs. Equal inputs are told apart by counting them."""
        [count] = self._index.execute(
            "INSERT INTO occurrences VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count",
            [digest],
        ).fetchone()
        key = f"{digest}-{count}"
        self._index.execute("INSERT INTO inputs VALUES (?, ?, ?)", [position, key, _id_text(task_id)])
        return key

    def get(self, key: str) -> list[Record]:
        """Return the records of a key, oldest first: its answer if it has one, and the errors that came after that."""
        found = self._index.execute("SELECT offset FROM records WHERE key = ? ORDER BY offset", [key])
        return [parse(self._line_at(offset)) for [offset] in found]

    def add(self, record: Record) -> None:
        """Append a record, whole or not at all."""
        # An editor may have saved the file without its last line end.
        start = b"\n" if self._lacks_line_end else b""
        end = self._writer.seek(0, os.SEEK_END)
        unwritten = memoryview(start + json_line(record))
        try:
            while unwritten:
                unwritten = unwritten[self._writer.write(unwritten) :]
        except OSError:
            self._writer.truncate(end)
            raise
        self._lacks_line_end = False
        self._add_to_index(record, end + len(start))

    def count_without_input(self) -> int:
        return int(self._index.execute(f"SELECT count(*) FROM records WHERE {_HAS_NO_INPUT}").fetchone()[0])

    def in_input_order(self) -> Iterator[Record]:
        """Yield the newest record of each of this run's inputs."""
        query = "SELECT max(offset) FROM inputs JOIN records USING (key) GROUP BY position ORDER BY position"
        for [offset] in self._index.execute(query):
            yield parse(self._line_at(offset))

    async def tidy(self) -> None:
        """Remove the records that have given way. Call it once every input has its outcome."""
        # The name is fixed, so that a copy which a kill has left behind is removed by the next run.
        copy_path = self._beside("new")
        try:
            copy_path.unlink(missing_ok=True)
            self._index.execute("CREATE INDEX by_id ON inputs (id)")
            has_dead_lines = self._index.execute(_DELETE_UNUSED).rowcount or self._has_dead_lines
            unmarked = self._index.execute(f"SELECT count(*) FROM records WHERE {_NEEDS_MARK}").fetchone()[0]
            if has_dead_lines or unmarked:
                await self._rewrite(copy_path)
        except (OSError, sqlite3.Error) as error:
            logger.warning("%s keeps its outdated records until a later run: %s", self._path, error)
        finally:
            with suppress(OSError):
                copy_path.unlink()

    async def _rewrite(self, copy_path: Path) -> None:
        self._index.execute("CREATE TABLE moved (old INTEGER PRIMARY KEY, new INTEGER)")
        with open(copy_path, "xb", opener=_for_the_owner_alone) as copy:
            found = self._index.execute(f"SELECT offset, {_NEEDS_MARK} FROM records ORDER BY offset")
            for number, [offset, needs_mark] in enumerate(found, 1):
                self._index.execute("INSERT INTO moved VALUES (?, ?)", [offset, copy.tell()])
                line = self._line_at(offset).rstrip() + b"\n"
                copy.write(json_line(parse(line) | {OUTDATED: True}) if needs_mark else line)
                await _give_way(number)
            copy.flush()
            os.fsync(copy.fileno())
        shutil.copymode(self._path, copy_path)
        self._close_handles()  # Windows cannot replace a file that is open.
        try:
            os.replace(copy_path, self._path.resolve())
        finally:
            self._open_handles()
        self._index.execute("UPDATE records SET offset = (SELECT new FROM moved WHERE old = offset)")

    def _beside(self, suffix: str) -> Path:
        target = self._path.resolve()
        return target.with_name(f".{target.name}.{suffix}")

    def _lock(self, resources: ExitStack) -> None:
        path = self._beside("lock")
        if not path.parent.is_dir():
            raise ConfigError(f"The folder for {self._path} does not exist.", hint="Check the path.")
        resources.enter_context(filelock.FileLock(path, timeout=0, thread_local=False))

        @resources.callback
        def remove_while_it_is_held() -> None:
            # filelock lets nobody lock a file that has been removed. On Windows it removes the file itself.
            with suppress(OSError):
                path.unlink()

    def _open_handles(self) -> None:
        # Without a buffer, bytes that a full disk has refused cannot turn up in a later write.
        self._writer = open(self._path, "ab", buffering=0, opener=_for_the_owner_alone)  # noqa: SIM115
        self._reader = self._path.open("rb")

    def _close_handles(self) -> None:
        self._writer.close()
        self._reader.close()

    async def _scan(self, admit: Callable[[Record], None]) -> None:
        offset = 0
        # This has a handle of its own, so that no buffer remembers the bytes of a torn line.
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if record := read_record(line, number, self._path):
                    admit(record)
                    self._add_to_index(record, offset)
                    self._lacks_line_end = not line.endswith(b"\n")
                elif not line.endswith(b"\n"):
                    self._writer.truncate(offset)
                offset += len(line)
                await _give_way(number)

    def _add_to_index(self, record: Record, offset: int) -> None:
        worth = _Worth.ANSWER
        if "error" in record:
            worth = _Worth.PASSING_ERROR if record["error"].get("retry") else _Worth.LASTING_ERROR
        if self._index.execute("DELETE FROM records WHERE key = ? AND worth <= ?", [record["key"], worth]).rowcount:
            self._has_dead_lines = True
        row = [record["key"], worth, offset, _id_text(record.get("id")), record.get("part_of")]
        claims_line = "line" in record and OUTDATED not in record
        self._index.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", [*row, claims_line])

    def _line_at(self, offset: int) -> bytes:
        self._reader.seek(offset)
        return self._reader.readline()


def read_record(line: bytes, number: int, path: Path) -> Record | None:
    """Return the line's record, or `None` for a blank line or one that a kill has torn."""
    try:
        record = parse(line)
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


def parse(line: bytes) -> Any:
    return json.loads(line, parse_float=Decimal, parse_int=_integer)


def _for_the_owner_alone(path: str, flags: int) -> int:
    """Answers are often confidential. A file that exists keeps its mode."""
    return os.open(path, flags, 0o600)


async def _give_way(records_done: int) -> None:
    """Going through a long file takes seconds, for which the event loop must not stand still."""
    if records_done % _RECORDS_A_TURN == 0:
        await anyio.lowlevel.checkpoint()


def _integer(digits: str) -> int | Decimal:
    # The interpreter refuses to convert a very long integer.
    return int(digits) if len(digits) < 640 else Decimal(digits)


def _id_text(task_id: Any) -> str | None:
    """Spell an id for the index. SQLite cannot hold half a surrogate pair, so the text is made ASCII."""
    return None if task_id is None else ascii(dumps(task_id))
