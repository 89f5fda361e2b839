"""The geometry of a plot of one share against another. `plot.html` draws it as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

_MAX_POINTS = 500

Point = tuple[float, float]


class Spot(NamedTuple):
    """A dot, and the words that appear when the mouse is on it."""

    x: float
    y: float
    #: Its area, as a share of the largest.
    size: float
    note: str


class Line(NamedTuple):
    """One model's confidence, with or without its calibration."""

    name: str
    #: The model's place among the models, which decides the colour.
    number: int
    is_calibrated: bool
    points: Sequence[Point]
    spots: Sequence[Spot]


class Plot:
    """Turns shares into coordinates. The upright axis runs from `lowest` to 1.

    The lines are to be compared with the level `wanted`, or else with the diagonal.
    """

    width, height = 560, 380
    left, right, top, bottom = 62, 538, 18, 326

    def __init__(self, lines: Sequence[Line], wanted: float | None = None) -> None:
        self.lines = lines
        self.wanted = wanted
        heights = [0.0 if wanted is None else wanted, *(point[1] for line in lines for point in line.points)]
        # The axis starts at a quarter below the lowest point, so that it has round ticks.
        self.lowest = min(math.floor(min(heights) * 4) / 4, 0.75)

    def x(self, share: float) -> float:
        return round(self.left + share * (self.right - self.left), 1)

    def y(self, share: float) -> float:
        return round(self.top + (1 - share) / (1 - self.lowest) * (self.bottom - self.top), 1)

    def coordinates(self, points: Sequence[Point]) -> str:
        stride = math.ceil(len(points) / _MAX_POINTS)
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in (*points[:-1:stride], points[-1]))
