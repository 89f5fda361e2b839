"""An evaluation as tables and notes, which the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from jsonrail._evaluation._report import ModelReport
from jsonrail_schema import JsonrailError

#: A heading row, and then the rows. The first column holds the labels, and each model has one of the others.
Table = list[list[str]]

_NOT_AVAILABLE = "-"
# With fewer accepted values than this, one more mistake moves the precision by over two points.
_FEW_VALUES = 50
# A threshold sits right at the wanted precision, so on other examples it falls a little short half the time.
_USUAL_SHORTFALL = 0.02


def summary_table(models: Sequence[ModelReport], precision: float) -> Table:
    rows: dict[str, Callable[[ModelReport], str]] = {
        "Right values": lambda model: _percent(model.accuracy),
        "Wholly right calls": lambda model: _percent(model.wholly_right),
        "Failed calls": lambda model: f"{sum(model.failures.values()):,} of {model.calls:,}",
        "AUROC of confidence": lambda model: _number(model.auroc, ".2f"),
        f"Threshold for {_wanted(precision)} precision": lambda model: _number(model.threshold, ""),
        "Values accepted, held out": lambda model: _percent(model.accepted),
        "Their precision": lambda model: _percent(model.accepted_precision),
        "Input tokens a call": lambda model: f"{model.usage.input_tokens / model.calls:,.0f}",
        "Output tokens a call": lambda model: f"{model.usage.output_tokens / model.calls:,.0f}",
        "Seconds a call, median": lambda model: _number(model.median_seconds, ",.2f"),
        "Seconds in all": lambda model: _number(model.seconds, ",.1f"),
    }
    table = [["Model", *(model.name for model in models)]]
    return table + [[label, *map(cell, models)] for label, cell in rows.items()]


def field_table(models: Sequence[ModelReport]) -> Table:
    table = [["Right values by field", *(model.name for model in models)]]
    for field in dict.fromkeys(field for model in models for field in model.accuracy_by_field):
        table.append([field or "value", *(_field_cell(model, field) for model in models)])
    return table


def notes(models: Sequence[ModelReport], precision: float) -> Iterator[str]:
    """Yield what a reader must know in order not to misread the tables."""
    unscored = sorted({field for model in models for field in model.unscored_fields})
    if unscored:
        yield f"No label has these fields, so they were not judged: {', '.join(unscored)}."
    for model in models:
        for note in (*_failure_notes(model), *_threshold_notes(model, precision)):
            yield f"{model.name}: {note}"


def as_text(models: Sequence[ModelReport], precision: float) -> str:
    tables = [summary_table(models, precision), field_table(models)]
    widths = [max(map(len, column)) for column in zip(*tables[0], *tables[1], strict=True)]
    parts = ["\n".join(_aligned(row, widths) for row in table) for table in tables]
    parts.append("\n".join(notes(models, precision)))
    return "\n\n".join(parts).rstrip()


def _percent(share: float | None) -> str:
    return _number(share, ".1%")


def _wanted(precision: float) -> str:
    return f"{precision * 100:g}%"


def _failure_notes(model: ModelReport) -> Iterator[str]:
    for error_name, count in model.failures.items():
        first = next(call for call in model._calls if type(call.outcome).__name__ == error_name)
        assert isinstance(first.outcome, JsonrailError)
        yield f"{error_name} ended {count:,} of the calls, first {first.name}. {first.outcome.message}"


def _threshold_notes(model: ModelReport, precision: float) -> Iterator[str]:
    accepted = round(model.accepted * model._acceptable)
    if model.threshold is None:
        yield f"No threshold gives {_wanted(precision)} precision. Ask for less, or try a better model or prompt."
    elif accepted < _FEW_VALUES:
        yield f"The threshold is uncertain: only {accepted} of the held-out values passed it. Label more examples."
    elif model.accepted_precision is not None and model.accepted_precision < precision - _USUAL_SHORTFALL:
        yield f"On held-out examples the threshold falls short of {_wanted(precision)}. Ask for a higher precision."


def _field_cell(model: ModelReport, field: str) -> str:
    if field not in model.accuracy_by_field:
        return _NOT_AVAILABLE
    return f"{_percent(model.accuracy_by_field[field])} of {model.values_by_field[field]:,}"


def _number(value: float | None, format_spec: str) -> str:
    return _NOT_AVAILABLE if value is None else format(value, format_spec)


def _aligned(row: list[str], widths: list[int]) -> str:
    figures = [cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True)]
    return "   ".join([row[0].ljust(widths[0]), *figures])
