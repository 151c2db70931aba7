"""The tables and checks of the clusters stage."""

import polars as pl

from meterhouse.ml.core.results import CheckSpec, Column, TableSchema, build_interval_columns

GROUP_KEY = ["cluster_id", "subcluster_id"]
_GROUP_COLUMNS: dict[str, Column] = {
    "cluster_id": (pl.Int32, "The cluster."),
    "subcluster_id": (pl.Int32, "The sub-cluster, or NULL for the whole cluster."),
}

CLUSTERS = TableSchema(
    "clusters",
    "One row per assigned household: its cluster, and its sub-cluster by time of use.",
    {
        "meter_id": (pl.String, "The household's meter."),
        "cluster_id": (pl.Int32, "From 1. A cluster that persists through a refit keeps its id."),
        "subcluster_id": (pl.Int32, "From 1 in each cluster. It persists like `cluster_id`."),
        "is_newcomer": (
            pl.Boolean,
            "True if it was not in the training data, and was assigned to the nearest centroid.",
        ),
        "placed_in_season": (pl.String, "The first season whose readings were used to assign it."),
        "is_reliable": (pl.Boolean, "False if its cluster failed a check of this stage."),
        "is_fitted_on_all_seasons": (
            pl.Boolean,
            "The `all_seasons` setting. If false, the rewards stage excludes the training weeks.",
        ),
    },
)

LEFT_OUT = TableSchema(
    "clusters_left_out",
    "One row per household that could not be assigned in any season.",
    {
        "meter_id": (pl.String, "The household's meter."),
        "reason": (
            pl.String,
            "In its latest season: no_sub_daily_readings, too_few_days, no_use or no_weather.",
        ),
    },
)

PROFILES = TableSchema(
    "cluster_profiles",
    "One row per cluster and sub-cluster, with statistics of its training households.",
    {
        **_GROUP_COLUMNS,
        "name": (pl.String, "A display name, such as 'high use, afternoon peak, 62% AC'."),
        "homes": (pl.Int32, "Number of households in the group, including `newcomers`."),
        "newcomers": (pl.Int32, "Number of households that were not in the training data."),
        "daily_kwh": (pl.Float64, "Mean daily consumption per household."),
        "peak_block": (pl.Int32, "The four-hour block of peak load: 0 is 00:00-04:00, up to 5."),
        "ac_share": (
            pl.Float64,
            "Fraction of classified households that cool in the reference season.",
        ),
        "strong_heat_share": (pl.Float64, "Fraction of four-hour blocks above 32 C UTCI."),
        "price_per_kwh": (pl.Float64, "Mean electricity price."),
        "stability": (
            pl.Float64,
            "Mean Jaccard index with the best-matching group when subsamples are reclustered. "
            "1 means identical. NULL if there was no split.",
        ),
        "is_reliable": (pl.Boolean, "False if the group failed a check of this stage."),
    },
)

VARIABLES = TableSchema(
    "cluster_variables",
    "One row per group and variable: its distribution over the group's training households.",
    {
        **_GROUP_COLUMNS,
        "variable": (pl.String, "daily_kwh, strong_heat_share, price_per_kwh or an area variable."),
        "homes": (pl.Int32, "Number of households with a value."),
        "mean": (pl.Float64, "Mean over those households."),
        "p10": (pl.Float64, "10th percentile."),
        "p25": (pl.Float64, "25th percentile."),
        "p50": (pl.Float64, "The median."),
        "p75": (pl.Float64, "75th percentile."),
        "p90": (pl.Float64, "90th percentile."),
    },
)

SHAPES = TableSchema(
    "cluster_shapes",
    "One row per group, season and four-hour block: the mean daily load profile.",
    {
        **_GROUP_COLUMNS,
        "season": (pl.String, "The season's name in study.toml."),
        "block": (pl.Int32, "Local time: 0 is 00:00-04:00, up to 5."),
        **build_interval_columns("kw", "Mean power per household.", "the households"),
        "homes": (pl.Int32, "Number of households with readings."),
    },
)

COUNTS = TableSchema(
    "cluster_counts",
    "One row per candidate number of clusters or sub-clusters, with its scores.",
    {
        "cluster_id": (pl.Int32, "The cluster being split, or NULL for the whole study."),
        "groups": (pl.Int32, "The candidate number of groups."),
        "silhouette": (pl.Float64, "Mean silhouette coefficient, from -1 to 1."),
        "chance_silhouette": (pl.Float64, "Mean silhouette of Gaussian data of equal covariance."),
        "beats_chance": (
            pl.Boolean,
            "True if `silhouette` exceeds `chance_silhouette` by two standard deviations and by "
            "0.05, and the density is low between every two groups.",
        ),
        "is_chosen": (pl.Boolean, "True for the number used. All false if there was no split."),
    },
)

ASSIGNMENT_COVERAGE = CheckSpec(
    "clusters_most_homes_placed",
    CLUSTERS,
    "At least half of the households are assigned to a cluster. See `reason` in "
    "results.clusters_left_out. If it fails, add the missing sub-daily readings or weather, or "
    "lower min_days under [clusters].",
)
GROUP_SIZE = CheckSpec(
    "clusters_large_enough",
    PROFILES,
    "Every cluster and sub-cluster has the minimum number of training households. See `homes` and "
    "`newcomers` in results.cluster_profiles. If it fails, lower or remove count or subclusters "
    "under [clusters].",
)
GROUP_STABILITY = CheckSpec(
    "clusters_stable",
    PROFILES,
    "Every cluster and sub-cluster recurs in subsamples, with a mean Jaccard index of at least "
    "0.6. See `stability` in results.cluster_profiles. If it fails, set count or subclusters under "
    "[clusters] to a number with `beats_chance` in results.cluster_counts, or to 1.",
)
HOLDOUT_R_SQUARED = CheckSpec(
    "clusters_hold_on_unseen_weeks",
    PROFILES,
    "In the holdout weeks, group means predict households' daily profiles better than the study's "
    "mean does. Compare `kw` between groups in results.cluster_shapes. If it fails, the groups fit "
    "noise: lower or remove count or subclusters under [clusters], or lengthen the first season.",
)

TABLES: tuple[TableSchema, ...] = (CLUSTERS, LEFT_OUT, PROFILES, VARIABLES, SHAPES, COUNTS)
CHECKS: tuple[CheckSpec, ...] = (
    ASSIGNMENT_COVERAGE,
    GROUP_SIZE,
    GROUP_STABILITY,
    HOLDOUT_R_SQUARED,
)
