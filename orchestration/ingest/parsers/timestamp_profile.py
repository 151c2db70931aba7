"""File-level validation of the timestamps of readings, and inference of interval and order."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import polars as pl

from meterhouse.orchestration.config.readings import ReadingsConfig
from meterhouse.orchestration.config.source import FIXED_OFFSET
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.layouts import LongTable
from meterhouse.orchestration.ingest.parsers.timestamps import (
    MINUTES_PER_DAY,
    add_period_offsets,
    parse_timestamps,
)
from meterhouse.orchestration.storage.manifest import TimestampProfile

ORDER_SAMPLE_ROWS = 200_000


def profile_timestamps(
    raw_timestamps: pl.DataFrame, table: LongTable, config: ReadingsConfig, source_timezone: str
) -> tuple[pl.DataFrame, TimestampProfile]:
    """Parse and validate `raw_timestamps`: the distinct time keys of `table`, with their `line`.

    Return them with the columns `stamp`, `utc_offset_minutes`, `minutes_after` and
    `default_interval_minutes`, and the file's profile.
    """
    time_keys = table.time_keys
    timestamps = parse_timestamps(raw_timestamps, config)
    has_periods = "period" in time_keys
    interval_minutes = config.interval_minutes
    if has_periods:
        if config.period_numbering is None:
            _validate_period_numbering(timestamps, table.period_minutes, source_timezone)
        timestamps = add_period_offsets(
            timestamps, table.period_minutes, table.first_period, config.period_numbering
        )
        interval_minutes = table.period_minutes
    else:
        timestamps = timestamps.with_columns(minutes_after=0)
        if not ("stamp" in config.model_fields_set or config.cumulative or config.format):
            validate_rows(
                timestamps,
                pl.col("is_hour_24"),
                'the time 24:00 implies that timestamps mark interval ends. Set stamp = "end".',
                code="ambiguous_timestamp",
            )
    timestamps = timestamps.with_columns(unrounded="stamp", stamp=pl.col("stamp").dt.round("1m"))
    _validate_min_interval(timestamps, table)

    sorted_timestamps = timestamps["stamp"].drop_nulls().unique().sort()
    step_minutes = sorted_timestamps.diff().drop_nulls().dt.total_minutes()
    if interval_minutes is None:
        if config.cumulative or (sorted_timestamps == sorted_timestamps.dt.truncate("1d")).all():
            _validate_max_interval(step_minutes, config)
        interval_minutes = None if timestamps["has_time"].any() else MINUTES_PER_DAY
    step_sign_sum = (
        table.rows.select(time_keys)
        .head(ORDER_SAMPLE_ROWS)
        .join(timestamps.lazy(), time_keys, maintain_order="left")
        .select(pl.col("stamp").to_physical().diff().sign().sum())
        .collect(engine="streaming")
        .item()
    )
    profile = TimestampProfile(
        min_interval_minutes=min(step_minutes.bottom_k(1), default=None),
        is_newest_first=step_sign_sum < 0,
        has_numbered_periods=has_periods,
    )
    default_interval = pl.lit(interval_minutes, pl.Int16)
    return timestamps.with_columns(default_interval_minutes=default_interval), profile


def _validate_period_numbering(
    timestamps: pl.DataFrame, period_minutes: int, source_timezone: str
) -> None:
    """Reject a partial day with a clock change: only a complete day shows its numbering."""
    if FIXED_OFFSET.fullmatch(source_timezone):
        return
    timezone = ZoneInfo(source_timezone)
    days = timestamps.drop_nulls("stamp").group_by("stamp").agg(pl.len(), pl.min("line"))
    partial_days = days.filter(pl.col("len") * period_minutes < MINUTES_PER_DAY - 60).sort("line")
    for day, _, line_number in partial_days.iter_rows():
        if timezone.utcoffset(day - timedelta(seconds=1)) != timezone.utcoffset(day + timedelta(1)):
            raise InputError(
                f"the file has only part of {day:%Y-%m-%d}, a day with a clock change, so its "
                'period numbers are ambiguous. Set period_numbering = "elapsed" if such days have '
                '23 or 25 hours of periods, or "wall_clock" if they skip or repeat a number.',
                line_number,
                code="ambiguous_timestamp",
            )


def _validate_min_interval(timestamps: pl.DataFrame, table: LongTable) -> None:
    """Reject a meter with distinct timestamps that round to the same minute."""
    if not (timestamps["unrounded"] != timestamps["stamp"]).any():
        return
    colliding = timestamps.lazy().drop("line").filter(pl.n_unique("unrounded").over("stamp") > 1)
    minutes = (
        table.rows.select("line", "meter_id", *table.time_keys)
        .join(colliding, table.time_keys)
        .group_by("meter_id", "stamp")
        .agg(pl.max("line"), pl.n_unique("unrounded"))
        .filter(pl.col("unrounded") > 1)
    )
    validate_rows(
        minutes.collect(engine="streaming"),
        pl.lit(True),
        "meter {meter_id} has readings less than a minute apart. Aggregate them to minutes first.",
        code="unsupported_interval",
    )


def _validate_max_interval(step_minutes: pl.Series, config: ReadingsConfig) -> None:
    step_days = (step_minutes / MINUTES_PER_DAY).round()
    if len(step_days) >= 2 and (step_days.is_between(27, 35).all() or (step_days == 7).all()):
        hint = "" if config.cumulative else " If each covers a day or less, set `interval_minutes`."
        raise InputError(
            f"the readings are weekly or monthly, and the maximum interval is one day.{hint}",
            code="unsupported_interval",
        )
