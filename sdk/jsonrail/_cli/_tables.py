"""CSV files, read as spreadsheets save them and written so that spreadsheets show each cell as it is."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from jsonrail._types._errors import ConfigError
from jsonrail_schema._for_sdk import dumps

TABLE_SUFFIXES = {".csv", ".tsv"}

_DELIMITERS = ",;\t|"
#: The header is looked for in this many rows, since a title or Excel's `sep=;` may stand above it.
_HEADER_ROWS = 20
_LONGEST_CELL = 10_000_000
#: A spreadsheet would run a cell that starts like this as a formula. A plain negative number is none.
_FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)(\s*[=+\-@]|[\t\r])")


class _Header(NamedTuple):
    delimiter: str
    #: The number of rows above the header.
    row: int
    columns: int


def read_table(path: Path, encoding: str, needed: Sequence[Sequence[str]]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells of each row that is not empty.

    The header is the first row that has all the columns of one of the lists in `needed`, in any case. That also tells
    the delimiter.
    """
    csv.field_size_limit(_LONGEST_CELL)
    try:
        with path.open(encoding=encoding) as file:
            delimiter, header_row, _ = _find_header(file, path, needed)
            file.seek(0)
            rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            header = [name.strip() for name in next(islice(rows, header_row, None))]
            _refuse_repeated_names(header, path)
            line = rows.line_num + 1
            for cells in rows:
                if any(cell.strip() for cell in cells):
                    yield line, _named_cells(header, cells, f"Line {line} of {path}")
                line = rows.line_num + 1
    except UnicodeError as error:
        raise ConfigError(
            f"{path} is not {encoding.removesuffix('-sig')} text.",
            hint='Save it as "CSV UTF-8", or name its encoding, as in --encoding cp1252 or --encoding utf-16.',
        ) from error
    except csv.Error as error:
        raise ConfigError(
            f"{path} is not valid CSV: {error}.", hint="Look for a quote that is never closed."
        ) from error


def _find_header(file: IO[str], path: Path, needed: Sequence[Sequence[str]]) -> _Header:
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
        raise ConfigError(
            f"{path} has no header with {wanted}.",
            hint='Name the columns that make the prompt in a template, as in --template "Summarise {body}".',
        )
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


def _named_cells(header: list[str], cells: list[str], place: str) -> dict[str, str]:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise ConfigError(f"{place} has more cells than the header.", hint="Put quotes around a cell with a delimiter.")
    cells += [""] * (len(header) - len(cells))
    return {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name}


def write_table(path: Path, rows: Callable[[], Iterable[dict[str, Any]]]) -> None:
    """Write the rows, which are gone through twice, since the header needs the keys of all of them."""
    header = {name: None for row in rows() for name in row}
    # Excel takes a file for UTF-8 only if it has a byte order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_cell(name) for name in header)
        for row in rows():
            writer.writerow(_cell(row.get(name)) for name in header)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return dumps(value)
    return f"'{value}" if _FORMULA.match(value) else value
