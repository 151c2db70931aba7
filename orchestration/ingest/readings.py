"""Landing a file of readings. Every row is stored, typed, with its line number and any problem."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from meterhouse.orchestration.config.readings import ReadingsConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.file_statistics import HASH_BUCKET_COUNT, compute_hash_bucket
from meterhouse.orchestration.ingest.meter_formats import METER_FORMAT_READERS
from meterhouse.orchestration.ingest.parsers.column_mapping import is_scientific_notation, parse_id
from meterhouse.orchestration.ingest.parsers.input_errors import validate_selection
from meterhouse.orchestration.ingest.parsers.layouts import LongTable, read_long_table
from meterhouse.orchestration.ingest.parsers.numbers import (
    cast_to_float,
    infer_decimal_separator,
    is_blank,
    parse_formatted_number,
    parse_plain_number,
    widen_to_float64,
)
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, trim_text
from meterhouse.orchestration.ingest.parsers.timestamp_profile import profile_timestamps
from meterhouse.orchestration.ingest.parsers.timestamps import MIN_TIMESTAMP
from meterhouse.orchestration.storage.manifest import TimestampProfile

BATCH_ROWS = 1_000_000
ROW_GROUP_ROWS = 122_880

# These names and types are a stored format: changing one requires a new FORMAT_VERSION and a
# migration. Parsers use the stored name for a column that is written here.
READINGS_SCHEMA = pl.Schema(
    {
        "line": pl.Int64(),  # line number in the input file
        "cell": pl.Int32(),  # distinguishes the readings of one line
        "meter_id": pl.String(),
        "slot": pl.Int8(),  # hash bucket of meter_id
        "commodity": pl.String(),
        # Naive timestamp in the source time zone. If it is invalid, the file's earliest one.
        "stamp": pl.Datetime("us"),
        "utc_offset_minutes": pl.Int16(),
        "minutes_after": pl.Int16(),  # elapsed time to add to `stamp`, for numbered periods
        "interval_minutes": pl.Int16(),
        "value": pl.Float64(),
        "problem": pl.String(),  # rejection reason
        "unread_timestamp": pl.String(),  # raw text, if it could not be parsed
        "unread_value": pl.String(),
    }
)

ORDERED_LEFT_JOIN: dict[str, Any] = {"how": "left", "nulls_equal": True, "maintain_order": "left"}
COLUMN_DEFAULTS = {"cell": 0, "commodity": None, "interval_minutes": None, "is_selected": True}
PARSE_ERROR_TEMPLATES = {
    "missing_meter_id": "the meter id is empty. Check `columns`",
    "bad_timestamp": '"{unread_timestamp}" is not a timestamp. Set `timestamp_format`',
    "bad_value": '"{unread_value}" is not a number. Check `columns` and `decimal`',
}


def land_readings(
    file: InputFile,
    config: ReadingsConfig,
    is_erased: Callable[[str | None], bool],
    output_path: Path,
) -> TimestampProfile:
    """Write `file` to `output_path` with `READINGS_SCHEMA`, and return its timestamp profile.

    Meters whose id satisfies `is_erased` are omitted.
    """
    read_table = METER_FORMAT_READERS[config.format] if config.format else read_long_table
    table = read_table(file, config)
    raw_timestamps, raw_meter_ids = _collect_distinct_keys(table)
    source_timezone = config.clock or file.timezone
    timestamps, profile = profile_timestamps(raw_timestamps, table, config, source_timezone)
    meters = _parse_meter_ids(raw_meter_ids, is_erased)
    _write_batches(_iterate_typed_batches(table, config, file, timestamps, meters), output_path)
    _validate_error_rate(pl.scan_parquet(output_path, glob=False, hive_partitioning=False))
    return profile


def _collect_distinct_keys(table: LongTable) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the distinct time keys, each with its first `line`, and the distinct meter ids.

    They are accumulated in batches, because a single query would buffer the whole file.
    """
    time_keys = table.time_keys
    rows = table.rows.select(*time_keys, "line", "meter_id")
    timestamps = rows.drop("meter_id").clear().collect()
    meter_ids = rows.select("meter_id").clear().collect()
    for batch in rows.collect_batches(chunk_size=BATCH_ROWS, engine="streaming"):
        new_timestamps = batch.drop("meter_id").join(
            timestamps, time_keys, "anti", nulls_equal=True
        )
        timestamps = pl.concat([timestamps, new_timestamps.group_by(time_keys).agg(pl.min("line"))])
        batch_ids = batch["meter_id"].rle().struct.field("value").to_frame("meter_id")
        meter_ids = pl.concat([meter_ids, batch_ids]).unique()
    return timestamps, meter_ids


def _parse_meter_ids(
    raw_meter_ids: pl.DataFrame, is_erased: Callable[[str | None], bool]
) -> pl.DataFrame:
    """Add the columns `parsed_id`, `slot` and `is_erased` to the distinct raw `meter_id`."""
    meters = raw_meter_ids.with_columns(parsed_id=parse_id(pl.col("meter_id")))
    if len(rounded_ids := meters.filter(is_scientific_notation(pl.col("parsed_id")))["parsed_id"]):
        raise InputError(
            f'a spreadsheet has rounded a meter id to "{rounded_ids[0]}", so distinct meters may '
            "share an id. Export the file again with ids as text.",
            code="invalid_id",
        )
    return meters.with_columns(
        slot=pl.Series([*map(compute_hash_bucket, meters["parsed_id"])], dtype=pl.Int8),
        is_erased=pl.Series([*map(is_erased, meters["parsed_id"])], dtype=pl.Boolean),
    )


def _build_value_parsers(table: LongTable, config: ReadingsConfig) -> tuple[pl.Expr, pl.Expr]:
    """Return a fast parser of `raw_value`, and a general one for the rows that it leaves NULL."""
    dtype, raw_value = table.rows.collect_schema()["value"], pl.col("raw_value")
    if dtype.is_numeric():
        parser = cast_to_float(widen_to_float64(raw_value, dtype))
        return parser, parser
    cells = table.rows.select("line", text=pl.col("value").cast(pl.String))
    separator = config.decimal or infer_decimal_separator(cells, table.delimiter)
    raw_text = raw_value.cast(pl.String)
    return parse_plain_number(raw_text, separator), parse_formatted_number(raw_text, separator)


def _iterate_typed_batches(
    table: LongTable,
    config: ReadingsConfig,
    file: InputFile,
    timestamps: pl.DataFrame,
    meters: pl.DataFrame,
) -> Iterator[pl.DataFrame]:
    """Yield batches with `READINGS_SCHEMA`, by index lookup in parsed `timestamps` and `meters`."""
    fast_parser, general_parser = _build_value_parsers(table, config)
    time_keys = table.time_keys
    raw_timestamp = pl.concat_str(
        [trim_text(pl.col(key)) for key in time_keys], separator=" ", ignore_nulls=True
    )
    timestamp_lookup = timestamps.select(
        "utc_offset_minutes",
        "minutes_after",
        "default_interval_minutes",
        unread_timestamp=pl.when(pl.col("stamp").is_null()).then(raw_timestamp),
        stamp=pl.coalesce("stamp", pl.min("stamp"), MIN_TIMESTAMP),
    )
    meter_lookup = meters.select("slot", "is_erased", meter_id="parsed_id")
    indexed_timestamps = timestamps.select(time_keys).with_row_index("timestamp_index")
    indexed_meters = meters.select("meter_id").with_row_index("meter_index")
    present_columns = [name for name in COLUMN_DEFAULTS if name in table.rows.collect_schema()]
    rows = (
        table.rows.join(indexed_timestamps.lazy(), time_keys, **ORDERED_LEFT_JOIN)
        .join(indexed_meters.lazy(), "meter_id", **ORDERED_LEFT_JOIN)
        .rename({"value": "raw_value"})
        .select(
            "line",
            "timestamp_index",
            "meter_index",
            *present_columns,
            value=fast_parser,
            raw_value=pl.when(fast_parser.is_null()).then("raw_value"),
        )
    )
    default_columns = [
        pl.lit(value).alias(name)
        for name, value in COLUMN_DEFAULTS.items()
        if name not in present_columns
    ]
    time_bins = (timestamp_lookup["stamp"].dt.epoch("d") // 32).rank("dense").cast(pl.UInt16)
    for batch in rows.collect_batches(chunk_size=BATCH_ROWS, engine="streaming"):
        # Sorted by 32-day bin and hash bucket, so a partition rebuild can skip other row groups.
        hash_buckets = meter_lookup["slot"][batch["meter_index"]]
        sort_keys = time_bins[batch["timestamp_index"]] * HASH_BUCKET_COUNT + hash_buckets
        order = sort_keys.cast(pl.UInt16, wrap_numerical=True).to_numpy().argsort(kind="stable")
        batch = batch[order]
        batch = (
            batch.hstack(timestamp_lookup[batch["timestamp_index"]])
            .hstack(meter_lookup[batch["meter_index"]])
            .with_columns(default_columns)
        )
        yield (
            _flag_problems(batch, general_parser, "meter_id" in file.constant_columns)
            .with_columns(pl.coalesce("interval_minutes", "default_interval_minutes"))
            .select(pl.col(name).cast(dtype) for name, dtype in READINGS_SCHEMA.items())
        )


def _flag_problems(
    rows: pl.DataFrame, general_parser: pl.Expr, has_constant_meter_id: bool
) -> pl.DataFrame:
    """Set `problem`, and drop empty lines and erased meters. Only irregular rows are reparsed."""
    has_no_meter_id, has_no_value = pl.col("meter_id").is_null(), pl.col("value").is_null()
    unread_timestamp = pl.col("unread_timestamp")
    is_irregular = (
        has_no_value | has_no_meter_id | unread_timestamp.is_not_null() | ~pl.col("is_selected")
    )
    is_empty_line = (
        (has_no_meter_id | has_constant_meter_id)
        & unread_timestamp.eq_missing("")
        & pl.col("unread_value").eq_missing("")
    )
    rows = rows.filter(~pl.col("is_erased"))
    irregular_rows = (
        rows.filter(is_irregular)
        .with_columns(value=pl.coalesce("value", general_parser))
        .with_columns(
            pl.col("minutes_after").fill_null(0),
            unread_value=pl.when(has_no_value).then(trim_text(pl.col("raw_value")).fill_null("")),
            problem=pl.when(~pl.col("is_selected"))
            .then(pl.lit("not_selected"))
            .when(has_no_meter_id)
            .then(pl.lit("missing_meter_id"))
            .when(unread_timestamp.is_not_null())
            .then(pl.lit("bad_timestamp"))
            .when(has_no_value & is_blank(pl.col("raw_value")))
            .then(pl.lit("missing_value"))
            .when(has_no_value)
            .then(pl.lit("bad_value")),
        )
        .filter(~is_empty_line)
    )
    return pl.concat([rows.filter(~is_irregular), irregular_rows], how="diagonal")


def _write_batches(batches: Iterator[pl.DataFrame], output_path: Path) -> None:
    with pq.ParquetWriter(
        output_path,
        READINGS_SCHEMA.to_frame().to_arrow().schema,
        compression="zstd",
        use_dictionary=[name for name in READINGS_SCHEMA if name != "line"],
        column_encoding={"line": "DELTA_BINARY_PACKED"},
        write_statistics=["slot", "stamp", "problem"],
    ) as writer:
        for batch in batches:
            writer.write_table(batch.to_arrow(), ROW_GROUP_ROWS)


def _validate_error_rate(readings: pl.LazyFrame) -> None:
    """Raise InputError if unparsable rows outnumber valid ones, which implies a wrong config."""
    problem_counts = readings.group_by("problem").len().collect(engine="streaming")
    validate_selection(problem_counts["problem"].ne_missing("not_selected"))
    row_counts = dict(problem_counts.rows())
    error_counts = {problem: row_counts.get(problem, 0) for problem in PARSE_ERROR_TEMPLATES}
    if sum(error_counts.values()) > row_counts.get(None, 0):
        problem = max(error_counts, key=error_counts.__getitem__)
        first_row = (
            readings.filter(problem=problem).bottom_k(1, by="line").collect().row(0, named=True)
        )
        detail = PARSE_ERROR_TEMPLATES[problem].format(**first_row)
        raise InputError(
            f"most rows cannot be parsed. On this line, {detail}.",
            first_row["line"],
            code="unparsable_rows",
        )
