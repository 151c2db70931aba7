"""The fitted baseline of one series, and of all the series of one commodity."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.counterfactual.config import MIN_BASELINE_DAYS, CounterfactualConfig, Grain
from meterhouse.ml.counterfactual.covariates import AreaWeather, Timeline
from meterhouse.ml.counterfactual.ensemble import (
    Ensemble,
    EnsembleParameters,
    Learners,
    fit_ensemble,
    load_learners,
    save_learners,
)
from meterhouse.ml.counterfactual.features import FeatureEncoder
from meterhouse.ml.counterfactual.impacts import PlaceboResult, run_placebo_test
from meterhouse.ml.counterfactual.load_profiles import SufficientStatistics
from meterhouse.ml.counterfactual.meter_models import MeterModels
from meterhouse.ml.counterfactual.panel import Panel, list_meter_attributes
from meterhouse.ml.counterfactual.uncertainty import (
    IdiosyncraticDrift,
    StepErrorModel,
    TotalErrorModel,
)

SERIES_PER_BATCH = 64
"""Limits memory. Two years of one hourly series take about 4 MB, plus a copy for the worker."""

_SCORED_STEP_COLUMNS = (
    "step_key",
    "local_date",
    "local_hour",
    "step_days",
    "meters",
    "observed",
    "expected",
    "noise_scale",
    "composition_factor",
)
_COVERAGE_SCHEMA = pl.Schema(
    {"series_index": int, "baseline_days": int, "baseline_months": int, "has_own_weather": bool}
)


def map_series[Task, Result](
    function: Callable[[Task], Result], tasks: Iterator[tuple[int, Task]], description: str
) -> Iterator[tuple[int, Result]]:
    """Map (series index, task) pairs to (series index, result) pairs, in parallel batches."""
    while batch := dict(islice(tasks, SERIES_PER_BATCH)):
        results = map_in_parallel(function, list(batch.values()), description)
        yield from zip(batch, results, strict=True)


@dataclass(frozen=True)
class SeriesParameters:
    """The parts of a `SeriesModel` that are stored as JSON."""

    encoder: FeatureEncoder
    ensemble: EnsembleParameters
    step_error: StepErrorModel
    total_error: TotalErrorModel
    placebo: PlaceboResult
    meter_drift: IdiosyncraticDrift


_PARAMETERS_ADAPTER = TypeAdapter(SeriesParameters)


@dataclass(frozen=True)
class _SeriesFitTask:
    steps: pl.DataFrame
    """The steps with readings and weather, up to the end of the baseline, with `is_baseline`."""
    grain: Grain
    meter_drift: IdiosyncraticDrift
    config: CounterfactualConfig


@dataclass(frozen=True)
class SeriesModel:
    """The ensemble and the error models of one series."""

    parameters: SeriesParameters
    learners: Learners
    backtest: pl.DataFrame
    """Scored steps with out-of-sample predictions, in the baseline (`is_baseline`) and earlier."""
    validation: pl.DataFrame

    @classmethod
    def fit(cls, task: _SeriesFitTask) -> Self:
        """Train on the baseline steps of `task`. Earlier steps are used only to measure drift."""
        steps, config = task.steps, task.config
        baseline_steps = steps.filter("is_baseline")
        earlier_steps = steps.filter(~pl.col("is_baseline"))
        encoder = FeatureEncoder.fit(baseline_steps, task.grain)
        ensemble, holdout_predictions, validation = fit_ensemble(encoder, baseline_steps, config)
        step_error = StepErrorModel.fit(baseline_steps, holdout_predictions)
        backcast = ensemble.predict(encoder, earlier_steps) if len(earlier_steps) else np.empty(0)
        backtest = (
            step_error.add_predictions(steps, np.concatenate([backcast, holdout_predictions]))
            .pipe(_select_scored_columns, encoder, "is_baseline")
            .with_columns(price=pl.lit(None, pl.Float64))
        )
        prior_drift_std = config.drift_allowance_pct / 100
        parameters = SeriesParameters(
            encoder,
            ensemble.parameters,
            step_error,
            TotalErrorModel.fit(backtest, prior_drift_std, task.meter_drift),
            run_placebo_test(backtest, prior_drift_std, task.meter_drift),
            task.meter_drift,
        )
        return cls(parameters, ensemble.learners, backtest, validation)

    def score_steps(self, steps: pl.DataFrame) -> pl.DataFrame:
        """Return scored steps, as `impacts` defines them, from steps with readings and `price`."""
        parameters = self.parameters
        ensemble = Ensemble(parameters.ensemble, self.learners)
        return (
            parameters.step_error.add_predictions(
                steps, ensemble.predict(parameters.encoder, steps)
            )
            .pipe(_select_scored_columns, parameters.encoder, "price")
            .pipe(parameters.total_error.add_drift_std)
        )

    def save(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        (directory / "parameters.json").write_bytes(_PARAMETERS_ADAPTER.dump_json(self.parameters))
        save_learners(self.learners, directory)
        self.backtest.write_parquet(directory / "backtest.parquet")
        self.validation.write_parquet(directory / "validation.parquet")

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(
            _PARAMETERS_ADAPTER.validate_json((directory / "parameters.json").read_bytes()),
            load_learners(directory),
            pl.read_parquet(directory / "backtest.parquet", glob=False),
            pl.read_parquet(directory / "validation.parquet", glob=False),
        )


@dataclass(frozen=True)
class CommodityModel:
    """The panel of one commodity, with the models of its series and meters."""

    commodity: str
    grain: Grain
    panel: Panel
    coverage: pl.DataFrame
    """series_index, baseline_days, baseline_months, has_own_weather."""
    series_models: dict[int, SeriesModel]
    """By series index, for the series with at least `MIN_BASELINE_DAYS`."""
    meter_models: MeterModels | None

    @classmethod
    def fit(
        cls,
        history: ConsumptionDataset,
        candidates: pl.DataFrame,
        weather: AreaWeather,
        config: CounterfactualConfig,
    ) -> Self:
        """Fit on `history`. `candidates` are one commodity's meters with a baseline reading."""
        commodity = candidates["commodity"][0]
        grains: list[Grain] = [config.grain] if config.grain else ["hourly", "daily"]
        for grain in grains:
            timeline = Timeline.from_calendar(history.calendar, grain, config.closure_ranges)
            readings = timeline.scan_readings(history, commodity)
            statistics = SufficientStatistics.from_readings(
                readings,
                candidates["meter_id"],
                weather.build_covariates({}, timeline).filter(config.is_in_baseline),
            )
            if 2 * (statistics.reading_counts > 0).sum() >= len(candidates):
                break
        panel = Panel.fit(candidates, statistics, grain, list_meter_attributes(history), config)
        meter_prior_std = config.meter_drift_allowance_pct / 100
        coverage_rows = []

        def generate_tasks() -> Iterator[tuple[int, _SeriesFitTask]]:
            for series_index, meters, steps in panel.iterate_series(readings, timeline, weather):
                steps = steps.with_columns(is_baseline=config.is_in_baseline)
                baseline_steps = steps.filter("is_baseline")
                day_count, month_count = _count_days_and_months(baseline_steps)
                has_own_weather = weather.has_temperature(meters["area_id"].unique().to_list())
                coverage_rows.append((series_index, day_count, month_count, has_own_weather))
                if day_count >= MIN_BASELINE_DAYS and (baseline_steps["target"] != 0).any():
                    meter_drift = IdiosyncraticDrift.from_meters(meters, meter_prior_std)
                    yield series_index, _SeriesFitTask(steps, grain, meter_drift, config)

        description = f"Fitting {commodity} baselines"
        series_models = dict(map_series(SeriesModel.fit, generate_tasks(), description))
        meter_models = None
        if config.per_meter and series_models:
            meter_models = MeterModels.fit(panel.meters, readings, timeline, weather, config)
        coverage = pl.DataFrame(coverage_rows, _COVERAGE_SCHEMA, orient="row")
        return cls(commodity, grain, panel, coverage, series_models, meter_models)

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.panel.save(directory)
        self.coverage.write_parquet(directory / "coverage.parquet")
        for series_index, series_model in self.series_models.items():
            series_model.save(directory / str(series_index))
        if self.meter_models:
            self.meter_models.save(directory)
        metadata = {
            "commodity": self.commodity,
            "grain": self.grain,
            "series_indices": list(self.series_models),
            "has_meter_models": bool(self.meter_models),
        }
        (directory / "commodity.json").write_text(json.dumps(metadata), encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        metadata = json.loads((directory / "commodity.json").read_bytes())
        return cls(
            metadata["commodity"],
            metadata["grain"],
            Panel.load(directory),
            pl.read_parquet(directory / "coverage.parquet", glob=False),
            {
                series_index: SeriesModel.load(directory / str(series_index))
                for series_index in metadata["series_indices"]
            },
            MeterModels.load(directory) if metadata["has_meter_models"] else None,
        )


def _count_days_and_months(steps: pl.DataFrame) -> tuple[int, int]:
    """Return the numbers of days, and of months of the year, with over half their steps."""
    days = steps.group_by("local_date").agg(pl.first("step_days"), step_count=pl.len())
    days = days.filter(2 * pl.col("step_count") > pl.max("step_count"))
    months = days.group_by(pl.col("local_date").dt.month()).agg(pl.sum("step_days"))
    return int(days["step_days"].sum()), int((months["step_days"] > 15).sum())


def _select_scored_columns(
    steps: pl.DataFrame, encoder: FeatureEncoder, extra_column: str
) -> pl.DataFrame:
    return steps.select(
        *_SCORED_STEP_COLUMNS,
        extra_column,
        pl.col("is_closure") > 0.5,
        is_outside_baseline=encoder.is_outside_baseline,
    )
