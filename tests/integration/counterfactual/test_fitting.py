"""Training data selection and quality checks, at the daily grain because it fits quickly."""

from dataclasses import replace
from datetime import date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets.counterfactual_scenarios import (
    FLAT_TARIFF,
    IS_IN_SHOCK,
    IS_TREATED,
    LOCAL_DATE,
    METER_ID,
    ONE_YEAR_BASELINE,
    add_tariffs,
    build_multiplier,
    fit_and_score,
    generate_dataset,
    get_row,
    scale_readings,
)
from meterhouse.ml.core.errors import InsufficientDataError
from meterhouse.ml.counterfactual import tables
from meterhouse.ml.counterfactual.tables import IMPACTS, NET, SERIES
from tests.support.studies import expect_error

YEARS_SINCE_2019 = (LOCAL_DATE - date(2019, 1, 1)).dt.total_days() / 365


@pytest.fixture(scope="module")
def ten_meters():
    return add_tariffs(generate_dataset(meter_count=10))


@pytest.fixture(scope="module")
def single_meter():
    return generate_dataset()


def estimate_change_pct(dataset, period, **overrides):
    return get_row(fit_and_score(dataset, **overrides), IMPACTS, period=period)["change_pct"]


def test_meter_entry_and_gaps_in_baseline_do_not_bias_change(ten_meters):
    is_missing = (
        ((METER_ID >= "m07") & LOCAL_DATE.lt(date(2019, 2, 1)))
        | ((METER_ID == "m05") & (LOCAL_DATE.dt.month() == 7))
        | ((METER_ID == "m06") & LOCAL_DATE.lt(date(2019, 11, 1)))
    )
    result = fit_and_score(scale_readings(ten_meters, build_multiplier(is_missing, None)))
    assert result.tables[IMPACTS.name]["change_pct"].abs().max() < 2
    series = get_row(result, SERIES)
    assert (series["meters"], series["meters_left_out"]) == (9, 1)
    assert series["cv_rmse_pct"] < 2
    (notice,) = result.notices
    assert notice.startswith("1 of 10 meters are in no series")


def test_results_are_independent_of_row_order(ten_meters):
    shuffled = replace(
        ten_meters,
        days=ten_meters.days.collect().sample(fraction=1, shuffle=True, seed=1).lazy(),
        meters=ten_meters.meters.reverse(),
        weather=ten_meters.weather.reverse(),
    )
    actual, expected = (
        fit_and_score(dataset).tables[IMPACTS.name] for dataset in (shuffled, ten_meters)
    )
    assert_frame_equal(actual, expected, check_exact=True)


def test_comparison_group_removes_common_trend(ten_meters):
    effect = build_multiplier(IS_IN_SHOCK & IS_TREATED, 0.92)
    dataset = scale_readings(ten_meters, (1 + 0.05 * YEARS_SINCE_2019) * effect)
    result = fit_and_score(dataset, comparison=FLAT_TARIFF)
    treated = {"scope": "group", "scope_id": "tariff=trial"}
    assert get_row(result, IMPACTS, period="shock", **treated)["change_pct"] > -4
    net = get_row(result, NET, period="shock", **treated)
    assert net["change_pct"] == pytest.approx(-8, abs=0.7)
    assert net["change_pct_low"] < -8 < net["change_pct_high"] < 0
    assert net["is_reliable"]
    pre_shock = get_row(result, NET, period="2020-02", **treated)
    assert pre_shock["change_pct_low"] < 0 < pre_shock["change_pct_high"]


def test_diverging_groups_fail_parallel_trends_check(ten_meters):
    dataset = scale_readings(ten_meters, build_multiplier(IS_TREATED, 1 + 0.06 * YEARS_SINCE_2019))
    result = fit_and_score(dataset, comparison=FLAT_TARIFF)
    check, net = result.checks[tables.PARALLEL_TRENDS_CHECK.code], result.tables[NET.name]
    assert not check.passed
    assert f"largest yearly pre-trend {net['gap_drift_pct'][0]:.1f}%" in check.detail
    assert set(net.select("moved_together", "is_reliable").rows()) == {(False, False)}


def test_history_before_baseline_affects_drift_but_not_predictions(single_meter):
    dataset = scale_readings(single_meter, build_multiplier(LOCAL_DATE.dt.year() <= 2018, 0.9))
    without_history = fit_and_score(dataset, baseline=ONE_YEAR_BASELINE)
    with_history = fit_and_score(dataset, date(2018, 1, 1), baseline=ONE_YEAR_BASELINE)
    series = get_row(without_history, SERIES)
    assert (series["drift_pct"], series["drift_years"]) == (2, 0)
    assert get_row(with_history, SERIES)["drift_pct"] == pytest.approx(10, abs=1)
    reference, impact = (
        get_row(result, IMPACTS, period="shock") for result in (without_history, with_history)
    )
    assert impact["expected_total"] == pytest.approx(reference["expected_total"], rel=1e-3)
    assert impact["change_pct_high"] > 3 * reference["change_pct_high"]


def test_shock_inside_baseline_fails_placebo_check(single_meter):
    effect = build_multiplier(LOCAL_DATE.ge(date(2019, 11, 10)), 0.85)
    result = fit_and_score(scale_readings(single_meter, effect))
    check = result.checks[tables.PLACEBO_CHECK.code]
    assert not check.passed
    assert f"largest placebo change {get_row(result, SERIES)['placebo_pct']:.1f}%" in check.detail
    assert not result.tables[IMPACTS.name]["is_reliable"].any()


def test_noisy_series_fails_fit_check(single_meter):
    is_outage = LOCAL_DATE.dt.truncate("9d").hash(1) % 3 == 0
    result = fit_and_score(scale_readings(single_meter, build_multiplier(is_outage, 0.1)))
    check = result.checks[tables.FIT_CHECK.code]
    assert not check.passed
    assert f"largest CV(RMSE) {get_row(result, SERIES)['cv_rmse_pct']:.1f}%" in check.detail


def test_baseline_under_a_year_fails_sufficiency_and_flags_missing_months(single_meter):
    result = fit_and_score(single_meter, baseline=(date(2019, 3, 1), date(2019, 12, 31)))
    check = result.checks[tables.SUFFICIENCY_CHECK.code]
    assert not check.passed
    assert "minimum baseline days 306, minimum months 10" in check.detail
    assert get_row(result, IMPACTS, period="2020-02")["outside_baseline_share"] == 1


def test_check_details_contain_no_meter_or_area_id(ten_meters):
    """Each area's id contains its meter's id, and limits and a short baseline fail the checks."""
    meters = ten_meters.meters.head(2).with_columns(area_id="shop-" + METER_ID)
    effect = build_multiplier((METER_ID == "m01") & LOCAL_DATE.ge(date(2019, 11, 10)), 0.5)
    result = fit_and_score(
        scale_readings(replace(ten_meters, meters=meters), effect),
        baseline=(date(2019, 3, 1), date(2019, 12, 31)),
        comparison={"attribute": "area_id", "value": "shop-m00"},
        per_meter=True,
        max_cv_rmse_pct=0.01,
    )
    for check in result.checks.values():
        assert not check.passed
        assert "among the failures" in check.detail
        assert "m0" not in check.detail and "shop" not in check.detail


def test_declared_closures_are_predicted(single_meter):
    closures = [(date(year, 4, 6), date(year, 4, 19)) for year in (2018, 2019)]
    closures.append((date(2020, 3, 9), date(2020, 3, 22)))
    is_closed = pl.any_horizontal(LOCAL_DATE.is_between(*closure) for closure in closures)
    dataset = scale_readings(single_meter, build_multiplier(is_closed, 0.5))
    assert estimate_change_pct(dataset, "2020-03") < -15
    assert abs(estimate_change_pct(dataset, "2020-03", closures=closures)) < 3


def test_floor_area_weighting_increases_weight_of_large_buildings(ten_meters):
    is_large = METER_ID == "m00"
    meters = ten_meters.meters.with_columns(floor_area_m2=build_multiplier(is_large, 1e6))
    effect = build_multiplier(IS_IN_SHOCK & is_large, 0.5)
    dataset = scale_readings(replace(ten_meters, meters=meters), effect)
    assert estimate_change_pct(dataset, "shock") > -2
    weighted_pct = estimate_change_pct(dataset, "shock", meter_weighting="floor_area")
    assert weighted_pct == pytest.approx(-50, abs=1)


def test_trim_share_excludes_spikes_from_training(single_meter):
    is_spike = (LOCAL_DATE.dt.year() < 2020) & (LOCAL_DATE.dt.day() == 13)
    dataset = scale_readings(single_meter, build_multiplier(is_spike, 6))
    assert estimate_change_pct(dataset, "shock") < -8
    assert abs(estimate_change_pct(dataset, "shock", trim_share=0.05)) < 3


@pytest.mark.parametrize(
    "overrides", [{"grain": None}, {"grain": "weekly"}, {"grain": "weekly", "recipe": "paper"}]
)
def test_daily_readings_recover_effect_at_daily_and_weekly_grain(single_meter, overrides):
    dataset = scale_readings(single_meter, build_multiplier(IS_IN_SHOCK, 0.8))
    dataset = replace(dataset, hours=dataset.hours.clear())
    result = fit_and_score(dataset, per_meter=True, **overrides)
    assert get_row(result, SERIES)["grain"] == (overrides["grain"] or "daily")
    assert result.tables[tables.HOURLY.name].is_empty()
    true_total = dataset.days.filter(IS_IN_SHOCK).select(pl.sum("consumption")).collect().item()
    for scope in ("study", "meter"):
        impact = get_row(result, IMPACTS, period="shock", scope=scope)
        assert impact["change_pct"] == pytest.approx(-20, abs=2)
        assert impact["change_pct_low"] < -20 < impact["change_pct_high"]
        assert impact["observed_total"] == pytest.approx(true_total, rel=0.03)


def test_area_without_weather_uses_fallback_and_area_without_baseline_is_skipped(ten_meters):
    area_id = METER_ID.replace_strict({"m00": "no_weather", "m01": "new"}, default="town")
    dataset = replace(ten_meters, meters=ten_meters.meters.with_columns(area_id=area_id))
    is_missing = (METER_ID == "m01") & LOCAL_DATE.lt(date(2019, 10, 1))
    result = fit_and_score(scale_readings(dataset, build_multiplier(is_missing, None)))
    series = get_row(result, SERIES, scope="area", scope_id="no_weather")
    assert series["is_reliable"] and not series["has_own_weather"]
    assert not get_row(result, SERIES, scope="area", scope_id="new")["is_fitted"]
    assert "new" not in result.tables[IMPACTS.name]["scope_id"]
    insufficient_series = result.tables[SERIES.name].filter(is_sufficient=False)
    assert insufficient_series.select("scope_id", "building_class").rows() == [
        ("new", "residential")
    ]
    assert result.checks[tables.SUFFICIENCY_CHECK.code].detail.startswith("3 of 4 series pass")


def test_long_weather_gaps_are_excluded_and_short_gaps_interpolated(single_meter):
    hour = pl.col("hour_utc")
    is_long_gap = hour.is_between(datetime(2020, 4, 10), datetime(2020, 4, 20))
    weather = single_meter.weather.filter(~is_long_gap, hour.dt.hour() % 3 == 0)
    result = fit_and_score(replace(single_meter, weather=weather))
    assert get_row(result, IMPACTS, period="2020-04")["days"] == 20
    assert get_row(result, IMPACTS, period="2020-05")["days"] == 31


def test_net_exporter_has_change_total_but_null_change_pct(single_meter):
    dataset = scale_readings(single_meter, -build_multiplier(IS_IN_SHOCK, 1.5))
    result = fit_and_score(dataset, per_meter=True)
    for scope in ("study", "meter"):
        impact = get_row(result, IMPACTS, period="shock", scope=scope)
        assert impact["change_pct"] is None
        assert impact["change_total"] == pytest.approx(impact["observed_total"] / 3, rel=0.05)


@pytest.mark.parametrize(
    ("overrides", "code", "message"),
    [
        (
            {"baseline": (date(2019, 10, 1), date(2019, 12, 31))},
            "baseline_too_short",
            "too short: 92 days",
        ),
        (
            {"baseline": (date(2016, 6, 1), date(2017, 7, 31))},
            "baseline_too_short",
            "no series has more than 212 days",
        ),
        (
            {"baseline": (date(2014, 1, 1), date(2015, 12, 31))},
            "empty_baseline",
            "No meter has readings",
        ),
        ({"group_by": ["tarif"]}, "unknown_attribute", "use one of: area_id, tariff"),
        (
            {"comparison": FLAT_TARIFF | {"value": "fixed"}},
            "missing_comparison_group",
            "The register has: flat, trial",
        ),
        ({"meter_weighting": "floor_area"}, "missing_floor_area", "Add floor_area_m2"),
    ],
)
def test_config_unsupported_by_data_raises_error_with_fix(ten_meters, overrides, code, message):
    with expect_error(code, message) as exc_info:
        fit_and_score(ten_meters, **overrides)
    assert exc_info.type is InsufficientDataError


def test_all_zero_baseline_raises_error(single_meter):
    with expect_error("zero_baseline", "is zero") as exc_info:
        fit_and_score(scale_readings(single_meter, pl.lit(0.0)))
    assert exc_info.type is InsufficientDataError


def test_baseline_without_weather_raises_error(single_meter):
    with expect_error("baseline_too_short", "[[weather]]") as exc_info:
        fit_and_score(replace(single_meter, weather=single_meter.weather.clear()))
    assert exc_info.type is InsufficientDataError
