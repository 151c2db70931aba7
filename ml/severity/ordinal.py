"""The default learner: per-area inverse regression, calibrated by an ordered logit.

A crisis is a single event, so its hundreds of days have a small effective sample size, and trees
overfit it. This learner regresses each feature on the level and inverts the regression by
generalised least squares, which weights directions by their signal-to-noise ratio.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy import optimize, special

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.severity.config import LEVEL_COUNT, MAX_LEVEL
from meterhouse.ml.severity.features import (
    FEATURES_PER_SERIES,
    MONTH_FOLD,
    MONTH_FOLD_COUNT,
    build_feature_matrix,
    list_feature_names,
    list_series_names,
)

MIN_CRISIS_DAYS = 14
# The baseline's zero labels are assumed, not measured, so their total weight is this many days.
BASELINE_WEIGHT_DAYS = 30
# Variance added to a series' mean residual and to its daily shape, as multiples of the observed
# variance. The mean shifts whenever a building or a meter changes, and shifts accumulate.
MEAN_VARIANCE_INFLATION = 2.0
SHAPE_VARIANCE_INFLATION = 1.0
# Added to each likelihood, to bound the influence of an outlying label, such as a storm's.
LIKELIHOOD_FLOOR = 1e-4

# The threshold is high because each series has 14 tests. A random walk rarely exceeds it, but can.
MIN_T_STATISTIC = 5.0
MIN_MONTH_COUNT = 8
MIN_DAYS_PER_MONTH = 10
_WALK_TO_NOISE_RATIOS = np.geomspace(1e-3, 1e3, 13)


@dataclass(frozen=True)
class OrdinalLearner:
    """One `OrderedLogitModel` per area. A model is None where no series has a signal."""

    area_models: dict[str, OrderedLogitModel | None]
    pooled_model: OrderedLogitModel | None
    """The model of areas that are not in `area_models`."""

    @classmethod
    def fit(cls, days: pl.DataFrame, seed: int) -> Self:
        """Fit on the features and label_level of `days`. `seed` is unused."""
        days = days.filter(pl.col("area_id").is_in(list_crisis_areas(days)))
        area_models = {
            area_id: OrderedLogitModel.fit(area_days)
            for (area_id,), area_days in days.group_by("area_id")
        }
        return cls(area_models, OrderedLogitModel.fit(days))

    def predict_probabilities(self, days: pl.DataFrame) -> np.ndarray:
        """Return level probabilities, with NaN for rows that have no model or no features."""
        probabilities = np.full((len(days), LEVEL_COUNT), np.nan)
        for (area_id,), rows in days.with_row_index().group_by("area_id"):
            if model := self.area_models.get(area_id, self.pooled_model):
                probabilities[rows["index"].to_numpy()] = model.predict_probabilities(rows)
        return probabilities


@dataclass(frozen=True)
class OrderedLogitModel:
    """An `InverseRegression`, with an ordered logit fitted to its out-of-fold estimates."""

    series_names: list[str]
    regression: InverseRegression
    link_parameters: np.ndarray
    """The intercept, slope and log scale of the ordered logit."""

    @classmethod
    def fit(cls, days: pl.DataFrame) -> Self | None:
        """Fit on the series of `days` that pass `has_label_signal`. Return None if none does."""
        series_names = [name for name in list_series_names(days) if has_label_signal(days, name)]
        if not series_names:
            return None
        features = build_feature_matrix(days, series_names)
        levels = days["label_level"].to_numpy().astype(int)
        folds = days.select(MONTH_FOLD).to_numpy()[:, 0]
        estimates = np.full(len(days), np.nan)
        for is_holdout in (folds == index for index in range(MONTH_FOLD_COUNT)):
            regression = InverseRegression.fit(features[~is_holdout], levels[~is_holdout])
            estimates[is_holdout] = regression.estimate_levels(features[is_holdout])

        baseline_day_count = days.filter("is_baseline")["date"].n_unique()
        baseline_weight = BASELINE_WEIGHT_DAYS / max(baseline_day_count, BASELINE_WEIGHT_DAYS)
        weights = np.where(days["is_baseline"].to_numpy(), baseline_weight, 1)
        valid_rows = np.flatnonzero(~np.isnan(estimates))

        def compute_log_loss(link_parameters: np.ndarray) -> float:
            probabilities = _compute_ordered_logit(link_parameters, estimates[valid_rows])
            likelihoods = probabilities[np.arange(len(valid_rows)), levels[valid_rows]]
            return -weights[valid_rows] @ np.log(likelihoods + LIKELIHOOD_FLOOR) / weights.sum()

        bounds = [(None, None), (0, None), (-3, 1)]
        optimum = optimize.minimize(compute_log_loss, np.array([0.0, 1.0, 0.0]), bounds=bounds)
        return cls(series_names, InverseRegression.fit(features, levels), optimum.x)

    def predict_probabilities(self, days: pl.DataFrame) -> np.ndarray:
        """Return level probabilities, with NaN for rows that have no features."""
        estimates = self.regression.estimate_levels(build_feature_matrix(days, self.series_names))
        return _compute_ordered_logit(self.link_parameters, estimates)


@dataclass(frozen=True)
class InverseRegression:
    """The model `features = intercept + slope * level + noise`, with noise of `covariance`."""

    intercept: np.ndarray
    slope: np.ndarray
    covariance: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, levels: np.ndarray) -> Self:
        """Regress each column of `features` on `levels`, ignoring NaN."""
        is_valid = ~np.isnan(features)
        valid_counts = np.maximum(is_valid.sum(axis=0), 1)
        level_means = levels @ is_valid / valid_counts
        feature_means = np.nansum(features, axis=0) / valid_counts
        x, y = (levels[:, None] - level_means) * is_valid, np.nan_to_num(features - feature_means)
        slope = (x * y).sum(axis=0) / np.maximum((x * x).sum(axis=0), 1e-9)
        scaled_errors = (y - slope * x) / np.sqrt(valid_counts)
        covariance = scaled_errors.T @ scaled_errors

        size = FEATURES_PER_SERIES
        for start in range(0, len(slope), size):
            series_covariance = covariance[start : start + size, start : start + size]
            mean_variance = series_covariance.mean()
            shape_variance = (series_covariance.trace() - size * mean_variance) / (size - 1)
            ridge = (SHAPE_VARIANCE_INFLATION * shape_variance + 1e-9) * np.eye(size)
            series_covariance += MEAN_VARIANCE_INFLATION * mean_variance + ridge
        return cls(feature_means - slope * level_means, slope, covariance)

    def estimate_levels(self, features: np.ndarray) -> np.ndarray:
        """Return each row's generalised least-squares level, from its non-NaN `features`."""
        levels = np.full(len(features), np.nan)
        is_valid = ~np.isnan(features) & (self.slope != 0)
        mask_ids = pl.DataFrame(is_valid).select(pl.struct(pl.all()).rank("dense")).to_numpy()[:, 0]
        for mask_id in np.unique(mask_ids):
            rows = np.flatnonzero(mask_ids == mask_id)
            mask = is_valid[rows[0]]
            if mask.any():
                weights = np.linalg.solve(self.covariance[np.ix_(mask, mask)], self.slope[mask])
                centred_features = features[np.ix_(rows, mask)] - self.intercept[mask]
                levels[rows] = centred_features @ weights / (weights @ self.slope[mask])
        return levels


def list_crisis_areas(days: pl.DataFrame) -> list[str]:
    """Return the sorted ids of areas with at least `MIN_CRISIS_DAYS` labels above 0."""
    counts = days.filter(pl.col("label_level") > 0)["area_id"].value_counts()
    return counts.filter(pl.col("count") >= MIN_CRISIS_DAYS)["area_id"].sort().to_list()


def has_label_signal(days: pl.DataFrame, series_name: str) -> bool:
    """Return whether the labels explain the series' features better than a random walk does.

    Any slow trend correlates spuriously with a crisis that has one peak, so the features must
    change when the labels do. For each day type, the tested contrasts are the mean over blocks
    and each block's difference from that mean.
    """
    # Monthly means average out labels that oscillate around a threshold from day to day.
    month_index = 12 * pl.col("date").dt.year() + pl.col("date").dt.month()
    monthly_means = (
        days.filter(pl.n_unique("date").over(month_index) >= MIN_DAYS_PER_MONTH)
        .group_by(month=month_index)
        .agg(pl.mean("label_level", *list_feature_names([series_name])))
        .drop_nulls()
        .sort("month")
        .to_numpy()
    )
    months, levels, features = monthly_means[:, 0], monthly_means[:, 1], monthly_means[:, 2:]
    if len(months) < MIN_MONTH_COUNT or np.ptp(levels) == 0:
        return False
    blocks = features.reshape(len(months), -1, BLOCKS_PER_DAY)
    day_means = blocks.mean(axis=2, keepdims=True)
    contrasts = np.concatenate([day_means, blocks - day_means], axis=2).reshape(len(months), -1)
    return bool(np.abs(compute_t_statistics(months, levels, contrasts)).max() > MIN_T_STATISTIC)


def compute_t_statistics(
    months: np.ndarray, levels: np.ndarray, contrasts: np.ndarray
) -> np.ndarray:
    """Return the t-statistic of the slope on `levels`, for each column of `contrasts`.

    Errors are a random walk over the indices `months` plus white noise, at the variance ratio
    with the maximum likelihood.
    """
    # Differencing removes the intercept. The covariance of the differences is diagonal for the walk
    # and tridiagonal for the noise, so one rotation diagonalises it at every variance ratio.
    differencing = np.diff(np.eye(len(months)), axis=0) / np.sqrt(np.diff(months))[:, None]
    noise_variances, rotation = np.linalg.eigh(differencing @ differencing.T)
    x, y = rotation.T @ differencing @ levels, rotation.T @ differencing @ contrasts
    weights = 1 / (noise_variances + _WALK_TO_NOISE_RATIOS[:, None])
    xx, xy = (weights @ x**2)[:, None], (weights * x) @ y
    variance = np.maximum(weights @ y**2 - xy**2 / xx, 1e-12) / (len(x) - 1)
    deviance = len(x) * np.log(variance) - np.log(weights).sum(axis=1, keepdims=True)
    return np.choose(deviance.argmin(axis=0), xy / np.sqrt(xx * variance))


def _compute_ordered_logit(link_parameters: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Return level probabilities. Cut points are equally spaced, so absent levels need no fit."""
    intercept, slope, log_scale = link_parameters
    cut_points = np.array([-np.inf, *np.arange(0.5, MAX_LEVEL), np.inf])
    location = intercept + slope * estimates[:, None]
    return np.diff(special.expit((cut_points - location) / np.exp(log_scale)))
