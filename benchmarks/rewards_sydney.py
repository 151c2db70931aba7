"""The rewards model on Sydney's public households, as one cluster. Needs ../shared/data.

Run as `python -m benchmarks.rewards_sydney`.
"""

from dataclasses import replace

import polars as pl

from benchmarks.datasets.reward_scenarios import assign_single_cluster, drop_grouping_weeks
from benchmarks.datasets.sydney_summers import SUMMERS, load_sydney_season
from benchmarks.support.printing import print_table
from meterhouse.ml.rewards import tables
from meterhouse.ml.rewards.config import OUT_OF_SEASON_WINDOW, RewardConfig
from meterhouse.ml.rewards.evaluation import compare_seasons
from meterhouse.ml.rewards.scoring import add_out_of_season_scores
from meterhouse.ml.rewards.training import fit_season


def main() -> None:
    config = RewardConfig()
    reference, later = map(load_sydney_season, SUMMERS)
    members, models = assign_single_cluster(reference.households), []
    for data in (drop_grouping_weeks(reference), later):
        start, end = (
            data.season.start - OUT_OF_SEASON_WINDOW,
            data.season.end + OUT_OF_SEASON_WINDOW,
        )
        extended_data = load_sydney_season(replace(data.season, start=start, end=end))
        model = fit_season(data, members, config)
        models.append(add_out_of_season_scores(model, data, members, extended_data))
    frames = compare_seasons(models, config).tables
    fits, scores = frames[tables.REWARD_FITS.name], frames[tables.REWARD_SCORES.name]
    print_table("Fits", fits.select("season", "status", "homes", pl.col("^adv.*$")), 4)
    print_table(
        "Combined Metric", scores.pivot("model", index=["season", "test"], values="combined_metric")
    )
    responses = frames[tables.HEAT_RESPONSES.name]
    print_table("Heat responses", responses.select("season", pl.col("^.*(_kw.*|utci_c)$")), 4)
    print_table("Verdict", frames[tables.BEHAVIOUR_SHIFTS.name].select("verdict", "reason"))


if __name__ == "__main__":
    main()
