"""`jsonrail ask`: one prompt in, and one value out."""

from __future__ import annotations

import dataclasses
import json
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import click

from jsonrail._cli._files import read_text
from jsonrail._cli._options import Model, model_flags, output_flags
from jsonrail._cli._terminal import note_doubts, plain, show
from jsonrail._client._stream import Stream
from jsonrail._printable import json_line, printable
from jsonrail._types._result import Result

#: The seconds after which a wait for standard input is mentioned.
_NOTE_AFTER = 3.0


@click.command()
@click.argument("prompt")
@output_flags
@model_flags
@click.option("--evidence", is_flag=True, help="Print each value's place in the text and its confidence too.")
def ask(prompt: str, output: Any, model: Model, evidence: bool) -> None:
    """Ask a model, and print its validated answer.

    A document that is piped in is added below PROMPT. A PROMPT of - is read from standard input.
    """
    document = ""
    if prompt == "-":
        prompt = read_text("-")
    elif _is_input_piped():
        document = _read_document()
    source = document if document.strip() else None
    text = f"{prompt}\n\n{source}" if source else prompt

    async def run() -> Result[Any]:
        async with (
            await model.client() as client,
            client.stream(text, output, source=source, evidence=evidence) as stream,
        ):
            # The model is loaded first, so that a download's progress bars have the terminal to themselves.
            await client.load()
            if sys.stdout.isatty():
                await _watch(stream)
            with _waiting_sign():
                return await stream.result()

    result = anyio.run(run)
    if evidence:
        found = {pointer: dataclasses.asdict(record) for pointer, record in result.evidence.items()}
        click.echo(json_line({"value": plain(result.value, output), "evidence": found}), nl=False)
    else:
        note_doubts(result.repairs)
        show(result.value, output)


def _is_input_piped() -> bool:
    """A terminal has no document to read, and neither has a socket that a parent process merely left open."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    try:
        return not stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode)
    except OSError:
        return True  # The stream is in memory.


def _read_document() -> str:
    """Read standard input. A pipe may be slow, or merely left open, so a long wait is explained."""
    note = "Waiting for a document on standard input. If there is none, add < /dev/null."
    timer = threading.Timer(_NOTE_AFTER, click.echo, [note], {"err": True})
    timer.start()
    try:
        return read_text("-")
    finally:
        timer.cancel()


@contextmanager
def _waiting_sign() -> Iterator[None]:
    if sys.stdout.isatty() or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status("Waiting for the model"):
        yield


async def _watch(stream: Stream[Any]) -> None:
    """Show the value on the terminal as it grows."""
    from rich.highlighter import JSONHighlighter
    from rich.live import Live
    from rich.spinner import Spinner

    waiting = Spinner("dots", "Waiting for the model")
    with Live(waiting, transient=True, redirect_stdout=False, redirect_stderr=False, refresh_per_second=12) as live:
        async for partial in stream.partials():
            lines = json.dumps(partial, indent=2, ensure_ascii=False, default=str).split("\n")
            lines_that_fit = live.console.height - 1
            live.update(JSONHighlighter()(printable("\n".join(lines[-lines_that_fit:]))), refresh=True)
