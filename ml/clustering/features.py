"""Feature extraction, scaling and weighting: the spaces in which households are clustered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats
from scipy.linalg import orth

from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.inputs import HouseholdSeries
from meterhouse.ml.clustering.partitioning import (
    SELECTION_SAMPLE_SIZE,
    PartitionTask,
    find_min_mode_distance,
    select_cluster_count,
)
from meterhouse.ml.clustering.reservoir import Embedder, fit_embedder, generate_weights

# A smaller relative standard deviation is rounding error, which standardising would amplify.
MIN_RELATIVE_STD = 1e-5
# Clipping prevents one outlier from dominating a variable.
MAX_Z_SCORE = 5

PAPER_VARIANCE_SHARES = {"dynamic": 0.5, "static": 0.5}
MAX_VARIABLE_SHARE = 1 / 8
MIN_STATIC_SHARE_FOR_SELECTION = 1 / 3
RELEVANCE_P_VALUE = 0.001
# Adjacent modes are scaled to this distance. A unimodal feature has a standard deviation of 1.
TARGET_MODE_DISTANCE = 8
# Level, heat response and climate are down-weighted if their standard deviations are below these:
# 10%, 0.5% per degree and 3 C.
MIN_SUMMARY_STDS = np.array([0.1, 0.005, 3])

type RawFeatures = dict[str, np.ndarray]
"""An unscaled matrix of shape (households, columns) for each feature set of `ScaledFeatures`."""


@dataclass(frozen=True)
class Scaler:
    """Standardises each column, then weights the columns to a total variance of 1."""

    mean: np.ndarray
    std: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, relative_weights: np.ndarray | None = None) -> Self:
        """Fit on `values`, ignoring NaN. `relative_weights` defaults to equal weights."""
        masked = np.ma.masked_invalid(values.astype(float))
        mean, std = masked.mean(axis=0).filled(0), masked.std(axis=0).filled(0)
        has_variance = std > MIN_RELATIVE_STD * np.abs(masked).max(axis=0).filled(0)
        weights = has_variance * (1.0 if relative_weights is None else relative_weights)
        total_variance = np.sum(weights**2 * np.isfinite(values).mean(axis=0))
        return cls(mean, np.where(has_variance, std, 1), weights / np.sqrt(total_variance or 1))

    def compute_z_scores(self, values: np.ndarray) -> np.ndarray:
        """Return clipped z-scores. NaN is imputed with the mean, which favours no cluster."""
        return np.nan_to_num((values - self.mean) / self.std).clip(-MAX_Z_SCORE, MAX_Z_SCORE)

    def transform(self, values: np.ndarray) -> np.ndarray:
        return self.compute_z_scores(values) * self.weights


@dataclass(frozen=True)
class ScaledFeatures:
    """Four feature sets with a row per household. Each has variance 1 on the training data."""

    dynamic: np.ndarray
    """The embedding of consumption and UTCI."""
    static: np.ndarray
    """AC ownership, price and the area variables."""
    timing: np.ndarray
    """The embedding of consumption alone, centred on each household's mean."""
    summary: np.ndarray
    """Consumption level, heat response and climate."""
    static_variable_count: float
    """The number of static variables with a nonzero weight."""
    variance_shares: dict[str, float]
    """Each feature set's fraction of the variance in the cluster space."""

    def build_cluster_space(self) -> np.ndarray:
        """Return the feature sets, weighted by `variance_shares`."""
        shares = self.variance_shares
        return np.hstack(
            [getattr(self, name) * np.sqrt(share) for name, share in shares.items() if share]
        )

    def build_subcluster_space(self) -> np.ndarray:
        """Return features in which timing has half of the variance.

        Consumption, UTCI and each static variable have equal shares of the other half.
        """
        dynamic_share = 2 / (2 + self.static_variable_count)
        dynamic = self.dynamic * np.sqrt(dynamic_share)
        return np.hstack([self.timing, dynamic, self.static * np.sqrt(1 - dynamic_share)])

    def build_selection_space(self, daily_profiles: np.ndarray) -> np.ndarray:
        """Return the features on which the cluster count is selected.

        The daily shape is reserved for sub-clusters, so `dynamic` is projected onto the directions
        that covary with the mean consumption and mean UTCI of `daily_profiles`.
        """
        means = daily_profiles.mean(axis=1)
        scaled_means = Scaler.fit(means).transform(means)
        # A binary variable makes any data bimodal, so one or two static variables are excluded.
        includes_static = self.variance_shares["static"] >= MIN_STATIC_SHARE_FOR_SELECTION
        return replace(
            self,
            dynamic=self.dynamic @ orth(self.dynamic.T @ scaled_means),
            static=self.static * includes_static,
        ).build_cluster_space()

    def build_cluster_task(
        self, daily_profiles: np.ndarray, config: ClusterConfig
    ) -> PartitionTask:
        """Return the task that partitions these households into clusters."""
        return PartitionTask(
            points=self.build_cluster_space(),
            selection_points=self.build_selection_space(daily_profiles),
            cluster_count=config.count,
            max_count=config.max_count,
            min_size=config.compute_min_cluster_size(len(daily_profiles)),
            seed=config.seed,
        )


@dataclass(frozen=True)
class FeatureExtractor:
    """The fitted embedders, scalers and weights that map households to `ScaledFeatures`."""

    variable_names: Sequence[str]
    embedders: dict[str, Embedder]
    scalers: dict[str, Scaler]
    variance_shares: dict[str, float]

    @classmethod
    def fit(
        cls,
        series: HouseholdSeries,
        static: np.ndarray,
        variable_names: Sequence[str],
        config: ClusterConfig,
    ) -> tuple[Self, RawFeatures]:
        """Return the fitted extractor and the raw features of the training households.

        `static` has a row for each household of `series`, and a column for each variable name.
        """
        rng = np.random.default_rng(config.seed)
        summary = series.compute_summary_features()
        embedders, raw_features = {}, {"static": static, "summary": summary}
        for name, channels in series.iterate_network_inputs():
            weights = generate_weights(config.reservoir_units, len(channels), rng)
            embedders[name], raw_features[name] = fit_embedder(weights, channels, config.components)
        scalers = {name: Scaler.fit(raw_features[name]) for name in embedders}
        daily_profiles = series.compute_daily_profiles()
        min_size = config.compute_min_cluster_size(len(static))
        summary_weights = _compute_summary_weights(summary, min_size)
        scalers["summary"] = Scaler.fit(summary, summary_weights)
        variable_weights = compute_variable_weights(variable_names)
        if not config.paper_balance:
            load_profiles = daily_profiles[:, :, 0]
            daily_shapes = load_profiles - load_profiles.mean(axis=1, keepdims=True)
            targets = np.hstack([summary[:, :2], daily_shapes])
            variable_weights *= select_relevant_variables(static, variable_names, targets)
        scalers["static"] = Scaler.fit(static, variable_weights)
        extractor = cls(variable_names, embedders, scalers, PAPER_VARIANCE_SHARES.copy())
        if config.paper_balance:
            return extractor, raw_features
        shares = compute_variance_shares(extractor._static_variable_count)
        extractor = replace(extractor, variance_shares=shares)
        if config.count and shares["summary"]:
            summary_variance = float(summary_weights @ summary_weights)
            extractor = extractor._add_timing_if_needed(
                raw_features, daily_profiles, summary_variance, config
            )
        return extractor, raw_features

    @property
    def selected_variables(self) -> list[str]:
        """The static variables with a nonzero weight."""
        weights = self.scalers["static"].weights
        return [self.variable_names[index] for index in np.flatnonzero(weights > 0).tolist()]

    def extract_features(self, series: HouseholdSeries, static: np.ndarray) -> RawFeatures:
        """Return the unscaled features of the households in `series`."""
        embeddings = {
            name: self.embedders[name].transform(channels)
            for name, channels in series.iterate_network_inputs()
        }
        return embeddings | {"static": static, "summary": series.compute_summary_features()}

    def scale_features(self, raw_features: RawFeatures) -> ScaledFeatures:
        return ScaledFeatures(
            **{name: scaler.transform(raw_features[name]) for name, scaler in self.scalers.items()},
            static_variable_count=self._static_variable_count,
            variance_shares=self.variance_shares,
        )

    @property
    def _static_variable_count(self) -> float:
        weights = compute_variable_weights(self.variable_names)[self.scalers["static"].weights > 0]
        return round(float(weights @ weights), 6)

    def _add_timing_if_needed(
        self,
        raw_features: RawFeatures,
        daily_profiles: np.ndarray,
        summary_variance: float,
        config: ClusterConfig,
    ) -> Self:
        """Give timing part of the summary share if `config.count` exceeds the selected count."""
        rows = _sample_rows(len(daily_profiles))
        sample = self.scale_features({name: values[rows] for name, values in raw_features.items()})
        task = sample.build_cluster_task(daily_profiles[rows], config)
        if select_cluster_count(task) >= (config.count or 1):
            return self
        timing_variance = _compute_mode_scale(sample.timing, task.min_size) ** 2
        scale = self.variance_shares["summary"] / (summary_variance + timing_variance)
        shares = {"summary": scale * summary_variance, "timing": scale * timing_variance}
        return replace(self, variance_shares=self.variance_shares | shares)


def compute_variance_shares(static_variable_count: float) -> dict[str, float]:
    """Return each feature set's share of the variance.

    Four or more static variables give the paper's shares. With fewer, `summary` has the remainder.
    """
    static = min(MAX_VARIABLE_SHARE * static_variable_count, PAPER_VARIANCE_SHARES["static"])
    dynamic = max(static, MAX_VARIABLE_SHARE)
    return {"dynamic": dynamic, "static": static, "summary": 1 - dynamic - static}


def compute_variable_weights(variable_names: Sequence[str]) -> np.ndarray:
    """Return weights under which all brackets of a distribution count as one variable."""
    prefixes = _list_prefixes(variable_names)
    return np.array([prefixes.count(prefix) ** -0.5 for prefix in prefixes])


def select_relevant_variables(
    static: np.ndarray, variable_names: Sequence[str], targets: np.ndarray
) -> np.ndarray:
    """Return a mask of the columns of `static` that are rank-correlated with any of `targets`.

    P-values are Bonferroni-corrected. The brackets of a distribution are selected together.
    """
    ranks = [stats.rankdata(values, axis=0, nan_policy="omit") for values in (static, targets)]
    static_scores, target_scores = (Scaler.fit(values).compute_z_scores(values) for values in ranks)
    # Under independence, a rank correlation times the root of the sample size is standard normal.
    sample_sizes = np.isfinite(static).sum(axis=0).clip(1)
    z_scores = np.abs(static_scores.T @ target_scores).max(axis=1) / np.sqrt(sample_sizes)
    prefixes = np.array(_list_prefixes(variable_names))
    has_same_prefix = prefixes[:, None] == prefixes
    p_values = 2 * stats.norm.sf(z_scores) * targets.shape[1] * has_same_prefix.sum(axis=1)
    return (has_same_prefix & (p_values < RELEVANCE_P_VALUE)).any(axis=1)


def _list_prefixes(variable_names: Sequence[str]) -> list[str]:
    """Return each name without its bracket: "income_share" for "income_share:low"."""
    return [name.partition(":")[0] or name for name in variable_names]


def _sample_rows(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(row_count)[:SELECTION_SAMPLE_SIZE]


def _compute_mode_scale(points: np.ndarray, min_size: int) -> float:
    """Return the factor that scales the modes of unit-variance `points` to the target distance."""
    rows = _sample_rows(len(points))
    # Half the minimum size, so that a small mode is still found if it loses boundary points.
    min_mode_size = max(2, min_size * len(rows) // len(points) // 2)
    distance = find_min_mode_distance(points[rows], min_mode_size)
    return max(1, TARGET_MODE_DISTANCE / distance) if distance else 1


def _compute_summary_weights(summary: np.ndarray, min_size: int) -> np.ndarray:
    """Return column weights that favour multimodal features.

    Ward linkage splits along the largest variance, which must not be a unimodal consumption level
    if another feature has distinct modes.
    """
    z_scores = Scaler.fit(summary).compute_z_scores(summary)
    weights = [_compute_mode_scale(column[:, None], min_size) for column in z_scores.T]
    return np.minimum(weights, summary.std(axis=0) / MIN_SUMMARY_STDS)
