"""The counterfactual estimator: fits on the baseline, and predicts the days after it."""

from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from meterhouse.ml.core.dataset_loader import add_cluster_ids, load_consumption, require_weather
from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.errors import UserError
from meterhouse.ml.core.estimator import Estimator, FitTask
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.counterfactual import tables
from meterhouse.ml.counterfactual.baseline import (
    BaselineModel,
    fit_baseline,
    score_reporting_period,
)
from meterhouse.ml.counterfactual.config import CounterfactualConfig

MODEL_NAME = "the baseline"
DRIFT_LOOKBACK = timedelta(days=3 * 365)
"""History before the baseline, used only to estimate year-to-year drift."""


class BaselineRegressor(Estimator[CounterfactualConfig, BaselineModel]):
    """Predicts consumption from weather and the calendar, as if nothing changed after `baseline`.

    It fits one ensemble for each series: the study, each area, each cluster and each group, split
    by building class and commodity. No reading after `baseline` is used in fitting.

        model = BaselineRegressor(baseline=("2018-01-01", "2019-12-31")).fit(dataset)
        model.predict(dataset)  # observed and expected, by series and hour after the baseline
        model.evaluate(dataset).tables["impacts"]  # the change by month, with 90% intervals

    `predict` has rows only for hourly series. At other grains, use the tables `impacts_daily` and
    `impacts_weekly` of `evaluate`.

    Both accept a dataset other than the training one, with weather and in the same time zone.
    Meters that were not fitted are ignored. If fitted meters are absent, `observed` and `expected`
    describe the others. A dataset that ends inside the baseline gives no predictions. Each case is
    reported in `evaluate(dataset).notices`.

    Args:
        baseline: The first and last day of the training period. It needs 270 days of readings and
            weather, and should be a year or more.
        phases: Named date ranges after the baseline, reported in addition to calendar months.
        group_by: Columns of the meter register whose values each get a series.
        comparison: A control group, such as `{"attribute": "tariff", "value": "flat"}`.
        per_meter: Also fit a ridge regression for each meter.
        grain: "hourly", "daily" or "weekly". By default, hourly if most meters are.

    `CounterfactualConfig` lists the other parameters.
    """

    section_name = "counterfactual"
    prediction_table = tables.HOURLY
    config_type = CounterfactualConfig
    model_type = BaselineModel

    def _plan_fits(self, dataset: TableSet) -> list[FitTask[BaselineModel]]:
        require_weather(dataset)
        start_date, end_date = self.config.baseline
        history = self._load_date_range(dataset, start_date - DRIFT_LOOKBACK, end_date)
        # Prices and area variables are used only in scoring, so they must not trigger a refit.
        history = replace(history, prices=history.prices.clear(), areas=history.areas.clear())
        # The day digests do not cover the conversion of hot water to capped volumes.
        hot_water = dataset.scan_table("clean.hot_water_hourly").join(
            history.calendar.lazy(), "hour_utc", "semi"
        )
        hot_water_digest = hot_water.select(pl.struct(pl.all()).hash().bitwise_xor()).collect()
        # None in the pipeline, where a change of time zone changes the calendar and so refits.
        timezone = dataset.settings.get("timezone")
        fit_parameters = self.config.dump_fit_parameters()
        cache_inputs = history.cache_inputs, fit_parameters, hot_water_digest, timezone

        def fit_model() -> BaselineModel:
            return replace(fit_baseline(history, self.config), timezone=timezone)

        return [FitTask(MODEL_NAME, cache_inputs, fit_model)]

    def _evaluate(self, dataset: TableSet) -> ModelResult:
        require_weather(dataset)
        model, timezone = self.models_[MODEL_NAME], dataset.settings.get("timezone")
        if model.timezone and timezone != model.timezone:
            raise UserError(
                f"The baseline was fitted in time zone {model.timezone}, but the dataset is in "
                f"{timezone}. Build it with timezone={model.timezone!r}, or call fit(dataset).",
                code="timezone_mismatch",
            )
        start_date = self.config.baseline[1] + timedelta(days=1)
        reporting_period = self._load_date_range(dataset, start_date, date.max)
        return score_reporting_period(model, reporting_period, self.config)

    def _load_date_range(
        self, dataset: TableSet, start_date: date, end_date: date
    ) -> ConsumptionDataset:
        income_year = self.config.baseline[1].year
        return add_cluster_ids(
            load_consumption(dataset, start_date, end_date, income_year), dataset
        )
