"""The quality checks, evaluated on the result tables.

Details appear in the shareable report. They include no `scope_id`, because the id of an area or a
group can contain a meter id.
"""

from collections.abc import Mapping

import polars as pl

from meterhouse.ml.core.results import CheckResult, CheckSpec, TableSchema
from meterhouse.ml.counterfactual import tables
from meterhouse.ml.counterfactual.config import MIN_BASELINE_DAYS, CounterfactualConfig
from meterhouse.ml.counterfactual.impacts import IS_WITHIN_BASELINE_RANGE

MAX_LISTED_PERIODS = 3

type ResultTables = Mapping[TableSchema, pl.DataFrame]


def evaluate_checks(
    results: ResultTables, config: CounterfactualConfig
) -> dict[CheckSpec, CheckResult]:
    """Return the result of each of `tables.CHECKS`."""
    series = results[tables.SERIES]
    fitted_series = series.filter("is_fitted")
    periods = results[tables.IMPACTS].filter(pl.col("scope") != "meter")
    groups = results[tables.NET].unique(tables.SERIES_KEY, maintain_order=True)
    is_all_zero = ~pl.col("is_fitted") & (pl.col("baseline_days") >= MIN_BASELINE_DAYS)
    period_names = pl.col("period").unique(maintain_order=True).head(MAX_LISTED_PERIODS)
    largest_placebo = _format_largest_pct("placebo_pct", "largest placebo change")
    checks = {
        tables.SUFFICIENCY_CHECK: _check_rows(
            series,
            "series",
            pl.col("is_sufficient"),
            pl.format("minimum baseline days {}", pl.min("baseline_days")),
            pl.format("minimum months {}", pl.min("baseline_months")),
            pl.when(is_all_zero.any()).then(pl.format("{} with only zeros", is_all_zero.sum())),
        ),
        tables.FIT_CHECK: _check_rows(
            fitted_series,
            "series",
            pl.col("fits_well"),
            _format_largest_pct("cv_rmse_pct", "largest CV(RMSE)"),
            _format_largest_pct("nmbe_pct", "largest NMBE"),
        ),
        tables.PLACEBO_CHECK: _check_rows(
            fitted_series, "series", pl.col("passes_placebo"), largest_placebo
        ),
        tables.WEATHER_RANGE_CHECK: _check_rows(
            periods.with_columns(outside_pct=100 * pl.col("outside_baseline_share")),
            "periods",
            IS_WITHIN_BASELINE_RANGE,
            _format_largest_pct("outside_pct", "largest share out of range"),
            pl.format("including {}", period_names.str.join(", ")),
        ),
        tables.PARALLEL_TRENDS_CHECK: _check_rows(
            groups,
            "groups",
            pl.col("moved_together"),
            _format_largest_pct("gap_drift_pct", "largest yearly pre-trend"),
            largest_placebo,
        ),
    }
    if config.comparison and groups.is_empty() and len(periods):
        checks[tables.PARALLEL_TRENDS_CHECK] = CheckResult(
            False, "0 groups have the comparison group's building class, commodity and days"
        )
    return checks


def _check_rows(
    rows: pl.DataFrame, row_noun: str, condition: pl.Expr, *summaries: pl.Expr
) -> CheckResult:
    """Pass if `condition` is true for all `rows`.

    Each of `summaries` aggregates the failed rows to a string for the detail, or to null.
    """
    if rows.is_empty():
        return CheckResult(True, f"0 {row_noun} to test")
    failed_rows = rows.filter(~condition.fill_null(False))
    detail = f"{len(rows) - len(failed_rows):,} of {len(rows):,} {row_noun} pass"
    if failed_rows.is_empty():
        return CheckResult(True, detail)
    summary = failed_rows.select(pl.concat_str(summaries, separator=", ", ignore_nulls=True)).item()
    return CheckResult(False, f"{detail}; among the failures: {summary}" if summary else detail)


def _format_largest_pct(column_name: str, label: str) -> pl.Expr:
    """Return `label` and the value of `column_name` with the largest magnitude, or null."""
    values = pl.col(column_name)
    largest_value = values.sort_by(values.abs(), descending=True, nulls_last=True).first()
    return pl.format(f"{label} {{}}%", largest_value.round(1))
