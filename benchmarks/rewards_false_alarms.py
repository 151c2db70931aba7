"""False positive rate and confidence interval coverage, on synthetic data with no true change.

Run as `python -m benchmarks.rewards_false_alarms [DATASET_COUNT]`. Each dataset has its own
weather, its households vary randomly between years, and its clusters are estimated from the data.
"""

import sys

import polars as pl

from benchmarks.datasets import reward_scenarios
from benchmarks.datasets.clustering_runs import run_clustering
from benchmarks.support.printing import print_table
from meterhouse.ml.clustering.tables import CLUSTERS
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.rewards import tables
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.evaluation import compare_seasons
from meterhouse.ml.rewards.training import fit_season
from meterhouse.ml.synthetic.model_inputs import build_season_dataset
from meterhouse.ml.synthetic.scenario import SUMMERS

FIRST_SEED = 200


def evaluate_null_dataset(seed: int) -> ModelResult:
    """Cluster and fit one dataset in which no household changes its heat response."""
    dataset = reward_scenarios.generate_summers(seed=seed, responses=reward_scenarios.NO_RESPONSES)
    seasons = [build_season_dataset(dataset, season) for season in SUMMERS]
    members = run_clustering(seasons)[1].tables[CLUSTERS.name]
    config = RewardConfig(seed=seed)
    train_seasons = [reward_scenarios.drop_grouping_weeks(seasons[0]), *seasons[1:]]
    models = [fit_season(season, members, config) for season in train_seasons]
    return compare_seasons(models, config)


def main(dataset_count: int = 20) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + dataset_count)
    results = map_in_parallel(evaluate_null_dataset, seeds, "Null datasets")
    shifts, responses = (
        pl.concat(result.tables[table.name] for result in results).with_columns(
            is_subcluster=pl.col("subcluster_id").is_not_null()
        )
        for table in (tables.BEHAVIOUR_SHIFTS, tables.HEAT_RESPONSES)
    )
    verdict = pl.col("verdict")
    counts = shifts.group_by("is_subcluster").agg(
        groups=pl.len(),
        with_failed_fit=pl.sum("has_failed_fit"),
        false_positives=(~verdict.is_in(["negligible", "inconclusive"])).sum(),
        negligible=(verdict == "negligible").sum(),
        inconclusive=(verdict == "inconclusive").sum(),
    )
    covers_zero = (pl.col("change_kw_low") <= 0) & (pl.col("change_kw_high") >= 0)
    coverage = responses.group_by("is_subcluster").agg(
        intervals=covers_zero.count(), coverage=covers_zero.mean()
    )
    print_table(
        "No true change", counts.join(coverage, on="is_subcluster").sort("is_subcluster"), 4
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
