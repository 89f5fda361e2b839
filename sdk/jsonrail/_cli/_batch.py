"""`jsonrail batch`: a file of prompts to a file of results, resumably."""

from __future__ import annotations

import codecs
import dataclasses
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio
import click

from jsonrail._cli._options import Model, model_flags, output_flags
from jsonrail._cli._results import ResultsFile
from jsonrail._cli._terminal import plain, printable
from jsonrail._client._bulk import progress_bar
from jsonrail._compiling._output import compile_output
from jsonrail._types import _errors as errors
from jsonrail._types._prompts import Prompt
from jsonrail._types._result import Result, Usage
from jsonrail.calls._messages import to_messages
from jsonrail_schema import JsonrailError, SchemaError

# These would fail every line alike, so they stop the batch and leave the lines to a later run.
_FATAL = (SchemaError, errors.AuthenticationError, errors.ModelNotFound)
_STORED_COUNTS = ("input_tokens", "output_tokens", "reasoning_tokens", "cached_tokens")


@dataclasses.dataclass(frozen=True)
class _Input:
    """One line of the prompts file. A line that cannot be used has an error in place of its prompt."""

    line: int
    id: Any
    key: str
    prompt: Prompt | errors.ConfigError


@click.command()
@click.argument("prompts", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("results", type=click.Path(dir_okay=False, path_type=Path))
@output_flags
@model_flags
@click.option("--concurrency", type=click.IntRange(min=1), default=16, show_default=True)
@click.option("--retry-failed", is_flag=True, help="Also ask again for lines whose replies were rejected.")
def batch(prompts: Path, results: Path, output: Any, model: Model, concurrency: int, retry_failed: bool) -> None:
    """Answer each line of the JSON Lines file PROMPTS, adding to RESULTS. Run it again to resume.

    A line is a string, or an object with "prompt" or "messages" and an optional "id".
    """
    if not prompts.is_file():
        raise click.UsageError("PROMPTS is read twice, so it has to be a file and not a pipe.")
    if results.exists() and results.samefile(prompts):
        raise click.UsageError("RESULTS is the same file as PROMPTS.")
    with ResultsFile(results, _output_key(output), retry_failed=retry_failed) as file:
        earlier = Counter(file.status(item.key) for item in _inputs(prompts))
        failed = earlier["failed"]
        if earlier["missing"]:
            todo = (item for item in _inputs(prompts) if file.status(item.key) == "missing")
            failed += anyio.run(_run, todo, earlier["missing"], file, output, model, concurrency)
    click.echo(printable(f"{earlier.total() - failed} succeeded and {failed} failed; see {results}."), err=True)
    raise SystemExit(1 if failed else 0)


async def _run(
    todo: Iterator[_Input], total: int, file: ResultsFile, output: Any, model: Model, concurrency: int
) -> int:
    """Answer the inputs and record each outcome. Returns how many of them failed."""
    # `as_completed` numbers the prompts that it is given, and this maps those numbers back to inputs.
    running: dict[int, _Input] = {}
    numbers = itertools.count()
    failures = 0

    def record(item: _Input, outcome: Result[Any] | JsonrailError) -> None:
        nonlocal failures
        file.add(line=item.line, id=item.id, **_fields(outcome, output), key=item.key)
        failed = isinstance(outcome, JsonrailError)
        if failed:
            failures += 1
        advance_bar(failed)

    def prompts() -> Iterator[Prompt]:
        for item in todo:
            if isinstance(item.prompt, JsonrailError):
                record(item, item.prompt)
            else:
                running[next(numbers)] = item
                yield item.prompt

    async with await model.client() as client:
        await client.load()
        with progress_bar(total, shown=True) as advance_bar:
            async with client.as_completed(prompts(), output, concurrency=concurrency) as outcomes:
                async for number, outcome in outcomes:
                    if isinstance(outcome, _FATAL):
                        raise outcome
                    record(running.pop(number), outcome)
    return failures


def _fields(outcome: Result[Any] | JsonrailError, output: Any) -> dict[str, Any]:
    """Return the fields of a record that describe its outcome."""
    usage = sum((attempt.usage for attempt in outcome.attempts), Usage())
    cost = {"attempts": len(outcome.attempts), "usage": {name: getattr(usage, name) for name in _STORED_COUNTS}}
    if isinstance(outcome, Result):
        return {"value": plain(outcome.value, output), "repairs": [made.kind for made in outcome.repairs], **cost}
    cut_off = isinstance(outcome.__cause__, errors.ConnectionFailed)
    error = {
        "type": type(outcome).__name__,
        "message": str(outcome),
        "pointer": outcome.pointer,
        "retry": cut_off or not isinstance(outcome, errors.OutputError | errors.PromptTooLong),
    }
    return {"error": error, **cost}


def _inputs(path: Path) -> Iterator[_Input]:
    """Read the inputs. Their keys come from content and not from line numbers, so the file may be edited."""
    seen: Counter[str] = Counter()
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.removeprefix(codecs.BOM_UTF8).strip():
                continue
            name, prompt = _parse(line, number)
            digest = _digest([name, None if isinstance(prompt, JsonrailError) else prompt])
            seen[digest] += 1
            yield _Input(number, name, f"{digest}-{seen[digest]}", prompt)


def _parse(line: bytes, number: int) -> tuple[Any, Prompt | errors.ConfigError]:
    """Return the line's id and its prompt."""
    name = None
    try:
        prompt = json.loads(line.decode("utf-8-sig"), parse_constant=str)
        if isinstance(prompt, dict):
            name, prompt = prompt.get("id"), prompt.get("messages") or prompt.get("prompt")
        to_messages(prompt)
    except (ValueError, RecursionError) as error:
        problem = f"is not JSON in UTF-8: {getattr(error, 'msg', error)}"
    except errors.ConfigError:
        problem = "holds no prompt"
    else:
        return name, prompt
    hint = 'Write each prompt on one line, as "text" or {"id": 1, "prompt": "text"}, and save the file as UTF-8.'
    return name, errors.ConfigError(f"Line {number} {problem}.", hint=hint)


def _output_key(output: Any) -> str:
    """Identify the output, so that results for two of them are never mixed. This is part of the stored format."""
    if compile_output(output).schema is None:
        return _digest(dataclasses.astuple(output))
    if isinstance(output, dict | bool):
        return _digest(compile_output(output).schema)
    # A type goes by its name, since the schema that Pydantic makes of it changes between releases.
    return _digest(getattr(output, "__qualname__", repr(output)))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
