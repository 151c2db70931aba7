"""The weighted ensemble of one series: a spline, and five tree learners on spline residuals."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import polars as pl
import skops.io
import xgboost
from sklearn.ensemble import AdaBoostRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import ThreadpoolController

from meterhouse.ml.counterfactual.config import CounterfactualConfig, Recipe
from meterhouse.ml.counterfactual.covariates import READINGS_PER_DAY
from meterhouse.ml.counterfactual.cross_validation import (
    assign_folds,
    build_validation_table,
    combine_holdout_predictions,
    compute_member_weights,
    cross_validate_splines,
)
from meterhouse.ml.counterfactual.features import FeatureEncoder, build_paper_features

FOLD_COUNTS: dict[Recipe, int] = {"default": 5, "paper": 10}
LEARNER_NAMES = ("random_forest", "adaboost", "hist_boosting", "xgboost", "lightgbm")

_SKLEARN_LEARNER_NAMES = LEARNER_NAMES[:3]
_TRUSTED_SKOPS_TYPES = [
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
]
# Adjacent hours are strongly correlated, so a subsample trains nearly as well as all rows.
_MAX_TRAINING_ROWS = dict(zip(LEARNER_NAMES, (6000, 1500, 4000, 6000, 6000), strict=True))

_thread_controller = ThreadpoolController()

type Learners = dict[str, Any]
"""A regressor for each of `LEARNER_NAMES`."""


@dataclass(frozen=True)
class TargetScaler:
    """The members are trained on (consumption - `mean`) / `scale`."""

    mean: float
    scale: float
    is_nonnegative: bool

    def inverse_transform(self, scaled_values: np.ndarray) -> np.ndarray:
        """Return consumption, clipped at zero if the training target was never negative."""
        lower_bound = 0 if self.is_nonnegative else -np.inf
        return np.maximum(self.mean + self.scale * scaled_values, lower_bound)


@dataclass(frozen=True)
class EnsembleParameters:
    """The fitted values of an ensemble, except its tree learners."""

    recipe: Recipe
    scaler: TargetScaler
    spline_coefficients: list[list[float]]
    """Of the spline member and of the base spline. Empty for the `paper` recipe."""
    member_weights: list[float]


@dataclass(frozen=True)
class Ensemble:
    parameters: EnsembleParameters
    learners: Learners

    def predict(self, encoder: FeatureEncoder, steps: pl.DataFrame) -> np.ndarray:
        """Return the weighted mean of the members' predictions for `steps`."""
        parameters = self.parameters
        if parameters.recipe == "paper":
            predictions = _predict_learners(self.learners, build_paper_features(steps))
        else:
            coefficients = np.array(parameters.spline_coefficients, np.float32)
            predictions = _predict_default_members(
                self.learners,
                encoder.build_tree_features(steps),
                encoder.build_spline_features(steps) @ coefficients.T,
            )
        return parameters.scaler.inverse_transform(predictions) @ parameters.member_weights


def fit_ensemble(
    encoder: FeatureEncoder, steps: pl.DataFrame, config: CounterfactualConfig
) -> tuple[Ensemble, np.ndarray, pl.DataFrame]:
    """Return the ensemble for `steps["target"]`, its holdout predictions and validation rows."""
    target, recipe = steps["target"].to_numpy().astype(float), config.recipe
    scaler = TargetScaler(
        float(target.mean()), float(np.abs(target).mean()), bool(target.min() >= 0)
    )
    scaled_target = (target - scaler.mean) / scaler.scale
    trim_low, trim_high = np.quantile(target, [config.trim_share, 1 - config.trim_share])
    is_untrimmed = (trim_low <= target) & (target <= trim_high)
    # A step with few reporting meters has a higher variance, so it gets a lower weight.
    sample_weights = steps["reporting_share"].to_numpy() * is_untrimmed
    sample_weights /= sample_weights[sample_weights > 0].mean()
    folds = assign_folds(steps["local_date"], FOLD_COUNTS[recipe])
    holdout_masks = [folds == fold for fold in np.unique(folds)]
    paper_features = build_paper_features(steps)
    if recipe == "default":
        basis = encoder.build_spline_features(steps)
        tree_features = encoder.build_tree_features(steps)
        spline_coefficients = cross_validate_splines(
            basis, scaled_target, sample_weights, holdout_masks, READINGS_PER_DAY[encoder.grain]
        )

    member_names = LEARNER_NAMES if recipe == "paper" else (*LEARNER_NAMES, "spline")
    predictions = np.empty((len(target), len(member_names)))
    ridge_predictions = np.empty(len(target))
    # No fold trains on the placebo period, so a shock in it cannot widen its own interval.
    # The last iteration has an empty holdout set, and trains the final learners.
    for fold_index, is_holdout in enumerate([*holdout_masks, np.zeros(len(target), bool)]):
        is_train = ~(is_holdout | holdout_masks[0] & is_holdout.any()) & (sample_weights > 0)
        if recipe == "paper":
            features, learner_target = paper_features, scaled_target
        else:
            spline_predictions = basis @ spline_coefficients[fold_index]
            features = np.column_stack([tree_features, spline_predictions[:, 1]])
            learner_target = scaled_target - spline_predictions[:, 1]
        learners = _train_learners(
            features[is_train], learner_target[is_train], sample_weights[is_train], config
        )
        if is_holdout.any():
            predictions[is_holdout] = (
                _predict_learners(learners, features[is_holdout])
                if recipe == "paper"
                else _predict_default_members(
                    learners, tree_features[is_holdout], spline_predictions[is_holdout]
                )
            )
            ridge = make_pipeline(StandardScaler(), Ridge())
            ridge.fit(paper_features[is_train], target[is_train])
            ridge_predictions[is_holdout] = ridge.predict(paper_features[is_holdout])

    predictions, weighting = scaler.inverse_transform(predictions), config.learner_weighting
    parameters = EnsembleParameters(
        recipe,
        scaler,
        spline_coefficients=spline_coefficients[-1].T.tolist() if recipe == "default" else [],
        member_weights=compute_member_weights(target, predictions, weighting).tolist(),
    )
    predictions_by_member = dict(zip(member_names, predictions.T, strict=True))
    return (
        Ensemble(parameters, learners),
        combine_holdout_predictions(target, predictions, folds, weighting),
        build_validation_table(target, predictions_by_member, ridge_predictions, folds, weighting),
    )


def create_learners(recipe: Recipe, row_count: int, seed: int) -> Learners:
    """Return untrained learners, sized for `row_count` training rows.

    The paper gives no hyperparameters, so its recipe uses the libraries' defaults.
    """
    learners = {
        "random_forest": RandomForestRegressor(random_state=seed),
        "adaboost": AdaBoostRegressor(random_state=seed),
        "hist_boosting": HistGradientBoostingRegressor(random_state=seed),
        "xgboost": xgboost.XGBRegressor(random_state=seed, n_jobs=1),
        "lightgbm": lightgbm.LGBMRegressor(random_state=seed, n_jobs=1, verbose=-1),
    }
    if recipe == "paper":
        return learners
    min_leaf = int(np.clip(row_count // 200, 4, 25))
    tree = DecisionTreeRegressor(max_depth=4, max_features=0.3, min_samples_leaf=min_leaf)
    boosting = {"learning_rate": 0.15, "max_depth": 5}
    hyperparameters: dict[str, dict[str, Any]] = {
        "random_forest": {
            "n_estimators": 12,
            "max_features": 0.25,
            "max_samples": min(row_count // 2, 2400),
            "max_depth": 9,
            "min_samples_leaf": min_leaf // 2,
        },
        "adaboost": {"estimator": tree, "n_estimators": 10, "learning_rate": 0.3},
        "hist_boosting": {**boosting, "max_iter": 20, "max_bins": 31, "min_samples_leaf": min_leaf},
        "xgboost": {**boosting, "n_estimators": 30, "max_bin": 32, "min_child_weight": min_leaf},
        "lightgbm": {**boosting, "n_estimators": 40, "max_bin": 63, "min_child_samples": min_leaf},
    }
    return {name: learner.set_params(**hyperparameters[name]) for name, learner in learners.items()}


def save_learners(learners: Learners, directory: Path) -> None:
    """Write `learners` to `directory`, in formats that need no pickle."""
    sklearn_learners = {name: learners[name] for name in _SKLEARN_LEARNER_NAMES}
    skops.io.dump(sklearn_learners, directory / "sklearn.skops")
    learners["xgboost"].save_model(directory / "xgboost.ubj")
    learners["lightgbm"].save_model(directory / "lightgbm.txt")


def load_learners(directory: Path) -> Learners:
    """Return the learners that `save_learners` wrote to `directory`."""
    xgboost_learner = xgboost.XGBRegressor(n_jobs=1)
    xgboost_learner.load_model(directory / "xgboost.ubj")
    return skops.io.load(directory / "sklearn.skops", trusted=_TRUSTED_SKOPS_TYPES) | {
        "xgboost": xgboost_learner,
        "lightgbm": lightgbm.Booster(model_file=directory / "lightgbm.txt"),
    }


def _train_learners(
    features: np.ndarray,
    target: np.ndarray,
    sample_weights: np.ndarray,
    config: CounterfactualConfig,
) -> Learners:
    learners = create_learners(config.recipe, len(target), config.seed)
    rng = np.random.default_rng(config.seed)
    # Weights are applied as sampling probabilities, because scikit-learn bins weighted rows slowly.
    is_sampled = rng.random(len(target)) * np.median(sample_weights) < sample_weights
    sampled_indices = np.flatnonzero(is_sampled)
    with _thread_controller.limit(limits=1):
        for name, learner in learners.items():
            max_row_count = _MAX_TRAINING_ROWS[name] if config.recipe == "default" else None
            row_indices = rng.permutation(sampled_indices)[:max_row_count]
            learner.fit(features[row_indices], target[row_indices])
    return learners | {"lightgbm": learners["lightgbm"].booster_}


def _predict_learners(learners: Learners, features: np.ndarray) -> np.ndarray:
    """Return a column of predictions for each of `LEARNER_NAMES`."""
    with _thread_controller.limit(limits=1):
        return np.column_stack([learners[name].predict(features) for name in LEARNER_NAMES])


def _predict_default_members(
    learners: Learners, tree_features: np.ndarray, spline_predictions: np.ndarray
) -> np.ndarray:
    """Return the base spline plus each learner's predicted residual, then the spline member."""
    spline_member, base_spline = spline_predictions[:, :1], spline_predictions[:, 1:]
    residuals = _predict_learners(learners, np.hstack([tree_features, base_spline]))
    return np.hstack([base_spline + residuals, spline_member])
