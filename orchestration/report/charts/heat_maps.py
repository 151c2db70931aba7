"""Charts that encode a value as a colour: heat maps, a confusion matrix and a choropleth."""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.dates import date2num
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from meterhouse.orchestration.report.charts.canvas import (
    NUMBER_FORMATTER,
    TEXT_COLOR,
    Chart,
    LegendEntry,
    compute_left_margin,
    truncate_label,
)
from meterhouse.orchestration.report.charts.line_charts import (
    HOUR_AXIS_LABEL,
    configure_date_axis,
    configure_hour_axis,
)

CHANGE_AXIS_LABEL = "Change from expected (%)"
_MISSING_VALUE_ENTRY = LegendEntry("No figure, or hidden", "#b8bfc6", "square")
_DIVERGING_COLORMAP = colormaps["RdBu_r"].with_extremes(bad=_MISSING_VALUE_ENTRY.color)


def compute_color_limit(values: np.ndarray) -> float:
    """Return the half-range of a diverging colour scale for `values`, robust to outliers."""
    magnitudes = np.abs(values[np.isfinite(values)])
    return max(5.0, float(np.percentile(magnitudes, 99.5))) if len(magnitudes) else 5.0


def build_weekly_heat_map(
    title: str, labels: Sequence[str], start_date: date, changes: np.ndarray
) -> Chart:
    """Return a heat map of `changes`, with rows `labels` and weekly columns from `start_date`."""

    def draw_axes(axes: Axes) -> None:
        start, color_limit = date2num(start_date), compute_color_limit(changes)
        extent = (start, start + 7 * changes.shape[1], len(labels) - 0.5, -0.5)
        norm = Normalize(-color_limit, color_limit)
        image = axes.imshow(
            changes, _DIVERGING_COLORMAP, norm, aspect="auto", interpolation="none", extent=extent
        )
        axes.hlines(np.arange(len(labels) - 1) + 0.5, *extent[:2], color="white", linewidth=1)
        axes.set_yticks(range(len(labels)), [truncate_label(label) for label in labels])
        configure_date_axis(axes, "full")
        _draw_color_bar(axes, image, 0.014)

    return Chart(
        title,
        "Week",
        f"Colour: {CHANGE_AXIS_LABEL.lower()}",
        draw_axes,
        size="full",
        height=70 + max(90, 16 * len(labels)),
        legend=[_MISSING_VALUE_ENTRY] if np.isnan(changes).any() else [],
        left_margin=compute_left_margin(labels),
        right_margin=70,
    )


def build_hourly_heat_map(
    title: str, labels: Sequence[str], legend_indices: np.ndarray, legend: Sequence[LegendEntry]
) -> Chart:
    """Return a heat map of `legend_indices`, with a row per label and a column per hour."""

    def draw_axes(axes: Axes) -> None:
        axes.imshow(
            legend_indices,
            ListedColormap([entry.color for entry in legend]),
            Normalize(-0.5, len(legend) - 0.5),
            aspect="auto",
            interpolation="none",
            extent=(0, 24, len(labels) - 0.5, -0.5),
        )
        axes.hlines(np.arange(len(labels) - 1) + 0.5, 0, 24, color="white", linewidth=2)
        axes.vlines(range(25), -0.5, len(labels) - 0.5, color="white", linewidth=0.6)
        axes.set_yticks(range(len(labels)), labels)
        configure_hour_axis(axes)

    return Chart(title, HOUR_AXIS_LABEL, "Severity level", draw_axes, "half", legend=legend)


def build_confusion_matrix(title: str, counts: np.ndarray) -> Chart:
    """Return a chart of `counts`, which has a row per label and a column per predicted level."""

    def draw_axes(axes: Axes) -> None:
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, "Blues", Normalize(0, 1), aspect="auto", interpolation="none")
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if shares[row, column] > 0.55 else TEXT_COLOR
            weight = "bold" if row == column else "normal"
            text = f"{count:,}" if count else "·"
            axes.text(column, row, text, ha="center", va="center", color=color, weight=weight)
        axes.set(xticks=range(len(counts)), yticks=range(len(counts)))

    return Chart(title, "Level read from use", "Level from mobility", draw_axes, "half", 250)


def build_choropleth(
    title: str, outlines: Mapping[str, Path], changes: Mapping[str, float], color_limit: float
) -> Chart:
    """Return a map of `changes` by area id. `outlines` are in degrees of longitude and latitude."""

    def draw_axes(axes: Axes) -> None:
        polygons = PathCollection(
            list(outlines.values()),
            array=np.array([changes.get(area_id) for area_id in outlines], float),
            cmap=_DIVERGING_COLORMAP,
            norm=Normalize(-color_limit, color_limit),
            edgecolors="#7b8794",
            linewidths=0.5 if len(outlines) < 200 else 0.1,
            rasterized=True,  # keeps the page's size independent of the number of vertices
        )
        axes.add_collection(polygons)
        axes.autoscale()
        axes.set_aspect(1 / np.cos(np.radians(np.mean(axes.get_ylim()))), adjustable="datalim")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(
                major_locator=MaxNLocator(4, steps=[1, 2, 5, 10]), major_formatter=NUMBER_FORMATTER
            )
        _draw_color_bar(axes, polygons, 0.03)

    return Chart(
        title,
        "Longitude (°)",
        f"Latitude (°). Colour: {CHANGE_AXIS_LABEL.lower()}",
        draw_axes,
        size="half",
        height=360,
        legend=[_MISSING_VALUE_ENTRY] if outlines.keys() - changes.keys() else [],
        left_margin=50,
        right_margin=66,
    )


def _draw_color_bar(axes: Axes, mappable: ScalarMappable, relative_width: float) -> None:
    bar_axes = axes.inset_axes((1 + relative_width, 0, relative_width, 1))
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10], symmetric=True)
    color_bar = axes.figure.colorbar(
        mappable, bar_axes, ticks=ticks, format=NUMBER_FORMATTER, extend="both"
    )
    color_bar.outline.set_visible(False)
