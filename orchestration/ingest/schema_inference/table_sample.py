"""Sampling a table of unknown layout: header detection and each column's content type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from meterhouse.orchestration.config.readings import ReadingsConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.numbers import is_blank, parse_formatted_number
from meterhouse.orchestration.ingest.parsers.raw_table import (
    WORKBOOK_SUFFIXES,
    InputFile,
    RawTable,
    open_raw_table,
    open_workbook,
    trim_text,
)
from meterhouse.orchestration.ingest.parsers.timestamps import parse_timestamps
from meterhouse.orchestration.ingest.schema_inference.inferred_config import (
    InferredConfig,
    format_names,
)

type ContentType = Literal["timestamp", "date", "time", "number", "text", "empty"]

SAMPLE_CELLS = 500_000
TYPE_SAMPLE_SIZE = 200
MIN_MATCH_SHARE = 0.8
DATE_ORDERS = ["day_first", "month_first"]
TIME_KEYWORDS = (
    r"date|time|stamp|\bday\b|\bts\b|\bdt\b|fecha|\bdata\b|datum|zeit|giorno|start|\bend"
)
NUMBER_PATTERN = r"^[-+(\u2212]?[\d.,' \u00a0]*\d[.,]?(?:[eE][-+]?\d+)?[-)]?$"
DOTTED_DATE_PATTERN = r"^\d\d?\.\d\d?\.\d+$"
TIME_OF_DAY_PATTERN = r"(?i)^\d\d?:\d\d(?::\d\d)?\s*(?:[ap]m)?$"
DATE_PATTERN = re.compile(r"\d[-/.]\d\d?[-/.]\d")


def split_identifier(name: str) -> str:
    """Return `name` as lower-case words: `MeterID` and `meter_id` both give `meter id`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.sub(r"[\W_]+", " ", spaced).strip().lower()


@dataclass(frozen=True, eq=False)
class ColumnSample:
    """The first cells of one column, as text."""

    header: str
    content_type: ContentType
    values: pl.Series
    """Named as the column is in `RawTable.rows`."""

    @property
    def expression(self) -> pl.Expr:
        return pl.col(self.values.name)

    def matches_header(self, pattern: str) -> bool:
        """Return whether regex `pattern` occurs in the words of the header."""
        return re.search(pattern, split_identifier(self.header)) is not None

    def list_distinct_values(self) -> list[str]:
        return self.values.drop_nulls().unique(maintain_order=True).to_list()

    def parse_numbers(self) -> pl.Series:
        """Parse with either decimal separator, which is accurate enough for comparisons."""
        number = pl.coalesce(
            parse_formatted_number(self.expression, "."),
            parse_formatted_number(self.expression, ","),
        )
        return self.values.to_frame().select(number).to_series()


@dataclass(frozen=True)
class TableSample:
    """A raw table, and a sample of each column that has a header."""

    raw_table: RawTable
    columns: list[ColumnSample]


def sample_table(file: InputFile, inferred: InferredConfig) -> TableSample:
    """Locate the header of `file` and sample its columns. Findings are added to `inferred`."""
    if file.path.suffix.lower() in WORKBOOK_SUFFIXES:
        _select_sheet(file, inferred)
    table = open_raw_table(file, ReadingsConfig(**inferred.options), _score_header)
    headers = {f"column_{index}": header for index, header in enumerate(table.header) if header}
    if len(headers) < 2:
        message = "the file has no header with at least two columns, a timestamp and a value."
        raise InputError(message, code="missing_column")
    if any(DATE_PATTERN.search(header) for header in headers.values()):
        raise InputError(
            "the first row contains a date. The file needs a header row, with dates in a column.",
            table.header_line,
            code="missing_column",
        )
    cells = table.rows.select(trim_text(pl.col(name)).alias(name) for name in headers)
    sample = cells.head(max(500, SAMPLE_CELLS // len(headers))).collect()
    sample = sample.filter(pl.any_horizontal(pl.all().is_not_null()))
    if sample.is_empty():
        raise InputError("the file has a header and no rows.", code="empty_file")
    row_count = table.rows.select(pl.len()).collect(engine="streaming").item()
    description = f"{row_count:,} rows"
    if table.delimiter:
        description += f', delimited by "{table.delimiter}"'.replace("\t", "tab")
    if table.header_line:
        description += f", with a header on line {table.header_line}"
    inferred.add_observation(f"{description}: {format_names(list(headers.values()), 12)}.")
    columns = [
        ColumnSample(header, _infer_content_type(header, sample[name]), sample[name])
        for name, header in headers.items()
    ]
    return TableSample(table, columns)


def _score_header(cells: Sequence[str]) -> float:
    """Score a row by its non-empty cells, with bonuses for no date and for a time keyword."""
    nonempty_cells = [cell for cell in cells if cell.strip()]
    has_keyword = any(re.search(TIME_KEYWORDS, split_identifier(cell)) for cell in nonempty_cells)
    has_date = any(DATE_PATTERN.search(cell) for cell in nonempty_cells)
    bonus = 1.5 * (not has_date) + 0.25 * has_keyword
    return len(nonempty_cells) + (bonus if len(nonempty_cells) > 1 else 0)


def _select_sheet(file: InputFile, inferred: InferredConfig) -> None:
    with open_workbook(file.path) as workbook:
        if len(names := workbook.sheet_names) > 1:
            inferred.set_option(
                "sheet",
                max(names, key=lambda name: workbook.load_sheet(name).total_height),
                f"this is the longest of the sheets {format_names(names)}. Each needs a block.",
            )


def _infer_content_type(header: str, values: pl.Series) -> ContentType:
    rows = values.unique(maintain_order=True).to_frame("timestamp")
    rows = rows.remove(is_blank(pl.col("timestamp"))).head(TYPE_SAMPLE_SIZE).with_row_index("line")
    text, min_match_count = rows["timestamp"], MIN_MATCH_SHARE * len(rows)
    if text.is_empty():
        return "empty"
    if text.str.contains(TIME_OF_DAY_PATTERN).sum() >= min_match_count:
        return "time"
    is_number = text.str.contains(NUMBER_PATTERN) & ~text.str.contains(DOTTED_DATE_PATTERN)
    is_numeric = is_number.sum() >= min_match_count
    if is_numeric and not re.search(TIME_KEYWORDS, split_identifier(header)):
        return "number"
    for date_order in DATE_ORDERS:
        try:
            config = ReadingsConfig(path="unused", date_order=date_order)
            timestamps = parse_timestamps(rows, config)["stamp"]
        except InputError:
            continue
        if timestamps.count() >= min_match_count:
            return "date" if (timestamps == timestamps.dt.truncate("1d")).all() else "timestamp"
    return "number" if is_numeric else "text"
