"""Reading a reference table into memory, and parsing its ids, numbers and timestamps."""

from collections.abc import Sequence

import polars as pl

from meterhouse.orchestration.config.reference_data import MetersConfig
from meterhouse.orchestration.config.source import SourceConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import (
    MappedTable,
    is_scientific_notation,
    map_columns,
    parse_id,
)
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows, validate_selection
from meterhouse.orchestration.ingest.parsers.layouts import TOTAL_LABELS
from meterhouse.orchestration.ingest.parsers.numbers import parse_number_columns
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, trim_text
from meterhouse.orchestration.ingest.parsers.timestamps import parse_timestamps

ID_COLUMNS = {"meter_id", "area_id", "bracket", "index", "component"}
MAX_FOOTNOTE_ROWS = 50


def read_selected_rows(
    file: InputFile, config: SourceConfig, required: Sequence[str] | None = None
) -> tuple[pl.DataFrame, MappedTable]:
    """Return the rows that `where` selects, and their table. Absent optional columns are NULL.

    `required` overrides `config.REQUIRED_COLUMNS`.
    """
    required = config.REQUIRED_COLUMNS if required is None else required
    optional = [name for name in config.OPTIONAL_COLUMNS if name != "period"]
    table = map_columns(file, config, required, optional)
    rows = table.rows.collect()
    generated_columns = ("line", "is_selected", *file.constant_columns)
    cells = [trim_text(pl.col(name)) for name in rows.columns if name not in generated_columns]
    rows = rows.filter(pl.any_horizontal(cell.is_not_null() for cell in cells))
    # A row with only an id is meaningful in a list of meters, or if the config sets attributes.
    allows_id_only_rows = isinstance(config, MetersConfig) and (
        len(cells) == 1 or bool(file.constant_columns)
    )
    rows = _remove_footnotes(rows, cells, allows_id_only_rows)
    validate_selection(rows["is_selected"])
    rows = _parse_id_columns(rows.filter("is_selected").drop("is_selected"), required)
    absent_columns = [name for name in optional if name not in rows.columns]
    return rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent_columns), table


def _remove_footnotes(
    rows: pl.DataFrame, cells: list[pl.Expr], allows_id_only_rows: bool
) -> pl.DataFrame:
    """Remove trailing rows that have a single cell of prose, such as "Source: billing system"."""
    first_cell = pl.coalesce(cells)
    # A row that uses another delimiter is a single cell too, but contains data.
    has_delimiter = first_cell.str.contains(r"[,;|]\S|\t")
    is_prose = first_cell.str.contains(r"\p{L}{2}.* | .*\p{L}{2}") & ~has_delimiter
    is_footnote = (pl.sum_horizontal(cell.is_not_null() for cell in cells) == 1) & is_prose
    footnote_count = (
        rows.tail(MAX_FOOTNOTE_ROWS).select(is_footnote.reverse().cum_min().sum()).item()
    )
    data_rows = rows.head(len(rows) - footnote_count)
    if data_rows.is_empty() or (allows_id_only_rows and data_rows.select(is_prose.any()).item()):
        return rows
    if allows_id_only_rows:
        validate_rows(
            rows.tail(footnote_count).with_columns(footnote=first_cell),
            pl.lit(True),
            '"{footnote}" could be a meter id or a footnote. Remove a footnote, or move a '
            "meter's row up.",
            code="invalid_id",
        )
    return data_rows


def _parse_id_columns(rows: pl.DataFrame, required: Sequence[str]) -> pl.DataFrame:
    for name in sorted(ID_COLUMNS & set(rows.columns)):
        column = pl.col(name)
        rows = rows.with_columns(parse_id(column).alias(name))
        if name in required:
            validate_rows(rows, column.is_null(), f"{name} is empty.", code="invalid_id")
        validate_rows(
            rows,
            is_scientific_notation(column),
            f'a spreadsheet has rounded {name} to "{{{name}}}". Export the file again with ids as '
            "text.",
            code="invalid_id",
        )
    for name in sorted({"area_id", "bracket"} & set(required)):
        column = pl.col(name)
        validate_rows(
            rows,
            column.str.to_lowercase().is_in(TOTAL_LABELS) & (column.n_unique() > 1),
            f'"{{{name}}}" is a total, and would count the other rows twice. Remove its row.',
            code="double_counted_total",
        )
    return rows


def parse_value_columns(
    rows: pl.DataFrame, column_names: Sequence[str], config: SourceConfig, table: MappedTable
) -> pl.DataFrame:
    """Convert `column_names` to Float64, applying the config's `decimal` and `missing`."""
    delimiter = table.raw_table.delimiter
    return parse_number_columns(rows, column_names, config.decimal, delimiter, config.missing)


def parse_timestamp_column(
    rows: pl.DataFrame, column_name: str, config: SourceConfig
) -> pl.DataFrame:
    """Rename `column_name` to `timestamp`, and add the columns of `parse_timestamps`."""
    rows = rows.rename({column_name: "timestamp"})
    timestamps = parse_timestamps(rows.group_by("timestamp").agg(pl.min("line")), config)
    rows = rows.join(
        timestamps.drop("line"), "timestamp", "left", nulls_equal=True, maintain_order="left"
    )
    validate_rows(
        rows,
        pl.col("stamp").is_null(),
        '"{timestamp}" is not a date. Set `timestamp_format`.',
        code="invalid_timestamp",
    )
    return rows


def convert_to_snake_case(header: str) -> str:
    """Return `header` in lower case, with underscores for whitespace."""
    return "_".join(header.lower().split())


def rename_unmapped_columns(rows: pl.DataFrame, table: MappedTable) -> pl.DataFrame:
    """Name each unmapped column after its header. Drop it if that name is empty or in use."""
    new_names = {
        f"column_{index}": name
        for index, header in table.unmapped_columns.items()
        if (name := convert_to_snake_case(header)) and name not in rows.columns
    }
    validate_unique_headers(list(new_names.values()), table.raw_table.header_line)
    return rows.rename(new_names).drop(r"^column_\d+$")


def validate_unique_headers(headers: list[str], line_number: int | None) -> None:
    """Raise InputError if a name occurs twice in `headers`."""
    if len(set(headers)) < len(headers):
        message = f'several columns are named "{max(headers, key=headers.count)}". Rename one.'
        raise InputError(message, line_number, code="duplicate_column")


def restore_leading_zeros(code: pl.Expr, *widths: int) -> pl.Expr:
    """Pad a code that a spreadsheet formatted as a number to the first of `widths` that fits."""
    has_grouping = code.str.contains(r"^\d{1,3}([,.\s]\d{3})+$")
    digits = pl.when(has_grouping).then(code.str.replace_all(r"\D", "")).otherwise(code)
    digits = digits.str.strip_suffix(".0")
    is_integer = digits.str.contains(r"^\d+$")
    padded_codes = (
        pl.when(is_integer & (digits.str.len_chars() <= width)).then(digits.str.zfill(width))
        for width in widths
    )
    return pl.coalesce(*padded_codes, code)
