"""Makes text that a model or a server wrote safe for a terminal or a line of a file."""

from __future__ import annotations

import re
from typing import Any

from jsonrail_schema._for_sdk import dumps

# These are control characters, direction overrides and lone surrogates, but not tabs and line feeds.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text with JSON escapes for what a terminal would obey. JSON text keeps its meaning."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def json_line(value: Any) -> bytes:
    return printable(dumps(value)).encode() + b"\n"
