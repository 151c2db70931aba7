from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from meterhouse.ml.core.datasets import IS_GROUPING_WEEK
from meterhouse.ml.thermal import detection
from meterhouse.ml.thermal.config import CoolingConfig
from meterhouse.ml.thermal.detection import detect_cooling
from meterhouse.ml.thermal.regression import DailyObservations, fit_change_points
from tests.unit.thermal.factories import (
    COOL_SEASON_C,
    HOT_SEASON_C,
    build_season,
    generate_kwh,
    generate_temperatures,
)

CONFIG = CoolingConfig()


def classify_households(kwh, temperature_c=HOT_SEASON_C):
    return detect_cooling(build_season(kwh, temperature_c), CONFIG)


def test_confidence_intervals_cover_true_threshold_and_slope():
    thresholds_c = np.random.default_rng(2).uniform(21, 26, 400)
    households = classify_households(generate_kwh(400, slope=1.2, threshold_c=thresholds_c))
    assert households["has_ac"].all()
    assert np.abs(households["threshold_c"].to_numpy() - thresholds_c).mean() < 0.5
    ground_truth = {"threshold_c": pl.Series(thresholds_c), "slope_kwh_per_day_per_c": 1.2}
    for column, expected in ground_truth.items():
        low, high = households[f"{column}_low"], households[f"{column}_high"]
        assert 0.85 <= ((low <= expected) & (high >= expected)).mean() <= 0.99


def test_false_positive_rate_is_low_without_temperature_dependence():
    households = classify_households(generate_kwh(500))
    assert households["has_ac"].null_count() == 0
    assert households["has_ac"].mean() < 0.02
    assert households.filter(~pl.col("has_ac"))["threshold_c"].is_null().all()


@pytest.mark.parametrize(
    ("day_count", "mean_c", "heating_slope"), [(92, 17, 1.5), (365, 13, 1.5), (365, 13, 5)]
)
def test_electric_heating_is_not_classified_as_cooling(day_count, mean_c, heating_slope):
    temperature_c = generate_temperatures(day_count, mean_c, std_c=6)
    heating = {"heating_slope": heating_slope, "heating_knot_c": np.linspace(10, 21, 100)}
    heating_kwh = generate_kwh(100, temperature_c, **heating)
    assert classify_households(heating_kwh, temperature_c)["has_ac"].mean() <= 0.03
    combined_kwh = generate_kwh(100, temperature_c, slope=1.0, threshold_c=22, **heating)
    assert classify_households(combined_kwh, temperature_c)["has_ac"].mean() >= 0.95


def test_threshold_below_observed_range_is_reported_at_minimum_temperature():
    temperature_c = np.random.default_rng(0).uniform(26, 33, 92)
    kwh = generate_kwh(50, temperature_c, slope=2.0, threshold_c=21)
    households = classify_households(kwh, temperature_c)
    assert households["has_ac"].all()
    assert households["threshold_c"].is_between(26, 28).all()
    assert (households["threshold_c_low"] < 21).mean() > 0.8


def test_temperatures_above_grid_give_maximum_threshold():
    temperature_c = np.random.default_rng(0).uniform(36, 42, 92)
    households = classify_households(generate_kwh(5, temperature_c, slope=2.0), temperature_c)
    assert set(households["threshold_c"]) == {34.5}


def test_significant_slope_below_minimum_is_not_cooling():
    kwh = 10 + (generate_kwh(20, slope=10.0) - 10) / 100
    assert set(classify_households(kwh)["reason"]) == {"rise_too_small"}


def test_outlier_on_hottest_day_is_not_cooling():
    kwh = generate_kwh(100)
    kwh[:, HOT_SEASON_C.argmax()] += 60
    assert classify_households(kwh)["has_ac"].mean() <= 0.02


@pytest.mark.parametrize(
    ("kwh", "temperature_c", "expected_reason"),
    [
        (generate_kwh(2), np.full(92, np.nan), "no_weather"),
        (np.where(np.arange(92) < 10, generate_kwh(2), np.nan), HOT_SEASON_C, "too_few_days"),
        (generate_kwh(2, HOT_SEASON_C[:1]), HOT_SEASON_C[:1], "too_few_days"),
        (generate_kwh(2), COOL_SEASON_C, "too_few_hot_days"),
        (generate_kwh(2), np.full(92, 25.0), "temperature_too_steady"),
        (np.zeros((2, 92)), HOT_SEASON_C, "no_use"),
    ],
)
def test_insufficient_data_gives_null_with_reason(kwh, temperature_c, expected_reason):
    households = classify_households(kwh, temperature_c)
    assert set(households["reason"]) == {expected_reason}
    assert households["has_ac"].is_null().all()
    assert households["slope_kwh_per_day_per_c"].is_null().all()
    assert not households["is_reliable"].any()


def test_grouping_day_label_depends_only_on_grouping_weeks():
    data = build_season(generate_kwh(30, slope=1.5))
    constant_in_grouping_weeks = data.days.with_columns(
        kwh=pl.when(IS_GROUPING_WEEK).then(10.0).otherwise("kwh")
    )
    cases = (constant_in_grouping_weeks, False), (data.days.filter(IS_GROUPING_WEEK), True)
    for days, expected in cases:
        households = detect_cooling(replace(data, days=days), CONFIG)
        assert set(households["has_ac_on_grouping_days"]) == {expected}


def test_result_is_independent_of_row_order():
    data = build_season(generate_kwh(10, slope=0.4))
    reversed_data = replace(data, days=data.days.reverse())
    assert_frame_equal(detect_cooling(reversed_data, CONFIG), detect_cooling(data, CONFIG))


def test_result_is_independent_of_task_and_chunk_size(monkeypatch):
    kwh = generate_kwh(20, slope=1.2, threshold_c=np.linspace(20, 32, 20))
    expected = classify_households(kwh)
    monkeypatch.setattr(detection, "HOUSEHOLDS_PER_TASK", 7)
    monkeypatch.setattr(detection, "HOUSEHOLD_DAYS_PER_CHUNK", 3 * len(HOT_SEASON_C))
    assert_frame_equal(classify_households(kwh), expected)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10_000), st.floats(0, 3), st.floats(0, 0.5))
def test_vectorised_slope_matches_least_squares_at_fitted_knots(seed, slope, missing_fraction):
    rng = np.random.default_rng(seed)
    temperature_c = generate_temperatures(mean_c=20, std_c=5, seed=seed)
    kwh = generate_kwh(
        3, temperature_c, slope=slope, threshold_c=22, heating_slope=1, seed=seed + 1
    )
    kwh[rng.random(kwh.shape) < missing_fraction] = np.nan
    is_working_day = rng.random(kwh.shape) < 0.7
    observations = DailyObservations(kwh, np.tile(temperature_c, (3, 1)), is_working_day)
    fit = fit_change_points(observations, min_segment_days=5)
    for row, is_valid in enumerate(np.isfinite(kwh)):
        heating_term = (fit.heating_knot_c[row] - temperature_c).clip(0)
        cooling_term = (temperature_c - fit.threshold_c[row]).clip(0)
        design = np.column_stack([np.ones(92), is_working_day[row], heating_term, cooling_term])
        expected = np.linalg.lstsq(design[is_valid], kwh[row, is_valid])[0][-1]
        assert fit.slope[row] == pytest.approx(expected, abs=1e-5)
