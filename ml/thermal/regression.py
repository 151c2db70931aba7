"""Change-point regression of daily consumption on temperature, vectorised over households.

    kWh = base + working day + heating * (heating knot - T)+ + slope * (T - threshold)+

Every pair of knots on a grid is scored from sufficient statistics, with no loop over households.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from meterhouse.ml.core.results import INTERVAL_LEVEL

THRESHOLD_STEP_C = 0.5
# Starts at the conventional base of cooling degree days. A slope only below it is seasonal drift.
THRESHOLDS_C = np.arange(18, 35, THRESHOLD_STEP_C)
# On a coarser grid, the residual of a steep heating slope is misclassified as cooling.
HEATING_KNOTS_C = np.arange(10, 21.5, THRESHOLD_STEP_C)
NO_HEATING_KNOT_C = -100.0
# Keeps the Gram matrix invertible when a term is zero on all of a household's days.
RIDGE_PENALTY = 1e-8
# Readings are rounded, which bounds the residual standard deviation from below.
MIN_NOISE_KWH = 0.001


@dataclass(frozen=True)
class DailyObservations:
    """Arrays of shape (households, days). A day is valid if it has consumption and temperature."""

    kwh: np.ndarray
    temperature_c: np.ndarray
    is_working_day: np.ndarray

    @property
    def is_valid(self) -> np.ndarray:
        return np.isfinite(self.kwh) & np.isfinite(self.temperature_c)

    def select_days(self, day_mask: np.ndarray) -> DailyObservations:
        """Return the days where `day_mask` is true."""
        return DailyObservations(
            self.kwh[:, day_mask], self.temperature_c[:, day_mask], self.is_working_day[:, day_mask]
        )

    def split_households(self, chunk_size: int) -> list[DailyObservations]:
        """Return consecutive chunks of at most `chunk_size` households."""
        chunks = (slice(start, start + chunk_size) for start in range(0, len(self.kwh), chunk_size))
        return [
            DailyObservations(self.kwh[rows], self.temperature_c[rows], self.is_working_day[rows])
            for rows in chunks
        ]

    def to_float64(self) -> DailyObservations:
        return DailyObservations(
            self.kwh.astype(float), self.temperature_c.astype(float), self.is_working_day
        )

    def mask_invalid_days(self, values: np.ndarray) -> np.ndarray:
        """Return `values` with zero on invalid days, which excludes them from every sum."""
        return np.where(self.is_valid, values, 0.0)

    def build_design_matrix(
        self, heating_knot_c: np.ndarray, threshold_c: np.ndarray
    ) -> np.ndarray:
        """Return regressors of shape (households, terms, days). The cooling term is last."""
        terms = (
            np.ones_like(self.kwh),
            self.is_working_day,
            (heating_knot_c[:, None] - self.temperature_c).clip(0),
            (self.temperature_c - threshold_c[:, None]).clip(0),
        )
        return np.stack([self.mask_invalid_days(term) for term in terms], axis=1)


@dataclass(frozen=True)
class ChangePointFit:
    """Estimates with one value per household. They are undefined where `is_fitted` is false."""

    is_fitted: np.ndarray
    heating_knot_c: np.ndarray
    heating_slope: np.ndarray
    threshold_c: np.ndarray
    threshold_interval: tuple[np.ndarray, np.ndarray]
    slope: np.ndarray
    slope_standard_error: np.ndarray
    slope_interval: tuple[np.ndarray, np.ndarray]


def fit_change_points(observations: DailyObservations, min_segment_days: int) -> ChangePointFit:
    """Fit each household. Each slope needs `min_segment_days` valid days beyond its knot.

    Confidence intervals are from the profile likelihood, so the slope's interval includes the
    uncertainty of the threshold.
    """
    squared_error, slopes, information, heating_knots, heating_slopes = _profile_thresholds(
        observations, min_segment_days
    )
    # Thresholds below the minimum temperature fit equally well. The highest extrapolates least.
    valid_temperature_c = np.where(observations.is_valid, observations.temperature_c, np.inf)
    min_temperature_c = valid_temperature_c.min(axis=1, initial=np.inf)
    is_below_range = np.append(THRESHOLDS_C[1:], np.inf) <= min_temperature_c[:, None]
    threshold_indices = np.where(is_below_range, np.inf, squared_error).argmin(axis=1)
    optimum = np.arange(len(threshold_indices)), threshold_indices
    threshold_c = THRESHOLDS_C[threshold_indices]
    is_fitted = np.isfinite(squared_error[optimum])
    design = observations.build_design_matrix(heating_knots[optimum], threshold_c)
    variance = _estimate_effective_variance(observations, design)[:, None]

    deviance = (squared_error - np.where(is_fitted, squared_error[optimum], 0)[:, None]) / variance
    deviance_slack = stats.chi2.ppf(INTERVAL_LEVEL, 1) - deviance
    standard_errors = np.sqrt(variance / information.clip(RIDGE_PENALTY))

    def compute_interval(
        estimates: np.ndarray, half_width: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        return (
            np.where(deviance_slack >= 0, estimates - half_width, np.inf).min(axis=1),
            np.where(deviance_slack >= 0, estimates + half_width, -np.inf).max(axis=1),
        )

    return ChangePointFit(
        is_fitted=is_fitted,
        heating_knot_c=heating_knots[optimum],
        heating_slope=heating_slopes[optimum],
        threshold_c=threshold_c,
        threshold_interval=compute_interval(THRESHOLDS_C, THRESHOLD_STEP_C / 2),
        slope=slopes[optimum],
        slope_standard_error=standard_errors[optimum],
        slope_interval=compute_interval(slopes, standard_errors * np.sqrt(deviance_slack.clip(0))),
    )


def compute_holdout_rmse(
    train: DailyObservations,
    holdout: DailyObservations,
    heating_knot_c: np.ndarray,
    threshold_c: np.ndarray,
) -> np.ndarray:
    """Return each household's RMSE on `holdout`, with coefficients fitted on `train`.

    An infinite `threshold_c` removes the cooling term.
    """
    design = train.build_design_matrix(heating_knot_c, threshold_c)
    train_kwh = train.mask_invalid_days(train.kwh)[:, :, None]
    coefficients = _invert_gram_matrix(design) @ (design @ train_kwh)
    holdout_design = holdout.build_design_matrix(heating_knot_c, threshold_c)
    predicted_kwh = (holdout_design.mT @ coefficients)[:, :, 0]
    day_count = holdout.is_valid.sum(axis=1)
    squared_error = np.square(holdout.mask_invalid_days(holdout.kwh) - predicted_kwh).sum(axis=1)
    return np.sqrt(squared_error / np.where(day_count > 0, day_count, np.nan))


def _invert_gram_matrix(design: np.ndarray) -> np.ndarray:
    return np.linalg.inv(design @ design.mT + RIDGE_PENALTY * np.eye(design.shape[1]))


def _profile_thresholds(
    observations: DailyObservations, min_segment_days: int
) -> tuple[np.ndarray, ...]:
    """Return the best fit over all heating knots, for each household and cooling threshold.

    The five arrays, of shape (households, thresholds), are the sum of squared errors, the cooling
    slope, its information, the heating knot and the heating slope.
    """
    household_count = len(observations.kwh)
    kwh = observations.mask_invalid_days(observations.kwh)[:, :, None]
    temperature_c = observations.mask_invalid_days(observations.temperature_c)
    hinges = (temperature_c[:, :, None] - THRESHOLDS_C).clip(0)
    hinge_squares = np.einsum("hdk,hdk->hk", hinges, hinges)
    hinge_kwh = (kwh.mT @ hinges)[:, 0]
    # A single hot or cold day must not determine a slope.
    has_hot_days = np.count_nonzero(hinges, axis=1) >= min_segment_days

    best_fit = np.zeros((5, household_count, len(THRESHOLDS_C)))
    best_fit[0] = np.inf
    for knot_c in (NO_HEATING_KNOT_C, *HEATING_KNOTS_C):
        is_cold = observations.is_valid & (observations.temperature_c < knot_c)
        cold_day_count = is_cold.sum(axis=1, keepdims=True)
        is_knot_supported = (cold_day_count >= min_segment_days) | (knot_c == NO_HEATING_KNOT_C)
        if not is_knot_supported.any():
            continue
        # The cooling term is regressed on the covariates (the Frisch-Waugh-Lovell theorem).
        covariates = observations.build_design_matrix(
            np.full(household_count, knot_c), np.full(household_count, np.inf)
        )[:, :-1]
        inverse_gram = _invert_gram_matrix(covariates)
        cross_products = covariates @ hinges
        coefficients = inverse_gram @ (covariates @ kwh)
        hinge_coefficients = inverse_gram @ cross_products
        explained_squares = (cross_products * hinge_coefficients).sum(axis=1)
        information = (hinge_squares - explained_squares).clip(RIDGE_PENALTY)
        slope = (hinge_kwh - (cross_products * coefficients).sum(axis=1)) / information
        covariate_error = np.square(kwh - covariates.mT @ coefficients).sum(axis=1)
        squared_error = covariate_error - slope**2 * information
        heating_slope = coefficients[:, -1] - slope * hinge_coefficients[:, -1]
        # Heating adds load and ends before cooling starts, so neither can offset the other.
        is_feasible = (
            has_hot_days & (information > 1) & (heating_slope >= 0) & (knot_c <= THRESHOLDS_C)
        )
        candidate = np.stack(
            [squared_error, slope, information, np.full_like(slope, knot_c), heating_slope]
        )
        is_improvement = is_feasible & is_knot_supported & (squared_error < best_fit[0])
        best_fit = np.where(is_improvement, candidate, best_fit)
    return tuple(best_fit)


def _estimate_effective_variance(observations: DailyObservations, design: np.ndarray) -> np.ndarray:
    """Return the residual variance, inflated for heteroscedasticity and autocorrelation.

    Consumption varies more on hot days, and both consumption and temperature are autocorrelated.
    Ordinary least squares ignores both, and misclassifies a week of high occupancy as cooling.
    """
    kwh = observations.mask_invalid_days(observations.kwh)[:, :, None]
    inverse_gram = _invert_gram_matrix(design)
    pseudoinverse = inverse_gram @ design
    residuals = (kwh - design.mT @ (pseudoinverse @ kwh))[:, :, 0]
    slope_weights = pseudoinverse[:, -1]
    leverage = (pseudoinverse * design).sum(axis=1).clip(max=0.9)
    degrees_of_freedom = (observations.is_valid.sum(axis=1) - design.shape[1] - 1).clip(1)
    ols_variance = np.square(residuals).sum(axis=1) / degrees_of_freedom
    robust_slope_variance = (np.square(slope_weights * residuals) / (1 - leverage)).sum(axis=1)
    robust_variance = robust_slope_variance / inverse_gram[:, -1, -1]
    variance = np.maximum(ols_variance, robust_variance).clip(MIN_NOISE_KWH**2)
    lag1_product = _compute_autocorrelation(residuals) * _compute_autocorrelation(slope_weights)
    return variance * (1 + lag1_product) / (1 - lag1_product)


def _compute_autocorrelation(values: np.ndarray) -> np.ndarray:
    """Return the lag-1 autocorrelation of each row of `values`, clipped to [0, 0.95]."""
    lagged_products = (values[:, 1:] * values[:, :-1]).sum(axis=1)
    return (lagged_products / np.square(values).sum(axis=1).clip(RIDGE_PENALTY)).clip(0, 0.95)
