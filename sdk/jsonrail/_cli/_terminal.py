"""Showing values and errors, which may hold anything that a model or a server wrote."""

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
from jsonrail_schema import JsonrailError
from jsonrail_schema._for_sdk import abbreviate

#: The options that hints tell a program to raise, and the flags that set them.
_FLAGS = {
    "Timeouts(total=...)": "--timeout",
    "Timeouts(first_token=...)": "--first-token-timeout",
    "Timeouts(between_tokens=...)": "--stall-timeout",
    "max_tokens": "--max-tokens",
}


def described(error: Exception) -> str:
    """Return an error's class and text, with a hint that can be followed on the command line."""
    text = f"{type(error).__name__}: {error}"
    if not (isinstance(error, JsonrailError) and (hint := error.hint)):
        return text
    for option, flag in _FLAGS.items():
        hint = hint.replace(option, flag)
    return text.replace(error.hint, hint)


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
