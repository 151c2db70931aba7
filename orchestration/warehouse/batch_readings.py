"""Selects each batch's landed readings, in total time linear in the number of readings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from meterhouse.orchestration.storage.sql import build_parquet_scan
from meterhouse.orchestration.storage.table_store import TableStore, remove_path
from meterhouse.orchestration.warehouse.partition_planner import (
    Batch,
    ReadingFile,
    iterate_input_ranges,
)

MAX_SCANS_PER_MONTH = 4
"""A scan of landed files can skip months, but not meters. If more batches than this share a month,
it is faster to repartition the rows by batch first."""
MAX_OPEN_FILES = 64
"""Polars writes a limited number of files at a time, and buffers the others' rows in memory."""


def iterate_readings_queries(
    store: TableStore, reading_files: Sequence[ReadingFile], batches: Sequence[Batch]
) -> Iterator[str | None]:
    """Yield a query for each batch's readings with their `file_version`, or None if it has none.

    A query is valid until the next one is requested.
    """
    scan_counts = Counter(
        month for batch in batches for month in {partition.month for partition in batch}
    )
    if max(scan_counts.values(), default=0) <= MAX_SCANS_PER_MONTH:
        yield from (build_readings_query(store, reading_files, batch) for batch in batches)
        return
    for start in range(0, len(batches), MAX_OPEN_FILES):
        output_directory = store.create_temporary_path()
        chunk = batches[start : start + MAX_OPEN_FILES]
        _repartition_by_batch(store, reading_files, chunk, output_directory)
        for batch_index in range(len(chunk)):
            batch_directory = output_directory / f"batch={batch_index}"
            files = sorted(batch_directory.glob("*.parquet"))
            yield f"from {build_parquet_scan(files)}" if files else None
            remove_path(batch_directory)


def _list_file_indices(batches: Sequence[Batch]) -> list[int]:
    partitions = (partition for batch in batches for partition in batch)
    return sorted({index for partition in partitions for index in partition.file_indices})


def build_readings_query(
    store: TableStore, reading_files: Sequence[ReadingFile], batch: Batch
) -> str | None:
    """Return a query that filters the landed files to the rows of `batch`, or None if empty."""
    if not (indices := _list_file_indices([batch])):
        return None
    scan = build_parquet_scan(
        store.directory / reading_files[index].landed_file for index in indices
    )
    condition = " or ".join(
        f"(slot between {buckets[0]} and {buckets[-1]} and stamp >= '{start}' and stamp < '{end}')"
        for buckets, start, end in iterate_input_ranges(batch)
    )
    file_version = f"({indices}::integer[])[file_index::bigint + 1]"
    return f"select *, {file_version} as file_version from {scan} where {condition}"


def _repartition_by_batch(
    store: TableStore,
    reading_files: Sequence[ReadingFile],
    batches: Sequence[Batch],
    output_directory: Path,
) -> None:
    """Write the readings of each of `batches` to `output_directory`/batch=<index>."""
    ranges = pl.DataFrame(
        [
            (batch_index, bucket, start_date, end_date)
            for batch_index, batch in enumerate(batches)
            for buckets, start_date, end_date in iterate_input_ranges(batch)
            for bucket in buckets
        ],
        {"batch": pl.Int32, "slot": pl.Int8, "start": pl.Date, "end": pl.Date},
        orient="row",
    )
    days = ranges.select("batch", "slot", day=pl.date_ranges("start", "end", closed="left"))
    start, end = ranges.cast({pl.Date: pl.Datetime}).select(pl.min("start"), pl.max("end")).row(0)
    paths = [str(store.directory / file.landed_file) for file in reading_files]
    (
        pl.scan_parquet(
            [paths[index] for index in _list_file_indices(batches)],
            glob=False,
            hive_partitioning=False,
            include_file_paths="file_version",
        )
        .filter(pl.col("stamp").is_between(start, end))
        .with_columns(
            pl.col("file_version").cast(pl.Enum(paths)).to_physical().cast(pl.Int32),
            day=pl.col("stamp").dt.date(),
        )
        # Maintaining the left order makes the readings the streamed (probe) side of the join.
        .join(days.explode("day").unique().lazy(), ["slot", "day"], maintain_order="left")
        .drop("day")
        .sink_parquet(
            pl.PartitionBy(output_directory, key="batch", include_key=False),
            compression_level=1,
            statistics=False,
            mkdir=True,
        )
    )
