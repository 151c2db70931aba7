"""The result tables of one hourly model, scored on datasets with known effects."""

from dataclasses import replace
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets.counterfactual_scenarios import (
    BASELINE,
    FLAT_TARIFF,
    IS_IN_SHOCK,
    LOCAL_DATE,
    METER_ID,
    add_tariffs,
    build_multiplier,
    create_config,
    fit_and_score,
    fit_model,
    generate_dataset,
    get_row,
    scale_readings,
)
from meterhouse.ml.core.parallel import create_process_pool, use_executor
from meterhouse.ml.counterfactual import meter_models, series_models, tables
from meterhouse.ml.counterfactual.baseline import (
    BaselineModel,
    score_reporting_period,
    select_date_range,
)
from meterhouse.ml.counterfactual.tables import BACKTEST, BY_HOUR, HOURLY, IMPACTS, SERIES

CONFIG = create_config(per_meter=True)
IS_COVERED = pl.col("observed").is_between("expected_low", "expected_high")


@pytest.fixture(scope="module")
def dataset():
    months = pl.date_range(date(2020, 1, 1), date(2020, 5, 1), "1mo", eager=True)
    prices = pl.select(meter_id=pl.lit(None, pl.String), month=months, price_per_kwh=0.25)
    return replace(generate_dataset(meter_count=4, heatwave_c=9), prices=prices)


@pytest.fixture(scope="module")
def model(dataset):
    return fit_model(dataset, CONFIG)


def score_with_effect(model, dataset, condition, factor):
    """Score `dataset` with the readings that meet `condition` multiplied by `factor`."""
    scaled = scale_readings(dataset, build_multiplier(condition, factor))
    return score_reporting_period(model, scaled, CONFIG)


@pytest.fixture(scope="module")
def control_result(model, dataset):
    return score_reporting_period(model, dataset, CONFIG)


@pytest.fixture(scope="module")
def shock_result(model, dataset):
    return score_with_effect(model, dataset, IS_IN_SHOCK, 0.8)


def test_result_has_every_declared_table_and_check(control_result):
    assert list(control_result.tables) == [table.name for table in tables.TABLES]
    assert list(control_result.checks) == [check.code for check in tables.CHECKS]
    assert all(control_result.tables[table.name].schema == table.schema for table in tables.TABLES)


def test_known_effect_is_recovered_in_pct_total_cost_and_peak(control_result, shock_result):
    impact = get_row(shock_result, IMPACTS, period="shock")
    true_total = -0.2 * get_row(control_result, IMPACTS, period="shock")["observed_total"]
    ground_truth = {
        "change_pct": -20,
        "peak_change_pct": -20,
        "change_total": true_total,
        "change_cost": true_total / 4,
    }
    for name, expected in ground_truth.items():
        assert impact[name] == pytest.approx(expected, rel=0.07)
        assert impact[f"{name}_low"] < expected < impact[f"{name}_high"] < 0
    assert (impact["meters"], impact["days"], impact["is_reliable"]) == (4, 92, True)


def test_intervals_contain_zero_without_effect(control_result):
    impacts = control_result.tables[IMPACTS.name]
    assert impacts["change_pct_low"].max() < 0 < impacts["change_pct_high"].min()
    assert get_row(control_result, SERIES)["is_reliable"]
    assert not control_result.notices


def test_hourly_intervals_have_nominal_coverage(control_result):
    assert 0.88 < control_result.tables[BACKTEST.name].select(IS_COVERED.mean()).item() < 0.92
    assert control_result.tables[HOURLY.name].select(IS_COVERED.mean()).item() > 0.88


def test_observed_equals_mean_of_meters(control_result, dataset):
    means = dataset.hours.group_by("hour_utc").agg(pl.mean("consumption")).collect()
    hours = control_result.tables[HOURLY.name].join(means, "hour_utc")
    assert hours["observed"].to_numpy() == pytest.approx(hours["consumption"].to_numpy(), rel=1e-6)


def test_daily_weekly_hourly_and_meter_totals_equal_monthly_totals(shock_result):
    months = shock_result.tables[IMPACTS.name].filter(period_kind="month")
    study_months = months.filter(scope="study")
    for rows in (
        shock_result.tables[tables.DAILY.name],
        shock_result.tables[tables.WEEKLY.name],
        shock_result.tables[BY_HOUR.name].filter(period_kind="month"),
    ):
        change_total = rows.filter(scope="study")["change_total"].sum()
        assert change_total == pytest.approx(study_months["change_total"].sum())
    meter_total = months.filter(scope="meter")["observed_total"].sum()
    assert meter_total == pytest.approx(study_months["observed_total"].sum(), rel=1e-5)


def test_effect_in_one_local_hour_is_significant_only_in_that_hour(model, dataset):
    result = score_with_effect(model, dataset, IS_IN_SHOCK & (pl.col("local_hour") == 19), 1.5)
    hours = result.tables[BY_HOUR.name].filter(scope="study", period="shock")
    assert hours.filter(pl.col("change_pct_low") > 0)["local_hour"].to_list() == [19]


def test_effect_on_one_meter_is_significant_only_for_that_meter(model, dataset):
    result = score_with_effect(model, dataset, IS_IN_SHOCK & (METER_ID == "m02"), 0.5)
    meter_impacts = result.tables[IMPACTS.name].filter(scope="meter", period="shock")
    (impact,) = meter_impacts.filter(pl.col("change_pct_high") < 0).to_dicts()
    assert (impact["scope_id"], impact["change_pct"]) == ("m02", pytest.approx(-50, abs=1))
    assert impact["change_cost"] == pytest.approx(impact["change_total"] / 4)


def test_days_and_coverage_agree_across_scopes_with_missing_hours(model, dataset):
    result = score_with_effect(model, dataset, pl.col("local_hour") < 6, None)
    april = result.tables[IMPACTS.name].filter(period="2020-04")
    assert set(april["scope"]) == {"study", "area", "meter"}
    assert set(april.select("days", "coverage").rows()) == {(30, 0.75)}


def test_temperature_above_training_range_is_extrapolated_and_flagged(control_result):
    july = get_row(control_result, IMPACTS, period="2020-07")
    assert abs(july["change_pct"]) < 2
    assert july["outside_baseline_share"] > 0.25
    assert not july["is_reliable"]
    assert "2020-07" in control_result.checks[tables.WEATHER_RANGE_CHECK.code].detail


def test_month_without_price_has_null_cost(control_result):
    june = control_result.tables[IMPACTS.name].filter(period="2020-06")
    assert june["change_cost"].is_null().all()


def test_interval_width_increases_with_time_since_baseline(control_result):
    january_width, august_width = (
        impact["change_pct_high"] - impact["change_pct_low"]
        for impact in (
            get_row(control_result, IMPACTS, period=month) for month in ("2020-01", "2020-08")
        )
    )
    assert august_width > 1.2 * january_width


def test_meter_attrition_does_not_bias_change(model, dataset):
    is_missing = (METER_ID >= "m02") & LOCAL_DATE.ge(date(2020, 2, 1))
    result = score_with_effect(model, dataset, is_missing, None)
    for period in ("shock", "2020-07", "2020-08"):
        impact = get_row(result, IMPACTS, period=period)
        assert impact["change_pct_low"] < 0 < impact["change_pct_high"]
        # In July, each meter's share of the load is extrapolated beyond the training range.
        assert abs(impact["change_pct"]) < 1 or period == "2020-07"
        assert (impact["meters"], impact["coverage"]) == (2, pytest.approx(0.5, abs=0.01))


def test_every_validated_model_has_lower_rmse_than_ridge(control_result):
    rows = control_result.tables[tables.VALIDATION.name].filter(scope="study")
    counts = dict(rows["test"].value_counts().iter_rows())
    assert counts == {"learner": 6, "weighting": 4, "ablation": 6, "baseline": 1}
    assert rows["weight"].sum() == pytest.approx(1)
    ridge_rmse = rows.filter(model="ridge")["rmse"].item()
    assert rows.filter(pl.col("model") != "ridge")["rmse"].max() < ridge_rmse / 2


def test_series_with_identical_meters_share_one_model(model, control_result):
    assert len(model.commodity_models[0].series_models) == 1
    assert control_result.tables[SERIES.name]["scope_id"].to_list() == ["town", "study"]


def test_save_and_load_preserve_results(model, dataset, control_result, tmp_path):
    model.save(tmp_path / "model [1]")
    result = score_reporting_period(BaselineModel.load(tmp_path / "model [1]"), dataset, CONFIG)
    for table_name, expected in control_result.tables.items():
        assert_frame_equal(result.tables[table_name], expected, check_exact=True)


def test_results_are_independent_of_executor_and_batch_size(dataset, monkeypatch):
    overrides = {"grain": "weekly", "comparison": FLAT_TARIFF, "per_meter": True}
    grouped_dataset = add_tariffs(dataset)
    expected = fit_and_score(grouped_dataset, **overrides).tables
    monkeypatch.setattr(series_models, "SERIES_PER_BATCH", 2)
    monkeypatch.setattr(meter_models, "READINGS_PER_SCAN", 3 * 105)
    monkeypatch.setattr(meter_models, "METERS_PER_TASK", 2)
    with create_process_pool(2) as pool, use_executor(pool):
        actual = fit_and_score(grouped_dataset, **overrides).tables
    is_series = pl.col("scope") != "meter"
    for name in (IMPACTS.name, tables.NET.name):
        assert_frame_equal(
            actual[name].filter(is_series), expected[name].filter(is_series), check_exact=True
        )
    # A meter's low-order bits depend on the shape of the matrix product that includes it.
    assert_frame_equal(actual[IMPACTS.name], expected[IMPACTS.name], abs_tol=0.01)


def test_meter_price_overrides_default_price(model, dataset):
    meter_prices = dataset.prices.with_columns(meter_id=pl.lit("m03"), price_per_kwh=0.5)
    priced_dataset = replace(dataset, prices=pl.concat([dataset.prices, meter_prices]))
    impacts = score_with_effect(model, priced_dataset, IS_IN_SHOCK, 0.8).tables[IMPACTS.name]
    prices = dict(
        impacts.filter(pl.col("scope") != "area", period="shock")
        .select("scope_id", pl.col("change_cost") / pl.col("change_total"))
        .rows()
    )
    assert (prices["m00"], prices["m03"]) == pytest.approx((0.25, 0.5))
    assert prices["study"] == pytest.approx(0.35, abs=0.01)


def test_appending_days_preserves_earlier_predictions(model, dataset, control_result):
    end_date = date(2020, 4, 30)
    result = score_reporting_period(model, select_date_range(dataset, date.min, end_date), CONFIG)
    # `end_date` precedes a holiday, which the truncated calendar does not contain.
    assert_frame_equal(
        result.tables[HOURLY.name].filter(LOCAL_DATE.lt(end_date)),
        control_result.tables[HOURLY.name].filter(LOCAL_DATE.lt(end_date)),
    )
    assert get_row(result, IMPACTS, period="shock")["coverage"] == pytest.approx(61 / 92, abs=0.01)


def test_days_after_last_weather_are_reported_as_unscored(model, dataset):
    weather = dataset.weather.filter(pl.col("hour_utc").dt.date() <= date(2020, 3, 10))
    result = score_reporting_period(model, replace(dataset, weather=weather), CONFIG)
    last_date = result.tables[HOURLY.name]["local_date"].max()
    assert last_date <= date(2020, 3, 11)
    (notice,) = result.notices
    assert notice.startswith(f"Days after {last_date} are not scored")


@pytest.mark.parametrize("missing_input", ["days", "readings", "weather"])
def test_empty_reporting_period_returns_baseline_tables(model, dataset, missing_input):
    datasets = {
        "days": select_date_range(dataset, *BASELINE),
        "readings": replace(dataset, hours=dataset.hours.clear(), days=dataset.days.clear()),
        "weather": replace(dataset, weather=dataset.weather.clear()),
    }
    result = score_reporting_period(model, datasets[missing_input], CONFIG)
    assert result.tables[IMPACTS.name].is_empty()
    assert len(result.tables[BACKTEST.name]) == 2 * 730 * 24
    assert all(check.passed for check in result.checks.values())
    assert result.notices == ["No day after the baseline has both readings and weather yet."]
