"""DuckDB connections, and escaping for SQL that cannot take parameters."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.paths import StudyPaths

if TYPE_CHECKING:
    import polars as pl

OFFLINE_CONFIG = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
COMPATIBLE_STORAGE: dict[str, Any] = {"storage_compatibility_version": "v1.0.0"}


def connect_duckdb(
    path: Path | str, read_only: bool = False, **config: Any
) -> duckdb.DuckDBPyConnection:
    """Open the database at `path`, with extension downloads disabled."""
    return duckdb.connect(str(path), read_only, {**OFFLINE_CONFIG, **config})


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_table_name(qualified_name: str) -> str:
    """Quote both parts of "schema.table"."""
    return ".".join(map(quote_identifier, qualified_name.split(".", 1)))


def build_parquet_scan(paths: Iterable[Path]) -> str:
    """Return a table function that reads exactly `paths`, with glob characters escaped."""
    literals = ", ".join(quote_literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{literals}], hive_partitioning = false)"


def escape_formulas(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Prefix an apostrophe to text in `rows` that a spreadsheet would evaluate as a formula."""
    projections = []
    for position, (name, dtype) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        cell = f"#{position}"
        if dtype.id == "varchar":
            is_formula = (
                f"regexp_matches({cell}, '^[-=+@\\t\\r]') and try_cast({cell} as double) is null"
            )
            cell = f"if({is_formula}, '''' || {cell}, {cell})"
        projections.append(f"{cell} as {quote_identifier(name)}")
    return rows.project(", ".join(projections))


def read_publication_record(warehouse_file: Path) -> tuple[str, str] | None:
    """Return the study directory and the version that `warehouse_file` was published with.

    Returns None if it is missing, corrupt, or locked by a read-write connection.
    """
    try:
        with connect_duckdb(warehouse_file, read_only=True) as database:
            return database.execute("select study_folder, version from main.about").fetchone()
    except duckdb.Error:
        return None


def connect_to_warehouse(paths: StudyPaths) -> duckdb.DuckDBPyConnection:
    """Open the published database read-only."""
    if not paths.warehouse.exists():
        raise UserError(
            f"{paths.directory} has no results yet. Create them with `meterhouse run`.",
            code="no_results",
        )
    # DuckDB shares one instance for each path in a process, which would serve a replaced file.
    database = connect_duckdb(":memory:")
    database.execute(
        f"attach {quote_literal(str(paths.warehouse))} as warehouse (read_only); use warehouse"
    )
    return database


def find_tables(database: duckdb.DuckDBPyConnection, pattern: str) -> list[str]:
    """Return the qualified names that `pattern` matches: a schema, a table, or "schema.table"."""
    tables = database.sql("select schema, name from (show all tables) where schema <> 'main'")
    matches = [
        f"{schema}.{name}"
        for schema, name in tables.fetchall()
        if pattern in (schema, name, f"{schema}.{name}")
    ]
    if not matches:
        raise UserError(
            f'There is no table "{pattern}". The query `show all tables` lists them.',
            code="unknown_table",
        )
    return matches


def read_published_table(paths: StudyPaths, table_name: str) -> pl.DataFrame:
    """Return the published table `table_name`. Its schema may be omitted if that is unambiguous."""
    with connect_to_warehouse(paths) as database:
        matches = find_tables(database, table_name)
        if len(matches) > 1:
            raise UserError(
                f'"{table_name}" is ambiguous. Choose from {", ".join(matches)}.',
                code="unknown_table",
            )
        return database.sql(f"from {quote_table_name(matches[0])}").pl()
