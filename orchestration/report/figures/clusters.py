"""Figures of the clusters stage: profiles, distinguishing variables and daily load shapes."""

from collections.abc import Sequence

import polars as pl

from meterhouse.orchestration.report.charts.canvas import (
    MAX_SEASONS,
    PALETTE,
    Chart,
    ChartSize,
    LegendEntry,
    build_season_legend,
)
from meterhouse.orchestration.report.charts.category_charts import Point, build_dot_plot
from meterhouse.orchestration.report.charts.line_charts import (
    HOUR_AXIS_LABEL,
    Line,
    build_line_chart,
)
from meterhouse.orchestration.report.elements import (
    Cell,
    Element,
    Figure,
    HtmlTable,
    Note,
    SectionFigures,
    build_suppression_notes,
    build_truncation_notes,
)
from meterhouse.orchestration.report.formatting import (
    Row,
    capitalize_first,
    collect_badges,
    describe_utci_basis,
    format_group_name,
    format_name,
    format_number,
    format_share,
    format_variable,
)
from meterhouse.orchestration.report.privacy import MIN_HOUSEHOLDS
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.clusters import (
    IS_CLUSTER,
    IS_SMALL_GROUP,
    MAX_CLUSTERS,
    filter_by_group,
    select_visible_groups,
)

INTRODUCTION = (
    "Homes are sorted into clusters by how they use electricity, the weather they live in and "
    "what is known of their area. A cluster may split again, by the timing of use, into "
    "sub-clusters. The names describe the average home, not every home."
)
LOAD_AXIS_LABEL = "Use (kW per home)"
MAX_VARIABLES = 6


def build_figures(tables: PublishedTables) -> SectionFigures:
    profiles = tables.read_result("cluster_profiles")
    groups = select_visible_groups(profiles, is_public=True)
    notes = build_omitted_group_notes(profiles)
    if groups.is_empty():
        return SectionFigures(notes)
    shapes = tables.read_result("cluster_shapes").filter(pl.col("homes") >= MIN_HOUSEHOLDS)
    seasons = tables.sort_periods(shapes["season"])
    elements = [
        _build_profile_table(groups),
        *notes,
        *_build_variable_figures(tables, groups.filter(IS_CLUSTER).to_dicts()),
    ]
    if not seasons:
        return SectionFigures(elements)
    elements += _build_load_shape_figures(groups, shapes, seasons)
    return SectionFigures(elements, [build_overview_chart(groups, shapes, seasons[0])])


def build_omitted_group_notes(profiles: pl.DataFrame) -> list[Note]:
    """Return notes on the `profiles` that are suppressed or exceed MAX_CLUSTERS."""
    cluster_count = len(profiles.filter(IS_CLUSTER, ~IS_SMALL_GROUP))
    return [
        *build_suppression_notes(len(profiles.filter(IS_SMALL_GROUP)), "group"),
        *build_truncation_notes(
            cluster_count, MAX_CLUSTERS, "largest clusters", "warehouse.duckdb"
        ),
    ]


def build_group_cell(group: Row, badges: list[str]) -> Cell:
    """Return a cell with the name of `group`, indented if it is a sub-cluster."""
    return Cell(
        format_group_name(group), badges=badges, is_indented=group["subcluster_id"] is not None
    )


def build_overview_chart(groups: pl.DataFrame, shapes: pl.DataFrame, season: str) -> Chart:
    """Return the daily load shapes in `season` of the largest clusters, one per palette colour."""
    largest_clusters = groups.filter(IS_CLUSTER).top_k(len(PALETTE), by="homes").sort("cluster_id")
    shapes = shapes.filter(season=season)
    cluster_shapes = [
        (LegendEntry(format_group_name(cluster), color), filter_by_group(shapes, cluster))
        for cluster, color in zip(largest_clusters.to_dicts(), PALETTE, strict=False)
    ]
    return _build_load_shape_chart(
        f"An average day in {format_name(season)}", cluster_shapes, "half"
    )


def _build_load_shape_chart(
    title: str, shapes: list[tuple[LegendEntry, pl.DataFrame]], size: ChartSize, max_kw: float = 0
) -> Chart:
    """Return a line for each frame in `shapes`, on a y axis that reaches at least `max_kw`."""
    block_midpoint = 4 * pl.col("block") + 2
    lines = [
        Line(
            legend_entry,
            rows.filter(pl.col("homes") >= MIN_HOUSEHOLDS).with_columns(hour=block_midpoint),
            "hour",
            "kw",
        )
        for legend_entry, rows in shapes
    ]
    return build_line_chart(
        title, HOUR_AXIS_LABEL, LOAD_AXIS_LABEL, lines, size, included_y_values=[max_kw]
    )


def _build_profile_table(groups: pl.DataFrame) -> HtmlTable:
    rows = [
        {
            "Group": build_group_cell(group, collect_badges([group])),
            "Description": capitalize_first(group["name"]),
            "Homes": format_number(group["homes"]),
            "Use (kWh a day)": format_number(group["daily_kwh"], 1),
            "Homes that cool": format_share(group["ac_share"]),
            "Stability": format_number(group["stability"], 2),
        }
        for group in groups.to_dicts()
    ]
    caption = (
        "AC is the share of homes that cool. Stability, from 0 to 1, is how well the group comes "
        "back when a sample of the homes is sorted again."
    )
    return HtmlTable("The clusters", caption, rows, text_column_count=2)


def _rank_variables(distributions: pl.DataFrame) -> pl.Series:
    """Return the variables by how well they separate the clusters.

    Consumption is always first. Income brackets, which are numerous and similar, are last.
    """
    separation = pl.col("mean").std() / (pl.max("p90") - pl.min("p10"))
    return (
        distributions.group_by("variable")
        .agg(separation=separation.fill_nan(0).fill_null(0))
        .sort(
            pl.col("variable") != "daily_kwh",
            pl.col("variable").str.starts_with("income_share:"),
            -pl.col("separation"),
            "variable",
        )["variable"]
    )


def _build_variable_figures(tables: PublishedTables, clusters: Sequence[Row]) -> list[Element]:
    cluster_ids = [cluster["cluster_id"] for cluster in clusters]
    unit_factor = pl.when(variable="strong_heat_share").then(100).otherwise(1)
    has_variation = (pl.max("p90") - pl.min("p10") > 1e-6 * pl.max("p90").abs()).over("variable")
    distributions = (
        tables.read_result("cluster_variables")
        .filter(
            IS_CLUSTER, pl.col("cluster_id").is_in(cluster_ids), pl.col("homes") >= MIN_HOUSEHOLDS
        )
        .with_columns(pl.col(pl.Float64) * unit_factor)
        .filter(has_variation)
    )
    variables = _rank_variables(distributions)
    charts = []
    for variable in variables.head(MAX_VARIABLES):
        points = [
            Point(
                format_group_name(row),
                row["p50"],
                row["p10"],
                row["p90"],
                inner_range=(row["p25"], row["p75"]),
            )
            for row in distributions.filter(variable=variable).sort("cluster_id").to_dicts()
        ]
        charts.append(
            build_dot_plot("", format_variable(variable), points, "third", include_zero=False)
        )
    if not charts:
        return []
    caption = (
        "The dot is the median home, the bar holds the middle half of the homes, and the line "
        "eight in ten. Prices and area variables are in the units of the study's own files. "
    )
    if "strong_heat_share" in variables.head(MAX_VARIABLES):
        bases = tables.run_query("select distinct basis from marts.weather_daily")["basis"]
        caption += describe_utci_basis(bases)
    return [
        Figure("What sets them apart", caption, charts, collect_badges(clusters)),
        *build_truncation_notes(
            len(variables), MAX_VARIABLES, "main variables", "results.cluster_variables"
        ),
    ]


def _build_subcluster_legend_entry(subcluster_id: int) -> LegendEntry:
    return LegendEntry(f"Sub-cluster {subcluster_id}", PALETTE[(subcluster_id - 1) % len(PALETTE)])


def _build_load_shape_figures(
    groups: pl.DataFrame, shapes: pl.DataFrame, seasons: list[str]
) -> list[Element]:
    """Return each cluster's load shape by season, and by sub-cluster in the reference season."""
    legend = build_season_legend(seasons)
    max_kw = shapes.select(pl.coalesce("kw_high", "kw").max()).item()
    reference_shapes = shapes.filter(season=seasons[0])
    season_charts, subcluster_charts = [], []
    for cluster in groups.filter(IS_CLUSTER).to_dicts():
        name, cluster_shapes = format_group_name(cluster), filter_by_group(shapes, cluster)
        season_shapes = [
            (entry, cluster_shapes.filter(season=season)) for season, entry in legend.items()
        ]
        season_charts.append(_build_load_shape_chart(name, season_shapes, "third", max_kw))
        subclusters = groups.filter(~IS_CLUSTER, cluster_id=cluster["cluster_id"])
        subcluster_shapes = [
            (
                _build_subcluster_legend_entry(row["subcluster_id"]),
                filter_by_group(reference_shapes, row),
            )
            for row in subclusters.head(len(PALETTE)).to_dicts()
        ]
        if len(subcluster_shapes) > 1:
            subcluster_charts.append(
                _build_load_shape_chart(
                    f"Within {name.lower()}", subcluster_shapes, "third", max_kw
                )
            )
    badges = collect_badges(groups.to_dicts())
    caption = "Means over four hours, each with its 90% interval as a band."
    elements: list[Element] = [
        Figure("An average day, season by season", caption, season_charts, badges),
        *build_truncation_notes(
            len(seasons), MAX_SEASONS, "first and latest seasons", "results.cluster_shapes"
        ),
    ]
    if subcluster_charts:
        title = f"The sub-clusters' day in {format_name(seasons[0])}"
        elements.append(Figure(title, caption, subcluster_charts, badges))
    return elements
