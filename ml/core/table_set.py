"""The input of every estimator: cleaned tables and study settings, by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Self

import polars as pl

from meterhouse.ml.core.datasets import Season, SeasonDataset
from meterhouse.ml.core.errors import MissingInputError, UserError
from meterhouse.ml.core.results import ModelResult

type TableScanner = Callable[[str, date, date], pl.LazyFrame | None]
"""Takes a table name and a date range that may be used for pruning. Returns None if absent."""


@dataclass(frozen=True, eq=False, repr=False)
class TableSet:
    """Read access to the warehouse's tables, and to the results of upstream models."""

    scanner: TableScanner
    settings: Mapping[str, Any]
    """Values of study.toml's keys and sections, such as `seasons`."""
    result_tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    season_cache: dict[Season, SeasonDataset] = field(default_factory=dict)

    def scan_optional_table(
        self, name: str, start_date: date = date.min, end_date: date = date.max
    ) -> pl.LazyFrame | None:
        """Return a lazy scan of table `name`, or None if it does not exist."""
        if name in self.result_tables:
            return self.result_tables[name].lazy()
        return self.scanner(name, start_date, end_date)

    def scan_table(
        self, name: str, start_date: date = date.min, end_date: date = date.max
    ) -> pl.LazyFrame:
        """Return a lazy scan of table `name`. The dates prune partitions but filter no rows."""
        rows = self.scan_optional_table(name, start_date, end_date)
        if rows is None and not name.startswith("results."):
            raise UserError(f"The dataset has no table {name}.", code="unknown_table")
        if rows is None:
            raise MissingInputError(
                f"The dataset has no table {name}. Add an upstream model's tables with "
                "dataset.with_results(model.evaluate(dataset)).",
                code="missing_table",
            )
        return rows

    def scan_date_range(self, name: str, start_date: date, end_date: date) -> pl.LazyFrame:
        """Return the rows of table `name` whose `local_date` is in the inclusive range."""
        rows = self.scan_table(name, start_date, end_date)
        return rows.filter(pl.col("local_date").is_between(start_date, end_date))

    def read_table(self, name: str) -> pl.DataFrame:
        """Return table `name`, such as "clean.meters"."""
        return self.scan_table(name).collect()

    def with_results(self, result: ModelResult) -> Self:
        """Return a copy that also contains the tables of `result`, for downstream models."""
        if not isinstance(result, ModelResult):
            raise UserError(
                f"with_results takes the result of evaluate(), not a {type(result).__name__}.",
                code="invalid_argument",
            )
        tables = {f"results.{name}": frame for name, frame in result.tables.items()}
        return replace(
            self,
            settings={**self.settings, **result.settings},
            result_tables={**self.result_tables, **tables},
        )
