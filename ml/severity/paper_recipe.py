"""The published method of Morkunaite et al. (2025), with a control that measures its leakage."""

from datetime import date

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.severity.config import LEVEL_COUNT
from meterhouse.ml.severity.dataset import SeverityDataset
from meterhouse.ml.severity.predictors import (
    HISTOGRAM_PARAMETERS,
    LIGHTGBM_PARAMETERS,
    XGBOOST_PARAMETERS,
    build_prediction_columns,
)

FOLD_COUNT = 5
HOLDOUT_FRACTION = 0.2
FEATURE_COLUMNS = [
    "consumption",
    "quarter",
    "month",
    "day",
    "weekday",
    "local_hour",
    "is_working_day",
]


def sample_meter_hours(dataset: SeverityDataset, row_count: int, seed: int) -> pl.DataFrame:
    """Return about `row_count` labelled meter-hours, with `FEATURE_COLUMNS`.

    They are of hot water per occupant if `dataset` has any, and otherwise of every commodity.
    """
    hours = dataset.scan_hot_water_per_occupant()
    if hours.head(1).collect().is_empty():
        hours = dataset.meter_hours.join(dataset.meters.lazy(), "meter_id")
    dates = pl.col("date").dt
    labelled_hours = (
        hours.join(dataset.calendar.lazy().rename({"local_date": "date"}), "hour_utc")
        .join(dataset.labels.lazy().drop_nulls("label_level"), ["area_id", "date"])
        .with_columns(quarter=dates.quarter(), month=dates.month(), day=dates.day())
    )
    labelled_count = labelled_hours.select(pl.len()).collect(engine="streaming").item()
    sample_fraction = row_count / max(labelled_count, 1)
    keys = ["meter_id", "commodity", "hour_utc"]
    return (
        labelled_hours.filter(pl.struct(keys).hash(seed) / 2.0**64 <= sample_fraction)
        .sort(keys)
        .select("date", "label_level", *FEATURE_COLUMNS)
        .collect(engine="streaming")
    )


def split_random_rows(hours: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the training rows of `hours`, and a random `HOLDOUT_FRACTION` as the holdout."""
    is_holdout = np.random.default_rng(seed).random(len(hours)) < HOLDOUT_FRACTION
    return hours.filter(~is_holdout), hours.filter(is_holdout)


def fit_and_predict(train: pl.DataFrame, holdout: pl.DataFrame, seed: int) -> pl.DataFrame | None:
    """Return predictions for `holdout`, or None if it is empty or `train` has under two levels."""
    # Each level must occur in every inner fold of the stack.
    train = train.filter(pl.len().over("label_level") >= 2 * FOLD_COUNT)
    if train["label_level"].n_unique() < 2 or holdout.is_empty():
        return None
    histogram_booster = HistGradientBoostingClassifier(**HISTOGRAM_PARAMETERS, random_state=seed)
    stack = StackingClassifier(
        [
            ("lightgbm", LGBMClassifier(**LIGHTGBM_PARAMETERS, random_state=seed)),
            ("histogram", histogram_booster),
        ],
        XGBClassifier(**XGBOOST_PARAMETERS, random_state=seed),
        cv=FOLD_COUNT,
    )
    train = train.sample(fraction=1, shuffle=True, seed=seed)
    probabilities = np.zeros((len(holdout), LEVEL_COUNT))
    with threadpool_limits(1):
        stack.fit(train[FEATURE_COLUMNS].to_numpy(), train["label_level"].to_numpy())
        probabilities[:, stack.classes_] = stack.predict_proba(holdout[FEATURE_COLUMNS].to_numpy())
    return holdout.select("date", "label_level").hstack(
        build_prediction_columns(probabilities).with_columns(
            predicted_level=pl.Series(probabilities.argmax(axis=1), dtype=pl.Int8)
        )
    )


def predict_holdouts(
    hours: pl.DataFrame, cutoff_date: date | None, seed: int
) -> list[pl.DataFrame]:
    """Return predictions for the random row split, and for the forward split at `cutoff_date`.

    The row split is always repeated with random numbers instead of consumption, as a control.
    """
    noise = hours.with_columns(consumption=np.random.default_rng([seed, 1]).random(len(hours)))
    splits = {
        ("random_rows", "paper"): split_random_rows(hours, seed),
        ("random_rows", "paper_on_noise"): split_random_rows(noise, seed),
    }
    if cutoff_date:
        is_holdout = pl.col("date") > cutoff_date
        splits["forward", "paper"] = hours.filter(~is_holdout), hours.filter(is_holdout)
    tasks = [(train, holdout, seed) for train, holdout in splits.values()]
    results = map_in_parallel(_run_task, tasks, "Evaluating the paper's method")
    return [
        predictions.with_columns(split=pl.lit(split_name), model=pl.lit(model_name))
        for (split_name, model_name), predictions in zip(splits, results, strict=True)
        if predictions is not None
    ]


def _run_task(task: tuple[pl.DataFrame, pl.DataFrame, int]) -> pl.DataFrame | None:
    return fit_and_predict(*task)
