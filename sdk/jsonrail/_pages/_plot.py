"""The geometry of the plot of precision against the share of the values accepted. `plot.html` draws it as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

_MAX_POINTS = 500

#: A share of the values accepted, and their precision.
Point = tuple[float, float]


class Line(NamedTuple):
    """One model: a point for each threshold, from the highest, and the chosen one as it did on held-out examples."""

    name: str
    points: Sequence[Point]
    chosen: Point | None


class Plot:
    """Turns shares into coordinates. The precision axis runs from `lowest` to 1."""

    width, height = 560, 380
    left, right, top, bottom = 62, 538, 18, 326

    def __init__(self, lines: Sequence[Line], wanted: float) -> None:
        self.lines = lines
        self.wanted = wanted
        precisions = [point[1] for line in lines for point in (*line.points, line.chosen) if point]
        # The axis starts at a quarter below the lowest point, so that it has round ticks.
        self.lowest = min(math.floor(min([wanted, *precisions]) * 4) / 4, 0.75)

    def x(self, accepted: float) -> float:
        return round(self.left + accepted * (self.right - self.left), 1)

    def y(self, precision: float) -> float:
        return round(self.top + (1 - precision) / (1 - self.lowest) * (self.bottom - self.top), 1)

    def coordinates(self, points: Sequence[Point]) -> str:
        stride = math.ceil(len(points) / _MAX_POINTS)
        # The line starts level with its first point, or a model with only one level of confidence would have no line.
        drawn = [(0.0, points[0][1]), *points[:-1:stride], points[-1]]
        return " ".join(f"{self.x(accepted)},{self.y(precision)}" for accepted, precision in drawn)
