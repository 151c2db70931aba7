"""Selection of the rewards model's training and holdout data. It does not import PyTorch."""

from dataclasses import replace

import polars as pl

from meterhouse.ml.core.dataset_loader import find_last_reading_date, load_season, load_seasons
from meterhouse.ml.core.datasets import IS_GROUPING_WEEK, Season, SeasonDataset
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.rewards.config import OUT_OF_SEASON_WINDOW


def load_cluster_members(dataset: TableSet) -> pl.DataFrame:
    """Return meter_id, cluster_id and subcluster_id."""
    return dataset.read_table("results.clusters").select("meter_id", "cluster_id", "subcluster_id")


def excludes_grouping_weeks(dataset: TableSet) -> bool:
    """Return whether the clusters were fitted on alternate weeks, which rewards then exclude."""
    return not dataset.read_table("results.clusters")["is_fitted_on_all_seasons"].any()


def load_train_seasons(dataset: TableSet) -> list[SeasonDataset]:
    """Return the seasons, earliest first, without the weeks that the clusters were fitted on."""
    reference, *later = load_seasons(dataset)
    if excludes_grouping_weeks(dataset):
        reference = replace(reference, blocks=reference.blocks.filter(~IS_GROUPING_WEEK))
    return [reference, *later]


def load_extended_season(dataset: TableSet, season: Season) -> SeasonDataset:
    """Return `season` extended by `OUT_OF_SEASON_WINDOW` on each side.

    The weeks after it are included only once they are complete, so a new day changes nothing.
    """
    start, end = season.start - OUT_OF_SEASON_WINDOW, season.end + OUT_OF_SEASON_WINDOW
    is_complete = find_last_reading_date(dataset) > end
    return load_season(
        dataset, replace(season, start=start, end=end if is_complete else season.end)
    )
