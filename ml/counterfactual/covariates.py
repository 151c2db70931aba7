"""Calendar and weather covariates for each time step: an hour, a day or a week."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from meterhouse.ml.core.datasets import ConsumptionDataset, is_in_date_ranges
from meterhouse.ml.core.matrix import build_matrix
from meterhouse.ml.counterfactual.config import DateRange, Grain

STEPS_PER_YEAR: dict[Grain, float] = {"hourly": 365 * 24, "daily": 365, "weekly": 365 / 7}
READINGS_PER_DAY: dict[Grain, int] = {"hourly": 24, "daily": 1, "weekly": 1}
"""A week counts as one reading for each of its days."""
DAY_FLAGS = (
    "is_day_off",
    "is_holiday",
    "is_closure",
    "is_monday",
    "is_friday",
    "is_saturday",
    "is_sunday",
    "is_adjacent_to_holiday",
    "is_bridge_day",
    "is_year_end",
)

OPTIONAL_WEATHER_COLUMNS = ("dew_point_c", "wind_speed_ms", "irradiance_wm2")
HUMIDITY_COLUMNS = ("dew_point_depression_ewm_c", "daily_saturation_index")
EWM_HALF_LIFE_HOURS = {
    "temperature_ewm_2h_c": 2,
    "temperature_ewm_10h_c": 10,
    "temperature_ewm_48h_c": 48,
}
MAX_INTERPOLATED_GAP_HOURS = 6
MIN_NON_NULL_SHARE = 0.8
"""An optional weather column is a feature if this share of the baseline's steps has a value."""

_LOCAL_DATE = pl.col("local_date")
_TEMPERATURE = pl.col("temperature_c")
_STEP_KEYS: dict[Grain, pl.Expr] = {
    "hourly": pl.col("hour_utc"),
    "daily": _LOCAL_DATE,
    "weekly": _LOCAL_DATE.dt.truncate("1w"),
}


@dataclass(frozen=True)
class Timeline:
    """A date range divided into the time steps of one grain."""

    grain: Grain

    hours: pl.DataFrame
    """The calendar with `DAY_FLAGS`, `utc_offset` and each hour's `step_index`."""

    steps: pl.DataFrame
    """step_index, step_key, local_date, local_hour, weekday, day_of_year, utc_offset, step_days
    (the days in a week, otherwise 1), and the share of the step for which each of `DAY_FLAGS` is
    true. A week's `local_date` is its middle day, which determines its month and phase."""

    @classmethod
    def from_calendar(
        cls, calendar: pl.DataFrame, grain: Grain, closures: Sequence[DateRange]
    ) -> Self:
        """Group the hours of `calendar` into steps of `grain`. `closures` count as days off."""
        local_time = _LOCAL_DATE.cast(pl.Datetime("us")) + pl.duration(hours="local_hour")
        hours = calendar.select(
            pl.col("hour_utc").cast(pl.Datetime("us")), "local_date", "local_hour"
        ).join(_build_day_flags(calendar, closures), "local_date", maintain_order="left")
        hours = hours.with_columns(
            step_key=_STEP_KEYS[grain],
            step_index=_STEP_KEYS[grain].rle_id(),
            utc_offset=(local_time - pl.col("hour_utc")).dt.total_minutes() / 60,
        )
        steps = hours.group_by("step_index", maintain_order=True).agg(
            pl.first("step_key", "local_hour", "weekday"),
            pl.col("local_date", "day_of_year").get(pl.len() // 2),
            pl.mean("utc_offset", *DAY_FLAGS),
            step_days=_LOCAL_DATE.n_unique(),
        )
        return cls(grain, hours, steps)

    def scan_readings(self, dataset: ConsumptionDataset, commodity: str) -> pl.LazyFrame:
        """Return meter_id, consumption and step_key for `commodity`.

        A week needs more than half its days. Its value is their mean, so partial weeks compare.
        """
        if self.grain == "hourly":
            return dataset.hours.filter(commodity=commodity).select(
                "meter_id", "consumption", step_key=pl.col("hour_utc").cast(pl.Datetime("us"))
            )
        readings = dataset.days.filter(commodity=commodity).with_columns(
            step_key=_STEP_KEYS[self.grain]
        )
        if self.grain == "weekly":
            readings = (
                readings.group_by("meter_id", "step_key")
                .agg(pl.mean("consumption"), day_count=pl.len())
                .filter(2 * pl.col("day_count") > 7)
            )
        return readings.select("meter_id", "consumption", "step_key")


def _build_day_flags(calendar: pl.DataFrame, closures: Sequence[DateRange]) -> pl.DataFrame:
    """Return one row for each day of `calendar`, with `DAY_FLAGS`."""
    weekday, is_holiday = pl.col("weekday"), pl.col("is_holiday")
    is_day_off, is_closure = pl.col("is_day_off"), pl.col("is_closure")
    follows_holiday = is_holiday.shift(1, fill_value=False)
    precedes_holiday = is_holiday.shift(-1, fill_value=False)
    month_and_day = _LOCAL_DATE.dt.month().cast(pl.Int32) * 100 + _LOCAL_DATE.dt.day()
    return (
        calendar.unique("local_date", maintain_order=True)
        .select("local_date", "weekday", "day_of_year", "is_holiday", "is_working_day")
        .with_columns(is_closure=is_in_date_ranges(closures))
        .with_columns(is_day_off=~pl.col("is_working_day") | is_closure)
        .with_columns(
            is_monday=(weekday == 1) & ~is_day_off,
            is_friday=(weekday == 5) & ~is_day_off,
            is_saturday=weekday == 6,
            is_sunday=weekday == 7,
            is_adjacent_to_holiday=~is_day_off & (follows_holiday | precedes_holiday),
            is_bridge_day=~is_day_off
            & ((follows_holiday & (weekday == 5)) | (precedes_holiday & (weekday == 1))),
            is_year_end=(month_and_day >= 1224) | (month_and_day <= 101),
        )
    )


class _WeatherMatrix:
    """One variable as areas by hours, stored so that a weighted mean is two matrix products."""

    def __init__(self, values: np.ndarray) -> None:
        is_valid = np.isfinite(values)
        self.values, self.is_valid = np.where(is_valid, values, 0), is_valid.astype(np.float32)
        self.area_has_values = is_valid.any(axis=1)
        self.unweighted_mean = self.compute_mean(np.ones(len(values), np.float32))

    def compute_mean(self, area_weights: np.ndarray) -> pl.Expr:
        """Return each hour's weighted mean over the areas that have a value, or null."""
        with np.errstate(invalid="ignore"):
            mean = area_weights @ self.values / (area_weights @ self.is_valid)
        return pl.lit(pl.Series(mean, nan_to_null=True))


@dataclass(frozen=True)
class AreaWeather:
    """The hourly weather of every area."""

    area_ids: pl.Series
    hours: pl.DataFrame
    """hour_utc: every hour of the calendar, and of the week before it for lagged features."""
    matrices: dict[str, _WeatherMatrix]

    @classmethod
    def from_dataset(cls, dataset: ConsumptionDataset) -> Self:
        """Align the weather of `dataset` with its calendar, which must not be empty."""
        start_hour, end_hour = dataset.calendar["hour_utc"][0], dataset.calendar["hour_utc"][-1]
        hours = pl.select(
            hour_utc=pl.datetime_range(start_hour - pl.duration(days=7), end_hour, "1h")
        )
        area_ids = dataset.weather["area_id"].unique().sort()
        weather = dataset.weather.lazy().with_columns(
            pl.coalesce("dew_point_c", _compute_magnus_dew_point())
        )
        matrices = {
            name: _WeatherMatrix(build_matrix(weather, name, area_ids, hours))
            for name in ("temperature_c", *OPTIONAL_WEATHER_COLUMNS)
        }
        return cls(area_ids, hours, matrices)

    def has_temperature(self, area_ids: Sequence[str]) -> bool:
        """Return whether each of `area_ids` has at least one temperature value."""
        area_has_values = self.matrices["temperature_c"].area_has_values
        return set(area_ids) <= set(self.area_ids.filter(area_has_values))

    def build_covariates(self, area_weights: dict[str, float], timeline: Timeline) -> pl.DataFrame:
        """Return `timeline.steps` with the weighted mean weather, null where there is none.

        An hour with no value in any area of `area_weights` falls back to the mean of the other
        areas. So an empty `area_weights` gives the unweighted mean of all areas.
        """
        weights = np.array([area_weights.get(area_id, 0) for area_id in self.area_ids], np.float32)
        dew_point_depression = (_TEMPERATURE - pl.col("dew_point_c")).clip(0)
        hourly_weather = self.hours.with_columns(
            pl.coalesce(_interpolate_gaps(matrix.compute_mean(weights)), matrix.unweighted_mean)
            .pipe(_interpolate_gaps)
            .alias(name)
            for name, matrix in self.matrices.items()
        ).with_columns(
            **{
                name: _TEMPERATURE.ewm_mean(half_life=half_life)
                for name, half_life in EWM_HALF_LIFE_HOURS.items()
            },
            dew_point_depression_ewm_c=dew_point_depression.ewm_mean(half_life=12),
        )
        step_weather = (
            timeline.hours.select("hour_utc", "local_date", "step_index")
            .join(hourly_weather, "hour_utc", maintain_order="left")
            .with_columns(
                daily_max_c=_TEMPERATURE.max().over("local_date"),
                daily_range_c=(_TEMPERATURE.max() - _TEMPERATURE.min()).over("local_date"),
                # Air near saturation all day indicates cloud or rain, which few stations report.
                daily_saturation_index=(-dew_point_depression / 4).exp().mean().over("local_date"),
            )
            .drop("hour_utc", "local_date")
            .group_by("step_index")
            .agg(pl.all().mean(), non_null_share=_TEMPERATURE.is_not_null().mean())
            .filter(pl.col("non_null_share") > 0.5)
            .drop("non_null_share")
        )
        return timeline.steps.join(step_weather, "step_index", "left", maintain_order="left")


def compute_fill_values(baseline_steps: pl.DataFrame) -> dict[str, float]:
    """Return the median of each optional weather column with enough values in `baseline_steps`.

    The dew point's is its median difference from the temperature.
    """
    steps = baseline_steps.with_columns(pl.col("dew_point_c") - _TEMPERATURE)
    return {
        name: float(np.nanmedian(steps[name].to_numpy()))
        for name in (*OPTIONAL_WEATHER_COLUMNS, *HUMIDITY_COLUMNS)
        if baseline_steps[name].count() >= MIN_NON_NULL_SHARE * len(baseline_steps)
    }


def impute_weather(steps: pl.DataFrame, fill_values: dict[str, float]) -> pl.DataFrame:
    """Replace the nulls in `steps` with `fill_values`, from `compute_fill_values`."""
    return steps.with_columns(
        pl.col(name).fill_null(_TEMPERATURE + value if name == "dew_point_c" else value)
        for name, value in fill_values.items()
    )


def _interpolate_gaps(values: pl.Expr) -> pl.Expr:
    """Interpolate runs of up to `MAX_INTERPOLATED_GAP_HOURS` nulls."""
    is_short_run = pl.len().over(values.is_null().rle_id()) <= MAX_INTERPOLATED_GAP_HOURS
    return pl.when(is_short_run).then(values.interpolate()).otherwise(values)


def _compute_magnus_dew_point() -> pl.Expr:
    """Return the dew point from temperature and relative humidity, by the Magnus formula."""
    log_humidity = (pl.col("relative_humidity_pct").clip(1, 100) / 100).log()
    gamma = log_humidity + 17.625 * _TEMPERATURE / (243.04 + _TEMPERATURE)
    return 243.04 * gamma / (17.625 - gamma)
