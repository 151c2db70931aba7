"""Synthetic and real inputs of the severity model, for tests and benchmarks."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from typing import Self

import numpy as np
import polars as pl

from benchmarks.datasets import public_consumption
from benchmarks.support.paths import DATA_DIRECTORY
from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.counterfactual.baseline import fit_baseline, score_reporting_period
from meterhouse.ml.counterfactual.config import CounterfactualConfig
from meterhouse.ml.counterfactual.tables import BACKTEST, HOURLY
from meterhouse.ml.severity import tables
from meterhouse.ml.severity.config import MAX_LEVEL, SeverityConfig
from meterhouse.ml.severity.dataset import SeverityDataset
from meterhouse.ml.severity.estimator import evaluate_model
from meterhouse.ml.severity.features import add_features
from meterhouse.ml.severity.metrics import ABSOLUTE_ERROR
from meterhouse.ml.severity.model import (
    SeverityModel,
    select_labelled_days,
    select_training_residuals,
)
from meterhouse.ml.severity.predictors import Predictor
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_consumption_dataset
from meterhouse.ml.synthetic.scenario import Scenario

DEFAULT_CONFIG = SeverityConfig()

type ConsumptionLoader = Callable[[date, date], ConsumptionDataset]
"""Takes an inclusive date range."""


class SeverityScenario(SeverityDataset):
    """A `SeverityDataset` with methods that modify it, and that fit and evaluate models on it."""

    @classmethod
    def from_consumption(
        cls,
        consumption: ConsumptionDataset,
        hourly: pl.DataFrame,
        backtest: pl.DataFrame,
        mobility: pl.DataFrame,
    ) -> Self:
        """Build a scenario without closures, labelled from `mobility`."""
        return cls(
            hourly=hourly,
            backtest=backtest,
            labels=_derive_labels(mobility, consumption.calendar),
            calendar=consumption.calendar.with_columns(is_closure=False),
            meters=consumption.meters,
            meter_hours=consumption.hours,
        )

    @classmethod
    def from_counterfactual(
        cls,
        load_consumption: ConsumptionLoader,
        baseline_end: date,
        end_date: date,
        mobility: pl.DataFrame,
    ) -> Self:
        """Build a scenario by fitting the counterfactual on 2018-01-01 to `baseline_end`."""
        start_date = date(2018, 1, 1)
        config = CounterfactualConfig(baseline=(start_date, baseline_end))
        model = fit_baseline(load_consumption(start_date, baseline_end), config)
        reporting_period = load_consumption(baseline_end + timedelta(1), end_date)
        results = score_reporting_period(model, reporting_period, config).tables
        hourly, backtest = (
            results[table.name].filter(scope="area") for table in (HOURLY, BACKTEST)
        )
        consumption = load_consumption(start_date, end_date)
        return cls.from_consumption(consumption, hourly, backtest, mobility)

    def truncate_labels(self, last_date: date) -> Self:
        """Return a copy without the labels after `last_date`."""
        return replace(self, labels=self.labels.filter(pl.col("date") <= last_date))

    def replace_observed(self, observed: pl.Expr) -> Self:
        """Return a copy with `observed` evaluated over the concatenated backtest and hourly."""
        hours = pl.concat([self.backtest, self.hourly]).with_columns(observed=observed)
        split_index = len(self.backtest)
        return replace(self, backtest=hours[:split_index], hourly=hours[split_index:])

    def shuffle_observed(self, seed: int) -> Self:
        """Return a copy whose observed values are randomly permuted."""
        return self.replace_observed(pl.col("observed").shuffle(seed))

    def replace_with_random_walk(self, seed: int) -> Self:
        """Return a copy whose log ratio of observed to expected is a random walk."""
        steps = np.random.default_rng(seed).normal(0, 0.002, len(self.backtest) + len(self.hourly))
        return self.replace_observed(pl.col("expected") * pl.Series(np.exp(steps.cumsum())))

    def fit(self, config: SeverityConfig = DEFAULT_CONFIG) -> SeverityModel:
        residuals = select_training_residuals(self.compute_residuals(config), self.labels)
        return SeverityModel.fit(residuals, self.labels, config)

    def evaluate(self, model: SeverityModel) -> ModelResult:
        return evaluate_model(model, self, model.config)

    def fit_and_evaluate(self, config: SeverityConfig = DEFAULT_CONFIG) -> ModelResult:
        return self.evaluate(self.fit(config))

    def predict_forward(self, model_name: str, train_end: date, holdout_end: date) -> pl.DataFrame:
        """Fit `model_name` up to `train_end`, and predict the labelled days to `holdout_end`."""
        residuals = self.compute_residuals(DEFAULT_CONFIG)
        days = add_features(select_labelled_days(residuals, self.labels), residuals, DEFAULT_CONFIG)
        predictor = Predictor.fit(model_name, days.filter(pl.col("date") <= train_end), seed=0)
        assert predictor, f"too few labelled days up to train_end={train_end}"
        return predictor.predict(
            days.filter(pl.col("date").is_between(train_end, holdout_end, closed="right"))
        )

    def join_holdout_labels(self, result: ModelResult, train_end: date) -> pl.DataFrame:
        """Return the daily predictions of `result` after `train_end`, joined to `labels`."""
        holdout = result.tables[tables.DAILY.name].filter(pl.col("date") > train_end)
        return holdout.drop("label_level").join(self.labels.drop_nulls(), ["area_id", "date"])


def compute_mean_error(predictions: pl.DataFrame) -> float:
    """Return the mean absolute difference of predicted_level and label_level."""
    return predictions.select(ABSOLUTE_ERROR.mean()).item()


@cache
def build_hot_water_scenario(lockdown_strength: float = 1.0) -> SeverityScenario:
    """Return two synthetic apartment blocks, with their mean 2019 profile as the counterfactual."""
    start_date, end_date = date(2019, 1, 1), date(2022, 2, 28)
    dataset = SyntheticDataset(
        Scenario(
            household_count=3, start=start_date, end=end_date, lockdown_strength=lockdown_strength
        )
    )
    consumption = build_consumption_dataset(dataset, start_date, end_date)
    consumption = replace(consumption, hours=consumption.hours.filter(commodity="hot_water"))
    is_baseline = pl.col("local_date").dt.year() == 2019
    baseline_observed = pl.col("observed").filter(is_baseline)
    profile_keys = ["is_working_day", "local_hour"]
    hours = (
        consumption.hours.collect()
        .join(consumption.meters, "meter_id")
        .group_by("building_class", "commodity", "hour_utc", scope_id="area_id")
        .agg(observed=pl.mean("consumption"), meters=pl.len())
        .join(consumption.calendar, "hour_utc")
        .sort("hour_utc")
        .with_columns(
            expected=baseline_observed.mean().over(profile_keys),
            expected_low=baseline_observed.quantile(0.05).over(profile_keys),
            expected_high=baseline_observed.quantile(0.95).over(profile_keys),
        )
    )
    mobility = dataset.mobility.filter(area_id=hours["scope_id"][0])
    return SeverityScenario.from_consumption(
        consumption, hours.filter(~is_baseline), hours.filter(is_baseline), mobility
    )


def load_cambridge_scenario(
    baseline_end: date = date(2019, 12, 31),
    end_date: date = date(2021, 12, 31),
    meter_slice: slice = slice(None),
) -> SeverityScenario:
    """Return the electricity of Cambridge University buildings, labelled from UK mobility."""

    def load_consumption(start_date: date, end_date: date) -> ConsumptionDataset:
        consumption = public_consumption.load_cambridge(start_date, end_date)
        meters = consumption.meters[meter_slice]
        is_selected = pl.col("meter_id").is_in(meters["meter_id"].to_list())
        return replace(
            consumption,
            meters=meters,
            hours=consumption.hours.filter(is_selected),
            days=consumption.days.filter(is_selected),
        )

    mobility_path = DATA_DIRECTORY / "mobility" / "GB_national.csv.gz"
    mobility = pl.read_csv(mobility_path, try_parse_dates=True).select(
        "date",
        area_id=pl.lit("cambridge"),
        retail_recreation_pct="retail_and_recreation_percent_change_from_baseline",
    )
    return SeverityScenario.from_counterfactual(load_consumption, baseline_end, end_date, mobility)


def _derive_labels(mobility: pl.DataFrame, calendar: pl.DataFrame) -> pl.DataFrame:
    """Return labels from area_id, date and retail_recreation_pct. Earlier dates are level 0."""
    level = (-pl.col("retail_recreation_pct") / 20).ceil().clip(0, MAX_LEVEL)
    return (
        mobility.select("area_id")
        .unique()
        .join(calendar.select(date="local_date").unique(), how="cross")
        .filter(pl.col("date") <= mobility["date"].max())
        .join(mobility, ["area_id", "date"], "left")
        .select(
            "area_id",
            "date",
            label_level=pl.when(pl.col("date") < mobility["date"].min())
            .then(0)
            .otherwise(level)
            .cast(pl.Int8),
        )
        .sort("area_id", "date")
    )
