"""Scoring datasets other than the training dataset, and leakage from the reporting period."""

from dataclasses import replace
from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets.counterfactual_scenarios import (
    FLAT_TARIFF,
    IS_IN_SHOCK,
    LOCAL_DATE,
    METER_ID,
    ONE_YEAR_BASELINE,
    SHOCK,
    add_tariffs,
    build_multiplier,
    create_config,
    generate_dataset,
    get_row,
    scale_readings,
)
from meterhouse.ml.counterfactual import tables
from meterhouse.ml.counterfactual.baseline import (
    fit_baseline,
    score_reporting_period,
    select_date_range,
)
from meterhouse.ml.counterfactual.tables import IMPACTS, NET
from tests.support.studies import expect_error

BASELINE_END = ONE_YEAR_BASELINE[1]
FITTED_IDS = ["m00", "m01", "m02", "m03"]
REPORTING_TABLES = (tables.HOURLY, IMPACTS, tables.DAILY, tables.WEEKLY, tables.BY_HOUR, NET)


def select_meters(dataset, meter_ids):
    """Return `dataset` without the other meters and their areas' weather, as the loader does."""
    is_selected = METER_ID.is_in(meter_ids)
    meters = dataset.meters.filter(is_selected)
    return replace(
        dataset,
        meters=meters,
        attributes=dataset.attributes.filter(is_selected),
        hours=dataset.hours.filter(is_selected),
        days=dataset.days.filter(is_selected),
        weather=dataset.weather.join(meters, "area_id", "semi"),
    )


def assert_tables_equal(actual_result, expected_result):
    for table_name, expected in expected_result.tables.items():
        assert_frame_equal(actual_result.tables[table_name], expected, check_exact=True)


@pytest.fixture(scope="module")
def all_meters():
    """Six meters with a -25% shock. Area `trial` has the treated meters, and `flat` the others."""
    dataset = select_date_range(generate_dataset(meter_count=6), ONE_YEAR_BASELINE[0], SHOCK[1])
    # Readings with float32 precision, and factors that are exact in binary, sum exactly in any
    # order. Otherwise the order can decide a rounding tie, and fail the exact comparisons.
    consumption = pl.col("consumption").cast(pl.Float32).cast(pl.Float64)
    dataset = replace(dataset, hours=dataset.hours.with_columns(consumption))
    dataset = add_tariffs(scale_readings(dataset, build_multiplier(IS_IN_SHOCK, 0.75)))
    return replace(
        dataset,
        meters=dataset.meters.with_columns(area_id=dataset.attributes["value"]),
        weather=pl.concat(
            dataset.weather.with_columns(area_id=pl.lit(area_id)) for area_id in ("flat", "trial")
        ),
    )


@pytest.fixture(scope="module")
def training_dataset(all_meters):
    return select_meters(all_meters, FITTED_IDS)


@pytest.fixture(scope="module", params=["hourly", "daily", "weekly"])
def config(request):
    return create_config(
        baseline=ONE_YEAR_BASELINE, grain=request.param, per_meter=True, comparison=FLAT_TARIFF
    )


@pytest.fixture(scope="module")
def model(training_dataset, config):
    return fit_baseline(training_dataset, config)


@pytest.fixture(scope="module")
def reference_result(model, training_dataset, config):
    return score_reporting_period(model, training_dataset, config)


def test_fit_ignores_readings_and_weather_after_baseline(
    training_dataset, config, reference_result
):
    """The baseline ends on a Tuesday, so its last week also has days of the reporting period."""
    dataset = scale_readings(training_dataset, build_multiplier(LOCAL_DATE.gt(BASELINE_END), 7.0))
    last_hour = dataset.calendar.filter(local_date=BASELINE_END)["hour_utc"][-1]
    temperature = pl.col("temperature_c") + 15 * (pl.col("hour_utc") > last_hour)
    dataset = replace(dataset, weather=dataset.weather.with_columns(temperature))
    result = score_reporting_period(fit_baseline(dataset, config), training_dataset, config)
    assert_tables_equal(result, reference_result)


def test_predictions_are_independent_of_scored_readings(
    model, training_dataset, config, reference_result
):
    dataset = scale_readings(training_dataset, build_multiplier(LOCAL_DATE.gt(BASELINE_END), 7.0))
    result = score_reporting_period(model, dataset, config)
    for table in (tables.HOURLY, IMPACTS):
        actual, expected = result.tables[table.name], reference_result.tables[table.name]
        assert_frame_equal(actual.select("^expected.*$"), expected.select("^expected.*$"))
    assert get_row(result, IMPACTS, period="2020-02")["change_pct"] > 500


def test_scoring_ignores_readings_inside_baseline(
    model, training_dataset, config, reference_result
):
    dataset = scale_readings(training_dataset, build_multiplier(LOCAL_DATE.le(BASELINE_END), 7.0))
    result = score_reporting_period(model, dataset, config)
    assert_tables_equal(result, reference_result)
    assert result.tables[IMPACTS.name].filter(period_kind="month")["period"].min() == "2020-01"


def test_new_meters_are_ignored_and_counted(model, all_meters, config, reference_result):
    result = score_reporting_period(model, all_meters, config)
    assert_tables_equal(result, reference_result)
    (notice,) = result.notices
    assert notice.startswith("2 of 6 meters are in no series")


def test_subset_of_fitted_meters_recovers_effect_on_that_subset(model, all_meters, config):
    result = score_reporting_period(model, select_meters(all_meters, ["m00", "m01", "m05"]), config)
    days = select_meters(all_meters, ["m00", "m01"]).days.filter(IS_IN_SHOCK)
    true_total = days.select(pl.sum("consumption")).collect().item()
    impact = get_row(result, IMPACTS, period="shock")
    assert impact["change_pct"] == pytest.approx(-25, abs=1.5)
    assert impact["change_pct_low"] < -25 < impact["change_pct_high"]
    assert impact["observed_total"] == pytest.approx(true_total, rel=0.03)
    assert (impact["meters"], impact["coverage"]) == (2, pytest.approx(0.5, abs=0.01))
    assert set(result.tables[IMPACTS.name].filter(scope="meter")["scope_id"]) == {"m00", "m01"}
    unfitted_notice, absent_notice = result.notices
    assert unfitted_notice.startswith("1 of 3 meters are in no series")
    assert absent_notice.startswith("2 of 4 fitted meters are not in the dataset")


def test_series_without_scored_meters_has_no_rows(model, all_meters, config):
    """Only the unfitted meter m04 is in the comparison group."""
    dataset = select_meters(all_meters, ["m01", "m03", "m04"])
    dataset = replace(dataset, weather=dataset.weather.filter(area_id="trial"))
    result = score_reporting_period(model, dataset, config)
    scope_ids = set(result.tables[IMPACTS.name]["scope_id"])
    assert scope_ids == {"study", "trial", "tariff=trial", "m01", "m03"}
    assert get_row(result, IMPACTS, period="shock")["change_pct"] == pytest.approx(-25, abs=1.5)
    assert result.tables[NET.name].is_empty()
    assert not result.checks[tables.PARALLEL_TRENDS_CHECK.code].passed


def test_groups_without_common_scored_days_have_no_net_change(model, training_dataset, config):
    is_missing = METER_ID.is_in(["m00", "m02"]) == LOCAL_DATE.lt(date(2020, 3, 2))
    dataset = scale_readings(training_dataset, build_multiplier(is_missing, None))
    result = score_reporting_period(model, dataset, config)
    assert result.tables[NET.name].is_empty()
    assert not result.checks[tables.PARALLEL_TRENDS_CHECK.code].passed


def test_dataset_without_comparison_group_raises_error(model, all_meters, config):
    with expect_error("missing_comparison_group", "tariff is `flat`", "The register has: trial"):
        score_reporting_period(model, select_meters(all_meters, ["m01", "m03"]), config)


def test_dataset_without_fitted_meters_raises_error(model, all_meters, config):
    with expect_error("no_fitted_meters", "none of the 4 meters", "fit(dataset)"):
        score_reporting_period(model, select_meters(all_meters, ["m04", "m05"]), config)


def test_dataset_ending_inside_baseline_has_no_predictions(
    model, training_dataset, config, reference_result
):
    dataset = select_date_range(training_dataset, date.min, date(2019, 6, 30))
    result = score_reporting_period(model, dataset, config)
    assert all(result.tables[table.name].is_empty() for table in REPORTING_TABLES)
    for table in (tables.SERIES, tables.BACKTEST):
        assert_frame_equal(result.tables[table.name], reference_result.tables[table.name])
    assert result.notices == ["No day after the baseline has both readings and weather yet."]


def test_dataset_with_one_reporting_day_is_scored_unless_weekly(model, training_dataset, config):
    dataset = select_date_range(training_dataset, date.min, BASELINE_END + timedelta(days=1))
    impacts = score_reporting_period(model, dataset, config).tables[IMPACTS.name]
    assert set(impacts["days"]) == (set() if config.grain == "weekly" else {1})


def test_dataset_starting_after_baseline_gives_same_monthly_changes(
    model, training_dataset, config, reference_result
):
    dataset = select_date_range(training_dataset, date(2020, 3, 16), date.max)
    result = score_reporting_period(model, dataset, config)
    # The exponentially weighted means of temperature start later, so they differ slightly.
    assert_frame_equal(
        result.tables[IMPACTS.name].filter(period="2020-04"),
        reference_result.tables[IMPACTS.name].filter(period="2020-04"),
        abs_tol=0.01,
    )
