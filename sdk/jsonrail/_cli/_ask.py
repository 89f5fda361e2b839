"""`jsonrail ask`: one prompt, one value."""

from __future__ import annotations

import json
import sys
from typing import Any

import anyio
import click

from jsonrail._cli._files import read_text
from jsonrail._cli._options import Model, model_flags, output_flags
from jsonrail._cli._terminal import printable, show
from jsonrail._client._stream import Stream


@click.command()
@click.argument("prompt")
@output_flags
@model_flags
def ask(prompt: str, output: Any, model: Model) -> None:
    """Ask a model, and print its validated answer. A PROMPT of - is read from standard input."""
    text = read_text("-") if prompt == "-" else prompt

    async def run() -> Any:
        async with await model.client() as client, client.stream(text, output) as stream:
            if sys.stdout.isatty():
                await _watch(stream)
            return (await stream.result()).value

    show(anyio.run(run), output)


async def _watch(stream: Stream[Any]) -> None:
    """Show the value on the terminal as it grows."""
    from rich.highlighter import JSONHighlighter
    from rich.live import Live

    live = Live(transient=True, redirect_stdout=False, redirect_stderr=False)
    try:
        async for partial in stream.partials():
            lines = json.dumps(partial, indent=2, ensure_ascii=False, default=str).split("\n")
            lines_that_fit = live.console.height - 1
            live.update(JSONHighlighter()(printable("\n".join(lines[-lines_that_fit:]))))
            # The display starts only now, so that a download's progress bars have the terminal to themselves.
            live.start(refresh=True)
    finally:
        live.stop()
