"""Reads what a server says went wrong, in any of the shapes that servers give to errors."""

from __future__ import annotations

import base64
import html
import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import unquote

from jsonrail.backends._protocols._quotas import DURATION, seconds_in

_QUOTED_CHARACTERS = 400
_SEARCHED_CHARACTERS = 2000
_LABEL_FIELDS = ("type", "error_type", "code", "status", "status_code", "http_status_code", "param")
# Any this many characters of a key are hidden. A key that is shorter is a placeholder, such as "x" or "ollama".
_PIECE = 8
_ESCAPE_LAYERS = 3
_BACKSLASH_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|(?=/))")


@dataclass(frozen=True)
class Complaint:
    """The parts of an error's body that matter."""

    message: str
    #: The error's type, code and parameter: words for matching, not for showing.
    labels: str = ""
    #: The status that the body gives, which an error inside a 200 stream often does.
    status: int | None = None
    #: The seconds to wait, if a field of the body gives them.
    delay: float | None = None

    def search(self, pattern: str) -> re.Match[str] | None:
        """Look for a pattern in the labels and the message, in any case."""
        return re.search(pattern, f"{self.labels} {self.message[:_SEARCHED_CHARACTERS]}", re.IGNORECASE)

    def is_labelled(self, pattern: str) -> bool:
        return re.search(pattern, self.labels, re.IGNORECASE) is not None


def read_complaint(body: Any) -> Complaint:
    """Read an error's body, which may be bytes, text or parsed JSON."""
    complaint, fields = _read_body(body)
    # OpenRouter says only "Provider returned error", and keeps the upstream's own error in its metadata.
    metadata = fields.get("metadata")
    if not isinstance(metadata, Mapping):
        return complaint
    upstream, _ = _read_body(metadata.get("raw"))
    message = ": ".join(filter(None, (complaint.message, upstream.message)))
    labels = f"{complaint.labels} {upstream.labels} {metadata.get('error_type') or ''}"
    delay = _seconds(str(metadata.get("retry_after_seconds"))) or upstream.delay
    return replace(complaint, message=message, labels=labels, delay=delay)


def _read_body(body: Any) -> tuple[Complaint, Mapping[str, Any]]:
    """The complaint, and all the fields of the error."""
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return Complaint(_gist_of_page(body)), {}
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, Mapping):
        return Complaint(str(body or "")), {}
    fields = {**body, **body["error"]} if isinstance(body.get("error"), Mapping) else body
    message = fields.get("message") or fields.get("error") or fields.get("detail") or body or ""
    if not isinstance(message, str):
        message = json.dumps(message, default=str)
    labels = [fields.get(name) for name in _LABEL_FIELDS]
    labels += re.findall(r"'quotaId': '([\w-]+)'", str(fields.get("details")))  # Google names the quota that is spent.
    words = " ".join(label for label in labels if isinstance(label, str))
    statuses = [int(label) for label in map(str, labels) if re.fullmatch("[45][0-9][0-9]", label)]
    return Complaint(message, words, statuses[0] if statuses else None, _delay_in(fields.get("details"))), fields


def _delay_in(details: object) -> float | None:
    """Google gives the wait among the details of its error, as in `{"retryDelay": "4.25s"}`."""
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, Mapping) and "retryDelay" in detail:
            return _seconds(str(detail["retryDelay"]).removesuffix("s"))
    return None


def _gist_of_page(text: str) -> str:
    """The title of an HTML page, or else its text."""
    title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
    return title[1] if title else re.sub(r"<[^<>]*>", " ", text)


def quote(text: str, secrets: Iterable[str]) -> str:
    """A server's words as one short, printable line without keys."""
    start = without_secrets(text[: _QUOTED_CHARACTERS * 8], secrets)
    printable = "".join(character if character.isprintable() else " " for character in start)
    line = re.sub(r"\bsk-[\w*.-]{8,}", "***", " ".join(printable.split()))
    return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}..."


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret with stars, also where it has been escaped, encoded, cut short or put in another case."""
    pieces = set()
    for secret in secrets:
        if len(secret) < _PIECE:
            text = re.sub(rf"\b{re.escape(secret)}\b", "***", text)  # Parts of ordinary words stay.
            continue
        for spelling in _spellings(_unescaped(secret)):
            pieces |= {spelling[start : start + _PIECE].lower() for start in range(len(spelling) - _PIECE + 1)}

    unescaped = _unescaped(text)
    characters = list(unescaped)
    for start in range(len(unescaped)):
        if unescaped[start : start + _PIECE].lower() in pieces:
            characters[start : start + _PIECE] = "\0" * _PIECE
    masked = "".join(characters)
    return text if masked == unescaped else re.sub("\0+", "***", masked)


def _spellings(secret: str) -> list[str]:
    """A secret as it is, in hexadecimal, and in Base64 at each of the three offsets that it can have in other text."""
    data = secret.encode(errors="replace")
    return [secret, data.hex(), *(base64.b64encode(data[offset:]).decode() for offset in range(3))]


def _unescaped(text: str) -> str:
    """Undo the escapes of URLs, HTML and JSON, which a gateway may have put on top of each other."""
    for _ in range(_ESCAPE_LAYERS):
        text = _BACKSLASH_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "", text)
        text = html.unescape(unquote(text))
    return text


def retry_after(headers: Mapping[str, str], complaint: Complaint) -> float | None:
    """The seconds that the server asks us to wait, if it says."""
    # An error inside a stream has no headers of its own, and some servers give the delay only in their message.
    in_message = complaint.search(rf"(?:retry|try again) (?:in|after) ({DURATION}\b|\d+(?:\.\d+)? seconds?)")
    delays = [
        _seconds(headers.get("retry-after-ms", ""), unit=0.001),
        _seconds(headers.get("retry-after", "")),
        complaint.delay,
        seconds_in(in_message[1].lower().replace(" ", "")) if in_message else None,
    ]
    given = [delay for delay in delays if delay is not None]
    if not given:
        return None
    # Azure sends 0 ms beside 1 s.
    return next((delay for delay in given if delay > 0), 0.0)


def _seconds(text: str, unit: float = 1) -> float | None:
    """Read a number of units, or an HTTP date."""
    try:
        date = parsedate_tz(text)
        seconds = mktime_tz(date) - time.time() if date else float(text) * unit
    except (ValueError, OverflowError):
        return None
    return seconds if math.isfinite(seconds) else None
