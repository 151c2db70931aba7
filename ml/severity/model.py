"""The fitted severity model: cross-validated training, prediction and serialisation."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import skops.io
from scipy.signal import find_peaks

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.core.results import CheckResult
from meterhouse.ml.severity import metrics, ordinal, predictors, tables
from meterhouse.ml.severity.config import SeverityConfig
from meterhouse.ml.severity.features import (
    MONTH,
    MONTH_FOLD,
    MONTH_FOLD_COUNT,
    add_features,
    add_intraday_features,
    drop_features,
)
from meterhouse.ml.severity.predictors import CONTROLS, LEARNERS, Predictor

FULL_FIT_INDEX = MONTH_FOLD_COUNT
"""The index in `SeverityModel.predictors` of the predictor that is trained on all folds."""

_CONFIG_FILE = "config.json"
_STATE_FILE = "model.skops"
_TABLE_FIELDS = ("scores", "calibration")
_TRUSTED_TYPES = [
    f"{trusted_class.__module__}.{trusted_class.__name__}"
    for trusted_class in (
        CheckResult,
        ordinal.InverseRegression,
        ordinal.OrderedLogitModel,
        ordinal.OrdinalLearner,
        predictors.ConstantControl,
        predictors.CumulativeClassifier,
        predictors.LightGbmLearner,
        predictors.Predictor,
        predictors.StackedLearner,
    )
] + [
    "collections.OrderedDict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
]


@dataclass(frozen=True)
class SeverityModel:
    """The predictors of `config.learner`, and the holdout metrics of every learner and control."""

    config: SeverityConfig
    predictors: list[Predictor | None]
    """One predictor per held-out fold, then the full fit. None where training data is too short."""
    labelled_months: list[str]
    first_wave_end: str | None
    """The last training date of the forward test, in ISO format."""
    forward_check: CheckResult
    reliable_area_ids: list[str]
    scores: pl.DataFrame
    calibration: pl.DataFrame

    @classmethod
    def fit(cls, residuals: pl.DataFrame, labels: pl.DataFrame, config: SeverityConfig) -> Self:
        """Fit `config.learner`, and evaluate every learner and control on holdout days."""
        labelled_days = select_labelled_days(residuals, labels)
        days = add_features(labelled_days, residuals, config)
        post_baseline = labelled_days.filter(~pl.col("is_baseline"))
        blocks = pl.int_range(BLOCKS_PER_DAY, eager=True).to_frame("completed_blocks")
        partial_days = post_baseline.join(blocks, how="cross")
        cutoff_date = config.first_wave_end or find_first_wave_end(post_baseline)

        splits = _plan_splits(
            config.learner, add_intraday_features(partial_days, residuals, config), cutoff_date
        )
        results = map_in_parallel(
            partial(_evaluate_split, days, config.seed), splits, "Cross-validating severity models"
        )
        empty = pl.DataFrame(schema={"split": pl.String, "model": pl.String})
        predictions = pl.concat(
            [empty, *(frame for _, frames in results for frame in frames)], how="diagonal"
        ).sort("split", maintain_order=True)
        forward_check, reliable_area_ids = metrics.check_forward_test(
            predictions.filter(split="forward"), config.learner
        )
        return cls(
            config=config,
            predictors=[predictor for predictor, _ in results[: FULL_FIT_INDEX + 1]],
            labelled_months=days.select(MONTH.unique().sort().cast(pl.String))["date"].to_list(),
            first_wave_end=cutoff_date.isoformat() if cutoff_date else None,
            forward_check=forward_check,
            reliable_area_ids=reliable_area_ids,
            scores=metrics.build_score_table(predictions, config.learner),
            calibration=metrics.build_calibration_table(
                predictions.filter(pl.col("model").is_in(list(LEARNERS)))
            ),
        )

    def predict(self, days: pl.DataFrame) -> pl.DataFrame:
        """Predict each row of `days` with a predictor that was trained without that row's month."""
        is_labelled_month = MONTH.cast(pl.String).is_in(self.labelled_months)
        predictor_index = pl.when(is_labelled_month).then(MONTH_FOLD).otherwise(FULL_FIT_INDEX)
        empty = tables.NEXT_HOUR.schema.to_frame().drop("hour_utc", "is_reliable")
        frames = [
            predictor.predict(rows)
            if (predictor := self.predictors[index])
            else drop_features(rows).with_columns(basis=pl.lit("no_labels"))
            for (index,), rows in days.group_by(predictor_index)
        ]
        return pl.concat([empty, *frames], how="diagonal").with_columns(
            is_reliable=(pl.col("basis") == "own_labels")
            & pl.col("area_id").is_in(self.reliable_area_ids)
        )

    def save(self, directory: Path) -> None:
        """Write the model to `directory` as JSON, Parquet and skops files."""
        directory.mkdir(parents=True, exist_ok=True)
        state = dict(vars(self))
        (directory / _CONFIG_FILE).write_text(state.pop("config").model_dump_json())
        for name in _TABLE_FIELDS:
            state.pop(name).write_parquet(directory / f"{name}.parquet")
        skops.io.dump(state, directory / _STATE_FILE)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Return the model that `save` wrote to `directory`. Only `_TRUSTED_TYPES` are loaded."""
        state = skops.io.load(directory / _STATE_FILE, trusted=_TRUSTED_TYPES)
        for name in _TABLE_FIELDS:
            state[name] = pl.read_parquet(directory / f"{name}.parquet", glob=False)
        config = SeverityConfig.model_validate_json((directory / _CONFIG_FILE).read_text())
        return cls(config=config, **state)


def select_training_residuals(residuals: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """Return `residuals` up to the last date of `labels`, so that later readings cause no refit."""
    return residuals.filter(pl.col("date") <= max(labels["date"], default=date.min))


def select_labelled_days(residuals: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """Return area_id, date, is_baseline, is_day_off and label_level, for days that have both."""
    return (
        residuals.select("area_id", "date", "is_baseline", "is_day_off")
        .unique()
        .join(labels.drop_nulls("label_level"), ["area_id", "date"])
    )


def find_first_wave_end(days: pl.DataFrame) -> date | None:
    """Return the end of the month with the lowest mean label between the first two peaks.

    With one peak, return the end of the next month, so that the holdout period still has a range
    of levels. With no peak, return None.
    """
    months = days.group_by(MONTH).agg(pl.mean("label_level")).sort("date")
    levels = months["label_level"].to_numpy()
    padded_peaks, _ = find_peaks(np.pad(levels, 1), prominence=1)
    if not len(padded_peaks):
        return None
    first_peak, *later_peaks = padded_peaks - 1
    if later_peaks:
        end_index = first_peak + levels[first_peak : later_peaks[0]].argmin()
    else:
        end_index = min(first_peak + 1, len(levels) - 1)
    return months["date"].dt.month_end()[int(end_index)]


@dataclass(frozen=True)
class _Split:
    """A train/holdout split. It covers all models, because each worker task copies the days."""

    name: str
    model_names: list[str]
    """The published learner is first."""
    is_holdout: pl.Expr
    partial_days: pl.DataFrame
    """The holdout rows of the next_hour evaluation. Empty to skip it."""


def _plan_splits(
    published_learner: str, partial_days: pl.DataFrame, cutoff_date: date | None
) -> list[_Split]:
    """Return one split per month fold, the full fit, and the forward split at `cutoff_date`."""
    other_names = (name for name in LEARNERS | CONTROLS if name != published_learner)
    model_names = [published_learner, *other_names]
    # No month is in fold FULL_FIT_INDEX, so that split has no holdout rows.
    splits = [
        _Split(
            "held_out_months",
            [published_learner] if index == FULL_FIT_INDEX else model_names,
            MONTH_FOLD.eq(index),
            partial_days.filter(MONTH_FOLD.eq(index)),
        )
        for index in range(FULL_FIT_INDEX + 1)
    ]
    if cutoff_date:
        is_after_cutoff = pl.col("date") > cutoff_date
        splits.append(_Split("forward", model_names, is_after_cutoff, partial_days.clear()))
    return splits


def _evaluate_split(
    days: pl.DataFrame, seed: int, split: _Split
) -> tuple[Predictor | None, list[pl.DataFrame]]:
    """Return the published learner's predictor, and every model's holdout predictions."""
    train = days.filter(~split.is_holdout)
    holdout = days.filter(split.is_holdout, ~pl.col("is_baseline"))
    published_learner = split.model_names[0]
    fitted = {name: Predictor.fit(name, train, seed) for name in split.model_names}
    predictions = []
    for model_name, predictor in fitted.items():
        holdouts = {split.name: holdout}
        if model_name == published_learner or model_name in CONTROLS:
            holdouts["next_hour"] = split.partial_days
        predictions += [
            predictor.predict(rows).with_columns(split=pl.lit(split_name), model=pl.lit(model_name))
            for split_name, rows in holdouts.items()
            if predictor and len(rows)
        ]
    return fitted[published_learner], predictions
