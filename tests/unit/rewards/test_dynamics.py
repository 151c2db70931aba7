"""The transition function, the tabular policy and the trajectory metrics."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.datasets.reward_scenarios import FAST_CONFIG, build_single_panel
from benchmarks.datasets.soft_optimal import ChangePointReward
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.demonstrations import Demonstrations
from meterhouse.ml.rewards.dynamics import LEVEL_COLUMN, GridDynamics, sample_levels
from meterhouse.ml.rewards.exact_fit import ExactFit
from meterhouse.ml.rewards.fitted_models import use_single_thread
from meterhouse.ml.rewards.panels import TIME_INDEX
from meterhouse.ml.rewards.scoring import compute_metrics


@pytest.fixture(scope="module")
def exact_fit(small_season):
    config = RewardConfig()
    with use_single_thread():
        return ExactFit.from_panel(build_single_panel(small_season, config), config)


def test_expert_actions_reproduce_expert_states(exact_fit):
    dynamics, starts = exact_fit.dynamics, exact_fit.demonstrations.readings.transition_starts
    state, action = dynamics.get_expert_state(starts), dynamics.get_expert_action(starts)
    expected = dynamics.get_expert_state(starts + 1)
    np.testing.assert_allclose(dynamics.apply_action(state, action).load, expected.load, atol=1e-9)


def test_action_sets_next_level(exact_fit):
    dynamics, levels = exact_fit.dynamics, np.arange(RewardConfig().levels)
    state = dynamics.sample_states(len(levels), np.random.default_rng(0))
    observations = dynamics.build_observation(dynamics.apply_action(state, levels))
    assert observations[:, LEVEL_COLUMN].tolist() == levels.tolist()


@settings(derandomize=True, max_examples=15, deadline=None)
@given(seed=st.integers(0, 1000), missing_fraction=st.floats(0, 0.12))
def test_no_transition_lag_or_episode_spans_a_gap(small_season, exact_fit, seed, missing_fraction):
    rng = np.random.default_rng(seed)
    blocks, weather = small_season.blocks.collect(), small_season.weather_blocks
    season = replace(
        small_season,
        blocks=blocks.filter(rng.random(len(blocks)) > missing_fraction).lazy(),
        weather_blocks=weather.filter(rng.random(len(weather)) > missing_fraction),
    )
    readings = build_single_panel(season, FAST_CONFIG).to_readings(FAST_CONFIG)
    time_index = readings.sequence.weather.select(TIME_INDEX).to_series().to_numpy()
    keys = readings.household_index * 10**7 + time_index[readings.weather_index]
    assert readings.transition_starts.tolist() == np.flatnonzero(np.diff(keys) == 1).tolist()

    grid, indices_before_gap = exact_fit.demonstrations.grid, np.flatnonzero(np.diff(keys) != 1)
    dynamics = GridDynamics(Demonstrations.from_readings(readings, grid, seed=0))
    assert dynamics.is_episode_end[indices_before_gap].all()
    state_after_gap = dynamics.get_expert_state(indices_before_gap + 1)
    assert np.ptp(state_after_gap.load, axis=1).max() == 0


def test_soft_optimal_policy_is_normalized(exact_fit):
    policy = exact_fit.build_reward(FAST_CONFIG).solve_policy(exact_fit.demonstrations)
    log_probabilities = policy.next_value[:, None] - policy.cost - policy.potential[..., None]
    np.testing.assert_allclose(log_probabilities.exp().sum(dim=2), 1, atol=1e-6)


def test_sampled_levels_match_probabilities():
    torch.manual_seed(0)
    probabilities = torch.tensor([0.1, 0.0, 0.6, 0.3])
    levels = sample_levels(probabilities.log().expand(20_000, -1))
    np.testing.assert_allclose(levels.bincount() / 20_000, probabilities, atol=0.01)


def test_soft_optimal_samples_match_analytic_moments():
    reward, utci_c = ChangePointReward(), np.linspace(20, 36, 6)
    differences = np.diff(np.eye(6), axis=0)
    precision = (
        np.eye(6) / reward.deviation_scale_kw**2
        + differences.T @ differences / reward.change_scale_kw**2
    )
    preferred_kw = reward.compute_preferred_kw(utci_c)
    expected_mean = np.linalg.solve(precision, preferred_kw / reward.deviation_scale_kw**2)
    kw = reward.sample_kw(utci_c, 40_000, np.random.default_rng(0))
    np.testing.assert_allclose(kw.mean(axis=0), expected_mean, atol=0.002)
    np.testing.assert_allclose(np.cov(kw.T), np.linalg.inv(precision), atol=4e-4)


def test_metrics_of_identical_and_doubled_load(exact_fit):
    kw = exact_fit.demonstrations.readings.kw
    identical, doubled = (
        compute_metrics(exact_fit.dynamics, factor * kw, np.ones(len(kw), bool))
        for factor in (1, 2)
    )
    assert identical["combined_metric"] == pytest.approx(0, abs=1e-9)
    assert doubled["energy_error"] == pytest.approx(1)
    assert doubled["wasserstein_use"] == pytest.approx(1, abs=0.001)
    assert [doubled["correlation_4h"], doubled["correlation_daily"]] == pytest.approx([1, 1])
