from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import Ridge

from benchmarks.datasets.public_consumption import build_calendar, build_single_area_dataset
from meterhouse.ml.counterfactual.covariates import Timeline
from meterhouse.ml.counterfactual.cross_validation import assign_folds, compute_member_weights
from meterhouse.ml.counterfactual.impacts import regress_area_changes
from meterhouse.ml.counterfactual.meter_models import MeterRidgeSolver
from meterhouse.ml.counterfactual.uncertainty import (
    compute_window_variances,
    estimate_drift_std,
    interpolate_variance,
)
from meterhouse.ml.synthetic.reference_data import generate_smooth_noise

limit_examples = settings(derandomize=True, max_examples=15, deadline=None)
SEEDS = st.integers(0, 1000)


@limit_examples
@given(day_count=st.integers(270, 1200), fold_count=st.sampled_from([5, 10]))
def test_folds_are_28_day_blocks_with_placebo_fold_last(day_count, fold_count):
    folds = assign_folds(pl.int_range(day_count, eager=True).cast(pl.Date), fold_count)
    assert np.flatnonzero(folds == 0).tolist() == list(range(day_count - 56, day_count))
    assert ((day_count - 1 - np.flatnonzero(np.diff(folds))) % 28 == 0).all()


@pytest.mark.parametrize("weighting", ["mae", "rmse", "mape"])
def test_member_weights_are_inverse_to_error(weighting):
    observed = np.array([1.0, 2, 4])
    predictions = observed[:, None] + [0.1, -0.2]
    assert compute_member_weights(observed, predictions, weighting) == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize("autocorrelation", [0, 0.8])
def test_variance_of_total_accounts_for_autocorrelation(autocorrelation):
    noise = generate_smooth_noise(np.random.default_rng(0), (2000, 365), autocorrelation).T
    variances = compute_window_variances(noise, np.ones_like(noise)).mean(axis=0)
    for day_count in (1, 14, 30):
        expected = noise[:day_count].mean(axis=0).var()
        actual = interpolate_variance(variances, np.array(day_count))
        assert actual == pytest.approx(expected, rel=0.15)


@limit_examples
@given(changes=st.lists(st.floats(-0.5, 0.5), max_size=4), prior_std=st.floats(0.001, 0.2))
def test_drift_std_is_at_least_the_measured_value(changes, prior_std):
    drift_std = estimate_drift_std(np.array(changes), np.array(prior_std))
    measured_std = np.sqrt(np.mean(np.square(changes))) if changes else prior_std
    assert measured_std - 1e-12 <= drift_std <= max(measured_std, prior_std) + 1e-12


@limit_examples
@given(seed=SEEDS, missing_share=st.floats(0, 0.4))
def test_shared_factorisation_matches_sklearn_ridge(seed, missing_share):
    rng = np.random.default_rng(seed)
    steps = pl.select(local_date=pl.int_range(365).cast(pl.Date), step_days=1)
    basis, consumption = rng.normal(size=(365, 6)), rng.normal(size=(3, 365))
    consumption[1:][rng.random((2, 365)) < missing_share] = np.nan
    solver = MeterRidgeSolver(basis, steps, "daily")
    coefficients = solver.fit(consumption, 0.1)["coefficients"]
    for readings, actual in zip(consumption, coefficients, strict=True):
        is_valid = np.isfinite(readings)
        ridge = Ridge(solver.penalty, fit_intercept=False)
        ridge.fit(basis[is_valid], readings[is_valid] - readings[is_valid].mean())
        assert actual.to_numpy() == pytest.approx(ridge.coef_, abs=1e-6)


def test_weekly_reading_requires_more_than_half_its_days():
    calendar = build_calendar(date(2019, 1, 7), date(2019, 1, 20), "Europe/Rome", "IT")
    is_missing = pl.col("local_date").dt.day().is_in([7, 8, 9, 14, 15, 16, 17])
    readings = calendar.filter(~is_missing).select(
        "hour_utc", meter_id=pl.lit("m00"), consumption=1.0
    )
    dataset = build_single_area_dataset(
        "town", "residential", readings, calendar.select("hour_utc"), calendar
    )
    weeks = Timeline.from_calendar(calendar, "weekly", []).scan_readings(dataset, "electricity")
    assert weeks.collect()["step_key"].to_list() == [date(2019, 1, 7)]


def run_equity_regression(change_pct, **variables):
    area_ids = [str(index) for index in range(len(change_pct))]
    labels = dict.fromkeys(["building_class", "commodity", "period", "period_kind"], pl.lit("x"))
    impacts = pl.DataFrame({"scope_id": area_ids, "change_pct": change_pct}).with_columns(
        scope=pl.lit("area"), is_reliable=True, **labels
    )
    area_variables = pl.DataFrame({"area_id": area_ids, **variables}).unpivot(index="area_id")
    return regress_area_changes(impacts, area_variables)


@limit_examples
@given(seed=SEEDS, area_count=st.integers(4, 40))
def test_equity_matches_least_squares_with_interval_at_least_as_wide(seed, area_count):
    income, change_pct = np.random.default_rng(seed).normal(size=(2, area_count))
    expected = stats.linregress(income, change_pct)
    (actual,) = run_equity_regression(change_pct, income=income).to_dicts()
    assert actual["slope"] == pytest.approx(expected.slope)
    assert actual["r_squared"] == pytest.approx(expected.rvalue**2)
    classical_half_width = expected.stderr * stats.t.isf(0.05, area_count - 2)
    assert actual["slope_high"] - expected.slope >= classical_half_width - 1e-9
    assert actual["areas"] == area_count


def test_equity_q_value_corrects_for_multiple_testing():
    change_pct, noise, *unrelated = np.random.default_rng(3).normal(size=(61, 30))
    variables = {f"v{index}": values for index, values in enumerate(unrelated)}
    rows = run_equity_regression(change_pct, income=change_pct + noise / 2, **variables)
    assert len(rows.filter(pl.col("slope_low") * pl.col("slope_high") > 0)) > 1
    assert rows.filter(pl.col("q_value") < 0.05)["variable"].to_list() == ["income"]


def test_equity_skips_too_few_areas_or_distinct_values():
    assert run_equity_regression([1.0, 2, 3], income=[1.0, 2, 4]).is_empty()
    degenerate_variables = {"constant": [0.1] * 4, "single_outlier": [0.0, 0, 0, 1]}
    assert run_equity_regression([1.0, 2, 3, 9], **degenerate_variables).is_empty()
