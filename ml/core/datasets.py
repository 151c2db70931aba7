"""The frames that models are fitted on.

Per-meter time series are lazy, because they may not fit in memory, and have no defined order.
A period with too few readings is absent, never zero. `local_date` and `block` (0 for 00:00-04:00,
up to 5) are in the study's time zone.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

BLOCKS_PER_DAY = 6
HOT_WATER_HEAT = "hot_water_heat"
"""The commodity of hot water that is metered as energy, not volume."""

IS_GROUPING_WEEK = (pl.col("local_date").dt.truncate("1w").cast(pl.Int32) // 7) % 2 == 0
"""True in alternate weeks, Monday to Sunday. Households are clustered on these weeks and the
clusters are measured on the others, which prevents regression to the mean."""


def is_in_date_ranges(date_ranges: Iterable[tuple[date, date]]) -> pl.Expr:
    """Return whether `local_date` is in any of `date_ranges`, both ends included."""
    return pl.any_horizontal(
        False, *(pl.col("local_date").is_between(start, end) for start, end in date_ranges)
    )


@dataclass(frozen=True)
class Season:
    """A named, inclusive date range. A provisional season is in progress and is truncated."""

    name: str
    start: date
    end: date
    is_provisional: bool = False


@dataclass(frozen=True, kw_only=True)
class _DigestedFrames:
    day_digests: pl.DataFrame | None = None
    """A digest of each day's readings. It represents the lazy frames in `cache_inputs`."""

    @property
    def cache_inputs(self) -> list[Any]:
        """Values that change whenever the data does, without reading the lazy frames."""
        return [value for value in vars(self).values() if not isinstance(value, pl.LazyFrame)]


@dataclass(frozen=True)
class SeasonDataset(_DigestedFrames):
    """Household electricity and weather in one season."""

    season: Season

    households: pl.DataFrame
    """meter_id, area_id, price_per_kwh (the season's mean, or null). Sorted by meter_id."""

    areas: pl.DataFrame
    """area_id, variable, value: the study's static variables, if any.
    Income appears as `mean_income` and as `income_share:<bracket>`."""

    days: pl.LazyFrame
    """meter_id, local_date, kwh"""

    blocks: pl.LazyFrame
    """meter_id, local_date, block, kw. Meters with daily readings are absent."""

    weather_days: pl.DataFrame
    """area_id, local_date, temperature_c, utci_c, is_working_day, for days with weather."""

    weather_blocks: pl.DataFrame
    """area_id, local_date, block, utci_c, utci_24h_c (trailing mean), is_working_day, basis,
    for blocks with weather."""


@dataclass(frozen=True)
class ConsumptionDataset(_DigestedFrames):
    """Consumption of every commodity by every meter, over a date range."""

    meters: pl.DataFrame
    """meter_id, area_id, building_class (residential, commercial or other), floor_area_m2,
    occupants, cluster_id. The last three may be null."""

    attributes: pl.DataFrame
    """meter_id, attribute, value: the meter register's other columns, as text."""

    areas: pl.DataFrame
    """As in `SeasonDataset`."""

    prices: pl.DataFrame
    """Electricity prices: meter_id (null for the default price), month, price_per_kwh."""

    hours: pl.LazyFrame
    """meter_id, commodity, hour_utc, consumption (kWh, or m3 of water, for the whole hour).
    Meters with an interval longer than an hour are absent."""

    days: pl.LazyFrame
    """meter_id, commodity, local_date, consumption (for the whole day), for every meter."""

    weather: pl.DataFrame
    """area_id, hour_utc, temperature_c, dew_point_c, relative_humidity_pct, wind_speed_ms,
    irradiance_wm2. Any value may be null and any hour or area absent. Where available it starts
    a week before the date range, for lagged features."""

    calendar: pl.DataFrame
    """hour_utc, local_date, local_hour, weekday (Monday is 1), day_of_year, is_holiday,
    is_working_day. Every hour of the date range, in order."""
