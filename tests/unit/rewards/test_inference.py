"""Confidence intervals, directions and verdicts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from meterhouse.ml.rewards.inference import (
    Estimate,
    LoadStatistic,
    classify_direction,
    classify_verdict,
    estimate_sum,
)


def build_statistic(
    household_values, meter_hashes=None, week_variance=0.0, week_count=10, seed_offsets=(0.0,)
):
    mean = np.mean(household_values)
    return LoadStatistic(
        seed_values=mean + np.array(seed_offsets),
        exact_value=mean,
        meter_hashes=np.arange(len(household_values)) if meter_hashes is None else meter_hashes,
        household_deviations=household_values - mean,
        week_variance=week_variance,
        week_count=week_count,
    )


@pytest.mark.parametrize(
    ("directions", "direction_to_last", "expected"),
    [
        (["down"], "negligible", "changed"),
        (["negligible"], "negligible", "negligible"),
        (["negligible", "unclear"], "unclear", "inconclusive"),
        (["down", "down"], "unclear", "persistent"),
        (["up", "up"], "down", "persistent"),
        (["down", "down"], "down", "emerging"),
        (["negligible", "down"], "unclear", "emerging"),
        (["unclear", "down"], "down", "emerging"),
        (["unclear", "down"], "unclear", "changed"),
        (["down", "negligible"], "unclear", "transient"),
        (["down", "unclear"], "up", "transient"),
        (["down", "unclear"], "unclear", "inconclusive"),
        (["down", "up"], "up", "inconclusive"),
        (["negligible", "up", "negligible"], "down", "transient"),
    ],
)
def test_verdict_follows_from_directions(directions, direction_to_last, expected):
    verdict, _ = classify_verdict(directions, lambda _: direction_to_last)
    assert verdict == expected


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    value=st.floats(-3, 3), standard_error=st.floats(0.01, 2), comparison_count=st.integers(1, 4)
)
def test_direction_is_consistent_with_interval(value, standard_error, comparison_count):
    change = Estimate(value, standard_error, degrees_of_freedom=12, household_count=50)
    low, high = change.compute_interval()
    direction = classify_direction(change, 1.0, comparison_count)
    assert (direction == "negligible") == (low > -1 and high < 1)
    assert direction != "up" or (low > 0 and value >= 1)
    assert direction != "down" or (high < 0 and value <= -1)


def test_direction_is_corrected_for_multiple_comparisons():
    change = Estimate(1.8, 1.0, degrees_of_freedom=1000, household_count=50)
    assert classify_direction(change, 1.0, comparison_count=1) == "up"
    assert classify_direction(change, 1.0, comparison_count=2) == "unclear"


def test_household_variance_alone_gives_paired_t_interval():
    rng = np.random.default_rng(0)
    before = rng.lognormal(size=30)
    after = before + rng.normal(0, 0.1, 30)
    expected = tuple(stats.ttest_rel(after, before).confidence_interval(0.9))
    change = estimate_sum(build_statistic(after), -build_statistic(before))
    assert change.compute_interval() == pytest.approx(expected)

    subset = build_statistic(after[10:], meter_hashes=np.arange(10, 30))
    paired_change = estimate_sum(subset, -build_statistic(before))
    assert paired_change.household_count == 20
    assert paired_change.value == pytest.approx(np.mean((after - before)[10:]))


def test_week_and_seed_variance_widen_interval():
    values = np.zeros(50)
    week_estimate = estimate_sum(build_statistic(values, week_variance=1.0, week_count=4))
    assert week_estimate.compute_interval()[1] == pytest.approx(stats.t.ppf(0.95, 3))
    seed_estimate = estimate_sum(build_statistic(values, seed_offsets=(-1.0, 1.0)))
    assert seed_estimate.standard_error == pytest.approx(1)
