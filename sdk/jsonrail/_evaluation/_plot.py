"""Draws precision against the share of the values accepted, as inline SVG whose colours come from the page's CSS."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from jsonrail._evaluation._report import Evaluation, ModelReport
from jsonrail._evaluation._tables import percent, wanted
from jsonrail._types._html import escape

_WIDTH, _HEIGHT = 560, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 538, 18, 326
_MAX_POINTS = 500
_COLOURS = 6


@dataclass(frozen=True)
class _Axes:
    """Turns shares into coordinates. The precision axis runs from `lowest` to 1."""

    lowest: float

    def x(self, accepted: float) -> float:
        return round(_LEFT + accepted * (_RIGHT - _LEFT), 1)

    def y(self, precision: float) -> float:
        return round(_TOP + (1 - precision) / (1 - self.lowest) * (_BOTTOM - _TOP), 1)


def colour_class(model_index: int) -> str:
    return f"jr-model{model_index % _COLOURS}"


def precision_plot(evaluation: Evaluation) -> str:
    precisions = [evaluation.precision]
    for model in evaluation.models:
        precisions += [cut.precision for cut in model._curve]
        if model.accepted_precision is not None:
            precisions.append(model.accepted_precision)
    # The axis starts at a quarter below the lowest point, so that it has round ticks.
    axes = _Axes(lowest=min(math.floor(min(precisions) * 4) / 4, 0.75))

    shapes = [*_grid(axes), *_wanted_line(evaluation, axes)]
    for index, model in enumerate(evaluation.models):
        shapes.append(f'<g class="{colour_class(index)}">{"".join(_model_shapes(model, axes))}</g>')
    return (
        f'<svg class="jr-plot" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="Precision against the share of the values accepted">{"".join(shapes)}</svg>'
    )


def _grid(axes: _Axes) -> Iterator[str]:
    for fifth in range(6):
        accepted = fifth / 5
        precision = axes.lowest + (1 - axes.lowest) * fifth / 5
        x, y = axes.x(accepted), axes.y(precision)
        yield f'<path class="jr-grid" d="M{x} {_TOP}V{_BOTTOM}M{_LEFT} {y}H{_RIGHT}"/>'
        yield f'<text x="{x}" y="{_BOTTOM + 20}" text-anchor="middle">{accepted:.0%}</text>'
        yield f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{precision:.0%}</text>'
    yield f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 10}" text-anchor="middle">Share of values accepted</text>'
    yield f'<text transform="translate(14 {(_TOP + _BOTTOM) / 2}) rotate(-90)" text-anchor="middle">Precision</text>'


def _wanted_line(evaluation: Evaluation, axes: _Axes) -> Iterator[str]:
    y = axes.y(evaluation.precision)
    yield f'<path class="jr-wanted" d="M{_LEFT} {y}H{_RIGHT}"/>'
    yield f'<text x="{_RIGHT - 6}" y="{y + 15}" text-anchor="end">wanted: {wanted(evaluation)}</text>'


def _model_shapes(model: ModelReport, axes: _Axes) -> Iterator[str]:
    """Yield a line through every threshold, and a dot for the chosen one as it did on held-out examples."""
    if not model._curve:
        return
    stride = math.ceil(len(model._curve) / _MAX_POINTS)
    cuts = [*model._curve[:-1:stride], model._curve[-1]]
    # The line starts level with the first cut, or a model with only one level of confidence would have no line.
    points = [(0.0, cuts[0].precision), *((cut.accepted / model._acceptable, cut.precision) for cut in cuts)]
    coordinates = " ".join(f"{axes.x(accepted)},{axes.y(precision)}" for accepted, precision in points)
    yield f'<polyline points="{coordinates}"><title>{escape(model.name)}</title></polyline>'

    if model.accepted_precision is not None:
        title = f"{model.name}: {percent(model.accepted)} accepted, of which {percent(model.accepted_precision)} right"
        centre = f'cx="{axes.x(model.accepted)}" cy="{axes.y(model.accepted_precision)}"'
        yield f'<circle {centre} r="5.5"><title>{escape(title)}</title></circle>'
