"""Dot plots and bar charts, with one labelled row per category."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from meterhouse.orchestration.report.charts.canvas import (
    BLUE,
    GREY,
    GRID_COLOR,
    NUMBER_FORMATTER,
    SKY_BLUE,
    Chart,
    ChartSize,
    LegendEntry,
    compute_left_margin,
    truncate_label,
)
from meterhouse.orchestration.report.formatting import FAILED_CHECK_BADGE, Row

_UNRELIABLE_ENTRY = LegendEntry(FAILED_CHECK_BADGE, GREY, "ring")


@dataclass(frozen=True)
class Point:
    """A value in a dot plot, with an error bar from `low` to `high`."""

    label: str
    value: float | None
    low: float | None = None
    high: float | None = None
    legend_entry: LegendEntry | None = None
    """Distinguishes points that have the same label, and so share a row."""
    is_reliable: bool = True
    inner_range: tuple[float, float] | None = None
    """A part of the error bar that is drawn thicker, such as the interquartile range."""

    @classmethod
    def from_row(
        cls, label: str, row: Row, column: str, legend_entry: LegendEntry | None = None
    ) -> Self:
        """Build a point from a result `row` that has `column`, its bounds and is_reliable."""
        value, low, high = (row[f"{column}{suffix}"] for suffix in ("", "_low", "_high"))
        return cls(label, value, low, high, legend_entry, row["is_reliable"])


def build_dot_plot(
    title: str,
    x_label: str,
    points: Sequence[Point],
    size: ChartSize = "half",
    include_zero: bool = True,
) -> Chart:
    """Return a chart with a row for each distinct label of `points`."""
    labels = list(dict.fromkeys(point.label for point in points))
    max_points_per_row = max(sum(point.label == label for point in points) for label in labels)

    def draw_axes(axes: Axes) -> None:
        y_values = np.array([_compute_y_position(point, points, labels) for point in points])
        colors = [point.legend_entry.color if point.legend_entry else BLUE for point in points]
        values, lows, highs = np.array(
            [(point.value, point.low, point.high) for point in points], float
        ).T
        axes.hlines(y_values, lows, highs, color=colors, linewidth=1.8)
        if inner_ranges := [point.inner_range for point in points if point.inner_range]:
            axes.hlines(
                y_values, *np.array(inner_ranges).T, color=SKY_BLUE, linewidth=8, capstyle="butt"
            )
        fill_colors = [
            color if point.is_reliable else "white"
            for point, color in zip(points, colors, strict=True)
        ]
        axes.scatter(
            values, y_values, s=36, c=fill_colors, edgecolors=colors, linewidths=1.4, zorder=3
        )
        for row_boundary in np.arange(1, len(labels) if max_points_per_row > 1 else 0) - 0.5:
            axes.axhline(row_boundary, color=GRID_COLOR, linewidth=0.8, zorder=0)
        if include_zero:
            axes.update_datalim([(0, 0)])
            axes.axvline(0, color=GREY, linewidth=0.8)
        axes.margins(x=0.06)
        axes.grid(axis="x")
        axes.xaxis.set_major_locator(MaxNLocator(3 if size == "third" else 5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(NUMBER_FORMATTER)
        axes.set_yticks(range(len(labels)), [truncate_label(label) for label in labels])
        axes.set_ylim(len(labels) - 0.5, -0.5)

    legend = list(dict.fromkeys(point.legend_entry for point in points if point.legend_entry))
    if not all(point.is_reliable for point in points):
        legend.append(_UNRELIABLE_ENTRY)
    height = 56 + len(labels) * (12 + 11 * max_points_per_row)
    return Chart(title, x_label, "", draw_axes, size, height, legend, compute_left_margin(labels))


def build_bar_chart(title: str, x_label: str, counts: dict[str, int]) -> Chart:
    """Return a horizontal bar for each label in `counts`."""

    def draw_axes(axes: Axes) -> None:
        bars = axes.barh(range(len(counts)), list(counts.values()), 0.62, color=BLUE)
        axes.bar_label(bars, [f"{count:,}" for count in counts.values()], padding=4)
        axes.set_yticks(range(len(counts)), [truncate_label(label) for label in counts])
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(NUMBER_FORMATTER)
        axes.set(xlim=(0, 1.22 * max(1, *counts.values())), ylim=(len(counts) - 0.5, -0.5))

    height, left_margin = 56 + 24 * len(counts), compute_left_margin(list(counts))
    return Chart(title, x_label, "", draw_axes, "half", height, left_margin=left_margin)


def _compute_y_position(point: Point, points: Sequence[Point], labels: list[str]) -> float:
    """Return the index of the row of `point`, offset from the other points in that row."""
    row_points = [other for other in points if other.label == point.label]
    offset = (row_points.index(point) - (len(row_points) - 1) / 2) / (len(row_points) + 1.5)
    return labels.index(point.label) + offset
