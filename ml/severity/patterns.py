"""Working-day load profiles by level, their hour groups, and the actions that match them."""

from typing import get_args

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from meterhouse.ml.severity import tables
from meterhouse.ml.severity.config import HourGroup, SeverityConfig
from meterhouse.ml.severity.dataset import SeverityDataset
from meterhouse.ml.severity.features import MONTH

HOUR_GROUPS = get_args(HourGroup)
MIN_PATTERN_DAYS = 5

_PATTERN_KEYS = ["commodity", "building_class", "level"]
_HOUR_KEYS = [*_PATTERN_KEYS, "local_hour"]
_METER_COUNT = pl.col("meters").cast(pl.Float64)


def compute_patterns(levels: pl.DataFrame, dataset: SeverityDataset, seed: int) -> pl.DataFrame:
    """Return `tables.PATTERNS` over the working days in `levels` (area_id, date, level)."""
    area_hours = (
        dataset.hourly.lazy()
        .drop_nulls(["observed", "expected"])
        .rename({"scope_id": "area_id", "local_date": "date", "observed": "consumption"})
        .join(levels.lazy(), ["area_id", "date"])
    )
    calendar = dataset.calendar.lazy().select("hour_utc", "local_hour", date="local_date")
    occupant_hours = (
        dataset.scan_hot_water_per_occupant()
        .with_columns(meters=1)
        .join(calendar, "hour_utc")
        .join(levels.lazy(), ["area_id", "date"])
    )
    per_occupant = _compute_monthly_moments(occupant_hours, "occupant")
    per_meter = _compute_monthly_moments(area_hours, "meter")
    moments = pl.concat(
        [per_occupant, per_meter.join(per_occupant, _PATTERN_KEYS, "anti")], how="vertical_relaxed"
    )
    total_observed = _sum_over_meters(pl.col("consumption"))
    total_expected = _sum_over_meters(pl.col("expected"))
    changes = area_hours.group_by(_HOUR_KEYS).agg(
        change_pct=pl.when(total_expected > 0).then(100 * (total_observed / total_expected - 1)),
        days=pl.n_unique("date"),
    )
    patterns = (
        _compute_mean_and_std(moments, *_HOUR_KEYS, "per")
        .join(changes.collect(), _HOUR_KEYS, maintain_order="left")
        .filter(pl.max("days").over(_PATTERN_KEYS) >= MIN_PATTERN_DAYS)
    )
    hour_groups = _compute_hour_groups(moments, seed)
    return tables.PATTERNS.conform(
        patterns.join(hour_groups, _HOUR_KEYS, "left", maintain_order="left")
    )


def cluster_hours(monthly_profiles: pl.DataFrame, seed: int) -> pl.DataFrame | None:
    """Return the hour_group and two principal components of each of the 24 hours, by k-means.

    `monthly_profiles` has mean_use and sd_use, sorted by month and hour. Return None if there are
    fewer distinct hours than `HOUR_GROUPS`.
    """
    means, stds = (
        monthly_profiles[name].to_numpy().reshape(-1, 24).T for name in ("mean_use", "sd_use")
    )
    # Each month is normalised by its mean, so that winter has no more weight than summer.
    features = np.hstack([means, stds]) / np.tile(means.mean(axis=0), 2)
    if len(np.unique(features.round(6), axis=0)) < len(HOUR_GROUPS):
        return None
    components = PCA(2).fit_transform(features)
    cluster_ids = KMeans(len(HOUR_GROUPS), n_init=10, random_state=seed).fit_predict(components)
    cluster_means = np.bincount(cluster_ids, means.mean(axis=1)) / np.bincount(cluster_ids)
    cluster_ranks = cluster_means.argsort().argsort()
    return pl.DataFrame(
        {
            "hour_group": np.array(HOUR_GROUPS)[cluster_ranks[cluster_ids]],
            "component_1": components[:, 0],
            "component_2": components[:, 1],
        }
    )


def suggest_actions(patterns: pl.DataFrame, config: SeverityConfig) -> pl.DataFrame:
    """Return `tables.ACTIONS`: each of `config.rules` with the hour groups that it matches."""
    hour_groups = patterns.group_by(*_PATTERN_KEYS, "hour_group", maintain_order=True).agg(
        local_hours="local_hour"
    )
    is_hot_water = pl.col("commodity") == "hot_water"
    actions = (
        hour_groups.filter(
            pl.col("commodity").is_in(rule.commodities),
            pl.col("level").is_between(rule.from_level, rule.to_level),
            hour_group=rule.hour_group,
        )
        .with_columns(
            side=pl.lit(rule.side),
            action=pl.lit(rule.action),
            storage_c=pl.when(is_hot_water).then(rule.storage_c),
            circulation_c=pl.when(is_hot_water).then(rule.circulation_c),
        )
        .pipe(tables.ACTIONS.conform)
        for rule in config.rules
    )
    return pl.concat([tables.ACTIONS.schema.to_frame(), *actions]).sort(
        *_PATTERN_KEYS, "hour_group", maintain_order=True
    )


def _sum_over_meters(mean_per_meter: pl.Expr) -> pl.Expr:
    return (_METER_COUNT * mean_per_meter).sum()


def _compute_monthly_moments(hours: pl.LazyFrame, denominator: str) -> pl.DataFrame:
    """Return the count, sum and sum of squares of consumption, which is a mean over `meters`.

    Raw moments can be computed in streaming mode and added across months. `denominator` is the
    value of column `per`.
    """
    return (
        hours.group_by(*_HOUR_KEYS, MONTH)
        .agg(
            count=_METER_COUNT.sum(),
            total=_sum_over_meters(pl.col("consumption")),
            sum_of_squares=_sum_over_meters(pl.col("consumption") ** 2),
        )
        .with_columns(per=pl.lit(denominator))
        .collect(engine="streaming")
    )


def _compute_mean_and_std(moments: pl.DataFrame, *keys: str) -> pl.DataFrame:
    mean = pl.sum("total") / pl.sum("count")
    variance = pl.sum("sum_of_squares") / pl.sum("count") - mean**2
    return moments.group_by(keys).agg(mean_use=mean, sd_use=variance.clip(0).sqrt()).sort(keys)


def _compute_hour_groups(moments: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Apply `cluster_hours` to each pattern's months that have 24 hours and a positive mean."""
    month_keys = [*_PATTERN_KEYS, "date"]
    monthly_profiles = _compute_mean_and_std(moments, *month_keys, "local_hour").filter(
        pl.len().over(month_keys) == 24, pl.mean("mean_use").over(month_keys) > 0
    )
    frames = [
        rows.head(24).select(_HOUR_KEYS).hstack(clusters)
        for _, rows in monthly_profiles.group_by(_PATTERN_KEYS)
        if (clusters := cluster_hours(rows, seed)) is not None
    ]
    empty = tables.PATTERNS.schema.to_frame().select(*_HOUR_KEYS, "hour_group", "^component_.$")
    return pl.concat([empty, *frames], how="vertical_relaxed")
