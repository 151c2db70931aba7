"""Parsing of dates and times. Results stay in the source time zone; dbt converts them to UTC."""

from datetime import datetime

import polars as pl

from meterhouse.orchestration.config.source import SourceConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.raw_table import trim_text

MIN_TIMESTAMP, MAX_TIMESTAMP = datetime(1971, 1, 1), datetime(2100, 1, 1)
MINUTES_PER_DAY = 1440
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_TIME = (
    r"(?:(?:[t_]|,?\s+)(?<hour>\d{1,2})[:.h](?<minute>\d\d)(?:[:.](?<second>\d\d)(?:[.,]\d+)?)?"
    r"\s*(?<meridiem>am|pm)?\s*(?<utc>z|utc|gmt)?"
    r"(?:(?<sign>[+-])(?<offset_hours>\d\d?):?(?<offset_minutes>\d\d)?)?(?:\s*dst)?)?$"
)
_TIMESTAMP = (
    r"^(?<date_1>\d{4}|\d\d?)(?<date_separator>[-/.])(?<date_2>\d\d?)[-/.](?<date_3>\d{4}|\d\d?)"
    + _TIME
)
_MONTH = "(" + "|".join(MONTH_NAMES) + r")[a-z]*\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)\b"
_FOUR_DIGIT_YEAR = r"((?:19|20)\d\d)"

# Substitutions that convert other formats to year-month-day, for `_TIMESTAMP` to match.
_SUBSTITUTIONS = (
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+", ""),
    (rf"^{_DAY}[- /]?{_MONTH}[-, /]*{_YEAR}", "y$3-$2-$1"),
    (rf"^{_MONTH}[- ]{_DAY},?[- ]{_YEAR}", "y$3-$1-$2"),
    (r"^y(\d\d)-", "20$1-"),
    (r"^y", ""),
    (rf"^{_FOUR_DIGIT_YEAR}(\d\d)(\d\d)(\s+\d\d?:|$)", "$1-$2-$3$4"),
    (rf"^{_FOUR_DIGIT_YEAR}([01]\d)([0-3]\d)[t :]?([0-2]\d)$", "$1-$2-$3 $4:00"),
    (
        rf"^{_FOUR_DIGIT_YEAR}(\d\d)(\d\d)[t :]?(\d\d)(\d\d)(?:\d\d)?(z|[+-].*)?$",
        "$1-$2-$3 $4:$5$6",
    ),
)


def _get_integer(group_name: str) -> pl.Expr:
    return pl.col(group_name).cast(pl.Int32)


def parse_timestamps(raw_timestamps: pl.DataFrame, config: SourceConfig) -> pl.DataFrame:
    """Parse the distinct values in column `timestamp`. `line` is each value's first line.

    Return `raw_timestamps` with the columns `stamp` (NULL if invalid), `utc_offset_minutes`
    (NULL if the text has no offset), `has_time` and `is_hour_24`.
    """
    rows = raw_timestamps.with_columns(text=trim_text(pl.col("timestamp")).str.normalize("NFKC"))
    if config.timestamp_format:
        rows = rows.with_columns(text=_apply_format(rows["text"], config.timestamp_format))
    rows = _extract_components(rows.with_columns(pl.col("text").str.to_lowercase()))

    is_year_first = pl.col("date_1").str.len_chars() == 4
    day, month, year = map(_get_integer, ("date_1", "date_2", "date_3"))
    if not _is_day_first(rows.filter(~is_year_first), config):
        day, month = month, day
    year += pl.when(year < 100).then(2000).otherwise(0)
    date = (
        pl.when(is_year_first)
        .then(pl.format("{}-{}-{}", "date_1", "date_2", "date_3"))
        .otherwise(pl.format("{}-{}-{}", year, month, day))
        .str.to_date("%Y-%m-%d", strict=False)
    )

    hour, minute, second = map(_get_integer, ("hour", "minute", "second"))
    meridiem = pl.col("meridiem")
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    second_of_day = (3600 * hour + 60 * minute + second.fill_null(0)).fill_null(0)
    is_valid_time = (second_of_day <= 60 * MINUTES_PER_DAY) & (minute.fill_null(0) < 60)
    timestamp = pl.when(is_valid_time).then(
        date.cast(pl.Datetime("us")) + pl.duration(seconds=second_of_day)
    )
    offset = 60 * _get_integer("offset_hours") + _get_integer("offset_minutes").fill_null(0)
    return rows.select(
        *raw_timestamps.columns,
        stamp=pl.when(timestamp.is_between(MIN_TIMESTAMP, MAX_TIMESTAMP)).then(timestamp),
        utc_offset_minutes=pl.coalesce(
            pl.when(pl.col("sign") == "-").then(-offset).otherwise(offset),
            pl.when(pl.col("utc").is_not_null()).then(0),
        ).cast(pl.Int16),
        has_time=pl.col("hour").is_not_null(),
        is_hour_24=(hour == 24).fill_null(False),
    )


def _apply_format(text: pl.Series, timestamp_format: str) -> pl.Series:
    """Parse `text` with a strptime format, and return it as ISO 8601 text."""
    try:
        has_time = any(code in timestamp_format for code in ("%H", "%I", "%T", "%R", "%s"))
        dtype = pl.Datetime if has_time else pl.Date
        return text.str.strptime(dtype, timestamp_format, strict=False).cast(pl.String)
    except pl.exceptions.PolarsError as error:
        message = f'timestamp_format = "{timestamp_format}" is invalid: {error}'
        raise InputError(message, code="invalid_config") from None


def _extract_components(rows: pl.DataFrame) -> pl.DataFrame:
    """Add a column for each named group of `_TIMESTAMP`, matched against column `text`."""
    text = rows["text"]
    components = text.str.extract_groups(_TIMESTAMP)
    if components.struct["date_1"].null_count() > text.null_count():
        for pattern, replacement in _SUBSTITUTIONS:
            text = text.str.replace(pattern, replacement)
        text = text.str.replace_many(
            {f"-{name}-": f"-{number}-" for number, name in enumerate(MONTH_NAMES, 1)}
        )
        components = _format_numeric_timestamps(text).str.extract_groups(_TIMESTAMP)
    return rows.hstack(components.struct.unnest())


def _format_numeric_timestamps(text: pl.Series) -> pl.Series:
    """Convert spreadsheet serial dates, and Unix seconds or milliseconds, to ISO 8601 text."""
    # A serial date may be followed by a time of day from another column.
    time_suffix = pl.col("text").str.extract(r"^\d{5}( .+)$").fill_null("")
    digits = pl.col("text").str.strip_suffix(time_suffix).str.replace(",", ".", literal=True)
    number = digits.cast(pl.Float64, strict=False)
    is_serial_date = number.is_between(25_569, 73_051)
    # A serial date's fraction is often rounded, and represents a whole number of minutes.
    minutes = (pl.when(is_serial_date).then(number) * MINUTES_PER_DAY).round().cast(pl.Int64)
    serial_timestamp = pl.lit(SPREADSHEET_EPOCH) + pl.duration(minutes=minutes)
    unix_seconds = (
        pl.when(number.is_between(1e8, 5e9))
        .then(number)
        .when(number.is_between(1e11, 5e12))
        .then(number / 1000)
    )
    formatted = pl.coalesce(
        pl.when(minutes % MINUTES_PER_DAY == 0).then(
            serial_timestamp.dt.to_string("%F") + time_suffix
        ),
        serial_timestamp.dt.to_string("%F %T"),
        pl.from_epoch(unix_seconds.round().cast(pl.Int64)).dt.to_string("%F %Tz"),
        "text",
    )
    return text.to_frame("text").select(formatted).to_series()


def _is_day_first(rows: pl.DataFrame, config: SourceConfig) -> bool:
    """Return whether the day precedes the month in `rows`, whose dates end with the year."""
    rows = rows.sort("line")
    first_number, second_number = _get_integer("date_1"), _get_integer("date_2")
    day_first_rows, month_first_rows = (
        rows.filter(first_number > 12),
        rows.filter(second_number > 12),
    )
    if config.date_order:
        is_day_first = config.date_order == "day_first"
        invalid_rows = month_first_rows if is_day_first else day_first_rows
        if len(invalid_rows) > 0.01 * len(rows):
            raise InputError(
                f'"{invalid_rows["text"][0]}" contradicts date_order = "{config.date_order}". '
                "Correct `date_order`.",
                invalid_rows["line"][0],
                code="invalid_timestamp",
            )
        return is_day_first
    separator = pl.col("date_separator")
    if len(short_year_rows := rows.filter(separator == "-", pl.col("date_3").str.len_chars() < 4)):
        raise InputError(
            f'"{short_year_rows["text"][0]}" could start or end with the year. '
            'Set `timestamp_format`, such as "%y-%m-%d %H:%M".',
            short_year_rows["line"][0],
            code="ambiguous_timestamp",
        )
    if len(day_first_rows) and len(month_first_rows):
        raise InputError(
            f'"{day_first_rows["text"][0]}" has the day first and "{month_first_rows["text"][0]}" '
            "the month. Correct the file, or set `date_order` to reject isolated exceptions.",
            min(day_first_rows, month_first_rows, key=len)["line"][0],
            code="ambiguous_date_order",
        )
    # Dot-separated dates are always day first.
    ambiguous_rows = rows.filter(first_number != second_number, separator != ".")
    if len(ambiguous_rows) and not len(day_first_rows) and not len(month_first_rows):
        raise InputError(
            f'"{ambiguous_rows["text"][0]}" could have the day or the month first. '
            'Set date_order = "day_first" or "month_first".',
            ambiguous_rows["line"][0],
            code="ambiguous_date_order",
        )
    return not len(month_first_rows)


def add_period_offsets(
    timestamps: pl.DataFrame, period_minutes: int, first_period: int, numbering: str | None = None
) -> pl.DataFrame:
    """Offset each date in `stamp` to the start of its numbered `period`.

    If `numbering` is None, a day whose periods span exactly 24 hours uses wall-clock time. Any
    other, such as a 23- or 25-hour day, uses time elapsed since midnight, in `minutes_after`.
    """
    period = trim_text(pl.col("period")).cast(pl.Float64, strict=False)
    timestamps = timestamps.with_columns(
        start_minute=pl.when(period % 1 == 0).then((period - first_period) * period_minutes)
    )
    is_within_day = pl.col("start_minute").is_between(0, MINUTES_PER_DAY + 59)
    if len(invalid_rows := timestamps.filter(~is_within_day).sort("line")):
        raise InputError(
            f"period {invalid_rows['period'][0]} is outside a day of {period_minutes}-minute "
            f"periods numbered from {first_period}. Set `interval_minutes` or `first_period`.",
            invalid_rows["line"][0],
            code="invalid_timestamp",
        )
    start_minute = pl.col("start_minute").cast(pl.Int16)
    is_wall_clock = start_minute.max().over("stamp") + period_minutes == MINUTES_PER_DAY
    if numbering:
        is_wall_clock = pl.lit(numbering == "wall_clock")
    return timestamps.with_columns(
        stamp=pl.col("stamp") + pl.duration(minutes=start_minute * is_wall_clock),
        minutes_after=start_minute * ~is_wall_clock,
        has_time=True,
    ).drop("start_minute")
