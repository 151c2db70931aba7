"""Households that are soft-optimal for a known reward, sampled in closed form without a grid."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg


@dataclass(frozen=True)
class ChangePointReward:
    """A quadratic reward whose preferred load is constant up to `change_point_c`, then linear.

    Per block: -(load - preferred)^2 / (2 deviation_scale_kw^2) - change^2 / (2 change_scale_kw^2).
    """

    base_kw: float = 0.5
    change_point_c: float = 26.0
    slope_kw_per_c: float = 0.03
    deviation_scale_kw: float = 0.15
    change_scale_kw: float = 0.15

    def compute_preferred_kw(self, utci_c: np.ndarray) -> np.ndarray:
        return self.base_kw + self.slope_kw_per_c * np.maximum(utci_c - self.change_point_c, 0)

    def sample_kw(
        self, utci_c: np.ndarray, household_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Sample a trajectory for each household, with density proportional to exp(reward).

        That density is Gaussian with a tridiagonal precision matrix, stored here in banded form.
        """
        block_count = len(utci_c)
        deviation_precision = self.deviation_scale_kw**-2
        change_precision = self.change_scale_kw**-2
        diagonal = np.full(block_count, deviation_precision + 2 * change_precision)
        diagonal[[0, -1]] -= change_precision
        off_diagonal = np.full(block_count, -change_precision)
        factor = linalg.cholesky_banded(np.stack([off_diagonal, diagonal]))
        preferred_kw = self.compute_preferred_kw(utci_c)
        mean = linalg.cho_solve_banded((factor, False), deviation_precision * preferred_kw)
        white_noise = rng.standard_normal((block_count, household_count))
        return mean + linalg.solve_banded((0, 1), factor, white_noise).T
