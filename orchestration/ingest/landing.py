"""Landing: parsing one input file into a typed Parquet file in the store."""

from dataclasses import dataclass

import polars as pl

from meterhouse.ml.core.fault_injection import trigger_fault_point
from meterhouse.orchestration.config.readings import ReadingsConfig
from meterhouse.orchestration.config.source import SourceConfig
from meterhouse.orchestration.ingest.file_statistics import compute_file_statistics
from meterhouse.orchestration.ingest.parsers.input_errors import attribute_errors_to_file
from meterhouse.orchestration.ingest.parsers.limits import decompress_file
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile
from meterhouse.orchestration.ingest.readings import land_readings
from meterhouse.orchestration.ingest.reference_data.registry import REFERENCE_SOURCES
from meterhouse.orchestration.storage.manifest import SourceFileVersion, TimestampProfile
from meterhouse.orchestration.storage.table_store import TableStore, remove_path

READING_KEY_COLUMNS = ("meter_id", "commodity", "stamp", "utc_offset_minutes", "minutes_after")


@dataclass(frozen=True)
class DiscoveredFile:
    """An input file that exists on disk, with one source config that matches it."""

    source_name: str
    path: str
    config_index: int
    config: SourceConfig
    constant_columns: dict[str, str]
    content_hash: str
    config_hash: str
    reader_hash: str


def land_file(discovered: DiscoveredFile, store: TableStore, timezone: str) -> SourceFileVersion:
    """Parse `discovered` into `store`, omitting erased meters. The caller commits the result."""
    temporary_directory = store.create_temporary_path()
    temporary_directory.mkdir()
    output_path = store.create_temporary_path(".parquet")
    study_directory, is_erased = store.paths.directory, store.manifest.is_erased
    profile, statistics = TimestampProfile(), None
    try:
        with attribute_errors_to_file(discovered.path):
            path = decompress_file(study_directory / discovered.path, temporary_directory)
            file = InputFile(
                path, discovered.constant_columns, study_directory, temporary_directory, timezone
            )
            if isinstance(discovered.config, ReadingsConfig):
                profile = land_readings(file, discovered.config, is_erased, output_path)
                statistics = compute_file_statistics(
                    pl.scan_parquet(output_path, glob=False, hive_partitioning=False)
                )
            else:
                rows = REFERENCE_SOURCES[discovered.source_name].read_file(file, discovered.config)
                if "meter_id" in rows.columns:
                    erased_ids = list(filter(is_erased, rows["meter_id"].unique()))
                    rows = rows.remove(pl.col("meter_id").is_in(erased_ids))
                rows.write_parquet(output_path)
    finally:
        remove_path(temporary_directory)
    landed_file = store.add_file(output_path, f"landed-{discovered.source_name}")
    trigger_fault_point("after_file_landed")
    return SourceFileVersion(
        source=discovered.source_name,
        path=discovered.path,
        config_index=discovered.config_index,
        content_hash=discovered.content_hash,
        config_hash=discovered.config_hash,
        reader_hash=discovered.reader_hash,
        landed_file=landed_file,
        statistics=statistics,
        timestamp_profile=profile,
    )


def supersedes_version(
    current: SourceFileVersion, previous: SourceFileVersion, config: SourceConfig, store: TableStore
) -> bool:
    """Return whether `current` is a snapshot, or has a value for every key that `previous` has."""
    if current.source != "readings" and REFERENCE_SOURCES[current.source].is_snapshot:
        return True

    def scan_keys_with_values(version: SourceFileVersion) -> pl.LazyFrame:
        rows = store.scan_files([version.landed_file])
        if version.source == "readings":
            has_value = pl.col("problem").is_null() & ~pl.col("value").is_in(list(config.missing))
            return rows.filter(has_value).select(READING_KEY_COLUMNS)
        source = REFERENCE_SOURCES[version.source]
        return (
            rows.select(*source.key_columns, pl.col(*source.value_columns).is_not_null())
            .unpivot(index=list(source.key_columns), variable_name="_name", value_name="_has_value")
            .filter("_has_value")
        )

    previous_keys, current_keys = scan_keys_with_values(previous), scan_keys_with_values(current)
    key_columns = previous_keys.collect_schema().names()
    removed_keys = previous_keys.join(current_keys, key_columns, "anti", nulls_equal=True)
    return removed_keys.head(1).collect(engine="streaming").is_empty()
