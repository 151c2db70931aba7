"""The severity estimator, and the assembly of its result tables."""

from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from weakref import WeakKeyDictionary

import polars as pl

from meterhouse.ml.core.dataset_loader import BLOCK_HOURS
from meterhouse.ml.core.errors import InsufficientDataError
from meterhouse.ml.core.estimator import Estimator, FitTask
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.severity import paper_recipe, tables
from meterhouse.ml.severity.config import SeverityConfig
from meterhouse.ml.severity.dataset import SeverityDataset, flag_unusual_days
from meterhouse.ml.severity.episodes import check_new_episodes, find_episodes
from meterhouse.ml.severity.features import add_features, add_intraday_features
from meterhouse.ml.severity.metrics import build_score_table
from meterhouse.ml.severity.model import SeverityModel, select_training_residuals
from meterhouse.ml.severity.patterns import compute_patterns, suggest_actions
from meterhouse.ml.severity.predictors import MIN_TRAINING_DAYS

MODEL_NAME = "the severity model"
NEXT_HOUR_WINDOW = timedelta(days=7)

_DAY_KEYS = ["area_id", "date"]
_input_cache: WeakKeyDictionary[TableSet, SeverityDataset] = WeakKeyDictionary()
"""The inputs that `fit` loaded. The next `evaluate` of the same dataset takes and releases them."""


class SeverityClassifier(Estimator[SeverityConfig, SeverityModel]):
    """Predicts each area's daily crisis level, 0 to 5, from the counterfactual's residuals.

    The dataset needs hourly readings, the results of a `BaselineRegressor`, and mobility data,
    from which the labels are derived. Without mobility data, levels are null and only unusual days
    are flagged. Parameters are the keys of `[severity]`; see `SeverityConfig`.

    `predict` returns one row per area and day after the baseline. Each day is predicted by a model
    that was trained on no label of its month. Filter on `is_reliable` before using a level.
    `evaluate` also returns episodes, holdout metrics, load profiles and suggested actions.

    Example:
        dataset = MeterDataset.from_frames(readings, weather, mobility=mobility, timezone="UTC")
        baseline = BaselineRegressor(baseline=("2018-01-01", "2019-12-31")).fit(dataset)
        dataset = dataset.with_results(baseline.evaluate(dataset))
        levels = SeverityClassifier(half_life_days=3).fit(dataset).predict(dataset)
    """

    section_name = "severity"
    prediction_table = tables.DAILY
    config_type = SeverityConfig
    model_type = SeverityModel

    def _plan_fits(self, dataset: TableSet) -> list[FitTask[SeverityModel]]:
        inputs = _input_cache[dataset] = SeverityDataset.from_tables(dataset)
        residuals = select_training_residuals(inputs.compute_residuals(self.config), inputs.labels)
        arguments = residuals, inputs.labels, self.config
        return [FitTask(MODEL_NAME, arguments, partial(SeverityModel.fit, *arguments))]

    def _evaluate(self, dataset: TableSet) -> ModelResult:
        inputs = _input_cache.pop(dataset, None) or SeverityDataset.from_tables(dataset)
        result = evaluate_model(self.models_[MODEL_NAME], inputs, self.config)
        if dataset.settings["mobility"]:
            return result
        # Without a mobility source there are no levels, so their checks do not apply.
        notice = "For severity levels, add [[mobility]] to study.toml."
        return replace(result, checks={}, notices=[*result.notices, notice])


def evaluate_model(
    model: SeverityModel, dataset: SeverityDataset, config: SeverityConfig
) -> ModelResult:
    """Return every result table and check of `model` on `dataset`."""
    residuals = dataset.compute_residuals(config)
    if residuals["is_baseline"].all():
        raise InsufficientDataError(
            "No area has hourly readings after the baseline, which severity requires. "
            "Check `baseline` under [counterfactual] against the dates of the readings.",
            code="no_readings_after_baseline",
        )
    days = _select_prediction_days(residuals, dataset.classify_days(config))
    daily = (
        model.predict(add_features(days, residuals, model.config))
        .join(dataset.labels, _DAY_KEYS, "left")
        .join(flag_unusual_days(residuals), _DAY_KEYS, "left")
        .sort(_DAY_KEYS)
    )
    episodes = find_episodes(daily, config)
    working_day_levels = daily.filter("is_working_day", ~pl.col("is_day_off")).select(
        *_DAY_KEYS, level=pl.coalesce("label_level", pl.when("is_reliable").then("predicted_level"))
    )
    patterns = compute_patterns(working_day_levels.drop_nulls(), dataset, config.seed)
    notices = []
    if daily["predicted_level"].count() == 0:
        notices.append(
            f"No severity level is predicted: training needs {MIN_TRAINING_DAYS} days with "
            "mobility labels."
        )
    return ModelResult.from_frames(
        tables={
            tables.DAILY: daily,
            tables.NEXT_HOUR: _predict_next_hours(model, residuals, dataset.hourly),
            tables.EPISODES: episodes,
            tables.SCORES: pl.concat([model.scores, *_score_paper_recipe(model, dataset, config)]),
            tables.CALIBRATION: model.calibration,
            tables.PATTERNS: patterns,
            tables.ACTIONS: suggest_actions(patterns, config),
        },
        checks={
            tables.BEATS_CONTROLS: model.forward_check,
            tables.NO_NEW_EPISODE: check_new_episodes(episodes),
        },
        notices=notices,
    )


def _select_prediction_days(residuals: pl.DataFrame, day_types: pl.DataFrame) -> pl.DataFrame:
    """Return every area with every row of `day_types` after the baseline, to the last reading."""
    dates = day_types.filter(
        pl.col("date") > (residuals.filter("is_baseline")["date"].max() or date.min),
        pl.col("date") <= residuals["date"].max(),
    )
    return residuals.select("area_id").unique().join(dates, how="cross")


def _predict_next_hours(
    model: SeverityModel, residuals: pl.DataFrame, hourly: pl.DataFrame
) -> pl.DataFrame:
    """Predict the hour after each hour in the last `NEXT_HOUR_WINDOW` of each area."""
    next_local_hour = pl.col("local_hour").cast(pl.Int32) + 1
    partial_days = (
        hourly.filter(pl.col("hour_utc") > pl.max("hour_utc").over("scope_id") - NEXT_HOUR_WINDOW)
        .select(
            area_id="scope_id",
            hour_utc=pl.col("hour_utc") + timedelta(hours=1),
            date=pl.col("local_date") + pl.duration(days=next_local_hour // 24),
            completed_blocks=next_local_hour % 24 // BLOCK_HOURS,
        )
        .unique()
    )
    features = add_intraday_features(partial_days, residuals, model.config)
    return model.predict(features).sort("area_id", "hour_utc")


def _score_paper_recipe(
    model: SeverityModel, dataset: SeverityDataset, config: SeverityConfig
) -> list[pl.DataFrame]:
    """Return rows of `tables.SCORES` for the paper's method, unless `paper_recipe_rows` is 0."""
    if not config.paper_recipe_rows:
        return []
    hours = paper_recipe.sample_meter_hours(dataset, config.paper_recipe_rows, config.seed)
    cutoff_date = date.fromisoformat(model.first_wave_end) if model.first_wave_end else None
    return [
        build_score_table(predictions, config.learner)
        for predictions in paper_recipe.predict_holdouts(hours, cutoff_date, config.seed)
    ]
