"""Writes inputs.duckdb, which contains dbt's sources for one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import polars as pl

from meterhouse.orchestration.config.schema import StudyConfig, list_holiday_dates
from meterhouse.orchestration.config.source import FIXED_OFFSET
from meterhouse.orchestration.ingest.change_detection import list_active_file_versions
from meterhouse.orchestration.ingest.readings import READINGS_SCHEMA
from meterhouse.orchestration.ingest.reference_data import REFERENCE_SOURCES
from meterhouse.orchestration.storage.sql import build_parquet_scan, connect_duckdb
from meterhouse.orchestration.storage.table_store import TableStore
from meterhouse.orchestration.warehouse.partition_planner import Batch, ReadingFile

type ColumnType = pl.DataType | type[pl.DataType]

INPUTS_DATABASE = "inputs.duckdb"

_READING_FILE_COLUMNS = {
    "source_file": pl.String,
    "commodity": pl.String,
    "source_timezone": pl.String,
    "unit_scale": pl.Float64,
    "is_rate": pl.Boolean,
    "is_interval_end": pl.Boolean,
    "is_register": pl.Boolean,
    "is_newest_first": pl.Boolean,
    "min_interval_minutes": pl.Int32,
}


@dataclass(frozen=True)
class BatchInputs:
    reading_files: Sequence[ReadingFile]
    """All of them, whether or not the batch reads them."""
    batch: Batch
    readings_query: str | None
    """Selects the readings that can affect the batch. None if there are none."""
    stored_partition_files: Mapping[str, Sequence[str]]
    """By the name of each partitioned model, the files of its partitions outside the batch."""


def write_sources(
    store: TableStore, config: StudyConfig, inputs: BatchInputs, working_directory: Path
) -> None:
    """Create the `study`, `landed` and `stored_partitions` schemas in `working_directory`."""
    with connect_duckdb(working_directory / INPUTS_DATABASE) as database:

        def create_view(name: str, query: str | None, **columns: ColumnType) -> None:
            """Create a view of `query`, or without one an empty table of `columns`."""
            if query:
                database.execute(f"create view {name} as {query}")
            else:
                create_table(database, name, pl.DataFrame(schema=columns))

        def build_query(files: Sequence[str], projection: str = "*") -> str | None:
            scan = build_parquet_scan(store.directory / file for file in files)
            return f"select {projection} from {scan}" if files else None

        database.execute(
            "begin; create schema study; create schema landed; create schema stored_partitions"
        )
        for name, frame in _build_study_tables(store, config, inputs).items():
            create_table(database, f"study.{name}", frame)
        create_view(
            "landed.readings", inputs.readings_query, **READINGS_SCHEMA, file_version=pl.Int32
        )
        for name, source in REFERENCE_SOURCES.items():
            landed_files = _list_landed_files(store, config, name)
            query = build_query(landed_files, "*, file_index::integer as file_version")
            create_view(f"landed.{name}", query, **source.schema, file_version=pl.Int32)
        for name, files in inputs.stored_partition_files.items():
            create_view(f"stored_partitions.{name}", build_query(files), partition_key=pl.Int64)
        database.execute("commit; checkpoint")


def create_table(database: duckdb.DuckDBPyConnection, name: str, frame: pl.DataFrame) -> None:
    database.register("frame", frame.to_arrow())
    database.execute(f"create table {name} as from frame")


def _list_landed_files(store: TableStore, config: StudyConfig, source_name: str) -> list[str]:
    versions = list_active_file_versions(store.manifest, config, source_name)
    return [version.landed_file for version, _ in versions]


def _compute_date_range(
    store: TableStore, config: StudyConfig, reading_files: Sequence[ReadingFile]
) -> tuple[date, date]:
    """Return the range of readings and weather, padded by a day for other time zones."""
    statistics = [file.statistics for file in reading_files]
    days = [day for summary in statistics for day in (summary.first_day, summary.last_day) if day]
    if weather_files := _list_landed_files(store, config, "weather"):
        dates = pl.col("stamp").dt.date()
        bounds = store.scan_files(weather_files).select(first=dates.min(), last=dates.max())
        days += [day for day in bounds.collect().row(0) if day]
    days = days or [date(2020, 1, 1)]
    return min(days) - timedelta(1), max(days) + timedelta(1)


def _parse_source_timezone(name: str) -> tuple[str, int]:
    """Return the IANA zone and the fixed offset in minutes of `name`, such as "+10:00"."""
    if match := FIXED_OFFSET.fullmatch(name):
        sign, hours, minutes = match.groups()
        return "UTC", int(sign + "1") * (60 * int(hours) + int(minutes or 0))
    return name, 0


def _compute_origin_minute(timezone: str) -> int:
    """Return the minute of the UTC hour at which local hours start: 30 in Adelaide."""
    offset = ZoneInfo(timezone).utcoffset(datetime(2024, 1, 1)) or timedelta()
    return -(offset // timedelta(minutes=1)) % 60


def _build_frame(rows: list, **columns: ColumnType) -> pl.DataFrame:
    return pl.DataFrame(rows, columns, orient="row")


def _build_study_tables(
    store: TableStore, config: StudyConfig, inputs: BatchInputs
) -> dict[str, pl.DataFrame]:
    """Return the tables of the `study` source, which models/staging/_sources.yml declares."""
    reading_files = inputs.reading_files
    first_day, last_day = _compute_date_range(store, config, reading_files)
    years = range(first_day.year, last_day.year + 1)
    holidays = list_holiday_dates(config.holidays, years) if config.holidays else []
    settings = {
        "timezone": config.timezone,
        "origin_minute": _compute_origin_minute(config.timezone),
        "first_day": first_day,
        "last_day": last_day,
        "thresholds_pct": [float(threshold) for threshold in config.labels.thresholds_pct],
        **config.hot_water.model_dump(),
    }
    weather_timezones = [
        getattr(source_config, "clock", None) or config.timezone
        for _, source_config in list_active_file_versions(store.manifest, config, "weather")
    ]
    source_timezones = {*weather_timezones, *(file.source_timezone for file in reading_files)}
    building_classes = {
        building_type.lower(): building_class
        for building_type, building_class in config.building_classes.items()
    }
    return {
        "settings": pl.DataFrame(
            [settings],
            schema_overrides={"origin_minute": pl.Int32, "heat_capacity_j_per_m3_k": pl.Float64},
        ),
        "holidays": _build_frame([(day,) for day in holidays], holiday=pl.Date),
        "source_timezones": _build_frame(
            [(name, *_parse_source_timezone(name)) for name in source_timezones],
            source_timezone=pl.String,
            zone=pl.String,
            fixed_offset_minutes=pl.Int32,
        ),
        "building_classes": _build_frame(
            list(building_classes.items()), building_type=pl.String, building_class=pl.String
        ),
        "reading_files": _build_frame(
            [
                (
                    index,
                    file.statistics.row_count,
                    file.statistics.value_total,
                    *(getattr(file, name) for name in _READING_FILE_COLUMNS),
                )
                for index, file in enumerate(reading_files)
            ],
            file_version=pl.Int32,
            row_count=pl.Int64,
            value_total=pl.Float64,
            **_READING_FILE_COLUMNS,
        ),
        "weather_files": _build_frame(
            list(enumerate(weather_timezones)), file_version=pl.Int32, source_timezone=pl.String
        ),
        "missing_values": _build_frame(
            [
                (index, value)
                for index, file in enumerate(reading_files)
                for value in set(file.missing_values)
            ],
            file_version=pl.Int32,
            value=pl.Float64,
        ),
        "partitions": _build_frame(
            [
                (partition_key, partition.month, bucket)
                for partition_key, partition in enumerate(inputs.batch)
                for bucket in partition.hash_buckets
            ],
            partition_key=pl.Int16,
            month=pl.Date,
            hash_bucket=pl.Int8,
        ),
    }
