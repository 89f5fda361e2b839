"""An evaluation as tables and notes, which the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from jsonrail._evaluation._report import ConfidenceReport, ModelReport
from jsonrail_schema import JsonrailError

#: A heading row, and then the rows. The first column holds the labels, and each model has one of the others.
Table = list[list[str]]

_NOT_AVAILABLE = "-"


def summary_table(models: Sequence[ModelReport]) -> Table:
    rows: dict[str, Callable[[ModelReport], str]] = {
        "Right values": lambda model: _percent(model.accuracy),
        "Precision, without nulls": lambda model: _percent(model.precision),
        "Recall": lambda model: _percent(model.recall),
        "Wholly right calls": lambda model: _percent(model.wholly_right),
        "Failed calls": lambda model: f"{sum(model.failures.values()):,} of {model.calls:,}",
        "Input tokens a call": lambda model: f"{model.usage.input_tokens / model.calls:,.0f}",
        "Output tokens a call": lambda model: f"{model.usage.output_tokens / model.calls:,.0f}",
        "Seconds a call, median": lambda model: _number(model.median_seconds, ",.2f"),
        "Seconds in all": lambda model: _number(model.seconds, ",.1f"),
    }
    if any(model.escalated for model in models):
        rows |= {
            "Calls escalated": lambda model: _percent(model.escalated),
            "Right values without that": lambda model: _percent(model.accuracy_unescalated),
            "Wholly right calls without that": lambda model: _percent(model.wholly_right_unescalated),
        }
    table = [["Model", *(model.name for model in models)]]
    return table + [[label, *map(cell, models)] for label, cell in rows.items()]


def confidence_tables(models: Sequence[ModelReport], precision: float) -> list[Table]:
    rows: dict[str, Callable[[ConfidenceReport], str]] = {
        "AUROC": lambda report: _number(report.auroc, ".2f"),
        "Calibration error": lambda report: _number(report.calibration_error, ".2f"),
        f"Threshold for {precision * 100:g}% precision": lambda report: _number(report.threshold, ""),
        "Values accepted": lambda report: _percent(report.accepted),
        "Their precision": lambda report: _percent(report.accepted_precision),
        "Their recall": lambda report: _percent(report.accepted_recall),
    }
    reports: dict[str, Sequence[ConfidenceReport]] = {
        "Confidence as it is": models,
        "With the new calibration": [model.calibrated for model in models],
    }
    return [
        [[heading, *(model.name for model in models)], *([label, *map(cell, each)] for label, cell in rows.items())]
        for heading, each in reports.items()
    ]


def field_table(models: Sequence[ModelReport]) -> Table:
    table = [["Right values by field", *(model.name for model in models)]]
    for field in dict.fromkeys(field for model in models for field in model.accuracy_by_field):
        table.append([field or "value", *(_field_cell(model, field) for model in models)])
    return table


def notes(models: Sequence[ModelReport]) -> Iterator[str]:
    """Yield what a reader must know in order not to misread the tables."""
    unscored = sorted({field for model in models for field in model.unscored_fields})
    if unscored:
        yield f"No label has these fields, so they were not judged: {', '.join(unscored)}."
    for model in models:
        for note in (*_failure_notes(model), model.calibration):
            yield f"{model.name}: {note}"


def as_text(models: Sequence[ModelReport], precision: float) -> str:
    tables = [summary_table(models), *confidence_tables(models, precision), field_table(models)]
    widths = [max(map(len, column)) for column in zip(*chain(*tables), strict=True)]
    parts = ["\n".join(_aligned(row, widths) for row in table) for table in tables]
    parts.append("\n".join(notes(models)))
    return "\n\n".join(parts).rstrip()


def _percent(share: float | None) -> str:
    return _number(share, ".1%")


def _failure_notes(model: ModelReport) -> Iterator[str]:
    for error_name, count in model.failures.items():
        first = next(call for call in model._calls if type(call.outcome).__name__ == error_name)
        assert isinstance(first.outcome, JsonrailError)
        yield f"{error_name} ended {count:,} of the calls, first {first.name}. {first.outcome.message}"
    # Only the first model's answer has features.
    if unanswered := sum(1 for call in model._calls if call.first and getattr(call.outcome, "features", None)):
        yield f"The second model failed on {unanswered:,} of the escalated calls, so their first answers stand."


def _field_cell(model: ModelReport, field: str) -> str:
    if field not in model.accuracy_by_field:
        return _NOT_AVAILABLE
    return f"{_percent(model.accuracy_by_field[field])} of {model.values_by_field[field]:,}"


def _number(value: float | None, format_spec: str) -> str:
    return _NOT_AVAILABLE if value is None else format(value, format_spec)


def _aligned(row: list[str], widths: list[int]) -> str:
    figures = [cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True)]
    return "   ".join([row[0].ljust(widths[0]), *figures])
