"""A reader for each kind of file. A library does the parsing, and its result is written as text here."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, cast

from jsonrail._documents._contents import Contents, Page, data_url, scan_label
from jsonrail._types._errors import ConfigError

if TYPE_CHECKING:
    from email.message import EmailMessage

#: No hosted API takes a larger file inside a request.
MAX_FILE_BYTES = 50_000_000
#: The image formats that servers take. `mimetypes` is no help here, since its answers depend on the machine.
IMAGE_TYPES = {
    ".gif": "image/gif",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".webp": "image/webp",
}
TEXT_SUFFIXES = (".md", ".markdown", ".txt", ".text", ".rst", ".csv", ".tsv", ".json", ".xml", ".log")
_IMAGE_SIGNATURE = re.compile(rb"GIF8|\xff\xd8\xff|\x89PNG|RIFF")
_MAIL_HEADERS = ("From", "To", "Cc", "Date", "Subject")
#: A signature and a sender's key say nothing that could be extracted.
_SIGNATURE_TYPES = ("pkcs7-signature", "x-pkcs7-signature", "pgp-signature", "pgp-keys")
_SIGNATURE_NAMES = ("smime.p7s", "signature.asc")


def read_bytes(path: Path) -> bytes:
    """Read a file, unless it is too large."""
    try:
        with path.open("rb") as file:
            check_size(path.stat().st_size, str(path))
            # A pipe or a device states no size.
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.", hint="Check the path.") from error
    check_size(len(data), str(path))
    return data


def read(data: bytes, name: str) -> Contents:
    """Read a file in the format that its name says. Any failure is a `ConfigError` that names the file."""
    check_size(len(data), name)
    if not data:
        raise ConfigError(f"{name} is empty.", hint="Check that this is the right file.")
    reader = _READERS.get(PurePath(name).suffix.lower())
    if reader is None:
        raise ConfigError(f"{name} is of an unknown kind.", hint=f"A document is one of {', '.join(SUFFIXES)}.")
    try:
        contents = reader(data, name)
    except ImportError as error:
        raise ConfigError(
            f"Reading {name} needs the extra `documents`.",
            hint='In a clone of jsonrail, run: pip install ".[documents]"',
        ) from error
    except ConfigError:
        raise
    except Exception as error:
        # The libraries have no errors of their own for a damaged file, and raise whatever they run into.
        raise ConfigError(f"{name} is broken ({error!r:.200}).", hint="Check that the file is whole.") from error
    digest = hashlib.sha256(data).hexdigest() if contents.scans else ""
    return Contents(contents.text, [replace(page, digest=digest) for page in contents.pages])


def check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise ConfigError(f"{name} is larger than {MAX_FILE_BYTES // 10**6} MB.", hint="Split it or shrink it.")


def _read_text(data: bytes, name: str) -> Contents:
    """Line ends stay as they are, so that offsets count in the file's own content."""
    try:
        return Contents(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{name} is not UTF-8 text (byte {error.start}).", hint="Save it as UTF-8.") from error


def _read_pdf(data: bytes, name: str) -> Contents:
    from jsonrail._documents._pdf import read_pdf

    return read_pdf(data, name)


def _read_image(data: bytes, name: str) -> Contents:
    if not _IMAGE_SIGNATURE.match(data):
        raise ConfigError(f"{name} is not an image.", hint="Give the file the suffix of its real format.")
    text = scan_label(name, 1)
    picture = partial(data_url, data, IMAGE_TYPES[PurePath(name).suffix.lower()])
    return Contents(text, [Page(file=name, number=1, start=0, end=len(text), picture=picture, is_scan=True)])


def _read_html(html: bytes | str, name: str) -> Contents:
    from jsonrail._documents._markup import html_text

    return Contents(html_text(html))


def _read_docx(data: bytes, name: str) -> Contents:
    from jsonrail._documents._markup import docx_text

    return Contents(docx_text(data, name))


def _read_mail(data: bytes, name: str) -> Contents:
    import email.policy

    message = email.message_from_bytes(data, policy=email.policy.default)
    if not message.keys():
        raise ConfigError(f"{name} is not an e-mail: it has no headers.", hint="Save the message's source as .eml.")
    return Contents.joined(piece for piece in _mail_pieces(message, name) if piece.text.strip())


def _mail_pieces(part: EmailMessage, name: str) -> Iterator[Contents]:
    """Yield the headers, the text and the attachments of a message, or of one of its MIME parts."""
    yield Contents("\n".join(f"{header}: {part[header]}" for header in _MAIL_HEADERS if header in part))
    if part.is_multipart():
        for inner in _parts_to_read(part):
            yield from _mail_pieces(inner, name)
        return
    filename = part.get_filename()
    if part.get_content_subtype() in _SIGNATURE_TYPES or filename in _SIGNATURE_NAMES:
        return
    if filename:
        yield Contents(f"Attachment: {filename}")
    if part.get_content_type() == "text/html":
        yield _read_html(_mail_text(part), name)
    elif part.get_content_maintype() == "text":
        yield Contents(_mail_text(part).replace("\r\n", "\n").strip())
    else:
        try:
            yield read(part.get_content(), filename or f"attachment.{part.get_content_subtype()}")
        except ConfigError as error:
            raise ConfigError(f"In {name}: {error.message}", hint=error.hint) from error


def _parts_to_read(part: EmailMessage) -> list[EmailMessage]:
    parts = cast("list[EmailMessage]", part.get_payload())
    match part.get_content_subtype():
        case "alternative":
            # They say the same, and the last one is the richest.
            return [inner for inner in parts if inner.get_content_type() != "text/calendar"][-1:]
        case "signed":
            return parts[:1]
        case "related":
            # These images belong to the HTML, such as the logo in a signature.
            return [inner for inner in parts if inner.get_content_maintype() != "image" or inner.is_attachment()]
    return parts


def _mail_text(part: EmailMessage) -> str:
    # Without a stated charset, `get_content` would take UTF-8 for ASCII and replace each letter beyond that.
    return cast(bytes, part.get_payload(decode=True)).decode(part.get_content_charset("utf-8"), errors="replace")


_READERS: dict[str, Callable[[bytes, str], Contents]] = {
    ".pdf": _read_pdf,
    ".docx": _read_docx,
    ".html": _read_html,
    ".htm": _read_html,
    ".eml": _read_mail,
    **dict.fromkeys(TEXT_SUFFIXES, _read_text),
    **dict.fromkeys(IMAGE_TYPES, _read_image),
}
#: The suffixes of the files that can be read.
SUFFIXES = tuple(_READERS)
