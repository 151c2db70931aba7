"""Per-meter baselines against OpenDSM's: CPU time per meter, and error in a holdout year.

OpenDSM runs on a sample of the meters, and both errors are measured on that sample.
"""

import argparse
import time
from datetime import date, timedelta
from functools import partial

import numpy as np
import polars as pl

from benchmarks.counterfactual_accuracy import CASES, BenchmarkCase
from benchmarks.counterfactual_common import build_opendsm_input, compute_cv_rmse_pct, run_opendsm
from benchmarks.support.printing import print_table
from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.counterfactual.config import CounterfactualConfig
from meterhouse.ml.counterfactual.covariates import AreaWeather, Timeline
from meterhouse.ml.counterfactual.impacts import assign_periods
from meterhouse.ml.counterfactual.meter_models import MeterModels, compute_meter_changes
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_consumption_dataset
from meterhouse.ml.synthetic.scenario import TIMEZONE, Scenario


def _build_model_inputs(dataset: ConsumptionDataset) -> tuple[pl.LazyFrame, Timeline, AreaWeather]:
    timeline = Timeline.from_calendar(dataset.calendar, "hourly", [])
    readings = timeline.scan_readings(dataset, "electricity")
    return readings, timeline, AreaWeather.from_dataset(dataset)


def measure_case(case: BenchmarkCase, sample_size: int) -> dict[str, object]:
    """Return both tools' time and error. Meterhouse's time includes the monthly intervals."""
    config = CounterfactualConfig(baseline=case.baseline)
    history = case.load_dataset(*case.baseline)
    holdout = case.load_dataset(case.baseline[1] + timedelta(1), case.end_date)
    start_time = time.process_time()
    models = MeterModels.fit(history.meters, *_build_model_inputs(history), config)
    periods = assign_periods(holdout.calendar["local_date"], {})
    monthly_changes = []
    errors: dict[str, float] = {}
    for batch in models.predict_batches(*_build_model_inputs(holdout)):
        missing_prices = np.full_like(batch.observed, np.nan)
        monthly_changes.append(
            compute_meter_changes(batch, periods, missing_prices, "hourly", config)
        )
        observed = np.ma.masked_invalid(batch.observed)
        rmse = np.sqrt(((observed - batch.expected) ** 2).mean(axis=1))
        cv_rmse_pct = 100 * rmse / observed.mean(axis=1)
        errors |= dict(zip(batch.meters["meter_id"], cv_rmse_pct.filled(np.nan), strict=True))
    seconds_per_meter = (time.process_time() - start_time) / len(errors)

    meter_ids = sorted(meter_id for meter_id, error in errors.items() if np.isfinite(error))
    sampled_ids = np.random.default_rng(0).permutation(meter_ids)[:sample_size].tolist()
    dataset = case.load_dataset(case.baseline[0], case.end_date)
    readings = dataset.hours.filter(pl.col("meter_id").is_in(sampled_ids)).collect()
    opendsm_input = build_opendsm_input(dataset, readings, case.baseline, case.timezone)
    opendsm_scores = (
        run_opendsm(opendsm_input)
        .join(opendsm_input.drop_nulls(), ["meter_id", "hour_utc"])
        .group_by("meter_id")
        .agg(pl.first("cpu_seconds"), cv_rmse_pct=compute_cv_rmse_pct("opendsm", "consumption"))
    )
    opendsm_seconds = opendsm_scores["cpu_seconds"].to_numpy().mean()
    sample_errors = [errors[meter_id] for meter_id in opendsm_scores["meter_id"]]
    covers_zero = (pl.col("change_total_low") <= 0) & (pl.col("change_total_high") >= 0)
    return {
        "dataset": case.name,
        "meters": len(errors),
        "meterhouse_ms": 1000 * seconds_per_meter,
        "opendsm_ms": 1000 * opendsm_seconds,
        "speedup": opendsm_seconds / seconds_per_meter,
        "sample": len(opendsm_scores),
        "meterhouse_median_cv_rmse": float(np.median(sample_errors)),
        "opendsm_median_cv_rmse": opendsm_scores["cv_rmse_pct"].median(),
        "monthly_coverage_pct": 100 * pl.concat(monthly_changes).select(covers_zero.mean()).item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=1000, help="simulated households")
    parser.add_argument("--sample", type=int, default=20, help="meters per dataset for OpenDSM")
    arguments = parser.parse_args()
    synthetic = SyntheticDataset(Scenario(household_count=arguments.meters, end=date(2019, 12, 31)))
    simulated_case = BenchmarkCase(
        "simulated", partial(build_consumption_dataset, synthetic), TIMEZONE
    )
    rows = [measure_case(case, arguments.sample) for case in (simulated_case, *CASES[-2:])]
    print_table("Per meter", pl.DataFrame(rows), 1)


if __name__ == "__main__":
    main()
