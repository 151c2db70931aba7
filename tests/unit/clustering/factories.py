"""Random inputs for the clustering tests."""

import numpy as np


def generate_noise(row_count, dimension=6, seed=0):
    return np.random.default_rng(seed).standard_normal((row_count, dimension))
