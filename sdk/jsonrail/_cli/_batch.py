"""`jsonrail batch`: many prompts in, and a file of results out, from which a later run resumes."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anyio
import click

from jsonrail._bulk._run import is_fatal
from jsonrail._bulk.store import Store
from jsonrail._cli._export import Table
from jsonrail._cli._files import check_paths, output_files
from jsonrail._cli._inputs import Inputs
from jsonrail._cli._labelled import JoinedLabels, nearest_of
from jsonrail._cli._options import (
    EXAMPLES,
    PRECISION,
    Model,
    Share,
    concurrency_flag,
    encoding_flag,
    examples_flag,
    labels_flag,
    model_flags,
    output_flags,
    samples_flag,
    template_flag,
)
from jsonrail._cli._review import Review
from jsonrail._cli._tables import edited_tables, write_table
from jsonrail._cli._terminal import described
from jsonrail._outputs._output import compile_output
from jsonrail._printable import printable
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
@click.option("--csv-rows", "items_at", metavar="POINTER", help="Give --csv a row for each item of a list, as /lines.")
@click.option("--evidence", is_flag=True, help="Store each value's place in the prompt, and its confidence.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    help="The confidence below which a value is doubtful.  [default: the calibration's, or 0.5]",
)
@click.option(
    "--precision",
    type=Share(),
    help=f"Of the values that the calibration fitted on --labels accepts.  [default: {PRECISION}]",
)
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a page for review.")
@labels_flag
@examples_flag
@samples_flag
@concurrency_flag
@click.option("--retry-failed", is_flag=True, help="Also ask again for inputs whose replies were rejected.")
def batch(
    prompts: Path,
    results: Path,
    output: Any,
    model: Model,
    template: str | None,
    encoding: str,
    table: Path | None,
    items_at: str | None,
    evidence: bool,
    threshold: float | None,
    precision: float | None,
    html: Path | None,
    label_paths: tuple[Path, ...],
    example_count: int | None,
    samples: int,
    concurrency: int,
    retry_failed: bool,
) -> None:
    """Answer many prompts into a file, resuming after a kill.

    Each input in PROMPTS gets a record in the JSON Lines file RESULTS. Run the command again to resume.

    PROMPTS is a JSON Lines file, a JSON array, a CSV file, a document such as a PDF, or a folder of documents. An
    input is a string, or has "prompt", "text", "messages" or "file" and an optional "id". Its other columns are kept.
    """
    if not (prompts.is_file() or prompts.is_dir()):
        raise click.UsageError("PROMPTS is read twice, so it has to be a file and not a pipe.")
    own_files = [("RESULTS", results), ("--html", html)]
    # The table may be the one that the labels are read from.
    for own_file in ("--csv", table), *(("--labels", path) for path in label_paths):
        check_paths([("PROMPTS", prompts), *own_files, own_file])
    evidence = evidence or model.needs_evidence
    if not evidence and (html or threshold is not None):
        raise click.UsageError("--html and --threshold need --evidence.")
    if example_count is not None and not label_paths:
        raise click.UsageError("--examples needs --labels.")
    # Without confidences, only a value that was left out is doubtful.
    has_confidences = evidence or samples > 1
    fits = bool(label_paths and has_confidences and threshold is None and not model.options.get("calibration"))
    if precision and not fits:
        raise click.UsageError("--precision needs --labels and --evidence, and neither --threshold nor --calibration.")
    if items_at is not None and not (table and compile_output(output).list_at(items_at) is not None):
        raise click.UsageError("--csv-rows needs --csv, and the JSON Pointer of one of the output's lists, as /lines.")
    excluded = [results, table, html, *label_paths, *output_files(), *(edited_tables(table) if table else ())]
    inputs = Inputs(prompts, template, encoding, excluded=filter(None, excluded))
    labels = JoinedLabels(label_paths, encoding, inputs, output, results, compares=True) if label_paths else None
    shown = EXAMPLES if example_count is None else example_count
    examples = nearest_of(labels.examples(), output, shown) if labels else None
    store = Store(results, retry_failed=retry_failed, plain_values=True, gains_examples=True)
    totals = _Totals()

    async def run() -> None:
        async with await model.client(evidence=evidence, samples=samples, examples=examples) as client:
            if not results.exists():
                # A download's progress bars come before our own. A resumed run may not need the model at all.
                await client.load()
            async with client.as_completed(
                inputs, output, concurrency=concurrency, progress=True, store=store
            ) as outcomes:
                async for _, outcome in outcomes:
                    if is_fatal(outcome):
                        raise outcome
                    totals.add(outcome)
                totals.without_input = store.count_without_input()
                review = Review(inputs, store, output, labels, threshold)
                totals.notes += labels.lines() if labels else ()
                if fits:
                    totals.notes += review.calibrate(precision)
                totals.notes += review.lines(has_confidences=has_confidences, has_examples=bool(examples))
                if table:
                    blank = None if totals.succeeded else compile_output(output).tree
                    layout = Table(inputs.columns, items_at, blank, is_for_review=has_confidences or bool(labels))
                    if kept := write_table(table, lambda: layout.rows(review.answers()), layout.last):
                        is_read = any(path.samefile(table) for path in label_paths)
                        advice = "" if is_read else f" Its corrections are not in the new table: add --labels {kept}."
                        totals.notes.append(f"{table} had been edited, and is kept as {kept}.{advice}")
                if html:
                    html.write_text(review.page(job=str(prompts.resolve())), encoding="utf-8")

    anyio.run(run)
    click.echo(printable("\n".join(totals.lines(results))), err=True)
    raise SystemExit(1 if totals.errors else 0)


@dataclass
class _Totals:
    succeeded: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    #: The first error of each class.
    first_errors: dict[str, JsonrailError] = field(default_factory=dict)
    #: What there is to say of labels and doubtful values.
    notes: list[str] = field(default_factory=list)
    escalated: int = 0
    #: The outcomes that came from the results file, and the records there that belong to none of the inputs.
    resumed: int = 0
    without_input: int = 0
    requests: int = 0
    usage: Usage = field(default_factory=Usage)
    cost: Decimal | None = field(default_factory=lambda: Decimal(0) if find_spec("genai_prices") else None)

    def add(self, outcome: Result[Any] | JsonrailError) -> None:
        if isinstance(outcome, JsonrailError):
            self.errors[type(outcome).__name__] += 1
            self.first_errors.setdefault(type(outcome).__name__, outcome)
        else:
            self.succeeded += 1
            if not outcome.attempts:
                self.resumed += 1
            self.escalated += outcome.escalated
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
        for error in self.first_errors.values():
            yield textwrap.indent(f"The first {described(error)}", "  ")
        if self.escalated:
            yield f"Escalated to the second model: {self.escalated:,}"
        yield from self.notes
        about = "about " if self.usage.estimated else ""
        yield f"Requests in this run: {self.requests:,}"
        yield f"Tokens: {about}{self.usage.input_tokens:,} in, {self.usage.output_tokens:,} out"
        yield "Cost: unknown" if self.cost is None else f"Cost: {about}${self.cost:,.4f} at list prices"
