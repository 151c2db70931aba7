"""Inference of the values' unit, commodity and decimal separator, and of cumulative registers."""

import re
from pathlib import Path

import polars as pl

from meterhouse.orchestration.config.readings import COMMODITIES, UNITS
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.numbers import infer_decimal_separator
from meterhouse.orchestration.ingest.parsers.raw_table import normalize_name
from meterhouse.orchestration.ingest.schema_inference.column_roles import ColumnRoles
from meterhouse.orchestration.ingest.schema_inference.inferred_config import (
    InferredConfig,
    format_names,
)
from meterhouse.orchestration.ingest.schema_inference.table_sample import (
    TableSample,
    split_identifier,
)

UNITS_BY_ALIAS = {name.lower(): name for name in UNITS} | {
    "therms": "therm",
    "litres": "L",
    "liters": "L",
    "m\u00b3": "m3",
    "m\u00b3/h": "m3/h",
}
UNIT_PATTERN = re.compile(
    rf"(?<![a-z\d/])({'|'.join(sorted(UNITS_BY_ALIAS, key=len, reverse=True))})(?![a-z\d])"
)
OPTIONS_BY_HEADER = {"unit": "unit", "units": "unit", "uom": "unit", "commodity": "commodity"}
MIN_MONOTONIC_STEPS = 5


def infer_value_options(
    table: TableSample, roles: ColumnRoles, path: Path, inferred: InferredConfig
) -> None:
    """Add the value options to `inferred`. Words in `path` are hints for the commodity."""
    metadata = _read_metadata_columns(table, inferred)
    unit = _infer_unit(metadata.get("unit"), roles, inferred)
    _infer_commodity(metadata.get("commodity", "").lower(), unit, roles, path, inferred)
    _infer_decimal_option(table, roles, inferred)
    if roles.layout == "interval_columns":
        return
    values = roles.value_columns[0].parse_numbers()
    if not UNITS[unit].is_rate and _is_monotonic(values, roles):
        warning = "the values only increase, so they are assumed to be a cumulative register."
        inferred.set_option("cumulative", True, warning)
    elif zero_count := (values == 0).sum():
        inferred.add_choice(
            "missing",
            [[0]],
            f"{zero_count:,} of the first {len(values):,} values are 0. Set `missing` if 0 means "
            "no reading.",
        )


def _read_metadata_columns(table: TableSample, inferred: InferredConfig) -> dict[str, str]:
    """Return the first value of any unit and commodity columns. If they vary, set `where`."""
    columns = {
        option: column
        for column in table.columns
        if (option := OPTIONS_BY_HEADER.get(normalize_name(column.header)))
        and column.content_type == "text"
    }
    if not columns:
        return {}
    combinations = (
        table.raw_table.rows.select(column.expression.alias(key) for key, column in columns.items())
        .drop_nulls()
        .unique(maintain_order=True)
        .collect()
        .select(pl.all().cast(pl.String).str.strip_chars())
    )
    if combinations.is_empty():
        return {}
    first_values = combinations.row(0, named=True)
    if len(combinations) > 1:
        names = format_names([" ".join(row) for row in combinations.rows()])
        inferred.set_option(
            "where",
            {column.header: first_values[key] for key, column in columns.items()},
            f"the file mixes {names}. Each needs a separate block.",
        )
    return first_values


def _infer_unit(column_unit: str | None, roles: ColumnRoles, inferred: InferredConfig) -> str:
    """Set and return the unit, from a unit column's value or else from the value headers."""
    if column_unit is None:
        header_units = {_find_header_unit(column.header) for column in roles.value_columns} - {None}
        unit = header_units.pop() if len(header_units) == 1 else None
        reason = "the unit is not stated"
    else:
        unit = UNITS_BY_ALIAS.get(column_unit.lower())
        reason = f'"{column_unit}" is not a supported unit'
    warning = "" if unit else f"{reason}. Choose from {', '.join(UNITS)}."
    unit = unit or "kWh"
    inferred.set_option("unit", unit, warning)
    return unit


def _find_header_unit(header: str) -> str | None:
    """Return the last unit in `header`. A single W or L is a unit only in brackets."""
    text = header.lower().replace("]", ")")
    aliases = [
        alias for alias in UNIT_PATTERN.findall(text) if len(alias) > 1 or f"{alias})" in text
    ]
    return UNITS_BY_ALIAS[aliases[-1]] if aliases else None


def _infer_commodity(
    column_commodity: str, unit: str, roles: ColumnRoles, path: Path, inferred: InferredConfig
) -> None:
    is_volume = UNITS[unit].is_volume
    incompatible = ("electricity", "heat") if is_volume else ("water",)
    candidates = [name for name in COMMODITIES if name not in incompatible]
    if column_commodity in candidates:
        commodity, warning = column_commodity, ""
    else:
        hints = split_identifier(f"{roles.value_columns[0].header} {path.parent.name} {path.name}")
        matches = (
            name for name in candidates if re.search(rf"\b{split_identifier(name)}\b", hints)
        )
        default = "water" if is_volume else "gas" if unit == "therm" else candidates[0]
        commodity = next(matches, default)
        warning = f"the commodity is a guess. Choose from {', '.join(candidates)}."
    inferred.set_option("commodity", commodity, warning)
    if commodity == "gas" and is_volume:
        warning = "gas by volume requires the calorific value from its bill."
        inferred.add_choice("kwh_per_m3", [10.7], warning)


def _infer_decimal_option(table: TableSample, roles: ColumnRoles, inferred: InferredConfig) -> None:
    text = pl.concat(column.values.rename("text") for column in roles.value_columns)
    cells = text.to_frame().with_row_index("line").lazy()
    try:
        if infer_decimal_separator(cells, table.raw_table.delimiter) == ",":
            inferred.set_option("decimal", ",")
    except InputError as error:
        inferred.add_choice("decimal", [".", ","], str(error))


def _is_monotonic(values: pl.Series, roles: ColumnRoles) -> bool:
    """Return whether each meter's `values` increase, or decrease as in a newest-first file."""
    keys = [column.values for column in (roles.meter_column, roles.channel_column) if column]
    rows = pl.DataFrame([values.rename("value"), *keys]).drop_nulls("value")
    step = pl.col("value").diff()
    steps = rows.select(step.over([key.name for key in keys]) if keys else step).to_series()
    minority_count, majority_count = sorted([int((steps > 0).sum()), int((steps < 0).sum())])
    return majority_count >= MIN_MONOTONIC_STEPS and minority_count <= 0.02 * majority_count
