"""Export of a synthetic dataset as a utility's source files, with injected data errors."""

import math
from pathlib import Path

import numpy as np
import polars as pl

from meterhouse.ml.core.parallel import track_progress
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.scenario import TIMEZONE

# The probability of each error type, per reading.
MISSING_RATE = 0.004
NULL_RATE = 0.0005
DUPLICATE_RATE = 0.001
CONFLICT_RATE = 0.0001
CORRECTION_RATE = 0.0005
# The probability that a meter has an outage.
OUTAGE_RATE = 0.15
MAX_OUTAGE_HOURS = 24 * 14

_DEFAULT_COLUMN_NAMES = {"hour_utc": "timestamp", "consumption": "value"}
_REGISTER_COLUMNS = ("meter_id", "area_id", "building_type", "floor_area_m2", "occupants")


def inject_errors(
    readings: pl.DataFrame, rng: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return an export of `readings` with errors, and the rows that correct its scale errors.

    The errors are outages, missing rows, nulls, duplicates, conflicts and values scaled by 1000.
    `readings` must be sorted by meter and hour, with the same hours for every meter.
    """
    meter_count = readings["meter_id"].n_unique()
    hour_count = len(readings) // meter_count
    outage_start = rng.integers(hour_count, size=(meter_count, 1))
    outage_hours = rng.integers(MAX_OUTAGE_HOURS, size=(meter_count, 1))
    outage_end = outage_start + outage_hours * (rng.random((meter_count, 1)) < OUTAGE_RATE)
    hour_index = np.arange(hour_count)
    recorded = readings.filter(((hour_index < outage_start) | (hour_index >= outage_end)).ravel())

    rates = [MISSING_RATE, NULL_RATE, DUPLICATE_RATE, CONFLICT_RATE, CORRECTION_RATE]
    error_type = np.searchsorted(np.cumsum(rates), rng.random(len(recorded)))
    is_missing, is_null, is_duplicate, is_conflict, is_scaled = (
        pl.Series(error_type == index) for index in range(len(rates))
    )
    value = pl.col("consumption")
    corrupted = recorded.with_columns(
        consumption=pl.when(is_null).then(None).when(is_scaled).then(value * 1000).otherwise(value)
    )
    conflicts = recorded.filter(is_conflict).with_columns(value + 1)
    return (
        pl.concat([corrupted.filter(~is_missing), recorded.filter(is_duplicate), conflicts]),
        recorded.filter(is_scaled),
    )


def write_source_files(dataset: SyntheticDataset, output_directory: Path) -> None:
    """Write the readings, reference data and ground truth of `dataset` to `output_directory`."""
    _write_household_readings(dataset, output_directory / "homes")
    _write_business_readings(dataset, output_directory / "businesses.csv")
    hot_water = pl.concat(dataset.generate_hot_water_readings()).rename(_DEFAULT_COLUMN_NAMES)
    hot_water.write_parquet(output_directory / "hot_water.parquet")

    meters = pl.concat(
        [dataset.households, dataset.businesses, dataset.hot_water_blocks], how="diagonal_relaxed"
    )
    meters.select(_REGISTER_COLUMNS).write_csv(output_directory / "meters.csv")
    meters.write_csv(output_directory / "planted_truth.csv")
    weather = dataset.weather.drop("utci_c", "dew_point_c").rename({"hour_utc": "timestamp"})
    weather.write_parquet(output_directory / "weather.parquet")
    dataset.mobility.write_csv(output_directory / "mobility.csv")
    dataset.areas.drop("mean_income").write_csv(output_directory / "areas.csv")
    dataset.income.write_csv(output_directory / "income.csv")
    dataset.prices.write_csv(output_directory / "prices.csv")


def _write_household_readings(dataset: SyntheticDataset, directory: Path) -> None:
    """Write each chunk's export and corrections. Memory is independent of the household count."""
    directory.mkdir(parents=True, exist_ok=True)
    chunk_count = math.ceil(len(dataset.households) / dataset.households_per_chunk)
    chunks = dataset.generate_household_readings()
    for index, readings in enumerate(track_progress(chunks, "Simulating households", chunk_count)):
        export, corrections = (
            rows.rename(_DEFAULT_COLUMN_NAMES)
            for rows in inject_errors(readings, dataset.create_rng("dirt", index))
        )
        export.write_parquet(directory / f"1-export-{index:04d}.parquet")
        if len(corrections):
            corrections.write_csv(directory / f"2-corrections-{index:04d}.csv")


def _write_business_readings(dataset: SyntheticDataset, path: Path) -> None:
    """Write a non-default format: local hour-ending timestamps, Wh and custom column names."""
    hour_ending = (pl.col("hour_utc") + pl.duration(hours=1)).dt.convert_time_zone(TIMEZONE)
    pl.concat(dataset.generate_business_readings()).select(
        POD="meter_id",
        Hour_ending=hour_ending.dt.to_string("%d/%m/%Y %H:%M"),
        Wh=(pl.col("consumption") * 1000).round().cast(pl.Int64),
    ).write_csv(path, separator=";")
