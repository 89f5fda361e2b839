"""A file to extract from."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from jsonrail._documents._contents import Contents, Page
from jsonrail._documents._formats import read, read_bytes
from jsonrail._types._errors import ConfigError

#: The most characters that a document may have, which is also the most in which values can be looked up.
_MAX_LENGTH = 10_000_000


class Document:
    """A PDF, DOCX, HTML, e-mail, Markdown, text or image file, as a prompt or as one of a list of text and files.

    A document that does not fit one request is read in parts, and their answers are merged into one value. The file is
    read when it is first needed, and a call does that in a worker thread.

    Args:
        file: The file's path, or its bytes.
        name: The file's name, whose suffix says what kind it is. Bytes need one.
    """

    def __init__(self, file: str | os.PathLike[str] | bytes, *, name: str | None = None) -> None:
        if isinstance(file, str | os.PathLike):
            self._file: Path | bytes = Path(file)
            self.name = name or self._file.name
        elif isinstance(file, bytes | bytearray | memoryview) and name:
            self._file = bytes(file)
            self.name = name
        else:
            raise ConfigError(
                "A document needs a path, or bytes and a name.",
                hint='Write Document("contract.pdf") or Document(data, name="contract.pdf").',
            )
        self._contents: Contents | None = None

    @staticmethod
    def from_pages(pages: Iterable[str], *, name: str = "the document") -> Document:
        """Make a document of text that you have already, such as from OCR. It needs no extra."""
        texts = list(pages)
        if isinstance(pages, str) or not all(isinstance(text, str) for text in texts):
            raise ConfigError("The pages must be a list of strings.", hint="For one page, write from_pages([text]).")
        contents = Contents.joined(
            Contents(text, [Page(file=name, number=number, start=0, end=len(text))])
            for number, text in enumerate(texts, 1)
        )
        return document_of(contents, name)

    def __repr__(self) -> str:
        return f"Document({self.name!r})"

    @property
    def text(self) -> str:
        """What the model is shown, and what the offsets of evidence count in.

        Raises:
            ConfigError: The file is missing, locked, broken, empty, too large or of an unknown kind.
        """
        return contents_of(self).text


def document_of(contents: Contents, name: str = "the document") -> Document:
    """Make a document that has been read already."""
    document = Document(b"", name=name)
    document._contents = contents
    return document


def contents_of(document: Document) -> Contents:
    """Read a document, unless that has been done. It may take seconds."""
    if document._contents is None:
        file = document._file
        document._contents = read(file if isinstance(file, bytes) else read_bytes(file), document.name)
    text = document._contents.text
    if not text or text.isspace():
        raise ConfigError(f"There is no text in {document.name}.", hint="Check that this is the right file.")
    if len(text) > _MAX_LENGTH:
        raise ConfigError(
            f"{document.name} has {len(text):,} characters, and the limit is {_MAX_LENGTH:,}.", hint="Split the file."
        )
    return document._contents
