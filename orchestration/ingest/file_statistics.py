"""Statistics of a file of readings: the months and hash buckets that it can affect."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import polars as pl

from meterhouse.orchestration.storage.manifest import FileStatistics

HASH_BUCKET_COUNT = 64

PARTITION_OVERLAP = timedelta(days=9)
"""The maximum distance of a cleaned hour from a row that it depends on. See `int_reading_runs`."""


def compute_hash_bucket(meter_id: str | None) -> int:
    """Return the bucket of `meter_id`. It is stored with every reading, so must never change."""
    return zlib.crc32((meter_id or "").encode()) % HASH_BUCKET_COUNT


def get_next_month(month: date) -> date:
    """Return the first day of the next month. `month` is the first day of a month."""
    return (month + timedelta(days=32)).replace(day=1)


def iterate_months(first_day: date, last_day: date) -> Iterator[date]:
    """Yield the first day of each month that overlaps `first_day` to `last_day`, inclusive."""
    month = first_day.replace(day=1)
    while month <= last_day:
        yield month
        month = get_next_month(month)


def compute_file_statistics(readings: pl.LazyFrame) -> FileStatistics:
    """Summarize landed `readings`, for planning which partitions to rebuild."""
    daily_totals = (
        readings.group_by(hash_bucket="slot", day=pl.col("stamp").dt.date())
        .agg(row_count=pl.len(), value_total=pl.sum("value"))
        .collect(engine="streaming")
    )
    monthly_ranges = (
        daily_totals.group_by("hash_bucket", month=pl.col("day").dt.month_start())
        .agg(pl.sum("row_count"), first_day=pl.min("day"), last_day=pl.max("day"))
        .sort("month")
    )
    row_counts: dict[date, int] = defaultdict(int)
    bucket_masks: dict[date, int] = defaultdict(int)
    for hash_bucket, month, row_count, first_day, last_day in monthly_ranges.iter_rows():
        row_counts[month] += row_count
        affected_range = first_day - PARTITION_OVERLAP, last_day + PARTITION_OVERLAP
        for affected_month in iterate_months(*affected_range):
            bucket_masks[affected_month] |= 1 << hash_bucket
    return FileStatistics(
        row_count=sum(row_counts.values()),
        value_total=daily_totals["value_total"].sum(),
        first_day=min(monthly_ranges["first_day"], default=None),
        last_day=max(monthly_ranges["last_day"], default=None),
        row_counts_by_month=row_counts,
        bucket_masks_by_month=bucket_masks,
    )
