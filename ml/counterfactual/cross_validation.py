"""Blocked cross-validation: folds, error metrics, ensemble weights and the ridge penalty."""

from typing import get_args

import numpy as np
import polars as pl
from scipy import linalg

from meterhouse.ml.counterfactual.config import Weighting

BLOCK_DAYS = 28
PLACEBO_DAYS = 2 * BLOCK_DAYS
MAPE_MIN_LOAD_SHARE = 0.05
"""MAPE excludes steps whose absolute consumption is below this share of the mean."""
PENALTIES_PER_DAILY_STEP = (0.1, 0.3, 1, 3, 10)
BASE_SPLINE_PENALTY_FACTOR = 5
"""The base spline has this multiple of the selected penalty, so the trees have residuals to fit."""


def assign_folds(dates: pl.Series, fold_count: int) -> np.ndarray:
    """Return the fold of each of `dates`.

    Fold 0 is the last eight weeks, so it is predicted from earlier data only: the placebo period.
    The 28-day blocks before it are assigned to the other folds in rotation.
    """
    day_numbers = dates.to_physical().to_numpy()
    age_days = day_numbers.max() - day_numbers
    return np.where(age_days < PLACEBO_DAYS, 0, 1 + age_days // BLOCK_DAYS % (fold_count - 1))


def compute_error_metrics(observed: np.ndarray, predictions: np.ndarray) -> dict[str, np.ndarray]:
    """Return each metric by name, with a value for each column of `predictions`."""
    residuals = observed[:, None] - predictions
    load = np.abs(observed)
    is_in_mape = load >= MAPE_MIN_LOAD_SHARE * load.mean()
    rmse = np.sqrt(np.mean(residuals**2, axis=0))
    with np.errstate(invalid="ignore", divide="ignore"):
        relative_errors = np.abs(residuals[is_in_mape]) / load[is_in_mape, None]
        return {
            "mae": np.abs(residuals).mean(axis=0),
            "rmse": rmse,
            "mape_pct": 100 * np.mean(relative_errors, axis=0),
            "cv_rmse_pct": 100 * rmse / load.mean(),
            "nmbe_pct": 100 * residuals.mean(axis=0) / load.mean(),
        }


def compute_member_weights(
    observed: np.ndarray, predictions: np.ndarray, weighting: Weighting
) -> np.ndarray:
    """Return a weight for each column of `predictions`: equal, or inverse to its error."""
    if weighting == "equal":
        return np.full(predictions.shape[1], 1 / predictions.shape[1])
    metric_name = "mape_pct" if weighting == "mape" else weighting
    inverse_errors = 1 / np.fmax(compute_error_metrics(observed, predictions)[metric_name], 1e-12)
    return inverse_errors / inverse_errors.sum()


def combine_holdout_predictions(
    observed: np.ndarray, predictions: np.ndarray, folds: np.ndarray, weighting: Weighting
) -> np.ndarray:
    """Return the weighted mean of `predictions`. Each fold's weights come from the other folds."""
    combined = np.empty(len(observed))
    for fold in np.unique(folds):
        is_holdout = folds == fold
        weights = compute_member_weights(observed[~is_holdout], predictions[~is_holdout], weighting)
        combined[is_holdout] = predictions[is_holdout] @ weights
    return combined


def build_validation_table(
    observed: np.ndarray,
    member_predictions: dict[str, np.ndarray],
    ridge_predictions: np.ndarray,
    folds: np.ndarray,
    weighting: Weighting,
) -> pl.DataFrame:
    """Return rows of results.counterfactual_validation, from out-of-fold predictions."""
    stacked = np.column_stack(list(member_predictions.values()))
    candidates = {("learner", name): values for name, values in member_predictions.items()}
    for name in get_args(Weighting):
        candidates["weighting", name] = combine_holdout_predictions(observed, stacked, folds, name)
    for member_index, name in enumerate(member_predictions):
        ablated = np.delete(stacked, member_index, axis=1)
        candidates["ablation", name] = combine_holdout_predictions(
            observed, ablated, folds, weighting
        )
    candidates["baseline", "ridge"] = ridge_predictions
    weights = compute_member_weights(observed, stacked, weighting)
    return pl.DataFrame(list(candidates), ["test", "model"], orient="row").with_columns(
        weight=np.pad(weights, (0, len(candidates) - len(weights)), constant_values=np.nan),
        **compute_error_metrics(observed, np.column_stack(list(candidates.values()))),
    )


def solve_ridge(gram: np.ndarray, moments: np.ndarray, penalty: float) -> np.ndarray:
    """Return ridge coefficients from `gram` (X'X) and `moments` (X'y), which folds can share."""
    factor = linalg.cho_factor(gram + penalty * np.eye(len(gram)), check_finite=False)
    return linalg.cho_solve(factor, moments, check_finite=False)


def cross_validate_splines(
    basis: np.ndarray,
    target: np.ndarray,
    sample_weights: np.ndarray,
    holdout_masks: list[np.ndarray],
    readings_per_day: int,
) -> list[np.ndarray]:
    """Select the ridge penalty, and return coefficients for each fold and then for all rows.

    Each array has two columns: the spline member and the base spline. Fold 0 is in no fold's
    training set. Each row of `basis` enters one Gram matrix, and the folds share those.
    """
    root_weights = np.sqrt(sample_weights, dtype=float)
    fold_systems = []
    for is_holdout in holdout_masks:
        rows = basis[is_holdout] * root_weights[is_holdout, None]
        fold_systems.append((rows.T @ rows, rows.T @ (target * root_weights)[is_holdout]))
    grams, moments = zip(*fold_systems, strict=True)
    total_gram, total_moment = np.sum(grams, axis=0), np.sum(moments, axis=0)
    train_gram, train_moment = total_gram - grams[0], total_moment - moments[0]
    train_systems = [
        (train_gram, train_moment),
        *((train_gram - gram, train_moment - moment) for gram, moment in fold_systems[1:]),
    ]

    def compute_holdout_loss(penalty: float) -> float:
        """Return the weighted sum of squared holdout errors, up to a constant."""
        solutions = (solve_ridge(*system, penalty) for system in train_systems)
        return sum(
            coefficients @ gram @ coefficients - 2 * coefficients @ moment
            for coefficients, (gram, moment) in zip(solutions, fold_systems, strict=True)
        )

    candidates = (readings_per_day * penalty for penalty in PENALTIES_PER_DAILY_STEP)
    best_penalty = min(candidates, key=compute_holdout_loss)
    penalties = best_penalty, best_penalty * BASE_SPLINE_PENALTY_FACTOR
    return [
        np.stack([solve_ridge(*system, penalty) for penalty in penalties], 1, dtype=np.float32)
        for system in [*train_systems, (total_gram, total_moment)]
    ]
