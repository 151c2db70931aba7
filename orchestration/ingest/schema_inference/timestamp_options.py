"""Inference of the date order, source time zone, period numbering and timestamp alignment."""

import polars as pl

from meterhouse.orchestration.config.readings import ReadingsConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import concatenate_columns
from meterhouse.orchestration.ingest.parsers.layouts import TIME_HEADER
from meterhouse.orchestration.ingest.parsers.raw_table import trim_text
from meterhouse.orchestration.ingest.parsers.timestamps import MINUTES_PER_DAY, parse_timestamps
from meterhouse.orchestration.ingest.schema_inference.column_roles import (
    END_KEYWORDS,
    START_KEYWORDS,
    ColumnRoles,
)
from meterhouse.orchestration.ingest.schema_inference.inferred_config import InferredConfig
from meterhouse.orchestration.ingest.schema_inference.table_sample import (
    DATE_ORDERS,
    ColumnSample,
    TableSample,
)


def infer_timestamp_options(
    table: TableSample, roles: ColumnRoles, inferred: InferredConfig
) -> None:
    """Add the timestamp options to `inferred`. All rows are used, not only the sample."""
    text = trim_text(concatenate_columns([column.expression for column in roles.time_columns]))
    raw_timestamps = table.raw_table.rows.group_by(timestamp=text).agg(pl.min("line"))
    timestamps = _infer_date_format(
        raw_timestamps.collect(engine="streaming").drop_nulls(), inferred
    )
    if timestamps is not None:
        _describe_timestamps(timestamps["stamp"], roles, inferred)
    _infer_source_timezone(timestamps, roles, inferred)
    if roles.period_column:
        _infer_period_options(roles.period_column, inferred)
    elif not inferred.options.get("cumulative"):
        _infer_alignment(timestamps, roles, inferred)


def _infer_date_format(
    raw_timestamps: pl.DataFrame, inferred: InferredConfig
) -> pl.DataFrame | None:
    """Set the date order and return the parsed timestamps, or None if they are ambiguous."""
    config = ReadingsConfig(
        path="unused", timestamp_format=inferred.options.get("timestamp_format")
    )
    try:
        timestamps = parse_timestamps(raw_timestamps, config)
    except InputError as error:
        if error.code == "ambiguous_date_order":
            inferred.add_choice("date_order", DATE_ORDERS, str(error))
        else:
            inferred.add_choice(
                "timestamp_format", ["%y-%m-%d %H:%M", "%d-%m-%y %H:%M"], str(error)
            )
        return None
    # The order is set explicitly, because a later file may have only ambiguous dates.
    first_number = pl.col("timestamp").str.extract(r"^(\d\d?)[-/]\d\d?[-/]").cast(pl.Int8)
    is_day = first_number == pl.col("stamp").dt.day()
    is_month = first_number == pl.col("stamp").dt.month()
    if len(is_day_first := timestamps.filter(is_day != is_month).select(is_day).to_series()):
        inferred.set_option("date_order", "day_first" if is_day_first[0] else "month_first")
    return timestamps


def _describe_timestamps(
    timestamps: pl.Series, roles: ColumnRoles, inferred: InferredConfig
) -> None:
    distinct = timestamps.drop_nulls().unique().sort()
    inferred.add_observation(f"Timestamps range from {distinct[0]} to {distinct[-1]}.")
    if invalid_count := timestamps.null_count():
        inferred.add_observation(
            f"{invalid_count:,} of them cannot be parsed, and their rows will be rejected."
        )
    modal_steps = distinct.diff().drop_nulls().dt.total_minutes().mode().sort()
    if len(modal_steps) and not roles.period_column and roles.layout != "interval_columns":
        inferred.add_observation(f"The most common interval is {modal_steps[0]:,} minutes.")


def _infer_source_timezone(
    timestamps: pl.DataFrame | None, roles: ColumnRoles, inferred: InferredConfig
) -> None:
    if (
        timestamps is not None
        and not timestamps.drop_nulls("stamp")["utc_offset_minutes"].has_nulls()
    ):
        inferred.add_observation("Timestamps have a UTC offset, so `clock` is not needed.")
    elif any(column.matches_header(r"\b(utc|gmt)$") for column in roles.time_columns):
        inferred.set_option("clock", "UTC")
    else:
        inferred.add_choice(
            "clock",
            ["UTC"],
            "the timestamps have no UTC offset, so the study's time zone applies. Set `clock` if "
            'they are in UTC, another time zone or a fixed offset such as "+10:00".',
        )


def _infer_period_options(period_column: ColumnSample, inferred: InferredConfig) -> None:
    periods = period_column.parse_numbers().drop_nulls().cast(pl.Int32).sort()
    first_period = min(1, periods[0])
    period_count = periods[-1] - first_period + 1
    interval_minutes = next(
        minutes
        for minutes in (60, 30, 15, 10, 5, 1)
        if period_count * minutes <= MINUTES_PER_DAY + 60
    )
    is_complete_day = period_count * interval_minutes >= MINUTES_PER_DAY - 60 and periods[0] <= 1
    warning = f"the periods range from {periods[0]} to {periods[-1]}, which is not a complete day."
    inferred.set_option("interval_minutes", interval_minutes, "" if is_complete_day else warning)
    inferred.set_option("first_period", first_period)


def _infer_alignment(
    timestamps: pl.DataFrame | None, roles: ColumnRoles, inferred: InferredConfig
) -> None:
    """Set the `stamp` option: whether a timestamp marks the start or the end of its interval."""
    if roles.layout == "interval_columns":
        if match := TIME_HEADER.fullmatch(roles.value_columns[0].header):
            starts_at_midnight = match[1] in ("00:00", "0:00", "12:00")
            inferred.set_option("stamp", "start" if starts_at_midnight else "end")
        return
    time_column = roles.time_columns[-1]
    has_hour_24 = timestamps is not None and timestamps["is_hour_24"].any()
    if roles.has_dates_only:
        warning = "each value is assumed to be the consumption on its date, not up to that date."
        inferred.set_option("stamp", "start", warning)
    elif time_column.matches_header(END_KEYWORDS) or has_hour_24:
        inferred.set_option("stamp", "end")
    elif time_column.matches_header(START_KEYWORDS):
        inferred.set_option("stamp", "start")
    elif timestamps is not None and _has_interval_end_range(
        timestamps["stamp"].drop_nulls().sort()
    ):
        inferred.set_option(
            "stamp",
            "end",
            "the first timestamp is after midnight and the last is at midnight, which suggests "
            'interval ends. If they are interval starts, set "start".',
        )
    else:
        warning = 'a timestamp could mark the "start" or the "end" of its interval.'
        inferred.set_option("stamp", "start", warning)


def _has_interval_end_range(sorted_timestamps: pl.Series) -> bool:
    """Return whether the range starts up to an hour after midnight and ends at midnight."""
    minute_of_day = (sorted_timestamps - sorted_timestamps.dt.truncate("1d")).dt.total_minutes()
    return len(minute_of_day) > 1 and minute_of_day[-1] == 0 and 0 < minute_of_day[0] <= 60
