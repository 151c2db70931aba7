"""A small chart for each model stage, displayed on its main table in the Dagster UI."""

import base64
from collections.abc import Callable

import polars as pl

from meterhouse.orchestration.report.charts.canvas import Chart, build_season_legend
from meterhouse.orchestration.report.figures import (
    clusters,
    cooling,
    counterfactual,
    rewards,
    severity,
)
from meterhouse.orchestration.report.formatting import (
    describe_utci_basis,
    format_group_name,
    format_title,
)
from meterhouse.orchestration.report.privacy import MIN_HOUSEHOLDS
from meterhouse.orchestration.report.summaries.clusters import (
    IS_CLUSTER,
    filter_by_group,
    select_visible_groups,
)
from meterhouse.orchestration.report.summaries.cooling import compute_cooling_shares
from meterhouse.orchestration.report.summaries.counterfactual import MAX_PHASES, select_latest_month

type TableReader = Callable[[str], pl.DataFrame]


def _build_cooling_chart(read_table: TableReader) -> Chart | None:
    seasons = compute_cooling_shares(read_table("results.cooling_seasons"), MIN_HOUSEHOLDS)
    return cooling.build_share_chart(seasons.to_dicts()) if len(seasons) else None


def _build_clusters_chart(read_table: TableReader) -> Chart | None:
    groups = select_visible_groups(read_table("results.cluster_profiles"), is_public=True)
    shapes = read_table("results.cluster_shapes")
    if groups.is_empty() or shapes.is_empty():
        return None
    return clusters.build_overview_chart(groups, shapes, shapes["season"][0])


def _build_rewards_chart(read_table: TableReader) -> Chart | None:
    fits = read_table("results.reward_fits").filter(IS_CLUSTER, status="ok")
    if fits.is_empty():
        return None
    largest_group = fits.sort("homes", "cluster_id", descending=[True, False]).row(0, named=True)
    curves = filter_by_group(read_table("results.reward_curves"), largest_group)
    shifts = filter_by_group(read_table("results.behaviour_shifts"), largest_group)
    seasons = list(dict.fromkeys([*shifts["reference_season"], *curves["season"]]))
    title = (
        f"{format_group_name(largest_group)}'s reward curve. {describe_utci_basis(curves['basis'])}"
    )
    return rewards.build_curve_chart(title, curves, build_season_legend(seasons), "half")


def _build_counterfactual_chart(read_table: TableReader) -> Chart | None:
    impacts = read_table("results.impacts").filter(scope="study").drop_nulls("change_pct")
    if impacts.is_empty():
        return None
    phases = impacts.filter(period_kind="phase")["period"].unique(maintain_order=True)
    label = pl.format("{} {}", "building_class", "commodity").map_elements(format_title, pl.String)
    periods = [*phases[:MAX_PHASES], *select_latest_month(impacts)]
    return counterfactual.build_change_chart(impacts.with_columns(label=label), periods)


def _build_severity_chart(read_table: TableReader) -> Chart | None:
    days = read_table("results.severity_daily")
    return severity.build_overview_chart(days) if days["predicted_level"].count() else None


_PREVIEWS = {
    "cooling": ("results.cooling", _build_cooling_chart),
    "clusters": ("results.clusters", _build_clusters_chart),
    "rewards": ("results.reward_curves", _build_rewards_chart),
    "counterfactual": ("results.impacts", _build_counterfactual_chart),
    "severity": ("results.severity_daily", _build_severity_chart),
}


def render_preview(stage_name: str, read_table: TableReader) -> tuple[str, str] | None:
    """Return the name of the stage's main table, and Markdown with an embedded PNG chart.

    `read_table` takes a qualified table name. The result is None if the stage has no chart or data.
    """
    if stage_name not in _PREVIEWS:
        return None
    table_name, build_chart = _PREVIEWS[stage_name]
    if (chart := build_chart(read_table)) is None:
        return None
    image = base64.b64encode(chart.render_png()).decode()
    return table_name, f"![A chart of {table_name}](data:image/png;base64,{image})"
