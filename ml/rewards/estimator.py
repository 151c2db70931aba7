"""The rewards estimator: one reward function for each cluster and season."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Self

import polars as pl

from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.core.errors import UserError
from meterhouse.ml.core.estimator import Estimator, FitTask
from meterhouse.ml.core.parallel import use_executor
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.rewards import tables
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.evaluation import compare_seasons
from meterhouse.ml.rewards.fitted_models import SeasonModel
from meterhouse.ml.rewards.inputs import (
    excludes_grouping_weeks,
    load_cluster_members,
    load_extended_season,
    load_train_seasons,
)
from meterhouse.ml.rewards.scoring import add_out_of_season_scores
from meterhouse.ml.rewards.training import fit_season
from meterhouse.ml.rewards.warming import compute_warming_scenario

MAX_WARMING_C = 10


class RewardEstimator(Estimator[RewardConfig, SeasonModel]):
    """Estimates each cluster's response to heat by inverse reinforcement learning.

    One reward function is fitted for each season and each cluster or large sub-cluster: by exact
    maximum likelihood, then by AIRL if the optional imitation package is installed. The earliest
    season is the reference, and excludes the weeks that the clusters were fitted on.

    The dataset needs weather, `seasons`, readings at intervals of at most four hours, and the
    results of `HouseholdClusterer`. Parameters are the keys of `[rewards]`; see `RewardConfig`.

    Example:
        dataset = dataset.with_results(clusterer.evaluate(dataset))
        model = RewardEstimator(seeds=3, margin_pct=10).fit(dataset)
        model.predict(dataset)  # reward_curves: mean kW by UTCI, with confidence intervals
        model.evaluate(dataset).tables["behaviour_shifts"]  # a verdict for each group
        model.predict_warming(dataset, warming_c=2)  # extra energy and peak load
    """

    section_name = "rewards"
    prediction_table = tables.REWARD_CURVES
    config_type = RewardConfig
    model_type = SeasonModel

    @classmethod
    def from_season_directories(cls, directories: Iterable[Path]) -> Self:
        """Return a fitted estimator from the pipeline's cached models, one for each season."""
        models = [SeasonModel.load(directory) for directory in directories]
        estimator = cls(models[0].config)
        estimator.models_ = {model.season.name: model for model in models}
        return estimator

    def predict_warming(
        self, dataset: TableSet, warming_c: float, *, executor: Executor | None = None
    ) -> pl.DataFrame:
        """Return each group's energy and peak load per household if UTCI rose by `warming_c`.

        There is one row for each group and season, with the columns of `tables.WHAT_IF`, as printed
        by `meterhouse whatif`. Rows of later seasons also decompose the change from the reference
        season into weather and behaviour.

        Args:
            dataset: The seasons, weather and clusters that the estimator was fitted on.
            warming_c: Degrees Celsius added to every UTCI value, from -10 to 10.
            executor: Runs the groups in parallel.
        """
        self._validate_dataset(dataset)
        self._require_fitted()
        if not isinstance(warming_c, Real) or not abs(warming_c) <= MAX_WARMING_C:
            raise UserError(
                f"warming_c must be a number from -{MAX_WARMING_C} to {MAX_WARMING_C}, "
                f"not {warming_c!r}.",
                code="invalid_argument",
            )
        seasons, members = load_train_seasons(dataset), load_cluster_members(dataset)
        models = [self._get_season_model(data.season.name) for data in seasons]
        with use_executor(executor):
            rows = compute_warming_scenario(models, seasons, members, float(warming_c))
        return rows.with_columns(is_simulated=dataset.settings.get("simulated", False))

    def _plan_fits(self, dataset: TableSet) -> Iterator[FitTask[SeasonModel]]:
        for index, (data, members) in enumerate(_iterate_season_inputs(dataset)):
            is_subsampled = index == 0 and excludes_grouping_weeks(dataset)
            cache_inputs = data.cache_inputs, is_subsampled, members, self.config
            fit = partial(fit_season, data, members, self.config)
            yield FitTask(data.season.name, cache_inputs, fit)

    def _evaluate(self, dataset: TableSet) -> ModelResult:
        models = []
        for data, members in _iterate_season_inputs(dataset):
            model = self._get_season_model(data.season.name)
            extended_data = load_extended_season(dataset, data.season)
            models.append(add_out_of_season_scores(model, data, members, extended_data))
        return compare_seasons(models, self.config)


def _iterate_season_inputs(dataset: TableSet) -> Iterator[tuple[SeasonDataset, pl.DataFrame]]:
    """Yield each season's training data, with the cluster members that have readings in it."""
    members = load_cluster_members(dataset)
    for data in load_train_seasons(dataset):
        yield data, members.join(data.households, "meter_id", "semi").sort("meter_id")
