"""Line charts with interval bands, and box plots, on a numeric, time-of-day or date axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from meterhouse.orchestration.report.charts.canvas import (
    BLUE,
    GREY,
    LINE_STYLES,
    NUMBER_FORMATTER,
    PHASE_COLOR,
    SKY_BLUE,
    TEXT_COLOR,
    Chart,
    ChartSize,
    LegendEntry,
    truncate_label,
)

type Phases = Mapping[str, tuple[date, date]]
type YScale = Literal["from_zero", "around_zero", "fitted", "levels"]
HOUR_AXIS_LABEL = "Time of day (local)"
DATE_AXIS_LABEL = "Date"


@dataclass(frozen=True)
class Line:
    """One line. If `rows` has `{y_column}_low` and `{y_column}_high`, they are drawn as a band."""

    legend_entry: LegendEntry
    rows: pl.DataFrame
    x_column: str
    y_column: str
    max_step: int | timedelta | None = None
    """The line has a gap where consecutive x values differ by more than this."""

    def draw_line(self, axes: Axes, line_width: float) -> None:
        rows, x = self.rows.sort(self.x_column), pl.col(self.x_column)
        if self.max_step is not None:
            gap_rows = rows.filter(x.shift(-1) - x > self.max_step).select(x + self.max_step)
            rows = pl.concat([rows, gap_rows], how="diagonal_relaxed").sort(self.x_column)
        x_values, y_values = rows[self.x_column].to_numpy(), _to_float_array(rows[self.y_column])
        color, line_style = self.legend_entry.color, LINE_STYLES[self.legend_entry.symbol]
        if f"{self.y_column}_low" in rows.columns:
            low, high = (
                _to_float_array(rows[f"{self.y_column}_{bound}"]) for bound in ("low", "high")
            )
            axes.fill_between(x_values, low, high, color=color, alpha=0.16, linewidth=0)
        axes.plot(x_values, y_values, color=color, linestyle=line_style, linewidth=line_width)
        is_gap = np.pad(np.isnan(y_values), 1, constant_values=True)
        if (is_isolated := ~is_gap[1:-1] & is_gap[:-2] & is_gap[2:]).any():
            axes.plot(
                x_values[is_isolated], y_values[is_isolated], "o", color=color, markersize=2.5
            )


def build_line_chart(
    title: str,
    x_label: str,
    y_label: str,
    lines: Sequence[Line],
    size: ChartSize = "third",
    y_scale: YScale = "from_zero",
    phases: Phases | None = None,
    included_y_values: Sequence[float] = (),
    x_limits: tuple[Any, Any] | None = None,
) -> Chart:
    """Return a chart of `lines`. DATE_AXIS_LABEL or HOUR_AXIS_LABEL as `x_label` selects that axis.

    `included_y_values` and `x_limits` give the same axis ranges to charts that are compared.
    """

    def draw_axes(axes: Axes) -> None:
        for line in lines:
            line.draw_line(axes, 1.3 if x_label == DATE_AXIS_LABEL else 1.8)
        _configure_y_axis(axes, y_scale, included_y_values)
        axes.set_xlim(x_limits or axes.get_xlim())
        if x_label == DATE_AXIS_LABEL:
            configure_date_axis(axes, size, phases)
        elif x_label == HOUR_AXIS_LABEL:
            configure_hour_axis(axes)
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
            axes.xaxis.set_major_formatter(NUMBER_FORMATTER)

    legend = [line.legend_entry for line in lines]
    if phases:
        legend.append(LegendEntry("A phase of the study", PHASE_COLOR, "square"))
    return Chart(title, x_label, y_label, draw_axes, size, 250 if size == "full" else 210, legend)


def build_monthly_box_plot(
    title: str, y_label: str, months: pl.DataFrame, phases: Phases, x_limits: tuple[Any, Any]
) -> Chart:
    """Return a box plot of `months`, which has month (its first day), p10, p25, p75, p90, total."""

    def draw_axes(axes: Axes) -> None:
        midpoints = months["month"].dt.offset_by("14d").to_numpy()
        p10, p25, p75, p90, total = (
            _to_float_array(months[column]) for column in ("p10", "p25", "p75", "p90", "total")
        )
        box_width = min(26, 16_000 / (x_limits[1] - x_limits[0]).days)
        axes.vlines(midpoints, p10, p90, color=BLUE, linewidth=0.8)
        axes.vlines(midpoints, p25, p75, color=SKY_BLUE, linewidth=box_width, capstyle="butt")
        axes.plot(midpoints, total, "o", color=TEXT_COLOR, markersize=4)
        _configure_y_axis(axes, "around_zero", ())
        axes.set_xlim(x_limits)
        configure_date_axis(axes, "full", phases)

    legend = [
        LegendEntry("The month as a whole", TEXT_COLOR, "dot"),
        LegendEntry("The middle half of its days", SKY_BLUE, "square"),
        LegendEntry("Eight days in ten", BLUE),
    ]
    return Chart(title, "Month", y_label, draw_axes, "full", 240, legend)


def configure_hour_axis(axes: Axes) -> None:
    axes.set_xticks(range(0, 25, 6), [f"{hour:02}:00" for hour in range(0, 25, 6)])
    axes.set_xlim(-0.5, 24.5)


def configure_date_axis(axes: Axes, size: ChartSize, phases: Phases | None = None) -> None:
    """Set date ticks on the x axis, and shade `phases`. A full-width chart also labels them."""
    locator = AutoDateLocator(minticks=3, maxticks=12 if size == "full" else 6)
    axes.xaxis.set_major_locator(locator)
    formats = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%S"]
    zero_formats = ["", "%b %Y", "%b %Y", "%d %b", "%H:%M", "%H:%M"]
    axes.xaxis.set_major_formatter(
        ConciseDateFormatter(locator, formats=formats, zero_formats=zero_formats, show_offset=False)
    )
    left, right = axes.set_xlim(axes.get_xlim())
    label_offsets = {}
    for name, date_range in (phases or {}).items():
        start, end = axes.convert_xunits(date_range)
        if start < right and end > left:
            axes.axvspan(start, end + 1, color=PHASE_COLOR, linewidth=0, zorder=0)
            label_offsets[truncate_label(name)] = max(0, (start - left) / (right - left))
    if size == "full":
        _draw_phase_labels(axes, label_offsets)


def _draw_phase_labels(axes: Axes, label_offsets: Mapping[str, float]) -> None:
    """Draw labels in up to two rows above the data. Offsets are fractions of the axes' width."""
    row_ends = [0.0, 0.0]
    for label, offset in label_offsets.items():
        label_width = len(label) / 140
        offset = min(offset, 1 - label_width)
        if free_rows := [index for index, row_end in enumerate(row_ends) if row_end <= offset]:
            top = 0.99 - 0.085 * free_rows[0]
            axes.text(offset, top, label, transform=axes.transAxes, va="top", size=11, color=GREY)
            row_ends[free_rows[0]] = offset + label_width
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.1 * (high - low) * sum(row_end > 0 for row_end in row_ends))


def _configure_y_axis(axes: Axes, y_scale: YScale, included_values: Sequence[float]) -> None:
    axes.grid(axis="y")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    axes.yaxis.set_major_formatter(NUMBER_FORMATTER)
    if y_scale == "levels":
        axes.set(ylim=(-0.15, 5.15), yticks=range(6))
        return
    if y_scale != "fitted":
        included_values = [*included_values, 0]
    axes.update_datalim([(0, value) for value in included_values], updatex=False)
    axes.autoscale(axis="y")
    if y_scale == "around_zero":
        axes.axhline(0, color=GREY, linewidth=0.8)
    elif y_scale == "from_zero" and axes.dataLim.ymin >= 0:
        axes.set_ylim(bottom=0)


def _to_float_array(values: pl.Series) -> np.ndarray:
    return values.cast(pl.Float64).to_numpy()
