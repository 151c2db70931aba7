"""Reader of taxpayers and income by bracket: a plain table, or Italy's IRPEF open data."""

import re

import polars as pl

from meterhouse.orchestration.config.reference_data import IncomeConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import add_default_columns, parse_id
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, normalize_name
from meterhouse.orchestration.ingest.reference_data.table_reader import (
    parse_value_columns,
    read_selected_rows,
    restore_leading_zeros,
)

BRACKET_HEADER = re.compile(
    r"redditocomplessivo(?:da(?P<low>\d+)a(?P<high>\d+)|oltre(?P<over>\d+)|minoreougualeazero)"
    r"euro(?P<measure>frequenza|ammontare).*"
)
MIN_BRACKET_COUNT = 7


def read_income(file: InputFile, config: IncomeConfig) -> pl.DataFrame:
    """Return one row for each area, year and bracket."""
    if config.format:
        rows = _read_irpef(file, config)
    else:
        rows, table = read_selected_rows(file, config)
        rows = parse_value_columns(rows, ["year", "taxpayers", "total_income"], config, table)
    is_valid_year = pl.col("year").is_between(1900, 2100) & (pl.col("year") % 1 == 0)
    validate_rows(
        rows,
        ~is_valid_year.fill_null(False),
        "year must be an integer from 1900 to 2100.",
        code="invalid_value",
    )
    validate_rows(
        rows,
        pl.col("taxpayers") < 0,
        "taxpayers cannot be {taxpayers:g}. List missing-value codes under `missing`.",
        code="invalid_value",
    )
    return rows


def _read_irpef(file: InputFile, config: IncomeConfig) -> pl.DataFrame:
    """Unpivot a file with one row per municipality or postcode, and two columns per bracket."""
    has_custom_area_id = "area_id" in config.columns or "area_id" in file.constant_columns
    config = add_default_columns(
        config,
        area_id="Codice Istat Comune",
        year="Anno di imposta",
        total_taxpayers="Numero contribuenti",
    )
    rows, table = read_selected_rows(file, config, ["area_id", "year"])
    columns_by_bracket: dict[str, dict[str, str]] = {}
    for index, header in table.unmapped_columns.items():
        if match := BRACKET_HEADER.fullmatch(normalize_name(header)):
            columns = columns_by_bracket.setdefault(_format_bracket(match), {})
            columns[match["measure"]] = f"column_{index}"
    has_both_measures = all(len(columns) == 2 for columns in columns_by_bracket.values())
    if len(columns_by_bracket) < MIN_BRACKET_COUNT or not has_both_measures:
        raise InputError(
            'the Frequenza or Ammontare column of a "Reddito complessivo" bracket is missing.',
            table.raw_table.header_line,
            code="missing_column",
        )
    area_id, postcode_index = pl.col("area_id"), table.raw_table.find_column("CAP")
    if not has_custom_area_id and postcode_index is not None:
        area_id = restore_leading_zeros(parse_id(pl.col(f"column_{postcode_index}")), 5)
    elif not has_custom_area_id:
        area_id = restore_leading_zeros(area_id, 6)
    rows = pl.concat(
        rows.select(
            "line",
            "year",
            "total_taxpayers",
            area_id=area_id,
            bracket=pl.lit(bracket),
            taxpayers=pl.col(columns["frequenza"]).cast(pl.String),
            total_income=pl.col(columns["ammontare"]).cast(pl.String),
        )
        for bracket, columns in columns_by_bracket.items()
    )
    numeric_columns = ["year", "total_taxpayers", "taxpayers", "total_income"]
    rows = parse_value_columns(rows, numeric_columns, config, table)
    validate_rows(rows, pl.col("area_id").is_null(), "CAP is empty.", code="invalid_id")
    validate_rows(
        rows,
        pl.col("taxpayers").sum().over("line") > pl.col("total_taxpayers"),
        "the brackets sum to more than the row's {total_taxpayers:,.0f} taxpayers, so its columns "
        "may be misaligned.",
        code="invalid_value",
    )
    return rows.sort("line", maintain_order=True)


def _format_bracket(match: re.Match[str]) -> str:
    if match["high"]:
        return f"{match['low']} to {match['high']}"
    return f"over {match['over']}" if match["over"] else "0 or less"
