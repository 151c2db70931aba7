"""Features: the smoothed residual of each series and block, on working and non-working days.

Features are causal: none depends on a later date, and none identifies the date.
"""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.severity.config import SeverityConfig
from meterhouse.ml.severity.dataset import RESIDUAL_COLUMNS

MAX_FEATURE_AGE = "14d"
FEATURES_PER_SERIES = 2 * BLOCKS_PER_DAY
MONTH_FOLD_COUNT = 4

MONTH = pl.col("date").dt.truncate("1mo")
MONTH_FOLD = pl.col("date").dt.month() % MONTH_FOLD_COUNT
"""The cross-validation fold of `date`. All days of a month are in the same fold."""


def list_feature_names(series_names: Sequence[str]) -> list[str]:
    """Return each series' feature names: the blocks of working days, then of non-working days."""
    return [
        f"{series_name}:{day_type}:{residual_column}"
        for series_name in series_names
        for day_type in ("working", "non_working")
        for residual_column in RESIDUAL_COLUMNS
    ]


def list_series_names(days: pl.DataFrame) -> list[str]:
    """Return the sorted names of the series that have a non-null feature in `days`."""
    return sorted(
        {column.name.split(":")[0] for column in days if ":" in column.name and column.count() > 0}
    )


def build_feature_matrix(days: pl.DataFrame, series_names: Sequence[str]) -> np.ndarray:
    """Return the features of `series_names`, with NaN where a series is stale or absent."""
    feature_names = list_feature_names(series_names)
    features = np.full((len(days), len(feature_names)), np.nan)
    for index, name in enumerate(feature_names):
        if name in days:
            features[:, index] = days[name].to_numpy()
    return features


def drop_features(days: pl.DataFrame) -> pl.DataFrame:
    """Return `days` without the columns that `add_features` added."""
    return days.drop("^.*:.*$")


def add_features(
    days: pl.DataFrame, residuals: pl.DataFrame, config: SeverityConfig
) -> pl.DataFrame:
    """Return `days` with features, sorted by area_id and date. Days off do not update features."""
    group_keys = ["area_id", "series", "is_working_day"]
    smoothed = (
        residuals.filter(~pl.col("is_day_off"))
        .sort("date")
        .with_columns(
            _smooth_residual(pl.col(name), config.half_life_days).over(group_keys)
            for name in RESIDUAL_COLUMNS
        )
    )
    days = days.sort("area_id", "date", maintain_order=True)
    for series_name in residuals["series"].unique().sort():
        feature_names = iter(list_feature_names([series_name]))
        for is_working_day in (True, False):
            features = smoothed.filter(series=series_name, is_working_day=is_working_day).select(
                "area_id",
                "date",
                *(pl.col(name).alias(next(feature_names)) for name in RESIDUAL_COLUMNS),
            )
            days = days.join_asof(
                features, on="date", by="area_id", tolerance=MAX_FEATURE_AGE, check_sortedness=False
            )
    return days


def add_intraday_features(
    partial_days: pl.DataFrame, residuals: pl.DataFrame, config: SeverityConfig
) -> pl.DataFrame:
    """Return `partial_days` with features from the first `completed_blocks` blocks of each date.

    The later blocks take their features from the previous date.
    """
    current = add_features(partial_days, residuals, config)
    previous = add_features(
        partial_days.select("area_id", pl.col("date") - timedelta(1)), residuals, config
    )
    return current.with_columns(
        pl.when(pl.col("completed_blocks") > index % BLOCKS_PER_DAY)
        .then(name)
        .otherwise(previous[name])
        for index, name in enumerate(list_feature_names(list_series_names(current)))
    )


def _smooth_residual(residual: pl.Expr, half_life_days: float) -> pl.Expr:
    # The median removes a one-day outlier, such as a power cut, before it enters the average.
    median = pl.when(residual.is_not_null()).then(residual.rolling_median(3, min_samples=1))
    return median.ewm_mean(half_life=half_life_days).forward_fill()
