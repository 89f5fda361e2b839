"""The results file of `jsonrail batch`, which is also its only state. docs/cli.md gives the format."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal, Self

from jsonrail._cli._terminal import json_line
from jsonrail._types._errors import ConfigError

VERSION = 1
_RECORD_START = b'{"version": '
Status = Literal["succeeded", "failed", "missing"]


class ResultsFile:
    """Appends records, one write each, after dropping those of an earlier run that are to be made again."""

    def __init__(self, path: Path, output_key: str, *, retry_failed: bool) -> None:
        self._path = path
        self._output_key = output_key
        self._retry_failed = retry_failed
        self._earlier: dict[str, Status] = {}

    def __enter__(self) -> Self:
        self._file = self._locked(self._path.open("a+b"))
        try:
            needs_rewrite = self._scan()
            if needs_rewrite:
                self._rewrite()
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def status(self, key: str) -> Status:
        """Say what earlier runs left for the input with this key."""
        return self._earlier.get(key, "missing")

    def add(self, **fields: Any) -> None:
        self._file.write(json_line({"version": VERSION, **fields, "output_key": self._output_key}))
        self._file.flush()

    def _scan(self) -> bool:
        """Note what is done, and say whether the file holds anything else."""
        needs_rewrite = False
        for line, record in self._records():
            if record:
                self._earlier[record["key"]] = "failed" if "error" in record else "succeeded"
            if record is None or not line.endswith(b"\n"):
                needs_rewrite = True
        return needs_rewrite

    def _rewrite(self) -> None:
        # The records go into a copy first, so that being killed now loses nothing.
        target = self._path.resolve()
        with tempfile.NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.", delete=False) as copy:
            copy.writelines(line.rstrip() + b"\n" for line, record in self._records() if record)
            copy.flush()
            os.fsync(copy.fileno())
        shutil.copymode(target, copy.name)
        self._file.close()
        os.replace(copy.name, target)
        self._file = self._locked(target.open("a+b"))

    def _records(self) -> Iterator[tuple[bytes, dict[str, Any] | None]]:
        """Each line, with its record if that is to be kept."""
        self._file.seek(0)
        for number, line in enumerate(self._file, 1):
            record = self._read(line, number)
            if record and "error" in record and (self._retry_failed or record["error"].get("retry")):
                record = None
            yield line, record

    def _read(self, line: bytes, number: int) -> dict[str, Any] | None:
        """Return the line's record, or `None` for a blank line or one that a kill has torn."""
        try:
            # Numbers are not needed, and a long one would pass the interpreter's limit on digits.
            record = json.loads(line, parse_int=float)
            version, output_key, _ = record["version"], record["output_key"], record["key"]
        except (ValueError, KeyError, TypeError) as error:
            torn = not line.endswith(b"\n") and _RECORD_START.startswith(line[: len(_RECORD_START)])
            if torn or not line.strip():
                return None
            raise ConfigError(
                f"Line {number} of {self._path} is not a result of jsonrail batch.",
                hint="Name another results file, or remove that line.",
            ) from error
        if version != VERSION:
            raise ConfigError(f"{self._path} was written by a newer jsonrail.", hint="Upgrade jsonrail.")
        if output_key != self._output_key:
            raise ConfigError(
                f"{self._path} holds results for another schema.", hint="Name another results file, or the same schema."
            )
        return dict(record)

    def _locked(self, file: IO[bytes]) -> IO[bytes]:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                file.close()
                raise ConfigError(f"Another batch is writing {self._path}.", hint="Wait for it, or stop it.") from error
        return file
