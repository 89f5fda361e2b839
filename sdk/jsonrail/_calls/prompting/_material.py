"""The files of a prompt whose text is known: its documents, and the PDFs that are sent as they are."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jsonrail._calls.prompting._files import is_pdf, pdf_document
from jsonrail._documents import Contents, Document, contents_of, document_of
from jsonrail._types._errors import ConfigError
from jsonrail._types._prompts import File, FilledTemplate, Part, Prompt


@dataclass(frozen=True)
class Material:
    """A prompt, seen as the text of its files and the members on either side of them."""

    before: Sequence[Part]
    #: The files from the first to the last, with the text between them.
    contents: Contents
    after: Sequence[Part]

    @classmethod
    def of(cls, prompt: Prompt, *, with_pdfs: bool = False) -> Material | None:
        """Read a prompt's documents, and its PDFs if those are wanted too. Return `None` if it has none."""
        members = _members(prompt)
        if with_pdfs and not any(isinstance(member, Document) for member in members):
            members = list(map(_as_document, members))
        places = [index for index, member in enumerate(members) if isinstance(member, Document)]
        if not places:
            return None
        first, end = places[0], places[-1] + 1
        pieces, others = [], []
        for member in members[first:end]:
            if isinstance(member, Document | str):
                pieces.append(Contents(member) if isinstance(member, str) else contents_of(member))
            else:
                others.append(member)
        return cls(members[:first], Contents.joined(pieces), [*others, *members[end:]])

    def showing(self, contents: Contents) -> list[Part]:
        """Return the prompt with other contents, such as one part, in place of its own."""
        return [*self.before, document_of(contents), *self.after]

    def as_source(self, *, is_needed: bool) -> list[Part]:
        """Return the prompt with the files' text first, so that an offset in that is one in the source too."""
        scans = self.contents.scans
        if scans and is_needed:
            raise ConfigError(
                f"The output has Quoted values, but there is no text on page {scans[0].number} of {scans[0].file}.",
                hint="Pass text from OCR to Document.from_pages, or as source=...",
            )
        others = (*self.before, *self.after)
        return [self.contents.text, *(each.fillings if isinstance(each, FilledTemplate) else each for each in others)]


def has_documents(prompt: Prompt) -> bool:
    """Say whether making a question of a prompt may parse a file, which must not be done on the event loop."""
    return any(isinstance(member, Document) or is_pdf(member) for member in _members(prompt))


def _members(prompt: Prompt) -> Sequence[Part]:
    return prompt if isinstance(prompt, Sequence) and not isinstance(prompt, str) else [prompt]


def _as_document(member: Part) -> Part:
    """A PDF that cannot be read here stays a file whose text we lack. The server may still read it."""
    if isinstance(member, Path | File) and is_pdf(member):
        with suppress(ConfigError):
            return document_of(contents_of(pdf_document(member)))
    return member
