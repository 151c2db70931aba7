"""Out-of-sample scores of a reward's policy: on holdout households, and outside its season."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy import stats

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY, SeasonDataset
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.rewards.config import FitMethod, RewardConfig, detect_fit_method
from meterhouse.ml.rewards.demonstrations import Demonstrations
from meterhouse.ml.rewards.dynamics import GridDynamics, Policy, simulate_policy
from meterhouse.ml.rewards.exact_fit import ExactFit, LogLikelihood
from meterhouse.ml.rewards.fitted_models import (
    GroupModel,
    SeasonModel,
    build_frame,
    build_row_key,
    use_single_thread,
)
from meterhouse.ml.rewards.panels import Panel, rank_by_hash, read_panels, sample_panels
from meterhouse.ml.rewards.tables import REWARD_SCORES, Row

# A daily correlation over fewer days is too noisy to report.
MIN_SCORED_DAYS = 4


@dataclass(frozen=True)
class HoldoutSplit:
    """An exact fit on the training households, and the holdout households on its load grid."""

    train_fit: ExactFit
    holdout_dynamics: GridDynamics

    @classmethod
    def from_panel(cls, panel: Panel, config: RewardConfig) -> Self:
        """Hold out `config.held_out_share` of the households of `panel`, and fit on the rest."""
        holdout_count = math.ceil(config.held_out_share * len(panel.households))
        is_holdout = rank_by_hash(panel.households["meter_id"], config.seed + 1) < holdout_count
        train_fit = ExactFit.from_panel(panel.filter_households(~is_holdout), config)
        readings = panel.filter_households(is_holdout).to_readings(config)
        holdout = Demonstrations.from_readings(readings, train_fit.demonstrations.grid, config.seed)
        return cls(train_fit, GridDynamics(holdout))

    def compute_scores(
        self, config: RewardConfig, method: FitMethod = "airl"
    ) -> tuple[list[Row], float | None]:
        """Return rows of reward_scores, and AIRL's gain in log-likelihood per holdout transition.

        The gain is over the exact fit, and is None if `method` is "exact".
        """
        dynamics, holdout = self.holdout_dynamics, self.holdout_dynamics.demonstrations
        exact_policy = self.train_fit.build_reward(config).solve_policy(holdout)
        policies: dict[str, Policy] = {}
        gain_nats = None
        if method == "airl":
            from meterhouse.ml.rewards.airl.trainer import HouseholdAIRL  # imitation is optional

            trainer = HouseholdAIRL.from_exact_fit(self.train_fit, config)
            initial_policy = trainer.learned_reward.solve_policy(holdout)
            trainer.run_rounds()
            log_likelihood = LogLikelihood(holdout)
            trained_policy = trainer.learned_reward.solve_policy(holdout)
            gain_nats = (log_likelihood(trained_policy) - log_likelihood(exact_policy)).item()
            policies["airl"] = partial(
                trainer.gen_algo.policy.compute_logits, base_policy=initial_policy
            )
        policies["exact"] = exact_policy.compute_logits
        test_masks = {"held_out_homes": np.ones(len(holdout.readings.kw), bool)}
        train = self.train_fit.demonstrations
        return _score_policies(policies, train, dynamics, test_masks, config.seed), gain_nats


class _OutOfSeasonTask(NamedTuple):
    model: GroupModel
    train_panel: Panel
    test_panel: Panel


def add_out_of_season_scores(
    season_model: SeasonModel,
    train_dataset: SeasonDataset,
    members: pl.DataFrame,
    extended_dataset: SeasonDataset,
) -> SeasonModel:
    """Return `season_model` with scores of its frozen rewards before and after its season.

    Args:
        season_model: The fitted model. Its AIRL rewards are scored only if imitation is installed.
        train_dataset: The data that it was fitted on.
        members: The cluster assignments that it was fitted on.
        extended_dataset: The same households over the season and the adjacent weeks.
    """
    season, config, models = season_model.season, season_model.config, season_model.group_models
    is_in_season = pl.col("local_date").is_between(season.start, season.end)
    blocks = extended_dataset.blocks.filter(~is_in_season)
    if not models or blocks.head(1).collect(engine="streaming").is_empty():
        return season_model
    train_panels = sample_panels(train_dataset, members, config)
    households = {group: train_panels[group].households for group in models}
    test_panels = read_panels(replace(extended_dataset, blocks=blocks), season, households)
    tasks = [
        _OutOfSeasonTask(model, train_panels[group], test_panels[group])
        for group, model in models.items()
    ]
    method = detect_fit_method() if season_model.method == "airl" else "exact"
    score_group = partial(_score_out_of_season, config=config, method=method)
    results = map_in_parallel(score_group, tasks, f"Scoring the weeks around {season.name}")
    rows = [
        build_row_key(group, season) | row
        for group, group_rows in zip(models, results, strict=True)
        for row in group_rows
    ]
    scores = pl.concat([season_model.scores, build_frame(REWARD_SCORES, rows)])
    return replace(season_model, scores=scores)


@use_single_thread()
def _score_out_of_season(
    task: _OutOfSeasonTask, config: RewardConfig, method: FitMethod
) -> list[Row]:
    """Return one group's scores. Households keep the sizes estimated in the season."""
    test_panel = task.test_panel.drop_ineligible_households(MIN_SCORED_DAYS)
    if test_panel.households.is_empty():
        return []
    exact_predictor = task.model.exact_predictor
    grid, seed = exact_predictor.grid, config.seed
    train = Demonstrations.from_readings(task.train_panel.to_readings(config), grid, seed)
    eligible_ids = test_panel.households["meter_id"].implode()
    is_eligible = task.test_panel.households["meter_id"].is_in(eligible_ids).to_numpy()
    readings = test_panel.to_readings(config)
    test = Demonstrations.from_readings(readings, grid, seed, train.household_size_kw[is_eligible])
    dynamics = GridDynamics(test)
    policies: dict[str, Policy] = {}
    if method == "airl":
        from meterhouse.ml.rewards.airl.trainer import train_policy  # imitation is optional

        policies["airl"] = train_policy(task.model.seed_predictors[0].reward, dynamics, config)
    policies["exact"] = exact_predictor.reward.solve_policy(test).compute_logits
    season_position = readings.sequence.weather["season_position"].to_numpy()
    is_before = season_position[readings.weather_index] < 0
    test_masks = {"weeks_before": is_before, "weeks_after": ~is_before}
    return _score_policies(policies, train, dynamics, test_masks, seed)


def _score_policies(
    policies: Mapping[str, Policy],
    train: Demonstrations,
    dynamics: GridDynamics,
    test_masks: Mapping[str, np.ndarray],
    seed: int,
) -> list[Row]:
    """Score `policies` and the naive baseline on the readings that each of `test_masks` selects."""
    kw_by_model = {
        name: simulate_policy(policy, dynamics, seed) for name, policy in policies.items()
    }
    kw_by_model["naive"] = _simulate_naive_baseline(train, dynamics.demonstrations, seed)
    is_simulated = np.isfinite(kw_by_model["exact"])
    return [
        {"test": test_name, "model": model_name, **metrics}
        for test_name, test_mask in test_masks.items()
        for model_name, simulated_kw in kw_by_model.items()
        if (metrics := compute_metrics(dynamics, simulated_kw, test_mask & is_simulated))
    ]


def _simulate_naive_baseline(train: Demonstrations, test: Demonstrations, seed: int) -> np.ndarray:
    """Return a random `train` reading of the same block for each `test` reading, scaled by size."""
    rng = np.random.default_rng(seed)
    train_load = train.readings.kw / train.household_size_kw[train.readings.household_index]
    train_blocks, test_blocks = (
        readings.sequence.weather["block"].to_numpy()[readings.weather_index]
        for readings in (train.readings, test.readings)
    )
    load = rng.choice(train_load, len(test_blocks))
    for block in np.unique(train_blocks):
        is_in_block = test_blocks == block
        load[is_in_block] = rng.choice(train_load[train_blocks == block], np.sum(is_in_block))
    return load * test.household_size_kw[test.readings.household_index]


def compute_metrics(
    dynamics: GridDynamics, simulated_kw: np.ndarray, is_scored: np.ndarray
) -> dict[str, float]:
    """Return the paper's five metrics and their sum, over the readings where `is_scored`.

    The result is empty if those cover under `MIN_SCORED_DAYS` days or their mean is not positive.
    """
    readings = dynamics.demonstrations.readings
    times = readings.sequence.weather.select(pl.col("local_date").to_physical(), "block")
    day, block = (column.to_numpy()[readings.weather_index[is_scored]] for column in times)
    observed, simulated = readings.kw[is_scored], simulated_kw[is_scored]
    if len(np.unique(day)) < MIN_SCORED_DAYS or observed.mean() <= 0:
        return {}
    is_scored_transition = (~dynamics.is_episode_end & is_scored & np.roll(is_scored, -1))[:-1]
    changes = (np.diff(kw)[is_scored_transition] for kw in (readings.kw, simulated_kw))
    errors = {
        "wasserstein_use": stats.wasserstein_distance(observed, simulated) / observed.mean(),
        "wasserstein_change": stats.wasserstein_distance(*changes) / observed.mean(),
        "energy_error": abs(simulated.sum() / observed.sum() - 1),
    }
    correlations = {
        "correlation_4h": _correlate_means(observed, simulated, day * BLOCKS_PER_DAY + block),
        "correlation_daily": _correlate_means(observed, simulated, day),
    }
    combined_metric = sum(errors.values()) + sum(1 - value for value in correlations.values())
    household_count = len(np.unique(readings.household_index[is_scored]))
    return {**errors, **correlations, "combined_metric": combined_metric, "homes": household_count}


def _correlate_means(observed: np.ndarray, simulated: np.ndarray, period: np.ndarray) -> float:
    """Return the correlation of the two means by `period`, or 0 if either is constant."""
    period = period - period.min()
    counts = np.bincount(period)
    means = np.array([np.bincount(period, kw)[counts > 0] for kw in (observed, simulated)])
    means /= counts[counts > 0]
    if np.ptp(means, axis=1).min() > 1e-9:
        return float(np.asarray(np.corrcoef(means))[0, 1])
    return 0.0
