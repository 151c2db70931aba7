"""Reader of Smart Meter Texas exports: 15-minute intervals in US Central time."""

from dataclasses import replace

import polars as pl

from meterhouse.orchestration.config.readings import EXPORT_COMMODITY, ReadingsConfig
from meterhouse.orchestration.ingest.meter_formats.normalization import (
    build_long_table,
    collect_nonempty_rows,
)
from meterhouse.orchestration.ingest.parsers.column_mapping import (
    add_default_columns,
    map_columns,
    parse_id,
)
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.layouts import LongTable
from meterhouse.orchestration.ingest.parsers.numbers import parse_number_columns
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile
from meterhouse.orchestration.ingest.parsers.timestamps import MINUTES_PER_DAY, parse_timestamps

TIMEZONE = "America/Chicago"
INTERVAL_MINUTES = 15
COMMODITIES_BY_CHANNEL = {
    "consumption": "electricity",
    "surplusgeneration": EXPORT_COMMODITY,
    "generation": EXPORT_COMMODITY,
}


def read_smart_meter_texas(file: InputFile, config: ReadingsConfig) -> LongTable:
    """Return every row with its UTC offset. Only each interval's latest revision is selected."""
    config = add_default_columns(
        config,
        meter_id="ESIID",
        start=("USAGE_DATE", "USAGE_START_TIME"),
        end=("USAGE_DATE", "USAGE_END_TIME"),
        revised_at="REVISION_DATE",
        value="USAGE_KWH",
        channel="CONSUMPTION_SURPLUSGENERATION",
    ).model_copy(update={"date_order": config.date_order or "month_first"})
    table = map_columns(replace(file, constant_columns={}), config, [])
    rows = collect_nonempty_rows(table.rows, "start", "value", "channel")
    rows = parse_number_columns(rows, ["value"], config.decimal, table.raw_table.delimiter)
    for column_name in ("start", "end", "revised_at"):
        rows = _parse_timestamp_column(rows, column_name, config)
    channel = pl.col("channel").str.to_lowercase().str.replace_all(r"[^a-z]", "")
    rows = rows.with_columns(
        meter_id=parse_id(pl.col("meter_id")),
        commodity=channel.replace_strict(
            COMMODITIES_BY_CHANNEL, default=None, return_dtype=pl.String
        ),
    )
    validate_rows(
        rows,
        pl.col("commodity").is_null(),
        '"{channel}" is not consumption or generation.',
        code="invalid_value",
    )
    validate_rows(
        rows,
        pl.col("start").is_null(),
        "USAGE_DATE or USAGE_START_TIME is invalid.",
        code="invalid_timestamp",
    )
    rows = _select_latest_revisions(_correct_start_times(rows))
    return build_long_table(_localize_timestamps(rows), file)


def _parse_timestamp_column(
    rows: pl.DataFrame, column_name: str, config: ReadingsConfig
) -> pl.DataFrame:
    timestamps = parse_timestamps(rows.group_by(timestamp=column_name).agg(pl.min("line")), config)
    return rows.with_columns(
        pl.col(column_name).replace_strict(
            timestamps["timestamp"], timestamps["stamp"], return_dtype=pl.Datetime("us")
        )
    )


def _correct_start_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Correct the first interval of the repeated autumn hour, written as 02:00 to 01:15."""
    duration = (pl.col("end") - pl.col("start")).dt.total_minutes()
    valid_durations = [(INTERVAL_MINUTES + shift) % MINUTES_PER_DAY for shift in (0, 60, -60)]
    validate_rows(
        rows,
        ~(duration % MINUTES_PER_DAY).is_in(valid_durations),
        f"the interval from {{start}} to {{end}} is not {INTERVAL_MINUTES} minutes long.",
        code="unsupported_interval",
    )
    correction = pl.when(duration == INTERVAL_MINUTES - 60).then(60).otherwise(0)
    return rows.with_columns(pl.col("start") - pl.duration(minutes=correction))


def _select_latest_revisions(rows: pl.DataFrame) -> pl.DataFrame:
    revised_at = pl.col("revised_at")
    latest = revised_at.filter("is_selected").max().over("meter_id", "commodity", "start")
    return rows.with_columns(pl.col("is_selected") & revised_at.eq_missing(latest))


def _localize_timestamps(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `timestamp` with a UTC offset. Row order disambiguates the repeated autumn hour.

    If that hour has two distinct values, a duplicated row is assigned by its value.
    """
    is_newest_first = rows["start"].to_physical().diff().sign().sum() < 0
    rows = rows.reverse() if is_newest_first else rows
    value = pl.col("value")
    is_second_occurrence = (
        pl.when(value.n_unique() == 1)
        .then(pl.int_range(pl.len()) > 0)
        .otherwise(value.ne_missing(value.first()))
        .over("meter_id", "commodity", "start", "revised_at")
    )
    localized = pl.col("start").dt.replace_time_zone(
        TIMEZONE,
        ambiguous=pl.when("is_second_occurrence")
        .then(pl.lit("latest"))
        .otherwise(pl.lit("earliest")),
        non_existent="null",
    )
    # The file has rows with no values for the nonexistent spring hour.
    return rows.with_columns(is_second_occurrence=is_second_occurrence).with_columns(
        timestamp=pl.coalesce(
            localized.dt.to_string("%F %R%:z"), pl.col("start").dt.to_string("%F %R-06:00")
        ),
        is_selected=pl.col("is_selected") & (localized.is_not_null() | value.is_null()),
        cell=0,
        interval_minutes=INTERVAL_MINUTES,
    )
