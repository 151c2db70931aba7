"""An echo state network with tensor PCA, streamed so that the state tensor is never stored.

A household's embedding is its mean projected state in each time block of the day. Projection and
averaging are linear and commute, so one pass over the series gives the basis and the embedding.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import tensorly
import torch

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.core.parallel import map_in_parallel

CONNECTIVITY = 0.3
SPECTRAL_RADIUS = 0.9
INPUT_SCALING = 0.2
# With more households, the basis is fitted on an evenly spaced sample of this size.
MAX_BASIS_HOUSEHOLDS = 10_000
HOUSEHOLDS_PER_TASK = 16_384


@dataclass(frozen=True)
class Device:
    """An array library (NumPy or PyTorch), its device name, and the batch size that suits it."""

    array_module: ModuleType
    name: str
    households_per_chunk: int

    def from_numpy(self, values: np.ndarray) -> Any:
        return self.array_module.asarray(np.ascontiguousarray(values, np.float32), device=self.name)

    def to_numpy(self, values: Any) -> np.ndarray:
        return np.asarray(self.array_module.asarray(values, device="cpu"))

    def allocate_zeros(self, *shape: int) -> Any:
        return self.array_module.zeros(shape, dtype=self.array_module.float32, device=self.name)


# On a CPU, NumPy is faster than PyTorch, with chunks that fit in one core's cache.
CPU = Device(np, "cpu", 512)
DEFAULT_DEVICE = Device(torch, "cuda", 16_384) if torch.cuda.is_available() else CPU


class InputChannel(NamedTuple):
    """One input of the network. Households may share a row, such as their area's weather."""

    values: np.ndarray
    """Shape (rows, steps). The steps are the time blocks of whole days."""
    row_indices: np.ndarray
    """Each household's row in `values`."""

    def select_households(self, households: slice) -> InputChannel:
        """Return the channel of `households`, without the rows that they do not use."""
        used_rows, row_indices = np.unique(self.row_indices[households], return_inverse=True)
        return InputChannel(self.values[used_rows], row_indices)


@dataclass(frozen=True)
class Embedder:
    """A reservoir and the PCA basis of its states."""

    weights: np.ndarray
    """Shape (units, units + channels): the recurrent weights, then the input weights."""
    basis: np.ndarray
    """Shape (units, components)."""

    def transform(
        self, channels: list[InputChannel], device: Device = DEFAULT_DEVICE
    ) -> np.ndarray:
        """Return embeddings of shape (households, BLOCKS_PER_DAY * components)."""
        if device is not CPU:
            return self._transform_serially(channels, device)
        tasks = [
            [
                channel.select_households(slice(start, start + HOUSEHOLDS_PER_TASK))
                for channel in channels
            ]
            for start in range(0, len(channels[0].row_indices), HOUSEHOLDS_PER_TASK)
        ]
        embeddings = map_in_parallel(self._transform_serially, tasks, "Embedding households")
        return np.concatenate(embeddings)

    def _transform_serially(self, channels: list[InputChannel], device: Device = CPU) -> np.ndarray:
        household_indices = np.arange(len(channels[0].row_indices))
        return np.concatenate(
            [
                _project_states(_compute_mean_states(self.weights, chunk, device), self.basis)
                for chunk in _iterate_chunks(channels, household_indices, device)
            ]
        )


def generate_weights(unit_count: int, channel_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return random reservoir weights, in the layout of `Embedder.weights`."""
    shape = unit_count, unit_count
    recurrent_weights = rng.uniform(-1, 1, shape) * (rng.random(shape) < CONNECTIVITY)
    recurrent_weights *= SPECTRAL_RADIUS / np.abs(np.linalg.eigvals(recurrent_weights)).max()
    input_weights = rng.choice([-INPUT_SCALING, INPUT_SCALING], (unit_count, channel_count))
    return np.hstack([recurrent_weights, input_weights]).astype(np.float32)


def fit_embedder(
    weights: np.ndarray,
    channels: list[InputChannel],
    component_count: int,
    device: Device = DEFAULT_DEVICE,
) -> tuple[Embedder, np.ndarray]:
    """Return an embedder fitted on `channels`, and the embeddings of their households."""
    household_count, step_count = len(channels[0].row_indices), channels[0].values.shape[1]
    sample_size = min(household_count, MAX_BASIS_HOUSEHOLDS)
    sample = np.linspace(0, household_count, sample_size, endpoint=False, dtype=int)
    scatter = _ScatterAccumulator(step_count, len(weights), device)
    mean_states = [
        _compute_mean_states(weights, chunk, device, scatter)
        for chunk in _iterate_chunks(channels, sample, device)
    ]
    basis, _, _ = tensorly.tenalg.svd_interface(
        scatter.compute_matrix(), n_eigenvecs=component_count
    )
    embedder = Embedder(weights, np.ascontiguousarray(basis, np.float32))
    if sample_size < household_count:
        return embedder, embedder.transform(channels, device)
    embeddings = [_project_states(states, embedder.basis) for states in mean_states]
    return embedder, np.concatenate(embeddings)


class _ScatterAccumulator:
    """Accumulates the scatter matrix of the states about each step's mean over households."""

    def __init__(self, step_count: int, unit_count: int, device: Device) -> None:
        self._device = device
        self._household_count = 0
        # In float64, because subtracting the mean cancels most of the sum.
        self._outer_products = device.array_module.asarray(
            np.zeros((unit_count, unit_count)), device=device.name
        )
        self._state_sums = device.allocate_zeros(step_count, unit_count)
        self._ones = device.allocate_zeros(device.households_per_chunk) + 1

    def add_states(self, step: int, states: Any) -> None:
        """Add one chunk's `states`, of shape (units, households), at time index `step`."""
        chunk_size = states.shape[1]
        self._household_count += chunk_size if step == 0 else 0
        self._outer_products += states @ states.T
        self._state_sums[step] += states @ self._ones[:chunk_size]

    def compute_matrix(self) -> np.ndarray:
        sums = self._device.to_numpy(self._state_sums).astype(float)
        return self._device.to_numpy(self._outer_products) - sums.T @ sums / self._household_count


def _iterate_chunks(
    channels: list[InputChannel], household_indices: np.ndarray, device: Device
) -> Iterator[np.ndarray]:
    """Yield the inputs of `household_indices` in chunks of shape (steps, channels, households)."""
    for start in range(0, len(household_indices), device.households_per_chunk):
        chunk = household_indices[start : start + device.households_per_chunk]
        yield np.stack([values[row_indices[chunk]].T for values, row_indices in channels], axis=1)


def _compute_mean_states(
    weights: np.ndarray,
    chunk: np.ndarray,
    device: Device,
    scatter: _ScatterAccumulator | None = None,
) -> np.ndarray:
    """Run the reservoir on `chunk`. Return means of shape (BLOCKS_PER_DAY, units, households)."""
    step_count, _, household_count = chunk.shape
    unit_count, column_count = weights.shape
    device_weights, inputs = device.from_numpy(weights), device.from_numpy(chunk)
    # With the inputs stacked under the states, a step is one matrix product.
    states_and_inputs = device.allocate_zeros(column_count, household_count)
    states = states_and_inputs[:unit_count]
    preactivations = device.allocate_zeros(unit_count, household_count)
    state_sums = device.allocate_zeros(BLOCKS_PER_DAY, unit_count, household_count)
    for step in range(step_count):
        states_and_inputs[unit_count:] = inputs[step]
        device.array_module.matmul(device_weights, states_and_inputs, out=preactivations)
        device.array_module.tanh(preactivations, out=states)
        state_sums[step % BLOCKS_PER_DAY] += states
        if scatter is not None:
            scatter.add_states(step, states)
    return device.to_numpy(state_sums) / (step_count // BLOCKS_PER_DAY)


def _project_states(mean_states: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return (basis.T @ mean_states).reshape(-1, mean_states.shape[-1]).T
