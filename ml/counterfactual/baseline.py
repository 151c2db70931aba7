"""Fitting a study's baseline, and scoring the reporting period that follows it."""

import json
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import chain
from pathlib import Path
from typing import Self

import polars as pl

from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.errors import InsufficientDataError
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.counterfactual import scoring, tables
from meterhouse.ml.counterfactual.checks import ResultTables, evaluate_checks
from meterhouse.ml.counterfactual.config import MIN_BASELINE_DAYS, CounterfactualConfig
from meterhouse.ml.counterfactual.covariates import AreaWeather
from meterhouse.ml.counterfactual.impacts import regress_area_changes
from meterhouse.ml.counterfactual.panel import list_meter_attributes
from meterhouse.ml.counterfactual.series_models import CommodityModel

_LENGTH_REQUIREMENT = (
    f"It needs {MIN_BASELINE_DAYS} days, and should be a year or more to include every season"
)


@dataclass(frozen=True)
class BaselineModel:
    """The fitted models of every commodity."""

    commodity_models: list[CommodityModel]
    timezone: str | None = None
    """The time zone of the training data, if known. The calendar features depend on it."""

    @property
    def meter_ids(self) -> pl.Series:
        """The meters that are in at least one series."""
        meter_ids = (model.panel.meters["meter_id"] for model in self.commodity_models)
        return pl.concat(meter_ids).unique(maintain_order=True)

    def save(self, directory: Path) -> None:
        for index, model in enumerate(self.commodity_models):
            model.save(directory / str(index))
        metadata = {"commodity_count": len(self.commodity_models), "timezone": self.timezone}
        (directory / "baseline.json").write_text(json.dumps(metadata), encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        metadata = json.loads((directory / "baseline.json").read_bytes())
        indices = range(metadata["commodity_count"])
        models = [CommodityModel.load(directory / str(index)) for index in indices]
        return cls(models, metadata["timezone"])


def fit_baseline(history: ConsumptionDataset, config: CounterfactualConfig) -> BaselineModel:
    """Fit a model for each series on the days of `history` in `config.baseline`.

    Earlier days are used only to measure drift. Later days are ignored.

    Raises:
        InsufficientDataError: No series can be fitted, or a configured group does not exist.
    """
    start_date, end_date = config.baseline
    if (day_count := (end_date - start_date).days + 1) < MIN_BASELINE_DAYS:
        raise InsufficientDataError(
            f"The baseline is too short: {day_count} days, from {start_date} to {end_date}. "
            f"{_LENGTH_REQUIREMENT}. Widen `baseline` under [counterfactual].",
            code="baseline_too_short",
        )
    history = select_date_range(history, date.min, end_date)
    _validate_groups(history, config)
    metered = history.days.filter(config.is_in_baseline).select("meter_id", "commodity").unique()
    candidates = history.meters.join(metered.collect(engine="streaming"), "meter_id")
    if candidates.is_empty():
        raise InsufficientDataError(
            f"No meter has readings in the baseline, {start_date} to {end_date}. "
            "Check `baseline` under [counterfactual] against the dates of the readings.",
            code="empty_baseline",
        )
    weather = AreaWeather.from_dataset(history)
    models = [
        CommodityModel.fit(history, commodity_meters, weather, config)
        for commodity_meters in candidates.sort("commodity", "meter_id").partition_by("commodity")
    ]
    if any(model.series_models for model in models):
        return BaselineModel(models)
    day_count = max(model.coverage["baseline_days"].to_numpy().max(initial=0) for model in models)
    if day_count >= MIN_BASELINE_DAYS:
        raise InsufficientDataError(
            f"Every reading from {start_date} to {end_date} is zero. "
            "Check the readings' value column.",
            code="zero_baseline",
        )
    raise InsufficientDataError(
        f"The baseline is too short: from {start_date} to {end_date}, no series has more than "
        f"{day_count} days with both a temperature and {models[0].grain} readings from meters "
        f"that cover over half a year. {_LENGTH_REQUIREMENT}. Move or widen `baseline` under "
        "[counterfactual], or add readings and [[weather]] for those days.",
        code="baseline_too_short",
    )


def score_reporting_period(
    model: BaselineModel, dataset: ConsumptionDataset, config: CounterfactualConfig
) -> ModelResult:
    """Compare the days of `dataset` after the baseline with the predictions of `model`.

    `dataset` need not be the training dataset. Its meters that are not in `model` are ignored,
    and the meters that it lacks count as missing readings. If it has no day after the baseline,
    only the tables that describe the baseline have rows. `config` must have the same
    `dump_fit_parameters()` as the one that `model` was fitted with.

    Raises:
        InsufficientDataError: `dataset` has no meter of `model`, or lacks a configured group.
    """
    dataset = select_date_range(dataset, config.baseline[1] + timedelta(days=1), date.max)
    fitted_ids, dataset_ids = set(model.meter_ids), set(dataset.meters["meter_id"])
    if fitted_ids.isdisjoint(dataset_ids):
        raise InsufficientDataError(
            f"The dataset has none of the {len(fitted_ids):,} meters that the baseline was fitted "
            "on. Use the same meter_id values, or call fit(dataset) with this dataset.",
            code="no_fitted_meters",
        )
    _validate_groups(dataset, config)
    weather = AreaWeather.from_dataset(dataset) if len(dataset.calendar) else None
    frames = {table: [table.schema.to_frame()] for table in tables.TABLES}
    for commodity_model in model.commodity_models:
        summary = scoring.summarize_series(commodity_model, config)
        table_rows = scoring.generate_baseline_rows(commodity_model, summary)
        if weather:
            table_rows = chain(
                table_rows,
                scoring.generate_impact_rows(commodity_model, summary, dataset, weather, config),
            )
        for table, rows in table_rows:
            frames[table].append(table.conform(rows))
    results = {table: pl.concat(table_frames) for table, table_frames in frames.items()}
    results[tables.EQUITY] = regress_area_changes(results[tables.IMPACTS], dataset.areas)
    notices = [
        *_describe_unscored_days(results, dataset.calendar),
        *_describe_unmatched_meters(fitted_ids, dataset_ids),
    ]
    return ModelResult.from_frames(results, evaluate_checks(results, config), notices)


def select_date_range(
    dataset: ConsumptionDataset, start_date: date, end_date: date
) -> ConsumptionDataset:
    """Return `dataset` with its calendar and readings limited to the inclusive date range."""
    is_in_range = pl.col("local_date").is_between(start_date, end_date)
    calendar = dataset.calendar.filter(is_in_range)
    if len(calendar) == len(dataset.calendar):
        return dataset
    return replace(
        dataset,
        calendar=calendar,
        hours=dataset.hours.join(calendar.lazy(), "hour_utc", "semi"),
        days=dataset.days.filter(is_in_range),
    )


def _validate_groups(dataset: ConsumptionDataset, config: CounterfactualConfig) -> None:
    """Raise InsufficientDataError if `dataset` lacks a grouped attribute or comparison group."""
    attributes = list_meter_attributes(dataset)
    attribute_names = attributes["attribute"].unique().sort().to_list()
    for name in config.grouped_attributes:
        if name not in attribute_names:
            raise InsufficientDataError(
                f"[counterfactual] groups meters by `{name}`, but no meter has it. Add that "
                f"column to the meters file, or use one of: {', '.join(attribute_names)}.",
                code="unknown_attribute",
            )
    if comparison := config.comparison:
        values = attributes.filter(attribute=comparison.attribute)["value"].unique().sort()
        if comparison.value not in values or len(values) < 2:
            raise InsufficientDataError(
                f"The comparison needs meters whose {comparison.attribute} is "
                f"`{comparison.value}`, and meters with another value. "
                f"The register has: {', '.join(values.head(10))}.",
                code="missing_comparison_group",
            )


def _describe_unscored_days(results: ResultTables, calendar: pl.DataFrame) -> list[str]:
    if results[tables.IMPACTS].is_empty():
        return ["No day after the baseline has both readings and weather yet."]
    last_scored_date = max(results[tables.DAILY]["local_date"], default=None)
    if last_scored_date and (calendar["local_date"][-1] - last_scored_date).days > 1:
        return [
            f"Days after {last_scored_date} are not scored: they lack weather, or enough meters."
        ]
    return []


def _describe_unmatched_meters(fitted_ids: set[str], dataset_ids: set[str]) -> list[str]:
    notices = []
    if unfitted_count := len(dataset_ids - fitted_ids):
        notices.append(
            f"{unfitted_count:,} of {len(dataset_ids):,} meters are in no series: "
            "they have half a year of baseline or less at the series' grain."
        )
    if absent_count := len(fitted_ids - dataset_ids):
        notices.append(
            f"{absent_count:,} of {len(fitted_ids):,} fitted meters are not in the dataset: "
            "the results describe the other meters."
        )
    return notices
