"""Descriptive statistics and a display name for each cluster and sub-cluster.

Each `assigned` argument has meter_id, cluster_id, subcluster_id, is_newcomer and profile_season.
"""

from collections.abc import Sequence

import polars as pl
from scipy import stats

from meterhouse.ml.clustering.tables import GROUP_KEY
from meterhouse.ml.core.datasets import BLOCKS_PER_DAY, IS_GROUPING_WEEK, SeasonDataset
from meterhouse.ml.core.results import INTERVAL_LEVEL

STRONG_HEAT_UTCI_C = 32
BLOCK_NAMES = ("night", "early morning", "morning", "afternoon", "early evening", "late evening")
# Consumption is named high above this multiple of the study's mean, and low below its reciprocal.
HIGH_CONSUMPTION_RATIO = 1.25
HOUSEHOLD_VARIABLES = ("daily_kwh", "strong_heat_share", "price_per_kwh")

IS_PROFILED = pl.col("profile_season").is_not_null()


def compute_block_means(seasons: Sequence[SeasonDataset]) -> pl.DataFrame:
    """Return meter_id, season, block, and mean power in all weeks (kw) and holdout (holdout_kw)."""
    kw = pl.col("kw").cast(pl.Float64)
    return pl.concat(
        data.blocks.with_columns(holdout_kw=pl.when(~IS_GROUPING_WEEK).then(kw))
        .group_by("meter_id", "block")
        .agg(kw.mean(), pl.mean("holdout_kw"))
        .sort("meter_id", "block")
        .with_columns(season=pl.lit(data.season.name))
        .collect(engine="streaming")
        for data in seasons
    )


def add_profile_season(
    households: pl.DataFrame,
    members: pl.DataFrame,
    seasons: Sequence[SeasonDataset],
    block_means: pl.DataFrame,
) -> pl.DataFrame:
    """Add to `households` the season in which each is profiled, or null if it is not profiled.

    If the dataset has the training data, the training households `members` are profiled on it.
    Otherwise every household is profiled, in its first season with sub-daily readings.
    """
    observed = block_means.select("meter_id", "season").unique(maintain_order=True)
    is_in_dataset = pl.col("placed_in_season").is_in([data.season.name for data in seasons])
    present_members = members.filter(is_in_dataset).join(observed, "meter_id", "semi")
    if len(present_members) == len(members):
        return households.with_columns(
            profile_season=pl.when(~pl.col("is_newcomer")).then("placed_in_season")
        )
    first_seasons = observed.unique("meter_id", keep="first").rename({"season": "profile_season"})
    return households.join(first_seasons, "meter_id", "left", maintain_order="left")


def compute_daily_shapes(assigned: pl.DataFrame, block_means: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of results.cluster_shapes."""
    shapes = (
        _add_cluster_level_rows(assigned)
        .join(block_means, "meter_id", maintain_order="left")
        .group_by(*GROUP_KEY, "season", "block")
        .agg(pl.mean("kw"), standard_error=pl.std("kw") / pl.len().sqrt(), homes=pl.len())
        .sort(*GROUP_KEY, "season", "block")
    )
    critical_values = stats.t.ppf((1 + INTERVAL_LEVEL) / 2, shapes["homes"].to_numpy() - 1)
    half_width = pl.col("standard_error") * pl.Series(critical_values)
    return shapes.with_columns(kw_low=pl.col("kw") - half_width, kw_high=pl.col("kw") + half_width)


def summarize_variables(
    assigned: pl.DataFrame, seasons: Sequence[SeasonDataset], block_means: pl.DataFrame
) -> pl.DataFrame:
    """Return the rows of results.cluster_variables."""
    profiled, value = assigned.filter(IS_PROFILED), pl.col("value")
    values = _collect_household_variables(profiled, seasons, block_means)
    percentiles = (
        value.quantile(percent / 100, "linear").alias(f"p{percent}")
        for percent in (10, 25, 50, 75, 90)
    )
    return (
        _add_cluster_level_rows(profiled.select("meter_id", *GROUP_KEY))
        .join(values, "meter_id", maintain_order="left")
        .group_by(*GROUP_KEY, "variable")
        .agg(*percentiles, homes=pl.len(), mean=value.mean())
        .sort(*GROUP_KEY, "variable")
    )


def build_group_profiles(
    assigned: pl.DataFrame,
    block_means: pl.DataFrame,
    variables: pl.DataFrame,
    cooling: pl.DataFrame,
) -> pl.DataFrame:
    """Return the rows of results.cluster_profiles, without stability and is_reliable.

    `variables` is the output of `summarize_variables`, and `cooling` is results.cooling.
    """
    ownership = cooling.select("meter_id", "has_ac_at_reference").unique("meter_id")
    households = _add_cluster_level_rows(assigned)
    sizes = (
        households.join(ownership, "meter_id", "left")
        .group_by(GROUP_KEY)
        .agg(
            homes=pl.len(),
            newcomers=pl.sum("is_newcomer"),
            ac_share=pl.col("has_ac_at_reference").filter(IS_PROFILED).mean(),
        )
    )
    profiled_blocks = households.filter(IS_PROFILED).join(
        block_means, left_on=["meter_id", "profile_season"], right_on=["meter_id", "season"]
    )
    peaks = (
        profiled_blocks.group_by(*GROUP_KEY, "block")
        .agg(pl.mean("kw"))
        .sort("block")
        .group_by(GROUP_KEY)
        .agg(peak_block=pl.col("block").get(pl.col("kw").arg_max()))
    )
    means = variables.group_by(GROUP_KEY).agg(
        pl.col("mean").filter(variable=name).first().alias(name) for name in HOUSEHOLD_VARIABLES
    )
    return (
        sizes.join(peaks, GROUP_KEY, "left", nulls_equal=True)
        .join(means, GROUP_KEY, "left", nulls_equal=True)
        .with_columns(name=_format_group_name(profiled_blocks.select(24 * pl.mean("kw")).item()))
        .sort(GROUP_KEY)
    )


def _add_cluster_level_rows(households: pl.DataFrame) -> pl.DataFrame:
    """Return each row twice: with a null subcluster_id for the whole cluster, and unchanged."""
    return pl.concat([households.with_columns(subcluster_id=pl.lit(None, pl.Int32)), households])


def _collect_household_variables(
    profiled: pl.DataFrame, seasons: Sequence[SeasonDataset], block_means: pl.DataFrame
) -> pl.DataFrame:
    """Return meter_id, variable and value, for each of `profiled` in its profile_season."""
    frames = []
    for data in seasons:
        season_name = data.season.name
        households = data.households.join(
            profiled.filter(profile_season=season_name), "meter_id", "semi"
        )
        heat_stress = data.weather_blocks.group_by("area_id").agg(
            strong_heat_share=(pl.col("utci_c") > STRONG_HEAT_UTCI_C).mean()
        )
        consumption = (
            block_means.filter(season=season_name)
            .group_by("meter_id")
            .agg(daily_kwh=24 * pl.mean("kw"))
        )
        household_values = (
            households.join(heat_stress, "area_id", "left")
            .join(consumption, "meter_id", "left")
            .unpivot(HOUSEHOLD_VARIABLES, index="meter_id")
        )
        # A household variable takes precedence over an area variable of the same name.
        areas = data.areas.join(household_values, "variable", "anti")
        area_values = households.join(areas, "area_id").select(household_values.columns)
        frames += [household_values, area_values]
    return pl.concat(frames, how="vertical_relaxed").drop_nulls().sort("meter_id")


def _format_group_name(mean_daily_kwh: float | None) -> pl.Expr:
    """Return a name such as "high use, afternoon peak, 62% AC", relative to `mean_daily_kwh`."""
    ratio = pl.col("daily_kwh") / mean_daily_kwh
    level = (
        pl.when(ratio > HIGH_CONSUMPTION_RATIO)
        .then(pl.lit("high"))
        .when(ratio < 1 / HIGH_CONSUMPTION_RATIO)
        .then(pl.lit("low"))
        .otherwise(pl.lit("medium"))
    )
    peak = pl.col("peak_block").replace_strict(range(BLOCKS_PER_DAY), BLOCK_NAMES)
    ac_share = pl.format("{}% AC", (100 * pl.col("ac_share")).round().cast(pl.Int32))
    name = pl.concat_str(
        level + " use", peak + " peak", ac_share, separator=", ", ignore_nulls=True
    )
    return pl.when(ratio.is_not_null()).then(name)
