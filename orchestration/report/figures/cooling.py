"""Figures of the cooling stage: the cooling share and threshold, by season and by income."""

from collections.abc import Mapping, Sequence

import polars as pl

from meterhouse.orchestration.report.charts.canvas import Chart, build_season_legend
from meterhouse.orchestration.report.charts.category_charts import Point, build_dot_plot
from meterhouse.orchestration.report.elements import (
    Figure,
    HtmlTable,
    SectionFigures,
    build_badged_cell,
    build_estimate_cell,
    build_suppression_notes,
)
from meterhouse.orchestration.report.formatting import (
    Row,
    collect_badges,
    format_number,
    format_title,
)
from meterhouse.orchestration.report.privacy import MIN_HOUSEHOLDS
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.cooling import read_income_gaps, select_seasons

INTRODUCTION = (
    "A home counts as cooling when its use climbs clearly on hot days. That shows cooling in use, "
    "not a unit on the wall, and a mild season hides some of it."
)
_SHARE_TITLE, _SHARE_AXIS_LABEL = "Homes that cool", "Share of homes judged (%)"


def build_figures(tables: PublishedTables) -> SectionFigures:
    all_seasons, seasons = tables.read_result("cooling_seasons"), select_seasons(tables)
    judged_season_count = len(all_seasons.filter(pl.col("judged_homes") > 0))
    notes = build_suppression_notes(judged_season_count - len(seasons), "season")
    if not seasons:
        return SectionFigures(notes)
    income_gaps = read_income_gaps(tables)
    table = HtmlTable(
        "Cooling in each season",
        "The start and the rise are medians over the homes that cool, where five or more do. "
        "Small figures are 90% intervals.",
        [_build_season_row(season, income_gaps) for season in seasons],
    )
    income_figures = _build_income_figures(tables, tables.sort_periods(all_seasons["season"]))
    return SectionFigures([table, *income_figures, *notes], [build_share_chart(seasons)])


def build_share_chart(seasons: Sequence[Row]) -> Chart:
    """Return a dot plot of `seasons`, which are rows from `compute_cooling_shares`."""
    points = [Point.from_row(format_title(row["season"]), row, "pct") for row in seasons]
    return build_dot_plot(_SHARE_TITLE, _SHARE_AXIS_LABEL, points)


def _build_season_row(season: Row, income_gaps: Mapping[str, Row]) -> Row:
    medians = season if season["cooling_homes"] >= MIN_HOUSEHOLDS else {}
    cells = {
        "Season": build_badged_cell(format_title(season["season"]), season),
        "Homes judged": f"{season['judged_homes']:,} of {season['homes']:,}",
        "Share that cool": build_estimate_cell(season, "pct", 0, "%", signed=False),
        "Cooling starts at (daily mean, °C)": format_number(medians.get("threshold_c"), 1),
        "Rise in use (kWh a day per °C)": format_number(medians.get("slope_kwh_per_day_per_c"), 2),
    }
    if income_gaps:
        income_gap = income_gaps.get(season["season"], {"gap_c": None})
        cells["Start, poorest less richest areas (°C)"] = build_estimate_cell(income_gap, "gap_c")
    return cells


def _build_income_figures(tables: PublishedTables, season_names: list[str]) -> list[Figure]:
    all_bands = tables.read_result("cooling_by_income").sort("income_group")
    legend = build_season_legend(season_names, "dot")
    bands = all_bands.filter(
        pl.col("homes") >= MIN_HOUSEHOLDS, pl.col("season").is_in(list(legend))
    )
    label_suffixes = {1: " (poorest)", all_bands["income_group"].max(): " (richest)"}

    def build_charts(title: str, x_label: str, value: pl.Expr, include_zero: bool) -> list[Chart]:
        rows = bands.with_columns(value=value).drop_nulls("value")
        points = [
            Point(
                f"Band {row['income_group']}{label_suffixes.get(row['income_group'], '')}",
                row["value"],
                legend_entry=legend_entry,
                is_reliable=row["is_reliable"],
            )
            for season, legend_entry in legend.items()
            for row in rows.filter(season=season).to_dicts()
        ]
        return [build_dot_plot(title, x_label, points, include_zero=include_zero)] if points else []

    charts = [
        *build_charts(_SHARE_TITLE, _SHARE_AXIS_LABEL, 100 * pl.col("ac_share"), include_zero=True),
        *build_charts(
            "Where cooling starts",
            "Daily mean temperature (°C)",
            pl.col("threshold_c"),
            include_zero=False,
        ),
    ]
    caption = (
        "Income is the area's, not the home's. The start is averaged over homes that also cooled "
        "in the first season. Bands of fewer than five homes are hidden."
    )
    return (
        [Figure("By income", caption, charts, collect_badges(bands.to_dicts()))] if charts else []
    )
