"""Sydney's public households as a SeasonDataset, with UTCI from air temperature alone."""

from datetime import date

import polars as pl

from benchmarks.datasets import public_consumption
from meterhouse.ml.core.datasets import Season, SeasonDataset
from meterhouse.ml.core.utci import compute_utci

SUMMERS = (
    Season("2012/13", date(2012, 12, 1), date(2013, 2, 28)),
    Season("2013/14", date(2013, 12, 1), date(2014, 2, 28)),
)


def load_sydney_season(season: Season) -> SeasonDataset:
    """Return the readings and weather of `season`. A block needs three of its four hours."""
    dataset = public_consumption.load_sydney(season.start, season.end)
    calendar = dataset.calendar.with_columns(block=pl.col("local_hour") // 4)
    weather = (
        dataset.weather.sort("hour_utc")
        .pipe(lambda hours: hours.with_columns(compute_utci(hours)))
        .with_columns(utci_24h_c=pl.col("utci_c").rolling_mean_by("hour_utc", "24h"))
        .join(calendar, on="hour_utc", maintain_order="left")
    )
    blocks = (
        dataset.hours.join(calendar.lazy(), on="hour_utc")
        .group_by("meter_id", "local_date", "block")
        .agg(pl.len(), kw=pl.mean("consumption"))
        .filter(pl.col("len") >= 3)
        .drop("len")
    )
    return SeasonDataset(
        season=season,
        households=dataset.meters.select(
            "meter_id", "area_id", price_per_kwh=pl.lit(None, pl.Float64)
        ),
        areas=dataset.areas,
        days=dataset.days.rename({"consumption": "kwh"}),
        blocks=blocks.collect().lazy(),
        weather_days=pl.DataFrame(),
        weather_blocks=weather.group_by("area_id", "local_date", "block").agg(
            pl.mean("utci_c"),
            pl.last("utci_24h_c"),
            pl.first("is_working_day"),
            basis=pl.lit("temperature"),
        ),
    )
