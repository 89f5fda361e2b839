"""Showing values, which may hold anything that a model or a server wrote."""

from __future__ import annotations

import re
import sys
from typing import Any

import click

from jsonrail._types._outputs import Gives
from jsonrail_schema._for_sdk import dumps

# Controls, direction overrides and lone surrogates, but not tabs and line feeds.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with JSON escapes for what a terminal would obey. JSON text keeps its meaning."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def plain(value: Any, output: Any) -> Any:
    """A validated value as plain JSON data."""
    if isinstance(output, dict | bool) or isinstance(value, str):
        return value
    from pydantic import TypeAdapter

    return TypeAdapter(output).dump_python(value, mode="json", by_alias=True)


def json_line(value: Any) -> bytes:
    return printable(dumps(value)).encode() + b"\n"


def show(value: Any, output: Any) -> None:
    """Print a value on standard output: JSON, or the text itself for a regex, choice or grammar."""
    if isinstance(output, Gives):
        click.echo(printable(value) if sys.stdout.isatty() else value.encode())
    else:
        click.echo(json_line(plain(value, output)), nl=False)
