"""A batch's input is bounded, for any study size and any set of stale months."""

from datetime import date, timedelta
from types import SimpleNamespace

from hypothesis import example, given, settings
from hypothesis import strategies as st

from meterhouse.orchestration.ingest.file_statistics import (
    HASH_BUCKET_COUNT,
    PARTITION_OVERLAP,
    iterate_months,
)
from meterhouse.orchestration.warehouse.partition_planner import (
    MAX_BATCH_WEIGHT,
    iterate_input_ranges,
    plan_batches,
    plan_partitions,
)

WEIGHT_PER_READING = 3


def build_hourly_file(meter_count, first_date, day_count):
    """Return a stub of a ReadingFile with hourly readings, and the dates that it covers."""
    dates = [first_date + timedelta(offset) for offset in range(day_count)]
    months = [day.replace(day=1) for day in dates]
    affected_months = iterate_months(dates[0] - PARTITION_OVERLAP, dates[-1] + PARTITION_OVERLAP)
    statistics = SimpleNamespace(
        row_counts_by_month={month: 24 * meter_count * months.count(month) for month in {*months}},
        bucket_masks_by_month=dict.fromkeys(affected_months, 2**HASH_BUCKET_COUNT - 1),
    )
    file = SimpleNamespace(
        statistics=statistics, weight_per_reading=WEIGHT_PER_READING, fingerprint=str(first_date)
    )
    return file, dates


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(100, 1_000_000), st.integers(1, 200), st.integers(1, 30))
@example(150_000, 92, 30)
def test_batch_input_weight_is_bounded(meter_count, day_count, stale_month_count):
    summers = [
        build_hourly_file(meter_count, date(year, 5, 1), day_count) for year in (2021, 2022, 2023)
    ]
    plan = plan_partitions([file for file, _ in summers], "")
    stale_months = sorted({partition.month for partition in plan})[-stale_month_count:]
    stale_partitions = [partition for partition in plan if partition.month in stale_months]
    batches = plan_batches(stale_partitions)
    assert sorted(partition.name for batch in batches for partition in batch) == sorted(
        partition.name for partition in stale_partitions
    )
    for batch in batches:
        bucket_days = sum(
            len(buckets) * sum(start <= day < end for _, dates in summers for day in dates)
            for buckets, start, end in iterate_input_ranges(batch)
        )
        input_weight = WEIGHT_PER_READING * 24 * meter_count * bucket_days / HASH_BUCKET_COUNT
        assert input_weight < 1.5 * MAX_BATCH_WEIGHT
