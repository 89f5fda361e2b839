"""Showing values, which may hold anything that a model or a server wrote."""

from __future__ import annotations

import sys
from typing import Any

import click

from jsonrail._outputs._output import compile_output
from jsonrail._printable import json_line, printable
from jsonrail._types._outputs import Gives


def plain(value: Any, output: Any) -> Any:
    """Return a validated value as plain JSON data."""
    return compile_output(output).plain_value(value)


def show(value: Any, output: Any) -> None:
    """Print a value on standard output: JSON, or the text itself for a regex, choice or grammar."""
    if isinstance(output, Gives):
        click.echo(printable(value) if sys.stdout.isatty() else value.encode())
    else:
        click.echo(json_line(plain(value, output)), nl=False)
