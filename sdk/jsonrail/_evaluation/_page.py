"""Chooses what the page of an evaluation shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from jsonrail._evaluation._judging import Verdict
from jsonrail._evaluation._report import JudgedCall, ModelReport
from jsonrail._evaluation._tables import confidence_tables, field_table, notes, summary_table
from jsonrail._pages import EvidenceView, Line, Plot, Spot, render
from jsonrail._types._result import Result

# Each example brings its whole source, so a page shows only so many in each list.
_LEAST_SURE_SHOWN = 20
_SUREST_MISTAKES_SHOWN = 5


class _Highlight(NamedTuple):
    """An example that is listed because of the verdict on one of its values."""

    verdict: Verdict
    call: JudgedCall
    view: EvidenceView


def evaluation_page(models: Sequence[ModelReport], precision: float) -> str:
    lists: list[tuple[str, str, list[_Highlight]]] = []
    for model in models:
        values = [
            (verdict, call) for call in model._calls for verdict in call.verdicts if verdict.confidence is not None
        ]
        values.sort(key=lambda value: value[0].confidence or 0)
        # These are the mistakes that a threshold would let pass first.
        mistakes = [(verdict, call) for verdict, call in reversed(values) if not verdict.right]
        for heading, ranked, most in (
            ("The most doubtful values", values, _LEAST_SURE_SHOWN),
            ("The most confident mistakes", mistakes, _SUREST_MISTAKES_SHOWN),
        ):
            lists.append((heading, model.name, list(islice(_highlights(ranked, list_number=len(lists)), most))))
    return render(
        "evaluation.html",
        [highlight.view for _, _, highlights in lists for highlight in highlights],
        examples=models[0].calls,
        summary=summary_table(models),
        confidence=confidence_tables(models, precision),
        precision_plot=Plot([line for model in enumerate(models) for line in _precision_lines(*model)], precision),
        reliability_plot=Plot([line for model in enumerate(models) for line in _reliability_lines(*model)]),
        names=[model.name for model in models],
        notes=notes(models),
        by_field=field_table(models),
        lists=lists,
    )


def _highlights(ranked: Iterable[tuple[Verdict, JudgedCall]], list_number: int) -> Iterator[_Highlight]:
    """Yield the first value of each example."""
    seen = set()
    for verdict, call in ranked:
        if call.name not in seen and isinstance(call.outcome, Result):
            seen.add(call.name)
            view = EvidenceView(call.outcome, f"{list_number} {call.name}")
            yield _Highlight(verdict, call, view)


def _precision_lines(number: int, model: ModelReport) -> Iterator[Line]:
    for report in (model, model.calibrated):
        spots = []
        if (precision := report.accepted_precision) is not None:
            note = f"{report.accepted:.1%} accepted, of which {precision:.1%} right"
            spots.append(Spot(report.accepted, precision, 1, note))
        # The line starts level with its first point, or a model with only one level of confidence would have no line.
        points = [*((0.0, first) for _, first in report._curve[:1]), *report._curve]
        yield Line(model.name, number, report is not model, points, spots)


def _reliability_lines(number: int, model: ModelReport) -> Iterator[Line]:
    for report in (model, model.calibrated):
        largest = max((band.size for band in report._bands), default=1)
        spots = [
            Spot(confidence, right, size / largest, f"{right:.1%} of {size:,} values near {confidence:.2f} are right")
            for size, confidence, right in report._bands
        ]
        yield Line(model.name, number, report is not model, [(spot.x, spot.y) for spot in spots], spots)
