"""The input of the severity model, and its daily residuals from the counterfactual."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Self

import polars as pl

from meterhouse.ml.core.dataset_loader import BLOCK_HOURS, scan_valid_hours
from meterhouse.ml.core.datasets import BLOCKS_PER_DAY, is_in_date_ranges
from meterhouse.ml.core.errors import MissingInputError
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.severity.config import SeverityConfig

INPUT_TABLES = (
    "clean.calendar",
    "clean.hot_water_hourly",
    "clean.meter_hourly",
    "clean.meter_quality",
    "clean.meters",
    "clean.severity_labels",
    "results.counterfactual_backtest",
    "results.counterfactual_hourly",
)
"""The tables that `SeverityDataset.from_tables` reads."""

RESIDUAL_COLUMNS = [f"residual_{block}" for block in range(BLOCKS_PER_DAY)]
"""The log ratio of observed to expected consumption in each four-hour block."""

# This fraction of `expected_high` is added to both terms of the ratio, to stabilise it near zero.
RATIO_OFFSET_FRACTION = 0.05
MAX_ABSOLUTE_RESIDUAL = 2.0
# The mean of a few hours has a higher variance than a full day's, so its `departure` is null.
MIN_DEPARTURE_HOURS = 12
UNUSUAL_DAY_QUANTILE = 0.99

_RESIDUAL_KEYS = ["area_id", "series", "date", "is_baseline"]


@dataclass(frozen=True)
class SeverityDataset:
    """The areas' counterfactuals, labels and readings, from the start of the baseline."""

    hourly: pl.DataFrame
    """The area rows of results.counterfactual_hourly."""

    backtest: pl.DataFrame
    """The area rows of results.counterfactual_backtest: the baseline, predicted out of fold."""

    labels: pl.DataFrame
    """area_id, date, label_level (nullable)"""

    calendar: pl.DataFrame
    """As in `ConsumptionDataset`, plus is_closure."""

    meters: pl.DataFrame
    """meter_id, area_id, building_class, occupants (nullable)"""

    meter_hours: pl.LazyFrame
    """As `ConsumptionDataset.hours`."""

    @classmethod
    def from_tables(cls, tables: TableSet) -> Self:
        """Load `INPUT_TABLES`. Raise MissingInputError if there is no hourly counterfactual."""
        hourly, backtest = (
            tables.scan_table(name).filter(scope="area").collect()
            for name in ("results.counterfactual_hourly", "results.counterfactual_backtest")
        )
        if hourly.is_empty():
            raise MissingInputError(
                "add hourly readings and weather for days after the baseline",
                code="missing_hourly_counterfactual",
            )
        counterfactual_config = tables.settings["counterfactual"]
        quality = tables.read_table("clean.meter_quality").drop_nulls("first_date")
        first_reading_date = min(quality["first_date"], default=date.min)
        start_date = max(counterfactual_config.baseline[0], first_reading_date)
        end_date = max(quality["last_date"], default=date.max)
        calendar = tables.scan_date_range("clean.calendar", start_date, end_date).collect()
        hours = calendar["hour_utc"]
        is_in_range = pl.col("hour_utc").is_between(pl.lit(hours.min()), pl.lit(hours.max()))
        meters = tables.read_table("clean.meters").join(quality, "meter_id", "semi")
        return cls(
            hourly=hourly,
            backtest=backtest,
            labels=tables.read_table("clean.severity_labels"),
            calendar=calendar.with_columns(
                is_closure=is_in_date_ranges(counterfactual_config.closure_ranges)
            ),
            meters=meters.select("meter_id", "area_id", "building_class", "occupants"),
            meter_hours=scan_valid_hours(tables, start_date, end_date).filter(is_in_range),
        )

    def classify_days(self, config: SeverityConfig) -> pl.DataFrame:
        """Return date, is_working_day and is_day_off for each date of `calendar`.

        Days off are holidays, closures and `config.yearly_breaks`. They reduce consumption and
        mobility without a crisis.
        """
        month_day = pl.col("local_date").dt.to_string("%m-%d")
        is_in_break = (
            (month_day >= start) & (month_day <= end)
            if start <= end
            else (month_day >= start) | (month_day <= end)
            for start, end in config.yearly_breaks
        )
        return self.calendar.unique("local_date", maintain_order=True).select(
            "is_working_day",
            date="local_date",
            is_day_off=pl.any_horizontal("is_holiday", "is_closure", *is_in_break),
        )

    def compute_residuals(self, config: SeverityConfig) -> pl.DataFrame:
        """Return one row per area_id, series and date, computed from that date's hours only.

        A series is a commodity and building class. The other columns are `RESIDUAL_COLUMNS`,
        departure, is_baseline, is_working_day and is_day_off.
        """
        return self._daily_residuals.join(self.classify_days(config), "date").sort(_RESIDUAL_KEYS)

    def scan_hot_water_per_occupant(self) -> pl.LazyFrame:
        """Return hot-water `meter_hours` divided by occupants, for meters that have occupants."""
        return (
            self.meter_hours.filter(commodity="hot_water")
            .join(self.meters.lazy().filter(pl.col("occupants") > 0), "meter_id")
            .with_columns(pl.col("consumption") / pl.col("occupants"))
        )

    @cached_property
    def _daily_residuals(self) -> pl.DataFrame:
        observed, expected = pl.col("observed"), pl.col("expected")
        bound = pl.when(observed > expected).then("expected_high").otherwise("expected_low")
        half_width = bound - expected
        offset = RATIO_OFFSET_FRACTION * pl.coalesce("expected_high", expected).clip(0)

        def compute_block_residual(block: int) -> pl.Expr:
            is_in_block = pl.col("local_hour") // BLOCK_HOURS == block
            mean_observed, mean_expected = (
                (value.clip(0) + offset).filter(is_in_block).mean()
                for value in (observed, expected)
            )
            log_ratio = (mean_observed / mean_expected).log()
            return log_ratio.clip(-MAX_ABSOLUTE_RESIDUAL, MAX_ABSOLUTE_RESIDUAL).fill_nan(None)

        hours = pl.concat(
            frame.lazy().select(
                "hour_utc",
                "local_hour",
                "expected_high",
                observed.cast(pl.Float64),
                expected.cast(pl.Float64),
                departure=pl.when(half_width != 0).then((observed - expected) / half_width).abs(),
                area_id="scope_id",
                series=pl.concat_str("commodity", "building_class", separator="/"),
                date="local_date",
                is_baseline=pl.lit(is_baseline),
            )
            for frame, is_baseline in ((self.backtest, True), (self.hourly, False))
        )
        return (
            hours.drop_nulls(["observed", "expected"])
            .sort("hour_utc")
            .group_by(_RESIDUAL_KEYS)
            .agg(
                *(
                    compute_block_residual(block).alias(name)
                    for block, name in enumerate(RESIDUAL_COLUMNS)
                ),
                departure=pl.when(pl.len() >= MIN_DEPARTURE_HOURS).then(pl.mean("departure")),
            )
            # The low-order bits depend on summation order, and would invalidate the cached model.
            .with_columns(pl.col(*RESIDUAL_COLUMNS, "departure").round(6))
            .collect()
        )


def flag_unusual_days(residuals: pl.DataFrame) -> pl.DataFrame:
    """Return area_id, date, departure and is_unusual from `residuals`, without labels.

    Errors are autocorrelated over days, so the fraction of hours outside the prediction interval
    is uninformative. The threshold is a quantile of whole baseline days, predicted out of fold.
    """
    departure, is_regular_day = pl.col("departure"), ~pl.col("is_day_off")
    baseline_departures = departure.filter(pl.col("is_baseline") & is_regular_day)
    baseline_quantile = baseline_departures.quantile(UNUSUAL_DAY_QUANTILE).over("area_id")
    return (
        residuals.group_by("area_id", "date", "is_baseline", "is_day_off")
        .agg(departure.max())
        .select(
            "area_id",
            "date",
            departure,
            is_unusual=is_regular_day & (departure > pl.max_horizontal(baseline_quantile, 1)),
        )
    )
