"""Functions shared by the counterfactual benchmarks, to run Meterhouse and OpenDSM."""

import subprocess
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.counterfactual.baseline import fit_baseline, score_reporting_period
from meterhouse.ml.counterfactual.config import CounterfactualConfig, DateRange

BENCHMARK_DIRECTORY = Path(__file__).parent
PEER_PYTHON = BENCHMARK_DIRECTORY.parent / ".venv-peers" / "counterfactual" / "bin" / "python"
TWO_YEAR_BASELINE = (date(2018, 1, 1), date(2019, 12, 31))

type DatasetLoader = Callable[[date, date], ConsumptionDataset]
"""Takes an inclusive date range."""


def run_meterhouse(
    load_dataset: DatasetLoader,
    baseline: DateRange,
    end_date: date,
    history_start: date | None = None,
    **overrides: Any,
) -> ModelResult:
    """Fit from `history_start` (default: the start of `baseline`), and score up to `end_date`."""
    config = CounterfactualConfig(baseline=baseline, **overrides)
    model = fit_baseline(load_dataset(history_start or baseline[0], baseline[1]), config)
    return score_reporting_period(model, load_dataset(baseline[1] + timedelta(1), end_date), config)


def build_opendsm_input(
    dataset: ConsumptionDataset, readings: pl.DataFrame, baseline: DateRange, timezone: str
) -> pl.DataFrame:
    """Return every hour of `dataset` for each meter in `readings`, with its area's temperature."""
    meters = readings.select("meter_id").unique().join(dataset.meters, "meter_id", "left")
    hours = dataset.calendar.select("hour_utc", is_baseline=pl.col("local_date") <= baseline[1])
    return (
        meters.select("meter_id", pl.col("area_id").fill_null(dataset.meters["area_id"][0]))
        .join(hours, how="cross")
        .join(readings, ["meter_id", "hour_utc"], "left")
        .join(dataset.weather, ["area_id", "hour_utc"], "left")
        .select("meter_id", "hour_utc", "is_baseline", "consumption", "temperature_c")
        .with_columns(timezone=pl.lit(timezone))
        .sort("meter_id", "hour_utc")
    )


def run_opendsm(opendsm_input: pl.DataFrame) -> pl.DataFrame:
    """Return meter_id, hour_utc, opendsm (its prediction) and cpu_seconds (for that meter)."""
    script = BENCHMARK_DIRECTORY / "counterfactual_opendsm.py"
    with tempfile.TemporaryDirectory() as directory:
        opendsm_input.write_parquet(Path(directory) / "in.parquet")
        subprocess.run([PEER_PYTHON, script, directory], check=True)
        return pl.read_parquet(Path(directory) / "out.parquet")


def compute_cv_rmse_pct(prediction_column: str, observed_column: str = "observed") -> pl.Expr:
    """Return the CV(RMSE) in %, named `prediction_column`."""
    residual = pl.col(observed_column) - pl.col(prediction_column)
    return (100 * (residual**2).mean().sqrt() / pl.mean(observed_column)).alias(prediction_column)
