"""imitation's AIRL and reward networks, with arrays in place of its wrappers and data loader."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from imitation.algorithms.adversarial.airl import AIRL
from imitation.rewards.reward_nets import RewardNet, ShapedRewardNet
from imitation.util import networks
from imitation.util.logger import HierarchicalLogger
from torch import nn
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR

from meterhouse.ml.rewards.airl.generator import Generator, TransitionBatch
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.dynamics import (
    CONTEXT_COLUMNS,
    LEVEL_COLUMN,
    STATIC_COLUMNS,
    WEATHER_INDEX_COLUMN,
    GridDynamics,
    Policy,
)
from meterhouse.ml.rewards.exact_fit import ExactFit
from meterhouse.ml.rewards.reward_function import (
    CorrectionNetwork,
    LearnedReward,
    SoftOptimalPolicy,
    StructuredReward,
)

REPLICATE_SEED_STRIDE = 7919


class BaseRewardNet(RewardNet):
    """f(s, a): the reward of the next level, less the cost of the change."""

    def __init__(
        self, reward: LearnedReward, dynamics: GridDynamics, policy: SoftOptimalPolicy
    ) -> None:
        super().__init__(dynamics.observation_space, dynamics.action_space)
        self.learned_reward = reward
        sequence = dynamics.demonstrations.readings.sequence
        self._slope_features = dynamics.demonstrations.slope_features
        # A term that depends only on the weather leaves the policy unchanged. This one makes the
        # shaped reward equal the policy's log-probability, so discriminator logits start at 0.
        with torch.no_grad():
            level_rewards = reward.compute_level_rewards(self._slope_features, sequence.context)
            next_value = (level_rewards + policy.potential)[sequence.next_index]
            differences = policy.next_value - next_value
            self._weather_offset = (next_value.softmax(dim=1) * differences).sum(dim=1)

    def forward(
        self,
        state: torch.Tensor,
        action: torch.Tensor,
        next_state: torch.Tensor,
        done: torch.Tensor,
    ) -> torch.Tensor:
        reward, terms = self.learned_reward, self.learned_reward.terms
        weather_index, level = _get_grid_indices(state)
        next_weather_index, next_level = _get_grid_indices(next_state)
        slopes = terms.compute_slopes(self._slope_features[next_weather_index.numpy()])
        level_reward = terms.bias[next_level] + slopes * (terms.level_ratios[next_level] - 1)
        structured_reward = (
            level_reward - terms.cost[level, next_level] + self._weather_offset[weather_index]
        )
        basis_weights = reward.network(
            next_state[:, CONTEXT_COLUMNS], next_state[:, STATIC_COLUMNS]
        )
        correction = (basis_weights * reward.level_basis.T[next_level]).sum(dim=1)
        return structured_reward.float() + correction


class PotentialNet(nn.Module):
    """The shaping potential: the soft values of `policy`, plus a network of the whole state."""

    def __init__(
        self, dynamics: GridDynamics, policy: SoftOptimalPolicy, config: RewardConfig
    ) -> None:
        super().__init__()
        self._soft_values = policy.potential.float()
        static_size = dynamics.static_features.shape[1]
        self.network = CorrectionNetwork(CONTEXT_COLUMNS.stop, static_size, 1, config)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        correction = self.network(state[:, : CONTEXT_COLUMNS.stop], state[:, STATIC_COLUMNS])
        return self._soft_values[_get_grid_indices(state)] + correction[:, 0]


def _get_grid_indices(observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weather index and the level of each of `observations`."""
    return observations[:, WEATHER_INDEX_COLUMN].long(), observations[:, LEVEL_COLUMN].long()


def _build_generator(
    reward: LearnedReward, dynamics: GridDynamics, config: RewardConfig
) -> tuple[Generator, ShapedRewardNet]:
    """Return a generator that starts soft-optimal for `reward`, and the shaped reward network.

    Shaping is undiscounted, like the trajectory distribution that the exact fit assumes.
    """
    policy = reward.solve_policy(dynamics.demonstrations)
    base, potential = (
        BaseRewardNet(reward, dynamics, policy),
        PotentialNet(dynamics, policy, config),
    )
    reward_network = ShapedRewardNet(base, potential, discount_factor=1.0).eval()
    return Generator(dynamics, policy, reward_network, config), reward_network


def train_policy(reward: LearnedReward, dynamics: GridDynamics, config: RewardConfig) -> Policy:
    """Train a new policy by PPO on `dynamics`, with `reward` frozen."""
    generator, _ = _build_generator(reward, dynamics, config)
    for _ in range(config.adversarial_rounds):
        generator.update_policy()
    return generator.policy.compute_logits


class HouseholdAIRL(AIRL):
    """Trains `learned_reward` in place.

    Each generated transition is paired with the expert's for the same household and time, so the
    discriminator can separate them only by behaviour, not by weather.
    """

    gen_algo: Generator

    def __init__(
        self, learned_reward: LearnedReward, dynamics: GridDynamics, config: RewardConfig
    ) -> None:
        self.learned_reward, self.dynamics, self.config = learned_reward, dynamics, config
        torch.manual_seed(config.seed + 1)
        generator, reward_network = _build_generator(learned_reward, dynamics, config)
        super().__init__(
            demonstrations=None,  # type: ignore[arg-type]
            demo_batch_size=generator.n_envs * generator.n_steps // config.reward_updates,
            venv=generator.household_env,
            gen_algo=generator,
            reward_net=reward_network,
            n_disc_updates_per_round=config.reward_updates,
            gen_replay_buffer_capacity=1,
            custom_logger=HierarchicalLogger(generator.logger, []),
        )
        generator.set_env(generator.household_env)
        term_parameters = list(learned_reward.terms.parameters())
        network_parameters = [
            parameter
            for parameter in reward_network.parameters()
            if parameter not in set(term_parameters)
        ]
        learning_rate_divisor = max(dynamics.demonstrations.reward_sensitivity, 1)
        term_learning_rate = config.terms_learning_rate / learning_rate_divisor
        network_learning_rate = config.network_learning_rate / learning_rate_divisor
        self._disc_opt = torch.optim.AdamW(
            [
                # Weight decay would move the structured terms away from the warm start.
                {"params": term_parameters, "lr": term_learning_rate, "weight_decay": 0.0},
                {"params": network_parameters, "lr": network_learning_rate},
            ],
            weight_decay=config.weight_decay,
            fused=True,
        )
        self._scheduler = LambdaLR(
            self._disc_opt, partial(compute_learning_rate_factor, config=config)
        )
        self._rng = np.random.default_rng([config.seed, 1])

    @classmethod
    def from_exact_fit(
        cls, exact_fit: ExactFit, config: RewardConfig, replicate_index: int = 0
    ) -> Self:
        """Return a trainer on the data of `exact_fit`, seeded by `config` and `replicate_index`.

        It starts from the fitted terms if `config.warm_start` is set.
        """
        seed = config.seed + REPLICATE_SEED_STRIDE * replicate_index
        config, dynamics = config.model_copy(update={"seed": seed}), exact_fit.dynamics
        terms = exact_fit.terms
        if not config.warm_start:
            terms = StructuredReward.from_marginal_distribution(exact_fit.demonstrations)
        reward = LearnedReward.from_terms(terms, dynamics.static_features, config)
        return cls(reward, dynamics, config)

    def run_rounds(self) -> float:
        """Run every adversarial round. Return the discriminator's accuracy in its last update."""
        for _ in range(self.config.adversarial_rounds):
            self.train_gen()
            with networks.training(self.reward_train):
                metrics = [self.train_disc() for _ in range(self.n_disc_updates_per_round)]
        self.gen_algo.policy.set_action_scale(1.0)
        return metrics[-1]["disc_acc"]

    def train_gen(self, *_args: Any, **_kwargs: Any) -> None:
        """Anneal the action scale, then update the generator on one new rollout."""
        initial_scale = self.config.initial_action_scale
        annealing_rounds = self.config.adversarial_rounds / 2
        scale = initial_scale + (1 - initial_scale) * self._global_step / annealing_rounds
        self.gen_algo.policy.set_action_scale(min(scale, 1))
        self.gen_algo.update_policy()
        self._unused_indices = self._rng.permutation(self.gen_train_timesteps)
        self._global_step += 1

    def train_disc(self, **_kwargs: Any) -> Mapping[str, float]:
        """Update the discriminator on the next minibatch of the last rollout."""
        indices, self._unused_indices = np.split(self._unused_indices, [self.demo_batch_size])
        generated = TransitionBatch(*(column[indices] for column in self.gen_algo.last_rollout))
        expert = self._build_expert_batch(generated.reading_index)
        columns = map(np.concatenate, zip(expert, generated, strict=True))
        _, states, actions, next_states = map(torch.from_numpy, columns)
        with torch.no_grad():
            log_probabilities = self.gen_algo.policy.compute_log_probabilities(states, actions)
        logits = self.logits_expert_is_high(
            states, actions, next_states, torch.zeros(len(states)), log_probabilities
        )
        is_expert = torch.arange(len(logits)) < len(indices)

        self._disc_opt.zero_grad()
        compute_discriminator_loss(logits, is_expert, self.config).backward()
        torch.nn.utils.clip_grad_norm_(self.reward_train.parameters(), self.config.gradient_clip)
        self._disc_opt.step()
        self._scheduler.step()
        return {"disc_acc": ((logits > 0) == is_expert).float().mean().item()}

    def _build_expert_batch(self, reading_index: np.ndarray) -> TransitionBatch:
        dynamics = self.dynamics
        return TransitionBatch(
            reading_index,
            dynamics.build_observation(dynamics.get_expert_state(reading_index)),
            dynamics.get_expert_action(reading_index),
            dynamics.build_observation(dynamics.get_expert_state(reading_index + 1)),
        )


def compute_discriminator_loss(
    logits: torch.Tensor, is_expert: torch.Tensor, config: RewardConfig
) -> torch.Tensor:
    """Return the mean `config.loss` of `logits`, with labels smoothed by `label_smoothing`."""
    targets = torch.where(is_expert, 1 - config.label_smoothing, config.label_smoothing)
    if config.loss == "hinge":
        return (targets * (1 - logits).relu() + (1 - targets) * (1 + logits).relu()).mean()
    return functional.binary_cross_entropy_with_logits(logits, targets)


def compute_learning_rate_factor(step: int, config: RewardConfig) -> float:
    """Return the multiplier at discriminator `step`: linear warm-up to 1, then decay to 0."""
    progress = (step + 0.5) / (config.adversarial_rounds * config.reward_updates)
    return float(np.interp(progress, [0, config.warm_up_share, 1], [0, 1, 0]))
