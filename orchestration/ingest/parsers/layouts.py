"""Conversion of each table layout of readings to long format: one row per reading."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from meterhouse.orchestration.config.readings import (
    COMMODITIES,
    EXPORT_COMMODITY,
    UNITS,
    ReadingsConfig,
)
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import (
    MappedTable,
    concatenate_columns,
    map_columns,
    matches_any,
    parse_id,
)
from meterhouse.orchestration.ingest.parsers.numbers import cast_to_float, widen_to_float64
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, normalize_name, trim_text
from meterhouse.orchestration.ingest.parsers.timestamps import MINUTES_PER_DAY

TIME_HEADER = re.compile(r"(\d\d?:\d\d)(?::00)?(\s*[ap]m)?(?:\s*-\s*\d\d?:\d\d)?", re.IGNORECASE)
NUMBER_HEADER = re.compile(r"([^\W\d]*)[\s_]*(\d{1,4})")
TOTAL_SAMPLE_ROWS = 200
TOTAL_LABELS = {"total", "sum", "totale", "gesamt", "summe"}


@dataclass(frozen=True)
class LongTable:
    """Unparsed readings in long format."""

    rows: pl.LazyFrame
    """Columns `line`, `meter_id`, `timestamp` and `value`, as text or typed. Optional columns:
    `cell` (distinguishes the readings of one line), `period`, `interval_minutes`, `commodity`
    (overrides the config's) and `is_selected`."""
    delimiter: str | None = None
    period_minutes: int = 60
    first_period: int = 1

    @cached_property
    def time_keys(self) -> list[str]:
        """The columns that identify a reading's time."""
        return ["timestamp", "period"] if "period" in self.rows.collect_schema() else ["timestamp"]


def read_long_table(file: InputFile, config: ReadingsConfig) -> LongTable:
    """Read `file` in the layout `config.layout`."""
    readers = {
        "long": _read_long_layout,
        "meter_columns": _read_meter_columns,
        "interval_columns": _read_interval_columns,
    }
    return readers[config.layout](file, config)


def find_total_columns(sample: pl.DataFrame, headers: list[str]) -> list[str]:
    """Return the `headers` of the columns of `sample` that are named as totals or sum the rest."""
    sample = sample.fill_null(0)
    half_row_sums = sample.sum_horizontal() / 2
    nonzero_column_count = sum(bool(column.abs().sum()) for column in sample)

    def is_sum(column: pl.Series) -> bool:
        is_close = (column - half_row_sums).abs() <= 1e-3 * half_row_sums.abs()
        # A column with few distinct values can equal the sum by chance.
        return nonzero_column_count > 2 and column.n_unique() > 10 and is_close.all()

    return [
        header
        for header, column in zip(headers, sample, strict=True)
        if normalize_name(header) in TOTAL_LABELS or is_sum(column)
    ]


def _build_long_table(
    rows: pl.LazyFrame,
    table: MappedTable,
    config: ReadingsConfig,
    period_minutes: int | None = None,
    first_period: int | None = None,
) -> LongTable:
    """Validate the unit and commodity, and label exports. The periods default to the config's."""
    _validate_metadata_column(table, config, "unit", tuple(UNITS))
    _validate_metadata_column(table, config, "commodity", COMMODITIES)
    _validate_header_unit(table, config)
    if config.exports:
        is_export = matches_any(pl.col("channel"), config.exports)
        rows = rows.with_columns(commodity=pl.when(is_export).then(pl.lit(EXPORT_COMMODITY)))
    return LongTable(
        rows,
        table.raw_table.delimiter,
        period_minutes or config.interval_minutes or 60,
        config.first_period if first_period is None else first_period,
    )


def _validate_metadata_column(
    table: MappedTable, config: ReadingsConfig, key: str, valid_values: tuple[str, ...]
) -> None:
    """Reject a column named `key` that contradicts the config, which would give wrong totals."""
    configured_value = getattr(config, key)
    other_values = [value for value in valid_values if value != configured_value]
    for index, header in table.unmapped_columns.items():
        if normalize_name(header) in (key, key + "s"):
            column = trim_text(pl.col(f"column_{index}")).alias("file_value")
            conflicts = table.rows.filter("is_selected", matches_any(column, other_values))
            for line_number, value in conflicts.select("line", column).head(1).collect().rows():
                raise InputError(
                    f'column {header} is "{value}", but the block\'s `{key}` is '
                    f'"{configured_value}". Correct `{key}`, or select rows: '
                    f'where = {{ {header} = "{value}" }}.',
                    line_number,
                    code="invalid_unit",
                )


def _validate_header_unit(table: MappedTable, config: ReadingsConfig) -> None:
    """Reject a value column whose header names another unit, unless `unit` is set explicitly."""
    headers = config.columns.get("value") or config.meters or ()
    if config.layout == "meter_columns" and not headers:
        headers = tuple(table.unmapped_columns.values())
    tokens = {token.lower() for header in headers for token in re.split(r"[\s_()\[\]]+", header)}
    # The single letters W and L are often not units.
    header_units = [unit for unit in UNITS if unit.lower() in tokens and len(unit) > 1]
    if header_units and config.unit not in header_units and "unit" not in config.model_fields_set:
        raise InputError(
            f"the header has the unit {header_units[0]}, and the default is {config.unit}. "
            f'Set the unit explicitly, such as unit = "{header_units[0]}".',
            table.raw_table.header_line,
            code="invalid_unit",
        )


def _read_long_layout(file: InputFile, config: ReadingsConfig) -> LongTable:
    table = map_columns(file, config, config.REQUIRED_COLUMNS)
    return _build_long_table(table.rows, table, config)


def _unpivot_columns(table: MappedTable, labels: dict[int, str], label_column: str) -> pl.LazyFrame:
    """Return one row per cell of the columns in `labels`, with its label in `label_column`."""
    value_columns = [f"column_{index}" for index in labels]
    schema = table.rows.collect_schema()
    is_numeric = all(schema[name].is_numeric() for name in value_columns)
    values = (
        widen_to_float64(pl.col(name), schema[name]) if is_numeric else pl.col(name).cast(pl.String)
        for name in value_columns
    )
    label_table = pl.DataFrame(
        {"variable": value_columns, "cell": list(labels), label_column: list(labels.values())}
    )
    return (
        table.rows.with_columns(values)
        .unpivot(value_columns, index=[name for name in schema if not name.startswith("column_")])
        .join(label_table.lazy(), "variable", maintain_order="left")
    )


def _read_meter_columns(file: InputFile, config: ReadingsConfig) -> LongTable:
    table = map_columns(file, config, ["timestamp"])
    rows = _unpivot_columns(table, _find_meter_columns(table, config), "meter_id")
    is_empty = trim_text(pl.col("timestamp")).is_null() & trim_text(pl.col("value")).is_null()
    return _build_long_table(rows.filter(~is_empty), table, config)


def _find_meter_columns(table: MappedTable, config: ReadingsConfig) -> dict[int, str]:
    """Return meter ids by column index: `config.meters`, or else every unmapped column."""
    raw_table = table.raw_table
    if config.meters:
        meter_ids = {}
        for meter_id in config.meters:
            if (index := raw_table.find_column(meter_id)) is None:
                message = f'the file has no column "{meter_id}". Correct `meters`.'
                raise InputError(message, raw_table.header_line, code="missing_column")
            meter_ids[index] = meter_id
        return meter_ids
    filter_indices = {raw_table.find_column(name) for name in config.where}
    meter_ids = {
        index: header
        for index, header in table.unmapped_columns.items()
        if header and index not in filter_indices
    }
    if not meter_ids:
        message = "the file has no meter column besides the timestamp."
        raise InputError(message, raw_table.header_line, code="missing_column")
    numbers = (
        cast_to_float(pl.col(f"column_{index}").cast(pl.String).str.replace(",", "."))
        for index in meter_ids
    )
    sample = table.rows.select(numbers).head(TOTAL_SAMPLE_ROWS).collect()
    if total_headers := find_total_columns(sample, list(meter_ids.values())):
        raise InputError(
            f'column "{total_headers[0]}" is a total, and would count the other columns twice. '
            "List the meter columns in `meters`.",
            raw_table.header_line,
            code="double_counted_total",
        )
    return meter_ids


def _parse_minute_of_day(time_text: str) -> int:
    hour, minute = map(int, re.findall(r"\d+", time_text))
    if time_text.lower().endswith("m"):
        hour = hour % 12 + 12 * time_text.lower().endswith("pm")
    return 60 * hour + minute


def _match_headers(table: MappedTable, pattern: re.Pattern[str]) -> dict[int, re.Match[str]]:
    headers = table.unmapped_columns.items()
    return {index: match for index, header in headers if (match := pattern.fullmatch(header))}


def _read_interval_columns(file: InputFile, config: ReadingsConfig) -> LongTable:
    table = map_columns(file, config, ["meter_id", "timestamp"])
    has_value = trim_text(pl.col("value")).is_not_null()
    if time_matches := _match_headers(table, TIME_HEADER):
        times = {index: match[1] + (match[2] or "") for index, match in time_matches.items()}
        *earlier_minutes, last_minute = map(_parse_minute_of_day, times.values())
        # Ascending times that finish at 00:00 mark interval ends, so the last is 24:00.
        if last_minute == 0 and earlier_minutes and earlier_minutes == sorted(earlier_minutes):
            times[max(times)] = "24:00"
        timestamp = concatenate_columns([parse_id(pl.col("timestamp")), pl.col("time")])
        rows = _unpivot_columns(table, times, "time").with_columns(timestamp=timestamp)
        return _build_long_table(rows.filter(has_value), table, config)

    periods = _find_period_columns(table)
    period_count = max(periods.values()) - min(periods.values()) + 1
    # A file may have extra columns for the 25-hour day.
    candidate_minutes = [
        day_minutes // period_count
        for day_minutes in (MINUTES_PER_DAY, MINUTES_PER_DAY + 60)
        if day_minutes % period_count == 0
    ]
    period_minutes = config.interval_minutes or next(
        (minutes for minutes in candidate_minutes if MINUTES_PER_DAY % minutes == 0), None
    )
    if period_minutes is None:
        raise InputError(
            f"{period_count} interval columns do not divide a day evenly. Set `interval_minutes`.",
            table.raw_table.header_line,
            code="unsupported_interval",
        )
    labels = {index: str(period) for index, period in periods.items()}
    rows = _unpivot_columns(table, labels, "period").filter(has_value)
    return _build_long_table(rows, table, config, period_minutes, min(1, *periods.values()))


def _find_period_columns(table: MappedTable) -> dict[int, int]:
    """Return period numbers by column index, for headers such as H1 to H24."""
    matches = _match_headers(table, NUMBER_HEADER)
    prefixes = [match[1].lower() for match in matches.values()]
    series_prefixes = {prefix for prefix in prefixes if prefixes.count(prefix) >= 4}
    if len(series_prefixes) != 1:
        raise InputError(
            "expected one series of interval columns, named by time (00:30) or by number (1, H1), "
            f"but found {len(series_prefixes)}.",
            table.raw_table.header_line,
            code="missing_column",
        )
    return {
        index: int(match[2])
        for index, match in matches.items()
        if match[1].lower() in series_prefixes
    }
