"""Selection of a season or a date range from the cleaned tables, as model input."""

from dataclasses import replace
from datetime import date, datetime, time, timedelta

import polars as pl

from meterhouse.ml.core.datasets import HOT_WATER_HEAT, ConsumptionDataset, Season, SeasonDataset
from meterhouse.ml.core.errors import MissingInputError
from meterhouse.ml.core.table_set import TableSet

_COMMON_TABLES = (
    "clean.meter_quality",
    "clean.meters",
    "clean.prices",
    "clean.weather_hourly",
    "internal.day_digests",
    "marts.area_variables",
    "marts.meter_daily",
)
SEASON_TABLES = (
    *_COMMON_TABLES,
    "marts.meter_4hourly",
    "marts.weather_4hourly",
    "marts.weather_daily",
)
"""The tables that `load_seasons` reads."""
CONSUMPTION_TABLES = (
    *_COMMON_TABLES,
    "clean.calendar",
    "clean.hot_water_hourly",
    "clean.meter_attributes",
    "clean.meter_hourly",
)
"""The tables that `load_consumption` reads."""

MIN_SEASON_WEEKS = 4
BLOCK_HOURS = 4
WEATHER_LOOKBACK = timedelta(days=7)

# Gaps cluster at certain times of day, so scaling up a day with lower coverage would be biased.
_IS_COMPLETE_DAY = (pl.col("coverage") >= 0.9) & (pl.col("interval_minutes") <= 1500)
_HAS_MAJORITY_COVERAGE = pl.col("coverage") > 0.5
_SCALED_CONSUMPTION = pl.col("consumption") / pl.col("coverage")
_IS_ELECTRICITY = pl.col("commodity") == "electricity"
_IS_HOT_WATER = pl.col("commodity").is_in(["hot_water", HOT_WATER_HEAT])


def require_weather(tables: TableSet) -> None:
    """Raise MissingInputError if `tables` has no weather."""
    if tables.scan_table("clean.weather_hourly").head(1).collect().is_empty():
        raise MissingInputError("add [[weather]] to study.toml", code="missing_weather")


def find_last_reading_date(tables: TableSet) -> date:
    """Return the last date that a tenth of the electricity meters reach, ignoring outliers."""
    quality = tables.scan_table("clean.meter_quality").filter(_IS_ELECTRICITY)
    last_dates = quality.select("last_date").drop_nulls().collect()["last_date"]
    return last_dates.sort(descending=True)[len(last_dates) // 10] if len(last_dates) else date.min


def load_seasons(tables: TableSet) -> list[SeasonDataset]:
    """Return each configured season that has readings, earliest first.

    A season in progress ends at its last complete week, so it is refitted weekly, not nightly.
    """
    if not tables.settings["seasons"]:
        raise MissingInputError("add [seasons] to study.toml", code="missing_seasons")
    require_weather(tables)
    last_date, seasons = find_last_reading_date(tables), []
    for name, (start, end) in sorted(tables.settings["seasons"].items(), key=lambda item: item[1]):
        week_count = (last_date - start).days // 7
        if last_date >= end:
            seasons.append(Season(name, start, end))
        elif week_count >= MIN_SEASON_WEEKS:
            truncated_end = start + timedelta(weeks=week_count, days=-1)
            seasons.append(Season(name, start, truncated_end, is_provisional=True))
    if not seasons:
        raise MissingInputError(
            f"no season has {MIN_SEASON_WEEKS} weeks of electricity readings yet; see [seasons]",
            code="no_season_started",
        )
    return [load_season(tables, season) for season in seasons]


def load_season(tables: TableSet, season: Season) -> SeasonDataset:
    """Return the households' electricity and weather in `season`."""
    if season not in tables.season_cache:
        tables.season_cache[season] = _build_season_dataset(tables, season)
    return tables.season_cache[season]


def _build_season_dataset(tables: TableSet, season: Season) -> SeasonDataset:
    date_range = season.start, season.end
    register = tables.read_table("clean.meters").filter("is_household")

    def scan_household_series(table_name: str) -> pl.LazyFrame:
        rows = tables.scan_date_range(table_name, *date_range).filter(_IS_ELECTRICITY)
        return rows.join(register.lazy(), "meter_id", "semi")

    days = scan_household_series("marts.meter_daily")
    metered_ids = days.select("meter_id").unique().collect(engine="streaming")
    households = register.select("meter_id", "area_id").join(metered_ids, "meter_id", "semi")
    mean_prices = (
        tables.read_table("clean.prices")
        .filter(pl.col("month").is_between(season.start.replace(day=1), season.end))
        .group_by("meter_id")
        .agg(pl.mean("price_per_kwh").round(9))
    )
    default_price = mean_prices.filter(pl.col("meter_id").is_null())["price_per_kwh"].first()

    def filter_to_household_areas(rows: pl.LazyFrame) -> pl.DataFrame:
        return rows.collect().join(households, "area_id", "semi", maintain_order="left")

    return SeasonDataset(
        season=season,
        households=households.join(mean_prices, "meter_id", "left")
        .with_columns(pl.coalesce("price_per_kwh", pl.lit(default_price, pl.Float64)))
        .sort("meter_id"),
        areas=filter_to_household_areas(_load_area_variables(tables, season.start.year).lazy()),
        days=days.filter(_IS_COMPLETE_DAY).select(
            "meter_id", "local_date", kwh=_SCALED_CONSUMPTION
        ),
        blocks=scan_household_series("marts.meter_4hourly")
        .filter(_HAS_MAJORITY_COVERAGE, pl.col("interval_minutes") <= 60 * BLOCK_HOURS)
        .filter(pl.col("hours") == BLOCK_HOURS)  # excludes blocks with a clock change
        .select("meter_id", "local_date", "block", kw=_SCALED_CONSUMPTION / BLOCK_HOURS),
        weather_days=filter_to_household_areas(
            tables.scan_date_range("marts.weather_daily", *date_range).drop("basis")
        ),
        weather_blocks=filter_to_household_areas(
            tables.scan_date_range("marts.weather_4hourly", *date_range)
        ),
        day_digests=_load_day_digests(tables, *date_range).filter(_IS_ELECTRICITY),
    )


def load_consumption(
    tables: TableSet, start_date: date, end_date: date, income_year: int
) -> ConsumptionDataset:
    """Return consumption in the inclusive date range, narrowed to the days with readings.

    Meters whose first reading is after `end_date` are excluded. `income_year` selects the tax
    year of the area variables. `cluster_id` is null; see `add_cluster_ids`.
    """
    quality = tables.read_table("clean.meter_quality").filter(pl.col("first_date") <= end_date)
    start_date = max(start_date, min(quality["first_date"], default=start_date))
    end_date = min(end_date, max(quality["last_date"], default=end_date))
    date_range = start_date, end_date
    calendar = tables.scan_date_range("clean.calendar", *date_range).drop("block").collect()
    if len(calendar):
        start_hour, end_hour = calendar["hour_utc"][0], calendar["hour_utc"][-1]
    else:  # an inverted range, which selects no readings and no weather
        start_hour = datetime.combine(start_date, time())
        end_hour = start_hour - 2 * WEATHER_LOOKBACK
    is_in_range = pl.col("hour_utc").is_between(start_hour, end_hour)
    meters = (
        tables.read_table("clean.meters")
        .drop("building_type", "is_household")
        .join(quality, "meter_id", "semi")
        .with_columns(cluster_id=pl.lit(None, pl.Int32))
        .sort("meter_id")
    )

    day_lengths = calendar.lazy().with_columns(hour_count=pl.len().over("local_date"))
    hot_water_days = (
        _scan_hot_water(tables)
        .filter(is_in_range)
        .join(day_lengths, "hour_utc")
        .group_by("meter_id", "commodity", "local_date")
        .agg(
            pl.sum("consumption"),
            pl.max("interval_minutes"),
            (pl.col("coverage") / pl.col("hour_count")).sum(),
        )
    )
    days = tables.scan_date_range("marts.meter_daily", *date_range).filter(~_IS_HOT_WATER)
    weather = (
        tables.scan_table("clean.weather_hourly")
        .drop("is_filled")
        .filter(pl.col("hour_utc").is_between(start_hour - WEATHER_LOOKBACK, end_hour))
        .join(meters.lazy(), "area_id", "semi")
        .sort("area_id", "hour_utc")
    )
    return ConsumptionDataset(
        meters=meters,
        attributes=tables.read_table("clean.meter_attributes").join(meters, "meter_id", "semi"),
        areas=_load_area_variables(tables, income_year),
        prices=tables.read_table("clean.prices"),
        hours=scan_valid_hours(tables, *date_range).filter(is_in_range),
        days=_concat_valid_periods([days, hot_water_days], "local_date", _IS_COMPLETE_DAY),
        weather=weather.collect(),
        calendar=calendar,
        day_digests=_load_day_digests(tables, *date_range),
    )


def scan_valid_hours(tables: TableSet, start_date: date, end_date: date) -> pl.LazyFrame:
    """Return rows as in `ConsumptionDataset.hours`. The dates prune partitions only."""
    hours = tables.scan_table("clean.meter_hourly", start_date, end_date).filter(~_IS_HOT_WATER)
    is_valid = _HAS_MAJORITY_COVERAGE & (pl.col("interval_minutes") <= 60)
    return _concat_valid_periods([hours, _scan_hot_water(tables)], "hour_utc", is_valid)


def add_cluster_ids(dataset: ConsumptionDataset, tables: TableSet) -> ConsumptionDataset:
    """Return `dataset` with each meter's `cluster_id`, if `tables` has results.clusters."""
    clusters = tables.scan_optional_table("results.clusters")
    if clusters is None:
        return dataset
    cluster_ids = clusters.select("meter_id", "cluster_id").collect()
    meters = dataset.meters.drop("cluster_id")
    return replace(dataset, meters=meters.join(cluster_ids, "meter_id", "left").sort("meter_id"))


def _scan_hot_water(tables: TableSet) -> pl.LazyFrame:
    return (
        tables.scan_table("clean.hot_water_hourly")
        .filter(~pl.col("is_shutdown"))
        .select("meter_id", "hour_utc", "coverage", "interval_minutes", consumption="volume_m3")
        .with_columns(commodity=pl.lit("hot_water"))
    )


def _concat_valid_periods(
    series: list[pl.LazyFrame], time_column: str, is_valid: pl.Expr
) -> pl.LazyFrame:
    return pl.concat(
        rows.filter(is_valid, pl.col("consumption").is_not_null()).select(
            "meter_id", "commodity", time_column, consumption=_SCALED_CONSUMPTION
        )
        for rows in series
    )


def _load_day_digests(tables: TableSet, start_date: date, end_date: date) -> pl.DataFrame:
    """Return a digest for each day and commodity that is independent of the partitioning."""
    return (
        tables.scan_date_range("internal.day_digests", start_date, end_date)
        .group_by("local_date", "commodity")
        .agg(pl.col("digest").bitwise_xor(), pl.min("interval_minutes"))
        .collect()
    )


def _load_area_variables(tables: TableSet, year: int) -> pl.DataFrame:
    """Return area variables, with income of the latest year up to `year`, or else the earliest."""
    distance = pl.when(pl.col("year") <= year).then(year - pl.col("year")).otherwise(pl.col("year"))
    return (
        tables.read_table("marts.area_variables")
        .filter(pl.col("year").is_null() | (distance == distance.min().over("area_id")))
        .sort("area_id", "variable", "year")
        .unique(["area_id", "variable"], keep="first", maintain_order=True)
        .drop("year")
    )
