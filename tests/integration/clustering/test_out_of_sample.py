"""A fitted HouseholdClusterer applied to a dataset other than its training data."""

from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score

from benchmarks.datasets.clustering_runs import merge_areas, run_cooling, select_households
from meterhouse.ml.clustering import tables
from meterhouse.ml.clustering.estimator import HouseholdClusterer
from tests.support.studies import expect_error
from tests.unit.thermal.factories import build_table_set

NEW_HOUSEHOLD_COUNT = 60


def build_dataset(*seasons):
    return build_table_set(*seasons).with_results(run_cooling(seasons))


@pytest.fixture(scope="module")
def train_ids(meter_ids):
    return meter_ids[NEW_HOUSEHOLD_COUNT:]


@pytest.fixture(scope="module")
def new_ids(meter_ids):
    return meter_ids[:NEW_HOUSEHOLD_COUNT]


@pytest.fixture(scope="module")
def train_season(seasons, train_ids):
    return select_households(seasons[0], train_ids)


@pytest.fixture(scope="module")
def clusterer(train_season):
    return HouseholdClusterer().fit(build_dataset(train_season))


def assert_matches_ground_truth(result, ground_truth, data):
    """Assert that the clusters are the true types, and that their profiles describe `data`."""
    households = result.tables["clusters"].join(ground_truth, "meter_id")
    assert households["meter_id"].sort().equals(data.households["meter_id"].sort())
    assert adjusted_rand_score(households["cluster_id"], households["household_type"]) >= 0.9
    profiles = result.tables[tables.PROFILES.name].filter(pl.col("subcluster_id").is_null())
    expected = (
        households.join(data.days.collect(), "meter_id")
        .group_by("cluster_id")
        .agg(daily_kwh=pl.mean("kwh"))
        .sort("cluster_id")
    )
    assert_frame_equal(profiles.select(expected.columns), expected, check_dtypes=False)
    assert profiles["name"].str.contains(r" use, .* peak, \d+% AC").all()
    assert "explain" in result.checks[tables.HOLDOUT_R_SQUARED.code].detail
    assert not result.notices


def test_new_households_are_assigned_in_reference_season(clusterer, seasons, new_ids, ground_truth):
    data = select_households(seasons[0], new_ids)
    result = clusterer.evaluate(build_dataset(data))
    assert result.tables["clusters"]["is_newcomer"].all()
    assert_matches_ground_truth(result, ground_truth, data)


def test_other_season_keeps_members_and_assigns_new_households(
    clusterer, seasons, train_season, ground_truth
):
    result = clusterer.evaluate(build_dataset(seasons[1]))
    assert_matches_ground_truth(result, ground_truth, seasons[1])
    members = result.tables["clusters"].filter(~pl.col("is_newcomer"))
    assert_frame_equal(members, clusterer.evaluate(build_dataset(train_season)).tables["clusters"])


def test_single_household_keeps_cluster_without_single_cluster_notice(
    clusterer, train_season, train_ids
):
    result = clusterer.evaluate(build_dataset(select_households(train_season, train_ids[:1])))
    expected = clusterer.evaluate(build_dataset(train_season)).tables["clusters"].head(1)
    assert_frame_equal(result.tables["clusters"], expected)
    assert not result.notices


def test_other_season_without_training_households_raises(clusterer, seasons, new_ids):
    with expect_error("no_training_households", "summer_2022", "fit(dataset)"):
        clusterer.predict(build_dataset(select_households(seasons[1], new_ids)))


def test_later_season_without_training_households_gives_notice(
    clusterer, seasons, train_season, new_ids, meter_ids
):
    result = clusterer.evaluate(build_dataset(train_season, select_households(seasons[1], new_ids)))
    assert len(result.tables["clusters"]) == len(meter_ids)
    [notice] = result.notices
    assert f"summer_2022 ({NEW_HOUSEHOLD_COUNT}) were assigned without correction" in notice


def test_new_households_without_selected_variables_raise(clusterer, seasons, new_ids):
    with expect_error("missing_cluster_variables", "gvi"):
        clusterer.predict(build_dataset(merge_areas(select_households(seasons[0], new_ids))))


def test_dataset_with_only_daily_readings_raises(clusterer, seasons, new_ids):
    data = select_households(seasons[0], new_ids)
    with expect_error("too_few_households", f"{NEW_HOUSEHOLD_COUNT} no_sub_daily_readings"):
        clusterer.predict(build_dataset(replace(data, blocks=data.blocks.clear())))


def test_members_with_only_daily_readings_keep_their_clusters(clusterer, train_season, train_ids):
    dataset = build_dataset(replace(train_season, blocks=train_season.blocks.clear()))
    result = clusterer.evaluate(dataset)
    assert result.tables["clusters"]["meter_id"].equals(train_ids)
    assert result.tables[tables.PROFILES.name]["name"].is_null().all()


def test_cooling_results_of_another_dataset_raise(clusterer, seasons, train_season):
    dataset = build_table_set(seasons[0]).with_results(run_cooling([train_season]))
    for method in (clusterer.predict, HouseholdClusterer().fit):
        with expect_error("upstream_mismatch", "results.cooling", "60 of 240", "summer_2021"):
            method(dataset)
