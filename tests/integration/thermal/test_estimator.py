from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets.clustering_runs import run_cooling, select_households
from benchmarks.datasets.synthetic_summers import generate_summers
from meterhouse.ml.thermal import tables
from meterhouse.ml.thermal.estimator import CoolingDetector
from meterhouse.ml.thermal.income import compare_income_groups
from tests.support.studies import expect_error
from tests.unit.thermal.factories import (
    COOL_SEASON_C,
    HOT_SEASON_C,
    build_season,
    build_table_set,
    generate_kwh,
)


def evaluate_seasons(*seasons):
    dataset = build_table_set(*seasons)
    return CoolingDetector().fit(dataset).evaluate(dataset)


def test_recovers_true_ownership_and_passes_checks():
    dataset, seasons = generate_summers()
    result = evaluate_seasons(*seasons)
    assert list(result.tables) == [table.name for table in tables.TABLES]
    assert list(result.checks) == [check.code for check in tables.CHECKS]
    assert all(check.passed for check in result.checks.values())
    assert not result.notices
    households = result.tables["cooling"].join(dataset.households, "meter_id", suffix="_true")
    assert (households["has_ac_at_reference"] == households["has_ac_true"]).mean() >= 0.95


def test_reference_ownership_persists_when_cooling_stops():
    reference = build_season(generate_kwh(5, slope=1.5))
    later_season = build_season(np.full((6, 92), 10.0), year=2022)
    rows = evaluate_seasons(reference, later_season).tables["cooling"].filter(season="2022")
    assert rows["has_ac"].to_list() == [False] * 6
    assert rows["has_ac_at_reference"].to_list() == [True] * 5 + [None]


@pytest.mark.parametrize("true_difference_c", [0.0, 2.0])
def test_income_interval_covers_true_difference_and_excludes_zero_if_nonzero(true_difference_c):
    is_low_income = np.arange(240) % 12 < 4
    noise_c = np.random.default_rng(0).normal(0, 0.8, 240)
    kwh = generate_kwh(240, slope=1.5, threshold_c=22 + true_difference_c * is_low_income + noise_c)
    result = evaluate_seasons(build_season(kwh, incomes=range(10_000, 70_000, 5_000)))
    row = result.tables[tables.INCOME_GAP.name].row(0, named=True)
    assert row["gap_c_low"] < true_difference_c < row["gap_c_high"] < row["gap_c_low"] + 2
    assert row["is_reliable"]
    assert (row["gap_c_low"] > 0) == (true_difference_c > 0)


def test_threshold_bias_is_not_significant_in_a_large_sample():
    area_indices = np.arange(150_000) % 300
    is_low_income = area_indices < 150
    households = pl.DataFrame(
        {
            "area_id": area_indices,
            "income_group": 2 - is_low_income,
            "threshold_c": np.random.default_rng(0).normal(22 + 0.5 * is_low_income, 2),
        }
    ).with_columns(
        **dict.fromkeys(["has_ac", "has_ac_at_reference", "is_reliable"], True),
        season=pl.lit("summer"),
        is_provisional=False,
        mean_income=1.0,
    )
    row = compare_income_groups(households)[1].row(0, named=True)
    assert row["gap_c_low"] < 0 < row["gap_c"] == pytest.approx(0.5, abs=0.05)


def test_single_area_income_groups_give_difference_without_interval():
    result = evaluate_seasons(build_season(generate_kwh(40, slope=1.5), incomes=[10_000, 50_000]))
    row = result.tables[tables.INCOME_GAP.name].select("gap_c", "gap_c_low", "gap_c_high").row(0)
    assert row == (pytest.approx(0, abs=0.5), None, None)


def test_cool_season_fails_coverage_check_with_reason():
    result = evaluate_seasons(build_season(generate_kwh(5), COOL_SEASON_C))
    check = result.checks[tables.CLASSIFICATION_COVERAGE.code]
    assert not check.passed
    assert "0 of 5" in check.detail
    assert "too_few_hot_days" in check.detail
    assert "too_few_hot_days" in result.notices[0]
    assert result.tables[tables.INCOME_GAP.name].is_empty()


def test_seasons_without_households_raise():
    data = build_season(generate_kwh(1))
    empty_season = replace(data, households=data.households.clear())
    with expect_error("empty_reference_season", "[seasons]"):
        run_cooling([empty_season])
    with expect_error("empty_reference_season", "seasons.2021"):
        evaluate_seasons(empty_season)


def test_loaded_detector_returns_only_the_households_of_the_dataset(tmp_path):
    kwh = generate_kwh(10, slope=1.5)
    kwh[3:, 10:] = np.nan
    data = build_season(kwh)
    detector = CoolingDetector().fit(build_table_set(data))
    assert not detector.predict(build_table_set(data))["is_reliable"].any()
    detector.save(tmp_path / "model")
    subset = build_table_set(select_households(data, ["m0000", "m0002"]))
    actual = CoolingDetector.load(tmp_path / "model").predict(subset)
    assert_frame_equal(actual, CoolingDetector().fit(subset).predict(subset))
    assert actual["is_reliable"].to_list() == [True, True]


def test_predict_raises_for_households_and_seasons_not_in_training_data():
    detector = CoolingDetector().fit(build_table_set(build_season(generate_kwh(3))))
    with expect_error("meters_not_fitted", "2 of 5", "fit(dataset)"):
        detector.predict(build_table_set(build_season(generate_kwh(5))))
    with expect_error("season_not_fitted", "2022"):
        detector.predict(build_table_set(build_season(generate_kwh(3), year=2022)))
    shorter_season = build_season(generate_kwh(3, HOT_SEASON_C[:61]), HOT_SEASON_C[:61])
    with expect_error("season_not_fitted", "2021-07-31", "2021-06-30"):
        detector.predict(build_table_set(shorter_season))
