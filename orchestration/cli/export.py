"""`meterhouse export`: copy published tables to CSV, Parquet, xlsx or DuckDB."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import duckdb
import polars as pl
import xlsxwriter

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.api import Study
from meterhouse.orchestration.storage.sql import (
    COMPATIBLE_STORAGE,
    connect_duckdb,
    escape_formulas,
    find_tables,
    quote_identifier,
    quote_literal,
    quote_table_name,
)

FILE_FORMATS = ("csv", "parquet", "xlsx", "duckdb")
MAX_SHEET_ROWS = 1_048_575
HOURLY_RESULT_TABLES = (
    "results.counterfactual_hourly",
    "results.counterfactual_backtest",
    "results.severity_next_hour",
)
"""Omitted from a workbook by default, because of their size."""


def export_tables(
    study: Study, target: Path, file_format: str | None, patterns: Sequence[str]
) -> None:
    """Write the tables or schemas in `patterns` to `target`, which appears atomically."""
    file_format = file_format or target.suffix.removeprefix(".").lower()
    if file_format not in FILE_FORMATS:
        raise UserError(f"Choose a --format: {', '.join(FILE_FORMATS)}.", code="invalid_argument")
    if target.exists():
        raise UserError(f"{target} already exists. Choose a new name.", code="target_exists")
    target.parent.mkdir(parents=True, exist_ok=True)
    with study.connect() as database, tempfile.TemporaryDirectory(dir=target.parent) as directory:
        matches = (
            name for pattern in patterns or ["results"] for name in find_tables(database, pattern)
        )
        omitted = HOURLY_RESULT_TABLES if file_format == "xlsx" and not patterns else ()
        tables = {
            name: database.sql(f"from {quote_table_name(name)}")
            for name in matches
            if name not in omitted
        }
        temporary_path = Path(directory) / "export"
        if file_format == "xlsx":
            _write_workbook(tables, temporary_path)
        elif file_format == "duckdb":
            _write_database(study.paths.warehouse, list(tables), temporary_path)
        else:
            temporary_path.mkdir()
            for name, rows in tables.items():
                file = str(temporary_path / f"{name}.{file_format}")
                if file_format == "csv":
                    escape_formulas(rows).to_csv(file)
                else:
                    rows.to_parquet(file)
        temporary_path.rename(target)
    print(f"Exported {len(tables)} table(s) to {target}.")


def _write_workbook(tables: dict[str, duckdb.DuckDBPyRelation], file: Path) -> None:
    for name, rows in tables.items():
        if len(rows) > MAX_SHEET_ROWS:
            raise UserError(
                f"{name} has more than {MAX_SHEET_ROWS:,} rows, the limit of a sheet. Select "
                "tables with --table, or use CSV.",
                code="table_too_large",
            )
    options = {"strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(file, options) as workbook:
        for name, rows in tables.items():
            sheet = workbook.add_worksheet(name.split(".")[1][:31])  # Excel's length limit
            sheet.add_write_handler(str, lambda worksheet, *cell: worksheet.write_string(*cell))
            rows.pl().write_excel(
                workbook, sheet, dtype_formats={pl.Float64: "General", pl.Float32: "General"}
            )


def _write_database(warehouse_file: Path, table_names: list[str], file: Path) -> None:
    """Copy tables and comments. Views become tables, so that `file` is self-contained."""
    with connect_duckdb(file, **COMPATIBLE_STORAGE) as database:
        database.execute(f"attach {quote_literal(str(warehouse_file))} as published (read_only)")
        for name in table_names:
            relation = quote_table_name(name)
            database.execute(f"create schema if not exists {quote_identifier(name.split('.')[0])}")
            database.execute(f"create table {relation} as from published.{relation}")
        comments = database.execute(
            """
            select schema_name || '.' || table_name as name, column_name, comment
            from (
                from duckdb_tables()
                union all by name select *, view_name as table_name from duckdb_views()
                union all by name from duckdb_columns()
            )
            where database_name = 'published' and name in $names and comment is not null
            """,
            {"names": table_names},
        ).fetchall()
        for name, column, comment in comments:
            relation = quote_table_name(name)
            target = (
                f"column {relation}.{quote_identifier(column)}" if column else f"table {relation}"
            )
            database.execute(f"comment on {target} is {quote_literal(comment)}")
