"""Clustering accuracy against ground-truth types, compared with the paper's method and k-means."""

from typing import Any

import numpy as np
import polars as pl
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_predict

from benchmarks.datasets.clustering_runs import merge_areas, run_clustering, select_households
from benchmarks.datasets.clustering_scenarios import SCENARIOS, score_scenario
from benchmarks.datasets.public_households import SYDNEY_SUMMERS, load_sydney_season
from benchmarks.datasets.synthetic_summers import generate_summers
from meterhouse.ml.clustering.tables import CLUSTERS, GROUP_KEY, HOLDOUT_R_SQUARED, PROFILES
from meterhouse.ml.core.datasets import BLOCKS_PER_DAY, IS_GROUPING_WEEK, SeasonDataset

SEEDS = range(100, 110)
# Pairs of household count and area variable count.
SCENARIO_SIZES = ((60, 0), (60, 5), (200, 0), (200, 5), (600, 5))
SCENARIO_OPTIONS: tuple[dict[str, Any], ...] = (
    {},
    {"use_true_count": True},
    {"paper_balance": True},
)


def predict_k_means(data: SeasonDataset) -> np.ndarray:
    """Return the control's labels: k-means on log daily profiles, with the true count of 3."""
    means = data.blocks.filter(IS_GROUPING_WEEK).group_by("meter_id", "block").agg(pl.mean("kw"))
    kw = means.sort("meter_id", "block").collect()["kw"].to_numpy().reshape(-1, BLOCKS_PER_DAY)
    return KMeans(3, n_init=10, random_state=0).fit_predict(np.log(kw))


def score_synthetic_dataset(seed: int) -> dict[str, float]:
    """Return each metric by name, for the synthetic dataset of `seed`."""
    dataset, seasons = generate_summers(3, seed=seed)
    ground_truth, reference = dataset.households, seasons[0]
    true_types = ground_truth["household_type"]

    def assign_households(seasons: list[SeasonDataset], **parameters: Any) -> pl.DataFrame:
        _, result = run_clustering(seasons, **parameters)
        return result.tables[CLUSTERS.name].join(ground_truth, "meter_id")

    def score_types(households: pl.DataFrame) -> float:
        return adjusted_rand_score(households["cluster_id"], households["household_type"])

    households = assign_households(seasons)
    single_area_model, single_area_result = run_clustering([merge_areas(reference)])
    single_area = single_area_result.tables[CLUSTERS.name].join(ground_truth, "meter_id")
    # At this sample size every household is an anchor.
    level_and_response = single_area_model.anchor_features["summary"][:, :2]
    supervised_types = cross_val_predict(
        QuadraticDiscriminantAnalysis(tol=0), level_and_response, true_types.to_numpy()
    )
    partial_reference = select_households(reference, ground_truth["meter_id"][60:])
    out_of_sample = assign_households([partial_reference, seasons[1]]).filter("is_newcomer")
    homogeneous_ids = ground_truth.filter(peak_hour=7, has_ac=False)["meter_id"]
    homogeneous = assign_households([merge_areas(select_households(reference, homogeneous_ids))])
    peak_hour_scores = [
        adjusted_rand_score(cluster["subcluster_id"], cluster["peak_hour"])
        for cluster in households.partition_by("cluster_id")
    ]
    return {
        "selected cluster count": households["cluster_id"].n_unique(),
        "types, ARI": score_types(households),
        "types, all_seasons": score_types(assign_households(seasons, all_seasons=True)),
        "types, k-means": adjusted_rand_score(predict_k_means(reference), true_types),
        "types, no area variables": score_types(single_area),
        "  supervised classifier": adjusted_rand_score(supervised_types, true_types),
        "types, out of sample in shock": score_types(out_of_sample),
        "peak hours, ARI": float(np.mean(peak_hour_scores)),
        "group count, homogeneous data": homogeneous.n_unique(GROUP_KEY),
    }


def print_synthetic_scores() -> None:
    print(f"{'':32} mean    min    max")
    for column in pl.DataFrame([score_synthetic_dataset(seed) for seed in SEEDS]):
        values = column.to_numpy()
        print(f"{column.name:32}{values.mean():5.2f}  {values.min():5.2f}  {values.max():5.2f}")


def print_scenario_scores() -> None:
    print(f"\n{'mean (min)':26}{'default':14}{'true count':14}paper_balance")
    for scenario_index, name in enumerate(SCENARIOS):
        cells = []
        for options in SCENARIO_OPTIONS:
            scores = [
                score_scenario(name, household_count, variable_count, seed, **options)
                for seed, (household_count, variable_count) in enumerate(
                    SCENARIO_SIZES, start=100 + 10 * scenario_index
                )
            ]
            cells.append(f"{np.mean(scores):.2f} ({min(scores):.2f})")
        print(f"{name:26}" + "   ".join(cells), flush=True)


def print_sydney_clusters() -> None:
    seasons = [load_sydney_season(summer) for summer in SYDNEY_SUMMERS]
    for count in (None, 3):
        _, result = run_clustering(seasons, count=count)
        clusters = result.tables[PROFILES.name].filter(pl.col("subcluster_id").is_null())
        lines = [
            f"cluster {row['cluster_id']}: {row['homes']} households, {row['name']}"
            + ("" if row["is_reliable"] else " (unreliable)")
            for row in clusters.iter_rows(named=True)
        ]
        lines += [*result.notices, result.checks[HOLDOUT_R_SQUARED.code].detail]
        print(f"Sydney, count {count or 'selected'}:", *lines, sep="\n  ")


def main() -> None:
    print_synthetic_scores()
    print_scenario_scores()
    print_sydney_clusters()


if __name__ == "__main__":
    main()
