"""Reader of Green Button CSV, as exported by PG&E and other Opower utilities, in local time."""

import re
from collections.abc import Sequence

import polars as pl

from meterhouse.orchestration.config.readings import EXPORT_COMMODITY, ReadingsConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.meter_formats.normalization import (
    build_long_table,
    collect_nonempty_rows,
    convert_units,
)
from meterhouse.orchestration.ingest.parsers.column_mapping import (
    concatenate_columns,
    map_columns,
    parse_id,
)
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.layouts import LongTable
from meterhouse.orchestration.ingest.parsers.numbers import parse_number_columns
from meterhouse.orchestration.ingest.parsers.raw_table import (
    InputFile,
    RawTable,
    iterate_records,
    normalize_name,
    trim_text,
)
from meterhouse.orchestration.ingest.parsers.timestamps import MINUTES_PER_DAY, parse_timestamps

VALUE_HEADER = re.compile(r"(?P<channel>usage|import|export)(?:\((?P<unit>.+)\))?")
COMMODITIES_BY_SERVICE = {"electric": "electricity", "gas": "gas", "water": "water"}


def read_green_button_csv(file: InputFile, config: ReadingsConfig) -> LongTable:
    """Return one reading for each row and each USAGE, IMPORT or EXPORT column."""
    table = map_columns(file, config, ["type", "date"], ["start_time", "end_time", "units"])
    raw_table = table.raw_table
    value_headers = {
        index: match
        for index, header in table.unmapped_columns.items()
        if (match := VALUE_HEADER.fullmatch(normalize_name(header)))
    }
    if not value_headers:
        message = "the file has no USAGE, IMPORT or EXPORT column."
        raise InputError(message, raw_table.header_line, code="missing_column")
    channels = {f"column_{index}": match["channel"] for index, match in value_headers.items()}
    rows = collect_nonempty_rows(table.rows, "date", *channels).rename(channels)
    rows = parse_number_columns(rows, list(channels.values()), config.decimal, raw_table.delimiter)
    rows = _add_intervals(rows, config)
    service = pl.col("type").str.to_lowercase().str.extract(f"({'|'.join(COMMODITIES_BY_SERVICE)})")
    meter_id = file.constant_columns.get("meter_id") or _read_meter_id(file, config, raw_table)
    rows = rows.with_columns(
        commodity=service.replace(COMMODITIES_BY_SERVICE), meter_id=parse_id(pl.lit(meter_id))
    )
    validate_rows(
        rows,
        pl.col("commodity").is_null(),
        'TYPE "{type}" is not electric, gas or water usage.',
        code="invalid_value",
    )
    row_unit = trim_text(pl.col("units")) if "units" in rows.columns else pl.lit(None, pl.String)
    readings = pl.concat(
        rows.with_columns(
            cell=pl.lit(index),
            value=match["channel"],
            unit=(pl.lit(match["unit"]) if match["unit"] else row_unit).str.to_lowercase(),
            commodity=pl.lit(EXPORT_COMMODITY) if match["channel"] == "export" else "commodity",
        )
        for index, match in value_headers.items()
    )
    return build_long_table(convert_units(readings, config, 'TYPE = "Natural gas usage"'), file)


def _read_meter_id(file: InputFile, config: ReadingsConfig, table: RawTable) -> str:
    """Return the id from the lines above the header. "Service 1" is unique only per account."""
    preamble: dict[str, Sequence[str]] = {}
    records = iterate_records(file, config, table.delimiter) if table.delimiter else ()
    for line_number, cells in records:
        if line_number >= (table.header_line or 0):
            break
        preamble[normalize_name(cells[0])] = cells[1:]
    account, service = ("".join(preamble.get(key, ())) for key in ("accountnumber", "service"))
    if len(service) > 3 and not service.lower().startswith("service"):
        return service
    if not account:
        message = "the file has no account number or service above the header. Set `meter_id`."
        raise InputError(message, code="invalid_id")
    return f"{account} {service}".strip()


def _add_intervals(rows: pl.DataFrame, config: ReadingsConfig) -> pl.DataFrame:
    """Add `timestamp` and `interval_minutes`. A file without times is daily."""
    if "start_time" not in rows.columns:
        return rows.with_columns(timestamp="date", interval_minutes=MINUTES_PER_DAY)
    if "end_time" not in rows.columns:
        message = "the file has a START TIME column but no END TIME column."
        raise InputError(message, code="missing_column")
    start, end = (_parse_time_column(rows, name, config) for name in ("start_time", "end_time"))
    duration = (end - start) % MINUTES_PER_DAY
    # The end time may be inclusive (00:59) or exclusive (01:00).
    rows = rows.with_columns(
        timestamp=concatenate_columns([pl.col("date"), pl.col("start_time")]),
        interval_minutes=(duration + (duration % 5 == 4)).replace(0, MINUTES_PER_DAY),
    )
    current = pl.col("interval_minutes")
    validate_rows(
        rows,
        current.is_null(),
        'the start time "{start_time}" or the end time "{end_time}" is invalid.',
        code="invalid_timestamp",
    )
    # An interval that spans a clock change appears an hour longer or shorter than its neighbours.
    previous, following = current.shift(), current.shift(-1)
    differs_by_hour = ((current - previous) % MINUTES_PER_DAY).is_in([60, MINUTES_PER_DAY - 60])
    spans_clock_change = differs_by_hour & (previous == following)
    return rows.with_columns(
        interval_minutes=pl.when(spans_clock_change).then(previous).otherwise(current)
    )


def _parse_time_column(rows: pl.DataFrame, column_name: str, config: ReadingsConfig) -> pl.Expr:
    """Return a column of times of day as minutes since an arbitrary midnight."""
    column = pl.col(column_name)
    times = rows.group_by(column_name).agg(pl.min("line"))
    times = times.with_columns(timestamp="2000-01-01 " + trim_text(column))
    timestamps = parse_timestamps(times, config.model_copy(update={"timestamp_format": None}))
    minutes = timestamps["stamp"].dt.epoch("s") // 60
    return column.replace_strict(timestamps[column_name], minutes, return_dtype=pl.Int64)
