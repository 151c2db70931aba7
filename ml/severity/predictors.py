"""The boosted learners, the controls, and `Predictor`, which wraps any learner or control.

The boosted learners are the paper's, with residual features and ordinal targets. Controls use no
meter data: a learner is useful only if its error is lower than theirs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from meterhouse.ml.core.results import INTERVAL_TAIL
from meterhouse.ml.severity.config import LEVEL_COUNT, MAX_LEVEL
from meterhouse.ml.severity.features import build_feature_matrix, drop_features, list_series_names
from meterhouse.ml.severity.ordinal import OrdinalLearner, list_crisis_areas
from meterhouse.ml.severity.tables import PROBABILITY_COLUMNS

LIGHTGBM_PARAMETERS: dict[str, Any] = {
    "reg_alpha": 0.7,
    "reg_lambda": 0.7,
    "learning_rate": 0.07,
    "n_jobs": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
HISTOGRAM_PARAMETERS: dict[str, Any] = {"max_leaf_nodes": 30, "learning_rate": 0.07}
XGBOOST_PARAMETERS: dict[str, Any] = {"max_depth": 6, "subsample": 0.8, "n_jobs": 1}

# Adjacent days are highly correlated, so more rows, bins or rounds only increase the run time.
MAX_BOOSTING_ROWS = 4_000
BIN_COUNT = 32
BOOSTING_ROUNDS = 40
MIN_LEAF_SIZE = 30
STACK_FOLD_COUNT = 3

MIN_TRAINING_DAYS = 28
PRE_CRISIS_WINDOW = pl.duration(days=60)


class Learner(Protocol):
    def predict_probabilities(self, days: pl.DataFrame) -> np.ndarray:
        """Return shape (len(days), LEVEL_COUNT), with NaN in rows that cannot be predicted."""


@dataclass(frozen=True)
class CumulativeClassifier:
    """Ordinal classification by one binary classifier of `level > k`, with k as first feature."""

    classifier: Any

    @classmethod
    def fit(cls, classifier: Any, features: np.ndarray, levels: np.ndarray) -> Self:
        # `level > -1` is always true and `level > 5` never is, so both classes always occur.
        sentinel_rows = np.column_stack([[-1, MAX_LEVEL], features[[0, 0]]])
        expanded = np.vstack([_expand_by_threshold(features), sentinel_rows])
        targets = np.append(levels.repeat(MAX_LEVEL), [0, 0]) > expanded[:, 0]
        return cls(classifier.fit(expanded, targets.astype(int)))

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        exceedance = self.classifier.predict_proba(_expand_by_threshold(features))[:, 1]
        monotone = np.minimum.accumulate(exceedance.astype(float).reshape(-1, MAX_LEVEL), axis=1)
        return np.diff(1 - monotone, prepend=0, append=1)


@dataclass(frozen=True)
class LightGbmLearner:
    """A cumulative LightGBM classifier on the features of all areas."""

    series_names: list[str]
    classifier: CumulativeClassifier

    @classmethod
    def fit(cls, days: pl.DataFrame, seed: int) -> Self:
        sample, series_names = _subsample_days(days, seed), list_series_names(days)
        features = build_feature_matrix(sample, series_names)
        return cls(series_names, _fit_lightgbm(features, sample["label_level"].to_numpy(), seed))

    def predict_probabilities(self, days: pl.DataFrame) -> np.ndarray:
        return self.classifier.predict_probabilities(build_feature_matrix(days, self.series_names))


@dataclass(frozen=True)
class StackedLearner:
    """LightGBM and histogram-boosting regressors of the level, under an XGBoost classifier."""

    series_names: list[str]
    fold_regressors: list[list[Any]]
    """The two base regressors of each inner fold. Predictions are averaged over the folds."""
    meta_classifier: CumulativeClassifier

    @classmethod
    def fit(cls, days: pl.DataFrame, seed: int) -> Self:
        sample, series_names = _subsample_days(days, seed), list_series_names(days)
        # Histogram boosting rejects an all-NaN column, so missing residuals are imputed as zero.
        features = np.nan_to_num(build_feature_matrix(sample, series_names))
        levels = sample["label_level"].to_numpy()
        # Folds are whole weeks: adjacent days would leak labels into the meta-classifier's input.
        folds = sample["date"].to_physical().to_numpy() // 7 % STACK_FOLD_COUNT
        fold_regressors, out_of_fold_estimates = [], np.zeros((len(sample), 2))
        for is_holdout in (folds == index for index in np.unique(folds)):
            regressors = _fit_base_regressors(features[~is_holdout], levels[~is_holdout], seed)
            out_of_fold_estimates[is_holdout] = _estimate_levels(regressors, features[is_holdout])
            fold_regressors.append(regressors)
        booster = XGBClassifier(
            **XGBOOST_PARAMETERS,
            n_estimators=BOOSTING_ROUNDS,
            monotone_constraints=(-1, 1, 1),
            random_state=seed,
        )
        meta_classifier = CumulativeClassifier.fit(booster, out_of_fold_estimates, levels)
        return cls(series_names, fold_regressors, meta_classifier)

    def predict_probabilities(self, days: pl.DataFrame) -> np.ndarray:
        features = np.nan_to_num(build_feature_matrix(days, self.series_names))
        estimates = [_estimate_levels(regressors, features) for regressors in self.fold_regressors]
        return self.meta_classifier.predict_probabilities(np.mean(estimates, axis=0))


@dataclass(frozen=True)
class ConstantControl:
    """The label frequencies of each area, or pooled ones for other areas. Predicts their median."""

    area_frequencies: dict[str, np.ndarray]
    pooled_frequencies: np.ndarray

    @classmethod
    def fit(cls, days: pl.DataFrame, seed: int) -> Self:
        return cls.fit_with_baseline(_select_crisis_period(days), seed)

    @classmethod
    def fit_with_baseline(cls, days: pl.DataFrame, seed: int) -> Self:
        groups = days.select("area_id", "label_level").group_by("area_id")
        frequencies = {area_id: _compute_label_frequencies(rows) for (area_id,), rows in groups}
        return cls(frequencies, _compute_label_frequencies(days))

    def predict_probabilities(self, days: pl.DataFrame) -> np.ndarray:
        pooled = self.pooled_frequencies
        return np.array([self.area_frequencies.get(area_id, pooled) for area_id in days["area_id"]])


@dataclass(frozen=True)
class CalendarControl:
    """A cumulative LightGBM classifier on the month, the day of the month and the weekday."""

    classifier: CumulativeClassifier

    @classmethod
    def fit(cls, days: pl.DataFrame, seed: int) -> Self:
        sample = _subsample_days(_select_crisis_period(days), seed)
        features = _build_calendar_features(sample)
        return cls(_fit_lightgbm(features, sample["label_level"].to_numpy(), seed))

    def predict_probabilities(self, days: pl.DataFrame) -> np.ndarray:
        return self.classifier.predict_probabilities(_build_calendar_features(days))


type FitFunction = Callable[[pl.DataFrame, int], Learner]
"""Takes labelled days with features, and a random seed."""

LEARNERS: dict[str, FitFunction] = {
    "ordinal": OrdinalLearner.fit,
    "stack": StackedLearner.fit,
    "lightgbm": LightGbmLearner.fit,
}
CONTROLS: dict[str, FitFunction] = {
    "constant": ConstantControl.fit,
    "constant_with_baseline": ConstantControl.fit_with_baseline,
    "calendar": CalendarControl.fit,
}


@dataclass(frozen=True)
class Predictor:
    """A fitted learner or control, with a fallback for the rows that it cannot predict."""

    learner: Learner
    fallback: ConstantControl
    crisis_area_ids: list[str]

    @classmethod
    def fit(cls, model_name: str, days: pl.DataFrame, seed: int) -> Self | None:
        """Fit `model_name` on `days` except days off. Return None below `MIN_TRAINING_DAYS`."""
        days = days.filter(~pl.col("is_day_off"))
        if days["date"].n_unique() < MIN_TRAINING_DAYS:
            return None
        with threadpool_limits(1):
            learner = (LEARNERS | CONTROLS)[model_name](days, seed)
        return cls(learner, ConstantControl.fit_with_baseline(days, seed), list_crisis_areas(days))

    def predict(self, days: pl.DataFrame) -> pl.DataFrame:
        """Return `days` with the prediction columns and `basis` instead of the features."""
        probabilities = self.learner.predict_probabilities(days)
        has_no_readings = np.isnan(build_feature_matrix(days, list_series_names(days))).all(axis=1)
        is_fallback = np.isnan(probabilities[:, 0]) | has_no_readings
        if is_fallback.any():
            fallback_days = days.filter(is_fallback)
            probabilities[is_fallback] = self.fallback.predict_probabilities(fallback_days)
        basis = np.select(
            [has_no_readings, is_fallback, days["area_id"].is_in(self.crisis_area_ids).to_numpy()],
            ["no_readings", "no_signal", "own_labels"],
            "other_areas",
        )
        predictions = build_prediction_columns(probabilities)
        return drop_features(days).with_columns(*predictions, basis=pl.Series(basis))


def build_prediction_columns(probabilities: np.ndarray) -> pl.DataFrame:
    """Return `probabilities`, their interval, and their median, which minimises absolute error."""
    cumulative = probabilities.cumsum(axis=1)
    return pl.DataFrame(probabilities, schema=PROBABILITY_COLUMNS, orient="row").with_columns(
        pl.Series(f"predicted_level{suffix}", (cumulative < quantile).sum(axis=1), pl.Int8)
        for suffix, quantile in (("", 0.5), ("_low", INTERVAL_TAIL), ("_high", 1 - INTERVAL_TAIL))
    )


def _expand_by_threshold(features: np.ndarray) -> np.ndarray:
    """Repeat each row of `features` for each threshold k from 0 to 4, and prepend k."""
    thresholds = np.tile(np.arange(MAX_LEVEL), len(features))
    return np.column_stack([thresholds, features.repeat(MAX_LEVEL, axis=0)])


def _subsample_days(days: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return at most `MAX_BOOSTING_ROWS` rows. Baseline rows are less likely to be sampled."""
    key_scale = 1 + 3 * days["is_baseline"].to_numpy()
    sort_keys = np.random.default_rng(seed).random(len(days)) * key_scale
    return days[np.sort(sort_keys.argsort()[:MAX_BOOSTING_ROWS])]


def _fit_lightgbm(features: np.ndarray, levels: np.ndarray, seed: int) -> CumulativeClassifier:
    booster = LGBMClassifier(
        **LIGHTGBM_PARAMETERS, n_estimators=BOOSTING_ROUNDS, max_bin=BIN_COUNT, random_state=seed
    )
    return CumulativeClassifier.fit(booster, features, levels)


def _fit_base_regressors(features: np.ndarray, levels: np.ndarray, seed: int) -> list[Any]:
    return [
        LGBMRegressor(
            **LIGHTGBM_PARAMETERS,
            n_estimators=BOOSTING_ROUNDS,
            max_bin=BIN_COUNT,
            min_child_samples=MIN_LEAF_SIZE,
            random_state=seed,
        ).fit(features, levels),
        HistGradientBoostingRegressor(
            **HISTOGRAM_PARAMETERS,
            max_iter=BOOSTING_ROUNDS,
            max_bins=BIN_COUNT,
            min_samples_leaf=MIN_LEAF_SIZE,
            random_state=seed,
        ).fit(features, levels),
    ]


def _estimate_levels(regressors: list[Any], features: np.ndarray) -> np.ndarray:
    return np.column_stack([regressor.predict(features) for regressor in regressors])


def _select_crisis_period(days: pl.DataFrame) -> pl.DataFrame:
    """Return post-baseline `days` from `PRE_CRISIS_WINDOW` before the first label above 0.

    Years of zero labels would weaken a control. If there are no such days, return all of `days`.
    """
    onset_date = pl.col("date").filter(pl.col("label_level") > 0).min()
    period = days.filter(~pl.col("is_baseline"), pl.col("date") >= onset_date - PRE_CRISIS_WINDOW)
    return period if len(period) else days


def _compute_label_frequencies(days: pl.DataFrame) -> np.ndarray:
    return np.bincount(days["label_level"].to_numpy(), minlength=LEVEL_COUNT) / len(days)


def _build_calendar_features(days: pl.DataFrame) -> np.ndarray:
    dates = pl.col("date").dt
    return days.select(month=dates.month(), day=dates.day(), weekday=dates.weekday()).to_numpy()
