"""Mapping a file's columns to standard names, row selection, and parsing of ids."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from meterhouse.orchestration.config.source import SourceConfig
from meterhouse.orchestration.ingest.parsers.raw_table import (
    InputFile,
    RawTable,
    read_raw_table,
    trim_text,
)


@dataclass(frozen=True)
class MappedTable:
    """A raw table whose mapped columns have standard names."""

    rows: pl.LazyFrame
    """Columns `line`, `is_selected` (the `where` filter), and the mapped and unmapped columns."""
    raw_table: RawTable
    unmapped_columns: dict[int, str]
    """Header names by column index. In `rows`, each is named `column_{index}`."""


def add_default_columns[ConfigType: SourceConfig](
    config: ConfigType, **columns: str | tuple[str, ...]
) -> ConfigType:
    """Return `config` with a format's column mapping added. `config.columns` takes precedence."""
    defaults = {
        name: (headers,) if isinstance(headers, str) else headers
        for name, headers in columns.items()
    }
    return config.model_copy(update={"columns": defaults | config.columns})


def map_columns(
    file: InputFile, config: SourceConfig, required: Sequence[str], optional: Sequence[str] = ()
) -> MappedTable:
    """Read `file` and rename its columns to the standard names `required` and `optional`."""
    mapping = {name: (name,) for name in [*required, *optional]} | config.columns
    mapping = {
        name: headers for name, headers in mapping.items() if name not in file.constant_columns
    }
    required_headers = [
        header
        for name, headers in mapping.items()
        if name in required or name in config.columns
        for header in headers
    ]
    table = read_raw_table(file, config, [*required_headers, *config.where])
    mapping = {
        name: headers
        for name, headers in mapping.items()
        if table.find_column(headers[0]) is not None
    }
    mapped_indices = {
        table.find_column(header)
        for headers in (*mapping.values(), file.constant_columns)
        for header in headers
    }
    unmapped_columns = {
        index: header for index, header in enumerate(table.header) if index not in mapped_indices
    }
    is_selected = pl.all_horizontal(
        pl.lit(True),
        *(matches_any(table.get_column(name), values) for name, values in config.where.items()),
    )
    rows = table.rows.select(
        "line",
        *(f"column_{index}" for index in unmapped_columns),
        *(
            concatenate_columns([*map(table.get_column, headers)]).alias(name)
            for name, headers in mapping.items()
        ),
        *(pl.lit(str(value)).alias(name) for name, value in file.constant_columns.items()),
        is_selected=is_selected,
    )
    return MappedTable(rows, table, unmapped_columns)


def concatenate_columns(columns: Sequence[pl.Expr]) -> pl.Expr:
    """Join `columns`, such as a date and a time, with spaces. A single column is unchanged."""
    if len(columns) == 1:
        return columns[0]
    text = pl.concat_str(map(trim_text, columns), separator=" ")
    # A workbook's date includes the time 00:00, which the time column replaces.
    return text.str.replace(r"[ T]00:00(?::00(?:\.0+)?)? (\d)", " $1")


def matches_any(column: pl.Expr, values: Sequence[str]) -> pl.Expr:
    """Return whether `column` equals one of `values`, ignoring case and padding."""
    text = trim_text(column).fill_null("").str.to_lowercase()
    return text.is_in([value.strip().lower() for value in values])


def is_scientific_notation(column: pl.Expr) -> pl.Expr:
    """Return whether an id looks like 1.04437E+16, as when a spreadsheet has rounded it."""
    return column.str.contains(r"^\d[.,]\d+E\+\d+$")


def parse_id(column: pl.Expr) -> pl.Expr:
    """Return an id as text, without a spreadsheet's leading-zero escape: '0012 or ="0012"."""
    text = column.cast(pl.String).str.strip_chars().str.replace(r"""^(?:'|=")""", "")
    return trim_text(text).str.normalize("NFC")
