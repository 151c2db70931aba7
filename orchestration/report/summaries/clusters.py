"""Findings of the clusters stage, and the groups (clusters and sub-clusters) that are visible."""

import polars as pl

from meterhouse.orchestration.report.formatting import Row, collect_badges, format_group_name
from meterhouse.orchestration.report.privacy import MIN_HOUSEHOLDS
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.finding import Finding

MAX_CLUSTERS = 12
MAX_CLUSTER_FINDINGS = 4
GROUP_COLUMNS = ["cluster_id", "subcluster_id"]
IS_CLUSTER = pl.col("subcluster_id").is_null()
# Households assigned after the fit do not contribute to a group's statistics.
IS_SMALL_GROUP = pl.col("homes") - pl.col("newcomers") < MIN_HOUSEHOLDS


def select_visible_groups(profiles: pl.DataFrame, is_public: bool) -> pl.DataFrame:
    """Return the rows of `profiles` for the owner, or if `is_public` those for the page.

    The page has the MAX_CLUSTERS largest clusters and their sub-clusters, except small groups.
    If one sub-cluster is small its siblings are suppressed too, as subtraction would disclose it.
    """
    if not is_public:
        return profiles.sort(GROUP_COLUMNS)
    is_split = (~IS_CLUSTER).sum().over("cluster_id") > 1
    has_small_group = IS_SMALL_GROUP.any().over("cluster_id")
    groups = profiles.filter(~IS_SMALL_GROUP, IS_CLUSTER | (is_split & ~has_small_group))
    largest_clusters = (
        groups.filter(IS_CLUSTER).sort(-pl.col("homes"), "cluster_id").head(MAX_CLUSTERS)
    )
    return groups.join(largest_clusters, "cluster_id", "semi").sort(GROUP_COLUMNS)


def filter_by_group(rows: pl.DataFrame, group: Row) -> pl.DataFrame:
    """Return the `rows` that have the cluster_id and subcluster_id of `group`."""
    return rows.filter(pl.col(column).eq_missing(group[column]) for column in GROUP_COLUMNS)


def build_findings(tables: PublishedTables) -> list[Finding]:
    profiles = tables.read_result("cluster_profiles")
    visible = select_visible_groups(profiles, tables.is_public).filter(IS_CLUSTER)
    if visible.is_empty():
        return []
    cluster_count, household_count = (
        profiles.filter(IS_CLUSTER).select(pl.len(), pl.sum("homes")).row(0)
    )
    if cluster_count == 1:
        headline = f"The {household_count:,} homes form a single cluster:"
        return [Finding(headline, f"{visible['name'][0]}.", collect_badges(visible.to_dicts()))]
    by_size = visible.sort(-pl.col("homes"), "cluster_id")
    largest_clusters = tables.truncate_if_public(by_size, MAX_CLUSTER_FINDINGS).sort("cluster_id")
    return [
        Finding(
            f"The {household_count:,} homes fall into {cluster_count:,} clusters.",
            "AC is the share of homes that cool.",
        ),
        *map(_describe_cluster, largest_clusters.to_dicts()),
    ]


def _describe_cluster(cluster: Row) -> Finding:
    detail = f"{format_group_name(cluster)} has {cluster['homes']:,} homes: {cluster['name']}."
    return Finding(detail=detail, badges=collect_badges([cluster]))
