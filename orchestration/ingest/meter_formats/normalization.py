"""Steps common to the named formats: row selection, unit conversion and meter id override."""

from collections.abc import Sequence

import polars as pl

from meterhouse.orchestration.config.readings import EXPORT_COMMODITY, UNITS, ReadingsConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import matches_any
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.layouts import LongTable
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, trim_text

M3_PER_CUBIC_FOOT = 0.028316846592
KWH_PER_UNIT = {
    name.lower(): float(unit.scale)
    for name, unit in UNITS.items()
    if not (unit.is_rate or unit.is_volume)
} | {"therms": UNITS["therm"].scale, "j": 1 / 3.6e6, "btu": UNITS["therm"].scale / 1e5}
M3_PER_UNIT = {
    "m3": 1.0,
    "l": 1e-3,
    "gal": 0.003785411784,
    "gallons": 0.003785411784,
    "ft3": M3_PER_CUBIC_FOOT,
    "cf": M3_PER_CUBIC_FOOT,
    "ccf": 100 * M3_PER_CUBIC_FOOT,
    "hcf": 100 * M3_PER_CUBIC_FOOT,
}
OUTPUT_COLUMNS = (
    "line",
    "cell",
    "meter_id",
    "commodity",
    "timestamp",
    "interval_minutes",
    "value",
    "is_selected",
)


def build_where_filter(config: ReadingsConfig, field_names: Sequence[str]) -> pl.Expr:
    """Return the `where` predicate of a headerless format, whose valid keys are `field_names`."""
    if invalid_keys := [key for key in config.where if key not in field_names]:
        raise InputError(
            f'`where` accepts {" or ".join(field_names)} for this format, not "{invalid_keys[0]}".',
            code="invalid_config",
        )
    predicates = (matches_any(pl.col(key), values) for key, values in config.where.items())
    return pl.all_horizontal(pl.lit(True), *predicates)


def convert_units(rows: pl.DataFrame, config: ReadingsConfig, gas_filter: str = "") -> pl.DataFrame:
    """Convert `value` from its `unit` to kWh or m3.

    `gas_filter` is the `where` entry that selects gas in this format, for error messages.
    """
    unit, scales = pl.col("unit"), KWH_PER_UNIT | M3_PER_UNIT
    is_volume = unit.is_in(list(M3_PER_UNIT))
    is_water, is_gas = pl.col("commodity") == "water", pl.col("commodity") == "gas"
    is_compatible = pl.when(is_volume).then(is_water | is_gas).otherwise(~is_water)
    selected_rows = rows.filter("is_selected")
    validate_rows(
        selected_rows,
        ~unit.is_in(list(scales)).fill_null(False) | ~is_compatible,
        '{commodity} cannot be in "{unit}".',
        code="invalid_unit",
    )
    # dbt applies the calorific value to every row of the file version.
    if config.kwh_per_m3:
        validate_rows(
            selected_rows,
            ~(is_gas & is_volume),
            "`kwh_per_m3` is only for gas by volume, and this is {commodity} in {unit}. Remove "
            f"it, or read the gas in a separate block with where = {{{{ {gas_filter} }}}}.",
            code="invalid_unit",
        )
    else:
        validate_rows(
            selected_rows,
            is_gas & is_volume,
            "gas in {unit} requires a calorific value. Set kwh_per_m3 = 10.7, or the value on "
            "the bill.",
            code="invalid_unit",
        )
    scale = unit.replace_strict(scales, default=1.0, return_dtype=pl.Float64)
    return rows.with_columns((pl.col("value") * scale).round(9))


def collect_nonempty_rows(rows: pl.LazyFrame, *column_names: str) -> pl.DataFrame:
    """Return the rows with a value in any of `column_names`. Raise if there are none."""
    has_value = pl.any_horizontal(trim_text(pl.col(*column_names)).is_not_null())
    nonempty_rows = rows.filter(has_value).collect()
    if nonempty_rows.is_empty():
        message = "the file has no readings. Download it again, or remove it."
        raise InputError(message, code="empty_file")
    return nonempty_rows


def override_meter_id(rows: pl.DataFrame, file: InputFile) -> pl.DataFrame:
    """Apply a `meter_id` from the config or path. It requires one meter for each service."""
    if meter_id := file.constant_columns.get("meter_id"):
        service = pl.col("commodity").replace(EXPORT_COMMODITY, "electricity")
        validate_rows(
            rows.filter("is_selected"),
            pl.col("meter_id") != pl.col("meter_id").first().over(service),
            "meter {meter_id} is a second meter in this file, so the block's `meter_id` is "
            "ambiguous. Remove `meter_id`, or select one meter with `where`.",
            code="invalid_id",
        )
        rows = rows.with_columns(meter_id=pl.lit(meter_id))
    return rows


def build_long_table(rows: pl.DataFrame, file: InputFile) -> LongTable:
    """Return the `OUTPUT_COLUMNS` of `rows`, with any configured meter id applied."""
    return LongTable(override_meter_id(rows, file).select(*OUTPUT_COLUMNS).lazy())
