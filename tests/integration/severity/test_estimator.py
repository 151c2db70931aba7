from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets.severity_scenarios import build_hot_water_scenario, compute_mean_error
from meterhouse.ml.core.errors import InsufficientDataError
from meterhouse.ml.core.parallel import use_executor
from meterhouse.ml.severity import tables
from meterhouse.ml.severity.config import SeverityConfig
from meterhouse.ml.severity.model import SeverityModel
from tests.support.studies import expect_error

DATE = pl.col("date")
PREDICTION_COLUMNS = ["date", "predicted_level", *tables.PROBABILITY_COLUMNS]


def get_daily(result):
    return result.tables[tables.DAILY.name]


def get_scores_by_model(result, split):
    rows = result.tables[tables.SCORES.name].filter(split=split)
    return {row["model"]: row for row in rows.iter_rows(named=True)}


def truncate_readings(scenario, last_hour):
    return replace(scenario, hourly=scenario.hourly.filter(pl.col("hour_utc") <= last_hour))


def assert_tables_equal(actual, expected):
    for table in tables.TABLES:
        assert_frame_equal(actual.tables[table.name], expected.tables[table.name])


def test_result_contains_every_declared_table_and_check(result):
    assert {name: frame.schema for name, frame in result.tables.items()} == {
        table.name: table.schema for table in tables.TABLES
    }
    assert all(len(frame) for frame in result.tables.values())
    assert all(result.checks[check.code].passed for check in tables.CHECKS)
    assert not result.notices


def test_forward_test_recovers_ground_truth_levels(result):
    scores = get_scores_by_model(result, "forward")
    assert date(2020, 7, 1) < scores["ordinal"]["first_date"] < date(2020, 10, 15)
    assert scores["ordinal"]["mean_error"] < 0.3
    assert scores["ordinal"]["interval_coverage"] > 0.85
    for learner in ("stack", "lightgbm"):
        assert scores[learner]["mean_error"] < 0.6 * scores["constant"]["mean_error"]


def test_cross_validation_scores_match_daily_table(result):
    days = get_daily(result).drop_nulls("label_level")
    scores = get_scores_by_model(result, "held_out_months")["ordinal"]
    assert scores["cases"] == len(days)
    assert scores["mean_error"] == pytest.approx(compute_mean_error(days))
    assert scores["accuracy"] == pytest.approx(np.trace(scores["confusion_matrix"]) / len(days))
    assert scores["confusion_matrix"][3][2] == len(days.filter(label_level=3, predicted_level=2))


def test_probabilities_are_calibrated(result):
    assert np.allclose(get_daily(result)[tables.PROBABILITY_COLUMNS].sum_horizontal(), 1)
    bins = result.tables[tables.CALIBRATION.name].filter(split="held_out_months", model="ordinal")
    assert len(bins) == 5
    predicted = bins["mean_probability"]
    # Adjacent days are correlated, so the effective sample size is one per week.
    standard_error = (predicted * (1 - predicted) / (bins["statements"] / 7)).sqrt()
    assert ((predicted - bins["share_true"]).abs() < 2 * standard_error).all()


def test_episodes_match_both_ground_truth_waves(result):
    first, second = result.tables[tables.EPISODES.name].iter_rows(named=True)
    assert date(2020, 3, 6) <= first["start_date"] <= date(2020, 3, 14)
    assert first["peak_level"] == 5
    assert date(2020, 6, 1) <= first["end_date"] <= date(2020, 6, 25)
    assert date(2020, 10, 20) <= second["start_date"] <= date(2020, 11, 8)


def test_zero_lockdown_effect_gives_no_signal_and_no_episodes():
    result = build_hot_water_scenario(lockdown_strength=0).fit_and_evaluate()
    daily = get_daily(result)
    assert set(daily["basis"]) == {"no_signal"}
    assert not daily["is_reliable"].any()
    assert daily["is_unusual"].mean() < 0.03
    assert result.tables[tables.EPISODES.name].is_empty()
    assert not result.checks[tables.BEATS_CONTROLS.code].passed
    scores = get_scores_by_model(result, "forward")
    assert scores["ordinal"]["mean_error"] == scores["constant_with_baseline"]["mean_error"]


def test_predictions_are_independent_of_labels_in_same_month(scenario):
    # The labels end mid-month, so this also covers the month's unlabelled days.
    scenario = scenario.truncate_labels(date(2020, 11, 15))
    is_november = DATE.dt.truncate("1mo") == date(2020, 11, 1)
    corrupted_labels = scenario.labels.with_columns(
        label_level=pl.when(is_november).then(5).otherwise("label_level").cast(pl.Int8)
    )
    original, corrupted = (
        get_daily(replace(scenario, labels=labels).fit_and_evaluate()).select(PREDICTION_COLUMNS)
        for labels in (scenario.labels, corrupted_labels)
    )
    assert_frame_equal(original.filter(is_november), corrupted.filter(is_november))
    assert not original.filter(~is_november).equals(corrupted.filter(~is_november))


def test_predictions_are_independent_of_later_readings(scenario, model, result):
    last_hour = datetime(2020, 11, 4, 12)
    truncated, extended = (
        truncate_readings(scenario, last_hour + timedelta(extra_days)).evaluate(model)
        for extra_days in (0, 3)
    )
    is_complete_day = DATE.lt(last_hour.date())
    columns = [*PREDICTION_COLUMNS, "departure", "is_unusual"]
    assert_frame_equal(
        get_daily(truncated).filter(is_complete_day).select(columns),
        get_daily(result).filter(is_complete_day).select(columns),
    )
    next_hour = last_hour + timedelta(hours=1)
    actual = truncated.tables[tables.NEXT_HOUR.name].tail(1)
    assert actual["hour_utc"].item() == next_hour
    assert_frame_equal(actual, extended.tables[tables.NEXT_HOUR.name].filter(hour_utc=next_hour))


def test_next_hour_predictions_vary_within_a_day(result):
    hours = result.tables[tables.NEXT_HOUR.name]
    assert len(hours) == 7 * 24
    assert hours["probability_0"].n_unique() > 7 * 4


@pytest.mark.parametrize(
    ("last_hour", "is_new"),
    [(datetime(2020, 3, 1), False), (datetime(2020, 3, 17), True), (datetime(2020, 4, 20), False)],
)
def test_episode_check_fails_only_for_new_episode(scenario, model, last_hour, is_new):
    result = truncate_readings(scenario, last_hour).evaluate(model)
    assert result.checks[tables.NO_NEW_EPISODE.code].passed is not is_new


def test_unusual_days_are_flagged_without_labels(scenario, tmp_path):
    unlabelled = replace(scenario, labels=scenario.labels.clear())
    unlabelled.fit().save(tmp_path)
    result = unlabelled.evaluate(SeverityModel.load(tmp_path))
    daily = get_daily(result)
    assert daily["predicted_level"].count() == 0
    assert set(daily["basis"]) == {"no_labels"}
    assert "28 days with mobility labels" in result.notices[0]
    working_days = daily.filter(DATE.dt.weekday() <= 5, ~pl.col("is_day_off"))
    is_lockdown = DATE.is_between(date(2020, 3, 15), date(2020, 4, 30))
    assert working_days.filter(is_lockdown)["is_unusual"].all()
    assert working_days.filter(DATE.gt(date(2021, 5, 1)))["is_unusual"].mean() < 0.05


def test_outage_days_have_unreliable_fallback_levels(scenario, model, result):
    is_outage = pl.col("local_date").is_between(date(2021, 6, 1), date(2021, 7, 15))
    daily = get_daily(replace(scenario, hourly=scenario.hourly.filter(~is_outage)).evaluate(model))
    assert daily["predicted_level"].count() == len(get_daily(result))
    stale_days = daily.filter(DATE.is_between(date(2021, 6, 16), date(2021, 7, 15)))
    assert set(stale_days["basis"]) == {"no_readings"}
    assert not stale_days["is_reliable"].any()
    assert stale_days["is_unusual"].count() == 0


def test_unlabelled_area_uses_pooled_model(scenario):
    def duplicate_area(hours):
        return pl.concat([hours, hours.with_columns(scope_id=pl.lit("unlabelled"))])

    two_areas = replace(
        scenario, hourly=duplicate_area(scenario.hourly), backtest=duplicate_area(scenario.backtest)
    )
    daily = get_daily(two_areas.fit_and_evaluate()).filter(area_id="unlabelled")
    assert set(daily["basis"]) == {"other_areas"}
    assert not daily["is_reliable"].any()
    assert compute_mean_error(daily.drop("label_level").join(scenario.labels, "date")) < 0.3


@pytest.mark.parametrize("last_date", [date(2019, 1, 20), date(2020, 2, 1), date(2020, 3, 12)])
def test_forward_check_reports_insufficient_crisis_labels(scenario, last_date):
    result = scenario.truncate_labels(last_date).fit_and_evaluate()
    assert "untested" in result.checks[tables.BEATS_CONTROLS.code].detail
    assert not get_daily(result)["is_reliable"].any()


@pytest.mark.parametrize("learner", ["ordinal", "stack", "lightgbm"])
def test_save_and_load_preserve_results(scenario, learner, tmp_path):
    model = scenario.truncate_labels(date(2020, 5, 31)).fit(SeverityConfig(learner=learner))
    model.save(tmp_path)
    expected, actual = scenario.evaluate(model), scenario.evaluate(SeverityModel.load(tmp_path))
    assert_tables_equal(actual, expected)
    assert actual.checks == expected.checks
    assert set(expected.tables[tables.SCORES.name].filter("is_published")["model"]) == {learner}


def test_results_are_independent_of_input_row_order(scenario, result):
    def shuffle_rows(frame):
        return frame.sample(fraction=1, shuffle=True, seed=1)

    shuffled = replace(
        scenario,
        meter_hours=shuffle_rows(scenario.meter_hours.collect()).lazy(),
        hourly=shuffle_rows(scenario.hourly),
        backtest=shuffle_rows(scenario.backtest),
        labels=shuffle_rows(scenario.labels),
    )
    assert_tables_equal(shuffled.fit_and_evaluate(), result)


def test_parallel_fit_matches_serial_fit_with_bounded_payload(scenario, model):
    payload_sizes = []

    class RecordingExecutor(ThreadPoolExecutor):
        def submit(self, function, payload):
            payload_sizes.append(len(payload))
            return super().submit(function, payload)

    with RecordingExecutor(1) as executor, use_executor(executor):
        assert_frame_equal(scenario.fit().scores, model.scores)
    assert 0 < sum(payload_sizes) < 30 * scenario.compute_residuals(model.config).estimated_size()


def test_no_readings_after_baseline_raises_insufficient_data(scenario, model):
    with expect_error(
        "no_readings_after_baseline", "`baseline` under [counterfactual]"
    ) as exc_info:
        replace(scenario, hourly=scenario.hourly.clear()).evaluate(model)
    assert exc_info.type is InsufficientDataError


def test_paper_row_split_has_similar_accuracy_on_random_readings(scenario, model):
    model = replace(model, config=SeverityConfig(paper_recipe_rows=8_000))
    binary_labels = scenario.labels.with_columns(pl.col("label_level").clip(2, 3) % 2 * 4)
    result = replace(scenario, labels=binary_labels).evaluate(model)
    row_scores = get_scores_by_model(result, "random_rows")
    forward_scores = get_scores_by_model(result, "forward")
    assert set(row_scores) == {"paper", "paper_on_noise"}
    assert abs(row_scores["paper"]["accuracy"] - row_scores["paper_on_noise"]["accuracy"]) < 0.1
    assert forward_scores["paper"]["mean_error"] > 1.5 * row_scores["paper_on_noise"]["mean_error"]
