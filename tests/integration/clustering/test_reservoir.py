import tracemalloc

import numpy as np
import pytest
import torch
from reservoir_computing.reservoir import Reservoir
from reservoir_computing.tensorPCA import tensorPCA
from tensorly.decomposition import partial_tucker

from meterhouse.ml.clustering import reservoir
from meterhouse.ml.clustering.reservoir import Device, InputChannel, fit_embedder, generate_weights

UNIT_COUNT, COMPONENT_COUNT = 40, 5
WEIGHTS = generate_weights(UNIT_COUNT, 2, np.random.default_rng(0))
# The chunk size does not divide the household count.
NUMPY_DEVICE, TORCH_DEVICE = Device(np, "cpu", 16), Device(torch, "cpu", 16)


def generate_inputs(household_count, step_count=60):
    """Return an array and its channels. As with weather, most variance is common to households."""
    rng = np.random.default_rng(1)
    noise = rng.standard_normal((household_count, step_count, 2)) * [0.5, 0.2]
    values = noise + rng.standard_normal((step_count, 2))
    row_indices = np.arange(household_count)
    return values, [InputChannel(values[:, :, index], row_indices) for index in range(2)]


def compute_reference_states(values):
    network = Reservoir(n_internal_units=UNIT_COUNT)
    network._internal_weights, network._input_weights = np.hsplit(
        WEIGHTS.astype(float), [UNIT_COUNT]
    )
    return network.get_states(values, bidir=False)


@pytest.mark.parametrize("device", [NUMPY_DEVICE, TORCH_DEVICE], ids=["numpy", "torch"])
def test_embedding_matches_reservoir_computing(device):
    values, channels = generate_inputs(50)
    embedder, embeddings = fit_embedder(WEIGHTS, channels, COMPONENT_COUNT, device)
    reference_pca = tensorPCA(COMPONENT_COUNT)
    projected_states = reference_pca.fit_transform(compute_reference_states(values)).real
    signs = np.sign(np.diag(reference_pca.first_eigs.real.T @ embedder.basis))
    expected = (signs * projected_states).reshape(50, -1, 6 * COMPONENT_COUNT).mean(axis=1)
    np.testing.assert_allclose(embeddings, expected, atol=1e-4)
    np.testing.assert_allclose(embedder.transform(channels, device), embeddings, atol=1e-6)


def test_basis_matches_tensorly_tucker_factor():
    values, channels = generate_inputs(50)
    states = compute_reference_states(values)
    (_, (factor,)), _ = partial_tucker(states - states.mean(axis=0), [COMPONENT_COUNT], modes=[2])
    basis = fit_embedder(WEIGHTS, channels, COMPONENT_COUNT, NUMPY_DEVICE)[0].basis
    np.testing.assert_allclose(np.abs(factor.T @ basis), np.eye(COMPONENT_COUNT), atol=1e-3)


def test_working_memory_is_independent_of_household_count(monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_BASIS_HOUSEHOLDS", 200)

    def measure_peak_bytes(household_count):
        _, channels = generate_inputs(household_count)
        tracemalloc.start()
        _, embeddings = fit_embedder(WEIGHTS, channels, COMPONENT_COUNT, Device(np, "cpu", 200))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(embeddings) == household_count
        return peak_bytes - 2 * embeddings.nbytes

    assert measure_peak_bytes(8000) < 1.2 * measure_peak_bytes(1000)


def test_embedding_is_independent_of_task_size(monkeypatch):
    values, _ = generate_inputs(50)
    channels = [
        InputChannel(values[:, :, 0], np.arange(50)),
        InputChannel(values[:3, :, 1], np.arange(50) % 3),
    ]
    embedder, expected = fit_embedder(WEIGHTS, channels, COMPONENT_COUNT, NUMPY_DEVICE)
    monkeypatch.setattr(reservoir, "HOUSEHOLDS_PER_TASK", 7)
    np.testing.assert_allclose(embedder.transform(channels, reservoir.CPU), expected, atol=1e-5)
