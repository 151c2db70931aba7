"""Seasons whose daily consumption is a known formula plus noise, and datasets built from them."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from meterhouse.ml.core.datasets import Season, SeasonDataset
from meterhouse.ml.core.table_set import TableSet


def generate_temperatures(day_count=92, mean_c=24.0, std_c=4.0, seed=0):
    return mean_c + std_c * np.random.default_rng(seed).standard_normal(day_count)


HOT_SEASON_C = generate_temperatures()
COOL_SEASON_C = generate_temperatures(mean_c=11, std_c=2)


def generate_kwh(
    household_count,
    temperature_c=HOT_SEASON_C,
    *,
    slope=0.0,
    threshold_c=24.0,
    heating_slope=0.0,
    heating_knot_c=16.0,
    seed=1,
):
    """Return shape (households, days). `threshold_c` and `heating_knot_c` may be per household."""
    noise = np.random.default_rng(seed).standard_normal((household_count, len(temperature_c)))
    cooling_degrees = (temperature_c - np.reshape(threshold_c, (-1, 1))).clip(0)
    heating_degrees = (np.reshape(heating_knot_c, (-1, 1)) - temperature_c).clip(0)
    return 10 + slope * cooling_degrees + heating_slope * heating_degrees + noise


def build_season(kwh, temperature_c=HOT_SEASON_C, *, year=2021, incomes=()):
    """Return a season from 1 May of `year`. NaN in `kwh` or `temperature_c` is a missing day.

    There is one area for each of `incomes`, and households are assigned to areas round-robin.
    """
    household_count, day_count = kwh.shape
    start_date = date(year, 5, 1)
    season = Season(str(year), start_date, start_date + timedelta(day_count - 1))
    dates = pl.date_range(season.start, season.end, eager=True).to_frame("local_date")
    areas = pl.DataFrame({"area_id": [f"a{index:02d}" for index in range(len(incomes) or 1)]})
    households = pl.DataFrame(
        {
            "meter_id": [f"m{index:04d}" for index in range(household_count)],
            "area_id": areas["area_id"].gather(np.arange(household_count) % len(areas)),
        }
    )
    days = households.select("meter_id").join(dates, how="cross", maintain_order="left_right")
    weather = dates.with_columns(
        temperature_c=temperature_c, is_working_day=pl.col("local_date").dt.weekday() <= 5
    )
    return SeasonDataset(
        season=season,
        households=households,
        areas=areas.head(len(incomes)).with_columns(
            variable=pl.lit("mean_income"), value=pl.Series(incomes, dtype=float)
        ),
        days=days.with_columns(kwh=kwh.ravel()).drop_nans().lazy(),
        blocks=pl.LazyFrame(),
        weather_days=areas.join(weather.drop_nans(), how="cross"),
        weather_blocks=pl.DataFrame(),
    )


def build_table_set(*seasons):
    """Return an estimator's input from which `load_seasons` returns `seasons`."""
    tables = {
        "clean.weather_hourly": pl.LazyFrame({"temperature_c": [20.0]}),
        "clean.meter_quality": pl.LazyFrame(
            {"commodity": ["electricity"], "last_date": [seasons[-1].season.end]}
        ),
    }
    date_ranges = {data.season.name: (data.season.start, data.season.end) for data in seasons}
    return TableSet(
        scanner=lambda name, start_date, end_date: tables.get(name),
        settings={"seasons": date_ranges},
        season_cache={data.season: data for data in seasons},
    )
