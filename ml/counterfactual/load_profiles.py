"""Each meter's typical load by month, hour and weather, used to adjust for its missing readings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

HOUR_BIN_COUNT = 48
MIN_COMPARED_MONTHS = 6
COOLING_BASE_C, HEATING_BASE_C = 18, 15
MAX_WEATHER_SHARE = 0.9
"""The maximum share of a month's mean load that is attributed to degree days."""

MONTH_INDEX = pl.col("local_date").dt.month().cast(pl.Int32) - 1
HOUR_BIN = pl.col("local_hour").cast(pl.Int32) + 24 * (pl.col("is_day_off") > 0.5)
"""The local hour: 0 to 23 on a working day, and 24 to 47 on a day off."""

_MONTH_DISTANCES = np.abs((np.arange(12)[:, None] - np.arange(12) + 6) % 12 - 6)
_MONTH_KERNEL = 0.2**_MONTH_DISTANCES


def stream_readings(
    readings: pl.LazyFrame, meter_ids: pl.Series, steps: pl.DataFrame
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield batches of `readings` as (index in `meter_ids`, index in `steps`, consumption)."""
    indexed_readings = readings.join(
        steps.lazy().select("step_key").with_row_index("step_index"), "step_key"
    ).join(meter_ids.to_frame().lazy().with_row_index("meter_index"), "meter_id")
    columns = (
        pl.col("meter_index", "step_index").cast(pl.Int64),
        pl.col("consumption").cast(pl.Float64),
    )
    for batch in indexed_readings.select(*columns).collect_batches(maintain_order=False):
        meter_index, step_index, consumption = (column.to_numpy() for column in batch)
        yield meter_index, step_index, consumption


def compute_degree_days(steps: pl.DataFrame) -> np.ndarray:
    """Return the [cooling, heating] degree days of each step's day."""
    daily_mean = pl.mean("temperature_c").over("local_date")
    excess = steps.select(cooling=daily_mean - COOLING_BASE_C, heating=HEATING_BASE_C - daily_mean)
    return excess.fill_null(0).to_numpy().astype(float).clip(0)


@dataclass(frozen=True)
class SufficientStatistics:
    """Sums over each meter's baseline. Load is absolute consumption, so exports add to it."""

    month_sums: np.ndarray
    """[load, reading count] by meter, years before the last month, and month of the year."""
    hour_bin_sums: np.ndarray
    """[load, reading count] by meter and `HOUR_BIN`."""
    weather_sums: np.ndarray
    """[x, x squared, x times load] by meter and [cooling, heating], where x is the degree days
    minus their monthly mean."""
    mean_degree_days: np.ndarray
    """[cooling, heating] for each month of the year."""

    @classmethod
    def from_readings(
        cls, readings: pl.LazyFrame, meter_ids: pl.Series, baseline_steps: pl.DataFrame
    ) -> Self:
        """Accumulate `readings` in one pass. `baseline_steps` has the study's mean temperature."""
        month_number = pl.col("local_date").dt.year() * 12 + MONTH_INDEX
        age_years = (month_number.max() - month_number) // 12
        month_bin, hour_bin = (
            baseline_steps.select(month_bin=12 * age_years + MONTH_INDEX, hour_bin=HOUR_BIN)
            .to_numpy()
            .T
        )
        year_count = month_bin.max(initial=0) // 12 + 1
        degree_days = compute_degree_days(baseline_steps)
        monthly_means = _compute_group_means(degree_days, month_bin, 12 * year_count)
        anomalies = degree_days - monthly_means[month_bin]
        month_sums = np.zeros((2, len(meter_ids), year_count * 12))
        hour_bin_sums = np.zeros((2, len(meter_ids), HOUR_BIN_COUNT))
        weather_sums = np.zeros((3, 2, len(meter_ids)))
        batches = stream_readings(readings, meter_ids, baseline_steps)
        for meter_index, step_index, consumption in batches:
            load = np.abs(consumption)
            for sums, bins in ((month_sums, month_bin), (hour_bin_sums, hour_bin)):
                flat_index = meter_index * sums.shape[2] + bins[step_index]
                np.add.at(sums[0].ravel(), flat_index, load)
                np.add.at(sums[1].ravel(), flat_index, 1.0)
            for regime_index, anomaly in enumerate(anomalies.T[:, step_index]):
                terms = anomaly, anomaly * anomaly, anomaly * load
                for total, term in zip(weather_sums[:, regime_index], terms, strict=True):
                    np.add.at(total, meter_index, term)
        # Rounding makes the sums independent of the order of the rows.
        return cls(
            month_sums.reshape(2, len(meter_ids), year_count, 12).astype(np.float32),
            hour_bin_sums.astype(np.float32),
            weather_sums.swapaxes(1, 2).round(6).astype(np.float32),
            _compute_group_means(degree_days, month_bin % 12, 12),
        )

    @property
    def reading_counts(self) -> np.ndarray:
        return self.hour_bin_sums[1].sum(axis=1)

    @property
    def mean_loads(self) -> np.ndarray:
        return _divide_or_default(self.hour_bin_sums[0].sum(axis=1), self.reading_counts, 0)

    def select_meters(self, meter_mask: np.ndarray) -> Self:
        """Return the statistics of the meters for which `meter_mask` is true."""
        return type(self)(
            self.month_sums[:, meter_mask],
            self.hour_bin_sums[:, meter_mask],
            self.weather_sums[:, meter_mask],
            self.mean_degree_days,
        )

    def compute_hourly_factors(self) -> np.ndarray:
        """Return meters by `HOUR_BIN`: the mean load, relative to the meter's overall mean."""
        totals, counts = self.hour_bin_sums
        mean_loads = self.mean_loads[:, None]
        return _divide_or_default(totals + mean_loads, (counts + 1) * mean_loads, 1)

    def compute_monthly_coefficients(self, steps_per_day: float) -> np.ndarray:
        """Return meters by month of the year by [base load, cooling slope, heating slope]."""
        monthly_loads = self._estimate_monthly_loads(steps_per_day)
        sums, squares, products = self.weather_sums
        covariances = products - sums * self.mean_loads[:, None]
        # A prior of one day at five degrees shrinks the slope to zero without such weather.
        slopes = (covariances / (squares + 25 * steps_per_day)).clip(0)
        weather_loads = slopes @ self.mean_degree_days.T
        max_weather_loads = MAX_WEATHER_SHARE * monthly_loads
        shrinkage = _divide_or_default(max_weather_loads, weather_loads, 1).clip(max=1)
        base_loads = monthly_loads - shrinkage * weather_loads
        return np.dstack([base_loads, shrinkage[..., None] * slopes[:, None]])

    def _estimate_monthly_loads(self, steps_per_day: float) -> np.ndarray:
        """Return meters by month of the year: mean load, adjusted for each month's common factor.

        Without the adjustment, a meter observed only in a mild winter would be underestimated.
        The neighbouring months are a prior with the weight of one day, which fills missing months.
        """
        totals, counts = self.month_sums
        meter_totals = totals.sum(axis=1)
        loads = np.repeat(self.mean_loads[:, None], 12, axis=1)
        for _ in range(12):
            predicted_totals = (counts * loads[:, None]).sum(axis=0)
            common_factors = _divide_or_default(totals.sum(axis=0), predicted_totals, 1).clip(0.01)
            exposure = (counts * common_factors).sum(axis=1)
            prior = _divide_or_default(meter_totals @ _MONTH_KERNEL, exposure @ _MONTH_KERNEL, 0)
            loads = (meter_totals + steps_per_day * prior) / (exposure + steps_per_day)
        factor_totals = (counts * common_factors).sum(axis=(0, 1))
        return loads * _divide_or_default(factor_totals, counts.sum(axis=(0, 1)), 1)

    def compute_yearly_means(self) -> np.ndarray:
        """Return meters by [last year, previous year]: mean load in the months that both have.

        A meter with fewer than `MIN_COMPARED_MONTHS` such months has zeros.
        """
        totals, counts = self.month_sums[:, :, :2]
        is_compared = (counts > 0).sum(axis=1, keepdims=True) == 2
        month_counts = is_compared.sum(axis=2)
        monthly_means = _divide_or_default(totals, counts, 0) * is_compared
        means = _divide_or_default(monthly_means.sum(axis=2), month_counts, 0)
        return np.broadcast_to(means * (month_counts >= MIN_COMPARED_MONTHS), (len(means), 2))


def _compute_group_means(
    values: np.ndarray, group_index: np.ndarray, group_count: int
) -> np.ndarray:
    is_member = group_index == np.arange(group_count)[:, None]
    return _divide_or_default(is_member @ values, is_member.sum(axis=1, keepdims=True), 0)


def _divide_or_default(
    numerator: np.ndarray, denominator: np.ndarray, default: float
) -> np.ndarray:
    """Return the quotient, or `default` where `denominator` is not positive."""
    is_positive = denominator > 0
    return np.where(is_positive, numerator / np.where(is_positive, denominator, 1), default)
