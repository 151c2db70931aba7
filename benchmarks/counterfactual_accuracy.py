"""Holdout error of Meterhouse and OpenDSM in a year with no shock, then New York in spring 2020.

`--paper` adds the paper's recipe, which takes several minutes more.
"""

import argparse
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import polars as pl

from benchmarks.counterfactual_common import (
    TWO_YEAR_BASELINE,
    DatasetLoader,
    build_opendsm_input,
    compute_cv_rmse_pct,
    run_meterhouse,
    run_opendsm,
)
from benchmarks.datasets.public_consumption import (
    CITY_TIMEZONES,
    WEATHER_COLUMNS,
    load_cambridge,
    load_city,
    load_sydney,
)
from benchmarks.support.printing import print_table
from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.results import INTERVAL_LEVEL, ModelResult, TableSchema
from meterhouse.ml.counterfactual import tables
from meterhouse.ml.counterfactual.config import DateRange

# Derived from the daily results of Ruan et al. (Joule, 2020).
PUBLISHED_NEW_YORK_PCT = {"2020-04": -14.2, "2020-05": -14.9, "2020-06": -11.1}
CITY_HISTORY_START = date(2017, 1, 1)

_IS_CITY = pl.col("series").is_in(list(CITY_TIMEZONES))


@dataclass(frozen=True)
class BenchmarkCase:
    """A dataset, with its training period and the end of its holdout period."""

    name: str
    load_dataset: DatasetLoader
    timezone: str
    baseline: DateRange = (date(2018, 1, 1), date(2018, 12, 31))
    end_date: date = date(2019, 12, 31)

    def load_temperature_only(self, start_date: date, end_date: date) -> ConsumptionDataset:
        """Return the dataset with every weather column except temperature set to null."""
        dataset = self.load_dataset(start_date, end_date)
        null_columns = (pl.lit(None, pl.Float64).alias(name) for name in WEATHER_COLUMNS[1:])
        return replace(dataset, weather=dataset.weather.with_columns(null_columns))

    def select_study_rows(
        self, result: ModelResult, table: TableSchema = tables.HOURLY
    ) -> pl.DataFrame:
        """Return the rows of `table` with scope `study`, with the case's name as `series`."""
        rows = result.tables[table.name].filter(scope="study")
        return rows.with_columns(series=pl.lit(self.name))


CASES = [
    *(
        BenchmarkCase(city_name, partial(load_city, city_name), timezone)
        for city_name, timezone in CITY_TIMEZONES.items()
    ),
    BenchmarkCase("cambridge", load_cambridge, "Europe/London"),
    BenchmarkCase(
        "sydney",
        load_sydney,
        "Australia/Sydney",
        (date(2012, 7, 1), date(2013, 6, 30)),
        date(2014, 2, 28),
    ),
]


def compare_errors(results: dict[BenchmarkCase, ModelResult], include_paper: bool) -> None:
    """Print both tools' errors on the same hours of the same series, the reporting meters' mean."""
    predictions, opendsm_inputs = [], []
    for case, result in results.items():
        date_range = case.baseline, case.end_date
        variants = {"temperature_only": run_meterhouse(case.load_temperature_only, *date_range)}
        if include_paper:
            variants["paper"] = run_meterhouse(case.load_dataset, *date_range, recipe="paper")
        hours = case.select_study_rows(result).select(
            "series", "hour_utc", "observed", meterhouse="expected"
        )
        for name, variant_result in variants.items():
            variant_hours = case.select_study_rows(variant_result)
            hours = hours.join(variant_hours.select("hour_utc", **{name: "expected"}), "hour_utc")
        predictions.append(hours)
        readings = pl.concat(
            case.select_study_rows(result, table) for table in (tables.BACKTEST, tables.HOURLY)
        ).select("hour_utc", meter_id="series", consumption="observed")
        dataset = case.load_dataset(case.baseline[0], case.end_date)
        opendsm_inputs.append(build_opendsm_input(dataset, readings, case.baseline, case.timezone))
    opendsm_predictions = run_opendsm(pl.concat(opendsm_inputs)).select(
        "hour_utc", "opendsm", series="meter_id"
    )
    all_predictions = pl.concat(predictions).join(
        opendsm_predictions, ["series", "hour_utc"], maintain_order="left"
    )
    errors = (
        all_predictions.drop_nulls()
        .group_by("series", maintain_order=True)
        .agg(compute_cv_rmse_pct(name) for name in all_predictions.columns[3:])
        .with_columns(
            ratio=pl.col("meterhouse") / pl.col("opendsm"),
            ratio_temperature_only=pl.col("temperature_only") / pl.col("opendsm"),
        )
    )
    print_table("Hourly CV(RMSE) in %, and the ratio of Meterhouse's to OpenDSM's", errors)
    geometric_means = errors.filter(_IS_CITY).select(pl.col("^ratio.*$").log().mean().exp())
    print_table("Geometric mean over the cities", geometric_means, 3)


def score_intervals(results: dict[BenchmarkCase, ModelResult], title: str) -> None:
    """Print the coverage, width and interval score of the hourly and monthly intervals."""
    hours, months = (
        pl.concat(case.select_study_rows(result, table) for case, result in results.items())
        for table in (tables.HOURLY, tables.IMPACTS)
    )
    hours = hours.select(
        "series", "observed", low="expected_low", high="expected_high", resolution=pl.lit("hours")
    )
    months = months.select(
        "series",
        observed="observed_total",
        low=pl.col("observed_total") - pl.col("change_total_high"),
        high=pl.col("observed_total") - pl.col("change_total_low"),
        resolution=pl.lit("months"),
    )
    observed, low, high = pl.col("observed"), pl.col("low"), pl.col("high")
    exceedance = (low - observed).clip(0) + (observed - high).clip(0)
    pct_factor = 100 / observed.mean().over("series", "resolution")
    scores = pl.concat([hours, months]).with_columns(
        coverage_pct=100 * (exceedance == 0),
        width_pct=(high - low) * pct_factor,
        interval_score_pct=(high - low + 2 / (1 - INTERVAL_LEVEL) * exceedance) * pct_factor,
    )
    pooled_scores = scores.filter(_IS_CITY).with_columns(series=pl.lit("cities pooled"))
    groups = pl.concat([scores, pooled_scores]).group_by(
        "resolution", "series", maintain_order=True
    )
    print_table(title, groups.agg(pl.mean("^.*_pct$")).sort("resolution", maintain_order=True), 1)


def compare_new_york_2020() -> None:
    """Print New York's monthly changes in 2020 beside `PUBLISHED_NEW_YORK_PCT`."""
    case = CASES[0]
    result = run_meterhouse(
        case.load_dataset, TWO_YEAR_BASELINE, date(2020, 6, 30), CITY_HISTORY_START
    )
    published = pl.DataFrame(
        list(PUBLISHED_NEW_YORK_PCT.items()), ["period", "published"], orient="row"
    )
    estimates = case.select_study_rows(result, tables.IMPACTS).select("period", "^change_pct.*$")
    print_table(
        "New York against 2018 and 2019, in %", estimates.join(published, "period", "left"), 1
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", action="store_true")
    include_paper = parser.parse_args().paper
    results = {
        case: run_meterhouse(case.load_dataset, case.baseline, case.end_date) for case in CASES
    }
    compare_errors(results, include_paper)
    score_intervals(results, "90% intervals, with the prior drift")
    results_with_history = {
        case: run_meterhouse(case.load_dataset, case.baseline, case.end_date, CITY_HISTORY_START)
        for case in CASES
        if case.name in CITY_TIMEZONES
    }
    score_intervals(results_with_history, "90% intervals, with drift measured from 2017")
    compare_new_york_2020()


if __name__ == "__main__":
    main()
