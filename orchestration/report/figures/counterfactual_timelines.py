"""Figures of study-wide consumption over time: by week, by month and by hour of the day."""

from datetime import date, timedelta

import polars as pl

from meterhouse.orchestration.report.charts.canvas import (
    BLUE,
    PALETTE,
    TEXT_COLOR,
    Chart,
    ChartSize,
    LegendEntry,
)
from meterhouse.orchestration.report.charts.heat_maps import CHANGE_AXIS_LABEL
from meterhouse.orchestration.report.charts.line_charts import (
    DATE_AXIS_LABEL,
    HOUR_AXIS_LABEL,
    Line,
    Phases,
    build_line_chart,
    build_monthly_box_plot,
)
from meterhouse.orchestration.report.elements import (
    CHANGE_TABLE_CAPTION,
    Cell,
    Element,
    Figure,
    HtmlTable,
    build_change_cell,
)
from meterhouse.orchestration.report.formatting import (
    MISSING_VALUE,
    Row,
    capitalize_first,
    collect_badges,
    format_count,
    format_period,
    format_period_title,
    select_unit,
)
from meterhouse.orchestration.report.published_tables import (
    CATEGORY_COLUMNS,
    PublishedTables,
    filter_by_category,
)
from meterhouse.orchestration.report.summaries.counterfactual import ImpactResults

WEEK = timedelta(7)
PLOTTED_BASELINE_WEEKS = 26
MAX_LISTED_MONTHS = 6
# The mean of fewer hours is not representative of whole days.
MIN_HOURS_PER_WEEK = 48


def build_timeline_figures(
    tables: PublishedTables, results: ImpactResults, weeks: pl.DataFrame
) -> list[Element]:
    """Return each category's timeline, then the monthly table and the hourly profiles.

    `weeks` is the result of `read_weekly_consumption`.
    """
    study_series, phases = tables.series.filter(scope="study"), tables.phases_by_title
    days = tables.read_series_rows("impacts_daily", study_series).drop_nulls("change_pct")
    figures = []
    for category in results.categories:
        impacts = filter_by_category(results.impacts, category)
        category_weeks = filter_by_category(weeks, category)
        months = _compute_monthly_quantiles(impacts, filter_by_category(days, category))
        dates = [*months["month"], *category_weeks["week_start"]]
        x_limits = min(dates), max(dates) + 3 * WEEK
        charts = [
            *build_weekly_charts(
                "Metered against expected, week by week", category_weeks, phases, "full", x_limits
            ),
            build_monthly_box_plot(
                "The change, month by month", CHANGE_AXIS_LABEL, months, phases, x_limits
            ),
        ]
        title = (
            f"{capitalize_first(category['name'])} ({format_count(category['meters'], 'meter')})"
        )
        caption = (
            "The band is the 90% interval of expected use. Use is a mean over the meters that "
            "reported, so both lines step if meters come or go."
        ) + _describe_unreliable_months(impacts, category)
        figures.append(
            Figure(title, caption, charts, collect_badges([category, *impacts.to_dicts()]))
        )
    return [*figures, _build_month_table(results.impacts), *_build_hourly_figures(tables, results)]


def read_weekly_consumption(tables: PublishedTables) -> pl.DataFrame:
    """Return observed and expected consumption per meter and day, by category and week.

    Hourly means are preferred to weekly totals, because missing readings do not bias them.
    """
    study_series = tables.series.filter(scope="study")
    columns = "building_class, commodity, local_date, observed, expected"
    hourly_means = (
        pl.concat(
            tables.read_series_rows(table_name, study_series, columns)
            for table_name in ("counterfactual_backtest", "counterfactual_hourly")
        )
        .drop_nulls(["observed", "expected"])
        .group_by(*CATEGORY_COLUMNS, week_start=pl.col("local_date").dt.truncate("1w"))
        .agg(pl.mean("observed", "expected") * 24, hour_count=pl.len())
    )
    weekly_totals = tables.read_series_rows("impacts_weekly", study_series)
    meter_days = pl.col("days").cast(pl.Int64) * pl.col("meters")
    expected = pl.coalesce("expected", pl.col("expected_total") / meter_days)
    expected_bounds = {
        f"expected_{bound}": expected
        * (pl.col("observed_total") - pl.col(f"change_total_{opposite_bound}"))
        / pl.col("expected_total")
        for bound, opposite_bound in (("low", "high"), ("high", "low"))
    }
    first_scored_week = (
        pl.col("week_start").filter(pl.col("days").is_not_null()).min().over(CATEGORY_COLUMNS)
    )
    key_columns = [*CATEGORY_COLUMNS, "week_start"]
    return (
        hourly_means.join(weekly_totals, key_columns, "full", coalesce=True)
        .filter(pl.col("week_start") >= first_scored_week - PLOTTED_BASELINE_WEEKS * WEEK)
        .filter(pl.col("hour_count").fill_null(MIN_HOURS_PER_WEEK) >= MIN_HOURS_PER_WEEK)
        .select(
            *key_columns,
            observed=pl.coalesce("observed", pl.col("observed_total") / meter_days),
            expected=expected,
            **expected_bounds,
        )
    )


def build_weekly_charts(
    title: str,
    weeks: pl.DataFrame,
    phases: Phases,
    size: ChartSize,
    x_limits: tuple[date, date] | None = None,
) -> list[Chart]:
    """Return a chart of one category's observed and expected `weeks`, or none if it has no rows."""
    if weeks.is_empty():
        return []
    max_expected = weeks.select(pl.max("expected")).item() or 0
    unit, unit_size = select_unit(weeks["commodity"][0], max_expected)
    weeks = weeks.with_columns(pl.col(pl.Float64) / unit_size)
    lines = [
        Line(LegendEntry("Expected", BLUE, "dashed"), weeks, "week_start", "expected", WEEK),
        Line(LegendEntry("Metered", TEXT_COLOR), weeks, "week_start", "observed", WEEK),
    ]
    y_label = f"Use ({unit} per meter a day)"
    return [
        build_line_chart(
            title, DATE_AXIS_LABEL, y_label, lines, size, "fitted", phases, x_limits=x_limits
        )
    ]


def _describe_unreliable_months(impacts: pl.DataFrame, category: Row) -> str:
    if not category["is_reliable"]:
        return " This baseline missed a quality check, so treat all of its figures with care."
    months = impacts.filter(~pl.col("is_reliable"), period_kind="month")["period"].sort()
    if months.is_empty():
        return ""
    month_names = ", ".join(map(format_period, months.head(MAX_LISTED_MONTHS)))
    if len(months) > MAX_LISTED_MONTHS:
        month_names += " and others"
    return f" The figures for {month_names} missed a quality check."


def _compute_monthly_quantiles(impacts: pl.DataFrame, days: pl.DataFrame) -> pl.DataFrame:
    """Return each month's change as `total`, and the percentiles of its daily changes."""
    quantiles = days.group_by(month=pl.col("local_date").dt.month_start()).agg(
        pl.quantile("change_pct", percentile / 100, "linear").alias(f"p{percentile}")
        for percentile in (10, 25, 75, 90)
    )
    months = impacts.filter(period_kind="month").select(
        month=pl.col("period").str.to_date("%Y-%m"), total="change_pct"
    )
    return months.join(quantiles, "month", "left").sort("month")


def _build_month_table(impacts: pl.DataFrame) -> HtmlTable:
    months = impacts.filter(period_kind="month")
    cells = {(row["period"], row["label"]): build_change_cell(row) for row in months.to_dicts()}
    labels = months["label"].unique(maintain_order=True)
    rows = [
        {"Month": Cell(format_period(month))}
        | {label: cells.get((month, label), Cell(MISSING_VALUE)) for label in labels}
        for month in months["period"].unique().sort()
    ]
    return HtmlTable("The change in every month", CHANGE_TABLE_CAPTION, rows, is_collapsed=True)


def _build_hourly_figures(tables: PublishedTables, results: ImpactResults) -> list[Figure]:
    hours = (
        tables.read_series_rows("impacts_by_hour", tables.series.filter(scope="study"))
        .filter(pl.col("period").is_in(results.phases))
        .with_columns(hour=pl.col("local_hour") + 0.5)
    )
    charts = []
    for category in results.categories:
        if (rows := filter_by_category(hours, category)).is_empty():
            continue
        lines = [
            Line(
                LegendEntry(format_period_title(phase), color),
                rows.filter(period=phase),
                "hour",
                "change_pct",
            )
            for phase, color in zip(results.phases, PALETTE, strict=False)
        ]
        title = capitalize_first(category["name"])
        charts.append(
            build_line_chart(
                title, HOUR_AXIS_LABEL, CHANGE_AXIS_LABEL, lines, "half", "around_zero"
            )
        )
    if not charts:
        return []
    badges = collect_badges(hours.to_dicts())
    return [Figure("When in the day use changed", "Bands are 90% intervals.", charts, badges)]
