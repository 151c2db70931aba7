"""Figures of the counterfactual stage: changes by period and group, equity slopes and fit."""

import polars as pl

from meterhouse.orchestration.report.charts.canvas import BLUE, GREY, PALETTE, Chart, LegendEntry
from meterhouse.orchestration.report.charts.category_charts import Point, build_dot_plot
from meterhouse.orchestration.report.charts.heat_maps import CHANGE_AXIS_LABEL
from meterhouse.orchestration.report.elements import (
    CHANGE_TABLE_CAPTION,
    Cell,
    Element,
    Figure,
    HtmlTable,
    SectionFigures,
    build_badged_cell,
    build_change_cell,
    build_estimate_cell,
    build_suppression_notes,
    build_truncation_notes,
)
from meterhouse.orchestration.report.figures.counterfactual_maps import build_area_figures
from meterhouse.orchestration.report.figures.counterfactual_timelines import (
    build_timeline_figures,
    build_weekly_charts,
    read_weekly_consumption,
)
from meterhouse.orchestration.report.formatting import (
    Row,
    capitalize_first,
    collect_badges,
    format_number,
    format_period,
    format_period_title,
    format_title,
    format_variable,
    select_unit,
)
from meterhouse.orchestration.report.published_tables import PublishedTables, filter_by_category
from meterhouse.orchestration.report.summaries.counterfactual import (
    MAX_CATEGORIES,
    MAX_PHASES,
    EquitySlopes,
    ImpactResults,
    read_equity_slopes,
    read_net_impacts,
    select_latest_month,
)

INTRODUCTION = (
    "A model learns how use followed the weather and the calendar in normal times, then works out "
    "what use would have been had nothing changed. The gap between that and the meters is the "
    "change. It holds everything that changed since the baseline, not the shock alone."
)
MAX_SERIES_PER_TABLE = 30
MAX_EQUITY_VARIABLES = 12
MAX_EQUITY_CHARTS = 6
_SIGNIFICANCE_LEGEND = {
    True: LegendEntry("Stands out, allowing for the many comparisons", BLUE, "dot"),
    False: LegendEntry("Could be chance", GREY, "dot"),
}


def build_figures(tables: PublishedTables) -> SectionFigures:
    notes = build_suppression_notes(tables.count_suppressed_series("study"), "total")
    if (results := ImpactResults.from_tables(tables)) is None:
        return SectionFigures(notes)
    weeks = read_weekly_consumption(tables)
    elements = [
        _build_period_table(tables, results),
        *notes,
        *build_truncation_notes(
            results.category_count, MAX_CATEGORIES, "largest totals", "results.impacts"
        ),
        *build_truncation_notes(
            len(results.all_phases), MAX_PHASES, "first phases", "results.impacts"
        ),
        *build_timeline_figures(tables, results, weeks),
        *_build_scope_tables(tables, results.periods),
        *build_area_figures(tables, results.categories, results.headline_periods),
        *_build_equity_figures(read_equity_slopes(tables, results)),
        _build_fit_table(results.categories),
    ]
    largest_category = results.categories[0]
    title = f"{capitalize_first(largest_category['name'])}, week by week"
    weekly_charts = build_weekly_charts(
        title, filter_by_category(weeks, largest_category), tables.phases_by_title, "half"
    )
    return SectionFigures(
        elements, [build_change_chart(results.impacts, results.periods), *weekly_charts]
    )


def build_change_chart(impacts: pl.DataFrame, periods: list[str]) -> Chart:
    """Return a dot plot of `impacts` with a row per `label`, or per period if all are equal."""
    has_one_label = impacts["label"].n_unique() == 1
    points = [
        Point.from_row(format_period_title(period), row, "change_pct")
        if has_one_label
        else Point.from_row(
            row["label"], row, "change_pct", LegendEntry(format_period_title(period), color, "dot")
        )
        for period, color in zip(periods, PALETTE, strict=False)
        for row in impacts.filter(period=period).to_dicts()
    ]
    return build_dot_plot("Change in use, with 90% intervals", CHANGE_AXIS_LABEL, points)


def _build_period_table(tables: PublishedTables, results: ImpactResults) -> HtmlTable:
    periods = results.all_phases + select_latest_month(results.impacts)
    has_costs = results.impacts["change_cost"].count() > 0
    table_rows = []
    for impacts in results.impacts.partition_by("label"):
        rows = [row for period in periods for row in impacts.filter(period=period).to_dicts()]
        max_change = max((abs(row["change_total"]) for row in rows), default=0)
        unit, unit_size = select_unit(impacts["commodity"][0], max_change)
        digits = int(max_change < 100 * unit_size)
        for row in rows:
            totals = {
                column: value and value / unit_size
                for column, value in row.items()
                if "_total" in column
            }
            phase_dates = tables.phases_by_title.get(format_title(row["period"]), ())
            date_range = " to ".join(f"{bound.day} {bound:%b %Y}" for bound in phase_dates)
            cells = {
                "Use": row["label"] if row is rows[0] else "",
                "Period": build_badged_cell(format_period_title(row["period"]), row, date_range),
                "Meters": format_number(row["meters"]),
                "Change": build_estimate_cell(row, "change_pct", 1, "%"),
                "In all": build_estimate_cell(totals, "change_total", digits, f" {unit}"),
                "At the peak": build_estimate_cell(row, "peak_change_pct", 1, "%"),
            }
            if has_costs:
                cells["Cost"] = build_estimate_cell(row, "change_cost", 0)
            table_rows.append(cells)
    caption = (
        f"{CHANGE_TABLE_CAPTION} The peak is the twentieth of the time when use was expected "
        "to be highest."
    )
    if has_costs:
        caption += " Cost is at the prices of the time, in the currency of the study's prices."
    return HtmlTable("The change in each period", caption, table_rows, text_column_count=2)


def _build_period_cells(impacts: pl.DataFrame, periods: list[str]) -> dict[str, Cell]:
    """Return a cell for each of `periods`, by heading, from the `impacts` of one series."""
    rows_by_period = {row["period"]: row for row in impacts.to_dicts()}
    return {
        format_period_title(period): build_change_cell(
            rows_by_period.get(period, {"change_pct": None})
        )
        for period in periods
    }


def _build_scope_tables(tables: PublishedTables, periods: list[str]) -> list[Element]:
    """Return tables of the change by cluster, group and area, and net of the comparison group."""

    def build_table(title: str, series: pl.DataFrame, impacts: pl.DataFrame) -> HtmlTable:
        rows = [
            {
                "Who": Cell(row["label"], tables.format_category(row)),
                "Meters": format_number(row["meters"]),
                **_build_period_cells(series_impacts, periods),
            }
            for row in series.sort("commodity", "building_class", "label").to_dicts()
            if len(
                series_impacts := filter_by_category(impacts, row).filter(scope_id=row["scope_id"])
            )
        ]
        return HtmlTable(title, CHANGE_TABLE_CAPTION, rows)

    net_impacts = read_net_impacts(tables).filter(pl.col("period").is_in(periods))
    elements: list[Element] = []
    for scope in ("cluster", "group", "area"):
        series = tables.series.filter(scope=scope)
        suppressed_count = tables.count_suppressed_series(scope)
        if scope == "area" and series["scope_id"].n_unique() < 2 and not suppressed_count:
            continue  # a single area is identical to the study
        largest_series = series.head(MAX_SERIES_PER_TABLE)
        elements += [
            build_table(
                f"The change by {scope}",
                largest_series,
                tables.read_series_rows("impacts", largest_series),
            ),
            *build_suppression_notes(suppressed_count, f"{scope} total"),
            *build_truncation_notes(
                len(series), MAX_SERIES_PER_TABLE, f"largest {scope} totals", "results.impacts"
            ),
        ]
        if scope == "group" and len(net_impacts):
            title = f"The change by group, net of “{net_impacts['comparison'][0]}”"
            elements.append(build_table(title, largest_series, net_impacts))
    return elements


def _build_equity_figures(all_slopes: list[EquitySlopes]) -> list[Element]:
    if not all_slopes:
        return []
    charts, plotted_rows = [], []
    for category_name, period, rows in all_slopes[:MAX_EQUITY_CHARTS]:
        strongest_slopes = rows.head(MAX_EQUITY_VARIABLES)
        points = [
            Point.from_row(
                format_variable(row["variable"]),
                row,
                "slope_per_sd",
                _SIGNIFICANCE_LEGEND[row["is_significant"]],
            )
            for row in strongest_slopes.sort("slope_per_sd", descending=True).to_dicts()
        ]
        title = (
            f"{capitalize_first(category_name)}, {format_period(period)} "
            f"({strongest_slopes['areas'].max()!s} areas)"
        )
        charts.append(build_dot_plot(title, "Points of % per standard deviation", points))
        plotted_rows += strongest_slopes.to_dicts()
    caption = (
        "To the right of zero, areas with more of the variable had a greater rise in use, or a "
        "smaller fall. Lines are 90% intervals. These compare areas, not homes, and show no cause."
    )
    variable_count = max(len(slopes.rows) for slopes in all_slopes)
    table_name = "results.impacts_equity"
    return [
        Figure("Was the change shared evenly?", caption, charts, collect_badges(plotted_rows)),
        *build_truncation_notes(
            variable_count, MAX_EQUITY_VARIABLES, "strongest variables", table_name
        ),
        *build_truncation_notes(
            len(all_slopes), MAX_EQUITY_CHARTS, "first comparisons", table_name
        ),
    ]


def _build_fit_table(categories: list[Row]) -> HtmlTable:
    rows = [
        {
            "Use": build_badged_cell(capitalize_first(category["name"]), category),
            "Readings": capitalize_first(category["grain"]),
            "Days of baseline": format_number(category["baseline_days"]),
            "Typical error": format_number(category["cv_rmse_pct"], 1, "%"),
            "Bias": format_number(category["nmbe_pct"], 1, "%", signed=True),
            "Change in a pretend shock": build_estimate_cell(category, "placebo_pct", 1, "%"),
        }
        for category in categories
    ]
    caption = (
        "Error (CV(RMSE)) and bias are for weeks of the baseline that the model had not seen. The "
        "pretend shock is the baseline's last eight weeks, where no change should be found."
    )
    return HtmlTable("How well is “expected” known?", caption, rows, text_column_count=2)
