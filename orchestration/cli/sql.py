"""`meterhouse sql`: run a query on the published tables."""

import csv
import sys

import duckdb

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.api import Study
from meterhouse.orchestration.storage.sql import escape_formulas

MAX_TERMINAL_ROWS = 100


def print_rows(rows: duckdb.DuckDBPyRelation) -> None:
    """Print `rows` as a table on a terminal, and otherwise as CSV."""
    if sys.stdout.isatty():
        rows.show(max_rows=MAX_TERMINAL_ROWS)
        return
    casts = (f"cast(#{position} as varchar)" for position in range(1, len(rows.columns) + 1))
    text_rows = escape_formulas(rows).project(", ".join(casts)).iter_rows()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(rows.columns)
    writer.writerows(text_rows)


def print_query_result(study: Study, query: str) -> None:
    try:
        with study.connect() as database:
            if (rows := database.sql(query)) is not None:
                print_rows(rows)
    except duckdb.Error as error:
        raise UserError(str(error), code="invalid_sql") from None
