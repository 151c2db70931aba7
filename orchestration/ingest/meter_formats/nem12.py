"""Reader of NEM12, the interval data format of Australia's National Electricity Market."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from meterhouse.orchestration.config.readings import EXPORT_COMMODITY, ReadingsConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.meter_formats.normalization import (
    OUTPUT_COLUMNS,
    build_where_filter,
    convert_units,
    override_meter_id,
)
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows, validate_selection
from meterhouse.orchestration.ingest.parsers.layouts import LongTable
from meterhouse.orchestration.ingest.parsers.numbers import cast_to_float
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, iterate_records
from meterhouse.orchestration.ingest.parsers.timestamps import MINUTES_PER_DAY

MARKET_UTC_OFFSET = "+10:00"
QUALITY_FLAG = re.compile(r"[AEFNSV](\d\d)?", re.IGNORECASE)
INTERVAL_LENGTHS = ("1", "5", "10", "15", "30", "60")
VALUE_SEPARATOR = "\x1f"
RECORDS_PER_BATCH = 1000
SERIES_KEYS = ("nmi", "direction")


@dataclass
class _DayRecord:
    """A 300 (interval data) record, with the fields of the preceding 200 (channel) record."""

    nmi: str
    configuration: str
    suffix: str
    unit: str
    interval_minutes: int
    line: int = 0
    day: datetime = datetime.min
    updated_at: str = ""
    raw_values: str = ""
    """The interval values, joined by `VALUE_SEPARATOR`."""


def read_nem12(file: InputFile, config: ReadingsConfig) -> LongTable:
    """Return every interval. Meters are expanded in batches: a record has hundreds of values."""
    days = _select_records(pl.DataFrame(map(vars, _parse_records(file, config))), config)
    channel_count = pl.col("suffix").filter("is_selected").n_unique().over(*SERIES_KEYS, "day")
    days = override_meter_id(days.with_columns(meter_id="nmi"), file).with_columns(
        is_multichannel=pl.col("is_selected") & (channel_count > 1),
        batch=pl.col("nmi").rank("min") // RECORDS_PER_BATCH,
    )
    batch_paths = []
    for index, batch in enumerate(days.partition_by("batch")):
        batch_paths.append(file.temporary_directory / f"nem12-{index}.parquet")
        _expand_intervals(batch, config).select(*OUTPUT_COLUMNS).write_parquet(batch_paths[-1])
    return LongTable(pl.scan_parquet(batch_paths, glob=False, hive_partitioning=False))


def _parse_records(file: InputFile, config: ReadingsConfig) -> list[_DayRecord]:
    days: list[_DayRecord] = []
    channel, expects_end_record, line_number = None, False, 0
    for line_number, cells in iterate_records(file, config):
        match cells[0]:
            case "100" if [cell.upper() for cell in cells[1:2]] == ["NEM12"]:
                channel, expects_end_record = None, True
            case "200":
                channel = _parse_channel_record(cells, line_number)
            case "300" if channel:
                days.append(_parse_day_record(channel, cells, line_number))
            case "400" if days:
                _apply_event_record(days[-1], cells, line_number)
            case "500":
                pass
            case "900":
                channel, expects_end_record = None, False
            case _:
                raise InputError(
                    f'"{",".join(cells)[:30]}" is not a NEM12 record, or is out of order. '
                    "Use the original, unedited file.",
                    line_number,
                    code="malformed_file",
                )
    if expects_end_record:
        raise InputError(
            f"truncated NEM12 file: expected end record 900 after line {line_number}. "
            "Download the file again.",
            code="truncated_file",
        )
    if not days:
        raise InputError("the file has no interval data (300 records).", code="empty_file")
    return days


def _parse_channel_record(cells: list[str], line_number: int) -> _DayRecord:
    if len(cells) < 9 or cells[8] not in INTERVAL_LENGTHS:
        raise InputError(
            f"field 9 of the 200 record must be an interval length: {', '.join(INTERVAL_LENGTHS)}.",
            line_number,
            code="malformed_file",
        )
    return _DayRecord(cells[1], cells[2].upper(), cells[4].upper(), cells[7].lower(), int(cells[8]))


def _parse_day_record(channel: _DayRecord, cells: list[str], line_number: int) -> _DayRecord:
    value_count = MINUTES_PER_DAY // channel.interval_minutes
    values = cells[2 : 2 + value_count]
    quality, _, _, updated_at = [*cells[2 + value_count :], *[""] * 4][:4]
    if not QUALITY_FLAG.fullmatch(quality):
        raise InputError(
            f"the 300 record must have {value_count} values and then a quality flag, for a day of "
            f"{channel.interval_minutes}-minute intervals.",
            line_number,
            code="malformed_file",
        )
    try:
        day = datetime.strptime(cells[1] if len(cells[1]) == 8 else "", "%Y%m%d")
    except ValueError:
        message = f'"{cells[1]}" is not a date such as 20230301.'
        raise InputError(message, line_number, code="invalid_timestamp") from None
    # Quality N (null) data is written as zeros.
    values = [""] * value_count if quality.upper() == "N" else values
    return replace(
        channel,
        line=line_number,
        day=day,
        updated_at=updated_at if updated_at.isdecimal() else "",
        raw_values=VALUE_SEPARATOR.join(values),
    )


def _apply_event_record(day: _DayRecord, cells: list[str], line_number: int) -> None:
    """Clear the values of `day` that a 400 (interval event) record marks with quality N."""
    values = day.raw_values.split(VALUE_SEPARATOR)
    has_range = len(cells) > 3 and cells[1].isdecimal() and cells[2].isdecimal()
    if not has_range or not 1 <= int(cells[1]) <= int(cells[2]) <= len(values):
        raise InputError(
            f"the 400 record must have a range of intervals within 1 to {len(values)}.",
            line_number,
            code="malformed_file",
        )
    if cells[3].upper() == "N":
        first, last = int(cells[1]), int(cells[2])
        values[first - 1 : last] = [""] * (last - first + 1)
        day.raw_values = VALUE_SEPARATOR.join(values)


def _select_records(days: pl.DataFrame, config: ReadingsConfig) -> pl.DataFrame:
    """Select the latest record of each energy channel, on days that have all their channels."""
    matches_where = build_where_filter(config, ["nmi", "suffix"])
    validate_selection(days.select(matches_where).to_series())
    direction = pl.col("suffix").str.head(1)
    is_latest = pl.col("updated_at") == pl.col("updated_at").max().over("nmi", "suffix", "day")
    days = days.with_columns(
        direction=direction,
        commodity=pl.when(direction == "B")
        .then(pl.lit(EXPORT_COMMODITY))
        .otherwise(pl.lit("electricity")),
        is_selected=matches_where & direction.is_in(["E", "B"]) & is_latest,
    )
    if not days["is_selected"].any():
        message = "the file has no E or B channel, so it contains no active energy."
        raise InputError(message, code="unsupported_content")
    if "suffix" in config.where:
        return days
    expected_count = pl.col("configuration").str.count_matches(pl.col("direction") + r"\w")
    is_incomplete = expected_count > pl.col("suffix").n_unique().over(*SERIES_KEYS, "day")
    complete_days = days.with_columns(pl.col("is_selected") & ~is_incomplete)
    if not complete_days["is_selected"].any():
        validate_rows(
            days,
            pl.col("is_selected"),
            "{nmi} has the channels {configuration}, which must be in one file to be summed. "
            'To read only this channel, set where = {{ suffix = "{suffix}" }}.',
            code="unsupported_content",
        )
    return complete_days


def _expand_intervals(days: pl.DataFrame, config: ReadingsConfig) -> pl.DataFrame:
    """Return one row for each interval of the records in `days`."""
    raw_value, interval_minutes = pl.col("raw_value"), pl.col("interval_minutes")
    rows = (
        days.with_columns(
            raw_value=pl.col("raw_values").str.split(VALUE_SEPARATOR),
            cell=pl.int_ranges(MINUTES_PER_DAY // interval_minutes),
        )
        .drop("configuration", "updated_at", "raw_values")
        .explode("raw_value", "cell")
        .with_columns(
            start=pl.col("day") + pl.duration(minutes=pl.col("cell") * interval_minutes),
            value=cast_to_float(raw_value),
        )
    )
    validate_rows(
        rows,
        pl.col("value").is_null() & (raw_value != ""),
        'value is "{raw_value}", which is not a number.',
        code="invalid_number",
    )
    rows = _sum_channels(convert_units(rows, config)).sort("line", "cell")
    start_times = rows["start"].unique()
    timestamps = start_times.dt.to_string(f"%F %R{MARKET_UTC_OFFSET}")
    return rows.with_columns(timestamp=pl.col("start").replace_strict(start_times, timestamps))


def _sum_channels(rows: pl.DataFrame) -> pl.DataFrame:
    """Sum a meter's channels, such as general and controlled load, at their longest interval."""
    channel_rows = rows.filter("is_multichannel").with_columns(
        bin_minutes=pl.col("interval_minutes").max().over(*SERIES_KEYS, "day"),
        is_duplicate=~pl.struct("nmi", "suffix", "start", "value").is_first_distinct(),
    )
    validate_rows(
        channel_rows.remove("is_duplicate"),
        ~pl.struct("nmi", "suffix", "start").is_first_distinct(),
        "an earlier record with the same update time has different values for {nmi} {suffix} on "
        "this day. Remove one.",
        code="conflicting_rows",
    )
    channel_rows = channel_rows.with_columns(
        bin_start=pl.col("start").dt.truncate(pl.format("{}m", "bin_minutes"))
    )
    is_complete = pl.col("value").is_not_null().all().over(*SERIES_KEYS, "bin_start")
    is_summed = ~pl.col("is_duplicate") & is_complete
    sums = (
        channel_rows.filter(is_summed)
        .group_by(
            *SERIES_KEYS,
            "meter_id",
            "commodity",
            "is_selected",
            start="bin_start",
            interval_minutes="bin_minutes",
        )
        .agg(pl.first("line", "cell"), pl.sum("value").round(9))
    )
    # If one channel's value is missing, the others would understate the total.
    unsummed = channel_rows.remove(is_summed).with_columns(is_selected=pl.col("value").is_null())
    return pl.concat([rows.remove("is_multichannel"), sums, unsummed], how="diagonal")
