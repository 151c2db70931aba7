"""Synthetic reference data: calendar, areas, weather, mobility, income and prices."""

from datetime import date, datetime, time, timedelta

import holidays
import numpy as np
import polars as pl
from scipy import signal, stats

from meterhouse.ml.core.utci import compute_utci
from meterhouse.ml.synthetic.scenario import (
    HOLIDAYS,
    HOUSEHOLD_TYPES,
    SHOCK_YEAR,
    TIMEZONE,
    Scenario,
)

INCOME_BRACKET_EDGES = (0, 10_000, 15_000, 26_000, 55_000, 75_000, 120_000)
INCOME_LOG_STD = 0.7
TAXPAYERS_PER_AREA = 20_000

# The percentage change in retail and recreation visits, linearly interpolated between these dates.
MOBILITY_KNOTS = {
    date(2020, 2, 15): 5,
    date(2020, 3, 4): 4,
    date(2020, 3, 14): -88,
    date(2020, 4, 20): -86,
    date(2020, 5, 17): -55,
    date(2020, 6, 15): -15,
    date(2020, 7, 10): 5,
    date(2020, 10, 10): 5,
    date(2020, 11, 10): -50,
    date(2020, 12, 20): -68,
    date(2021, 2, 10): -30,
    date(2021, 3, 20): -48,
    date(2021, 4, 25): 5,
    date(2021, 12, 31): 6,
}


def generate_smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], lag1_autocorrelation: float
) -> np.ndarray:
    """Return unit-variance AR(1) noise along the last axis of `shape`."""
    innovations = rng.standard_normal(shape, dtype=np.float32)
    innovations[..., 1:] *= np.sqrt(1 - lag1_autocorrelation**2)
    denominator = np.array([1, -lag1_autocorrelation], np.float32)
    return signal.lfilter(np.ones(1, np.float32), denominator, innovations)


def build_calendar(scenario: Scenario) -> pl.DataFrame:
    """Return one row per hour of the local dates from `scenario.start` to `scenario.end`."""
    start, end = (
        datetime.combine(day, time()) for day in (scenario.start, scenario.end + timedelta(1))
    )
    local_time = pl.datetime_range(start, end, "1h", closed="left", time_zone=TIMEZONE, eager=True)
    holiday_dates = holidays.country_holidays(HOLIDAYS, years=range(start.year, end.year + 1))
    return pl.DataFrame(
        {
            "hour_utc": local_time.dt.convert_time_zone("UTC").dt.replace_time_zone(None),
            "local_date": local_time.dt.date(),
            "local_hour": local_time.dt.hour(),
            "weekday": local_time.dt.weekday(),
            "day_of_year": local_time.dt.ordinal_day(),
            "is_holiday": local_time.dt.date().is_in(list(holiday_dates)),
        }
    ).with_columns(is_working_day=(pl.col("weekday") <= 5) & ~pl.col("is_holiday"))


def generate_areas(scenario: Scenario, rng: np.random.Generator) -> pl.DataFrame:
    """Return `scenario.areas_per_type` areas for each household type, sorted by area_id."""
    type_income, type_urbanisation = np.repeat(
        [
            (household_type.area_income, household_type.urbanisation)
            for household_type in HOUSEHOLD_TYPES
        ],
        scenario.areas_per_type,
        axis=0,
    ).T
    area_count = len(type_income)
    income = type_income * rng.lognormal(0, 0.06, area_count)
    urbanisation = type_urbanisation + rng.normal(0, 0.03, area_count)
    return pl.DataFrame(
        {
            "area_id": [f"sim-area-{index + 1:03d}" for index in range(area_count)],
            "mean_income": income.round(),
            "urbanisation": urbanisation.round(3),
            "gvi": (42 - 30 * urbanisation + rng.normal(0, 1.5, area_count)).round(1),
        }
    )


def generate_weather(
    calendar: pl.DataFrame, areas: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """Return weather sorted by area and hour. All areas share one regional temperature anomaly."""
    hour_count = len(calendar)
    day, hour = calendar["day_of_year"].to_numpy(), calendar["local_hour"].to_numpy()
    annual_cycle = np.cos(2 * np.pi * (day - 203) / 365.25)
    daily_cycle = np.cos(2 * np.pi * (hour - 15) / 24)
    is_shock_year = calendar["local_date"].dt.year().to_numpy() == SHOCK_YEAR
    anomaly_c = 3.0 * generate_smooth_noise(rng, (hour_count,), 0.988)
    shock_c = 2.5 * is_shock_year * annual_cycle.clip(0)
    regional_c = 16.5 + 9 * annual_cycle + 4.5 * daily_cycle + anomaly_c + shock_c
    solar_factor = (np.cos(2 * np.pi * (hour - 12.5) / 24) + 0.3 * annual_cycle).clip(0)
    clear_sky_index = (0.75 + 0.2 * generate_smooth_noise(rng, (hour_count,), 0.96)).clip(0.15, 1)

    shape = (len(areas), hour_count)
    heat_island_c = 1.2 * areas["urbanisation"].to_numpy()[:, None]
    humidity_noise = 8 * generate_smooth_noise(rng, shape, 0.95)
    humidity_pct = 62 - 14 * daily_cycle - 6 * annual_cycle + humidity_noise
    variables = {
        "temperature_c": regional_c + heat_island_c + 0.4 * generate_smooth_noise(rng, shape, 0.8),
        "relative_humidity_pct": humidity_pct.clip(15, 100),
        "wind_speed_ms": 2.2 * np.exp(0.35 * generate_smooth_noise(rng, shape, 0.9)),
        "irradiance_wm2": np.broadcast_to(720 * solar_factor * clear_sky_index, shape),
    }
    weather = (
        areas.select("area_id")
        .join(calendar.select("hour_utc"), how="cross", maintain_order="left_right")
        .with_columns(
            **{name: values.astype(float).ravel().round(1) for name, values in variables.items()},
            dew_point_c=pl.lit(None, pl.Float64),
        )
    )
    return weather.with_columns(compute_utci(weather))


def generate_mobility(areas: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Return mobility sorted by area and date, over the date range of `MOBILITY_KNOTS`."""
    dates = pl.date_range(min(MOBILITY_KNOTS), max(MOBILITY_KNOTS), eager=True).alias("date")
    trend_pct = np.interp(
        dates.to_physical(),
        pl.Series(list(MOBILITY_KNOTS)).to_physical(),
        list(MOBILITY_KNOTS.values()),
    )
    noise_pct = 2.5 * generate_smooth_noise(rng, (len(areas), len(dates)), 0.6)
    change_pct = (trend_pct + noise_pct).clip(-100).ravel()
    return (
        areas.select("area_id")
        .join(dates.to_frame(), how="cross", maintain_order="left_right")
        .with_columns(
            retail_recreation_pct=change_pct.round(), transit_pct=(0.9 * change_pct).round()
        )
    )


def build_income(areas: pl.DataFrame) -> pl.DataFrame:
    """Return taxpayers and total income by bracket, from a log-normal with each area's mean."""
    edges = np.array([1, *INCOME_BRACKET_EDGES[1:], np.inf])
    log_mean = np.log(areas["mean_income"].to_numpy()[:, None]) - INCOME_LOG_STD**2 / 2
    z_scores = (np.log(edges) - log_mean) / INCOME_LOG_STD
    taxpayers = TAXPAYERS_PER_AREA * np.diff(stats.norm.cdf(z_scores))
    area_income = TAXPAYERS_PER_AREA * np.exp(log_mean + INCOME_LOG_STD**2 / 2)
    bracket_income = area_income * np.diff(stats.norm.cdf(z_scores - INCOME_LOG_STD))
    brackets = pl.DataFrame({"bracket": [f"from {edge}" for edge in INCOME_BRACKET_EDGES]})
    return (
        areas.select("area_id", year=2020)
        .join(brackets, how="cross", maintain_order="left_right")
        .with_columns(
            taxpayers=taxpayers.ravel().round(), total_income=bracket_income.ravel().round()
        )
    )


def build_prices(scenario: Scenario) -> pl.DataFrame:
    """Return the monthly electricity price, which peaks in `SHOCK_YEAR`."""
    months = pl.date_range(scenario.start.replace(day=1), scenario.end, "1mo", eager=True)
    year = months.dt.year().to_numpy()
    price = np.select([year < SHOCK_YEAR, year == SHOCK_YEAR], [0.22, 0.46], 0.29)
    return pl.DataFrame({"month": months, "price_per_kwh": price})
