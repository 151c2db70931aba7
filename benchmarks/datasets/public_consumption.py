"""Public consumption data as a `ConsumptionDataset`, without building a warehouse."""

from datetime import date, datetime, time, timedelta
from functools import cache
from pathlib import Path

import holidays
import polars as pl

from benchmarks.support.paths import DATA_DIRECTORY
from meterhouse.ml.core.datasets import ConsumptionDataset

CITY_TIMEZONES = {
    "new_york": "America/New_York",
    "chicago": "America/Chicago",
    "houston": "America/Chicago",
    "los_angeles": "America/Los_Angeles",
}
WEATHER_COLUMNS = (
    "temperature_c",
    "dew_point_c",
    "relative_humidity_pct",
    "wind_speed_ms",
    "irradiance_wm2",
)
SYDNEY_UTC_OFFSET = timedelta(hours=10)


def build_calendar(start_date: date, end_date: date, timezone: str, country: str) -> pl.DataFrame:
    """Return the hours of the inclusive date range. `country` is a code such as "AU-NSW"."""
    start, end = (datetime.combine(day, time()) for day in (start_date, end_date + timedelta(1)))
    local_time = pl.col("local_time")
    country_code, _, subdivision = country.partition("-")
    years = range(start_date.year, end_date.year + 1)
    holiday_dates = holidays.country_holidays(country_code, subdivision or None, years)
    return (
        pl.select(local_time=pl.datetime_range(start, end, "1h", closed="left", time_zone=timezone))
        .select(
            hour_utc=local_time.dt.convert_time_zone("UTC").dt.replace_time_zone(None),
            local_date=local_time.dt.date(),
            local_hour=local_time.dt.hour(),
            weekday=local_time.dt.weekday(),
            day_of_year=local_time.dt.ordinal_day(),
            is_holiday=local_time.dt.date().is_in(list(holiday_dates)),
        )
        .with_columns(is_working_day=(pl.col("weekday") <= 5) & ~pl.col("is_holiday"))
    )


def build_single_area_dataset(
    area_id: str,
    building_class: str,
    readings: pl.DataFrame,
    weather: pl.DataFrame,
    calendar: pl.DataFrame,
    commodity: str = "electricity",
) -> ConsumptionDataset:
    """Return the `readings` (meter_id, hour_utc, consumption) in the hours of `calendar`."""
    start_hour, end_hour = calendar["hour_utc"][0], calendar["hour_utc"][-1]
    hours = readings.filter(pl.col("hour_utc").is_between(start_hour, end_hour)).with_columns(
        commodity=pl.lit(commodity)
    )
    null_float = pl.lit(None, pl.Float64)
    return ConsumptionDataset(
        meters=readings.select(pl.col("meter_id").unique().sort()).with_columns(
            area_id=pl.lit(area_id),
            building_class=pl.lit(building_class),
            floor_area_m2=null_float,
            occupants=null_float,
            cluster_id=pl.lit(None, pl.Int32),
        ),
        attributes=pl.DataFrame(schema={"meter_id": str, "attribute": str, "value": str}),
        areas=pl.DataFrame(schema={"area_id": str, "variable": str, "value": float}),
        prices=pl.DataFrame(schema={"meter_id": str, "month": pl.Date, "price_per_kwh": float}),
        hours=hours.lazy(),
        days=hours.lazy()
        .join(calendar.lazy(), on="hour_utc")
        .group_by("meter_id", "commodity", "local_date")
        .agg(hour_count=pl.len(), consumption=24 * pl.mean("consumption"))
        .filter(pl.col("hour_count") > 12)
        .drop("hour_count"),
        weather=weather.filter(pl.col("hour_utc").is_between(start_hour - timedelta(7), end_hour))
        .with_columns(**{name: null_float for name in WEATHER_COLUMNS if name not in weather})
        .select(pl.lit(area_id).alias("area_id"), "hour_utc", *WEATHER_COLUMNS),
        calendar=calendar,
    )


def load_city(city_name: str, start_date: date, end_date: date) -> ConsumptionDataset:
    """Return one of `CITY_TIMEZONES` as a single meter. The data covers 2017-01 to 2020-09."""
    timezone = CITY_TIMEZONES[city_name]
    rows = (
        pl.read_csv(DATA_DIRECTORY / "us_cities" / f"{city_name}.csv.gz", infer_schema_length=None)
        .select(
            meter_id=pl.lit(city_name),
            hour_utc=pl.col("date_time")
            .str.to_datetime()
            .dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
            .dt.convert_time_zone("UTC")
            .dt.replace_time_zone(None),
            consumption=1000 * pl.col("load"),
            temperature_c="tmpc",
            dew_point_c="dwpc",
            relative_humidity_pct="relh",
            wind_speed_ms=0.44704 * pl.col("sped"),
        )
        .drop_nulls("hour_utc")
    )
    readings = rows.select("meter_id", "hour_utc", "consumption").filter(pl.col("consumption") > 0)
    calendar = build_calendar(start_date, end_date, timezone, "US")
    return build_single_area_dataset(city_name, "other", readings, rows, calendar)


def _read_hourly_csv(path: Path, value_columns: list[str]) -> pl.DataFrame:
    schema = {"hour_utc": pl.Datetime("us"), **dict.fromkeys(value_columns, pl.Float64)}
    return pl.read_csv(path, has_header=False, skip_rows=1, schema=schema)


@cache
def _read_cambridge_readings(commodity: str) -> pl.DataFrame:
    frames = [
        _read_hourly_csv(path, ["consumption"]).select(
            pl.lit(path.parts[-3]).alias("meter_id"), pl.all()
        )
        for path in sorted(DATA_DIRECTORY.glob(f"cambridge/b*/{commodity}/*.csv.gz"))
    ]
    return pl.concat(frames).filter(pl.col("consumption") > 0)  # zero encodes a missing reading


def load_cambridge(
    start_date: date, end_date: date, commodity: str = "electricity"
) -> ConsumptionDataset:
    """Return university buildings' electricity or gas. The data covers 2018 to 2022."""
    weather = _read_hourly_csv(
        DATA_DIRECTORY / "cambridge" / "weather" / "*.csv.zst",
        ["temperature_c", "relative_humidity_pct", "irradiance_wm2"],
    )
    calendar = build_calendar(start_date, end_date, "Europe/London", "GB-ENG")
    readings = _read_cambridge_readings(commodity)
    return build_single_area_dataset(
        "cambridge", "commercial", readings, weather, calendar, commodity
    )


@cache
def _read_sydney_readings() -> pl.DataFrame:
    columns = ["CUSTOMER_ID", "READING_DATETIME", "GENERAL_SUPPLY_KWH"]
    paths = sorted(DATA_DIRECTORY.glob("sydney_homes/readings_part*"))
    timestamp = pl.col("READING_DATETIME").str.to_datetime()
    return (
        pl.concat(pl.scan_csv(path, infer_schema=False).select(columns) for path in paths)
        .group_by(meter_id="CUSTOMER_ID", hour_utc=timestamp.dt.truncate("1h") - SYDNEY_UTC_OFFSET)
        .agg(
            reading_count=pl.len(),
            consumption=2 * pl.col("GENERAL_SUPPLY_KWH").cast(pl.Float64).mean(),
        )
        .filter(pl.col("reading_count") >= 2)
        .drop("reading_count")
        .collect()
    )


def load_sydney(start_date: date, end_date: date) -> ConsumptionDataset:
    """Return 101 households, most from mid-2012 to 2014-02. The only weather is temperature."""
    timestamp = pl.datetime(1899, 12, 30) + pl.duration(
        days="Date", minutes=30 * (pl.col("Period") - 1)
    )
    weather = (
        pl.read_csv(DATA_DIRECTORY / "sydney_homes" / "weather_sydney_temperature.csv.zst")
        .group_by(hour_utc=timestamp.dt.truncate("1h") - SYDNEY_UTC_OFFSET)
        .agg(temperature_c=pl.mean("Temp"))
    )
    calendar = build_calendar(start_date, end_date, "Australia/Sydney", "AU-NSW")
    readings = _read_sydney_readings()
    return build_single_area_dataset("sydney", "residential", readings, weather, calendar)
