"""`jsonrail eval`: how well models do on a file of labelled examples."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anyio
import click

from jsonrail._cli._files import check_paths, output_files
from jsonrail._cli._inputs import Inputs
from jsonrail._cli._labelled import JoinedLabels, nearest_of, read_examples
from jsonrail._cli._options import (
    EXAMPLES,
    PRECISION,
    Model,
    Share,
    concurrency_flag,
    encoding_flag,
    examples_flag,
    labels_flag,
    output_flags,
    samples_flag,
    several_model_flags,
    template_flag,
)
from jsonrail._cli._stored import stored_answers
from jsonrail._evaluation._report import ModelReport
from jsonrail._evaluation._run import Evaluation, LabelledSet
from jsonrail._printable import json_line, printable
from jsonrail._types._errors import ConfigError
from jsonrail._types._options import Options


@click.command("eval")
@click.argument("labelled", type=click.Path(exists=True, path_type=Path))
@output_flags
@several_model_flags
@template_flag
@encoding_flag
@click.option("--expected", metavar="NAME", default="expected", help="The key or column with a row's right answer.")
@labels_flag
@examples_flag
@click.option(
    "--results",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Judge what `batch --evidence` stored here, without asking again. Repeat the flag to compare runs.",
)
@click.option(
    "--precision", type=Share(), default=PRECISION, show_default=True, help="Of the values that are accepted."
)
@click.option(
    "--save-calibration",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the fitted calibration here, for --calibration.",
)
@samples_flag
@click.option("--exact", is_flag=True, help="Count a string as wrong even if only case or punctuation differs.")
@concurrency_flag
@click.option("--html", type=click.Path(dir_okay=False, writable=True, path_type=Path), help="Also write a page.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def evaluate(
    labelled: Path,
    output: Any,
    models: Sequence[Model],
    template: str | None,
    encoding: str,
    expected: str,
    label_paths: tuple[Path, ...],
    example_count: int | None,
    results: Sequence[Path],
    precision: float,
    save_calibration: Path | None,
    samples: int,
    exact: bool,
    concurrency: int,
    html: Path | None,
    as_json: bool,
) -> None:
    """Measure models on labelled examples, and fit a calibration.

    The calibration says which values can be accepted unchecked.

    LABELLED is JSON Lines, a JSON array or a CSV file. A row has its prompt as for `batch`, and its right answer in
    "expected" or in a column for each field. It may also be a folder in which each document, such as a.pdf, has its
    right answer beside it, in a.json. With --labels, it is the input of a batch, of which the labelled rows count.
    """
    if not (labelled.is_file() or labelled.is_dir()):
        raise click.UsageError("LABELLED is read twice, so it has to be a file and not a pipe.")
    if results and models[0].options.get("calibration"):
        raise click.UsageError("--calibration is for a model that is asked, and not for --results.")
    if results:
        # The stored results take the place of the default model.
        models = [model for model in models if model.name or model.base_url]
    if save_calibration and len(results) + len(models) > 1:
        raise click.UsageError("A calibration is for one model, so --save-calibration takes one --model or --results.")
    own_files = [("--html", html), ("--save-calibration", save_calibration)]
    own_files += [("--labels", path) for path in label_paths] + [("--results", path) for path in results]
    check_paths([("LABELLED", labelled), *own_files])
    excluded = [*(path for _, path in own_files if path), *output_files()]
    inputs = Inputs(labelled, template, encoding, excluded=excluded, label_column=None if label_paths else expected)
    if label_paths:
        labels = JoinedLabels(label_paths, encoding, inputs, output, results[0] if results else None, compares=False)
        click.echo(printable("\n".join(labels.lines())), err=True)
        rows, pairs = labels.rows(), labels.examples()
        if not pairs:
            raise ConfigError(f"{label_paths[0]} holds no labels.", hint="Accept or correct some values first.")
    else:
        rows = list(inputs)
        pairs = read_examples(rows, output, expected)
    examples = LabelledSet(pairs, output, precision=precision, exact=exact)
    reports = [examples.judge(stored_answers(path, rows, output), str(path), seconds=None) for path in results]
    if example_count is None:
        example_count = EXAMPLES if label_paths else 0
    options = Options(samples=samples, examples=nearest_of(pairs, output, example_count if models else 0))
    try:
        anyio.run(_measure, models, examples, options, concurrency, reports)
    finally:
        # The figures that have been paid for are shown even if a later model stops the run.
        if reports:
            _show(Evaluation(reports, precision), as_json, html)
    if save_calibration:
        reports[0].calibration.save(save_calibration)
    if any(sum(report.failures.values()) == report.calls for report in reports):
        raise SystemExit(1)


def _show(evaluation: Evaluation, as_json: bool, html: Path | None) -> None:
    if as_json:
        figures = {"precision": evaluation.precision, "models": [_figures(report) for report in evaluation.models]}
        click.echo(json_line(figures), nl=False)
    else:
        click.echo(printable(str(evaluation)))
    if html:
        html.write_text(evaluation.to_html(), encoding="utf-8")


async def _measure(
    models: Sequence[Model], examples: LabelledSet, options: Options, concurrency: int, reports: list[ModelReport]
) -> None:
    """Add each model's report to `reports` as soon as it is done."""
    # Every client is made first, so that a mistake in the last one's flags costs no calls.
    clients = [await model.client(**options) for model in models]
    for model, client in zip(models, clients, strict=True):
        # Closing a client unloads its model before the next one loads.
        async with client:
            reports.append(await examples.measure(client, model.name or "", concurrency=concurrency, progress=True))


def _figures(report: ModelReport) -> dict[str, Any]:
    return _public_fields(report) | {
        "unscored_fields": list(report.unscored_fields),
        "usage": dataclasses.asdict(report.usage),
        "calibrated": _public_fields(report.calibrated),
        "calibration": _public_fields(report.calibration),
    }


def _public_fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.repr}
