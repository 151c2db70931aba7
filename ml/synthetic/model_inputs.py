"""Conversion of a synthetic dataset to model inputs, without building a warehouse."""

from datetime import date

import polars as pl

from meterhouse.ml.core.dataset_loader import BLOCK_HOURS, WEATHER_LOOKBACK
from meterhouse.ml.core.datasets import ConsumptionDataset, Season, SeasonDataset
from meterhouse.ml.synthetic.generator import SyntheticDataset


def build_season_dataset(dataset: SyntheticDataset, season: Season) -> SeasonDataset:
    """Return the household electricity and the weather of `dataset` in `season`."""
    calendar = dataset.calendar.filter(
        pl.col("local_date").is_between(season.start, season.end)
    ).with_columns(block=pl.col("local_hour") // BLOCK_HOURS)
    hours = pl.concat(
        chunk.join(calendar, on="hour_utc") for chunk in dataset.generate_household_readings()
    )
    weather = dataset.weather.with_columns(
        utci_24h_c=pl.col("utci_c").rolling_mean(24, min_samples=1).over("area_id")
    ).join(calendar, on="hour_utc", maintain_order="left")
    prices = dataset.prices.filter(pl.col("month").is_between(season.start, season.end))
    income_shares = dataset.income.select(
        "area_id",
        variable="income_share:" + pl.col("bracket"),
        value=pl.col("taxpayers") / pl.col("taxpayers").sum().over("area_id"),
    )
    return SeasonDataset(
        season=season,
        households=dataset.households.select(
            "meter_id", "area_id", price_per_kwh=pl.lit(prices["price_per_kwh"].mean(), pl.Float64)
        ),
        areas=pl.concat([dataset.areas.unpivot(index="area_id"), income_shares]),
        days=hours.group_by("meter_id", "local_date").agg(kwh=pl.sum("consumption")).lazy(),
        blocks=hours.group_by("meter_id", "local_date", "block")
        .agg(kw=pl.mean("consumption"))
        .lazy(),
        weather_days=weather.group_by("area_id", "local_date").agg(
            pl.mean("temperature_c", "utci_c"), pl.first("is_working_day")
        ),
        weather_blocks=weather.group_by("area_id", "local_date", "block").agg(
            pl.mean("utci_c"),
            pl.last("utci_24h_c"),
            pl.first("is_working_day"),
            basis=pl.lit("computed"),
        ),
    )


def build_consumption_dataset(
    dataset: SyntheticDataset, start_date: date, end_date: date
) -> ConsumptionDataset:
    """Return the consumption of every meter of `dataset` in the inclusive date range."""
    calendar = dataset.calendar.filter(pl.col("local_date").is_between(start_date, end_date))
    start_hour, end_hour = calendar["hour_utc"][0], calendar["hour_utc"][-1]
    meters = pl.concat(
        [
            dataset.households.with_columns(building_class=pl.lit("residential")),
            dataset.businesses.with_columns(building_class=pl.lit("commercial")),
            dataset.hot_water_blocks.with_columns(building_class=pl.lit("residential")),
        ],
        how="diagonal_relaxed",
    )
    hours = pl.concat(
        chunk.filter(pl.col("hour_utc").is_between(start_hour, end_hour)).with_columns(
            commodity=pl.lit(commodity)
        )
        for commodity, chunks in (
            ("electricity", dataset.generate_household_readings()),
            ("electricity", dataset.generate_business_readings()),
            ("hot_water", dataset.generate_hot_water_readings()),
        )
        for chunk in chunks
    )
    return ConsumptionDataset(
        meters=meters.select(
            "meter_id",
            "area_id",
            "building_class",
            "floor_area_m2",
            "occupants",
            cluster_id=pl.lit(None, pl.Int32),
        ),
        attributes=pl.DataFrame(
            schema=dict.fromkeys(["meter_id", "attribute", "value"], pl.String)
        ),
        areas=dataset.areas.unpivot(index="area_id"),
        prices=dataset.prices.select(pl.lit(None, pl.String).alias("meter_id"), pl.all()),
        hours=hours.lazy(),
        days=hours.lazy()
        .join(calendar.lazy(), on="hour_utc")
        .group_by("meter_id", "commodity", "local_date")
        .agg(pl.sum("consumption")),
        weather=dataset.weather.filter(
            pl.col("hour_utc").is_between(start_hour - WEATHER_LOOKBACK, end_hour)
        ),
        calendar=calendar,
    )
