"""Inference of a table's layout, and of its time, meter, channel and value columns."""

import re
from dataclasses import dataclass, field

import polars as pl

from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.layouts import (
    NUMBER_HEADER,
    TIME_HEADER,
    TOTAL_SAMPLE_ROWS,
    find_total_columns,
)
from meterhouse.orchestration.ingest.parsers.raw_table import normalize_name
from meterhouse.orchestration.ingest.schema_inference.inferred_config import (
    InferredConfig,
    format_names,
)
from meterhouse.orchestration.ingest.schema_inference.table_sample import ColumnSample, TableSample

# Regexes that are searched for in the words of a header.
START_KEYWORDS = r"start|begin|\bfrom\b|inizio"
END_KEYWORDS = r"\bend|\bto\b|until|\bfine\b|\bhe\b"
AUDIT_TIME_KEYWORDS = r"revis|updat|creat|modif|insert|load|export"
PERIOD_KEYWORDS = r"\b(hour|hr|he|hora|ora|stunde|period|periodo|interval|slot|half)\b"
CHANNEL_KEYWORDS = r"channel|direction|flow|type|register|suffix"
METER_KEYWORDS_BY_PRIORITY = (
    r"meter|\b(cups|nmi|pod|mpan|mprn|esiid|lclid|ean)\b|z.hler|contatore|serial",
    r"customer|consumer|household|account|premise|\b(site|building|home|device)\b",
    r"id\b",
)
VALUE_KEYWORDS = (
    r"value|wh\b|usage|consum|energ|load|demand|reading|volume|flow|power|verbrauch|\b[km]w\b"
)
PRIMARY_VALUE_KEYWORDS = r"\b(sum|total|general|import|delivered)\b"
SECONDARY_VALUE_KEYWORDS = r"\b(median|mean|avg|max|min|std|export|generation|received|reactive)\b"
NON_VALUE_KEYWORDS = (
    r"\b(count|key|id|index|flag|quality|status|cost|price|year|month|duration|interval|minutes"
    r"|temp|temperature|humidity)\b"
)

EXPORT_CHANNEL = re.compile(r"(?i)export|generat|surplus|received|feed.?in|^b\d$")
INTERVAL_COUNTS_PER_DAY = {
    *range(23, 26),
    *range(46, 51),
    *range(92, 101),
    144,
    150,
    288,
    300,
    1440,
}


@dataclass
class ColumnRoles:
    """A table's layout, and the columns that have each role in it."""

    time_columns: list[ColumnSample]
    layout: str = "long"
    period_column: ColumnSample | None = None
    meter_column: ColumnSample | None = None
    channel_column: ColumnSample | None = None
    value_columns: list[ColumnSample] = field(default_factory=list)

    @property
    def has_dates_only(self) -> bool:
        """Whether the time is one date column, or three columns of year, month and day."""
        return [column.content_type for column in self.time_columns] in (["date"], ["number"] * 3)


def assign_roles(table: TableSample, inferred: InferredConfig) -> ColumnRoles:
    """Return the roles of the columns of `table`. Warnings are added to `inferred`."""
    roles = ColumnRoles(_find_time_columns(table.columns, inferred))
    unassigned = [
        column
        for column in table.columns
        if column.content_type in ("number", "text", "empty") and column not in roles.time_columns
    ]
    if roles.has_dates_only and (interval_columns := _find_interval_columns(unassigned)):
        roles.layout, roles.value_columns = "interval_columns", interval_columns
    elif roles.has_dates_only:
        roles.period_column = next(filter(_is_period_column, unassigned), None)
    unassigned = _exclude_columns(unassigned, roles.period_column, *roles.value_columns)
    roles.channel_column = next(filter(_is_channel_column, unassigned), None)
    meter_candidates = _exclude_columns(unassigned, roles.channel_column)
    roles.meter_column = _find_meter_column(meter_candidates, roles, inferred)
    if not roles.value_columns:
        _assign_value_columns(_exclude_columns(unassigned, roles.meter_column), roles, inferred)
    return roles


def _exclude_columns(
    columns: list[ColumnSample], *excluded: ColumnSample | None
) -> list[ColumnSample]:
    return [column for column in columns if column not in excluded]


def _find_time_columns(columns: list[ColumnSample], inferred: InferredConfig) -> list[ColumnSample]:
    """Return a timestamp column, a date and any time column, or the components of a date."""

    def find_best_column(content_type: str) -> ColumnSample | None:
        return min(
            (column for column in columns if column.content_type == content_type),
            key=lambda column: (
                column.matches_header(AUDIT_TIME_KEYWORDS),
                column.matches_header(END_KEYWORDS),
            ),
            default=None,
        )

    timestamp, date, time = map(find_best_column, ("timestamp", "date", "time"))
    if timestamp and not (date and timestamp.matches_header(AUDIT_TIME_KEYWORDS)):
        return [timestamp]
    if date:
        return [date, time] if time else [date]
    columns_by_name = {normalize_name(column.header): column for column in columns}
    if {"year", "month", "day"} <= columns_by_name.keys():
        names = [
            name for name in ("year", "month", "day", "hour", "minute") if name in columns_by_name
        ]
        names = names if "minute" in names else names[:3]
        directives = ["%Y", "%m", "%d", "%H", "%M"][: len(names)]
        inferred.set_option("timestamp_format", " ".join(directives))
        return [columns_by_name[name] for name in names]
    raise InputError(
        f"none of the columns {format_names([column.header for column in columns])} contains "
        "recognisable dates. Write the block manually, with `columns` and `timestamp_format`.",
        code="missing_column",
    )


def _find_interval_columns(columns: list[ColumnSample]) -> list[ColumnSample]:
    """Return the columns named by time of day, or a consecutively numbered day of intervals."""
    time_columns = [column for column in columns if TIME_HEADER.fullmatch(column.header)]
    if len(time_columns) > 1:
        return time_columns
    series_by_prefix: dict[str, dict[int, ColumnSample]] = {}
    for column in columns:
        if match := NUMBER_HEADER.fullmatch(column.header):
            series_by_prefix.setdefault(match[1].lower(), {})[int(match[2])] = column
    for prefix, series in series_by_prefix.items():
        is_consecutive = min(series) <= 1 and max(series) - min(series) + 1 == len(series)
        has_meter_prefix = re.search("|".join(METER_KEYWORDS_BY_PRIORITY), prefix)
        if is_consecutive and len(series) in INTERVAL_COUNTS_PER_DAY and not has_meter_prefix:
            return list(series.values())
    return []


def _is_period_column(column: ColumnSample) -> bool:
    numbers = column.parse_numbers().drop_nulls()
    has_period_numbers = ((numbers % 1 == 0) & numbers.is_between(0, 1500)).all()
    return column.matches_header(PERIOD_KEYWORDS) and numbers.n_unique() > 1 and has_period_numbers


def _is_channel_column(column: ColumnSample) -> bool:
    channels = column.list_distinct_values()
    has_export = len(channels) <= 6 and any(map(EXPORT_CHANNEL.search, channels))
    return column.content_type == "text" and column.matches_header(CHANNEL_KEYWORDS) and has_export


def _find_meter_column(
    columns: list[ColumnSample], roles: ColumnRoles, inferred: InferredConfig
) -> ColumnSample | None:
    """Return the column that identifies the meter, by its header or else by row uniqueness."""

    def compute_duplicate_share(meter_column: ColumnSample | None) -> float:
        key_columns = [*roles.time_columns, roles.period_column, roles.channel_column, meter_column]
        keys = pl.DataFrame([column.values for column in key_columns if column])
        return 1 - keys.n_unique() / len(keys)

    has_unique_times = compute_duplicate_share(None) <= 0.01
    # A meter id is constant over many rows, which distinguishes it from a row number or a value.
    candidates = [
        column
        for column in columns
        if column.content_type != "empty"
        and not column.values.str.contains(r"^-?\d*[.,]\d*[1-9]\d*$").any()
        and (not has_unique_times or len(column.values.rle()) <= max(1, len(column.values) // 10))
    ]
    header_matches = [
        column
        for pattern in METER_KEYWORDS_BY_PRIORITY
        for column in candidates
        if column.matches_header(pattern)
        and (
            column.matches_header(r"\bid$")
            or not column.matches_header(rf"{VALUE_KEYWORDS}|type|status|quality")
        )
    ]
    are_all_numeric = all(column.content_type == "number" for column in header_matches)
    if len(header_matches) > 1 and are_all_numeric and has_unique_times:
        # Headers such as meter_1 and meter_2 indicate one value column for each meter.
        header_matches = [column for column in header_matches if column.matches_header("id$")]
    meter_column = min(
        header_matches, key=lambda column: round(compute_duplicate_share(column), 2), default=None
    )
    if meter_column is None and compute_duplicate_share(None) > 0.2:
        key_candidates = [
            column
            for column in candidates
            if compute_duplicate_share(column) < 0.05 and not column.matches_header(VALUE_KEYWORDS)
        ]
        meter_column = min(
            key_candidates, key=lambda column: column.values.n_unique(), default=None
        )
        if meter_column:
            inferred.add_warning(
                f'"{meter_column.header}" is assumed to be the meter id, because it makes rows '
                "unique."
            )
    if (duplicate_share := compute_duplicate_share(meter_column)) > 0.05:
        inferred.add_warning(
            f"{duplicate_share:.0%} of the sampled rows repeat a meter and timestamp. If they are "
            "other channels or meters, select rows with `where`, or they will conflict."
        )
    return meter_column


def _score_value_column(column: ColumnSample) -> int:
    is_primary = column.matches_header(PRIMARY_VALUE_KEYWORDS)
    is_secondary = column.matches_header(SECONDARY_VALUE_KEYWORDS)
    return column.matches_header(VALUE_KEYWORDS) * (4 + is_primary - 2 * is_secondary)


def _assign_value_columns(
    columns: list[ColumnSample], roles: ColumnRoles, inferred: InferredConfig
) -> None:
    """Set one value column in `roles` or, if there is one for each meter, all of them."""
    candidates = [
        column
        for column in columns
        if column.content_type != "text" and not column.matches_header(NON_VALUE_KEYWORDS)
    ]
    numeric_columns = [column for column in candidates if column.content_type == "number"]
    if not numeric_columns:
        message = "the file has no numeric column that could contain readings."
        raise InputError(message, code="missing_column")
    best_column = max(numeric_columns, key=_score_value_column)
    scores = [_score_value_column(column) for column in numeric_columns]
    is_tied = scores.count(max(scores)) > 1
    total_columns = _find_totals(numeric_columns)
    is_best_a_total = len(numeric_columns) > 2 and total_columns == [best_column]
    if roles.meter_column is None and (is_tied or is_best_a_total):
        roles.layout = "meter_columns"
        roles.value_columns = _exclude_columns(candidates, *total_columns)
        if total_columns:
            headers = format_names([column.header for column in total_columns])
            inferred.add_observation(f"{headers} is the sum of the other columns.")
        return
    roles.value_columns = [best_column]
    if other_columns := _exclude_columns(numeric_columns, best_column):
        inferred.add_warning(
            f'"{best_column.header}" is assumed to be the value, and not '
            f"{format_names([column.header for column in other_columns])}. A second channel needs "
            'a separate block, with channel = "export" or another `meter_id`.'
        )


def _find_totals(columns: list[ColumnSample]) -> list[ColumnSample]:
    sample = pl.DataFrame([column.parse_numbers().head(TOTAL_SAMPLE_ROWS) for column in columns])
    total_headers = find_total_columns(sample, [column.header for column in columns])
    return [column for column in columns if column.header in total_headers]
