"""Prediction error: noise in one step, noise that persists over days, and drift over years.

The array functions take days by columns, earliest day first, with zeros for missing readings.
A column is an hour of the day or a meter.
"""

from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import polars as pl
from scipy import stats

from meterhouse.ml.core.results import INTERVAL_TAIL
from meterhouse.ml.counterfactual.cross_validation import BLOCK_DAYS

WINDOW_DAYS = (1, 7, BLOCK_DAYS)
DAYS_PER_YEAR = 365
HOURS_PER_DAY = 24
DAILY_TOTAL_INDEX = HOURS_PER_DAY
"""The column of daily totals, which follows the columns of the hours."""
MIN_COMPARED_METERS = 5
DRIFT_PER_MONTHLY_ERROR = 1.5
"""A random walk's yearly change has twice its within-year standard deviation. Only part of the
monthly error is a random walk, so the factor is smaller."""
MAX_ASSUMED_DRIFT_PER_MONTHLY_ERROR = 3
"""Caps idiosyncratic drift that is assumed, not measured, so stable meters get narrow intervals."""
CHECK_TAIL = 0.005
"""Checks run on many series, so they fail only outside a 99% interval."""
MAX_LOAD_BIN_COUNT = 6
PRIOR_STEP_COUNT = 20
"""The weight, in steps, of the prior that a noise factor is 1."""


def compute_window_variances(residuals: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return columns by `WINDOW_DAYS`: the variance of a window's total residual over its scale."""
    cumulative = np.cumsum(np.pad(np.stack([residuals, scales]), [(0, 0), (1, 0), (0, 0)]), axis=1)
    variances = []
    for day_count in WINDOW_DAYS:
        window_sums = cumulative[:, day_count:] - cumulative[:, :-day_count]
        residual_squares, scale_squares = (window_sums**2).sum(axis=1)
        variances.append(residual_squares / np.maximum(scale_squares, 1e-30))
    return np.column_stack(variances)


def interpolate_variance(window_variances: np.ndarray, day_counts: np.ndarray) -> np.ndarray:
    """Return the variance for `day_counts`, as a power law between and beyond `WINDOW_DAYS`.

    It never increases, and never decreases faster than it would for independent days.
    """
    log_variances, log_windows = np.log(np.maximum(window_variances, 1e-30)), np.log(WINDOW_DAYS)
    slopes = (np.diff(log_variances) / np.diff(log_windows)).clip(-1, 0)
    log_days = np.log(np.maximum(day_counts, 1))
    within_week = np.minimum(log_days, log_windows[1])
    beyond_week = np.maximum(log_days - log_windows[1], 0)
    return np.exp(
        log_variances[..., 0] + slopes[..., 0] * within_week + slopes[..., 1] * beyond_week
    )


def compute_yearly_bias(residuals: np.ndarray, loads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each year's residual as a share of its load, latest first, and that share by day.

    The first array is NaN for a year with readings in half its weeks or fewer.
    """
    age_years = np.arange(len(loads))[::-1] // DAYS_PER_YEAR
    year_indicator = (age_years == np.arange(age_years[0] + 1)[:, None]).astype(float)
    bias = year_indicator @ residuals / np.maximum(year_indicator @ loads, 1e-30)
    week_starts = np.arange(0, len(loads), 7)
    week_counts = year_indicator[:, week_starts] @ (np.add.reduceat(loads, week_starts) > 0)
    return np.where(2 * 7 * week_counts > DAYS_PER_YEAR, bias, np.nan), bias[age_years]


def estimate_drift_std(yearly_changes: np.ndarray, prior_std: np.ndarray) -> np.ndarray:
    """Return the standard deviation of a year's change, from `yearly_changes` (years by columns).

    `prior_std` has the weight of one year, but never lowers the result below the measured value.
    """
    year_counts = np.isfinite(yearly_changes).sum(axis=0)
    sum_of_squares = np.nansum(yearly_changes**2, axis=0)
    pooled_variance = (prior_std**2 + sum_of_squares) / (year_counts + 1)
    return np.sqrt(np.maximum(pooled_variance, sum_of_squares / np.maximum(year_counts, 1)))


def compute_drift_factor(baseline_days: float, elapsed_days: np.ndarray) -> np.ndarray:
    """Return a random walk's deviation from its baseline mean, in units of yearly drift."""
    return np.sqrt(1.5 * (baseline_days / 3 + elapsed_days) / DAYS_PER_YEAR)


def compute_t_critical_value(baseline_days: float, tail: float = INTERVAL_TAIL) -> float:
    """Return Student's t, counting each holdout block as one independent sample of the error."""
    return float(stats.t.isf(tail, max(baseline_days / BLOCK_DAYS - 1, 2)))


@dataclass(frozen=True)
class IdiosyncraticDrift:
    """The yearly change in a series' total that is due to independent changes in its meters."""

    relative_std: float
    is_measured: bool

    @classmethod
    def from_meters(cls, meters: pl.DataFrame, meter_prior_std: float) -> Self:
        """Measure it from rows of `Panel.meters`, or derive it from `meter_prior_std`."""
        compared = meters.filter(pl.col("last_year_load") + pl.col("previous_year_load") > 0)
        last_year, previous_year = compared["last_year_load", "previous_year_load"].to_numpy().T
        if np.count_nonzero(previous_year) >= MIN_COMPARED_METERS:
            changes = last_year - previous_year * last_year.sum() / previous_year.sum()
            variance = (changes**2).sum() * len(changes) / (len(changes) - 1)
            return cls(float(np.sqrt(variance) / previous_year.sum()), True)
        # A single meter may supply a whole city, so only its own history determines its drift.
        loads = meters["mean_load"].to_numpy()
        concentration = np.linalg.norm(loads) / loads.sum() if len(loads) > 1 else 0
        return cls(float(meter_prior_std * concentration), False)

    def __add__(self, other: Self) -> Self:
        """Return the drift of the ratio between two independent series."""
        relative_std = float(np.hypot(self.relative_std, other.relative_std))
        return type(self)(relative_std, self.is_measured & other.is_measured)


@dataclass(frozen=True)
class TotalErrorModel:
    """The error of one series' totals over several steps: autocorrelated noise, and drift."""

    window_variances: list[list[float]]
    """`compute_window_variances` of each hour of the day, then of the daily total."""
    drift_std: float
    """The standard deviation of a year's relative change in level."""
    prior_drift_std: float
    yearly_changes: list[float]
    baseline_days: int
    end_date: date

    @classmethod
    def fit(
        cls, backtest: pl.DataFrame, prior_drift_std: float, meter_drift: IdiosyncraticDrift
    ) -> Self:
        """Estimate both from `backtest`: out-of-sample predictions in and before the baseline."""
        day_numbers = backtest["local_date"].to_physical().to_numpy()
        day_index = day_numbers - day_numbers[0]
        hour_index = day_index * HOURS_PER_DAY + backtest["local_hour"].to_numpy()
        hour_count = (day_index[-1] + 1) * HOURS_PER_DAY
        expected = pl.col("expected")
        terms = pl.col("observed") - expected, expected.abs(), pl.col("noise_scale")
        residuals, loads, scales = (
            _append_daily_totals(np.bincount(hour_index, values, hour_count))
            for values in backtest.select(term * pl.col("meters") for term in terms)
        )
        yearly_bias, bias_by_day = compute_yearly_bias(residuals[:, -1:], loads[:, -1:])
        baseline = slice(day_index[backtest["is_baseline"].to_numpy()][0], None)
        noise = (residuals - bias_by_day * loads)[baseline]
        daily_variances = compute_window_variances(noise[:, -1:], loads[baseline, -1:])
        monthly_error = np.sqrt(daily_variances[0, -1])
        meter_std = meter_drift.relative_std
        if not meter_drift.is_measured:
            meter_std = min(meter_std, MAX_ASSUMED_DRIFT_PER_MONTHLY_ERROR * monthly_error)
        prior_std = max(
            np.hypot(prior_drift_std, meter_std), DRIFT_PER_MONTHLY_ERROR * monthly_error
        )
        yearly_changes = -np.diff(yearly_bias, axis=0)
        drift_std = estimate_drift_std(yearly_changes, np.array(prior_std)).item()
        return cls(
            window_variances=compute_window_variances(noise, scales[baseline]).tolist(),
            drift_std=max(drift_std, meter_std * meter_drift.is_measured),
            prior_drift_std=float(prior_std),
            yearly_changes=yearly_changes[np.isfinite(yearly_changes)].tolist(),
            baseline_days=len(noise),
            end_date=backtest["local_date"][-1],
        )

    def add_drift_std(self, steps: pl.DataFrame) -> pl.DataFrame:
        """Return `steps` with `drift_std`: the standard deviation of each level, per meter."""
        elapsed_days = (steps["local_date"] - self.end_date).dt.total_days().to_numpy().clip(0)
        relative_std = self.drift_std * compute_drift_factor(self.baseline_days, elapsed_days)
        return steps.with_columns(drift_std=pl.col("expected").abs() * pl.Series(relative_std))

    def compute_half_width(
        self, totals: pl.DataFrame, hour_index: np.ndarray | int, tail: float = INTERVAL_TAIL
    ) -> np.ndarray:
        """Return the half-width of each total's interval.

        Args:
            totals: Rows with `days`, and the sums of `noise_scale` and `drift_std`.
            hour_index: The local hour of each total, or `DAILY_TOTAL_INDEX` for whole days.
            tail: The probability outside each end of the interval.
        """
        window_variances = np.array(self.window_variances)[hour_index]
        variance = interpolate_variance(window_variances, totals["days"].to_numpy())
        noise_std = totals["noise_scale"].to_numpy() * np.sqrt(variance)
        total_std = np.hypot(noise_std, totals["drift_std"].to_numpy())
        return compute_t_critical_value(self.baseline_days, tail) * total_std


@dataclass(frozen=True)
class StepErrorModel:
    """The error of a single step, which depends on the load, the hour and the type of day."""

    bin_loads: list[float]
    bin_errors: list[float]
    """The mean absolute holdout error at each of `bin_loads`."""
    hour_factors: list[float]
    special_day_factor: float
    quantiles: list[float]
    """The bounds of the prediction interval, in units of `noise_scale`."""

    @classmethod
    def fit(cls, baseline_steps: pl.DataFrame, holdout_predictions: np.ndarray) -> Self:
        """Estimate the error of `holdout_predictions` against `baseline_steps["target"]`."""
        residuals = baseline_steps["target"].to_numpy() - holdout_predictions
        residuals *= np.sqrt(baseline_steps["reporting_share"].to_numpy())
        errors = np.abs(residuals) + 1e-9 * np.abs(holdout_predictions).mean() + 1e-30
        bin_count = min(MAX_LOAD_BIN_COUNT, 1 + len(errors) // 60)
        bins = np.array_split(np.argsort(holdout_predictions), bin_count)
        bin_loads = [float(holdout_predictions[indices].mean()) for indices in bins]
        bin_errors = [float(errors[indices].mean()) for indices in bins]
        scaled_errors = errors / _interpolate_error(holdout_predictions, bin_loads, bin_errors)
        hours = baseline_steps["local_hour"].to_numpy()
        hour_factors = np.array(
            [_compute_shrunk_mean(scaled_errors[hours == hour]) for hour in range(HOURS_PER_DAY)]
        )
        scaled_errors /= hour_factors[hours]
        is_special_day = _flag_special_days(baseline_steps)
        special_day_factor = max(1.0, _compute_shrunk_mean(scaled_errors[is_special_day]))
        scaled_errors[is_special_day] /= special_day_factor
        low, high = np.quantile(
            np.sign(residuals) * scaled_errors, [INTERVAL_TAIL, 1 - INTERVAL_TAIL]
        )
        quantiles = [min(low, 0), max(high, 0)]
        return cls(bin_loads, bin_errors, hour_factors.tolist(), special_day_factor, quantiles)

    def add_predictions(self, steps: pl.DataFrame, predictions: np.ndarray) -> pl.DataFrame:
        """Return `steps` with `expected` and `noise_scale` for the meters that reported.

        `predictions` are for the mean of all the series' meters.
        """
        scales = _interpolate_error(predictions, self.bin_loads, self.bin_errors)
        scales *= np.array(self.hour_factors)[steps["local_hour"].to_numpy()]
        scales *= np.where(_flag_special_days(steps), self.special_day_factor, 1)
        composition_factor = pl.col("composition_factor")
        return steps.with_columns(
            expected=composition_factor * pl.Series(predictions),
            noise_scale=composition_factor * pl.Series(scales) / pl.col("reporting_share").sqrt(),
        )

    def add_interval(self, steps: pl.DataFrame, is_nonnegative: bool) -> pl.DataFrame:
        """Return `steps` with the bounds of `expected`, from `noise_scale` and `drift_std`."""
        drift_half_width = stats.norm.isf(INTERVAL_TAIL) * pl.col("drift_std")
        lower_width, upper_width = (
            ((quantile * pl.col("noise_scale")) ** 2 + drift_half_width**2).sqrt()
            for quantile in self.quantiles
        )
        lower_bound = pl.col("expected") - lower_width
        return steps.with_columns(
            expected_low=lower_bound.clip(0) if is_nonnegative else lower_bound,
            expected_high=pl.col("expected") + upper_width,
        )


def _append_daily_totals(hourly_values: np.ndarray) -> np.ndarray:
    """Return `hourly_values` as days by hours, with each day's sum as a last column."""
    days_by_hours = hourly_values.reshape(-1, HOURS_PER_DAY)
    return np.column_stack([days_by_hours, days_by_hours.sum(axis=1)])


def _interpolate_error(
    predictions: np.ndarray, bin_loads: list[float], bin_errors: list[float]
) -> np.ndarray:
    """Return the error at each of `predictions`. Above the last bin it is proportional to load."""
    extrapolation_factor = np.maximum(predictions / bin_loads[-1], 1) if bin_loads[-1] > 0 else 1
    return np.interp(predictions, bin_loads, bin_errors) * extrapolation_factor


def _flag_special_days(steps: pl.DataFrame) -> np.ndarray:
    shares = pl.max_horizontal("is_holiday", "is_closure", "is_bridge_day", "is_year_end")
    return steps.select(shares > 0.5).to_series().to_numpy()


def _compute_shrunk_mean(values: np.ndarray) -> float:
    """Return the mean of `values`, shrunk towards 1."""
    return float((values.sum() + PRIOR_STEP_COUNT) / (len(values) + PRIOR_STEP_COUNT))
