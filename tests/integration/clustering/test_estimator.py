from dataclasses import replace
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score

from benchmarks.datasets.clustering_runs import (
    build_cooling_table,
    merge_areas,
    run_clustering,
    run_cooling,
    select_households,
)
from meterhouse.ml.clustering import tables
from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.estimator import (
    HouseholdClusterer,
    compute_holdout_r_squared,
    evaluate_cluster_model,
)
from meterhouse.ml.clustering.model import ClusterModel, IdHistory
from meterhouse.ml.clustering.training import fit_cluster_model
from meterhouse.ml.core.datasets import IS_GROUPING_WEEK
from tests.support.studies import expect_error
from tests.unit.thermal.factories import build_table_set

ID_COLUMNS = ["meter_id", "cluster_id", "subcluster_id"]


@pytest.fixture(scope="module")
def default_run(seasons):
    return run_clustering(seasons)


@pytest.fixture
def default_model(default_run):
    return default_run[0]


@pytest.fixture
def default_result(default_run):
    return default_run[1]


def join_ground_truth(result, ground_truth):
    return result.tables["clusters"].join(ground_truth, "meter_id")


def assert_recovers_ground_truth(households):
    assert adjusted_rand_score(households["cluster_id"], households["household_type"]) >= 0.9
    for cluster in households.partition_by("cluster_id"):
        assert adjusted_rand_score(cluster["subcluster_id"], cluster["peak_hour"]) >= 0.8


def test_recovers_true_types_and_peak_hours(default_result, ground_truth):
    assert_recovers_ground_truth(join_ground_truth(default_result, ground_truth))
    assert list(default_result.tables) == [table.name for table in tables.TABLES]
    assert list(default_result.checks) == [check.code for check in tables.CHECKS]
    assert all(check.passed for check in default_result.checks.values())
    assert not default_result.notices
    selected_counts = default_result.tables[tables.COUNTS.name].filter("is_chosen")["groups"]
    assert selected_counts.to_list() == [3, 2, 2, 2]


def test_profiles_match_statistics_of_members(default_result, seasons):
    members, profile, variables, shapes = (
        default_result.tables[table.name].filter(cluster_id=1, subcluster_id=1)
        for table in (tables.CLUSTERS, tables.PROFILES, tables.VARIABLES, tables.SHAPES)
    )
    data = select_households(seasons[0], members["meter_id"])
    ac_share = build_cooling_table([data])["has_ac"].mean()
    assert profile["name"].item() == f"high use, afternoon peak, {ac_share:.0%} AC"
    assert profile["daily_kwh"].item() == pytest.approx(data.days.collect()["kwh"].mean())
    gvi = data.households.join(data.areas.filter(variable="gvi"), "area_id")["value"]
    assert variables.filter(variable="gvi")["p50"].item() == gvi.median()
    expected_kw = data.blocks.group_by("block").agg(pl.mean("kw")).sort("block").collect()["kw"]
    assert shapes.filter(season="summer_2021")["kw"].to_list() == pytest.approx(list(expected_kw))


def test_timing_difference_alone_gives_one_cluster_with_two_subclusters(seasons, ground_truth):
    rural_ids = ground_truth.filter(household_type="rural", has_ac=False)["meter_id"]
    _, result = run_clustering([merge_areas(select_households(seasons[0], rural_ids))])
    households = join_ground_truth(result, ground_truth)
    assert set(households["cluster_id"]) == {1}
    assert adjusted_rand_score(households["subcluster_id"], households["peak_hour"]) == 1


def test_homogeneous_households_are_not_split(seasons, ground_truth):
    homogeneous_ids = ground_truth.filter(peak_hour=7, has_ac=False)["meter_id"]
    _, result = run_clustering([merge_areas(select_households(seasons[0], homogeneous_ids))])
    assert result.tables["clusters"].select(tables.GROUP_KEY).unique().rows() == [(1, 1)]
    [notice] = result.notices
    assert "no distinct groups" in notice
    assert "set count" in notice


def test_random_groups_have_zero_holdout_r_squared(seasons):
    means = seasons[0].blocks.group_by("meter_id", "block").agg(holdout_kw=pl.mean("kw")).collect()
    # Types repeat with a period of 3, so groups with a period of 7 are independent of them.
    groups = means.with_columns(cluster_id=pl.col("meter_id").rank("dense") % 7, subcluster_id=1)
    assert abs(compute_holdout_r_squared(groups)) < 0.03


def test_fit_ignores_holdout_weeks_later_seasons_and_row_order(default_model, seasons):
    corrupted = replace(
        seasons[0],
        days=seasons[0].days.filter(IS_GROUPING_WEEK).reverse(),
        blocks=seasons[0]
        .blocks.with_columns(kw=pl.when(IS_GROUPING_WEEK).then("kw").otherwise(99))
        .reverse(),
    )
    model = fit_cluster_model([corrupted, None], build_cooling_table([corrupted]), ClusterConfig())
    assert_frame_equal(model.members, default_model.members)
    assert_frame_equal(model.groups, default_model.groups)


def test_all_seasons_trains_on_households_of_later_seasons(seasons, ground_truth, meter_ids):
    reference = select_households(seasons[0], meter_ids[30:])
    _, result = run_clustering([reference, seasons[1]], all_seasons=True)
    households = join_ground_truth(result, ground_truth)
    assert len(households) == len(ground_truth)
    assert not households["is_newcomer"].any()
    assert_recovers_ground_truth(households)


def test_assignment_is_robust_to_long_gaps(seasons, ground_truth, meter_ids):
    has_gap = pl.col("meter_id").is_in(list(meter_ids[::4]))
    is_gap = has_gap & (pl.col("local_date") > date(2021, 6, 15))
    _, result = run_clustering([replace(seasons[0], blocks=seasons[0].blocks.filter(~is_gap))])
    assert_recovers_ground_truth(join_ground_truth(result, ground_truth))


def test_loaded_model_assigns_new_households_despite_weather_and_price_drift(
    default_model, default_result, seasons, meter_ids, tmp_path
):
    area_price = pl.col("price_per_kwh") * (1 + pl.col("area_id").rank("dense") / 20)
    reference, later_season = (
        replace(data, households=data.households.with_columns(area_price)) for data in seasons
    )
    seasons = [select_households(reference, meter_ids[60:]), later_season]
    cooling, config = build_cooling_table(seasons), ClusterConfig()
    id_history = IdHistory(default_model.members, default_model.max_subcluster_ids)
    model = fit_cluster_model(seasons, cooling, config, id_history)
    model.save(tmp_path)
    result = evaluate_cluster_model(ClusterModel.load(tmp_path), seasons, cooling, config)
    for name, expected in evaluate_cluster_model(model, seasons, cooling, config).tables.items():
        assert_frame_equal(result.tables[name], expected)

    households = result.tables["clusters"]
    members = households.filter(~pl.col("is_newcomer"))
    assert_frame_equal(members[ID_COLUMNS], model.members[ID_COLUMNS])
    new_households = households.filter("is_newcomer", placed_in_season="summer_2022")
    assert len(new_households) == 60
    assert len(new_households.join(default_result.tables["clusters"], ID_COLUMNS)) >= 57


def test_refit_reuses_ids_of_previous_model_directory(default_model, seasons, meter_ids, tmp_path):
    renumbered = default_model.members.with_columns(
        cluster_id=9 - pl.col("cluster_id"), subcluster_id=3 - pl.col("subcluster_id")
    )
    replace(default_model, members=renumbered, max_subcluster_ids={6: 2, 7: 2, 8: 2}).save(tmp_path)
    (tmp_path / "features.safetensors").unlink()  # only the ids may be read
    data = select_households(seasons[0], meter_ids[20:])
    dataset = build_table_set(data).with_results(run_cooling([data]))
    clusterer = HouseholdClusterer(seed=1)
    clusterer.previous_model_directory = tmp_path
    households = clusterer.fit(dataset).predict(dataset)
    assert len(households.join(renumbered, ID_COLUMNS)) >= 0.97 * len(households)


def test_excluded_households_are_listed_with_reason(seasons, meter_ids):
    daily_id, short_id, zero_id, no_weather_id = meter_ids[:4]
    data, meter_id = select_households(seasons[0], meter_ids[:30]), pl.col("meter_id")
    blocks = data.blocks.filter(
        meter_id != daily_id, (meter_id != short_id) | (pl.col("local_date") < date(2021, 5, 6))
    ).with_columns(kw=pl.col("kw") * (meter_id != zero_id))
    households = data.households.with_columns(
        area_id=pl.when(meter_id == no_weather_id).then(pl.lit("unknown")).otherwise("area_id")
    )
    _, result = run_clustering([replace(data, blocks=blocks, households=households)])
    assert result.tables[tables.LEFT_OUT.name].rows() == [
        (daily_id, "no_sub_daily_readings"),
        (short_id, "too_few_days"),
        (zero_id, "no_use"),
        (no_weather_id, "no_weather"),
    ]
    assert len(result.tables["clusters"]) == 26
    assert any("4 of 30 households could not be assigned" in notice for notice in result.notices)


def test_explicit_count_overrides_min_size_and_small_clusters_are_unreliable(seasons, meter_ids):
    small_seasons = [select_households(data, meter_ids[:12]) for data in seasons]
    _, result = run_clustering(small_seasons, count=3)
    households = result.tables["clusters"].with_columns(size=pl.len().over("cluster_id"))
    assert set(households["cluster_id"]) == {1, 2, 3}
    assert not result.checks[tables.GROUP_SIZE.code].passed
    assert set(households.filter(pl.col("size") < 5)["is_reliable"]) == {False}


def test_empty_or_one_day_later_season_does_not_change_assignments(seasons, meter_ids):
    reference = select_households(seasons[0], meter_ids[1:20])
    empty_season = select_households(seasons[1], [])
    one_day_season = replace(
        select_households(seasons[1], meter_ids[:20]),
        season=replace(seasons[1].season, end=seasons[1].season.start),
    )
    for later_season, excluded_count in ((empty_season, 0), (one_day_season, 1)):
        _, result = run_clustering([reference, later_season])
        assert len(result.tables["clusters"]) == 19
        assert len(result.tables[tables.LEFT_OUT.name]) == excluded_count


@pytest.mark.parametrize(
    ("household_count", "count", "expected_fix"),
    [(0, None, "[seasons]"), (3, None, "[seasons]"), (6, 7, "Lower count")],
)
def test_too_few_households_raise(seasons, meter_ids, household_count, count, expected_fix):
    reference = select_households(seasons[0], meter_ids[:household_count])
    with expect_error("too_few_households", expected_fix):
        run_clustering([reference, seasons[1]], count=count)
