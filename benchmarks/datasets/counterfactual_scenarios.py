"""Small synthetic datasets with known consumption, and functions that inject effects into them."""

from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from benchmarks.datasets.public_consumption import build_calendar, build_single_area_dataset
from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.results import ModelResult, TableSchema
from meterhouse.ml.counterfactual.baseline import (
    BaselineModel,
    fit_baseline,
    score_reporting_period,
    select_date_range,
)
from meterhouse.ml.counterfactual.config import CounterfactualConfig
from meterhouse.ml.synthetic.reference_data import generate_smooth_noise

BASELINE = (date(2018, 1, 1), date(2019, 12, 31))
ONE_YEAR_BASELINE = (date(2019, 1, 1), BASELINE[1])
SHOCK = (date(2020, 3, 1), date(2020, 5, 31))
HEATWAVE = (date(2020, 7, 1), date(2020, 7, 31))
END_DATE = date(2020, 8, 31)
FLAT_TARIFF = {"attribute": "tariff", "value": "flat"}
"""The comparison group in the result of `add_tariffs`."""

LOCAL_DATE, METER_ID = pl.col("local_date"), pl.col("meter_id")
IS_IN_SHOCK = LOCAL_DATE.is_between(*SHOCK)
IS_TREATED = METER_ID.str.slice(-1).is_in(list("13579"))


def generate_dataset(
    meter_count: int = 1, heatwave_c: float = 0.0, seed: int = 0
) -> ConsumptionDataset:
    """Return hourly readings from 2017 to `END_DATE`, for meters m00, m01, ... in one area.

    Load and the cooling share increase with the meter's number. `heatwave_c` is added to the
    temperature in `HEATWAVE`.
    """
    rng = np.random.default_rng(seed)
    calendar = build_calendar(date(2017, 1, 1), END_DATE, "Europe/Rome", "IT")
    year_fraction = calendar["day_of_year"].to_numpy() / 365
    is_heatwave = calendar["local_date"].is_between(*HEATWAVE).to_numpy()
    daily_cycle = np.cos(2 * np.pi * (calendar["local_hour"].to_numpy() - 15) / 24)
    temperature = 15 - 9 * np.cos(2 * np.pi * (year_fraction - 0.05)) + 4 * daily_cycle
    temperature += 2 * generate_smooth_noise(rng, (len(calendar),), 0.98) + heatwave_c * is_heatwave
    base_load = 1 + 0.3 * daily_cycle * calendar["is_working_day"].to_numpy()
    scale = 1 + np.arange(meter_count)[:, None]
    consumption = scale * (base_load + 0.1 * scale / meter_count * (temperature - 20).clip(0))
    consumption *= 1 + 0.04 * generate_smooth_noise(rng, consumption.shape, 0.9)
    readings = (
        pl.DataFrame({"meter_id": [f"m{index:02d}" for index in range(meter_count)]})
        .join(calendar.select("hour_utc"), how="cross", maintain_order="left_right")
        .with_columns(consumption=consumption.ravel())
    )
    weather = calendar.select("hour_utc", temperature_c=temperature)
    return build_single_area_dataset("town", "residential", readings, weather, calendar)


def scale_readings(dataset: ConsumptionDataset, multiplier: pl.Expr) -> ConsumptionDataset:
    """Multiply each reading by `multiplier`, on meter_id and calendar columns. Null deletes it."""
    hours = (
        dataset.hours.collect()
        .join(dataset.calendar, "hour_utc")
        .with_columns(pl.col("consumption") * multiplier)
        .drop_nulls("consumption")
    )
    days = hours.group_by("meter_id", "commodity", "local_date").agg(pl.sum("consumption"))
    return replace(
        dataset, hours=hours.select(dataset.hours.collect_schema().names()).lazy(), days=days.lazy()
    )


def build_multiplier(condition: pl.Expr, factor: pl.Expr | float | None) -> pl.Expr:
    """Return `factor` where `condition` is true, and 1 elsewhere."""
    return pl.when(condition).then(factor).otherwise(1.0)


def add_tariffs(dataset: ConsumptionDataset) -> ConsumptionDataset:
    """Return `dataset` with attribute `tariff`: `trial` where `IS_TREATED`, otherwise `flat`."""
    tariff = pl.when(IS_TREATED).then(pl.lit("trial")).otherwise(pl.lit("flat"))
    attributes = dataset.meters.select("meter_id", attribute=pl.lit("tariff"), value=tariff)
    return replace(dataset, attributes=attributes)


def create_config(**overrides: Any) -> CounterfactualConfig:
    """Return a config with `BASELINE` and the phase `shock`, unless `overrides` replaces them."""
    return CounterfactualConfig(**{"baseline": BASELINE, "phases": {"shock": SHOCK}} | overrides)


def fit_model(
    dataset: ConsumptionDataset, config: CounterfactualConfig, history_start: date | None = None
) -> BaselineModel:
    """Fit on the days from `history_start`, which defaults to the start of the baseline."""
    start_date, end_date = config.baseline
    return fit_baseline(select_date_range(dataset, history_start or start_date, end_date), config)


def fit_and_score(
    dataset: ConsumptionDataset, history_start: date | None = None, **overrides: Any
) -> ModelResult:
    """Fit and score `dataset`, at the daily grain unless `overrides` sets another."""
    config = create_config(**{"grain": "daily"} | overrides)
    return score_reporting_period(fit_model(dataset, config, history_start), dataset, config)


def get_row(result: ModelResult, table: TableSchema, **filters: Any) -> dict[str, Any]:
    """Return the only row of `table` that matches `filters`. `scope` defaults to `study`."""
    (row,) = result.tables[table.name].filter(**{"scope": "study"} | filters).to_dicts()
    return row
