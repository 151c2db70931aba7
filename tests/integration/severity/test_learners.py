from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets.severity_scenarios import (
    DEFAULT_CONFIG,
    SeverityScenario,
    compute_mean_error,
)
from meterhouse.ml.severity import tables
from meterhouse.ml.severity.predictors import LEARNERS

TRAIN_END, HOLDOUT_END = date(2020, 9, 30), date(2021, 12, 31)


def predict_holdout(scenario, model_name="ordinal"):
    return scenario.predict_forward(model_name, TRAIN_END, HOLDOUT_END)


def scale_observed(scenario, is_scaled, factor):
    return scenario.replace_observed(
        pl.col("observed") * pl.when(is_scaled).then(factor).otherwise(1)
    )


@pytest.mark.parametrize(
    "replace_with_noise",
    [SeverityScenario.shuffle_observed, SeverityScenario.replace_with_random_walk],
)
def test_random_readings_fall_back_to_constant_control(scenario, replace_with_noise):
    expected = predict_holdout(scenario, "constant_with_baseline")
    for seed in range(6):
        actual = predict_holdout(replace_with_noise(scenario, seed))
        assert set(actual["basis"]) == {"no_signal"}
        assert actual["predicted_level"].equals(expected["predicted_level"])


def test_permanent_step_change_stays_below_episode_level(scenario):
    step_date = date(2021, 6, 1)
    days = predict_holdout(scale_observed(scenario, pl.col("local_date") > step_date, 1.15))
    assert days.filter(pl.col("date") > step_date)["predicted_level"].max() < 2


def test_labels_and_readings_on_days_off_do_not_affect_predictions(scenario):
    is_closure = pl.col("local_date").is_between(date(2020, 8, 3), date(2020, 8, 21))
    original = replace(scenario, calendar=scenario.calendar.with_columns(is_closure=is_closure))
    days_off = original.classify_days(DEFAULT_CONFIG).filter("is_day_off")["date"].to_list()
    assert {date(2020, 6, 2), date(2020, 8, 10), date(2020, 12, 29)} < set(days_off)

    labels = original.labels.with_columns(
        label_level=pl.when(pl.col("date").is_in(days_off)).then(5).otherwise("label_level")
    )
    modified = scale_observed(
        replace(original, labels=labels), pl.col("local_date").is_in(days_off), 0.2
    )
    assert_frame_equal(
        predict_holdout(original).drop("label_level"), predict_holdout(modified).drop("label_level")
    )


@pytest.mark.parametrize("learner", LEARNERS)
def test_fit_handles_rare_and_absent_levels(scenario, learner):
    is_rare_day = pl.col("date") == date(2020, 5, 20)
    is_high_level = pl.col("label_level") >= 3
    labels = scenario.labels.with_columns(
        label_level=pl.when(is_rare_day).then(2).when(is_high_level).then(4).otherwise(0)
    )
    days = predict_holdout(replace(scenario, labels=labels), learner)
    probabilities = days[tables.PROBABILITY_COLUMNS].to_numpy()
    assert probabilities.min() >= 0
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert compute_mean_error(days) < 0.8


def test_constant_control_excludes_zero_labels_long_before_crisis(scenario):
    is_january = pl.col("local_date") < date(2019, 2, 1)
    short_baseline = replace(
        scenario,
        backtest=scenario.backtest.filter(is_january),
        hourly=pl.concat([scenario.backtest.filter(~is_january), scenario.hourly]),
    )
    days = short_baseline.predict_forward("constant", date(2020, 6, 30), HOLDOUT_END)
    assert set(days["predicted_level"]) != {0}
