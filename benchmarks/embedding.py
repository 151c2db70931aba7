"""The echo state network and tensor PCA, compared with reservoir-computing on the same weights.

The peer uses its fastest representation, the mean state. Times are CPU seconds.
"""

import argparse
import time

import numpy as np
from reservoir_computing.modules import RC_model
from reservoir_computing.reservoir import Reservoir
from threadpoolctl import threadpool_limits

from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.reservoir import CPU, InputChannel, fit_embedder, generate_weights
from meterhouse.ml.core.datasets import BLOCKS_PER_DAY

DAY_COUNT, CHANNEL_COUNT = 92, 2


def main(household_count: int) -> None:
    config, rng = ClusterConfig(), np.random.default_rng(0)
    unit_count = config.reservoir_units
    values = rng.standard_normal((household_count, DAY_COUNT * BLOCKS_PER_DAY, CHANNEL_COUNT))
    weights = generate_weights(unit_count, CHANNEL_COUNT, rng)

    start_time = time.process_time()
    row_indices = np.arange(household_count)
    channels = [InputChannel(values[:, :, index], row_indices) for index in range(CHANNEL_COUNT)]
    _, embeddings = fit_embedder(weights, channels, config.components, CPU)
    seconds = time.process_time() - start_time

    peer_reservoir = Reservoir(n_internal_units=unit_count)
    peer_reservoir._internal_weights, peer_reservoir._input_weights = np.hsplit(
        weights.astype(float), [unit_count]
    )
    peer_model = RC_model(
        peer_reservoir, dimred_method="tenpca", n_dim=config.components, readout_type=None
    )
    start_time = time.process_time()
    peer_model.fit(values, verbose=False)
    peer_seconds = time.process_time() - start_time

    # A component's sign is arbitrary.
    mean_states = embeddings.reshape(household_count, BLOCKS_PER_DAY, -1).mean(axis=1)
    max_difference = np.abs(np.abs(mean_states) - np.abs(peer_model.input_repr)).max()
    print("households  meterhouse, s  reservoir-computing, s  speed-up  max difference")
    print(
        f"{household_count:10}  {seconds:13.2f}  {peer_seconds:22.2f}  "
        f"{peer_seconds / seconds:7.1f}x  {max_difference:14.1e}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--homes", dest="household_count", type=int, default=2000)
    with threadpool_limits(1):
        main(parser.parse_args().household_count)
