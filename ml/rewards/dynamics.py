"""The decision process of a household: its state, actions and transition function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.rewards.demonstrations import Demonstrations

LAG_COUNT = 4
MAX_EPISODE_STEPS = 7 * BLOCKS_PER_DAY
OBSERVATION_LIMIT = 10.0

# The layout of an observation: the paper's state, then two indices into the tabular policy.
LOAD_COLUMNS = slice(0, LAG_COUNT + 1)
CONTEXT_COLUMNS = slice(LOAD_COLUMNS.stop, LOAD_COLUMNS.stop + 6)
STATIC_COLUMNS = slice(CONTEXT_COLUMNS.stop, -2)
WEATHER_INDEX_COLUMN, LEVEL_COLUMN = -2, -1

type Policy = Callable[[torch.Tensor], torch.Tensor]
"""Maps a batch of observations to logits of the next level."""


class State(NamedTuple):
    """The state of a batch of households."""

    reading_index: np.ndarray
    """The metered reading that supplies each one's household, time and weather."""
    load: np.ndarray
    """The current load and its `LAG_COUNT` lags, divided by the household's size."""


class GridDynamics:
    """The paper's process: an action changes load, and the rest of the state is exogenous.

    An action is the index of the next grid level. An episode follows one household's consecutive
    readings for up to `MAX_EPISODE_STEPS` steps, so it never spans a gap.
    """

    def __init__(self, demonstrations: Demonstrations) -> None:
        readings, household_size_kw = demonstrations.readings, demonstrations.household_size_kw
        self.demonstrations = demonstrations
        self.size_kw = household_size_kw[readings.household_index]
        self._level_ratios = ratios = demonstrations.grid.level_ratios
        self._bin_edges = (ratios[1:] + ratios[:-1]) / 2
        self.expert_load = demonstrations.typical_load.to_load(ratios[demonstrations.level])
        self.static_features = np.column_stack(
            [readings.households.drop("meter_id").to_numpy(), np.log(household_size_kw)]
        ).astype(np.float32)
        self._context = readings.sequence.context
        self._cumulative_weights = np.cumsum(demonstrations.transition_weights)

        indices = np.arange(len(readings.kw))
        self._segment_start = np.maximum.accumulate(indices * ~np.roll(readings.has_next, 1))
        is_boundary = (indices - self._segment_start) % MAX_EPISODE_STEPS == 0
        self.is_episode_end = is_boundary | ~readings.has_next
        self.episode_starts = np.flatnonzero(is_boundary & readings.has_next)

        limits = np.full(CONTEXT_COLUMNS.stop + self.static_features.shape[1], OBSERVATION_LIMIT)
        self.observation_space = spaces.Box(
            np.append(-limits, [0, 0]).astype(np.float32),
            np.append(limits, [len(self._context), len(ratios)]).astype(np.float32),
        )
        self.action_space: spaces.Space = spaces.Discrete(len(ratios))

    def sample_states(self, state_count: int, rng: np.random.Generator) -> State:
        """Sample expert states that start a transition, weighted by household size."""
        indices = np.searchsorted(self._cumulative_weights[:-1], rng.random(state_count))
        return self.get_expert_state(self.demonstrations.readings.transition_starts[indices])

    def get_expert_state(self, reading_index: np.ndarray) -> State:
        """Return the metered state. Lags before a gap repeat the first reading after it."""
        lag_indices = np.maximum(
            reading_index[:, None] - np.arange(LAG_COUNT + 1),
            self._segment_start[reading_index, None],
        )
        return State(reading_index, self.expert_load[lag_indices])

    def get_expert_action(self, reading_index: np.ndarray) -> np.ndarray:
        """Return the action that leads from each reading to the next metered one."""
        return self.demonstrations.level[reading_index + 1]

    def apply_action(self, state: State, action: np.ndarray) -> State:
        """Return the state one block after `state`."""
        load = state.load[:, :1] + self._compute_load_change(state, action)[:, None]
        return State(state.reading_index + 1, np.concatenate([load, state.load[:, :-1]], axis=1))

    def build_observation(self, state: State) -> np.ndarray:
        """Return the float32 observation of each household in `state`."""
        typical_load = self.demonstrations.typical_load.select_rows(state.reading_index)
        level = np.searchsorted(self._bin_edges, typical_load.to_ratios(state.load[:, 0]))
        weather_index = self.demonstrations.readings.weather_index[state.reading_index]
        columns = [self._build_state_features(state), np.column_stack([weather_index, level])]
        return np.concatenate(columns, axis=1, dtype=np.float32)

    def _build_state_features(self, state: State) -> np.ndarray:
        """Return the paper's state: load and its lags, context and static features."""
        readings = self.demonstrations.readings
        columns = [
            state.load - 1,
            self._context[readings.weather_index[state.reading_index]],
            self.static_features[readings.household_index[state.reading_index]],
        ]
        features = np.concatenate(columns, axis=1, dtype=np.float32)
        return features.clip(-OBSERVATION_LIMIT, OBSERVATION_LIMIT)

    def _compute_load_change(self, state: State, action: np.ndarray) -> np.ndarray:
        typical_load = self.demonstrations.typical_load.select_rows(state.reading_index + 1)
        return typical_load.to_load(self._level_ratios[action]) - state.load[:, 0]


def sample_levels(logits: torch.Tensor) -> torch.Tensor:
    """Sample one level from each row of `logits`, by inverse transform sampling."""
    cumulative_probabilities = logits.softmax(dim=1)[:, :-1].cumsum(dim=1)
    return (cumulative_probabilities < torch.rand(len(logits), 1)).sum(dim=1)


@torch.no_grad()
def simulate_policy(policy: Policy, dynamics: GridDynamics, seed: int) -> np.ndarray:
    """Return simulated kW for each reading. An episode's initial state is given, and is NaN."""
    torch.manual_seed(seed)
    load = np.full(len(dynamics.expert_load), np.nan)
    state = dynamics.get_expert_state(dynamics.episode_starts)
    while len(state.reading_index):
        logits = policy(torch.from_numpy(dynamics.build_observation(state)))
        state = dynamics.apply_action(state, sample_levels(logits).numpy())
        load[state.reading_index] = state.load[:, 0]
        is_active = ~dynamics.is_episode_end[state.reading_index]
        state = State(state.reading_index[is_active], state.load[is_active])
    return load * dynamics.size_kw
