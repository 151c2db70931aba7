"""Accuracy of the rewards model against ground truth, with the default config.

Run as `python -m benchmarks.rewards_accuracy [FIRST_SEED]`.
"""

import sys

import polars as pl

from benchmarks.datasets import reward_scenarios
from benchmarks.datasets.reward_scenarios import compute_curve_error_kw, compute_response_kw
from benchmarks.datasets.soft_optimal import ChangePointReward
from benchmarks.support.printing import print_table
from meterhouse.ml.rewards import tables
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.evaluation import compare_seasons
from meterhouse.ml.rewards.training import fit_season
from meterhouse.ml.synthetic.scenario import HOUSEHOLD_TYPES

SEED_COUNT = 5
TRUE_VERDICTS = (("persistent", "transient", "negligible"), ("transient", "emerging", "negligible"))


def evaluate_soft_optimal_households(seed: int) -> dict[str, float]:
    """Return the mean absolute error of the AIRL, exact and empirical curves."""
    reward, config = ChangePointReward(), RewardConfig(seed=seed)
    season = reward_scenarios.generate_soft_optimal_season(reward, 600, seed)
    model = reward_scenarios.fit_single_cluster(season, config)
    curve = compare_seasons([model], config).tables[tables.REWARD_CURVES.name]
    return {
        "curve_error_kw": compute_curve_error_kw(curve, reward),
        "exact_error_kw": compute_curve_error_kw(curve, reward, "exact_kw"),
        "empirical_error_kw": compute_curve_error_kw(curve, reward, "empirical_kw"),
    }


def evaluate_thermostat_households(seed: int) -> dict[str, float | str]:
    """Return heat response errors, the response of households without cooling, and verdicts."""
    true_verdicts, config = TRUE_VERDICTS[seed % 2], RewardConfig(seed=seed)
    dataset = reward_scenarios.generate_summers(seed=seed, responses=true_verdicts)
    members = reward_scenarios.assign_true_clusters(dataset)
    seasons = reward_scenarios.build_train_seasons(dataset)
    result = compare_seasons([fit_season(season, members, config) for season in seasons], config)
    curves, errors_pct = result.tables[tables.REWARD_CURVES.name], []
    for cluster_id, household_type in enumerate(HOUSEHOLD_TYPES[:2]):
        households = dataset.households.filter(household_type=household_type.name)
        for season_index, data in enumerate(seasons):
            curve = curves.filter(cluster_id=cluster_id, season=data.season.name)
            expected_kw = reward_scenarios.compute_true_response_kw(households, season_index)
            errors_pct.append(100 * (compute_response_kw(curve) / expected_kw - 1))

    uncooled_households = dataset.households.filter(~pl.col("has_ac"), peak_hour=13)
    uncooled_members = reward_scenarios.assign_single_cluster(uncooled_households)
    uncooled_result = compare_seasons([fit_season(seasons[1], uncooled_members, config)], config)
    uncooled_curve = uncooled_result.tables[tables.REWARD_CURVES.name]
    verdicts = result.tables[tables.BEHAVIOUR_SHIFTS.name]["verdict"]
    return {
        "response_error_pct": sum(map(abs, errors_pct)) / len(errors_pct),
        "max_error_pct": max(errors_pct, key=abs),
        "uncooled_response_kw": compute_response_kw(uncooled_curve),
        "uncooled_empirical_kw": compute_response_kw(uncooled_curve, "empirical_kw"),
        "verdicts": ", ".join(
            actual if actual == expected else f"{actual} (expected {expected})"
            for actual, expected in zip(verdicts, true_verdicts, strict=True)
        ),
    }


def main(first_seed: int = 0) -> None:
    seeds = range(first_seed, first_seed + SEED_COUNT)
    for title, evaluate_seed in (
        ("Soft-optimal households", evaluate_soft_optimal_households),
        ("Thermostat households", evaluate_thermostat_households),
    ):
        print_table(title, [{"seed": seed, **evaluate_seed(seed)} for seed in seeds], 4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
