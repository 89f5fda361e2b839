"""An evaluation as one self-contained HTML page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jsonrail._evaluation._judging import Verdict
from jsonrail._evaluation._layout import folded_example, note, page
from jsonrail._evaluation._plot import colour_class, precision_plot
from jsonrail._evaluation._report import Evaluation, JudgedCall, ModelReport
from jsonrail._evaluation._tables import Table, field_table, notes, summary_table
from jsonrail._types._evidence_page import evidence_view, value_html
from jsonrail._types._html import escape
from jsonrail._types._result import Result

# Each example brings its whole source, so a page shows only so many in each list.
_LEAST_SURE_SHOWN = 20
_SUREST_MISTAKES_SHOWN = 5


@dataclass(frozen=True)
class _Highlight:
    """An example that is listed because of one of its values."""

    confidence: float
    verdict: Verdict
    call: JudgedCall
    result: Result[Any]


def evaluation_page(evaluation: Evaluation) -> str:
    legend = "".join(
        f'<span class="{colour_class(index)}">{escape(model.name)}</span>'
        for index, model in enumerate(evaluation.models)
    )
    parts = [
        '<div class="jr-view jr-overview">',
        f'<div class="jr-pane">{_table(summary_table(evaluation))}</div>',
        '<div class="jr-pane"><div class="jr-label">Precision as the threshold falls</div>',
        f'{precision_plot(evaluation)}<div class="jr-legend">{legend}</div>',
        '<div class="jr-caption">A line covers all examples. A dot is the chosen threshold on held-out ones.</div>',
        "</div></div>",
        *map(note, notes(evaluation)),
        f'<div class="jr-pane jr-by-field">{_table(field_table(evaluation))}</div>',
    ]
    most_fields = 0
    for model in evaluation.models:
        for heading, highlights in _lists(model):
            parts.append(f'<div class="jr-heading">{heading} <span>{escape(model.name)}</span></div>')
            for position, highlight in enumerate(highlights):
                parts.append(_example(highlight, view_name=f"{len(parts)} {model.name}", is_open=position == 0))
                most_fields = max(most_fields, len(highlight.result.evidence))
    return page("Evaluation", f"{evaluation.models[0].calls:,} labelled examples", parts, most_fields=most_fields)


def _table(table: Table) -> str:
    heading, *rows = table
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in heading)]
    lines += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
    return '<table class="jr-table">' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _lists(model: ModelReport) -> Iterator[tuple[str, list[_Highlight]]]:
    """Yield the examples with the least sure values, and those with the mistakes that a threshold would let pass."""
    values = [
        _Highlight(verdict.confidence, verdict, call, call.outcome)
        for call in model._calls
        for verdict in call.verdicts
        if verdict.confidence is not None and isinstance(call.outcome, Result)
    ]
    values.sort(key=lambda value: value.confidence)
    if values:
        yield "The most doubtful values", _first_of_each_example(values)[:_LEAST_SURE_SHOWN]
    mistakes = [value for value in reversed(values) if not value.verdict.right]
    if mistakes:
        yield "The most confident mistakes", _first_of_each_example(mistakes)[:_SUREST_MISTAKES_SHOWN]


def _first_of_each_example(values: Sequence[_Highlight]) -> list[_Highlight]:
    firsts: dict[str, _Highlight] = {}
    for value in values:
        firsts.setdefault(value.call.name, value)
    return list(firsts.values())


def _example(highlight: _Highlight, *, view_name: str, is_open: bool) -> str:
    """Return a line about the highlighted value, which unfolds into the example's source and all its fields."""
    verdict, call, result = highlight.verdict, highlight.call, highlight.result
    remarks = {each.pointer: _remark(each) for each in call.verdicts if each.pointer is not None}
    view = evidence_view(result.source, result.evidence, remarks=remarks, name=view_name)
    missed = "".join(
        f'<div class="jr-note">Missing from {escape(each.field.name or "the value")}: {value_html(each.expected)}</div>'
        for each in call.verdicts
        if each.pointer is None and not each.right
    )
    return folded_example(
        call.name,
        view + missed,
        confidence=highlight.confidence,
        pointer=verdict.pointer,
        value=verdict.value,
        mark=_mark(verdict),
        is_open=is_open,
    )


def _mark(verdict: Verdict) -> str:
    if verdict.right:
        return '<span class="jr-verdict jr-sure">right</span>'
    return '<span class="jr-verdict jr-doubtful">wrong</span>'


def _remark(verdict: Verdict) -> str:
    if verdict.right:
        return _mark(verdict)
    return f"{_mark(verdict)}<span>expected {value_html(verdict.expected)}</span>"
