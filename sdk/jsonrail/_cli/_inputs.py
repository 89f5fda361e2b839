"""The inputs of `batch` and `eval`: JSON Lines, a JSON array, a CSV file, a document or a folder of them."""

from __future__ import annotations

import codecs
import gzip
import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jsonrail._bulk._row import Row
from jsonrail._calls.prompting._material import Material
from jsonrail._calls.prompting._messages import source_text, texts, to_messages
from jsonrail._cli._files import files_in, is_document, read_text
from jsonrail._cli._json_rows import Missing, as_written, parse_row, with_floats
from jsonrail._cli._tables import TABLE_SUFFIXES, read_table
from jsonrail._documents import TEXT_SUFFIXES, Contents, Document, document_of, read_bytes
from jsonrail._types._errors import ConfigError
from jsonrail._types._prompts import FilledTemplate, Part, Prompt

#: Without a template, the prompt is made of these.
_PROMPT_COLUMNS = ("messages", "prompt", "text")
#: These are invisible, although Python does not take them for whitespace.
_BLANKS = " \t\r\n\0\u200b\ufeff"
#: A column's name in braces. Other braces, such as those of JSON in the template, are text.
_PLACEHOLDER = re.compile(r'\{\{|\}\}|\{([^{}"\n]+)\}')
_TEXT_PLACEHOLDER = re.compile(r"(?<!\{)\{\s*text\s*\}", re.IGNORECASE)
_PLACEHOLDER_OR_LETTER = re.compile(rf"{_PLACEHOLDER.pattern}|\S")


class Inputs:
    """The rows of a file or folder. They are read anew for each iteration, so they are never all in memory."""

    def __init__(
        self,
        path: Path,
        template: str | None,
        encoding: str,
        *,
        excluded: Iterable[Path] = (),
        label_column: str | None = None,
    ) -> None:
        """In a folder, the `excluded` files are the command's own, and a file's label goes into `label_column`."""
        self._path = path
        self._excluded = {each.resolve() for each in excluded}
        self._label_column = label_column
        self._template = template
        self._encoding = encoding
        self._template_columns = [match[1].strip() for match in _PLACEHOLDER.finditer(template or "") if match[1]]
        if template is not None and not self._template_columns:
            raise ConfigError("The template names no column.", hint="Write a column's name in braces, as in {text}.")
        #: The names of the columns that any row keeps beside its prompt, in lower case.
        self.columns: set[str] = set()
        self._count = 0
        # Going through the rows also finds a file that cannot be read, before any request is made.
        for row in self:
            self._count += 1
            self.columns.update(map(str.lower, row.columns))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Row]:
        suffix = self._path.suffix.lower()
        if self._path.is_dir() or is_document(self._path):
            return self._documents()
        if suffix in TABLE_SUFFIXES:
            return self._table()
        if self._may_be_an_array() and (array := self._json_array()) is not None:
            return (self._row(element, number) for number, element in enumerate(array, 1))
        return self._json_lines()

    def _documents(self) -> Iterator[Row]:
        """Yield a row for each file. Where labels are wanted, a JSON file with the name of another is that one's."""
        is_folder = self._path.is_dir()
        files = [path for path in files_in(self._path) if path.resolve() not in self._excluded]
        if not files:
            raise ConfigError(f"{self._path} holds no files.", hint="Check the path.")
        labelled = {path.with_suffix(".json") for path in files if path.suffix != ".json"}
        for number, path in enumerate(files, 1):
            if self._label_column and path in labelled:
                continue
            name = path.relative_to(self._path if is_folder else self._path.parent).as_posix()
            label = path.with_suffix(".json")
            try:
                columns = {self._label_column: _label_in(label)} if self._label_column and label.exists() else {}
                row = self._file_row(path, name, number, name, columns)
            except ConfigError as error:
                row = _bad_row(number, name, error.message, error.hint)
            # A file stands on no line.
            row.name = name
            yield row

    def _file_row(self, path: Path, name: str, line: int, row_id: Any, columns: dict[str, Any]) -> Row:
        """Only a text file is read here, since it has --encoding. The others wait for a worker thread."""
        document = Document(path, name=name)
        if path.suffix.lower() in TEXT_SUFFIXES:
            try:
                text = read_bytes(path).decode(self._encoding)
            except UnicodeError as error:
                raise ConfigError(f"{name} is not {self._encoding} text.", hint="Pass --encoding.") from error
            if _is_blank(text):
                blank = ConfigError(f"There is no text in {name}.", hint="Check that this is the right file.")
                return Row("", line, id=row_id, columns=columns, error=blank)
            if self._template is not None:
                return self._row({**columns, "id": row_id, "text": text}, line)
            document = document_of(Contents(text), name)
        if self._template is None:
            return Row(document, line, id=row_id, columns=columns)
        # The document takes the place of {text}, and the template's words go with each of its parts.
        element = {**columns, "id": row_id}
        names = {column.lower(): column for column in element}
        before, *after = (_filled(piece, element, names) for piece in _TEXT_PLACEHOLDER.split(self._template))
        prompt: list[Part] = [*filter(str.strip, [before]), document, *filter(str.strip, after)]
        return Row(prompt, line, id=row_id, columns=columns)

    def _table(self) -> Iterator[Row]:
        needed = [self._template_columns] if self._template_columns else [["prompt"], ["text"], ["file"]]
        no_header = 'Name the columns that make the prompt in a template, as in --template "Summarise {body}".'
        for line, cells, problem in read_table(self._path, self._encoding, needed, hint=no_header):
            id_column = next((name for name in cells if name.lower() == "id"), "id")
            row_id = cells.pop(id_column, None) or None
            if problem:
                hint = (
                    "Save the file as CSV, with quotes around each cell that has a delimiter, and its quotes doubled."
                )
                yield _bad_row(line, row_id, f"Line {line} {problem}", hint)
            else:
                yield self._row({**cells, "id": row_id}, line)

    def _may_be_an_array(self) -> bool:
        """Go by the file's name, or by a first line that only opens an array."""
        suffix = self._path.suffix.lower()
        return suffix == ".json" or (
            suffix != ".gz" and next(_lines(self._path), b"").strip(codecs.BOM_UTF8 + b" ") == b"["
        )

    def _json_array(self) -> list[Any] | None:
        """Return the file's elements, or `None` if it holds JSON Lines in spite of its name."""
        try:
            text = self._path.read_text(self._encoding)
        except UnicodeError as error:
            problem = f"{self._path} is not {self._encoding.removesuffix('-sig')} text."
            raise ConfigError(problem, hint="Save it as UTF-8, or pass --encoding.") from error
        try:
            array = parse_row(text)
        except (ValueError, RecursionError) as error:
            is_one_broken_array = re.match(r"\s*\[", text) and not re.match(r"\s*\[.*\]\s*\n\s*[\[{\"]", text)
            if is_one_broken_array:
                raise ConfigError(f"{self._path} is not valid JSON: {error}.", hint="Fix the file.") from error
            return None
        is_one_conversation = isinstance(array, list) and all(_is_message(element) for element in array)
        return array if isinstance(array, list) and not (array and is_one_conversation) else None

    def _json_lines(self) -> Iterator[Row]:
        for number, line in enumerate(_lines(self._path), 1):
            if not line.removeprefix(codecs.BOM_UTF8).strip():
                continue
            try:
                element = parse_row(line.decode("utf-8-sig").rstrip().removesuffix(","))
            except (ValueError, RecursionError) as error:
                problem = f"Line {number} is not JSON in UTF-8: {getattr(error, 'msg', error)}."
                yield _bad_row(number, None, problem, "Write each input on one line, and save the file as UTF-8.")
            else:
                yield self._row(element, number)

    def _row(self, element: Any, line: int) -> Row:
        if not isinstance(element, dict):
            element = {"text": element}
        row_id = with_floats(element.get("id"))
        columns = {name: value for name, value in element.items() if name != "id"}
        try:
            if (self._template is None or _TEXT_PLACEHOLDER.search(self._template)) and (file := _named_file(element)):
                return self._file_row(self._path.parent / file, file, line, row_id, columns)
            prompt, used = self._prompt(element)
        except ConfigError as error:
            problem = ConfigError(f"Line {line} {error.message}", hint=error.hint)
            return Row("", line, id=row_id, columns=_without_empty_prompts(columns), error=problem)
        return Row(prompt, line, id=row_id, columns={name: columns[name] for name in columns if name not in used})

    def _prompt(self, element: dict[str, Any]) -> tuple[Prompt, list[str]]:
        """Return the row's prompt, and the columns that it holds as they stand."""
        names = {name.lower(): name for name in element}
        if self._template is not None:
            filled = _filled(self._template, element, names)
            if all(_is_blank(element[names[column.lower()]]) for column in self._template_columns):
                # A model that is asked about nothing makes its answer up.
                raise ConfigError("has nothing in the template's columns.", hint="Fill it in, or remove it.")
            return filled, []
        return _prompt_of_columns({names[name]: element[names[name]] for name in _PROMPT_COLUMNS if name in names})


def input_text(row: Row) -> str:
    """Return a row's own text, without the words of a template. It is empty if the row cannot be used."""
    try:
        material = Material.of(row.prompt)
        if material:
            return material.contents.text
        messages = to_messages(row.prompt)
        # Messages that hold an image have no source, and stand for themselves.
        return "" if row.error else source_text(messages) or as_written(list(messages))
    except ConfigError:
        return ""


def text_hash(row: Row) -> str | None:
    """Return what ties a label to this row's text. Labels files hold it, so it must stay the same in every release."""
    words = " ".join(input_text(row).split())
    return hashlib.sha256(words.encode(errors="backslashreplace")).hexdigest()[:16] if words else None


def _named_file(element: dict[str, Any]) -> str | None:
    """Return the path in a row's column "file", unless the row has a prompt of its own."""
    columns = {name.lower(): value for name, value in element.items()}
    file = columns.get("file")
    return file.strip() if isinstance(file, str) and columns.keys().isdisjoint(_PROMPT_COLUMNS) else None


def _label_in(path: Path) -> Any:
    try:
        return parse_row(read_text(str(path)))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}.", hint="Fix the file.") from error


def _prompt_of_columns(columns: dict[str, Any]) -> tuple[Prompt, list[str]]:
    """Take the first column that is filled in. A text that it lacks is added below it, as `ask` adds a document."""
    filled = [name for name, value in columns.items() if not _is_blank(value)]
    if not filled or not _is_prompt(columns[filled[0]]):
        raise ConfigError(
            "holds no prompt.", hint='Give it "prompt", "text", "messages" or "file", or pass --template.'
        )
    first, *others = filled
    prompt = with_floats(columns[first])
    lacking = [name for name in others if as_written(columns[name]) not in "\n".join(texts(prompt))]
    if not lacking:
        return prompt, [first]
    if not isinstance(prompt, str):
        raise ConfigError(f"has both {first!r} and {lacking[0]!r}.", hint="Put all of its prompt into one of them.")
    return "\n\n".join(as_written(columns[name]) for name in (first, *lacking)), [first, *lacking]


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            for line in file:
                yield from line.splitlines()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ConfigError(f"{path} cannot be unpacked: {error}.", hint="Get the whole file again.") from error


def _filled(template: str, element: dict[str, Any], names: dict[str, str]) -> FilledTemplate:
    prompt = FilledTemplate(_PLACEHOLDER.sub(lambda match: _fill(match, element, names), template))
    prompt.fillings = _PLACEHOLDER_OR_LETTER.sub(
        lambda match: _fill(match, element, names) if match[1] else " ", template
    )
    return prompt


def _fill(placeholder: re.Match[str], element: dict[str, Any], names: dict[str, str]) -> str:
    if placeholder[1] is None:
        return placeholder[0][0]
    name = names.get(placeholder[1].strip().lower())
    if name is None:
        raise ConfigError(f"has no column {placeholder[1]!r}.", hint=f"Its columns are {', '.join(element)}.")
    value = element[name]
    return "" if value is None or isinstance(value, Missing) else as_written(value)


def _is_blank(value: Any) -> bool:
    """Say whether a column holds nothing to ask about. Messages and their parts are blank if all their text is."""
    if isinstance(value, list):
        return all(map(_is_blank, value))
    if isinstance(value, dict):
        is_text = value.keys() <= {"role", "content"} or value.keys() == {"type", "text"}
        return is_text and _is_blank(value.get("content", value.get("text")))
    return value is None or isinstance(value, Missing) or (isinstance(value, str) and not value.strip(_BLANKS).strip())


def _without_empty_prompts(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in columns.items() if value or name.lower() not in _PROMPT_COLUMNS}


def _is_message(element: Any) -> bool:
    return isinstance(element, dict) and "role" in element and "content" in element


def _is_prompt(prompt: Any) -> bool:
    try:
        to_messages(prompt)
    except ConfigError:
        return False
    return True


def _bad_row(line: int, row_id: Any, message: str, hint: str | None) -> Row:
    return Row("", line, id=row_id, columns={}, error=ConfigError(message, hint=hint))
