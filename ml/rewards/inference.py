"""Confidence intervals over households, weeks and seeds, and the verdicts derived from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import stats

from meterhouse.ml.core.results import INTERVAL_LEVEL

# The approximate relative error of the first-order adjustment for unpaired households.
PAIRING_RELATIVE_ERROR = 0.2
SIGN_BY_DIRECTION = {"up": 1, "down": -1}


@dataclass(frozen=True)
class LoadStatistic:
    """A weighted sum of one model's load over weather rows, with its variance components."""

    seed_values: np.ndarray
    exact_value: float
    meter_hashes: np.ndarray
    """Sorted hashes of the households' meter ids."""
    household_deviations: np.ndarray
    """Each household's pseudo-value less the group's value, in the order of `meter_hashes`."""
    week_variance: float
    """The variance between weeks that household noise does not explain."""
    week_count: int

    def __neg__(self) -> LoadStatistic:
        return replace(
            self,
            seed_values=-self.seed_values,
            exact_value=-self.exact_value,
            household_deviations=-self.household_deviations,
        )

    def get_deviations(self, meter_hashes: np.ndarray) -> np.ndarray:
        """Return the deviations of `meter_hashes`, which must all be in this statistic."""
        return self.household_deviations[np.searchsorted(self.meter_hashes, meter_hashes)]


@dataclass(frozen=True)
class Estimate:
    """A point estimate with a Student's t sampling distribution."""

    value: float
    standard_error: float
    degrees_of_freedom: float
    household_count: int

    def compute_interval(self, level: float = INTERVAL_LEVEL) -> tuple[float, float]:
        """Return the two-sided interval at confidence `level`."""
        half_width = stats.t.ppf((1 + level) / 2, self.degrees_of_freedom) * self.standard_error
        return self.value - half_width, self.value + half_width

    def to_columns(self, name: str) -> dict[str, float]:
        """Return the value as column `name`, with its `_low` and `_high` columns."""
        low, high = self.compute_interval()
        return {name: self.value, f"{name}_low": low, f"{name}_high": high}


def find_paired_households(*statistics: LoadStatistic) -> np.ndarray:
    """Return the meter hashes that are in every one of `statistics`."""
    return reduce(np.intersect1d, (statistic.meter_hashes for statistic in statistics))


def estimate_sum(*statistics: LoadStatistic) -> Estimate:
    """Estimate the sum of `statistics` of different models, over their paired households.

    Pairing cancels a household's persistent size or heat response out of a difference, and keeps
    households that joined or left from appearing as a change.
    """
    meter_hashes = find_paired_households(*statistics)
    deviations = np.sum([statistic.get_deviations(meter_hashes) for statistic in statistics], 0)
    samples = [deviations, *(statistic.seed_values for statistic in statistics)]
    # Each component is a variance and its degrees of freedom.
    components: list[tuple[float, float]] = [
        (sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1
    ]
    components += [(statistic.week_variance, statistic.week_count - 1) for statistic in statistics]
    # Neither AIRL nor the exact fit is known to be correct, so their difference counts as error.
    method_difference = sum(
        statistic.seed_values.mean() - statistic.exact_value for statistic in statistics
    )
    components.append((method_difference**2, np.inf))
    components.append(((PAIRING_RELATIVE_ERROR * deviations.mean()) ** 2, np.inf))
    variances, degrees_of_freedom = np.array(components).T
    # Satterthwaite's approximation widens the interval when a few weeks dominate the variance.
    variance_fractions = (variances + 1e-30) / (variances + 1e-30).sum()
    return Estimate(
        value=float(sum(sample.mean() for sample in samples)),
        standard_error=float(np.sqrt(variances.sum())),
        degrees_of_freedom=float(1 / (variance_fractions**2 / degrees_of_freedom).sum()),
        household_count=len(meter_hashes),
    )


def classify_direction(change: Estimate, margin: float, comparison_count: int) -> str:
    """Return "negligible", "up", "down" or "unclear".

    "up" and "down" need a change of at least `margin` whose interval excludes zero after a
    Bonferroni correction for `comparison_count`.
    """
    low, high = change.compute_interval()
    if -margin < low and high < margin:
        return "negligible"
    low, high = change.compute_interval(1 - (1 - INTERVAL_LEVEL) / comparison_count)
    if abs(change.value) >= margin and (low > 0 or high < 0):
        return "up" if change.value > 0 else "down"
    return "unclear"


def classify_verdict(
    directions: Sequence[str], classify_change_since: Callable[[int], str]
) -> tuple[str, str]:
    """Return the `verdict` and `reason` of behaviour_shifts.

    Args:
        directions: The direction of each later season's change from the reference season.
        classify_change_since: Takes an index into `directions`, and returns the direction of the
            change from that season to the last.
    """
    changed_indices = [
        index for index, direction in enumerate(directions) if direction in SIGN_BY_DIRECTION
    ]
    if not changed_indices:
        if all(direction == "negligible" for direction in directions):
            return "negligible", "Every season's interval lies inside the margin."
        return "inconclusive", "An interval reaches past the margin, but no change is clear."
    if len(directions) == 1:
        return "changed", "There is no later season to show whether it lasts."

    first_direction, last_direction = directions[changed_indices[0]], directions[-1]
    if last_direction in SIGN_BY_DIRECTION and last_direction != first_direction:
        return "inconclusive", "The response changed one way, then the other."
    if last_direction not in SIGN_BY_DIRECTION:
        if last_direction == "negligible" or (
            SIGN_BY_DIRECTION.get(classify_change_since(changed_indices[0]))
            == -SIGN_BY_DIRECTION[first_direction]
        ):
            return "transient", "The response changed, then went back."
        return (
            "inconclusive",
            "The response changed, but the last season does not show if it lasted.",
        )
    if directions[0] == "negligible":
        return "emerging", "The change came late."
    if classify_change_since(0) == last_direction:
        return "emerging", "The change has grown since the first season after the reference."
    if len(changed_indices) == 1:
        return "changed", "The change is clear only in the last season, and may have begun earlier."
    return "persistent", "The response changed, and is still changed in the last season."
