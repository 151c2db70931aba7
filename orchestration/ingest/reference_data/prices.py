"""Readers of monthly prices, and of the contracts from which dbt computes each meter's price."""

import polars as pl

from meterhouse.orchestration.config.readings import UNITS
from meterhouse.orchestration.config.reference_data import (
    ContractsConfig,
    PricedConfig,
    PricesConfig,
)
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import add_default_columns
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.numbers import is_blank
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, trim_text
from meterhouse.orchestration.ingest.reference_data.table_reader import (
    parse_timestamp_column,
    parse_value_columns,
    read_selected_rows,
)

OPEN_END_SENTINEL = r"(?:^|[-/.])(?:9999|2999|2100)(?:$|[-/. T]|1231)"
CONTRACT_KEYS = ("meter_id", "first_day")


def read_prices(file: InputFile, config: PricesConfig) -> pl.DataFrame:
    """Return one row for each month and meter, index or component."""
    rows, table = read_selected_rows(file, config)
    first_day_text = (
        trim_text(pl.col("month"))
        .str.replace(r"^(\d{4})(?:[-/.](\d\d?)|(\d\d))$", "$1-$2$3-01")
        .str.replace(r"^(\d\d?)[-/.](\d{4})$", "$2-$1-01")
        .str.replace(r"^([A-Za-z]+[- ]\d+)$", "1 $1")
    )
    rows = parse_value_columns(
        rows.with_columns(month=first_day_text), ["price_per_kwh"], config, table
    )
    validate_rows(
        rows,
        pl.col("meter_id").is_not_null() & pl.col("index").is_not_null(),
        'the row has both a meter_id and the index "{index}". An index cannot be specific to a '
        "meter, so remove one.",
        code="invalid_value",
    )
    rows = parse_timestamp_column(rows, "month", config)
    return _normalize_prices(rows.with_columns(month=pl.col("stamp").dt.month_start()), config)


def read_contracts(file: InputFile, config: ContractsConfig) -> pl.DataFrame:
    """Return one row for each contract and component."""
    component_columns = {f"component {header}": header for header in config.components or ()}
    rows, table = read_selected_rows(file, add_default_columns(config, **component_columns))
    price_columns = ["price_per_kwh", *component_columns]
    rows = parse_value_columns(rows, [*price_columns, "fee_per_month"], config, table)
    has_price = pl.any_horizontal(pl.col(*price_columns, "index").is_not_null())
    if len(rows) and rows.filter(has_price).is_empty():
        raise InputError(
            "the file has no price_per_kwh or index. Map one in `columns`, or list `components`.",
            code="missing_column",
        )
    rows = rows.with_columns(
        price_per_kwh=pl.when(has_price).then(pl.sum_horizontal(price_columns))
    )
    rows = _normalize_prices(_parse_contract_dates(rows, config), config)
    last_day = pl.col("last_day")
    validate_rows(
        rows,
        last_day < pl.col("first_day"),
        "the contract ends on {last_day}, before it starts on {first_day}.",
        code="invalid_value",
    )
    validate_rows(
        rows,
        last_day.ne_missing(last_day.first().over(CONTRACT_KEYS)),
        "an earlier line has a different end date for the contract of {meter_id} from {first_day}.",
        code="conflicting_rows",
    )
    validate_rows(
        rows,
        pl.col("index").drop_nulls().n_unique().over(CONTRACT_KEYS) > 1,
        "the contract of {meter_id} from {first_day} has more than one index.",
        code="conflicting_rows",
    )
    return rows


def _parse_contract_dates(rows: pl.DataFrame, config: ContractsConfig) -> pl.DataFrame:
    """Add `first_day` and `last_day`, parsed together because either may show the date order."""
    dates = rows.select("line", trim_text(pl.col("start", "end")).name.keep()).unpivot(index="line")
    is_open_end = (pl.col("variable") == "end") & (
        is_blank(pl.col("value")) | pl.col("value").str.contains(OPEN_END_SENTINEL)
    )
    dates = parse_timestamp_column(dates.remove(is_open_end), "value", config)
    for input_name, output_name in (("start", "first_day"), ("end", "last_day")):
        day = pl.col("stamp").dt.date().alias(output_name)
        days = dates.filter(variable=input_name).select("line", day)
        rows = rows.join(days, "line", "left", maintain_order="left")
    return rows


def _normalize_prices(rows: pl.DataFrame, config: PricedConfig) -> pl.DataFrame:
    """Convert prices to per kWh, and index and component names to lower case."""
    return rows.with_columns(
        pl.col("price_per_kwh") / UNITS[config.per].scale,
        pl.col("index", "component").str.to_lowercase(),
    )
