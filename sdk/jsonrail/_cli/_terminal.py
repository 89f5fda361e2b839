"""Showing values, which may hold anything that a model or a server wrote."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import click

from jsonrail._outputs._output import compile_output
from jsonrail._printable import json_line, printable
from jsonrail._types._events import Repair
from jsonrail._types._evidence import doubts_of
from jsonrail._types._outputs import Gives
from jsonrail_schema._for_sdk import abbreviate


def plain(value: Any, output: Any) -> Any:
    """Return a validated value as plain JSON data."""
    return compile_output(output).plain_value(value)


def note_doubts(repairs: Iterable[Repair]) -> None:
    """Say on standard error which of the model's values the printed one lacks."""
    for pointer, found in doubts_of(repairs).items():
        note = f"Doubtful: {pointer or 'the value'}, where {abbreviate(found.left_out)} was left out."
        click.echo(printable(note), err=True)


def show(value: Any, output: Any) -> None:
    """Print a value on standard output: JSON, or the text itself for a regex, choice or grammar."""
    if isinstance(output, Gives):
        click.echo(printable(value) if sys.stdout.isatty() else value.encode())
    else:
        click.echo(json_line(plain(value, output)), nl=False)
