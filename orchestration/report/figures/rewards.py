"""Figures of the rewards stage: verdicts, heat responses and reward curves by season."""

import polars as pl

from meterhouse.orchestration.report.charts.canvas import (
    MAX_SEASONS,
    Chart,
    ChartSize,
    LegendEntry,
    build_season_legend,
)
from meterhouse.orchestration.report.charts.category_charts import Point, build_dot_plot
from meterhouse.orchestration.report.charts.line_charts import Line, build_line_chart
from meterhouse.orchestration.report.elements import (
    Cell,
    Element,
    Figure,
    HtmlTable,
    Note,
    SectionFigures,
    build_estimate_cell,
    build_truncation_notes,
)
from meterhouse.orchestration.report.figures.clusters import (
    LOAD_AXIS_LABEL,
    build_group_cell,
    build_omitted_group_notes,
)
from meterhouse.orchestration.report.formatting import (
    FAILED_CHECK_BADGE,
    MISSING_VALUE,
    Row,
    describe_utci_basis,
    format_group_name,
    format_name,
    format_number,
    format_sentence,
    format_title,
)
from meterhouse.orchestration.report.privacy import MIN_HOUSEHOLDS
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.clusters import (
    GROUP_COLUMNS,
    IS_CLUSTER,
    filter_by_group,
)
from meterhouse.orchestration.report.summaries.rewards import RewardResults

# This must hold for every `method` in results.reward_fits, so it names no training procedure.
INTRODUCTION = (
    "Heat is measured by UTCI, a “feels like” temperature that allows for humidity, wind and sun. "
    "For each cluster and season a model learns how much electricity homes choose to use at each "
    "degree, with the time of day held fixed: the reward curve. Its rise from mild to hot weather "
    "is the response to heat. Comparing seasons at the same heat separates a change in behaviour "
    "from a change in the weather."
)
UTCI_AXIS_LABEL = "UTCI (°C)"
MAX_SUBCLUSTERS = 12
UTCI_BIN_WIDTH_C = 3

type SeasonLegend = dict[str, LegendEntry]


def build_figures(tables: PublishedTables) -> SectionFigures:
    results = RewardResults.from_tables(tables)
    if results.shifts.is_empty():
        return SectionFigures()
    legend = build_season_legend(results.seasons)
    elements: list[Element] = [
        _build_verdict_table(results, list(legend)),
        *build_omitted_group_notes(tables.read_result("cluster_profiles")),
        *build_truncation_notes(
            len(results.seasons), MAX_SEASONS, "first and latest seasons", "results.reward_curves"
        ),
    ]
    for shift in results.shifts.filter(IS_CLUSTER).to_dicts():
        elements += _build_cluster_figures(shift, results, legend)
    elements += _build_subcluster_figures(results, legend)
    return SectionFigures(elements, _build_response_charts(results))


def build_curve_chart(
    title: str, curves: pl.DataFrame, legend: SeasonLegend, size: ChartSize
) -> Chart:
    """Return a chart of one group's reward `curves`, with a line for each season in `legend`."""
    lines = _build_season_lines(curves, legend, "optimal_kw")
    return build_line_chart(title, UTCI_AXIS_LABEL, LOAD_AXIS_LABEL, lines, size)


def _build_season_lines(rows: pl.DataFrame, legend: SeasonLegend, column: str) -> list[Line]:
    return [
        Line(legend_entry, rows.filter(season=season), "utci_c", column, UTCI_BIN_WIDTH_C)
        for season, legend_entry in legend.items()
    ]


def _build_response_charts(results: RewardResults) -> list[Chart]:
    points = []
    for shift in results.headline_shifts.to_dicts():
        is_reliable = FAILED_CHECK_BADGE not in results.collect_group_badges(shift)
        responses = filter_by_group(results.responses, shift).with_columns(is_reliable=is_reliable)
        points += [
            Point.from_row(format_group_name(shift), row, "response_kw", legend_entry)
            for season, legend_entry in build_season_legend(results.seasons, "dot").items()
            for row in responses.filter(season=season).to_dicts()
        ]
    x_label = "Rise in use from mild to hot weather (kW per home)"
    return [build_dot_plot("Response to heat", x_label, points)] if points else []


def _build_verdict_table(results: RewardResults, seasons: list[str]) -> HtmlTable:
    reference_season, *later_seasons = seasons
    rows = []
    for shift in results.shifts.to_dicts():
        responses = {
            row["season"]: row for row in filter_by_group(results.responses, shift).to_dicts()
        }
        utci_range = f"{shift['mild_utci_c']} to {shift['hot_utci_c']}"
        reference = responses.get(reference_season, {"response_kw": None})
        cells = {
            "Group": build_group_cell(shift, results.collect_group_badges(shift)),
            "Verdict": Cell(
                format_title(shift["verdict"]), shift["reason"].replace(": see reward_fits", "")
            ),
            UTCI_AXIS_LABEL: utci_range if responses else MISSING_VALUE,
            f"Rise in {format_name(reference_season)} (kW)": build_estimate_cell(
                reference, "response_kw", 2, signed=False
            ),
        }
        for season in later_seasons:
            response = responses.get(season, {"change_kw": None})
            cells[f"Change in {format_name(season)} (kW)"] = build_estimate_cell(
                response, "change_kw", 2
            )
        cells["Margin (kW)"] = format_number(shift["margin_kw"] if responses else None, 2)
        rows.append(cells)
    caption = (
        "Per home, with 90% intervals in small figures. A change smaller than the margin is too "
        f"small to matter. {describe_utci_basis(results.curves['basis'])}"
    )
    return HtmlTable("Did the response to heat change?", caption, rows, text_column_count=2)


def _compute_utci_histogram(curves: pl.DataFrame) -> pl.DataFrame:
    """Return `time_pct`, the share of each season in each UTCI bin, with 0 for an empty bin."""
    bin_center = pl.col("utci_c") // UTCI_BIN_WIDTH_C * UTCI_BIN_WIDTH_C + UTCI_BIN_WIDTH_C // 2
    bins = curves.group_by("season", bin_center).agg(pl.sum("observations"))
    observations = pl.col("observations").fill_null(0)
    return (
        bins.select(pl.col("season").unique())
        .join(bins.select(pl.col("utci_c").unique()), how="cross")
        .join(bins, ["season", "utci_c"], "left")
        .with_columns(time_pct=100 * observations / observations.sum().over("season"))
    )


def _build_cluster_charts(curves: pl.DataFrame, legend: SeasonLegend) -> list[Chart]:
    """Return the UTCI histogram, reward curve and empirical curve, then their changes."""
    # A degree with few observations could disclose a single household.
    empirical_kw = pl.when(pl.col("observations") >= MIN_HOUSEHOLDS).then("empirical_kw")
    curves = curves.with_columns(
        empirical_kw=empirical_kw,
        empirical_kw_low=empirical_kw - pl.col("empirical_kw_se"),
        empirical_kw_high=empirical_kw + pl.col("empirical_kw_se"),
    )
    max_kw = curves.select(pl.max_horizontal(pl.max("^(optimal|empirical)_kw(_high)?$"))).item()
    x_limits = curves.select(low=pl.min("utci_c") - 2, high=pl.max("utci_c") + 2).row(0)
    histogram = _compute_utci_histogram(curves)
    histogram_label = f"Time in each {UTCI_BIN_WIDTH_C} °C band (%)"
    panels = [
        ("The weather", histogram_label, "percentage points", histogram, "time_pct", 0),
        ("Reward curve", LOAD_AXIS_LABEL, "kW per home", curves, "optimal_kw", max_kw),
        ("As metered", LOAD_AXIS_LABEL, "kW per home", curves, "empirical_kw", max_kw),
    ]
    reference_season, *later_seasons = legend
    later_legend = {season: legend[season] for season in later_seasons}
    level_charts, change_charts = [], []
    for title, y_label, unit, rows, column, max_value in panels:
        lines = _build_season_lines(rows, legend, column)
        level_charts.append(
            build_line_chart(
                title,
                UTCI_AXIS_LABEL,
                y_label,
                lines,
                included_y_values=[max_value],
                x_limits=x_limits,
            )
        )
        changes = (
            rows.filter(pl.col("season").is_in(later_seasons))
            .join(rows.filter(season=reference_season), "utci_c", suffix="_reference")
            .with_columns(change=pl.col(column) - pl.col(f"{column}_reference"))
        )
        if len(changes):
            change_charts.append(
                build_line_chart(
                    f"{title}, less the reference",
                    UTCI_AXIS_LABEL,
                    f"Change ({unit})",
                    _build_season_lines(changes, later_legend, "change"),
                    y_scale="around_zero",
                    # A minimum range prevents autoscaling from magnifying a negligible change.
                    included_y_values=[-max_value / 4, max_value / 4],
                    x_limits=x_limits,
                )
            )
    return level_charts + change_charts


def _build_cluster_figures(
    shift: Row, results: RewardResults, legend: SeasonLegend
) -> list[Element]:
    name = format_group_name(shift)
    unsuccessful_fits = filter_by_group(results.fits, shift).filter(pl.col("status") != "ok")
    notes: list[Element] = [
        Note(f"{name} has no curve for {format_name(season)}. {format_sentence(reason or '')}")
        for season, reason in unsuccessful_fits.select("season", "reason").iter_rows()
    ]
    curves = filter_by_group(results.curves, shift)
    if curves.is_empty():
        return notes
    title = f"{name}: {shift['name']} ({shift['homes']:,} homes)"
    caption = (
        "The reward curve's band is its 90% interval. The metered curve mixes heat with the time "
        f"of day, and its band is one standard error. {describe_utci_basis(curves['basis'])}"
    )
    charts = _build_cluster_charts(curves, legend)
    return [Figure(title, caption, charts, results.collect_group_badges(shift)), *notes]


def _build_subcluster_figures(results: RewardResults, legend: SeasonLegend) -> list[Element]:
    fitted = results.shifts.filter(~IS_CLUSTER).join(results.curves, GROUP_COLUMNS, "semi")
    largest_shifts = (
        fitted.top_k(MAX_SUBCLUSTERS, by=["homes", *GROUP_COLUMNS]).sort(GROUP_COLUMNS).to_dicts()
    )
    if not largest_shifts:
        return []
    charts = [
        build_curve_chart(
            f"{format_group_name(shift)}: {shift['verdict']}",
            filter_by_group(results.curves, shift),
            legend,
            "third",
        )
        for shift in largest_shifts
    ]
    badges = sorted(
        {badge for shift in largest_shifts for badge in results.collect_group_badges(shift)}
    )
    basis = describe_utci_basis(results.curves["basis"])
    caption = f"Bands are 90% intervals. Each chart has its own scale. {basis}"
    return [
        Figure("The sub-clusters' reward curves", caption, charts, badges),
        *build_truncation_notes(
            len(fitted), MAX_SUBCLUSTERS, "largest sub-clusters", "results.reward_curves"
        ),
    ]
