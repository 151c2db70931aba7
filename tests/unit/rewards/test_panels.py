"""Group selection, household sampling and weather pooling."""

from dataclasses import replace

import numpy as np
import polars as pl

from benchmarks.datasets.reward_scenarios import FAST_CONFIG, build_single_panel
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.panels import Group, select_groups


def test_only_largest_subclusters_are_selected():
    sizes = {(0, 0): 30, (0, 1): 19, (0, 2): 40, (0, 3): 25, (1, 0): 50}
    keys = [key for key, size in sizes.items() for _ in range(size)]
    members = pl.DataFrame(keys, ["cluster_id", "subcluster_id"], orient="row")
    groups = select_groups(members.with_row_index("meter_id"), RewardConfig(max_subclusters=2))
    assert list(groups) == [Group(0, None), Group(0, 0), Group(0, 2), Group(1, None)]


def test_weather_is_pooled_into_max_weather_series(small_season):
    households = small_season.households.with_columns(area_id="meter_id")
    offsets = households.select("area_id", offset_c=3.0 * (pl.int_range(pl.len()) % 2))
    weather = (
        small_season.weather_blocks.drop("area_id")
        .join(offsets, how="cross")
        .with_columns(pl.col("utci_c") + pl.col("offset_c"))
    )
    config = FAST_CONFIG.model_copy(update={"max_weather_series": 2})
    pooled, single_area = (
        build_single_panel(season, config).to_readings(config)
        for season in (
            replace(small_season, households=households, weather_blocks=weather),
            small_season,
        )
    )
    pooled_utci, single_area_utci = (
        readings.sequence.weather["utci_c"].to_numpy()[readings.weather_index]
        for readings in (pooled, single_area)
    )
    assert len(pooled.sequence.weather) == 2 * len(single_area.sequence.weather)
    expected_offsets = 3.0 * (pooled.household_index % 2)
    np.testing.assert_allclose(pooled_utci - single_area_utci, expected_offsets, atol=0.002)


def test_household_sample_is_consistent_across_seasons(small_season):
    config = FAST_CONFIG.model_copy(update={"max_homes": 10})
    remaining_households = small_season.households.tail(18).reverse()
    first_ids, later_ids = (
        build_single_panel(season, config).households["meter_id"]
        for season in (small_season, replace(small_season, households=remaining_households))
    )
    assert len(first_ids) == len(later_ids) == 10
    assert set(first_ids) & set(remaining_households["meter_id"]) <= set(later_ids)
