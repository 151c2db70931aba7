"""The reader and the landed schema of each reference source."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from meterhouse.orchestration.config.source import SourceConfig
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile
from meterhouse.orchestration.ingest.reference_data.areas import read_areas
from meterhouse.orchestration.ingest.reference_data.income import read_income
from meterhouse.orchestration.ingest.reference_data.meters import read_meters
from meterhouse.orchestration.ingest.reference_data.mobility import read_mobility
from meterhouse.orchestration.ingest.reference_data.prices import read_contracts, read_prices
from meterhouse.orchestration.ingest.reference_data.weather import VALID_RANGES, read_weather


@dataclass(frozen=True)
class ReferenceSource:
    """A type of reference data. Its columns are a stored format, like `READINGS_SCHEMA`."""

    reader: Callable[[InputFile, Any], pl.DataFrame]
    key_columns: dict[str, Any]
    value_columns: dict[str, Any]
    is_snapshot: bool = False
    """Whether a changed file replaces its previous version, instead of adding to its history."""
    allows_duplicate_keys: bool = False

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({"line": pl.Int64, **self.key_columns, **self.value_columns})

    def read_file(self, file: InputFile, config: SourceConfig) -> pl.DataFrame:
        """Return the distinct rows of `file` with `schema`. Two values for a key are an error."""
        rows = pl.concat(
            [self.schema.to_frame(), self.reader(file, config)], how="diagonal_relaxed"
        )
        rows = rows.select(pl.col(name).cast(dtype) for name, dtype in self.schema.items())
        if self.allows_duplicate_keys:
            return rows
        keys = list(self.key_columns)
        rows = rows.unique([*keys, *self.value_columns], keep="first", maintain_order=True)
        key_template = ", ".join(f"{key} {{{key}}}" for key in keys if rows[key].count())
        validate_rows(
            rows,
            ~pl.struct(*keys).is_first_distinct(),
            f"an earlier line has a different value for {key_template}. "
            "Remove one, or select rows with `where`.",
            code="conflicting_rows",
        )
        return rows


REFERENCE_SOURCES = {
    "meters": ReferenceSource(
        read_meters,
        {"meter_id": pl.String, "attribute": pl.String},
        {"value": pl.String},
        is_snapshot=True,
    ),
    "areas": ReferenceSource(
        read_areas,
        {"area_id": pl.String, "variable": pl.String, "tract": pl.String},
        {"value": pl.Float64, "ratio": pl.Float64, "weight": pl.Float64, "is_count": pl.Boolean},
        is_snapshot=True,
    ),
    "weather": ReferenceSource(
        read_weather,
        {
            "area_id": pl.String,
            "stamp": pl.Datetime("us"),
            "utc_offset_minutes": pl.Int16,
            "minutes_after": pl.Int16,
        },
        dict.fromkeys(VALID_RANGES, pl.Float64),
        allows_duplicate_keys=True,  # stations repeat timestamps, and dbt averages the values
    ),
    "mobility": ReferenceSource(
        read_mobility,
        {"area_id": pl.String, "date": pl.Date},
        {"retail_recreation_pct": pl.Float64, "transit_pct": pl.Float64},
    ),
    "income": ReferenceSource(
        read_income,
        {"area_id": pl.String, "year": pl.Int32, "bracket": pl.String},
        {"taxpayers": pl.Float64, "total_income": pl.Float64},
    ),
    "prices": ReferenceSource(
        read_prices,
        {"meter_id": pl.String, "index": pl.String, "component": pl.String, "month": pl.Date},
        {"price_per_kwh": pl.Float64},
    ),
    "contracts": ReferenceSource(
        read_contracts,
        {"meter_id": pl.String, "first_day": pl.Date, "component": pl.String},
        {
            "last_day": pl.Date,
            "index": pl.String,
            "price_per_kwh": pl.Float64,
            "fee_per_month": pl.Float64,
        },
        is_snapshot=True,
    ),
}
