"""Synthetic households with a known heat response, for the rewards tests and benchmarks."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from benchmarks.datasets.soft_optimal import ChangePointReward
from meterhouse.ml.core.datasets import IS_GROUPING_WEEK, Season, SeasonDataset
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.fitted_models import SeasonModel
from meterhouse.ml.rewards.panels import Group, Panel, sample_panels
from meterhouse.ml.rewards.training import fit_season
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_season_dataset
from meterhouse.ml.synthetic.scenario import COOLING_RETENTION, HOUSEHOLD_TYPES, SUMMERS, Scenario

FAST_CONFIG = RewardConfig(seeds=1, adversarial_rounds=2, environments=64, levels=20)
NO_RESPONSES = ("negligible",) * len(HOUSEHOLD_TYPES)
"""The `Scenario.responses` of the null hypothesis."""


def generate_summers(**scenario_parameters: Any) -> SyntheticDataset:
    """Return a synthetic dataset that is metered only in `SUMMERS`."""
    start = SUMMERS[0].start.replace(month=4)
    return SyntheticDataset(Scenario(start=start, summers_only=True, **scenario_parameters))


def drop_grouping_weeks(season: SeasonDataset) -> SeasonDataset:
    """Return `season` as the estimator trains on it when it is the reference season."""
    return replace(season, blocks=season.blocks.filter(~IS_GROUPING_WEEK))


def build_train_seasons(dataset: SyntheticDataset) -> list[SeasonDataset]:
    reference, *later_seasons = (build_season_dataset(dataset, season) for season in SUMMERS)
    return [drop_grouping_weeks(reference), *later_seasons]


def assign_true_clusters(dataset: SyntheticDataset) -> pl.DataFrame:
    """Return cluster members, with each household's index in `HOUSEHOLD_TYPES` as its cluster."""
    cluster_ids = {
        household_type.name: index for index, household_type in enumerate(HOUSEHOLD_TYPES)
    }
    return dataset.households.select(
        "meter_id",
        cluster_id=pl.col("household_type").replace_strict(cluster_ids, return_dtype=pl.Int32),
        subcluster_id=pl.lit(0, pl.Int32),
    )


def assign_single_cluster(households: pl.DataFrame) -> pl.DataFrame:
    """Return cluster members, with all of `households` in cluster 0."""
    zero = pl.lit(0, pl.Int32)
    return households.select("meter_id", cluster_id=zero, subcluster_id=zero)


def compute_true_response_kw(
    households: pl.DataFrame, season_index: int, mild_c: float = 22, hot_c: float = 34
) -> float:
    """Return the mean increase in steady-state cooling load, in `SUMMERS[season_index]`."""
    retention = np.array(
        [(1, *COOLING_RETENTION[response])[season_index] for response in households["response"]]
    )
    threshold_c = households["cooling_from_utci_c"].to_numpy()
    cooling_degrees = (hot_c - threshold_c).clip(0) - (mild_c - threshold_c).clip(0)
    return float(np.mean(retention * households["cooling_kw_per_c"].to_numpy() * cooling_degrees))


def generate_soft_optimal_season(
    reward: ChangePointReward, household_count: int, seed: int, season: Season = SUMMERS[1]
) -> SeasonDataset:
    """Return households that follow `reward`, in one area with no prices or area variables."""
    template = build_season_dataset(generate_summers(household_count=1, seed=seed), season)
    area_id = template.households["area_id"][0]
    weather = template.weather_blocks.filter(area_id=area_id).sort("local_date", "block")
    rng = np.random.default_rng(seed)
    kw = reward.sample_kw(weather["utci_c"].to_numpy(), household_count, rng)
    meters = pl.DataFrame({"meter_id": [f"soft-{index:04d}" for index in range(household_count)]})
    blocks = meters.join(
        weather.select("local_date", "block"), how="cross", maintain_order="left_right"
    )
    return replace(
        template,
        households=meters.with_columns(
            area_id=pl.lit(area_id), price_per_kwh=pl.lit(None, pl.Float64)
        ),
        areas=template.areas.clear(),
        blocks=blocks.with_columns(kw=kw.ravel()).lazy(),
        weather_blocks=weather,
    )


def generate_small_season() -> SeasonDataset:
    """Return 24 soft-optimal households, with alternate weeks missing."""
    return drop_grouping_weeks(generate_soft_optimal_season(ChangePointReward(), 24, seed=0))


def build_single_panel(season: SeasonDataset, config: RewardConfig) -> Panel:
    """Return the panel of all households of `season`, as one cluster."""
    return sample_panels(season, assign_single_cluster(season.households), config)[Group(0, None)]


def fit_single_cluster(season: SeasonDataset, config: RewardConfig = FAST_CONFIG) -> SeasonModel:
    """Fit all households of `season` as one cluster."""
    return fit_season(season, assign_single_cluster(season.households), config)


def compute_curve_error_kw(
    curve: pl.DataFrame, reward: ChangePointReward, column_name: str = "optimal_kw"
) -> float:
    """Return the mean absolute error of `curve` against the preferred load of `reward`."""
    expected_kw = reward.compute_preferred_kw(curve["utci_c"].to_numpy())
    return float(np.abs(curve[column_name].to_numpy() - expected_kw).mean())


def compute_response_kw(
    curve: pl.DataFrame, column_name: str = "optimal_kw", mild_c: int = 22, hot_c: int = 34
) -> float:
    """Return the increase in `curve` from UTCI `mild_c` to `hot_c`."""
    mild_kw, hot_kw = (curve.filter(utci_c=utci)[column_name].item() for utci in (mild_c, hot_c))
    return hot_kw - mild_kw
