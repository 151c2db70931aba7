"""The exact maximum-likelihood fit of the structured reward, and its influence functions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import optimize
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.demonstrations import Demonstrations, LoadGrid
from meterhouse.ml.rewards.dynamics import GridDynamics
from meterhouse.ml.rewards.panels import Panel
from meterhouse.ml.rewards.reward_function import (
    LearnedReward,
    SoftOptimalPolicy,
    StructuredReward,
    build_slope_penalty,
)

MAX_ITERATIONS = 300
GRADIENT_TOLERANCE = 1e-4
MAX_CONVERGED_GRADIENT = 3e-3
# On the bias and cost weights. It keeps the reward of an unobserved level finite.
SHAPE_RIDGE_PENALTY = 1e-5
FINITE_DIFFERENCE_STEP = 1e-5


class LogLikelihood:
    """The mean log-likelihood of a transition, from counts. Its cost is constant in households."""

    def __init__(self, demonstrations: Demonstrations) -> None:
        weather_index, level, next_level = demonstrations.transitions
        level_count = len(demonstrations.grid.level_ratios)
        weather_count = len(demonstrations.slope_features)

        self._weights = demonstrations.transition_weights
        # Each transition's index in the flattened arrays of a SoftOptimalPolicy.
        self._target_index = weather_index * level_count + next_level
        self._source_index = weather_index * level_count + level
        self._cost_index = level * level_count + next_level

        def count_transitions(flat_index: np.ndarray, row_count: int) -> torch.Tensor:
            counts = np.bincount(flat_index, self._weights, row_count * level_count)
            return torch.from_numpy(counts).reshape(row_count, level_count)

        self._source_counts = count_transitions(self._source_index, weather_count)
        self._target_counts = count_transitions(self._target_index, weather_count)
        self._cost_counts = count_transitions(self._cost_index, level_count)

    def __call__(self, policy: SoftOptimalPolicy) -> torch.Tensor:
        return (
            (self._target_counts * policy.next_value).sum()
            - (self._cost_counts * policy.cost).sum()
            - (self._source_counts * policy.potential).sum()
        )

    def compute_contributions(self, policy: SoftOptimalPolicy) -> np.ndarray:
        """Return each transition's weighted log-probability, which is AIRL's shaped reward."""
        next_value, potential, cost = (tensor.detach().numpy() for tensor in policy)
        return self._weights * (
            next_value.take(self._target_index)
            - cost.take(self._cost_index)
            - potential.take(self._source_index)
        )


@dataclass(frozen=True)
class ExactFit:
    """The structured reward that maximises the penalised likelihood of `demonstrations`."""

    demonstrations: Demonstrations
    terms: StructuredReward
    has_converged: bool

    @classmethod
    def from_panel(cls, panel: Panel, config: RewardConfig) -> Self:
        """Fit the load grid, then the reward, on the readings of `panel`."""
        readings = panel.to_readings(config)
        grid = LoadGrid.fit(readings, config)
        demonstrations = Demonstrations.from_readings(readings, grid, config.seed)
        return cls(demonstrations, *_maximize_likelihood(demonstrations))

    @cached_property
    def dynamics(self) -> GridDynamics:
        return GridDynamics(self.demonstrations)

    def build_reward(self, config: RewardConfig) -> LearnedReward:
        """Return the fitted terms as a `LearnedReward` whose network outputs zero."""
        return LearnedReward.from_terms(self.terms, self.dynamics.static_features, config)


def _maximize_likelihood(demonstrations: Demonstrations) -> tuple[StructuredReward, bool]:
    """Return the reward that L-BFGS finds, and whether it converged."""
    reward = StructuredReward.from_marginal_distribution(demonstrations)
    log_likelihood = LogLikelihood(demonstrations)
    slope_penalty = torch.from_numpy(build_slope_penalty(demonstrations))
    next_index = demonstrations.readings.sequence.next_index
    parameters = list(reward.parameters())

    def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        vector_to_parameters(torch.tensor(values), parameters)
        coefficients = reward.slope_coefficients
        shape_norm = reward.bias_weights.square().sum() + reward.cost_weights.square().sum()
        loss = (coefficients @ slope_penalty @ coefficients + SHAPE_RIDGE_PENALTY * shape_norm) / 2
        slopes = reward.compute_slopes(demonstrations.slope_features)
        policy = reward.solve_policy(reward.compute_level_rewards(slopes), next_index)
        loss = loss - log_likelihood(policy)
        return loss.item(), parameters_to_vector(torch.autograd.grad(loss, parameters)).numpy()

    result = optimize.minimize(
        compute_loss_and_gradient,
        parameters_to_vector(parameters).detach().numpy(),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_ITERATIONS, "gtol": GRADIENT_TOLERANCE, "ftol": 0, "maxcor": 40},
    )
    vector_to_parameters(torch.tensor(result.x), parameters)
    return reward.copy(), bool(np.abs(result.jac).max() < MAX_CONVERGED_GRADIENT)


@dataclass(frozen=True)
class Influence:
    """The effect of households and weeks on the slope weights, for confidence intervals.

    The other parameters are held fixed. They determine the dispersion of load, and the slopes
    already match its mean in every context, so to first order they do not change a curve.
    """

    household_effects: np.ndarray
    """By household and slope weight."""
    week_covariance: np.ndarray
    """The jackknife covariance, less the household-week noise that `household_effects` counts."""


def compute_influence(reward: StructuredReward, demonstrations: Demonstrations) -> Influence:
    """Return the influence functions of fitted `reward`, by finite differences."""
    readings, log_likelihood = demonstrations.readings, LogLikelihood(demonstrations)
    preconditioner = reward.slope_preconditioner.numpy()
    directions = demonstrations.slope_features @ preconditioner
    week_count = int(readings.week_index.max()) + 1
    cell_count = len(readings.households) * week_count
    cell_index = (
        readings.household_index[readings.transition_starts] * week_count
        + readings.week_index[demonstrations.transitions.weather_index]
    )

    def evaluate_slopes(slopes: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return each household-week's log-likelihood, and the total's gradient in `slopes`."""
        level_rewards = reward.compute_level_rewards(slopes.requires_grad_())
        policy = reward.solve_policy(level_rewards, readings.sequence.next_index)
        (gradient,) = torch.autograd.grad(log_likelihood(policy), slopes)
        contributions = log_likelihood.compute_contributions(policy)
        return np.bincount(cell_index, contributions, cell_count), gradient.numpy()

    step = FINITE_DIFFERENCE_STEP
    fitted_slopes = reward.compute_slopes(demonstrations.slope_features).detach()
    base_cells, base_gradient = evaluate_slopes(fitted_slopes.clone())
    perturbed = [
        evaluate_slopes(fitted_slopes + step * torch.tensor(direction))
        for direction in directions.T
    ]
    scores = np.column_stack([cells - base_cells for cells, _ in perturbed]) / step
    curvatures = np.column_stack([base_gradient - gradient for _, gradient in perturbed]) / step

    week_masks = [readings.week_index == week for week in range(week_count)]
    week_information = np.stack([directions[mask].T @ curvatures[mask] for mask in week_masks])
    week_information = (week_information + week_information.transpose(0, 2, 1)) / 2
    penalty = preconditioner.T @ build_slope_penalty(demonstrations) @ preconditioner
    information = week_information.sum(axis=0) + penalty
    scores = scores.reshape(-1, week_count, len(preconditioner))
    household_effects = np.linalg.solve(information, scores.sum(axis=1).T).T
    household_effects -= household_effects.mean(axis=0)

    # One week may contain most of the hot days, so its effect uses the leave-one-out information.
    leave_one_out_inverse = np.linalg.inv(information - week_information)
    week_effects = np.einsum("wij,wj->wi", leave_one_out_inverse, scores.sum(axis=0))
    # The score of each household-week, less its household effect and its week effect.
    residuals = (
        scores - np.einsum("wij,hj->hwi", week_information, household_effects) - scores.mean(axis=0)
    )
    noise = np.einsum("wij,hwj->hwi", leave_one_out_inverse, residuals)
    noise = noise.reshape(-1, len(preconditioner))
    week_effects -= week_effects.mean(axis=0)
    week_covariance = (week_effects.T @ week_effects - noise.T @ noise) * (1 - 1 / week_count)
    return Influence(household_effects, week_covariance)
