"""Reader of meter attributes."""

import polars as pl

from meterhouse.orchestration.config.reference_data import MetersConfig
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.layouts import TOTAL_LABELS
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, trim_text
from meterhouse.orchestration.ingest.reference_data.table_reader import (
    parse_value_columns,
    read_selected_rows,
    rename_unmapped_columns,
)

NUMERIC_COLUMNS = ("floor_area_m2", "occupants")


def read_meters(file: InputFile, config: MetersConfig) -> pl.DataFrame:
    """Return one row for each meter and attribute, with the value as text."""
    rows, table = read_selected_rows(file, config)
    rows = parse_value_columns(rename_unmapped_columns(rows, table), NUMERIC_COLUMNS, config, table)
    has_total_label = pl.col("meter_id").str.to_lowercase().is_in(TOTAL_LABELS)
    is_sum = pl.any_horizontal(
        (2 * pl.col(name) - pl.sum(name)).abs() < 1e-6 * pl.sum(name) for name in NUMERIC_COLUMNS
    )
    validate_rows(
        rows,
        has_total_label & is_sum,
        '"{meter_id}" is the sum of the other rows. Remove its row.',
        code="double_counted_total",
    )
    for name in NUMERIC_COLUMNS:
        validate_rows(
            rows,
            pl.col(name) < 0,
            f"{name} cannot be {{{name}:g}}. List missing-value codes under `missing`.",
            code="invalid_value",
        )
    cells = rows.select("line", trim_text(pl.exclude("line")).str.normalize("NFC").name.keep())
    return cells.unpivot(index=["line", "meter_id"], variable_name="attribute")
