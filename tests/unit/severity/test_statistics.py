from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meterhouse.ml.severity.model import find_first_wave_end
from meterhouse.ml.severity.ordinal import InverseRegression, compute_t_statistics
from meterhouse.ml.severity.patterns import cluster_hours


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1000), st.lists(st.booleans(), min_size=12, max_size=12).filter(any))
def test_inverse_regression_recovers_level_from_any_feature_subset(seed, is_valid):
    rng = np.random.default_rng(seed)
    levels = rng.integers(6, size=200)
    slope, intercept = rng.uniform(0.1, 1, (2, 12))
    train_features = intercept + np.outer(levels, slope) + rng.normal(0, 1e-3, (200, 12))
    regression = InverseRegression.fit(train_features, levels)
    features = np.tile(intercept + 2.5 * slope, (3, 1))
    features[1, ~np.array(is_valid)] = features[2] = np.nan
    expected = pytest.approx([2.5, 2.5, np.nan], abs=0.01, nan_ok=True)
    assert regression.estimate_levels(features) == expected


def test_spuriously_correlated_random_walks_are_not_significant():
    months = np.arange(40.0)
    levels = np.interp(months, [24, 26, 39], [0, 4, 1])
    walks = np.random.default_rng(0).normal(size=(40, 1000)).cumsum(axis=0)
    correlations = np.corrcoef(levels, walks.T)[0, 1:]
    assert (np.abs(correlations) > 0.5).mean() > 0.3
    assert (np.abs(compute_t_statistics(months, levels, walks)) > 3).mean() < 0.04
    assert np.median(compute_t_statistics(months, levels, walks + 3 * levels[:, None])) > 6


@pytest.mark.parametrize(
    ("monthly_levels", "expected"),
    [
        ([0, 4, 3, 1, 0, 1, 3, 2], date(2020, 5, 31)),
        ([0, 4, 3, 2, 2, 1, 1, 1], date(2020, 3, 31)),
        ([4, 2, 1, 3], date(2020, 3, 31)),
        ([0, 0, 0], None),
    ],
)
def test_first_wave_ends_at_minimum_between_peaks_or_after_single_peak(monthly_levels, expected):
    dates = [date(2020, 1, 15) + timedelta(30 * index) for index in range(len(monthly_levels))]
    days = pl.DataFrame({"date": dates, "label_level": monthly_levels})
    assert find_first_wave_end(days) == expected


def test_constant_profile_has_no_hour_groups():
    profiles = pl.DataFrame({"mean_use": [1.0] * 48, "sd_use": [0.0] * 48})
    assert cluster_hours(profiles, seed=0) is None
