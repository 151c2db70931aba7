"""Parsing of locale-formatted numbers. A file has one decimal separator."""

from collections.abc import Sequence
from typing import Literal

import polars as pl

from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.raw_table import trim_text

type DecimalSeparator = Literal[".", ","]

NULL_TOKENS = ["", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
MAX_MAGNITUDE = 1e15
SAMPLE_SIZE = 20_000
MAX_MINORITY_SEPARATOR_SHARE = 0.05

# Both are by separator. In a number such as 1,234 it may separate decimals or thousands.
_AMBIGUOUS_PATTERNS = {
    separator: rf"^[+-]?[1-9]\d{{0,2}}\{separator}\d{{3}}$" for separator in ".,"
}
_NUMBER_PATTERNS = {
    decimal: (
        rf"^[+-]?(?:\d*|[1-9]\d{{0,2}}(?:\{thousands}\d{{3}})+)(?:\{decimal}\d*)?"
        r"(?:[eE][+-]?\d+)?$"
    )
    for decimal, thousands in ((".", ","), (",", "."))
}


def _normalize_number_text(text: pl.Expr) -> pl.Expr:
    """Remove space and apostrophe digit grouping, and rewrite (1), 1- and U+2212 as -1."""
    return (
        trim_text(text)
        .str.normalize("NFKC")
        .str.replace("\u2212", "-", literal=True)
        .str.replace_all(r"\b[ '\u2019](\d{3})", "$1")
        .str.replace(r"^\((.+)\)$|^([^-]+)-$", "-$1$2")
    )


def is_blank(text: pl.Expr) -> pl.Expr:
    """Return whether `text` is NULL or one of `NULL_TOKENS`."""
    return trim_text(text).fill_null("").str.to_lowercase().is_in(NULL_TOKENS)


def widen_to_float64(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Cast a numeric `column`. Float32 is cast through text, so 0.1 is not 0.10000000149."""
    return (column.cast(pl.String) if dtype == pl.Float32 else column).cast(pl.Float64)


def cast_to_float(column: pl.Expr) -> pl.Expr:
    """Cast `column` to Float64. Invalid text, NaN and values over `MAX_MAGNITUDE` become NULL."""
    number = column.cast(pl.Float64, strict=False)
    return pl.when(number.abs() < MAX_MAGNITUDE).then(number)


def parse_plain_number(text: pl.Expr, decimal_separator: DecimalSeparator) -> pl.Expr:
    """Parse `text` on a fast path, which returns NULL for padding or thousands separators."""
    if decimal_separator == ",":
        text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return cast_to_float(text)


def parse_formatted_number(text: pl.Expr, decimal_separator: DecimalSeparator) -> pl.Expr:
    """Parse `text` in any supported format with `decimal_separator`. Other text becomes NULL."""
    normalized = _normalize_number_text(text)
    ungrouped = normalized.str.replace_all(
        "," if decimal_separator == "." else ".", "", literal=True
    )
    is_number = normalized.str.contains(_NUMBER_PATTERNS[decimal_separator])
    return pl.when(is_number).then(parse_plain_number(ungrouped, decimal_separator))


def infer_decimal_separator(cells: pl.LazyFrame, delimiter: str | None) -> DecimalSeparator:
    """Infer the decimal separator from the first `SAMPLE_SIZE` cells with a point or a comma.

    `cells` has the columns `text` and `line`. `delimiter` is the CSV file's, if any.
    """
    text = pl.col("text")
    sample = (
        cells.filter(text.str.contains("[.,]"))
        .head(SAMPLE_SIZE)
        .select("line", _normalize_number_text(text).alias("text"))
        .collect(engine="streaming")
    )
    is_valid = {separator: text.str.contains(_NUMBER_PATTERNS[separator]) for separator in ".,"}
    point_cells = sample.filter(is_valid["."] & ~is_valid[","])
    comma_cells = sample.filter(is_valid[","] & ~is_valid["."])
    # A small minority is rejected as invalid values. A large one would lose much of the file.
    minority = min(point_cells, comma_cells, key=len)
    if len(minority) > MAX_MINORITY_SEPARATOR_SHARE * (len(point_cells) + len(comma_cells)):
        raise InputError(
            f'"{point_cells["text"][0]}" has a decimal point and "{comma_cells["text"][0]}" a '
            'decimal comma. Correct the file, or set decimal = "." or "," to reject the other '
            "format.",
            minority["line"][0],
            code="ambiguous_decimal_separator",
        )
    if len(point_cells) or len(comma_cells):
        return "." if len(point_cells) > len(comma_cells) else ","
    # A semicolon delimiter suggests decimal commas, which makes a point ambiguous too.
    for separator in ",." if delimiter == ";" else ",":
        if len(ambiguous := sample.filter(text.str.contains(_AMBIGUOUS_PATTERNS[separator]))):
            raise InputError(
                f'in "{ambiguous["text"][0]}", "{separator}" could separate decimals or '
                'thousands. Set the decimal separator: decimal = "," or decimal = ".".',
                ambiguous["line"][0],
                code="ambiguous_decimal_separator",
            )
    return "."


def parse_number_columns(
    rows: pl.DataFrame,
    column_names: Sequence[str],
    decimal_separator: DecimalSeparator | None = ".",
    delimiter: str | None = None,
    missing_values: Sequence[float] = (),
) -> pl.DataFrame:
    """Convert `column_names` to Float64. A cell that is neither blank nor a number is an error.

    If `decimal_separator` is None, it is inferred. Numbers in `missing_values` become NULL.
    """
    text_columns = [name for name in column_names if not rows.schema[name].is_numeric()]
    rows = rows.cast(dict.fromkeys(text_columns, pl.String))
    # Weather has millions of cells but few distinct values, so each value is parsed once.
    distinct_cells = {name: rows.group_by(text=name).agg(pl.min("line")) for name in text_columns}
    if text_columns and not decimal_separator:
        cells = pl.concat(distinct_cells.values()).sort("line", maintain_order=True)
        decimal_separator = infer_decimal_separator(cells.lazy(), delimiter)
    number = pl.col("_number")
    is_missing = number.is_in([float(value) for value in missing_values])
    for name in column_names:
        column = pl.col(name)
        if name in distinct_cells:
            parsed = distinct_cells[name].select(
                "text", _number=parse_formatted_number(pl.col("text"), decimal_separator or ".")
            )
            rows = rows.join(
                parsed, left_on=name, right_on="text", how="left", maintain_order="left"
            )
        else:
            rows = rows.with_columns(
                _number=cast_to_float(widen_to_float64(column, rows.schema[name]))
            )
        unparsed_rows = rows.filter(number.is_null(), column.is_not_null())
        if len(invalid_rows := unparsed_rows.remove(is_blank(column))):
            raise InputError(
                f'{name} is "{invalid_rows[name][0]}", which is not a number. Correct or clear '
                "the cell.",
                invalid_rows["line"][0],
                code="invalid_number",
            )
        rows = rows.with_columns(pl.when(~is_missing).then(number).alias(name)).drop("_number")
    return rows
