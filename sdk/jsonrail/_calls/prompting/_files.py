"""Turns a file that is sent as it is, from the disk or from memory, into a content part."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jsonrail._documents import IMAGE_TYPES, Document, check_size, data_url, read_bytes
from jsonrail._types._errors import ConfigError
from jsonrail._types._prompts import File

_PDF = "application/pdf"
_TEXT_TYPE = re.compile(r"text/.+|application/(.+\+)?(json|xml|yaml)")
_CHARSET = re.compile(r'charset="?([\w-]+)', re.IGNORECASE)
_HINT = f"A Path or a File must be UTF-8 text, a PDF or an image ({', '.join(IMAGE_TYPES)}). Document reads more kinds."


def text_part(text: str) -> Mapping[str, Any]:
    return {"type": "text", "text": text}


def image_part(url: str) -> Mapping[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def file_part(file: Path | File) -> Mapping[str, Any]:
    media_type = _media_type(file)
    data = _read(file)
    if media_type in IMAGE_TYPES.values():
        return image_part(data_url(data, media_type))
    if media_type == _PDF:
        return {"type": "file", "file": {"filename": _pdf_name(file), "file_data": data_url(data, _PDF)}}
    if not _TEXT_TYPE.fullmatch(media_type):
        raise ConfigError(f"{_title(file)} has the media type {media_type!r:.100}, which cannot be sent.", hint=_HINT)
    return text_part(_decode(data, file))


def is_pdf(member: object) -> bool:
    return isinstance(member, Path | File) and _media_type(member) == _PDF


def pdf_document(file: Path | File) -> Document:
    return Document(_read(file), name=_pdf_name(file))


def _media_type(file: Path | File) -> str:
    """A Path goes by its suffix. A File's type may come from an upload's header, in any case and with parameters."""
    if isinstance(file, File):
        return file.media_type.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
    return {".pdf": _PDF, **IMAGE_TYPES}.get(file.suffix.lower(), "text/plain")


def _read(file: Path | File) -> bytes:
    if isinstance(file, Path):
        return read_bytes(file)
    if not file.data:
        raise ConfigError(f"{_title(file)} is empty.", hint="If it is an upload that has been read, seek(0) it first.")
    check_size(len(file.data), _title(file))
    return file.data


def _decode(data: bytes, file: Path | File) -> str:
    named = _CHARSET.search(file.media_type) if isinstance(file, File) else None
    charset = named[1] if named else "UTF-8"
    try:
        return io.TextIOWrapper(io.BytesIO(data), charset).read().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise ConfigError(f"{_title(file)} is not {charset} text (byte {error.start}).", hint=_HINT) from error
    except (LookupError, UnicodeError) as error:
        raise ConfigError(f"{_title(file)} cannot be read as {charset} text: {error}.", hint=_HINT) from error


def _pdf_name(file: Path | File) -> str:
    """Providers, and our own readers, tell a file's kind by the suffix of its name."""
    name = file.name or "document"
    return name if name.lower().endswith(".pdf") else f"{name}.pdf"


def _title(file: Path | File) -> str:
    return str(file) if isinstance(file, Path) else file.name or "The File"
