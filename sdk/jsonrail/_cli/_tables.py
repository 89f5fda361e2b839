"""CSV files, read as spreadsheets save them and written so that spreadsheets show each cell as it is."""

from __future__ import annotations

import csv
import glob
import hashlib
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import count, islice, zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple

from jsonrail._cli._json_rows import as_written
from jsonrail._printable import printable
from jsonrail._types._errors import ConfigError

TABLE_SUFFIXES = {".csv", ".tsv"}

_DELIMITERS = ",;\t|"
#: The header is looked for in this many rows, since a title or Excel's `sep=;` may stand above it.
_HEADER_ROWS = 20
_LONGEST_CELL = 10_000_000
#: The places where a spreadsheet would start to read a formula. One that divides cells at semicolons or tabs does not
#: see our quotes, so to it each of those starts a cell, and so does a line break. A plain negative number is harmless.
_FORMULA = re.compile(r'(?:\A|(?<=[;\t\n]))(?!-[0-9]+(?:\.[0-9]+)?\Z)(?=(?:[^\S\t\n]|")*+[=+\-@])')
#: The apostrophes that `as_cell` puts there.
_GUARD = re.compile(r"""(?:\A|(?<=[;\t\n]))'(?=(?:[^\S\t\n]|")*+[=+\-@])""")


class LocalCell(str):
    """A cell of a table that is not divided by commas. Spreadsheets save those where the comma is the decimal mark."""


class _Header(NamedTuple):
    delimiter: str
    #: The number of rows above the header.
    row: int
    columns: int


class TableRow(NamedTuple):
    line: int
    cells: dict[str, str]
    #: Why the cells cannot be matched with the columns, in words that follow "Line 7".
    problem: str | None = None


def read_table(path: Path, encoding: str, needed: Sequence[Sequence[str]], *, hint: str) -> Iterator[TableRow]:
    """Yield each row that is not empty.

    The header is the first row that has all the columns of one of the lists in `needed`, in any case. That also tells
    the delimiter. `hint` says what to do if there is no such row.
    """
    csv.field_size_limit(_LONGEST_CELL)
    try:
        with path.open(encoding=encoding) as file:
            yield from _rows(file, path, _find_header(file, path, needed, hint))
    except UnicodeError as error:
        raise ConfigError(
            f"{path} is not {encoding.removesuffix('-sig')} text.",
            hint='Save it as "CSV UTF-8", or name its encoding, as in --encoding cp1252 or --encoding utf-16.',
        ) from error
    except csv.Error as error:
        raise _not_valid(path, f"{error}.") from error


def _rows(file: IO[str], path: Path, header: _Header) -> Iterator[TableRow]:
    has_quoting = header.delimiter != "\t" or _has_quoting(file)
    file.seek(0)
    quoting: Any = csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
    rows = csv.reader(file, delimiter=header.delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    names = [name.strip().strip('"') for name in next(islice(rows, header.row, None))]
    _refuse_repeated_names(names, path)
    cell_type: type[str] = str if header.delimiter == "," else LocalCell
    while True:
        line = rows.line_num + 1
        try:
            cells = [cell_type(cell.strip()) for cell in next(rows)]
        except StopIteration:
            return
        except csv.Error as error:
            if rows.line_num > line:
                # Nothing tells where the next row starts.
                raise _not_valid(path, f"{error}, in the row that starts on line {line}.") from error
            yield TableRow(line, {}, "has a quote in the wrong place.")
            continue
        if not any(cells):
            continue
        problem = None
        if any(cells[len(names) :]):
            problem = "has more cells than the header."
        elif len(cells) < len(names) and not has_quoting:
            problem = "has fewer cells than the header, and the file's quotes do not show where its cells end."
        elif rows.line_num > line and _may_be_several_rows(cells, path, header):
            problem = f"opens a quote that line {rows.line_num} closes, so the lines may be one row or several."
        yield TableRow(line, _named_cells(names, cells), problem)


def _has_quoting(file: IO[str]) -> bool:
    """Spreadsheets put quotes around some cells between tabs. To most other programs a quote there is just text."""
    file.seek(0)
    try:
        deque(csv.reader(file, delimiter="\t", skipinitialspace=True, strict=True), maxlen=0)
    except csv.Error:
        return False
    return True


def _may_be_several_rows(cells: list[str], path: Path, header: _Header) -> bool:
    """Say whether two quotes that are just text may have paired up, and swallowed the rows between them."""
    if header.columns == 1:
        return path.suffix.lower() == ".tsv"
    return header.delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells)


def _not_valid(path: Path, reason: str) -> ConfigError:
    return ConfigError(f"{path} is not valid CSV: {reason}", hint="Look for a quote that is never closed.")


def _find_header(file: IO[str], path: Path, needed: Sequence[Sequence[str]], hint: str) -> _Header:
    found: list[_Header] = []
    for delimiter in _DELIMITERS:
        file.seek(0)
        rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for number, cells in enumerate(islice(rows, _HEADER_ROWS)):
            names = {cell.strip().lower() for cell in cells}
            if any(names >= {column.lower() for column in columns} for columns in needed):
                found.append(_Header(delimiter, number, len(cells)))
                break
    if not found:
        wanted = " or ".join(", ".join(map(repr, columns)) for columns in needed)
        raise ConfigError(f"{path} has no header with {wanted}.", hint=hint)
    header = min(found, key=lambda candidate: (candidate.row, -candidate.columns))
    if header.columns == 1:
        # The header shows no delimiter. A spreadsheet that would use semicolons leaves commas unquoted.
        fitting = (other for other in found if other.row == header.row and _has_one_column(file, other))
        return next(fitting, header)
    return header


def _has_one_column(file: IO[str], header: _Header) -> bool:
    file.seek(0)
    rows = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True)
    return all(len(cells) <= 1 for cells in islice(rows, header.row, None))


def _refuse_repeated_names(header: list[str], path: Path) -> None:
    names = [name.lower() for name in header if name]
    for name in names:
        if names.count(name) > 1:
            raise ConfigError(f"{path} has two columns named {name!r}.", hint="Rename one of them.")


def _named_cells(names: list[str], cells: list[str]) -> dict[str, str]:
    """A column without a name goes by its number, unless it is empty too."""
    numbered = enumerate(zip_longest(names, cells, fillvalue=""), 1)
    return {name or f"column {number}": cell for number, (name, cell) in numbered if name or cell}


def column_key(name: str) -> str:
    """Let the heading "Due date" stand for the key "due_date" or "dueDate"."""
    return re.sub(r"[\s_-]", "", name).casefold()


def write_table(path: Path, rows: Callable[[], Iterable[dict[str, Any]]], last: Sequence[str] = ()) -> Path | None:
    """Write the rows, which are gone through twice, since the header needs the keys of all of them.

    A table that someone has saved since it was written is never replaced. It gets another name, which is returned. To
    tell, a hidden file beside the table holds the hash of what was written.
    """
    header = [*{name: None for row in rows() for name in row if name not in last}, *last]
    target = path.resolve()
    new, written = (target.with_name(f".{target.name}.{suffix}") for suffix in ("new", "sha256"))
    is_regular = target.is_file() or not path.exists()
    # Excel takes a file for UTF-8 only if it has a byte order mark.
    with (new if is_regular else path).open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_cell, header))
        for row in rows():
            writer.writerow(as_cell(row.get(name)) for name in header)
    if not is_regular:
        return None  # It is a pipe, or the terminal.
    kept, new_hash = None, _hash(new)
    if target.exists():
        shutil.copymode(target, new)
        if target.stat().st_size and _hash(target) not in (new_hash, written.exists() and written.read_text()):
            kept = next(name for number in count(1) if not (name := _edited_name(path, str(number))).exists())
            shutil.copy2(target, kept)
    new.replace(target)
    written.write_text(new_hash)
    return kept


def edited_tables(path: Path) -> list[Path]:
    """Return the edited tables that `write_table` has kept beside this one."""
    return list(path.parent.glob(_edited_name(Path(glob.escape(path.name)), "*").name))


def _edited_name(path: Path, number: str) -> Path:
    return path.with_stem(f"{path.stem}.edited-{number}")


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float | Decimal):
        return as_written(value)
    return _FORMULA.sub("'", printable(as_written(value).replace("\r\n", "\n")))


def without_guards(cell: str) -> str:
    return _GUARD.sub("", cell)
