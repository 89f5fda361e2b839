"""`jsonrail ask`: one prompt in, and one value out."""

from __future__ import annotations

import json
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import anyio
import click

from jsonrail._cli._files import files_in, is_document, output_files, read_text
from jsonrail._cli._options import Model, model_flags, output_flags
from jsonrail._cli._terminal import note_doubts, plain, show
from jsonrail._client._stream import Stream
from jsonrail._documents import Document
from jsonrail._printable import json_line, printable
from jsonrail._types._prompts import FilledTemplate
from jsonrail._types._result import Result
from jsonrail_schema._for_sdk import abbreviate

#: The seconds after which a wait for standard input is mentioned.
_NOTE_AFTER = 3.0


@click.command()
@click.argument("prompt")
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@output_flags
@model_flags
@click.option("--evidence", is_flag=True, help="Print each value's place in the text and its confidence too.")
def ask(prompt: str, files: tuple[Path, ...], output: Any, model: Model, evidence: bool) -> None:
    """Ask a model, and print its validated answer.

    FILES are documents, such as PDFs, or folders of them. They are added below PROMPT, as is text that is piped in.
    PROMPT may be left out before them, and a PROMPT of - is read from standard input.
    """
    if is_document(Path(prompt)) and os.path.isfile(prompt):
        prompt, files = "", (Path(prompt), *files)
    documents = [Document(path) for given in files for path in files_in(given) if path not in output_files()]
    if files and not documents:
        raise click.UsageError("There is no file in FILES.")
    piped = ""
    if prompt == "-":
        prompt = read_text("-")
    elif not files and _is_input_piped():
        piped = _read_document()
    source = piped if piped.strip() else None
    text = f"{prompt}\n\n{source}" if source else prompt

    async def read_documents() -> Result[Any]:
        instruction = FilledTemplate(prompt)
        instruction.fillings = ""
        for document in documents:
            _ = document.text  # A file that cannot be read is named before a model is loaded.
        async with await model.client() as client:
            await client.load()
            with _waiting_sign():
                return await client.generate(
                    [instruction, *documents] if prompt else documents, output, evidence=evidence
                )

    async def stream_reply() -> Result[Any]:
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

    async def wait_for_reply() -> Result[Any]:
        async with await model.client() as client:
            await client.load()
            with _waiting_sign():
                return await client.generate(text, output, source=source, evidence=evidence)

    # A stream cannot take back what it has shown, as an escalation would.
    result = anyio.run(read_documents if documents else wait_for_reply if model.escalate else stream_reply)
    if evidence:
        findings = {
            "evidence": {pointer: asdict(found) for pointer, found in result.evidence.items()},
            "conflicts": {pointer: list(map(asdict, others)) for pointer, others in result.conflicts.items()},
            "uncovered": {pointer: list(map(list, spans)) for pointer, spans in result.uncovered.items()},
        }
        shown = {name: found for name, found in findings.items() if found or name == "evidence"}
        click.echo(json_line({"value": plain(result.value, output), **shown}), nl=False)
    else:
        note_doubts(result.repairs)
        _note_findings(result)
        show(result.value, output)


def _note_findings(result: Result[Any]) -> None:
    for pointer, others in result.conflicts.items():
        values = abbreviate([other.value for other in others])
        click.echo(printable(f"Doubtful: {pointer or 'the value'}, whose other readings are {values}."), err=True)
    for pointer, spans in result.uncovered.items():
        click.echo(printable(f"Doubtful: {pointer or 'the list'}, which may lack {len(spans):,} rows."), err=True)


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
