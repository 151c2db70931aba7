"""The reward function, and its soft-optimal policy.

    f(s, a) = bias(level) + slope(context) * ratio(level) - cost(change) + network(context, level)

The context is exogenous, so soft value iteration on the grid is exact.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import nn

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.demonstrations import Demonstrations, compute_grid_position
from meterhouse.ml.rewards.dynamics import CONTEXT_COLUMNS, LEVEL_COLUMN, WEATHER_INDEX_COLUMN

PLANNING_HORIZON = BLOCKS_PER_DAY
BURN_IN_STEPS = 3 * BLOCKS_PER_DAY
EPSILON = 1e-20
REPRESENTATIVE_HOUSEHOLD_COUNT = 8
ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


class SoftOptimalPolicy(NamedTuple):
    """A tabular maximum-entropy policy, with `log p = next_value - cost - potential`."""

    next_value: torch.Tensor
    """By weather row and next level: that level's reward plus its potential in the next block."""
    potential: torch.Tensor
    """The soft value, by weather row and current level."""
    cost: torch.Tensor
    """By current level and next level."""

    def compute_logits(self, observations: torch.Tensor) -> torch.Tensor:
        """Return logits of the next level for each of `observations`."""
        next_value = self.next_value[observations[:, WEATHER_INDEX_COLUMN].long()]
        return next_value - self.cost[observations[:, LEVEL_COLUMN].long()]

    def compute_stationary_distribution(
        self, initial_distribution: torch.Tensor, previous_index: np.ndarray
    ) -> torch.Tensor:
        """Return the probability of each level in each weather row, after `BURN_IN_STEPS`."""
        exp_next_value, exp_value = self.next_value.exp(), self.potential.exp()
        kernel, indices = torch.exp(-self.cost) + EPSILON, torch.from_numpy(previous_index)
        distribution = initial_distribution.expand_as(exp_next_value)
        for _ in range(BURN_IN_STEPS):
            next_distribution = (distribution / exp_value) @ kernel * exp_next_value
            distribution = next_distribution.index_select(0, indices)
        return distribution


class StructuredReward(nn.Module):
    """The bias, slope and cost terms.

    Parameters are preconditioned to about equal Fisher information, so they share a learning rate.
    """

    level_ratios: torch.Tensor
    slope_preconditioner: torch.Tensor
    initial_bias: torch.Tensor
    bias_preconditioner: torch.Tensor
    cost_basis: torch.Tensor

    def __init__(self, state_dict: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.slope_weights = nn.Parameter(state_dict["slope_weights"].clone())
        self.bias_weights = nn.Parameter(state_dict["bias_weights"].clone())
        self.cost_weights = nn.Parameter(state_dict["cost_weights"].clone())
        for name in (
            "level_ratios",
            "slope_preconditioner",
            "initial_bias",
            "bias_preconditioner",
            "cost_basis",
        ):
            self.register_buffer(name, state_dict[name].clone())

    @classmethod
    def from_marginal_distribution(cls, demonstrations: Demonstrations) -> Self:
        """Return an untrained reward whose policy samples levels at their observed frequencies."""
        level_ratios, weights = demonstrations.grid.level_ratios, demonstrations.transition_weights
        weather_index, level, next_level = demonstrations.transitions
        frequencies = np.bincount(next_level, weights, len(level_ratios)) + 0.1 / len(level)
        features = demonstrations.slope_features[demonstrations.readings.sequence.next_index]
        gram = (features.T * np.bincount(weather_index, weights, len(features))) @ features
        information = demonstrations.ratio_variance * gram + build_slope_penalty(demonstrations)
        positions = compute_grid_position(level_ratios)
        distances = np.abs(positions[:, None] - positions)
        costs = np.stack([distances, distances**2], axis=-1)
        arrays = {
            "slope_weights": np.zeros(len(gram)),
            "bias_weights": np.zeros(len(level_ratios)),
            "cost_weights": np.zeros(costs.shape[-1]),
            "level_ratios": level_ratios,
            "slope_preconditioner": np.linalg.inv(np.linalg.cholesky(information)).T,
            "initial_bias": np.log(frequencies),
            "bias_preconditioner": 1 / np.sqrt(frequencies + 1e-3),
            "cost_basis": costs / (costs[level, next_level].std(axis=0) + 1e-3),
        }
        return cls({name: torch.tensor(array).contiguous() for name, array in arrays.items()})

    def copy(self) -> StructuredReward:
        return StructuredReward(self.state_dict())

    @property
    def slope_coefficients(self) -> torch.Tensor:
        return self.slope_preconditioner @ self.slope_weights

    @property
    def bias(self) -> torch.Tensor:
        """The context-independent reward of each level."""
        return self.initial_bias + self.bias_preconditioner * self.bias_weights

    @property
    def cost(self) -> torch.Tensor:
        """The cost of a transition between each pair of levels."""
        return self.cost_basis @ self.cost_weights

    def compute_slopes(self, slope_features: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(slope_features) @ self.slope_coefficients

    def compute_level_rewards(self, slopes: torch.Tensor) -> torch.Tensor:
        """Return f(s[e], 0) for each of `slopes` and each level e."""
        return self.bias + slopes[:, None] * (self.level_ratios - 1)

    def solve_policy(
        self, level_rewards: torch.Tensor, next_index: np.ndarray
    ) -> SoftOptimalPolicy:
        """Run `PLANNING_HORIZON` steps of soft value iteration over weather rows and levels."""
        cost, indices = self.cost, torch.from_numpy(next_index)
        # In exponential space a step is one matrix product. Six steps stay within float64's range.
        max_rewards = level_rewards.detach().amax(dim=1, keepdim=True)
        exp_reward = torch.exp(level_rewards - max_rewards) + EPSILON
        kernel = torch.exp(-cost) + EPSILON
        exp_value = torch.ones_like(exp_reward)
        for _ in range(PLANNING_HORIZON):
            exp_next_value = (exp_reward * exp_value).index_select(0, indices)
            exp_value = exp_next_value @ kernel
        return SoftOptimalPolicy(exp_next_value.log(), exp_value.log(), cost)


def build_slope_penalty(demonstrations: Demonstrations) -> np.ndarray:
    """Return the penalty matrix on `slope_coefficients`, in units of the mean log-likelihood."""
    penalty = np.pad(demonstrations.grid.design.penalty, (0, 1))
    penalty[-1, -1] = 0.01
    return demonstrations.ratio_variance * penalty / len(demonstrations.slope_features)


class CorrectionNetwork(nn.Module):
    """A perceptron with two hidden layers, and each of the paper's stabilisers as an option.

    The output layer is initialised to zero, which preserves a warm start.
    """

    def __init__(
        self, dynamic_size: int, static_size: int, output_size: int, config: RewardConfig
    ) -> None:
        super().__init__()
        width, embedding_size = config.width, config.static_embedding
        self.log_noise = (
            nn.Parameter(torch.full((dynamic_size,), math.log(config.input_noise)))
            if config.input_noise
            else None
        )
        self.encoder = (
            nn.Sequential(
                nn.Linear(static_size, width), nn.Tanh(), nn.Linear(width, embedding_size)
            )
            if embedding_size
            else nn.Identity()
        )
        self.hidden = nn.Sequential(
            *_build_hidden_layer(dynamic_size + (embedding_size or static_size), config),
            *_build_hidden_layer(width, config),
        )
        self.output = nn.Linear(width, output_size)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, dynamic_inputs: torch.Tensor, static_inputs: torch.Tensor) -> torch.Tensor:
        if self.training and self.log_noise is not None:
            noise = self.log_noise.exp() * torch.randn_like(dynamic_inputs)
            dynamic_inputs = dynamic_inputs + noise
        hidden = self.hidden(torch.cat([dynamic_inputs, self.encoder(static_inputs)], dim=1))
        # Scaled so that one Adam step changes the output equally at any width.
        return self.output(hidden) / math.sqrt(hidden.shape[1])


def _build_hidden_layer(input_size: int, config: RewardConfig) -> list[nn.Module]:
    linear: nn.Module = nn.Linear(input_size, config.width)
    if config.orthogonal_init:
        nn.init.orthogonal_(linear.get_parameter("weight"))
    if config.spectral_norm:
        linear = nn.utils.parametrizations.spectral_norm(linear)
    normalization = [nn.BatchNorm1d(config.width)] if config.batch_norm else []
    return [linear, *normalization, ACTIVATIONS[config.activation](), nn.Dropout(config.dropout)]


class LearnedReward(nn.Module):
    """The structured terms plus a network's correction.

    The network takes the context and static features, never the lags. Its outputs weight two basis
    functions of the level, which shift and widen the reward.
    """

    level_basis: torch.Tensor
    representative_features: torch.Tensor
    """The static features of the households that predictions are averaged over."""

    def __init__(
        self, terms: StructuredReward, representative_features: torch.Tensor, config: RewardConfig
    ) -> None:
        super().__init__()
        self.terms, self._config = terms.copy(), config
        positions = compute_grid_position(terms.level_ratios.numpy())
        level_basis = np.stack([positions, np.tanh(positions) ** 2])
        self.register_buffer("level_basis", torch.tensor(level_basis, dtype=torch.float32))
        self.register_buffer("representative_features", representative_features)
        context_size = CONTEXT_COLUMNS.stop - CONTEXT_COLUMNS.start
        static_size = representative_features.shape[1]
        self.network = CorrectionNetwork(context_size, static_size, len(level_basis), config)
        self.eval()

    @classmethod
    def from_terms(
        cls, terms: StructuredReward, static_features: np.ndarray, config: RewardConfig
    ) -> Self:
        """Add an untrained network, initialised from `config.seed`, to a copy of `terms`.

        The representative households are at evenly spaced quantiles of size, the last column of
        `static_features`.
        """
        torch.manual_seed(config.seed)
        size_order = np.argsort(static_features[:, -1], kind="stable")
        quantiles = (
            np.arange(REPRESENTATIVE_HOUSEHOLD_COUNT) + 0.5
        ) / REPRESENTATIVE_HOUSEHOLD_COUNT
        indices = size_order[(quantiles * len(static_features)).astype(int)]
        return cls(terms, torch.tensor(static_features[indices]), config)

    @classmethod
    def from_state_dict(cls, state_dict: Mapping[str, torch.Tensor], config: RewardConfig) -> Self:
        tensors = {name.removeprefix("terms."): tensor for name, tensor in state_dict.items()}
        reward = cls(StructuredReward(tensors), state_dict["representative_features"], config)
        reward.load_state_dict(state_dict)
        return reward

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a state dict, because PyTorch cannot pickle spectral normalisation."""
        return self.from_state_dict, (self.state_dict(), self._config)

    def compute_level_rewards(
        self, slope_features: np.ndarray, context: np.ndarray
    ) -> torch.Tensor:
        """Return f(s[e], 0) by weather row and level e, averaged over representative households."""
        with torch.no_grad():
            basis_weights = self.network(
                torch.tensor(context).repeat_interleave(REPRESENTATIVE_HOUSEHOLD_COUNT, dim=0),
                self.representative_features.repeat(len(context), 1),
            )
        by_household = basis_weights.reshape(len(context), REPRESENTATIVE_HOUSEHOLD_COUNT, -1)
        correction = by_household.mean(dim=1) @ self.level_basis
        slopes = self.terms.compute_slopes(slope_features)
        return self.terms.compute_level_rewards(slopes) + correction

    @torch.no_grad()
    def solve_policy(self, demonstrations: Demonstrations) -> SoftOptimalPolicy:
        """Return the soft-optimal policy for the weather of `demonstrations`."""
        sequence = demonstrations.readings.sequence
        level_rewards = self.compute_level_rewards(demonstrations.slope_features, sequence.context)
        return self.terms.solve_policy(level_rewards, sequence.next_index)
