"""Metrics of holdout predictions, and the check of the forward test against the controls."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from meterhouse.ml.core.results import INTERVAL_TAIL, CheckResult
from meterhouse.ml.severity import tables
from meterhouse.ml.severity.config import LEVEL_COUNT, MAX_LEVEL
from meterhouse.ml.severity.features import MONTH
from meterhouse.ml.severity.predictors import CONTROLS

BOOTSTRAP_SAMPLE_COUNT = 2_000
CALIBRATION_BIN_COUNT = 5
MIN_FORWARD_TEST_MONTHS = 3
# The fraction by which the learner's error must be lower than each control's.
MIN_ERROR_REDUCTION = 0.1

ABSOLUTE_ERROR = (pl.col("predicted_level") - pl.col("label_level")).abs().cast(pl.Int64)


def build_score_table(predictions: pl.DataFrame, published_learner: str) -> pl.DataFrame:
    """Return `tables.SCORES` from rows of split, model, date, label_level and predictions."""
    scores = []
    for keys, rows in _group_by_split_and_model(predictions):
        labels, predicted = rows["label_level"].to_numpy(), rows["predicted_level"].to_numpy()
        precision, recall, f1, _ = precision_recall_fscore_support(
            labels, predicted, labels=np.unique(labels), average="macro", zero_division=0
        )
        mean_error, error_low, error_high = _bootstrap_mean(rows, ABSOLUTE_ERROR)
        exceedance, is_exceeded = _compute_exceedance(rows)
        is_covered = rows["label_level"].is_between(
            rows["predicted_level_low"], rows["predicted_level_high"]
        )
        scores.append(
            keys
            | {
                "is_published": keys["model"] == published_learner,
                "first_date": rows["date"].min(),
                "last_date": rows["date"].max(),
                "cases": len(rows),
                "mean_error": mean_error,
                "mean_error_low": error_low,
                "mean_error_high": error_high,
                "accuracy": (labels == predicted).mean(),
                "precision": precision,
                "recall": recall,
                "f1": f1,
                "ranked_probability_score": ((exceedance - is_exceeded) ** 2).sum(axis=1).mean(),
                "interval_coverage": is_covered.mean(),
                "confusion_matrix": confusion_matrix(
                    labels, predicted, labels=range(LEVEL_COUNT)
                ).tolist(),
            }
        )
    return pl.DataFrame(scores, schema=tables.SCORES.schema)


def build_calibration_table(predictions: pl.DataFrame) -> pl.DataFrame:
    """Return `tables.CALIBRATION` from rows of split, model, label_level and probabilities."""
    bin_count = CALIBRATION_BIN_COUNT
    bin_start = (pl.col("probability") * bin_count).floor().clip(0, bin_count - 1) / bin_count
    frames = [tables.CALIBRATION.schema.to_frame()]
    for keys, rows in _group_by_split_and_model(predictions):
        exceedance, is_exceeded = _compute_exceedance(rows)
        frames.append(
            pl.DataFrame({"probability": exceedance.ravel(), "is_exceeded": is_exceeded.ravel()})
            .group_by(probability_from=bin_start)
            .agg(
                statements=pl.len(),
                mean_probability=pl.mean("probability"),
                share_true=pl.mean("is_exceeded"),
            )
            .sort("probability_from")
            .with_columns(pl.lit(value).alias(name) for name, value in keys.items())
            .pipe(tables.CALIBRATION.conform)
        )
    return pl.concat(frames)


def check_forward_test(
    predictions: pl.DataFrame, published_learner: str
) -> tuple[CheckResult, list[str]]:
    """Compare `published_learner` with every control on the forward split's `predictions`.

    Return the check's result and, if it passes, the ids of the areas that also pass individually.
    """
    month_count = predictions.select(MONTH.n_unique()).item() if len(predictions) else 0
    if month_count < MIN_FORWARD_TEST_MONTHS:
        detail = (
            f"The model is untested forward in time: the holdout period has {month_count} labelled "
            f"month(s). The test needs mobility labels for one wave and for "
            f"{MIN_FORWARD_TEST_MONTHS} months after it."
        )
        return CheckResult(False, detail), []
    errors = predictions.with_columns(error=ABSOLUTE_ERROR).pivot(
        "model", index=["area_id", "date"], values="error"
    )
    mean_error, error_low, error_high = _bootstrap_mean(errors, pl.col(published_learner))
    beats_controls = pl.all_horizontal(
        pl.mean(published_learner) < (1 - MIN_ERROR_REDUCTION) * pl.mean(name) for name in CONTROLS
    )
    constant_error, calendar_error = errors.select(
        constant=pl.min_horizontal(pl.mean("constant", "constant_with_baseline")),
        calendar=pl.mean("calendar"),
    ).row(0)
    detail = (
        f"Forward in time, from {errors['date'].min()!s}, the mean absolute error is "
        f"{mean_error:.2f} levels (90% interval {error_low:.2f} to {error_high:.2f}), against "
        f"{constant_error:.2f} for the best constant and {calendar_error:.2f} for the calendar."
    )
    if not errors.select(beats_controls).item():
        detail += f" It is not {MIN_ERROR_REDUCTION:.0%} below both, so no level is reliable."
        return CheckResult(False, detail), []
    areas = errors.group_by("area_id").agg(beats_controls=beats_controls)
    return CheckResult(True, detail), areas.filter("beats_controls")["area_id"].sort().to_list()


def _bootstrap_mean(rows: pl.DataFrame, value: pl.Expr) -> tuple[float, float, float]:
    """Return the mean of `value` and the bounds of its block-bootstrap confidence interval.

    The blocks are months, because errors are correlated over weeks and between areas.
    """
    months = rows.group_by(MONTH).agg(total=value.sum(), row_count=pl.len()).sort("date")
    totals, row_counts = months["total"].to_numpy(), months["row_count"].to_numpy()
    shape = (BOOTSTRAP_SAMPLE_COUNT, len(months))
    month_indices = np.random.default_rng(0).integers(len(months), size=shape)
    means = totals[month_indices].sum(axis=1) / row_counts[month_indices].sum(axis=1)
    low, high = np.quantile(means, [INTERVAL_TAIL, 1 - INTERVAL_TAIL])
    return float(totals.sum() / row_counts.sum()), float(low), float(high)


def _compute_exceedance(rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the predicted P(level > k) and the actual `label_level > k`, for each row and k."""
    exceedance = 1 - rows[tables.PROBABILITY_COLUMNS[:-1]].to_numpy().cumsum(axis=1)
    return exceedance.clip(0, 1), rows["label_level"].to_numpy()[:, None] > np.arange(MAX_LEVEL)


def _group_by_split_and_model(
    predictions: pl.DataFrame,
) -> Iterator[tuple[dict[str, Any], pl.DataFrame]]:
    for (split, model), rows in predictions.group_by("split", "model", maintain_order=True):
        yield {"split": split, "model": model}, rows
