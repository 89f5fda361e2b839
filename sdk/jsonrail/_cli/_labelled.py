"""The right answers of the inputs: from their own columns, or from the files that `--labels` names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from jsonrail._bulk._row import Row
from jsonrail._bulk.store._reading import find_records
from jsonrail._calls.prompting._examples import answer_data
from jsonrail._calls.prompting._nearest import Nearest
from jsonrail._cli._cells import Cells
from jsonrail._cli._corrections import Corrections, TableEntry
from jsonrail._cli._inputs import Inputs, input_text, text_hash
from jsonrail._cli._json_rows import id_text
from jsonrail._cli._tables import TABLE_SUFFIXES, column_key
from jsonrail._evaluation._fields import ScoredField, root_field
from jsonrail._evaluation._label import combined, load_labels
from jsonrail._evaluation._labels import LabelledFields
from jsonrail._evaluation._run import Example
from jsonrail._outputs._output import compile_output
from jsonrail._types._errors import ConfigError
from jsonrail._types._label import Label
from jsonrail_schema._for_sdk import abbreviate

_HINT = (
    'Write a row as {"prompt": "Send it to Oslo.", "expected": {"city": "Oslo"}}, or give each field a column. '
    "If the right answers have another name, pass it as --expected NAME. If they are in another file, pass --labels."
)


def read_examples(rows: Sequence[Row], output: Any, expected: str) -> list[Example]:
    """Read each row's own label. A row that cannot be used is an error, since leaving it out changes the figures."""
    if not rows:
        raise ConfigError("The file holds no examples.", hint=_HINT)
    for row in rows:
        if row.error:
            raise row.error
    root = root_field(output)
    labels = [_label_cells(row, root, expected) for row in rows]
    fields = {key: root if key is None else root.member(key) for label in labels for key in label}
    cells = Cells((cell, fields[key]) for label in labels for key, cell in label.items())
    examples = []
    for row, label in zip(rows, labels, strict=True):
        try:
            read = {key: cells.read(cell, fields[key], partial(input_text, row)) for key, cell in label.items()}
        except ConfigError as error:
            raise ConfigError(f"The label of {row.name} is unusable. {error.message}", hint=error.hint) from error
        examples.append(Example(row.name, row.prompt, read.get(None, read)))
    return examples


def _label_cells(row: Row, root: ScoredField, expected: str) -> dict[str | None, Any]:
    """Return the column that `expected` names, under `None`, or else the columns that are named after fields."""
    cells = {column_key(name): cell for name, cell in row.columns.items()}
    if column_key(expected) in cells and expected not in root.declared_keys:
        return {None: cells[column_key(expected)]}
    named = (key for key in root.declared_keys if column_key(key) in cells)
    if label := {key: row.columns.get(key, cells[column_key(key)]) for key in named}:
        return dict(label.items())
    found = f"Beside its prompt it has {abbreviate(list(row.columns), 200)}."
    raise ConfigError(f'There is no "{expected}" in {row.name}, and no column for a field. {found}', hint=_HINT)


class JoinedLabels:
    """The labels of some files, each with the input that has its id and its text."""

    def __init__(
        self, paths: Sequence[Path], encoding: str, inputs: Inputs, output: Any, results: Path | None, *, compares: bool
    ) -> None:
        """`results` may hold the answers that a table was written from.

        With `compares`, what differs from them is a correction. `eval` cannot take that for granted, since it judges
        the results of any run.
        """
        self._paths, self._root = paths, root_field(output)
        self._check = LabelledFields(self._root)
        #: Each labelled input and its label, by the input's position.
        self.by_position: dict[int, tuple[Row, Label]] = {}
        #: The labels whose input is gone, or has another text now.
        self.without_input: list[Label] = []

        #: The file in which an input was first labelled, by its position.
        self._files: dict[int, Path] = {}
        self._respelled: list[tuple[str, str]] = []
        self._unread: list[str] = []
        #: The inputs in whose rows nothing tells a correction from the model's value.
        self._undecided: list[Row] = []

        for path in paths:
            self._read(path, encoding, inputs, output, results, compares=compares)
        self.by_position = dict(sorted(self.by_position.items()))

    def _read(
        self, path: Path, encoding: str, inputs: Inputs, output: Any, results: Path | None, *, compares: bool
    ) -> None:
        entries: Sequence[Label | TableEntry]
        if path.suffix.lower() in TABLE_SUFFIXES:
            table = Corrections(path, encoding, self._root, {id_text(row.id) for row in inputs}, inputs.columns)
            entries = table.entries
            self._unread += table.unread
        else:
            entries = load_labels(path)
        found = _find_inputs(path, entries, inputs)
        stored = _stored_values(results, entries, found, output)

        def read(number: int, row: Row | None) -> Label:
            entry = entries[number]
            if isinstance(entry, Label):
                return entry
            return table.label(entry, cache(lambda: input_text(row) if row else ""), stored.get(number))

        labelled: list[tuple[int, Row, Label]] = []
        without_input: list[Label] = []
        undecided: list[Row] = []
        for number, rows in enumerate(found):
            entry = entries[number]
            if isinstance(entry, TableEntry) and entry.needs_answer and not (compares and number in stored):
                undecided += [row for _, row in rows]
                continue
            labelled += [(position, row, label) for position, row in rows if (label := read(number, row)).checked]
            if not rows and (label := read(number, None)).checked:
                without_input.append(label)
        if undecided and not labelled:
            raise ConfigError(
                f'{path} has no "original" for its rows, so nothing tells your corrections from the model\'s values.',
                hint='Put an x in a column "checked" for each row that is all right. Or give the table to `batch` with '
                "the RESULTS that it was written from.",
            )
        if without_input and not labelled:
            raise ConfigError(
                f"No label of {path} belongs to one of the inputs. The first has the id "
                f"{abbreviate(without_input[0].id)}.",
                hint="A labelled input must stay among the inputs, with the same id and the same text.",
            )
        for position, row, label in labelled:
            self._add(path, position, row, label)
        self.without_input += without_input
        self._undecided += undecided
        if path.suffix.lower() in TABLE_SUFFIXES:
            self._respelled += table.cells.respelled

    def _add(self, path: Path, position: int, row: Row, label: Label) -> None:
        self._check.add(label, f"{row.name} in {path}")
        label = replace(label, id=row.id, value=self._root.standard(label.value), input=text_hash(row))
        first = self._files.setdefault(position, path)
        if earlier := self.label_at(position):
            files = path if first == path else f"{first} and {path}"
            label = combined(earlier, label, f"The two labels for {row.name} in {files}")
        self.by_position[position] = row, label

    def label_at(self, position: int) -> Label | None:
        return self.by_position[position][1] if position in self.by_position else None

    def all(self) -> list[Label]:
        return [*(label for _, label in self.by_position.values()), *self.without_input]

    def rows(self) -> list[Row]:
        """Return the labelled inputs that a model can be asked."""
        return [row for row, label in self.by_position.values() if label.input]

    def examples(self) -> list[Example]:
        """Return those inputs with their labels."""
        return [Example(row.name, row, label) for row, label in self.by_position.values() if label.input]

    def lines(self) -> Iterator[str]:
        """Say what the labels have been taken for."""
        whole = sum(label.is_complete for _, label in self.by_position.values())
        partly = len(self.by_position) - whole
        yield f"Labelled inputs: {whole:,} wholly checked, and {partly:,} in part"
        if partly:
            yield "  Of those, only the checked values count, and none is shown as an example."
        if partly and any(path.suffix.lower() in TABLE_SUFFIXES for path in self._paths):
            yield '  To say that all of a row is right, put an x in its column "checked".'
        if self._undecided:
            which = f"{len(self._undecided):,}, first {self._undecided[0].name}"
            yield f'Inputs that are no labels, as their rows have neither a mark nor an "original": {which}'
        if self._unread:
            yield f"Columns that are no labels, as no field has their name: {abbreviate(self._unread, 200)}"
        if self._respelled:
            cell, text = map(abbreviate, self._respelled[0])
            yield f"Texts that a spreadsheet seems to have changed: {len(self._respelled):,}. {cell} is read as {text}."
        if self.without_input:
            first = abbreviate(self.without_input[0].id)
            yield f"Labels whose input is gone or has changed: {len(self.without_input):,}, first the id {first}"


def nearest_of(examples: Sequence[Example], output: Any, k: int) -> Nearest | None:
    """Return the option `examples`, of the labels that are wholly checked and that the output accepts as answers."""
    compiled, root, pool = compile_output(output), root_field(output), []
    whole = [each for each in examples if not isinstance(each.label, Label) or each.label.is_complete] if k else []
    for each in whole:
        value = root.standard(each.label.value if isinstance(each.label, Label) else each.label)
        with suppress(ConfigError):
            pool.append((each.prompt, answer_data(0, root.without_absent_keys(value), compiled)))
    if len(pool) < len(whole):
        click.echo(
            f"Labels that are no examples, as the output would reject them: {len(whole) - len(pool):,}", err=True
        )
    return Nearest(pool, k) if pool else None


def _find_inputs(path: Path, entries: Sequence[Label | TableEntry], inputs: Inputs) -> list[list[tuple[int, Row]]]:
    """Return the inputs of each entry, with their positions. It has several only if they have the same text."""
    by_id: dict[str, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, entry in enumerate(entries):
        by_id[id_text(entry.id)][entry.input].append(number)
    found: list[list[tuple[int, Row]]] = [[] for _ in entries]
    for position, row in enumerate(inputs):
        if by_text := by_id.get(id_text(row.id)):
            text = text_hash(row)
            by_id_alone = by_text.get(None, []) if row.id is not None else []
            for number in [*by_id_alone, *(by_text.get(text, []) if text else [])]:
                if found[number] and text_hash(found[number][0][1]) != text:
                    raise ConfigError(
                        f"A label of {path} fits both {found[number][0][1].name} and {row.name}.",
                        hint="Give each input an id of its own.",
                    )
                found[number].append((position, row))
    return found


def _stored_values(
    results: Path | None, entries: Sequence[Label | TableEntry], found: list[list[tuple[int, Row]]], output: Any
) -> dict[int, Any]:
    """Return the model's answer for each entry of a table that does not say what it was written with."""
    rows = {
        number: found[number][0][1]
        for number, entry in enumerate(entries)
        if isinstance(entry, TableEntry) and entry.input is None and found[number] and text_hash(found[number][0][1])
    }
    if not (rows and results and results.exists()):
        return {}
    records = find_records(results, list(rows.values()), compile_output(output))
    return {number: record.get("value") for number, record in zip(rows, records, strict=True) if record}
