"""Chooses what the page of an evaluation shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from jsonrail._evaluation._judging import Verdict
from jsonrail._evaluation._report import JudgedCall, ModelReport
from jsonrail._evaluation._tables import field_table, notes, summary_table
from jsonrail._pages import EvidenceView, Line, Plot, render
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
        summary=summary_table(models, precision),
        plot=Plot([_line(model) for model in models], precision),
        notes=notes(models, precision),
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


def _line(model: ModelReport) -> Line:
    points = [(cut.accepted / model._acceptable, cut.precision) for cut in model._curve]
    chosen = None if model.accepted_precision is None else (model.accepted, model.accepted_precision)
    return Line(model.name, points, chosen)
