"""Parquet column types that pandas and Polars frames have, as `MeterDataset.from_frames` writes."""

import io
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from meterhouse.orchestration.ingest.file_statistics import compute_hash_bucket
from tests.unit.ingest.helpers import add_utc_column, ingest_file

TIMESTAMPS = [datetime(2021, 6, 13, 23), datetime(2021, 6, 14)]
DEFAULT_COLUMNS = {
    "readings": {"meter_id": ["a", "a"], "timestamp": TIMESTAMPS, "value": [0.5, 2.0]},
    "weather": {"timestamp": TIMESTAMPS, "temperature_c": [20.5, 19.0]},
}
VALUE_COLUMNS = {"readings": "value", "weather": "temperature_c"}

for_each_source = pytest.mark.parametrize("source_name", DEFAULT_COLUMNS)
for_each_id_type = pytest.mark.parametrize(
    "meter_ids",
    [
        pl.Series([7, 10443720000000001]),
        pl.Series([7, 10443720000000001], dtype=pl.UInt64),
        pl.Series(["7", "10443720000000001"], dtype=pl.Categorical),
        pl.Series(["7", "10443720000000001"], dtype=pl.Enum(["10443720000000001", "7", "unused"])),
    ],
    ids=["int64", "uint64", "categorical", "enum"],
)


def ingest_frame(directory, source_name, columns, options=""):
    """Ingest the source's default columns, overridden by `columns`, as Parquet."""
    buffer = io.BytesIO()
    pl.DataFrame(DEFAULT_COLUMNS.get(source_name, {}) | columns).write_parquet(buffer)
    return ingest_file(directory, source_name, buffer.getvalue(), options, "frame.parquet")


@for_each_source
@pytest.mark.parametrize("time_unit", ["ms", "ns"])
def test_naive_timestamps_land_without_offset(tmp_path, source_name, time_unit):
    timestamps = pl.Series(TIMESTAMPS).dt.cast_time_unit(time_unit)
    rows = ingest_frame(tmp_path, source_name, {"timestamp": timestamps})
    assert rows["stamp"].to_list() == TIMESTAMPS
    assert rows["utc_offset_minutes"].is_null().all()


@for_each_source
@pytest.mark.parametrize("timezone", ["UTC", "Europe/Rome", "America/St_Johns"])
def test_aware_timestamps_keep_their_instant(tmp_path, source_name, timezone):
    # In Rome, both instants are 02:00 on the night of the autumn clock change.
    expected = [datetime(2021, 10, 31, hour) for hour in (0, 1)]
    instants = pl.Series([timestamp.replace(tzinfo=UTC) for timestamp in expected])
    timestamps = instants.dt.cast_time_unit("ns").dt.convert_time_zone(timezone)
    rows = ingest_frame(tmp_path, source_name, {"timestamp": timestamps})
    assert add_utc_column(rows)["utc"].to_list() == expected


def test_date_timestamps_land_as_daily_readings(tmp_path):
    rows = ingest_frame(tmp_path, "readings", {"timestamp": [date(2021, 6, 1), date(2021, 6, 2)]})
    assert rows["stamp", "interval_minutes", "problem"].rows() == [
        (datetime(2021, 6, 1), 1440, None),
        (datetime(2021, 6, 2), 1440, None),
    ]


@for_each_id_type
def test_reading_ids_land_as_text(tmp_path, meter_ids):
    rows = ingest_frame(tmp_path, "readings", {"meter_id": meter_ids}).sort("line")
    assert rows["meter_id", "slot", "value"].rows() == [
        ("7", compute_hash_bucket("7"), 0.5),
        ("10443720000000001", compute_hash_bucket("10443720000000001"), 2.0),
    ]


@for_each_id_type
def test_meter_attribute_ids_land_as_text(tmp_path, meter_ids):
    rows = ingest_frame(tmp_path, "meters", {"meter_id": meter_ids, "area_id": [1, 2]})
    assert rows.filter(attribute="area_id")["meter_id", "value"].rows() == [
        ("7", "1"),
        ("10443720000000001", "2"),
    ]


@for_each_source
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pl.Series([0.1, 12.345], dtype=pl.Float32), [0.1, 12.345]),
        (pl.Series([0, 12], dtype=pl.Int64), [0, 12]),
        (pl.Series([0, 12], dtype=pl.UInt8), [0, 12]),
        (pl.Series([Decimal("0.100"), Decimal("12.345")]), [0.1, 12.345]),
        (pl.Series([math.nan, 0.1], dtype=pl.Float64), [None, 0.1]),
        (pl.Series([math.nan, 0.1], dtype=pl.Float32), [None, 0.1]),
    ],
    ids=["float32", "int64", "uint8", "decimal", "float64_nan", "float32_nan"],
)
def test_numeric_values_land_as_their_decimal_value(tmp_path, source_name, values, expected):
    column_name = VALUE_COLUMNS[source_name]
    rows = ingest_frame(tmp_path, source_name, {column_name: values})
    assert rows.sort("line")[column_name].to_list() == expected


def test_nan_and_null_readings_are_missing_values(tmp_path):
    rows = ingest_frame(tmp_path, "readings", {"value": [math.nan, None]})
    assert rows["value", "problem"].rows() == [(None, "missing_value")] * 2


def test_meter_columns_of_mixed_numeric_types_land_as_their_decimal_value(tmp_path):
    columns = {"a": pl.Series([0.1, math.nan], dtype=pl.Float32), "b": [1, 2]}
    options = 'layout = "meter_columns"\nmeters = ["a", "b"]'
    rows = ingest_frame(tmp_path, "readings", columns, options).sort("meter_id", "line")
    assert rows["value", "problem"].rows() == [
        (0.1, None),
        (None, "missing_value"),
        (1, None),
        (2, None),
    ]
