"""Schemas of result tables, quality checks, and the result that a model returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

# The confidence level of every `_low` and `_high` column.
INTERVAL_LEVEL = 0.9
INTERVAL_TAIL = (1 - INTERVAL_LEVEL) / 2

type Column = tuple[pl.DataType | type[pl.DataType], str]


def build_interval_columns(
    name: str, description: str, uncertainty_sources: str = ""
) -> dict[str, Column]:
    """Return column `name` and its two bounds. `uncertainty_sources` is for their descriptions."""
    interval = f"its {INTERVAL_LEVEL:.0%} interval" + (
        f", over {uncertainty_sources}" if uncertainty_sources else ""
    )
    return {
        name: (pl.Float64, description),
        f"{name}_low": (pl.Float64, f"Lower end of {interval}."),
        f"{name}_high": (pl.Float64, f"Upper end of {interval}."),
    }


@dataclass(frozen=True, eq=False)
class TableSchema:
    """The only declaration of a result table's column types and descriptions."""

    name: str
    description: str
    columns: Mapping[str, Column]

    @property
    def qualified_name(self) -> str:
        return f"results.{self.name}"

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: dtype for name, (dtype, _) in self.columns.items()})

    @property
    def column_descriptions(self) -> dict[str, str]:
        return {name: description for name, (_, description) in self.columns.items()}

    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Select, order and cast the columns of `frame`. NaN becomes NULL, which SQL skips."""
        typed = frame.select(pl.col(name).cast(dtype) for name, dtype in self.schema.items())
        return typed.fill_nan(None)


@dataclass(frozen=True)
class CheckSpec:
    """A quality check on `table`. `description` states the condition and the fix."""

    code: str
    table: TableSchema
    description: str


@dataclass(frozen=True)
class CheckResult:
    passed: bool
    detail: str


@dataclass(frozen=True)
class ModelResult:
    """The output of `Estimator.evaluate`.

    Attributes:
        tables: Frames by table name, without the `results.` prefix.
        checks: Check results by code.
        notices: Messages on excluded data or missing configuration. They name no meter.
        settings: The producing model's config by section name, for downstream models.
    """

    tables: Mapping[str, pl.DataFrame]
    checks: Mapping[str, CheckResult] = field(default_factory=dict)
    notices: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_frames(
        cls,
        tables: Mapping[TableSchema, pl.DataFrame],
        checks: Mapping[CheckSpec, CheckResult],
        notices: Sequence[str] = (),
    ) -> Self:
        """Build a result, conforming each frame in `tables` to its schema."""
        return cls(
            {schema.name: schema.conform(frame) for schema, frame in tables.items()},
            {spec.code: result for spec, result in checks.items()},
            notices,
        )
