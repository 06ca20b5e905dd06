"""The geometry of the report's charts. The template draws them, so all text goes through its escaping."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphops.scoring.estimate import Z95

# The size of a drawing, and the edges of its plot area, in SVG units.
WIDTH = 380
HEIGHT = 230
LEFT = 52
RIGHT = WIDTH - 20
TOP = 10
BOTTOM = HEIGHT - 36
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b", "#56b4e9", "#7a4fbf", "#8c564b", "#17808a", "#6b7280")
GREY = "#a8b0bb"
_INSET = 18  # from the plot area's sides to the first and the last point, which leaves room for their labels
_LETTER_WIDTH = 8  # a generous width for one character of a tick's label


@dataclass(frozen=True)
class Point:
    """A value with its standard `error` and its tooltip. With `alarm`, it is drawn as a red ring."""

    x: float
    y: float
    error: float = 0.0
    title: str = ""
    alarm: bool = False


@dataclass(frozen=True)
class Line:
    """One series of a chart."""

    name: str
    colour: str
    points: list[Point]  # in the drawing's coordinates


@dataclass(frozen=True)
class Chart:
    """A chart in the drawing's coordinates. Each tick is a position and its label."""

    title: str
    x_label: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def round_ticks(low: float, high: float) -> list[float]:
    """Return about five round values that span the range, and at least 2% of its top, so that noise looks flat."""
    low = min(low, high - (0.02 * abs(high) or 0.02))
    power = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= (high - low) / 5)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]


def tick_text(value: float) -> str:
    """Format a tick's value briefly, as in "1.5M"."""
    size, suffix = next((pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(value) >= pair[0]), (1, ""))
    return f"{round(value / size, 8):.5g}{suffix}"


def line_chart(
    title: str, x_label: str, series: Mapping[str, Sequence[Point]], x_ticks: Mapping[float, str], unit: str = ""
) -> Chart | None:
    """Lay out a line for each series, with 95% intervals as bars, or return None if there is no point to draw."""
    points = [point for some in series.values() for point in some]
    if not points:
        return None
    # An error bar must not stretch the axis of a share beyond 1.
    ceiling = 1.0 if all(point.y <= 1 for point in points) else math.inf
    ticks = round_ticks(
        min(p.y - Z95 * p.error for p in points), min(max(p.y + Z95 * p.error for p in points), ceiling)
    )
    first = min(point.x for point in points)
    last = max(point.x for point in points)
    y_scale = (BOTTOM - TOP) / (ticks[-1] - ticks[0])

    def across(x: float) -> float:
        share = (x - first) / (last - first) if last > first else 0.5
        return round(LEFT + _INSET + (RIGHT - LEFT - 2 * _INSET) * share, 1)

    def down(y: float) -> float:
        return round(BOTTOM - (y - ticks[0]) * y_scale, 1)

    def placed(point: Point) -> Point:
        return Point(across(point.x), down(point.y), round(Z95 * point.error * y_scale, 1), point.title, point.alarm)

    lines = [
        Line(name, COLOURS[i % len(COLOURS)], [*map(placed, some)]) for i, (name, some) in enumerate(series.items())
    ]
    labels: list[tuple[float, str]] = []
    for x, text in sorted(x_ticks.items(), reverse=True):  # Labels that would overlap are skipped, but never the last.
        if first <= x <= last and (not labels or labels[-1][0] - across(x) > _LETTER_WIDTH * (len(text) + 1)):
            labels.append((across(x), text))
    return Chart(
        title, x_label, [line for line in lines if line.points], labels, [(down(y), tick_text(y) + unit) for y in ticks]
    )
