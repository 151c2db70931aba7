"""The environments, generator and discriminator of the adversarial phase."""

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env as check_gymnasium_env
from imitation.algorithms.adversarial.airl import AIRL
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as check_stable_baselines_env

from benchmarks.datasets.reward_scenarios import FAST_CONFIG, build_single_panel
from meterhouse.ml.rewards.airl.generator import HouseholdEnv, HouseholdVecEnv
from meterhouse.ml.rewards.airl.trainer import (
    HouseholdAIRL,
    compute_discriminator_loss,
    compute_learning_rate_factor,
)
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.dynamics import LEVEL_COLUMN, State
from meterhouse.ml.rewards.exact_fit import ExactFit, LogLikelihood
from meterhouse.ml.rewards.fitted_models import use_single_thread

pytestmark = pytest.mark.usefixtures("single_thread")


@pytest.fixture(scope="module")
def exact_fit(small_season):
    config = RewardConfig()
    with use_single_thread():
        return ExactFit.from_panel(build_single_panel(small_season, config), config)


def build_trainer(exact_fit, **overrides):
    return HouseholdAIRL.from_exact_fit(exact_fit, FAST_CONFIG.model_copy(update=overrides))


def train_parameters(exact_fit, **overrides):
    """Return the trained reward's parameters as one vector."""
    trainer = build_trainer(exact_fit, **overrides)
    trainer.run_rounds()
    parameters = trainer.learned_reward.parameters()
    return torch.cat([parameter.flatten().double() for parameter in parameters])


def build_expert_tensors(exact_fit):
    """Return the state, action and next state of every demonstrated transition."""
    dynamics, starts = exact_fit.dynamics, exact_fit.demonstrations.readings.transition_starts
    states, next_states = (
        torch.tensor(dynamics.build_observation(dynamics.get_expert_state(indices)))
        for indices in (starts, starts + 1)
    )
    return states, torch.tensor(dynamics.get_expert_action(starts)), next_states


def test_environment_passes_both_checkers(exact_fit):
    env = HouseholdEnv(exact_fit.dynamics)
    check_gymnasium_env(env, skip_render_check=True)
    check_stable_baselines_env(env)


def test_vectorized_environment_matches_single_environment(exact_fit):
    vec_env, env = HouseholdVecEnv(exact_fit.dynamics, 4, seed=0), HouseholdEnv(exact_fit.dynamics)
    vec_env.reset()
    vec_env.action_space.seed(0)
    truncation_count = 0
    for _ in range(60):
        actions = np.array([vec_env.action_space.sample() for _ in range(4)])
        env.state = State(*(array[:1].copy() for array in vec_env.state))
        expected, _, is_terminal, is_truncated, _ = env.step(actions[0])
        observations, _, dones, infos = vec_env.step(actions)
        assert (dones[0], is_terminal) == (is_truncated, False)
        actual = infos[0].get("terminal_observation", observations[0])
        np.testing.assert_array_equal(actual, expected)
        truncation_count += is_truncated
    assert truncation_count


def test_warm_start_gives_discriminator_logits_near_zero(exact_fit):
    trainer = build_trainer(exact_fit)
    assert isinstance(trainer, AIRL)
    assert isinstance(trainer.gen_algo, PPO)
    states, actions, next_states = build_expert_tensors(exact_fit)
    _, log_probabilities, _ = trainer.policy.evaluate_actions(states, actions)
    logits = trainer.logits_expert_is_high(
        states, actions, next_states, torch.zeros(len(states)), log_probabilities
    )
    assert logits.abs().mean() < 0.02


def test_cold_start_learns_reward_and_policy(exact_fit):
    config = RewardConfig(
        warm_start=False,
        adversarial_rounds=30,
        terms_learning_rate=0.02,
        policy_learning_rate=0.005,
    )
    trainer = HouseholdAIRL.from_exact_fit(exact_fit, config)
    states, actions, _ = build_expert_tensors(exact_fit)
    demonstrations = exact_fit.demonstrations

    def score_reward(reward):
        return LogLikelihood(demonstrations)(reward.solve_policy(demonstrations)).item()

    def compute_log_likelihoods():
        policy_score = trainer.policy.compute_log_probabilities(states, actions).mean().item()
        return np.array([score_reward(trainer.learned_reward), policy_score])

    initial = compute_log_likelihoods()
    trainer.run_rounds()
    maximum = score_reward(exact_fit.build_reward(config))
    reward_progress, policy_progress = (compute_log_likelihoods() - initial) / (maximum - initial)
    assert reward_progress > 0.6
    assert policy_progress > 0.2


@pytest.mark.parametrize(
    "overrides",
    [
        {"seed": 1},
        {"weight_decay": 5.0},
        {"initial_action_scale": 0.1},
        {"spectral_norm": True},
        {"batch_norm": True},
        {"orthogonal_init": False},
        {"dropout": 0.2},
        {"loss": "hinge"},
        {"label_smoothing": 0.1},
        {"gradient_clip": 1e-6},
        {"warm_up_share": 0.0},
        {"input_noise": 0.1},
        {"static_embedding": 2},
        {"activation": "tanh"},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_training_option_changes_parameters(exact_fit, overrides):
    parameters = train_parameters(exact_fit, **overrides)
    assert parameters.isfinite().all()
    assert not torch.equal(parameters, train_parameters(exact_fit))


def test_input_noise_is_trainable(exact_fit):
    trainer = build_trainer(exact_fit, input_noise=0.1, weight_decay=0.0)
    initial_log_noise = trainer.learned_reward.network.log_noise.clone()
    trainer.run_rounds()
    assert not torch.equal(trainer.learned_reward.network.log_noise, initial_log_noise)


def test_action_scale_multiplies_level_change_std(exact_fit):
    policy, dynamics = build_trainer(exact_fit).policy, exact_fit.dynamics
    observations = dynamics.build_observation(
        dynamics.sample_states(2000, np.random.default_rng(0))
    )
    change_stds = []
    for scale in (1.0, 0.3):
        policy.set_action_scale(scale)
        actions, _ = policy.predict(observations)
        change_stds.append(np.std(actions - observations[:, LEVEL_COLUMN]))
    assert change_stds[1] / change_stds[0] == pytest.approx(0.3, abs=0.08)


def test_hinge_loss_applies_label_smoothing():
    config = RewardConfig(loss="hinge", label_smoothing=0.1)
    loss = compute_discriminator_loss(torch.tensor([2.0, 0.5]), torch.tensor([True, False]), config)
    assert loss.item() == pytest.approx((0.1 * 3 + 0.9 * 1.5 + 0.1 * 0.5) / 2)


def test_learning_rate_warms_up_then_decays():
    config = RewardConfig(adversarial_rounds=50)
    factors = [compute_learning_rate_factor(step, config) for step in range(100)]
    assert np.argmax(factors) == 25
    assert max(factors[0], factors[-1]) < 0.03
