"""Speed of HouseholdAIRL against imitation's AIRL, on one core, with soft-optimal households.

Run as `python -m benchmarks.rewards_speed [ROUND_COUNT]`. imitation gets the same vectorised
environment, the same hidden layers, and the same number and size of updates.
"""

import contextlib
import io
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
import torch
from gymnasium import spaces
from imitation.algorithms.adversarial.airl import AIRL
from imitation.data.types import Transitions
from imitation.rewards.reward_nets import BasicShapedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO

from benchmarks.datasets import reward_scenarios
from benchmarks.datasets.soft_optimal import ChangePointReward
from benchmarks.support.printing import print_table
from meterhouse.ml.rewards.airl.generator import HouseholdVecEnv
from meterhouse.ml.rewards.airl.trainer import HouseholdAIRL
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.curves import ReferenceConditions, compute_reward_curve
from meterhouse.ml.rewards.demonstrations import Demonstrations
from meterhouse.ml.rewards.dynamics import (
    CONTEXT_COLUMNS,
    WEATHER_INDEX_COLUMN,
    GridDynamics,
    State,
)
from meterhouse.ml.rewards.exact_fit import ExactFit
from meterhouse.ml.rewards.fitted_models import use_single_thread
from meterhouse.ml.rewards.panels import Panel, WeatherSequence
from meterhouse.ml.rewards.training import fit_group, train_group_model

TARGET_ERROR_KW = 0.02
ROLLOUT_SHAPES = ((64, 8), (256, 8), (64, 64), (1024, 8), (2048, 8))
"""Pairs of `environments` and `rollout_steps`."""
CLUSTER_SIZES = (1000, 4000, 16_000)
TRUE_REWARD = ChangePointReward()
DEFAULT_CONFIG = RewardConfig()


class ContinuousDynamics(GridDynamics):
    """The paper's continuous action, scaled so that 1 is the largest metered load change."""

    def __init__(self, demonstrations: Demonstrations) -> None:
        super().__init__(demonstrations)
        readings, space = demonstrations.readings, self.observation_space
        self.expert_load = readings.kw / self.size_kw
        self._max_change = np.abs(np.diff(self.expert_load)[readings.transition_starts]).max()
        self.observation_space = spaces.Box(
            space.low[:WEATHER_INDEX_COLUMN], space.high[:WEATHER_INDEX_COLUMN]
        )
        self.action_space = spaces.Box(-1, 1, (1,))

    def get_expert_action(self, reading_index: np.ndarray) -> np.ndarray:
        change = self.expert_load[reading_index + 1] - self.expert_load[reading_index]
        return (change / self._max_change)[:, None]

    def build_observation(self, state: State) -> np.ndarray:
        return self._build_state_features(state)

    def _compute_load_change(self, state: State, action: np.ndarray) -> np.ndarray:
        return action[:, 0] * self._max_change


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    with contextlib.redirect_stderr(io.StringIO()):
        function()
    return time.process_time() - start_time


def generate_panel(household_count: int) -> Panel:
    season = reward_scenarios.generate_soft_optimal_season(TRUE_REWARD, household_count, seed=0)
    return reward_scenarios.build_single_panel(season, DEFAULT_CONFIG)


def build_imitation_trainer(
    dynamics: ContinuousDynamics, config: RewardConfig, log_directory: str
) -> AIRL:
    """Return imitation's unmodified AIRL, with the network and batch sizes of `config`."""
    indices = dynamics.sample_states(100_000, np.random.default_rng(0)).reading_index
    demonstrations = Transitions(
        obs=dynamics.build_observation(dynamics.get_expert_state(indices)),
        acts=dynamics.get_expert_action(indices).astype(np.float32),
        next_obs=dynamics.build_observation(dynamics.get_expert_state(indices + 1)),
        dones=np.zeros(len(indices), bool),
        infos=np.array([{}] * len(indices)),
    )
    env, layer_sizes = HouseholdVecEnv(dynamics, config.environments, 0), [config.width] * 2
    rollout_size = config.environments * config.rollout_steps
    generator = PPO(
        "MlpPolicy",
        env,
        n_steps=config.rollout_steps,
        batch_size=rollout_size // config.policy_minibatches,
        n_epochs=config.policy_epochs,
        policy_kwargs={
            "net_arch": layer_sizes,
            "activation_fn": torch.nn.ReLU,
            "log_std_init": -1.5,
        },
        seed=0,
    )
    reward_network = BasicShapedRewardNet(
        env.observation_space,
        env.action_space,
        reward_hid_sizes=layer_sizes,
        potential_hid_sizes=layer_sizes,
        normalize_input_layer=RunningNorm,
    )
    return AIRL(
        demonstrations=demonstrations,
        demo_batch_size=rollout_size // config.reward_updates,
        n_disc_updates_per_round=config.reward_updates,
        venv=env,
        gen_algo=generator,
        reward_net=reward_network,
        custom_logger=logger.configure(log_directory, []),
        allow_variable_horizon=True,
    )


@torch.no_grad()
def compute_imitation_error_kw(
    trainer: AIRL, dynamics: ContinuousDynamics, sequence: WeatherSequence, weights: np.ndarray
) -> float:
    """Return the curve error of the paper's softmax, at the temperature that minimises it."""
    loads, row_count = np.linspace(0, 3, 61), len(sequence.weather)
    rng = np.random.default_rng(0)
    observations = dynamics.build_observation(dynamics.sample_states(row_count, rng))
    observations[:, CONTEXT_COLUMNS] = sequence.context
    states = np.repeat(observations, len(loads), axis=0)
    states[:, 0] = np.tile(loads - 1, row_count)
    zeros = np.zeros((len(states), 1), np.float32)
    rewards = trainer.reward_test.predict_th(states, zeros, states, zeros[:, 0])
    rewards = rewards.reshape(row_count, -1)
    expected_kw = weights @ TRUE_REWARD.compute_preferred_kw(sequence.weather["utci_c"].to_numpy())
    kw = loads * dynamics.demonstrations.household_size_kw.mean()
    curves = (
        weights @ (rewards / temperature).softmax(dim=1).numpy() @ kw
        for temperature in np.geomspace(0.01, 10, 20)
    )
    return min(float(np.abs(curve - expected_kw).mean()) for curve in curves)


def measure_throughput(exact_fit: ExactFit, round_count: int, log_directory: str) -> pl.DataFrame:
    """Return both trainers' transitions per CPU second, for each of `ROLLOUT_SHAPES`."""
    dynamics, rows = ContinuousDynamics(exact_fit.demonstrations), []
    for environment_count, step_count in ROLLOUT_SHAPES:
        overrides = {"environments": environment_count, "rollout_steps": step_count}
        config = RewardConfig(adversarial_rounds=round_count, **overrides)
        transition_count = round_count * environment_count * step_count
        seconds = measure_cpu_seconds(HouseholdAIRL.from_exact_fit(exact_fit, config).run_rounds)
        imitation_trainer = build_imitation_trainer(dynamics, config, log_directory)
        imitation_seconds = measure_cpu_seconds(partial(imitation_trainer.train, transition_count))
        rows.append(
            {
                **overrides,
                "meterhouse_per_s": round(transition_count / seconds),
                "imitation_per_s": round(transition_count / imitation_seconds),
            }
        )
    speedup = pl.col("meterhouse_per_s") / pl.max("imitation_per_s")
    return pl.DataFrame(rows).with_columns(speedup_over_best_imitation=speedup)


def measure_curve_errors(panel: Panel, exact_fit: ExactFit, log_directory: str) -> pl.DataFrame:
    """Return each trainer's error and CPU time. imitation gets up to ten times Meterhouse's."""
    model, _ = train_group_model(exact_fit, DEFAULT_CONFIG)
    conditions = ReferenceConditions.from_models([model])
    curve = pl.DataFrame(compute_reward_curve(model, conditions))
    seconds = measure_cpu_seconds(
        lambda: train_group_model(ExactFit.from_panel(panel, DEFAULT_CONFIG), DEFAULT_CONFIG)
    )
    dynamics = ContinuousDynamics(exact_fit.demonstrations)
    trainer = build_imitation_trainer(dynamics, DEFAULT_CONFIG, log_directory)
    sequence, weights = conditions.build_weather(model.observed_utci_c)
    imitation_seconds, min_error_kw = 0.0, np.inf
    while imitation_seconds < 10 * seconds and min_error_kw > TARGET_ERROR_KW:
        train_checkpoint = partial(trainer.train, 10 * trainer.gen_train_timesteps)
        imitation_seconds += measure_cpu_seconds(train_checkpoint)
        error_kw = compute_imitation_error_kw(trainer, dynamics, sequence, weights)
        min_error_kw = min(min_error_kw, error_kw)
    return pl.DataFrame(
        {
            "trainer": ["Meterhouse, with intervals", "imitation, best checkpoint"],
            "cpu_s": [seconds, imitation_seconds],
            "curve_error_kw": [
                reward_scenarios.compute_curve_error_kw(curve, TRUE_REWARD),
                min_error_kw,
            ],
        }
    )


@use_single_thread()
def main(round_count: int = 20) -> None:
    panel = generate_panel(600)
    exact_fit = ExactFit.from_panel(panel, DEFAULT_CONFIG)
    train_group_model(exact_fit, DEFAULT_CONFIG)  # a warm-up, so that lazy imports are not timed
    with tempfile.TemporaryDirectory() as log_directory:
        print_table(
            "Transitions per second", measure_throughput(exact_fit, round_count, log_directory)
        )
        print_table("Curve error", measure_curve_errors(panel, exact_fit, log_directory), 4)

    rows = []
    for household_count in CLUSTER_SIZES:
        run_fit = partial(fit_group, generate_panel(household_count), DEFAULT_CONFIG)
        rows.append({"households": household_count, "fit_cpu_s": measure_cpu_seconds(run_fit)})
    print_table("Complete fit of one cluster", rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
