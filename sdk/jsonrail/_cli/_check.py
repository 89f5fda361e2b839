"""`jsonrail check`: the guard, over a saved reply."""

from __future__ import annotations

from typing import Any

import click

from jsonrail._cli._files import read_text
from jsonrail._cli._options import coerce_flag, output_flags
from jsonrail._cli._terminal import note_doubts, show
from jsonrail._guard._guard import Guard
from jsonrail._printable import printable
from jsonrail._types._errors import OutputError
from jsonrail._types._outputs import Gives


@click.command()
@click.argument("reply", default="-")
@output_flags
@click.option("--repair/--no-repair", default=True, help="--no-repair takes strict JSON only.")
@coerce_flag
@click.option("--source", metavar="FILE", help="The text in which quoted values must stand.")
def check(reply: str, output: Any, repair: bool, coerce: bool, source: str | None) -> None:
    """Validate the reply in the file REPLY, or on standard input. Prints its value, and any repairs as notes."""
    guard = Guard(output, repair=repair, coerce=coerce, source=read_text(source) if source else None)
    text = read_text(reply)
    try:
        # The line ends that an editor adds are not the model's.
        guard.feed(text.rstrip("\n") if isinstance(output, Gives) else text)
        value = guard.finish()
    except OutputError as error:
        if error.offset is not None:
            error.message += f" ({_place(text, error.offset)})"
        raise
    for made in guard.repairs:
        click.echo(printable(f"Repaired {made.kind} ({_place(text, made.offset)})"), err=True)
    note_doubts(guard.repairs)
    show(value, output)


def _place(text: str, offset: int) -> str:
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"
