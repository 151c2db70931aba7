"""The cooling estimator: one change-point regression for each household and season."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Self

import polars as pl

from meterhouse.ml.core.dataset_loader import load_seasons
from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.core.errors import InsufficientDataError, UserError
from meterhouse.ml.core.estimator import Estimator, FitTask
from meterhouse.ml.core.results import CheckResult, ModelResult
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.thermal import tables
from meterhouse.ml.thermal.config import CoolingConfig
from meterhouse.ml.thermal.detection import (
    IS_MAJORITY_CLASSIFIED,
    IS_SEASON_RELIABLE,
    OUTPERFORMS_CONTROL,
    detect_cooling,
)
from meterhouse.ml.thermal.income import assign_income_groups, compare_income_groups


@dataclass(frozen=True)
class SeasonCoolingModel:
    """One season's date range and its rows of results.cooling."""

    start_date: date
    end_date: date
    households: pl.DataFrame

    @classmethod
    def fit(cls, data: SeasonDataset, config: CoolingConfig) -> Self:
        return cls(data.season.start, data.season.end, detect_cooling(data, config))

    def select_households(self, data: SeasonDataset) -> pl.DataFrame:
        """Return the rows of the households in `data`. Raise UserError if any was not fitted."""
        season = data.season
        if (season.start, season.end) != (self.start_date, self.end_date):
            raise UserError(
                f"Season {season.name} was fitted on {self.start_date} to {self.end_date}, not on "
                f"{season.start} to {season.end}. Call fit(dataset) with this dataset.",
                code="season_not_fitted",
            )
        if unfitted_count := len(data.households.join(self.households, "meter_id", "anti")):
            raise UserError(
                f"{unfitted_count:,} of {len(data.households):,} households in season "
                f"{season.name} were not in the training data, and each household has a separate "
                "regression. Call fit(dataset) with this dataset.",
                code="meters_not_fitted",
            )
        rows = self.households.join(data.households, "meter_id", "semi", maintain_order="left")
        return rows.with_columns(is_reliable=IS_SEASON_RELIABLE)

    def save(self, directory: Path) -> None:
        self.households.write_parquet(directory / "households.parquet")
        date_range = [self.start_date.isoformat(), self.end_date.isoformat()]
        (directory / "date_range.json").write_text(json.dumps(date_range), encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        date_range = json.loads((directory / "date_range.json").read_bytes())
        start_date, end_date = map(date.fromisoformat, date_range)
        households = pl.read_parquet(directory / "households.parquet", glob=False)
        return cls(start_date, end_date, households)


class CoolingDetector(Estimator[CoolingConfig, SeasonCoolingModel]):
    """Detects which households use air conditioning, above what temperature, and how much.

    `fit` regresses each household's daily electricity on daily mean temperature, separately in
    each season. The dataset needs `weather` and `seasons`; the earliest season is the reference.
    Parameters are the keys of `[cooling]` in study.toml: see `CoolingConfig`.

        dataset = MeterDataset.from_frames(
            readings, weather, timezone="Europe/Rome",
            seasons={"summer_2021": ("2021-05-01", "2021-07-31")},
        )
        detector = CoolingDetector(min_t_statistic=3).fit(dataset)
        detector.predict(dataset)  # meter_id, season, has_ac, threshold_c, ...
        detector.evaluate(dataset).tables["cooling_seasons"]

    `predict` and `evaluate` return the fitted estimates for the dataset's households and seasons.
    They raise UserError for a household or season that was not in the training data.
    """

    section_name = "cooling"
    prediction_table = tables.COOLING
    config_type = CoolingConfig
    model_type = SeasonCoolingModel

    def _plan_fits(self, dataset: TableSet) -> Iterator[FitTask[SeasonCoolingModel]]:
        seasons = load_seasons(dataset)
        if seasons[0].households.is_empty():
            raise InsufficientDataError(
                f"seasons.{seasons[0].season.name}: the earliest season is the reference, and no "
                "household has electricity readings in it. Correct its dates, or remove it.",
                code="empty_reference_season",
            )
        for data in seasons:
            fit_model = partial(SeasonCoolingModel.fit, data, self.config)
            yield FitTask(data.season.name, (data.cache_inputs, self.config), fit_model)

    def _evaluate(self, dataset: TableSet) -> ModelResult:
        seasons = load_seasons(dataset)
        detections = [
            self._get_season_model(data.season.name).select_households(data) for data in seasons
        ]
        return summarize_seasons(detections, seasons[0], self.config)


def summarize_seasons(
    detections: Sequence[pl.DataFrame], reference: SeasonDataset, config: CoolingConfig
) -> ModelResult:
    """Return all tables and checks. `detections` has each season's rows, earliest first."""
    cooling = pl.concat(detections)
    if cooling.is_empty():
        raise InsufficientDataError(
            "No household has electricity readings in any season. "
            "Check the dates under [seasons] against those of the readings.",
            code="empty_reference_season",
        )
    ownership = cooling.filter(season=reference.season.name).select(
        "meter_id", has_ac_at_reference="has_ac"
    )
    cooling = cooling.drop("has_ac_at_reference").join(
        ownership, "meter_id", "left", maintain_order="left"
    )
    seasons = cooling.group_by("season", maintain_order=True).agg(
        pl.first("is_reliable", "is_provisional"),
        pl.mean("unseen_rmse_kwh", "control_rmse_kwh"),
        pl.col("threshold_c", "slope_kwh_per_day_per_c").filter("has_ac").median(),
        homes=pl.len(),
        judged_homes=pl.count("has_ac"),
        cooling_homes=pl.sum("has_ac"),
        ac_share=pl.mean("has_ac"),
        modal_reason=pl.col("reason").filter(pl.col("has_ac").is_null()).mode().min(),
        is_majority_classified=IS_MAJORITY_CLASSIFIED,
        outperforms_control=OUTPERFORMS_CONTROL,
    )
    area_groups = assign_income_groups(reference, config.income_groups)
    income_groups, income_differences = compare_income_groups(
        cooling.join(area_groups, "area_id", maintain_order="left")
    )
    unclassified_seasons = seasons.filter(judged_homes=0).select("season", "modal_reason")
    return ModelResult.from_frames(
        tables={
            tables.COOLING: cooling,
            tables.SEASONS: seasons,
            tables.INCOME_GROUPS: income_groups,
            tables.INCOME_GAP: income_differences,
        },
        checks={
            tables.CLASSIFICATION_COVERAGE: _check_classification_coverage(seasons),
            tables.HOLDOUT_ERROR: _check_holdout_error(seasons),
        },
        notices=[
            f"In {season_name}, no household could be classified for cooling ({reason})."
            for season_name, reason in unclassified_seasons.iter_rows()
        ],
    )


def _check_classification_coverage(seasons: pl.DataFrame) -> CheckResult:
    details = (
        f"{row['season']}: {row['judged_homes']:,} of {row['homes']:,} households classified"
        + ("" if row["is_majority_classified"] else f", the rest mostly {row['modal_reason']}")
        for row in seasons.iter_rows(named=True)
    )
    return CheckResult(seasons["is_majority_classified"].all(), "; ".join(details))


def _check_holdout_error(seasons: pl.DataFrame) -> CheckResult:
    details = (
        f"{row['season']}: holdout RMSE {row['unseen_rmse_kwh']:.2f} kWh per day, "
        f"against {row['control_rmse_kwh']:.2f} without the cooling term"
        for row in seasons.drop_nulls("unseen_rmse_kwh").iter_rows(named=True)
    )
    return CheckResult(
        seasons["outperforms_control"].all(),
        "; ".join(details) or "not tested: 0 cooling households have holdout days",
    )
