"""The public Sydney and London households as model inputs, without building a warehouse."""

from collections.abc import Iterable
from datetime import date
from functools import cache

import holidays
import polars as pl

from benchmarks.support.paths import DATA_DIRECTORY
from meterhouse.ml.core.datasets import Season, SeasonDataset

SYDNEY_DIRECTORY = DATA_DIRECTORY / "sydney_homes"
LONDON_DIRECTORY = DATA_DIRECTORY / "london_homes"
SYDNEY_SUMMERS = (
    Season("2012/13", date(2012, 12, 1), date(2013, 2, 28)),
    Season("2013/14", date(2013, 12, 1), date(2014, 2, 28)),
)
LONDON_SUMMERS = tuple(
    Season(str(year), date(year, 6, 1), date(year, 8, 31)) for year in (2012, 2013)
)


def load_sydney_season(season: Season) -> SeasonDataset:
    """Return `season` of the Sydney households, from half-hourly readings."""
    readings = _read_sydney_summer_readings()
    days = readings.group_by("meter_id", "local_date").agg(pl.len(), kwh=48 * pl.mean("kwh"))
    blocks = readings.group_by("meter_id", "local_date", "block").agg(
        pl.len(), kw=2 * pl.mean("kwh")
    )
    weather = pl.read_csv(SYDNEY_DIRECTORY / "weather_sydney_temperature.csv.zst").select(
        local_time=pl.datetime(1899, 12, 30)
        + pl.duration(days="Date", minutes=30 * (pl.col("Period") + 1)),
        temperature_c="Temp",
    )
    return _build_single_area_season(
        season,
        days.filter(pl.col("len") >= 44).drop("len"),
        blocks.filter(pl.col("len") >= 6).drop("len"),
        weather,
        holidays.country_holidays("AU", subdiv="NSW", years=range(2012, 2015)),
    )


def load_sydney_labels() -> pl.DataFrame:
    """Return meter_id and owns_ac from the survey. Rows with all flags Y are placeholders."""
    survey = pl.read_csv(SYDNEY_DIRECTORY / "households.csv", infer_schema=False)
    flags = pl.col("^HAS_(GAS.*|POOLPUMP|AIRCON)$")
    return survey.filter(~pl.all_horizontal(flags.eq_missing("Y"))).select(
        meter_id=pl.col("CUSTOMER_KEY").str.strip_chars(), owns_ac=pl.col("HAS_AIRCON") == "Y"
    )


def load_london_season(season: Season) -> SeasonDataset:
    """Return `season` of the London households, which have daily readings only."""
    days = (
        pl.read_csv(LONDON_DIRECTORY / "daily" / "*.csv.zst", infer_schema=False)
        .filter(energy_count="48")
        .select(
            meter_id="LCLid",
            local_date=pl.col("day").str.to_date(),
            kwh=pl.col("energy_sum").cast(float),
        )
    )
    weather = pl.read_csv(LONDON_DIRECTORY / "weather" / f"{season.start.year}.csv.zst").select(
        local_time=pl.col("datetime").str.to_datetime(), temperature_c="air_temperature [degC]"
    )
    empty_blocks = pl.DataFrame(
        schema={"meter_id": str, "local_date": pl.Date, "block": int, "kw": float}
    )
    holiday_dates = holidays.country_holidays("GB", subdiv="ENG", years=season.start.year)
    return _build_single_area_season(season, days, empty_blocks, weather, holiday_dates)


def _build_single_area_season(
    season: Season,
    days: pl.DataFrame,
    blocks: pl.DataFrame,
    weather: pl.DataFrame,
    holiday_dates: Iterable[date],
) -> SeasonDataset:
    """Select `season`. `weather` has local_time and temperature_c, which is also used as UTCI."""
    local_date = pl.col("local_date")
    is_in_season = local_date.is_between(season.start, season.end)
    weather = (
        _add_date_and_block(weather)
        .filter(is_in_season)
        .with_columns(
            area_id=pl.lit("all"),
            utci_c="temperature_c",
            is_working_day=(local_date.dt.weekday() <= 5) & ~local_date.is_in(list(holiday_dates)),
        )
    )
    day_key = ["area_id", "local_date", "is_working_day"]
    days = days.filter(is_in_season)
    return SeasonDataset(
        season=season,
        households=days.select(pl.col("meter_id").unique().sort()).with_columns(
            area_id=pl.lit("all"), price_per_kwh=pl.lit(None, pl.Float64)
        ),
        areas=pl.DataFrame(schema={"area_id": str, "variable": str, "value": float}),
        days=days.lazy(),
        blocks=blocks.filter(is_in_season).lazy(),
        weather_days=weather.group_by(day_key).agg(pl.mean("temperature_c", "utci_c")),
        weather_blocks=weather.group_by(*day_key, "block").agg(pl.mean("utci_c")),
    )


def _add_date_and_block(frame: pl.DataFrame) -> pl.DataFrame:
    local_time = pl.col("local_time")
    return frame.with_columns(local_date=local_time.dt.date(), block=local_time.dt.hour() // 4)


@cache
def _read_sydney_summer_readings() -> pl.DataFrame:
    column_names = {
        "CUSTOMER_ID": "meter_id",
        "READING_DATETIME": "timestamp",
        "GENERAL_SUPPLY_KWH": "kwh",
    }
    frames = [
        pl.read_csv(path, columns=list(column_names), infer_schema=False).rename(column_names)
        for path in sorted(SYDNEY_DIRECTORY.glob("readings_part*"))
    ]
    wide_readings = pl.read_csv(
        SYDNEY_DIRECTORY / "readings_wide_2013_11homes.csv.zst", infer_schema=False
    )
    frames.append(
        wide_readings.rename({"Datetime": "timestamp"}).unpivot(
            index="timestamp", variable_name="meter_id", value_name="kwh"
        )
    )
    # Timestamps are UTC+10. Local daylight saving time is one hour later.
    return _add_date_and_block(
        pl.concat(frames, how="diagonal")
        .filter(pl.col("timestamp").str.slice(5, 2).is_in(["12", "01", "02"]))
        .drop_nulls()
        .unique(["meter_id", "timestamp"], keep="first")
        .select(
            "meter_id",
            pl.col("kwh").cast(float),
            local_time=pl.col("timestamp").str.to_datetime() + pl.duration(hours=1),
        )
    )
