"""`jsonrail batch`: many prompts in, and a file of results out, from which a later run resumes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anyio
import click

from jsonrail._cli._inputs import Inputs
from jsonrail._cli._options import Model, encoding_flag, model_flags, output_flags, template_flag
from jsonrail._cli._tables import write_table
from jsonrail._client._bulk_run import FATAL_ERRORS
from jsonrail._client.store import Store
from jsonrail._types._printable import printable
from jsonrail._types._result import Result, Usage, total_cost
from jsonrail_schema import JsonrailError


@click.command()
@click.argument("prompts", type=click.Path(exists=True, path_type=Path))
@click.argument("results", type=click.Path(dir_okay=False, path_type=Path))
@output_flags
@model_flags
@template_flag
@encoding_flag
@click.option("--csv", "table", type=click.Path(dir_okay=False, path_type=Path), help="Also write the values here.")
@click.option("--evidence", is_flag=True, help="Store each value's place in the prompt, and its confidence.")
@click.option("--concurrency", type=click.IntRange(min=1), default=16, show_default=True)
@click.option("--retry-failed", is_flag=True, help="Also ask again for inputs whose replies were rejected.")
def batch(
    prompts: Path,
    results: Path,
    output: Any,
    model: Model,
    template: str | None,
    encoding: str,
    table: Path | None,
    evidence: bool,
    concurrency: int,
    retry_failed: bool,
) -> None:
    """Answer each input in PROMPTS, adding to the JSON Lines file RESULTS. Run it again to resume.

    PROMPTS is a JSON Lines file, a JSON array, a CSV file or a folder of text files. An input is a string, or has
    "prompt", "text" or "messages" and an optional "id". Its other columns are kept.
    """
    if not (prompts.is_file() or prompts.is_dir()):
        raise click.UsageError("PROMPTS is read twice, so it has to be a file and not a pipe.")
    paths = [path.resolve() for path in (prompts, results, table) if path]
    if len(set(paths)) < len(paths) or (results.exists() and results.samefile(prompts)):
        raise click.UsageError("PROMPTS, RESULTS and --csv cannot be the same file.")
    inputs = Inputs(prompts, template, encoding)
    store = Store(results, retry_failed=retry_failed, typed=False)
    totals = _Totals()

    async def run() -> None:
        async with await model.client() as client:
            if not results.exists():
                # A download's progress bars come before our own. A resumed run may not need the model at all.
                await client.load()
            settings = client._settings.updated({"evidence": evidence})
            async with client._run_bulk(inputs, output, settings, concurrency, True, store) as outcomes:
                async for _, outcome in outcomes:
                    if isinstance(outcome, FATAL_ERRORS):
                        raise outcome
                    totals.add(outcome)
                totals.without_input = store.file.count_without_input()
                if table:
                    write_table(table, lambda: map(_table_row, store.file.in_input_order()))

    anyio.run(run)
    click.echo(printable("\n".join(totals.lines(results))), err=True)
    raise SystemExit(1 if totals.errors else 0)


@dataclass
class _Totals:
    succeeded: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    #: The outcomes that came from the results file, and the records there that belong to none of the inputs.
    resumed: int = 0
    without_input: int = 0
    requests: int = 0
    usage: Usage = field(default_factory=Usage)
    cost: Decimal | None = field(default_factory=lambda: Decimal(0) if find_spec("genai_prices") else None)

    def add(self, outcome: Result[Any] | JsonrailError) -> None:
        if isinstance(outcome, JsonrailError):
            self.errors[type(outcome).__name__] += 1
        else:
            self.succeeded += 1
            if not outcome.attempts:
                self.resumed += 1
        self.requests += len(outcome.attempts)
        self.usage = sum((attempt.usage for attempt in outcome.attempts), self.usage)
        if self.cost is not None:
            cost = total_cost(outcome.attempts)
            self.cost = None if cost is None else self.cost + cost

    def lines(self, results: Path) -> Iterator[str]:
        yield f"{self.succeeded} succeeded and {self.errors.total()} failed; see {results}."
        if self.resumed:
            yield f"Answered by an earlier run: {self.resumed:,}"
        if self.without_input:
            yield f"Records in that file whose input is gone or has changed: {self.without_input:,}"
        if self.errors:
            yield "Errors: " + ", ".join(f"{name} {count:,}" for name, count in self.errors.most_common())
        about = "about " if self.usage.estimated else ""
        yield f"Requests in this run: {self.requests:,}"
        yield f"Tokens: {about}{self.usage.input_tokens:,} in, {self.usage.output_tokens:,} out"
        yield "Cost: unknown" if self.cost is None else f"Cost: {about}${self.cost:,.4f} at list prices"


def _table_row(record: dict[str, Any]) -> dict[str, Any]:
    """Lay out a record as the input's id and columns, an error column, and a column for each field of the value."""
    row = {"id": record["id"], **record.get("columns", {})}
    row["result.error" if "error" in row else "error"] = record["error"]["type"] if "error" in record else None
    if "value" in record:
        for name, value in _fields(record["value"], ""):
            # A field may have the name of one of the input's columns, which can hold its expected value.
            row[f"value.{name}" if name in row else name] = value
    return row


def _fields(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield the members of nested objects under dotted names. A list stays in one cell."""
    if not isinstance(value, dict):
        yield name or "value", value
        return
    for key, member in value.items():
        yield from _fields(member, f"{name}.{key}" if name else key)
